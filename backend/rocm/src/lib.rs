//! The AMD back end.
//!
//! This crate is internal to `wavetile`, and may change in any release.
