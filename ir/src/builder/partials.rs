//! Variables that a parallel loop changes. Each thread has its own, so each is left with what that thread's
//! iterations made of it, and which those are is the compiler's choice.
//!
//! That is right for a script that goes on to combine them, with shuffles, atomics or a slot for each thread. One that
//! takes the variable for the result of all the iterations is refused.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Builder, Result};
use crate::{Access, BufferId, Diagnostic, Expr, ExprId, Op, Space, Span, Stmt, Var, visit};

/// A variable, and the store to it in a parallel loop.
type Source = (BufferId, Span);
/// An element of a thread's own array, at constant indices.
type Slot = (BufferId, Vec<ExprId>);

#[derive(Default)]
struct Flow {
    vars: FxHashMap<Var, Source>,
    slots: FxHashMap<Slot, Source>,
    /// The variables that the script treats as each thread's own.
    combined: FxHashSet<BufferId>,
    misuses: Vec<(Source, Span)>,
}

impl Builder {
    pub(super) fn check_partials(&mut self, body: &[Stmt]) -> Result<()> {
        let mut flow = Flow { combined: self.kernel.threads_own.clone(), ..Flow::default() };
        self.follow(&mut flow, body, None, false);
        match flow.misuses.iter().find(|((buffer, _), _)| !flow.combined.contains(buffer)) {
            None => Ok(()),
            Some(&((buffer, changed), used)) => {
                let name = &self.buffers[buffer].name;
                Err(Diagnostic::new(used, format!("`{name}` holds only what one thread's iterations made of it"))
                    .label(changed, "changed here, in `T.Parallel`")
                    .help("accumulate into a tile from `T.alloc_reducer`, or loop with `T.serial`; start a temporary afresh in each iteration"))
            }
        }
    }

    /// Says that a local array is meant to hold what its own thread has done, as the state of a generator is.
    pub fn keep_per_thread(&mut self, array: super::Array) {
        self.kernel.threads_own.insert(self.data(array).buffer);
    }

    fn slot(&self, access: &Access) -> Option<Slot> {
        let is_constant = access.indices.iter().all(|&index| self.exprs.as_int(index).is_some());
        (self.buffers[access.buffer].space == Space::Local && is_constant)
            .then(|| (access.buffer, access.indices.clone()))
    }

    fn source_of(&self, flow: &Flow, exprs: Vec<ExprId>) -> Option<Source> {
        let mut found = None;
        for id in exprs.into_iter().filter(|_| !flow.vars.is_empty()) {
            self.exprs.any(id, |node| {
                found = found
                    .or_else(|| if let Expr::Var(var) = node { flow.vars.get(var).copied() } else { None });
                found.is_some()
            });
        }
        found
    }

    /// Follows partial results through a block, which runs under a condition that comes from `control`.
    fn follow(&mut self, flow: &mut Flow, block: &[Stmt], control: Option<Source>, in_parallel: bool) {
        for stmt in block {
            let source = self.source_of(flow, stmt.op.exprs()).or(control);
            let slot = stmt.op.accesses().next().and_then(|access| self.slot(access));
            match (&stmt.op, source) {
                (Op::Load { result, .. }, _) => {
                    let held = slot.and_then(|slot| flow.slots.get(&slot).copied());
                    flow.vars.extend(held.or(source).map(|source| (*result, source)));
                }
                (Op::Store { .. }, Some(source)) if let Some(slot) = slot.clone() => {
                    _ = flow.slots.insert(slot, source)
                }
                (Op::Store { .. }, None) if let Some(slot) = slot => _ = flow.slots.remove(&slot),
                (Op::Parallel { body, .. }, _) => {
                    let mut changed = Vec::new();
                    visit::walk(body, &mut |inner| {
                        if let Op::Store { to, .. } = &inner.op {
                            changed.extend(self.slot(to).map(|slot| (slot, (to.buffer, inner.span))));
                        }
                    });
                    // An iteration starts with what the thread's last one left.
                    flow.slots.extend(changed.iter().cloned());
                    self.follow(flow, body, source, true);
                    flow.slots.extend(changed);
                }
                (Op::If { then, otherwise, .. }, _) => {
                    let before = flow.slots.clone();
                    self.follow(flow, then, source, in_parallel);
                    let first = std::mem::replace(&mut flow.slots, before);
                    self.follow(flow, otherwise, source, in_parallel);
                    flow.slots.extend(first);
                }
                (
                    Op::For { body, .. }
                    | Op::Loop { body }
                    | Op::Scope { body, .. }
                    | Op::Role { body, .. }
                    | Op::Async { body, .. },
                    _,
                ) => self.follow(flow, body, source, in_parallel),
                (_, None) | (Op::Break | Op::Continue | Op::Barrier { .. }, _) => {}
                (op, Some(source)) => {
                    let access = op.accesses().next();
                    let is_own = access.is_some_and(|to| {
                        self.buffers[to.buffer].space == Space::Local
                            || to.indices.iter().any(|&index| self.facts(index).grain > 0)
                    });
                    match op {
                        Op::Store { .. } | Op::Tile { .. } if !is_own => {
                            flow.misuses.push((source, stmt.span))
                        }
                        Op::Atomic { .. } if in_parallel => flow.misuses.push((source, stmt.span)),
                        _ => _ = flow.combined.insert(source.0),
                    }
                }
            }
        }
    }
}
