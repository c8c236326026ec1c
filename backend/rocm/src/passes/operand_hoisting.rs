//! Keeps a GEMM's A in registers where a loop would read the same tile from LDS on every iteration.
//!
//! ```text
//! qs = alloc_shared(...); copy(q, qs)          qs = alloc_fragment(...); copy(q, qs)
//! for k in Pipelined(n):                 ->    for k in Pipelined(n):
//!     gemm(qs, ks, scores)                         gemm(qs, ks, scores)
//! ```
//!
//! That saves the reads, and often leaves LDS room for a second workgroup. It is done where each wave has its own rows
//! of A, and registers to spare.

use rustc_hash::FxHashMap;
use wavetile_ir::{BufferId, Diagnostic, Op, Primitive, Space, Stmt};
use wavetile_lower::Context;

use crate::operator::is_chained;
use crate::target_tags::Features;

/// The registers that fragments and the tiles of an iteration, on their way through registers, may come to.
const BUDGET: u32 = 184;

/// How a shared tile is used.
#[derive(Default)]
struct Uses {
    /// How deep in loops the deepest copy into it is, and the shallowest GEMM that reads it.
    filled: Option<u32>,
    read: Option<u32>,
    is_otherwise_used: bool,
}

fn scan(cx: &Context, block: &[Stmt], depth: u32, uses: &mut FxHashMap<BufferId, Uses>) {
    for stmt in block {
        let mut effects = stmt.op.effects();
        match &stmt.op {
            Op::Tile { primitive: Primitive::Copy { from, to }, variant: None }
                if cx.space(from.buffer) == Space::Global && cx.is_whole(to, Space::Shared) =>
            {
                let filled = &mut uses.entry(to.buffer).or_default().filled;
                *filled = (*filled).max(Some(depth));
                effects.clear();
            }
            Op::Tile { primitive: Primitive::Gemm(gemm), .. }
                if cx.is_whole(&gemm.a, Space::Shared) && !gemm.transpose_a =>
            {
                let read = &mut uses.entry(gemm.a.buffer).or_default().read;
                *read = Some(read.map_or(depth, |least| least.min(depth)));
                effects.remove(0);
            }
            _ => {}
        }
        effects.into_iter().for_each(|(buffer, _)| uses.entry(buffer).or_default().is_otherwise_used = true);
        let is_loop = matches!(stmt.op, Op::For { .. } | Op::Loop { .. });
        stmt.op.blocks().for_each(|inner| scan(cx, inner, depth + u32::from(is_loop), uses));
    }
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !is_chained(cx, 16) {
        return Ok(());
    }
    let mut uses = FxHashMap::default();
    scan(cx, &cx.kernel.body, 0, &mut uses);
    let words = |cx: &Context, buffer| {
        (cx.kernel.shape(buffer).iter().product::<u32>() * cx.element_type(buffer).bits() / 32)
            .div_ceil(cx.kernel.threads)
    };
    let features = Features::of(cx.target());
    let is_held = |&(&buffer, uses): &(&BufferId, &Uses)| match cx.space(buffer) {
        Space::Shared => uses.filled > Some(0) && !features.has_direct_to_lds,
        space => space == Space::Fragment,
    };
    let mut taken: u32 = uses.iter().filter(is_held).map(|(&buffer, _)| words(cx, buffer)).sum();
    for buffer in cx.kernel.buffers.keys() {
        let Some(&Uses { filled: Some(filled), read: Some(read), is_otherwise_used: false }) =
            uses.get(&buffer)
        else {
            continue;
        };
        let more = words(cx, buffer) * features.operand_copies;
        if filled < read && taken + more <= BUDGET && cx.kernel.buffers[buffer].layout.is_none() {
            taken += more;
            cx.kernel.buffers[buffer].space = Space::Fragment;
        }
    }
    Ok(())
}
