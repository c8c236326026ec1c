//! The canonical form of index arithmetic: a constant plus multiples of opaque terms.

use crate::{Binary, DType, Expr, ExprId, Exprs, Unary};

/// `constant + Σ coefficient · term`, over the integers. The machine's value is this, wrapped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    /// Each term once, in the order of ids, with a coefficient that is not zero.
    pub terms: Vec<(ExprId, i128)>,
    /// The constant.
    pub constant: i128,
}

impl Sum {
    /// A constant.
    pub fn constant(constant: i128) -> Sum {
        Sum { terms: Vec::new(), constant }
    }

    /// One term.
    pub fn term(term: ExprId) -> Sum {
        Sum { terms: vec![(term, 1)], constant: 0 }
    }

    /// Reads an expression as it is written, as if nothing wrapped. One that `may_open` refuses stays a term.
    pub fn read(exprs: &Exprs, id: ExprId, may_open: &impl Fn(ExprId) -> bool) -> Sum {
        let mut sum = Sum::default();
        let mut pending = vec![(id, 1i128)];
        while let Some((id, scale)) = pending.pop() {
            // The limit keeps a coefficient times an `int64` within `i128`.
            let opens = may_open(id) && scale.abs() < 1 << 48;
            match exprs[id] {
                Expr::Const(_) if opens && let Some(value) = exprs.as_int(id) => {
                    sum.constant += scale * value
                }
                Expr::Binary(Binary::Add, a, b) if opens => pending.extend([(a, scale), (b, scale)]),
                Expr::Binary(Binary::Sub, a, b) if opens => pending.extend([(a, scale), (b, -scale)]),
                Expr::Binary(Binary::Mul, a, b) if opens && let Some(factor) = exprs.as_int(b) => {
                    pending.push((a, scale * factor));
                }
                Expr::Unary(Unary::Neg, a) if opens => pending.push((a, -scale)),
                Expr::Cast(a) if opens && exprs.dtype(id) == DType::I64 && exprs.dtype(a) == DType::I32 => {
                    pending.push((a, scale));
                }
                _ => sum = sum.plus(scale, &Sum::term(id)),
            }
        }
        sum
    }

    /// `self + factor · other`.
    pub fn plus(mut self, factor: i128, other: &Sum) -> Sum {
        self.constant = self.constant.wrapping_add(factor.wrapping_mul(other.constant));
        for &(term, coefficient) in &other.terms {
            let scaled = factor.wrapping_mul(coefficient);
            match self.terms.binary_search_by_key(&term, |&(known, _)| known) {
                Ok(place) => self.terms[place].1 = self.terms[place].1.wrapping_add(scaled),
                Err(place) => self.terms.insert(place, (term, scaled)),
            }
        }
        self.terms.retain(|&(_, coefficient)| coefficient != 0);
        self
    }

    /// `factor · self`.
    pub fn times(&self, factor: i128) -> Sum {
        Sum::default().plus(factor, self)
    }

    /// The terms that pass the test, then the others with the constant.
    pub fn partition(&self, mut test: impl FnMut(ExprId, i128) -> bool) -> (Sum, Sum) {
        let (chosen, others) = self.terms.iter().partition(|&&(term, coefficient)| test(term, coefficient));
        (Sum { terms: chosen, constant: 0 }, Sum { terms: others, constant: self.constant })
    }

    /// `self / divisor`, where that divides every coefficient and the constant.
    pub fn divided(&self, divisor: i128) -> Sum {
        let terms = self.terms.iter().map(|&(term, coefficient)| (term, coefficient / divisor)).collect();
        Sum { terms, constant: self.constant / divisor }
    }

    /// The coefficient of a term, or zero.
    pub fn coefficient(&self, term: ExprId) -> i128 {
        self.terms.iter().find(|&&(known, _)| known == term).map_or(0, |&(_, coefficient)| coefficient)
    }
}
