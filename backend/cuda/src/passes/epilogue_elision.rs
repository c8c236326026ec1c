//! Epilogue elision: a shared tile that results only pass through, on their way to a tensor, becomes a fragment.
//!
//! ```text
//! copy(acc, out_shared); copy(out_shared, y[m, n])    ->    copy(acc, out_fragment); copy(out_fragment, y[m, n])
//! ```
//!
//! TMA then stores them through small slots of each warp's own, which leaves the shared memory to the stages.

use wavetile_ir::{Buffer, Diagnostic, Op, Primitive, Space, Stmt, visit};
use wavetile_lower::Context;

use crate::target_tags::Generation;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let (body, effects) = (&cx.kernel.body, visit::effects(&cx.kernel.body));
    let stop = |pair: &[Stmt]| match (&pair[0].op, &pair[1].op) {
        (
            Op::Tile { primitive: Primitive::Copy { from, to: stop }, variant: None },
            Op::Tile { primitive: Primitive::Copy { from: same, to }, variant: None },
        ) => (stop == same
            && cx.is_whole(from, Space::Fragment)
            && cx.is_whole(stop, Space::Shared)
            && matches!(cx.kernel.buffers[stop.buffer], Buffer { layout: None, address: None, .. })
            && cx.space(to.buffer) == Space::Global
            && cx.element_type(to.buffer).bits() == 16
            && effects.iter().filter(|(buffer, _)| *buffer == stop.buffer).count() == 2)
            .then_some(stop.buffer),
        _ => None,
    };
    let is_pipelined =
        |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: wavetile_ir::Schedule::Pipelined(1..), .. });
    if Generation::of(cx.target()).has_tma
        && cx.config.plan.persistent
        && visit::any(body, &mut { is_pipelined })
    {
        for buffer in body.windows(2).filter_map(stop).collect::<Vec<_>>() {
            cx.kernel.buffers[buffer].space = Space::Fragment;
        }
    }
    Ok(())
}
