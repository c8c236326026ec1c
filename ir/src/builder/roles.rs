//! Roles, for warp specialization: a branch on the thread whose threads work together, as a small workgroup.
//!
//! ```text
//! clear(acc)                         role threads 0..128: clear(acc)
//! if thread < 128:            ->     role threads 0..128: gemm(a, b, acc)
//!     gemm(a, b, acc)                role threads 128..256: copy(x, a)
//! else: copy(x, a)
//! ```
//!
//! A fragment lies in the registers of one role. Roles that have no thread in common each get their own, and the
//! work that other threads do on one moves into its role.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Builder, Result};
use crate::synchronization::{WARP, are_apart, includes, is_role};
use crate::visit::{self, Effect};
use crate::{Binary, Block, BufferId, Diagnostic, Expr, ExprId, Op, Space, Span, Stmt, Unary};

/// A condition with more nodes than this is not tried for each thread unless something depends on it.
const SHORT_CONDITION: u32 = 32;

/// For each thread, whether it is one of them.
pub(super) type Threads = Rc<[bool]>;

/// For each fragment, the roles that use it, each with one of its statements.
type Users = BTreeMap<BufferId, Vec<(Range<u32>, Span)>>;

/// The threads, if they are consecutive and can be a role.
fn as_role(threads: &[bool]) -> Option<Range<u32>> {
    let start = threads.iter().position(|&is| is)?;
    let end = start + threads[start..].iter().take_while(|&&is| is).count();
    Some(start as u32..end as u32).filter(|role| !threads[end..].contains(&true) && is_role(role))
}

/// Whether it matters to other threads which threads run a statement, and when.
pub(super) fn marks_role(stmt: &Stmt) -> bool {
    stmt.op.orders_threads() || stmt.op.sync_kind() == Some(crate::SyncKind::SetRegisters)
}

fn role(threads: Range<u32>, body: Block, span: Span) -> Stmt {
    Stmt { op: Op::Role { threads, body }, span }
}

impl Builder {
    /// The threads that meet a condition, if it depends on nothing else.
    pub(super) fn threads_where(&mut self, condition: ExprId) -> Option<Threads> {
        self.effort += u64::from(self.thread_count());
        if let Some(known) = self.kernel.threads_where.get(&condition) {
            return known.clone();
        }
        let mut found = None;
        if !self.exprs.any(condition, |node| matches!(node, Expr::Var(_) | Expr::Workgroup(_))) {
            let thread = self.exprs.thread();
            self.effort +=
                u64::from(self.thread_count()) * u64::from(self.facts(condition).weight.min(1000)) * 4;
            let holds = |index| {
                let mut replaced = FxHashMap::from_iter([(thread, self.exprs.i32(index))]);
                let holds = self.exprs.substitute(condition, &mut replaced);
                Some(self.exprs.as_int(holds)? != 0)
            };
            found = (0..self.kernel.threads.iter().product::<u32>()).map(holds).collect();
        }
        self.kernel.threads_where.insert(condition, found.clone());
        found
    }

    fn is_same_in_all(&mut self, id: ExprId) -> bool {
        self.facts(id).grain.is_multiple_of(self.thread_count())
    }

    /// A condition as a part that depends only on the thread, and one that is the same for all: `thread < 128 and k < n`.
    fn split_condition(&mut self, condition: ExprId) -> Option<[ExprId; 2]> {
        let always = self.exprs.bool(true);
        match self.exprs[condition].clone() {
            _ if self.is_same_in_all(condition) => Some([always, condition]),
            _ if self.threads_where(condition).is_some() => Some([condition, always]),
            Expr::Binary(Binary::And, a, b) => {
                let (a, b) = (self.split_condition(a)?, self.split_condition(b)?);
                Some([0, 1].map(|part| self.exprs.binary(Binary::And, a[part], b[part])))
            }
            _ => None,
        }
    }

    /// The conditions that hold here.
    fn open_conditions(&mut self) -> Vec<ExprId> {
        let condition = |open: &super::Open| match open.op {
            Some(Op::If { condition, .. }) => Some((condition, open.second)),
            _ => None,
        };
        let sides: Vec<_> = self.open.iter().filter_map(condition).collect();
        sides
            .into_iter()
            .map(|(it, second)| if second { self.exprs.unary(Unary::Not, it) } else { it })
            .collect()
    }

    /// The threads that may meet some conditions, and whether all of those are sure to do so together.
    fn threads_under(&mut self, conditions: Vec<ExprId>) -> (Vec<bool>, bool) {
        let (mut threads, mut is_exact) = (vec![true; self.thread_count() as usize], true);
        for condition in conditions {
            match self.split_condition(condition).and_then(|[own, _]| self.threads_where(own)) {
                Some(own) => threads.iter_mut().zip(own.iter()).for_each(|(is, &meets)| *is &= meets),
                None => is_exact = false,
            }
        }
        (threads, is_exact)
    }

    /// The threads that get here, if that follows from their indices alone.
    pub(super) fn threads_here(&mut self) -> Option<Vec<bool>> {
        let conditions = self.open_conditions();
        let (threads, is_exact) = self.threads_under(conditions);
        is_exact.then_some(threads)
    }

    /// The threads of the innermost open branch that can be a role, or else all.
    pub(super) fn role_here(&mut self) -> Range<u32> {
        self.innermost_role().0
    }

    /// The same, with the conditions that choose those threads.
    pub(super) fn innermost_role(&mut self) -> (Range<u32>, Vec<ExprId>) {
        let (mut role, mut conditions) = (0..self.thread_count(), Vec::new());
        for condition in if self.in_scope() { Vec::new() } else { self.open_conditions() } {
            if self.is_same_in_all(condition) || self.facts(condition).weight > SHORT_CONDITION {
                continue;
            }
            conditions.push(condition);
            match self.threads_under(conditions.clone()) {
                (threads, true) if let Some(inner) = as_role(&threads) => role = inner,
                _ => _ = conditions.pop(),
            }
        }
        (role, conditions)
    }

    /// Whether each `grain` consecutive threads agreeing is enough for all of the role here to agree.
    pub(super) fn role_agrees(&mut self, grain: u32) -> bool {
        grain >= WARP && !self.in_parallel() && {
            let role = self.role_here();
            role.start / grain == (role.end - 1) / grain
        }
    }

    /// Whether roles have stored to a thread's own array in a way that leaves the threads here with different values.
    pub(super) fn roles_disagree(&mut self, array: BufferId) -> bool {
        let Some(writers) = self.kernel.role_stores.get(&array).cloned() else { return false };
        let here = self.role_here();
        writers.iter().any(|writer| !includes(writer, &here) && !are_apart(writer, &here))
    }

    /// One side of a branch on the thread as a role, if its threads can be one. If it has no `collective` work, it is
    /// worth that only where other threads depend on its progress.
    pub(super) fn as_role(
        &mut self,
        condition: ExprId,
        side: &Block,
        collective: bool,
        span: Span,
    ) -> Option<Block> {
        if self.in_scope() || !collective && !visit::any(side, &mut marks_role) {
            return None;
        }
        let [_, common] = self.split_condition(condition)?;
        let conditions = [self.open_conditions(), vec![condition]].concat();
        let (threads, _) = self.threads_under(conditions);
        if !threads.contains(&true) {
            return Some(Block::new());
        }
        let threads = as_role(&threads)?;
        let reads_fragment = !self.fragments(side).is_empty();
        if crate::analysis::has_jump(side) || !collective && reads_fragment && (threads.len() as u32) < WARP {
            return None;
        }
        // An `elif` only chooses among further roles.
        let only_chooses = side.iter().all(|stmt| matches!(stmt.op, Op::Role { .. }));
        let then = if only_chooses || threads == self.role_here() {
            side.clone()
        } else {
            vec![role(threads, side.clone(), span)]
        };
        self.kernel.has_roles = true;
        Some(match self.exprs.as_int(common) {
            Some(1) => then,
            _ => vec![Stmt { op: Op::If { condition: common, then, otherwise: Block::new() }, span }],
        })
    }

    fn fragments(&self, block: &[Stmt]) -> Vec<BufferId> {
        let used = visit::effects(block).into_iter().map(|(buffer, _)| buffer);
        used.filter(|&buffer| self.buffers[buffer].space == Space::Fragment).collect()
    }

    fn users(&self, block: &[Stmt], threads: &Range<u32>, users: &mut Users) {
        for stmt in block {
            for (buffer, _) in stmt.op.effects() {
                let data = &self.buffers[buffer];
                if data.space == Space::Fragment && data.group.is_none() {
                    let known = users.entry(buffer).or_default();
                    if known.iter().all(|(role, _)| role != threads) {
                        known.push((threads.clone(), stmt.span));
                    }
                }
            }
            let inner = if let Op::Role { threads, .. } = &stmt.op { threads } else { threads };
            stmt.op.blocks().for_each(|block| self.users(block, inner, users));
        }
    }

    fn users_of(&self, body: &[Stmt]) -> Users {
        let mut users = Users::new();
        self.users(body, &(0..self.thread_count()), &mut users);
        users
    }

    /// Leaves each fragment of a kernel's body to one role, or to the whole workgroup.
    pub(super) fn settle_roles(&mut self, body: &mut Block) -> Result<()> {
        if !visit::any(body, &mut |stmt| matches!(stmt.op, Op::Role { .. })) {
            return Ok(());
        }
        self.make_variables(body);
        let all = 0..self.thread_count();
        let (users, mut bound) = (self.users_of(body), FxHashSet::default());
        visit::walk(body, &mut |stmt| match &stmt.op {
            Op::Role { threads, body } if !self.is_threadless(body, 0, false) => {
                let mut own = Users::new();
                self.users(body, threads, &mut own);
                own.retain(|_, roles| roles.iter().any(|(role, _)| role == threads));
                bound.extend(own.into_keys().map(|fragment| (fragment, threads.clone())));
            }
            _ => {}
        });
        self.widen_roles(body, &all, &users, &bound);
        loop {
            let users = self.users_of(body);
            if !self.move_into_roles(body, &all, &users)? {
                return self.give_each_its_own(body, &users);
            }
        }
    }

    /// A fragment in whose elements each thread only keeps its own values is an array of each thread's.
    fn make_variables(&mut self, body: &[Stmt]) {
        let (mut own, mut common) = (FxHashSet::default(), FxHashSet::default());
        visit::walk(body, &mut |stmt| match &stmt.op {
            Op::Parallel { .. } | Op::Tile { .. } | Op::Scope { .. } => {
                common.extend(self.fragments(std::slice::from_ref(stmt)))
            }
            Op::Store { to, .. } if to.indices.iter().any(|&index| self.diverges(index)) => {
                _ = common.insert(to.buffer)
            }
            Op::Store { to, value } if self.diverges(*value) => _ = own.insert(to.buffer),
            _ => {}
        });
        for &buffer in own.difference(&common) {
            let data = &mut self.buffers[buffer];
            if data.space == Space::Fragment && data.layout.is_none() {
                (data.space, data.group) = (Space::Local, None);
            }
        }
    }

    /// Gives the threads around it each role that works on their fragments, if it does the same whoever runs it.
    fn widen_roles(
        &mut self,
        block: &mut Block,
        around: &Range<u32>,
        users: &Users,
        bound: &FxHashSet<(BufferId, Range<u32>)>,
    ) {
        for mut stmt in std::mem::take(block) {
            let Op::Role { threads, body } = &mut stmt.op else {
                stmt.op.blocks_mut().for_each(|inner| self.widen_roles(inner, around, users, bound));
                block.push(stmt);
                continue;
            };
            let fragments = self.fragments(body);
            let is_theirs =
                |fragment| users.get(fragment).is_some_and(|all| all.iter().any(|(role, _)| role == around));
            let is_bound = |&fragment: &BufferId| bound.contains(&(fragment, threads.clone()));
            if fragments.iter().any(is_theirs)
                && !fragments.iter().any(is_bound)
                && self.is_threadless(body, 0, false)
            {
                block.append(body);
            } else {
                self.widen_roles(body, threads, users, bound);
                block.push(stmt);
            }
        }
    }

    /// Moves the statements that use a smaller role's fragment into that role, and tells whether there were any.
    fn move_into_roles(&mut self, block: &mut Block, threads: &Range<u32>, users: &Users) -> Result<bool> {
        let mut has_moved = false;
        for mut stmt in std::mem::take(block) {
            let own = std::slice::from_ref(&stmt);
            let chosen = match &stmt.op {
                Op::If { condition, otherwise, .. } if otherwise.is_empty() && self.diverges(*condition) => {
                    Some(self.threads_under(vec![*condition]).0)
                }
                _ => None,
            };
            let is_whole = matches!(stmt.op, Op::Parallel { .. } | Op::Scope { .. })
                || stmt.op.blocks().next().is_none();
            let mut used = Users::new();
            self.users(if is_whole || chosen.is_some() { own } else { &[] }, threads, &mut used);
            let mut owners = Vec::new();
            for fragment in used.into_keys() {
                for (role, span) in
                    users[&fragment].iter().filter(|(role, _)| role != threads && includes(threads, role))
                {
                    if owners.iter().all(|(known, ..): &(Range<u32>, _, _)| known != role) {
                        owners.push((role.clone(), *span, fragment));
                    }
                }
            }
            let Some(&(ref first, span, fragment)) = owners.first() else {
                let inner =
                    if let Op::Role { threads, .. } = &stmt.op { threads.clone() } else { threads.clone() };
                for block in stmt.op.blocks_mut().filter(|_| !is_whole) {
                    has_moved |= self.move_into_roles(block, &inner, users)?;
                }
                block.push(stmt);
                continue;
            };
            let refusal = self.misplaced(fragment, (threads, stmt.span), (first, span));
            if let Some(chosen) = chosen {
                let holds =
                    |role: &Range<u32>| threads.clone().all(|at| !chosen[at as usize] || role.contains(&at));
                let has_role = visit::any(own, &mut |inner| matches!(inner.op, Op::Role { .. }));
                owners.retain(|(role, ..)| holds(role) && !has_role && !crate::analysis::has_jump(own));
                owners.truncate(1);
            } else {
                // Each role fills its own, which only one can do for memory.
                let only_fills =
                    visit::changed(own).iter().all(|&buffer| self.buffers[buffer].space == Space::Fragment);
                let is_tile = matches!(stmt.op, Op::Parallel { .. } | Op::Tile { .. });
                if !is_tile || !self.is_threadless(own, 0, false) || owners.len() > 1 && !only_fills {
                    owners.clear();
                }
            }
            if owners.is_empty() {
                return Err(refusal);
            }
            for (threads, ..) in owners {
                let body = visit::instantiate(own, &mut self.exprs, &mut FxHashMap::default());
                self.var_scopes.resize(self.exprs.vars.len(), super::Scope::ANY_KERNEL);
                block.push(role(threads, body, stmt.span));
            }
            has_moved = true;
        }
        Ok(has_moved)
    }

    fn misplaced(
        &self,
        fragment: BufferId,
        here: (&Range<u32>, Span),
        owner: (&Range<u32>, Span),
    ) -> Diagnostic {
        let threads = |role: &Range<u32>| format!("threads {} to {}", role.start, role.end - 1);
        let name = &self.buffers[fragment].name;
        Diagnostic::new(
            here.1,
            format!(
                "`{name}` is in the registers of {}, and {} use it here",
                threads(owner.0),
                threads(here.0)
            ),
        )
        .label(owner.1, "this gives it to those threads")
        .help("use it under one condition on the thread, and pass it to other threads through a shared tile")
    }

    /// Makes a fragment for each role that uses one, from the second on.
    fn give_each_its_own(&mut self, body: &mut Block, users: &Users) -> Result<()> {
        let mut copies = FxHashMap::default();
        for (&fragment, roles) in users {
            for (place, (role, span)) in roles.iter().enumerate() {
                if let Some((other, first)) = roles[..place].iter().find(|(other, _)| !are_apart(other, role))
                {
                    return Err(self.misplaced(fragment, (role, *span), (other, *first)));
                }
                if role.len() as u32 != self.thread_count() && self.buffers[fragment].layout.is_some() {
                    return Err(Diagnostic::new(
                        *span,
                        "a fragment with a layout of its own cannot belong to a role",
                    )
                    .label(self.buffers[fragment].span, "this layout is over all the threads")
                    .help("leave the layout to the compiler, or use a scope"));
                }
                if place > 0 {
                    copies
                        .insert((fragment, role.clone()), self.buffers.push(self.buffers[fragment].clone()));
                }
            }
        }
        rename(body, &(0..self.thread_count()), &copies);
        // Only now can it be seen that a role reads what another has written to its own.
        let written = visit::changed(body);
        let mut unwritten = None;
        visit::walk(body, &mut |stmt| {
            let is_unwritten = |&(buffer, effect): &(BufferId, Effect)| {
                let is_split = users.get(&buffer).is_none_or(|roles| roles.len() > 1);
                effect == Effect::Read
                    && self.buffers[buffer].space == Space::Fragment
                    && is_split
                    && !written.contains(&buffer)
            };
            unwritten =
                unwritten.or(stmt.op.effects().into_iter().find(is_unwritten).map(|(it, _)| (it, stmt.span)));
        });
        unwritten.map_or(Ok(()), |(buffer, span)| {
            Err(Diagnostic::new(
                span,
                format!("this reads `{}`, which these threads have not written", self.buffers[buffer].name),
            )
            .help("each role has its own fragments; pass values between roles through a shared tile"))
        })
    }
}

fn rename(block: &mut [Stmt], threads: &Range<u32>, copies: &FxHashMap<(BufferId, Range<u32>), BufferId>) {
    for stmt in block {
        let own = |buffer: &mut BufferId| {
            *buffer = copies.get(&(*buffer, threads.clone())).copied().unwrap_or(*buffer)
        };
        stmt.op.accesses_mut().for_each(|access| own(&mut access.buffer));
        stmt.op.regions_mut().for_each(|region| own(&mut region.buffer));
        let inner = if let Op::Role { threads, .. } = &stmt.op { threads.clone() } else { threads.clone() };
        stmt.op.blocks_mut().for_each(|block| rename(block, &inner, copies));
    }
}
