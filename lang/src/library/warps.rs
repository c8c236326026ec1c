//! TileLang's names for a warp, which is a group of 32 threads on every target.

use wavetile_ir::builder::Result;
use wavetile_ir::{Binary, DType};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const WARP: u32 = 32;
const VOTE: &str = "predicate mask=";

pub const TABLE: &[Builtin] = operations![
    /// The thread's place in its warp, which has 32 threads by default on every target.
    #[rust = "[Builder::thread]"]
    row("get_lane_idx", "warp_size=", |e, a| of_thread(e, Binary::Mod, &[a[0].or(Value::Int(WARP.into()))])),
    /// The thread's warp.
    #[rust = "[Builder::thread]"]
    row("get_warp_idx|get_warp_idx_sync", "warp_size=", |e, a| {
        of_thread(e, Binary::Div, &[a[0].or(Value::Int(WARP.into()))])
    }),
    /// The thread's group of warps, of 4 by default.
    #[rust = "[Builder::thread]"]
    row("get_warp_group_idx", "warp_size= warps_per_group=", |e, a| {
        of_thread(e, Binary::Div, &[a[0].or(Value::Int(WARP.into())), a[1].or(Value::Int(4))])
    }),
    /// The sum over the warp, in each of its threads.
    #[rust = "[Value::shuffle_sum]"]
    row("warp_reduce_sum", "value", |e, a| reduce(e, Binary::Add, a[0])),
    /// The maximum over the warp.
    #[rust = "[Value::shuffle_max]"]
    row("warp_reduce_max", "value", |e, a| reduce(e, Binary::Max, a[0])),
    /// The minimum over the warp.
    #[rust = "[Value::shuffle_min]"]
    row("warp_reduce_min", "value", |e, a| reduce(e, Binary::Min, a[0])),
    /// The bits that all threads of the warp have.
    #[rust = "[Value::shuffle_and]"]
    row("warp_reduce_bitand", "value", |e, a| reduce(e, Binary::And, a[0])),
    /// The bits that any thread of the warp has.
    #[rust = "[Value::shuffle_or]"]
    row("warp_reduce_bitor", "value", |e, a| reduce(e, Binary::Or, a[0])),
    /// A `uint64` with a bit for each thread of the warp whose predicate holds.
    #[rust = "[Value::ballot]"]
    row("ballot|ballot_sync", VOTE, |e, a| {
        vote(e, a, true).and_then(|bits| e.builder.cast(bits, DType::U64)).map(Value::from)
    }),
    /// A `uint64` with a bit for each thread of the warp. It cannot be under a run-time condition.
    #[rust = "[Value::ballot]"]
    row("activemask", "", |e, _| {
        if e.builder.is_conditional() {
            let error = e.error("which threads run together under a condition differs from GPU to GPU");
            return Err(error.help("take `T.ballot` of the condition, before it"));
        }
        e.builder.ballot(true.into()).and_then(|bits| e.builder.cast(bits, DType::U64)).map(Value::from)
    }),
    /// 1 if the predicate holds in any thread of the warp, and otherwise 0.
    #[rust = "[Value::ballot]"]
    row("any_sync", VOTE, |e, a| vote(e, a, true).and_then(|bits| flag(e, Binary::Ne, bits))),
    /// 1 if it holds in all of them.
    #[rust = "[Value::ballot]"]
    row("all_sync", VOTE, |e, a| vote(e, a, false).and_then(|bits| flag(e, Binary::Eq, bits))),
];

type Number = wavetile_ir::builder::Value;

/// The thread's index, with `op` applied for each size in turn.
pub fn of_thread<'a>(e: &mut Evaluator<'a>, op: Binary, sizes: &[Value<'a>]) -> Result<Value<'a>> {
    let mut index = e.builder.flat_thread()?;
    for &size in sizes {
        let size: std::num::NonZeroU32 =
            e.small::<u32>(size, "this size")?.try_into().map_err(|_| e.error("this size cannot be 0"))?;
        index = e.builder.binary(op, index, size.get().into())?;
    }
    Ok(index.into())
}

fn reduce<'a>(e: &mut Evaluator<'a>, op: Binary, value: Value<'a>) -> Result<Value<'a>> {
    e.scalar(value).and_then(|value| e.builder.butterfly(op, value, WARP)).map(Value::from)
}

/// The lanes where the predicate has this truth.
fn vote<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], truth: bool) -> Result<Number> {
    if !a[1].is_none() && !matches!(e.known(a[1]).as_int(), Some(-1 | 0xFFFF_FFFF)) {
        return Err(e
            .error("a vote takes the whole warp, so its mask must be the number 0xFFFFFFFF")
            .help("have every thread vote, and put the mask in the predicate"));
    }
    let predicate = e.scalar(a[0])?;
    let holds = e.builder.binary(if truth { Binary::Ne } else { Binary::Eq }, predicate, 0.into())?;
    e.builder.ballot(holds)
}

pub fn flag<'a>(e: &mut Evaluator<'a>, op: Binary, bits: Number) -> Result<Value<'a>> {
    let holds = e.builder.binary(op, bits, 0.into())?;
    e.builder.cast(holds, DType::I32).map(Value::from)
}
