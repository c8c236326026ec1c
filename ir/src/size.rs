//! Integer expressions that the host evaluates at each call: shapes, grids and conditions.

use serde::{Deserialize, Serialize};

/// The largest dynamic `int32` size that a call accepts. The margin under 2³¹ lets the compiler prove
/// that rounding a size up to whole tiles does not wrap.
pub const MAX_DYNAMIC_SIZE: i64 = (1 << 31) - (1 << 24);

/// An integer known at call time. Conditions are 1 or 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    /// A constant.
    Const(i64),
    /// In a [`Plan`](crate::host::Plan), an index into its scalars. In an
    /// [`Entry`](crate::launch::Entry), an index into the launch's arguments.
    Var(u32),
    /// An operation on two sizes.
    Op(SizeOp, Box<Size>, Box<Size>),
}

/// The operations of a [`Size`], with Python's meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SizeOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a // b`
    Div,
    /// `a % b`
    Mod,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// `a == b`
    Eq,
    /// `a < b`
    Lt,
}

impl Size {
    /// `op(a, b)`.
    pub fn op(op: SizeOp, a: Size, b: Size) -> Size {
        Size::Op(op, Box::new(a), Box::new(b))
    }

    /// Its operations and leaves, outermost first.
    pub fn nodes(&self) -> impl Iterator<Item = &Size> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if let Size::Op(_, a, b) = node {
                pending.extend([&**b, &**a]);
            }
            Some(node)
        })
    }

    /// The text, given the name of each variable.
    pub(crate) fn text(&self, name: &impl Fn(u32) -> String) -> String {
        let (op, a, b) = match self {
            Size::Const(value) => return value.to_string(),
            Size::Var(index) => return name(*index),
            Size::Op(op, a, b) => (op, a, b),
        };
        let sign = match op {
            SizeOp::Min => return format!("min({}, {})", a.text(name), b.text(name)),
            SizeOp::Max => return format!("max({}, {})", a.text(name), b.text(name)),
            SizeOp::Add => "+",
            SizeOp::Sub => "-",
            SizeOp::Mul => "*",
            SizeOp::Div => "//",
            SizeOp::Mod => "%",
            SizeOp::Eq => "==",
            SizeOp::Lt => "<",
        };
        let operand = |size: &Size| match size {
            Size::Const(_) | Size::Var(_) | Size::Op(SizeOp::Min | SizeOp::Max, ..) => size.text(name),
            Size::Op(..) => format!("({})", size.text(name)),
        };
        format!("{} {sign} {}", operand(a), operand(b))
    }

    /// The value, or `None` for an unknown variable, an overflow or a division by zero.
    #[inline(always)]
    pub fn eval(&self, var: &impl Fn(u32) -> Option<i64>) -> Option<i64> {
        match self {
            Size::Const(value) => Some(*value),
            Size::Var(index) => var(*index),
            Size::Op(op, a, b) => Size::apply(*op, a, b, var),
        }
    }

    /// Most sizes are leaves. With the recursion here, [`eval`](Self::eval) can be inlined for them.
    fn apply(op: SizeOp, a: &Size, b: &Size, var: &impl Fn(u32) -> Option<i64>) -> Option<i64> {
        op.apply(a.eval(var)?, b.eval(var)?)
    }
}

impl SizeOp {
    /// The result, or `None` for an overflow or a division by zero.
    #[inline(always)]
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        let floor = || {
            // Most divisors are tile sizes.
            if b > 0 && b & (b - 1) == 0 {
                return Some(a >> b.trailing_zeros());
            }
            let quotient = a.checked_div(b)?;
            Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
        };
        match self {
            SizeOp::Add => a.checked_add(b),
            SizeOp::Sub => a.checked_sub(b),
            SizeOp::Mul => a.checked_mul(b),
            SizeOp::Div => floor(),
            SizeOp::Mod => Some(a.wrapping_sub(floor()?.wrapping_mul(b))),
            SizeOp::Min => Some(a.min(b)),
            SizeOp::Max => Some(a.max(b)),
            SizeOp::Eq => Some(i64::from(a == b)),
            SizeOp::Lt => Some(i64::from(a < b)),
        }
    }
}

/// A condition that a call must meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    /// Non-zero when the condition holds.
    pub holds: Size,
    /// The condition as the user would write it, for the error.
    pub text: String,
}
