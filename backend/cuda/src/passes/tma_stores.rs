//! Gives TMA the stores and atomic additions of a persistent kernel's accumulators.
//!
//! ```text
//! for i, j in Parallel(128, 256):            for i, j in Parallel(128, 256): out[i, j] = f(acc[i, j])
//!     y[m + i, n + j] = f(acc[i, j])    ->   copy(out, y[m, n], variant="tma store")
//! ```

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Axis, Binary, BufferId, Combine, DType, Diagnostic, Expr, Layout, Op, Primitive, Purpose, Region,
    Space, Stmt, Var,
};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::keep;

use crate::op;
use crate::operator::Columns;
use crate::operator::store::{SLOT_BYTES, TmaStore, divert, piece, pieces, slots, wait_for_reads};
use crate::operator::tma::tensor_map;
use crate::target_tags::{shared_in_use, shared_share};

/// Left free for what later passes add, such as the partial totals of reductions.
const SPARE_BYTES: u32 = 2048;

/// The box that a loop's store fills, if TMA can fill it.
fn destination(
    cx: &mut Context,
    vars: &[Var],
    layout: &Layout,
    body: &[Stmt],
    to: &Access,
) -> Option<Region> {
    let dtype = cx.element_type(to.buffer);
    let (columns, _) = pieces(layout, dtype)?;
    let mut inner = vars.to_vec();
    visit::walk(body, &mut |stmt| inner.extend(stmt.op.defines()));
    let mut region = Region { buffer: to.buffer, start: Vec::new(), extents: Vec::new() };
    let mut walked = Vec::new();
    for &index in &to.indices {
        let sum = cx.simplifier().sum(index);
        let along = (0..2).find(|&dim| sum.coefficient(cx.var(vars[dim])) == 1);
        let own = along.map_or(cx.i32(0), |dim| cx.var(vars[dim]));
        let start = cx.widened(Binary::Sub, index, own);
        let (start, facts) = (cx.simplify(start), cx.facts(start));
        // TMA faults on a store that starts before the tensor.
        if !facts.uniform
            || facts.low < 0
            || cx.any(start, |node| matches!(node, Expr::Var(var) if inner.contains(var)))
        {
            return None;
        }
        walked.extend(along);
        region.start.push(start);
        region.extents.push(along.map_or(1, |dim| layout.shape[dim]));
    }
    let row = *cx.kernel.buffers[to.buffer].shape.last()?;
    let fits = walked == [0, 1]
        && region.extents.last() == Some(&layout.shape[1])
        && cx.facts(row).multiple % i128::from(128 / dtype.bits()) == 0;
    (fits && tensor_map(cx, &piece(&region, &columns), columns.bytes).is_ok()).then_some(region)
}

/// The most statements that use a buffer on one way through a block. Iterations of a loop may take both ways of a choice.
fn most_uses(block: &[Stmt], buffer: BufferId, repeats: bool) -> usize {
    let uses = |stmt: &Stmt| {
        let repeats = repeats || matches!(stmt.op, Op::For { .. } | Op::Loop { .. } | Op::Parallel { .. });
        let inner = stmt.op.blocks().map(|inner| most_uses(inner, buffer, repeats));
        let own = stmt.op.effects().iter().filter(|(other, _)| *other == buffer).count();
        own + if repeats { inner.sum() } else { inner.max().unwrap_or(0) }
    };
    block.iter().map(uses).sum()
}

/// Gives TMA the stores of a persistent kernel that it can do, if there is room for slots.
pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    let (used, round) = (shared_in_use(cx) + u64::from(SPARE_BYTES), u64::from(cx.waves() * SLOT_BYTES));
    let room = |workgroups| u64::from(shared_share(cx, workgroups)).saturating_sub(used) / round;
    let mut room = if room(2) > 0 { room(2) } else { room(1) };
    let mut repeated = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::For { body, .. } | Op::Loop { body } = &stmt.op {
            repeated.extend(visit::effects(body));
        }
    });
    // Additions in a loop are worth more than the stages that the compiler adds, which go if nothing else fits.
    if cx.config.plan.extra_stage
        && repeated.iter().any(|&(buffer, effect)| {
            effect == Effect::Atomic
                && cx.space(buffer) == Space::Global
                && cx.element_type(buffer).is_float()
        })
    {
        room = room.max(2);
    }
    if room == 0 || !cx.kernel.execution.persistent {
        return Ok(());
    }
    let mut wanted = 0;
    cx.rewrite(|cx, mut op| {
        let mut copies = Vec::new();
        if let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op {
            for place in 0..body.len() {
                let (to, value, adds) = match &body[place].op {
                    Op::Store { to, value } => (to, *value, false),
                    Op::Atomic { combine: Combine::Sum, to, value, result: None } => (to, *value, true),
                    _ => continue,
                };
                let dtype = cx.element_type(to.buffer);
                // Nothing else in the kernel may depend on when the store lands.
                if cx.space(to.buffer) != Space::Global
                    || dtype != DType::F32 && (adds || dtype.bits() != 16)
                    || to.mask.is_some()
                    || most_uses(&cx.kernel.body, to.buffer, false) > 1
                {
                    continue;
                }
                let Some(to) = destination(cx, vars, layout, body, to) else { continue };
                let from = divert(cx, vars, layout, &mut body[place], value);
                wanted = wanted.max(pieces(layout, dtype).map_or(0, |(_, own)| own.len() as u64));
                copies.push((from, to, adds));
            }
        }
        cx.emit(op);
        for (from, to, adds) in copies {
            // An earlier iteration may have stored to the same place.
            if repeated.contains(&(to.buffer, Effect::Write)) {
                cx.call(op::BULK_WAIT, &[], &[]);
                cx.emit(Op::Barrier { global: false });
            }
            keep(cx, &TmaStore { adds }, Primitive::Copy { from, to });
        }
        Ok(())
    })?;
    if wanted > 0 {
        let shape = [cx.waves(), wanted.min(room) as u32, SLOT_BYTES];
        let slots =
            cx.kernel.allocate("results on their way out", cx.kernel.span, Space::Shared, DType::U8, &shape);
        cx.kernel.buffers[slots].purpose = Purpose::StoreSlots;
        cx.pin(slots, Layout::row_major(&shape, Axis::Address), Columns::ALIGNMENT);
    }
    Ok(())
}

/// Keeps the consumers, and their slots, until TMA has read the last piece.
pub fn drain(cx: &mut Context) -> Result<(), Diagnostic> {
    let Some(slots) = slots(cx) else { return Ok(()) };
    let wait = cx.block(|cx| wait_for_reads(cx, slots, 0));
    if let Some(Stmt { op: Op::WaveRole { body, .. }, .. }) = cx.kernel.body.last_mut() {
        body.extend(wait);
    }
    Ok(())
}
