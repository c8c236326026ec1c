//! DLPack 1's C structures, and its codes for devices and element types.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use wavetile::DType;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const ROCM: i32 = 10;
pub const ROCM_HOST: i32 = 11;
pub const CUDA_MANAGED: i32 = 13;

pub const READ_ONLY: u64 = 1;

/// The names of capsules that nobody has consumed.
pub const VERSIONED: &CStr = c"dltensor_versioned";
pub const UNVERSIONED: &CStr = c"dltensor";
pub const EXCHANGE: &CStr = c"dlpack_exchange_api";

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Location {
    pub kind: i32,
    pub index: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub location: Location,
    pub rank: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    /// Null is contiguous.
    pub strides: *const i64,
    pub byte_offset: u64,
}

impl Tensor {
    pub fn address(&self) -> u64 {
        self.data as u64 + self.byte_offset
    }
}

#[repr(C)]
pub struct Unversioned {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut Unversioned),
}

#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: unsafe extern "C" fn(*mut Versioned),
    pub flags: u64,
    pub tensor: Tensor,
}

/// A framework's `__dlpack_c_exchange_api__`. A function that fails sets a Python exception.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    /// The table of the version before, and three functions for tensors that own their memory.
    _unused: [usize; 4],
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

impl Exchange {
    pub fn is_usable(&self) -> bool {
        self.version[0] == 1 && self.describe.is_some()
    }

    /// One of the framework's tensors. The arrays are the tensor's own, so they must be read before any Python runs.
    #[inline]
    pub fn describe(&self, value: &Bound<PyAny>) -> PyResult<Tensor> {
        let (describe, mut tensor) =
            (self.describe.expect("only usable tables are kept"), MaybeUninit::uninit());
        // SAFETY: the function fills the tensor unless it fails.
        unsafe {
            if describe(value.as_ptr(), tensor.as_mut_ptr()) == 0 {
                Ok(tensor.assume_init())
            } else {
                Err(PyErr::fetch(value.py()))
            }
        }
    }

    /// The stream that the framework now works on.
    #[inline]
    pub fn stream(&self, py: Python, location: Location) -> PyResult<*mut c_void> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: it only writes the stream.
        let status = unsafe { (self.current_stream)(location.kind, location.index, &mut raw) };
        if status == 0 { Ok(raw) } else { Err(PyErr::fetch(py)) }
    }
}

/// Each element type's code. An element of `float4_e2m1fn` is one of two lanes.
const CODES: [(DType, u8); 19] = [
    (DType::F16, 2),
    (DType::BF16, 4),
    (DType::F32, 2),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::I8, 0),
    (DType::Bool, 6),
    (DType::F64, 2),
    (DType::I16, 0),
    (DType::U16, 1),
    (DType::U32, 1),
    (DType::U64, 1),
    (DType::F8E4M3, 10),
    (DType::F8E4M3Fnuz, 11),
    (DType::F8E5M2, 12),
    (DType::F8E5M2Fnuz, 13),
    (DType::F8E8M0, 14),
    (DType::F4E2M1, 17),
];

impl DataType {
    fn new(dtype: DType, code: u8) -> DataType {
        DataType { code, bits: dtype.bits() as u8, lanes: if dtype.bits() < 8 { 2 } else { 1 } }
    }

    /// Frameworks have no 4-bit integers, so a pair of those is a byte.
    pub fn of(dtype: DType) -> DataType {
        let found = CODES.iter().find(|(known, _)| *known == dtype);
        found.map_or_else(|| DataType::of(DType::U8), |&(_, code)| DataType::new(dtype, code))
    }

    #[inline]
    pub fn word(self) -> u32 {
        u32::from(self.code) | u32::from(self.bits) << 8 | u32::from(self.lanes) << 16
    }

    pub fn dtype(self) -> Option<DType> {
        let is_it = |&&(dtype, code): &&(DType, u8)| code == self.code && DataType::new(dtype, code) == self;
        CODES.iter().find(is_it).map(|&(dtype, _)| dtype)
    }
}
