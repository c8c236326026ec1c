//! Weights: from a checkpoint on disk, through worker threads, into a cache on the device.

mod cache;
mod checkpoint;
mod folder;
mod paths;
pub mod probe;
mod reader;
mod residency;
mod shard;
mod store;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) use cache::{Cache, Lease, WeightId};
pub use checkpoint::Checkpoint;
pub use shard::safetensors_type;
pub(crate) use store::Store;

use crate::error::ensure;
use crate::memory::Block;
use crate::tensor::{Geometry, Place};
use crate::{Device, Error, Result, Tensor};

/// A read-only cache of a [`Checkpoint`] on a device, to pass for a function's `T.Params`.
///
/// A weight is read when it is prefetched or first needed, and stays until the budget or the device's memory
/// forces it out. Calls and threads can share it, and so can modules. Clones share it too, and dropping the
/// last one stops the reads in flight.
#[derive(Clone)]
pub struct Params(Arc<Running>);

/// The cache, with the thread that finds room for prefetches.
struct Running {
    cache: Arc<Cache>,
    prefetcher: Option<JoinHandle<()>>,
}

/// What a [`Params`] has read, by which path, and what it holds. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParamsReport {
    /// The bytes that came through hipFile or cuFile. Neither tells when it has itself gone through the host.
    pub direct_bytes: u64,
    /// The bytes that came through wavetile's pinned staging buffers.
    pub staged_bytes: u64,
    /// Those of the staged bytes that were read with `O_DIRECT`, since the page cache did not have them.
    pub uncached_bytes: u64,
    /// The bytes that were asked for and have yet to arrive.
    pub pending_bytes: u64,
    /// Why bytes were staged, if any were.
    pub staged_because: Option<String>,
    /// The bytes of weights in device memory now, those being read included.
    pub resident_bytes: u64,
    /// The most that `resident_bytes` has been.
    pub peak_resident_bytes: u64,
    library: &'static str,
}

impl Params {
    /// Opens a checkpoint as [`Checkpoint::open`] does, for `device`.
    pub fn open(device: &Device, path: impl AsRef<Path>) -> Result<Params> {
        Params::new(device, &Checkpoint::open(path)?)
    }

    /// An empty cache of `checkpoint` on `device`, with no budget.
    pub fn new(device: &Device, checkpoint: &Checkpoint) -> Result<Params> {
        device.context().check()?;
        let cache = Arc::new(Cache::new(device, checkpoint)?);
        let shared = cache.clone();
        let prefetcher = reader::spawn("wavetile-prefetch", move || shared.serve_prefetches())?;
        Ok(Params(Arc::new(Running { cache, prefetcher: Some(prefetcher) })))
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        &self.cache().device
    }

    /// Where the weights come from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.cache().checkpoint
    }

    /// Limits the bytes of weights in device memory, and evicts what is over. It must be enough for the weights
    /// of any one launch. If tensors from [`tensor`](Self::tensor) hold more, it fails and changes nothing.
    pub fn set_budget(&self, bytes: Option<u64>) -> Result<()> {
        self.device().context().check()?;
        self.cache().set_budget(bytes.unwrap_or(u64::MAX))
    }

    fn find(&self, name: &str) -> Result<WeightId> {
        self.device().context().check()?;
        self.checkpoint().find(name).map(WeightId)
    }

    /// Starts to read a weight, as soon as there is room, and returns at once.
    pub fn prefetch(&self, name: &str) -> Result<()> {
        self.cache().prefetch([self.find(name)?].into_iter());
        Ok(())
    }

    /// Marks a weight as the first to go when memory is short.
    pub fn release(&self, name: &str) -> Result<()> {
        self.cache().release(self.find(name)?);
        Ok(())
    }

    /// A weight as a tensor, once it has been read. It cannot be written, and is not evicted while it lives.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let id = self.find(name)?;
        let weight = self.checkpoint().weight(id.0);
        let geometry = Geometry::new(weight.dtype()?, &weight.shape, None)?;
        Ok(Tensor::new(self.device(), Place::whole(self.memory(id)?), geometry))
    }

    fn memory(&self, id: WeightId) -> Result<Block> {
        if let Some(lease) = self.cache().lease_resident([id].into_iter()) {
            return lease.memory(id);
        }
        let mut lease = self.cache().lease_with_turn();
        lease.load(id)?;
        lease.end_turn();
        lease.memory(id)
    }

    /// Reads every weight now, in the order of the files. `progress` is told the bytes that have arrived and the
    /// bytes in all, ten times a second and at the end.
    pub fn load(&self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        self.device().context().check()?;
        let weights = self.checkpoint().weights();
        let (total, budget) = (weights.iter().map(|weight| weight.bytes).sum::<u64>(), self.cache().budget());
        ensure!(total <= budget, OutOfMemory, "the weights have {total} bytes, and the budget is {budget}");
        let mut ids: Vec<WeightId> = (0..weights.len()).map(WeightId).collect();
        ids.sort_by_key(|id| (weights[id.0].shard, weights[id.0].offset));
        self.cache().prefetch(ids.iter().copied());
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            // Hold every weight until the end, so that loading a later one cannot evict it.
            let wait = move || sender.send(ids.iter().map(|id| self.memory(*id)).collect::<Result<Vec<_>>>());
            let started = std::thread::Builder::new().spawn_scoped(scope, wait);
            started.map_err(|cause| Error::system("cannot start a thread", cause))?;
            loop {
                match receiver.recv_timeout(Duration::from_millis(100)) {
                    Err(mpsc::RecvTimeoutError::Timeout) => {
                        progress(total - self.report().pending_bytes, total)
                    }
                    outcome => return outcome.expect("the thread answers").map(|_| progress(total, total)),
                }
            }
        })
    }

    /// How much has been read so far, by which path and why. Another thread can show progress with it.
    pub fn report(&self) -> ParamsReport {
        if self.device().context().is_forked() { ParamsReport::default() } else { self.cache().report() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let prefetcher = self.prefetcher.take();
        if self.cache.device.context().is_forked() {
            // A child of `fork` has none of the worker threads.
            return std::mem::forget((prefetcher, self.cache.clone()));
        }
        self.cache.close();
        _ = prefetcher.map(JoinHandle::join);
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Params").field(self.checkpoint()).field(self.device()).finish()
    }
}

impl fmt::Display for ParamsReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ParamsReport { direct_bytes, library, staged_bytes, uncached_bytes, .. } = self;
        write!(f, "{direct_bytes} bytes through {library}, {staged_bytes} through pinned staging")?;
        if *uncached_bytes > 0 {
            write!(f, ", {uncached_bytes} of them with O_DIRECT")?;
        }
        self.staged_because.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}
