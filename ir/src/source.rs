//! Source files, and places in them.

use serde::{Deserialize, Serialize};

/// A stretch of source text. The default is nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// An index into [`Sources::files`].
    pub file: u32,
    /// Counted from 1; 0 is nowhere.
    pub line: u32,
    /// The bytes of the line before it.
    pub column: u32,
    /// Its length in bytes, which may reach into later lines.
    pub length: u32,
}

/// A script, or a Rust file that calls the builder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// The path as the user gave it.
    pub path: String,
    /// The text, or empty where it is not known.
    pub text: String,
}

impl SourceFile {
    /// Whether it is Rust, and not a script.
    pub fn is_rust(&self) -> bool {
        self.path.ends_with(".rs")
    }
}

/// The files that spans point into.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    /// The files.
    pub files: Vec<SourceFile>,
}
