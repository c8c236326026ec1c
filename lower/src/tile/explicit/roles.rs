//! Warp specialization by hand: lowers each role as the kernel of a workgroup that small, as is done for scopes.
//!
//! ```text
//! role threads 128..256:                 role threads 128..256:
//!     copy(x[k], xs)              ->         the thread IR of a kernel of 128 threads, with thread - 128 for its thread
//!     gemm(xs, ws, acc)                      and barriers for only those
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::synchronization::{are_apart, includes};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, BufferId, DType, Diagnostic, Op, Primitive, Space, Stmt, SyncKind};

use super::scope::{Part, Small};
use super::{outlined_call, substitute};
use crate::thread::synchronization::step;
use crate::thread::{barriers, wave_padding};
use crate::{Config, Context};

/// The kernel's roles, each before those that hold it.
fn roles(cx: &Context) -> Vec<Range<u32>> {
    let mut all = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Role { threads, .. } = &stmt.op {
            all.push(threads.clone());
        }
    });
    all.sort_by_key(|threads| (threads.len(), threads.start));
    all.dedup();
    all
}

/// Registers are shared out among all the threads, so a role counts as one of this many workgroups.
fn residency(cx: &Context, threads: &Range<u32>) -> Option<u32> {
    Some(cx.kernel.residency.unwrap_or(1).saturating_mul(cx.kernel.threads.div_ceil(threads.len() as u32)))
}

/// Gives each operand of a GEMM the layout that its instruction needs, before any role fills it in another.
pub fn place_operands(cx: &mut Context) {
    fn keep_gemms(block: &mut Block, here: &Range<u32>, wanted: &Range<u32>) {
        block.retain(|stmt| match &stmt.op {
            Op::Tile { primitive, .. } => matches!(primitive, Primitive::Gemm(_)) && here == wanted,
            op => !matches!(op, Op::Scope { .. }),
        });
        for stmt in block {
            let inner = if let Op::Role { threads, .. } = &stmt.op { threads.clone() } else { here.clone() };
            stmt.op.blocks_mut().for_each(|block| keep_gemms(block, &inner, wanted));
        }
    }
    let all = 0..cx.kernel.threads;
    for threads in roles(cx).into_iter().chain([all.clone()]) {
        let mut kernel = cx.kernel.clone();
        keep_gemms(&mut kernel.body, &all, &threads);
        if !visit::any(&kernel.body, &mut |stmt| matches!(stmt.op, Op::Tile { .. })) {
            continue;
        }
        (kernel.threads, kernel.residency) = (threads.len() as u32, residency(cx, &threads));
        let mut trial =
            Context::new(kernel, Config { is_scope: true, first_thread: threads.start, ..cx.config });
        // What is refused here is refused again when it is lowered.
        _ = crate::tile::dispatch::run(&mut trial);
        for (id, data) in &mut cx.kernel.buffers {
            let tried = &trial.kernel.buffers[id];
            if data.space == Space::Shared && tried.pinned.is_some() {
                (data.layout, data.settled, data.pinned) =
                    (tried.layout.clone(), tried.layout.clone(), tried.pinned);
            }
        }
    }
}

/// Refuses the scopes whose barriers a role could not give them.
pub fn check_scopes(cx: &Context) -> Result<(), Diagnostic> {
    let (wave, mut outcome) = (cx.target().architecture.wave_size, Ok(()));
    visit::walk(&cx.kernel.body, &mut |stmt| {
        let Op::Role { threads: role, body } = &stmt.op else { return };
        visit::walk(body, &mut |inner| {
            if let Op::Scope { threads, .. } = inner.op
                && ![wave, role.start, role.end].iter().all(|count| count.is_multiple_of(threads))
            {
                let message =
                    format!("in a role, a scope must divide both the role and a wave of {wave} threads");
                outcome = Err(Diagnostic::new(inner.span, message)
                    .label(stmt.span, "the role")
                    .help("give each group a branch of its own"));
            }
        });
    });
    outcome
}

/// Lowers the roles, and keeps the memory of what they use, and of the other `concurrent` buffers, from being reused.
pub fn run(cx: &mut Context, mut concurrent: BTreeSet<BufferId>) -> Result<(), Diagnostic> {
    let padded = wave_padding::padded_threads(cx);
    for threads in roles(cx) {
        lower(cx, &threads, padded.iter().any(|&at| threads.start < at && at < threads.end))?;
    }
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Role { body, .. } = &stmt.op {
            concurrent.extend(visit::effects(body).into_iter().map(|(buffer, _)| buffer));
        }
    });
    concurrent.extend(crate::thread::synchronization::reserve_named_barriers(cx));
    concurrent.retain(|&buffer| cx.space(buffer) == Space::Shared);
    let (uniformity, mut body) = (Uniformity::of(&cx.kernel), std::mem::take(&mut cx.kernel.body));
    leave_waits_alone(cx, &uniformity, &mut body);
    if !concurrent.is_empty() {
        let guards = concurrent.into_iter().map(|buffer| (buffer, Effect::Read));
        let reserves = Stmt { op: step(SyncKind::Reserves, guards), span: cx.kernel.span };
        body.insert(0, reserves.clone());
        body.push(reserves);
    }
    cx.kernel.body = body;
    cx.learn();
    Ok(())
}

/// Keeps barriers out of each other branch on the thread in which threads wait for each other by hand.
fn leave_waits_alone(cx: &Context, uniformity: &Uniformity, block: &mut [Stmt]) {
    let blocks = |stmt: &Stmt| stmt.op.sync_kind().is_some_and(SyncKind::blocks);
    super::invoke::leave_roles_alone(cx, uniformity, &blocks, block);
}

/// The kernel as the threads of one role run it.
fn project(block: &mut Block, role: &Range<u32>) {
    block.retain(|stmt| !matches!(&stmt.op, Op::Role { threads, .. } if are_apart(threads, role)));
    for stmt in block {
        stmt.op.blocks_mut().for_each(|inner| project(inner, role));
        if let Op::Role { threads, body } = &mut stmt.op
            && includes(threads, role)
        {
            stmt.op = Op::NoBarrier { body: std::mem::take(body) };
        }
    }
}

/// Replaces the body of each of a role's statements with a call.
fn lower(cx: &mut Context, role: &Range<u32>, is_padded: bool) -> Result<(), Diagnostic> {
    let (count, thread) = (role.len() as u32, cx.thread());
    let absolute =
        if count == 1 { cx.i32(role.start) } else { cx.binary_int(Binary::Add, thread, role.start) };
    let mut replaced = FxHashMap::from_iter([(thread, absolute)]);
    for id in cx.ids() {
        if let Some(size) = cx.group_size(id).filter(|size| role.start / size == (role.end - 1) / size) {
            replaced.insert(id, cx.i32(role.start / size));
        }
    }
    let mut whole = cx.kernel.body.clone();
    substitute(cx, &mut whole, replaced);
    let (mut bodies, mut repeats) = (Vec::new(), false);
    let is_own = |stmt: &Stmt| matches!(&stmt.op, Op::Role { threads, .. } if threads == role);
    visit::walk(&whole, &mut |stmt| match &stmt.op {
        Op::Role { body, .. } if is_own(stmt) => bodies.push((body.clone(), stmt.span)),
        Op::For { body, .. } | Op::Loop { body } => repeats |= visit::any(body, &mut { is_own }),
        _ => {}
    });
    project(&mut whole, role);
    let own: FxHashSet<_> =
        bodies.iter().flat_map(|(body, _)| visit::effects(body)).map(|(id, _)| id).collect();
    let owns = |id, data: &wavetile_ir::Buffer| own.contains(&id) && data.group.is_none();
    let (_, turns) = cx.define("", DType::I32);
    let part = Part { threads: count, group: turns, groups: u32::MAX >> 1, shares_tiles: true, owns: &owns };
    let mut small = Small::new(cx, &part, whole, bodies);
    small.cx.config.first_thread = role.start;
    (small.cx.kernel.residency, small.cx.kernel.execution.pads_waves) = (residency(cx, role), is_padded);
    let (uniformity, mut body) =
        (Uniformity::of(&small.cx.kernel), std::mem::take(&mut small.cx.kernel.body));
    leave_waits_alone(&small.cx, &uniformity, &mut body);
    small.cx.kernel.body = body;
    let mut bodies = small.expand()?;
    barriers::between(&mut small.cx, &mut bodies, repeats);
    small.cx.kernel.execution.pads_waves = cx.kernel.execution.pads_waves;
    small.give_back(cx, &part, &bodies);

    let (mut bodies, written) = (bodies.into_iter(), visit::changed(&cx.kernel.body));
    let mut tensors: Vec<_> = written
        .into_iter()
        .filter(|&id| cx.space(id) == Space::Global)
        .map(|id| (id, Effect::Read))
        .collect();
    tensors.sort();
    // The remainder changes nothing, but shows that the index is not negative.
    let from_start = if role.start.is_multiple_of(count) {
        thread
    } else {
        cx.binary_int(Binary::Sub, thread, role.start)
    };
    let relative = cx.binary_int(Binary::Mod, from_start, count);
    cx.rewrite(|cx, op| {
        if !matches!(&op, Op::Role { threads, .. } if threads == role) {
            cx.emit(op);
            return Ok(());
        }
        let mut body = bodies.next().expect("one for each statement");
        substitute(cx, &mut body, FxHashMap::from_iter([(thread, relative)]));
        visit::walk_mut(&mut body, &mut |stmt| {
            if let Op::Barrier { global } = stmt.op {
                stmt.op = step(SyncKind::RoleBarrier, tensors.iter().copied().filter(|_| global));
            }
        });
        // An empty parallel loop has the next pass check that every thread gets here.
        if visit::any(&body, &mut |stmt| stmt.op.sync_kind() == Some(SyncKind::RoleBarrier)) && count > 1 {
            cx.parallel(&[0], None, |_, _| {});
        }
        let effects = visit::effects(&body);
        let call =
            outlined_call(cx, vec![Stmt { op: Op::NoBarrier { body }, span: cx.span }], &effects, Vec::new());
        cx.emit(Op::Role { threads: role.clone(), body: vec![Stmt { op: call, span: cx.span }] });
        Ok(())
    })?;
    cx.learn();
    Ok(())
}
