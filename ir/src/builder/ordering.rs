//! Memory orders. An atomic is relaxed, and one that orders other accesses stands between fences.

use super::{Builder, Result};
use crate::{Op, SyncKind, Synchronization};

/// How an atomic is ordered with the thread's other accesses, as in C++, for all of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Not at all.
    #[default]
    Relaxed,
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
    /// Adds the fence that atomics of this order need before them.
    pub fn release_fence(&mut self, order: Order) -> Result<()> {
        if matches!(order, Order::Relaxed | Order::Acquire) { Ok(()) } else { self.fence(order) }
    }

    /// Adds the one that they need after them.
    pub fn acquire_fence(&mut self, order: Order) -> Result<()> {
        if matches!(order, Order::Relaxed | Order::Release) { Ok(()) } else { self.fence(Order::Acquire) }
    }

    fn fence(&mut self, order: Order) -> Result<()> {
        self.need_kernel("an atomic")?;
        let operands = vec![self.exprs.i32(order == Order::Sequential)];
        self.emit(Op::Sync(Synchronization {
            kind: SyncKind::Fence,
            barriers: None,
            operands,
            guards: Vec::new(),
        }))
    }
}
