//! A tensor of a graph: its type, its place in memory, and where its values come from.

use wavetile::DType;

use crate::status::{Result, failure, require};
use crate::wire::Table;

/// A function's tensors have 8 axes at most, and a kernel's view of one may add an axis.
const MAX_AXES: usize = 7;
/// Kernels count elements in 32 bits, and a tile may pass the end.
const MAX_ELEMENTS: u64 = (1 << 31) - (1 << 24);
const MAX_SPAN: u64 = 1 << 40;
/// Kernels are compiled for accesses of this many bytes.
const ALIGNMENT: i64 = 16;

pub struct Tensor {
    pub uid: i64,
    pub dtype: DType,
    pub dims: Vec<u64>,
    pub strides: Vec<u64>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The caller gives its device memory.
    Buffer,
    Virtual,
    Constant(f64),
    /// The caller gives a host pointer to its one element.
    Scalar,
}

/// An extent, and a stride in elements.
pub type Axis = (u64, u64);

/// The type that a `DataType` stands for, if it is one that we take.
pub fn dtype(code: u8) -> Result<DType> {
    use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
    let known = [(1, F32), (2, F16), (3, BF16), (4, F64), (5, U8), (6, I32), (7, I8), (15, I64), (16, Bool)];
    let found = known.into_iter().find_map(|(known, dtype)| (known == code).then_some(dtype));
    found.ok_or_else(|| failure!(NotApplicable, "data type {code} is not supported"))
}

fn constant(table: &Table) -> Result<Option<f64>> {
    Ok(Some(match table.get::<u8>(6)? {
        0 => return Ok(None),
        1..=3 => table.boxed::<f32>(7)?.into(),
        5 => table.boxed::<i32>(7)?.into(),
        6 => table.boxed(7)?,
        7 => table.boxed::<i64>(7)? as f64,
        8 => table.boxed::<bool>(7)?.into(),
        tag => return Err(failure!(NotApplicable, "a value of kind {tag} is not supported")),
    }))
}

impl Tensor {
    /// From its `TensorAttributes`.
    pub fn read(table: &Table) -> Result<Tensor> {
        table.text(1)?;
        let (strides, dims) = (table.per_axis(3, MAX_AXES)?, table.per_axis(4, MAX_AXES)?);
        let kind = match (constant(table)?, table.get(8)?, table.get(5)?) {
            (Some(value), ..) => Kind::Constant(value),
            (None, true, _) => Kind::Scalar,
            (None, false, true) => Kind::Virtual,
            (None, false, false) => Kind::Buffer,
        };
        table.has_only(12)?;
        require!(!table.has(9) && table.optional(11)?.unwrap_or(1i64) == 1, "it is ragged");
        require!(dims.iter().all(|&extent| extent > 0), "its dims are {dims:?}, and each must be positive");
        let count = dims.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent as u64));
        require!(count <= MAX_ELEMENTS, "its dims are {dims:?}, and the most elements is {MAX_ELEMENTS}");
        let (uid, dtype) = (table.get(0)?, dtype(table.get(2)?)?);
        let dims: Vec<u64> = dims.into_iter().map(|extent| extent as u64).collect();
        let mut tensor = Tensor { uid, dtype, strides: packed(&dims, &strides), dims, kind };
        match kind {
            Kind::Constant(_) | Kind::Scalar => {
                require!(count == 1, "it is passed by value, and is no scalar")
            }
            _ if dtype.bits() > 32 => return Err(failure!(NotApplicable, "{dtype} is only for scalars")),
            Kind::Virtual => {}
            Kind::Buffer => {
                let alignment = table.optional(10)?.unwrap_or(ALIGNMENT);
                require!(alignment >= ALIGNMENT, "it is aligned to {alignment} bytes, and needs {ALIGNMENT}");
                let suits = strides.len() == tensor.dims.len() && strides.iter().all(|&stride| stride >= 0);
                require!(suits, "its strides are {strides:?}, and each axis needs one that is not negative");
                tensor.strides = strides.into_iter().map(|stride| stride as u64).collect();
                let reach = |reach: u64, (extent, stride): Axis| {
                    reach.saturating_add(stride.saturating_mul(extent - 1))
                };
                require!(tensor.axes().fold(1, reach) <= MAX_SPAN, "it spans more than 2^40 elements");
            }
        }
        Ok(tensor)
    }

    pub fn count(&self) -> u64 {
        self.dims.iter().product()
    }

    pub fn axis(&self, axis: usize) -> Axis {
        (self.dims[axis], if self.dims[axis] == 1 { 0 } else { self.strides[axis] })
    }

    fn axes(&self) -> impl Iterator<Item = Axis> {
        (0..self.dims.len()).map(|axis| self.axis(axis))
    }

    /// These axes, outermost first, as one, if one stride walks them all.
    pub fn merged(&self, axes: &[usize]) -> Option<Axis> {
        let mut inner_first = axes.iter().rev().map(|&axis| self.axis(axis)).filter(|axis| axis.0 > 1);
        let first = inner_first.next().unwrap_or((1, 0));
        inner_first.try_fold(first, |(inner, step), (extent, stride)| {
            (stride == inner * step).then_some((inner * extent, step))
        })
    }

    /// Whether two indices may name one element, so that it cannot be written.
    pub fn overlaps_itself(&self) -> bool {
        let mut axes: Vec<Axis> = self.axes().filter(|axis| axis.0 > 1).collect();
        axes.sort_by_key(|axis| axis.1);
        let step = |reach, (extent, stride): Axis| (stride >= reach).then(|| reach + (extent - 1) * stride);
        axes.into_iter().try_fold(1, step).is_none()
    }
}

/// The axes in the order of their strides, the longest first.
pub fn outermost_first<T: Ord>(rank: usize, strides: &[T]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(strides.get(axis)));
    order
}

/// Strides with no gaps, in the order of those that the graph suggests.
fn packed(dims: &[u64], suggested: &[i64]) -> Vec<u64> {
    let (mut strides, mut reach) = (vec![0; dims.len()], 1);
    for axis in outermost_first(dims.len(), suggested).into_iter().rev() {
        (strides[axis], reach) = (reach, reach * dims[axis]);
    }
    strides
}
