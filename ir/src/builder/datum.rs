//! What one function hands to another that shares its builder, where they may be written in different languages.

use super::{Builder, Operand, Pool, Result};

/// Calls the caller's closure of this number, which has the builder meanwhile, with some arguments in order.
pub type Closures<'c> = &'c dyn Fn(usize, &mut Builder, &[Datum]) -> Result<Datum>;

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
    /// One of the caller's [`Closures`].
    Closure(usize),
}
