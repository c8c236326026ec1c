//! Which weights are in device memory, which are wanted, and which must go to keep within the budget.
//!
//! Prefetches come in the order of use. So when memory is short, the best weight to evict is a released one,
//! and failing that the one that was asked for last, which then waits in line again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::WeightId;
use super::reader::Job;
use crate::memory::Block;
use crate::stream::Fence;

#[derive(Default)]
pub(super) struct State {
    pub slots: Vec<Slot>,
    pub derived: HashMap<String, WeightId>,
    /// Prefetches that have no memory yet, by their [`Slot::since`].
    pub wanted: BTreeMap<u64, WeightId>,
    pub budget: u64,
    /// What was resident when a prefetch found the device full. It is the budget of the prefetches behind it.
    pub device_room: u64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    clock: u64,
    /// The thread with the turn is waiting for leases to end, so no new one may start.
    pub is_starved: bool,
    pub is_closed: bool,
}

pub(super) struct Slot {
    pub name: String,
    pub bytes: u64,
    /// Whether it is read, and not derived.
    is_stored: bool,
    pub resident: Option<Resident>,
    pub leases: u32,
    standing: Standing,
    /// When its standing was last set.
    since: u64,
}

/// Who goes first when memory is short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Released,
    Used,
    /// Prefetched, and not used since.
    Awaited,
}

/// A right to memory, which evicts any lesser one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim(Standing, u64);

impl Claim {
    /// A launch cannot go on without it.
    pub const DEMAND: Claim = Claim(Standing::Awaited, u64::MAX);
    pub const RELEASED_ONLY: Claim = Claim(Standing::Used, 0);
}

pub(super) struct Resident {
    pub memory: Block,
    pub contents: Contents,
    /// Fences behind all the work on the memory, if they were made when it was released.
    pub last_work: Option<Vec<Fence>>,
}

pub(super) enum Contents {
    Read(Arc<Job>),
    /// The thread with the turn is enqueuing the kernels that compute it.
    Reserved,
    Derived,
}

impl Drop for Resident {
    fn drop(&mut self) {
        if let Contents::Read(job) = &self.contents {
            job.stop();
        }
    }
}

impl Slot {
    pub fn new(name: &str, bytes: u64, is_stored: bool) -> Slot {
        let standing = Standing::Released;
        Slot { name: name.to_owned(), bytes, is_stored, resident: None, leases: 0, standing, since: 0 }
    }

    pub fn is_usable(&self) -> bool {
        self.resident.as_ref().is_some_and(|resident| !matches!(resident.contents, Contents::Reserved))
    }

    /// A second reference to the memory with no lease is a caller's tensor.
    pub fn is_evictable(&self) -> bool {
        self.leases == 0 && self.resident.as_ref().is_some_and(|resident| !resident.memory.is_shared())
    }

    /// The bytes that were asked for and have yet to be read.
    pub fn pending_bytes(&self) -> u64 {
        match &self.resident {
            Some(Resident { contents: Contents::Read(job), .. }) => job.pending_bytes(),
            None if self.is_wanted() => self.bytes,
            _ => 0,
        }
    }

    fn is_wanted(&self) -> bool {
        self.standing == Standing::Awaited && self.is_stored && self.resident.is_none()
    }

    /// Among prefetched weights the newest is needed last. Among the others the oldest is least likely to be in
    /// a running kernel.
    fn claim(&self) -> Claim {
        Claim(self.standing, if self.standing == Standing::Awaited { !self.since } else { self.since })
    }
}

impl State {
    pub fn new(slots: Vec<Slot>) -> State {
        State { slots, budget: u64::MAX, device_room: u64::MAX, ..State::default() }
    }

    /// Changes a slot, and keeps `wanted` and the totals true to it.
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = &mut self.slots[index];
        let held = |slot: &Slot| if slot.resident.is_some() { slot.bytes } else { 0 };
        if slot.is_wanted() {
            self.wanted.remove(&slot.since);
        }
        self.resident_bytes -= held(slot);
        let result = change(slot);
        self.resident_bytes += held(slot);
        self.peak_resident_bytes = self.peak_resident_bytes.max(self.resident_bytes);
        if slot.is_wanted() {
            self.wanted.insert(slot.since, WeightId(index));
        }
        result
    }

    pub fn mark(&mut self, id: WeightId, standing: Standing) {
        self.clock += 1;
        let now = self.clock;
        self.change(id.0, |slot| (slot.standing, slot.since) = (standing, now));
    }

    /// A weight that is asked for twice keeps its first place in line.
    pub fn want(&mut self, id: WeightId) {
        if self.slots[id.0].standing != Standing::Awaited {
            self.mark(id, Standing::Awaited);
        }
    }

    pub fn install(&mut self, id: WeightId, resident: Resident) {
        self.change(id.0, |slot| slot.resident = Some(resident));
    }

    pub fn remove(&mut self, index: usize) -> Option<Resident> {
        self.change(index, |slot| slot.resident.take())
    }

    /// What `claim` could evict, in the order that it should be.
    pub fn evictable(&self, claim: Claim) -> Vec<usize> {
        let can_go = |index: &usize| self.slots[*index].is_evictable() && self.slots[*index].claim() < claim;
        let mut order: Vec<usize> = (0..self.slots.len()).filter(can_go).collect();
        order.sort_by_key(|index| self.slots[*index].claim());
        order
    }

    /// What to evict so that `bytes` more fit in `budget`, if that can be done now.
    pub fn victims(&self, bytes: u64, budget: u64, claim: Claim) -> Option<Vec<usize>> {
        let mut excess = self.resident_bytes.saturating_add(bytes).saturating_sub(budget);
        if excess == 0 {
            return Some(Vec::new());
        }
        let order = self.evictable(claim);
        // Taking over a block of the same size avoids freeing, which waits for the whole device.
        let same_size = order.iter().find(|index| self.slots[**index].bytes == bytes).filter(|same_size| {
            let spare = order.iter().map(|index| &self.slots[*index]);
            let cheaper = spare.take_while(|slot| slot.standing < self.slots[**same_size].standing);
            cheaper.map(|slot| slot.bytes).sum::<u64>() < excess
        });
        let mut victims = Vec::new();
        for index in same_size.into_iter().chain(order.iter().filter(|index| Some(*index) != same_size)) {
            victims.push(*index);
            excess = excess.saturating_sub(self.slots[*index].bytes);
            if excess == 0 {
                return Some(victims);
            }
        }
        None
    }

    /// The next prefetch and what it evicts, if its time has come. One that can never fit is dropped.
    pub fn next_prefetch(&mut self) -> Option<(WeightId, Vec<usize>)> {
        let budget = self.budget.min(self.device_room);
        loop {
            let id = *self.wanted.first_key_value()?.1;
            let (bytes, claim) = (self.slots[id.0].bytes, self.slots[id.0].claim());
            if bytes > budget {
                self.mark(id, Standing::Released);
                continue;
            }
            let victims = self.victims(bytes, budget, claim)?;
            // If two resident weights of this size are needed sooner, wait to reuse a block of theirs and free nothing.
            let is_same_size_ahead =
                |slot: &&Slot| slot.bytes == bytes && slot.resident.is_some() && slot.claim() > claim;
            let frees = victims.first().is_some_and(|victim| self.slots[*victim].bytes != bytes);
            let waits = frees && self.slots.iter().filter(is_same_size_ahead).nth(1).is_some();
            return (!waits).then_some((id, victims));
        }
    }
}
