//! Tiles as operands: between the evaluator's values and the builder's tile expressions.

use wavetile_ir::builder::{Array, Formula, Operand, Place, Result};

use crate::evaluator::{Binding, Evaluator};
use crate::value::Value;

impl<'a> Evaluator<'a> {
    /// A number or a tile for the builder. An element is left unread.
    pub fn operand(&mut self, value: Value<'a>) -> Result<Operand> {
        match value {
            Value::Tile(tile) => Ok(tile.into()),
            Value::Array(array) => Ok(array.into()),
            Value::Variable(array) => Ok(Operand::Place(Place::at(array, &[0.into()]))),
            Value::Place(array, indices) => Ok(Operand::Place(Place { array, indices: indices.to_vec() })),
            _ => self.scalar(value).map(Operand::from),
        }
    }

    pub fn value_of(&self, operand: Operand) -> Value<'a> {
        match operand {
            Operand::Number(number) => number.into(),
            Operand::Place(Place { array, indices }) if indices.is_empty() => array.into(),
            Operand::Place(Place { array, indices }) => Value::Place(array, self.keep(&indices)),
            Operand::Tile(tile) => Value::Tile(tile),
        }
    }

    /// Whether a value is an array, a slice or an expression, and not one element.
    pub fn is_tile(&mut self, value: Value<'a>) -> bool {
        match value {
            Value::Array(_) => true,
            _ if self.lane_places(value).is_some() => false,
            Value::Place(..) | Value::Tile(_) => {
                self.operand(value).is_ok_and(|operand| !self.builder.is_number(&operand))
            }
            _ => false,
        }
    }

    /// A formula of numbers or tiles, at run time.
    pub fn formula(&mut self, formula: Formula, values: &[Value<'a>]) -> Result<Value<'a>> {
        if values.iter().any(|value| matches!(value, Value::Vector(_))) {
            return self.lanewise(formula, values);
        }
        let operands = values.iter().map(|&value| self.operand(value)).collect::<Result<Vec<_>>>()?;
        self.builder.compute(formula, &operands).map(|result| self.value_of(result))
    }

    fn buffer(&mut self, value: Value<'a>) -> Result<Operand> {
        match value {
            Value::Array(_) | Value::Variable(_) | Value::Place(..) | Value::Tile(_) => self.operand(value),
            _ => Err(self.expected("a buffer, a slice or an element", value)),
        }
    }

    /// Where a value lies, so that it can be written.
    pub fn place(&mut self, value: Value<'a>) -> Result<Place> {
        self.buffer(value).and_then(|operand| self.builder.place_of(&operand))
    }

    /// A place with a value's elements, to read.
    pub fn source(&mut self, value: Value<'a>) -> Result<Place> {
        self.buffer(value).and_then(|operand| self.builder.readable(&operand))
    }

    /// The two sides of a copy or an atomic.
    pub fn sides(&mut self, from: Value<'a>, to: Value<'a>) -> Result<[Operand; 2]> {
        Ok([self.buffer(from)?, self.buffer(to)?])
    }

    pub fn array(&mut self, value: Value<'a>) -> Result<Array> {
        match value {
            Value::Array(array) => Ok(array),
            Value::Tile(_)
                if let Place { array, indices } = self.place(value)?
                    && indices.is_empty() =>
            {
                Ok(array)
            }
            _ => Err(self.expected("a whole buffer", value)),
        }
    }

    /// The tile that a binding holds, if an expression made it.
    pub fn new_tile_in(&mut self, binding: Binding<'a>) -> Option<Operand> {
        let Value::Tile(tile) = binding.value else { return None };
        (!binding.undecided && self.builder.is_new(tile)).then_some(tile.into())
    }

    /// What a binding holds, if a new tile can take its place in a carrier.
    pub fn operand_in(&mut self, binding: Binding<'a>) -> Option<Operand> {
        match binding.value {
            Value::Array(_) | Value::Place(..) | Value::Tile(_) if self.is_usable(binding) => {
                self.operand(binding.value).ok()
            }
            _ => self.number_in(binding).map(Operand::from),
        }
    }
}
