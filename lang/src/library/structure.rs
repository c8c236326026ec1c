//! The names in `T` that shape a function: decorators, annotations, sizes, kernels and loops.

use wavetile_ir::builder::Result;
use wavetile_ir::{DType, Schedule};

use super::methods::spread;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::{Configs, Function, Loop, Role, TensorType, Value};

pub const TABLE: &[Builtin] = operations![
    /// Makes a function a kernel, or a factory of one.
    #[rust = "[kernel], or [Source::new]"]
    row("jit|lazy_jit", "function out_idx= **options", |e, a| e.with_role(a[0], Role::Jit, a[1])),
    /// TileLang's `jit` for a function that is already defined.
    #[rust = "[Compiler::compile]"]
    row("compile", "func out_idx= **options", |e, a| e.with_role(a[0], Role::Jit, a[1])),
    /// Makes a function one that launches several kernels, and may take weights.
    #[rust = "[kernel], or [Source::new]"]
    row("program", "function", |e, a| e.with_role(a[0], Role::Program, Value::None)),
    /// Makes a function a kernel whose parameters are all passed at run time.
    #[rust = "[kernel], or [Source::new]"]
    row("prim_func", "function **options", |e, a| e.with_role(a[0], Role::PrimFunc, Value::None)),
    /// Makes a function one that kernels inline.
    #[rust = "[device], or a function that takes the [Builder]"]
    row("macro|inline", "function", |e, a| e.with_role(a[0], Role::Macro, Value::None)),
    /// Gives the tuner sets of compile-time arguments to choose among.
    #[rust = "[Source::tune]"]
    row("autotune", "function configs **options", |e, a| {
        let function = Function { configs: Some(Configs::Given(a[1])), ..e.function(a[0])? };
        Ok(Value::Function(e.arena.alloc(function)))
    }),
    /// Annotates the parameter that takes a checkpoint.
    #[rust = "[Builder::weight]"]
    row("Params", "", |e, _| Err(e.error("`T.Params` is an annotation, as in `weights: T.Params`"))),
    /// Annotates a macro's parameter that is passed by reference.
    #[rust = "a [Variable] or an [Array], which are handles"]
    row("Ref|SharedBuffer|FragmentBuffer|LocalBuffer", "*shape **options", |_, _| Ok(Value::None)),
    /// Annotates a contiguous tensor. With `data`, it is a view of another.
    #[rust = "[Builder::tensor], [Array::view]"]
    row("Tensor|Buffer", "shape dtype= data= strides=", |e, a| match a[2] {
        Value::None => tensor(e, a[0], a[1], a[3]),
        _ if !a[3].is_none() => {
            Err(e.error("a view cannot be given strides").help("slice or permute the tensor"))
        }
        data => super::tiles::view(e, &[data, a[0], a[1].or(Value::Str("float32"))]),
    }),
    /// The tensor at an address. Outside a kernel, it makes a `T.ptr` parameter take such a tensor.
    #[rust = "[Builder::tensor_at], [Builder::strided_tensor_at]"]
    row("make_tensor|make_tensor_from_addr", "ptr|addr shape dtype= strides=", |e, a| {
        if !e.builder.in_kernel() {
            return tensor(e, a[1], a[2], a[3]).and_then(|annotation| e.declare_pointer(a[0], annotation));
        }
        let (address, shape, dtype) =
            (e.scalar(a[0])?, e.scalars(a[1])?, e.dtype(a[2].or(Value::Str("float32")))?);
        let strides = (!a[3].is_none()).then(|| e.scalars(a[3])).transpose()?;
        e.host()?.at_address(address, dtype, shape, strides).map(Value::from)
    }),
    /// Annotates a tensor with these strides, in elements.
    #[rust = "[Builder::strided_tensor]"]
    row("StridedTensor", "shape strides dtype=", |e, a| tensor(e, a[0], a[2], a[1])),
    /// The element type of this name.
    #[rust = "[DType]"]
    row("dtype|DataType", "name", |e, a| match e.lanes_of(a[0])? {
        (dtype, 1) => Ok(Value::from(dtype)),
        _ => Ok(a[0]),
    }),
    /// Sizes that are compiled in, from the tensors or a definition. Of a number, that number.
    #[rust = "[Builder::const_size], [Builder::constant]"]
    row("const", "name|value dtype=", |e, a| match a[0] {
        Value::Str(_) => sizes(e, a, true),
        _ if a[1].is_none() => Ok(a[0]),
        _ => super::scalars::cast(e, a),
    }),
    /// Sizes that are read from the tensors at each call.
    #[rust = "[Builder::size], [Builder::large_size]"]
    row("dynamic|symbolic", "name dtype=", |e, a| sizes(e, a, false)),
    /// Promises a condition. Each call checks one on sizes and scalar arguments.
    #[rust = "[Builder::assume]"]
    row("assume", "condition text=", |e, a| {
        let (condition, text) = (e.scalar(a[0])?, e.str(a[1].or(Value::Str("an assumption")))?);
        e.host()?.assume(condition, text).map(Value::from)
    }),
    /// A new tensor, uninitialised.
    #[rust = "[Builder::output], [Builder::scratch]"]
    row("empty", "*shape dtype= device=", |e, a| {
        let (shape, dtype) = shape_and_type(e, a[0], a[1]);
        empty(e, shape, dtype)
    }),
    /// A new tensor with another's shape, uninitialised.
    #[rust = "[Builder::empty] of [Array::dims]"]
    row("empty_like", "tensor dtype=", |e, a| {
        let (shape, dtype) = (e.attribute(a[0], "shape")?, e.attribute(a[0], "dtype")?);
        empty(e, shape, a[1].or(dtype))
    }),
    /// TileLang's spelling of `empty`.
    #[rust = "[Builder::scratch]"]
    row("alloc_global", "shape dtype=", |e, a| empty(e, a[0], a[1])),
    /// In `with`, launches a grid of workgroups, and gives the workgroup's indices.
    #[rust = "[Builder::kernel]"]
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
    /// A loop whose iterations are independent, and spread over the threads.
    #[rust = "[Builder::parallel]"]
    row("Parallel", "*extents ~", |e, a| {
        e.scalars(spread(a[0])).map(|extents| looping(e, Loop::Parallel(extents)))
    }),
    /// Nested serial loops.
    #[rust = "[Builder::serial], nested"]
    row("grid", "*extents", |e, a| e.scalars(spread(a[0])).map(|extents| looping(e, Loop::Grid(extents)))),
    /// A loop that every thread runs in order.
    #[rust = "[Builder::serial]"]
    row("serial|Serial|parallel", "start stop= step= ~", |e, a| serial(e, a, Schedule::Serial)),
    /// A serial loop that is written out if its length is a constant.
    #[rust = "[Builder::unrolled]"]
    row("unroll|Unroll|vectorized|Vectorized", "start stop= step= ~", |e, a| {
        serial(e, a, Schedule::Unrolled)
    }),
    /// A software-pipelined loop, with the copies of up to `num_stages` iterations under way.
    #[rust = "[Builder::pipelined]"]
    row("Pipelined", "start stop= num_stages= ~", |e, a| {
        let stages = e.small::<u8>(a[2].or(Value::Int(0)), "`num_stages`")?;
        serial(
            e,
            &[a[0], a[1], Value::None],
            if stages == 0 { Schedule::Serial } else { Schedule::Pipelined(stages.into()) },
        )
    }),
    /// A loop over the tiles `index`, `index + wave_size`, ... of a domain.
    #[rust = "[Builder::persistent]"]
    row("Persistent", "domain wave_size index group_size= ~", |e, a| {
        let (domain, group) = (e.scalars(a[0])?, e.scalar(a[3].or(Value::Int(8)))?);
        let steps = [e.scalar(a[2])?, e.scalar(a[1])?, group];
        Ok(looping(e, Loop::Persistent(domain, steps)))
    }),
    /// TileLang's spelling of `break`.
    #[rust = "[Builder::break_loop]"]
    row("loop_break", "", |e, _| e.build_jump(true).map(Value::from)),
    /// Ends the kernel for this thread.
    #[rust = "[Builder::when] around the rest"]
    row("thread_return", "", |e, _| e.leave_kernel()),
    /// TileLang's way to make a statement of an expression. It does nothing.
    #[rust = "a statement, or [drop]"]
    row("evaluate", "value", |_, _| Ok(Value::None)),
    /// Asks that this many workgroups fit on a compute unit.
    #[rust = "[Builder::occupancy]"]
    row("annotate_min_blocks_per_sm", "n", |e, a| {
        let count = e.small(a[0], "a count of workgroups")?;
        e.builder.residency(count).map(Value::from)
    }),
    /// Scheduling hints, which are ignored because the compiler makes those choices itself.
    #[rust = "none is needed; [Compilation::explain] shows the choices"]
    row(
        "use_swizzle|disable_warp_group_reg_alloc|no_set_max_nreg|func_attr|annotate_l2_hit_ratio|annotate_pass_configs|\
         annotate_compile_flags|annotate_restrict_buffers|annotate_host_mapped_buffers|prefetch_l1|prefetch_l2|prefetchu_l1",
        "*values **options",
        |_, _| Ok(Value::None),
    ),
];

pub const IO: &[Builtin] = operations![
    /// Starts to bring weights in, and gives them back at once.
    #[rust = "[Array::prefetch]"]
    row("prefetch", "*weights", |e, a| hint(e, a[0], true)),
    /// Marks weights as the first to go when memory is short.
    #[rust = "[Array::release]"]
    row("release", "*weights", |e, a| hint(e, a[0], false).map(|_| Value::None)),
    /// Writes a tensor to the call's output checkpoint, under a name or in a weight's place.
    #[rust = "[Array::store_as], [Array::store_as_weight]"]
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

pub fn tensor<'a>(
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
