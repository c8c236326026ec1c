//! The index simplifier.
//!
//! ```text
//! (thread // 8 * 64 + thread % 8 * 8 + 2048 + 3) // 64     ->  thread // 8 + 32
//! k * 64 + thread % 8 * 8 + 5 < 384,  for k in 0..6         ->  true
//! ```
//!
//! Signed arithmetic is kept as a canonical [`Sum`], and rebuilt as the thread's own part, plus the part that
//! all threads share, plus a constant, so that LLVM hoists the first and folds the last into the instruction.
//! Integers wrap, so every rule across a division, a comparison or a widening first proves a range. What is
//! left, nests of division, modulo and bit operations, goes to egg.

mod saturate;
#[cfg(test)]
mod tests;

use num_integer::gcd;
use rustc_hash::FxHashMap;
pub use wavetile_ir::analysis::{Facts, Sum};
use wavetile_ir::{Binary, DType, Expr, ExprId, Exprs, Unary, number};

/// What has been declared and worked out about the expressions of one arena.
#[derive(Default)]
pub struct Knowledge {
    facts: FxHashMap<ExprId, Facts>,
    /// For a loop or workgroup index, the count that it stays under.
    limits: FxHashMap<ExprId, ExprId>,
    sums: FxHashMap<ExprId, Sum>,
    simplified: FxHashMap<ExprId, ExprId>,
    saturated: FxHashMap<ExprId, ExprId>,
}

/// An arena together with what is known about it. A variable that was not declared may be anything.
pub struct Simplifier<'a> {
    /// The expressions.
    pub exprs: &'a mut Exprs,
    /// What is known about them.
    pub known: &'a mut Knowledge,
}

fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

impl Simplifier<'_> {
    /// States the facts of a leaf, before anything that holds it is simplified.
    pub fn declare(&mut self, leaf: ExprId, facts: Facts) {
        self.known.facts.insert(leaf, facts);
    }

    /// States that a leaf lies in `0..count`.
    pub fn declare_index(&mut self, leaf: ExprId, count: ExprId, uniform: bool) {
        let count = self.simplify(count);
        let high = (self.facts(count).high - 1).max(0);
        self.declare(leaf, Facts { low: 0, high, multiple: 1, uniform });
        if self.exprs.as_int(count).is_none() {
            self.known.limits.insert(leaf, count);
        }
    }

    /// What is known of an expression.
    pub fn facts(&mut self, id: ExprId) -> Facts {
        if let Some(&facts) = self.known.facts.get(&id) {
            return facts;
        }
        let (node, dtype) = (self.exprs[id].clone(), self.exprs.dtype(id));
        let mut operands = Vec::new();
        node.for_each(|operand| operands.push(self.facts(operand)));
        let uniform =
            !matches!(node, Expr::Var(_) | Expr::Thread) && operands.iter().all(|operand| operand.uniform);
        let derived = Facts::derive(self.exprs, id, &operands);
        let facts = derived.map_or_else(|| Facts::any(dtype, uniform), |facts| facts.wrapped(dtype));
        self.known.facts.insert(id, facts);
        facts
    }

    /// What is known of a sum, before wrapping.
    pub fn sum_facts(&mut self, sum: &Sum) -> Facts {
        sum.terms.iter().fold(Facts::constant(sum.constant), |total, &term| {
            Facts::of(Binary::Add, DType::I64, total, self.term_facts(term))
        })
    }

    fn term_facts(&mut self, (term, coefficient): (ExprId, i128)) -> Facts {
        Facts::of(Binary::Mul, DType::I64, self.facts(term), Facts::constant(coefficient))
    }

    /// The canonical form of an `int32` or `int64` expression.
    pub fn sum(&mut self, id: ExprId) -> Sum {
        let id = self.simplify(id);
        match self.exprs.as_int(id) {
            Some(value) => Sum::constant(value),
            None => self.known.sums.get(&id).cloned().unwrap_or_else(|| Sum::term(id)),
        }
    }

    /// The canonical form, or the expression as one term where that form might wrap.
    pub fn exact_sum(&mut self, id: ExprId) -> Sum {
        let sum = self.sum(id);
        if self.sum_facts(&sum).fits(self.exprs.dtype(id)) { sum } else { Sum::term(id) }
    }

    /// The expression for a sum of simplified terms of this type.
    pub fn build(&mut self, sum: &Sum, dtype: DType) -> ExprId {
        let wrap = |value| number::decode_int(dtype, number::encode_int(dtype, value));
        let mut flat = Sum::constant(sum.constant);
        for &(term, coefficient) in &sum.terms {
            flat = flat
                .plus(coefficient, &self.known.sums.get(&term).cloned().unwrap_or_else(|| Sum::term(term)));
        }
        let mut sum = self.join_digits(flat);
        sum.constant = wrap(sum.constant);
        sum.terms.iter_mut().for_each(|(_, coefficient)| *coefficient = wrap(*coefficient));
        sum.terms.retain(|&(_, coefficient)| coefficient != 0);
        let mut parts = [self.exprs.int(dtype, 0); 2];
        for &(term, coefficient) in &sum.terms {
            let part = &mut parts[usize::from(self.facts(term).uniform)];
            let scaled = self.exprs.binary_int(Binary::Mul, term, coefficient);
            *part = self.exprs.binary(Binary::Add, *part, scaled);
        }
        let variable = self.exprs.binary(Binary::Add, parts[0], parts[1]);
        let id = self.exprs.binary_int(Binary::Add, variable, sum.constant);
        if !sum.terms.is_empty() && sum != Sum::term(id) {
            let facts = self.sum_facts(&sum).wrapped(dtype);
            self.known.facts.insert(id, facts);
            self.known.sums.insert(id, sum);
        }
        self.known.simplified.insert(id, id);
        id
    }

    /// Reads a term as `whole // unit % extent`, where there may be no division or no modulo.
    pub(crate) fn as_digit(&self, term: ExprId) -> (ExprId, i128, Option<i128>) {
        let peel = |id: ExprId, op: Binary| match self.exprs[id] {
            Expr::Binary(found, a, b) if found == op => {
                self.exprs.as_int(b).filter(|&by| by > 0).map(|by| (a, by))
            }
            _ => None,
        };
        let (inner, extent) = peel(term, Binary::Mod).map_or((term, None), |(inner, by)| (inner, Some(by)));
        let (whole, unit) = peel(inner, Binary::Div).unwrap_or((inner, 1));
        (whole, unit, extent)
    }

    /// `x // 8 * 8 + x % 8` is `x`, and so on for any two neighbouring digits.
    fn join_digits(&mut self, sum: Sum) -> Sum {
        for &(term, coefficient) in &sum.terms {
            let (whole, unit, extent) = self.as_digit(term);
            let dtype = self.exprs.dtype(whole);
            if extent.is_none()
                && unit > 1
                && coefficient % unit == 0
                && self.facts(whole).multiple % unit == 0
            {
                let joined = sum
                    .clone()
                    .plus(-coefficient, &Sum::term(term))
                    .plus(coefficient / unit, &self.exact_sum(whole));
                return self.join_digits(joined);
            }
            let Some(extent) = extent else { continue };
            for &(upper, upper_coefficient) in &sum.terms {
                let (same, upper_unit, upper_extent) = self.as_digit(upper);
                let span = upper_extent.map(|upper_extent| upper_extent * extent);
                if (same, upper_unit, Some(upper_coefficient))
                    == (whole, unit * extent, coefficient.checked_mul(extent))
                    && upper != term
                    && span.is_none_or(|span| Facts::constant(span).fits(dtype))
                {
                    let quotient = self.exprs.binary_int(Binary::Div, whole, unit);
                    let digit =
                        span.map_or(quotient, |span| self.exprs.binary_int(Binary::Mod, quotient, span));
                    let digit = self.exact_sum(digit);
                    if digit.terms.len() == 1 || span.is_none() && unit == 1 {
                        let (_, rest) = sum.partition(|other, _| other == term || other == upper);
                        return self.join_digits(rest.plus(coefficient, &digit));
                    }
                }
            }
        }
        sum
    }

    /// An equal expression that is cheaper or more canonical.
    pub fn simplify(&mut self, id: ExprId) -> ExprId {
        if let Some(&known) = self.known.simplified.get(&id) {
            return known;
        }
        let node = self.exprs[id].clone().map(|operand| self.simplify(operand));
        let folded = self.exprs.fold(node, self.exprs.ty(id));
        let mut result = match self.known.simplified.get(&folded) {
            Some(&known) => known,
            None => self.rewrite(folded),
        };
        let (facts, dtype) = (self.facts(result), self.exprs.dtype(result));
        if facts.low == facts.high {
            result = self.exprs.int(dtype, facts.low);
        }
        self.known.simplified.extend([(id, result), (folded, result)]);
        self.known.simplified.entry(result).or_insert(result);
        result
    }

    /// Applies the rule for one node whose operands are simplified.
    fn rewrite(&mut self, id: ExprId) -> ExprId {
        let dtype = self.exprs.dtype(id);
        let sum = match self.exprs[id] {
            Expr::Binary(op, a, b) if is_index(self.exprs.dtype(a)) => {
                let constant = self.exprs.as_int(b);
                let power = constant
                    .filter(|count| (0..i128::from(dtype.bits()) - 1).contains(count))
                    .map(|n| 1 << n);
                let mask = constant.filter(|&mask| {
                    mask > 0 && mask & (mask + 1) == 0 && Facts::constant(mask + 1).fits(dtype)
                });
                match (op, constant, power, mask) {
                    (Binary::Add, ..) => self.sum(a).plus(1, &self.sum(b)),
                    (Binary::Sub, ..) => self.sum(a).plus(-1, &self.sum(b)),
                    (Binary::Mul, Some(factor), ..) | (Binary::Shl, _, Some(factor), _) => {
                        self.sum(a).times(factor)
                    }
                    (Binary::Div, Some(by @ 1..), ..) | (Binary::Shr, _, Some(by), _) => self.divide(a, by),
                    (Binary::Mod, Some(by @ 1..), ..) => self.remainder(a, by),
                    (Binary::And, _, _, Some(mask)) => self.remainder(a, mask + 1),
                    (Binary::Lt | Binary::Le, ..) => return self.compare(op, a, b).unwrap_or(id),
                    (Binary::Min | Binary::Max, ..) => {
                        let is_ordered = |&(low, high): &(ExprId, ExprId)| {
                            self.compare(Binary::Le, low, high).and_then(|le| self.exprs.as_int(le))
                                == Some(1)
                        };
                        let Some((smaller, larger)) = [(a, b), (b, a)].into_iter().find(is_ordered) else {
                            return id;
                        };
                        return if op == Binary::Min { smaller } else { larger };
                    }
                    (Binary::And | Binary::Xor, ..) => self.leftover(op, a, b),
                    _ => return id,
                }
            }
            Expr::Unary(Unary::Neg, a) if is_index(dtype) => self.sum(a).times(-1),
            Expr::Cast(a) if is_index(dtype) && is_index(self.exprs.dtype(a)) => {
                let inner = if dtype == DType::I64 { self.exact_sum(a) } else { self.sum(a) };
                inner.terms.iter().fold(Sum::constant(inner.constant), |sum, &(term, coefficient)| {
                    let converted = match self.exprs[term] {
                        Expr::Cast(narrow) if dtype == DType::I32 && self.exprs.dtype(narrow) == dtype => {
                            narrow
                        }
                        _ => self.exprs.cast(term, dtype),
                    };
                    self.known.simplified.entry(converted).or_insert(converted);
                    sum.plus(coefficient, &Sum::term(converted))
                })
            }
            _ => return id,
        };
        self.build(&sum, dtype)
    }

    /// Splits a sum into a multiple of some `step` that divides `period`, and a rest within `0..step` that
    /// takes as many terms as it can. Returns the step, the multiple and the rest.
    fn split_low(&mut self, sum: &Sum, period: i128) -> (i128, Sum, Sum) {
        let mut terms: Vec<_> = sum.terms.iter().map(|&term| (term.0, self.term_facts(term))).collect();
        terms.sort_by_key(|(_, facts)| facts.high.saturating_sub(facts.low));
        for count in (0..=terms.len()).rev() {
            let (small, large) = terms.split_at(count);
            let step = large.iter().fold(period, |step, (_, facts)| gcd(step, facts.multiple));
            let (mut high, mut low) = sum.partition(|term, _| small.iter().all(|&(other, _)| other != term));
            let range = self.sum_facts(&low);
            if step > 0 && range.low.div_euclid(step) == range.high.div_euclid(step) {
                high.constant = range.low.div_euclid(step) * step;
                low.constant -= high.constant;
                return (step, high, low);
            }
        }
        (1, sum.clone(), Sum::default())
    }

    /// `op(sum, by)` for a division or modulo that no rule above removes, with common factors taken out.
    /// `None` if the sum might wrap.
    fn reduced(&mut self, op: Binary, sum: &Sum, by: i128, dtype: DType) -> Option<Sum> {
        let factor = sum
            .terms
            .iter()
            .fold(gcd(by, sum.constant), |factor, &(_, coefficient)| gcd(factor, coefficient));
        let sum = sum.divided(factor);
        // Wrapping takes away multiples of 2³², which a power of two does not see.
        if !(self.sum_facts(&sum).fits(dtype) || op == Binary::Mod && by.count_ones() == 1) {
            return None;
        }
        let (a, b) = (self.build(&sum, dtype), self.exprs.int(dtype, by / factor));
        Some(self.leftover(op, a, b).times(if op == Binary::Mod { factor } else { 1 }))
    }

    fn divide(&mut self, a: ExprId, by: i128) -> Sum {
        let dtype = self.exprs.dtype(a);
        let (mut whole, mut rest) = self.exact_sum(a).partition(|_, coefficient| coefficient % by == 0);
        whole.constant = rest.constant.div_euclid(by) * by;
        rest.constant -= whole.constant;
        let (_, high, _) = self.split_low(&rest, by);
        match self.reduced(Binary::Div, &high, by, dtype) {
            Some(quotient) => whole.divided(by).plus(1, &quotient),
            None => Sum::term(self.exprs.binary_int(Binary::Div, a, by)),
        }
    }

    fn remainder(&mut self, a: ExprId, by: i128) -> Sum {
        let dtype = self.exprs.dtype(a);
        let sum = if by.count_ones() == 1 { self.sum(a) } else { self.exact_sum(a) };
        let (_, mut rest) =
            sum.partition(|term, coefficient| self.term_facts((term, coefficient)).multiple % by == 0);
        rest.constant = rest.constant.rem_euclid(by);
        let (_, high, low) = self.split_low(&rest, by);
        match self.reduced(Binary::Mod, &high, by, dtype) {
            Some(remainder) => low.plus(1, &remainder),
            None => Sum::term(self.exprs.binary_int(Binary::Mod, a, by)),
        }
    }

    /// `op(a, b)` as a sum, after equality saturation has had its turn.
    fn leftover(&mut self, op: Binary, a: ExprId, b: ExprId) -> Sum {
        let id = self.exprs.binary(op, a, b);
        let best = match self.known.saturated.get(&id) {
            Some(&best) => best,
            None => saturate::cheapest(self, id),
        };
        self.known.saturated.insert(id, best);
        let facts = self.facts(best);
        if facts.low == facts.high {
            return Sum::constant(facts.low);
        }
        self.known.simplified.entry(best).or_insert(best);
        self.known.sums.get(&best).cloned().unwrap_or_else(|| Sum::term(best))
    }

    /// An [exact sum](Self::exact_sum) that keeps apart the low bits of one that might wrap, since wrapping leaves them
    /// alone. So the elements of a vector at `page * 64 + j` get one mask, whatever `page` is.
    fn comparable(&mut self, id: ExprId) -> Sum {
        let (sum, exact, dtype) = (self.sum(id), self.exact_sum(id), self.exprs.dtype(id));
        if sum == exact {
            return exact;
        }
        let (_, high, low) = self.split_low(&sum, 1 << (dtype.bits() - 1));
        Sum::term(self.build(&high, dtype)).plus(1, &low)
    }

    /// `a < b` or `a <= b`, decided, or as `own part < shared part` without the terms too small to matter.
    fn compare(&mut self, op: Binary, a: ExprId, b: ExprId) -> Option<ExprId> {
        let dtype = self.exprs.dtype(a);
        let mut gap = self.comparable(a).plus(-1, &self.comparable(b));
        gap.constant -= i128::from(op == Binary::Le);
        let range = self.sum_facts(&gap);
        if range.low >= 0 {
            return Some(self.exprs.bool(false));
        }
        let mut at_limits = gap.clone();
        for &(term, coefficient) in gap.terms.iter().rev().filter(|(_, coefficient)| *coefficient > 0) {
            if let Some(&limit) = self.known.limits.get(&term) {
                let last = self.exact_sum(limit).plus(-1, &Sum::constant(1));
                at_limits = at_limits.plus(-coefficient, &Sum::term(term)).plus(coefficient, &last);
            }
        }
        if at_limits != gap {
            at_limits = self.join_digits(at_limits);
        }
        if range.high < 0 || self.sum_facts(&at_limits).high < 0 {
            return Some(self.exprs.bool(true));
        }
        let (step, gap, _) = self.split_low(&gap, 0);
        let gap =
            gap.divided(gap.terms.iter().fold(step, |factor, &(_, coefficient)| gcd(factor, coefficient)));
        let (own, shared) =
            gap.partition(
                |term, coefficient| {
                    if range.uniform { coefficient > 0 } else { !self.facts(term).uniform }
                },
            );
        // A term that fills its type has no room for the constant.
        let (variable, constant) = (Sum { constant: 0, ..gap.clone() }, Sum::constant(gap.constant));
        let splits = [(own, shared), (variable.clone(), constant.clone()), (constant, variable)];
        let mut sides = splits.into_iter().map(|(left, right)| (left, right.times(-1)));
        let fitting =
            sides.find(|(left, right)| [left, right].iter().all(|side| self.sum_facts(side).fits(dtype)));
        fitting.map(|(own, shared)| {
            let (own, shared) = (self.build(&own, dtype), self.build(&shared, dtype));
            self.exprs.binary(Binary::Lt, own, shared)
        })
    }
}
