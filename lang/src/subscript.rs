//! `object[index]`: reading and writing the items of sequences, dicts, buffers and checkpoints.

use wavetile_ir::Binary;
use wavetile_ir::builder::{Array, Index, Operand, Result, Subscript};
use wavetile_ir::host::Checkpoint;

use crate::call::Arguments;
use crate::evaluator::{Evaluator, suggest};
use crate::journal::Slot;
use crate::value::{Loop, Value};

impl<'a> Evaluator<'a> {
    pub fn subscript(&mut self, object: Value<'a>, index: Value<'a>) -> Result<Value<'a>> {
        match (object, self.known(index)) {
            (Value::Array(array), _) if let Some(each) = self.index_lanes(array, index)? => {
                let lane = |at| self.subscript(object, at).and_then(|element| self.scalar(element));
                each.into_iter().map(lane).collect::<Result<Vec<_>>>().map(|lanes| self.vector(&lanes))
            }
            (Value::Array(array), _) if self.vector_arrays.contains_key(&array) => {
                let plain =
                    |subscript| if let Subscript::Plain(index) = subscript { Some(index) } else { None };
                let indices: Option<Vec<_>> = self.subscripts(index)?.into_iter().map(plain).collect();
                let indices = indices
                    .ok_or_else(|| self.error("an array of vectors takes only plain indices and slices"))?;
                Ok(Value::Place(array, self.keep(&[&indices[..], &[Index::Range(None, None)]].concat())))
            }
            (Value::Array(_) | Value::Place(..) | Value::Tile(_), _) => {
                let (object, subscripts) = (self.operand(object)?, self.subscripts(index)?);
                let builder = if self.builder.in_kernel() { &mut self.builder } else { self.host()? };
                Ok(match builder.index(&object, &subscripts)? {
                    Operand::Place(place) if self.builder.in_kernel() => {
                        Value::Place(place.array, self.keep(&place.indices))
                    }
                    other => self.value_of(other),
                })
            }
            (Value::Weights, _) => self.weight(self.str(index)?),
            (Value::Dict(_), _) => match self.get_item(object, index)? {
                Some(value) => Ok(value),
                None => {
                    let keys = self
                        .items(object)?
                        .into_iter()
                        .filter_map(|key| self.str(key).ok())
                        .collect::<Vec<_>>();
                    let key = self.repr(index)?;
                    Err(suggest(
                        self.error(format!("there is no key {key}")),
                        self.str(index).unwrap_or(""),
                        keys,
                    ))
                }
            },
            (Value::Builtin(builtin), _) if builtin.is_type() => {
                // `T.Tensor[shape, dtype]` is the call; a shape alone may go without its brackets.
                let positional = match index {
                    Value::Tuple(items)
                        if items.last().is_some_and(|&last| self.as_dtype(last).is_some()) =>
                    {
                        items.to_vec()
                    }
                    _ => vec![index],
                };
                self.call(object, Arguments { positional, named: Vec::new() })
            }
            (Value::Tuple(items), Value::Int(at)) => self.offset(at, items.len()).map(|at| items[at]),
            (Value::List(items), Value::Int(at)) => {
                self.offset(at, items.borrow().len()).map(|at| items.borrow()[at])
            }
            (Value::Loop(Loop::Range(_)), Value::Slice(_)) => {
                Err(self.error("without Python, a range cannot be sliced"))
            }
            (Value::Tuple(_) | Value::List(_) | Value::Str(_) | Value::Loop(Loop::Range(_)), index) => {
                let items = self.items(object)?;
                self.index_sequence(object, &items, index)
            }
            _ => Err(self.expected("something that can be indexed", object)),
        }
    }

    /// If the last of some indices is a vector, the indices for each of its lanes. A negative one counts from the end, as in TileLang.
    fn index_lanes(&mut self, array: Array, index: Value<'a>) -> Result<Option<Vec<Value<'a>>>> {
        let indices =
            if let Value::Tuple(indices) = &index { *indices } else { std::slice::from_ref(&index) };
        let [outer @ .., Value::Vector(lanes)] = indices else { return Ok(None) };
        let extent = self.builder.shape(array).pop().unwrap_or(0.into());
        let each = |&lane| {
            let b = &mut self.builder;
            let (is_negative, wrapped) =
                (b.binary(Binary::Lt, lane, 0.into())?, b.binary(Binary::Add, lane, extent)?);
            let at = b.select(is_negative, wrapped, lane)?;
            Ok(self.tuple(&[outer, &[at.into()]].concat()))
        };
        lanes.iter().map(each).collect::<Result<_>>().map(Some)
    }

    fn index_sequence(
        &mut self,
        object: Value<'a>,
        items: &[Value<'a>],
        index: Value<'a>,
    ) -> Result<Value<'a>> {
        if index.is_run_time() {
            let error = self
                .error(format!("{} can only be indexed at compile time", object.kind()))
                .help("keep its numbers in a `T.alloc_local` array, or loop over it");
            return Err(error);
        }
        let Value::Slice(&[start, stop, step]) = index else {
            return self.int(index).and_then(|at| self.offset(at, items.len())).map(|at| items[at]);
        };
        let (step, length) = (self.int(step.or(Value::Int(1)))?, items.len() as i128);
        let (least, most) = if step < 0 { (-1, length - 1) } else { (0, length) };
        let mut bound = |bound: Value<'a>, default| match bound {
            Value::None => Ok(Value::Int(default)),
            _ => {
                self.int(bound).map(|at| Value::Int(if at < 0 { at + length } else { at }.clamp(least, most)))
            }
        };
        let (first, last) = if step < 0 { (most, least) } else { (least, most) };
        let range = [bound(start, first)?, bound(stop, last)?, Value::Int(step)];
        let (start, count, step) = self.range(&range)?;
        let picked: Vec<Value<'a>> = (0..count).map(|index| items[(start + index * step) as usize]).collect();
        match object {
            Value::Str(_) => {
                self.text(&picked.into_iter().map(|letter| self.str(letter)).collect::<Result<String>>()?)
            }
            _ => Ok(self.sequence_like(object, picked)),
        }
    }

    /// A position in a sequence; a negative one counts from the end.
    pub fn offset(&self, index: i128, length: usize) -> Result<usize> {
        let at = usize::try_from(if index < 0 { index + length as i128 } else { index }).ok();
        at.filter(|&at| at < length)
            .ok_or_else(|| self.error(format!("index {index} is outside a sequence of {length} items")))
    }

    fn subscripts(&mut self, index: Value<'a>) -> Result<Vec<Subscript>> {
        let items = if matches!(index.plain(), Value::Tuple(_) | Value::List(_)) {
            self.items(index.plain())?
        } else {
            vec![index]
        };
        let each = |item| {
            Ok(match item {
                Value::Ellipsis => Subscript::Rest,
                Value::None => Subscript::NewAxis,
                Value::Slice(&[start, stop, step]) => {
                    let mut bound =
                        |bound: Value<'a>| (!bound.is_none()).then(|| self.scalar(bound)).transpose();
                    let (start, stop) = (bound(start)?, bound(stop)?);
                    match self.small(step.or(Value::Int(1)), "a slice's step")? {
                        1 => Subscript::Plain(Index::Range(start, stop)),
                        step => Subscript::Stepped(start, stop, step),
                    }
                }
                _ if self.is_tile(item) => Subscript::Gather(self.operand(item)?),
                _ => Subscript::Plain(Index::At(self.scalar(item)?)),
            })
        };
        items.into_iter().map(each).collect()
    }

    pub fn entries(&mut self, dict: Value<'a>) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        if dict.is_foreign() {
            let flat = self.ask("entries", &[dict]).and_then(|flat| self.items(flat))?;
            return Ok(crate::exchange::pairs(&flat));
        }
        self.entries_for(dict, None)
    }

    /// A dict's entries, for a reader of one key or of all.
    fn entries_for(
        &mut self,
        dict: Value<'a>,
        key: Option<Value<'a>>,
    ) -> Result<Vec<(Value<'a>, Value<'a>)>> {
        let Value::Dict(entries) = dict else { return Err(self.expected("a dict", dict)) };
        self.spend(entries.borrow().len())?;
        self.note_read(dict, key);
        Ok(entries.borrow().to_vec())
    }

    fn check_key(&mut self, key: Value<'a>) -> Result<()> {
        match key {
            Value::Tuple(items) => {
                items.iter().try_for_each(|&item| self.nested(|this| this.check_key(item)))
            }
            Value::List(_) | Value::Dict(_) | Value::View(..) | Value::Slice(_) | Value::Record(_) => {
                Err(self.raising_builtin(
                    self.error(format!("{} cannot be a key", key.kind())),
                    "TypeError",
                    None,
                ))
            }
            Value::Foreign(_) => self.ask("is_hashable", &[key]).map(drop),
            _ => Ok(()),
        }
    }

    /// A dict's value for a key.
    pub fn get_item(&mut self, dict: Value<'a>, key: Value<'a>) -> Result<Option<Value<'a>>> {
        self.check_key(key)?;
        let (keys, values): (Vec<_>, Vec<_>) = self.entries_for(dict, Some(key))?.into_iter().unzip();
        Ok(self.position(&keys, key)?.map(|index| values[index]))
    }

    pub fn set_item(&mut self, object: Value<'a>, index: Value<'a>, value: Value<'a>) -> Result<()> {
        match object {
            Value::Dict(entries) => match self
                .check_key(index)
                .and_then(|()| self.items(object))
                .and_then(|keys| self.position(&keys, index))?
            {
                Some(found) => self.replace_item(Slot::Item(object, found), value),
                None => self.will_resize(object).map(|()| entries.borrow_mut().push((index, value))),
            },
            Value::List(_) | Value::Foreign(_)
                if self.has_python() && (object.is_foreign() || matches!(index, Value::Slice(_))) =>
            {
                self.ask("setitem", &[object, index, value]).map(drop)
            }
            Value::List(items) => {
                let at = self.int(index)?;
                let at = self.offset(at, items.borrow().len());
                let at = at.map_err(|error| self.raising_builtin(error, "IndexError", None))?;
                self.replace_item(Slot::Item(object, at), value)
            }
            Value::Array(array) if !self.builder.in_kernel() => {
                let name = self.builder.name(array);
                Err(self
                    .error(format!("`{name}` can only be written inside a kernel"))
                    .help("put this under `with T.Kernel(...):`"))
            }
            Value::Array(array) if let Some(each) = self.index_lanes(array, index)? => {
                let vector =
                    self.make_vector((self.builder.element_type(array), each.len() as u32), &[value])?;
                each.into_iter()
                    .zip(self.lanes(vector)?)
                    .try_for_each(|(at, lane)| self.set_item(object, at, lane.into()))
            }
            Value::Array(_) | Value::Place(..) | Value::Tile(_) => {
                self.subscript(object, index).and_then(|place| self.write(place, value))
            }
            _ => Err(self.raising_builtin(
                self.expected("a buffer, a list or a dict", object),
                "TypeError",
                None,
            )),
        }
    }

    /// Assigns to an item. One that is a variable is written, as a name is.
    fn replace_item(&mut self, slot: Slot<'a>, value: Value<'a>) -> Result<()> {
        match (self.get(slot).map(|old| old.value), value) {
            (
                Some(old @ Value::Variable(_)),
                Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Scalar(_),
            ) => self.write(old, value),
            _ => self.held(value, slot.name()).map(|value| self.bind_slot(slot, value)),
        }
    }

    /// Assigns to a variable, an element or a slice.
    pub fn write(&mut self, target: Value<'a>, value: Value<'a>) -> Result<()> {
        if let Some((array, places)) = self.lane_places(target) {
            let vector =
                self.make_vector((self.builder.element_type(array), places.len() as u32), &[value])?;
            return places
                .iter()
                .zip(self.lanes(vector)?)
                .try_for_each(|(at, lane)| self.builder.store(array, at, lane));
        }
        if matches!(value, Value::Tuple(_) | Value::List(_) | Value::Vector(_)) && self.is_tile(target) {
            let values = if let Value::Vector(lanes) = value { lanes } else { self.scalars(value)? };
            let place = self.place(target)?;
            return self.builder.store_each(&place, values);
        }
        let (to, from) = (self.operand(target)?, self.operand(value)?);
        self.builder.assign(&to, &from)
    }

    pub fn checkpoint(&self) -> Result<&'a Checkpoint> {
        self.request.checkpoint.ok_or_else(|| {
            self.error("this needs the checkpoint's names, shapes and configuration")
                .help("give it with `--params PATH`")
        })
    }

    pub fn weight(&mut self, name: &'a str) -> Result<Value<'a>> {
        let checkpoint = self.checkpoint()?;
        self.host()?.weight(checkpoint, name).map(Value::from)
    }
}
