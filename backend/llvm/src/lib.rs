//! Thread IR to machine code, through LLVM.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod assemble;
mod comgr;
mod disassemble;
mod function;
mod half;
mod library;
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
