//! Finds LDS accesses that nothing orders.
//!
//! An access is ordered before another wave's only once its own wave has waited for it and then passed a
//! barrier. Until then it leaves a mark on each byte, and an access that meets a foreign mark is a race,
//! whichever of the two ran first. Two things that real kernels do are let pass: several waves storing the
//! same value, and the plain read that starts a compare-and-swap loop.
//!
//! Code that sleeps has waves that wait for each other without barriers, and is left to [`Clocks`].

use super::clocks::Clocks;
use super::waits::{Progress, Ticket};
use crate::error::{Fault, FaultKind, Step};
use crate::isa::control::Queue;
use crate::isa::memory::{Access, Data};
use crate::wave::lanes_of;

// A mark's low bits are a wave's number plus one, or zero for none.
const OWNER: u8 = 0x3f;
/// Added to the owner while a load straight to the LDS is in flight, so that it is foreign to its own wave.
const IN_FLIGHT: u8 = 32;
const ATOMIC: u8 = 0x40;
/// Another wave stored the same value.
const SHARED: u8 = 0x80;
/// Stands for several waves, and is foreign to each.
const SEVERAL: u8 = OWNER;

/// The log only names the other party to a race, so its old entries may go.
const MAX_LOG: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write,
    /// A write by a load from global memory.
    Fill,
    Atomic,
    CompareAndSwap,
}

impl Kind {
    pub fn verb(self) -> &'static str {
        match self {
            Kind::Read => "reads",
            Kind::Write | Kind::Fill => "writes",
            Kind::Atomic | Kind::CompareAndSwap => "updates",
        }
    }
}

/// Who makes an access.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Actor {
    pub wave: usize,
    pub instruction: usize,
    pub ticket: Ticket,
}

struct Entry {
    actor: Actor,
    kind: Kind,
    lanes: u64,
    addresses: [u32; 64],
    len: usize,
}

pub(crate) struct Races {
    readers: Vec<u8>,
    writers: Vec<u8>,
    /// One for each byte that a store has written.
    pub written: Vec<u8>,
    /// The accesses that have left the marks.
    log: Vec<Entry>,
    /// If present, it stands in for the marks.
    pub clocks: Option<Clocks>,
}

impl Races {
    pub fn new(lds_bytes: usize, polling_waves: Option<usize>) -> Self {
        Self {
            readers: vec![0; lds_bytes],
            writers: vec![0; lds_bytes],
            written: vec![0; lds_bytes],
            log: Vec::new(),
            clocks: polling_waves.map(|waves| Clocks::new(lds_bytes, waves)),
        }
    }

    pub fn reset(&mut self) {
        self.written.fill(0);
        self.clocks.iter_mut().for_each(Clocks::reset);
        self.release(|_| false);
    }

    /// Checks and records an access that is within the LDS, before it happens. A store comes with its data.
    /// Returns whether it reads a byte that nothing wrote.
    pub fn access(
        &mut self,
        actor: Actor,
        kind: Kind,
        access: &Access,
        data: &Data,
        lds: &[u8],
    ) -> Step<bool> {
        let (lanes, len) = (access.lanes, access.bytes.len());
        if let Some(clocks) = &mut self.clocks {
            let mut unwritten = false;
            for lane in lanes_of(lanes) {
                let at = access.addresses[lane] as usize;
                let stored = &data[lane][access.bytes.clone()];
                clocks
                    .access(actor, kind, at, stored, &lds[at..at + len])
                    .map_err(|fault| fault.in_lane(lane))?;
                match kind {
                    Kind::Write | Kind::Fill => self.written[at..at + len].fill(1),
                    _ => unwritten |= self.written[at..at + len].contains(&0),
                }
            }
            return Ok(unwritten);
        }
        let entry =
            Entry { actor, kind, lanes, addresses: access.addresses.map(|address| address as u32), len };
        let stored = |lane: usize| &data[lane][access.bytes.start..];
        let unwritten = match len {
            1 => self.check::<1>(&entry, stored, lds),
            2 => self.check::<2>(&entry, stored, lds),
            4 => self.check::<4>(&entry, stored, lds),
            8 => self.check::<8>(&entry, stored, lds),
            12 => self.check::<12>(&entry, stored, lds),
            _ => self.check::<16>(&entry, stored, lds),
        }?;
        if self.log.len() == MAX_LOG {
            self.log.drain(..MAX_LOG / 2);
        }
        self.log.push(entry);
        Ok(unwritten)
    }

    fn check<'a, const N: usize>(
        &mut self,
        entry: &Entry,
        stored: impl Fn(usize) -> &'a [u8],
        lds: &[u8],
    ) -> Step<bool> {
        let me = entry.actor.wave as u8 + 1;
        let mut all_written = true;
        for lane in lanes_of(entry.lanes) {
            let at = entry.addresses[lane] as usize;
            let (readers, writers) = (&self.readers[at..at + N], &self.writers[at..at + N]);
            let foreign = |mark: u8| (mark != 0) & (mark & OWNER != me);
            let clashes = |byte: usize| {
                let (reader, writer) = (readers[byte], writers[byte]);
                match entry.kind {
                    Kind::Read => foreign(writer),
                    Kind::Atomic => foreign(reader) | foreign(writer) & (writer & ATOMIC == 0),
                    Kind::CompareAndSwap => foreign(writer) & (writer & ATOMIC == 0),
                    Kind::Write | Kind::Fill => {
                        let repeats =
                            writer != 0 && writer & ATOMIC == 0 && stored(lane)[byte] == lds[at + byte];
                        let follows_own_fill = entry.kind == Kind::Fill && writer == me + IN_FLIGHT;
                        !repeats
                            && (foreign(reader)
                                || (foreign(writer) && !follows_own_fill)
                                || writer & SHARED != 0)
                    }
                }
            };
            let reads = entry.kind == Kind::Read;
            let suspect =
                (0..N).fold(false, |any, byte| any | (writers[byte] != 0) | !reads & foreign(readers[byte]));
            if let Some(byte) = (0..N).take_while(|_| suspect).find(|&byte| clashes(byte)) {
                return Err(self.report(entry, at + byte).in_lane(lane));
            }
            all_written &= self.written[at..at + N] == [1; N];
            self.mark(entry, at, N);
        }
        Ok(!all_written && !matches!(entry.kind, Kind::Write | Kind::Fill))
    }

    #[inline(always)]
    fn mark(&mut self, entry: &Entry, at: usize, len: usize) {
        let me = entry.actor.wave as u8 + 1;
        let alone = |mark: u8| (mark == 0) | (mark & OWNER == me) | (mark & OWNER == me + IN_FLIGHT);
        let writers = self.writers[at..at + len].iter_mut();
        match entry.kind {
            Kind::Read => {
                let readers = self.readers[at..at + len].iter_mut();
                readers.for_each(|mark| *mark = if alone(*mark) { me } else { SEVERAL });
            }
            Kind::Write | Kind::Fill => {
                let owner = if entry.kind == Kind::Fill { me + IN_FLIGHT } else { me };
                writers.for_each(|mark| *mark = owner | if alone(*mark) { *mark & SHARED } else { SHARED });
                self.written[at..at + len].fill(1);
            }
            // After its own plain store, a wave's mark stays plain: other waves' atomics still race with it.
            Kind::Atomic => writers.for_each(|mark| match *mark {
                0 => *mark = me | ATOMIC,
                other if !alone(other) => *mark = SEVERAL | ATOMIC,
                _ => {}
            }),
            Kind::CompareAndSwap => {}
        }
    }

    fn mark_all(&mut self, entry: &Entry) {
        lanes_of(entry.lanes).for_each(|lane| self.mark(entry, entry.addresses[lane] as usize, entry.len));
    }

    /// After a wait: the loads to the LDS that it covers are now ordinary writes of their wave.
    pub fn complete(&mut self, wave: usize, done: &Progress) {
        let mut log = std::mem::take(&mut self.log);
        let is_own_fill = |entry: &Entry| entry.kind == Kind::Fill && entry.actor.wave == wave;
        // In the order of issue, so that a later fill of the same bytes keeps them in flight.
        if let Some(first) =
            log.iter().position(|entry| is_own_fill(entry) && done.covers(entry.actor.ticket))
        {
            for entry in log[first..].iter_mut().filter(|entry| is_own_fill(entry)) {
                if done.covers(entry.actor.ticket) {
                    entry.kind = Kind::Write;
                }
                self.mark_all(entry);
            }
        }
        self.log = log;
    }

    /// At a barrier: forgets all accesses but those that were still in flight when their wave arrived.
    pub fn release(&mut self, in_flight: impl Fn(&Actor) -> bool) {
        if self.log.is_empty() {
            return;
        }
        self.readers.fill(0);
        self.writers.fill(0);
        let mut log = std::mem::take(&mut self.log);
        log.retain(|entry| in_flight(&entry.actor));
        log.iter().for_each(|entry| self.mark_all(entry));
        self.log = log;
    }

    #[cold]
    fn report(&self, entry: &Entry, address: usize) -> Box<Fault> {
        let verb = Kind::verb;
        let touches = |other: &Entry| {
            lanes_of(other.lanes).any(|lane| address.wrapping_sub(other.addresses[lane] as usize) < other.len)
        };
        let other = self.log.iter().rev().find(|other| {
            let unordered = other.actor.wave != entry.actor.wave || other.kind == Kind::Fill;
            unordered && (other.kind != entry.kind || verb(other.kind) == "writes") && touches(other)
        });
        let this = format!("this {} LDS byte {address}", verb(entry.kind));
        let Some(Entry { actor, kind, .. }) = other else {
            return Fault::new(
                FaultKind::Race,
                format!("{this}, which another wave uses with no barrier between"),
            );
        };
        if actor.wave == entry.actor.wave {
            let message = format!("{this} before a wait covers the load that fills it");
            return Fault::new(FaultKind::MissingWait, message).related("the load", actor.instruction);
        }
        let counter = if actor.ticket.queue == Queue::Lds { "LDS accesses" } else { "loads" };
        let message = format!(
            "{this}, which wave {} {}; that wave must wait for its {counter} and then pass a barrier first",
            actor.wave,
            verb(*kind)
        );
        Fault::new(FaultKind::Race, message).related(format!("wave {}", actor.wave), actor.instruction)
    }
}
