//! Gives each role waves of its own. A wave runs one side of a branch at a time, so where a wave is two warps, one that
//! waits for the other would wait for ever. Idle lanes are put between them.
//!
//! ```text
//! threads=96                            threads=128, of which 32..64 do nothing
//! role threads 0..32: produce     ->    if thread < 32: produce
//! role threads 32..96: consume          if thread >= 64: consume
//! ```

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use wavetile_ir::synchronization::WARP;
use wavetile_ir::{Binary, Diagnostic, Op, Space, SyncKind, visit};

use crate::Context;

/// Decides whether the kernel's waves are padded.
pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    let (wave, all, mut cause) = (cx.target().architecture.wave_size, cx.kernel.threads, None);
    visit::walk(&cx.kernel.body, &mut |stmt| {
        let Op::Role { threads, body } = &stmt.op else { return };
        let waits = visit::any(body, &mut |inner| inner.op.sync_kind().is_some_and(SyncKind::blocks));
        let [starts_inside, ends_inside] =
            [threads.start, threads.end].map(|at| at < all && !at.is_multiple_of(wave));
        let count = threads.len() as u32;
        if count >= WARP && waits && (starts_inside || ends_inside) || count > WARP && starts_inside {
            cause.get_or_insert(stmt.span);
        }
    });
    let Some(span) = cause else { return Ok(()) };
    cx.kernel.execution.pads_waves = true;
    let counts_on_waves =
        cx.kernel.buffers.values().any(|data| data.space == Space::Fragment && data.layout.is_some())
            || visit::any(&cx.kernel.body, &mut |stmt| match stmt.op {
                Op::Scope { threads, .. } => !WARP.is_multiple_of(threads),
                ref op => matches!(op, Op::Invoke(_)),
            });
    let (needed, most) = (all + WARP * padded_threads(cx).len() as u32, cx.target().architecture.max_threads);
    let why = match () {
        _ if counts_on_waves => "which its scopes, layouts or instructions do not allow".to_owned(),
        _ if needed > most => format!("which makes {needed} threads, of at most {most}"),
        _ => return Ok(()),
    };
    Err(Diagnostic::new(
        span,
        format!(
            "this role shares a wave of {wave} with other threads, so the kernel needs idle lanes, {why}"
        ),
    )
    .help(format!("start and end the roles at multiples of {wave} threads")))
}

/// The threads that have a warp of idle lanes before them.
pub fn padded_threads(cx: &Context) -> Vec<u32> {
    let (mut edges, mut padded) = (BTreeSet::new(), Vec::new());
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Role { threads, .. } if cx.kernel.execution.pads_waves && threads.len() as u32 >= WARP => {
            edges.extend([threads.start, threads.end])
        }
        _ => {}
    });
    for edge in edges.into_iter().filter(|&edge| edge < cx.kernel.threads) {
        if !(edge + WARP * padded.len() as u32).is_multiple_of(cx.target().architecture.wave_size) {
            padded.push(edge);
        }
    }
    padded
}

/// Puts idle lanes before these threads.
pub fn apply(cx: &mut Context, padded: &[u32]) {
    let lane = cx.thread();
    let (mut thread, mut works) = (lane, cx.bool(true));
    for (count, &edge) in (0..).zip(padded) {
        let first_idle = edge + WARP * count;
        let before = cx.binary_int(Binary::Lt, lane, first_idle);
        let (after, moved) =
            (cx.i32(first_idle + WARP), cx.binary_int(Binary::Sub, lane, WARP * (count + 1)));
        let after = cx.binary(Binary::Le, after, lane);
        let outside = cx.binary(Binary::Or, before, after);
        (thread, works) = (cx.select(before, thread, moved), cx.binary(Binary::And, works, outside));
    }
    let mut replaced = FxHashMap::from_iter([(lane, thread)]);
    let mut body = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut body, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced))
    });
    cx.kernel.body = cx.block(|cx| cx.when(works, |cx| cx.emit_all(body)));
    cx.kernel.threads += WARP * padded.len() as u32;
}
