//! Script text to IR.
//!
//! This crate is internal to `wavetile`, and may change in any release.
