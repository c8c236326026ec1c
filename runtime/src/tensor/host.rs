//! Tensors in host memory: plain bytes with a type and a shape.

use std::fmt;

use half::{bf16, f16};
use wavetile_ir::bind::tuple;
use wavetile_ir::{DType, number};

use super::Geometry;
use crate::Result;
use crate::error::{ensure, error};

/// A contiguous, row-major array on the host. Elements are little-endian; those of 4 bits are packed two to a
/// byte, low half first.
///
/// ```
/// # use wavetile_runtime::{DType, HostTensor};
/// let halves = HostTensor::from_slice(&[2], &[1.0f32, 0.1])?.cast(DType::F16)?;
/// assert_eq!(halves.to_f64(), [1.0, 0.0999755859375]);
/// # Ok::<(), wavetile_runtime::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct HostTensor {
    dtype: DType,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

/// A Rust type that is one of the element types: `bool`, the integers, `f32`, `f64`, and the `half` crate's two.
pub trait Element: Copy + sealed::Bytes {
    /// The element type that it is.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bytes {
        fn write(self, to: &mut [u8]);
        fn read(from: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $type {
            fn write(self, to: &mut [u8]) {
                to.copy_from_slice(&self.to_le_bytes());
            }

            fn read(from: &[u8]) -> Self {
                Self::from_le_bytes(from.try_into().expect("one element's bytes"))
            }
        }
    )*};
}

elements!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);
elements!(f16: F16, bf16: BF16, f32: F32, f64: F64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn write(self, to: &mut [u8]) {
        to[0] = self.into();
    }

    fn read(from: &[u8]) -> bool {
        from[0] != 0
    }
}

impl HostTensor {
    /// A tensor with exactly these bytes.
    pub fn from_bytes(dtype: DType, shape: &[u64], bytes: Vec<u8>) -> Result<HostTensor> {
        let (needed, given) = (Geometry::new(dtype, shape, None)?.span, bytes.len() as u64);
        ensure!(needed == given, Argument, "{} of {dtype} takes {needed} bytes, not {given}", tuple(shape));
        Ok(HostTensor { dtype, shape: shape.to_vec(), bytes })
    }

    /// A tensor whose bits are all zero.
    pub fn zeros(dtype: DType, shape: &[u64]) -> Result<HostTensor> {
        HostTensor::from_bytes(dtype, shape, zeroed(Geometry::new(dtype, shape, None)?.span)?)
    }

    fn with_room_for(count: usize, dtype: DType, shape: &[u64]) -> Result<HostTensor> {
        let needed = Geometry::new(dtype, shape, None)?.count();
        ensure!(
            needed == count as u64,
            Argument,
            "shape {} takes {needed} values, not {count}",
            tuple(shape)
        );
        HostTensor::zeros(dtype, shape)
    }

    /// A tensor with these values, of their own type.
    pub fn from_slice<T: Element>(shape: &[u64], values: &[T]) -> Result<HostTensor> {
        let mut tensor = HostTensor::with_room_for(values.len(), T::DTYPE, shape)?;
        tensor.bytes.chunks_exact_mut(size_of::<T>()).zip(values).for_each(|(to, value)| value.write(to));
        Ok(tensor)
    }

    /// A tensor of any type with these values, converted as [`cast`](Self::cast) does.
    pub fn from_f64(dtype: DType, shape: &[u64], values: &[f64]) -> Result<HostTensor> {
        let mut tensor = HostTensor::with_room_for(values.len(), dtype, shape)?;
        values.iter().enumerate().for_each(|(index, value)| tensor.fill(index, from_float(dtype, *value)));
        Ok(tensor)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents, outermost first.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements' bytes, without a copy.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The values, which must be of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.dtype, Argument, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        Ok(self.bytes.chunks_exact(size_of::<T>()).map(T::read).collect())
    }

    /// The values, whatever their type. Only integers beyond 2⁵³ are rounded.
    pub fn to_f64(&self) -> Vec<f64> {
        let value = |bits| match self.dtype.is_float() {
            true => number::decode_float(self.dtype, bits),
            false => to_int(self.dtype, bits) as f64,
        };
        self.patterns().map(value).collect()
    }

    /// The same values in another type. Floats round to nearest, ties to even, and those of 8 bits or fewer
    /// saturate. A float becomes an integer by rounding toward zero and saturating; an integer wraps.
    pub fn cast(&self, dtype: DType) -> Result<HostTensor> {
        let mut tensor = HostTensor::zeros(dtype, &self.shape)?;
        for (index, bits) in self.patterns().enumerate() {
            let converted = match (self.dtype.is_float(), dtype.is_float()) {
                _ if dtype == self.dtype => bits,
                (true, _) => from_float(dtype, number::decode_float(self.dtype, bits)),
                (false, true) => from_float(dtype, for_rounding_to(dtype, to_int(self.dtype, bits))),
                (false, false) => number::encode_int(dtype, to_int(self.dtype, bits)),
            };
            tensor.fill(index, converted);
        }
        Ok(tensor)
    }

    /// The elements that `geometry` picks from `stretch`, which starts at the first of them.
    pub(super) fn gather(geometry: &Geometry, stretch: Vec<u8>) -> Result<HostTensor> {
        let (dtype, shape) = (geometry.dtype, &geometry.shape);
        if geometry.is_contiguous() && (geometry.count() * u64::from(dtype.bits())).is_multiple_of(8) {
            return HostTensor::from_bytes(dtype, shape, stretch);
        }
        let mut tensor = HostTensor::zeros(dtype, shape)?;
        let (run, starts) = geometry.runs();
        for (index, offset) in starts.flat_map(|start| start..start + run).enumerate() {
            tensor.fill(index, pattern(dtype, &stretch, offset as usize));
        }
        Ok(tensor)
    }

    fn patterns(&self) -> impl Iterator<Item = u64> {
        (0..self.shape.iter().product::<u64>() as usize).map(|index| pattern(self.dtype, &self.bytes, index))
    }

    /// Sets an element that is still zero.
    fn fill(&mut self, index: usize, pattern: u64) {
        match self.dtype.bits() as usize / 8 {
            0 => self.bytes[index / 2] |= (pattern as u8) << (index % 2 * 4),
            width => self.bytes[index * width..][..width].copy_from_slice(&pattern.to_le_bytes()[..width]),
        }
    }
}

fn pattern(dtype: DType, bytes: &[u8], index: usize) -> u64 {
    match dtype.bits() as usize / 8 {
        0 => u64::from(bytes[index / 2] >> (index % 2 * 4) & 0xF),
        width => {
            bytes[index * width..][..width].iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
        }
    }
}

fn to_int(dtype: DType, bits: u64) -> i128 {
    if dtype == DType::Bool { (bits != 0).into() } else { number::decode_int(dtype, bits) }
}

/// An integer as a float that rounds to `dtype` as the integer itself would: bits that `f64` has no room for
/// are folded into the last one kept, so that a near tie does not become a tie.
fn for_rounding_to(dtype: DType, value: i128) -> f64 {
    if dtype == DType::F64 || value.unsigned_abs() < 1 << 53 {
        return value as f64;
    }
    (value >> 12 | i128::from(value & 0xFFF != 0)) as f64 * 4096.0
}

fn from_float(dtype: DType, value: f64) -> u64 {
    if dtype.is_float() {
        return number::encode_float(dtype, value);
    }
    let (least, most) = number::int_range(dtype);
    number::encode_int(
        dtype,
        if dtype == DType::Bool { (value != 0.0).into() } else { (value as i128).clamp(least, most) },
    )
}

/// Zero bytes, or an error where `vec!` would abort.
pub(crate) fn zeroed(bytes: u64) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer
        .try_reserve_exact(bytes as usize)
        .map_err(|_| error!(OutOfMemory, "the host has no room for {bytes} bytes"))?;
    buffer.resize(bytes as usize, 0);
    Ok(buffer)
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostTensor({}, {})", tuple(&self.shape), self.dtype)
    }
}
