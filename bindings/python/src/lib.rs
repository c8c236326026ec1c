//! `wavetile._native`, the compiled part of the Python package. `wavetile/_native.pyi` describes it.
//!
//! A call that has been seen before never leaves this crate. Any other goes to the package's Python, which
//! prepares an [`Entry`](dispatch::Entry) for it.

mod allocator;
mod arguments;
mod array;
mod autograd;
mod compile;
mod dispatch;
mod dlpack;
mod launch;
mod mirror;
mod site;
mod view;
mod weights;
mod work;

use pyo3::prelude::*;
use wavetile::{DType, Error, ErrorKind};

/// The package's own exception for an error.
#[cold]
fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.kind()), error.to_string());
        let made = py.import("wavetile._errors").and_then(|errors| errors.call_method1("of_kind", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// The exception for an argument that cannot be taken.
#[cold]
fn refusal(message: impl Into<String>) -> PyErr {
    raise(wavetile_runtime::internal::error(ErrorKind::Argument, message))
}

fn dtype_named(name: &str) -> PyResult<DType> {
    wavetile::internal::dtype_named(name).ok_or_else(|| refusal(format!("unknown element type `{name}`")))
}

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;
    use wavetile::internal;

    #[pymodule_export]
    use crate::{
        array::Array,
        compile::{Compilable, Transcript, Translation, default_records, merge_records},
        dispatch::{Dispatcher, Entry, is_same},
        launch::Launch,
        site::Site,
        view::{Packed, describe},
        weights::Weights,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::work::watch_process(module.py())
    }

    #[pyfunction]
    fn command_line(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| internal::command_line(arguments))
    }

    /// Raises `DeviceError` if an `assert` has failed on a GPU. It does not wait, so wait through the framework first.
    #[pyfunction]
    fn check_assertions(py: Python) -> PyResult<()> {
        py.detach(wavetile_runtime::internal::check_assertions).map_err(crate::raise)
    }

    #[pyfunction]
    fn language_names() -> Vec<&'static str> {
        internal::language_names()
    }

    #[pyfunction]
    fn refused_names() -> Vec<&'static str> {
        internal::refused_names().collect()
    }

    #[pyfunction]
    fn target_facts(name: &str) -> PyResult<(&'static str, u32, u32, u32)> {
        internal::target_facts(name).map_err(crate::raise)
    }

    #[pyfunction]
    fn library_functions() -> Vec<&'static str> {
        internal::library_functions().collect()
    }

    #[pyfunction]
    fn library_text(path: &str) -> Option<String> {
        internal::library_script(path).map(|file| file.text)
    }

    #[pyfunction]
    fn element_type(name: &str) -> Option<(&'static str, u32, u32)> {
        let (dtype, lanes) =
            internal::dtype_named(name).map(|it| (it, 1)).or_else(|| internal::vector_named(name))?;
        Some((dtype.name(), dtype.bits(), lanes))
    }
}
