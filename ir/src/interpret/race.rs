//! Finds iterations of a parallel loop, groups of a scope, or workgroups that depend on each other. Writing what an
//! element already holds is harmless, so they may all store one value.

use rustc_hash::FxHashMap;

use crate::visit::{self, Effect};
use crate::{BufferId, Kernel, Space, Stmt};

/// Elements are tracked in pages of this many.
const PAGE: usize = 4;

/// Which iterations have done something to an element: none, one by its number from 1, or many.
#[derive(Clone, Copy, Default, PartialEq)]
struct Users(u32);

impl Users {
    const MANY: Users = Users(u32::MAX);

    fn add(&mut self, iteration: u32) {
        *self = if self.has_other(iteration) { Users::MANY } else { Users(iteration) };
    }

    fn has_other(self, iteration: u32) -> bool {
        self.0 != 0 && self.0 != iteration
    }
}

#[derive(Clone, Copy, Default)]
struct Element {
    readers: Users,
    writers: Users,
    atomics: Users,
    is_changed: bool,
}

/// What is done to an element.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Read,
    Write { changes: bool },
    Atomic,
}

/// What a write races with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clash {
    Read,
    Write,
}

/// Buffers, each with whether its reads count.
pub(super) type Watched = FxHashMap<BufferId, bool>;

/// The buffers that a block writes, other than each thread's own.
pub(super) fn written(kernel: &Kernel, body: &[Stmt]) -> Watched {
    let is_watched = |&(id, effect): &(BufferId, Effect)| {
        effect == Effect::Write && kernel.buffers[id].space != Space::Local
    };
    visit::effects(body).into_iter().filter(is_watched).map(|(id, _)| (id, true)).collect()
}

/// The accesses of one run of a parallel loop, a scope or a grid.
pub(super) struct Races<'a> {
    pub body: &'a [Stmt],
    watched: Watched,
    pages: FxHashMap<(BufferId, usize), [Element; PAGE]>,
    /// The iteration that thread 0 is running.
    pub first: u64,
    /// What an iteration is called, and how many threads run each.
    pub who: &'static str,
    threads: usize,
}

impl<'a> Races<'a> {
    pub fn new(body: &'a [Stmt], watched: Watched, who: &'static str, threads: usize) -> Races<'a> {
        Races { body, watched, pages: FxHashMap::default(), first: 0, who, threads }
    }

    pub fn watches(&self, buffer: BufferId) -> bool {
        self.watched.contains_key(&buffer)
    }

    /// Records an access, and tells whether it races.
    pub fn record(&mut self, buffer: BufferId, offset: usize, thread: usize, used: Use) -> Option<Clash> {
        let counts_reads = *self.watched.get(&buffer)?;
        let iteration = (self.first + (thread / self.threads) as u64) as u32 % (u32::MAX - 1) + 1;
        let element = &mut self.pages.entry((buffer, offset / PAGE)).or_default()[offset % PAGE];
        match used {
            Use::Read if counts_reads => {
                element.readers.add(iteration);
                let is_anothers = element.writers != Users::MANY && element.writers.has_other(iteration);
                (element.is_changed && is_anothers).then_some(Clash::Read)
            }
            Use::Read => None,
            Use::Write { changes } => {
                element.writers.add(iteration);
                element.is_changed |= changes;
                if changes && element.writers == Users::MANY || element.atomics.has_other(iteration) {
                    return Some(Clash::Write);
                }
                (changes && element.readers.has_other(iteration)).then_some(Clash::Read)
            }
            Use::Atomic => {
                element.atomics.add(iteration);
                element.writers.has_other(iteration).then_some(Clash::Write)
            }
        }
    }
}
