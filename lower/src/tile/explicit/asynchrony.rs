//! Decides what the target does of a script's asynchronous work, and has the threads do the rest at once.
//!
//! ```text
//! async load full[0]:           with TMA:   sync(starts, guards=[write xs]); the first thread's instructions
//!     copy(x[k], xs)     ->     without:    copy(x[k], xs)
//! ```
//!
//! It also gives each step its guards, which keep later passes from moving accesses across it.

use std::collections::BTreeSet;
use std::ops::Range;

use wavetile_ir::analysis::Uniformity;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Asynchronous, Axis, Block, BufferId, Diagnostic, Layout, Op, Primitive, Schedule, Space, Stmt, SyncKind,
    Synchronization,
};

use crate::thread::synchronization::{Instructions, Issuers, step};
use crate::{Context, Remark};

/// What the work of some threads does to a shared tile.
type Use = (Range<u32>, BufferId);

struct Pass {
    has: Instructions,
    /// Whether copies by `cp.async` stay asynchronous.
    keeps_copies: bool,
    effects: Vec<(BufferId, Effect)>,
    /// The tensors that something other than a store by TMA uses.
    otherwise_used: BTreeSet<BufferId>,
    /// The tiles that threads work on where the script counts on hardware, which finishes for all of them at once.
    by_threads: Vec<Use>,
    /// The tiles that asynchronous copies fill, that stores empty, and that GEMMs read.
    filled: Vec<Use>,
    emptied: Vec<Use>,
    multiplied: Vec<Use>,
}

pub fn is_needed(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Sync(_) | Op::Async { .. } | Op::Role { .. })
}

fn has_step(block: &[Stmt], test: impl Fn(SyncKind) -> bool) -> bool {
    visit::any(block, &mut |stmt| stmt.op.sync_kind().is_some_and(&test))
}

/// Leaves a kernel whose loops the compiler pipelines, and whose threads do not wait for each other, to the compiler.
/// Tells whether it has.
pub fn leave_to_compiler(cx: &mut Context) -> Result<bool, Diagnostic> {
    let body = &cx.kernel.body;
    let has = cx.config.backend.synchronizer().instructions(cx.target());
    let is_by_hand = visit::any(body, &mut |stmt| {
        matches!(stmt.op, Op::Role { .. })
            || stmt.op.orders_threads()
            || stmt.op.sync_kind() == Some(SyncKind::Init)
    });
    let is_pipelined =
        visit::any(body, &mut |stmt| matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. }));
    cx.kernel.execution.starts_early =
        has.dependent_launch && has_step(body, |kind| kind == SyncKind::WaitForLaunch);
    if is_by_hand || !is_pipelined && has.async_copies {
        return Ok(false);
    }
    cx.rewrite(|cx, op| {
        match op {
            Op::Async { body, .. } => cx.emit_all(body),
            Op::Sync(_) => {}
            op => cx.emit(op),
        }
        Ok(())
    })?;
    Ok(true)
}

/// Gives the buffers that threads or the hardware use out of program order.
pub fn run(cx: &mut Context) -> Result<BTreeSet<BufferId>, Diagnostic> {
    let mut body = std::mem::take(&mut cx.kernel.body);
    let has = cx.config.backend.synchronizer().instructions(cx.target());
    let mut otherwise_used = BTreeSet::new();
    uses_but_stores(&body, &mut otherwise_used);
    let arrives_later = has_step(&body, |kind| kind == SyncKind::ArriveAfterCopies);
    let is_awaited =
        if arrives_later { has.mbarriers } else { has_step(&body, |kind| kind == SyncKind::WaitCopies) };
    let copies = visit::any(&body, &mut |stmt| matches!(stmt.op, Op::Async { work: Asynchronous::Copy, .. }));
    let mut pass = Pass {
        has,
        keeps_copies: has.async_copies && copies && is_awaited,
        effects: visit::effects(&body),
        otherwise_used,
        by_threads: Vec::new(),
        filled: Vec::new(),
        emptied: Vec::new(),
        multiplied: Vec::new(),
    };
    visit::walk_mut(&mut body, &mut |stmt| {
        if let Op::For { schedule: schedule @ Schedule::Pipelined(_), body, .. } = &mut stmt.op
            && visit::any(body, &mut is_needed)
        {
            *schedule = Schedule::Serial;
        }
    });
    cx.kernel.body = body.clone();
    let (uniformity, mut concurrent) = (Uniformity::of(&cx.kernel), BTreeSet::new());
    visit::walk(&body, &mut |stmt| {
        let own = std::slice::from_ref(stmt);
        let is_apart = matches!(stmt.op, Op::If { .. } | Op::For { .. } | Op::Loop { .. })
            && has_step(own, SyncKind::orders_threads)
            && uniformity.diverges(&cx.kernel, stmt);
        if is_needed(stmt) || is_apart {
            concurrent.extend(visit::effects(own).into_iter().map(|(buffer, _)| buffer));
        }
        if let Op::Sync(Synchronization { kind: SyncKind::Init, barriers: Some(barriers), .. }) = stmt.op {
            let layout = Layout::row_major(&cx.kernel.shape(barriers), Axis::Address);
            cx.pin(barriers, layout, 8);
        }
    });
    let changed = visit::changed(&body);
    concurrent.retain(|&buffer| {
        matches!(cx.space(buffer), Space::Shared | Space::Global) && changed.contains(&buffer)
    });
    let all = 0..cx.kernel.threads;
    let body = pass.decide(cx, body, &Issuers { threads: all.clone(), group: None });
    let guards: Vec<_> =
        concurrent.iter().flat_map(|&buffer| [(buffer, Effect::Read), (buffer, Effect::Write)]).collect();
    cx.kernel.body = pass.guard(cx, body, &all, &guards);
    Ok(concurrent)
}

fn uses_but_stores(block: &[Stmt], used: &mut BTreeSet<BufferId>) {
    for stmt in block.iter().filter(|stmt| !matches!(stmt.op, Op::Async { work: Asynchronous::Store, .. })) {
        used.extend(stmt.op.effects().into_iter().map(|(buffer, _)| buffer));
        stmt.op.blocks().for_each(|inner| uses_but_stores(inner, used));
    }
}

fn tiles(cx: &Context, block: &[Stmt], threads: &Range<u32>) -> Vec<Use> {
    let used = visit::effects(block).into_iter().filter(|&(buffer, _)| cx.space(buffer) == Space::Shared);
    used.map(|(buffer, _)| (threads.clone(), buffer)).collect()
}

/// Emits a step that tells barrier insertion of the tiles that these threads' work uses, if there are any.
fn mark(
    cx: &mut Context,
    kind: SyncKind,
    uses: &[Use],
    is_theirs: impl Fn(&Range<u32>) -> bool,
    effect: Effect,
) {
    let tiles: BTreeSet<_> =
        uses.iter().filter(|(threads, _)| is_theirs(threads)).map(|&(_, tile)| (tile, effect)).collect();
    if !tiles.is_empty() {
        cx.emit(step(kind, tiles));
    }
}

impl Pass {
    fn decide(&mut self, cx: &mut Context, block: Block, issuers: &Issuers) -> Block {
        cx.block(|cx| {
            for Stmt { mut op, span } in block {
                cx.span = span;
                let inner = match &op {
                    Op::Role { threads, .. } => Issuers { threads: threads.clone(), group: None },
                    Op::Scope { threads, .. } => Issuers { group: Some(*threads), ..issuers.clone() },
                    _ => issuers.clone(),
                };
                op.blocks_mut().for_each(|block| *block = self.decide(cx, std::mem::take(block), &inner));
                match op {
                    Op::Async { work: Asynchronous::Gemm, body } if self.has.async_gemms => {
                        self.multiplied.extend(tiles(cx, &body, &issuers.threads));
                        cx.emit_all(body);
                        cx.emit(step(SyncKind::GemmStarted, []));
                    }
                    Op::Async { work: Asynchronous::Gemm, body } => cx.emit_all(body),
                    Op::Async { work: Asynchronous::Copy, body } => self.copy(cx, body, issuers),
                    Op::Async { work, body } => self.tensor_copy(cx, work, body, issuers),
                    // The same role again is none.
                    Op::Role { threads, body } if threads == issuers.threads => cx.emit_all(body),
                    Op::Sync(step) => self.step(cx, step),
                    op => {
                        if matches!(op, Op::Tile { primitive: Primitive::Gemm(_), .. })
                            && !self.has.async_gemms
                        {
                            self.by_threads.extend(tiles(
                                cx,
                                &[Stmt { op: op.clone(), span }],
                                &issuers.threads,
                            ));
                        }
                        cx.emit(op)
                    }
                }
            }
        })
    }

    /// Emits a step, unless it is about work that the target does at once.
    fn step(&self, cx: &mut Context, mut step: Synchronization) {
        use SyncKind::*;
        let is_kept = match step.kind {
            ArriveAfterCopies if !self.keeps_copies => {
                step.kind = Arrive;
                true
            }
            CommitCopies | WaitCopies => self.has.async_copies,
            Expect | CommitStores | WaitStores | ProxyFence | SetRegisters => self.has.mbarriers,
            CommitGemms | WaitGemms => self.has.async_gemms,
            WaitForLaunch | TriggerLaunch => self.has.dependent_launch,
            _ => true,
        };
        if is_kept {
            cx.emit(Op::Sync(step));
        }
    }

    fn is_only_read(&self, tensor: BufferId) -> bool {
        self.effects.iter().all(|&(buffer, effect)| buffer != tensor || effect == Effect::Read)
    }

    fn copy(&mut self, cx: &mut Context, mut body: Block, issuers: &Issuers) {
        let is_plain = |&(buffer, effect): &(BufferId, Effect)| match effect {
            Effect::Read => cx.space(buffer) == Space::Global && self.is_only_read(buffer),
            effect => {
                effect == Effect::Write
                    && cx.space(buffer) == Space::Shared
                    && cx.element_type(buffer).bits() >= 8
            }
        };
        if !self.keeps_copies || issuers.group.is_some() || !visit::effects(&body).iter().all(is_plain) {
            return cx.emit_all(body);
        }
        self.filled.extend(tiles(cx, &body, &issuers.threads));
        visit::walk_mut(&mut body, &mut |stmt| {
            if let Op::Tile { variant, .. } = &mut stmt.op {
                *variant = Some("loop".to_owned());
            }
        });
        cx.emit(Op::Async { work: Asynchronous::Copy, body });
    }

    fn tensor_copy(&mut self, cx: &mut Context, work: Asynchronous, body: Block, issuers: &Issuers) {
        let stores = work == Asynchronous::Store;
        let started = match &body[..] {
            _ if !self.has.mbarriers => Err(String::new()),
            [Stmt { op: op @ Op::Tile { primitive: Primitive::Copy { from, to }, .. }, .. }] => {
                let is_alone = if stores {
                    !self.otherwise_used.contains(&to.buffer)
                } else {
                    self.is_only_read(from.buffer)
                };
                let mut outcome =
                    Err("the kernel's threads use the tensor too, and TMA is not ordered with them"
                        .to_owned());
                let instructions = cx.block(|cx| {
                    if is_alone {
                        outcome =
                            cx.config.backend.synchronizer().start_tensor_copy(cx, work, [from, to], issuers);
                    }
                });
                outcome.map(|()| (op.effects(), instructions))
            }
            _ => Err("it is not one box of constant size, which all of these threads agree on".to_owned()),
        };
        match started {
            Ok((effects, body)) => {
                cx.emit(step(SyncKind::Starts, effects));
                cx.emit(Op::NoBarrier { body });
                let chosen = Remark::Variant { primitive: "copy", chosen: "tma", declined: Vec::new() };
                cx.report.remarks.push((cx.span, chosen));
            }
            Err(reason) => {
                if !reason.is_empty() {
                    let note = cx
                        .error("the threads make this copy themselves, which is slower than TMA")
                        .help(reason);
                    cx.report.notes.push(note);
                }
                self.by_threads.extend(tiles(cx, &body, &issuers.threads));
                cx.emit_all(body.clone());
                // Nothing around a scope tells its groups apart.
                if issuers.group.is_some() {
                    cx.emit(Op::Barrier { global: false });
                }
            }
        }
        if stores && self.has.mbarriers {
            self.emptied.extend(tiles(cx, &body, &issuers.threads));
            cx.emit(step(SyncKind::CommitStores, []));
        }
    }

    fn guard(
        &self,
        cx: &mut Context,
        block: Block,
        threads: &Range<u32>,
        guards: &[(BufferId, Effect)],
    ) -> Block {
        use SyncKind::*;
        cx.block(|cx| {
            for mut stmt in block {
                cx.span = stmt.span;
                let own = std::slice::from_ref(&stmt);
                let (arrives, waits) = (has_step(own, SyncKind::arrives), has_step(own, SyncKind::blocks));
                let is_narrower = match stmt.op {
                    Op::If { condition, .. } => cx.any(condition, |node| *node == wavetile_ir::Expr::Thread),
                    ref op => matches!(op, Op::Role { .. }),
                };
                let only_waits = is_narrower
                    && waits
                    && !arrives
                    && visit::effects(own).iter().all(|&(_, effect)| effect != Effect::Write);
                let inner =
                    if let Op::Role { threads, .. } = &stmt.op { threads.clone() } else { threads.clone() };
                stmt.op
                    .blocks_mut()
                    .for_each(|block| *block = self.guard(cx, std::mem::take(block), &inner, guards));
                // One thread's arrival speaks for the work of all, and all must wait for what one has waited for.
                if is_narrower && arrives {
                    mark(cx, Starts, &self.by_threads, |users| users == threads, Effect::Write);
                }
                let kind = stmt.op.sync_kind();
                if let Op::Sync(step) = &mut stmt.op
                    && (step.kind.orders_threads()
                        || matches!(step.kind, WaitCopies | WaitStores | WaitGemms))
                {
                    step.guards = guards.to_vec();
                }
                cx.emit(stmt.op);
                let overlaps = |users: &Range<u32>| !wavetile_ir::synchronization::are_apart(users, threads);
                match kind {
                    Some(WaitCopies) => mark(cx, Ended, &self.filled, overlaps, Effect::Write),
                    Some(WaitStores) => mark(cx, Ended, &self.emptied, overlaps, Effect::Read),
                    Some(WaitGemms) => mark(cx, Ended, &self.multiplied, overlaps, Effect::Read),
                    _ if only_waits => {
                        mark(cx, Ended, &self.by_threads, |users| users == threads, Effect::Read)
                    }
                    _ => {}
                }
            }
        })
    }
}
