//! Conditions and loops that differ from thread to thread, around work that needs all the threads.
//!
//! A branch that whole warps take is a [role](super::roles). In a kernel that has none yet, two forms need none, and are
//! rewritten. Tile work that is given to some of the threads is given to all, which computes the same:
//!
//! ```text
//! if thread < 64:            ->     copy(x, s)
//!     copy(x, s)
//! ```
//!
//! And a condition moves in past barriers that were declared partial:
//!
//! ```text
//! if thread < 64:                   if thread < 64: a[thread] = 1
//!     a[thread] = 1          ->     barrier
//!     barrier
//! ```
//!
//! Any other is refused, where threads are *sure* to differ. [`uniformity`](crate::analysis::uniformity) answers the
//! opposite question, for the passes.

use cranelift_entity::EntityRef;
use num_integer::gcd;

use super::{Builder, Result, Value};
use crate::analysis::divergent_jump;
use crate::{Access, Block, BufferId, Diagnostic, Expr, ExprId, Op, Space, Span, Stmt, Unary, Var, visit};

fn is_collective(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Tile { .. } | Op::Parallel { .. } | Op::Scope { .. } | Op::Barrier { .. })
}

fn find(block: &[Stmt], test: impl Fn(&Stmt) -> bool) -> Option<&Stmt> {
    let mut found = None;
    visit::walk(block, &mut |stmt| found = found.or(Some(stmt).filter(|stmt| test(stmt))));
    found
}

/// Whether all of a block's work for several threads is in roles, as where an `elif` chooses among them.
fn only_holds_roles(block: &[Stmt]) -> bool {
    block.iter().all(|stmt| match &stmt.op {
        Op::Role { .. } => true,
        Op::Invoke(_) | Op::Shuffle { .. } | Op::Break | Op::Continue => false,
        op => {
            !is_collective(stmt) && !op.orders_threads() && op.blocks().all(|inner| only_holds_roles(inner))
        }
    })
}

fn refusal(collective: &Stmt, cause: Span, remark: &str) -> Diagnostic {
    let what = match collective.op {
        Op::Barrier { .. } => "this barrier",
        Op::Parallel { .. } => "this parallel loop",
        Op::Scope { .. } => "this scope",
        _ => "this work on a tile",
    };
    Diagnostic::new(collective.span, format!("only some threads reach {what}, which needs them all"))
        .label(cause, remark)
        .help("move it out, to where every thread passes")
}

impl Builder {
    /// Whether an expression is seen to differ among the threads that work together here.
    pub(super) fn diverges(&mut self, id: ExprId) -> bool {
        let grain = self.facts(id).grain;
        !grain.is_multiple_of(self.scope_threads())
            && (self.exprs.dtype(id).is_float() || self.range(id).0 != self.range(id).1)
            && !self.role_agrees(grain)
    }

    /// How many consecutive threads agree on a value that is sure to depend on the thread; otherwise 0.
    pub(super) fn grain_of(&mut self, id: ExprId) -> u32 {
        let is_constant = !self.exprs.dtype(id).is_float() && self.range(id).0 == self.range(id).1;
        if is_constant || self.facts(id).exchanged { 0 } else { self.facts(id).grain }
    }

    /// The grain of the conditions and loops that are open, from this depth in.
    pub(super) fn control_grain(&mut self, depth: usize) -> u32 {
        self.control_grain_but(depth, &[])
    }

    /// The same, but for the branches on these conditions.
    fn control_grain_but(&mut self, depth: usize, conditions: &[ExprId]) -> u32 {
        let open = self.open.iter().skip(depth);
        let parted = open.clone().fold(0, |grain, open| gcd(grain, open.parted));
        let mut exprs: Vec<ExprId> = open.filter_map(|open| open.op.as_ref()).flat_map(Op::exprs).collect();
        // An `else` has the opposite of its `if`'s condition.
        exprs.retain(|&id| {
            let is_opposite = |&condition: &ExprId| self.exprs[condition] == Expr::Unary(Unary::Not, id);
            !conditions.contains(&id) && !conditions.iter().any(is_opposite)
        });
        exprs.into_iter().fold(parted, |grain, id| gcd(grain, self.grain_of(id)))
    }

    /// Called at a `break` or a `continue`, after which the threads of its loop may be apart.
    pub(super) fn note_parting(&mut self) {
        let is_loop = |open: &super::Open| matches!(open.op, Some(Op::For { .. } | Op::Loop { .. }));
        let depth = self.open.iter().rposition(is_loop).expect("a jump is in a loop");
        self.open[depth].parted = self.control_grain(depth);
    }

    /// Notes that a loaded value has come from another thread.
    pub(super) fn note_exchanged(&mut self, value: Value) {
        if let Some(id) = value.id()
            && let Expr::Var(var) = self.exprs[id]
        {
            self.kernel.exchanged.insert(var);
            self.facts.truncate(id.index());
        }
    }

    /// The variable for what is about to be loaded, which differs among threads as its element does.
    pub(super) fn loaded(&mut self, from: &Access) -> (Var, ExprId) {
        let mut grain = self.kernel.per_thread_arrays.get(&from.buffer).copied().unwrap_or(0);
        grain = if self.roles_disagree(from.buffer) { 1 } else { grain };
        let mut private = self.buffers[from.buffer].space == Space::Local;
        let is_data = !private
            || self.kernel.own_data_arrays.contains(&from.buffer)
            || from.indices.iter().any(|&index| self.facts(index).own_data);
        let mut exchanged = self.kernel.exchanged_arrays.contains(&from.buffer);
        for &index in &from.indices {
            grain = if self.diverges(index) { gcd(grain, self.facts(index).grain) } else { grain };
            (private, exchanged) =
                (private || self.facts(index).private, exchanged || self.facts(index).exchanged);
        }
        private |= from.mask.is_some_and(|mask| self.diverges(mask) || self.facts(mask).private);
        let (result, id) = self.define("", self.buffers[from.buffer].dtype);
        self.kernel.per_thread.extend((grain > 0).then_some((result, grain)));
        self.kernel.private.extend(private.then_some(result));
        self.kernel.own_data.extend(is_data.then_some(result));
        self.kernel.exchanged.extend(exchanged.then_some(result));
        (result, id)
    }

    /// Whether what each thread has loaded for itself decides which of them touch an element of memory.
    pub(super) fn may_meet_by_data(&mut self, to: &Access) -> bool {
        if !matches!(self.buffers[to.buffer].space, Space::Global | Space::Shared) {
            return false;
        }
        let is_common = to.indices.iter().all(|&index| !self.diverges(index) && !self.facts(index).private);
        let around =
            self.open.iter().filter(|_| is_common).filter_map(|open| open.op.as_ref()).flat_map(Op::exprs);
        let deciding: Vec<_> = to.indices.iter().copied().chain(around).collect();
        deciding.into_iter().any(|id| self.facts(id).own_data)
    }

    /// Notes where a value that is put in a thread's own array has come from.
    pub(super) fn note_held(&mut self, array: BufferId, value: ExprId) {
        let facts = self.facts(value);
        self.kernel.exchanged_arrays.extend(facts.exchanged.then_some(array));
        self.kernel.own_data_arrays.extend(facts.own_data.then_some(array));
    }

    /// Follows a value that depends on the thread into a variable, and refuses it where the threads would all put
    /// theirs in one element.
    pub(super) fn note_store(&mut self, to: &Access, value: ExprId) -> Result<()> {
        let (grain, control, space) =
            (self.grain_of(value), self.control_grain(0), self.buffers[to.buffer].space);
        if space == Space::Local {
            let is_whole = self.open.len() == 1
                && self.buffers[to.buffer].shape.iter().all(|&extent| self.exprs.as_int(extent) == Some(1));
            let old = self.kernel.per_thread_arrays.remove(&to.buffer).filter(|_| !is_whole).unwrap_or(0);
            self.note_held(to.buffer, value);
            if is_whole {
                self.kernel.role_stores.remove(&to.buffer);
            }
            if !self.facts(value).exchanged {
                // The threads of a role still agree on what they have all stored.
                let (role, conditions) = if control == 0 || self.in_parallel() {
                    (0..0, Vec::new())
                } else {
                    self.innermost_role()
                };
                let control = self.control_grain_but(0, &conditions);
                if !conditions.is_empty() {
                    let writers = self.kernel.role_stores.entry(to.buffer).or_default();
                    writers.extend((!writers.contains(&role)).then_some(role));
                }
                self.kernel.per_thread_arrays.insert(to.buffer, [grain, control].into_iter().fold(old, gcd));
            }
            return Ok(());
        }
        let around =
            self.open.iter().filter_map(|open| open.op.as_ref()).flat_map(Op::exprs).collect::<Vec<_>>();
        if space == Space::Fragment || self.in_parallel() || grain.is_multiple_of(self.scope_threads()) {
            return Ok(());
        }
        let mut is_common = |id: &ExprId| !self.diverges(*id) && !self.facts(*id).private;
        if control == 0 && to.indices.iter().chain(&to.mask).chain(&around).all(&mut is_common) {
            let name = &self.buffers[to.buffer].name;
            return Err(self
                .error(format!("every thread writes its own value to this one element of `{name}`"))
                .help(
                    "write it under a condition on the thread, or combine the values with `T.atomic_add`",
                ));
        }
        Ok(())
    }

    /// Refuses a loop that holds work for all threads, and that some leave before others.
    pub(super) fn check_loop(&mut self, count: Option<ExprId>, body: &Block, span: Span) -> Result<()> {
        let uneven = count.is_some_and(|count| self.diverges(count)).then_some(span);
        match uneven
            .or_else(|| self.uneven_exit(body))
            .and_then(|cause| Some((find(body, is_collective)?, cause)))
        {
            Some((collective, cause)) => {
                Err(refusal(collective, cause, "this gives threads different iteration counts"))
            }
            None => Ok(()),
        }
    }

    fn uneven_exit(&mut self, body: &Block) -> Option<Span> {
        let mut parts = |stmt: &Stmt| matches!(stmt.op, Op::If { condition, .. } if self.diverges(condition));
        divergent_jump(body, &mut parts).map(|branch| branch.span)
    }

    /// Adds an `If` whose condition depends on the thread. Buffers from `first_buffer` on were made in it.
    pub(super) fn diverge(
        &mut self,
        condition: ExprId,
        sides: [Block; 2],
        span: Span,
        first_buffer: usize,
    ) -> Result<()> {
        let conditions = [condition, self.exprs.unary(Unary::Not, condition)];
        let collective = sides.each_ref().map(|side| find(side, is_collective).is_some());
        let meets = sides.iter().any(|side| find(side, super::roles::marks_role).is_some());
        let roles = [0, 1].map(|side| {
            meets.then(|| self.as_role(conditions[side], &sides[side], collective[side], span)).flatten()
        });
        // The sides of a branch that stays one may wait for each other, so nothing may come between them.
        let is_cut = (0..2).all(|side| {
            roles[side].is_some() || find(&sides[side], |stmt| stmt.op.orders_threads()).is_none()
        });
        if collective == [false; 2] && !(meets && is_cut) {
            let [then, otherwise] = sides;
            return self.emit_at(Op::If { condition, then, otherwise }, span);
        }
        for ((side, condition), role) in sides.into_iter().zip(conditions).zip(roles) {
            let is_whole =
                |stmt: &Stmt| is_collective(stmt) && !self.kernel.partial_barriers.contains(&stmt.span);
            let whole = find(&side, is_whole);
            let count = self.threads_where(condition).map(|all| all.iter().filter(|&&is| is).count() as u32);
            let is_threadless =
                count.is_some() && !self.in_scope() && self.is_threadless(&side, first_buffer, false);
            // What an instruction gives cannot be had outside the condition that it would be put under.
            let is_by_hand = find(&side, |stmt| {
                matches!(stmt.op, Op::Invoke(_) | Op::Sync(_) | Op::Role { .. } | Op::Async { .. })
            })
            .is_some();
            let wants_role =
                self.kernel.has_roles || if whole.is_some() { !is_threadless } else { is_by_hand };
            let rewritten = match (find(&side, is_collective), count, role) {
                _ if side.is_empty() => side,
                (_, Some(0), _) => Block::new(),
                (_, Some(count), _) if count == self.thread_count() => side,
                (.., Some(role)) => role,
                (None, ..) => {
                    vec![Stmt { op: Op::If { condition, then: side, otherwise: Block::new() }, span }]
                }
                _ if wants_role && let Some(role) = self.as_role(condition, &side, true, span) => role,
                _ if whole.is_none() && !is_by_hand => self.predicate(side, condition, span),
                _ if whole.is_some() && is_threadless => side,
                _ if count.is_some() && only_holds_roles(&side) => self.predicate(side, condition, span),
                (Some(collective), ..) => {
                    let error =
                        refusal(whole.unwrap_or(collective), span, "this condition depends on the thread");
                    return Err(if self.in_scope() {
                        error
                    } else {
                        error.help(
                        "move it out, to where every thread passes; or choose whole warps in a row, as `thread < 128` does, and leave no loop from there",
                    )
                    });
                }
            };
            self.open.last_mut().expect("a condition is inside a kernel").body.extend(rewritten);
        }
        Ok(())
    }

    /// Whether a block does the same whichever threads run it, and however many.
    pub(super) fn is_threadless(&mut self, block: &[Stmt], first_buffer: usize, in_parallel: bool) -> bool {
        block.iter().all(|stmt| {
            let counts_threads = match stmt.op {
                Op::Atomic { .. } | Op::Break | Op::Continue => !in_parallel,
                Op::Barrier { .. } => !self.kernel.partial_barriers.contains(&stmt.span),
                Op::Shuffle { .. } | Op::Scope { .. } | Op::Invoke(_) => true,
                Op::Role { .. } | Op::Sync(_) | Op::Async { .. } => true,
                _ => false,
            };
            let is_outer_local = |buffer: crate::BufferId| {
                self.buffers[buffer].space == Space::Local && buffer.index() < first_buffer
            };
            let in_parallel = in_parallel || matches!(stmt.op, Op::Parallel { .. });
            !counts_threads
                && !stmt.op.accesses().any(|access| is_outer_local(access.buffer))
                && stmt.op.exprs().into_iter().all(|expr| !self.diverges(expr))
                && stmt.op.blocks().all(|inner| self.is_threadless(inner, first_buffer, in_parallel))
        })
    }

    /// A block that all threads run, in which only those that meet `condition` do anything but wait.
    fn predicate(&mut self, block: Block, condition: ExprId, span: Span) -> Block {
        let guarded = |then: Block| Stmt { op: Op::If { condition, then, otherwise: Block::new() }, span };
        let each = |mut stmt: Stmt| {
            match &mut stmt.op {
                Op::Load { from: access, .. }
                | Op::Store { to: access, .. }
                | Op::Atomic { to: access, .. } => {
                    self.restrict(access, condition);
                }
                Op::Barrier { .. } | Op::Role { .. } | Op::Shuffle { .. } | Op::Break | Op::Continue => {}
                op if op.blocks().any(|inner| find(inner, is_collective).is_some())
                    || matches!(op, Op::If { .. }) =>
                {
                    op.blocks_mut()
                        .for_each(|inner| *inner = self.predicate(std::mem::take(inner), condition, span));
                }
                _ => return guarded(vec![stmt]),
            }
            stmt
        };
        block.into_iter().map(each).collect()
    }
}
