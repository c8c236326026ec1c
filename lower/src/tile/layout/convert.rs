//! Layout conversion, where a parallel loop needs elements of a fragment that its threads do not hold. It takes the
//! first of these that applies:
//!
//! | way | when |
//! |---|---|
//! | [computing the value again](super::recompute) | the fragment is a short function of its indices |
//! | [lane shuffles](super::shuffle) | every element is in the wave that needs it, and they cost less than shared memory |
//! | shared memory [in pieces](super::pieces) | the [plan](crate::Plan::scratch_bytes) has no room for all of the fragment |
//! | shared memory | always |
//!
//! ```text
//!                                   for i, j in Parallel(64, 64): moved[i, j] = a[i, j]
//! for i, j in Parallel(64, 64):  -> for i, j in Parallel(64, 64): b[i, j] = c[i, j] + moved[j, i]
//!     b[i, j] = c[i, j] + a[j, i]
//! ```

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Axis, Block, BufferId, DType, Diagnostic, Layout, Op, Purpose, Space, Stmt};

use super::nest::{Nest, element, fragment, over, transfer};
use super::{Pattern, Shuffles, natural, pieces};
use crate::{Context, Plan};

/// Rough costs in a thread, where reading a word of shared memory is 2.
const SHUFFLE_COST: u32 = 4;
const SELECT_COST: u32 = 1;
const READ_COST: u32 = 2;
const WRITE_COST: u32 = 4;
const BARRIERS_COST: u32 = 64;

/// Whether threads that repeat an iteration could disagree: it reads memory that the first of them writes.
fn depends_on_first(cx: &Context, body: &[Stmt], moved: &[BufferId]) -> bool {
    let effects = visit::effects(body);
    let is_updated = |&(buffer, effect): &(BufferId, Effect)| {
        let in_memory = matches!(cx.space(buffer), Space::Global | Space::Shared) || moved.contains(&buffer);
        effect != Effect::Read && in_memory && effects.contains(&(buffer, Effect::Read))
    };
    effects.iter().any(is_updated)
        || visit::any(body, &mut |stmt| matches!(stmt.op, Op::Atomic { result: Some(_), .. }))
}

/// Gives a loop a layout with no replicas, if its replicas would have to run and could disagree.
pub fn settle_replicas(cx: &mut Context, op: &mut Op) {
    let Some(nest) = Nest::of(op).filter(|nest| !nest.layout.replicas.is_empty()) else { return };
    let moved: Vec<_> = nest.out_of_reach(cx).into_iter().map(|(access, _)| access.buffer).collect();
    // A conversion in pieces keeps what the loop writes in registers until it has ended.
    let is_short = cx.config.plan.scratch_bytes < Plan::FASTEST.scratch_bytes;
    let keeps_registers =
        visit::effects(nest.body).into_iter().any(|(buffer, effect)| match cx.space(buffer) {
            _ if moved.contains(&buffer) => is_short && effect != Effect::Read,
            space => effect == Effect::Write && matches!(space, Space::Fragment | Space::Local),
        });
    if keeps_registers && depends_on_first(cx, nest.body, &moved) {
        let plain = natural::of_loop(cx, op);
        *Nest::of(op).expect("it is a parallel loop").layout = plain;
    }
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, op| {
        resolve(cx, op);
        Ok(())
    })
}

/// Emits a statement, between the conversions that it needs.
pub fn resolve(cx: &mut Context, mut op: Op) {
    let mut after = Block::new();
    if let Some(mut nest) = Nest::of(&mut op) {
        let missed = nest.out_of_reach(cx);
        let mut moved = Vec::new();
        for (access, _) in &missed {
            moved.extend((!moved.contains(&access.buffer)).then_some(access.buffer));
        }
        for &buffer in &moved {
            let others: Vec<_> = moved.iter().copied().filter(|&other| other != buffer).collect();
            let may_write_registers =
                nest.layout.replicas.is_empty() || !depends_on_first(cx, nest.body, &others);
            let is_written =
                nest.accesses(cx).iter().any(|(own, effect)| own.buffer == buffer && *effect != Effect::Read);
            let missed: Vec<_> =
                missed.iter().map(|(access, _)| access).filter(|own| own.buffer == buffer).collect();
            let mut converted = None;
            if !is_written {
                converted = shuffle_reads(cx, &mut nest, &missed);
            } else if may_write_registers {
                converted = shuffle_stand_in(cx, &mut nest, missed[0]);
            }
            if converted.is_none() && (!is_written || may_write_registers) {
                converted = pieces::convert(cx, &mut nest, buffer);
            }
            after.extend(converted.unwrap_or_else(|| through_shared(cx, &mut nest, buffer)));
        }
    }
    cx.emit(op);
    cx.emit_all(after);
}

/// Whether these shuffles cost less than shared memory, where `registers` of the fragment are written and read again.
fn are_cheaper(cx: &Context, all: &[Shuffles], buffer: BufferId, [written, read]: [u32; 2]) -> bool {
    let bits = cx.element_type(buffer).bits();
    let cost = |each: &Shuffles| (each.count * SHUFFLE_COST + each.selects * SELECT_COST) * bits.div_ceil(32);
    let shared = (written * WRITE_COST + read * READ_COST) * bits / 32 + BARRIERS_COST;
    all.iter().map(cost).sum::<u32>() <= shared
}

/// Shuffles what each of these reads needs into a fragment of the loop's own layout, in a loop that all threads run.
fn shuffle_reads(cx: &mut Context, nest: &mut Nest, reads: &[&Access]) -> Option<Block> {
    let buffer = reads[0].buffer;
    let (layout, data) = (cx.layout(buffer).clone(), cx.kernel.buffers[buffer].clone());
    let registers = [layout.span(Axis::Register), nest.layout.span(Axis::Register) * reads.len() as u32];
    let (mut patterns, mut shuffles) = (Vec::new(), Vec::new());
    for read in reads {
        let pattern = Pattern::of(cx, nest.vars, read)?;
        shuffles.push(Shuffles::of(cx, &pattern, nest.layout, &layout)?);
        patterns.push(pattern);
        are_cheaper(cx, &shuffles, buffer, registers).then_some(())?;
    }
    for (read, pattern) in reads.iter().zip(patterns) {
        let slot = nest.slot(cx, &format!("{}, shuffled", data.name), data.dtype);
        nest.again(cx, |cx| transfer(cx, element(buffer, &pattern.indices), slot.clone()));
        visit::walk_mut(nest.body, &mut |stmt| {
            for access in
                stmt.op.accesses_mut().filter(|own| own.buffer == buffer && own.indices == read.indices)
            {
                *access = Access { mask: access.mask, ..slot.clone() };
            }
        });
    }
    Some(Block::new())
}

/// Has the loop work on a copy of the fragment in the layout that suits this access, with shuffles there and back.
fn shuffle_stand_in(cx: &mut Context, nest: &mut Nest, access: &Access) -> Option<Block> {
    let buffer = access.buffer;
    let (layout, data) = (cx.layout(buffer).clone(), cx.kernel.buffers[buffer].clone());
    let moves = Pattern::of(cx, nest.vars, access)?.moves(&nest.layout.shape)?;
    let suited = nest.layout.compose(&moves, &layout.shape)?;
    let registers = layout.span(Axis::Register) + suited.span(Axis::Register);
    let mut accesses = nest.accesses(cx).into_iter().filter(|(own, _)| own.buffer == buffer);
    if registers > 3 * layout.span(Axis::Register) || !accesses.all(|own| nest.reaches(cx, &own, &suited)) {
        return None;
    }
    let (vars, indices): (Vec<_>, Vec<_>) = layout.shape.iter().map(|_| cx.define("", DType::I32)).unzip();
    let same = Pattern::new(cx, &vars, &indices)?;
    let needs_old = needs_old(cx, nest, buffer);
    for [from, to] in [[&suited, &layout], [&layout, &suited]].into_iter().take(1 + usize::from(needs_old)) {
        let registers = [from, to].map(|layout| layout.span(Axis::Register));
        are_cheaper(cx, &[Shuffles::of(cx, &same, to, from)?], buffer, registers).then_some(())?;
    }
    let stand_in = fragment(cx, &format!("{}, shuffled", data.name), data.dtype, &suited);
    Some(replace(cx, nest, [buffer, stand_in], &suited))
}

fn through_shared(cx: &mut Context, nest: &mut Nest, buffer: BufferId) -> Block {
    let layout = cx.layout(buffer).clone();
    let shared = scratch(cx, buffer, &layout.shape);
    replace(cx, nest, [buffer, shared], &layout)
}

/// Shared memory through which a fragment's elements reach other threads.
pub fn scratch(cx: &mut Context, fragment: BufferId, shape: &[u32]) -> BufferId {
    let data = cx.kernel.buffers[fragment].clone();
    let shared =
        cx.temporary(&format!("{}, changing layout", data.name), Space::Shared, data.dtype, shape).buffer;
    cx.kernel.buffers[shared].purpose = Purpose::Conversion(fragment);
    cx.kernel.buffers[shared].layout = Some(Layout::row_major(shape, Axis::Address));
    shared
}

/// Whether a fragment's contents before the loop matter, to it or after it.
fn needs_old(cx: &mut Context, nest: &Nest, buffer: BufferId) -> bool {
    let shape = cx.kernel.shape(buffer);
    let is_overwritten = nest.body.iter().any(|stmt| match &stmt.op {
        Op::Store { to, .. } if to.buffer == buffer && to.mask.is_none() => Pattern::of(cx, nest.vars, to)
            .is_some_and(|pattern| pattern.whole(&nest.layout.shape, &shape).is_some()),
        _ => false,
    });
    !is_overwritten || visit::effects(nest.body).contains(&(buffer, Effect::Read))
}

/// Has the loop use another buffer for a fragment. Emits the copy to it, in `layout`, and returns the copy back.
fn replace(cx: &mut Context, nest: &mut Nest, [buffer, stand_in]: [BufferId; 2], layout: &Layout) -> Block {
    if needs_old(cx, nest, buffer) {
        over(cx, layout, |cx, at| transfer(cx, element(buffer, at), element(stand_in, at)));
    }
    let mut is_written = false;
    visit::walk_mut(nest.body, &mut |stmt| {
        let writes = !matches!(stmt.op, Op::Load { .. });
        for access in stmt.op.accesses_mut().filter(|access| access.buffer == buffer) {
            access.buffer = stand_in;
            is_written |= writes;
        }
    });
    cx.block(|cx| {
        if is_written {
            let layout = cx.layout(buffer).clone();
            over(cx, &layout, |cx, at| transfer(cx, element(stand_in, at), element(buffer, at)));
        }
    })
}
