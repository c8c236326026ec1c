//! Memory orders, and the atomics that only read, only write, or set bits.

use wavetile_ir::Combine;
use wavetile_ir::builder::{Order, Result};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

pub const TABLE: &[Builtin] = operations![
    /// Sets bits of an integer element, indivisibly.
    #[rust = "[Array::atomic_or], in [Builder::ordered]"]
    row("atomic_or", "&dst value memory_order=", |e, a| {
        order(e, a[2]).and_then(|order| on_element(e, Combine::Or, [a[0], a[1]], order))
    }),
    /// Reads an element that other workgroups may be changing, `seq_cst` by default.
    #[rust = "[Array::atomic_load], in [Builder::ordered]"]
    row("atomic_load", "&src memory_order=", |e, a| match order(e, a[1].or(Value::Str("seq_cst")))? {
        Order::Release | Order::AcquireRelease => Err(e.error("a load's `memory_order` is relaxed, consume, acquire or seq_cst")),
        order => on_element(e, Combine::Keep, [a[0], Value::Int(0)], order),
    }),
    /// Writes an element that other workgroups may be reading, `seq_cst` by default.
    #[rust = "[Array::atomic_store], in [Builder::ordered]"]
    row("atomic_store", "&dst src memory_order=", |e, a| match order(e, a[2].or(Value::Str("seq_cst")))? {
        Order::Acquire | Order::AcquireRelease => Err(e.error("a store's `memory_order` is relaxed, release or seq_cst")),
        order => on_element(e, Combine::Replace, [a[0], a[1]], order),
    }),
];

pub fn order<'a>(e: &mut Evaluator<'a>, name: Value<'a>) -> Result<Order> {
    Ok(match e.str(name.or(Value::Str("relaxed")))? {
        "relaxed" => Order::Relaxed,
        "consume" | "acquire" => Order::Acquire,
        "release" => Order::Release,
        "acq_rel" => Order::AcquireRelease,
        "seq_cst" => Order::Sequential,
        other => {
            let error = e.error(format!("unknown memory order `{other}`"));
            return Err(error.help("the orders are relaxed, consume, acquire, release, acq_rel and seq_cst"));
        }
    })
}

/// Gives the atomics that `make` builds an order.
pub fn ordered<'a>(
    e: &mut Evaluator<'a>,
    order: Order,
    make: impl FnOnce(&mut Evaluator<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    e.builder.release_fence(order)?;
    let result = make(e)?;
    e.builder.acquire_fence(order).map(|()| result)
}

fn on_element<'a>(
    e: &mut Evaluator<'a>,
    combine: Combine,
    [at, value]: [Value<'a>; 2],
    order: Order,
) -> Result<Value<'a>> {
    let (place, value) = (e.place(at)?, e.scalar(value)?);
    // A whole buffer stands for its first element.
    let first = || place.indices.is_empty().then(|| vec![0.into(); e.builder.shape(place.array).len()]);
    let indices = place.element().or_else(first).ok_or_else(|| e.expected("one element", at))?;
    ordered(e, order, |e| {
        let old = e.builder.atomic(combine, place.array, &indices, value, combine == Combine::Keep)?;
        Ok(old.map_or(Value::None, Value::from))
    })
}
