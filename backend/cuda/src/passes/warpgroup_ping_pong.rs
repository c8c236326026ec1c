//! Warpgroup ping-pong, as in FlashAttention-3: warpgroups start the GEMMs of a rotated loop in turn, so that one's
//! arithmetic runs under another's GEMMs.
//!
//! ```text
//! s = q · k; o += p · v             wait for my turn
//! softmax(s)                  ->    s = q · k; o += p · v
//!                                   hand the turn on
//!                                   softmax(s)
//! ```

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, BufferId, Diagnostic, Op, Primitive, Signal, Space, Stmt};
use wavetile_lower::Context;

use crate::op::{self, WARP, WARPGROUP};
use crate::operator::warp_index;
use crate::target_tags::{Generation, TensorCores};

/// The first of the barriers at which warpgroups wait for their turn, one each.
const TURN_BARRIER: u32 = 2;

/// A thread's warpgroup waits for its turn or, `ahead` by one, hands the turn on.
/// It counts as reading `operands`, so that any barrier which they need comes before it.
fn turn(cx: &mut Context, ahead: u32, operands: &[BufferId]) {
    let (thread, groups, both) = (cx.thread(), cx.kernel.threads / WARPGROUP, cx.i32(2 * WARPGROUP));
    let shifted = cx.binary_int(Binary::Add, thread, ahead * WARPGROUP);
    let group = cx.digit(shifted, WARPGROUP, groups);
    let barrier = cx.binary_int(Binary::Add, group, TURN_BARRIER);
    cx.call_on(
        if ahead == 0 { op::ROLE_BARRIER } else { op::BARRIER_ARRIVE },
        &[barrier, both],
        &[],
        operands,
        &[],
    );
}

/// The last warpgroup gives the first its first turn, and the first takes the turn that is left over.
pub fn with_turns(cx: &mut Context, work: Block) {
    let (warp, last) = (warp_index(cx), (cx.kernel.threads - WARPGROUP) / WARP);
    let last = cx.i32(last);
    let (is_first, is_last) =
        (cx.binary_int(Binary::Lt, warp, WARPGROUP / WARP), cx.binary(Binary::Le, last, warp));
    cx.when(is_last, |cx| turn(cx, 1, &[]));
    cx.emit_all(work);
    cx.when(is_first, |cx| turn(cx, 0, &[]));
}

/// Only waits for stages may come within a turn: at a barrier, the holder would wait for those who wait for it.
pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if Generation::of(cx.target()).cores != TensorCores::Warpgroup {
        return Ok(());
    }
    let has_rivals = cx.kernel.threads > WARPGROUP && cx.launch_threads() > cx.kernel.threads;
    cx.rewrite(|cx, mut op| {
        if let Op::For { body, .. } = &mut op
            && let Some(end) = body.iter().position(is_partial_wait)
        {
            let is_harmless = |stmt: &&Stmt| match &stmt.op {
                Op::Load { from, .. } => cx.space(from.buffer) == Space::Local,
                op => matches!(op, Op::Signal { .. }) || is_gemm(stmt),
            };
            let run = end - body[..end].iter().rev().take_while(is_harmless).count();
            let start = run + body[run..end].iter().take_while(|stmt| !is_gemm(stmt)).count();
            let operands =
                body[start..end].iter().flat_map(|stmt| stmt.op.regions()).map(|region| region.buffer);
            let operands: Vec<_> = operands.filter(|&buffer| cx.space(buffer) == Space::Shared).collect();
            hold_back_wait(body, end);
            // Warpgroups that pass values through shared memory meet in each iteration, so cannot stay apart.
            let meets = |&(buffer, effect): &(BufferId, Effect)| {
                effect == Effect::Write && cx.space(buffer) == Space::Shared
            };
            if has_rivals && !visit::effects(body).iter().any(meets) {
                body.splice(end..end, cx.block(|cx| turn(cx, 1, &[])));
                body.splice(start..start, cx.block(|cx| turn(cx, 0, &operands)));
            }
        }
        cx.emit(op);
        Ok(())
    })
}

/// The assembler would lift the wait for a rotated loop's late GEMM above the arithmetic that the GEMM is there to
/// hide. It lifts nothing over a loop, so a wait for the GEMM's own stage, which ends at once, goes between them.
fn hold_back_wait(body: &mut Block, partial: usize) {
    let stage = |pair: &[Stmt]| match (&pair[0].op, &pair[1].op) {
        (Op::MmaWait { pending: 0, .. }, &Op::Signal { signal: Signal::Release, token }) => Some(token),
        _ => None,
    };
    let found =
        (partial..).zip(body[partial..].windows(2)).find_map(|(place, pair)| Some((place, stage(pair)?)));
    if let Some((place, token)) = found {
        body.insert(place, Stmt { op: Op::Signal { signal: Signal::Await, token }, span: body[place].span });
    }
}

fn is_gemm(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. })
}

/// Whether it waits for some accumulators and leaves a later GEMM in flight.
fn is_partial_wait(stmt: &Stmt) -> bool {
    matches!(&stmt.op, Op::MmaWait { fragments, pending: 1.. } if !fragments.is_empty())
}
