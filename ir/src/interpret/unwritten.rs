//! Values that are read from elements which nothing has written. One is a fault only when a statement uses it, so a
//! choice may discard it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::workgroup::{Fault, Workgroup};
use crate::{Expr, ExprId, Op, Span, Var};

/// For each variable that holds such a value in some threads, where it was read and what to say.
pub(super) type Unwritten = FxHashMap<Var, FxHashMap<usize, Rc<(Span, String)>>>;

impl Workgroup<'_> {
    /// The read that a statement's operands rest on, if any does.
    pub(super) fn check_written(&mut self, op: &Op, active: &[usize]) -> Fault {
        let exprs = &self.kernel.exprs;
        for root in op.exprs() {
            if !exprs.any(root, |node| matches!(node, Expr::Var(var) if self.unwritten.contains_key(var))) {
                continue;
            }
            self.eval(root, active);
            if let Some(read) = active.iter().find_map(|&thread| self.unwritten_in(root, thread)) {
                self.span = read.0;
                return Err(read.1.clone());
            }
        }
        Ok(())
    }

    fn unwritten_in(&self, root: ExprId, thread: usize) -> Option<Rc<(Span, String)>> {
        let (mut pending, mut seen) = (vec![root], rustc_hash::FxHashSet::default());
        while let Some(id) = pending.pop() {
            match &self.kernel.exprs[id] {
                _ if !seen.insert(id) => {}
                Expr::Var(var) if let Some(read) = self.unwritten.get(var).and_then(|it| it.get(&thread)) => {
                    return Some(read.clone());
                }
                &Expr::Select(condition, a, b) => {
                    pending.extend([condition, if self.values[condition].at(thread) != 0 { a } else { b }])
                }
                other => other.for_each(|operand| pending.push(operand)),
            }
        }
        None
    }
}
