//! A call's arguments, and a list of words that says all of them that a kernel could be compiled for.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;
use wavetile_ir::bind::Number;

use crate::refusal;
use crate::view::{Described, Kind, Words};
use crate::weights::Weights;

/// The deepest nesting of tuples, lists and dicts in an argument.
const MAX_DEPTH: u32 = 32;

/// The first word of a value that is no tensor.
enum Tag {
    Bool,
    Int,
    Unsigned,
    Float,
    Text,
    Tuple,
    List,
    Dict,
    Fields,
    Weights,
    Object,
    Alias,
}

pub enum Value<'py> {
    /// An index into [`Arguments::tensors`].
    Tensor(usize),
    Number(Number),
    Weights(Bound<'py, Weights>),
    Other,
}

#[derive(Default)]
pub struct Arguments<'py> {
    pub words: Words,
    /// Those in order and then those by name, each with where its words start.
    pub values: SmallVec<[(usize, Value<'py>); 12]>,
    pub tensors: SmallVec<[Described<'py>; 8]>,
    /// Objects that the words name by address, so that whoever keeps the words must keep these.
    pub objects: SmallVec<[Bound<'py, PyAny>; 4]>,
}

/// The fields of a frozen dataclass, which callers often make anew for each call.
fn frozen_fields<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    let (py, class) = (value.py(), value.get_type());
    match class.getattr_opt(pyo3::intern!(py, "__dataclass_params__"))? {
        Some(options) if options.getattr(pyo3::intern!(py, "frozen"))?.is_truthy()? => {
            let names = class.getattr(pyo3::intern!(py, "__dataclass_fields__"))?.try_iter()?;
            names.map(|name| value.getattr_opt(name?.cast_into::<PyString>()?)).collect()
        }
        _ => Ok(None),
    }
}

impl<'py> Arguments<'py> {
    #[inline]
    pub fn take(&mut self, args: &Bound<'py, PyTuple>, kwargs: Option<&Bound<'py, PyDict>>) -> PyResult<()> {
        self.words.push(args.len() as u64);
        for value in args.iter_borrowed() {
            self.push(&value)?;
        }
        for (name, value) in kwargs.into_iter().flatten() {
            self.text(name.cast()?)?;
            self.push(&value)?;
        }
        // A kernel is compiled apart for one tensor as two of its parameters.
        for (place, tensor) in self.tensors.iter().enumerate() {
            if let Some(first) = self.tensors[..place].iter().position(|it| it.address == tensor.address) {
                self.words.extend([Tag::Alias as u64, (first as u64) << 32 | place as u64]);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn push(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let start = self.words.len();
        if let Some(kind) = Kind::known(value) {
            self.values.push((start, Value::Tensor(self.tensors.len())));
            self.tensors.push(Described::read(value, kind, &mut self.words)?);
        } else {
            let described = self.describe(value, 0)?;
            self.values.push((start, described));
        }
        Ok(())
    }

    #[inline]
    fn note(&mut self, tag: Tag, word: u64) {
        self.words.push(tag as u64);
        self.words.push(word);
    }

    #[inline(always)]
    fn number(&mut self, number: Number) -> Value<'py> {
        match number {
            Number::Bool(value) => self.note(Tag::Bool, value.into()),
            Number::Int(value) => {
                self.note(if value > i64::MAX.into() { Tag::Unsigned } else { Tag::Int }, value as u64)
            }
            Number::Float(value) => self.note(Tag::Float, value.to_bits()),
        }
        Value::Number(number)
    }

    #[inline]
    fn text(&mut self, text: &Bound<PyString>) -> PyResult<()> {
        let bytes = text.to_str()?.as_bytes();
        self.note(Tag::Text, bytes.len() as u64);
        for chunk in bytes.chunks(8) {
            self.words.push(chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
        Ok(())
    }

    fn object(&mut self, object: &Bound<'py, PyAny>) -> Value<'py> {
        self.note(Tag::Object, object.as_ptr() as u64);
        self.objects.push(object.clone());
        Value::Other
    }

    fn items(
        &mut self,
        tag: Tag,
        items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        depth: u32,
    ) -> PyResult<Value<'py>> {
        if depth == MAX_DEPTH {
            return Err(refusal(format!("an argument is nested more than {MAX_DEPTH} deep")));
        }
        self.note(tag, items.len() as u64);
        items.into_iter().try_for_each(|item| self.describe(&item, depth + 1).map(drop))?;
        Ok(Value::Other)
    }

    /// The commonest kinds are tried first.
    fn describe(&mut self, value: &Bound<'py, PyAny>, depth: u32) -> PyResult<Value<'py>> {
        if let Ok(flag) = value.cast_exact::<PyBool>() {
            return Ok(self.number(Number::Bool(flag.is_true())));
        }
        if let Ok(float) = value.cast_exact::<PyFloat>() {
            return Ok(self.number(Number::Float(float.value())));
        }
        if value.is_instance_of::<PyInt>() {
            let int =
                value.extract::<i64>().map(i128::from).or_else(|_| value.extract::<u64>().map(i128::from));
            return Ok(if let Ok(int) = int { self.number(Number::Int(int)) } else { self.object(value) });
        }
        if let Ok(text) = value.cast::<PyString>() {
            return self.text(text).map(|()| Value::Other);
        }
        if value.is_none() {
            return Ok(self.object(value));
        }
        if let Some(tensor) = Described::of(value, &mut self.words)? {
            self.tensors.push(tensor);
            return Ok(Value::Tensor(self.tensors.len() - 1));
        }
        if let Ok(tuple) = value.cast::<PyTuple>() {
            // The class is part of the key, since it holds a named tuple's field names.
            self.object(value.get_type().as_any());
            self.items(Tag::Tuple, tuple.iter(), depth)
        } else if let Ok(list) = value.cast::<PyList>() {
            self.items(Tag::List, list.iter(), depth)
        } else if let Ok(dict) = value.cast::<PyDict>() {
            self.items(Tag::Dict, dict.items().iter(), depth)
        } else if let Ok(weights) = value.cast::<Weights>() {
            self.note(Tag::Weights, weights.get().id);
            Ok(Value::Weights(weights.clone()))
        } else if value.get_type().name()? == "method"
            && let Ok(method) = value.getattr(pyo3::intern!(value.py(), "__func__"))
            && let Ok(owner) = value.getattr(pyo3::intern!(value.py(), "__self__"))
        {
            // Python binds a method anew at each access.
            self.object(&method);
            Ok(self.object(&owner))
        } else if let Some(fields) = frozen_fields(value)? {
            self.object(value.get_type().as_any());
            self.items(Tag::Fields, fields.into_iter(), depth)
        } else if depth < MAX_DEPTH
            && value.get_type().hasattr(pyo3::intern!(value.py(), "__array_interface__"))?
        {
            // One of NumPy's scalars.
            self.describe(&value.call_method0("item")?, depth + 1)
        } else {
            Ok(self.object(value))
        }
    }
}
