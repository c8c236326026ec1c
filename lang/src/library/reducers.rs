//! The names in `T` of reducers: tiles that threads and parallel iterations combine into.

use wavetile_ir::Binary;
use wavetile_ir::builder::{Array, Formula, Result};

use super::tiles::fill;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

pub const TABLE: &[Builtin] = operations![
    /// A shared tile that threads combine into.
    #[rust = "[Builder::reducer]"]
    row("alloc_reducer", "shape dtype op= replication=", |e, a| {
        let (shape, dtype) = (e.scalars(a[0])?, e.dtype(a[1])?);
        let op = match e.str(a[2].or(Value::Str("sum")))? {
            "sum" => Binary::Add,
            "max" => Binary::Max,
            "min" => Binary::Min,
            "bitand" => Binary::And,
            "bitor" => Binary::Or,
            "bitxor" => Binary::Xor,
            other => {
                let error = e.error(format!("unknown reduction `{other}`"));
                return Err(error.help("a reducer's are sum, max, min, bitand, bitor and bitxor"));
            }
        };
        let reducer = e.builder.reducer("", dtype, shape)?;
        e.reducers.insert(reducer, op);
        Ok(reducer.into())
    }),
    /// Starts a reducer at a value, or at the identity of its `op`.
    #[rust = "[Array::fill]"]
    row("reducer_init", "reducer init=", |e, a| {
        let reducer = e.array(a[0])?;
        let dtype = e.builder.dtype_of(&reducer.into());
        let [least, most] = match dtype.is_float() {
            true => [f64::NEG_INFINITY, f64::INFINITY].map(Value::Float),
            false => super::scalars::limits(dtype),
        };
        let identity = match op_of(e, reducer)? {
            Binary::Max => least,
            Binary::Min => most,
            Binary::And if dtype.is_signed() => Value::Int(-1),
            Binary::And => most,
            _ => Value::Int(0),
        };
        fill(e, &[a[0], a[1].or(identity), Value::None])
    }),
    /// Combines a value into an element of a reducer, by its `op`.
    #[rust = "[std::ops::AddAssign], [Value::max] or [Value::min] of an element"]
    row("reducer_update", "&target value", |e, a| {
        let Value::Place(reducer, _) = a[0] else { return Err(e.expected("an element of a reducer", a[0])) };
        let (op, dtype) = (op_of(e, reducer)?, e.builder.dtype_of(&reducer.into()));
        let (old, value) = (e.read(a[0])?, e.formula(Formula::Cast(dtype), &[a[1]])?);
        e.build(op, old, value).and_then(|new| e.write(a[0], new)).map(Value::from)
    }),
    /// Ends the contributions to a reducer, so that it can be read, and copies it to `dst`.
    #[rust = "[Array::finalize]"]
    row("finalize_reducer", "reducer dst= batch= ~", |e, a| {
        e.array(a[0]).map(|reducer| e.builder.finalize_reducer(reducer))?;
        if !a[1].is_none() {
            let [from, to] = e.sides(a[0], a[1])?;
            e.builder.copy_operand(&from, &to)?;
        }
        Ok(Value::None)
    }),
];

fn op_of(e: &Evaluator, reducer: Array) -> Result<Binary> {
    e.reducers.get(&reducer).copied().ok_or_else(|| e.error("this needs a tile from `T.alloc_reducer`"))
}
