//! Finds a read of a tile that nothing has written. Only what is sure to happen is refused; the interpreter finds the rest.

use rustc_hash::FxHashSet;

use super::{Builder, Result};
use crate::visit::{self, Effect};
use crate::{BufferId, Diagnostic, Expr, Op, Space, Stmt};

impl Builder {
    /// Checks a kernel's body for a read of a tile that comes before every write to it.
    pub(super) fn check_written(
        &self,
        block: &[Stmt],
        written: &mut FxHashSet<BufferId>,
        mut sure: bool,
    ) -> Result<()> {
        for stmt in block {
            let masked = stmt.op.accesses().any(|access| access.mask.is_some());
            for (buffer, effect) in stmt.op.effects() {
                let data = &self.buffers[buffer];
                let unwritten =
                    effect != Effect::Write && data.space != Space::Global && !written.contains(&buffer);
                if unwritten && sure && !masked {
                    return Err(Diagnostic::new(
                        stmt.span,
                        format!("this reads `{}`, which nothing has written", data.name),
                    )
                    .label(data.span, "a new tile is not initialised")
                    .help(format!("`T.clear({})` sets it to zero", data.name)));
                }
                written.extend((effect != Effect::Read).then_some(buffer));
            }
            // A loop's first iteration is sure, unless its count depends on another loop, which may have written since.
            let first = match &stmt.op {
                Op::If { .. } | Op::Role { .. } => false,
                Op::For { count, .. } => !self.exprs.any(
                    *count,
                    |expr| matches!(expr, Expr::Var(var) if !self.sizes.scalars.contains_key(var)),
                ),
                _ => true,
            };
            for inner in stmt.op.blocks() {
                self.check_written(inner, written, sure && first)?;
            }
            // Another role, later in the text, may write while this one waits.
            sure &= !stmt.op.orders_threads();
            sure &= !matches!(stmt.op, Op::If { .. })
                || !visit::any(std::slice::from_ref(stmt), &mut |stmt| {
                    matches!(stmt.op, Op::Break | Op::Continue)
                });
        }
        Ok(())
    }
}
