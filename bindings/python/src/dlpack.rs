//! DLPack 1's C structures, and its codes for devices and element types.

use std::ffi::{CStr, c_int, c_void};

use pyo3::ffi::PyObject;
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
    pub version: [u32; 2],
    /// The table of the version before, and three functions for tensors that own their memory.
    _unused: [usize; 4],
    pub view: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
    pub current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// Each element type's code. An element of `float4_e2m1fn` is one of two lanes.
const CODES: [(DType, u8); 18] = [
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

    pub fn dtype(self) -> Option<DType> {
        let is_it = |&&(dtype, code): &&(DType, u8)| code == self.code && DataType::new(dtype, code) == self;
        CODES.iter().find(is_it).map(|&(dtype, _)| dtype)
    }
}
