//! `T.io.store`: one call's stored tensors go to a safetensors file, on a thread, while its kernels go on.
//!
//! Every size is known when the call starts, so the header is written first and each tensor has its place.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use serde_json::json;

use super::{paths, reader, shard};
use crate::driver::while_process_lives;
use crate::error::error;
use crate::files::{BLOCK, Replacement};
use crate::hipfile::FileHandle;
use crate::stream::{Fence, wait_for_all};
use crate::tensor::Geometry;
use crate::{Device, Error, Result, Tensor};

/// What goes through the host at a time.
const CHUNK: u64 = 8 << 20;

/// A file that is being written. Dropping it before [`finish`](Self::finish) leaves the old file as it was.
pub(crate) struct Store {
    path: PathBuf,
    /// Taken to end the thread.
    sender: Option<mpsc::SyncSender<Piece>>,
    writer: Option<JoinHandle<()>>,
    outcomes: mpsc::Receiver<Result<()>>,
    unanswered: usize,
    /// Where each tensor that is yet to come starts, last first.
    offsets: Vec<u64>,
    replacement: Option<Replacement>,
}

struct Piece {
    tensor: Tensor,
    /// Behind the kernels that write it.
    fences: Vec<Fence>,
    offset: u64,
}

impl Store {
    /// `tensors` are in the order that they will come.
    pub fn create(device: &Device, path: &Path, tensors: &[(&str, Geometry)]) -> Result<Store> {
        let (mut header, mut offsets, mut end) = (serde_json::Map::new(), vec![0; tensors.len()], 0u64);
        // Wider types go first, so that a reader that maps the file finds every tensor aligned.
        let mut order: Vec<usize> = (0..tensors.len()).collect();
        order.sort_by_key(|at| std::cmp::Reverse(tensors[*at].1.dtype.bits()));
        for at in order {
            let (name, Geometry { dtype, shape, .. }) = &tensors[at];
            let bits = tensors[at].1.count() * u64::from(dtype.bits());
            let stored = shard::safetensors_type(*dtype).filter(|_| bits.is_multiple_of(8));
            let stored = stored.ok_or_else(|| {
                error!(Argument, "safetensors cannot hold `{name}`, {bits} bits of {dtype}")
            })?;
            (offsets[at], end) = (end, end.saturating_add(bits / 8));
            header.insert(
                (*name).to_owned(),
                json!({"dtype": stored, "shape": shape[..], "data_offsets": [offsets[at], end]}),
            );
        }
        let mut header = serde_json::Value::Object(header).to_string().into_bytes();
        let start = (8 + header.len() as u64).next_multiple_of(BLOCK);
        header.resize(start as usize - 8, b' ');
        let open = || {
            let replacement = Replacement::of(path)?;
            let file = replacement.file.try_clone()?;
            file.write_all_at(&[&(start - 8).to_le_bytes(), &header[..]].concat(), 0)?;
            std::io::Result::Ok((replacement, file))
        };
        let (replacement, file) = open().map_err(|cause| Error::io("write", path, cause))?;
        // The queue is short, so that a slow disk does not keep a whole program's tensors on the device.
        let ((sender, pieces), (answer, outcomes)) = (mpsc::sync_channel::<Piece>(2), mpsc::channel());
        let mut writer =
            Writer { device: device.clone(), path: path.to_owned(), file, direct: None, has_tried: false };
        let serve = move || pieces.into_iter().for_each(|piece| _ = answer.send(writer.write(piece)));
        Ok(Store {
            path: path.to_owned(),
            sender: Some(sender),
            writer: Some(reader::spawn("wavetile-store", serve)?),
            outcomes,
            unanswered: 0,
            offsets: offsets.into_iter().rev().map(|offset| start + offset).collect(),
            replacement: Some(replacement),
        })
    }

    /// Starts to write the next tensor, as the work that is enqueued so far leaves it.
    pub fn push(&mut self, tensor: Tensor) -> Result<()> {
        let fences = tensor.place.memory.uses.lock().fences(false)?;
        let piece =
            Piece { tensor, fences, offset: self.offsets.pop().expect("every store is in the header") };
        self.sender.as_ref().and_then(|sender| sender.send(piece).ok()).expect("the writer is running");
        self.unanswered += 1;
        Ok(())
    }

    /// Waits until the tensors so far have been read, and so may be written again.
    pub fn settle(&mut self) -> Result<()> {
        self.outcomes.iter().take(std::mem::take(&mut self.unanswered)).collect()
    }

    pub fn finish(mut self) -> Result<()> {
        self.settle()?;
        self.end_writer();
        let replacement = self.replacement.take().expect("it is finished once");
        replacement.finish().map_err(|cause| Error::io("write", &self.path, cause))
    }

    fn end_writer(&mut self) {
        self.sender = None;
        _ = self.writer.take().map(JoinHandle::join);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.end_writer();
    }
}

struct Writer {
    device: Device,
    path: PathBuf,
    file: File,
    /// hipFile's or cuFile's handle, until it fails.
    direct: Option<FileHandle>,
    has_tried: bool,
}

impl Writer {
    fn write(&mut self, Piece { tensor, fences, offset }: Piece) -> Result<()> {
        wait_for_all(&fences)?;
        if !tensor.is_contiguous() {
            return self.put(tensor.read()?.bytes(), offset);
        }
        let mut buffer = Vec::new();
        (0..tensor.place.bytes).step_by(CHUNK as usize).try_for_each(|start| {
            let (address, offset, bytes) =
                (tensor.address() + start, offset + start, CHUNK.min(tensor.place.bytes - start));
            while_process_lives(|| {
                let done = self.write_directly(address, offset, bytes / BLOCK * BLOCK);
                buffer.resize((bytes - done) as usize, 0);
                if !buffer.is_empty() {
                    let stream = self.device.transfers().raw;
                    self.device
                        .context()
                        .run(|driver| driver.download(address + done, &mut buffer, stream))?;
                }
                self.put(&buffer, offset + done)
            })
        })
    }

    /// Gives the bytes that it wrote, which are all or none.
    fn write_directly(&mut self, address: u64, offset: u64, bytes: u64) -> u64 {
        if bytes == 0 || !(address | offset).is_multiple_of(BLOCK) {
            return 0;
        }
        let context = self.device.context();
        if !std::mem::replace(&mut self.has_tried, true) {
            self.direct = paths::session(&self.device)
                .ok()
                .and_then(|session| paths::register(&self.device, &session, &self.file).ok());
        }
        let works = |handle: &FileHandle| {
            // SAFETY: the range lies in a live tensor, whose writers have been waited for.
            context.run(|_| unsafe { handle.write_all(offset, address, bytes) }).is_ok()
        };
        if self.direct.as_ref().is_some_and(works) {
            return bytes;
        }
        self.let_go();
        0
    }

    /// Like every other call of hipFile, this is made with the device current.
    fn let_go(&mut self) {
        if self.direct.is_some() {
            self.device.context().dispose(|_| {
                self.direct = None;
                Ok(())
            });
        }
    }

    fn put(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|cause| Error::io("write", &self.path, cause))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.let_go();
    }
}
