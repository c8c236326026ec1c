//! Accumulations, such as `counts[x[i]] += 1`, in which parallel iterations or threads meet. Each becomes an atomic if
//! there is one that does its work. Otherwise those that meet take turns.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::array::MAX_RECALLED;
use super::races::Varying;
use super::{Builder, Result, Value};
use crate::visit::{self, Effect};
use crate::{Access, Binary, Block, BufferId, Combine, Expr, ExprId, Op, Schedule, Stmt, Unary, Var};

/// A store of `op(old, part)` to the element that `old` was loaded from.
pub(super) struct Accumulation {
    old: Var,
    op: Binary,
    part: ExprId,
}

impl Builder {
    /// A store as an accumulation, given the loads that came before it.
    fn accumulation(&mut self, to: &Access, value: ExprId, loads: &[(Var, Access)]) -> Option<Accumulation> {
        let own = |&&(var, ref from): &&(Var, Access)| {
            from == to && self.exprs.any(value, |node| *node == Expr::Var(var))
        };
        let &(old, _) = loads.iter().rev().find(own)?;
        let value = self.uncast(value)?;
        // Python's `max` and `min` of floats are selections, whose result depends on the order only beside a NaN.
        let value = match self.exprs[value] {
            Expr::Select(test, a, b) if self.exprs[test] == Expr::Binary(Binary::Lt, b, a) => {
                self.exprs.binary(Binary::Max, a, b)
            }
            Expr::Select(test, a, b) if self.exprs[test] == Expr::Binary(Binary::Lt, a, b) => {
                self.exprs.binary(Binary::Min, a, b)
            }
            _ => value,
        };
        let Expr::Binary(op, ..) = self.exprs[value] else { return None };
        let op = if op == Binary::Sub { Binary::Add } else { op };
        let commutes = matches!(
            op,
            Binary::Add | Binary::Mul | Binary::Max | Binary::Min | Binary::And | Binary::Or | Binary::Xor
        );
        Some(Accumulation { old, op, part: self.without(value, old, op).filter(|_| commutes)? })
    }

    /// An expression without the conversion around it, unless that is between a float and an integer.
    fn uncast(&self, id: ExprId) -> Option<ExprId> {
        let Expr::Cast(inner) = self.exprs[id] else { return Some(id) };
        (self.exprs.dtype(inner).is_float() == self.exprs.dtype(id).is_float()).then_some(inner)
    }

    /// The other operands of a chain of `op` that has `old` as one.
    fn without(&mut self, id: ExprId, old: Var, op: Binary) -> Option<ExprId> {
        let Expr::Binary(own, a, b) = self.exprs[id] else { return None };
        let has_old = |side| self.exprs.any(side, |node| *node == Expr::Var(old));
        let (with, other) = match (own, has_old(a), has_old(b)) {
            (Binary::Sub, true, false) if op == Binary::Add => (a, self.exprs.unary(Unary::Neg, b)),
            (_, true, false) if own == op => (a, b),
            (_, false, true) if own == op => (b, a),
            _ => return None,
        };
        if self.exprs[self.uncast(with)?] == Expr::Var(old) {
            return Some(other);
        }
        self.without(with, old, op).map(|rest| self.exprs.binary(op, rest, other))
    }

    /// A loop's stores to a buffer, if all are accumulations of one kind, and it does nothing else with the buffer.
    pub(super) fn accumulations(&mut self, body: &Block, buffer: BufferId) -> Option<Vec<Accumulation>> {
        let (mut loads, mut found, mut others) = (Vec::new(), Some(Vec::<Accumulation>::new()), Vec::new());
        visit::walk(body, &mut |stmt| match &stmt.op {
            Op::Load { result, from } if from.buffer == buffer => loads.push((*result, from.clone())),
            Op::Store { to, value } if to.buffer == buffer => {
                let next = self.accumulation(to, *value, &loads);
                found = found.take().zip(next).map(|(mut all, next)| {
                    all.push(next);
                    all
                });
                others.extend(to.indices.iter().chain(&to.mask));
            }
            op => others.extend(op.exprs()),
        });
        let found = found?;
        others.extend(found.iter().map(|each| each.part));
        let is_old = |node: &Expr| loads.iter().any(|&(old, _)| *node == Expr::Var(old));
        let is_plain =
            found.iter().map(|each| (each.old, each.op)).eq(loads.iter().map(|&(old, _)| (old, found[0].op)));
        (is_plain && !others.into_iter().any(|id| self.exprs.any(id, is_old))).then_some(found)
    }

    /// The atomic that does an accumulation's work, if there is one.
    fn as_atomic(&mut self, to: &Access, accumulation: &Accumulation) -> Option<Op> {
        let (dtype, part) = (self.buffers[to.buffer].dtype, accumulation.part);
        let combine = [Combine::Sum, Combine::Max, Combine::Min]
            .into_iter()
            .find(|combine| combine.operation() == accumulation.op)?;
        let keeps_order = dtype.is_float() || self.always_fits(part, dtype);
        (dtype.bits() >= 16 && (combine == Combine::Sum || keeps_order)).then(|| Op::Atomic {
            combine,
            to: to.clone(),
            value: self.exprs.cast(part, dtype),
            result: None,
        })
    }

    /// Whether an iteration's accumulations each store before anything else of the iteration's can change their element.
    fn are_separate(&mut self, body: &Block, buffer: BufferId) -> bool {
        let mut loaded = VecDeque::new();
        !visit::any(body, &mut |stmt| match &stmt.op {
            Op::Load { from, .. } if from.buffer == buffer => {
                loaded.push_back(from.clone());
                false
            }
            Op::If { .. } => false,
            op => {
                if matches!(op, Op::Store { to, .. } if to.buffer == buffer) {
                    loaded.pop_front();
                }
                loaded.iter().any(|from| self.may_change(stmt, from, &Varying::default()))
            }
        })
    }

    /// Whether a statement may change an element.
    fn may_change(&mut self, stmt: &Stmt, element: &Access, varying: &Varying) -> bool {
        visit::any(std::slice::from_ref(stmt), &mut |inner| match &inner.op {
            Op::Store { to, .. } | Op::Atomic { to, .. } => {
                to.buffer == element.buffer
                    && !to
                        .indices
                        .iter()
                        .zip(&element.indices)
                        .any(|(&a, &b)| self.never_equal(a, b, varying))
            }
            op => op.effects().contains(&(element.buffer, Effect::Write)),
        })
    }

    /// Turns accumulations into atomics, if they all have one, and their order with the loop's own does not matter.
    pub(super) fn make_atomic(
        &mut self,
        body: &mut Block,
        buffer: BufferId,
        accumulations: &[Accumulation],
    ) -> bool {
        let (mut changed, mut each, mut can) =
            (body.clone(), accumulations.iter(), self.are_separate(body, buffer));
        visit::walk_mut(&mut changed, &mut |stmt| match &stmt.op {
            Op::Store { to, .. } if to.buffer == buffer => {
                match self.as_atomic(to, each.next().expect("one for each store")) {
                    Some(atomic) => stmt.op = atomic,
                    None => can = false,
                }
            }
            Op::Atomic { combine, to, .. } if to.buffer == buffer => {
                can &=
                    combine.is_operation() && accumulations.iter().all(|each| each.op == combine.operation());
            }
            _ => {}
        });
        if can {
            visit::retain(&mut changed, &|op| !matches!(op, Op::Load { from, .. } if from.buffer == buffer));
            *body = changed;
        }
        can
    }

    /// Builds `r[i] += x` where each thread has something of its own to add. False if the store is not of that kind.
    pub(super) fn contribute(&mut self, to: &Access, value: ExprId) -> Result<bool> {
        let Some(accumulation) = self.threads_accumulation(to, value)? else { return Ok(false) };
        let mut parts = to.indices.iter().chain(&to.mask).chain([&accumulation.part]);
        let is_own = parts.any(|&id| self.diverges(id) || self.facts(id).private);
        if is_own || !self.control_grain(0).is_multiple_of(self.scope_threads()) {
            match self.as_atomic(to, &accumulation) {
                Some(atomic) => self.emit(atomic)?,
                None => self.take_turns(to, value, accumulation.old)?,
            }
            return Ok(true);
        }
        if accumulation.op == Binary::Add
            && (self.kernel.knows_threads || self.kernel.is_for_tilelang)
            && !self.kernel.finalized.contains(&to.buffer)
        {
            return Err(self
                .error(format!(
                    "every thread adds the same number to `{}`, which could count once or once for each",
                    self.buffers[to.buffer].name
                ))
                .help("add it under a condition on the thread, or use `T.atomic_add` to count each"));
        }
        Ok(false)
    }

    /// A store outside `T.Parallel` as an accumulation, if the element still holds what was loaded from it.
    fn threads_accumulation(&mut self, to: &Access, value: ExprId) -> Result<Option<Accumulation>> {
        let Some(open) = self.open.last().filter(|_| !self.in_parallel()) else { return Ok(None) };
        let recent = &open.body[open.body.len().saturating_sub(MAX_RECALLED)..];
        let load = |stmt: &Stmt| {
            if let Op::Load { result, from } = &stmt.op { Some((*result, from.clone())) } else { None }
        };
        let loads: Vec<_> = recent.iter().filter_map(load).collect();
        let Some(accumulation) = self.accumulation(to, value, &loads) else { return Ok(None) };
        let is_later = |stmt: &&Stmt| stmt.op.defines() != [accumulation.old];
        let body = &self.open.last().expect("it holds the load").body;
        let changes_buffer = |stmt: &&Stmt| visit::changed(std::slice::from_ref(stmt)).contains(&to.buffer);
        let mut changes: Block =
            body.iter().rev().take_while(is_later).filter(changes_buffer).cloned().collect();
        if !changes.is_empty() {
            let varying = self.kernel.per_thread.keys().map(|&var| (var, true)).collect();
            changes.retain(|stmt| self.may_change(stmt, to, &varying));
        }
        if visit::effects(&changes).contains(&(to.buffer, Effect::Atomic)) {
            return Err(self
                .error(format!(
                    "this accumulates into `{}` from a value that was read before another update of it",
                    self.buffers[to.buffer].name
                ))
                .label(changes[0].span, "the other update")
                .help("threads may meet there, so make each update a statement of its own, such as `+=`"));
        }
        Ok(changes.is_empty().then_some(accumulation))
    }

    /// Has one thread after another load `old` again, and store the value that is made of it.
    fn take_turns(&mut self, to: &Access, value: ExprId, old: Var) -> Result<()> {
        let (threads, thread) = (self.scope_threads(), self.exprs.thread());
        let own = Value::count(self.exprs.binary_int(Binary::Mod, thread, threads));
        let turn = self.begin_for("turn", [0.into(), threads.into(), 1.into()], Schedule::Serial)?;
        self.binary(Binary::Eq, own, turn).and_then(|is_own| self.begin_if(is_own))?;
        let fresh = self.load_access(to.clone()).and_then(|fresh| self.expr(fresh))?;
        let mut replaced = FxHashMap::from_iter([(self.exprs.var(old), fresh)]);
        let value = self.exprs.substitute(value, &mut replaced);
        self.emit(Op::Store { to: to.clone(), value })?;
        self.end().and_then(|()| self.end())
    }
}
