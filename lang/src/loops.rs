//! `for` and `while`: run now, or built as run-time loops.

use ruff_python_ast::{self as ast, Expr, Stmt};
use wavetile_ir::builder::{self, Result};
use wavetile_ir::{Diagnostic, Schedule};

use crate::evaluator::Evaluator;
use crate::statement::Flow;
use crate::value::{Loop, Value};

/// The most iterations of a loop that is unrolled in the hope that its index, as a constant, mends an error.
const MAX_HOPEFUL_TRIPS: i128 = 1024;

/// Which way of running a loop would mend an error in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Remedy {
    Unrolling,
    RunTime,
    /// Neither: the text has two meanings, and the other way would only pick one.
    None,
}

impl<'a> Evaluator<'a> {
    fn run_body(&mut self, body: &'a [Stmt], run_time: bool) -> Result<Flow<'a>> {
        let outer = self.frame.innermost_loop.replace((run_time, self.builder.nesting()));
        if run_time {
            self.clear_exits();
        }
        let flow = self.execute_all(body).and_then(|flow| match flow {
            Flow::Next if run_time => self.break_if_exited().map(|()| flow),
            _ => Ok(flow),
        });
        self.frame.innermost_loop = outer;
        flow
    }

    pub fn jump(&mut self, leave: bool) -> Result<Flow<'a>> {
        let word = if leave { "break" } else { "continue" };
        match self.frame.innermost_loop {
            None => Err(self.error(format!("`{word}` is outside a loop"))),
            Some((true, _)) => self.build_jump(leave).map(|()| Flow::Jumped),
            Some((false, nesting)) if self.builder.nesting() > nesting.max(1) => {
                let error = self
                    .error(format!(
                        "this `{word}` depends on a run-time value, and its loop runs at compile time"
                    ))
                    .help("loop over `T.serial`");
                Err(self.with_remedy(error, Remedy::RunTime))
            }
            Some(_) => Ok(if leave { Flow::Break } else { Flow::Continue }),
        }
    }

    /// Leaves the innermost run-time loop, or goes on with its next iteration.
    pub fn build_jump(&mut self, leave: bool) -> Result<()> {
        self.end_iteration(true)?;
        if leave { self.builder.break_loop() } else { self.builder.continue_loop() }
    }

    pub fn with_remedy(&mut self, error: Diagnostic, remedy: Remedy) -> Diagnostic {
        self.remedy = Some((error.labels[0].0, remedy));
        error
    }

    pub fn remedy_of(&self, error: &Diagnostic) -> Option<Remedy> {
        self.remedy.filter(|&(span, _)| span == error.labels[0].0).map(|(_, remedy)| remedy)
    }

    pub fn run_for(&mut self, each: &'a ast::StmtFor) -> Result<Flow<'a>> {
        let sequence = self.eval(&each.iter)?;
        match sequence {
            Value::Loop(Loop::Range(bounds)) => {
                let dynamic = bounds.iter().any(|&bound| self.known(bound).is_run_time());
                if self.builder.in_kernel() && (self.frame.staged || dynamic) {
                    let bounds = [self.scalar(bounds[0])?, self.scalar(bounds[1])?, self.scalar(bounds[2])?];
                    return self.build_or_unroll(each, Loop::Serial(bounds, Schedule::Serial));
                }
                if dynamic {
                    return Err(self.error("outside a kernel, a loop's bounds must be known at compile time"));
                }
            }
            Value::Loop(&run_time) => return self.build_or_unroll(each, run_time),
            _ => {}
        }
        self.iterate(sequence).and_then(|items| self.unroll(each, items))
    }

    fn unroll(&mut self, each: &'a ast::StmtFor, items: Value<'a>) -> Result<Flow<'a>> {
        while let Some(item) = self.next(items)? {
            self.rebind(&each.target, item)?;
            match self.run_body(&each.body, false)? {
                Flow::Break => return Ok(Flow::Next),
                flow @ Flow::Return(_) => return Ok(flow),
                _ => {}
            }
        }
        self.execute_all(&each.orelse)
    }

    /// Builds a run-time loop. If its body needs to be Python, as one that appends to a list does, and its length is a
    /// constant, it is unrolled instead.
    fn build_or_unroll(&mut self, each: &'a ast::StmtFor, kind: Loop<'a>) -> Result<Flow<'a>> {
        let (mark, span) = (self.builder.mark(), self.builder.span());
        let Err(error) = self.build_for(each, kind) else { return Ok(Flow::Next) };
        let remedy = self.remedy_of(&error);
        let is_needed = remedy == Some(Remedy::Unrolling);
        let limit = if is_needed { builder::MAX_STATEMENTS as i128 } else { MAX_HOPEFUL_TRIPS };
        if remedy == Some(Remedy::None) || self.exhausted() || !self.builder.rewind(&mark) {
            return Err(error);
        }
        self.builder.at(span);
        let Some(items) = self.indices_of(kind, limit) else { return Err(error) };
        let items = self.iterate(self.tuple(&items))?;
        self.unroll(each, items).map_err(|second| match is_needed && second.labels[0] != error.labels[0] {
            true => second.label(error.labels[0].0, "its loop was unrolled, since it changes this"),
            false => error,
        })
    }

    /// The indices of a serial loop whose length is a constant, and at most `limit`.
    fn indices_of(&mut self, kind: Loop<'a>, limit: i128) -> Option<Vec<Value<'a>>> {
        let ranges: Vec<[builder::Value; 3]> = match kind {
            Loop::Serial(bounds, _) => vec![bounds],
            Loop::Grid(extents) => extents.iter().map(|&extent| [0.into(), extent, 1.into()]).collect(),
            _ => return None,
        };
        let mut all = vec![Vec::new()];
        for range in ranges {
            let (start, count, step) = self.range(&range.map(Value::from)).ok()?;
            (count.saturating_mul(all.len() as i128) <= limit).then_some(())?;
            let longer = |outer: &Vec<Value<'a>>| {
                (0..count).map(|n| [&outer[..], &[Value::Int(start + n * step)]].concat()).collect::<Vec<_>>()
            };
            all = all.iter().flat_map(longer).collect();
        }
        Some(
            all.into_iter()
                .map(|indices| if let [only] = indices[..] { only } else { self.tuple(&indices) })
                .collect(),
        )
    }

    fn build_for(&mut self, each: &'a ast::StmtFor, kind: Loop<'a>) -> Result<()> {
        let targets =
            each.target.as_tuple_expr().map_or(std::slice::from_ref(&*each.target), |tuple| &tuple.elts);
        let name =
            |dim: usize| targets.get(dim).and_then(Expr::as_name_expr).map_or("", |name| name.id.as_str());
        let begin = |this: &mut Self| -> Result<Vec<builder::Value>> {
            let builder = &mut this.builder;
            match kind {
                Loop::Range(_) => unreachable!("a range is made serial first"),
                Loop::Serial(bounds, schedule) => Ok(vec![builder.begin_for(name(0), bounds, schedule)?]),
                Loop::Grid(extents) => {
                    let begin = |(dim, &extent)| {
                        builder.begin_for(name(dim), [0.into(), extent, 1.into()], Schedule::Serial)
                    };
                    extents.iter().enumerate().map(begin).collect()
                }
                Loop::Parallel(extents) => builder.begin_parallel(
                    &extents.iter().enumerate().map(|(dim, &extent)| (name(dim), extent)).collect::<Vec<_>>(),
                ),
                Loop::Persistent(domain, [first, step, group]) => {
                    builder.begin_persistent(domain, first, step, group)
                }
            }
        };
        if let (Loop::Grid([_, _, ..]), Some(leave)) = (kind, crate::syntax::own_break(&each.body)) {
            self.at(leave);
            let error = self
                .error("this `break` could leave the last dimension of `T.grid`, or all of them")
                .help("write the loops one inside another");
            return Err(self.with_remedy(error, Remedy::None));
        }
        self.refuse_else(&each.orelse)?;
        self.build_loop(matches!(kind, Loop::Parallel(_)), begin, |this, indices| {
            let indices = if let [only] = indices[..] { only.into() } else { this.tuple_of(indices) };
            this.rebind(&each.target, indices)?;
            this.run_body(&each.body, true)
        })
    }

    fn refuse_else(&mut self, orelse: &'a [Stmt]) -> Result<()> {
        let Some(first) = orelse.first() else { return Ok(()) };
        self.at(first);
        Err(self.error("a run-time loop cannot have an `else`"))
    }

    pub fn run_while(&mut self, repeat: &'a ast::StmtWhile) -> Result<Flow<'a>> {
        if !self.builder.in_kernel() {
            return self.unroll_while(repeat);
        }
        // In a kernel, `while True` is left by a run-time `break`.
        if self.frame.staged && matches!(*repeat.test, Expr::BooleanLiteral(_) | Expr::NumberLiteral(_)) {
            return self.build_while(repeat);
        }
        match self.tentatively(|this| this.unroll_while(repeat), Result::is_ok) {
            Err(Err(error)) if !self.exhausted() => {
                let is_needed = self.remedy_of(&error) == Some(Remedy::RunTime);
                self.build_while(repeat).map_err(|second| if is_needed { second } else { error })
            }
            Ok(flow) | Err(flow) => flow,
        }
    }

    /// Runs a `while` now, for as long as its test is known.
    fn unroll_while(&mut self, repeat: &'a ast::StmtWhile) -> Result<Flow<'a>> {
        loop {
            if self.exited()?.is_some() {
                let error = self.error("this loop is left on a run-time condition");
                return Err(self.with_remedy(error, Remedy::RunTime));
            }
            // A run-time condition must be built inside its loop, but only evaluating it tells whether it is one.
            let test = match self.builder.in_kernel() {
                true => {
                    self.tentatively(|this| this.condition(&repeat.test), |test| !matches!(test, Ok(Err(_))))
                }
                false => Ok(self.condition(&repeat.test)),
            };
            match test.unwrap_or_else(|run_time| run_time)? {
                Ok(true) => {}
                Ok(false) => return self.execute_all(&repeat.orelse),
                Err(_) => return self.build_while(repeat),
            }
            match self.run_body(&repeat.body, false)? {
                Flow::Break => return Ok(Flow::Next),
                flow @ Flow::Return(_) => return Ok(flow),
                _ => {}
            }
        }
    }

    fn build_while(&mut self, repeat: &'a ast::StmtWhile) -> Result<Flow<'a>> {
        self.refuse_else(&repeat.orelse)?;
        self.at(&*repeat.test);
        let body = |this: &mut Self, ()| {
            let holds = this.eval_truth(&repeat.test)?;
            if this.decided(holds)? != Some(true) {
                let done = this.unary(ast::UnaryOp::Not, holds).and_then(|done| this.scalar(done))?;
                this.builder.begin_if(done)?;
                this.build_jump(true)?;
                this.builder.end()?;
            }
            this.run_body(&repeat.body, true)
        };
        self.build_loop(false, |this| this.builder.begin_loop(), body).map(|()| Flow::Next)
    }
}
