//! The pipeline expander: writes out a loop's schedule as a prologue, a steady loop and an epilogue.
//!
//! ```text
//!                                  held = table[0]; load(held)
//! ahead 1: row = table[k]          for k in serial(n):
//! ahead 0: use(row)          ->        row = held; held = table[k + 1] if k + 1 < n
//! ahead 1: load(row)                   use(row)
//!                                      load(held) if k + 1 < n
//! ```
//!
//! A value that is defined further ahead than it is used waits in registers, one for each iteration of the distance.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::has_jump;
use wavetile_ir::{Access, Binary, Block, Expr, ExprId, Op, Schedule, Space, Stmt, Var, visit};

use crate::Context;

/// A statement of a loop's body, and how many iterations ahead it runs. A schedule is a list of them, in order.
pub struct Step {
    pub stmt: Stmt,
    pub ahead: u32,
}

/// What is done about the iterations that a step would run past the loop's end.
#[derive(Clone, Copy, PartialEq)]
pub enum Ends {
    /// Such steps only load, and are masked off. There is no epilogue.
    Masked,
    /// The steady loop stops an iteration short, and an epilogue runs the rest. No step is more than one ahead.
    Peeled,
}

/// A loop without its body.
#[derive(Clone, Copy)]
pub struct Header {
    pub var: Var,
    pub count: ExprId,
    pub schedule: Schedule,
}

/// The values that a body's variables have in one iteration.
type Values = FxHashMap<ExprId, ExprId>;

/// The registers in which a value waits. The first has the latest.
struct Queue {
    value: ExprId,
    /// How far ahead it is defined.
    ahead: u32,
    slots: Vec<Access>,
}

/// Has a statement do nothing unless a condition holds. A load gives zero then, and a copy fills its tile with zeros.
pub fn predicate(cx: &mut Context, mut stmt: Stmt, condition: ExprId) -> Stmt {
    if cx.as_int(condition) == Some(1) {
        return stmt;
    }
    let own = match &stmt.op {
        Op::Parallel { vars, .. } => vars.clone(),
        Op::Load { .. } | Op::AsyncCopy { .. } => Vec::new(),
        _ => {
            return Stmt {
                span: stmt.span,
                op: Op::If { condition, then: vec![stmt], otherwise: Block::new() },
            };
        }
    };
    visit::walk_mut(std::slice::from_mut(&mut stmt), &mut |inner| {
        let Op::Load { from, .. } = &mut inner.op else { return };
        let is_fixed = |&index: &ExprId| match &cx[index] {
            Expr::Var(var) => own.contains(var),
            node => matches!(node, Expr::Const(_)),
        };
        // A variable, or a thread's own element of a fragment, is there in any iteration.
        if matches!(cx.space(from.buffer), Space::Global | Space::Shared)
            || !from.indices.iter().all(is_fixed)
        {
            from.mask = Some(cx.both(condition, from.mask));
        }
    });
    stmt
}

/// Whether a statement is harmless past a loop's end: it only reads tensors and changes the compiler's own variables, and
/// does not rest on the range of the loop's index.
fn may_overrun(cx: &Context, stmt: &Stmt, index: Var) -> bool {
    !visit::any(std::slice::from_ref(stmt), &mut |inner| {
        let is_harmless = |(buffer, effect)| match cx.space(buffer) {
            Space::Local => cx.purpose(buffer).is_temporary(),
            space => (space, effect) == (Space::Global, visit::Effect::Read),
        };
        !inner.op.effects().into_iter().all(is_harmless)
            || inner.op.exprs().into_iter().any(|expr| cx.any(expr, |node| *node == Expr::Var(index)))
    })
}

/// Emits a scheduled loop.
pub fn expand(cx: &mut Context, header: Header, mut steps: Vec<Step>, ends: Ends) {
    let (index, dtype) = (cx.var(header.var), cx.dtype(header.count));
    if ends == Ends::Masked {
        let exists = cx.binary(Binary::Lt, index, header.count);
        for step in steps.iter_mut().filter(|step| step.ahead > 0) {
            if !may_overrun(cx, &step.stmt, header.var) {
                step.stmt = predicate(cx, step.stmt.clone(), exists);
            }
        }
    }
    let expander = Expander { queues: queues(cx, index, &steps, ends), index, steps: &steps, ends };
    if ends == Ends::Masked {
        expander.prologue(cx);
        let body = cx.block(|cx| expander.steady(cx, index));
        let Header { var, count, schedule } = header;
        return cx.emit(Op::For { var, count, schedule, body });
    }
    let zero = cx.int(dtype, 0);
    let runs = cx.binary(Binary::Lt, zero, header.count);
    let runs = cx.simplify(runs);
    cx.when(runs, |cx| {
        let mut whole = cx.block(|cx| {
            expander.prologue(cx);
            let (var, iteration) = cx.define("", dtype);
            let body = cx.block(|cx| expander.steady(cx, iteration));
            let count = cx.binary_int(Binary::Sub, header.count, 1);
            cx.emit(Op::For { var, count, schedule: header.schedule, body });
            expander.epilogue(cx);
        });
        // A `break` in the first iteration skips all the rest.
        if has_jump(&whole) {
            whole.push(Stmt { op: Op::Break, span: cx.span });
            return cx.emit(Op::Loop { body: whole });
        }
        cx.emit_all(whole);
    });
}

/// A queue for each value that crosses iterations.
fn queues(cx: &mut Context, index: ExprId, steps: &[Step], ends: Ends) -> Vec<Queue> {
    let mut defined = FxHashMap::default();
    for step in steps.iter().filter(|step| step.ahead > 0 && step.stmt.op.blocks().next().is_none()) {
        defined.extend(step.stmt.op.defines().iter().map(|&var| (Expr::Var(var), step.ahead)));
    }
    // After a `break`, the epilogue could not work out its iteration.
    defined.extend((ends == Ends::Peeled).then(|| (cx[index].clone(), 1)));
    let mut lengths = BTreeMap::<Var, u32>::new();
    for step in steps {
        visit::walk(std::slice::from_ref(&step.stmt), &mut |stmt| {
            for expr in stmt.op.exprs() {
                cx.any(expr, |node| {
                    if let (&Expr::Var(var), Some(&ahead)) = (node, defined.get(node))
                        && ahead > step.ahead
                    {
                        let length = lengths.entry(var).or_default();
                        *length = (*length).max(ahead - step.ahead);
                    }
                    false
                });
            }
        });
    }
    let queue = |(var, length): (Var, u32)| {
        let (span, dtype) = (cx.span, cx.vars[var].ty.dtype);
        let slot = |_| {
            let held = cx.kernel.allocate("held", span, Space::Local, dtype, &[1]);
            cx.register(held, 0)
        };
        let slots = (0..length).map(slot).collect();
        Queue { value: cx.var(var), ahead: defined[&Expr::Var(var)], slots }
    };
    lengths.into_iter().map(queue).collect()
}

struct Expander<'a> {
    index: ExprId,
    steps: &'a [Step],
    ends: Ends,
    queues: Vec<Queue>,
}

/// A step's statement in one iteration.
fn instance(cx: &mut Context, step: &Step, values: &mut Values) -> Block {
    let mut block = visit::instantiate(std::slice::from_ref(&step.stmt), cx, values);
    // An asynchronous copy is in thread IR already, so no later pass would simplify its masks.
    if let Op::AsyncCopy { body } = &mut block[0].op {
        for from in body.iter_mut().flat_map(|stmt| stmt.op.accesses_mut()) {
            from.mask = from.mask.map(|mask| cx.simplify(mask)).filter(|&mask| cx.as_int(mask) != Some(1));
        }
    }
    block
}

impl Expander<'_> {
    fn depth(&self) -> u32 {
        self.steps.iter().map(|step| step.ahead).max().unwrap_or(0)
    }

    /// Emits each step for the iterations that it is ahead by, and fills the queues.
    fn prologue(&self, cx: &mut Context) {
        let (dtype, mut block) = (cx.dtype(self.index), Block::new());
        let mut iterations = Vec::new();
        for iteration in 0..self.depth() {
            let mut values = Values::from_iter([(self.index, cx.int(dtype, iteration))]);
            for step in self.steps.iter().filter(|step| step.ahead > iteration) {
                block.extend(instance(cx, step, &mut values));
            }
            iterations.push(values);
        }
        if self.ends == Ends::Masked {
            let (copies, rest): (Block, Block) =
                block.into_iter().partition(|stmt| matches!(stmt.op, Op::AsyncCopy { .. }));
            let (tiles, scalars): (Block, Block) =
                rest.into_iter().partition(|stmt| matches!(stmt.op, Op::Parallel { .. }));
            // To the barrier pass, these first copies stand for all that write their tiles.
            let copies =
                (!copies.is_empty()).then_some(Stmt { op: Op::NoBarrier { body: copies }, span: cx.span });
            block = scalars.into_iter().chain(copies).chain(tiles).collect();
        }
        // No GEMM of an earlier iteration is there to be left in flight.
        for stmt in &mut block {
            if let Op::MmaWait { pending, .. } = &mut stmt.op {
                *pending = 0;
            }
        }
        cx.emit_all(block);
        for queue in &self.queues {
            for (slot, values) in queue.slots.iter().zip(iterations[..queue.ahead as usize].iter().rev()) {
                cx.emit(Op::Store { to: slot.clone(), value: values[&queue.value] });
            }
        }
    }

    /// Emits the loads of the queues, and returns the values of the iteration that each distance is at.
    fn recall(&self, cx: &mut Context, iteration: ExprId) -> Vec<Values> {
        let start = |ahead| Values::from_iter([(self.index, cx.binary_int(Binary::Add, iteration, ahead))]);
        let mut iterations: Vec<_> = (0..=self.depth()).map(start).collect();
        for queue in &self.queues {
            for (slot, values) in queue.slots.iter().zip(iterations[..queue.ahead as usize].iter_mut().rev())
            {
                values.insert(queue.value, cx.load(slot.clone(), 1));
            }
        }
        iterations
    }

    fn steady(&self, cx: &mut Context, iteration: ExprId) {
        let mut iterations = self.recall(cx, iteration);
        // The queues move on once their values are defined. An epilogue needs them as they were before a `break`.
        let is_queued = |&var: &Var| self.queues.iter().any(|queue| cx[queue.value] == Expr::Var(var));
        let holds_back = |step: &Step| step.stmt.op.defines().iter().any(is_queued);
        let moves_at = match self.ends {
            Ends::Masked => self.steps.iter().rposition(holds_back).unwrap_or(0),
            Ends::Peeled => self.steps.len() - 1,
        };
        for (place, step) in self.steps.iter().enumerate() {
            let block = instance(cx, step, &mut iterations[step.ahead as usize]);
            cx.emit_all(block);
            for queue in self.queues.iter().filter(|_| place == moves_at) {
                for (slot, values) in queue.slots.iter().zip(iterations[..=queue.ahead as usize].iter().rev())
                {
                    cx.emit(Op::Store { to: slot.clone(), value: values[&queue.value] });
                }
            }
        }
    }

    fn epilogue(&self, cx: &mut Context) {
        let mut values = self.recall(cx, self.index).swap_remove(0);
        for step in self.steps.iter().filter(|step| step.ahead == 0) {
            let block = instance(cx, step, &mut values);
            cx.emit_all(block);
        }
    }
}
