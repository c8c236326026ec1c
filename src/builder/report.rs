//! Printing and asserting, with Rust's format strings.

use std::fmt;

use wavetile_ir::bind::Number;
use wavetile_ir::builder::Piece;

use super::{Array, Builder, Operand, Value};

/// Stands for a value in a message that is being formatted. It is one of Unicode's noncharacters.
const MARK: char = '\u{FDD0}';

/// In [`Builder::print`] and [`Builder::assert`], the number that it has at run time, with any precision that is asked
/// for. Elsewhere, its expression.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = &mut *self.builder.state.borrow_mut();
        let Some(shown) = &mut state.shown else { return f.write_str(&state.inner.text(self.inner)) };
        shown.push(Piece::Value(self.inner, f.precision().map(|digits| digits.min(u8::MAX.into()) as u8)));
        write!(f, "{MARK}")
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Builder {
    fn pieces(&self, message: impl fmt::Display) -> Vec<Piece> {
        self.state.borrow_mut().shown = Some(Vec::new());
        let text = message.to_string();
        let mut values = self.state.borrow_mut().shown.take().into_iter().flatten();
        let each = |text: &str| [Some(text).filter(|text| !text.is_empty()).map(Piece::from), values.next()];
        text.split(MARK).flat_map(each).flatten().collect()
    }

    /// Prints a line when the kernel runs, as in `f.print(format_args!("row {row}: {sum:.2}"))`.
    #[track_caller]
    pub fn print(&self, line: impl fmt::Display) {
        let pieces = self.pieces(line);
        self.make(|inner| inner.print(&pieces));
    }

    /// Checks a condition: before the launch if it is on sizes and scalar arguments, and otherwise on the device. The
    /// error quotes `text`, and on the device has `message` too, unless that is empty.
    #[track_caller]
    pub fn assert(&self, condition: impl Operand, text: &str, message: impl fmt::Display) {
        let (condition, pieces) = (condition.number(self), self.pieces(message));
        self.make(|inner| match inner.constant(condition) {
            Some(Number::Bool(true)) => Ok(()),
            Some(Number::Bool(false)) if !inner.is_conditional() => {
                let shown = |piece: &Piece| match piece {
                    Piece::Text(text) => text.clone(),
                    Piece::Value(value, _) => inner.text(*value),
                };
                let (message, colon) =
                    (String::from_iter(pieces.iter().map(shown)), if pieces.is_empty() { "" } else { ": " });
                Err(inner.error(format!("`{text}` does not hold{colon}{message}")))
            }
            _ => inner.assert(condition, text, &pieces),
        });
    }
}

impl Array<'_> {
    /// Prints each element when the kernel runs, after a label.
    #[track_caller]
    pub fn print(&self, label: impl fmt::Display) {
        let label = self.builder.pieces(label);
        self.step(|inner, this| inner.readable(this).and_then(|place| inner.print_elements(&label, &place)));
    }
}
