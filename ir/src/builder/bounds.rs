//! What can be proved of an index while it is built: its range, and its form as a sum.

use std::collections::BTreeMap;

use super::Builder;
use crate::{Binary, DType, Expr, ExprId, Unary, number};

/// The least and greatest values.
pub(super) type Range = (i128, i128);

/// `constant + Σ coefficient · term`, read as if nothing wrapped.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Sum {
    pub constant: i128,
    pub terms: BTreeMap<ExprId, i128>,
}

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

    pub(super) fn derive_range(&mut self, id: ExprId) -> Option<Range> {
        let mut integral = true;
        self.exprs[id].for_each(|operand| integral &= !self.exprs.dtype(operand).is_float());
        match self.exprs[id] {
            _ if !integral => None,
            Expr::Const(_) => self.exprs.as_int(id).map(|value| (value, value)),
            Expr::Var(var) => self.var_ranges.get(&var).copied(),
            Expr::Thread => Some((0, i128::from(self.thread_count()) - 1)),
            Expr::Workgroup(axis) => {
                let count = *self.kernel.grid.get(usize::from(axis))?;
                Some((0, (self.range(count).1 - 1).max(0)))
            }
            Expr::Cast(a) => Some(self.range(a)),
            Expr::Unary(Unary::Neg, a) => Some(self.range(a)).map(|(low, high)| (-high, -low)),
            Expr::Unary(Unary::Not, a) if self.exprs.dtype(a) == DType::Bool => {
                Some(self.range(a)).map(|(low, high)| (1 - high, 1 - low))
            }
            Expr::Select(_, a, b) => {
                let (a, b) = (self.range(a), self.range(b));
                Some((a.0.min(b.0), a.1.max(b.1)))
            }
            Expr::Binary(op, a, b) => combine(op, self.range(a), self.range(b)),
            _ => None,
        }
    }

    /// Whether `0 <= index < extent` always holds.
    pub(super) fn always_inside(&mut self, index: ExprId, extent: ExprId) -> bool {
        let (low, high) = self.range(index);
        low >= 0 && high < self.range(extent).0
    }

    pub(super) fn sum(&mut self, id: ExprId) -> Sum {
        let mut sum = Sum::default();
        self.add_terms(&mut sum, id, 1);
        sum
    }

    pub(super) fn add_terms(&mut self, sum: &mut Sum, id: ExprId, scale: i128) {
        let small = self.facts(id).terms <= 256 && scale.abs() < 1 << 48;
        match self.exprs[id] {
            Expr::Const(_) if small && let Some(value) = self.exprs.as_int(id) => {
                sum.constant += scale * value
            }
            Expr::Binary(op @ (Binary::Add | Binary::Sub), a, b) if small => {
                self.add_terms(sum, a, scale);
                self.add_terms(sum, b, if op == Binary::Add { scale } else { -scale });
            }
            Expr::Binary(Binary::Mul, a, b) if small && let Some(factor) = self.exprs.as_int(b) => {
                self.add_terms(sum, a, scale * factor);
            }
            Expr::Unary(Unary::Neg, a) if small => self.add_terms(sum, a, -scale),
            Expr::Cast(a)
                if small && self.exprs.dtype(id) == DType::I64 && self.exprs.dtype(a) == DType::I32 =>
            {
                self.add_terms(sum, a, scale);
            }
            _ => {
                let coefficient = sum.terms.entry(id).or_default();
                *coefficient += scale;
                if *coefficient == 0 {
                    sum.terms.remove(&id);
                }
            }
        }
    }

    /// `a - b`, as a constant where all else cancels, as in `(k + 1) * 64 - k * 64`.
    pub(super) fn difference(&mut self, a: ExprId, b: ExprId) -> ExprId {
        let mut sum = self.sum(a);
        self.add_terms(&mut sum, b, -1);
        if sum.terms.is_empty() { self.index_const(sum.constant) } else { self.index_op(Binary::Sub, a, b) }
    }

    /// Whether two integers are always equal, or never, if that can be told.
    pub(super) fn equal(&mut self, a: ExprId, b: ExprId) -> Option<bool> {
        let difference = self.difference(a, b);
        self.exprs.as_int(difference).map(|difference| difference == 0)
    }
}

fn combine(op: Binary, a: Range, b: Range) -> Option<Range> {
    let corners = |f: &dyn Fn(i128, i128) -> Option<i128>| {
        let all = [f(a.0, b.0)?, f(a.0, b.1)?, f(a.1, b.0)?, f(a.1, b.1)?];
        Some((*all.iter().min()?, *all.iter().max()?))
    };
    let bits = || ((a.1.max(b.1) + 1) as u128).next_power_of_two() as i128 - 1;
    match op {
        Binary::Add => Some((a.0 + b.0, a.1 + b.1)),
        Binary::Sub => Some((a.0 - b.1, a.1 - b.0)),
        Binary::Mul => corners(&i128::checked_mul),
        Binary::Div if b.0 > 0 => corners(&|x, y| Some(x.div_euclid(y))),
        Binary::Div if a.0 >= 0 && b.0 >= 0 => Some((0, a.1)),
        Binary::Mod if a.0 >= 0 && a.1 < b.0 => Some(a),
        Binary::Mod if b.0 >= 0 => Some((0, (b.1 - 1).max(0))),
        Binary::Min => Some((a.0.min(b.0), a.1.min(b.1))),
        Binary::Max => Some((a.0.max(b.0), a.1.max(b.1))),
        Binary::And if a.0 >= 0 && b.0 >= 0 => Some((0, a.1.min(b.1))),
        Binary::And if b.0 >= 0 => Some((0, b.1)),
        Binary::And if a.0 >= 0 => Some((0, a.1)),
        Binary::Or | Binary::Xor if a.0 >= 0 && b.0 >= 0 => Some((0, bits())),
        Binary::Shl if b.0 >= 0 && b.1 < 64 => corners(&|x, y| x.checked_mul(1 << y)),
        // A negative count shifts everything out.
        Binary::Shl if b.0 < 0 && b.1 >= 0 => {
            combine(op, a, (0, b.1)).map(|(low, high)| (low.min(0), high.max(0)))
        }
        Binary::Shr if b.0 >= 0 && b.1 < 64 => corners(&|x, y| Some(x >> y)),
        Binary::Lt => Some(((a.1 < b.0).into(), (a.0 < b.1).into())),
        Binary::Le => Some(((a.1 <= b.0).into(), (a.0 <= b.1).into())),
        _ => None,
    }
}
