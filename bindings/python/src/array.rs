//! A tensor of ours, which any framework can take by DLPack.

use std::ffi::c_void;
use std::sync::Arc;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wavetile::{DType, Result, Tensor};
use wavetile_ir::bind::{contiguous_strides, tuple};

use crate::dlpack::{self, DataType, Location, Unversioned, Versioned};
use crate::refusal;
use crate::site::HOST;
use crate::view::Sizes;

/// A tensor in wavetile's own memory, for `from_dlpack`. It is ready: no stream has work on it left to do.
#[pyclass(frozen, module = "wavetile")]
pub struct Array {
    memory: Arc<dyn Send + Sync>,
    location: Location,
    address: u64,
    dtype: DType,
    shape: Sizes,
    strides: Sizes,
}

/// What a capsule's tensor points into.
struct Loan {
    _memory: Arc<dyn Send + Sync>,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

impl Array {
    /// The tensor itself if it is on a GPU, and a copy on the host if it is the emulator's.
    pub fn of(tensor: Tensor, is_emulated: bool) -> Result<Array> {
        let (dtype, shape) = (tensor.dtype(), Sizes::from(tensor.shape()));
        if is_emulated {
            let mut bytes = tensor.download()?.into_bytes();
            let (address, strides) = (bytes.as_mut_ptr() as u64, contiguous_strides(&shape).into());
            return Ok(Array { memory: Arc::new(bytes), location: HOST, address, dtype, shape, strides });
        }
        let kind = if tensor.device().driver() == "cuda" { dlpack::CUDA } else { dlpack::ROCM };
        let location = Location { kind, index: tensor.device().ordinal() as i32 };
        let (address, strides) = (tensor.address(), tensor.strides().into());
        Ok(Array { memory: Arc::new(tensor), location, address, dtype, shape, strides })
    }
}

/// A shape and strides as frameworks count them, for which a pair of 4-bit elements is one.
pub fn in_bytes(dtype: DType, shape: &mut [u64], strides: &mut [u64]) -> PyResult<()> {
    if dtype.bits() >= 8 {
        return Ok(());
    }
    match (shape.last_mut(), strides.split_last_mut()) {
        (Some(extent), Some((1, outer))) if outer.iter().chain([&*extent]).all(|size| size % 2 == 0) => {
            outer.iter_mut().chain([extent]).for_each(|size| *size /= 2);
            Ok(())
        }
        _ => Err(refusal(format!("a result of {dtype} must have rows of whole bytes"))),
    }
}

/// Defines the function that puts a tensor in a capsule, in one of DLPack's two structures.
macro_rules! capsule {
    ($function:ident, $managed:ident, $name:expr, $($field:ident: $value:expr),*) => {
        fn $function(py: Python<'_>, tensor: dlpack::Tensor, loan: Box<Loan>) -> PyResult<Bound<'_, PyAny>> {
            unsafe extern "C" fn deleter(managed: *mut $managed) {
                // SAFETY: both were boxed below, and the consumer calls this once.
                drop(unsafe { Box::from_raw(Box::from_raw(managed).context.cast::<Loan>()) });
            }
            unsafe extern "C" fn destructor(capsule: *mut ffi::PyObject) {
                // SAFETY: a consumer renames the capsule, so one that has its first name still owns the tensor.
                unsafe {
                    if ffi::PyCapsule_IsValid(capsule, $name.as_ptr()) != 0 {
                        deleter(ffi::PyCapsule_GetPointer(capsule, $name.as_ptr()).cast());
                    }
                }
            }
            let managed = Box::new($managed { tensor, context: Box::into_raw(loan).cast(), deleter, $($field: $value),* });
            // SAFETY: the name is static, and the result is a new reference.
            unsafe {
                let capsule = ffi::PyCapsule_New(Box::into_raw(managed).cast(), $name.as_ptr(), Some(destructor));
                Bound::from_owned_ptr_or_err(py, capsule)
            }
        }
    };
}

capsule!(versioned, Versioned, dlpack::VERSIONED, version: [1, 1], flags: 0);
capsule!(unversioned, Unversioned, dlpack::UNVERSIONED,);

#[pymethods]
impl Array {
    #[getter]
    fn dtype(&self) -> &'static str {
        self.dtype.name()
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (self.location.kind, self.location.index)
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i128>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        _ = stream;
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err(
                "wavetile lends its tensors where they are, and makes no copy",
            ));
        }
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        in_bytes(self.dtype, &mut shape, &mut strides)?;
        let [shape, strides] = [shape, strides].map(|sizes| sizes.iter().map(|&size| size as i64).collect());
        let loan = Box::new(Loan { _memory: self.memory.clone(), shape, strides });
        let tensor = dlpack::Tensor {
            data: self.address as *mut c_void,
            location: self.location,
            rank: loan.shape.len() as i32,
            dtype: DataType::of(self.dtype),
            shape: loan.shape.as_ptr(),
            strides: loan.strides.as_ptr(),
            byte_offset: 0,
        };
        if max_version.is_some_and(|(major, _)| major >= 1) {
            versioned(py, tensor, loan)
        } else {
            unversioned(py, tensor, loan)
        }
    }

    fn __repr__(&self) -> String {
        format!("wavetile.Array({}, {})", tuple(&self.shape), self.dtype)
    }
}
