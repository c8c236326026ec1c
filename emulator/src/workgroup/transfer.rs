//! Carries out memory instructions, for the workgroup and for its shadow run.

use super::{State, Workgroup};
use crate::error::{Fault, FaultKind, Step};
use crate::isa::control::Queue;
use crate::isa::memory::{Access, Action, Atomic, Data, Memory, ScalarLoad, Space};
use crate::memory::{AddressSpace, Allocation};
use crate::sanitizer::races::{Actor, Kind};
use crate::sanitizer::shadow::{POISON, ShadowRun, other_poison};
use crate::wave::lanes_of;

/// What one instruction moves.
pub(super) struct Traffic {
    pub accesses: Vec<Access>,
    data: Data,
}

impl Default for Traffic {
    fn default() -> Self {
        Self { accesses: Vec::new(), data: [[0; 16]; 64] }
    }
}

/// Calls `$body` with `$len` as a constant where it is a usual size, so that copies become single moves.
macro_rules! with_constant {
    ($len:ident = $value:expr, $body:expr) => {
        with_constant!($len = $value, $body, 2 4 8 16)
    };
    ($len:ident = $value:expr, $body:expr, $($size:literal)*) => {
        match $value {
            $($size => {
                let $len: usize = $size;
                $body
            })*
            $len => $body,
        }
    };
}

/// Calls `visit` with each lane's allocation and offset. Neighbouring lanes nearly always share an allocation.
#[inline(always)]
fn each_global(
    memory: &AddressSpace,
    access: &Access,
    mut visit: impl FnMut(usize, &Allocation, usize),
) -> Step {
    let mut last: Option<&Allocation> = None;
    for lane in lanes_of(access.lanes) {
        let (address, len) = (access.addresses[lane], access.bytes.len());
        let (allocation, offset) = match last.and_then(|last| Some((last, last.offset_of(address, len)?))) {
            Some(found) => found,
            None => memory.find(address, len).map_err(|fault| fault.in_lane(lane))?,
        };
        last = Some(allocation);
        visit(lane, allocation, offset);
    }
    Ok(())
}

/// Puts poison in the `unwritten` bytes that were read from `address`.
fn poison(unwritten: u64, address: u64, bytes: &mut [u8], shadow_bytes: &mut [u8]) {
    for at in lanes_of(unwritten) {
        (bytes[at], shadow_bytes[at]) = (POISON, other_poison(address + at as u64));
    }
}

impl State {
    /// The LDS or a wave's scratch memory, and the distance between the lanes' parts of it.
    fn local(&mut self, wave: usize, space: Space) -> (&mut [u8], usize) {
        let wave = &mut self.waves[wave];
        let stride = wave.scratch.len() / wave.size;
        if space == Space::Lds { (&mut self.lds, 0) } else { (&mut wave.scratch, stride) }
    }

    /// Does an access that lies within the LDS or the scratch memory.
    fn apply(&mut self, wave: usize, action: Action, access: &Access, data: &mut Data) {
        let (memory, stride) = self.local(wave, access.space);
        let places =
            lanes_of(access.lanes).map(|lane| (lane, lane * stride + access.addresses[lane] as usize));
        let start = access.bytes.start;
        with_constant!(
            len = access.bytes.len(),
            match action {
                Action::Load | Action::LoadToLds => {
                    places.for_each(|(lane, at)| {
                        data[lane][start..][..len].copy_from_slice(&memory[at..][..len])
                    });
                }
                Action::Store => places
                    .for_each(|(lane, at)| memory[at..][..len].copy_from_slice(&data[lane][start..][..len])),
                Action::Atomic(atomic) =>
                    places.for_each(|(lane, at)| atomic.apply(&mut memory[at..][..len], &mut data[lane])),
            }
        );
    }
}

impl Workgroup<'_> {
    pub(super) fn transfer(&mut self, wave: usize, index: usize, memory: &Memory) -> Step {
        let instruction = &self.grid.program.instructions[index];
        self.prepare(wave, memory)?;
        let accesses = std::mem::take(&mut self.traffic[0].accesses);
        let only_looks = match memory.action {
            Action::Load => true,
            // An atomic that adds nothing is another way to poll.
            Action::Atomic(_) => self.traffic[0].data == [[0; 16]; 64],
            _ => false,
        };
        self.is_busy |= !only_looks || accesses.iter().any(|access| access.space != Space::Lds);
        let mut actor = None;
        if self.races.is_some() {
            // A flat access counts where it goes.
            let reaches_lds =
                accesses.iter().all(|access| access.space == Space::Lds) && !accesses.is_empty();
            let queue = if reaches_lds { Queue::Lds } else { memory.queue };
            let ticket = self.ledgers[wave].waits.issue(queue, &instruction.loads, index)?;
            actor = Some(Actor { wave, instruction: index, ticket });
        }
        let mut unwritten = false;
        for access in &accesses {
            unwritten |= match (access.space, memory.action) {
                (Space::Global, Action::Store) => self.store_global(access).map(|()| false)?,
                (Space::Global, Action::Atomic(atomic)) => {
                    self.update_global(access, atomic).map(|()| false)?
                }
                (Space::Global, _) => self.load_global(access, index)?,
                (_, action) => self.access_local(wave, actor, action, kind_of(action), access)?,
            };
        }
        self.traffic[0].accesses = accesses;
        let [traffic, shadow_traffic] = &mut *self.traffic;
        if let Some(shadow) = &mut self.shadow {
            shadow.loaded(wave, instruction, unwritten.then_some(index));
            memory.scatter(&mut shadow.state.waves[wave], &mut shadow_traffic.data);
        }
        memory.scatter(&mut self.state.waves[wave], &mut traffic.data);
        if let Action::LoadToLds = memory.action {
            let destination = memory.lds_destination(&self.state.waves[wave]);
            self.access_local(wave, actor, Action::Store, Kind::Fill, &destination)?;
        }
        Ok(())
    }

    /// Works out the addresses and the data to send; the shadow run must agree on the addresses.
    fn prepare(&mut self, wave: usize, memory: &Memory) -> Step {
        let [traffic, shadow_traffic] = &mut *self.traffic;
        let resolved = memory.resolve(&self.state.waves[wave], self.races.is_some(), &mut traffic.accesses);
        traffic.data = [[0; 16]; 64];
        memory.gather(&self.state.waves[wave], &mut traffic.data);
        let Some(shadow) = &self.shadow else { return resolved };
        memory.resolve(&shadow.state.waves[wave], false, &mut shadow_traffic.accesses)?;
        resolved?;
        shadow_traffic.data = [[0; 16]; 64];
        memory.gather(&shadow.state.waves[wave], &mut shadow_traffic.data);
        for (ours, theirs) in traffic.accesses.iter().zip(&shadow_traffic.accesses) {
            let differs = |&lane: &usize| {
                (ours.lanes ^ theirs.lanes) >> lane & 1 != 0 || ours.addresses[lane] != theirs.addresses[lane]
            };
            if let Some(lane) = lanes_of(ours.lanes | theirs.lanes).find(differs) {
                return Err(shadow.fault("this address, or whether it is used,").in_lane(lane));
            }
        }
        Ok(())
    }

    /// Makes the shadow run, if there is none, in the middle of the load at `index`.
    fn fork(&mut self, index: usize) {
        if let (None, Some(races)) = (&self.shadow, &self.races) {
            self.shadow = Some(Box::new(ShadowRun::new(&self.state, &races.written, index)));
            self.traffic[1].data = self.traffic[0].data;
        }
    }

    /// Returns whether it read unwritten bytes.
    fn access_local(
        &mut self,
        wave: usize,
        actor: Option<Actor>,
        action: Action,
        kind: Kind,
        access: &Access,
    ) -> Step<bool> {
        let (name, size) = match access.space {
            Space::Lds => ("LDS", self.grid.lds_bytes),
            _ => ("scratch memory", self.grid.kernel.scratch_bytes),
        };
        let len = access.bytes.len();
        let outside = |lane: usize| access.addresses[lane].saturating_add(len as u64) > size as u64;
        let strays = (0..64).fold(0, |mask, lane| mask | u64::from(outside(lane)) << lane) & access.lanes;
        if let Some(lane) = lanes_of(strays).next() {
            if self.races.is_some() {
                let address = access.addresses[lane] as i32;
                let message =
                    format!("{len} bytes at offset {address} of the {name}, which has {size} bytes");
                return Err(Fault::new(FaultKind::OutOfBounds, message).in_lane(lane));
            }
            // The hardware reads zeros there, and drops writes.
            return self.access_local(
                wave,
                actor,
                action,
                kind,
                &Access { lanes: access.lanes & !strays, ..access.clone() },
            );
        }
        let mut unwritten = false;
        if let (Space::Lds, Some(races), Some(actor)) = (access.space, &mut self.races, actor) {
            unwritten = races.access(actor, kind, access, &self.traffic[0].data, &self.state.lds)?;
            if unwritten {
                self.fork(actor.instruction);
            }
        }
        self.state.apply(wave, action, access, &mut self.traffic[0].data);
        if let Some(shadow) = &mut self.shadow {
            shadow.state.apply(wave, action, access, &mut self.traffic[1].data);
        }
        Ok(unwritten)
    }

    /// Returns whether it read unwritten bytes.
    fn load_global(&mut self, access: &Access, index: usize) -> Step<bool> {
        let (data, checked) = (&mut self.traffic[0].data, self.races.is_some());
        let mut unwritten = [0; 64];
        with_constant!(
            len = access.bytes.len(),
            each_global(self.grid.memory, access, |lane, allocation, offset| {
                allocation.read(offset, &mut data[lane][access.bytes.start..][..len]);
                unwritten[lane] = if checked { allocation.unwritten(offset, len) } else { 0 };
            })?
        );
        let any = unwritten != [0; 64];
        if any {
            self.fork(index);
        }
        if self.shadow.is_some() {
            let [ours, theirs] = &mut *self.traffic;
            for lane in lanes_of(access.lanes) {
                let [bytes, shadow_bytes] =
                    [&mut ours.data, &mut theirs.data].map(|data| &mut data[lane][access.bytes.clone()]);
                shadow_bytes.copy_from_slice(bytes);
                poison(unwritten[lane], access.addresses[lane], bytes, shadow_bytes);
            }
        }
        Ok(any)
    }

    /// Faults if the shadow run would send other `bytes` to global memory.
    fn compare_data(&self, lanes: u64, bytes: std::ops::Range<usize>) -> Step {
        let (Some(shadow), [ours, theirs]) = (&self.shadow, &*self.traffic) else { return Ok(()) };
        match lanes_of(lanes).find(|&lane| ours.data[lane][bytes.clone()] != theirs.data[lane][bytes.clone()])
        {
            Some(lane) => Err(shadow.fault("the value that this stores").in_lane(lane)),
            None => Ok(()),
        }
    }

    fn store_global(&mut self, access: &Access) -> Step {
        self.compare_data(access.lanes, access.bytes.clone())?;
        let (data, checked) = (&self.traffic[0].data, self.races.is_some());
        with_constant!(
            len = access.bytes.len(),
            each_global(self.grid.memory, access, |lane, allocation, offset| {
                allocation.write(offset, &data[lane][access.bytes.start..][..len]);
                if checked {
                    allocation.mark(offset, len);
                }
            })
        )
    }

    fn update_global(&mut self, access: &Access, atomic: Atomic) -> Step {
        self.compare_data(access.lanes, 0..16)?;
        if !self.has_turn && access.lanes != 0 {
            self.grid.order.wait_for_earlier(self.number);
            self.has_turn = true;
        }
        let (data, len) = (&mut self.traffic[0].data, atomic.bytes);
        let (mut unwritten, mut misaligned) = (None, None);
        for lane in lanes_of(access.lanes) {
            let (own, reads) = atomic.reach(&data[lane]);
            let found = self.grid.memory.find(access.addresses[lane], own.end.max(1));
            let (allocation, offset) = found.map_err(|fault| fault.in_lane(lane))?;
            let (start, inside) = (offset + own.start, len.min(allocation.len - offset));
            unwritten = unwritten.or((reads && allocation.unwritten(start, own.len()) != 0).then_some(lane));
            misaligned = misaligned.or((offset % len != 0).then_some(lane));
            let cell = &mut [0; 8][..len];
            allocation.read(offset, &mut cell[..inside]);
            atomic.apply(cell, &mut data[lane]);
            allocation.mark(start, own.len());
            allocation.write(start, &cell[own]);
        }
        self.traffic[1].data = self.traffic[0].data;
        if let Some(lane) = misaligned {
            return Err(Fault::new(
                FaultKind::Undefined,
                format!("an atomic must be aligned to its {len} bytes"),
            )
            .in_lane(lane));
        }
        match unwritten.filter(|_| self.races.is_some()) {
            Some(lane) => {
                Err(Fault::new(FaultKind::Unwritten, "this atomic updates memory that nothing wrote")
                    .in_lane(lane))
            }
            None => Ok(()),
        }
    }

    pub(super) fn load_scalars(&mut self, wave: usize, index: usize, load: &ScalarLoad) -> Step {
        let instruction = &self.grid.program.instructions[index];
        let (address, len) = load.extent(&self.state.waves[wave]);
        if let Some(shadow) =
            self.shadow.as_ref().filter(|shadow| load.extent(&shadow.state.waves[wave]) != (address, len))
        {
            return Err(shadow.fault("this address"));
        }
        let (mut bytes, mut unwritten) = ([0; 64], 0);
        if len > 0 {
            // LLVM widens a scalar load up to its alignment, so one may run a little past the end of a buffer.
            let least = if address.is_multiple_of(len.next_power_of_two().min(16) as u64) {
                len.saturating_sub(15).max(1)
            } else {
                len
            };
            let (allocation, offset) = self.grid.memory.find(address, least)?;
            let inside = len.min(allocation.len - offset);
            allocation.read(offset, &mut bytes[..inside]);
            unwritten =
                allocation.unwritten(offset, inside) | (u64::MAX >> (64 - len)) ^ (u64::MAX >> (64 - inside));
        }
        let mut shadow_bytes = bytes;
        if self.races.is_some() {
            self.ledgers[wave].waits.issue(Queue::Scalar, &instruction.loads, index)?;
            poison(unwritten, address, &mut bytes, &mut shadow_bytes);
            if unwritten != 0 {
                self.fork(index);
            }
        }
        load.scatter(&mut self.state.waves[wave], &bytes);
        if let Some(shadow) = &mut self.shadow {
            shadow.loaded(wave, instruction, (unwritten != 0).then_some(index));
            load.scatter(&mut shadow.state.waves[wave], &shadow_bytes);
        }
        Ok(())
    }
}

fn kind_of(action: Action) -> Kind {
    match action {
        Action::Load | Action::LoadToLds => Kind::Read,
        Action::Store => Kind::Write,
        Action::Atomic(atomic) if atomic.compares => Kind::CompareAndSwap,
        Action::Atomic(_) => Kind::Atomic,
    }
}
