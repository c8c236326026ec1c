//! Scalars: literals, expressions, and conversions between their types.

use cranelift_entity::EntityRef;

use super::{Builder, MAX_EXPRESSION_DEPTH, MAX_NODES, Result};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, number};

/// A scalar: a literal that has no type yet, or an expression.
#[derive(Clone, Copy, Debug)]
pub struct Value(Repr);

#[derive(Clone, Copy, Debug)]
enum Repr {
    Literal(Number),
    Expr(ExprId, Origin),
}

/// Where an expression's type came from. That decides what it becomes in a wider one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// From data or a cast, as a NumPy scalar's does.
    Typed,
    /// It is what Python would hold as an `int`: made of sizes, indices and literals. It never wraps.
    Count,
    /// From a default, or from narrow operands. This is the same computation in `float64` or `int64`.
    Provisional(ExprId),
    /// From a signed and an unsigned operand, which in C would have given this unsigned type.
    Mixed(DType),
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

impl From<Number> for Value {
    fn from(number: Number) -> Value {
        Value(Repr::Literal(number))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        (self.id(), self.literal()) == (other.id(), other.literal())
    }
}

impl Value {
    /// The number, if this is a literal.
    pub fn literal(self) -> Option<Number> {
        match self.0 {
            Repr::Literal(number) => Some(number),
            Repr::Expr(..) => None,
        }
    }

    pub(super) fn of(id: ExprId) -> Value {
        Value(Repr::Expr(id, Origin::Typed))
    }

    /// A size or an index.
    pub(super) fn count(id: ExprId) -> Value {
        Value(Repr::Expr(id, Origin::Count))
    }

    pub(super) fn id(self) -> Option<ExprId> {
        match self.0 {
            Repr::Literal(_) => None,
            Repr::Expr(id, _) => Some(id),
        }
    }

    pub(super) fn origin(self) -> Origin {
        match self.0 {
            Repr::Literal(Number::Int(_) | Number::Bool(_)) => Origin::Count,
            Repr::Literal(Number::Float(_)) => Origin::Typed,
            Repr::Expr(_, origin) => origin,
        }
    }

    pub(super) fn with(self, origin: Origin) -> Value {
        self.id().map_or(self, |id| Value(Repr::Expr(id, origin)))
    }

    pub(super) fn is_count(self) -> bool {
        self.origin() == Origin::Count
    }
}

pub(super) fn fits(dtype: DType, value: i128) -> bool {
    let (least, most) = number::int_range(dtype);
    (least..=most).contains(&value)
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
            Repr::Expr(id, _) => self.exprs.dtype(id),
        }
    }

    /// Whether Python would hold a value as a `float`, so that it keeps all its digits beside a `float64`.
    pub(super) fn is_untyped_float(&self, value: Value) -> bool {
        self.dtype(value) == DType::F32
            && (value.id().is_none() || matches!(value.origin(), Origin::Provisional(_)))
    }

    /// The number that a value always has, if that is known now.
    pub fn constant(&mut self, value: Value) -> Option<Number> {
        let Some(mut id) = value.id() else { return value.literal() };
        if value.is_count() {
            return self.constant_count(value).map(Number::Int);
        }
        if let Origin::Provisional(wide) = value.origin()
            && self.is_untyped_float(value)
        {
            id = wide;
        }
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
            Repr::Expr(..)
                if self.in_kernel()
                    && let Some(count) = self.constant_count(value) =>
            {
                self.exprs.int(dtype, count)
            }
            Repr::Expr(id, origin) => {
                let own = self.exprs.dtype(id);
                let widens = dtype != DType::Bool
                    && match own.is_float() {
                        true => dtype == DType::F64,
                        false => dtype.is_float() || dtype.bits() > own.bits(),
                    };
                let id = match origin {
                    Origin::Provisional(wide) if widens => wide,
                    Origin::Count if widens && own == DType::I32 && self.may_wrap(id) => self.widen(id),
                    _ => id,
                };
                let id = self.in_scope_here(id)?;
                let id = match origin {
                    // Arithmetic in 64 bits is slow, so it is left only where it matters.
                    Origin::Provisional(_) | Origin::Mixed(_)
                        if self.exprs.dtype(id) == DType::I64
                            && (dtype.is_int() && dtype.bits() <= 32 || self.always_fits(id, DType::I32)) =>
                    {
                        self.low_word(id)
                    }
                    _ => id,
                };
                self.exprs.cast(id, dtype)
            }
        })
    }

    fn in_scope_here(&mut self, id: ExprId) -> Result<ExprId> {
        let scope = self.facts(id).scope;
        if !self.is_open(scope) {
            return Err(self
                .error("this uses a value after the end of the block that made it")
                .help("to carry a value out of a loop or a condition, keep it in `T.alloc_var`"));
        }
        Ok(if self.in_kernel() { self.resolve(id) } else { id })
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

    /// Python's `float(value)`.
    pub fn to_float(&mut self, value: Value) -> Result<Value> {
        self.with_all_digits([value], |builder, [value]| {
            let is_double = builder.dtype(value) == DType::F64;
            builder.cast(value, if is_double { DType::F64 } else { DType::F32 })
        })
    }

    /// Python's `int(value)`.
    pub fn to_int(&mut self, value: Value) -> Result<Value> {
        match self.dtype(value) {
            dtype if dtype.is_int() => Ok(value),
            DType::F32 | DType::F64 | DType::BF16 => {
                let wide = self.expr_as(value, DType::I64)?;
                Ok(self.cast(value, DType::I32)?.with(Origin::Provisional(wide)))
            }
            _ => self.cast(value, DType::I32),
        }
    }

    /// `compute(operands)`. Where that is `float32` only by default, it is also computed in `float64`.
    pub(super) fn with_all_digits<const N: usize>(
        &mut self,
        operands: [Value; N],
        compute: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let result = compute(self, operands)?;
        let is_typed = |value: &Value| self.dtype(*value).is_float() && !self.is_untyped_float(*value);
        if self.dtype(result) != DType::F32 || operands.iter().any(is_typed) {
            return Ok(result);
        }
        let mut doubles = operands;
        for operand in &mut doubles {
            *operand = self.cast(*operand, DType::F64)?;
        }
        let wide = compute(self, doubles)?;
        Ok(result.with(Origin::Provisional(self.expr(wide)?)))
    }

    /// The same bits in another type of equal size.
    pub fn reinterpret(&mut self, mut value: Value, dtype: DType) -> Result<Value> {
        if let Origin::Mixed(unsigned) = value.origin()
            && unsigned.bits() == dtype.bits()
        {
            value = self.cast(value, unsigned)?;
        }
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

    /// A value as an `int32` or an `int64`. The error calls it `what`.
    pub(super) fn integer(&mut self, value: Value, what: &str) -> Result<ExprId> {
        let dtype = self.dtype(value);
        if dtype.is_float() {
            return Err(self.error(format!("{what} must be an integer, and this is {dtype}")));
        }
        let is_large = self.constant_count(value).is_some_and(|count| !fits(DType::I32, count));
        self.expr_as(value, if dtype.bits() > 32 || is_large { DType::I64 } else { DType::I32 })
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
}
