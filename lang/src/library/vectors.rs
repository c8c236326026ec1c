//! The names in `T` for vectors, and for loads and stores of a given width.

use wavetile_ir::builder::{self, Array, Formula, Index, Place, Result};
use wavetile_ir::{Binary, DType, Unary};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const LOAD: &str = "&src pred=";
const STORE: &str = "&dst value pred=";

pub const TABLE: &[Builtin] = operations![
    /// `x + y`, of vectors or numbers.
    #[rust = "[std::ops::Add] for each lane"]
    row("add2|Add", "x|a y|b", |e, a| e.build(Binary::Add, a[0], a[1])),
    /// `x - y`, of vectors or numbers.
    #[rust = "[std::ops::Sub] for each lane"]
    row("sub2|Sub", "x|a y|b", |e, a| e.build(Binary::Sub, a[0], a[1])),
    /// `x * y`, of vectors or numbers.
    #[rust = "[std::ops::Mul] for each lane"]
    row("mul2|Mul", "x|a y|b", |e, a| e.build(Binary::Mul, a[0], a[1])),
    /// The larger in each lane.
    #[rust = "[Value::max] for each lane"]
    row("max2|Max", "x|a y|b", |e, a| e.build(Binary::Max, a[0], a[1])),
    /// The smaller in each lane.
    #[rust = "[Value::min] for each lane"]
    row("min2|Min", "x|a y|b", |e, a| e.build(Binary::Min, a[0], a[1])),
    /// The magnitude in each lane.
    #[rust = "[Value::abs] for each lane"]
    row("abs2", "x", |e, a| e.formula(Formula::Unary(Unary::Abs), a)),
    /// One lane of a vector.
    #[rust = "an array of [Value]s"]
    row("extract_lane", "vector lane", |e, a| shuffle(e, &[e.tuple(&a[..1]), e.tuple(&a[1..])])),
    /// A vector of some of the lanes of several.
    #[rust = "an array of [Value]s"]
    row("Shuffle", "vectors indices", shuffle),
    /// A vector with one number in all its lanes.
    #[rust = "an array of [Value]s"]
    row("Broadcast|broadcast", "value lanes", |e, a| ramp(e, a[0], Value::Int(0), a[1])),
    /// The vector `base`, `base + stride`, ... As an index, it reads or writes a vector.
    #[rust = "an array of [Value]s"]
    row("Ramp|ramp", "base stride lanes", |e, a| ramp(e, a[0], a[1], a[2])),
    /// The 32 bits that start at an element, as a `uint32`, or zero unless `pred`.
    #[rust = "[Array::view]"]
    row("ldg32|lds32", LOAD, |e, a| load(e, a, 32)),
    /// The same for a `uint32x2`.
    #[rust = "[Array::view]"]
    row("ldg64|lds64", LOAD, |e, a| load(e, a, 64)),
    /// The same for a `uint32x4`.
    #[rust = "[Array::view]"]
    row("ldg128|lds128", LOAD, |e, a| load(e, a, 128)),
    /// The same for a `uint32x8`.
    #[rust = "[Array::view]"]
    row("ldg256", LOAD, |e, a| load(e, a, 256)),
    /// Writes the bits of a number or a vector from an element on, if `pred`.
    #[rust = "[Array::view]"]
    row("stg32|stg64|stg128|stg256|sts32|sts64|sts128", STORE, store),
    /// Reads an element.
    #[rust = "[Array::load]"]
    row("__ldg", "load_or_buf index=", |e, a| {
        if a[1].is_none() { Ok(a[0]) } else { e.subscript(a[0], a[1]).and_then(|element| e.read(element)) }
    }),
    /// Adds the products of four consecutive `int8` of `A` and of `B` to the element `C`.
    #[rust = "[std::ops::Mul] and [std::ops::Add]"]
    row("dp4a", "&A &B &C", |e, a| {
        let ([left, right], (sums, at)) = ([run(e, a[0], 4)?, run(e, a[1], 4)?], run(e, a[2], 1)?);
        let mut sum = e.builder.load(sums, &at[0])?;
        for (i, j) in left.1.iter().zip(&right.1) {
            let b = &mut e.builder;
            let [x, y] = [b.load(left.0, i)?, b.load(right.0, j)?].map(|factor| b.cast(factor, DType::I32));
            sum = b.binary(Binary::Mul, x?, y?).and_then(|product| b.binary(Binary::Add, sum, product))?;
        }
        e.builder.store(sums, &at[0], sum).map(Value::from)
    }),
];

fn shuffle<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let all = e.items(a[0])?.into_iter().map(|vector| e.lanes(vector)).collect::<Result<Vec<_>>>()?.concat();
    let indices = e.items(a[1])?;
    let lane = |index| {
        let index: usize = e.small(index, "a lane")?;
        all.get(index).copied().ok_or_else(|| e.error(format!("lane {index} is outside {} lanes", all.len())))
    };
    let lanes = indices.into_iter().map(lane).collect::<Result<Vec<_>>>()?;
    if lanes.is_empty() { Err(e.error("a vector needs a lane")) } else { Ok(e.vector(&lanes)) }
}

fn ramp<'a>(
    e: &mut Evaluator<'a>,
    base: Value<'a>,
    stride: Value<'a>,
    count: Value<'a>,
) -> Result<Value<'a>> {
    let (base, stride, count) =
        (e.scalar(base)?, e.scalar(stride)?, e.small::<u8>(count, "a vector's length")?);
    let mut lanes = vec![base];
    for lane in 1..u32::from(count) {
        let step = e.builder.binary(Binary::Mul, stride, lane.into())?;
        lanes.push(if stride == 0.into() { base } else { e.builder.binary(Binary::Add, base, step)? });
    }
    Ok(e.vector(&lanes))
}

/// The indices of `count` elements in row-major order, from where a place starts.
fn run<'a>(e: &mut Evaluator<'a>, start: Value<'a>, count: u32) -> Result<(Array, Vec<Vec<builder::Value>>)> {
    let Place { array, mut indices } = e.place(start)?;
    let shape = e.builder.shape(array);
    indices.resize(shape.len(), Index::Range(None, None));
    let first = indices.into_iter().map(|index| match index {
        Index::At(first) | Index::Range(Some(first), _) => first,
        Index::Range(None, _) => 0.into(),
    });
    let first: Vec<_> = first.collect();
    // The hardware wants the run aligned, so it stays in a row whose length is a multiple of its own.
    let length = shape.last().and_then(|&length| Value::from(length).as_int());
    let carries = length.is_none_or(|length| length % i128::from(count) != 0);
    let element = |step: u32| {
        let (mut at, mut carry, b) = (first.clone(), step.into(), &mut e.builder);
        for (dim, index) in at.iter_mut().enumerate().rev() {
            *index = b.binary(Binary::Add, *index, carry)?;
            if dim == 0 || step == 0 || !carries {
                break;
            }
            (carry, *index) = (b.floordiv(*index, shape[dim])?, b.binary(Binary::Mod, *index, shape[dim])?);
        }
        Ok(at)
    };
    (0..count).map(element).collect::<Result<_>>().map(|all| (array, all))
}

fn load<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], bits: u32) -> Result<Value<'a>> {
    let dtype = e.place(a[0]).map(|place| e.builder.element_type(place.array))?;
    let (array, elements) = run(e, a[0], (bits / dtype.bits()).max(1))?;
    let lanes = elements.iter().map(|at| e.builder.load(array, at)).collect::<Result<Vec<_>>>()?;
    let words = e.repack(&lanes, DType::U32).map(|words| e.vector(&words[..bits as usize / 32]))?;
    if a[1].is_none() { Ok(words) } else { e.lanewise(Formula::Select, &[a[1], words, Value::Int(0)]) }
}

fn store<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let dtype = e.place(a[0]).map(|place| e.builder.element_type(place.array))?;
    let lanes = e.lanes(a[1]).and_then(|lanes| e.repack(&lanes, dtype))?;
    let (array, elements) = run(e, a[0], lanes.len() as u32)?;
    e.scalar(a[2].or(Value::Bool(true))).and_then(|condition| e.builder.begin_if(condition))?;
    elements.iter().zip(lanes).try_for_each(|(at, lane)| e.builder.store(array, at, lane))?;
    e.builder.end().map(Value::from)
}
