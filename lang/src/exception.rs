//! `raise` and `try` in a function. An exception is an error that the [host](crate::host) has an object for.

use ruff_python_ast as ast;
use wavetile_ir::Diagnostic;
use wavetile_ir::builder::Result;

use crate::call::Arguments;
use crate::evaluator::Evaluator;
use crate::statement::Flow;
use crate::syntax;
use crate::value::Value;

/// The latest exception.
pub struct Raised<'a> {
    error: Diagnostic,
    exception: Value<'a>,
    /// The run-time blocks that were open.
    nesting: usize,
}

impl<'a> Evaluator<'a> {
    /// Makes an error stand for an exception, unless that is `None`.
    pub fn raising(&mut self, error: Diagnostic, exception: Value<'a>) -> Diagnostic {
        self.raised = Some(Raised { error: error.clone(), exception, nesting: self.builder.nesting() });
        error
    }

    /// The same for a new exception of one of Python's own classes.
    pub fn raising_builtin(
        &mut self,
        error: Diagnostic,
        class: &'a str,
        message: Option<Value<'a>>,
    ) -> Diagnostic {
        let arguments = Arguments { positional: message.into_iter().collect(), named: Vec::new() };
        match self
            .has_python()
            .then(|| self.path_member("builtins", class).and_then(|it| self.call(it, arguments)))
        {
            Some(Ok(exception)) => self.raising(error, exception),
            _ => error,
        }
    }

    /// What the host has said of an error, if it has: its exception, or `None` for one that cannot be caught.
    pub fn exception_of(&self, error: &Diagnostic) -> Option<Value<'a>> {
        let is_it = |raised: &&Raised| {
            raised.error.message == error.message && raised.error.labels[0] == error.labels[0]
        };
        self.raised.as_ref().filter(is_it).map(|raised| raised.exception)
    }

    /// An error's exception, if it can be caught here. One under a run-time condition cannot.
    pub fn catchable(&self, error: &Diagnostic) -> Option<Value<'a>> {
        let is_here = self.raised.as_ref()?.nesting == self.builder.nesting();
        self.exception_of(error).filter(|exception| is_here && !exception.is_none())
    }

    pub fn raise(&mut self, raise: &'a ast::StmtRaise) -> Result<()> {
        let Some(raised) = raise.exc.as_deref() else {
            return Err(match self.handling.last().cloned() {
                Some((error, exception)) => self.raising(error, exception),
                None => self.error("the script raised an exception"),
            });
        };
        let (mut exception, mut message) = (Value::None, String::new());
        if self.has_python() {
            exception = self.eval(raised)?;
            if self.ask("callable", &[exception]).and_then(|is_class| self.truth(is_class))? {
                exception = self.call(exception, Arguments::default())?;
            }
            message = self.display(exception)?;
        } else if let Some(first) = raised.as_call_expr().and_then(|call| call.arguments.args.first()) {
            message = self.eval(first).and_then(|first| self.display(first))?;
        }
        let message = if message.is_empty() { message } else { format!(": {message}") };
        self.at(raise);
        let name = Some(syntax::last_name(raised)).filter(|name| !name.is_empty()).unwrap_or("an exception");
        Err(self.raising(self.error(format!("the script raised {name}{message}")), exception))
    }

    pub fn run_try(&mut self, attempt: &'a ast::StmtTry) -> Result<Flow<'a>> {
        if !self.has_python() {
            return Err(self.error("without Python, `try` is not supported inside a function"));
        }
        let nesting = self.builder.nesting();
        let flow = match self.execute_all(&attempt.body) {
            Ok(Flow::Next) => self.execute_all(&attempt.orelse),
            Err(error) if self.builder.nesting() == nesting => self.handle(attempt, error),
            other => other,
        };
        let exception = flow.as_ref().err().map(|error| self.catchable(error));
        if exception.is_some_and(|exception| exception.is_none()) || self.builder.nesting() != nesting {
            return flow;
        }
        match self.execute_all(&attempt.finalbody)? {
            Flow::Next => {
                flow.map_err(|error| self.raising(error, exception.flatten().unwrap_or(Value::None)))
            }
            leaving => Ok(leaving),
        }
    }

    fn handle(&mut self, attempt: &'a ast::StmtTry, error: Diagnostic) -> Result<Flow<'a>> {
        let Some(exception) = self.catchable(&error) else { return Err(error) };
        for ast::ExceptHandler::ExceptHandler(handler) in &attempt.handlers {
            let matches = |classes| {
                let classes = self.eval(classes)?;
                self.ask("isinstance", &[exception, classes]).and_then(|is_one| self.truth(is_one))
            };
            if handler.type_.as_deref().map_or(Ok(true), matches)? {
                handler.name.iter().for_each(|name| self.bind(name, exception));
                self.handling.push((error, exception));
                let flow = self.execute_all(&handler.body);
                self.handling.pop();
                return flow;
            }
        }
        Err(self.raising(error, exception))
    }
}
