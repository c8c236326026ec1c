//! Keeps arithmetic on sizes and indices from wrapping, as Python's integers do not.
//!
//! It is done in `int32`, which is fast, and sums and products have the right low bits even where they wrap. So only an
//! operation that sees the upper bits, such as a division, a comparison or a conversion, has to do anything: it has its
//! operands computed again in `int64`, or has each call check that they fit.

use super::value::{Origin, fits};
use super::{Builder, Result, Value};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, Requirement, Unary};

/// The most nodes of an expression that is computed again in another width.
const MAX_REDONE: u32 = 256;
/// An index times a constant up to this is taken for the offset of a tile.
const MAX_TILE_SIDE: i128 = 1 << 16;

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
        let wide = self.widen(id);
        !self.always_fits(wide, DType::I32)
    }

    /// `int32` arithmetic redone in `int64`, so that no step of it wraps.
    pub(super) fn widen(&mut self, id: ExprId) -> ExprId {
        use Binary::*;
        if self.exprs.dtype(id) != DType::I32 || self.facts(id).weight > MAX_REDONE {
            return self.exprs.cast(id, DType::I64);
        }
        match self.exprs[id] {
            Expr::Binary(op @ (Add | Sub | Mul | Div | Mod | Min | Max), a, b) => {
                let (a, b) = (self.widen(a), self.widen(b));
                self.exprs.binary(op, a, b)
            }
            Expr::Binary(Shl, a, by) if let Some(by) = self.exprs.as_int(by) => {
                let a = self.widen(a);
                self.exprs.binary_int(Shl, a, by)
            }
            Expr::Unary(Unary::Neg, a) => {
                let a = self.widen(a);
                self.exprs.unary(Unary::Neg, a)
            }
            Expr::Select(condition, a, b) => {
                let (a, b) = (self.widen(a), self.widen(b));
                self.exprs.select(condition, a, b)
            }
            _ => self.exprs.cast(id, DType::I64),
        }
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
    fn trips(&self, index: &Expr) -> Option<ExprId> {
        match *index {
            Expr::Var(var) => self.var_counts.get(&var).copied(),
            Expr::Workgroup(axis) => self.kernel.grid.get(usize::from(axis)).copied(),
            _ => None,
        }
    }

    /// Whether an expression has an index whose end is not known until run time.
    fn has_open_index(&self, id: ExprId) -> bool {
        self.exprs.any(id, |node| self.trips(node).is_some_and(|count| self.exprs.as_int(count).is_none()))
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
            if !operands.iter().any(is_open) || !self.require_small_products(id) {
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

    /// Makes each call check that the products in a count fit in 32 bits. False if one is not of a kind that should.
    pub(super) fn require_small_products(&mut self, id: ExprId) -> bool {
        let (id, mut products) = (self.resolve(id), Vec::new());
        self.exprs.any(id, |node| {
            products.extend(if let Expr::Binary(Binary::Mul, a, b) = *node { Some((a, b)) } else { None });
            false
        });
        let mut bounds = Vec::new();
        for (a, b) in products {
            let product = self.exprs.binary(Binary::Mul, a, b);
            if self.exprs.dtype(product) != DType::I32 || !self.may_wrap(product) {
                continue;
            }
            let is_tile = self.exprs.as_int(b).is_some_and(|side| side.abs() <= MAX_TILE_SIDE);
            match self.trips(&self.exprs[a]) {
                _ if self.try_host_size(product).is_some() => bounds.push(product),
                _ if !is_tile => return false,
                Some(count) if self.exprs.as_int(count).is_some() => return false,
                Some(count) => bounds.push(self.index_op(Binary::Mul, count, b)),
                None => {}
            }
        }
        for bound in bounds {
            let wide = self.widen(bound);
            let holds = self.exprs.binary_int(Binary::Le, wide, i32::MAX);
            let Some(holds) = self.try_host_size(holds) else { continue };
            if self.plan.requires.iter().all(|known| known.holds != holds) {
                let text = format!("{} < 2**31, unless its sizes are `T.int64`", self.text(Value::of(bound)));
                self.plan.requires.push(Requirement { holds, text });
            }
        }
        true
    }
}
