//! The line of reads, and the threads that serve it a chunk at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{self, Arc};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use super::paths::{CHUNK, Paths, Worker};
use crate::stream::Fence;
use crate::{Checkpoint, Device, Error, ParamsReport, Result};

/// Reading from the page cache is bound by the processor, and from a disk by the depth of the queue.
const WORKERS: std::ops::RangeInclusive<usize> = 4..=16;

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map_err(|cause| Error::system("cannot start a thread", cause))
}

/// The read of one weight. The memory must outlive it, which [`Job::stop`] is for.
pub(super) struct Job {
    pub weight: usize,
    pub address: u64,
    bytes: u64,
    /// Whether it was read before, and evicted.
    pub is_repeat: bool,
    /// Kernels that may still be reading the memory's last contents.
    earlier_work: Vec<Fence>,
    progress: Mutex<Progress>,
    ended: Condvar,
    is_hurried: AtomicBool,
}

#[derive(Default)]
struct Progress {
    /// The bytes that workers have taken on.
    claimed: u64,
    done: u64,
    /// The chunks being read now.
    running: u32,
    error: Option<Error>,
}

impl Job {
    /// The offset of the next chunk to read.
    fn claim(&self) -> Option<u64> {
        let mut progress = self.progress.lock();
        (progress.error.is_none() && progress.claimed < self.bytes).then(|| {
            progress.running += 1;
            progress.claimed += CHUNK;
            progress.claimed - CHUNK
        })
    }

    pub fn wait_for_memory(&self) -> Result<()> {
        self.earlier_work.iter().try_for_each(Fence::doze)
    }

    pub fn finish_chunk(&self, bytes: u64, outcome: Result<()>) {
        let mut progress = self.progress.lock();
        progress.running -= 1;
        progress.done += bytes;
        progress.error = progress.error.take().or(outcome.err());
        if progress.running == 0 {
            self.ended.notify_all();
        }
    }

    pub fn wait(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        let is_going = |progress: &mut Progress| {
            progress.running > 0 || (progress.error.is_none() && progress.claimed < self.bytes)
        };
        self.ended.wait_while(&mut progress, is_going);
        progress.error.clone().map_or(Ok(()), Err)
    }

    pub fn pending_bytes(&self) -> u64 {
        let progress = self.progress.lock();
        if progress.error.is_some() { 0 } else { self.bytes - progress.done }
    }

    pub fn has_failed(&self) -> bool {
        self.progress.lock().error.is_some()
    }

    /// Gives up the chunks that have not started, and waits for the rest. No one may be waiting for the weight.
    pub fn stop(&self) {
        self.progress.lock().claimed = self.bytes;
        _ = self.wait();
    }
}

/// A pool of workers. Dropping it waits for the chunks that they have started.
pub(super) struct Readers {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared {
    /// `None` once the workers are to end. `parking_lot` keeps sleeping threads in one table for the process, where a
    /// forked child would meet its parent's, so idle workers wait on the standard library's types.
    backlog: sync::Mutex<Option<Backlog>>,
    has_work: sync::Condvar,
    was_read: Vec<AtomicBool>,
    paths: Paths,
}

#[derive(Default)]
struct Backlog {
    /// What a launch is waiting for.
    urgent: VecDeque<Arc<Job>>,
    prefetches: VecDeque<Arc<Job>>,
}

impl Readers {
    pub fn start(device: &Device, checkpoint: &Checkpoint) -> Result<Readers> {
        let shared = Arc::new(Shared {
            backlog: sync::Mutex::new(Some(Backlog::default())),
            has_work: sync::Condvar::new(),
            was_read: checkpoint.weights().iter().map(|_| AtomicBool::new(false)).collect(),
            paths: Paths::new(device, checkpoint),
        });
        let mut readers = Readers { shared, workers: Vec::new() };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..cores.clamp(*WORKERS.start(), *WORKERS.end()) {
            let shared = readers.shared.clone();
            readers.workers.push(spawn("wavetile-read", move || shared.serve())?);
        }
        Ok(readers)
    }

    /// Starts to read the checkpoint's weight at this index to `address`.
    pub fn read(&self, weight: usize, address: u64, earlier_work: Vec<Fence>) -> Arc<Job> {
        let job = Arc::new(Job {
            weight,
            address,
            bytes: self.shared.paths.checkpoint.weight(weight).bytes,
            is_repeat: self.shared.was_read[weight].swap(true, Ordering::Relaxed),
            earlier_work,
            progress: Mutex::default(),
            ended: Condvar::new(),
            is_hurried: AtomicBool::new(false),
        });
        self.enqueue(&job, |backlog| &mut backlog.prefetches);
        job
    }

    /// Puts a read ahead of the prefetches. Its entry among them is skipped when its time comes.
    pub fn hurry(&self, job: &Arc<Job>) {
        if !job.is_hurried.swap(true, Ordering::Relaxed) {
            self.enqueue(job, |backlog| &mut backlog.urgent);
        }
    }

    fn enqueue(&self, job: &Arc<Job>, line: impl FnOnce(&mut Backlog) -> &mut VecDeque<Arc<Job>>) {
        if let Some(backlog) = &mut *self.shared.backlog() {
            line(backlog).push_back(job.clone());
            self.shared.has_work.notify_one();
        }
    }

    /// Whether the workers have work for some milliseconds yet.
    pub fn are_busy(&self) -> bool {
        let waiting =
            |backlog: &Backlog| backlog.prefetches.iter().skip(1).take(256).map(|job| job.bytes).sum::<u64>();
        self.shared.backlog().as_ref().is_some_and(|backlog| waiting(backlog) > 256 << 20)
    }

    pub fn close(&self) {
        *self.shared.backlog() = None;
        self.shared.has_work.notify_all();
    }

    pub fn report(&self) -> ParamsReport {
        self.shared.paths.report()
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.close();
        self.workers.drain(..).for_each(|worker| _ = worker.join());
    }
}

impl Shared {
    fn backlog(&self) -> sync::MutexGuard<'_, Option<Backlog>> {
        self.backlog.lock().expect("nothing panics under the lock")
    }

    /// `None` is the end or, if it must not wait, a pause.
    fn next_chunk(&self, waits: bool) -> Option<(Arc<Job>, u64)> {
        let mut guard = self.backlog();
        loop {
            let Backlog { urgent, prefetches } = guard.as_mut()?;
            let line = if urgent.is_empty() { prefetches } else { urgent };
            match line.front().map(|job| (job, job.claim())) {
                Some((job, Some(offset))) => {
                    // There may be more to do, and each worker that finds some wakes the next.
                    self.has_work.notify_one();
                    return Some((job.clone(), offset));
                }
                Some((_, None)) => _ = line.pop_front(),
                None if waits => guard = self.has_work.wait(guard).expect("nothing panics under the lock"),
                None => return None,
            }
        }
    }

    fn serve(&self) {
        let mut worker = Worker::new(&self.paths);
        while let Some(first) = self.next_chunk(true) {
            for (job, start) in std::iter::once(first).chain(std::iter::from_fn(|| self.next_chunk(false))) {
                let bytes = CHUNK.min(job.bytes - start);
                worker.read(job, start, bytes);
            }
            worker.settle();
        }
    }
}
