//! Instruction selection: roles, rings, barriers, shuffles and memory accesses as NVIDIA's instructions.

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, DType, Diagnostic, Op, Space, SyncKind};
use wavetile_lower::Context;

use super::mbarriers::Rings;
use super::registers::Budget;
use super::{accumulator_init, matrix_copies, memory, synchronization, warp_specialization};
use crate::op;
use crate::target_tags::Generation;

/// Barrier 0 is for the whole workgroup, and this one for the kernel's own threads, where there is a producer.
const CONSUMER_BARRIER: i32 = 1;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let budget = &Budget::of(cx);
    start_early(cx);
    let (threads, has_producer) = (cx.kernel.threads, cx.launch_threads() > cx.kernel.threads);
    // A kernel that synchronises by hand has its fences already.
    let is_by_hand =
        visit::any(&cx.kernel.body, &mut |stmt| stmt.op.sync_kind() == Some(SyncKind::ProxyFence));
    let fenced = Generation::of(cx.target()).has_tma && !is_by_hand && feeds_async_proxy(cx);
    accumulator_init::run(cx);
    let mut rings = Rings::of(cx);
    memory::select_copies_by_hand(cx);
    memory::select_gathers(cx);
    memory::select_async_copies(cx)?;
    memory::select_masked(cx)?;
    matrix_copies::select_loads(cx)?;
    matrix_copies::select_stores(cx)?;
    warp_specialization::frame(cx, budget, &mut rings);
    // Only the barrier that opens the rings comes before the roles, and it is the first.
    let mut in_role = false;
    cx.replace(|cx, op| match *op {
        Op::Barrier { .. } if cx.kernel.execution.cluster_axis.is_some() && !in_role => {
            in_role = true;
            cx.call(op::ASYNC_FENCE, &[], &[]);
            cx.call(op::MBARRIER_INIT_FENCE, &[], &[]);
            Some(cx.call(op::CLUSTER_BARRIER, &[], &[]))
        }
        Op::Barrier { .. } => {
            if fenced || has_producer && !in_role {
                cx.call(op::ASYNC_FENCE, &[], &[]);
            }
            let (barrier, arguments) = if in_role {
                (op::ROLE_BARRIER, vec![cx.i32(CONSUMER_BARRIER), cx.i32(threads)])
            } else {
                (op::BARRIER, vec![cx.i32(0)])
            };
            in_role = has_producer;
            Some(cx.call(barrier, &arguments, &[]))
        }
        Op::Shuffle { value, lane, xor, width, .. } => {
            // Only the lanes of the thread's own group need to be there.
            let (thread, group) = (cx.thread(), cx.i32(u32::MAX >> (32 - width)));
            let first = cx.binary_int(Binary::And, thread, 32 - width);
            let members = cx.binary(Binary::Shl, group, first);
            let (lane, bounds) =
                (cx.binary_int(Binary::And, lane, width - 1), cx.i32((32 - width) << 8 | 31));
            let shuffle = if xor { op::SHUFFLE_XOR } else { op::SHUFFLE };
            Some(vec![cx.by_words(value, |cx, word| {
                cx.call(shuffle.clone(), &[members, word, lane, bounds], &[DType::U32.into()])[0]
            })])
        }
        Op::MmaWait { ref fragments, pending } => {
            let pending = cx.int(DType::I64, pending);
            cx.call(op::WGMMA_WAIT, &[pending], &[]);
            for &fragment in fragments {
                let sums = cx.read_registers(fragment);
                let sums = op::settle(cx, &sums);
                cx.write_registers(fragment, &sums);
            }
            Some(Vec::new())
        }
        Op::Sync(ref step) => {
            synchronization::select(cx, step);
            Some(Vec::new())
        }
        Op::Signal { signal, token } => {
            rings.signal(cx, signal, token);
            Some(Vec::new())
        }
        Op::FillStage { token, ref body } => {
            rings.fill(cx, token, body.clone());
            Some(Vec::new())
        }
        _ => None,
    })
}

/// Programmatic dependent launch: the kernel starts as the last workgroup before it ends, and itself waits for the writes.
///
/// No kernel lets the next in sooner. That gains a little between short kernels, but packs the next one's workgroups
/// onto whichever multiprocessors are free first.
fn start_early(cx: &mut Context) {
    cx.kernel.execution.starts_early |=
        cx.config.may_start_early && Generation::of(cx.target()).overlaps_launches;
    let waits_by_hand =
        visit::any(&cx.kernel.body, &mut |stmt| stmt.op.sync_kind() == Some(SyncKind::WaitForLaunch));
    if cx.kernel.execution.starts_early && !waits_by_hand {
        let wait = cx.block(|cx| _ = cx.call(op::WAIT_FOR_LAUNCH, &[], &[]));
        cx.kernel.body.splice(..0, wait);
    }
}

/// Whether ordinary stores write shared memory that an instruction reads by address.
fn feeds_async_proxy(cx: &Context) -> bool {
    let (mut stored, mut read) = (Vec::new(), Vec::new());
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(call) => read.extend(call.reads.iter().copied()),
        Op::Sync(_) => {}
        op => stored.extend(
            op.effects().into_iter().filter(|&(_, effect)| effect != Effect::Read).map(|(buffer, _)| buffer),
        ),
    });
    read.iter().any(|buffer| cx.space(*buffer) == Space::Shared && stored.contains(buffer))
}
