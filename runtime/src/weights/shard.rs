//! One safetensors file: eight bytes of length, a JSON header of that length, then the tensors with no gaps.
//!
//! The header is checked against the file's size before anything is allocated for it. The file is read and not
//! mapped, so that one that is cut off while in use gives an error and not a signal.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::value::RawValue;
use wavetile_ir::DType;
use wavetile_ir::bind::tuple;

use crate::error::{ensure, error};
use crate::files::PageCache;
use crate::{Error, Result, files};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(super) struct Shard {
    pub path: PathBuf,
    /// The same, whatever the process's folder becomes.
    pub location: PathBuf,
    /// Without one, it is opened for each read.
    held: Option<Held>,
    /// Its device and inode.
    pub identity: (u64, u64),
    pub bytes: u64,
    modified: (i64, i64),
    residency: OnceLock<Option<PageCache>>,
}

/// A file that is kept open. All checkpoints together take at most a quarter of the process's descriptors.
struct Held(Arc<File>);

static HELD: AtomicU64 = AtomicU64::new(0);

impl Held {
    fn new(file: File) -> Option<Held> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        let (others, held) = (HELD.fetch_add(1, Relaxed), Held(file.into()));
        (others < limit.rlim_cur / 4).then_some(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

/// Where one tensor lies.
#[derive(Clone)]
pub(super) struct Weight {
    pub name: String,
    stored_type: Dtype,
    pub shape: Vec<u64>,
    /// Which of the checkpoint's files.
    pub shard: usize,
    /// From the start of the file.
    pub offset: u64,
    pub bytes: u64,
    /// `None` if it lies in one piece.
    pub rows: Option<Rows>,
    /// Whether this is another name for a tensor, which only the file's metadata gives.
    pub is_tied: bool,
}

/// A slice that lies in pieces of `length` bytes, which start `pitch` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    length: u64,
    pitch: u64,
}

fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

impl Shard {
    /// Opens the checkpoint's file number `shard`, and lists its tensors.
    pub fn open(path: &Path, shard: usize) -> Result<(Shard, Vec<Weight>)> {
        let (file, metadata) = files::open(path)?;
        let opened = Shard {
            path: path.to_owned(),
            location: std::path::absolute(path).map_err(|cause| Error::io("read", path, cause))?,
            held: Held::new(file),
            identity: (metadata.dev(), metadata.ino()),
            bytes: metadata.len(),
            modified: modified(&metadata),
            residency: OnceLock::new(),
        };
        let weights = opened
            .list(shard)
            .map_err(|error| error.during(format_args!("cannot load `{}`", path.display())))?;
        Ok((opened, weights))
    }

    fn list(&self, shard: usize) -> Result<Vec<Weight>> {
        let header = self.header()?;
        let data_start = 8 + header.len() as u64;
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&header)
            .map_err(|cause| error!(Weights, "its header is not a JSON object: {cause}"))?;
        let metadata = fields.remove("__metadata__");
        let mut weights = Vec::with_capacity(fields.len());
        for (name, field) in fields {
            let TensorInfo { dtype, shape, data_offsets: (start, end) } = serde_json::from_str(field.get())
                .map_err(|cause| {
                error!(Weights, "the header's entry for `{name}` is malformed: {cause}")
            })?;
            let shape: Vec<u64> = shape.into_iter().map(|extent| extent as u64).collect();
            let bits =
                shape.iter().try_fold(dtype.bitsize() as u64, |bits, extent| bits.checked_mul(*extent));
            let bytes = end.checked_sub(start).map(|bytes| bytes as u64);
            let Some(bytes) = bytes.filter(|bytes| bits.is_some() && bytes.checked_mul(8) == bits) else {
                let needed = bits.map_or("more than 2^61".to_owned(), |bits| (bits as f64 / 8.0).to_string());
                let shape = tuple(&shape);
                return Err(error!(
                    Weights,
                    "`{name}` is {shape} of {dtype}, which takes {needed} bytes, but the header gives it bytes {start} to {end}"
                ));
            };
            let offset = data_start.saturating_add(start as u64);
            weights.push(Weight {
                name,
                stored_type: dtype,
                shape,
                shard,
                offset,
                bytes,
                rows: None,
                is_tied: false,
            });
        }
        weights.sort_by_key(|weight| (weight.offset, weight.bytes));
        let mut end = data_start;
        for Weight { name, offset, bytes, .. } in &weights {
            ensure!(
                *offset == end,
                Weights,
                "`{name}` starts at byte {offset}, but what comes before it ends at {end}"
            );
            end = end.saturating_add(*bytes);
        }
        let fault = if self.bytes < end { "it is cut off" } else { "it has bytes past its last tensor" };
        ensure!(
            end == self.bytes,
            Weights,
            "{fault}: the header describes {end} bytes, and the file has {}",
            self.bytes
        );
        // `save_model` keeps one of the names of a shared tensor, and maps the others to it here.
        let ties: BTreeMap<String, String> =
            metadata.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default();
        let stored = BTreeMap::from_iter(weights.iter().map(|weight| (&weight.name, weight)));
        let tied = ties.iter().filter(|(name, _)| !stored.contains_key(name)).filter_map(|(name, kept)| {
            Some(Weight { name: name.clone(), is_tied: true, ..(*stored.get(kept)?).clone() })
        });
        weights.extend(Vec::from_iter(tied));
        Ok(weights)
    }

    fn header(&self) -> Result<Vec<u8>> {
        let bytes = self.bytes;
        ensure!(
            bytes >= 8,
            Weights,
            "it is cut off: the header's length takes 8 bytes, and the file has {bytes}"
        );
        let mut length = [0; 8];
        self.read(0, &mut length)?;
        ensure!(&length != b"version ", Weights, "it is a Git LFS pointer, and not the weights themselves");
        ensure!(
            !length.starts_with(b"PK\x03\x04\0\0\x08\x08") && !length.starts_with(b"GGUF"),
            Weights,
            "it is a file of PyTorch's or GGUF, which must first be converted to safetensors"
        );
        let length = u64::from_le_bytes(length);
        ensure!(
            length <= bytes - 8,
            Weights,
            "it is cut off, or is not a safetensors file: the header claims {length} bytes, and the file has {bytes}"
        );
        ensure!(
            length <= MAX_HEADER_BYTES,
            Weights,
            "its header has {length} bytes, and the limit is {MAX_HEADER_BYTES}"
        );
        let mut header = vec![0; length as usize];
        self.read(8, &mut header).map(|()| header)
    }

    pub fn file(&self) -> Result<Arc<File>> {
        if let Some(Held(file)) = &self.held {
            return Ok(file.clone());
        }
        let (file, metadata) = files::open(&self.location)?;
        self.check_is(&metadata).map(|()| file.into())
    }

    pub fn read(&self, offset: u64, to: &mut [u8]) -> Result<()> {
        let outcome = self.file()?.read_exact_at(to, offset);
        self.check_unchanged()?;
        outcome.map_err(|cause| Error::io("read", &self.path, cause))
    }

    /// Reads the bytes of a weight from `start` on.
    pub fn read_weight(&self, weight: &Weight, start: u64, to: &mut [u8]) -> Result<()> {
        /// Up to here, reading across a gap costs less than another system call.
        const NARROW_PITCH: u64 = 8 << 10;
        const ROWS_AT_ONCE: u64 = 64;
        let Some(Rows { length, pitch }) = weight.rows else { return self.read(weight.offset + start, to) };
        let place = |at: u64| weight.offset + at / length * pitch + at % length;
        let (mut at, end, mut across) = (start, start + to.len() as u64, Vec::new());
        let file = self.file()?;
        let mut gather = || {
            while at < end {
                let rows = if pitch <= NARROW_PITCH { ROWS_AT_ONCE } else { 1 };
                let (first, stop) = (place(at), end.min((at / length + rows) * length));
                across.resize((place(stop - 1) + 1 - first) as usize, 0);
                file.read_exact_at(&mut across, first)?;
                while at < stop {
                    let bytes = (stop.min((at / length + 1) * length) - at) as usize;
                    let piece = &across[(place(at) - first) as usize..][..bytes];
                    to[(at - start) as usize..][..bytes].copy_from_slice(piece);
                    at += bytes as u64;
                }
            }
            std::io::Result::Ok(())
        };
        let outcome = gather();
        self.check_unchanged()?;
        outcome.map_err(|cause| Error::io("read", &self.path, cause))
    }

    /// The file with `O_DIRECT`, if its file system has that.
    pub fn uncached(&self) -> Option<File> {
        files::reopen_uncached(&*self.file().ok()?).ok()
    }

    /// Whether the page cache has the bytes around `offset`. If the system will not tell, the answer is yes.
    pub fn is_cached(&self, offset: u64) -> bool {
        let residency = self.residency.get_or_init(|| PageCache::of(&*self.file().ok()?, self.bytes));
        residency.as_ref().is_none_or(|residency| residency.has(offset))
    }

    /// Fails if the file was written since its header was read. Asked after a read, it vouches for that read.
    /// Renaming another file over this one changes nothing while we hold it open.
    pub fn check_unchanged(&self) -> Result<()> {
        self.check_is(&self.file()?.metadata().map_err(|cause| Error::io("read", &self.path, cause))?)
    }

    fn check_is(&self, now: &Metadata) -> Result<()> {
        ensure!(
            ((now.dev(), now.ino()), now.len(), modified(now)) == (self.identity, self.bytes, self.modified),
            Weights,
            "`{}` has changed since it was opened (it had {} bytes, and has {}); open the checkpoint again",
            self.path.display(),
            self.bytes,
            now.len()
        );
        Ok(())
    }
}

/// Each type that both we and the format have.
const TYPES: [(Dtype, DType); 19] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::U8, DType::U8),
    (Dtype::I16, DType::I16),
    (Dtype::U16, DType::U16),
    (Dtype::I32, DType::I32),
    (Dtype::U32, DType::U32),
    (Dtype::I64, DType::I64),
    (Dtype::U64, DType::U64),
    (Dtype::F4, DType::F4E2M1),
    (Dtype::F8_E4M3, DType::F8E4M3),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E4M3FNUZ, DType::F8E4M3Fnuz),
    (Dtype::F8_E5M2FNUZ, DType::F8E5M2Fnuz),
    (Dtype::F8_E8M0, DType::F8E8M0),
    (Dtype::BF16, DType::BF16),
    (Dtype::F16, DType::F16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

/// The safetensors name for a type, if it has one.
pub fn safetensors_type(dtype: DType) -> Option<Dtype> {
    TYPES.iter().find(|(_, ours)| *ours == dtype).map(|(theirs, _)| *theirs)
}

impl Weight {
    /// A file may hold types that we lack. That matters only to someone who asks for such a tensor.
    pub fn dtype(&self) -> Result<DType> {
        let Weight { name, stored_type, .. } = self;
        let known = TYPES.iter().find(|(theirs, _)| theirs == stored_type).map(|(_, ours)| *ours);
        known.ok_or_else(|| {
            error!(Weights, "weight `{name}` holds {stored_type}, which wavetile has no type for")
        })
    }

    /// The indices in `range` along one axis.
    pub fn slice(&self, axis: usize, range: std::ops::Range<u64>) -> Result<Weight> {
        let Weight { name, shape, .. } = self;
        let extent =
            shape.get(axis).copied().filter(|extent| range.start <= range.end && range.end <= *extent);
        let extent = extent.ok_or_else(|| {
            error!(
                Argument,
                "weight `{name}` of shape {} has no indices {range:?} along axis {axis}",
                tuple(shape)
            )
        })?;
        let mut part = self.clone();
        part.shape[axis] = range.end - range.start;
        if part.shape.contains(&0) {
            return Ok(Weight { bytes: 0, rows: None, ..part });
        }
        ensure!(
            self.rows.is_none(),
            Argument,
            "weight `{name}` is a slice of columns, which cannot be sliced again"
        );
        let count: u64 = shape[..axis].iter().product();
        let step = shape[axis + 1..].iter().product::<u64>() * self.stored_type.bitsize() as u64;
        let [start, length, pitch] = [range.start, part.shape[axis], extent].map(|indices| indices * step);
        ensure!(
            (start | length | pitch).is_multiple_of(8) || length == pitch,
            Argument,
            "indices {range:?} along axis {axis} of weight `{name}` do not lie in whole bytes"
        );
        let rows = (count > 1 && length < pitch).then_some(Rows { length: length / 8, pitch: pitch / 8 });
        Ok(Weight { offset: self.offset + start / 8, bytes: count * length / 8, rows, ..part })
    }
}
