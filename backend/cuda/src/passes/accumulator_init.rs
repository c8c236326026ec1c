//! Has a `wgmma` overwrite an accumulator that is known to be zero, which spares clearing it.
//!
//! ```text
//! acc = 0; acc = settle(acc); acc = wgmma(acc, a, b, adds=true)   ->   acc = wgmma(unset, a, b, adds=false)
//! ```
//!
//! It works on thread IR, since a mask that starts a sum becomes zeros only once its loop has been split.

use rustc_hash::FxHashSet;
use wavetile_ir::{Access, BufferId, Call, DType, Expr, ExprId, Intrinsic, Op, Space, Stmt, visit};
use wavetile_lower::Context;

use crate::op;

/// What is known along one straight run of statements.
#[derive(Default)]
struct Known {
    /// Registers of arrays, and values, that are zero.
    registers: FxHashSet<(BufferId, i128)>,
    values: FxHashSet<ExprId>,
    /// Values that stand for zeros, but were never set.
    unset: FxHashSet<ExprId>,
}

pub fn run(cx: &mut Context) {
    let mut body = std::mem::take(&mut cx.kernel.body);
    if visit::any(&body, &mut |stmt| op::is_call(stmt, &op::WGMMA_COMMIT)) {
        Known::default().block(cx, &mut body);
    }
    cx.kernel.body = body;
}

fn is_wgmma(stmt: &Stmt) -> bool {
    matches!(&stmt.op, Op::Call(call) if op::text(call).starts_with("wgmma.mma_async"))
}

impl Known {
    fn is_zero(&self, cx: &Context, value: ExprId) -> bool {
        match &cx[value] {
            Expr::Vector(items) => items.iter().all(|&item| self.is_zero(cx, item)),
            node => *node == Expr::Const(0) || self.values.contains(&value),
        }
    }

    fn holds_zero(&self, cx: &Context, access: &Access) -> bool {
        cx.as_int(access.indices[0]).is_some_and(|at| self.registers.contains(&(access.buffer, at)))
    }

    fn settles_zeros(&self, cx: &Context, call: &Call) -> bool {
        op::text(call).is_empty()
            && call.results.len() > 1
            && call.arguments.iter().all(|&value| self.is_zero(cx, value))
    }

    fn block(&mut self, cx: &mut Context, block: &mut [Stmt]) {
        for place in 0..block.len() {
            // Accumulators are settled just before the fence that opens a GEMM.
            let opens = block.get(place + 1).is_some_and(|fence| op::is_call(fence, &op::WGMMA_FENCE))
                && block[place + 2..]
                    .iter()
                    .find(|stmt| !op::is_call(stmt, &op::ADD_HERE))
                    .is_some_and(is_wgmma);
            let multiplies = is_wgmma(&block[place]);
            match &mut block[place].op {
                Op::Store { to, value } if cx.space(to.buffer) == Space::Local => {
                    let first = cx.as_int(to.indices[0]).filter(|_| to.mask.is_none());
                    let Some(first) = first else {
                        self.registers.retain(|&(buffer, _)| buffer != to.buffer);
                        continue;
                    };
                    for register in (first..).take(cx.ty(*value).length as usize).map(|at| (to.buffer, at)) {
                        _ = if self.is_zero(cx, *value) {
                            self.registers.insert(register)
                        } else {
                            self.registers.remove(&register)
                        };
                    }
                }
                Op::Load { result, from } if cx.vars[*result].ty.length == 1 && self.holds_zero(cx, from) => {
                    self.values.insert(cx.var(*result));
                }
                Op::Call(call) if opens && self.settles_zeros(cx, call) => {
                    let register = if cx.dtype(call.arguments[0]) == DType::F32 { "=f" } else { "=r" };
                    let constraints = vec![register; call.results.len()].join(",").into();
                    call.intrinsic = Intrinsic::Assembly { template: "".into(), constraints };
                    call.arguments.clear();
                    self.unset.extend(call.results.iter().map(|&var| cx.var(var)));
                }
                Op::Call(call) if multiplies && self.unset.contains(&call.arguments[0]) => {
                    let adds = call.arguments.iter().rposition(|&value| cx.dtype(value) == DType::Bool);
                    call.arguments[adds.expect("it is told whether to add")] = cx.bool(false);
                }
                Op::NoBarrier { body } => self.block(cx, body),
                other if other.blocks().next().is_some() => {
                    for inner in other.blocks_mut() {
                        let touched = visit::effects(inner);
                        self.registers
                            .retain(|&(buffer, _)| !touched.contains(&(buffer, visit::Effect::Write)));
                        Known::default().block(cx, inner);
                    }
                }
                _ => {}
            }
        }
    }
}
