//! Modules, drivers, streams, tensors and weight I/O.
//!
//! This crate is internal to `wavetile`, and may change in any release.

pub mod hip;
pub mod hipfile;
mod table;
