//! Moves tensors to and from files through hipFile: at once, in batches, or in a stream's order.
//!
//! Before hipFile 0.5 a batch reports success and moves nothing, and a stream operation is never direct. So
//! both are refused by version, and not by what the library answers.

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use super::session::{check, moved};
use super::{
    BATCH_READ, BATCH_WRITE, MAX_BATCH, MODE_BATCH, STATUS_COMPLETE, STATUS_PENDING, STATUS_WAITING,
};
use super::{FileHandle, IoEvent, IoParams, Session};
use crate::error::{ensure, error};
use crate::{Result, Stream, Tensor};

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file to the tensor.
    Read,
    /// From the tensor to the file.
    Write,
}

/// All the bytes of a contiguous tensor, to or from one place in a file.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    /// Which way.
    pub direction: Direction,
    /// The file.
    pub file: &'a FileHandle,
    /// Where in the file, in bytes.
    pub offset: u64,
    /// The memory.
    pub tensor: &'a Tensor,
}

/// A tensor or stream that hipFile knows of until this is dropped. It saves hipFile a check at each transfer.
pub struct Registration {
    session: Session,
    subject: Subject,
}

enum Subject {
    Buffer(Tensor),
    Stream(Stream),
}

/// A [`Transfer`] on a stream. Dropping it waits for the stream.
pub struct Enqueued<'a> {
    transfer: Transfer<'a>,
    stream: &'a Stream,
    /// hipFile uses these when the stream gets there. Null once they are freed.
    arguments: *mut Deferred,
}

struct Deferred {
    bytes: usize,
    file_offset: i64,
    buffer_offset: i64,
    result: isize,
}

impl<'a> Transfer<'a> {
    fn bytes(&self) -> u64 {
        self.tensor.place.bytes
    }

    fn fills_tensor(&self) -> bool {
        self.direction == Direction::Read
    }

    fn check(&self) -> Result<()> {
        let Transfer { tensor, offset, .. } = self;
        tensor.device().context().check()?;
        ensure!(tensor.is_contiguous(), Argument, "hipFile needs a contiguous tensor, not {tensor:?}");
        let is_weight = self.fills_tensor() && tensor.place.memory.is_weight();
        ensure!(!is_weight, Argument, "{tensor:?} is a weight, which cannot be written");
        ensure!(
            offset.saturating_add(self.bytes()) <= i64::MAX as u64,
            Argument,
            "no file has an offset {offset}"
        );
        Ok(())
    }

    /// Does it now, after the work that uses the tensor.
    pub fn run(&self) -> Result<()> {
        self.check()?;
        self.tensor.place.memory.settle(self.fills_tensor())?;
        self.resume(0)
    }

    /// Moves what is left after a first part that went `done` bytes.
    fn resume(&self, done: u64) -> Result<()> {
        let (offset, address, bytes) =
            (self.offset + done, self.tensor.address() + done, self.bytes() - done);
        // SAFETY: the range is the rest of a live tensor, whose earlier work has been waited for.
        self.tensor.device().context().run(|_| unsafe {
            match self.direction {
                Direction::Read => self.file.read_exact(offset, address, bytes),
                Direction::Write => self.file.write_all(offset, address, bytes),
            }
        })
    }

    /// Does it in `stream`'s order, and returns at once. Later work on the tensor follows it.
    pub fn enqueue(self, stream: &'a Stream) -> Result<Enqueued<'a>> {
        self.check()?;
        let (session, queue) = (&self.file.session, stream.queue());
        session.require_0_5("stream operations")?;
        let is_at_home = std::sync::Arc::ptr_eq(&queue.context, self.tensor.device().context());
        ensure!(is_at_home, Argument, "the stream and the tensor are on two devices");
        let api = session.api();
        let start = if self.fills_tensor() { api.read_async } else { api.write_async };
        let deferred = Deferred {
            bytes: self.bytes() as usize,
            file_offset: self.offset as i64,
            buffer_offset: 0,
            result: 0,
        };
        let arguments = Box::into_raw(Box::new(deferred));
        let enqueued = Enqueued { transfer: self, stream, arguments };
        queue.submit(&[(&self.tensor.place.memory, self.fills_tensor())], |_| {
            // SAFETY: `enqueued` keeps the four numbers until the stream has passed them, and the tensor's
            // record of uses keeps its memory.
            let status = unsafe {
                let (bytes, result) = (&raw mut (*arguments).bytes, &raw mut (*arguments).result);
                let (at, from) = (&raw mut (*arguments).file_offset, &raw mut (*arguments).buffer_offset);
                start(self.file.raw.0, self.tensor.address() as _, bytes, at, from, result, queue.raw.0)
            };
            check(api, "enqueuing hipFile's transfer", status)
        })?;
        Ok(enqueued)
    }
}

impl Enqueued<'_> {
    /// Waits for the stream. A transfer that came up short is an error, since later work has already seen it.
    pub fn wait(mut self) -> Result<()> {
        let (result, bytes) = (self.collect()?, self.transfer.bytes());
        let done = moved(self.transfer.file.session.api(), "hipFile's transfer", result, bytes as usize)?;
        ensure!(done == bytes, Io, "hipFile's transfer stopped after {done} of {bytes} bytes");
        Ok(())
    }

    /// If the wait fails, hipFile may yet write the result, so its memory is leaked.
    fn collect(&mut self) -> Result<isize> {
        let arguments = std::mem::replace(&mut self.arguments, null_mut());
        self.stream.queue().drain()?;
        // SAFETY: it came from a box, is taken once, and the stream has passed its last use.
        Ok(unsafe { Box::from_raw(arguments) }.result)
    }
}

impl Drop for Enqueued<'_> {
    fn drop(&mut self) {
        if !self.arguments.is_null() {
            _ = self.collect();
        }
    }
}

impl Session {
    fn require_0_5(&self, what: &str) -> Result<()> {
        let [major, minor, patch] = self.version()?;
        ensure!(
            (major, minor) >= (0, 5),
            Driver,
            "{what} need hipFile 0.5 or later, and this is {major}.{minor}.{patch}"
        );
        Ok(())
    }

    /// Registers the memory of a tensor.
    pub fn register_buffer(&self, tensor: &Tensor) -> Result<Registration> {
        tensor.device().context().run(|_| {
            // SAFETY: the range is a live tensor's, and the registration keeps it so.
            let status =
                unsafe { (self.api().buf_register)(tensor.address() as _, tensor.place.bytes as usize, 0) };
            check(self.api(), "registering memory with hipFile", status)
        })?;
        Ok(Registration { session: self.clone(), subject: Subject::Buffer(tensor.clone()) })
    }

    /// Registers a stream, on which every transfer's size and offsets are fixed when it is enqueued.
    pub fn register_stream(&self, stream: &Stream) -> Result<Registration> {
        const FIXED_OFFSETS_AND_SIZE: c_uint = 1 | 2 | 4;
        stream.queue().context.run(|_| {
            // SAFETY: the stream is live, and the registration keeps it so.
            let status = unsafe { (self.api().stream_register)(stream.as_raw(), FIXED_OFFSETS_AND_SIZE) };
            check(self.api(), "registering a stream with hipFile", status)
        })?;
        Ok(Registration { session: self.clone(), subject: Subject::Stream(stream.clone()) })
    }

    /// Does any number of transfers on one device side by side, and waits for them all.
    ///
    /// After `limit` the rest are cancelled. Those that had started cannot be known to have stopped, so their
    /// tensors' memory is then never freed.
    pub fn run_batch(&self, transfers: &[Transfer], limit: Duration) -> Result<()> {
        self.require_0_5("batches")?;
        let start = Instant::now();
        for transfer in transfers {
            transfer.check()?;
            ensure!(
                transfer.tensor.device() == transfers[0].tensor.device(),
                Argument,
                "a batch spans two devices"
            );
            transfer.tensor.place.memory.settle(transfer.fills_tensor())?;
        }
        for group in transfers.chunks(MAX_BATCH as usize) {
            let context = group[0].tensor.device().context();
            let results = context
                .run(|_| Batch::submit(self, group)?.finish(|| limit.saturating_sub(start.elapsed())))?;
            for (transfer, (status, result)) in group.iter().zip(results) {
                // Unlike a plain transfer, one in a batch gives a system error's number negated.
                if (-4095..0).contains(&result) {
                    let cause = std::io::Error::from_raw_os_error(-result as i32);
                    return Err(error!(Io, "a transfer in {}'s batch failed: {cause}", self.name()));
                }
                let done =
                    moved(self.api(), "a transfer in hipFile's batch", result, transfer.bytes() as usize)?;
                ensure!(
                    status == STATUS_COMPLETE,
                    Io,
                    "a transfer in hipFile's batch ended with status {status}"
                );
                transfer.resume(done)?;
            }
        }
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let api = self.session.api();
        // SAFETY: this undoes our own registration of something that is still alive.
        unsafe {
            match &self.subject {
                Subject::Buffer(tensor) => (api.buf_deregister)(tensor.address() as _),
                Subject::Stream(stream) => (api.stream_deregister)(stream.as_raw()),
            };
        }
    }
}

struct Batch<'a> {
    session: &'a Session,
    raw: super::Batch,
    transfers: &'a [Transfer<'a>],
    /// The status and result of each transfer that has ended.
    results: Vec<Option<(i32, isize)>>,
}

impl<'a> Batch<'a> {
    fn submit(session: &'a Session, transfers: &'a [Transfer<'a>]) -> Result<Batch<'a>> {
        let (api, count, mut raw) = (session.api(), transfers.len() as c_uint, null_mut());
        // SAFETY: the pointer is to a local.
        check(api, "making a hipFile batch", unsafe { (api.batch_io_set_up)(&mut raw, count) })?;
        let mut batch = Batch { session, raw, transfers, results: Vec::new() };
        let operation = |(index, transfer): (usize, &Transfer)| IoParams {
            mode: MODE_BATCH,
            base: transfer.tensor.address() as _,
            file_offset: transfer.offset as i64,
            buffer_offset: 0,
            size: transfer.bytes() as usize,
            handle: transfer.file.raw.0,
            opcode: if transfer.fills_tensor() { BATCH_READ } else { BATCH_WRITE },
            cookie: index as _,
        };
        let mut operations: Vec<IoParams> = transfers.iter().enumerate().map(operation).collect();
        // SAFETY: the operations are copied in the call, and `batch` keeps their memory until they have ended.
        check(api, "submitting a hipFile batch", unsafe {
            (api.batch_io_submit)(raw, count, operations.as_mut_ptr(), 0)
        })?;
        batch.results = vec![None; transfers.len()];
        Ok(batch)
    }

    fn finish(mut self, time_left: impl Fn() -> Duration) -> Result<Vec<(i32, isize)>> {
        let api = self.session.api();
        let mut events = vec![IoEvent { cookie: null_mut(), status: 0, ret: 0 }; self.transfers.len()];
        loop {
            let left = time_left().min(Duration::from_secs(1));
            let mut timeout =
                libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() };
            let mut count = events.len() as c_uint;
            // SAFETY: `events` has room for `count`, and the other pointers are to locals.
            let status = unsafe {
                (api.batch_io_get_status)(self.raw, 1, &mut count, events.as_mut_ptr(), &mut timeout)
            };
            check(api, "waiting for a hipFile batch", status)?;
            let has_ended = |event: &&IoEvent| ![STATUS_WAITING, STATUS_PENDING].contains(&event.status);
            for event in events.iter().take(count as usize).filter(has_ended) {
                let result = self.results.get_mut(event.cookie as usize);
                *result.ok_or_else(|| error!(Driver, "hipFile reports on an unknown transfer"))? =
                    Some((event.status, event.ret));
            }
            if let Some(results) = self.results.iter().copied().collect() {
                return Ok(results);
            }
            if left.is_zero() {
                return Err(error!(Timeout, "hipFile's batch did not finish in time"));
            }
        }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let unfinished = self.transfers.iter().zip(&self.results).filter(|(_, result)| result.is_none());
        let unfinished: Vec<Tensor> = unfinished.map(|(transfer, _)| transfer.tensor.clone()).collect();
        if !unfinished.is_empty() {
            // SAFETY: the batch is live.
            unsafe { (self.session.api().batch_io_cancel)(self.raw) };
            std::mem::forget(unfinished);
        }
        // SAFETY: the batch is live, and is not used again.
        unsafe { (self.session.api().batch_io_destroy)(self.raw) };
    }
}
