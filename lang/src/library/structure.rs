//! The names in `T` that shape a function: decorators, annotations, sizes, kernels and loops.

use wavetile_ir::builder::Result;
use wavetile_ir::{DType, Schedule};

use super::methods::spread;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::{Configs, Function, Loop, Role, TensorType, Value};

pub const TABLE: &[Builtin] = &[
    row("jit|lazy_jit", "function out_idx= **options", |e, a| e.with_role(a[0], Role::Jit, a[1])),
    row("compile", "func out_idx= **options", |e, a| e.with_role(a[0], Role::Jit, a[1])),
    row("program", "function", |e, a| e.with_role(a[0], Role::Program, Value::None)),
    row("prim_func", "function **options", |e, a| e.with_role(a[0], Role::PrimFunc, Value::None)),
    row("macro|inline", "function", |e, a| e.with_role(a[0], Role::Macro, Value::None)),
    row("autotune", "function configs **options", |e, a| {
        let function = Function { configs: Some(Configs::Given(a[1])), ..e.function(a[0])? };
        Ok(Value::Function(e.arena.alloc(function)))
    }),
    row("Params", "", |e, _| Err(e.error("`T.Params` is an annotation, as in `weights: T.Params`"))),
    row("Ref|SharedBuffer|FragmentBuffer|LocalBuffer", "*shape **options", |_, _| Ok(Value::None)),
    row("Tensor|Buffer", "shape dtype= data= strides=", |e, a| match a[2] {
        Value::None => tensor(e, a[0], a[1], a[3]),
        _ if !a[3].is_none() => {
            Err(e.error("a view cannot be given strides").help("slice or permute the tensor"))
        }
        data => super::tiles::view(e, &[data, a[0], a[1].or(Value::Str("float32"))]),
    }),
    row("make_tensor|make_tensor_from_addr", "ptr|addr shape dtype= strides=", |e, a| {
        let (address, shape, dtype) =
            (e.scalar(a[0])?, e.scalars(a[1])?, e.dtype(a[2].or(Value::Str("float32")))?);
        let strides = (!a[3].is_none()).then(|| e.scalars(a[3])).transpose()?;
        e.host()?.at_address(address, dtype, shape, strides).map(Value::from)
    }),
    row("StridedTensor", "shape strides dtype=", |e, a| tensor(e, a[0], a[2], a[1])),
    row("dtype|DataType", "name", |e, a| e.dtype(a[0]).map(|dtype| Value::Str(dtype.name()))),
    row("const", "name|value dtype=", |e, a| match a[0] {
        Value::Str(_) => sizes(e, a, true),
        _ if a[1].is_none() => Ok(a[0]),
        _ => super::scalars::cast(e, a),
    }),
    row("dynamic|symbolic", "name dtype=", |e, a| sizes(e, a, false)),
    row("assume", "condition text=", |e, a| {
        let (condition, text) = (e.scalar(a[0])?, e.str(a[1].or(Value::Str("an assumption")))?);
        e.host()?.assume(condition, text).map(Value::from)
    }),
    row("empty", "*shape dtype= device=", |e, a| {
        let (shape, dtype) = shape_and_type(e, a[0], a[1]);
        empty(e, shape, dtype)
    }),
    row("empty_like", "tensor dtype=", |e, a| {
        let (shape, dtype) = (e.attribute(a[0], "shape")?, e.attribute(a[0], "dtype")?);
        empty(e, shape, a[1].or(dtype))
    }),
    row("alloc_global", "shape dtype=", |e, a| empty(e, a[0], a[1])),
    row("Kernel", "*grid threads= ~", |e, a| {
        let threads = a[1].or(Value::Int(128));
        let threads =
            if let Value::Tuple(_) | Value::List(_) = threads { e.items(threads)? } else { vec![threads] };
        let threads = threads
            .into_iter()
            .map(|count| e.small(count, "the number of threads"))
            .collect::<Result<Vec<u32>>>()?;
        Ok(Value::Launch(e.scalars(spread(a[0]))?, e.keep(&threads)))
    }),
    row("Parallel", "*extents ~", |e, a| {
        e.scalars(spread(a[0])).map(|extents| looping(e, Loop::Parallel(extents)))
    }),
    row("grid", "*extents", |e, a| e.scalars(spread(a[0])).map(|extents| looping(e, Loop::Grid(extents)))),
    row("serial|Serial|parallel", "start stop= step= ~", |e, a| serial(e, a, Schedule::Serial)),
    row("unroll|Unroll|vectorized|Vectorized", "start stop= step= ~", |e, a| {
        serial(e, a, Schedule::Unrolled)
    }),
    row("Pipelined", "start stop= num_stages= ~", |e, a| {
        let stages = e.small::<u8>(a[2].or(Value::Int(0)), "`num_stages`")?;
        serial(
            e,
            &[a[0], a[1], Value::None],
            if stages == 0 { Schedule::Serial } else { Schedule::Pipelined(stages.into()) },
        )
    }),
    row("Persistent", "domain wave_size index group_size=", |e, a| {
        let (domain, group) = (e.scalars(a[0])?, e.scalar(a[3].or(Value::Int(8)))?);
        let steps = [e.scalar(a[2])?, e.scalar(a[1])?, group];
        Ok(looping(e, Loop::Persistent(domain, steps)))
    }),
    row("loop_break", "", |e, _| e.build_jump(true).map(Value::from)),
    row("evaluate", "value", |_, _| Ok(Value::None)),
    row("annotate_min_blocks_per_sm", "n", |e, a| {
        let count = e.small(a[0], "a count of workgroups")?;
        e.builder.residency(count).map(Value::from)
    }),
    // Scheduling hints, which are ignored because this compiler makes those choices itself.
    row(
        "use_swizzle|disable_warp_group_reg_alloc|no_set_max_nreg|func_attr|annotate_l2_hit_ratio",
        "*values **options",
        |_, _| Ok(Value::None),
    ),
];

pub const IO: &[Builtin] = &[
    row("prefetch", "*weights", |e, a| hint(e, a[0], true)),
    row("release", "*weights", |e, a| hint(e, a[0], false).map(|_| Value::None)),
    row("store", "tensor name", |e, a| {
        let tensor = e.array(a[0])?;
        match e.array(a[1]) {
            Ok(weight) => e.host()?.store_as_weight(tensor, weight)?,
            Err(_) => {
                let name = e.str(a[1])?;
                e.host()?.store_tensor(tensor, name)?
            }
        }
        Ok(Value::None)
    }),
];

fn hint<'a>(e: &mut Evaluator<'a>, weights: Value<'a>, prefetch: bool) -> Result<Value<'a>> {
    for weight in e.items(spread(weights))? {
        let weight = e.array(weight)?;
        if prefetch { e.host()?.prefetch(weight) } else { e.host()?.release(weight) }?;
    }
    Ok(if let Value::Tuple(&[only]) = weights { only } else { weights })
}

fn tensor<'a>(
    e: &mut Evaluator<'a>,
    shape: Value<'a>,
    dtype: Value<'a>,
    strides: Value<'a>,
) -> Result<Value<'a>> {
    let (shape, dtype) = (e.scalars(shape)?, e.dtype(dtype.or(Value::Str("float32")))?);
    let strides = (!strides.is_none()).then(|| e.scalars(strides)).transpose()?;
    Ok(Value::TensorType(e.arena.alloc(TensorType { dtype, shape, strides })))
}

/// The arguments of `*shape dtype=`, where the type may be the last of the first.
pub fn shape_and_type<'a>(e: &Evaluator<'a>, shape: Value<'a>, dtype: Value<'a>) -> (Value<'a>, Value<'a>) {
    match (shape, dtype) {
        (Value::Tuple([shape @ .., dtype]), Value::None) if e.as_dtype(*dtype).is_some() => {
            (spread(Value::Tuple(shape)), *dtype)
        }
        _ => (spread(shape), dtype),
    }
}

pub fn empty<'a>(e: &mut Evaluator<'a>, shape: Value<'a>, dtype: Value<'a>) -> Result<Value<'a>> {
    let (shape, dtype) = (e.scalars(shape)?, e.dtype(dtype.or(Value::Str("float32")))?);
    e.host()?.empty("", dtype, shape).map(Value::from)
}

fn sizes<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], is_const: bool) -> Result<Value<'a>> {
    let (text, dtype) = (e.str(a[0])?, if a[1].is_none() { DType::I32 } else { e.dtype(a[1])? });
    e.spend(text.len())?;
    let names = text.split([',', ' ', '\n', '\t']).filter(|name| !name.is_empty());
    match names.map(|name| e.size(name, dtype, is_const)).collect::<Result<Vec<_>>>()?[..] {
        [] => Err(e.error("a size needs a name")),
        [only] if !text.contains(',') => Ok(only),
        ref several => Ok(e.tuple(several)),
    }
}

fn looping<'a>(e: &Evaluator<'a>, kind: Loop<'a>) -> Value<'a> {
    Value::Loop(e.arena.alloc(kind))
}

fn serial<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], schedule: Schedule) -> Result<Value<'a>> {
    let (start, stop) = if a[1].is_none() { (Value::Int(0), a[0]) } else { (a[0], a[1]) };
    let bounds = [e.scalar(start)?, e.scalar(stop)?, e.scalar(a[2].or(Value::Int(1)))?];
    Ok(looping(e, Loop::Serial(bounds, schedule)))
}
