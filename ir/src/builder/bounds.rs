//! Applies the [analyses](crate::analysis) of ranges and sums to an index while it is built.

use cranelift_entity::EntityRef;

use super::Builder;
use crate::analysis::{Facts, Sum};
use crate::{Binary, Expr, ExprId, number};

/// The least and greatest values.
pub(super) type Range = (i128, i128);

impl Builder {
    /// The range of an integer or `bool` expression.
    pub(super) fn range(&mut self, id: ExprId) -> Range {
        if let Some(&known) = self.kernel.ranges.get(&id) {
            return known;
        }
        let dtype = self.exprs.dtype(id);
        let whole = number::int_range(dtype);
        let range = self.derive_range(id).filter(|range| whole.0 <= range.0 && range.1 <= whole.1);
        let range = range.unwrap_or(whole);
        self.kernel.ranges.insert(id, range);
        range
    }

    /// The range before wrapping, if anything is known of it.
    pub(super) fn derive_range(&mut self, id: ExprId) -> Option<Range> {
        match self.exprs[id].clone() {
            Expr::Var(var) => self.var_ranges.get(&var).copied(),
            Expr::Thread => Some((0, i128::from(self.thread_count()) - 1)),
            Expr::Workgroup(axis) => {
                let count = *self.kernel.grid.get(usize::from(axis))?;
                Some((0, (self.range(count).1 - 1).max(0)))
            }
            node => {
                let mut operands = Vec::new();
                node.for_each(|operand| {
                    let (low, high) =
                        if self.exprs.dtype(operand).is_float() { (0, 0) } else { self.range(operand) };
                    operands.push(Facts::between(low, high));
                });
                Facts::derive(&self.exprs, id, &operands).map(|facts| (facts.low, facts.high))
            }
        }
    }

    /// Whether `0 <= index < extent` always holds.
    pub(super) fn always_inside(&mut self, index: ExprId, extent: ExprId) -> bool {
        let (low, high) = self.range(index);
        low >= 0 && high < self.range(extent).0
    }

    /// An expression as a sum, read as if nothing wrapped.
    pub(super) fn sum(&mut self, id: ExprId) -> Sum {
        self.facts(id);
        // Shared operands could make the sum exponentially long to read.
        Sum::read(&self.exprs, id, &|part| self.facts[part.index()].terms <= 256)
    }

    /// `a - b`, as a constant where all else cancels, as in `(k + 1) * 64 - k * 64`.
    pub(super) fn difference(&mut self, a: ExprId, b: ExprId) -> ExprId {
        let sum = self.sum(a).plus(-1, &self.sum(b));
        if sum.terms.is_empty() { self.index_const(sum.constant) } else { self.index_op(Binary::Sub, a, b) }
    }

    /// Whether two integers are always equal, or never, if that can be told.
    pub(super) fn equal(&mut self, a: ExprId, b: ExprId) -> Option<bool> {
        let difference = self.difference(a, b);
        self.exprs.as_int(difference).map(|difference| difference == 0)
    }
}
