//! What PyTorch must be told of a kernel, since it sees none: which tensors were written, and that the gradient ends
//! there. `wavetile/_autograd.py` does what only a call on tensors that need a gradient does.

use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use crate::view::Described;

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
            Mode::Backward => is_true(tensor.getattr(intern!(tensor.py(), "requires_grad"))?),
            Mode::Forward => Ok(true),
        }
    }
}

#[inline(always)]
fn is_true(value: Bound<PyAny>) -> PyResult<bool> {
    value.cast_exact::<PyBool>().map_or_else(|_| value.is_truthy(), |flag| Ok(flag.is_true()))
}

/// Whether a tensor's values are the negatives of those in its memory. `is_neg` is its class's method, which is looked
/// up only once.
#[inline]
pub fn is_negated(tensor: &Bound<PyAny>, is_neg: &Py<PyAny>) -> PyResult<bool> {
    // SAFETY: both objects are alive, the list ends in null, and the result is a new reference. Under the stable
    // ABI, PyO3's own call would build a tuple.
    is_true(unsafe {
        let answer =
            ffi::PyObject_CallFunctionObjArgs(is_neg.as_ptr(), tensor.as_ptr(), null_mut::<ffi::PyObject>());
        Bound::from_owned_ptr_or_err(tensor.py(), answer)?
    })
}

impl Autograd {
    #[inline]
    pub fn mode(&self, py: Python) -> PyResult<Mode> {
        Ok(if self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0 {
            Mode::Forward
        } else if is_true(self.is_grad_enabled.bind(py).call0()?)? {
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
#[inline]
pub fn record<'a, 'py: 'a>(
    function: (&str, &str),
    arguments: impl Iterator<Item = (&'a Described<'py>, bool)>,
    results: &[Bound<'py, PyAny>],
) -> PyResult<()> {
    let mut first = None;
    let mut written = SmallVec::<[&Bound<PyAny>; 4]>::new();
    let mut followed = Vec::new();
    for (Described { object, kind, .. }, is_written) in arguments {
        let Some(autograd) = &kind.autograd else { continue };
        let (.., mode) = match first {
            Some(known) => known,
            None => *first.insert((object.py(), *kind, autograd, autograd.mode(object.py())?)),
        };
        if is_written {
            written.push(object);
        }
        if mode.follows(object)? {
            followed.push(object);
        }
    }
    let Some((py, kind, autograd, _)) = first else { return Ok(()) };
    if !written.is_empty() {
        autograd.mark_written(PyTuple::new(py, &written[..])?)?;
    }
    if !followed.is_empty() {
        let lists = (function, followed, PyList::new(py, written)?, results);
        kind.framework(py).call_method1(intern!(py, "end_gradient"), lists)?;
    }
    Ok(())
}
