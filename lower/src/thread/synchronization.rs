//! Turns roles into branches, and builds the barriers that the target has no instructions for: each is a
//! [word] of shared memory, which threads add to and poll.
//!
//! ```text
//! sync(arrive, full, 0)        ->    release; old = atomic_add(full[0], 1); if it is the last: end the phase
//! sync(wait, full, 0, parity)  ->    while the phase of full[0] has this parity: pause
//!                                    acquire
//! ```
//!
//! The waves of a workgroup are all resident and take turns, so a wave that polls holds up no other.

use std::ops::Range;

use wavetile_ir::synchronization::{NAMED_BARRIERS, WARP, word};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Asynchronous, Axis, Binary, Block, BufferId, Call, Combine, DType, Diagnostic, ExprId, Layout,
    Op, Purpose, Region, Space, Stmt, SyncKind, Synchronization,
};
use wavetile_target_tags::Target;

use super::wave_padding;
use crate::Context;

/// Which parts of a script's synchronisation a target has instructions for.
#[derive(Clone, Copy, Default)]
pub struct Instructions {
    /// Barriers for some of the warps.
    pub named_barriers: bool,
    /// Copies that each thread starts, in groups.
    pub async_copies: bool,
    /// `mbarrier`s that count bytes, with the copies of whole tiles that bring those.
    pub mbarriers: bool,
    /// GEMMs that run on, in groups.
    pub async_gemms: bool,
    /// Launches that overlap.
    pub dependent_launch: bool,
}

/// The threads that reach a copy together.
#[derive(Clone)]
pub struct Issuers {
    /// Those of the role, or of the workgroup.
    pub threads: Range<u32>,
    /// In a scope, the size of each group of them.
    pub group: Option<u32>,
}

/// A vendor's part of synchronisation by hand.
pub trait Synchronizer {
    /// What a target has. The back end selects the steps that are left for those.
    fn instructions(&self, target: &Target) -> Instructions;

    /// Emits the instructions by which one of the threads starts a copy from one region to another, and fixes the tile's
    /// layout; or changes nothing, and says why they cannot.
    fn start_tensor_copy(
        &self,
        _: &mut Context,
        _: Asynchronous,
        _: [&Region; 2],
        _: &Issuers,
    ) -> Result<(), String> {
        Err(String::new())
    }

    /// The named barrier that one of the vendor's own instructions uses, if it uses one.
    fn named_barrier_of(&self, _: &Call) -> Option<ExprId> {
        None
    }

    /// Emits what puts the thread's accesses to shared memory, and perhaps to global memory, before those that follow.
    fn fence(&self, cx: &mut Context, global: bool);

    /// Emits the same for all memory, as every workgroup sees it.
    fn device_fence(&self, cx: &mut Context, is_sequential: bool);

    /// Emits a hint that the thread has nothing to do for a moment.
    fn pause(&self, cx: &mut Context);
}

/// A step that has no operands.
pub fn step(kind: SyncKind, guards: impl IntoIterator<Item = (BufferId, Effect)>) -> Op {
    Op::Sync(Synchronization {
        kind,
        barriers: None,
        operands: Vec::new(),
        guards: guards.into_iter().collect(),
    })
}

/// Gives the kernel words for its named barriers, if it needs them, and clears those at its start.
pub(crate) fn reserve_named_barriers(cx: &mut Context) -> Option<BufferId> {
    let mut is_named = |stmt: &Stmt| {
        matches!(
            stmt.op.sync_kind(),
            Some(SyncKind::NamedWait | SyncKind::NamedArrive | SyncKind::RoleBarrier)
        )
    };
    let blocks = cx.kernel.outlined.iter().map(|code| &code.body);
    let is_needed = blocks.chain([&cx.kernel.body]).any(|block| visit::any(block, &mut is_named));
    let has = cx.config.backend.synchronizer().instructions(cx.target());
    if has.named_barriers || !is_needed {
        return None;
    }
    cx.span = cx.kernel.span;
    let words = cx.kernel.allocate("named barriers", cx.span, Space::Shared, DType::U64, &[NAMED_BARRIERS]);
    cx.kernel.buffers[words].purpose = Purpose::NamedBarriers;
    cx.pin(words, Layout::row_major(&[NAMED_BARRIERS], Axis::Address), 8);
    let start = cx.block(|cx| {
        cx.parallel(&[NAMED_BARRIERS], None, |cx, indices| {
            let (to, value) =
                (Access { buffer: words, indices: indices.to_vec(), mask: None }, cx.int(DType::U64, 0));
            cx.emit(Op::Store { to, value });
        });
        cx.emit(Op::Barrier { global: false });
    });
    cx.kernel.body.splice(..0, start);
    Some(words)
}

struct Pass {
    has: Instructions,
    /// The words of the named barriers, where they need any.
    named: Option<BufferId>,
    /// The named barriers that the script leaves free, and the roles that have taken the first of them.
    free: Vec<u32>,
    roles: Vec<Range<u32>>,
    /// The arrivals that each `mbarrier` waits for.
    counts: Vec<(BufferId, ExprId)>,
}

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| matches!(stmt.op, Op::Sync(_) | Op::Role { .. })) {
        return Ok(());
    }
    let (padded, body) = (wave_padding::padded_threads(cx), std::mem::take(&mut cx.kernel.body));
    let mut pass = Pass {
        has: cx.config.backend.synchronizer().instructions(cx.target()),
        named: cx.kernel.buffers.keys().find(|&buffer| cx.purpose(buffer) == Purpose::NamedBarriers),
        free: (1..NAMED_BARRIERS).collect(),
        roles: Vec::new(),
        counts: Vec::new(),
    };
    visit::walk(&body, &mut |stmt| {
        let taken = match &stmt.op {
            Op::Sync(Synchronization {
                kind: SyncKind::NamedWait | SyncKind::NamedArrive, operands, ..
            }) => Some(operands[0]),
            Op::Sync(Synchronization { kind: SyncKind::Init, barriers, operands, .. }) => {
                return pass.counts.extend(barriers.map(|buffer| (buffer, operands[1])));
            }
            Op::Call(call) => cx.config.backend.synchronizer().named_barrier_of(call),
            _ => None,
        };
        if let Some(ids) = taken.map(|id| cx.facts(id)) {
            pass.free.retain(|&id| !(ids.low..=ids.high).contains(&id.into()));
        }
    });
    cx.kernel.body = pass.block(cx, body, &(0..cx.kernel.threads))?;
    if !padded.is_empty() {
        wave_padding::apply(cx, &padded);
    }
    cx.learn();
    Ok(())
}

impl Pass {
    fn block(&mut self, cx: &mut Context, block: Block, role: &Range<u32>) -> Result<Block, Diagnostic> {
        let mut outcome = Ok(());
        let block =
            cx.block(|cx| outcome = block.into_iter().try_for_each(|stmt| self.statement(cx, stmt, role)));
        outcome.map(|()| block)
    }

    fn statement(
        &mut self,
        cx: &mut Context,
        Stmt { mut op, span }: Stmt,
        role: &Range<u32>,
    ) -> Result<(), Diagnostic> {
        let inner = if let Op::Role { threads, .. } = &op { threads.clone() } else { role.clone() };
        for block in op.blocks_mut() {
            *block = self.block(cx, std::mem::take(block), &inner)?;
        }
        cx.span = span;
        match op {
            Op::Role { threads, body } => {
                let (thread, count) = (cx.thread(), cx.i32(threads.len() as u32));
                let own = cx.binary_int(Binary::Sub, thread, threads.start);
                let inside = cx.within(own, count);
                cx.when(inside, |cx| cx.emit_all(body));
            }
            Op::Sync(step) => self.step(cx, step, role)?,
            op => cx.emit(op),
        }
        Ok(())
    }

    fn step(
        &mut self,
        cx: &mut Context,
        mut step: Synchronization,
        role: &Range<u32>,
    ) -> Result<(), Diagnostic> {
        use SyncKind::*;
        let guards = std::mem::take(&mut step.guards);
        let (global, count) =
            (guards.iter().any(|&(buffer, _)| cx.space(buffer) == Space::Global), role.len() as u32);
        match step.kind {
            Starts | Ended | Reserves => {}
            RoleBarrier if count == 1 => {}
            RoleBarrier
                if cx.target().architecture.wave_size.is_multiple_of(count)
                    && (count <= WARP || !cx.kernel.execution.pads_waves) =>
            {
                cx.config.backend.wave_barrier(cx, count, global)
            }
            RoleBarrier => {
                let place = self.roles.iter().position(|known| known == role).unwrap_or(self.roles.len());
                self.roles.extend((place == self.roles.len()).then(|| role.clone()));
                let Some(&id) = self.free.get(place) else {
                    return Err(cx
                        .error(format!("these threads need a barrier of their own, and all {NAMED_BARRIERS} named barriers may be taken"))
                        .help("use fewer roles or named barriers, and number those with constants"));
                };
                let operands = vec![cx.i32(id), cx.i32(count)];
                self.step(cx, Synchronization { kind: NamedWait, barriers: None, operands, guards }, role)?;
            }
            NamedWait | NamedArrive if !self.has.named_barriers => {
                let index = cx.binary_int(Binary::And, step.operands[0], NAMED_BARRIERS - 1);
                let at = Access {
                    buffer: self.named.expect("they were reserved"),
                    indices: vec![index],
                    mask: None,
                };
                let phase = arrive(cx, &at, Some(step.operands[1]), global);
                if step.kind == NamedWait {
                    // The count of phases wraps, and an arrival may have come before the last phase was ended.
                    poll(cx, &at, global, |cx, now| {
                        let ahead = cx.binary(Binary::Sub, now, phase);
                        let ahead = cx.binary_int(Binary::Shl, ahead, word::PHASE - 32);
                        let zero = cx.i32(0);
                        cx.binary(Binary::Lt, zero, ahead)
                    });
                }
            }
            Init | Arrive | Wait if !self.has.mbarriers => {
                let buffer = step.barriers.expect("it is a step on one");
                let at = Access { buffer, indices: vec![step.operands[0]], mask: None };
                match step.kind {
                    Init => {
                        let wanted = cx.cast(step.operands[1], DType::U64);
                        let value = cx.binary_int(Binary::Shl, wanted, word::COUNT_BITS);
                        cx.emit(Op::Store { to: at, value });
                    }
                    Arrive => {
                        let mut counts =
                            self.counts.iter().filter(|(own, _)| *own == buffer).map(|&(_, count)| count);
                        let common = counts.next().filter(|&first| counts.all(|count| count == first));
                        arrive(cx, &at, common, global);
                    }
                    _ => poll(cx, &at, global, |cx, now| {
                        let differs = cx.binary(Binary::Xor, now, step.operands[1]);
                        let differs = cx.binary_int(Binary::And, differs, 1);
                        cx.binary_int(Binary::Ne, differs, 0)
                    }),
                }
            }
            _ => cx.emit(Op::Sync(step)),
        }
        Ok(())
    }
}

/// Emits an atomic addition to a word, and gives what it held.
fn add(cx: &mut Context, at: &Access, value: ExprId) -> ExprId {
    let (result, old) = cx.define("", DType::U64);
    cx.emit(Op::Atomic { combine: Combine::Sum, to: at.clone(), value, result: Some(result) });
    old
}

/// The field of a word that starts at a bit, as an `int32`.
fn field(cx: &mut Context, whole: ExprId, first: u32) -> ExprId {
    let shifted = cx.binary_int(Binary::Shr, whole, first);
    let low = cx.cast(shifted, DType::I32);
    if first == word::PHASE { low } else { cx.binary_int(Binary::And, low, (1 << word::COUNT_BITS) - 1) }
}

/// Emits an arrival, and gives the number of the phase that it belongs to. With no count, the word has it.
fn arrive(cx: &mut Context, at: &Access, wanted: Option<ExprId>, global: bool) -> ExprId {
    cx.config.backend.synchronizer().fence(cx, global);
    let one = cx.int(DType::U64, 1);
    let old = add(cx, at, one);
    let wanted = wanted.unwrap_or_else(|| field(cx, old, word::COUNT_BITS));
    let (before, phases) = (field(cx, old, 0), field(cx, old, word::PHASE));
    let (place, last) = (cx.binary(Binary::Mod, before, wanted), cx.binary_int(Binary::Sub, wanted, 1));
    let is_last = cx.binary(Binary::Eq, place, last);
    cx.when(is_last, |cx| {
        let (phase, wanted) = (cx.int(DType::U64, 1u64 << word::PHASE), cx.cast(wanted, DType::U64));
        let value = cx.binary(Binary::Sub, phase, wanted);
        cx.emit(Op::Atomic { combine: Combine::Sum, to: at.clone(), value, result: None });
    });
    let unended = cx.binary(Binary::Div, before, wanted);
    cx.binary(Binary::Add, phases, unended)
}

/// Emits a loop that lasts until the count of a word's phases passes a test.
fn poll(cx: &mut Context, at: &Access, global: bool, test: impl FnOnce(&mut Context, ExprId) -> ExprId) {
    let body = cx.block(|cx| {
        let nothing = cx.int(DType::U64, 0);
        let now = add(cx, at, nothing);
        let phases = field(cx, now, word::PHASE);
        let is_over = test(cx, phases);
        cx.when(is_over, |cx| cx.emit(Op::Break));
        cx.config.backend.synchronizer().pause(cx);
    });
    cx.emit(Op::Loop { body });
    cx.config.backend.synchronizer().fence(cx, global);
}
