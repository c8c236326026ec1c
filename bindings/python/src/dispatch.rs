//! The cache in front of each function: from a call's arguments to the kernel that was compiled for their like.

use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::{
    PyBytes, PyCFunction, PyDict, PyFloat, PyFrozenSet, PyInt, PyRange, PySlice, PyString, PyTuple,
};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::arguments::Arguments;
use crate::launch::Launch;

/// The most entries that a function keeps. A kernel whose entry goes stays compiled.
const MAX_ENTRIES: usize = 1024;

/// What to do for a call, and what that rests on besides its arguments.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Entry {
    /// A [`Launch`], or else the call's result.
    action: Py<PyAny>,
    /// Functions that read a captured value, each with what it was. With none, the entry serves only one call.
    guards: Option<Vec<(Py<PyAny>, Py<PyAny>)>>,
}

#[pymethods]
impl Entry {
    #[new]
    fn new(action: Py<PyAny>, guards: Option<Vec<(Py<PyAny>, Py<PyAny>)>>) -> Entry {
        Entry { action, guards }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.action)?;
        self.guards
            .iter()
            .flatten()
            .try_for_each(|(read, value)| visit.call(read).and_then(|()| visit.call(value)))
    }
}

impl Entry {
    fn is_current(&self, py: Python) -> bool {
        let holds = |(read, value): &(Py<PyAny>, Py<PyAny>)| {
            read.bind(py).call0().is_ok_and(|now| is_same(&now, value.bind(py)))
        };
        self.guards.iter().flatten().all(holds)
    }
}

/// Whether a kernel could not tell two values apart. A mutable one has guards of its own, so only its identity counts.
#[pyfunction]
pub fn is_same(a: &Bound<PyAny>, b: &Bound<PyAny>) -> bool {
    if a.is(b) || a.get_type_ptr() != b.get_type_ptr() {
        return a.is(b);
    }
    if let (Ok(a), Ok(b)) = (a.cast::<PyTuple>(), b.cast::<PyTuple>()) {
        return a.len() == b.len() && a.iter_borrowed().zip(b.iter_borrowed()).all(|(a, b)| is_same(&a, &b));
    }
    if let (Ok(a), Ok(b)) = (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
        return a.value().to_bits() == b.value().to_bits();
    }
    // Python makes a new bound method or NumPy scalar at each access, so those are compared by value too.
    let has_value =
        a.is_instance_of::<PyInt>() || a.is_instance_of::<PyString>() || a.is_instance_of::<PyBytes>();
    let has = |name| a.hasattr(name).unwrap_or(false);
    if !has_value && has(intern!(a.py(), "__array_interface__")) && !has(intern!(a.py(), "__len__")) {
        let [a, b] = [a, b].map(|scalar| scalar.call_method0("item"));
        return a.is_ok_and(|a| b.is_ok_and(|b| is_same(&a, &b)));
    }
    let is_value = has_value
        || a.is_instance_of::<PyRange>()
        || a.is_instance_of::<PyFrozenSet>()
        || a.is_instance_of::<PySlice>()
        || a.is_instance_of::<PyCFunction>();
    (is_value || a.get_type().name().is_ok_and(|name| name == "method")) && a.eq(b).unwrap_or(false)
}

/// An entry, with the calls that it serves.
struct Row {
    /// The least that each word of the arguments may be, and how much greater.
    ranges: Box<[[u64; 2]]>,
    entry: Py<Entry>,
    /// What the words name by address.
    objects: Vec<Py<PyAny>>,
}

impl Row {
    fn serves(&self, words: &[u64]) -> bool {
        self.ranges.len() == words.len()
            && self.ranges.iter().zip(words).all(|(&[least, width], word)| word.wrapping_sub(least) <= width)
    }
}

/// A callable object. A subclass has `_prepare(args, kwargs)`, which gives the [`Entry`] for a call that none serves.
#[pyclass(frozen, subclass, module = "wavetile._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// The one that was used last comes first. No Python runs, and no object is let go, under the lock.
    rows: Mutex<Vec<Row>>,
}

impl Dispatcher {
    fn rows(&self) -> MutexGuard<'_, Vec<Row>> {
        self.rows.lock().expect("nothing panics under the lock")
    }

    /// The entry for these words, unless a value that it captured has changed.
    #[inline]
    fn find<'py>(&self, py: Python<'py>, words: &[u64]) -> Option<Bound<'py, Entry>> {
        let mut rows = self.rows();
        let position = rows.iter().position(|row| row.serves(words))?;
        if position > 0 {
            rows[..=position].rotate_right(1);
        }
        let entry = rows[0].entry.bind(py).clone();
        drop(rows);
        entry.get().is_current(py).then_some(entry)
    }

    /// Adds a row in place of those that served these arguments. Past the limit, the one used longest ago goes.
    #[cold]
    fn add(&self, entry: &Bound<Entry>, arguments: &Arguments) {
        let mut row = Row {
            ranges: arguments.words.iter().map(|&word| [word, 0]).collect(),
            entry: entry.clone().unbind(),
            objects: arguments.objects.iter().map(|object| object.clone().unbind()).collect(),
        };
        if let Ok(launch) = entry.get().action.bind(entry.py()).cast_exact::<Launch>() {
            launch.get().widen(arguments, &mut row.ranges);
        }
        let mut rows = self.rows();
        let mut outdated: Vec<Row> = rows.extract_if(.., |row| row.serves(&arguments.words)).collect();
        rows.insert(0, row);
        outdated.extend((rows.len() > MAX_ENTRIES).then(|| rows.pop()).flatten());
        drop(rows);
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyTuple>, _kwargs: Option<&Bound<PyDict>>) -> Dispatcher {
        Dispatcher::default()
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, this) = (slf.py(), slf.get());
        let mut arguments = Arguments::default();
        let taken = arguments.take(args, kwargs);
        let entry = match taken.as_ref().ok().and_then(|()| this.find(py, &arguments.words)) {
            Some(entry) => entry,
            None => {
                // If an argument was refused, Python meets the error again and can name it. Fake tensors are
                // refused here too, but Python takes them.
                let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
                let entry =
                    slf.call_method1(intern!(py, "_prepare"), (args, kwargs))?.cast_into::<Entry>()?;
                if taken.is_ok() && entry.get().guards.is_some() {
                    this.add(&entry, &arguments);
                }
                entry
            }
        };
        let action = entry.get().action.bind(py);
        let Ok(launch) = action.cast_exact::<Launch>() else { return Ok(action.clone()) };
        taken?;
        Launch::run(launch, &mut arguments)
    }

    fn _forget(&self) {
        let rows = std::mem::take(&mut *self.rows());
        drop(rows);
    }

    fn __clear__(&self) {
        self._forget();
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        let Ok(rows) = self.rows.try_lock() else { return Ok(()) };
        let row = |row: &Row| {
            visit.call(&row.entry).and_then(|()| row.objects.iter().try_for_each(|object| visit.call(object)))
        };
        rows.iter().try_for_each(row)
    }
}
