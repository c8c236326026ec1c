//! What PyTorch must be told of a kernel, since it sees none: which tensors were written, and that the gradient ends
//! there. `wavetile/_autograd.py` does what only a call on tensors that need a gradient does.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use crate::view::View;

/// The parts of PyTorch that every call uses: see `wavetile._autograd.HOOKS`.
#[derive(FromPyObject)]
pub struct Autograd {
    is_grad_enabled: Py<PyAny>,
    increment_version: Py<PyAny>,
    /// The module `torch.autograd.forward_ad`.
    forward_ad: Py<PyAny>,
}

/// Which tensors PyTorch is now taking derivatives through.
#[derive(Clone, Copy)]
pub enum Mode {
    None,
    /// Those that require a gradient.
    Backward,
    /// Any, as far as can be told quickly.
    Forward,
}

impl Mode {
    #[inline]
    pub fn follows(self, tensor: &Bound<PyAny>) -> PyResult<bool> {
        match self {
            Mode::None => Ok(false),
            Mode::Backward => tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy(),
            Mode::Forward => Ok(true),
        }
    }
}

/// Whether a tensor's values are the negatives of those in its memory.
#[inline]
pub fn is_negated(tensor: &Bound<PyAny>) -> PyResult<bool> {
    tensor.call_method0(intern!(tensor.py(), "is_neg"))?.is_truthy()
}

impl Autograd {
    #[inline]
    pub fn mode(&self, py: Python) -> PyResult<Mode> {
        Ok(if self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0 {
            Mode::Forward
        } else if self.is_grad_enabled.bind(py).call0()?.is_truthy()? {
            Mode::Backward
        } else {
            Mode::None
        })
    }

    /// Counts a write in each tensor's version, so that a backward pass which had saved it raises.
    #[inline]
    pub fn mark_written(&self, tensors: Bound<PyTuple>) -> PyResult<()> {
        self.increment_version.bind(tensors.py()).call1((tensors,)).map(drop)
    }
}

/// Tells PyTorch of a call that has been made. Its arguments come with whether they were written.
pub fn record<'a, 'py: 'a>(
    function: (&str, &str),
    arguments: impl Iterator<Item = (&'a View<'py>, bool)> + Clone,
    results: &[Bound<'py, PyAny>],
) -> PyResult<()> {
    let own = arguments.filter(|(view, _)| view.kind.autograd.is_some());
    let Some((first, _)) = own.clone().next() else { return Ok(()) };
    let (py, autograd) = (first.object.py(), first.kind.autograd.as_ref().expect("it was seen"));
    let written: SmallVec<[_; 4]> =
        own.clone().filter(|(_, is_written)| *is_written).map(|(it, _)| &it.object).collect();
    if !written.is_empty() {
        autograd.mark_written(PyTuple::new(py, &written)?)?;
    }
    let (mode, mut followed) = (autograd.mode(py)?, Vec::new());
    for (view, _) in own {
        followed.extend(mode.follows(&view.object)?.then_some(&view.object));
    }
    if !followed.is_empty() {
        let lists = (function, followed, PyList::new(py, written)?, results);
        first.framework().call_method1(intern!(py, "end_gradient"), lists)?;
    }
    Ok(())
}
