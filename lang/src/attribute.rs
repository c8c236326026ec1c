//! `object.name`.

use wavetile_ir::builder::Result;
use wavetile_ir::{DType, bind};

use crate::evaluator::{Evaluator, suggest};
use crate::library;
use crate::value::{Value, dtype_named};
use crate::vector::vector_named;

impl<'a> Evaluator<'a> {
    pub fn attribute(&mut self, object: Value<'a>, name: &'a str) -> Result<Value<'a>> {
        match object {
            Value::Path(path) => self.path_member(path, name),
            Value::Script(script) => self.script_member(script, name),
            Value::Foreign(_) => self.ask("getattr", &[object, Value::Str(name)]),
            _ => self
                .or_python("getattr", &[object, Value::Str(name)], |this| this.own_attribute(object, name)),
        }
    }

    fn own_attribute(&mut self, object: Value<'a>, name: &'a str) -> Result<Value<'a>> {
        let fields = self.fields(object, name)?;
        if let Some(&(_, value)) = fields.iter().find(|(known, _)| *known == name) {
            return Ok(value);
        }
        let methods = library::methods(object);
        let methods = methods.into_iter().flatten();
        if let Some(method) = methods.clone().find(|method| method.is_called(name)) {
            return Ok(Value::Method(method, self.arena.alloc(object)));
        }
        if let Value::Pending(_) = object {
            return Err(self.expected("", object));
        }
        let known =
            fields.iter().map(|&(name, _)| name).chain(methods.flat_map(|method| method.name.split('|')));
        Err(suggest(self.error(format!("{} has no attribute `{name}`", object.kind())), name, known))
    }

    /// An object's data. What is costly or changes the plan is made only if it is `wanted`.
    fn fields(&mut self, object: Value<'a>, wanted: &str) -> Result<Vec<(&'a str, Value<'a>)>> {
        let typed = |dtype: DType| ("dtype", Value::from(dtype));
        let shaped = |this: &Self, dtype, shape: Vec<_>, strides: Vec<_>| {
            let rank = Value::Int(shape.len() as i128);
            vec![
                typed(dtype),
                ("ndim", rank),
                ("shape", this.tuple_of(shape)),
                ("strides", this.tuple_of(strides)),
            ]
        };
        Ok(match object {
            Value::Record(fields) => fields.to_vec(),
            Value::Scalar(value) => vec![typed(self.builder.dtype(value))],
            Value::Vector(lanes) => {
                vec![("dtype", self.text(&format!("{}x{}", self.builder.dtype(lanes[0]), lanes.len()))?)]
            }
            Value::Array(array) if let Some(&lanes) = self.vector_arrays.get(&array) => {
                let (dtype, shape) = (self.builder.element_type(array), self.builder.shape(array));
                let shape = self.tuple_of(shape[..shape.len() - 1].to_vec());
                vec![("dtype", self.text(&format!("{dtype}x{lanes}"))?), ("shape", shape), ("data", object)]
            }
            Value::Array(_) | Value::Place(..) | Value::Tile(_) => {
                let tile = self.operand(object)?;
                let (dtype, shape) = (self.builder.dtype_of(&tile), self.builder.shape_of(&tile)?);
                let reversed: Vec<usize> = (0..shape.len()).rev().collect();
                let transposed =
                    if wanted == "T" { library::permuted(self, object, &reversed)? } else { object };
                let strides =
                    if let Value::Array(array) = object { Some(self.builder.strides(array)) } else { None };
                let mut fields = shaped(self, dtype, shape, strides.clone().unwrap_or_default());
                fields.retain(|(name, _)| *name != "strides" || strides.is_some());
                fields.extend([("data", object), ("T", transposed)]);
                fields
            }
            Value::TensorType(tensor) => {
                vec![typed(tensor.dtype), ("shape", self.tuple_of(tensor.shape.to_vec()))]
            }
            Value::Pending(name) => match self.request.tensors.iter().find(|tensor| tensor.name == name) {
                Some(tensor) => {
                    if matches!(wanted, "shape" | "strides") && self.activation.probed.is_none() {
                        self.request.has_peeked.set(true);
                    }
                    let strides =
                        tensor.strides.clone().unwrap_or_else(|| bind::contiguous_strides(&tensor.shape));
                    let values = |sizes: &[u64]| sizes.iter().map(|&size| size.into()).collect();
                    shaped(self, tensor.dtype, values(&tensor.shape), values(&strides))
                }
                None => Vec::new(),
            },
            Value::Str(text)
                if let Some((dtype, lanes)) =
                    dtype_named(text).map(|it| (it, 1)).or_else(|| vector_named(text)) =>
            {
                let [bits, bytes, lanes] =
                    [dtype.bits(), (dtype.bits() * lanes).div_ceil(8), lanes].map(|it| Value::Int(it.into()));
                vec![("bits", bits), ("bytes", bytes), ("itemsize", bytes), ("lanes", lanes)]
            }
            Value::Pool(pool) => vec![("offset", Value::Int(self.builder.pool_offset(pool).into()))],
            Value::Function(function) => vec![("__name__", Value::Str(function.name()))],
            Value::Weights => vec![("config", if wanted == "config" { self.config()? } else { Value::None })],
            _ => Vec::new(),
        })
    }
}
