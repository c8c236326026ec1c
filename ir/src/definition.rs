//! What is known of a function's arguments when it is compiled, whichever language it is written in.

use std::collections::BTreeSet;

use crate::spelling::misspelt;
use crate::{DType, Diagnostic, Span};

/// The value of a compile-time argument or a `T.const` size.
#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    /// A Python literal, or else a bare word, which is a string: what follows `-D NAME=`.
    Text(String),
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i128),
    /// A float.
    Float(f64),
    /// A string. An element type is given by its name.
    Str(String),
    /// A tuple.
    Tuple(Vec<Definition>),
}

impl Definition {
    /// The value as a Python literal.
    pub fn literal(&self) -> String {
        match self {
            Definition::Text(text) => text.trim().to_owned(),
            Definition::Bool(value) => if *value { "True" } else { "False" }.to_owned(),
            Definition::Int(value) => value.to_string(),
            Definition::Float(value) => format!("{value:?}"),
            Definition::Str(text) => format!("'{text}'"),
            Definition::Tuple(items) => {
                format!("({})", items.iter().map(Self::literal).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// What is known, before compiling, of a tensor that will be passed.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownTensor {
    /// The parameter's name.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The extents, outermost first.
    pub shape: Vec<u64>,
    /// Strides in elements; `None` is contiguous and row-major.
    pub strides: Option<Vec<u64>>,
}

/// An error for the first of the names that are defined which no function has asked for.
pub fn unused_definition<'n>(
    mut defined: impl Iterator<Item = &'n String>,
    definable: &BTreeSet<String>,
) -> Option<Diagnostic> {
    let name = defined.find(|name| !definable.contains(*name))?;
    let error = Diagnostic::new(
        Span::default(),
        format!("`{name}` is defined, but no argument, size or constant has that name"),
    );
    let known: Vec<&str> = definable.iter().map(String::as_str).collect();
    Some(error.help(match misspelt(name, known.iter().copied()) {
        Some(known) => format!("did you mean `{known}`?"),
        None if known.is_empty() => "there is nothing to define".to_owned(),
        None => format!("the arguments and sizes are {}", known.join(", ")),
    }))
}
