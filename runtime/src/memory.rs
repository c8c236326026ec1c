//! Device memory, and the pool that reuses it in stream order.
//!
//! A block keeps its record of [`Uses`] while it lies in the pool. So it can be handed out again at once, while
//! kernels still run on it: the new owner's first write is ordered behind them like any other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::driver::Context;
use crate::error::{ensure, error};
use crate::loans::{Loans, Owner};
use crate::stream::{Queue, SharedUses, Uses, wait_for_all};
use crate::{ErrorKind, Result};

/// How a device gets memory for tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    /// Sizes are rounded up and blocks are reused, so that a call needs no allocation from the driver.
    Pooled,
    /// Each tensor is its own allocation of its own size, so that a sanitizer sees every stray access.
    Exact,
}

/// With this many blocks of a size busy on other streams, waiting for one beats growing the pool.
const BUSY_BLOCKS_ALLOWED: usize = 4;

pub(crate) struct Pool {
    pub context: Arc<Context>,
    allocation: Allocation,
    /// Addresses by capacity.
    idle: Mutex<BTreeMap<u64, Vec<(u64, Uses)>>>,
    pub loans: Loans,
}

/// One allocation.
pub(crate) struct Memory {
    pub pool: Arc<Pool>,
    pub address: u64,
    pub bytes: u64,
    pub uses: SharedUses,
    /// The failure record of the thread whose work last wrote it, or zero.
    pub writer: AtomicU64,
    origin: Origin,
}

/// A counted reference to a [`Memory`]. The count's box is reused, so that a call allocates nothing on the host.
#[derive(Clone)]
pub(crate) struct Block(Option<Arc<Option<Memory>>>);

thread_local! {
    static SPARE_BOXES: RefCell<Vec<Arc<Option<Memory>>>> = const { RefCell::new(Vec::new()) };
}

impl Block {
    #[inline(always)]
    fn new(memory: Memory) -> Block {
        let mut shared =
            SPARE_BOXES.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        *Arc::get_mut(&mut shared).expect("a spare box has no other owner") = Some(memory);
        Block(Some(shared))
    }

    pub fn is_shared(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| Arc::strong_count(shared) > 1)
    }

    /// Enqueues the copying of all of it from `address`, which lies in `source`.
    pub fn copy_from(&self, source: &Block, address: u64, queue: &Arc<Queue>) -> Result<()> {
        if self.bytes > 0 {
            let touched = [(source, false), (self, true)];
            queue.submit(&touched, |driver| driver.copy(address, self.address, self.bytes, queue.raw))?;
        }
        Ok(())
    }

    /// Enqueues the zeroing of all of it.
    pub fn clear(&self, queue: &Arc<Queue>) -> Result<()> {
        if self.bytes > 0 {
            queue.submit(&[(self, true)], |driver| driver.clear(self.address, self.bytes, queue.raw))?;
        }
        Ok(())
    }
}

impl Deref for Block {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        self.0.as_deref().and_then(Option::as_ref).expect("a block is full until it is dropped")
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        const MOST_SPARE: usize = 64;
        if !self.is_shared()
            && let Some(mut shared) = self.0.take()
            && let Some(memory) = Arc::get_mut(&mut shared)
        {
            *memory = None;
            _ = SPARE_BOXES.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MOST_SPARE {
                    spare.push(shared);
                }
            });
        }
    }
}

enum Origin {
    Pool { capacity: u64 },
    Exact,
    Weight,
    Borrowed(Option<Owner>),
}

impl Pool {
    pub fn new(context: Arc<Context>, allocation: Allocation) -> Arc<Pool> {
        Arc::new(Pool { context, allocation, idle: Mutex::default(), loans: Loans::default() })
    }

    /// Uninitialised memory that `queue` will be the first to use. Even an empty tensor gets a real address.
    pub fn allocate(self: &Arc<Self>, bytes: u64, queue: &Queue) -> Result<Block> {
        self.context.check()?;
        if self.allocation == Allocation::Exact {
            return Ok(self.memory(self.fresh(bytes)?, bytes, Uses::default(), Origin::Exact));
        }
        let capacity = size_class(bytes);
        let reused = self.idle.lock().get_mut(&capacity).and_then(|blocks| {
            let free = blocks.iter().rposition(|(_, uses)| uses.is_free_for(queue));
            let at = free.or((blocks.len() >= BUSY_BLOCKS_ALLOWED).then_some(0))?;
            if at + 1 == blocks.len() { blocks.pop() } else { Some(blocks.remove(at)) }
        });
        let (address, uses) = match reused {
            Some(block) => block,
            None => (self.fresh(capacity)?, Uses::default()),
        };
        Ok(self.memory(address, bytes, uses, Origin::Pool { capacity }))
    }

    /// Memory that callers cannot write, and that goes straight back to the driver, so that a budget holds.
    pub fn allocate_weight(self: &Arc<Self>, bytes: u64) -> Result<Block> {
        Ok(self.memory(self.fresh(bytes)?, bytes, Uses::default(), Origin::Weight))
    }

    pub fn borrow(self: &Arc<Self>, address: u64, bytes: u64, owner: Option<Owner>) -> Result<Block> {
        self.context.check()?;
        ensure!(address.checked_add(bytes).is_some(), Argument, "{bytes} bytes do not fit at {address:#x}");
        if owner.is_some() {
            self.loans.give_back_in_batches();
        }
        Ok(self.memory(address, bytes, Uses::default(), Origin::Borrowed(owner)))
    }

    #[inline(always)]
    fn memory(self: &Arc<Self>, address: u64, bytes: u64, uses: Uses, origin: Origin) -> Block {
        Block::new(Memory {
            pool: self.clone(),
            address,
            bytes,
            uses: SharedUses::new(uses),
            writer: 0.into(),
            origin,
        })
    }

    fn fresh(&self, bytes: u64) -> Result<u64> {
        let attempt = || self.context.run(|driver| driver.allocate(bytes.max(1)));
        let is_full =
            |result: &Result<u64>| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory);
        let mut result = attempt();
        if is_full(&result) {
            self.trim();
            result = attempt();
        }
        if is_full(&result) {
            let (free, total) = self.context.run(|driver| driver.memory_info())?;
            return Err(error!(
                OutOfMemory,
                "the device has no room for {bytes} bytes: {free} of {total} are free"
            ));
        }
        result
    }

    /// Gives every idle block back to the driver, once the work on it is done.
    pub fn trim(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        // One hung block is enough to know that freeing any other would hang in the driver.
        let mut hangs = false;
        for (capacity, blocks) in idle {
            for (address, uses) in blocks {
                hangs = hangs || !self.free(address, &uses);
                if hangs {
                    self.idle.lock().entry(capacity).or_default().push((address, uses));
                }
            }
        }
    }

    fn free(&self, address: u64, uses: &Uses) -> bool {
        let is_idle = uses.retire();
        if is_idle {
            self.context.dispose(|driver| driver.free(address));
        }
        is_idle
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.context.is_forked() {
            self.trim();
        }
    }
}

/// Rounds up by at most an eighth, so that sizes that differ a little share blocks.
fn size_class(bytes: u64) -> u64 {
    let step = (1 << bytes.max(1).ilog2() >> 3).max(512);
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes)
}

impl Memory {
    pub fn is_weight(&self) -> bool {
        matches!(self.origin, Origin::Weight)
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.origin, Origin::Borrowed(_))
    }

    /// Waits until the host may read this memory, or write it.
    pub fn settle(&self, writes: bool) -> Result<()> {
        self.pool.context.check()?;
        let fences = self.uses.lock().fences(writes)?;
        wait_for_all(&fences)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.pool.context.is_forked() {
            return;
        }
        let uses = self.uses.take();
        match &mut self.origin {
            Origin::Pool { capacity } => {
                self.pool.idle.lock().entry(*capacity).or_default().push((self.address, uses))
            }
            Origin::Exact | Origin::Weight => _ = self.pool.free(self.address, &uses),
            Origin::Borrowed(owner) => {
                if let Some(owner) = owner.take_if(|_| uses.is_pending()) {
                    self.pool.loans.keep(owner, self.bytes, &uses);
                }
            }
        }
    }
}
