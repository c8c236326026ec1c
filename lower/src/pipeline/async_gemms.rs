//! Places the waits for asynchronous GEMMs. One that ends an iteration runs on into the next, so that the matrix
//! unit does not drain between iterations.
//!
//! ```text
//! for k in serial(n):            for k in serial(n):
//!     await(stage)                   await(stage)
//!     gemm(xs[stage], acc)    ->     gemm(xs[stage], acc)
//!     release(stage)                 mma_wait(pending=1); release(the stage before)
//!                                mma_wait(acc); release(the last stage)
//! ```

use wavetile_ir::analysis::{has_continue, has_jump};
use wavetile_ir::{
    Access, Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Primitive, Purpose, Signal, Space,
    Stmt, Token, Var, visit,
};

use super::expander::Header;
use super::rotation::rotate;
use super::wait_sinking::sink;
use crate::tile::dispatch::variant;
use crate::{Context, Remark};

/// The accumulator of an asynchronous GEMM.
pub fn accumulator(cx: &Context, op: &Op) -> Option<BufferId> {
    match op {
        Op::Tile { primitive: Primitive::Gemm(gemm), variant: Some(name) }
            if variant(cx, name).is_asynchronous() =>
        {
            Some(gemm.c.buffer)
        }
        _ => None,
    }
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, op| {
        let fragments: Vec<_> = accumulator(cx, &op).into_iter().collect();
        match op {
            Op::For { var, count, schedule, body }
                if body.iter().any(|stmt| accumulator(cx, &stmt.op).is_some())
                    && !visit::any(&body, &mut |stmt| matches!(stmt.op, Op::Sync(_))) =>
            {
                overlap(cx, Header { var, count, schedule }, body)
            }
            op => cx.emit(op),
        }
        if !fragments.is_empty() {
            cx.emit(Op::MmaWait { fragments, pending: 0 });
        }
        Ok(())
    })
}

/// Emits a loop in which each asynchronous GEMM is followed by its wait, with the best schedule that it allows.
fn overlap(cx: &mut Context, Header { var, count, schedule }: Header, mut body: Block) {
    hoist_clears(cx, var, count, &mut body);
    let mut declined = Vec::new();
    let chosen = 'chosen: {
        match rotate(cx, var, count, &body) {
            Ok(()) => break 'chosen "rotated: the last GEMM runs an iteration late, under the arithmetic",
            Err(reason) => declined.push(("rotation", reason.to_owned())),
        }
        match defer(cx, &mut body) {
            Ok(epilogue) => {
                cx.emit(Op::For { var, count, schedule, body });
                cx.emit_all(epilogue);
                declined.clear();
                break 'chosen "the last GEMMs stay in flight into the next iteration";
            }
            Err(reason) => declined.push(("a GEMM in flight", reason.to_owned())),
        }
        let body = sink(cx, body);
        cx.emit(Op::For { var, count, schedule, body });
        "each GEMM is waited for within its iteration"
    };
    cx.report.remarks.push((cx.span, Remark::Pipelining { chosen: chosen.to_owned(), declined }));
}

/// Emits the fills of accumulators that only the first iteration does, and takes them out of the loop.
fn hoist_clears(cx: &mut Context, var: Var, count: ExprId, body: &mut Block) {
    let accumulators: Vec<_> = body.iter().filter_map(|stmt| accumulator(cx, &stmt.op)).collect();
    if has_jump(body) {
        return;
    }
    let (index, dtype) = (cx.var(var), cx.dtype(count));
    let (zero, mut touched) = (cx.int(dtype, 0), Vec::new());
    let (is_first, runs) = (cx.binary(Binary::Eq, index, zero), cx.binary(Binary::Lt, zero, count));
    body.retain(|stmt| {
        let effects = visit::effects(std::slice::from_ref(stmt));
        if let Op::If { condition, then, otherwise } = &stmt.op
            && let ([Stmt { op: Op::Parallel { vars, body: fill, .. }, .. }], []) =
                (&then[..], &otherwise[..])
            && let [Stmt { op: store @ Op::Store { to, .. }, .. }] = &fill[..]
            && *condition == is_first
            && accumulators.contains(&to.buffer)
            && !touched.contains(&to.buffer)
            && !store
                .exprs()
                .into_iter()
                .any(|expr| cx.any(expr, |node| matches!(node, Expr::Var(var) if !vars.contains(var))))
        {
            cx.when(runs, |cx| cx.emit_all(then.clone()));
            return false;
        }
        touched.extend(effects.into_iter().map(|(buffer, _)| buffer));
        true
    });
}

/// If a loop's body ends in GEMMs that can stay in flight, lets them, and returns what follows the loop.
fn defer(cx: &mut Context, body: &mut Block) -> Result<Block, &'static str> {
    const NOT_LAST: &str =
        "other work follows the last GEMM, or no producer fills both of its operands together";
    let Some((Stmt { op: Op::Signal { signal: Signal::Release, token }, .. }, before)) = body.split_last()
    else {
        return Err(NOT_LAST);
    };
    let token = *token;
    let pairs = before.rchunks_exact(2).map_while(|pair| Some((accumulator(cx, &pair[0].op)?, &pair[0])));
    let (fragments, gemms): (Vec<_>, Vec<_>) = pairs.unzip();
    let rest = &before[..before.len() - 2 * gemms.len()];
    let reads_ring = |gemm: &&Stmt| {
        gemm.op.regions().take(2).all(|operand| cx.purpose(operand.buffer) == Purpose::RingStages(token.ring))
    };
    let disturbs = |stmt: &Stmt| {
        accumulator(cx, &stmt.op).is_some()
            || stmt.op.effects().iter().any(|(buffer, _)| fragments.contains(buffer))
    };
    if gemms.is_empty() || !gemms.iter().all(reads_ring) {
        return Err(NOT_LAST);
    }
    // After a `continue`, the consumers could wait for the very stage that they hold.
    if cx.kernel.shape(token.ring)[0] < 2 || has_continue(rest) {
        return Err("the loop has one stage, or a `continue`");
    }
    if visit::any(rest, &mut { disturbs }) {
        return Err("the next iteration needs the accumulator, or starts another GEMM, before this one");
    }
    let pending = gemms.len() as u32;
    let kept: Block = rest.iter().chain(gemms.into_iter().rev()).cloned().collect();
    let held = cx.kernel.allocate("held", cx.span, Space::Local, DType::I32, &[1]);
    let (held, none) = (cx.register(held, 0), cx.i32(-1));
    cx.emit(Op::Store { to: held.clone(), value: none });
    *body = cx.block(|cx| {
        cx.emit_all(kept);
        cx.emit(Op::MmaWait { fragments: Vec::new(), pending });
        release(cx, &held, token.ring);
        cx.emit(Op::Store { to: held.clone(), value: token.stage });
    });
    Ok(cx.block(|cx| {
        cx.emit(Op::MmaWait { fragments, pending: 0 });
        release(cx, &held, token.ring);
    }))
}

/// Releases the stage that `held` names, if it names one.
fn release(cx: &mut Context, held: &Access, ring: BufferId) {
    let (stage, zero) = (cx.load(held.clone(), 1), cx.i32(0));
    let any = cx.binary(Binary::Le, zero, stage);
    cx.when(any, |cx| {
        cx.emit(Op::Signal { signal: Signal::Release, token: Token { ring, stage, parity: zero } })
    });
}
