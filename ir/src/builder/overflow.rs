//! Keeps arithmetic on sizes and indices from wrapping, as Python's integers do not.
//!
//! It is done in `int32`, which is fast, and sums and products have the right low bits even where they wrap. So only an
//! operation that sees the upper bits, such as a division, a comparison or a conversion, has to do anything: it has its
//! operands computed again in `int64`, or has each call check that they fit.

use rustc_hash::FxHashSet;

use super::value::{Origin, fits};
use super::{Builder, Result, Scope, Value};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, MAX_DYNAMIC_SIZE, Requirement, Stmt, Unary, visit};

/// The most nodes of an expression that is computed again in fewer bits.
const MAX_REDONE: u32 = 256;
/// An index times a constant is taken for an offset in a tensor, rather than for a hash, if the constant is at most the
/// first of these, or a multiple of 8 up to the second.
const SHORT_SIDE: i128 = 1 << 10;
const LONG_SIDE: i128 = 1 << 16;
/// The longest chain of operations and loops that is followed to find a bound.
const MAX_BOUND_DEPTH: u32 = 10;

/// Whether the low bits of the result depend only on the low bits of the operands.
pub(super) fn is_modular(op: Binary) -> bool {
    use Binary::*;
    matches!(op, Add | Sub | Mul | And | Or | Xor | Shl)
}

impl Builder {
    pub(super) fn always_fits(&mut self, id: ExprId, dtype: DType) -> bool {
        let (low, high) = self.range(id);
        fits(dtype, low) && fits(dtype, high)
    }

    /// Whether an `int32` might be another number, had it been computed with more bits.
    pub(super) fn may_wrap(&mut self, id: ExprId) -> bool {
        if self.exprs.dtype(id) != DType::I32 || !self.is_arithmetic(id) {
            return false;
        }
        if let Some(&known) = self.kernel.wraps.get(&id) {
            return known;
        }
        let mut wraps =
            !self.derive_range(id).is_some_and(|(low, high)| fits(DType::I32, low) && fits(DType::I32, high));
        wraps &= matches!(self.exprs[id], Expr::Binary(op, ..) if is_modular(op))
            || matches!(self.exprs[id], Expr::Unary(..));
        self.exprs[id].clone().for_each(|operand| wraps = wraps || self.may_wrap(operand));
        self.kernel.wraps.insert(id, wraps);
        wraps
    }

    /// Whether [`widen`](Self::widen) looks inside an expression.
    fn is_arithmetic(&self, id: ExprId) -> bool {
        use Binary::*;
        match self.exprs[id] {
            Expr::Binary(Shl | Shr, _, by) => self.exprs.as_int(by).is_some(),
            Expr::Binary(op, ..) => matches!(op, Add | Sub | Mul | Div | Mod | Min | Max),
            ref node => matches!(node, Expr::Unary(Unary::Neg, _) | Expr::Select(..)),
        }
    }

    /// `int32` arithmetic redone in `int64`, so that no step of it wraps.
    pub(super) fn widen(&mut self, id: ExprId) -> ExprId {
        if self.exprs.dtype(id) != DType::I32 || !self.is_arithmetic(id) {
            return self.exprs.cast(id, DType::I64);
        }
        if let Some(&known) = self.widened.get(&id) {
            return known;
        }
        let is_condition = |builder: &Builder, operand| builder.exprs.dtype(operand) == DType::Bool;
        let node = self.exprs[id]
            .clone()
            .map(|operand| if is_condition(self, operand) { operand } else { self.widen(operand) });
        let wide = self.exprs.fold(node, DType::I64.into());
        self.widened.insert(id, wide);
        wide
    }

    /// The low 32 bits of an `int64`, computed in `int32` as far as they can be.
    pub(super) fn low_word(&mut self, id: ExprId) -> ExprId {
        let small = self.facts(id).weight <= MAX_REDONE;
        match self.exprs[id] {
            Expr::Binary(op, a, b) if small && is_modular(op) => {
                let (a, b) = (self.low_word(a), self.low_word(b));
                self.exprs.binary(op, a, b)
            }
            Expr::Cast(a) if !self.exprs.dtype(a).is_float() => self.exprs.cast(a, DType::I32),
            _ => self.exprs.cast(id, DType::I32),
        }
    }

    /// A count as `int32` if it always fits one, and otherwise as it is.
    pub(super) fn narrowed(&mut self, count: ExprId) -> Value {
        let is_small = self.exprs.dtype(count) == DType::I64 && self.always_fits(count, DType::I32);
        Value::count(if is_small { self.exprs.cast(count, DType::I32) } else { count })
    }

    /// A count whose last operation has just been made. One that [`widen`](Self::widen) does not follow is widened now.
    pub(super) fn count_of(&mut self, id: ExprId) -> Value {
        use Binary::*;
        let (wide, is_trusted) = match self.exprs[id] {
            _ if self.exprs.dtype(id) != DType::I32 => return Value::count(id),
            Expr::Binary(Shl, _, by) if self.exprs.as_int(by).is_some() => return Value::count(id),
            Expr::Binary(op @ (Shl | And | Or | Xor), a, b) => {
                let wraps = op == Shl || self.may_wrap(a) || self.may_wrap(b);
                let (a, b) = (self.widen(a), self.widen(b));
                (self.exprs.binary(op, a, b), !wraps || op != Shl && self.is_position(id))
            }
            Expr::Unary(Unary::Not, a) => {
                let (wraps, a) = (self.may_wrap(a), self.widen(a));
                (self.exprs.unary(Unary::Not, a), !wraps || self.is_position(id))
            }
            _ => return Value::count(id),
        };
        Value::count(if is_trusted || self.always_fits(wide, DType::I32) { id } else { wide })
    }

    /// Whether a count is a position in a tensor of unknown size, and is sure to fit or is checked to.
    fn is_position(&mut self, id: ExprId) -> bool {
        self.has_open_index(id) && self.require_small_products(id)
    }

    /// The number that a count always has, if that is known now.
    pub(super) fn constant_count(&mut self, count: Value) -> Option<i128> {
        let id = match (count.literal(), count.id()) {
            (Some(Number::Int(int)), _) => return Some(int),
            (_, Some(id)) if count.is_count() => id,
            _ => return None,
        };
        let id = if self.facts(id).symbolic { self.widen(id) } else { id };
        let id = self.resolve_known(id);
        self.exprs.as_int(id)
    }

    /// `op(a, b)` on two counts that are known now, if it needs more than 32 bits.
    pub(super) fn of_constant_counts(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let (a, b) = (self.constant_count(a)?, self.constant_count(b)?);
        let exact = (fits(DType::I64, a) && fits(DType::I64, b)).then(|| op.on_ints(DType::I64, a, b))?;
        (!fits(DType::I32, exact) && fits(DType::I64, exact)).then(|| Value::count(self.index_const(exact)))
    }

    /// How many values an index takes, if it is the index of a loop or of the grid.
    fn iterations(&self, index: &Expr) -> Option<ExprId> {
        match *index {
            Expr::Var(var) => self.var_counts.get(&var).copied(),
            Expr::Workgroup(axis) => self.kernel.grid.get(usize::from(axis)).copied(),
            _ => None,
        }
    }

    /// Whether an expression has an index whose end is not known until run time.
    pub(super) fn has_open_index(&self, id: ExprId) -> bool {
        self.exprs
            .any(id, |node| self.iterations(node).is_some_and(|count| self.exprs.as_int(count).is_none()))
    }

    /// The operands of `op`, with each count made wide enough for it.
    pub(super) fn operands_of(&mut self, op: Binary, operands: [Value; 2]) -> [Value; 2] {
        let is_followed = !op.compares() && (op != Binary::Shr || operands[1].id().is_none());
        let mut is_size = |value: Value| value.is_count() && value.id().is_none_or(|id| self.is_of_sizes(id));
        let sizes = operands.map(&mut is_size);
        match () {
            // The host computes this exactly, and each use of it in a kernel is checked.
            _ if is_modular(op) || is_followed && sizes == [true; 2] => operands,
            // A loaded length is cut up by a size: a position again.
            _ if is_followed
                && (0..2).any(|side| {
                    sizes[side]
                        && !operands[1 - side].is_count()
                        && self.dtype(operands[1 - side]) == DType::I32
                }) =>
            {
                let products: Vec<ExprId> =
                    (0..2).filter(|&side| sizes[side]).filter_map(|side| operands[side].id()).collect();
                products.into_iter().for_each(|id| _ = self.require_small_products(id));
                operands
            }
            _ => self.unwrapped(operands),
        }
    }

    /// The operands of an operation that sees their upper bits, with each count made wide enough.
    pub(super) fn unwrapped<const N: usize>(&mut self, mut operands: [Value; N]) -> [Value; N] {
        for place in 0..N {
            let value = operands[place];
            if value.origin() != Origin::Count || value.id().is_none() || self.dtype(value) != DType::I32 {
                continue;
            }
            let id = value.id().expect("it is no literal");
            if !self.may_wrap(id) {
                continue;
            }
            // Such an index is a position in a tensor, and a kernel's hot code is full of them. Its range says little.
            let is_open = |other: &Value| other.id().is_some_and(|other| self.has_open_index(other));
            let is_wide = operands.iter().any(|&other| self.dtype(other).bits() > 32);
            if is_wide || !operands.iter().any(is_open) || !self.require_small_products(id) {
                operands[place] = Value::count(self.widen(id));
            }
        }
        operands
    }

    /// A bound of a loop, as an integer that holds it.
    pub(super) fn limit(&mut self, bound: Value, what: &str) -> Result<ExprId> {
        let id = self.integer(bound, what)?;
        let wraps = bound.is_count() && self.exprs.dtype(id) == DType::I32 && self.may_wrap(id);
        Ok(if wraps && !self.require_small_products(id) { self.widen(id) } else { id })
    }

    /// Makes each call check that the products in a count fit in 32 bits. False if one is of a kind that may well not.
    pub(super) fn require_small_products(&mut self, id: ExprId) -> bool {
        let (mut pending, mut seen, mut bounds) = (vec![self.resolve(id)], FxHashSet::default(), Vec::new());
        while let Some(id) = pending.pop() {
            match self.exprs[id].clone() {
                _ if !seen.insert(id) || !self.may_wrap(id) => {}
                Expr::Binary(Binary::Mul | Binary::Shl, ..) if self.is_of_sizes(id) => {
                    bounds.push((id, MAX_DYNAMIC_SIZE))
                }
                Expr::Binary(op @ (Binary::Mul | Binary::Shl), a, b) => {
                    let is_side =
                        |side: i128| side.abs() <= SHORT_SIDE || side.abs() <= LONG_SIDE && side % 8 == 0;
                    let is_offset = match self.exprs.as_int(b) {
                        Some(by) => is_side(if op == Binary::Shl { 1 << by.clamp(0, 32) } else { by }),
                        None => self.is_of_sizes(a) || self.is_of_sizes(b),
                    };
                    match self.upper_bound(id, 0) {
                        Some(bound) if !is_offset || self.exprs.as_int(bound).is_some() => return false,
                        None if !is_offset => return false,
                        bound => bounds.extend(bound.map(|bound| (bound, i32::MAX.into()))),
                    }
                    pending.extend([a, b]);
                }
                ref node => node.for_each(|operand| pending.push(operand)),
            }
        }
        bounds.into_iter().for_each(|(bound, most)| self.require_at_most(bound, most));
        true
    }

    fn require_at_most(&mut self, bound: ExprId, most: i64) {
        let holds = self.exprs.binary_int(Binary::Le, bound, most);
        if let Some(holds) = self.try_host_size(holds)
            && self.plan.requires.iter().all(|known| known.holds != holds)
        {
            let text = format!("{} <= {most}, unless its sizes are `T.int64`", self.text(Value::of(bound)));
            self.plan.requires.push(Requirement { holds, text });
        }
    }

    /// Whether an expression is made of sizes and constants alone.
    pub(super) fn is_of_sizes(&mut self, id: ExprId) -> bool {
        let is_argument = |var: &crate::Var| {
            self.sizes.scalars.get(var).is_some_and(|&scalar| !self.plan.scalars[scalar as usize].is_size)
        };
        !self.exprs.any(id, |node| matches!(node, Expr::Var(var) if is_argument(var)))
            && self.facts(id).scope == Scope::HOST
    }

    /// A size that a count which is not negative never passes, in `int64`.
    fn upper_bound(&mut self, id: ExprId, depth: u32) -> Option<ExprId> {
        use Binary::*;
        let (high, iterations) = (self.range(id).1, self.iterations(&self.exprs[id]));
        match self.exprs[id].clone() {
            _ if depth > MAX_BOUND_DEPTH => None,
            _ if self.is_of_sizes(id) => Some(self.widen(id)),
            _ if let Some(count) = iterations => self.upper_bound(count, depth + 1),
            _ if high <= LONG_SIDE => Some(self.exprs.int(DType::I64, high)),
            Expr::Binary(Sub | Min, a, _) | Expr::Binary(Mod, _, a) => self.upper_bound(a, depth + 1),
            Expr::Binary(op @ (Add | Mul | Shl | Div | Max), a, b) if op != Div || self.is_of_sizes(b) => {
                let (a, b) = (self.upper_bound(a, depth + 1)?, self.upper_bound(b, depth + 1)?);
                Some(self.exprs.binary(op, a, b))
            }
            _ => None,
        }
    }

    /// A grid's extent as an `int32` that is right even where the host needs 64 bits on the way, as in `M * N // 256`.
    pub(super) fn grid_extent(&mut self, count: ExprId) -> ExprId {
        let before = self.plan.requires.len();
        if matches!(self.exprs[count], Expr::Binary(op, ..) if !is_modular(op)) {
            self.require_small_products(count);
        }
        let is_unchecked = self.plan.requires.drain(before..).next().is_some();
        let count = if is_unchecked { self.widen(count) } else { count };
        self.exprs.cast(count, DType::I32)
    }

    /// Makes each call check the sizes that a kernel divides or compares in 32 bits, where the host has 64.
    pub(super) fn require_small_sizes(&mut self, body: &[Stmt]) {
        let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
        visit::walk(body, &mut |stmt| pending.extend(stmt.op.exprs()));
        while let Some(id) = pending.pop() {
            match self.exprs[id].clone() {
                _ if !seen.insert(id) => {}
                Expr::Binary(op, a, b)
                    if !is_modular(op) && self.facts(id).scope == Scope::HOST && self.is_of_sizes(id) =>
                {
                    for operand in [a, b] {
                        if self.may_wrap(operand) {
                            self.require_small_products(operand);
                        }
                    }
                }
                // A position is computed from this index in 32 bits, so the passes may as well know that it is small.
                Expr::Binary(Binary::Mul, a, b) if let Expr::Workgroup(axis) = self.exprs[a] => {
                    let plain = self.kernel.plain_grid[usize::from(axis)];
                    if std::mem::replace(&mut self.kernel.grid[usize::from(axis)], plain) != plain {
                        self.require_small_products(plain);
                    }
                    pending.push(b);
                }
                ref node => node.for_each(|operand| pending.push(operand)),
            }
        }
    }
}
