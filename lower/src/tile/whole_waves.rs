//! Rounds a workgroup up to whole waves, where that gives its GEMMs matrix instructions.
//!
//! ```text
//! threads=32                       threads=64
//! gemm(a, b, c)              ->    gemm(a, b, c)
//! y[thread] = x[thread]            y[thread % 32] = x[thread % 32] if thread < 32
//! ```
//!
//! The added threads take their share of primitives and parallel loops. Elsewhere each shadows one of the script's threads,
//! and changes nothing in memory.

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::{Binary, Block, DType, Diagnostic, Expr, ExprId, Gemm, Op, Primitive, Space, Stmt, visit};

use super::dispatch::{self, Site};
use crate::Context;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let whole = cx.kernel.threads.next_multiple_of(cx.target().architecture.wave_size);
    if whole != cx.kernel.threads && gains(cx, whole) {
        add_threads(cx, whole);
    }
    Ok(())
}

/// Gives the workgroup this many threads, unless the kernel would notice.
pub fn add_threads(cx: &mut Context, threads: u32) {
    let (own, uniformity) = (cx.kernel.threads, Uniformity::of(&cx.kernel));
    if counts_on_threads(cx, &uniformity) {
        return;
    }
    let thread = cx.thread();
    let mut body = std::mem::take(&mut cx.kernel.body);
    // A variable stands for the condition until the thread's index has been replaced.
    let (_, is_own) = cx.define("", DType::Bool);
    guard(cx, &uniformity, &mut body, is_own);
    let mut replaced = FxHashMap::from_iter([
        (thread, cx.binary_int(Binary::Mod, thread, own)),
        (is_own, cx.binary_int(Binary::Lt, thread, own)),
    ]);
    visit::walk_mut(&mut body, &mut |stmt| {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced))
    });
    cx.kernel.body = body;
    cx.kernel.threads = threads;
    cx.learn();
}

/// Whether a matrix instruction would take one of the GEMMs, with this many threads.
fn gains(cx: &mut Context, threads: u32) -> bool {
    let own = std::mem::replace(&mut cx.kernel.threads, threads);
    let (variants, site) =
        (dispatch::variants(cx), Site { stream: Err("it is not a copy"), is_forced: false });
    let gains = visit::any(&cx.kernel.body.clone(), &mut |stmt| {
        let Op::Tile { primitive: Primitive::Gemm(gemm), .. } = &stmt.op else { return false };
        // Scales can be applied before the instruction.
        let plain = Primitive::Gemm(Gemm { scales: Vec::new(), ..gemm.clone() });
        let mut fast = variants.iter().filter(|variant| variant.priority() > 0);
        fast.any(|variant| variant.accepts(cx, &plain, &site) == Some(Ok(())))
    });
    cx.kernel.threads = own;
    gains
}

/// Whether the kernel would notice other threads doing its shared work: it places tiles on threads itself, or a thread's own
/// values go into or out of that work.
fn counts_on_threads(cx: &Context, uniformity: &Uniformity) -> bool {
    let is_placed =
        cx.kernel.buffers.values().any(|data| data.space == Space::Fragment && data.layout.is_some());
    let varying: Vec<_> = uniformity.varying_buffers().collect();
    let effects = visit::effects(&cx.kernel.body);
    is_placed
        || varying.iter().any(|&buffer| cx.space(buffer) == Space::Fragment)
        || visit::any(&cx.kernel.body, &mut |stmt| match stmt.op {
            ref op if op.is_by_hand() => true,
            Op::Shuffle { width, .. } => !cx.kernel.threads.is_multiple_of(width),
            Op::Parallel { .. } | Op::Tile { .. } => {
                let (work, mut inner) = (std::slice::from_ref(stmt), Vec::new());
                visit::walk(work, &mut |stmt| inner.extend(stmt.op.defines()));
                let is_private = |node: &Expr| match node {
                    Expr::Var(var) => !inner.contains(var) && !uniformity.is_uniform(*var),
                    node => *node == Expr::Thread,
                };
                let inside = visit::effects(work);
                let count = |list: &[(_, _)], buffer| list.iter().filter(|(used, _)| *used == buffer).count();
                visit::any(work, &mut |stmt| stmt.op.exprs().into_iter().any(|expr| cx.any(expr, is_private)))
                    || inside.iter().any(|&(buffer, _)| {
                        varying.contains(&buffer) && count(&inside, buffer) < count(&effects, buffer)
                    })
            }
            _ => false,
        })
}

/// Keeps the added threads from writing memory, and out of the branches and loops that threads take in different ways.
fn guard(cx: &mut Context, uniformity: &Uniformity, block: &mut Block, is_own: ExprId) {
    for stmt in block {
        if uniformity.diverges(&cx.kernel, stmt) && !has_jump(std::slice::from_ref(stmt)) {
            let then = vec![Stmt { op: std::mem::replace(&mut stmt.op, Op::Break), span: stmt.span }];
            stmt.op = Op::If { condition: is_own, then, otherwise: Block::new() };
            continue;
        }
        match &mut stmt.op {
            Op::Store { to, .. } | Op::Atomic { to, .. }
                if matches!(cx.space(to.buffer), Space::Global | Space::Shared) =>
            {
                to.mask = Some(cx.both(is_own, to.mask));
            }
            Op::Parallel { .. } => {}
            op => op.blocks_mut().for_each(|inner| guard(cx, uniformity, inner, is_own)),
        }
    }
}
