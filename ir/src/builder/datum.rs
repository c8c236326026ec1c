//! What one function hands to another that shares its builder, where they may be written in different languages.

use std::rc::Weak;

use super::{Builder, Operand, Pool, Result};

/// Takes the builder and some arguments in order, and gives a result.
type Callback = dyn Fn(&mut Builder, &[Datum]) -> Result<Datum>;

/// An argument or a result.
#[derive(Clone, Debug)]
pub enum Datum {
    /// Python's `None`.
    None,
    /// A number, an array or a tile.
    Operand(Operand),
    /// A string, or the element type that it names.
    Text(String),
    /// A pool of shared memory.
    Pool(Pool),
    /// The checkpoint.
    Weights,
    /// A tuple.
    Tuple(Vec<Datum>),
    /// A list.
    List(Vec<Datum>),
    /// A dict.
    Dict(Vec<(String, Datum)>),
    /// A function of the caller's. It borrows from the caller, so it must stay upgraded only while it runs.
    Closure(Weak<Callback>),
}
