//! Pure expressions, hash-consed in an arena: equal ids mean equal values.

use std::ops::Index;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{BufferId, DType, number};

/// An expression in an [`Exprs`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExprId(u32);
entity_impl!(ExprId, "e");

/// A value that a parameter, a loop or a statement defines, once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Var(u32);
entity_impl!(Var, "v");

/// A scalar, or in thread IR a short vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    /// The element type.
    pub dtype: DType,
    /// 1 for a scalar.
    pub length: u32,
}

impl Type {
    /// The bytes that a value takes in memory, rounded up.
    pub fn bytes(self) -> u32 {
        (self.length * self.dtype.bits()).div_ceil(8)
    }
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Type {
        Type { dtype, length: 1 }
    }
}

/// Operations on one operand. The result has the operand's type. Functions of floats narrower than
/// `float32` are computed in `float32` and rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    /// `-x`; integers wrap.
    Neg,
    /// The magnitude; integers wrap.
    Abs,
    /// Every bit of an integer flipped, or a `bool` negated.
    Not,
    /// How many bits of an unsigned integer are set.
    Popcount,
    /// A float rounded down.
    Floor,
    /// A float rounded up.
    Ceil,
    /// A float rounded towards zero.
    Trunc,
    /// A float rounded to nearest, ties to even.
    Round,
    /// √x, correctly rounded.
    Sqrt,
    /// 1/√x.
    Rsqrt,
    /// 1/x, to within the hardware's accuracy.
    Reciprocal,
    /// 2ˣ.
    Exp2,
    /// eˣ.
    Exp,
    /// log₂ x.
    Log2,
    /// ln x.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// 1/(1 + e⁻ˣ).
    Sigmoid,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
}

/// Operations on two operands of one type. Comparisons give `bool`, and the rest that type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    /// `a + b`. A back end may fuse it with a float multiplication.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b` for floats and Python's `a // b` for integers, where dividing by zero gives zero.
    Div,
    /// Python's `a % b`, exactly. If `b` is zero, that is zero for integers and NaN for floats.
    Mod,
    /// The smaller; a NaN is ignored.
    Min,
    /// The larger; a NaN is ignored.
    Max,
    /// `a & b`, for integers and `bool`.
    And,
    /// `a | b`, for integers and `bool`.
    Or,
    /// `a ^ b`, for integers and `bool`.
    Xor,
    /// `a << b`. A count outside `0..bits` shifts everything out.
    Shl,
    /// `a >> b`, keeping the sign of a signed type. A count outside `0..bits` shifts everything out.
    Shr,
    /// `a == b`; false for a NaN.
    Eq,
    /// `a != b`; true for a NaN.
    Ne,
    /// `a < b`; false for a NaN.
    Lt,
    /// `a <= b`; false for a NaN.
    Le,
}

impl Binary {
    /// Whether the result is a `bool`.
    pub fn compares(self) -> bool {
        matches!(self, Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le)
    }

    /// The result on integers of `dtype`, before wrapping.
    pub fn on_ints(self, dtype: DType, a: i128, b: i128) -> i128 {
        let floor = || a / b - i128::from(a % b != 0 && (a < 0) != (b < 0));
        let count = || if (0..i128::from(dtype.bits())).contains(&b) { b as u32 } else { dtype.bits() };
        match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div | Binary::Mod if b == 0 => 0,
            Binary::Div => floor(),
            Binary::Mod => a - floor() * b,
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => a << count(),
            Binary::Shr => a >> count(),
            Binary::Eq => (a == b).into(),
            Binary::Ne => (a != b).into(),
            Binary::Lt => (a < b).into(),
            Binary::Le => (a <= b).into(),
        }
    }
}

/// One node. Its operands always have smaller ids than it has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expr {
    /// A scalar's bit pattern, with the unused high bits zero.
    Const(u64),
    /// A variable.
    Var(Var),
    /// The thread's index in its workgroup, an `int32`.
    Thread,
    /// The workgroup's index along x, y or z, an `int32`.
    Workgroup(u8),
    /// An operation on one scalar.
    Unary(Unary, ExprId),
    /// An operation on two scalars.
    Binary(Binary, ExprId, ExprId),
    /// The second operand if the first is true, otherwise the third.
    Select(ExprId, ExprId, ExprId),
    /// The same number in another type. Floats round as [`number::encode_float`] does. Floats go to integers
    /// towards zero, saturating, with zero for NaN. Integers wrap. Anything but zero is a true `bool`.
    Cast(ExprId),
    /// The same bits in another type of equal size.
    Reinterpret(ExprId),
    /// `a * b + c` on floats of 32 bits or more, rounded once.
    Fma(ExprId, ExprId, ExprId),
    /// Thread IR: a vector of scalars.
    Vector(Vec<ExprId>),
    /// Thread IR: one element of a vector.
    Extract(ExprId, u32),
    /// Thread IR: where a buffer starts, in bytes: an `int64` for global memory and an `int32` for shared.
    Address(BufferId),
    /// Thread IR: the `int64` address of one of the kernel's tensor maps.
    TensorMap(u32),
}

impl Expr {
    /// The same node with each operand replaced.
    pub fn map(&self, mut f: impl FnMut(ExprId) -> ExprId) -> Expr {
        match self {
            Expr::Unary(op, a) => Expr::Unary(*op, f(*a)),
            Expr::Binary(op, a, b) => Expr::Binary(*op, f(*a), f(*b)),
            Expr::Select(a, b, c) => Expr::Select(f(*a), f(*b), f(*c)),
            Expr::Fma(a, b, c) => Expr::Fma(f(*a), f(*b), f(*c)),
            Expr::Cast(a) => Expr::Cast(f(*a)),
            Expr::Reinterpret(a) => Expr::Reinterpret(f(*a)),
            Expr::Vector(items) => Expr::Vector(items.iter().copied().map(f).collect()),
            Expr::Extract(a, index) => Expr::Extract(f(*a), *index),
            leaf => leaf.clone(),
        }
    }

    /// Calls `f` on each operand.
    pub fn for_each(&self, mut f: impl FnMut(ExprId)) {
        self.map(|operand| {
            f(operand);
            operand
        });
    }
}

/// A variable's name and type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VarData {
    /// Its name in the script, or empty.
    pub name: String,
    /// Its type.
    pub ty: Type,
}

/// The arena of a kernel's expressions and variables. Its constructors fold integer constants and
/// identities, and check nothing: the builder and the verifier do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exprs {
    /// The variables.
    pub vars: PrimaryMap<Var, VarData>,
    nodes: PrimaryMap<ExprId, (Expr, Type)>,
    #[serde(skip)]
    ids: FxHashMap<(Expr, Type), ExprId>,
}

impl PartialEq for Exprs {
    fn eq(&self, other: &Exprs) -> bool {
        self.vars == other.vars && self.nodes == other.nodes
    }
}

impl Index<ExprId> for Exprs {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.nodes[id].0
    }
}

impl Exprs {
    /// Every expression, operands first.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = ExprId> + use<> {
        self.nodes.keys()
    }

    /// An expression's type.
    pub fn ty(&self, id: ExprId) -> Type {
        self.nodes[id].1
    }

    /// An expression's element type.
    pub fn dtype(&self, id: ExprId) -> DType {
        self.ty(id).dtype
    }

    /// The value of an integer or `bool` constant.
    pub fn as_int(&self, id: ExprId) -> Option<i128> {
        match self[id] {
            Expr::Const(bits) if !self.dtype(id).is_float() => Some(number::decode_int(self.dtype(id), bits)),
            _ => None,
        }
    }

    /// Adds a node as it is, or finds its equal.
    pub fn intern(&mut self, expr: Expr, ty: impl Into<Type>) -> ExprId {
        if self.ids.is_empty() {
            // An arena that was read from a file has no table yet.
            self.ids.extend(self.nodes.iter().map(|(id, node)| (node.clone(), id)));
        }
        *self.ids.entry((expr, ty.into())).or_insert_with_key(|node| self.nodes.push(node.clone()))
    }

    /// Adds a node through the constructor of its kind, so that it folds.
    pub fn fold(&mut self, expr: Expr, ty: Type) -> ExprId {
        match expr {
            Expr::Unary(op, a) => self.unary(op, a),
            Expr::Binary(op, a, b) => self.binary(op, a, b),
            Expr::Select(condition, a, b) => self.select(condition, a, b),
            Expr::Cast(a) => self.cast(a, ty.dtype),
            Expr::Reinterpret(a) => self.reinterpret(a, ty),
            Expr::Vector(items) => self.vector(&items),
            Expr::Extract(a, index) => self.extract(a, index),
            other => self.intern(other, ty),
        }
    }

    /// Makes a variable, and returns it with the expression that reads it.
    pub fn define(&mut self, name: &str, ty: impl Into<Type>) -> (Var, ExprId) {
        let var = self.vars.push(VarData { name: name.to_owned(), ty: ty.into() });
        (var, self.var(var))
    }

    /// The expression that reads a variable.
    pub fn var(&mut self, var: Var) -> ExprId {
        self.intern(Expr::Var(var), self.vars[var].ty)
    }

    /// The thread's index in its workgroup.
    pub fn thread(&mut self) -> ExprId {
        self.intern(Expr::Thread, DType::I32)
    }

    /// `n`, if this is `thread // n`, on which each `n` consecutive threads agree.
    pub fn group_size(&self, id: ExprId) -> Option<u32> {
        let Expr::Binary(Binary::Div, thread, size) = self[id] else { return None };
        let size = self.as_int(size).filter(|&size| size > 0 && self[thread] == Expr::Thread)?;
        size.try_into().ok()
    }

    /// An integer as a constant of any type.
    pub fn int(&mut self, dtype: DType, value: impl Into<i128>) -> ExprId {
        let value = value.into();
        if dtype.is_float() {
            return self.float(dtype, value as f64);
        }
        self.intern(Expr::Const(number::encode_int(dtype, value)), dtype)
    }

    /// An `int32` constant.
    pub fn i32(&mut self, value: impl Into<i128>) -> ExprId {
        self.int(DType::I32, value)
    }

    /// A `bool` constant.
    pub fn bool(&mut self, value: bool) -> ExprId {
        self.int(DType::Bool, value)
    }

    /// A constant of a float type.
    pub fn float(&mut self, dtype: DType, value: f64) -> ExprId {
        self.intern(Expr::Const(number::encode_float(dtype, value)), dtype)
    }

    /// The value of a type whose bits are all zero.
    pub fn zero(&mut self, ty: Type) -> ExprId {
        let zero = self.int(ty.dtype, 0);
        self.vector(&vec![zero; ty.length as usize])
    }

    /// `op(a)`.
    pub fn unary(&mut self, op: Unary, a: ExprId) -> ExprId {
        let dtype = self.dtype(a);
        match (op, self.as_int(a), &self[a]) {
            (Unary::Not, Some(value), _) if dtype == DType::Bool => self.bool(value == 0),
            (Unary::Not, Some(value), _) => self.int(dtype, !value),
            (Unary::Neg, Some(value), _) => self.int(dtype, -value),
            (Unary::Neg, None, &Expr::Const(bits)) => self.float(dtype, -number::decode_float(dtype, bits)),
            _ => self.intern(Expr::Unary(op, a), dtype),
        }
    }

    /// `op(a, b)`, for operands of one type.
    pub fn binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        use Binary::*;
        let dtype = self.dtype(a);
        let result = if op.compares() { DType::Bool } else { dtype };
        match (op, self.as_int(a), self.as_int(b)) {
            (_, Some(x), Some(y)) => self.int(result, op.on_ints(dtype, x, y)),
            (Add | Mul | And | Or | Xor, Some(_), None) => self.binary(op, b, a),
            (Add | Sub | Or | Xor | Shl | Shr, _, Some(0)) | (Mul | Div, _, Some(1)) => a,
            (Mul | And, _, Some(0)) => b,
            (Mod, _, Some(1)) => self.int(dtype, 0),
            (And, _, Some(1)) if dtype == DType::Bool => a,
            (Or, _, Some(1)) if dtype == DType::Bool => b,
            (And | Or | Min | Max, ..) if a == b => a,
            _ => self.intern(Expr::Binary(op, a, b), result),
        }
    }

    /// `op(a, b)`, where `b` becomes a constant of `a`'s type.
    pub fn binary_int(&mut self, op: Binary, a: ExprId, b: impl Into<i128>) -> ExprId {
        let b = self.int(self.dtype(a), b);
        self.binary(op, a, b)
    }

    /// `a if condition else b`.
    pub fn select(&mut self, condition: ExprId, a: ExprId, b: ExprId) -> ExprId {
        match self.as_int(condition) {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => self.intern(Expr::Select(condition, a, b), self.ty(a)),
        }
    }

    /// The number `a` in another type.
    pub fn cast(&mut self, a: ExprId, dtype: DType) -> ExprId {
        let from = self.dtype(a);
        match (self.as_int(a), &self[a]) {
            _ if from == dtype => a,
            // A larger integer would be rounded twice on its way through `f64`.
            (Some(value), _) if !dtype.is_float() || value.abs() <= 1 << 53 => self.int(dtype, value),
            (None, &Expr::Const(bits)) if dtype.is_float() => {
                self.float(dtype, number::decode_float(from, bits))
            }
            _ => self.intern(Expr::Cast(a), dtype),
        }
    }

    /// The bits of `a` in another type of equal size.
    pub fn reinterpret(&mut self, a: ExprId, ty: impl Into<Type>) -> ExprId {
        let ty = ty.into();
        match self[a] {
            _ if self.ty(a) == ty => a,
            Expr::Reinterpret(inner) => self.reinterpret(inner, ty),
            Expr::Const(bits) if ty.length == 1 => self.intern(Expr::Const(bits), ty),
            _ => self.intern(Expr::Reinterpret(a), ty),
        }
    }

    /// A vector of scalars. One item is itself, and so is a vector that is put together as it was taken apart.
    pub fn vector(&mut self, items: &[ExprId]) -> ExprId {
        let ty = Type { dtype: self.dtype(items[0]), length: items.len() as u32 };
        match self[items[0]] {
            _ if items.len() == 1 => items[0],
            Expr::Extract(whole, 0)
                if self.ty(whole) == ty
                    && (0..).zip(items).all(|(n, &item)| self[item] == Expr::Extract(whole, n)) =>
            {
                whole
            }
            _ => self.intern(Expr::Vector(items.to_vec()), ty),
        }
    }

    /// One element of a vector; a scalar is its own element 0.
    pub fn extract(&mut self, a: ExprId, index: u32) -> ExprId {
        match &self[a] {
            _ if self.ty(a).length == 1 => a,
            Expr::Vector(items) => items[index as usize],
            _ => self.intern(Expr::Extract(a, index), self.dtype(a)),
        }
    }

    /// `id` with replacements made. `replaced` holds them, and gains every node met on the way, so one map
    /// serves many calls; it must know of a variable before a call meets it.
    pub fn substitute(&mut self, id: ExprId, replaced: &mut FxHashMap<ExprId, ExprId>) -> ExprId {
        if let Some(&known) = replaced.get(&id) {
            return known;
        }
        let old = self[id].clone();
        let new = old.map(|operand| self.substitute(operand, replaced));
        let result = if new == old { id } else { self.fold(new, self.ty(id)) };
        replaced.insert(id, result);
        result
    }

    /// These expressions and all those under them, each once.
    pub fn reachable(&self, mut pending: Vec<ExprId>) -> impl Iterator<Item = ExprId> {
        let mut seen = rustc_hash::FxHashSet::default();
        std::iter::from_fn(move || {
            let id = std::iter::from_fn(|| pending.pop()).find(|&id| seen.insert(id))?;
            self[id].for_each(|operand| pending.push(operand));
            Some(id)
        })
    }

    /// Whether `test` holds for `id` or for any expression under it.
    pub fn any(&self, id: ExprId, mut test: impl FnMut(&Expr) -> bool) -> bool {
        self.reachable(vec![id]).any(|id| test(&self[id]))
    }

    /// `id` as the host computes it, given the index of each variable, or `None` if the host cannot.
    pub fn to_size(&self, id: ExprId, index: &impl Fn(Var) -> Option<u32>) -> Option<crate::Size> {
        use crate::{Size, SizeOp};
        let size = |id| self.to_size(id, index);
        let not = |size| Size::op(SizeOp::Sub, Size::Const(1), size);
        let dtype = self.dtype(id);
        Some(match self[id] {
            _ if dtype.is_float() => return None,
            Expr::Const(_) => Size::Const(self.as_int(id)?.try_into().ok()?),
            Expr::Var(var) => Size::Var(index(var)?),
            Expr::Cast(a) if dtype.bits() >= 32 => size(a)?,
            Expr::Unary(Unary::Neg, a) => Size::op(SizeOp::Sub, Size::Const(0), size(a)?),
            Expr::Unary(Unary::Not, a) if dtype == DType::Bool => not(size(a)?),
            Expr::Select(condition, a, b) => {
                let difference = Size::op(SizeOp::Sub, size(a)?, size(b)?);
                Size::op(SizeOp::Add, size(b)?, Size::op(SizeOp::Mul, size(condition)?, difference))
            }
            Expr::Binary(op @ (Binary::Shl | Binary::Shr), a, b) => {
                let factor = Size::Const(1 << self.as_int(b).filter(|count| (0..63).contains(count))?);
                Size::op(if op == Binary::Shl { SizeOp::Mul } else { SizeOp::Div }, size(a)?, factor)
            }
            Expr::Binary(op, a, b) => {
                let (a, b) = (size(a)?, size(b)?);
                match op {
                    Binary::Add => Size::op(SizeOp::Add, a, b),
                    Binary::Sub => Size::op(SizeOp::Sub, a, b),
                    Binary::Mul => Size::op(SizeOp::Mul, a, b),
                    Binary::Div => Size::op(SizeOp::Div, a, b),
                    Binary::Mod => Size::op(SizeOp::Mod, a, b),
                    Binary::Min => Size::op(SizeOp::Min, a, b),
                    Binary::Max => Size::op(SizeOp::Max, a, b),
                    Binary::And if dtype == DType::Bool => Size::op(SizeOp::Min, a, b),
                    Binary::Or if dtype == DType::Bool => Size::op(SizeOp::Max, a, b),
                    Binary::Eq => Size::op(SizeOp::Eq, a, b),
                    Binary::Ne => not(Size::op(SizeOp::Eq, a, b)),
                    Binary::Lt => Size::op(SizeOp::Lt, a, b),
                    Binary::Le => not(Size::op(SizeOp::Lt, b, a)),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}
