//! What one function hands to another that shares its builder, where they may be written in different languages.

use super::{Operand, Pool};

/// An argument or a result.
#[derive(Clone, Debug, PartialEq)]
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
}
