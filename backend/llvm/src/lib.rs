//! Thread IR to machine code, through LLVM and lld.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod comgr;
mod disassemble;
mod function;
mod half;
mod lines;
mod link;
mod machine;
mod memory;
mod miscompiles;
mod pairs;
mod value;

pub use disassemble::{Disassembled, disassemble};
pub use link::link;
pub use machine::{Function, Machine};
