//! The tile IR, its builder, verifier and interpreter.
//!
//! This crate is internal to `wavetile`, and may change in any release.

pub mod bind;
mod dtype;
pub mod host;
pub mod launch;
mod size;

pub use dtype::DType;
pub use size::{MAX_DYNAMIC_SIZE, Requirement, Size, SizeOp};
