//! Uniformity analysis: which values and branches *may* differ between the threads of a workgroup.
//!
//! A pass needs to be sure that threads agree, so whatever is not understood counts as varying. The builder, which
//! refuses scripts, needs to be sure that they differ, and follows that in `builder/divergence.rs`.

use rustc_hash::FxHashSet;

use super::divergent_jump;
use crate::{BufferId, Expr, ExprId, Intrinsic, Kernel, Op, Space, Stmt, Var};

/// The variables and per-thread buffers of a kernel that may differ between threads.
#[derive(Default)]
pub struct Uniformity {
    vars: FxHashSet<Var>,
    buffers: FxHashSet<BufferId>,
}

impl Uniformity {
    /// Spreads variation from the thread's index until nothing changes.
    pub fn of(kernel: &Kernel) -> Uniformity {
        let mut found = Uniformity::default();
        loop {
            let before = found.vars.len() + found.buffers.len();
            found.spread(kernel, &kernel.body, false, false);
            if found.vars.len() + found.buffers.len() == before {
                return found;
            }
        }
    }

    /// Whether all threads have the same value of a variable.
    pub fn is_uniform(&self, var: Var) -> bool {
        !self.vars.contains(&var)
    }

    /// The buffers of which each thread has its own, and whose contents may differ.
    pub fn varying_buffers(&self) -> impl Iterator<Item = BufferId> {
        self.buffers.iter().copied()
    }

    /// Whether an expression may differ.
    pub fn varies(&self, kernel: &Kernel, expr: ExprId) -> bool {
        kernel.exprs.any(expr, |node| match node {
            Expr::Var(var) => self.vars.contains(var),
            node => *node == Expr::Thread,
        })
    }

    fn reads_varying(&self, kernel: &Kernel, stmt: &Stmt) -> bool {
        stmt.op.exprs().into_iter().any(|expr| self.varies(kernel, expr))
    }

    /// Whether the threads that reach a statement may take different paths through its blocks.
    pub fn diverges(&self, kernel: &Kernel, stmt: &Stmt) -> bool {
        match &stmt.op {
            Op::If { .. } => self.reads_varying(kernel, stmt),
            Op::Role { .. } => true,
            Op::For { body, .. } | Op::Loop { body } => {
                let mut parts = |stmt: &Stmt| self.diverges(kernel, stmt);
                self.reads_varying(kernel, stmt) || divergent_jump(body, &mut parts).is_some()
            }
            _ => false,
        }
    }

    fn spread(&mut self, kernel: &Kernel, block: &[Stmt], divergent: bool, parallel: bool) {
        for stmt in block {
            let varying = self.reads_varying(kernel, stmt);
            let is_private = |buffer: BufferId| match kernel.buffers[buffer].space {
                Space::Fragment => !parallel,
                space => space == Space::Local,
            };
            match &stmt.op {
                Op::Load { result, from } if varying || self.buffers.contains(&from.buffer) => {
                    self.vars.insert(*result);
                }
                Op::Store { to, .. } if (varying || divergent) && is_private(to.buffer) => {
                    self.buffers.insert(to.buffer);
                }
                Op::Call(call) if call.intrinsic != Intrinsic::Ballot => {
                    self.vars.extend(&call.results);
                    self.buffers.extend(call.writes.iter().filter(|&&buffer| is_private(buffer)));
                }
                Op::Atomic { .. } | Op::Shuffle { .. } | Op::Invoke(_) | Op::Parallel { .. } => {
                    self.vars.extend(stmt.op.defines());
                }
                _ => {}
            }
            let opens = matches!(stmt.op, Op::Parallel { .. });
            for inner in stmt.op.blocks() {
                self.spread(
                    kernel,
                    inner,
                    divergent || opens || self.diverges(kernel, stmt),
                    parallel || opens,
                );
            }
        }
    }
}
