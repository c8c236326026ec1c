//! A framework's allocator, for results and scratch.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wavetile::{DType, ErrorKind};
use wavetile_runtime::internal::error;
use wavetile_runtime::lender::Lender;

use crate::array::in_bytes;
use crate::view::View;

/// A function of a shape and strides, and its third argument, if it has one.
#[derive(Debug, FromPyObject)]
pub struct Allocator(pub Py<PyAny>, Option<Py<PyAny>>);

impl Allocator {
    /// What the function is called with.
    pub fn arguments<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        shape: &mut [u64],
        strides: &mut [u64],
    ) -> PyResult<Bound<'py, PyTuple>> {
        in_bytes(dtype, shape, strides)?;
        let (shape, strides) = (PyTuple::new(py, &*shape)?, PyTuple::new(py, &*strides)?);
        match &self.1 {
            Some(third) => (shape, strides, third).into_pyobject(py),
            None => (shape, strides).into_pyobject(py),
        }
    }

    pub fn allocate<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        shape: &mut [u64],
        strides: &mut [u64],
    ) -> PyResult<View<'py>> {
        View::holding(&self.0.bind(py).call1(self.arguments(py, dtype, shape, strides)?)?, dtype)
    }
}

/// A call's scratch memory. Each piece goes back to the framework after its last launch, to be reused in stream order.
#[derive(Debug)]
pub struct Scratch<'a> {
    allocator: &'a Allocator,
    lent: Mutex<BTreeMap<u64, Py<PyAny>>>,
}

impl Scratch<'_> {
    pub fn new(allocator: &Allocator) -> Scratch<'_> {
        Scratch { allocator, lent: Mutex::default() }
    }

    fn lent(&self) -> MutexGuard<'_, BTreeMap<u64, Py<PyAny>>> {
        self.lent.lock().expect("nothing panics under the lock")
    }

    /// The piece that an address lies in, and where that starts.
    pub fn around<'py>(&self, py: Python<'py>, address: u64) -> Option<(u64, Bound<'py, PyAny>)> {
        self.lent().range(..=address).next_back().map(|(start, object)| (*start, object.bind(py).clone()))
    }
}

impl Lender for Scratch<'_> {
    fn lend(&self, bytes: u64) -> wavetile::Result<u64> {
        Python::attach(|py| {
            let view = self.allocator.allocate(py, DType::U8, &mut [bytes.max(1)], &mut [1]);
            let view = view.map_err(|failure| error(ErrorKind::OutOfMemory, failure.to_string()))?;
            self.lent().insert(view.address, view.object.unbind());
            Ok(view.address)
        })
    }

    fn take_back(&self, address: u64) {
        Python::attach(|_| drop(self.lent().remove(&address)));
    }
}
