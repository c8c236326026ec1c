//! Gives TMA the stores and atomic additions of a persistent kernel's accumulators.
//!
//! ```text
//! for i, j in Parallel(128, 256):            for i, j in Parallel(128, 256): out[i, j] = f(acc[i, j])
//!     y[m + i, n + j] = f(acc[i, j])    ->   copy(out, y[m, n], variant="tma store")
//! ```

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Axis, BufferId, Combine, DType, Diagnostic, Expr, ExprId, Layout, Op, Primitive, Purpose, Region,
    Space, Stmt,
};
use wavetile_lower::Context;
use wavetile_lower::tile::boxes::Sweep;
use wavetile_lower::tile::dispatch::keep;
use wavetile_lower::tile::versioning::without_guards;

use crate::op;
use crate::operator::Columns;
use crate::operator::store::{SLOT_BYTES, TmaStore, divert, piece, pieces, slots, wait_for_reads};
use crate::operator::tma::tensor_map;
use crate::target_tags::{shared_in_use, shared_share};

/// Left free for what later passes add, such as the partial totals of reductions.
const SPARE_BYTES: u32 = 2048;

/// The box that a parallel loop's store fills, if TMA can fill it.
fn destination(cx: &mut Context, parallel: &Op, layout: &Layout, to: &Access) -> Option<Region> {
    let dtype = cx.element_type(to.buffer);
    let (columns, _) = pieces(layout, dtype)?;
    let Sweep { region, is_in_order } = Sweep::of(cx, parallel, to)?;
    let row = *cx.kernel.buffers[to.buffer].shape.last()?;
    // TMA faults on a store that starts before the tensor.
    let fits = is_in_order
        && region.start.iter().all(|&start| cx.facts(start).low >= 0)
        && region.extents.last() == Some(&layout.shape[1])
        && cx.facts(row).multiple % i128::from(128 / dtype.bits()) == 0;
    (fits && tensor_map(cx, &piece(&region, &columns), columns.bytes).is_ok()).then_some(region)
}

/// A store or an atomic addition that TMA can do.
struct Candidate {
    /// Its place in its parallel loop.
    place: usize,
    to: Region,
    value: ExprId,
    adds: bool,
}

fn candidates(cx: &mut Context, parallel: &Op) -> Vec<Candidate> {
    let Op::Parallel { layout: Some(layout), body, .. } = parallel else { return Vec::new() };
    let candidate = |(place, stmt): (usize, &Stmt)| {
        let (to, value, adds) = match &stmt.op {
            Op::Store { to, value } => (to, *value, false),
            Op::Atomic { combine: Combine::Sum, to, value, result: None } => (to, *value, true),
            _ => return None,
        };
        let dtype = cx.element_type(to.buffer);
        // Nothing else in the kernel may depend on when the store lands. A load that it needs has come before it.
        let is_source = |earlier: &&Stmt| match &earlier.op {
            Op::Load { result, from } => {
                from.indices == to.indices
                    && from.buffer == to.buffer
                    && cx.any(value, |node| *node == Expr::Var(*result))
            }
            _ => false,
        };
        let sources = body[..place].iter().filter(is_source).count();
        let suits = cx.space(to.buffer) == Space::Global
            && (dtype == DType::F32 || !adds && dtype.bits() == 16)
            && to.mask.is_none()
            && most_uses(&cx.kernel.body, to.buffer, false) == 1 + sources;
        Some(Candidate { place, to: suits.then(|| destination(cx, parallel, layout, to))??, value, adds })
    };
    body.iter().enumerate().filter_map(candidate).collect()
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
    cx.rewrite(|cx, op| {
        // A tile that lies wholly inside the loop's conditions gets a version without them.
        // In a loop, the two versions' stores to one place could pass each other.
        let is_single = |found: Candidate| repeated.iter().all(|&(buffer, _)| buffer != found.to.buffer);
        let unguarded =
            without_guards(cx, &op).filter(|(_, plain)| candidates(cx, plain).into_iter().any(is_single));
        let Some((condition, plain)) = unguarded else {
            wanted = wanted.max(hand_over(cx, op, &repeated));
            return Ok(());
        };
        let then = cx.block(|cx| wanted = wanted.max(hand_over(cx, plain, &repeated)));
        cx.emit(Op::If { condition, then, otherwise: vec![Stmt { op, span: cx.span }] });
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

/// Emits a statement, with TMA doing the stores that it can. Returns the most pieces that a warp has of any.
fn hand_over(cx: &mut Context, mut op: Op, repeated: &[(BufferId, Effect)]) -> u64 {
    let (mut copies, mut most) = (Vec::new(), 0);
    for Candidate { place, to, value, adds } in candidates(cx, &op) {
        let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op else {
            unreachable!("it has a candidate")
        };
        // A later iteration could load what is still on its way.
        if repeated.contains(&(to.buffer, Effect::Read)) {
            continue;
        }
        most = most.max(pieces(layout, cx.dtype(value)).map_or(0, |(_, own)| own.len() as u64));
        copies.push((divert(cx, vars, layout, &mut body[place], value), to, adds));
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
    most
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
