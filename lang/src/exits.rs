//! Early exits: a `return` under a run-time condition or loop, and `T.thread_return`.
//!
//! Each sets a hidden name, which is merged and carried like any other. What follows runs under its negation.
//!
//! ```text
//! if i >= n:                 left = i >= n
//!     return          ->     if not left:
//! y[i] = 1                       y[i] = 1
//! ```

use ruff_python_ast::{Stmt, UnaryOp};
use wavetile_ir::builder::Result;
use wavetile_ir::{Binary, DType};

use crate::evaluator::Evaluator;
use crate::journal::Slot;
use crate::loops::Remedy;
use crate::statement::Flow;
use crate::value::Value;

/// Whether the thread has left the kernel.
const LEFT: &str = "<left>";
/// Whether it has left the function, and with what.
const RETURNED: &str = "<returned>";
const RESULT: &str = "<result>";

impl<'a> Evaluator<'a> {
    fn exit_flags(&self) -> [Slot<'a>; 2] {
        [Slot::hidden(LEFT), Slot::Name(self.frame.scope, RETURNED)]
    }

    /// Starts a function that may return early.
    pub fn allow_returns(&mut self) {
        [RETURNED, RESULT].into_iter().for_each(|name| self.bind(name, Value::Bool(false)));
    }

    /// Says that no thread here has left, as where a kernel, an iteration or a guard begins.
    pub fn clear_exits(&mut self) {
        for slot in self.exit_flags() {
            if self.has_exits && self.get(slot).is_some_and(|flag| !matches!(flag.value, Value::Bool(false)))
            {
                self.bind_slot(slot, Value::Bool(false));
            }
        }
    }

    /// The same for a kernel's edges.
    pub fn reset_exits(&mut self) {
        self.clear_exits();
        self.bind_slot(Slot::hidden(LEFT), Value::Bool(false));
    }

    /// `T.thread_return()`.
    pub fn leave_kernel(&mut self) -> Result<Value<'a>> {
        self.exit(Slot::hidden(LEFT)).map(Value::from)
    }

    /// A `return` that only some of the function's runs reach.
    pub fn return_early(&mut self, value: Value<'a>) -> Result<()> {
        if !value.is_none() {
            if !self.frame.is_inline
                || !(value.is_run_time() || value.as_float().is_some())
                || self.is_tile(value)
            {
                let error = self
                    .error(format!("under a run-time loop or condition, `return` cannot give {}", value.kind()))
                    .help("only a macro or a plain function can give a number there; put the rest under an `else`");
                return Err(self.with_remedy(error, Remedy::Unrolling));
            }
            self.bind(RESULT, value);
        }
        self.exit(Slot::Name(self.frame.scope, RETURNED))
    }

    fn exit(&mut self, flag: Slot<'a>) -> Result<()> {
        self.builder.allow_exit()?;
        self.has_exits = true;
        self.bind_slot(flag, Value::Bool(true));
        Ok(())
    }

    /// Whether this thread has left, unless it is sure not to have.
    pub fn exited(&mut self) -> Result<Option<Value<'a>>> {
        let mut any = None;
        for slot in self.exit_flags().into_iter().filter(|_| self.has_exits).collect::<Vec<_>>() {
            let Some(flag) = self.get(slot) else { continue };
            if flag.undecided {
                return Err(
                    self.error("an early exit cannot leave `T.Parallel`, whose iterations have no order")
                );
            }
            any = match (any, self.decided(flag.value)?) {
                (_, Some(false)) => any,
                (_, Some(true)) => return Ok(Some(Value::Bool(true))),
                (None, None) => Some(flag.value),
                (Some(other), None) => Some(self.build(Binary::Or, other, flag.value)?),
            };
        }
        Ok(any)
    }

    /// Runs statements in the threads that have not left.
    pub fn unless_exited(&mut self, exited: Value<'a>, statements: &'a [Stmt]) -> Result<Flow<'a>> {
        let flags = self.exit_flags().map(|slot| (slot, self.get(slot).map(|flag| flag.value)));
        let stays = self.unary(UnaryOp::Not, exited)?;
        let rest = |this: &mut Self| {
            this.clear_exits();
            this.execute_all(statements)
        };
        self.run_sides(&statements[0], stays, rest, |this| {
            let only = flags.into_iter().filter(|(_, flag)| matches!(flag, Some(Value::Scalar(_))));
            if let [(slot, _)] = only.collect::<Vec<_>>()[..] {
                this.bind_slot(slot, Value::Bool(true));
            }
            Ok(Flow::Next)
        })
    }

    /// At the end of a run-time loop's body, has the threads that have left leave the loop too.
    pub fn break_if_exited(&mut self) -> Result<()> {
        let Some(exited) = self.exited()? else { return Ok(()) };
        let exited = self.scalar(exited).and_then(|exited| self.builder.cast(exited, DType::Bool))?;
        self.builder.begin_if(exited)?;
        self.build_jump(true).map_err(|mut error| {
            error.message = error.message.replace("`break`", "an early exit");
            error
        })?;
        self.builder.end()
    }

    /// What a function gives whose body has run to its end.
    pub fn early_result(&mut self) -> Result<Value<'a>> {
        let [returned, result] = [RETURNED, RESULT].map(|name| self.get(Slot::Name(self.frame.scope, name)));
        let (Some(returned), Some(result)) =
            (returned, result.filter(|it| !matches!(it.value, Value::Bool(false))))
        else {
            return Ok(Value::None);
        };
        if self.decided(returned.value)? != Some(true) || !self.is_usable(result) {
            return Err(self.error("this function gives a number on some paths, and none on others"));
        }
        Ok(result.value)
    }
}
