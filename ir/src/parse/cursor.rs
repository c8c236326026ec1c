//! A place in one line of IR text, and the words, numbers and strings that can be read there.

use std::str::FromStr;

use serde::de::value::{Error, StrDeserializer};

use super::{Result, is_name_character};
use crate::{DType, Diagnostic, Span, Type};

/// The most elements of a vector.
pub(super) const MAX_LENGTH: u32 = 4096;

/// What is left of a line. It always stands at a token or at the end, so a copy of it can look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'t> {
    line: u32,
    length: usize,
    pub rest: &'t str,
}

/// The case of an enum that has this name in JSON, which is also its name in the text.
pub(super) fn case_named<'t, T: serde::Deserialize<'t>>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

/// The type that a word such as `float32` or `float16x8` names.
pub(super) fn type_named(word: &str) -> Option<Type> {
    DType::from_name(word).map(Type::from).or_else(|| {
        let (dtype, length) = word.rsplit_once('x')?;
        let length = length.parse().ok().filter(|length| (1..=MAX_LENGTH).contains(length))?;
        Some(Type { dtype: DType::from_name(dtype)?, length })
    })
}

impl<'t> Cursor<'t> {
    pub fn new(line: u32, text: &'t str) -> Cursor<'t> {
        Cursor { line, length: text.trim_end().len(), rest: text.trim() }
    }

    pub fn column(&self) -> usize {
        self.length - self.rest.len()
    }

    /// Whether nothing but a comment is left.
    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with('#')
    }

    /// The rest of the line.
    pub fn span(&self) -> Span {
        Span { file: 0, line: self.line, column: self.column() as u32, length: self.rest.len() as u32 }
    }

    /// An error at the next token.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Span { length: self.peek().len().max(1) as u32, ..self.span() }, message)
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match (self.peek(), self.rest.chars().next()) {
            ("", Some(sign)) if !self.is_at_end() => format!("`{sign}`"),
            ("", _) => "the end of the line".to_owned(),
            (word, _) => format!("`{word}`"),
        };
        self.error(format!("expected {what}, and found {found}"))
    }

    /// Moves past so many bytes and the spaces after them, and returns the bytes.
    pub fn take(&mut self, bytes: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'t str {
        self.take(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()))
    }

    /// The next word, which is empty if a sign comes first.
    pub fn peek(&self) -> &'t str {
        { *self }.take_while(is_name_character)
    }

    /// What follows the next word.
    pub fn after_word(mut self) -> Cursor<'t> {
        self.take_while(is_name_character);
        self
    }

    /// Whether this sign, or this whole word, comes next.
    pub fn sees(&self, token: &str) -> bool {
        if token.starts_with(is_name_character) { self.peek() == token } else { self.rest.starts_with(token) }
    }

    /// Moves past a sign or a whole word, if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.sees(token) && !self.take(token.len()).is_empty()
    }

    /// Moves past these signs and words, which have spaces between them.
    pub fn expect(&mut self, tokens: &str) -> Result<()> {
        match tokens.split(' ').find(|token| !self.eat(token)) {
            Some(token) => Err(self.expected(&format!("`{token}`"))),
            None => Ok(()),
        }
    }

    /// Moves past a comma and this word, if both come next.
    pub fn eat_option(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.eat(",") && ahead.eat(word);
        *self = if found { ahead } else { *self };
        found
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    /// Reads a word to which `meaning` gives one.
    pub fn word<T>(&mut self, what: &str, meaning: impl FnOnce(&'t str) -> Option<T>) -> Result<T> {
        let found = meaning(self.peek()).ok_or_else(|| self.expected(what))?;
        *self = self.after_word();
        Ok(found)
    }

    pub fn name(&mut self) -> Result<&'t str> {
        self.word("a name", |word| word.starts_with(|c: char| !c.is_ascii_digit()).then_some(word))
    }

    pub fn count<T: FromStr>(&mut self) -> Result<T> {
        self.word("a whole number in range", |word| word.parse().ok())
    }

    /// Reads `= count`.
    pub fn setting<T: FromStr>(&mut self) -> Result<T> {
        self.expect("=")?;
        self.count()
    }

    pub fn dtype(&mut self) -> Result<DType> {
        self.word("an element type", DType::from_name)
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.word("a type", type_named)
    }

    /// Reads a string, with JSON's escapes.
    pub fn string(&mut self) -> Result<String> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = values.next().and_then(|text| text.ok()).ok_or_else(|| self.expected("a string"))?;
        self.take(values.byte_offset());
        Ok(text)
    }

    /// Reads the text of a number such as `-1`, `2L`, `1.5e-3`, `0x7f` or `inf`, if one comes next.
    pub fn literal(&mut self) -> Option<&'t str> {
        let unsigned = self.rest.strip_prefix('-').unwrap_or(self.rest);
        let word = Cursor { rest: unsigned, ..*self }.peek();
        if !(word.starts_with(|c: char| c.is_ascii_digit()) || word == "inf" || word == "NaN") {
            return None;
        }
        let mut previous = ' ';
        let is_past = |c: char| {
            let is_exponent_sign = matches!(c, '-' | '+') && previous == 'e' && !word.starts_with("0x");
            previous = c;
            !(c.is_ascii_alphanumeric() || c == '.' || is_exponent_sign)
        };
        let length = unsigned.find(is_past).unwrap_or(unsigned.len());
        Some(self.take(self.rest.len() - unsigned.len() + length))
    }

    /// Moves to the next comma or closing bracket that is outside all brackets.
    pub fn skip_item(&mut self) {
        let mut depth = 0usize;
        let ends = |c: char| {
            match c {
                ',' | ')' | ']' if depth == 0 => return true,
                '(' | '[' => depth += 1,
                ')' | ']' => depth -= 1,
                _ => {}
            }
            false
        };
        self.take(self.rest.find(ends).unwrap_or(self.rest.len()));
    }
}
