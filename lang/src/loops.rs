//! `for` and `while`: run now, or built as run-time loops.

use ruff_python_ast::{self as ast, Expr, Stmt};
use wavetile_ir::Schedule;
use wavetile_ir::builder::{self, Result};

use crate::evaluator::Evaluator;
use crate::statement::Flow;
use crate::value::{Loop, Value};

impl<'a> Evaluator<'a> {
    fn run_body(&mut self, body: &'a [Stmt], run_time: bool) -> Result<Flow<'a>> {
        let outer = self.frame.innermost_loop.replace((run_time, self.builder.nesting()));
        let flow = self.execute_all(body);
        self.frame.innermost_loop = outer;
        flow
    }

    pub fn jump(&mut self, leave: bool) -> Result<Flow<'a>> {
        let word = if leave { "break" } else { "continue" };
        match self.frame.innermost_loop {
            None => Err(self.error(format!("`{word}` is outside a loop"))),
            Some((true, _)) if leave => self.builder.break_loop().map(|()| Flow::Jumped),
            Some((true, _)) => self.builder.continue_loop().map(|()| Flow::Jumped),
            Some((false, nesting)) if self.builder.nesting() > nesting.max(1) => Err(self
                .error(format!(
                    "this `{word}` depends on a run-time value, and its loop runs at compile time"
                ))
                .help("loop over `T.serial`")),
            Some(_) => Ok(if leave { Flow::Break } else { Flow::Continue }),
        }
    }

    pub fn run_for(&mut self, each: &'a ast::StmtFor) -> Result<Flow<'a>> {
        let sequence = self.eval(&each.iter)?;
        match sequence {
            Value::Loop(Loop::Range(bounds)) => {
                let dynamic = bounds.iter().any(|&bound| self.known(bound).is_run_time());
                if self.builder.in_kernel() && (self.frame.staged || dynamic) {
                    let bounds = [self.scalar(bounds[0])?, self.scalar(bounds[1])?, self.scalar(bounds[2])?];
                    return self.build_for(each, Loop::Serial(bounds, Schedule::Serial));
                }
                if dynamic {
                    return Err(self.error("outside a kernel, a loop's bounds must be known at compile time"));
                }
            }
            Value::Loop(&run_time) => return self.build_for(each, run_time),
            _ => {}
        }
        for item in self.items(sequence)? {
            self.rebind(&each.target, item)?;
            match self.run_body(&each.body, false)? {
                Flow::Break => return Ok(Flow::Next),
                flow @ Flow::Return(_) => return Ok(flow),
                _ => {}
            }
        }
        self.execute_all(&each.orelse)
    }

    fn build_for(&mut self, each: &'a ast::StmtFor, kind: Loop<'a>) -> Result<Flow<'a>> {
        let targets =
            each.target.as_tuple_expr().map_or(std::slice::from_ref(&*each.target), |tuple| &tuple.elts);
        let name =
            |dim: usize| targets.get(dim).and_then(Expr::as_name_expr).map_or("", |name| name.id.as_str());
        let nesting = self.builder.nesting();
        let builder = &mut self.builder;
        let indices: Vec<builder::Value> = match kind {
            Loop::Range(_) => unreachable!("a range is made serial first"),
            Loop::Serial(bounds, schedule) => vec![builder.begin_for(name(0), bounds, schedule)?],
            Loop::Grid(extents) => {
                let begin = |(dim, &extent)| {
                    builder.begin_for(name(dim), [0.into(), extent, 1.into()], Schedule::Serial)
                };
                extents.iter().enumerate().map(begin).collect::<Result<_>>()?
            }
            Loop::Parallel(extents) => builder.begin_parallel(
                &extents.iter().enumerate().map(|(dim, &extent)| (name(dim), extent)).collect::<Vec<_>>(),
            )?,
            Loop::Persistent(domain, [first, step, group]) => {
                builder.begin_persistent(domain, first, step, group)?
            }
        };
        let indices = if let [only] = indices[..] { only.into() } else { self.tuple_of(indices) };
        self.rebind(&each.target, indices)?;
        self.finish_loop(&each.body, &each.orelse, nesting)
    }

    /// Builds a run-time loop's body, and ends the blocks that have begun since `nesting` were open.
    fn finish_loop(&mut self, body: &'a [Stmt], orelse: &'a [Stmt], nesting: usize) -> Result<Flow<'a>> {
        if let Some(first) = orelse.first() {
            self.at(first);
            return Err(self.error("a run-time loop cannot have an `else`"));
        }
        self.run_body(body, true)?;
        (nesting..self.builder.nesting()).try_for_each(|_| self.builder.end()).map(|()| Flow::Next)
    }

    pub fn run_while(&mut self, repeat: &'a ast::StmtWhile) -> Result<Flow<'a>> {
        // In a kernel, `while True` is left by a run-time `break`.
        let (nesting, in_kernel) = (self.builder.nesting(), self.builder.in_kernel());
        let endless = in_kernel
            && self.frame.staged
            && matches!(*repeat.test, Expr::BooleanLiteral(_) | Expr::NumberLiteral(_));
        loop {
            // A run-time test belongs inside its loop, and only making it tells whether it is one.
            if in_kernel {
                self.at(&*repeat.test);
                self.builder.begin_loop()?;
            }
            let holds = match self.condition(&repeat.test)? {
                Ok(true) if endless => break,
                Ok(holds) => holds,
                Err(condition) => {
                    let done = self.unary(ast::UnaryOp::Not, condition).and_then(|done| self.scalar(done))?;
                    self.builder.begin_if(done)?;
                    self.builder.break_loop()?;
                    self.builder.end()?;
                    break;
                }
            };
            if in_kernel {
                self.builder.cancel_loop()?;
            }
            if !holds {
                return self.execute_all(&repeat.orelse);
            }
            match self.run_body(&repeat.body, false)? {
                Flow::Break => return Ok(Flow::Next),
                flow @ Flow::Return(_) => return Ok(flow),
                _ => {}
            }
        }
        self.finish_loop(&repeat.body, &repeat.orelse, nesting)
    }
}
