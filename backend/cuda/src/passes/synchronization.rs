//! A script's synchronisation by hand as NVIDIA's instructions, with the proxy fences that it needs.
//!
//! ```text
//! xs[i] = ...                    xs[i] = ...
//! sync(arrive, full, 0)    ->    fence.proxy.async            since `wgmma` reads xs
//!                                mbarrier.arrive [full]
//! ```

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, BufferId, DType, Diagnostic, Op, Space, Stmt, SyncKind, Synchronization};
use wavetile_lower::Context;
use wavetile_lower::thread::synchronization::step;

use super::registers::{MOST_REGISTERS, even_share};
use crate::op::{self, WARPGROUP};
use crate::operator::shared_address;
use crate::target_tags::Generation;

/// The shared tiles that TMA and the tensor cores reach.
#[derive(Default)]
struct Proxied {
    read: FxHashSet<BufferId>,
    written: FxHashSet<BufferId>,
    /// Whether `cp.async` fills any that they read.
    has_copies: bool,
}

/// Adds the fences and the last waits, and drops the counts of registers that could not be honoured.
pub fn prepare(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| matches!(stmt.op, Op::Sync(_))) {
        return Ok(());
    }
    order_tensors(cx)?;
    if !Generation::of(cx.target()).has_tma {
        return Ok(());
    }
    check_registers(cx);
    let (mut proxied, mut body) = (Proxied::default(), std::mem::take(&mut cx.kernel.body));
    let is_shared = |&buffer: &BufferId| cx.space(buffer) == Space::Shared;
    let mut copied = Vec::new();
    visit::walk(&body, &mut |stmt| match &stmt.op {
        Op::Call(call) => proxied.read.extend(call.reads.iter().copied().filter(is_shared)),
        Op::Sync(step) if step.kind == SyncKind::Starts => {
            proxied.written.extend(visit::changed(std::slice::from_ref(stmt)).into_iter().filter(is_shared))
        }
        Op::Async { body, .. } => copied.extend(visit::changed(body)),
        _ => {}
    });
    proxied.has_copies = copied.iter().any(|tile| proxied.read.contains(tile));
    proxied.fence(&mut body, &mut false);
    let has = |kind| visit::any(&body, &mut |stmt| stmt.op.sync_kind() == Some(kind));
    let (stores, waits) = (has(SyncKind::CommitStores), has(SyncKind::WaitForLaunch));
    body.extend(cx.block(|cx| {
        // Shared memory must outlast the stores that read it.
        if stores {
            cx.call(op::BULK_WAIT, &[], &[]);
        }
        // The next launch waits only for this one, so this must not end before the last, whichever way it has gone.
        if waits {
            cx.call(op::WAIT_FOR_LAUNCH, &[], &[]);
        }
    }));
    cx.kernel.body = body;
    Ok(())
}

/// LLVM takes assembly to leave a `noalias` tensor alone, so where threads pass one between them it is shown a fence.
fn order_tensors(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut loaded = FxHashSet::default();
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Load { from, .. } if cx.space(from.buffer) == Space::Global => _ = loaded.insert(from.buffer),
        _ => {}
    });
    cx.rewrite(|cx, op| {
        let passes = op.orders_threads() && op.effects().iter().any(|(tensor, _)| loaded.contains(tensor));
        let kind = op.sync_kind().filter(|_| passes);
        if kind.is_some_and(SyncKind::arrives) {
            cx.call(op::WORKGROUP_FENCE, &[], &[]);
        }
        cx.emit(op);
        if kind.is_some_and(SyncKind::blocks) {
            cx.call(op::WORKGROUP_FENCE, &[], &[]);
        }
        Ok(())
    })
}

impl Proxied {
    /// Puts a fence between each access of a thread's own to such a tile, which leaves it `pending`, and the next step
    /// that lets other threads go on.
    fn fence(&self, block: &mut Block, pending: &mut bool) {
        for mut stmt in std::mem::take(block) {
            let (kind, fence) =
                (stmt.op.sync_kind(), Stmt { op: step(SyncKind::ProxyFence, []), span: stmt.span });
            let releases = matches!(stmt.op, Op::Barrier { .. })
                || kind.is_some_and(|kind| {
                    // With copies, those who wait have the fence.
                    kind.arrives() && !(kind == SyncKind::ArriveAfterCopies && self.has_copies)
                        || kind == SyncKind::RoleBarrier
                });
            if releases && std::mem::take(pending) {
                block.push(fence.clone());
            }
            match &mut stmt.op {
                Op::NoBarrier { body } => self.fence(body, pending),
                // A copy is pending from the wait for it on.
                Op::Async { .. } => {}
                Op::Sync(_) => match kind {
                    Some(SyncKind::ProxyFence) => *pending = false,
                    Some(SyncKind::Init) => *pending = true,
                    Some(SyncKind::WaitCopies) => *pending |= self.has_copies,
                    _ => {}
                },
                Op::Call(_) => {}
                op if op.blocks().next().is_some() => {
                    let (before, repeats) = (*pending, matches!(op, Op::For { .. } | Op::Loop { .. }));
                    for inner in op.blocks_mut() {
                        let mut after = before;
                        if repeats {
                            self.fence(&mut inner.clone(), &mut after);
                            after |=
                                before || wavetile_ir::analysis::has_jump(inner) && self.is_touched(inner);
                            *pending |= after;
                        }
                        self.fence(inner, &mut after);
                        *pending |= after;
                    }
                }
                _ => *pending |= self.is_touched(std::slice::from_ref(&stmt)),
            }
            block.push(stmt);
            if self.has_copies && kind == Some(SyncKind::Wait) {
                block.push(fence);
            }
        }
    }

    fn is_touched(&self, block: &[Stmt]) -> bool {
        visit::any(block, &mut |stmt| {
            let is_proxied = |(tile, effect)| {
                self.written.contains(&tile) || effect != Effect::Read && self.read.contains(&tile)
            };
            stmt.op.accesses().next().is_some() && stmt.op.effects().into_iter().any(is_proxied)
        })
    }
}

/// A warpgroup that asks for more registers waits until others have given them up, so counts that do not add up would hang.
fn check_registers(cx: &mut Context) {
    fn collect(
        cx: &Context,
        block: &[Stmt],
        threads: [u32; 2],
        found: &mut Vec<([u32; 2], [u32; 2], wavetile_ir::Span)>,
    ) {
        for stmt in block {
            let inner = match &stmt.op {
                Op::Sync(Synchronization { kind: SyncKind::SetRegisters, operands, .. }) => {
                    let numbers =
                        [0, 1].map(|place| cx.as_int(operands[place]).expect("it is a constant") as u32);
                    found.push((threads, numbers, stmt.span));
                    continue;
                }
                Op::Role { threads, .. } => [threads.start, threads.end],
                Op::NoBarrier { .. } => threads,
                // Only what is sure to run can be counted on.
                _ => [0, 0],
            };
            let inner = if threads == [0, 0] { threads } else { inner };
            stmt.op.blocks().for_each(|block| collect(cx, block, inner, found));
        }
    }
    let (mut found, all) = (Vec::new(), cx.kernel.threads);
    collect(cx, &cx.kernel.body, [0, all], &mut found);
    let Some(&(.., span)) = found.first() else { return };
    let (start, mut counts) = (even_share(cx, cx.kernel.residency.unwrap_or(1).min(32)), BTreeMap::new());
    let is_sound = found.iter().all(|&([first, end], [count, grows], _)| {
        first < end
            && [first, end, all].iter().all(|threads| threads.is_multiple_of(WARPGROUP))
            && if grows == 1 { count >= start } else { count <= start }
            && (first / WARPGROUP..end / WARPGROUP).all(|warpgroup| counts.insert(warpgroup, count).is_none())
    });
    let total: u32 = (0..all / WARPGROUP).map(|warpgroup| counts.get(&warpgroup).unwrap_or(&start)).sum();
    if start < MOST_REGISTERS && is_sound && total <= start * (all / WARPGROUP) {
        return;
    }
    if start < MOST_REGISTERS {
        let help = format!(
            "each thread starts with {start}; give each role of whole warpgroups one count, outside loops and conditions, and take no more than is given up"
        );
        cx.report.notes.push(
            Diagnostic::new(span, "the counts of registers are ignored, since they might not add up")
                .help(help),
        );
    }
    visit::retain(&mut cx.kernel.body, &|op| op.sync_kind() != Some(SyncKind::SetRegisters));
}

/// Emits the instruction for a step.
pub fn select(cx: &mut Context, Synchronization { kind, barriers, operands, .. }: &Synchronization) {
    use SyncKind::*;
    let mut arguments = operands.clone();
    if let Some(barriers) = *barriers {
        arguments[0] = shared_address(cx, barriers, &operands[..1]);
    }
    let is_set = |cx: &Context| cx.as_int(operands[1]) == Some(1);
    let instruction = match kind {
        Init => op::MBARRIER_INIT,
        Arrive => {
            arguments.push(cx.bool(true));
            op::MBARRIER_ARRIVE
        }
        ArriveAfterCopies => op::ASYNC_COPY_ARRIVE,
        Expect => op::MBARRIER_EXPECT_ONLY,
        Wait => {
            arguments[1] = cx.binary_int(Binary::And, operands[1], 1);
            op::MBARRIER_WAIT
        }
        NamedWait => op::ROLE_BARRIER,
        NamedArrive => op::BARRIER_ARRIVE,
        CommitCopies => op::ASYNC_COPY_COMMIT,
        WaitCopies => op::ASYNC_COPY_WAIT,
        CommitStores => op::BULK_COMMIT,
        WaitStores | SetRegisters => {
            arguments.pop();
            match (kind, is_set(cx)) {
                (WaitStores, true) => op::BULK_WAIT_FOR_READS,
                (WaitStores, false) => op::BULK_WAIT_FOR_WRITES,
                (_, true) => op::CLAIM_REGISTERS,
                (_, false) => op::YIELD_REGISTERS,
            }
        }
        CommitGemms => op::WGMMA_COMMIT,
        WaitGemms => {
            arguments[0] = cx.cast(operands[0], DType::I64);
            op::WGMMA_WAIT
        }
        ProxyFence => op::ASYNC_FENCE,
        WaitForLaunch => op::WAIT_FOR_LAUNCH,
        TriggerLaunch => op::TRIGGER_LAUNCH,
        Fence | GemmStarted | Starts | Ended | Reserves | RoleBarrier => {
            unreachable!("earlier passes take these")
        }
    };
    cx.call(instruction, &arguments, &[]);
}
