//! Calls of vendors' instructions, checked against their rows.

use super::arithmetic::promote;
use super::array::Backing;
use super::{Builder, Place, Result, Value};
use crate::bind::Number;
use crate::intrinsic::{Invocation, Kind, Operand, Passing, Registers, Row};
use crate::visit::Effect;
use crate::{Axis, Binary, DType, ExprId, Layout, Op, Space};

/// What a caller gives for one of a row's parameters.
#[derive(Clone, Debug)]
pub enum Given {
    /// One number, or several.
    Values(Vec<Value>),
    /// An element, or for several numbers a thread's own array or a slice of one.
    Place(Place),
}

impl Builder {
    /// Calls the instruction that a script knows as `name`, with something for each of its
    /// [parameters](Row::parameters), and gives every number of its results.
    pub fn invoke(&mut self, name: &str, row: &Row, given: &[Given]) -> Result<Vec<Value>> {
        self.need_kernel(&format!("`{name}`"))?;
        if row.kind != Kind::Pure && self.in_parallel() {
            return Err(self
                .error(format!(
                    "`{name}` cannot be inside `T.Parallel`, whose iterations belong to no one lane"
                ))
                .help("call it outside, where each thread runs each statement"));
        }
        let usage = format!("it is called as `{}`", row.signature());
        let count = row.parameters().count();
        if given.len() != count {
            let message = format!("`{name}` takes {count} arguments, and is given {}", given.len());
            return Err(self.error(message).help(usage));
        }
        let (mut arguments, mut passing, mut given) = (Vec::new(), Vec::new(), given.iter());
        for (parameter, operand) in &row.operands {
            let mut next = || given.next().expect("they were counted");
            let passed = match *operand {
                Operand::Fixed(dtype, value) => {
                    Ok((vec![self.exprs.int(dtype, value)], Passing::Registers(dtype.into())))
                }
                Operand::Immediate(dtype, ref range) => self.immediate(next(), dtype, range),
                Operand::Registers(registers) => self.numbers(next(), registers),
                Operand::Address(space, effect) => self.address(next(), space, effect),
            };
            let (ids, how) = passed.map_err(|mut error| {
                error.message = format!("argument `{parameter}` of `{name}`: {}", error.message);
                if error.help.is_none() { error.help(&usage) } else { error }
            })?;
            arguments.extend(ids);
            passing.push(how);
        }
        let dtypes = row.results.iter().flat_map(|result| (0..result.count).map(|_| result.dtype));
        let (results, values): (Vec<_>, Vec<_>) = dtypes.map(|dtype| self.define("", dtype)).unzip();
        self.kernel.private.extend(&results);
        let (name, intrinsic, returning) = (name.to_owned(), row.intrinsic.clone(), row.results.clone());
        self.emit(Op::Invoke(Invocation {
            name,
            kind: row.kind,
            intrinsic,
            arguments,
            passing,
            results,
            returning,
        }))?;
        Ok(values.into_iter().map(Value::of).collect())
    }

    fn immediate(
        &mut self,
        given: &Given,
        dtype: DType,
        range: &std::ops::RangeInclusive<i64>,
    ) -> Result<(Vec<ExprId>, Passing)> {
        let constant = if let Given::Values(values) = given
            && let [value] = values[..]
        {
            self.constant(value)
        } else {
            None
        };
        let value = match constant {
            Some(Number::Int(value)) => value,
            Some(Number::Bool(value)) => value.into(),
            _ => return Err(self.error("it must be an integer that is known at compile time")),
        };
        if !i64::try_from(value).is_ok_and(|value| range.contains(&value)) {
            return Err(self.error(format!(
                "it must be from {} to {}, and is {value}",
                range.start(),
                range.end()
            )));
        }
        Ok((vec![self.exprs.int(dtype, value)], Passing::Registers(dtype.into())))
    }

    /// The indices of each of the `count` elements of a place, in row-major order.
    fn elements(&mut self, place: &Place, count: usize) -> Result<Vec<Vec<Value>>> {
        let part = self.part(place)?;
        let found = self.product(&part.extents);
        if self.exprs.as_int(found) != Some(count as i128) {
            let (name, found) = (self.name(place.array), self.text(Value::of(found)));
            return Err(self.error(format!("this is {found} elements of `{name}`, and must be {count}")));
        }
        let element = |place| {
            let flat = self.exprs.i32(place as u32);
            let offsets = self.unflatten(flat, &part.extents);
            let index = |(&start, offset)| Value::of(self.index_op(Binary::Add, start, offset));
            part.start.iter().zip(offsets).map(index).collect()
        };
        Ok((0..count).map(element).collect())
    }

    /// Writes a number to each element of a place, in row-major order.
    pub fn store_each(&mut self, to: &Place, values: &[Value]) -> Result<()> {
        let elements = self.elements(to, values.len())?;
        elements.iter().zip(values).try_for_each(|(indices, &value)| self.store(to.array, indices, value))
    }

    fn numbers(&mut self, given: &Given, registers: Registers) -> Result<(Vec<ExprId>, Passing)> {
        let Registers { dtype, count, .. } = registers;
        let values = match given {
            Given::Values(values) => values.clone(),
            Given::Place(place) => {
                let elements = self.elements(place, count as usize)?;
                elements.iter().map(|indices| self.load(place.array, indices)).collect::<Result<_>>()?
            }
        };
        if values.len() != count as usize {
            return Err(self.error(format!("it needs {count} numbers, and has {}", values.len())));
        }
        let each = |value: Value| {
            let found = self.dtype(value);
            // What a conversion could change must be asked for, but the sign of a word means nothing here.
            let fits = match value.literal() {
                Some(Number::Int(int)) => {
                    dtype.is_float() || (-(1 << (dtype.bits() - 1))..1 << dtype.bits()).contains(&int)
                }
                Some(Number::Float(_)) => dtype.is_float(),
                Some(Number::Bool(_)) => true,
                None if found.is_int() && dtype.is_int() => found.bits() <= dtype.bits(),
                None => {
                    found == dtype
                        || found.is_float() && found.bits() < dtype.bits() && promote(found, dtype) == dtype
                }
            };
            if !fits {
                return Err(self
                    .error(format!("it must be {dtype}, and is {found}"))
                    .help("convert it with `T.cast` or `T.reinterpret`"));
            }
            self.expr_as(value, dtype)
        };
        Ok((values.into_iter().map(each).collect::<Result<_>>()?, Passing::Registers(registers)))
    }

    /// An element's distance from the start of its buffer. A shared tile keeps the layout that this counts on.
    fn address(&mut self, given: &Given, space: Space, effect: Effect) -> Result<(Vec<ExprId>, Passing)> {
        let wanted = if space == Space::Global { "a tensor" } else { "a shared tile" };
        let part = match given {
            Given::Place(place) if self.space(place.array) == space => self.part(place)?,
            _ => return Err(self.error(format!("it must be an element of {wanted}"))),
        };
        let (data, dtype) = (self.data(part.array), self.element_type(part.array));
        if dtype.bits() < 8 || dtype != self.buffers[data.buffer].dtype || data.backing == Backing::Reducer {
            return Err(self.error(format!("the elements of `{}` have no addresses", self.name(part.array))));
        }
        let element = self.access(part.array, part.start, None);
        let (buffer, mut offset) = (element.buffer, self.exprs.int(DType::I64, 0));
        if self.pointers.contains_key(&buffer) {
            offset = element.indices[0];
        } else if space == Space::Global {
            for (index, stride) in element.indices.into_iter().zip(self.stride_exprs(part.array)) {
                let (index, stride) = (self.widen(index), self.widen(stride));
                let step = self.exprs.binary(Binary::Mul, index, stride);
                offset = self.exprs.binary(Binary::Add, offset, step);
            }
        } else {
            let shape = self.buffers[buffer].shape.iter().filter_map(|&extent| self.exprs.as_int(extent));
            let plain =
                Layout::row_major(&shape.map(|extent| extent as u32).collect::<Vec<_>>(), Axis::Address);
            offset = self.buffers[buffer]
                .layout
                .get_or_insert(plain)
                .address_expr(&mut self.exprs, &element.indices);
        }
        Ok((
            vec![self.exprs.binary_int(Binary::Mul, offset, dtype.bits() / 8)],
            Passing::Address(buffer, effect),
        ))
    }
}
