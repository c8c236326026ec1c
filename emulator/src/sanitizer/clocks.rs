//! Finds LDS races with vector clocks, where waves order each other through atomics as well as barriers.
//!
//! Each wave knows how far every wave has got. An atomic releases what its wave knows, and the accesses that it has waited
//! for, into its word; whoever then updates or reads that word acquires them.

use std::collections::HashMap;

use super::races::{Actor, Kind};
use super::waits::Progress;
use crate::error::{Fault, FaultKind, Step};

/// For each wave, its accesses that are known to be complete.
type Clock = Vec<Progress>;

/// The accesses to a byte that a later one may race with.
#[derive(Clone, Default)]
struct History {
    /// The last store, and those of other waves that gave it the same value with nothing between.
    stores: Vec<(Actor, Kind)>,
    /// The last read and the last atomic of each wave since.
    reads: Vec<Actor>,
    atomics: Vec<Actor>,
}

pub(crate) struct Clocks {
    known: Vec<Clock>,
    /// What has been released into each word.
    released: HashMap<usize, Clock>,
    bytes: Vec<History>,
}

fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(own, theirs)| own.join(theirs));
}

fn note(latest: &mut Vec<Actor>, actor: Actor) {
    match latest.iter_mut().find(|known| known.wave == actor.wave) {
        Some(known) => *known = actor,
        None => latest.push(actor),
    }
}

impl Clocks {
    pub fn new(lds_bytes: usize, waves: usize) -> Self {
        let known = vec![vec![Progress::default(); waves]; waves];
        Self { known, released: HashMap::new(), bytes: vec![History::default(); lds_bytes] }
    }

    pub fn reset(&mut self) {
        self.known.iter_mut().for_each(|clock| clock.fill(Progress::default()));
        self.released.clear();
        for History { stores, reads, atomics } in &mut self.bytes {
            stores.clear();
            reads.clear();
            atomics.clear();
        }
    }

    pub fn waited(&mut self, wave: usize, done: Progress) {
        self.known[wave][wave] = done;
    }

    /// At a barrier, with what each wave had waited for when it arrived.
    pub fn meet(&mut self, done: impl Iterator<Item = Progress>) {
        let all: Clock = done.collect();
        self.known.iter_mut().for_each(|clock| join(clock, &all));
    }

    /// Checks and records one lane's access to the bytes from `at` on, which hold `old`.
    pub fn access(&mut self, actor: Actor, kind: Kind, at: usize, new: &[u8], old: &[u8]) -> Step {
        let known = &mut self.known[actor.wave];
        let (stores, is_atomic) =
            (matches!(kind, Kind::Write | Kind::Fill), matches!(kind, Kind::Atomic | Kind::CompareAndSwap));
        // A word's upper half may be read alone.
        let word = if self.bytes[at].atomics.is_empty() && !is_atomic { None } else { Some(at & !7) };
        if let Some(word) = word.filter(|_| !stores) {
            let released =
                self.released.entry(word).or_insert_with(|| vec![Progress::default(); known.len()]);
            if is_atomic {
                join(released, known);
            }
            join(known, released);
        }
        let is_ordered = |other: &Actor, done: Kind| {
            let is_own = other.wave == actor.wave && (done != Kind::Fill || kind == Kind::Fill);
            is_own || known[other.wave].covers(other.ticket)
        };
        for (byte, history) in self.bytes[at..at + old.len()].iter_mut().enumerate() {
            let repeats =
                stores && new[byte] == old[byte] && !history.stores.is_empty() && history.atomics.is_empty();
            let earlier = history.stores.iter().copied();
            let reads = history.reads.iter().filter(|_| stores).map(|&other| (other, Kind::Read));
            let atomics = history.atomics.iter().filter(|_| stores).map(|&other| (other, Kind::Atomic));
            match earlier.chain(reads).chain(atomics).find(|(other, done)| !is_ordered(other, *done)) {
                Some((other, done)) if !repeats => return Err(race((actor, kind), (other, done), at + byte)),
                // Several waves may store the same value.
                Some(_) => history.stores.retain(|(other, _)| other.wave != actor.wave),
                None if stores => {
                    history.stores.clear();
                    history.reads.clear();
                    history.atomics.clear();
                }
                None => {}
            }
            match kind {
                Kind::Write | Kind::Fill => history.stores.push((actor, kind)),
                Kind::Read => note(&mut history.reads, actor),
                Kind::Atomic | Kind::CompareAndSwap => note(&mut history.atomics, actor),
            }
        }
        Ok(())
    }
}

#[cold]
fn race((actor, kind): (Actor, Kind), (other, done): (Actor, Kind), address: usize) -> Box<Fault> {
    let this = format!("this {} LDS byte {address}", kind.verb());
    if other.wave == actor.wave {
        let message = format!("{this} before a wait covers the load that fills it");
        return Fault::new(FaultKind::MissingWait, message).related("the load", other.instruction);
    }
    let message = format!(
        "{this}, which wave {} {}; that wave must first finish, and arrive at a barrier that this one waits for",
        other.wave,
        done.verb()
    );
    Fault::new(FaultKind::Race, message).related(format!("wave {}", other.wave), other.instruction)
}
