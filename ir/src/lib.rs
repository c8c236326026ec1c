//! The tile IR, its builder, text, analyses, verifier and interpreter.
//!
//! This crate is internal to `wavetile`, and may change in any release.

pub mod analysis;
pub mod bind;
pub mod builder;
mod definition;
mod diagnostic;
mod dtype;
mod expr;
pub mod host;
pub mod interpret;
pub mod intrinsic;
pub mod json;
mod kernel;
pub mod launch;
mod layout;
pub mod log;
pub mod number;
pub mod parse;
mod print;
mod rust_spelling;
mod size;
mod source;
pub mod spelling;
mod stmt;
pub mod synchronization;
pub mod verify;
pub mod visit;

pub use definition::{Definition, KnownTensor, unused_definition};
pub use diagnostic::Diagnostic;
pub use dtype::DType;
pub use expr::{Binary, Expr, ExprId, Exprs, Type, Unary, Var, VarData};
pub use kernel::{Buffer, BufferId, Execution, Kernel, Outlined, Parameter, Purpose, Space, Unit};
pub use layout::{Axis, Digit, Layout, Move, Position};
pub use size::{MAX_DYNAMIC_SIZE, Requirement, Size, SizeOp};
pub use source::{SourceFile, Sources, Span};
pub use stmt::{
    Access, Block, Call, Combine, Gemm, Intrinsic, Op, Primitive, Reduce, Region, Schedule, Signal, Stmt,
    Token, WavePolicy,
};
pub use synchronization::{Asynchronous, SyncKind, Synchronization};
pub use verify::Stage;
