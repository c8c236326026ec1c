//! Calls that differ from a recent one only in where their tensors lie. They allocate their results, and launch what
//! the runtime recorded for that call.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use wavetile_runtime::internal::RecordedCall;

use super::Results;
use crate::dlpack::{Exchange, Location};
use crate::raise;
use crate::view::Described;

/// How many calls a launch keeps.
const KEPT: usize = 32;

/// What a call does again.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Repeat {
    /// The words of its [`Arguments`](crate::arguments::Arguments), which say all but the addresses.
    pub words: Vec<u64>,
    pub call: RecordedCall,
    /// The way to the stream, and to the results' addresses.
    pub exchange: &'static Exchange,
    pub location: Location,
    /// For each result, the function that allocates it, and its arguments.
    pub allocations: Vec<(Py<PyAny>, Py<PyTuple>)>,
    /// For each of the plan's tensors, its place among the arguments' tensors and then the results.
    pub places: Vec<usize>,
}

/// One launch's recent calls.
#[derive(Default)]
pub struct Repeats {
    /// The one that was used last comes first. No Python runs, and no object is let go, under the lock.
    kept: Mutex<Vec<Py<Repeat>>>,
    /// Hashes of the words of recent calls that were not among them.
    missed: [AtomicU64; KEPT],
    /// Counts those calls, so that each takes the place of the oldest.
    misses: AtomicUsize,
}

impl Repeats {
    fn kept(&self) -> MutexGuard<'_, Vec<Py<Repeat>>> {
        self.kept.lock().expect("nothing panics under the lock")
    }

    #[inline]
    pub fn find<'py>(&self, py: Python<'py>, words: &[u64]) -> Option<Bound<'py, Repeat>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|repeat| repeat.get().words == words)?;
        if position > 0 {
            kept[..=position].rotate_right(1);
        }
        Some(kept[0].bind(py).clone())
    }

    /// Notes a call that was not found, and tells whether it has come before. Recording one that has not would
    /// seldom pay.
    pub fn was_missed(&self, words: &[u64]) -> bool {
        let mix = |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let hash = words.iter().fold(0, mix);
        let has_come = self.missed.iter().any(|earlier| earlier.load(Relaxed) == hash);
        self.missed[self.misses.fetch_add(1, Relaxed) % KEPT].store(hash, Relaxed);
        has_come
    }

    pub fn add(&self, repeat: Py<Repeat>) {
        let mut kept = self.kept();
        kept.insert(0, repeat);
        let oldest = (kept.len() > KEPT).then(|| kept.pop());
        drop(kept);
        drop(oldest);
    }
}

impl Repeat {
    /// Makes the call and fills `results`, unless it must be checked in full after all.
    #[inline]
    pub fn run<'py>(&self, tensors: &[Described<'py>], results: &mut Results<'py>) -> PyResult<bool> {
        let py = tensors[0].object.py();
        for (function, arguments) in &self.allocations {
            results.push(function.bind(py).call1(arguments.bind(py))?);
        }
        let mut addresses = SmallVec::<[u64; 16]>::new();
        for &place in &self.places {
            addresses.push(match tensors.get(place) {
                Some(tensor) => tensor.address,
                None => self.exchange.describe(&results[place - tensors.len()])?.address(),
            });
        }
        let stream = self.exchange.stream(py, self.location)?;
        // SAFETY: the words say that the tensors are like the recorded ones. Their framework frees in stream order and
        // keeps its streams, and compiled code is never unloaded.
        let launched = unsafe { self.call.launch(&addresses, stream) };
        Ok(launched.transpose().map_err(raise)?.is_some())
    }
}
