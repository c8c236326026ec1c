//! Thread IR's roles, rings, barriers and shuffles as NVIDIA's instructions.

pub mod conversions;
mod memory;
pub mod ring;
pub mod roles;

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, DType, Diagnostic, Op, Space};
use wavetile_lower::Context;

use crate::target_tags::{Budget, Generation};
use crate::{op, operator};

/// Barrier 0 is for the whole workgroup, and this one for the kernel's own threads, where there is a producer.
const CONSUMER_BARRIER: i32 = 1;

pub fn select(cx: &mut Context, budget: &Budget) -> Result<(), Diagnostic> {
    start_early(cx);
    let (threads, has_producer) = (cx.kernel.threads, cx.launch_threads() > cx.kernel.threads);
    let fenced = Generation::of(cx.target).has_copy_engine && feeds_async_proxy(cx);
    operator::zeros::run(cx);
    let mut rings = ring::Rings::of(cx);
    if rings.has_gathers() {
        memory::select_gathers(cx)?
    } else {
        memory::select_fetches(cx)?
    }
    memory::select_masked(cx)?;
    operator::mma::select(cx)?;
    operator::stmatrix::select(cx)?;
    roles::frame(cx, budget, &mut rings);
    // Only the barrier that opens the rings comes before the roles, and it is the first.
    let mut in_role = false;
    cx.replace(|cx, op| match *op {
        Op::Barrier { .. } if cx.paired.is_some() && !in_role => {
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
        Op::Complete { ref fragments, pending } => {
            let pending = cx.int(DType::I64, pending);
            cx.call(op::WGMMA_WAIT, &[pending], &[]);
            for &fragment in fragments {
                let sums = cx.read_registers(fragment);
                let sums = op::settle(cx, &sums);
                cx.write_registers(fragment, &sums);
            }
            Some(Vec::new())
        }
        Op::Signal { signal, token } => {
            rings.signal(cx, signal, token);
            Some(Vec::new())
        }
        Op::Async { token, ref body } => {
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
    cx.starts_early = cx.may_start_early && Generation::of(cx.target).overlaps_launches;
    if cx.starts_early {
        let wait = cx.block(|cx| _ = cx.call(op::WAIT_FOR_LAUNCH, &[], &[]));
        cx.kernel.body.splice(..0, wait);
    }
}

/// Whether ordinary stores write shared memory that an instruction reads by address.
fn feeds_async_proxy(cx: &Context) -> bool {
    let (mut stored, mut read) = (Vec::new(), Vec::new());
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(call) => read.extend(call.reads.iter().copied()),
        op => stored.extend(
            op.effects().into_iter().filter(|&(_, effect)| effect != Effect::Read).map(|(buffer, _)| buffer),
        ),
    });
    read.iter().any(|buffer| cx.space(*buffer) == Space::Shared && stored.contains(buffer))
}
