//! Turns tile IR into thread IR: each thread's own iterations written out, with flat addresses, masks at the
//! edges, and neighbouring accesses joined into vectors.
//!
//! ```text
//! for i, j in Parallel(8, 64):          v = x[m * 512 + thread * 4 : +4] if thread // 16 < M - m * 8
//!     f[i, j] = x[m * 8 + i, j]    ->   f[0 : +4] = v
//! ```

mod address;
mod iterations;
mod join;
pub(crate) mod packed;
mod vector;

pub(crate) use iterations::distribute;
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::{Axis, Block, Diagnostic, Op, Space, Stmt};

use super::converge;
use crate::Context;
use crate::tile::dispatch;

#[derive(Clone, Copy)]
struct Expander<'a> {
    uniformity: &'a Uniformity,
    /// Whether only some threads may be here, or no barrier may be.
    is_apart: bool,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    crate::explain::note_fragments(cx);
    cx.learn();
    let expander = Expander { uniformity: &Uniformity::of(&cx.kernel), is_apart: false };
    let body = expander.block(cx, cx.kernel.body.clone());
    cx.kernel.body = std::mem::take(&mut cx.prologue).into_iter().chain(body).collect();
    join::run(cx);
    for buffer in cx.kernel.buffers.keys() {
        let count = match cx.space(buffer) {
            Space::Fragment => cx.layout(buffer).span(Axis::Register),
            Space::Local => cx.kernel.shape(buffer).iter().product(),
            Space::Global | Space::Shared => continue,
        };
        let shape = vec![cx.i32(count)];
        let data = &mut cx.kernel.buffers[buffer];
        (data.space, data.shape, data.layout) = (Space::Local, shape, None);
    }
    Ok(())
}

impl Expander<'_> {
    fn block(&self, cx: &mut Context, block: Block) -> Block {
        cx.block(|cx| block.into_iter().for_each(|stmt| self.statement(cx, stmt)))
    }

    fn statement(&self, cx: &mut Context, stmt: Stmt) {
        cx.span = stmt.span;
        let parts = !self.is_apart && self.uniformity.diverges(&cx.kernel, &stmt);
        let is_parallel = matches!(stmt.op, Op::Parallel { .. });
        let is_apart = self.is_apart || parts || matches!(stmt.op, Op::NoBarrier { .. });
        let within = Expander { is_apart, ..*self };
        let body = cx.block(|cx| match stmt.op {
            Op::Parallel { vars, layout, body, .. } => {
                distribute(cx, &vars, &layout.expect("every loop has a layout by now"), &body);
            }
            Op::Tile { primitive, variant } => {
                dispatch::variant(cx, &variant.expect("dispatch chose one")).expand(cx, &primitive);
            }
            op @ Op::AsyncCopy { .. } => cx.emit(op),
            mut op => {
                op.exprs_mut(|expr| *expr = cx.simplify(*expr));
                for access in op.accesses_mut() {
                    let mask = access.mask.unwrap_or(cx.bool(true));
                    *access = cx.flatten(access.buffer, &access.indices, mask);
                }
                for inner in op.blocks_mut() {
                    *inner = within.block(cx, std::mem::take(inner));
                }
                cx.emit(op);
            }
        });
        match (parts, is_parallel) {
            (true, _) => converge::order(cx, self.uniformity, body),
            (_, true) => cx.emit(Op::NoBarrier { body }),
            _ => cx.emit_all(body),
        }
    }
}
