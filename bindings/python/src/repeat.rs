//! The quickest way through a call: one that differs from a recent one only in where its tensors lie.
//!
//! All that was worked out for that call is kept, down to the packed arguments. This one reads its tensors'
//! descriptions, compares them, allocates its results and launches.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use crate::autograd::{self, Autograd, Mode};
use crate::dlpack::{Exchange, Location};
use crate::raise;
use crate::view::Kind;

/// A call's arguments as they come: tensors by their raw descriptions, numbers by value, and the rest by identity.
#[derive(Default)]
pub struct Sketch {
    pub words: SmallVec<[u64; 96]>,
    /// One for each argument, of which only a tensor's means anything. Those of the results follow.
    addresses: SmallVec<[u64; 24]>,
    /// Asked at the first of PyTorch's tensors.
    mode: Option<Mode>,
}

impl Sketch {
    /// `None` if a tensor cannot be read, or needs a gradient, which the longer way then sees to.
    pub fn take(&mut self, args: &Bound<PyTuple>, kwargs: Option<&Bound<PyDict>>) -> Option<()> {
        for value in args.iter_borrowed() {
            self.push(&value)?;
        }
        for (name, value) in kwargs.into_iter().flatten() {
            // No class is at an odd address.
            self.words.push(name.as_ptr() as u64 | 1);
            self.push(&value)?;
        }
        Some(())
    }

    #[inline]
    fn push(&mut self, value: &Bound<PyAny>) -> Option<()> {
        let (class, mut address) = (value.get_type_ptr() as u64, 0);
        if let Some(Kind { exchange: Some(exchange), autograd, .. }) = Kind::known(value) {
            if let Some(autograd) = autograd {
                self.mode = self.mode.or_else(|| autograd.mode(value.py()).ok());
                if self.mode?.follows(value).ok()? || autograd::is_negated(value).ok()? {
                    return None;
                }
            }
            let tensor = exchange.describe(value).ok()?;
            let (location, rank) = (tensor.location, tensor.rank as usize);
            let dtype = [tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes as u8, location.kind as u8];
            address = tensor.data as u64 + tensor.byte_offset;
            let place = (rank as u64) << 56 | (address % 16) << 48 | (location.index as u64) << 32;
            self.words.push(class);
            self.words.push(place | u64::from(u32::from_le_bytes(dtype)));
            if rank > 0 && tensor.strides.is_null() {
                return None;
            }
            for axis in 0..rank {
                // SAFETY: both arrays have an entry for each axis.
                let (extent, stride) = unsafe { (*tensor.shape.add(axis), *tensor.strides.add(axis)) };
                self.words.push(extent as u64);
                self.words.push(stride as u64);
            }
        } else {
            self.words.push(class);
            self.words.push(match (value.cast_exact::<PyInt>(), value.cast_exact::<PyFloat>()) {
                (Ok(int), _) => int.extract::<i64>().ok()? as u64,
                (_, Ok(float)) => float.value().to_bits(),
                _ => value.as_ptr() as u64,
            });
        }
        self.addresses.push(address);
        Some(())
    }

    /// The objects that the words name by address, so that whoever keeps the words must keep these.
    pub fn objects<'py>(
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> impl Iterator<Item = Bound<'py, PyAny>> {
        let named = kwargs.into_iter().flatten().flat_map(<[_; 2]>::from);
        args.iter().chain(named).filter(|value| Kind::known(value).is_none())
    }
}

/// What a call does again.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Repeat {
    pub launch: wavetile_runtime::internal::Repeat,
    pub exchange: &'static Exchange,
    pub location: Location,
    /// For each result that is allocated, the function to call and its arguments.
    pub allocations: Vec<(Py<PyAny>, Py<PyTuple>)>,
    /// For each of the plan's tensors, its place among the sketch's addresses.
    pub places: Vec<usize>,
    /// The places among the arguments of PyTorch's tensors that are written, if there are any.
    pub written: Option<(&'static Autograd, Vec<usize>)>,
}

impl Repeat {
    /// `None` if the call must go the longer way after all.
    pub fn run<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        sketch: &mut Sketch,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = args.py();
        let mut results = SmallVec::<[Bound<PyAny>; 4]>::new();
        for (function, arguments) in &self.allocations {
            let result = function.bind(py).call1(arguments.bind(py))?;
            let tensor = self.exchange.describe(&result)?;
            sketch.addresses.push(tensor.data as u64 + tensor.byte_offset);
            results.push(result);
        }
        let mut addresses = SmallVec::<[u64; 16]>::new();
        self.places.iter().for_each(|&place| addresses.push(sketch.addresses[place]));
        // SAFETY: the words say that the tensors are like the first call's. Their framework frees in stream order and
        // keeps its streams, and compiled code is never unloaded.
        let launched = unsafe { self.launch.launch(&addresses, self.exchange.stream(py, self.location)?) };
        let Some(()) = launched.transpose().map_err(raise)? else { return Ok(None) };
        if let Some((autograd, places)) = &self.written {
            let argument = |&place: &usize| match place.checked_sub(args.len()) {
                None => args.get_item(place).ok(),
                Some(later) => kwargs?.iter().nth(later).map(|(_, value)| value),
            };
            autograd.mark_written(PyTuple::new(py, places.iter().map(argument))?)?;
        }
        Ok(Some(match results.len() {
            0 => py.None().into_bound(py),
            1 => results.remove(0),
            _ => PyTuple::new(py, results)?.into_any(),
        }))
    }
}
