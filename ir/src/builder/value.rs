//! Scalars: literals, promotion, and the operators.

use cranelift_entity::EntityRef;

use super::{Builder, MAX_EXPRESSION_DEPTH, MAX_NODES, Result};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, Unary, number};

/// A scalar: a literal that has no type yet, or an expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value(Repr);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Repr {
    Literal(Number),
    Expr(ExprId),
}

macro_rules! literals {
    ($($from:ty => $variant:ident,)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Value {
                Value(Repr::Literal(Number::$variant(value.into())))
            }
        }
    )*};
}

literals! { bool => Bool, i32 => Int, u32 => Int, i64 => Int, u64 => Int, i128 => Int, f32 => Float, f64 => Float, }

impl Value {
    /// The number, if this is a literal.
    pub fn literal(self) -> Option<Number> {
        match self.0 {
            Repr::Literal(number) => Some(number),
            Repr::Expr(_) => None,
        }
    }

    pub(super) fn of(id: ExprId) -> Value {
        Value(Repr::Expr(id))
    }

    pub(super) fn id(self) -> Option<ExprId> {
        match self.0 {
            Repr::Literal(_) => None,
            Repr::Expr(id) => Some(id),
        }
    }
}

fn fits(dtype: DType, value: i128) -> bool {
    let (least, most) = number::int_range(dtype);
    (least..=most).contains(&value)
}

/// The type in which two others meet.
pub(super) fn promote(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| match dtype {
        DType::F16 | DType::F32 | DType::F64 => (3, dtype.bits(), false),
        DType::Bool => (0, 0, false),
        _ if dtype.is_float() => (2, dtype.bits(), false),
        _ => (1, dtype.bits(), !dtype.is_signed()),
    };
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Less => b,
        // Neither of two 8-bit floats holds the other.
        std::cmp::Ordering::Equal if a != b => DType::F32,
        _ => a,
    }
}

impl Builder {
    /// A value's type. Literals are `int32` and `float32`, unless an integer needs more.
    pub fn dtype(&self, value: Value) -> DType {
        match value.0 {
            Repr::Literal(Number::Bool(_)) => DType::Bool,
            Repr::Literal(Number::Float(_)) => DType::F32,
            Repr::Literal(Number::Int(int)) => {
                [DType::I32, DType::I64].into_iter().find(|&dtype| fits(dtype, int)).unwrap_or(DType::U64)
            }
            Repr::Expr(id) => self.exprs.dtype(id),
        }
    }

    /// The number that a value always has, if that is known now.
    pub fn constant(&mut self, value: Value) -> Option<Number> {
        let Some(id) = value.id() else { return value.literal() };
        let id = self.resolve_known(id);
        let dtype = self.exprs.dtype(id);
        match self.exprs[id] {
            Expr::Const(bits) if dtype.is_float() => Some(Number::Float(number::decode_float(dtype, bits))),
            Expr::Const(bits) if dtype == DType::Bool => Some(Number::Bool(bits != 0)),
            _ => self.exprs.as_int(id).map(Number::Int),
        }
    }

    /// Names the variable that a value is, if it has no name yet, for printed IR.
    pub fn name_value(&mut self, value: Value, name: &str) {
        if let Some(&Expr::Var(var)) = value.id().map(|id| &self.exprs[id])
            && self.exprs.vars[var].name.is_empty()
        {
            self.exprs.vars[var].name = name.to_owned();
        }
    }

    /// A value as an expression of `dtype`, checked to be in scope.
    pub(super) fn expr_as(&mut self, value: Value, dtype: DType) -> Result<ExprId> {
        Ok(match value.0 {
            Repr::Literal(Number::Bool(value)) => self.exprs.int(dtype, value),
            Repr::Literal(Number::Int(int)) if !fits(self.dtype(value), int) && !dtype.is_float() => {
                return Err(self.error(format!("{int} does not fit in 64 bits")));
            }
            Repr::Literal(Number::Int(int)) => self.exprs.int(dtype, int),
            Repr::Literal(Number::Float(float)) if dtype.is_float() => self.exprs.float(dtype, float),
            Repr::Literal(Number::Float(float)) if dtype == DType::Bool => self.exprs.bool(float != 0.0),
            Repr::Literal(Number::Float(float)) => {
                let (least, most) = number::int_range(dtype);
                self.exprs.int(dtype, (float as i128).clamp(least, most))
            }
            Repr::Expr(id) => {
                let scope = self.facts(id).scope;
                if !self.is_open(scope) {
                    return Err(self
                        .error("this uses a value after the end of the block that made it")
                        .help("to carry a value out of a loop or a condition, keep it in `T.alloc_var`"));
                }
                let id = if self.in_kernel() { self.resolve(id) } else { id };
                self.exprs.cast(id, dtype)
            }
        })
    }

    pub(super) fn expr(&mut self, value: Value) -> Result<ExprId> {
        self.expr_as(value, self.dtype(value))
    }

    /// Hands out an expression, within the limits that later passes rely on.
    pub(super) fn value(&mut self, id: ExprId) -> Result<Value> {
        if self.facts(id).depth > MAX_EXPRESSION_DEPTH {
            return Err(self
                .error(format!("this expression is a chain of more than {MAX_EXPRESSION_DEPTH} operations"))
                .help("accumulate into `T.alloc_var`"));
        }
        if id.index() > MAX_NODES {
            return Err(self.error(format!("this function has more than {MAX_NODES} expressions")));
        }
        Ok(Value::of(id))
    }

    /// The same number in another type.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        let id = self.expr_as(value, dtype)?;
        self.value(id)
    }

    /// The same bits in another type of equal size.
    pub fn reinterpret(&mut self, value: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(value);
        if from.bits() != dtype.bits() {
            return Err(self.error(format!(
                "{from} has {} bits, so it cannot be reinterpreted as {dtype}, which has {}",
                from.bits(),
                dtype.bits()
            )));
        }
        if from == DType::Bool || dtype == DType::Bool {
            let byte = if from == DType::Bool { self.cast(value, DType::U8)? } else { value };
            let byte = self.reinterpret(byte, if dtype == DType::Bool { DType::U8 } else { dtype })?;
            return self.cast(byte, dtype);
        }
        let id = self.expr(value)?;
        let id = self.exprs.reinterpret(id, dtype);
        self.value(id)
    }

    /// `op(value)`. A function of floats takes an integer as `float32`, and rounding leaves one alone.
    pub fn unary(&mut self, op: Unary, value: Value) -> Result<Value> {
        let given = self.dtype(value);
        let dtype = match op {
            Unary::Not if given.is_float() => {
                return Err(self.error(format!("`~` needs an integer or a bool, and this is {given}")));
            }
            Unary::Neg | Unary::Abs if given == DType::Bool => DType::I32,
            Unary::Not | Unary::Neg | Unary::Abs => given,
            _ if given.is_float() => given,
            Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => return Ok(value),
            _ => DType::F32,
        };
        let id = self.expr_as(value, dtype)?;
        let id = self.exprs.unary(op, id);
        self.value(id)
    }

    /// `op(a, b)`, after promotion. [`Binary::Div`] floors integers and divides floats.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        use Binary::*;
        let mut dtype = promote(self.dtype(a), self.dtype(b));
        if matches!(op, And | Or | Xor | Shl | Shr) {
            if dtype.is_float() {
                return Err(self
                    .error(format!("bit operations need integers, and this is on {dtype}"))
                    .help("`T.reinterpret` gives a float's bits"));
            }
            // A mask takes the other side's type, if that has the bits for it.
            for (literal, other) in [(a, b), (b, a)] {
                let own = self.dtype(other);
                if let (Some(Number::Int(int)), None) = (literal.literal(), other.literal())
                    && own.is_int()
                    && (-(1 << (own.bits() - 1))..1 << own.bits()).contains(&int)
                {
                    dtype = own;
                }
            }
        }
        for (literal, other) in [(a, b), (b, a)] {
            let Some(Number::Int(int)) = literal.literal() else { continue };
            // In a narrow float it would be infinite, or saturate.
            if number::format(dtype)
                .is_some_and(|format| int.unsigned_abs() as f64 > number::decode_float(dtype, format.largest))
            {
                dtype = DType::F32;
            }
            if matches!(op, Add | Sub | Mul)
                && dtype == DType::I64
                && self.dtype(other) == DType::U32
                && fits(DType::U32, int)
            {
                self.warn(
                    format!("{int:#x} is an `int64`, so this does not wrap at 32 bits"),
                    format!("write `T.uint32({int:#x})`, or `T.int64({int:#x})` to keep the upper bits"),
                );
            }
        }
        if dtype == DType::Bool && !matches!(op, And | Or | Xor | Eq | Ne) {
            dtype = DType::I32;
        }
        if op == Mod && dtype.is_float() {
            let quotient = self.floordiv(a, b)?;
            let whole = self.binary(Mul, quotient, b)?;
            return self.binary(Sub, a, whole);
        }
        // An index that meets a size past 2³¹ must not have wrapped on its way there.
        let wide = dtype == DType::I64
            && [a, b].iter().any(|side| side.literal().is_some() && self.dtype(*side) == dtype);
        let mut operand = |value| match wide && self.dtype(value) == DType::I32 {
            true => self.expr(value).map(|id| self.widen(id)),
            false => self.expr_as(value, dtype),
        };
        let (a, b) = (operand(a)?, operand(b)?);
        if matches!(op, Div | Mod) && self.exprs.as_int(b) == Some(0) {
            return Err(self.error("division by zero"));
        }
        let id = self.exprs.binary(op, a, b);
        self.value(id)
    }

    /// Python's `a / b`, which needs a float on one side.
    pub fn divide(&mut self, a: Value, b: Value) -> Result<Value> {
        if !self.dtype(a).is_float() && !self.dtype(b).is_float() {
            return Err(self
                .error("`/` on two integers is ambiguous at run time")
                .help("write `//` or `T.ceildiv`, or cast one side to a float"));
        }
        self.binary(Binary::Div, a, b)
    }

    /// Python's `a // b`.
    pub fn floordiv(&mut self, a: Value, b: Value) -> Result<Value> {
        let quotient = self.binary(Binary::Div, a, b)?;
        self.unary(Unary::Floor, quotient)
    }

    /// The quotient, rounded up.
    pub fn ceildiv(&mut self, a: Value, b: Value) -> Result<Value> {
        let dtype = promote(self.dtype(a), self.dtype(b));
        if dtype.is_float() {
            let quotient = self.binary(Binary::Div, a, b)?;
            return self.unary(Unary::Ceil, quotient);
        }
        let (a, b) = (self.cast(a, dtype)?, self.cast(b, dtype)?);
        let divisor = self.expr(b)?;
        if self.range(divisor).0 >= 0 {
            let less = self.binary(Binary::Sub, b, 1.into())?;
            let sum = self.binary(Binary::Add, a, less)?;
            return self.binary(Binary::Div, sum, b);
        }
        let negated = self.binary(Binary::Sub, 0.into(), a)?;
        let quotient = self.binary(Binary::Div, negated, b)?;
        self.unary(Unary::Neg, quotient)
    }

    /// `a if condition else b`, where both sides have already been computed.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        let dtype = promote(self.dtype(a), self.dtype(b));
        let condition = self.expr_as(condition, DType::Bool)?;
        let (a, b) = (self.expr_as(a, dtype)?, self.expr_as(b, dtype)?);
        let id = match (dtype, self.exprs.as_int(a), self.exprs.as_int(b)) {
            (DType::Bool, _, Some(0)) => self.exprs.binary(Binary::And, condition, a),
            (DType::Bool, Some(1), _) => self.exprs.binary(Binary::Or, condition, b),
            _ => self.exprs.select(condition, a, b),
        };
        self.value(id)
    }

    /// A value as an `int32` or an `int64`. The error calls it `what`.
    pub(super) fn integer(&mut self, value: Value, what: &str) -> Result<ExprId> {
        let dtype = self.dtype(value);
        if dtype.is_float() {
            return Err(self.error(format!("{what} must be an integer, and this is {dtype}")));
        }
        self.expr_as(value, if dtype.bits() > 32 { DType::I64 } else { DType::I32 })
    }

    /// `op(a, b)` on indices, in `int64` if either is.
    pub(super) fn index_op(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        if self.exprs.dtype(a) == self.exprs.dtype(b) {
            return self.exprs.binary(op, a, b);
        }
        let (a, b) = (self.widen(a), self.widen(b));
        self.exprs.binary(op, a, b)
    }

    /// An integer as an index: `int32` if it fits.
    pub(super) fn index_const(&mut self, value: i128) -> ExprId {
        self.exprs.int(if fits(DType::I32, value) { DType::I32 } else { DType::I64 }, value)
    }

    /// `int32` arithmetic redone in `int64`, so that no step of it wraps.
    pub(super) fn widen(&mut self, id: ExprId) -> ExprId {
        use Binary::*;
        let small = self.facts(id).weight <= 256;
        match self.exprs[id] {
            Expr::Binary(op @ (Add | Sub | Mul | Div | Mod | Min | Max), a, b)
                if small && self.exprs.dtype(id) == DType::I32 =>
            {
                let (a, b) = (self.widen(a), self.widen(b));
                self.exprs.binary(op, a, b)
            }
            _ => self.exprs.cast(id, DType::I64),
        }
    }
}
