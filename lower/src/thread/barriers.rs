//! Barrier insertion: puts a barrier wherever one thread may touch memory that another has just written, or write
//! what another has just read.
//!
//! ```text
//! for k in serial(n):          for k in serial(n):
//!     xs[...] = next               barrier; xs[...] = next
//!     ... = xs[...]       ->       barrier; ... = xs[...]
//! ```
//!
//! In shared memory, two accesses need none if their [footprints](super::footprint) are disjoint, or if each byte that
//! both touch is the same thread's. In global memory a tensor needs none if each element is [one thread's](super::owned).
//!
//! It runs after allocation, so buffers that share addresses conflict. Roles are taken one by one: tokens order
//! what passes between them. A script's own roles have their barriers already, and two that it orders by hand get none
//! between them. Global memory goes first, since its barriers serve shared memory too.

use std::collections::BTreeMap;
use std::slice;

use rustc_hash::FxHashSet;
use wavetile_ir::analysis::has_jump;
use wavetile_ir::synchronization::are_apart;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Call, Diagnostic, Intrinsic, Op, Space, Stmt, SyncKind};

use super::footprint::{Active, Evaluator, Footprint};
use crate::Context;

#[derive(Clone, Default)]
struct Effects(BTreeMap<(BufferId, Effect, Option<Party>), Footprint>);

/// A script's role, as the maker of an access.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Party {
    threads: [u32; 2],
    /// Whether the statement waits for other threads, or they for it.
    is_by_hand: bool,
}

impl Party {
    /// Work that the script starts, and has ordered with its roles.
    const HARDWARE: Party = Party { threads: [0, 0], is_by_hand: true };

    /// Whether a barrier of the workgroup is not what orders two parties.
    fn is_ordered_with(self, other: Party) -> bool {
        let [a, b] = [self, other].map(|party| party.threads[0]..party.threads[1]);
        a == b && !a.is_empty() || self.is_by_hand && other.is_by_hand && are_apart(&a, &b)
    }
}

impl Effects {
    fn extend(&mut self, other: Effects) {
        other.0.into_iter().for_each(|(key, footprint)| self.0.entry(key).or_default().extend(footprint));
    }
}

/// What a piece of code shows to its neighbours.
struct Exposed {
    /// What it may do before its first barrier.
    head: Effects,
    /// What it may do after its last barrier.
    tail: Effects,
    /// Whether some path through it has no barrier.
    open: bool,
}

impl Exposed {
    fn plain(effects: Effects) -> Exposed {
        Exposed { head: effects.clone(), tail: effects, open: true }
    }

    fn nothing() -> Exposed {
        Exposed::plain(Effects::default())
    }
}

struct Pass<'a, 'c> {
    cx: &'a mut Context<'c>,
    space: Space,
    owned: &'a FxHashSet<BufferId>,
    /// Whether some threads may take one side of a branch and some the other, which then comes after it.
    is_apart: bool,
    evaluator: Evaluator,
    /// The threads that may be here, or `None` where accesses count as being to whole buffers.
    active: Option<Active>,
    party: Option<Party>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut body = std::mem::take(&mut cx.kernel.body);
    let owned = crate::thread::owned::buffers(cx, &body, &[Space::Global]);
    within(cx, &mut body, &owned, false);
    cx.kernel.body = body;
    Ok(())
}

/// Puts barriers in a block, for the conflicts on all but the `owned` buffers.
pub fn within(cx: &mut Context, block: &mut Block, owned: &FxHashSet<BufferId>, is_apart: bool) {
    // A branch that is taken by itself may be a producer's, whose threads are not those that footprints count.
    let knows_threads = !is_apart || cx.launch_threads() == cx.kernel.threads;
    for space in [Space::Global, Space::Shared] {
        let evaluator = Evaluator::new(cx, if space == Space::Shared { block } else { &[] });
        let active = (space == Space::Shared && knows_threads).then(|| evaluator.all_threads());
        Pass { cx, space, owned, is_apart, evaluator, active, party: None }.block(block);
    }
}

/// Puts a barrier at the start of each of some blocks that conflicts with one before it, or if they `repeat` with any.
pub fn between(cx: &mut Context, blocks: &mut [Block], repeat: bool) {
    let owned = crate::thread::owned::buffers(cx, &blocks.concat(), &[Space::Global]);
    for space in
        [Space::Global, Space::Shared].into_iter().filter(|_| repeat || blocks.len() > 1).collect::<Vec<_>>()
    {
        let evaluator = Evaluator::new(cx, &blocks.concat());
        let active = (space == Space::Shared).then(|| evaluator.all_threads());
        let mut pass = Pass { cx, space, owned: &owned, is_apart: false, evaluator, active, party: None };
        let parts: Vec<_> = blocks.iter_mut().map(|block| pass.block(block)).collect();
        let mut earlier = Effects::default();
        parts.iter().filter(|_| repeat).for_each(|part| earlier.extend(part.tail.clone()));
        for (block, part) in blocks.iter_mut().zip(parts) {
            if pass.conflict(&mut earlier, &part.head) {
                block.insert(0, pass.barrier(&block[0]));
            }
            earlier.extend(part.tail);
        }
    }
}

/// The code that a call stands for, if it has yet to be inlined.
fn outlined<'c>(cx: &'c Context, op: &Op) -> Option<&'c Block> {
    let Op::Call(Call { intrinsic: Intrinsic::Outlined(number), .. }) = op else { return None };
    Some(&cx.kernel.outlined[*number as usize].body)
}

fn is_by_hand(cx: &Context, block: &[Stmt]) -> bool {
    visit::any(block, &mut |stmt| {
        stmt.op.orders_threads() || outlined(cx, &stmt.op).is_some_and(|code| is_by_hand(cx, code))
    })
}

impl Pass<'_, '_> {
    /// Calls `visit` with the threads that may run the statement's block of this number.
    fn inside<T>(&mut self, op: &Op, number: usize, visit: impl FnOnce(&mut Self) -> T) -> T {
        let active = match (op, &self.active) {
            (Op::If { condition, .. }, Some(active)) => {
                Some(self.evaluator.narrow(self.cx, active, *condition, number == 0))
            }
            (Op::WaveRole { threads, .. }, _) if threads.end > self.cx.kernel.threads => None,
            (Op::Role { threads, .. }, Some(active)) if !self.cx.config.is_scope => {
                Some((0..).zip(active.iter()).map(|(thread, &is)| is && threads.contains(&thread)).collect())
            }
            (_, active) => active.clone(),
        };
        let (outer, party) = (std::mem::replace(&mut self.active, active), self.party);
        if let (Op::Role { threads, body }, None) = (op, party) {
            let is_by_hand = is_by_hand(self.cx, body);
            self.party = Some(Party { threads: [threads.start, threads.end], is_by_hand });
        }
        let result = visit(self);
        (self.active, self.party) = (outer, party);
        result
    }

    fn effects(&mut self, block: &[Stmt]) -> Effects {
        let mut effects = Effects::default();
        self.collect(block, &mut effects);
        effects
    }

    fn collect(&mut self, block: &[Stmt], effects: &mut Effects) {
        for Stmt { op, .. } in block {
            // A role's call lists the guards of its steps among its effects.
            if let Some(code) = self.party.and(outlined(self.cx, op)).cloned() {
                let active = self.active.take();
                self.collect(&code, effects);
                self.active = active;
                continue;
            }
            let party = match op.sync_kind() {
                None | Some(SyncKind::Ended) => self.party,
                Some(SyncKind::Starts) => self.party.or(Some(Party::HARDWARE)),
                // The guards of other steps only keep passes from moving accesses.
                Some(_) => continue,
            };
            for (buffer, effect) in op.effects() {
                if self.cx.space(buffer) == self.space && !self.owned.contains(&buffer) {
                    let site =
                        self.active.as_ref().and_then(|active| self.evaluator.site(self.cx, op, active));
                    effects.0.entry((buffer, effect, party)).or_default().add(site);
                }
            }
            for (number, inner) in op.blocks().enumerate().filter(|(_, inner)| !inner.is_empty()) {
                self.inside(op, number, |pass| pass.collect(inner, effects));
            }
        }
    }

    fn conflict(&mut self, earlier: &mut Effects, later: &Effects) -> bool {
        let bytes = |cx: &Context, buffer: BufferId| {
            let start = cx.kernel.buffers[buffer].address.map(u64::from)?;
            Some(start..start + cx.bytes(buffer))
        };
        // Until the last run, which has the whole kernel, swizzles may still move elements within their buffers.
        let is_final = !self.is_apart && !self.cx.config.is_scope;
        earlier.0.iter_mut().any(|(&(a, first, one), earlier)| {
            later.0.iter().any(|(&(b, second, other), later)| {
                let may_clash = if one.zip(other).is_some_and(|(one, other)| one.is_ordered_with(other)) {
                    false
                } else if a == b {
                    first != second || first == Effect::Write
                } else {
                    let both = bytes(self.cx, a).zip(bytes(self.cx, b));
                    both.is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
                };
                may_clash && (a != b && !is_final || self.evaluator.meet(self.cx, (a, earlier), (b, later)))
            })
        })
    }

    fn barrier(&self, before: &Stmt) -> Stmt {
        Stmt { op: Op::Barrier { global: self.space == Space::Global }, span: before.span }
    }

    /// The first statement since the last barrier that has a role which is ordered by hand.
    fn first_waiter(&self, block: &[Stmt]) -> Option<usize> {
        let is_barrier =
            |stmt: &Stmt| matches!(stmt.op, Op::Barrier { global } if global || self.space == Space::Shared);
        let mut waits = |stmt: &Stmt| matches!(&stmt.op, Op::Role { body, .. } if is_by_hand(self.cx, body));
        let since = block.iter().rposition(is_barrier).map_or(0, |place| place + 1);
        (since..block.len()).find(|&place| visit::any(&block[place..=place], &mut waits))
    }

    fn block(&mut self, block: &mut Block) -> Exposed {
        let mut whole = Exposed::nothing();
        for mut stmt in std::mem::take(block) {
            let part = self.statement(&mut stmt);
            if self.conflict(&mut whole.tail, &part.head) {
                // A role that waits may be waiting for this very statement, so the barrier goes before that if it can.
                let mut place = block.len();
                whole.tail = Effects::default();
                if let Some(waiter) = self.first_waiter(block) {
                    let mut since = self.effects(&block[waiter..]);
                    if !self.conflict(&mut since, &part.head) {
                        (place, whole.tail) = (waiter, since);
                    }
                }
                block.insert(place, self.barrier(&stmt));
                whole.open = false;
            }
            if whole.open {
                whole.head.extend(part.head);
            }
            if !part.open {
                (whole.tail, whole.open) = (Effects::default(), false);
            }
            whole.tail.extend(part.tail);
            block.push(stmt);
        }
        whole
    }

    /// A loop's body, in which the end of one iteration also meets the start of the next.
    fn iteration(&mut self, body: &mut Block) -> Exposed {
        let mut iteration = self.block(body);
        if has_jump(body) {
            iteration.tail = self.effects(body);
        }
        if self.conflict(&mut iteration.tail, &iteration.head) {
            let first = body.iter().position(|stmt| {
                let effects = self.effects(slice::from_ref(stmt));
                self.conflict(&mut iteration.tail, &effects) || has_jump(slice::from_ref(stmt))
            });
            let first = first.expect("something conflicts");
            let first = self.first_waiter(&body[..first]).unwrap_or(first);
            body.insert(first, self.barrier(&body[first]));
            iteration.head = self.effects(&body[..first]);
        }
        Exposed { open: true, ..iteration }
    }

    /// The statement's block of this number.
    fn inner(&mut self, op: &mut Op, number: usize, visit: fn(&mut Self, &mut Block) -> Exposed) -> Exposed {
        let mut block = std::mem::take(op.blocks_mut().nth(number).expect("it has this block"));
        let exposed = self.inside(op, number, |pass| visit(pass, &mut block));
        *op.blocks_mut().nth(number).expect("it has this block") = block;
        exposed
    }

    fn statement(&mut self, stmt: &mut Stmt) -> Exposed {
        match &mut stmt.op {
            Op::Barrier { global } => {
                Exposed { open: self.space == Space::Global && !*global, ..Exposed::nothing() }
            }
            Op::For { body, .. } | Op::Loop { body } => self.iteration(body),
            op @ Op::If { .. } => {
                let (mut either, other) = (self.inner(op, 0, Self::block), self.inner(op, 1, Self::block));
                if let Op::If { otherwise, .. } = op
                    && self.is_apart
                    && self.conflict(&mut either.tail, &other.head)
                {
                    otherwise.insert(0, self.barrier(&otherwise[0]));
                }
                either.head.extend(other.head);
                either.tail.extend(other.tail);
                Exposed { open: either.open || other.open, ..either }
            }
            // A persistent kernel's tiles stand for workgroups, which never wait for each other's global accesses.
            Op::WaveRole { body, .. }
                if self.space == Space::Global && self.cx.kernel.execution.persistent =>
            {
                let tiles = body.iter_mut().filter(|stmt| matches!(stmt.op, Op::For { .. }));
                tiles.flat_map(|stmt| stmt.op.blocks_mut()).for_each(|tile| drop(self.block(tile)));
                Exposed::nothing()
            }
            op @ Op::WaveRole { .. } => {
                self.inner(op, 0, Self::block);
                Exposed::nothing()
            }
            // Its loop's own wait and barrier order it.
            Op::AsyncCopy { .. } if self.space == Space::Shared => Exposed::nothing(),
            Op::FillStage { .. } | Op::Signal { .. } => Exposed::nothing(),
            op if matches!(op, Op::Async { .. }) || op.sync_kind() == Some(SyncKind::Starts) => {
                Exposed { head: self.effects(slice::from_ref(stmt)), ..Exposed::nothing() }
            }
            op if op.sync_kind() == Some(SyncKind::Ended) => {
                Exposed { tail: self.effects(slice::from_ref(stmt)), ..Exposed::nothing() }
            }
            _ => Exposed::plain(self.effects(slice::from_ref(stmt))),
        }
    }
}
