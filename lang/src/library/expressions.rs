//! The names in `T`, and the methods, that give a new tile.

use wavetile_ir::builder::{Formula, Reducing, Result};
use wavetile_ir::{Combine, DType, Space, Unary};

use super::methods::spread;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const REDUCE: &str = "x axis|dim= keepdims|keepdim=";
const SCAN: &str = "x axis|dim reverse=";

pub const TABLE: &[Builtin] = operations![
    /// A new tile of zeros, or outside a kernel a tensor.
    #[rust = "[Builder::zeros]"]
    row("zeros", "*shape dtype=", |e, a| filled(e, a, 0)),
    /// A new tile of ones, or outside a kernel a tensor.
    #[rust = "[Builder::full]"]
    row("ones", "*shape dtype=", |e, a| filled(e, a, 1)),
    /// A new tile of one number, or outside a kernel a tensor.
    #[rust = "[Builder::full]"]
    row("full", "shape fill_value|value dtype=", |e, a| {
        let own = e.scalar(a[1]).map(|value| e.builder.dtype(value))?;
        full(e, a[0], a[1], a[2].or(Value::Str(own.name())))
    }),
    /// Zeros in another's shape.
    #[rust = "[Builder::zeros] of [Array::dims]"]
    row("zeros_like", "x dtype=", |e, a| like(e, a[0], Value::Int(0), a[1])),
    /// One number in another's shape.
    #[rust = "[Builder::full] of [Array::dims]"]
    row("full_like", "x fill_value|value dtype=", |e, a| like(e, a[0], a[1], a[2])),
    /// A tile of the integers that `range` would count.
    #[rust = "[Builder::arange]"]
    row("arange", "start stop= step=", |e, a| {
        let (start, stop) = if a[1].is_none() { (Value::Int(0), a[0]) } else { (a[0], a[1]) };
        let bounds = [e.scalar(start)?, e.scalar(stop)?, e.scalar(a[2].or(Value::Int(1)))?];
        e.builder.range_tile(bounds).map(Value::Tile)
    }),
    /// The matrix product, as `a @ b` is.
    #[rust = "[Array::dot]"]
    row("dot|matmul", "a b", |e, a| e.binary(ruff_python_ast::Operator::MatMult, a[0], a[1])),
    /// Whether any element of a tile is true.
    #[rust = "[Array::any]"]
    row("any_of", "buffer", |e, a| reduced(e, &[a[0], Value::None, Value::None], Reducing::Any)),
    /// Whether all are.
    #[rust = "[Array::all]"]
    row("all_of", "buffer", |e, a| reduced(e, &[a[0], Value::None, Value::None], Reducing::All)),
    /// A copy in shared memory.
    #[rust = "[Array::to_shared]"]
    row("to_shared", "x", |e, a| copy(e, a[0], Space::Shared)),
];

/// Both functions of `T` and methods.
pub const REDUCTIONS: &[Builtin] = operations![
    /// The sums along some dimensions or all, in 32 bits or more.
    #[rust = "[Array::sum]"]
    row("sum", REDUCE, |e, a| reduced(e, a, Reducing::Total(Combine::Sum))),
    /// The means along some dimensions or all.
    #[rust = "[Array::mean]"]
    row("mean", REDUCE, |e, a| reduced(e, a, Reducing::Mean)),
    /// The index of the first maximum along a dimension.
    #[rust = "[Array::argmax]"]
    row("argmax", REDUCE, |e, a| reduced(e, a, Reducing::Index(Combine::Max))),
    /// The index of the first minimum along a dimension.
    #[rust = "[Array::argmin]"]
    row("argmin", REDUCE, |e, a| reduced(e, a, Reducing::Index(Combine::Min))),
];

/// The methods of arrays, slices and expressions alike.
pub const METHODS: &[Builtin] = operations![
    /// The maxima. NaNs are ignored.
    #[rust = "[Array::reduce_max]"]
    row("max|amax", REDUCE, |e, a| reduced(e, a, Reducing::Total(Combine::Max))),
    /// The minima. NaNs are ignored.
    #[rust = "[Array::reduce_min]"]
    row("min|amin", REDUCE, |e, a| reduced(e, a, Reducing::Total(Combine::Min))),
    /// Whether any element is true.
    #[rust = "[Array::any]"]
    row("any", REDUCE, |e, a| reduced(e, a, Reducing::Any)),
    /// Whether all elements are true.
    #[rust = "[Array::all]"]
    row("all", REDUCE, |e, a| reduced(e, a, Reducing::All)),
    /// The running sums along a dimension, as a new tile.
    #[rust = "[Array::scan]"]
    row("cumsum", SCAN, |e, a| {
        let (tile, dim, reverse) = (e.operand(a[0])?, e.small(a[1], "a dimension")?, e.truth(a[2])?);
        e.builder.scanned(Combine::Sum, &tile, dim, reverse).map(Value::Tile)
    }),
    /// A copy in the workgroup's registers.
    #[rust = "[Array::to_fragment]"]
    row("copy|clone", "x", |e, a| copy(e, a[0], Space::Fragment)),
    /// The magnitudes.
    #[rust = "[Array::abs]"]
    row("abs", "x", |e, a| e.formula(Formula::Unary(Unary::Abs), a)),
    /// The elements in another type.
    #[rust = "[Array::cast]"]
    row("astype|to", "x dtype", super::scalars::cast),
    /// A view with the dimensions in another order.
    #[rust = "[Array::permute]"]
    row("permute", "x *dims", |e, a| {
        let dims = e.items(spread(a[1]))?;
        let order = dims.into_iter().map(|dim| dimension(e, a[0], dim)).collect::<Result<Vec<_>>>()?;
        permuted(e, a[0], &order)
    }),
    /// A view with two dimensions swapped.
    #[rust = "[Array::t], [Array::permute]"]
    row("transpose", "x dim0 dim1", |e, a| {
        let mut order: Vec<usize> = (0..rank(e, a[0])?).collect();
        order.swap(dimension(e, a[0], a[1])?, dimension(e, a[0], a[2])?);
        permuted(e, a[0], &order)
    }),
];

fn rank<'a>(e: &mut Evaluator<'a>, tile: Value<'a>) -> Result<usize> {
    e.operand(tile).and_then(|tile| e.builder.shape_of(&tile)).map(|shape| shape.len())
}

fn dimension<'a>(e: &mut Evaluator<'a>, tile: Value<'a>, dim: Value<'a>) -> Result<usize> {
    let (dim, rank) = (e.int(dim)?, rank(e, tile)?);
    e.offset(dim, rank).map_err(|_| e.error(format!("a buffer of {rank} dimensions has no dimension {dim}")))
}

pub fn permuted<'a>(e: &mut Evaluator<'a>, tile: Value<'a>, order: &[usize]) -> Result<Value<'a>> {
    let tile = e.operand(tile)?;
    e.host()?.permuted(&tile, order).map(|view| e.value_of(view))
}

fn copy<'a>(e: &mut Evaluator<'a>, tile: Value<'a>, space: Space) -> Result<Value<'a>> {
    e.operand(tile).and_then(|tile| e.builder.copy_of(&tile, space)).map(Value::Tile)
}

/// `T.zeros((m, n), dtype)` and `T.zeros(m, n, dtype=dtype)` alike.
fn filled<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], value: i128) -> Result<Value<'a>> {
    let (shape, dtype) = super::structure::shape_and_type(e, a[0], a[1]);
    full(e, shape, Value::Int(value), dtype.or(Value::Str(DType::F32.name())))
}

fn like<'a>(
    e: &mut Evaluator<'a>,
    model: Value<'a>,
    value: Value<'a>,
    dtype: Value<'a>,
) -> Result<Value<'a>> {
    let (shape, own) = (e.attribute(model, "shape")?, e.attribute(model, "dtype")?);
    full(e, shape, value, dtype.or(own))
}

fn full<'a>(
    e: &mut Evaluator<'a>,
    shape: Value<'a>,
    value: Value<'a>,
    dtype: Value<'a>,
) -> Result<Value<'a>> {
    let (shape, value, dtype) = (e.scalars(shape)?, e.scalar(value)?, e.dtype(dtype)?);
    e.host()?.full(shape, value, dtype).map(|tile| e.value_of(tile))
}

/// Takes a tile, its dimensions and whether they are kept.
pub fn reduced<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], how: Reducing) -> Result<Value<'a>> {
    if !e.is_tile(a[0]) {
        return Err(e.expected("a tile", a[0]));
    }
    let dims = match a[1] {
        Value::None => None,
        Value::Tuple(_) | Value::List(_) => Some(e.items(a[1])?),
        dim => Some(vec![dim]),
    };
    let small = |dims: Vec<Value<'a>>| dims.into_iter().map(|dim| e.small(dim, "a dimension")).collect();
    let dims: Option<Vec<i64>> = dims.map(small).transpose()?;
    let (tile, keeps) = (e.operand(a[0])?, e.truth(a[2])?);
    e.builder.reduced(how, &tile, dims.as_deref(), keeps).map(|result| e.value_of(result))
}
