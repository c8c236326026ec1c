//! Memory orders, and the atomics that only read, only write, or set bits.

use wavetile_ir::Combine;
use wavetile_ir::builder::{self as inner};

use super::{Array, Builder, Operand, Value};

/// How an atomic is ordered with the thread's other accesses, as in C++, for all of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// What follows sees all that came before the release that it reads.
    Acquire,
    /// What came before is seen by whoever acquires it.
    Release,
    /// Both.
    AcquireRelease,
    /// Both, and all threads see the atomics of this order in one sequence.
    Sequential,
}

impl Builder {
    /// Gives an order to the atomics that `make` builds, which are otherwise relaxed.
    #[track_caller]
    pub fn ordered<T>(&self, order: Order, make: impl FnOnce() -> T) -> T {
        let order = match order {
            Order::Acquire => inner::Order::Acquire,
            Order::Release => inner::Order::Release,
            Order::AcquireRelease => inner::Order::AcquireRelease,
            Order::Sequential => inner::Order::Sequential,
        };
        self.make(|inner| inner.release_fence(order));
        let made = make();
        self.make(|inner| inner.acquire_fence(order));
        made
    }
}

impl<'b> Array<'b> {
    #[track_caller]
    fn on_element(
        &self,
        combine: Combine,
        indices: &[Value<'b>],
        value: inner::Value,
    ) -> Option<inner::Value> {
        let indices: Vec<_> = indices.iter().map(|&index| self.builder.constant(index).inner).collect();
        self.whole(|inner, array| inner.atomic(combine, array, &indices, value, combine == Combine::Keep))
            .flatten()
    }

    /// Sets bits of an integer element, indivisibly.
    #[track_caller]
    pub fn atomic_or(&self, indices: &[Value<'b>], bits: impl Operand) {
        self.on_element(Combine::Or, indices, bits.number(self.builder));
    }

    /// Reads an element that other workgroups may be changing.
    #[track_caller]
    pub fn atomic_load(&self, indices: &[Value<'b>]) -> Value<'b> {
        let value = self.on_element(Combine::Keep, indices, 0.into());
        self.builder.value(|_| Ok(value.unwrap_or(0.into())))
    }

    /// Writes an element that other workgroups may be reading.
    #[track_caller]
    pub fn atomic_store(&self, indices: &[Value<'b>], value: impl Operand) {
        self.on_element(Combine::Replace, indices, value.number(self.builder));
    }
}
