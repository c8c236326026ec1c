//! Finds iterations of a parallel loop, or groups of a scope, that depend on each other. Writing what an element already holds is
//! harmless, so iterations may all store one value.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::visit::{self, Effect};
use crate::{BufferId, Kernel, Space, Stmt};

/// Which iterations have done something to an element.
#[derive(Clone, Copy, Default, PartialEq)]
enum Users {
    #[default]
    None,
    One(u64),
    Many,
}

impl Users {
    fn add(&mut self, iteration: u64) {
        *self = if self.has_other(iteration) { Users::Many } else { Users::One(iteration) };
    }

    fn has_other(self, iteration: u64) -> bool {
        self != Users::None && self != Users::One(iteration)
    }
}

#[derive(Default)]
struct Element {
    readers: Users,
    writers: Users,
    is_changed: bool,
}

/// The accesses of one run of a parallel loop, to the buffers that it writes.
pub(super) struct Races {
    watched: FxHashSet<BufferId>,
    elements: FxHashMap<(BufferId, usize), Element>,
    /// The iteration that thread 0 is running.
    pub first: u64,
    /// What an iteration is called, and how many threads run each.
    pub who: &'static str,
    threads: usize,
}

impl Races {
    pub fn new(kernel: &Kernel, body: &[Stmt], who: &'static str, threads: usize) -> Races {
        let is_watched = |&(id, effect): &(BufferId, Effect)| {
            effect == Effect::Write && kernel.buffers[id].space != Space::Local
        };
        let watched = visit::effects(body).into_iter().filter(is_watched).map(|(id, _)| id).collect();
        Races { watched, elements: FxHashMap::default(), first: 0, who, threads }
    }

    fn element(&mut self, buffer: BufferId, offset: usize) -> Option<&mut Element> {
        self.watched.contains(&buffer).then(|| self.elements.entry((buffer, offset)).or_default())
    }

    /// Records a read, and tells whether it races.
    pub fn read(&mut self, buffer: BufferId, offset: usize, thread: usize) -> bool {
        let iteration = self.first + (thread / self.threads) as u64;
        self.element(buffer, offset).is_some_and(|element| {
            element.readers.add(iteration);
            element.is_changed && element.writers != Users::Many && element.writers.has_other(iteration)
        })
    }

    /// Records a write, and tells whether it races.
    pub fn write(&mut self, buffer: BufferId, offset: usize, thread: usize, changes: bool) -> bool {
        let iteration = self.first + (thread / self.threads) as u64;
        self.element(buffer, offset).is_some_and(|element| {
            element.writers.add(iteration);
            element.is_changed |= changes;
            changes && (element.writers == Users::Many || element.readers.has_other(iteration))
        })
    }
}
