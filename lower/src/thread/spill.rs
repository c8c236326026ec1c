//! Spilling, the last resort of [fitting](crate::fit): moves shared buffers to scratch memory until the rest fit.
//!
//! ```text
//!                                  for turn in serial(ceildiv(tiles - workgroup, 304)):
//! s[thread] = x[workgroup]    ->       s[workgroup, thread] = x[turn * 304 + workgroup]
//! ```
//!
//! The kernel becomes persistent, with a workgroup for each compute unit, so the scratch memory does not grow with the
//! grid. Barrier insertion comes later, and orders the new accesses as it does those to any tensor.

use std::collections::BTreeMap;

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Axis, Binary, Buffer, BufferId, DType, Diagnostic, Expr, Op, Parameter, Purpose, Schedule, Space, Stmt,
    SyncKind,
};

use super::allocate::{self, Lifetimes};
use super::rasterize;
use crate::Context;

/// Fewer workgroups are launched rather than take more scratch memory than this.
const SCRATCH_LIMIT: u64 = 1 << 30;
/// Each workgroup's part of a buffer starts on a cache line.
const LINE_BYTES: u64 = 128;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !cx.config.plan.spills {
        return Ok(());
    }
    let (spilled, staying) = choose(cx);
    if spilled.is_empty() {
        return Ok(());
    }
    // Nothing is carried from one tile to the next, which the loop over them would hide from the allocator.
    for (buffer, bytes) in allocate::place(cx, &staying) {
        cx.kernel.buffers[buffer].address = u32::try_from(*bytes.start()).ok();
    }
    let total: u64 = spilled.values().sum();
    let workgroups = (SCRATCH_LIMIT / total).clamp(1, cx.target().compute_units().into()) as u32;
    say_so(cx, &spilled);
    for (&buffer, &bytes) in &spilled {
        let Buffer { name, span, dtype, .. } = cx.kernel.buffers[buffer].clone();
        let shape = vec![cx.i32(workgroups), cx.i32(bytes * 8 / u64::from(dtype.bits()))];
        cx.kernel.buffers[buffer] =
            Buffer { purpose: Purpose::Spilled, ..Buffer::new(&name, span, Space::Global, dtype, shape) };
        cx.kernel.parameters.push(Parameter::Tensor(buffer));
    }
    cx.span = cx.kernel.span;
    loop_over_tiles(cx, workgroups);
    cx.learn();

    let slot = cx.intern(Expr::Workgroup(0), DType::I32);
    // This changes nothing, but spares each access a mask.
    let slot = cx.binary_int(Binary::Min, slot, workgroups - 1);
    let mut body = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut body, &mut |stmt| {
        for access in stmt.op.accesses_mut().filter(|access| spilled.contains_key(&access.buffer)) {
            // This masks it by its bounds too. A read past a shared tile is harmless, so earlier passes allow some.
            let mask = access.mask.unwrap_or(cx.bool(true));
            *access = cx.flatten(access.buffer, &[slot, access.indices[0]], mask);
        }
        match &mut stmt.op {
            Op::Barrier { global } => *global = true,
            // One guard in global memory has the step order all of that.
            Op::Sync(step) if step.kind.orders_threads() || step.kind == SyncKind::RoleBarrier => {
                step.guards.extend(spilled.keys().next().map(|&buffer| (buffer, Effect::Read)))
            }
            // The schedules that come later count on the operands being in shared memory.
            Op::For { schedule, .. } => *schedule = Schedule::Serial,
            _ => {}
        }
    });
    cx.kernel.body = body;
    Ok(())
}

/// The buffers to spill, each with the bytes that a workgroup needs for it, and the lifetimes of the rest. Those that are
/// used least for their size go first.
fn choose(cx: &Context) -> (BTreeMap<BufferId, u64>, Lifetimes) {
    let mut uses = BTreeMap::new();
    count_uses(&cx.kernel.body, 1.0, &mut uses);
    uses.iter_mut()
        .filter(|(buffer, _)| cx.purpose(**buffer) == Purpose::NamedBarriers)
        .for_each(|(_, count)| *count = f64::INFINITY);
    let available = u64::from(cx.target().architecture.shared_bytes);
    let (mut lifetimes, mut spilled) = (Lifetimes::of(cx, Space::Shared), BTreeMap::new());
    // A buffer that is too large by itself must go whatever else does.
    let cost = |buffer: &BufferId| {
        if cx.bytes(*buffer) > available { 0.0 } else { uses[buffer] / cx.bytes(*buffer).max(1) as f64 }
    };
    while allocate::extent(&allocate::place(cx, &lifetimes)) > available {
        let cheapest = |buffers: Vec<BufferId>| {
            let movable = buffers.into_iter().filter(|buffer| uses[buffer].is_finite());
            movable.min_by(|a, b| cost(a).total_cmp(&cost(b)))
        };
        let fullest = lifetimes.fullest(|buffer| cx.bytes(buffer));
        let Some(buffer) = cheapest(fullest).or_else(|| cheapest(lifetimes.of.keys().copied().collect()))
        else {
            break;
        };
        lifetimes.of.remove(&buffer);
        let element = u64::from(cx.element_type(buffer).bits().div_ceil(8));
        let bytes = u64::from(cx.layout(buffer).span(Axis::Address)) * element;
        spilled.insert(buffer, bytes.next_multiple_of(LINE_BYTES));
    }
    (spilled, lifetimes)
}

/// How often each buffer is accessed, roughly. For one that an instruction reaches by its address, that is infinite.
fn count_uses(block: &[Stmt], weight: f64, uses: &mut BTreeMap<BufferId, f64>) {
    for Stmt { op, .. } in block {
        let own = if op.accesses().next().is_some() { weight } else { f64::INFINITY };
        for (buffer, _) in op.effects() {
            let is_guard = matches!(op, Op::Sync(step) if step.barriers != Some(buffer));
            *uses.entry(buffer).or_default() += if is_guard { 0.0 } else { own };
        }
        let is_loop = matches!(op, Op::For { .. } | Op::Loop { .. });
        let inner = if is_loop { (weight * 16.0).min(1e9) } else { weight };
        op.blocks().for_each(|block| count_uses(block, inner, uses));
    }
}

/// Has at most this many workgroups take the grid's tiles in turn, in the grid's order.
fn loop_over_tiles(cx: &mut Context, workgroups: u32) {
    let grid = cx.kernel.grid;
    let lasts = grid.map(|count| (cx.facts(count).high - 1).clamp(0, i32::MAX.into()));
    cx.kernel.grid = rasterize::launched(cx, grid, workgroups);
    // Nothing is launched unless the extents are positive, and their product fits.
    let [columns, rows, layers] = grid.map(|count| cx.cast(count, DType::U32));
    let plane = cx.binary(Binary::Mul, columns, rows);
    let total = cx.binary(Binary::Mul, plane, layers);
    let own = cx.intern(Expr::Workgroup(0), DType::I32);
    let own = cx.cast(own, DType::U32);
    let left = cx.binary(Binary::Sub, total, own);
    let left = cx.binary_int(Binary::Add, left, workgroups - 1);
    let turns = cx.binary_int(Binary::Div, left, workgroups);
    let turns = cx.cast(turns, DType::I32);
    let once = std::mem::take(&mut cx.kernel.body);
    cx.kernel.body = cx.block(|cx| {
        cx.serial(turns, |cx, turn| {
            let turn = cx.cast(turn, DType::U32);
            let tile = cx.add_scaled(own, turn, workgroups);
            let above = cx.binary(Binary::Div, tile, columns);
            let mut indices = [
                cx.binary(Binary::Mod, tile, columns),
                cx.binary(Binary::Mod, above, rows),
                cx.binary(Binary::Div, above, rows),
            ];
            // Later passes prove things from the ranges that the workgroup's own indices had.
            for (index, last) in indices.iter_mut().zip(lasts) {
                let computed = rasterize::computed_here(cx, *index);
                *index = cx.binary_int(Binary::Min, computed, last);
            }
            let moved = rasterize::moved(cx, once, &indices);
            let has_steps = visit::any(&moved, &mut |stmt| matches!(stmt.op, Op::Sync(_) | Op::Role { .. }));
            cx.emit_all(moved);
            // The next turn starts the script's barriers afresh.
            if has_steps {
                cx.emit(Op::Barrier { global: true });
            }
        });
    });
}

fn say_so(cx: &mut Context, spilled: &BTreeMap<BufferId, u64>) {
    let message = format!(
        "this kernel keeps {} bytes of its tiles in global memory, which is slow, since {} has {} bytes of shared memory",
        allocate::grouped(spilled.values().sum()),
        cx.target(),
        allocate::grouped(cx.target().architecture.shared_bytes.into())
    );
    let mut note = Diagnostic::new(cx.kernel.span, message).help("use smaller tiles");
    for (&buffer, &bytes) in spilled {
        let data = &cx.kernel.buffers[buffer];
        note = note.label(data.span, format!("{} bytes for `{}`", allocate::grouped(bytes), data.name));
    }
    cx.report.notes.push(note);
}
