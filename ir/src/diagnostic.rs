//! Errors and notes about a user's code: the source line, what is wrong, and what to do.

use crate::Span;

/// A message with places in the source.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    /// What is wrong, or what the compiler did.
    pub message: String,
    /// The places concerned, the main one first, each with a remark that may be empty.
    pub labels: Vec<(Span, String)>,
    /// What to do about it.
    pub help: Option<String>,
}

impl Diagnostic {
    /// A message about one place.
    pub fn new(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { message: message.into(), labels: vec![(span, String::new())], help: None }
    }

    /// Puts a remark on a place, which is added if it is new.
    pub fn label(mut self, span: Span, remark: impl Into<String>) -> Diagnostic {
        match self.labels.iter_mut().find(|(known, old)| *known == span && old.is_empty()) {
            Some((_, old)) => *old = remark.into(),
            None => self.labels.push((span, remark.into())),
        }
        self
    }

    /// Says what to do.
    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }
}
