//! `print` and `assert`, whose messages may hold run-time values.

use ruff_python_ast::{self as ast, Expr};
use wavetile_ir::builder::{Piece, Result};

use crate::evaluator::Evaluator;
use crate::value::Value;

/// A part of a message: a piece, or the elements of an array.
enum Part<'a> {
    Piece(Piece),
    Elements(Value<'a>),
}

impl<'a> Evaluator<'a> {
    fn part(&mut self, value: Value<'a>) -> Result<Part<'a>> {
        Ok(match self.read(value).map(|value| self.known(value))? {
            Value::Scalar(value) => Part::Piece(value.into()),
            elements @ (Value::Array(_) | Value::Place(..) | Value::Tile(_)) => Part::Elements(elements),
            other => Part::Piece(Piece::Text(self.display(other)?)),
        })
    }

    /// Evaluates an argument. An f-string keeps its run-time values apart.
    fn parts(&mut self, expr: &'a Expr) -> Result<Vec<Part<'a>>> {
        let Expr::FString(string) = expr else {
            let values = self.eval_all(std::slice::from_ref(expr))?;
            let mut parts = Vec::new();
            for (place, value) in values.into_iter().enumerate() {
                parts.extend((place > 0).then(|| Part::Piece(" ".into())));
                parts.push(self.part(value)?);
            }
            return Ok(parts);
        };
        let mut pieces = Vec::new();
        for part in &string.value {
            match part {
                ast::FStringPart::Literal(literal) => pieces.push((*literal.value).into()),
                ast::FStringPart::FString(inner) => pieces.extend(self.pieces(&inner.elements, true)?),
            }
        }
        Ok(pieces.into_iter().map(Part::Piece).collect())
    }

    /// `T.print`, or with `of_python` the builtin, which does nothing unless it is given run-time values in a kernel.
    pub fn print(&mut self, call: &'a ast::ExprCall, of_python: bool) -> Result<Value<'a>> {
        let (mut arguments, mut separator) = (Vec::from_iter(&call.arguments.args), " ");
        for keyword in &call.arguments.keywords {
            match keyword.arg.as_deref() {
                Some("msg") => arguments.insert(0, &keyword.value),
                Some("obj") => arguments.push(&keyword.value),
                Some("sep") => separator = self.eval(&keyword.value).and_then(|text| self.str(text))?,
                Some("end" | "flush" | "warp_group_id" | "warp_id") => {}
                _ => return Err(self.at_error(keyword, "`print` takes values, `msg=` and `sep=`")),
            }
        }
        let mut parts = Vec::new();
        for (place, argument) in arguments.into_iter().enumerate() {
            parts.extend((place > 0).then(|| Part::Piece(separator.into())));
            parts.extend(self.parts(argument)?);
        }
        self.at(call);
        if of_python && parts.iter().all(|part| matches!(part, Part::Piece(Piece::Text(_)))) {
            return Ok(Value::None);
        }
        let (mut line, mut is_bare) = (Vec::new(), true);
        for part in parts {
            match part {
                Part::Piece(piece) => line.push(piece),
                Part::Elements(elements) => {
                    let place = self.source(elements)?;
                    self.builder.print_elements(&std::mem::take(&mut line), &place)?;
                    is_bare = false;
                }
            }
            if !is_bare && line == [separator.into()] {
                line.clear();
            }
        }
        if is_bare || !line.is_empty() {
            self.builder.print(&line)?;
        }
        Ok(Value::None)
    }

    fn at_error(&mut self, node: &impl ruff_text_size::Ranged, message: &str) -> wavetile_ir::Diagnostic {
        self.at(node);
        self.error(message)
    }

    /// `assert test, message`.
    pub fn check(&mut self, test: &'a Expr, message: Option<&'a Expr>) -> Result<()> {
        let (value, text) = (self.eval_truth(test)?, self.frame.module.source(test));
        let condition = match self.decided(value)? {
            Some(true) => return Ok(()),
            // Under a run-time condition, `assert False` marks a path that no thread should take.
            Some(false) if self.builder.is_conditional() && test.is_literal_expr() => false.into(),
            Some(false) => {
                let message = message.map(|message| self.eval(message)).transpose()?;
                let text = message.map(|message| self.display(message)).transpose()?;
                let text = text.map_or(String::new(), |text| format!(": {text}"));
                let error = self.at_error(test, &format!("this assertion fails{text}"));
                let is_users = !self.frame.module.is_composed;
                return Err(if is_users {
                    self.raising_builtin(error, "AssertionError", message)
                } else {
                    error
                });
            }
            None => self.scalar(value)?,
        };
        let mut pieces = Vec::new();
        // The host's checks quote only the condition.
        if let Some(message) = message.filter(|_| self.builder.in_kernel()) {
            for part in self.parts(message)? {
                pieces.push(match part {
                    Part::Piece(piece) => piece,
                    Part::Elements(elements) => return Err(self.expected("a text or a number", elements)),
                });
            }
        }
        self.at(test);
        self.host()?.assert(condition, text, &pieces)
    }
}
