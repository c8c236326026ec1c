//! Makes instructions of the fences around ordered atomics. They count as using every tensor that the kernel
//! changes, so no pass moves an access across one, and barriers bring the other threads' accesses into the order.
//!
//! ```text
//! parts[b] = ...                      parts[b] = ...; barrier
//! if thread == 0:               ->    if thread == 0:
//!     sync(fence); atomic_add(n, 1)       fence reads parts, n writes parts, n; atomic_add(n, 1)
//! ```

use wavetile_ir::{Diagnostic, Op, Space, SyncKind, visit};

use crate::Context;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| stmt.op.sync_kind() == Some(SyncKind::Fence)) {
        return Ok(());
    }
    let mut tensors: Vec<_> =
        visit::changed(&cx.kernel.body).into_iter().filter(|&id| cx.space(id) == Space::Global).collect();
    tensors.sort();
    cx.rewrite(|cx, op| {
        match op {
            Op::Sync(step) if step.kind == SyncKind::Fence => {
                let is_sequential = cx.as_int(step.operands[0]) == Some(1);
                let mut body =
                    cx.block(|cx| cx.config.backend.synchronizer().device_fence(cx, is_sequential));
                if let Some(Op::Call(call)) = body.last_mut().map(|stmt| &mut stmt.op) {
                    (call.reads, call.writes) = (tensors.clone(), tensors.clone());
                }
                cx.emit_all(body);
            }
            op => cx.emit(op),
        }
        Ok(())
    })
}
