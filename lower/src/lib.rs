//! The passes that every back end shares.
//!
//! This crate is internal to `wavetile`, and may change in any release.
