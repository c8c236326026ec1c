//! Brings weights into device memory and evicts them, for any number of threads.
//!
//! A launch holds its weights with a [`Lease`] until it is enqueued; from then on the memory's own record of
//! uses protects them. If all are resident they are taken at once. Otherwise the thread waits for the *turn*,
//! which one thread has at a time and which alone brings weights in or evicts them. Only the thread with the
//! turn ever waits for room while it holds weights, so threads cannot deadlock over the budget.

use std::sync::OnceLock;
use std::thread::{self, Thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;
use wavetile_ir::DType;
use wavetile_ir::bind::tuple;

use super::reader::Readers;
use super::residency::{Claim, Contents, Resident, Slot, Standing, State};
use crate::driver::while_process_lives;
use crate::error::{ensure, error};
use crate::memory::Block;
use crate::{Checkpoint, Device, ErrorKind, ParamsReport, Result};

/// A weight of one cache: the checkpoint's own in their order, and then the derived ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WeightId(pub(super) usize);

pub(crate) struct Cache {
    /// Before `readers`, so that reads are stopped while their workers still run.
    state: Mutex<State>,
    readers: Readers,
    /// For the thread that is starved of room.
    changed: Condvar,
    /// It idles by `thread::park`, for the reason that [`Readers`] has.
    prefetcher: OnceLock<Thread>,
    turn: Mutex<()>,
    pub(super) device: Device,
    pub(super) checkpoint: Checkpoint,
}

impl Cache {
    pub(super) fn new(device: &Device, checkpoint: &Checkpoint) -> Result<Cache> {
        let slots =
            checkpoint.weights().iter().map(|weight| Slot::new(&weight.name, weight.bytes, true)).collect();
        Ok(Cache {
            state: Mutex::new(State::new(slots)),
            readers: Readers::start(device, checkpoint)?,
            changed: Condvar::new(),
            prefetcher: OnceLock::new(),
            turn: Mutex::new(()),
            device: device.clone(),
            checkpoint: checkpoint.clone(),
        })
    }

    /// The checkpoint's weight of this name, which must be what the function was compiled for.
    pub fn stored(&self, name: &str, dtype: DType, shape: &[u64]) -> Result<WeightId> {
        let index = self.checkpoint.find(name)?;
        let weight = self.checkpoint.weight(index);
        let found = weight.dtype()?;
        ensure!(
            (found, &weight.shape[..]) == (dtype, shape),
            Weights,
            "weight `{name}` was compiled as {} of {dtype}, but `{}` has {} of {found}",
            tuple(shape),
            self.checkpoint.path().display(),
            tuple(&weight.shape)
        );
        Ok(WeightId(index))
    }

    /// The derived weight with this key.
    pub fn derived(&self, key: &str, name: &str, bytes: u64) -> Result<WeightId> {
        let mut state = self.state.lock();
        let id = state.derived.get(key).copied().unwrap_or_else(|| {
            let id = WeightId(state.slots.len());
            state.slots.push(Slot::new(name, bytes, false));
            state.derived.insert(key.to_owned(), id);
            id
        });
        ensure!(
            state.slots[id.0].bytes == bytes,
            Module,
            "derived weight `{name}` has the key of one of another size"
        );
        Ok(id)
    }

    pub fn is_resident(&self, id: WeightId) -> bool {
        self.state.lock().slots[id.0].resident.is_some()
    }

    /// Asks for weights to be there soon, in this order.
    pub fn prefetch(&self, ids: impl Iterator<Item = WeightId>) {
        let mut state = self.state.lock();
        if state.wanted.is_empty() {
            state.device_room = u64::MAX;
        }
        ids.for_each(|id| state.want(id));
        self.wake(&state);
    }

    pub fn release(&self, id: WeightId) {
        let mut state = self.state.lock();
        state.mark(id, Standing::Released);
        // Record the fence now: one recorded at eviction would also wait for every kernel enqueued in between.
        if !state.wanted.is_empty()
            && state.slots[id.0].is_evictable()
            && let Some(resident) = &mut state.slots[id.0].resident
        {
            resident.last_work = resident.memory.uses.lock().fences(true).ok();
        }
        self.wake(&state);
    }

    /// Tells whoever waits for room that there may be some.
    fn wake(&self, state: &State) {
        if state.is_starved {
            self.changed.notify_all();
        }
        if state.is_closed || !state.wanted.is_empty() {
            self.prefetcher.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Holds all of these weights, if all are resident or being read.
    pub fn lease_resident(&self, ids: impl Iterator<Item = WeightId> + Clone) -> Option<Lease<'_>> {
        let mut state = self.state.lock();
        if !ids.clone().all(|id| !state.is_starved && state.slots[id.0].is_usable()) {
            return None;
        }
        let mut lease = Lease { cache: self, held: SmallVec::new(), turn: None };
        ids.for_each(|id| lease.hold(&mut state, id));
        Some(lease)
    }

    /// Waits for the turn, and holds nothing yet.
    pub fn lease_with_turn(&self) -> Lease<'_> {
        Lease { cache: self, held: SmallVec::new(), turn: Some(self.turn.lock()) }
    }

    /// Tries an allocation until the device has room for it, evicting a weight after each failure.
    pub fn make_room_for<T>(&self, allocate: impl FnMut() -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock();
        self.evicting(Claim::DEMAND, allocate)
    }

    fn evicting<T>(&self, claim: Claim, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match allocate() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && self.evict_first(claim) => {}
                outcome => return outcome,
            }
        }
    }

    fn evict_first(&self, claim: Claim) -> bool {
        let mut state = self.state.lock();
        let victim = state.evictable(claim).first().and_then(|index| state.remove(*index));
        drop(state);
        victim.is_some()
    }

    pub(super) fn budget(&self) -> u64 {
        self.state.lock().budget
    }

    pub(super) fn set_budget(&self, budget: u64) -> Result<()> {
        let lease = self.lease_with_turn();
        let mut state = self.state.lock();
        let victims = lease.wait_for_room(&mut state, 0, Some(budget)).ok_or_else(|| {
            error!(
                OutOfMemory,
                "a budget of {budget} bytes is less than the weights that are held as tensors"
            )
        })?;
        let victims: Vec<_> = victims.into_iter().map(|index| state.remove(index)).collect();
        state.budget = budget;
        self.wake(&state);
        drop(state);
        drop(victims);
        Ok(())
    }

    /// With the turn: evicts `victims` and gives the weight memory. A stored weight's read starts.
    /// If the device itself is full, the weights that `claim` outranks go too.
    fn admit(
        &self,
        mut state: MutexGuard<State>,
        id: WeightId,
        victims: Vec<usize>,
        claim: Claim,
    ) -> Result<Resident> {
        let bytes = state.slots[id.0].bytes;
        let mut victims: Vec<Resident> =
            victims.into_iter().filter_map(|index| state.remove(index)).collect();
        drop(state);
        let same_size = victims.iter_mut().find(|victim| victim.memory.bytes == bytes);
        let same_size = same_size.map(|same_size| (same_size.memory.clone(), same_size.last_work.take()));
        drop(victims);
        let (memory, last_work) = match same_size {
            Some(same_size) => same_size,
            None => (self.evicting(claim, || self.device.pool().allocate_weight(bytes))?, None),
        };
        if id.0 >= self.checkpoint.weights().len() {
            return Ok(Resident { memory, contents: Contents::Reserved, last_work: None });
        }
        let earlier_work = last_work.map_or_else(|| memory.uses.lock().fences(true), Ok)?;
        let job = self.readers.read(id.0, memory.address, earlier_work);
        Ok(Resident { memory, contents: Contents::Read(job), last_work: None })
    }

    fn install(&self, id: WeightId, resident: Resident) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.install(id, resident);
        state
    }

    /// The prefetch thread. Finding room may mean waiting for the device, which a caller of `prefetch` must not.
    pub(super) fn serve_prefetches(&self) {
        self.prefetcher.get_or_init(thread::current);
        loop {
            let mut state = self.state.lock();
            while !state.is_closed && state.next_prefetch().is_none() {
                MutexGuard::unlocked(&mut state, thread::park);
            }
            if state.is_closed {
                return;
            }
            drop(state);
            // Allocating all at once would hold the driver's lock while the first uploads need it.
            while self.readers.are_busy() {
                thread::sleep(std::time::Duration::from_micros(500));
            }
            let turn = self.turn.lock();
            let mut state = self.state.lock();
            if let Some((id, victims)) = state.next_prefetch() {
                match while_process_lives(|| self.admit(state, id, victims, Claim::RELEASED_ONLY)) {
                    Ok(resident) => drop(self.install(id, resident)),
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                        let mut state = self.state.lock();
                        state.device_room = state.resident_bytes;
                    }
                    // The launch that needs the weight will try again, and report.
                    Err(_) => self.state.lock().mark(id, Standing::Released),
                }
            }
            MutexGuard::unlock_fair(turn);
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.wake(&state);
        drop(state);
        self.readers.close();
    }

    pub(super) fn report(&self) -> ParamsReport {
        let state = self.state.lock();
        let State { resident_bytes, peak_resident_bytes, .. } = *state;
        let pending_bytes = state.slots.iter().map(Slot::pending_bytes).sum();
        ParamsReport { pending_bytes, resident_bytes, peak_resident_bytes, ..self.readers.report() }
    }
}

/// Keeps some weights in device memory. What it hands out must be dropped first, or counts as a caller's tensor.
pub(crate) struct Lease<'a> {
    cache: &'a Cache,
    held: SmallVec<[WeightId; 8]>,
    turn: Option<MutexGuard<'a, ()>>,
}

impl Lease<'_> {
    fn hold(&mut self, state: &mut State, id: WeightId) {
        self.held.push(id);
        state.mark(id, Standing::Used);
        let slot = &mut state.slots[id.0];
        slot.leases += 1;
        let resident = slot.resident.as_mut().expect("a held weight is resident");
        resident.last_work = None;
        if let Contents::Read(job) = &resident.contents {
            self.cache.readers.hurry(job);
        }
    }

    /// How many weights it holds.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn hold_if_resident(&mut self, id: WeightId) -> bool {
        let mut state = self.cache.state.lock();
        let is_usable = state.slots[id.0].is_usable();
        if is_usable {
            self.hold(&mut state, id);
        }
        is_usable
    }

    /// With the turn: holds a stored weight, and starts its read if need be.
    pub fn load(&mut self, id: WeightId) -> Result<()> {
        if self.hold_if_resident(id) { Ok(()) } else { self.reserve(id) }
    }

    /// With the turn: finds memory for a weight that is not resident, and holds it.
    pub fn reserve(&mut self, id: WeightId) -> Result<()> {
        let cache = self.cache;
        let mut state = cache.state.lock();
        let bytes = state.slots[id.0].bytes;
        let Some(victims) = self.wait_for_room(&mut state, bytes, None) else {
            let pinned = state.slots.iter().filter(|slot| slot.resident.is_some() && !slot.is_evictable());
            let (name, pinned) = (&state.slots[id.0].name, pinned.map(|slot| slot.bytes).sum::<u64>());
            return Err(error!(
                OutOfMemory,
                "weight `{name}` needs {bytes} bytes beside the {pinned} that are in use, and the budget is {}",
                state.budget
            ));
        };
        let resident = cache.admit(state, id, victims, Claim::DEMAND);
        let resident = resident.map_err(|error| {
            error.during(format_args!("weight `{}`", cache.state.lock().slots[id.0].name))
        })?;
        self.hold(&mut cache.install(id, resident), id);
        Ok(())
    }

    /// What to evict for `bytes` more to fit, once other threads' leases allow it; `None` if they never will.
    fn wait_for_room(
        &self,
        state: &mut MutexGuard<State>,
        bytes: u64,
        budget: Option<u64>,
    ) -> Option<Vec<usize>> {
        debug_assert!(self.turn.is_some());
        loop {
            let victims = state.victims(bytes, budget.unwrap_or(state.budget), Claim::DEMAND);
            let leases = || state.slots.iter().map(|slot| slot.leases as usize).sum::<usize>();
            state.is_starved = victims.is_none() && leases() > self.held.len();
            if !state.is_starved {
                return victims;
            }
            self.cache.changed.wait(state);
        }
    }

    /// Makes the derived weight that was reserved last usable, and lets go of its sources: all that was taken
    /// since the lease [held](Self::held) `held_before` weights.
    pub fn publish(&mut self, id: WeightId, held_before: usize) {
        let mut state = self.cache.state.lock();
        if let Some(resident) = &mut state.slots[id.0].resident {
            resident.contents = Contents::Derived;
        }
        for source in self.held.drain(held_before..self.held.len() - 1) {
            state.slots[source.0].leases -= 1;
            state.mark(source, Standing::Released);
        }
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    /// The memory of a weight that it holds, once the weight has been read.
    pub fn memory(&self, id: WeightId) -> Result<Block> {
        let state = self.cache.state.lock();
        let resident = state.slots[id.0].resident.as_ref().expect("a held weight is resident");
        let memory = resident.memory.clone();
        if let Contents::Read(job) = &resident.contents {
            let job = job.clone();
            drop(state);
            job.wait()?;
        }
        Ok(memory)
    }
}

impl Drop for Lease<'_> {
    /// A weight whose read or derivation failed is forgotten, so that the next call tries afresh.
    fn drop(&mut self) {
        let mut state = self.cache.state.lock();
        for id in &self.held {
            let slot = &mut state.slots[id.0];
            slot.leases -= 1;
            let has_failed = slot.resident.as_ref().is_some_and(|resident| match &resident.contents {
                Contents::Read(job) => job.has_failed(),
                Contents::Reserved => true,
                Contents::Derived => false,
            });
            if slot.leases == 0 && has_failed {
                // Freed under the lock, so that the thread with the turn cannot spend these bytes too early.
                state.remove(id.0);
            }
        }
        self.cache.wake(&state);
    }
}
