//! Bytes that know whether they have been written, and the typed windows through which they are used.

use crate::DType;

/// The largest tensor or tile that the interpreter makes.
const MAX_BYTES: u64 = 1 << 33;

/// Element `index` of packed elements.
pub(super) fn get(bytes: &[u8], dtype: DType, index: usize) -> u64 {
    let size = dtype.bits() as usize / 8;
    if size == 0 {
        return (bytes[index / 2] >> (index % 2 * 4) & 15).into();
    }
    let mut bits = 0;
    for n in 0..size {
        bits |= u64::from(bytes[index * size + n]) << (n * 8);
    }
    bits
}

/// Sets element `index` of packed elements to the low bits of `bits`.
pub(super) fn put(bytes: &mut [u8], dtype: DType, index: usize, bits: u64) {
    let size = dtype.bits() as usize / 8;
    if size == 0 {
        let (byte, shift) = (&mut bytes[index / 2], index % 2 * 4);
        *byte = *byte & !(15 << shift) | (bits as u8 & 15) << shift;
    }
    for n in 0..size {
        bytes[index * size + n] = (bits >> (n * 8)) as u8;
    }
}

/// The offset of each element of a strided array, in row-major order.
pub(super) fn offsets(shape: &[u64], strides: Vec<u64>) -> impl Iterator<Item = usize> {
    let count = if shape.contains(&0) { 0 } else { shape.iter().product() };
    let is_contiguous = strides == crate::bind::contiguous_strides(shape);
    (0..count).map(move |n| {
        if is_contiguous {
            return n as usize;
        }
        let step =
            |(rest, sum), (extent, stride): (&u64, &u64)| (rest / extent, sum + rest % extent * stride);
        shape.iter().zip(&strides).rev().fold((n, 0), step).1 as usize
    })
}

/// How many elements lie from a strided array's first to its last, saturating.
pub fn reach(shape: &[u64], strides: &[u64]) -> u64 {
    if shape.contains(&0) {
        return 0;
    }
    let steps = shape.iter().zip(strides).map(|(extent, stride)| (extent - 1).saturating_mul(*stride));
    steps.fold(1, u64::saturating_add)
}

/// The bytes of `count` elements, if the interpreter makes arrays so large.
pub(super) fn size(name: &str, dtype: DType, count: u64) -> Result<usize, String> {
    match dtype.bytes_of(count) {
        Some(bytes) if bytes <= MAX_BYTES => Ok(bytes as usize),
        _ => Err(format!(
            "`{name}` has {count} elements, and the interpreter's limit is {} GiB",
            MAX_BYTES >> 30
        )),
    }
}

/// One allocation.
pub(super) struct Memory {
    bytes: Vec<u8>,
    /// A set bit for each bit that has a value, or `None` if all have.
    written: Option<Vec<u8>>,
    /// Whether none has.
    is_blank: bool,
}

impl Memory {
    pub fn holding(bytes: Vec<u8>) -> Memory {
        Memory { bytes, written: None, is_blank: false }
    }

    pub fn unwritten(name: &str, dtype: DType, count: u64) -> Result<Memory, String> {
        let size = size(name, dtype, count)?;
        Ok(Memory { bytes: vec![0; size], written: Some(vec![0; size]), is_blank: true })
    }

    /// Makes it as if nothing had been written.
    pub fn forget(&mut self) {
        if !std::mem::replace(&mut self.is_blank, true) {
            self.written = Some(vec![0; self.bytes.len()]);
        }
    }
}

/// A typed, strided array in a [`Memory`].
#[derive(Clone)]
pub(super) struct Window {
    pub memory: usize,
    /// In bytes.
    pub start: usize,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub strides: Vec<u64>,
}

impl Window {
    /// Checks that every element is inside the memory.
    pub fn check(&self, name: &str, memories: &[Memory]) -> Result<(), String> {
        let has = memories[self.memory].bytes.len().saturating_sub(self.start) as u64;
        match self.dtype.bytes_of(reach(&self.shape, &self.strides)) {
            Some(needs) if needs <= has => Ok(()),
            _ => Err(format!("`{name}` reaches past the {has} bytes that it was given")),
        }
    }

    /// The offset of an element, or `None` outside the shape.
    pub fn offset(&self, indices: impl Iterator<Item = i64>) -> Option<usize> {
        let mut offset = 0u64;
        for (index, (&extent, &stride)) in indices.zip(self.shape.iter().zip(&self.strides)) {
            let index = u64::try_from(index).ok().filter(|&index| index < extent)?;
            offset = offset.wrapping_add(index.wrapping_mul(stride));
        }
        Some(offset as usize)
    }

    /// The element at an offset, or `None` if nothing has written it.
    pub fn read(&self, memories: &[Memory], offset: usize) -> Option<u64> {
        let (memory, dtype) = (&memories[self.memory], self.dtype);
        let is_whole =
            |written: &Vec<u8>| get(&written[self.start..], dtype, offset).count_ones() == dtype.bits();
        let bits = get(&memory.bytes[self.start..], dtype, offset);
        let bits = if dtype == DType::Bool { bits.min(1) } else { bits };
        memory.written.as_ref().is_none_or(is_whole).then_some(bits)
    }

    pub fn write(&self, memories: &mut [Memory], offset: usize, bits: u64) {
        let memory = &mut memories[self.memory];
        memory.is_blank = false;
        put(&mut memory.bytes[self.start..], self.dtype, offset, bits);
        if let Some(written) = &mut memory.written {
            put(&mut written[self.start..], self.dtype, offset, u64::MAX);
        }
    }
}
