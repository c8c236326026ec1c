//! A checkpoint, with its cache on each device that has needed it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use wavetile::internal::{Slices, WeightsFile};
use wavetile::{Checkpoint, Device, Params, Result};

use crate::array::Array;
use crate::raise;
use crate::site::{PerDevice, Site};
use crate::work;

#[pyclass(frozen, subclass, module = "wavetile._native")]
pub struct Weights {
    /// Unlike an address, it is never another's.
    pub id: u64,
    pub file: WeightsFile,
    pub checkpoint: Checkpoint,
    budget: Option<u64>,
    caches: PerDevice<Params>,
}

impl Weights {
    /// The GIL must not be held.
    pub fn on(&self, device: &Device) -> Result<Params> {
        self.caches.get(device, || {
            let params = Params::new(device, &self.checkpoint)?;
            params.set_budget(self.budget).map(|()| params)
        })
    }

    fn with<T: Send + 'static>(
        slf: Bound<Weights>,
        site: Py<Site>,
        work: impl FnOnce(Params) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (py, weights) = (slf.py(), slf.unbind());
        work::wait_for(py, move |_| work(weights.get().on(&site.get().device()?)?))
    }
}

#[pymethods]
impl Weights {
    #[new]
    fn new(py: Python, path: PathBuf, slices: Slices, budget: Option<u64>) -> PyResult<Weights> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let file = WeightsFile { path, slices };
        let checkpoint = py.detach(|| file.open()).map_err(raise)?;
        Ok(Weights {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            file,
            checkpoint,
            budget,
            caches: PerDevice::new(),
        })
    }

    /// The weights' names, in sorted order.
    fn keys(&self) -> Vec<&str> {
        self.checkpoint.names().collect()
    }

    /// A weight's extents.
    fn shape<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.checkpoint.shape(name).map_err(raise)?)
    }

    /// A weight's element type.
    fn dtype(&self, name: &str) -> PyResult<&'static str> {
        Ok(self.checkpoint.dtype(name).map_err(raise)?.name())
    }

    fn _array(slf: Bound<Self>, site: Py<Site>, name: String) -> PyResult<Array> {
        let is_emulated = site.get().gpu.is_none();
        Weights::with(slf, site, move |params| Array::of(params.tensor(&name)?, is_emulated))
    }

    fn _load(slf: Bound<Self>, site: Py<Site>) -> PyResult<()> {
        Weights::with(slf, site, |params| params.load(|_, _| {}))
    }

    fn _report(slf: Bound<Self>, site: Py<Site>) -> PyResult<Bound<PyDict>> {
        let fields = PyDict::new(slf.py());
        let report = Weights::with(slf, site, |params| Ok(params.report()))?;
        fields.set_item("direct_bytes", report.direct_bytes)?;
        fields.set_item("staged_bytes", report.staged_bytes)?;
        fields.set_item("staged_because", report.staged_because)?;
        fields.set_item("pending_bytes", report.pending_bytes)?;
        fields.set_item("resident_bytes", report.resident_bytes)?;
        fields.set_item("peak_resident_bytes", report.peak_resident_bytes)?;
        Ok(fields)
    }
}
