//! Idiom recognition for copies: a shared tile that is filled from a tensor is filled by copies that stand together.
//!
//! ```text
//! for i, j in Parallel(64, 64):
//!     xs[i, j] = x[m + i, k + j]                     copy(x[m, k], xs)
//! for p in serial(2):                          ->    copy(w[pages[0], 0], ws[:32, :])
//!     copy(w[pages[p], 0], ws[p * 32 : +32, :])      copy(w[pages[1], 0], ws[32:, :])
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, Diagnostic, Expr, Op, Primitive, Schedule, Space, Stmt};

use crate::Context;
use crate::tile::boxes::{PART_LIMIT, Sweep, constant_start, mentions, overwrites, written};

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_pipelined = |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. });
    if !visit::any(&cx.kernel.body, &mut { is_pipelined }) {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        if let Op::For { schedule: Schedule::Pipelined(_), body, .. } = &mut op {
            join_parts(cx, body);
        }
        let block = as_copy(cx, &op).unwrap_or_else(|| vec![Stmt { op, span: cx.span }]);
        cx.emit_all(block);
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// The copy that a parallel loop spells out, after the loads that say where it starts.
fn as_copy(cx: &mut Context, op: &Op) -> Option<Block> {
    let Op::Parallel { vars, extents, body, .. } = op else { return None };
    let (lookups, moving) = body.split_last_chunk::<2>()?;
    let (Op::Load { result, from }, Op::Store { to, value }) = (&moving[0].op, &moving[1].op) else {
        return None;
    };
    let is_invariant = |stmt: &Stmt| {
        matches!(&stmt.op, Op::Load { from, .. } if cx.space(from.buffer) == Space::Global)
            && !stmt.op.exprs().into_iter().any(|expr| mentions(cx, expr, vars))
    };
    if cx[*value] != Expr::Var(*result)
        || (cx.space(from.buffer), cx.space(to.buffer)) != (Space::Global, Space::Shared)
        || from.mask.or(to.mask).is_some()
        || !lookups.iter().all(is_invariant)
    {
        return None;
    }
    let bare =
        Op::Parallel { vars: vars.clone(), extents: extents.clone(), layout: None, body: moving.to_vec() };
    let [from, to] = [from, to].map(|access| Sweep::of(cx, &bare, access).filter(|sweep| sweep.is_in_order));
    let (from, to) = (from?.region, to?.region);
    constant_start(cx, &to)?;
    let copy = Op::Tile { primitive: Primitive::Copy { from, to }, variant: None };
    Some([lookups, &[Stmt { op: copy, span: cx.span }]].concat())
}

/// Unrolls the loops that fill a tile part by part, and brings each tile's parts together.
fn join_parts(cx: &mut Context, block: &mut Block) {
    *block = std::mem::take(block)
        .into_iter()
        .flat_map(|stmt| unrolled(cx, &stmt).unwrap_or_else(|| vec![stmt]))
        .collect();
    for stmt in block.iter_mut().filter(|stmt| matches!(stmt.op, Op::If { .. })) {
        stmt.op.blocks_mut().for_each(|side| join_parts(cx, side));
    }
    // Each part sinks to the last one, unless that takes it past a write to what it reads.
    let mut order: Vec<usize> = (0..block.len()).collect();
    for overwrite in overwrites(cx, block) {
        let (first, last) = (overwrite.parts[0], overwrite.parts[overwrite.parts.len() - 1]);
        let effects = visit::effects(&block[first..=last]);
        let is_steady = |&part: &usize| {
            let reads =
                visit::effects(&block[part..=part]).into_iter().filter(|&(_, effect)| effect == Effect::Read);
            reads
                .into_iter()
                .all(|(source, _)| effects.iter().all(|&used| used.0 != source || used.1 == Effect::Read))
        };
        let is_straight = block[first..last].iter().all(|stmt| {
            matches!(stmt.op, Op::Load { .. } | Op::Store { .. } | Op::Parallel { .. } | Op::Tile { .. })
        });
        if is_straight && overwrite.parts.iter().all(is_steady) {
            overwrite.parts.iter().for_each(|&part| order[part] = last);
        }
    }
    let mut placed: Vec<_> = order.into_iter().zip(std::mem::take(block)).collect();
    placed.sort_by_key(|&(place, _)| place);
    *block = placed.into_iter().map(|(_, stmt)| stmt).collect();
}

/// The iterations of a short serial loop, if all that they do is to overwrite shared tiles.
fn unrolled(cx: &mut Context, stmt: &Stmt) -> Option<Block> {
    let Op::For { var, count, schedule: Schedule::Serial, body } = &stmt.op else { return None };
    let iterations = cx.as_int(*count).filter(|&iterations| iterations <= PART_LIMIT as i128)?;
    let is_part = |stmt: &Stmt| matches!(stmt.op, Op::Tile { primitive: Primitive::Copy { .. }, .. });
    let parts = body.iter().filter(|stmt| !matches!(stmt.op, Op::Load { .. }));
    if !parts.clone().all(|part| is_part(part) && written(cx, part).is_some()) {
        return None;
    }
    let (index, dtype) = (cx.var(*var), cx.dtype(*count));
    let mut block = Block::new();
    for iteration in 0..iterations {
        let mut replaced = FxHashMap::from_iter([(index, cx.int(dtype, iteration))]);
        block.extend(visit::instantiate(body, cx, &mut replaced));
    }
    let covered: usize = overwrites(cx, &block).iter().map(|overwrite| overwrite.parts.len()).sum();
    (covered > 0 && covered == block.iter().filter(|stmt| is_part(stmt)).count()).then_some(block)
}
