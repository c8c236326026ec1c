//! The threads that move weights from files to device memory, a chunk at a time.
//!
//! hipFile reads directly only where the file offset, the size and the device address are all multiples of
//! 4096, and a tensor in a file is seldom so placed. So a worker reads the enclosing blocks into a device buffer
//! of its own and copies from there, which costs little beside the disk. Whatever hipFile cannot or will not
//! read goes through a pinned host buffer instead.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use super::shard::Shard;
use crate::driver::{Context, Handle};
use crate::error::error;
use crate::hipfile::{self, FileHandle};
use crate::memory::Memory;
use crate::stream::{Fence, Queue, wait_for_all};
use crate::{Checkpoint, Device, Error, ParamsReport, Result};

const BLOCK: u64 = 4096;
const CHUNK: u64 = 4 << 20;
/// Reading from the page cache is bound by the processor, and from a disk by the depth of the queue.
/// hipFile contends on a lock from 16 threads up.
const WORKERS: std::ops::RangeInclusive<usize> = 4..=12;

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map_err(|cause| error!(Io, "cannot start a thread: {cause}"))
}

/// The read of one weight. The memory must outlive it, which [`Job::stop`] is for.
pub(super) struct Job {
    weight: usize,
    address: u64,
    bytes: u64,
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

    fn finish_chunk(&self, outcome: Result<()>) {
        let mut progress = self.progress.lock();
        progress.running -= 1;
        progress.error = progress.error.take().or(outcome.err());
        self.ended.notify_all();
    }

    pub fn wait(&self) -> Result<()> {
        let mut progress = self.progress.lock();
        let is_going = |progress: &mut Progress| {
            progress.running > 0 || (progress.error.is_none() && progress.claimed < self.bytes)
        };
        self.ended.wait_while(&mut progress, is_going);
        progress.error.clone().map_or(Ok(()), Err)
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
    /// `None` once the workers are to end.
    backlog: Mutex<Option<Backlog>>,
    has_work: Condvar,
    report: Mutex<ParamsReport>,
    /// For each shard, its hipFile handle or why it has none, settled at its first read.
    direct: Vec<OnceLock<Result<FileHandle, String>>>,
    /// Why each shard stopped using its handle.
    given_up: Vec<OnceLock<String>>,
    library: OnceLock<Result<hipfile::Session, String>>,
    checkpoint: Checkpoint,
    device: Device,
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
            backlog: Mutex::new(Some(Backlog::default())),
            has_work: Condvar::new(),
            report: Mutex::default(),
            direct: checkpoint.shards().iter().map(|_| OnceLock::new()).collect(),
            given_up: checkpoint.shards().iter().map(|_| OnceLock::new()).collect(),
            library: OnceLock::new(),
            checkpoint: checkpoint.clone(),
            device: device.clone(),
        });
        let mut readers = Readers { shared, workers: Vec::new() };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for _ in 0..cores.clamp(*WORKERS.start(), *WORKERS.end()) {
            let shared = readers.shared.clone();
            let work = move || Worker { shared: &shared, queue: None, pinned: None, bounce: None }.run();
            readers.workers.push(spawn("wavetile-read", work)?);
        }
        Ok(readers)
    }

    /// Starts to read the checkpoint's weight at this index to `address`.
    pub fn read(&self, weight: usize, address: u64, earlier_work: Vec<Fence>) -> Arc<Job> {
        let job = Arc::new(Job {
            weight,
            address,
            bytes: self.shared.checkpoint.weight(weight).bytes,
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
        if let Some(backlog) = &mut *self.shared.backlog.lock() {
            line(backlog).push_back(job.clone());
            self.shared.has_work.notify_one();
        }
    }

    pub fn close(&self) {
        *self.shared.backlog.lock() = None;
        self.shared.has_work.notify_all();
    }

    pub fn report(&self) -> ParamsReport {
        self.shared.report.lock().clone()
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.close();
        self.workers.drain(..).for_each(|worker| _ = worker.join());
    }
}

impl Shared {
    fn next_chunk(&self) -> Option<(Arc<Job>, u64)> {
        let mut guard = self.backlog.lock();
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
                None => self.has_work.wait(&mut guard),
            }
        }
    }

    /// The handle to read a shard through, or why it is staged.
    fn handle(&self, shard: usize) -> Result<&FileHandle, &str> {
        if let Some(reason) = self.given_up[shard].get() {
            return Err(reason);
        }
        let register = || {
            let session = self.library.get_or_init(|| open_library(self.device.context())).as_ref()?;
            let Shard { path, file, .. } = &self.checkpoint.shards()[shard];
            let handle = self.device.context().run(|_| session.register(file));
            handle.map_err(|error| format!("for `{}`, {error}", path.display()))
        };
        self.direct[shard].get_or_init(register).as_ref().map_err(String::as_str)
    }
}

impl Drop for Shared {
    /// Like every other call of hipFile, these are made with the device current.
    fn drop(&mut self) {
        self.device.context().dispose(|_| {
            self.direct.clear();
            self.library.take();
            Ok(())
        });
    }
}

fn open_library(context: &Context) -> Result<hipfile::Session, String> {
    let api = context.run(|driver| Ok(driver.direct_files())).map_err(|error| error.to_string())??;
    let may_fall_back =
        !std::env::var("HIPFILE_ALLOW_COMPAT_MODE").is_ok_and(|value| value.eq_ignore_ascii_case("false"));
    if context.info.target.starts_with("gfx12") && may_fall_back {
        return Err(
            "hipFile's fallback can reset an RDNA 4 GPU; set HIPFILE_ALLOW_COMPAT_MODE=false to use hipFile"
                .into(),
        );
    }
    // SAFETY: the table is the installed library's, or one that the maker of the device vouched for.
    context.run(|_| unsafe { hipfile::Session::open(api) }).map_err(|error| error.to_string())
}

/// One thread, with the stream and buffers that it has needed so far.
struct Worker<'a> {
    shared: &'a Shared,
    queue: Option<Arc<Queue>>,
    pinned: Option<Pinned>,
    bounce: Option<Arc<Memory>>,
}

/// A stretch of a file, and where it goes.
#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    bytes: u64,
    address: u64,
}

impl Worker<'_> {
    fn run(mut self) {
        while let Some((job, start)) = self.shared.next_chunk() {
            let weight = self.shared.checkpoint.weight(job.weight);
            let span = Span {
                offset: weight.offset + start,
                bytes: CHUNK.min(job.bytes - start),
                address: job.address + start,
            };
            let outcome = self.read(weight.shard, span, &job.earlier_work);
            job.finish_chunk(
                outcome.map_err(|error| error.during(format_args!("reading weight `{}`", weight.name))),
            );
        }
    }

    fn read(&mut self, index: usize, span: Span, earlier_work: &[Fence]) -> Result<()> {
        const LAST_BLOCK: &str = "hipFile reads whole blocks of 4096 bytes, and the file ends within one";
        let shared = self.shared;
        let shard = &shared.checkpoint.shards()[index];
        let in_whole_blocks = (shard.bytes / BLOCK * BLOCK).saturating_sub(span.offset).min(span.bytes);
        let (mut done, mut reason) = (0, LAST_BLOCK);
        match shared.handle(index) {
            Err(why) => reason = why,
            Ok(_) if in_whole_blocks == 0 => {}
            Ok(handle) => {
                wait_for_all(earlier_work)?;
                let outcome = self.read_directly(handle, Span { bytes: in_whole_blocks, ..span });
                shard.check_unchanged()?;
                match outcome {
                    Ok(()) => done = in_whole_blocks,
                    // A driver without direct storage fails in many ways, so any failure ends its use for this file.
                    Err(error) => {
                        reason = shared.given_up[index]
                            .get_or_init(|| format!("for `{}`, {error}", shard.path.display()))
                    }
                }
            }
        }
        let rest =
            Span { offset: span.offset + done, bytes: span.bytes - done, address: span.address + done };
        if rest.bytes > 0 {
            self.stage(shard, rest, earlier_work)?;
        }
        let mut report = shared.report.lock();
        report.direct_bytes += done;
        report.staged_bytes += rest.bytes;
        if rest.bytes > 0 && report.staged_because.as_ref().is_none_or(|known| known == LAST_BLOCK) {
            report.staged_because = Some(reason.to_owned());
        }
        Ok(())
    }

    fn stream(&mut self) -> Result<Handle> {
        let queue = self.queue.take().map_or_else(|| Queue::new(self.shared.device.context(), None), Ok)?;
        Ok(self.queue.insert(queue).raw)
    }

    fn read_directly(&mut self, handle: &FileHandle, span: Span) -> Result<()> {
        let device = &self.shared.device;
        if (span.offset | span.bytes | span.address).is_multiple_of(BLOCK) {
            // SAFETY: the job's memory holds the span, and nothing else uses it until the job ends.
            return device
                .context()
                .run(|_| unsafe { handle.read_exact(span.offset, span.address, span.bytes) });
        }
        let stream = self.stream()?;
        let head = span.offset % BLOCK;
        let blocks = (head + span.bytes).next_multiple_of(BLOCK);
        // One block more lets the start be aligned. A buffer that is too small goes before the next is made.
        let kept = self.bounce.take().filter(|bounce| bounce.bytes >= blocks + BLOCK);
        let bounce =
            kept.map_or_else(|| device.pool().allocate_weight(buffer_size(span.bytes) + 2 * BLOCK), Ok)?;
        let start = self.bounce.insert(bounce).address.next_multiple_of(BLOCK);
        device.context().run(|driver| {
            // SAFETY: the blocks fit in this worker's own buffer, from `start` on.
            unsafe { handle.read_exact(span.offset - head, start, blocks) }?;
            driver.copy(start + head, span.address, span.bytes, stream)?;
            driver.wait_for_stream(stream)
        })
    }

    fn stage(&mut self, shard: &Shard, span: Span, earlier_work: &[Fence]) -> Result<()> {
        let (context, stream) = (self.shared.device.context(), self.stream()?);
        let kept = self.pinned.take().filter(|pinned| pinned.bytes as u64 >= span.bytes);
        let pinned = kept.map_or_else(|| Pinned::new(context, buffer_size(span.bytes) as usize), Ok)?;
        let buffer = &mut self.pinned.insert(pinned).as_mut()[..span.bytes as usize];
        shard.read(span.offset, buffer)?;
        wait_for_all(earlier_work)?;
        context.run(|driver| driver.upload(buffer, span.address, stream))
    }
}

/// Pinning is slow, so a worker that has met only small weights keeps a small buffer.
fn buffer_size(bytes: u64) -> u64 {
    if bytes <= CHUNK / 16 { CHUNK / 16 } else { CHUNK }
}

/// Host memory that the device can read by itself.
struct Pinned {
    context: Arc<Context>,
    start: Handle,
    bytes: usize,
}

impl Pinned {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Pinned> {
        let start = context.run(|driver| driver.allocate_pinned(bytes))?;
        // SAFETY: the driver has just given us this many bytes. A slice may cover only initialised ones.
        unsafe { start.0.cast::<u8>().write_bytes(0, bytes) };
        Ok(Pinned { context: context.clone(), start, bytes })
    }

    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are ours and initialised, and each copy from them ends before its call returns.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.dispose(|driver| driver.free_pinned(self.start));
    }
}
