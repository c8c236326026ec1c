//! Allocates Blackwell's tensor memory for a kernel whose GEMMs sum there, and writes out the waits for them.
//!
//! ```text
//!                                 base = allocate(columns)
//! gemm(xs, ws, acc)               gemm(xs, ws, base); commit
//! mma_wait([acc])           ->    wait for the commit; acc += load(base)
//!                                 free(base)
//! ```

use wavetile_ir::{Access, Axis, Binary, DType, Diagnostic, Layout, Op, Purpose, Space, Stmt};
use wavetile_lower::Context;

use crate::op;
use crate::operator::tcgen05::{BARRIERS, BASE, COUNT, HOLDS, Pool, accumulators, meet};
use crate::operator::warp_index;
use crate::target_tags::{Generation, TensorCores};

/// The smallest allocation.
const FEWEST_COLUMNS: u32 = 32;

/// Makes the pool's buffers, in a kernel that has accumulators in tensor memory.
pub fn reserve(cx: &mut Context) -> Result<(), Diagnostic> {
    let count = accumulators(cx).len() as u32;
    if count > 0 && Generation::of(cx.target()).cores == TensorCores::TensorMemory {
        let (span, shape) = (cx.kernel.span, [BARRIERS + 1, 2]);
        let commits = cx.kernel.allocate("tensor memory's barriers", span, Space::Shared, DType::I32, &shape);
        cx.pin(commits, Layout::row_major(&shape, Axis::Address), 16);
        let state =
            cx.kernel.allocate("tensor memory's state", span, Space::Local, DType::I32, &[HOLDS + count]);
        cx.kernel.buffers[commits].purpose = Purpose::CommitBarriers(state);
    }
    Ok(())
}

/// Takes the pool before the kernel's own threads start their work and frees it after, and writes out the waits.
pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let Some(pool) = Pool::of(cx) else { return Ok(()) };
    let used = pool.accumulators.last().map_or(0, |(_, columns)| columns.end);
    let (columns, zero, last) =
        (cx.i32(used.next_power_of_two().max(FEWEST_COLUMNS)), cx.i32(0), cx.i32(BARRIERS));
    let mut warp = zero;
    let opening = cx.block(|cx| {
        warp = warp_index(cx);
        let (is_first, word) = (cx.binary_int(Binary::Eq, warp, 0), pool.barrier(cx, last));
        cx.when(is_first, |cx| {
            cx.call_on(op::TENSOR_MEMORY_ALLOCATE, &[word, columns], &[], &[pool.commits], &[]);
            let (elected, one) = (cx.call(op::ELECT, &[], &[DType::Bool.into()])[0], cx.i32(1));
            cx.when(elected, |cx| {
                for index in 0..BARRIERS {
                    let index = cx.i32(index);
                    let barrier = pool.barrier(cx, index);
                    cx.call(op::MBARRIER_INIT, &[barrier, one], &[]);
                }
                cx.call(op::ASYNC_FENCE, &[], &[]);
            });
        });
        meet(cx);
        let word = Access { buffer: pool.commits, indices: vec![cx.i32(2 * BARRIERS)], mask: None };
        let base = cx.load(word, 1);
        pool.write(cx, BASE, base);
        (COUNT..HOLDS + pool.accumulators.len() as u32).for_each(|field| pool.write(cx, field, zero));
    });
    let closing = cx.block(|cx| {
        meet(cx);
        let (is_first, base) = (cx.binary_int(Binary::Eq, warp, 0), pool.read(cx, BASE));
        cx.when(is_first, |cx| {
            drop(cx.call_on(op::TENSOR_MEMORY_FREE, &[base, columns], &[], &[pool.commits], &[]))
        });
    });
    cx.replace(|cx, op| {
        let Op::MmaWait { fragments, pending } = op else { return None };
        pool.wait(cx, *pending);
        fragments.iter().for_each(|&fragment| pool.collect(cx, fragment, warp));
        Some(Vec::new())
    })?;
    let own = match cx.kernel.body.last_mut() {
        Some(Stmt { op: Op::WaveRole { body, .. }, .. }) => body,
        _ => &mut cx.kernel.body,
    };
    own.splice(..0, opening);
    own.extend(closing);
    Ok(())
}
