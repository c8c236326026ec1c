//! Dead code elimination: removes the loads, the stores to a thread's own arrays and the control flow that nothing needs.

use rustc_hash::FxHashSet;
use wavetile_ir::analysis::has_jump;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Expr, ExprId, Op, Space, Stmt, Var};

use crate::Context;

/// What the statements that stay have been found to read.
#[derive(Default)]
struct Live {
    exprs: FxHashSet<ExprId>,
    vars: FxHashSet<Var>,
    buffers: FxHashSet<BufferId>,
}

/// Removes the dead code of a block after which its threads read none of their arrays.
pub fn remove_dead_code(cx: &Context, block: &mut Block) {
    let mut live = Live::default();
    loop {
        let before = live.buffers.len();
        live.sweep(cx, block, false);
        if live.buffers.len() == before {
            return live.sweep(cx, block, true);
        }
    }
}

impl Live {
    /// Whether a statement matters by itself, whatever is inside it.
    fn matters(&self, cx: &Context, op: &Op) -> bool {
        match op {
            Op::Load { result, .. } => self.vars.contains(result),
            // The code around a scope may read what the scope leaves.
            Op::Store { to, .. } if cx.space(to.buffer) == Space::Local && !cx.config.is_scope => {
                self.buffers.contains(&to.buffer)
            }
            op => !matches!(op, Op::If { .. } | Op::For { .. } | Op::Loop { .. } | Op::Break | Op::Continue),
        }
    }

    /// Only a loop that is needed is looked into, so its jumps are needed too.
    fn is_needed(&self, cx: &Context, stmt: &Stmt) -> bool {
        let own = std::slice::from_ref(stmt);
        has_jump(own) || visit::any(own, &mut |inner| self.matters(cx, &inner.op))
    }

    /// Notes what the needed statements read, from the last to the first, and may remove the others.
    fn sweep(&mut self, cx: &Context, block: &mut Block, removes: bool) {
        let mut kept = Vec::with_capacity(block.len());
        for mut stmt in std::mem::take(block).into_iter().rev() {
            let is_needed = self.is_needed(cx, &stmt);
            if is_needed {
                stmt.op.blocks_mut().for_each(|inner| self.sweep(cx, inner, removes));
                self.read(cx, &stmt.op);
            }
            if is_needed || !removes {
                kept.push(stmt);
            }
        }
        kept.reverse();
        *block = kept;
    }

    fn read(&mut self, cx: &Context, op: &Op) {
        let reads = op.effects().into_iter().filter(|&(_, effect)| effect != Effect::Write);
        self.buffers.extend(reads.map(|(buffer, _)| buffer));
        let mut pending = op.exprs();
        while let Some(id) = pending.pop() {
            match &cx[id] {
                _ if !self.exprs.insert(id) => {}
                Expr::Var(var) => _ = self.vars.insert(*var),
                node => node.for_each(|operand| pending.push(operand)),
            }
        }
    }
}
