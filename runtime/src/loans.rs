//! Keeps the owners of borrowed memory until no kernel uses it.
//!
//! Only an event can tell that, and one costs as much as a launch. So owners wait in batches that share an event.

use std::any::Any;

use parking_lot::Mutex;

use crate::ErrorKind;
use crate::stream::{Fence, Uses, wait_for_all};

/// A batch is full with this many owners, or this many bytes.
const FULL: (usize, u64) = (32, 64 << 20);

/// Whatever keeps borrowed memory alive.
pub(crate) type Owner = Box<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Loans(Mutex<Batches>);

#[derive(Default)]
struct Batches {
    /// The work on the memory of `owners`, which no event has been put behind yet.
    uses: Uses,
    owners: Vec<Owner>,
    bytes: u64,
    fenced: Vec<(Vec<Fence>, Vec<Owner>)>,
}

impl Batches {
    fn fence(&mut self) {
        // It fails only where a fault has ended the work.
        let fences = std::mem::take(&mut self.uses).fences(true).unwrap_or_default();
        self.fenced.push((fences, std::mem::take(&mut self.owners)));
        self.bytes = 0;
    }
}

impl Loans {
    /// Takes the owner of memory that no tensor names any more.
    pub fn keep(&self, owner: Owner, bytes: u64, uses: &Uses) {
        let mut batches = self.0.lock();
        batches.uses.merge(uses);
        batches.owners.push(owner);
        batches.bytes = batches.bytes.saturating_add(bytes);
    }

    /// Like [`give_back`](Self::give_back), but only once a batch is full.
    pub fn give_back_in_batches(&self) {
        let batches = self.0.lock();
        if batches.owners.len() >= FULL.0 || batches.bytes >= FULL.1 {
            drop(batches);
            self.give_back();
        }
    }

    /// Drops the owners whose work is done.
    pub fn give_back(&self) {
        let mut batches = self.0.lock();
        batches.fence();
        let is_over = |fences: &[Fence]| fences.iter().all(|fence| fence.is_done() != Ok(false));
        let over: Vec<_> = batches.fenced.extract_if(.., |(fences, _)| is_over(fences)).collect();
        // An owner's destructor may call back into the runtime, so it must not run under the lock.
        drop(batches);
        drop(over);
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.fence();
        for (fences, owners) in self.fenced.drain(..) {
            if wait_for_all(&fences).is_err_and(|error| error.kind() != ErrorKind::Fault) {
                std::mem::forget(owners);
            }
        }
    }
}
