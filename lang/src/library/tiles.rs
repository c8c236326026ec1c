//! The names in `T` that allocate tiles and work on them.

use wavetile_ir::builder::{
    self, Builder, Formula, GemmOptions, Index, Place, ReduceOptions, Reducing, Result, Window, Work,
};
use wavetile_ir::{Binary, Combine, DType, Space, Unary, WavePolicy};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

pub const POLICIES: [(&str, WavePolicy); 3] =
    [("Square", WavePolicy::Square), ("FullRow", WavePolicy::FullRow), ("FullCol", WavePolicy::FullColumn)];

const ALLOCATE: &str = "shape dtype= scope= layout=";
const REDUCE: &str = "&buffer &out= dim= clear= nan_propagate= dispatch= ~";
const REDUCE_BITS: &str = "&buffer &out dim= clear= batch= ~";
const REDUCE_TO_INDEX: &str = "&buffer &out= dim= nan_propagate=";
const SCAN: &str = "&src &dst= dim= reverse= dispatch= ~";
const ATOMIC: &str = "&dst &value memory_order= return_prev= ~";

pub const TABLE: &[Builtin] = operations![
    /// A tile in shared memory, uninitialised.
    #[rust = "[Builder::shared], [Array::with_layout]"]
    row("alloc_shared", ALLOCATE, |e, a| allocate(e, a, Space::Shared)),
    /// A tile that is spread over the workgroup's registers, uninitialised.
    #[rust = "[Builder::fragment], [Array::with_layout]"]
    row("alloc_fragment", ALLOCATE, |e, a| allocate(e, a, Space::Fragment)),
    /// An array for each thread, uninitialised.
    #[rust = "[Builder::local]"]
    row("alloc_local", ALLOCATE, |e, a| allocate(e, a, Space::Local)),
    /// TileLang's spelling of `empty`, or with `scope` of the three above.
    #[rust = "[Builder::scratch]"]
    row("alloc_buffer", ALLOCATE, |e, a| allocate(e, a, Space::Global)),
    /// A variable for each thread. Assigning to its name stores.
    #[rust = "[Builder::variable]"]
    row("alloc_var", "dtype init= scope=", |e, a| {
        let init = if let Value::Str(_) = a[1] { Value::None } else { a[1] };
        let array = allocate(e, &[Value::Int(1), a[0], Value::None, Value::None], Space::Local)?;
        let variable = match e.lanes_of(a[0])? {
            (_, 1) => Value::Variable(e.array(array)?),
            _ => e.subscript(array, Value::Int(0))?,
        };
        e.write(variable, init.or(Value::Int(0))).map(|()| variable)
    }),
    /// The same elements, in row-major order, in another shape.
    #[rust = "[Array::reshape]"]
    row("reshape", "src shape", |e, a| view(e, &[a[0], a[1], Value::None])),
    /// The same bits with another shape or type.
    #[rust = "[Array::view]"]
    row("view", "src shape= dtype=", view),
    /// Copies and casts. Past an edge it reads zero and writes nothing.
    #[rust = "[Array::copy_to], [Builder::dispatch]"]
    row("copy", "&src &dst dispatch= ~", |e, a| {
        let [from, to] = e.sides(a[0], a[1])?;
        dispatch(e, Work::Copy, a[2], |b| b.copy_operand(&from, &to))
    }),
    /// Sets every element.
    #[rust = "[Array::fill]"]
    row("fill", "&buffer value dispatch=", fill),
    /// Copies a tile with its last two dimensions exchanged.
    #[rust = "[Array::t], [Array::assign]"]
    row("transpose", "&src &dst ~", |e, a| {
        let rank = e.operand(a[0]).and_then(|tile| e.builder.shape_of(&tile))?.len();
        let last = rank.checked_sub(2).ok_or_else(|| e.error("this needs two dimensions or more"))?;
        let from = super::permuted(e, a[0], &Vec::from_iter((0..last).chain([last + 1, last])))?;
        let [from, to] = e.sides(from, a[1])?;
        e.builder.copy_operand(&from, &to).map(Value::from)
    }),
    /// Sets every element to zero.
    #[rust = "[Array::clear]"]
    row("clear", "&buffer dispatch=", |e, a| fill(e, &[a[0], Value::Int(0), a[1]])),
    /// Adds `A @ B` to the fragment `C`.
    #[rust = "[Array::gemm]"]
    row(
        "gemm",
        "&A &B &C transpose_A= transpose_B= policy= clear_accum= dispatch= scale_A= scale_B= ~",
        gemm,
    ),
    /// The sums along a dimension, into `out` or as a new tile.
    #[rust = "[Array::sum_to], [Array::sum]"]
    row("reduce_sum", REDUCE, |e, a| reduce(e, a, Combine::Sum, false)),
    /// The maxima along a dimension, into `out` or as a new tile.
    #[rust = "[Array::max_to], [Array::reduce_max]"]
    row("reduce_max", REDUCE, |e, a| reduce(e, a, Combine::Max, false)),
    /// The minima along a dimension, into `out` or as a new tile.
    #[rust = "[Array::reduce_to], [Array::reduce_min]"]
    row("reduce_min", REDUCE, |e, a| reduce(e, a, Combine::Min, false)),
    /// The sums of the magnitudes along a dimension.
    #[rust = "[Reduction::of_magnitudes]"]
    row("reduce_abssum", REDUCE, |e, a| reduce(e, a, Combine::Sum, true)),
    /// The largest magnitudes along a dimension.
    #[rust = "[Reduction::of_magnitudes]"]
    row("reduce_absmax", REDUCE, |e, a| reduce(e, a, Combine::Max, true)),
    /// The bits that all elements along a dimension have.
    #[rust = "[Builder::reduce]"]
    row("reduce_bitand", REDUCE_BITS, |e, a| reduce_bits(e, a, "bitwise_and")),
    /// The bits that any of them has.
    #[rust = "[Builder::reduce]"]
    row("reduce_bitor", REDUCE_BITS, |e, a| reduce_bits(e, a, "bitwise_or")),
    /// The bits that an odd number of them have.
    #[rust = "[Builder::reduce]"]
    row("reduce_bitxor", REDUCE_BITS, |e, a| reduce_bits(e, a, "bitwise_xor")),
    /// The index of the first maximum along a dimension.
    #[rust = "[Array::argmax_to]"]
    row("reduce_argmax", REDUCE_TO_INDEX, |e, a| reduce_to_index(e, a, Combine::Max)),
    /// The index of the first minimum along a dimension.
    #[rust = "[Array::argmin_to]"]
    row("reduce_argmin", REDUCE_TO_INDEX, |e, a| reduce_to_index(e, a, Combine::Min)),
    /// Reduces by a reduction's name, or several tiles together by a function.
    #[rust = "[Array::reduce_to], [Builder::reduce]"]
    row("reduce", "&buffer &out reduce_type dim= clear= batch= nan_propagate= ~", |e, a| {
        let Value::Str(name) = a[2] else { return reduce_with(e, a) };
        if let Some(operation) = name.strip_prefix("bit") {
            return reduce_bits(e, &[a[0], a[1], a[3], a[4]], &format!("bitwise_{operation}"));
        }
        let combine = combine(e, Value::Str(name.trim_start_matches("abs")))?;
        reduce(e, &[a[0], a[1], a[3], a[4], a[6], Value::None], combine, name.starts_with("abs"))
    }),
    /// The running sums along a dimension, in place or into `dst`.
    #[rust = "[Array::scan_to] with [Combine::Sum]"]
    row("cumsum", SCAN, |e, a| scan(e, a, Combine::Sum)),
    /// The running maxima along a dimension, in place or into `dst`.
    #[rust = "[Array::scan_to] with [Combine::Max]"]
    row("cummax", SCAN, |e, a| scan(e, a, Combine::Max)),
    /// The running minima along a dimension, in place or into `dst`.
    #[rust = "[Array::scan_to] with [Combine::Min]"]
    row("cummin", SCAN, |e, a| scan(e, a, Combine::Min)),
    /// Adds a number or a tile, each element indivisibly.
    #[rust = "[Array::atomic_add], [Array::fetch]"]
    row("atomic_add", ATOMIC, |e, a| atomic(e, a, Combine::Sum)),
    /// Keeps the larger of each element and a value, indivisibly.
    #[rust = "[Array::atomic] with [Combine::Max]"]
    row("atomic_max", ATOMIC, |e, a| atomic(e, a, Combine::Max)),
    /// Keeps the smaller of each element and a value, indivisibly.
    #[rust = "[Array::atomic] with [Combine::Min]"]
    row("atomic_min", ATOMIC, |e, a| atomic(e, a, Combine::Min)),
    /// TileLang's `atomic_add` of two consecutive elements. With `return_prev` it gives a vector.
    #[rust = "[Array::atomic_add] for each"]
    row("atomic_addx2", "&dst &value return_prev=", |e, a| atomic_run(e, a, 2)),
    /// TileLang's `atomic_add` of four consecutive elements.
    #[rust = "[Array::atomic_add] for each"]
    row("atomic_addx4", "&dst &value return_prev=", |e, a| atomic_run(e, a, 4)),
    /// Loads a tile of the matrix whose rows are an NHWC image's windows.
    #[rust = "[Array::im2col_to]"]
    row("im2col|c2d_im2col", "img col nhw_step c_step kernel stride dilation pad ~", |e, a| {
        let (image, tile, n) = (e.array(a[0])?, e.array(a[1])?, e.scalars(e.tuple(&a[2..]))?);
        e.builder
            .im2col(
                image,
                tile,
                [n[0], n[1]],
                Window { size: n[2], stride: n[3], dilation: n[4], padding: n[5] },
            )
            .map(Value::from)
    }),
    /// A function from indices to indices, for `annotate_layout`.
    #[rust = "the closure of [Array::rearrange]"]
    row("Layout", "shape forward_fn", |e, a| Ok(e.record(&[("shape", a[0]), ("forward_fn", a[1])]))),
    /// TileLang's layouts of tiles, which are ignored because the compiler finds its own.
    #[rust = "[Array::with_layout] sets one"]
    row(
        "Fragment|PartialFragment|make_swizzled_layout|make_mma_swizzle_layout|make_mfma_swizzle_layout|\
         make_full_bank_swizzled_layout|make_half_bank_swizzled_layout|make_quarter_bank_swizzled_layout|\
         make_wgmma_swizzled_layout|make_tcgen05mma_swizzled_layout|make_volta_swizzled_layout|make_gemm_fragment_8x8|\
         make_gemm_fragment_8x8_transposed|make_fully_replicated_layout_fragment|make_fully_replicated_partial_fragment",
        "*values **options",
        |_, _| Ok(Value::Record(&[])),
    ),
    /// The layout that leaves the elements in row-major order.
    #[rust = "none is needed; see [Array::with_layout]"]
    row("make_linear_layout", "&buffer", |_, _| Ok(Value::Record(&[]))),
    /// For some tensors, the number that a read outside them gives for the rest of the kernel, in place of zero.
    #[rust = "[Builder::either] on the indices"]
    row("annotate_safe_value", "safe_value_map", |e, a| {
        for (tensor, value) in e.entries(a[0])? {
            let (tensor, value) = (e.array(tensor)?, e.scalar(value)?);
            e.builder.pad_with(tensor, value)?;
        }
        Ok(Value::None)
    }),
    /// Changes where a tensor's elements lie, for the rest of the kernel.
    #[rust = "[Array::rearrange]"]
    row("annotate_layout", "layout_map", annotate_layout),
];

pub fn allocate<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], default: Space) -> Result<Value<'a>> {
    let space = match a[2] {
        Value::None => default,
        Value::Str("shared" | "shared.dyn") => Space::Shared,
        Value::Str("local.fragment") => Space::Fragment,
        Value::Str("local") => Space::Local,
        Value::Str("global") => Space::Global,
        other => {
            let scope = e.repr(other)?;
            return Err(e
                .error(format!("unknown scope {scope}"))
                .help("the scopes are shared, local.fragment, local and global"));
        }
    };
    let (mut shape, (dtype, lanes)) =
        (e.scalars(a[0])?.to_vec(), e.lanes_of(a[1].or(Value::Str("float32")))?);
    shape.extend((lanes > 1).then(|| builder::Value::from(lanes)));
    let array = e.host()?.allocate("", space, dtype, &shape)?;
    if !a[3].is_none() {
        e.builder.set_layout(array, e.str(a[3])?)?;
    }
    Ok(e.hide_lanes(array, lanes))
}

fn combine<'a>(e: &mut Evaluator<'a>, name: Value<'a>) -> Result<Combine> {
    match e.str(name)? {
        "sum" => Ok(Combine::Sum),
        "max" => Ok(Combine::Max),
        "min" => Ok(Combine::Min),
        other => {
            Err(e.error(format!("unknown reduction `{other}`")).help("the reductions are sum, max and min"))
        }
    }
}

/// A view with a shape and a type, either of which may be left as it is.
pub fn view<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    // A tensor that the call does not give has views too, which are no more usable.
    if let (Value::TensorType(absent), false) = (a[0], a[1].is_none()) {
        return super::structure::tensor(e, a[1], a[2].or(Value::Str(absent.dtype.name())), Value::None);
    }
    let array = e.array(a[0])?;
    let old: (DType, u32) =
        (e.builder.element_type(array), e.vector_arrays.get(&array).copied().unwrap_or(1));
    let (dtype, lanes) = if a[2].is_none() { old } else { e.lanes_of(a[2])? };
    let mut shape = if a[1].is_none() { e.attribute(a[0], "shape") } else { Ok(a[1]) }
        .and_then(|shape| e.scalars(shape))?
        .to_vec();
    if let Some(last) =
        shape.last_mut().filter(|_| a[1].is_none() && dtype.bits() * lanes != old.0.bits() * old.1)
    {
        *last = (-1).into();
    }
    shape.extend((lanes > 1).then(|| builder::Value::from(lanes)));
    let view = e.host()?.view(array, &shape, dtype)?;
    Ok(e.hide_lanes(view, lanes))
}

fn dispatch<'a>(
    e: &mut Evaluator<'a>,
    work: Work,
    variant: Value<'a>,
    make: impl FnOnce(&mut Builder) -> Result<()>,
) -> Result<Value<'a>> {
    let name = (!variant.is_none()).then(|| e.str(variant)).transpose()?;
    e.builder.dispatch(work, (name, e.request.variants), make).map(Value::from)
}

pub fn fill<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    if matches!(a[0], Value::Tile(_)) && a[2].is_none() {
        return e.write(a[0], a[1]).map(Value::from);
    }
    let (to, value) = (e.place(a[0])?, e.scalar(a[1])?);
    dispatch(e, Work::Fill, a[2], |b| b.fill(&to, value))
}

pub fn gemm<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let policy = e.str(a[5].or(Value::Str("Square")))?;
    let Some(&(_, policy)) = POLICIES.iter().find(|(name, _)| *name == policy) else {
        return Err(e
            .error(format!("unknown policy `{policy}`"))
            .help("the policies are Square, FullRow and FullCol"));
    };
    let clear = (!a[6].is_none()).then(|| e.scalar(a[6])).transpose()?;
    let scales = match (a[8].is_none(), a[9].is_none()) {
        (true, true) => None,
        (false, false) => Some([e.source(a[8])?, e.source(a[9])?]),
        _ => return Err(e.error("a GEMM takes both `scale_A` and `scale_B`, or neither")),
    };
    let mut matrix = |value, transposed| -> Result<_> {
        let (place, is_transposed) = match value {
            Value::Tile(tile) => e.builder.matrix_of(&tile.into())?,
            _ => (e.source(value)?, false),
        };
        Ok((place, is_transposed != e.truth(transposed)?))
    };
    let ((left, transpose_a), (right, transpose_b)) = (matrix(a[0], a[3])?, matrix(a[1], a[4])?);
    let (sums, options) = (e.place(a[2])?, GemmOptions { transpose_a, transpose_b, policy, clear, scales });
    dispatch(e, Work::Gemm, a[7], |b| b.gemm(&left, &right, &sums, &options))
}

fn reduce<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine, absolute: bool) -> Result<Value<'a>> {
    if a[1].is_none() {
        let tile = if absolute { e.formula(Formula::Unary(Unary::Abs), &a[..1])? } else { a[0] };
        return as_new_tile(e, tile, a[2], &a[3..], Reducing::Total(combine));
    }
    let (from, to, dim) = (e.source(a[0])?, e.place(a[1])?, e.small(a[2].or(Value::Int(-1)), "a dimension")?);
    let options = ReduceOptions { combine, absolute, dim, accumulate: !e.truth(a[3].or(Value::Bool(true)))? };
    // In this place TileLang has `batch`, a hint.
    match !matches!(a[4], Value::Int(_)) && e.truth(a[4])? && combine != Combine::Sum {
        true => e.builder.reduce_keeping_nans(&from, &to, options).map(Value::from),
        false => dispatch(e, Work::Reduce(combine), a[5], |b| b.reduce(&from, &to, options)),
    }
}

/// A reduction with no `out`, which can have none of the `options` that concern it.
fn as_new_tile<'a>(
    e: &mut Evaluator<'a>,
    tile: Value<'a>,
    dim: Value<'a>,
    options: &[Value<'a>],
    how: Reducing,
) -> Result<Value<'a>> {
    if !options.iter().all(Value::is_none) {
        return Err(e.error("a reduction with no `out` takes only `dim`"));
    }
    super::expressions::reduced(e, &[tile, dim.or(Value::Int(-1)), Value::None], how)
}

fn reduce_to_index<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine) -> Result<Value<'a>> {
    if a[1].is_none() {
        return as_new_tile(e, a[0], a[2], &a[3..], Reducing::Index(combine));
    }
    let (from, to) = (e.source(a[0])?, e.place(a[1])?);
    let (dim, keeps_nans) = (e.small(a[2].or(Value::Int(-1)), "a dimension")?, e.truth(a[3])?);
    e.builder.reduce_to_index(combine, &from, &to, dim, keeps_nans).map(Value::from)
}

fn reduce_bits<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], operation: &str) -> Result<Value<'a>> {
    let combiner = super::find(super::scalars::TABLE, operation).unwrap_or(Value::None);
    reduce_with(e, &[a[0], a[1], combiner, a[2], a[3]])
}

/// A reduction of one tile or of several, whose combiner is a function of the script.
fn reduce_with<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    if !matches!(a[2], Value::Function(_) | Value::Builtin(_)) {
        return Err(e.expected("the name of a reduction, or a function that combines", a[2]));
    }
    let mut places = |tiles: Value<'a>| {
        let tiles =
            if matches!(tiles, Value::Tuple(_) | Value::List(_)) { e.items(tiles)? } else { vec![tiles] };
        tiles.into_iter().map(|tile| e.place(tile)).collect::<Result<Vec<_>>>()
    };
    let (from, to) = (places(a[0])?, places(a[1])?);
    let (dim, clear) =
        (e.small(a[3].or(Value::Int(-1)), "a dimension")?, e.truth(a[4].or(Value::Bool(true)))?);
    let (mut reduction, span) = (e.builder.begin_reduction(&from, &to, dim, !clear)?, e.builder.span());
    while let Some(round) = e.builder.begin_round(&mut reduction)? {
        let operands: Vec<Value<'a>> = round.operands.iter().map(|&operand| operand.into()).collect();
        let combined = super::python::apply(e, a[2], &operands)?;
        e.builder.at(span);
        let values = e.scalars(combined)?;
        e.builder.end_round(round, values)?;
    }
    Ok(Value::None)
}

fn scan<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine) -> Result<Value<'a>> {
    let (to, from) = (e.place(a[1].or(a[0]))?, e.source(a[0])?);
    let (dim, reverse) = (e.small(a[2].or(Value::Int(0)), "a dimension")?, e.truth(a[3])?);
    dispatch(e, Work::Scan, a[4], |b| b.scan(combine, &from, &to, dim, reverse))
}

fn atomic<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine) -> Result<Value<'a>> {
    let order = super::atomics::order(e, a[2])?;
    super::atomics::ordered(e, order, |e| relaxed_atomic(e, a, combine))
}

fn relaxed_atomic<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine) -> Result<Value<'a>> {
    let fetch = e.truth(a[3])?;
    if !fetch && a[..2].iter().any(|&side| matches!(side, Value::Tile(_)) && e.is_tile(side)) {
        let (to, from) = (e.operand(a[0])?, e.operand(a[1])?);
        let to = e.builder.starting_at(&to, &from)?;
        return e.builder.atomic_each(combine, &to, &from).map(Value::from);
    }
    let to = e.place(a[0])?;
    let from = if let Value::Tile(_) = a[1] { None } else { e.place(a[1]).ok() };
    match (e.element(&to), from) {
        (Some(indices), from) if from.as_ref().is_none_or(|from| e.element(from).is_some()) => {
            let value = e.scalar(a[1])?;
            Ok(e.builder.atomic(combine, to.array, &indices, value, fetch)?.map_or(Value::None, Value::from))
        }
        _ if fetch => Err(e.error("`return_prev` needs an atomic on one element")),
        (_, Some(from)) if !matches!(a[1], Value::Variable(_)) => {
            e.builder.atomic_tile(combine, &from, &to).map(Value::from)
        }
        _ => e.scalar(a[1]).and_then(|value| e.builder.atomic_fill(combine, &to, value)).map(Value::from),
    }
}

/// Adds `count` consecutive elements, each thread for itself.
fn atomic_run<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], count: i32) -> Result<Value<'a>> {
    let mut previous = Vec::new();
    for step in 0..count {
        let mut pair = [Value::None, Value::None, Value::None, a[2]];
        for (stepped, &side) in pair.iter_mut().zip(&a[..2]) {
            let Place { array, mut indices } = e.place(side)?;
            let Some(last) = indices.last_mut() else { return Err(e.expected("an element", side)) };
            *last = Index::At(match *last {
                Index::At(first) | Index::Range(Some(first), _) => {
                    e.builder.binary(Binary::Add, first, step.into())?
                }
                Index::Range(None, _) => step.into(),
            });
            *stepped = Value::Place(array, e.keep(&indices));
        }
        let old = atomic(e, &pair, Combine::Sum)?;
        if !old.is_none() {
            previous.push(e.scalar(old)?);
        }
    }
    Ok(if previous.is_empty() { Value::None } else { e.vector(&previous) })
}

fn annotate_layout<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    for (buffer, layout) in e.entries(a[0])? {
        let array = e.array(buffer)?;
        if e.builder.space(array) != Space::Global {
            e.builder.annotate(array);
            continue;
        }
        let Value::Record(&[("shape", _), ("forward_fn", function)]) = layout else {
            return Err(e.error("a tensor's layout must be a `T.Layout(shape, function)`"));
        };
        let stand_ins = e.builder.stand_ins(array);
        let indices: Vec<Value<'a>> = stand_ins.iter().map(|&index| index.into()).collect();
        let moved = super::python::apply(e, function, &indices).and_then(|moved| e.scalars(moved))?;
        e.builder.layout(array, &stand_ins, moved)?;
    }
    Ok(Value::None)
}
