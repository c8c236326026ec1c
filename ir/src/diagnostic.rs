//! Errors and notes about a user's code: the source line, what is wrong, and what to do.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::rust_spelling::in_rust;
use crate::{Sources, Span};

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

    /// The same, with Rust's names for a script's if its main place is in a Rust file.
    pub fn for_its_language(&self, sources: &Sources) -> Diagnostic {
        let main = self.labels.first().filter(|(span, _)| span.line > 0);
        let file = main.and_then(|(span, _)| sources.files.get(span.file as usize));
        if !file.is_some_and(crate::SourceFile::is_rust) {
            return self.clone();
        }
        Diagnostic {
            message: in_rust(&self.message),
            labels: self.labels.iter().map(|(span, remark)| (*span, in_rust(remark))).collect(),
            help: self.help.as_deref().map(in_rust),
        }
    }

    /// The text of an error, with the source lines that it points at. A place that `sources` lacks is left out.
    pub fn render(&self, sources: &Sources) -> String {
        self.for_its_language(sources).render_as(Level::ERROR, sources)
    }

    /// The same as a note, for something that the compiler did and the user may want to know.
    pub fn render_note(&self, sources: &Sources) -> String {
        self.for_its_language(sources).render_as(Level::NOTE, sources)
    }

    fn render_as(&self, level: Level<'static>, sources: &Sources) -> String {
        let mut group = Group::with_title(level.primary_title(&self.message));
        let mut snippets = Vec::new();
        let mut unquoted = Vec::new();
        for (n, (span, remark)) in self.labels.iter().enumerate() {
            let file = sources.files.get(span.file as usize).filter(|_| span.line > 0);
            let Some((file, range)) = file.and_then(|file| Some((file, bytes(&file.text, *span)?))) else {
                unquoted.push((file, span, remark));
                continue;
            };
            let kind = if n == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            let annotation = kind.span(range).label((!remark.is_empty()).then_some(remark));
            match snippets.iter_mut().find(|(known, _, _)| *known == span.file) {
                None => snippets.push((span.file, file, vec![annotation])),
                Some((_, _, annotations)) => annotations.push(annotation),
            }
        }
        for (_, file, annotations) in snippets {
            group = group.element(Snippet::source(&file.text).path(&file.path).annotations(annotations));
        }
        for (file, span, remark) in unquoted {
            if let Some(file) = file {
                let origin = Origin::path(&file.path).line(span.line as usize);
                group = group.element(origin.char_column(span.column as usize + 1));
            }
            if !remark.is_empty() {
                group = group.element(Level::NOTE.message(remark));
            }
        }
        Renderer::plain().render(&[group.elements(self.help.iter().map(|help| Level::HELP.message(help)))])
    }
}

/// The whole characters of `text` that `span` covers, or `None` if it has no such line.
fn bytes(text: &str, span: Span) -> Option<Range<usize>> {
    let mut lines = text.split_inclusive('\n');
    let before: usize = lines.by_ref().take(span.line as usize - 1).map(str::len).sum();
    let line = lines.next()?.trim_end_matches(['\r', '\n']);
    let start = before + line.floor_char_boundary(span.column as usize);
    Some(start..text.ceil_char_boundary(text.len().min(start + span.length as usize)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SourceFile;

    fn sources(text: &str) -> Sources {
        Sources { files: vec![SourceFile { path: "a.py".into(), text: text.into() }] }
    }

    #[test]
    fn labels_and_help_follow_the_source_lines() {
        let at = |line, column, length| Span { file: 0, line, column, length };
        let diagnostic = Diagnostic::new(at(1, 4, 4), "too big")
            .label(at(1, 4, 4), "this")
            .label(at(2, 4, 3), "and this")
            .help("shrink one");
        let expected = "\
error: too big
 --> a.py:1:5
  |
1 | x = f(1)
  |     ^^^^ this
2 | y = g()
  |     --- and this
  |
  = help: shrink one";
        assert_eq!(diagnostic.render(&sources("x = f(1)\ny = g()\n")), expected);
        assert!(diagnostic.render_note(&sources("")).starts_with("note: too big\n--> a.py:1:5"));
    }

    #[test]
    fn any_span_renders() {
        let counts = [0, 1, 2, 3, 4, 5, 9, u32::MAX];
        for text in ["", "\n", "\u{feff}é = '漢'\r\n\tb\r\n\nlast"] {
            for (line, column) in counts.into_iter().flat_map(|line| counts.map(|column| (line, column))) {
                for (file, length) in counts.into_iter().flat_map(|length| [(0, length), (1, length)]) {
                    let diagnostic = Diagnostic::new(Span { file, line, column, length }, "wrong");
                    assert!(diagnostic.render(&sources(text)).starts_with("error: wrong"));
                }
            }
        }
    }
}
