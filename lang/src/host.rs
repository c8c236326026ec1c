//! The host: a Python that runs beside the evaluator, and answers its questions about Python's own objects.
//!
//! Questions and answers are plain data, so that they can be kept and given again where there is no Python.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The host's number for one of its objects.
pub type Handle = u32;

/// A value on its way between the evaluator and the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// `None`.
    None,
    /// `...`.
    Ellipsis,
    /// `True` or `False`.
    Bool(bool),
    /// An integer, in decimal.
    Int(String),
    /// A float, in decimal, or `inf` or `nan`.
    Float(String),
    /// A string.
    Str(String),
    /// An element type by its name, with NumPy's or PyTorch's object if it is one of theirs.
    Type(Option<Handle>, String),
    /// A tuple.
    Tuple(Vec<Term>),
    /// A set that never changes.
    Set(Vec<Term>),
    /// A start, a stop and a step.
    Slice(Box<[Term; 3]>),
    /// The same for a `range`.
    Range(Box<[Term; 3]>),
    /// A list. With a handle, both sides have it, and each is told of the other's changes.
    List(Option<Handle>, Vec<Term>),
    /// The same for a dict, with its keys and values by turns.
    Dict(Option<Handle>, Vec<Term>),
    /// Something in a library that the evaluator knows, by its dotted name.
    Path(String),
    /// A function whose text the evaluator is to read.
    Function(Handle),
    /// Any other object. It has its class's name, or a class its own, and the plain value that it is like, if any.
    Object(Handle, String, Option<Box<Term>>),
    /// A value that only the evaluator understands, by its number, and whether the host may do arithmetic on it.
    Lent(u32, bool),
    /// An operation that the evaluator is to do.
    Apply(Question),
}

/// An operation and its operands. The operations are the functions of Python's `operator` and `builtins`, and these:
///
/// | operation | operands | gives |
/// |---|---|---|
/// | `definition` | a function | its file, its text, its package, whether it imports TileLang, and its defaults |
/// | `name` | a function, a name | what the name means around the function |
/// | `import` | a module's name, a name or `None` | the member, or the module |
/// | `call`, `do` | a callee, its arguments, and its keywords and their values by turns | the result, which `do` does not need |
/// | `items`, `entries` | an iterable, a mapping | a tuple of its items, or of its keys and values by turns |
/// | `is_iterator`, `next` | an object, an iterator | whether it is one; a tuple of its next item, or an empty one |
/// | `is_hashable` | an object | nothing, or a failure |
/// | `enter`, `exit` | a context manager, and for `exit` what `__exit__` takes | what that method gives |
/// | `share` | a list or a dict | the same with a handle |
/// | `store` | a list or a dict, one with its new contents | nothing |
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Question(pub String, pub Vec<Term>);

impl Question {
    /// Whether no earlier question can change its answer.
    pub fn is_timeless(&self) -> bool {
        matches!(self.0.as_str(), "definition" | "import")
    }
}

/// What the host says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The result, or after a failure the exception, or `None` if the script may not catch it.
    pub value: Term,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether Python's objects may have changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_effect: bool,
    /// The lists and dicts with handles that did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<Term>,
    /// Other objects that were seen to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub touched: Vec<Term>,
    /// The handles that it gave out meanwhile, which are taken to be of new objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made: Vec<Handle>,
    /// The host's number for this answer.
    pub number: u32,
}

/// What a function that is defined in Python is compiled with.
pub trait Host {
    /// The function, and a dict of its compile-time arguments that are no literals.
    fn entry(&self) -> &[Term; 2];

    /// The answer, or why there is none.
    fn answer(&self, question: Question) -> Result<Arc<Answer>, String>;

    /// Says that the evaluation so far was a dry run, and starts again.
    fn restart(&self);
}
