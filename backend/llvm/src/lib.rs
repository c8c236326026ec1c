//! Thread IR to machine code, through LLVM and lld.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod link;

pub use link::link;
