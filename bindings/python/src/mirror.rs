//! Copies of the host's tensors, for the emulator's memory. They keep their strides, alignments and overlaps, so that
//! the emulator takes and refuses what a GPU would.

use std::ops::Range;

use wavetile::{DType, Device, HostTensor, Result, Tensor};

use crate::view::host_bytes;

/// Every allocation is aligned to this.
const ALIGNMENT: u64 = 256;
/// Bytes are compared in runs of this many, before they are one by one.
const RUN: usize = 256;

/// A tensor's bytes on the host, or those of several that overlap.
#[derive(Clone)]
pub struct Stretch {
    pub bytes: Range<u64>,
    /// A result has no values yet, which the sanitizer is to know.
    pub has_values: bool,
    pub is_written: bool,
}

pub struct Mirror {
    /// Stretches that do not overlap, each with what it held.
    blocks: Vec<(Stretch, Option<HostTensor>)>,
    /// For each tensor, its block and its bytes there.
    places: Vec<(usize, Range<usize>)>,
}

impl Mirror {
    /// # Safety
    /// The stretches must be readable.
    pub unsafe fn new(stretches: &[Stretch]) -> Result<Mirror> {
        let mut order: Vec<usize> = (0..stretches.len()).collect();
        order.sort_by_key(|&index| stretches[index].bytes.start);
        let (mut joined, mut places) = (Vec::<Stretch>::new(), vec![(0, 0..0); stretches.len()]);
        for index in order {
            let Stretch { bytes, has_values, is_written } = &stretches[index];
            match joined.last_mut() {
                Some(last) if bytes.start < last.bytes.end => {
                    last.bytes.end = last.bytes.end.max(bytes.end);
                    last.has_values |= has_values;
                    last.is_written |= is_written;
                }
                _ => joined.push(stretches[index].clone()),
            }
            let start = joined[joined.len() - 1].bytes.start;
            places[index] = (joined.len() - 1, (bytes.start - start) as usize..(bytes.end - start) as usize);
        }
        let block = |stretch: Stretch| {
            let length = stretch.bytes.end - stretch.bytes.start;
            // SAFETY: the caller vouches for the stretches, and these leave no gap.
            let values = || unsafe { host_bytes(stretch.bytes.start, length) }.to_vec();
            let copy = stretch.has_values.then(|| HostTensor::from_bytes(DType::U8, &[length], values()));
            Ok((stretch, copy.transpose()?))
        };
        Ok(Mirror { blocks: joined.into_iter().map(block).collect::<Result<_>>()?, places })
    }

    /// What the tensor at a position held, if it had values.
    pub fn values(&self, position: usize) -> &[u8] {
        let (block, bytes) = &self.places[position];
        self.blocks[*block].1.as_ref().map_or(&[], |values| &values.bytes()[bytes.clone()])
    }

    /// Each block on a device.
    pub fn upload(&self, device: &Device) -> Result<Vec<Tensor>> {
        let block = |(Stretch { bytes, .. }, values): &(Stretch, Option<HostTensor>)| {
            let lead = bytes.start % ALIGNMENT;
            let end = lead + bytes.end - bytes.start;
            let copy = device.empty(DType::U8, &[end])?.slice(0, lead..end)?;
            values.iter().filter(|_| !bytes.is_empty()).try_for_each(|values| copy.copy_from(values))?;
            Ok(copy)
        };
        self.blocks.iter().map(block).collect()
    }

    /// The device's address of the tensor at a position.
    pub fn address(&self, uploaded: &[Tensor], position: usize) -> u64 {
        let (block, bytes) = &self.places[position];
        uploaded[*block].address() + bytes.start as u64
    }

    /// The blocks that are written, as the device has left them.
    pub fn download(&self, uploaded: &[Tensor]) -> Result<Vec<Option<HostTensor>>> {
        let pairs = self.blocks.iter().zip(uploaded);
        pairs.map(|((stretch, _), copy)| stretch.is_written.then(|| copy.download()).transpose()).collect()
    }

    /// Copies to the host the bytes that have changed. Another thread may have written the others meanwhile.
    ///
    /// # Safety
    /// The stretches that are written must be writable.
    pub unsafe fn write_back(&self, downloaded: &[Option<HostTensor>]) {
        for ((stretch, before), after) in self.blocks.iter().zip(downloaded) {
            let Some(after) = after.as_ref().map(HostTensor::bytes).filter(|it| !it.is_empty()) else {
                continue;
            };
            let host = stretch.bytes.start as *mut u8;
            let Some(before) = before else {
                // SAFETY: the caller vouches for the stretch, and the copy has its length.
                unsafe { host.copy_from_nonoverlapping(after.as_ptr(), after.len()) };
                continue;
            };
            let runs = before.bytes().chunks(RUN).zip(after.chunks(RUN)).enumerate();
            for (run, (before, after)) in runs.filter(|(_, (before, after))| before != after) {
                let mut at = after.len();
                while at > 0 {
                    at -= 1;
                    if before[at] != after[at] {
                        // SAFETY: a kernel changes only tensors that are written, for which the caller vouches.
                        unsafe { *host.add(run * RUN + at) = after[at] };
                    }
                }
            }
        }
    }
}
