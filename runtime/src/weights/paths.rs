//! The ways in which a chunk of a weight gets from its file to device memory.
//!
//! hipFile and cuFile read directly only where the file offset, the size and the device address are all multiples
//! of 4096, and a tensor in a file is seldom so placed. So a worker reads the enclosing blocks into a device buffer
//! of its own and copies from there, which costs little beside the disk. Whatever they cannot or will not read
//! goes through pinned host memory, in two halves: one is filled while the other is uploaded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::reader::Job;
use super::shard::{Shard, Weight};
use crate::driver::{Context, Handle, while_process_lives};
use crate::error::ensure;
use crate::files::{self, BLOCK};
use crate::hipfile::{FileHandle, Session};
use crate::memory::Block;
use crate::stream::Queue;
use crate::{Checkpoint, Device, Error, ParamsReport, Result};

/// How much a worker reads at a time. Rounded out to whole blocks, it fills two huge pages.
pub(super) const CHUNK: u64 = (4 << 20) - BLOCK;

/// Whether the user has named the library, and so wants it used wherever it works.
fn is_asked_for(device: &Device) -> bool {
    device.context().run(|driver| Ok(driver.are_direct_files_named())) == Ok(true)
}

/// The library for a device, unless it could only be slower than staging.
pub(super) fn session(device: &Device) -> Result<Session, String> {
    let obstacle = match device.driver() {
        "cuda" if !Path::new("/proc/driver/nvidia-fs").exists() => {
            Some("the nvidia-fs driver is not loaded, so cuFile would go through the host too")
        }
        "hip" if device.name().ends_with(" VF") => {
            Some("the GPU is a virtual function, so hipFile would go through the host too")
        }
        _ => None,
    };
    match obstacle.filter(|_| !is_asked_for(device)) {
        Some(obstacle) => Err(obstacle.to_owned()),
        None => Session::of(device).map_err(|error| error.to_string()),
    }
}

/// A file's handle, unless hipFile would fall back to copies on the null stream, which wait for other work.
pub(super) fn register(device: &Device, session: &Session, file: &File) -> Result<FileHandle> {
    let is_direct = matches!(files::file_system(file), Some(libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC));
    ensure!(
        is_direct || device.driver() != "hip" || is_asked_for(device) || Session::forbids_fallback(),
        Driver,
        "the file system is not ext4 or XFS, so hipFile would go through the host too"
    );
    device.context().run(|_| session.register(file))
}

/// What all the workers of one checkpoint share.
pub(super) struct Paths {
    pub checkpoint: Checkpoint,
    device: Device,
    report: Mutex<ParamsReport>,
    /// Why each shard is not read through the library.
    given_up: Vec<OnceLock<String>>,
    library: OnceLock<Result<Session, String>>,
    /// What the page cache has is staged, which is quicker than any disk.
    prefers_page_cache: bool,
    /// Whether the host could keep the whole checkpoint in its page cache.
    fits_host: bool,
    is_always_buffered: bool,
}

impl Paths {
    pub fn new(device: &Device, checkpoint: &Checkpoint) -> Paths {
        let (shards, is_nvidia) = (checkpoint.shards(), device.driver() == "cuda");
        // SAFETY: it only asks for two numbers.
        let host_bytes =
            unsafe { libc::sysconf(libc::_SC_PHYS_PAGES).saturating_mul(libc::sysconf(libc::_SC_PAGESIZE)) };
        let library = if is_nvidia { "cuFile" } else { "hipFile" };
        Paths {
            checkpoint: checkpoint.clone(),
            device: device.clone(),
            report: Mutex::new(ParamsReport { library, ..ParamsReport::default() }),
            given_up: shards.iter().map(|_| OnceLock::new()).collect(),
            library: OnceLock::new(),
            prefers_page_cache: !is_asked_for(device),
            fits_host: shards.iter().map(|shard| shard.bytes).sum::<u64>() < host_bytes as u64 / 2,
            is_always_buffered: std::env::var_os("WAVETILE_BUFFERED_READS").is_some_and(|value| value == "1"),
        }
    }

    pub fn report(&self) -> ParamsReport {
        self.report.lock().clone()
    }

    /// A handle to read a shard through, or why it is staged.
    fn register(&self, index: usize) -> Result<FileHandle, &str> {
        let session = self.library.get_or_init(|| session(&self.device)).as_ref().map_err(String::as_str)?;
        let shard = &self.checkpoint.shards()[index];
        let file = shard.uncached().map_or_else(|| shard.file(), |file| Ok(file.into()));
        file.and_then(|file| register(&self.device, session, &file))
            .map_err(|error| self.give_up(index, &error))
    }

    fn give_up(&self, index: usize, error: &Error) -> &str {
        let path = self.checkpoint.shards()[index].path.display();
        self.given_up[index].get_or_init(|| format!("for `{path}`, {error}"))
    }
}

impl Drop for Paths {
    /// Like every other call of hipFile, this is made with the device current.
    fn drop(&mut self) {
        self.device.context().dispose(|_| {
            self.library.take();
            Ok(())
        });
    }
}

/// One thread, with the stream and buffers that it has needed so far.
pub(super) struct Worker<'a> {
    paths: &'a Paths,
    queue: Option<Arc<Queue>>,
    pinned: Option<Pinned>,
    bounce: Option<Block>,
    /// The shard that it last read directly. A handle takes up to three descriptors, so only this one is kept.
    direct: Option<(usize, Arc<FileHandle>)>,
    /// The chunk whose upload is under way, and its bytes.
    uploading: Option<(Arc<Job>, u64)>,
    /// Which half of `pinned` was filled last.
    half: usize,
}

/// Some bytes of a weight.
#[derive(Clone, Copy)]
struct Span<'a> {
    job: &'a Job,
    weight: &'a Weight,
    shard: &'a Shard,
    start: u64,
    bytes: u64,
}

impl Span<'_> {
    /// Where it starts in the file, if it lies in one piece.
    fn offset(&self) -> u64 {
        self.weight.offset + self.start
    }

    fn address(&self) -> u64 {
        self.job.address + self.start
    }
}

impl<'a> Worker<'a> {
    pub fn new(paths: &'a Paths) -> Worker<'a> {
        Worker { paths, queue: None, pinned: None, bounce: None, direct: None, uploading: None, half: 0 }
    }

    /// Reads a chunk. The job is told of its end now, or by the next call of this or of [`settle`](Self::settle).
    pub fn read(&mut self, job: Arc<Job>, start: u64, bytes: u64) {
        let checkpoint = &self.paths.checkpoint;
        let weight = checkpoint.weight(job.weight);
        let span = Span { job: &job, weight, shard: &checkpoint.shards()[weight.shard], start, bytes };
        match while_process_lives(|| self.read_span(span)) {
            Ok(true) => self.uploading = Some((job, bytes)),
            outcome => self.finish(&job, bytes, outcome.map(drop)),
        }
    }

    /// Waits for the upload that is under way.
    pub fn settle(&mut self) {
        if let Some((job, bytes)) = self.uploading.take() {
            let (context, stream) = (self.paths.device.context(), self.stream());
            self.finish(
                &job,
                bytes,
                while_process_lives(|| context.run(|driver| driver.wait_for_stream(stream?))),
            );
        }
    }

    fn finish(&self, job: &Job, bytes: u64, outcome: Result<()>) {
        let name = &self.paths.checkpoint.weight(job.weight).name;
        job.finish_chunk(
            bytes,
            outcome.map_err(|error| error.during(format_args!("reading weight `{name}`"))),
        );
    }

    fn handle(&mut self, shard: usize) -> Result<Arc<FileHandle>, &'a str> {
        if let Some(reason) = self.paths.given_up[shard].get() {
            return Err(reason);
        }
        if let Some((_, handle)) = self.direct.as_ref().filter(|(known, _)| *known == shard) {
            return Ok(handle.clone());
        }
        self.let_go();
        Ok(self.direct.insert((shard, self.paths.register(shard)?.into())).1.clone())
    }

    /// Like every other call of hipFile, this is made with the device current.
    fn let_go(&mut self) {
        if self.direct.is_some() {
            self.paths.device.context().dispose(|_| {
                self.direct = None;
                Ok(())
            });
        }
    }

    /// Tells whether it has left an upload under way.
    fn read_span(&mut self, span: Span) -> Result<bool> {
        const LAST_BLOCK: &str =
            "direct reads are of whole blocks of 4096 bytes, and the file ends within one";
        let (paths, Span { job, weight, shard, .. }) = (self.paths, span);
        // A weight that a budget has evicted will be wanted yet again, so the page cache may as well keep it.
        let is_cached = shard.is_cached(span.offset() + span.bytes / 2);
        let is_buffered = paths.is_always_buffered
            || weight.rows.is_some()
            || (job.is_repeat && paths.fits_host)
            || is_cached;
        let handle = match () {
            () if paths.is_always_buffered => Err("WAVETILE_BUFFERED_READS is set"),
            () if weight.rows.is_some() => Err("a slice of columns is gathered on the host"),
            () if is_buffered && paths.prefers_page_cache => Err("the page cache is quicker than the disk"),
            () => self.handle(weight.shard),
        };
        // Finishing the previous chunk can be put off only behind a read from the page cache, which is quick.
        if handle.is_ok() || !is_cached {
            self.settle();
        }
        let in_whole_blocks = (shard.bytes / BLOCK * BLOCK).saturating_sub(span.offset()).min(span.bytes);
        let (mut done, mut reason) = (0, LAST_BLOCK);
        match handle {
            Err(why) => reason = why,
            Ok(_) if in_whole_blocks == 0 => {}
            Ok(handle) => {
                job.wait_for_memory()?;
                let outcome = self.read_directly(&handle, Span { bytes: in_whole_blocks, ..span });
                shard.check_unchanged()?;
                match outcome {
                    Ok(()) => done = in_whole_blocks,
                    // A driver without direct storage fails in many ways, so any failure ends its use for this file.
                    Err(error) => reason = paths.give_up(weight.shard, &error),
                }
            }
        }
        let rest = Span { start: span.start + done, bytes: span.bytes - done, ..span };
        let uncached = if rest.bytes > 0 { self.stage(rest, is_buffered)? } else { 0 };
        let mut report = paths.report.lock();
        report.direct_bytes += done;
        report.staged_bytes += rest.bytes;
        report.uncached_bytes += uncached;
        if rest.bytes > 0 && report.staged_because.as_ref().is_none_or(|known| known == LAST_BLOCK) {
            report.staged_because = Some(reason.to_owned());
        }
        Ok(rest.bytes > 0)
    }

    fn stream(&mut self) -> Result<Handle> {
        let queue =
            self.queue.take().map_or_else(|| Queue::for_transfers(self.paths.device.context()), Ok)?;
        Ok(self.queue.insert(queue).raw)
    }

    fn read_directly(&mut self, handle: &FileHandle, span: Span) -> Result<()> {
        let (device, offset, address) = (&self.paths.device, span.offset(), span.address());
        if (offset | span.bytes | address).is_multiple_of(BLOCK) {
            // SAFETY: the job's memory holds the span, and nothing else uses it until the job ends.
            return device.context().run(|_| unsafe { handle.read_exact(offset, address, span.bytes) });
        }
        let stream = self.stream()?;
        let head = offset % BLOCK;
        let blocks = (head + span.bytes).next_multiple_of(BLOCK);
        // One block more lets the start be aligned. A buffer that is too small goes before the next is made.
        let kept = self.bounce.take().filter(|bounce| bounce.bytes >= blocks + BLOCK);
        let size = buffer_size(span.bytes) + 2 * BLOCK;
        let bounce = kept.map_or_else(|| device.pool().allocate_weight(size), Ok)?;
        let start = self.bounce.insert(bounce).address.next_multiple_of(BLOCK);
        device.context().run(|driver| {
            // SAFETY: the blocks fit in this worker's own buffer, from `start` on.
            unsafe { handle.read_exact(offset - head, start, blocks) }?;
            driver.copy(start + head, address, span.bytes, stream)?;
            driver.wait_for_stream(stream)
        })
    }

    /// Starts an upload, and gives the bytes that went past the page cache.
    fn stage(&mut self, span: Span, is_buffered: bool) -> Result<u64> {
        let (context, stream) = (self.paths.device.context(), self.stream()?);
        // One block more holds the ends of a chunk that is not aligned.
        let size = 2 * (buffer_size(span.bytes) + BLOCK) as usize;
        if self.pinned.as_ref().is_none_or(|pinned| pinned.bytes < size) {
            self.settle();
            self.pinned = None;
        }
        let mut pinned = self.pinned.take().map_or_else(|| Pinned::new(context, size), Ok)?;
        let (half, length) = (self.half ^ 1, pinned.bytes / 2);
        let buffer = &mut pinned.as_mut()[half * length..][..length];
        let head = if is_buffered { None } else { read_uncached(span, buffer) };
        let bytes = &mut buffer[head.unwrap_or(0)..][..span.bytes as usize];
        let read = match head {
            Some(_) => span.shard.check_unchanged(),
            None => span.shard.read_weight(span.weight, span.start, bytes),
        };
        self.settle();
        let ready = read.and_then(|()| span.job.wait_for_memory());
        let started =
            ready.and_then(|()| context.run(|driver| driver.start_upload(bytes, span.address(), stream)));
        (self.pinned, self.half) = (Some(pinned), half);
        started.map(|()| head.map_or(0, |_| span.bytes))
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.let_go();
    }
}

/// Reads the blocks around a span with `O_DIRECT`, and gives its place in them. What fails here is left to an
/// ordinary read, which either works or has the error to report.
fn read_uncached(span: Span, buffer: &mut [u8]) -> Option<usize> {
    let head = span.offset() % BLOCK;
    let blocks = &mut buffer[..(head + span.bytes).next_multiple_of(BLOCK) as usize];
    let read = span.shard.uncached()?.read_at(blocks, span.offset() - head).ok()?;
    (read as u64 >= head + span.bytes).then_some(head as usize)
}

/// Pinning is slow, so a worker that has met only small weights keeps a small buffer.
fn buffer_size(bytes: u64) -> u64 {
    const SMALL: u64 = 256 << 10;
    if bytes <= SMALL { SMALL } else { CHUNK }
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
        // SAFETY: the bytes are ours and initialised, and the device only reads them.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.dispose(|driver| driver.free_pinned(self.start));
    }
}
