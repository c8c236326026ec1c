//! Copies of the host's tensors in the emulator's memory. They keep their strides, alignments and overlaps, so that
//! the emulator takes and refuses what a GPU would.

use std::ops::Range;

use wavetile::{DType, Device, HostTensor, Result, Tensor};

use crate::view::host_bytes;

/// Every allocation is aligned to this.
const ALIGNMENT: u64 = 256;

/// A tensor's bytes on the host.
pub struct Stretch {
    pub bytes: Range<u64>,
    /// A result has no values yet, which the sanitizer is to know.
    pub has_values: bool,
    pub is_written: bool,
}

pub struct Mirror {
    /// The device's memory, each piece with the host's address that its start stands for.
    blocks: Vec<(u64, Tensor)>,
    /// Each with the block that it lies in.
    stretches: Vec<(Stretch, usize)>,
}

impl Mirror {
    /// # Safety
    /// The stretches must be readable, and those that are written writable, for as long as this lives.
    pub unsafe fn new(device: &Device, stretches: Vec<Stretch>) -> Result<Mirror> {
        let mut order: Vec<usize> = (0..stretches.len()).collect();
        order.sort_by_key(|&index| stretches[index].bytes.start);
        let (mut joined, mut placed) =
            (Vec::<Range<u64>>::new(), Vec::from_iter(stretches.into_iter().map(|it| (it, 0))));
        for index in order {
            let (Stretch { bytes, .. }, block) = &mut placed[index];
            match joined.last_mut() {
                Some(last) if bytes.start < last.end => last.end = last.end.max(bytes.end),
                _ => joined.push(bytes.clone()),
            }
            *block = joined.len() - 1;
        }
        let block = |bytes: Range<u64>| {
            let start = bytes.start / ALIGNMENT * ALIGNMENT;
            Ok((start, device.empty(DType::U8, &[bytes.end - start])?))
        };
        let mirror =
            Mirror { blocks: joined.into_iter().map(block).collect::<Result<_>>()?, stretches: placed };
        for (bytes, copy) in mirror.parts(|stretch| stretch.has_values) {
            let length = bytes.end - bytes.start;
            // SAFETY: the caller vouches for the stretch.
            let values = unsafe { host_bytes(bytes.start, length) }.to_vec();
            copy?.copy_from(&HostTensor::from_bytes(DType::U8, &[length], values)?)?;
        }
        Ok(mirror)
    }

    fn parts(&self, wanted: fn(&Stretch) -> bool) -> impl Iterator<Item = (Range<u64>, Result<Tensor>)> {
        self.stretches.iter().filter(move |(stretch, _)| wanted(stretch) && !stretch.bytes.is_empty()).map(
            |(Stretch { bytes, .. }, block)| {
                let (start, memory) = &self.blocks[*block];
                (bytes.clone(), memory.slice(0, bytes.start - start..bytes.end - start))
            },
        )
    }

    /// The device's address of the stretch at a position.
    pub fn address(&self, position: usize) -> u64 {
        let (stretch, block) = &self.stretches[position];
        let (start, memory) = &self.blocks[*block];
        memory.address() + stretch.bytes.start - start
    }

    /// Copies what is written back to the host. The device's work must be done.
    pub fn write_back(&self) -> Result<()> {
        for (bytes, copy) in self.parts(|stretch| stretch.is_written) {
            let values = copy?.download()?;
            // SAFETY: whoever made this vouched that the stretch can be written, and the copy has its length.
            unsafe {
                (bytes.start as *mut u8)
                    .copy_from_nonoverlapping(values.bytes().as_ptr(), values.bytes().len())
            };
        }
        Ok(())
    }
}
