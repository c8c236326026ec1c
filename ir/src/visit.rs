//! Walks over statements: their blocks, expressions, variables and buffers.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::intrinsic::{Invocation, Passing};
use crate::{
    Access, Asynchronous, Block, BufferId, Combine, ExprId, Exprs, Op, Primitive, Region, Stmt, Var,
};

/// What a statement does to a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Reads it.
    Read,
    /// Writes it.
    Write,
    /// Changes it in a way that commutes with others of this kind.
    Atomic,
}

/// Calls `f` on every statement of a block, outer ones first.
pub fn walk<'a>(block: &'a [Stmt], f: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        f(stmt);
        stmt.op.blocks().for_each(|block| walk(block, f));
    }
}

/// Calls `f` on every statement of a block, outer ones first.
pub fn walk_mut(block: &mut [Stmt], f: &mut impl FnMut(&mut Stmt)) {
    for stmt in block {
        f(stmt);
        stmt.op.blocks_mut().for_each(|block| walk_mut(block, f));
    }
}

/// Keeps the statements that pass a test, at any depth. A statement is tested after those inside it.
pub fn retain(block: &mut Block, keep: &impl Fn(&Op) -> bool) {
    block.retain_mut(|stmt| {
        stmt.op.blocks_mut().for_each(|inner| retain(inner, keep));
        keep(&stmt.op)
    });
}

/// Whether `test` holds for any statement in a block, at any depth.
pub fn any(block: &[Stmt], test: &mut impl FnMut(&Stmt) -> bool) -> bool {
    block.iter().any(|stmt| test(stmt) || stmt.op.blocks().any(|block| any(block, test)))
}

/// Every use of a buffer in a block, at any depth, in order.
pub fn effects(block: &[Stmt]) -> Vec<(BufferId, Effect)> {
    let mut all = Vec::new();
    walk(block, &mut |stmt| all.extend(stmt.op.effects()));
    all
}

/// The buffers that a block writes or updates, at any depth.
pub fn changed(block: &[Stmt]) -> FxHashSet<BufferId> {
    let changes = effects(block).into_iter().filter(|&(_, effect)| effect != Effect::Read);
    changes.map(|(buffer, _)| buffer).collect()
}

/// A copy of a block that defines fresh variables, with `replaced` applied as in [`Exprs::substitute`].
pub fn instantiate(block: &[Stmt], exprs: &mut Exprs, replaced: &mut FxHashMap<ExprId, ExprId>) -> Block {
    let mut copy = block.to_vec();
    walk_mut(&mut copy, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = exprs.substitute(*expr, replaced));
        for var in stmt.op.defines_mut() {
            let old = exprs.var(*var);
            *var = exprs.vars.push(exprs.vars[*var].clone());
            replaced.insert(old, exprs.var(*var));
        }
    });
    copy
}

/// Writes one body as two methods, for shared and for mutable references.
macro_rules! both {
    ($doc:literal, $shared:ident, $unique:ident, $item:ty, |$this:ident| $body:expr) => {
        #[doc = $doc]
        pub fn $shared(&self) -> impl Iterator<Item = &$item> {
            let $this = self;
            $body.into_iter().flatten()
        }

        #[doc = $doc]
        pub fn $unique(&mut self) -> impl Iterator<Item = &mut $item> {
            let $this = self;
            $body.into_iter().flatten()
        }
    };
}

impl Op {
    both!("The blocks directly inside.", blocks, blocks_mut, Block, |op| match op {
        Op::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
        Op::For { body, .. }
        | Op::Loop { body }
        | Op::Parallel { body, .. }
        | Op::Scope { body, .. }
        | Op::Role { body, .. }
        | Op::Async { body, .. }
        | Op::NoBarrier { body }
        | Op::WaveRole { body, .. }
        | Op::AsyncCopy { body }
        | Op::FillStage { body, .. } => [Some(body), None],
        _ => [None, None],
    });

    both!("The element that it reads or writes, if any.", accesses, accesses_mut, Access, |op| match op {
        Op::Load { from: access, .. } | Op::Store { to: access, .. } | Op::Atomic { to: access, .. } =>
            [Some(access)],
        _ => [None],
    });

    both!("The regions of a primitive, its destination last.", regions, regions_mut, Region, |op| match op {
        Op::Tile { primitive, .. } => match primitive {
            Primitive::Copy { from, to } | Primitive::Reduce(crate::Reduce { from, to, .. }) => {
                [Some(from), Some(to), None, None, None]
            }
            Primitive::Fill { to, .. } | Primitive::Scan { tile: to, .. } =>
                [Some(to), None, None, None, None],
            Primitive::Gemm(crate::Gemm { a, b, c, scales, .. }) => {
                let mut scales = IntoIterator::into_iter(scales);
                [Some(a), Some(b), scales.next(), scales.next(), Some(c)]
            }
        },
        _ => [None, None, None, None, None],
    });

    /// The kind of step that it is, if it synchronises by hand.
    pub fn sync_kind(&self) -> Option<crate::SyncKind> {
        if let Op::Sync(step) = self { Some(step.kind) } else { None }
    }

    /// Whether the script says here which threads do what, or how: a scope, a role, a step, asynchronous work or an instruction.
    pub fn is_by_hand(&self) -> bool {
        matches!(self, Op::Scope { .. } | Op::Role { .. } | Op::Sync(_) | Op::Async { .. } | Op::Invoke(_))
    }

    /// Whether it is a step by which threads order each other's work.
    pub fn orders_threads(&self) -> bool {
        self.sync_kind().is_some_and(crate::SyncKind::orders_threads)
    }

    /// The variables that this statement itself defines.
    pub fn defines(&self) -> &[Var] {
        match self {
            Op::Load { result: var, .. } | Op::Shuffle { result: var, .. } | Op::For { var, .. } => {
                std::slice::from_ref(var)
            }
            Op::Atomic { result, .. } => result.as_slice(),
            Op::Parallel { vars, .. }
            | Op::Invoke(Invocation { results: vars, .. })
            | Op::Call(crate::Call { results: vars, .. }) => vars,
            _ => &[],
        }
    }

    /// The variables that this statement itself defines.
    pub fn defines_mut(&mut self) -> &mut [Var] {
        match self {
            Op::Load { result: var, .. } | Op::Shuffle { result: var, .. } | Op::For { var, .. } => {
                std::slice::from_mut(var)
            }
            Op::Atomic { result, .. } => result.as_mut_slice(),
            Op::Parallel { vars, .. }
            | Op::Invoke(Invocation { results: vars, .. })
            | Op::Call(crate::Call { results: vars, .. }) => vars,
            _ => &mut [],
        }
    }

    /// The expressions that this statement itself reads.
    pub fn exprs(&self) -> Vec<ExprId> {
        let mut all: Vec<ExprId> = match self {
            Op::Store { value, .. }
            | Op::Atomic { value, .. }
            | Op::Tile { primitive: Primitive::Fill { value, .. }, .. }
            | Op::For { count: value, .. }
            | Op::Async { work: Asynchronous::Load { index: value, .. }, .. }
            | Op::If { condition: value, .. } => vec![*value],
            Op::Shuffle { value, lane, .. } => vec![*value, *lane],
            Op::Parallel { extents: list, .. }
            | Op::Invoke(Invocation { arguments: list, .. })
            | Op::Sync(crate::Synchronization { operands: list, .. })
            | Op::Call(crate::Call { arguments: list, .. }) => list.clone(),
            Op::FillStage { token, .. } | Op::Signal { token, .. } => vec![token.stage, token.parity],
            _ => Vec::new(),
        };
        all.extend(self.accesses().flat_map(|access| access.indices.iter().chain(&access.mask)));
        all.extend(self.regions().flat_map(|region| &region.start));
        all
    }

    /// Calls `f` on each expression that this statement itself reads.
    pub fn exprs_mut(&mut self, mut f: impl FnMut(&mut ExprId)) {
        match self {
            Op::Store { value, .. }
            | Op::Atomic { value, .. }
            | Op::Tile { primitive: Primitive::Fill { value, .. }, .. }
            | Op::For { count: value, .. }
            | Op::Async { work: Asynchronous::Load { index: value, .. }, .. }
            | Op::If { condition: value, .. } => f(value),
            Op::Shuffle { value, lane, .. } => [value, lane].into_iter().for_each(&mut f),
            Op::Parallel { extents: list, .. }
            | Op::Invoke(Invocation { arguments: list, .. })
            | Op::Sync(crate::Synchronization { operands: list, .. })
            | Op::Call(crate::Call { arguments: list, .. }) => list.iter_mut().for_each(&mut f),
            Op::FillStage { token, .. } | Op::Signal { token, .. } => {
                [&mut token.stage, &mut token.parity].into_iter().for_each(&mut f)
            }
            _ => {}
        }
        self.accesses_mut()
            .flat_map(|access| access.indices.iter_mut().chain(&mut access.mask))
            .for_each(&mut f);
        self.regions_mut().flat_map(|region| &mut region.start).for_each(f);
    }

    /// What this statement itself does to buffers, reads first.
    pub fn effects(&self) -> Vec<(BufferId, Effect)> {
        use Effect::*;
        match self {
            Op::Load { from, .. } => vec![(from.buffer, Read)],
            Op::Store { to, .. } => vec![(to.buffer, Write)],
            Op::Atomic { combine: Combine::Keep, to, .. } => vec![(to.buffer, Read)],
            Op::Atomic { combine: Combine::Replace, to, .. } => vec![(to.buffer, Write)],
            Op::Atomic { to, .. } => vec![(to.buffer, Atomic)],
            Op::Call(call) => {
                let reads = call.reads.iter().map(|&buffer| (buffer, Read));
                reads.chain(call.writes.iter().map(|&buffer| (buffer, Write))).collect()
            }
            Op::Invoke(invocation) => {
                let address = |passing: &Passing| match *passing {
                    Passing::Address(buffer, effect) => Some((buffer, effect)),
                    Passing::Registers(_) => None,
                };
                let mut all: Vec<_> = invocation.passing.iter().filter_map(address).collect();
                all.sort_by_key(|&(_, effect)| effect);
                all
            }
            Op::FillStage { token, .. } | Op::Signal { token, .. } => vec![(token.ring, Atomic)],
            Op::Async { work: Asynchronous::Load { barriers, .. }, .. } => vec![(*barriers, Atomic)],
            Op::Sync(step) => {
                let effect = if step.kind == crate::SyncKind::Init { Write } else { Atomic };
                step.guards.iter().copied().chain(step.barriers.map(|buffer| (buffer, effect))).collect()
            }
            Op::MmaWait { fragments, .. } => [Read, Write]
                .into_iter()
                .flat_map(|effect| fragments.iter().map(move |&buffer| (buffer, effect)))
                .collect(),
            Op::Tile { primitive, .. } => {
                let mut all: Vec<_> = self.regions().map(|region| (region.buffer, Read)).collect();
                let (written, _) = *all.last().expect("a primitive has a destination");
                if matches!(
                    primitive,
                    Primitive::Copy { .. }
                        | Primitive::Fill { .. }
                        | Primitive::Reduce(crate::Reduce { accumulate: false, .. })
                ) {
                    all.pop();
                }
                all.push((written, Write));
                all
            }
            _ => Vec::new(),
        }
    }
}
