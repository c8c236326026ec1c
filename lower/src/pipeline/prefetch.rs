//! Prefetching by the kernel's own threads: the schedule in which a loop's loads run iterations ahead of their use.
//!
//! ```text
//! for k in Pipelined(n, 3):        ahead 0: async_wait(pending=1); barrier
//!     row = table[k]               ahead 3: row = table[k]
//!     xs = x[row]            ->    ahead 2: async_copy: xs[k % 3] = x[row]
//!     ws = float16(w[k])           ahead 0: ws = float16(next)
//!     gemm(xs, ws, acc)            ahead 1: next = w[k]
//!                                  ahead 0: gemm(xs[k % 3], ws, acc)
//! ```
//!
//! The one barrier both shows the stage that has landed and frees the one that was read before. A load under a condition
//! is masked by it if that can be known early, and is otherwise made on speculation, as it is past a `break`.

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::{has_continue, has_jump};
use wavetile_ir::{
    Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Primitive, Purpose, Schedule, Space, Span,
    Stmt, Unary, Var, visit,
};

use super::dependence::{NOT_PRIVATE, Slice, Uses};
use super::expander::{Ends, Header, Step, expand, predicate};
use super::transport::{Copier, add_stages, async_copies, loads_tile, through_registers, use_stage};
use crate::{Context, Plan, Remark};

/// The most 32-bit registers that a loop's loads may hold; more would only be spilled.
const REGISTER_BUDGET: u32 = 96;
/// The most scalar loads of a loop that are made a further iteration early, at a register each.
const LOOKUP_LIMIT: usize = 8;

const ASYNC_COPY: &str = "asynchronous copy";
const REGISTERS: &str = "register staging";

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let uses = Uses::of(cx);
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule: schedule @ Schedule::Pipelined(stages @ 2..), body }
                if visit::any(&body, &mut |stmt| loads_tile(cx, stmt)) =>
            {
                pipeline(cx, Header { var, count, schedule }, stages, body, &uses)
            }
            op => cx.emit(op),
        }
        Ok(())
    })
}

/// A loop's statements, sorted as they are met.
struct Scheduler<'a> {
    slice: Slice,
    uses: &'a Uses,
    /// The stages of asynchronous copies, or why the loop can have none. `None` where the target has none at all.
    stages: Option<Result<u32, &'static str>>,
    budget: u32,
    /// False in an iteration that is known to `break` before it comes to its next copy.
    goes_on: ExprId,
    /// What stays in order, with the scalars that were lifted out of branches, and the loads into registers.
    steps: Vec<Step>,
    /// The loads into registers that wait for the end of their run of copies, which first empties all the registers.
    refills: Vec<Step>,
    copies: Block,
    tiles: Vec<BufferId>,
    /// How many steps came before the first copy.
    first_copy: Option<usize>,
    /// The copies that stay where they are, each with the reason.
    unmoved: Vec<(Span, &'static str)>,
}

fn async_stages(cx: &Context, body: &[Stmt], asked: u32) -> Result<u32, &'static str> {
    if cx.config.is_scope || cx.lanes() != cx.target().architecture.wave_size {
        Err("it is in a scope, or its threads are not whole waves")
    } else if visit::any(body, &mut |stmt| matches!(stmt.op, Op::AsyncCopy { .. })) {
        Err("an inner loop's copies would upset the count of those that are pending")
    } else if cx.config.plan.async_stages < 2 {
        Err("two stages do not fit in shared memory")
    } else {
        Ok(asked.min(cx.config.plan.async_stages))
    }
}

fn pipeline(cx: &mut Context, header: Header, asked: u32, body: Block, uses: &Uses) {
    let Header { var, count, schedule } = header;
    let multiplies =
        visit::any(&body, &mut |stmt| matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. }));
    if has_continue(&body) {
        say_unpipelined(cx, cx.span, "a `continue` stands deep in its branches", multiplies);
        return cx.emit(Op::For { var, count, schedule, body });
    }
    let mut scheduler = Scheduler {
        slice: Slice::of_loop(cx, &body),
        uses,
        stages: cx.config.backend.async_copies(cx.target()).map(|_| async_stages(cx, &body, asked)),
        budget: REGISTER_BUDGET,
        goes_on: cx.bool(true),
        steps: Vec::new(),
        refills: Vec::new(),
        copies: Block::new(),
        tiles: Vec::new(),
        first_copy: None,
        unmoved: Vec::new(),
    };
    scheduler.sort(cx, body.clone(), None);
    let Scheduler { slice, stages, mut steps, refills, copies, tiles, first_copy, unmoved, .. } = scheduler;
    let Some(first_copy) = first_copy else {
        if let Some(&(span, reason)) = unmoved.first() {
            say_unpipelined(cx, span, reason, multiplies);
        }
        return cx.emit(Op::For { var, count, schedule, body });
    };
    steps.extend(refills);

    // The asynchronous copies go first, but for a test that may end the loop.
    let top = steps[..first_copy].iter().rposition(|step| has_jump(std::slice::from_ref(&step.stmt)));
    let mut rest = steps.split_off(top.map_or(0, |place| place + 1));
    let mut ahead = Vec::new();
    if let Some(Ok(stages)) = stages.filter(|_| !copies.is_empty()) {
        let waits =
            [Op::AsyncWait { pending: (stages - 2) * copies.len() as u32 }, Op::Barrier { global: false }];
        steps.extend(waits.map(|op| Step { stmt: Stmt { op, span: cx.span }, ahead: 0 }));
        ahead.extend(copies.into_iter().map(|stmt| Step { stmt, ahead: stages - 1 }));
        let index = cx.var(var);
        let stage = cx.binary_int(Binary::Mod, index, stages);
        let stage = cx.cast(stage, DType::I32);
        tiles.iter().for_each(|&tile| add_stages(cx, tile, stages, Purpose::Stages));
        for step in ahead.iter_mut().chain(&mut rest) {
            use_stage(cx, std::slice::from_mut(&mut step.stmt), &tiles, stage);
        }
        if stages < asked.min(Plan::FASTEST.async_stages) {
            super::say_fewer_stages(cx, cx.span, stages);
        }
    }
    let scalars_at = steps.len();
    steps.extend(ahead.into_iter().chain(rest));
    let steps = with_scalars_ahead(cx, &slice, steps, scalars_at);
    expand(cx, header, steps, Ends::Masked);
    if !tiles.is_empty() {
        cx.emit(Op::AsyncWait { pending: 0 });
    }
}

fn say_unpipelined(cx: &mut Context, span: Span, reason: &str, multiplies: bool) {
    let message = format!("nothing of this loop is loaded ahead, since {reason}");
    if multiplies && cx.rings().is_empty() {
        cx.report.notes.push(Diagnostic::new(span, message));
    } else {
        cx.report.remarks.push((span, Remark::Pipelining { chosen: message, declined: Vec::new() }));
    }
}

impl Scheduler<'_> {
    /// Sorts the statements of the loop's body, or of a branch in it that runs under `guard`. Returns what stays in the
    /// branch.
    fn sort(&mut self, cx: &mut Context, block: Block, guard: Option<ExprId>) -> Block {
        let mut asynchronous = self.choose_async(cx, &block);
        let (condition, mut kept) = (guard.unwrap_or(cx.bool(true)), Block::new());
        for (place, mut stmt) in block.into_iter().enumerate() {
            let own = std::slice::from_ref(&stmt);
            let mut is_copy = false;
            if loads_tile(cx, &stmt) {
                let verdict =
                    asynchronous.remove(&place).or(self.stages.map(|stages| stages.and(Err(NOT_PRIVATE))));
                let runs = cx.both(condition, Some(self.goes_on));
                match self.transport(cx, &mut stmt, verdict, runs) {
                    Some(ASYNC_COPY) => continue,
                    transport => is_copy = transport.is_some(),
                }
            } else if self.slice.holds(cx, &stmt) && !has_jump(own) {
                let stmt = predicate(cx, stmt, condition);
                self.steps.push(Step { stmt, ahead: 0 });
                continue;
            } else if self.looks_into(cx, &stmt) {
                let is_known = self.slice.knows(cx, &stmt.op);
                let Op::If { condition: test, then, otherwise } = &mut stmt.op else { unreachable!() };
                for (side, test) in [(then, *test), (otherwise, cx.unary(Unary::Not, *test))] {
                    let inner = cx.both(condition, is_known.then_some(test));
                    *side = self.sort(cx, std::mem::take(side), Some(inner));
                }
            }
            if guard.is_some() {
                kept.push(stmt);
                continue;
            }
            if let Op::If { condition, then, .. } = &stmt.op
                && then.last().is_some_and(|last| last.op == Op::Break)
                && self.slice.knows(cx, &stmt.op)
            {
                let stays = cx.unary(Unary::Not, *condition);
                self.goes_on = cx.both(self.goes_on, Some(stays));
            }
            // A branch empties its registers, so they are refilled after it.
            let is_branch = matches!(stmt.op, Op::If { .. });
            if !is_copy && !is_branch {
                self.steps.append(&mut self.refills);
            }
            self.steps.push(Step { stmt, ahead: 0 });
        }
        kept
    }

    /// Whether a statement is a branch that holds a copy, or touches a variable that may run ahead.
    fn looks_into(&self, cx: &Context, stmt: &Stmt) -> bool {
        let matters = |inner: &Stmt| {
            loads_tile(cx, inner) || inner.op.accesses().any(|access| self.slice.carries(access.buffer))
        };
        matches!(stmt.op, Op::If { .. }) && visit::any(std::slice::from_ref(stmt), &mut { matters })
    }

    /// For each statement that fills a tile which can have stages: its asynchronous copies, or why the tile gets none.
    fn choose_async(
        &mut self,
        cx: &mut Context,
        block: &[Stmt],
    ) -> FxHashMap<usize, Result<Block, &'static str>> {
        let mut chosen = FxHashMap::default();
        if !matches!(self.stages, Some(Ok(_))) {
            return chosen;
        }
        for overwrite in self.uses.private_tiles(cx, block) {
            let copies = |&part: &usize| async_copies(cx, &block[part], &self.slice, Copier::OwnThreads);
            match overwrite.parts.iter().map(copies).collect::<Result<Vec<_>, _>>() {
                Ok(copies) => {
                    chosen.extend(overwrite.parts.into_iter().zip(copies.into_iter().map(Ok)));
                    self.tiles.push(overwrite.tile);
                }
                Err(reason) => chosen.extend(overwrite.parts.into_iter().map(|part| (part, Err(reason)))),
            }
        }
        chosen
    }

    /// Gives a loop that loads a tile the best transport that takes it, and returns that.
    fn transport(
        &mut self,
        cx: &mut Context,
        stmt: &mut Stmt,
        asynchronous: Option<Result<Block, &'static str>>,
        runs: ExprId,
    ) -> Option<&'static str> {
        let mut declined = Vec::new();
        let transport = match asynchronous {
            Some(Ok(copies)) => {
                self.copies.extend(copies.into_iter().map(|copy| predicate(cx, copy, runs)));
                Some(ASYNC_COPY)
            }
            refusal => {
                declined.extend(refusal.and_then(Result::err).map(|reason| (ASYNC_COPY, reason.to_owned())));
                match through_registers(cx, stmt, &self.slice, &mut self.budget) {
                    Ok(refill) => {
                        self.refills.push(Step { stmt: predicate(cx, refill, runs), ahead: 1 });
                        Some(REGISTERS)
                    }
                    Err(reason) => {
                        declined.push((REGISTERS, reason.to_owned()));
                        self.unmoved.push((stmt.span, reason));
                        None
                    }
                }
            }
        };
        self.first_copy = self.first_copy.or(transport.map(|_| self.steps.len()));
        let chosen =
            transport.map_or("not loaded ahead".to_owned(), |name| format!("loaded ahead by {name}"));
        cx.report.remarks.push((stmt.span, Remark::Pipelining { chosen, declined }));
        transport
    }
}

/// What a scalar statement passes on: a value, or a variable's contents.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link {
    Value(Var),
    Variable(BufferId),
}

/// The values that a statement reads, and the variables of the slice that it touches.
fn inputs(cx: &Context, slice: &Slice, stmt: &Stmt) -> Vec<Link> {
    let mut links = Vec::new();
    visit::walk(std::slice::from_ref(stmt), &mut |inner| {
        let variables =
            inner.op.accesses().map(|access| access.buffer).filter(|&buffer| slice.carries(buffer));
        links.extend(variables.map(Link::Variable));
        for expr in inner.op.exprs() {
            cx.any(expr, |node| {
                links.extend(if let Expr::Var(var) = node { Some(Link::Value(*var)) } else { None });
                false
            });
        }
    });
    links
}

/// Has each scalar statement run as far ahead as those that need it, and moves such statements to the place `at`.
fn with_scalars_ahead(cx: &mut Context, slice: &Slice, mut steps: Vec<Step>, at: usize) -> Vec<Step> {
    let is_scalar: Vec<bool> = steps
        .iter()
        .map(|step| slice.holds(cx, &step.stmt) && !has_jump(std::slice::from_ref(&step.stmt)))
        .collect();
    let inputs: Vec<_> = steps.iter().map(|step| inputs(cx, slice, &step.stmt)).collect();
    let mut needed = FxHashMap::<Link, u32>::default();
    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for ((step, inputs), &is_scalar) in steps.iter_mut().zip(&inputs).zip(&is_scalar).rev() {
            // All that touch one variable run equally far ahead, which keeps their order.
            let variables = inputs.iter().copied().filter(|link| matches!(link, Link::Variable(_)));
            let outputs = step.stmt.op.defines().iter().map(|&var| Link::Value(var)).chain(variables);
            if is_scalar {
                step.ahead = outputs.filter_map(|link| needed.get(&link).copied()).fold(step.ahead, u32::max);
            }
            for &link in inputs {
                let known = needed.entry(link).or_default();
                is_settled &= *known >= step.ahead;
                *known = step.ahead.max(*known);
            }
        }
    }
    // A lookup that needs only the index goes an iteration further, so that nothing waits for it.
    let defined: Vec<Link> =
        steps.iter().flat_map(|step| step.stmt.op.defines()).map(|&var| Link::Value(var)).collect();
    let mut lookups = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        if let Op::Load { result, from } = &step.stmt.op
            && is_scalar[place]
            && cx.space(from.buffer) == Space::Global
            && !inputs[place].iter().any(|link| defined.contains(link))
        {
            let value = cx.var(*result);
            lookups.extend(cx.facts(value).uniform.then_some(place));
        }
    }
    lookups.into_iter().take(LOOKUP_LIMIT).for_each(|place| steps[place].ahead += 1);

    let mut placed: Vec<_> = steps.into_iter().enumerate().collect();
    placed.sort_by_key(|(place, step)| match is_scalar[*place] && step.ahead > 0 {
        true => (at, false),
        false => (*place, true),
    });
    placed.into_iter().map(|(_, step)| step).collect()
}
