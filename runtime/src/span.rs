//! The place in a user's code that an error is about.

use wavetile_ir::Sources;

/// A stretch of a script, or of a Rust file that builds a function. [`Error::span`](crate::Error::span) gives one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    file: String,
    line: u32,
    column: u32,
    length: u32,
    text: Option<String>,
}

impl Span {
    /// `None` if the IR's span is nowhere.
    pub(crate) fn resolve(span: wavetile_ir::Span, sources: &Sources) -> Option<Span> {
        let file = sources.files.get(span.file as usize)?;
        let text = file.text.lines().nth(span.line.checked_sub(1)? as usize);
        Some(Span {
            file: file.path.clone(),
            line: span.line,
            column: span.column.saturating_add(1),
            length: span.length,
            text: text.map(str::to_owned),
        })
    }

    /// Splits off the last line of an assertion's message, which is ` --> file:line:column`. Compiled code keeps the
    /// place in no other form.
    pub(crate) fn split_off(message: &str) -> Option<(&str, Span)> {
        let (message, place) = message.rsplit_once("\n --> ")?;
        let (place, column) = place.rsplit_once(':')?;
        let (file, line) = place.rsplit_once(':')?;
        let (line, column) = (line.parse().ok()?, column.parse().ok()?);
        Some((message, Span { file: file.to_owned(), line, column, length: 0, text: None }))
    }

    /// The file's path as the compiler was given it. Compiled code keeps only the name, without the folders.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line that it starts in, counted from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The byte of that line at which it starts, counted from 1.
    pub fn column(&self) -> u32 {
        self.column
    }

    /// Its length in bytes, which may reach into later lines. It is 0 where only the start is known.
    pub fn length(&self) -> u32 {
        self.length
    }

    /// The whole line that it starts in, if the file's text is known.
    pub fn line_text(&self) -> Option<&str> {
        self.text.as_deref()
    }
}
