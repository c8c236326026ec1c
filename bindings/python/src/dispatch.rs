//! The cache in front of each function: from a call's arguments to the kernel that was compiled for their like.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::arguments::Arguments;
use crate::launch::Launch;
use crate::repeat::{Repeat, Sketch};

/// The most of each that a function keeps. A kernel whose entry goes stays compiled.
const MAX_ENTRIES: usize = 1024;
const MAX_REPEATS: usize = 32;

/// What to do for a call, and what that rests on besides its arguments.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Entry {
    /// A [`Launch`], a [`Repeat`], or else the call's result.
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
            read.bind(py).call0().is_ok_and(|now| same(&now, value.bind(py)))
        };
        self.guards.iter().flatten().all(holds)
    }
}

/// Whether a kernel could not tell two values apart. A mutable one has guards of its own, so only its identity counts.
fn same(a: &Bound<PyAny>, b: &Bound<PyAny>) -> bool {
    if a.is(b) || a.get_type_ptr() != b.get_type_ptr() {
        return a.is(b);
    }
    if let (Ok(a), Ok(b)) = (a.cast::<PyTuple>(), b.cast::<PyTuple>()) {
        return a.len() == b.len() && a.iter_borrowed().zip(b.iter_borrowed()).all(|(a, b)| same(&a, &b));
    }
    if let (Ok(a), Ok(b)) = (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
        return a.value().to_bits() == b.value().to_bits();
    }
    // Each reading of a method makes a new object.
    let has_value =
        a.is_instance_of::<PyInt>() || a.is_instance_of::<PyString>() || a.is_instance_of::<PyBytes>();
    (has_value || a.hasattr(intern!(a.py(), "__self__")).unwrap_or(false)) && a.eq(b).unwrap_or(false)
}

/// An entry, with the calls that it serves.
struct Row {
    /// The least and the greatest that each word of the arguments may be.
    ranges: Box<[[u64; 2]]>,
    entry: Py<Entry>,
    objects: Vec<Py<PyAny>>,
}

impl Row {
    /// It serves exactly these words, which name these objects by their addresses.
    fn new<'py>(words: &[u64], entry: Bound<Entry>, objects: impl Iterator<Item = Bound<'py, PyAny>>) -> Row {
        let ranges = words.iter().map(|&word| [word; 2]).collect();
        Row { ranges, entry: entry.unbind(), objects: objects.map(Bound::unbind).collect() }
    }

    fn serves(&self, words: &[u64]) -> bool {
        self.ranges.len() == words.len()
            && self.ranges.iter().zip(words).all(|([least, most], word)| least <= word && word <= most)
    }
}

/// Rows, with the one that was used last first. No Python runs, and no object is let go, under the lock.
#[derive(Default)]
struct Table(Mutex<Vec<Row>>);

impl Table {
    fn rows(&self) -> MutexGuard<'_, Vec<Row>> {
        self.0.lock().expect("nothing panics under the lock")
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

    /// Adds a row in place of those that served its words. Past `most`, the one that was used longest ago goes.
    fn add(&self, row: Row, words: &[u64], most: usize) {
        let mut rows = self.rows();
        let mut outdated: Vec<Row> = rows.extract_if(.., |row| row.serves(words)).collect();
        rows.insert(0, row);
        outdated.extend((rows.len() > most).then(|| rows.pop()).flatten());
        drop(rows);
    }

    fn clear(&self) {
        let rows = std::mem::take(&mut *self.rows());
        drop(rows);
    }

    fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        let Ok(rows) = self.0.try_lock() else { return Ok(()) };
        let row = |row: &Row| {
            visit.call(&row.entry).and_then(|()| row.objects.iter().try_for_each(|object| visit.call(object)))
        };
        rows.iter().try_for_each(row)
    }
}

/// A callable object. A subclass has `_prepare(args, kwargs)`, which gives the [`Entry`] for a call that none serves.
#[pyclass(frozen, subclass, module = "wavetile._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// By the words of [`Arguments`].
    entries: Table,
    /// By the words of a [`Sketch`]. The action of each is a [`Repeat`].
    repeats: Table,
    /// Hashes of recent sketches that no repeat served. One is made only for a call that has come twice.
    missed: [AtomicU64; MAX_REPEATS],
}

impl Dispatcher {
    fn was_missed(&self, sketch: &Sketch) -> bool {
        let hash = sketch
            .words
            .iter()
            .fold(0u64, |hash, word| (hash.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        self.missed[(hash >> 32) as usize % MAX_REPEATS].swap(hash, Ordering::Relaxed) == hash
    }

    /// A call that is no repeat of a recent one. With a `sketch`, it is kept for one that will be.
    #[inline(never)]
    fn call<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        sketch: Option<&Sketch>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, this, mut arguments) = (slf.py(), slf.get(), Arguments::default());
        let taken = arguments.take(args, kwargs);
        let entry = match taken.as_ref().ok().and_then(|()| this.entries.find(py, &arguments.words)) {
            Some(entry) => entry,
            None => {
                // Python meets any error again, and knows the argument's name. Or the tensors are fake, which is none.
                let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
                let entry =
                    slf.call_method1(intern!(py, "_prepare"), (args, kwargs))?.cast_into::<Entry>()?;
                if taken.is_ok() && entry.get().guards.is_some() {
                    let mut row =
                        Row::new(&arguments.words, entry.clone(), arguments.objects.iter().cloned());
                    if let Ok(launch) = entry.get().action.bind(py).cast_exact::<Launch>() {
                        launch.get().widen(&arguments, &mut row.ranges);
                    }
                    this.entries.add(row, &arguments.words, MAX_ENTRIES);
                }
                entry
            }
        };
        let Entry { action, guards } = entry.get();
        let Ok(launch) = action.bind(py).cast_exact::<Launch>() else { return Ok(action.bind(py).clone()) };
        taken?;
        let (sketch, mut repeat) = (sketch.zip(guards.as_ref()).filter(|_| !arguments.has_mutable), None);
        let result = Launch::run(launch, &mut arguments, sketch.map(|_| &mut repeat))?;
        if let Some(((sketch, guards), repeat)) = sketch.zip(repeat) {
            let guards = guards.iter().map(|(read, value)| (read.clone_ref(py), value.clone_ref(py)));
            let entry = Bound::new(
                py,
                Entry { action: Py::new(py, repeat)?.into_any(), guards: Some(guards.collect()) },
            )?;
            this.repeats.add(
                Row::new(&sketch.words, entry, Sketch::objects(args, kwargs)),
                &sketch.words,
                MAX_REPEATS,
            );
        }
        Ok(result)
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
        let (py, mut sketch) = (slf.py(), Sketch::default());
        if sketch.take(args, kwargs).is_none() {
            return Dispatcher::call(slf, args, kwargs, None);
        }
        let Some(entry) = slf.get().repeats.find(py, &sketch.words) else {
            return Dispatcher::call(slf, args, kwargs, slf.get().was_missed(&sketch).then_some(&sketch));
        };
        let result =
            entry.get().action.bind(py).cast_exact::<Repeat>()?.get().run(args, kwargs, &mut sketch)?;
        result.map_or_else(|| Dispatcher::call(slf, args, kwargs, None), Ok)
    }

    fn _forget(&self) {
        self.entries.clear();
        self.repeats.clear();
    }

    fn __clear__(&self) {
        self._forget();
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.entries.traverse(&visit).and_then(|()| self.repeats.traverse(&visit))
    }
}
