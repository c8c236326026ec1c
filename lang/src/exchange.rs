//! Values to and from the [host](crate::host), and the lists and dicts that both sides hold.

use rustc_hash::FxHashMap;
use wavetile_ir::builder::Result;

use crate::evaluator::Evaluator;
use crate::host::{Answer, Handle, Question, Term};
use crate::iterator::{Shown, Source};
use crate::journal::Slot;
use crate::loops::Remedy;
use crate::value::{Foreign, Loop, Value, dtype_named, is_type};

/// What has passed between the evaluator and the host.
#[derive(Clone, Default)]
pub struct Exchange<'a> {
    /// The host's lists, dicts, functions and other objects.
    received: FxHashMap<Handle, Value<'a>>,
    /// The handle of each list, dict, function and element type that has one, by its address.
    handles: FxHashMap<usize, Handle>,
    /// When each object that an effect has made was [born](crate::value::Items::born).
    births: FxHashMap<Handle, u32>,
    pub lent: Vec<Value<'a>>,
    /// Lists and dicts with handles, which have changed since the host was told of them.
    stale: Vec<Value<'a>>,
}

fn address(value: Value) -> Option<usize> {
    match value {
        Value::Function(function) => Some(std::ptr::from_ref(function).addr()),
        Value::Str(text) if dtype_named(text).is_some() => Some(text.as_ptr().addr()),
        _ => value.address(),
    }
}

impl<'a> Exchange<'a> {
    pub fn handle(&self, value: Value) -> Option<Handle> {
        self.handles.get(&address(value)?).copied()
    }

    fn pair(&mut self, handle: Handle, value: Value<'a>) -> Value<'a> {
        self.handles.extend(address(value).map(|address| (address, handle)));
        self.received.insert(handle, value);
        value
    }

    /// Notes that a list or a dict is about to change.
    pub fn touch(&mut self, container: Value<'a>) {
        if self.handle(container).is_some() && self.stale.iter().all(|it| it.address() != container.address())
        {
            self.stale.push(container);
        }
    }
}

impl<'a> Evaluator<'a> {
    /// Puts a question to the host, and takes in the changes that it made. A failure is an error.
    pub fn inquire(&mut self, operation: &str, operands: Vec<Term>) -> Result<std::sync::Arc<Answer>> {
        self.spend(8)?;
        let host = self.request.host.ok_or_else(|| self.error("this needs Python"))?;
        let answer = host.answer(Question(operation.to_owned(), operands)).map_err(|why| self.error(why))?;
        let birth = self.birth();
        self.exchange.births.extend(answer.made.iter().map(|&handle| (handle, birth)));
        answer.changed.iter().try_for_each(|changed| self.take_change(changed))?;
        for object in self.receive_all(&answer.touched)? {
            self.will_resize(object).map_err(|error| self.with_remedy(error, Remedy::None))?;
        }
        let Some(failure) = &answer.failure else { return Ok(answer) };
        let (exception, (message, help)) =
            (self.receive(&answer.value)?, failure.split_once("\nhelp: ").unwrap_or((failure, "")));
        let error = if help.is_empty() { self.error(message) } else { self.error(message).help(help) };
        Err(self.raising(error, exception))
    }

    /// The same about some values. With `may_keep`, the host may hold or change their lists and dicts.
    pub fn ask_about(
        &mut self,
        operation: &str,
        operands: &[Value<'a>],
        may_keep: bool,
    ) -> Result<std::sync::Arc<Answer>> {
        while let Some(stale) = self.exchange.stale.pop() {
            let operands = vec![self.send(stale, true)?, self.copy_of(stale, true)?];
            self.inquire("store", operands)?;
        }
        let operands = self.send_all(operands, may_keep)?;
        self.inquire(operation, operands)
    }

    fn send_all(&mut self, values: &[Value<'a>], may_keep: bool) -> Result<Vec<Term>> {
        values.iter().map(|&value| self.nested(|this| this.send(value, may_keep))).collect()
    }

    /// A list's items, or a dict's keys and values by turns.
    fn contents(&mut self, container: Value<'a>) -> Result<Vec<Value<'a>>> {
        match container {
            Value::Dict(_) => Ok(self.entries(container)?.into_iter().flat_map(<[_; 2]>::from).collect()),
            _ => self.items(container),
        }
    }

    fn copy_of(&mut self, container: Value<'a>, may_keep: bool) -> Result<Term> {
        let contents = self.contents(container).and_then(|contents| self.send_all(&contents, may_keep))?;
        Ok(if let Value::Dict(_) = container {
            Term::Dict(None, contents)
        } else {
            Term::List(None, contents)
        })
    }

    pub fn send(&mut self, value: Value<'a>, may_keep: bool) -> Result<Term> {
        let (value, handle) = (self.known(value), self.exchange.handle(value));
        if let Value::Loop(Loop::Range(bounds)) = value
            && self.is_data(value)
        {
            self.range(bounds)?;
        }
        let three = |terms: Vec<Term>| terms.try_into().expect("there are three");
        Ok(match value {
            Value::None => Term::None,
            Value::Ellipsis => Term::Ellipsis,
            Value::Bool(value) => Term::Bool(value),
            Value::Int(value) => Term::Int(value.to_string()),
            Value::Float(value) => Term::Float(format!("{value:?}")),
            Value::Str(text) if handle.is_some() || is_type(text) => Term::Type(handle, text.to_owned()),
            Value::Str(text) => Term::Str(text.to_owned()),
            Value::Tuple(items) => Term::Tuple(self.send_all(items, may_keep)?),
            Value::Set(items) => Term::Set(self.send_all(items, may_keep)?),
            Value::Slice(parts) => Term::Slice(three(self.send_all(parts, may_keep)?)),
            Value::Loop(Loop::Range(bounds)) if self.is_data(value) => {
                Term::Range(three(self.send_all(bounds, may_keep)?))
            }
            Value::List(_) | Value::Dict(_) | Value::Function(_) if let Some(handle) = handle => {
                Term::Object(handle, String::new(), None)
            }
            Value::List(_) | Value::Dict(_) if may_keep => {
                let copy = self.copy_of(value, true)?;
                if let Term::List(Some(handle), _) | Term::Dict(Some(handle), _) =
                    self.inquire("share", vec![copy])?.value
                {
                    self.exchange.pair(handle, value);
                }
                return self.nested(|this| this.send(value, false));
            }
            Value::List(_) | Value::Dict(_) => self.copy_of(value, false)?,
            Value::View(&dict, shown) => {
                let name = if shown == Shown::Keys {
                    "keys"
                } else if shown == Shown::Values {
                    "values"
                } else {
                    "items"
                };
                let method = self.ask("getattr", &[dict, Value::Str(name)])?;
                return self
                    .call_python(method, Default::default(), false)
                    .and_then(|view| self.send(view, false));
            }
            // The host cannot call back, so it gets the remaining items, and both sides take them from there.
            Value::Iterator(iterator) => {
                let foreign = match iterator.source.get() {
                    Source::Foreign(foreign) => foreign,
                    _ => self.items(value).and_then(|items| self.ask("iter", &[self.tuple(&items)]))?,
                };
                iterator.source.set(Source::Foreign(foreign));
                return self.send(foreign, false);
            }
            Value::Foreign(foreign) => Term::Object(foreign.handle, String::new(), None),
            Value::Path(path) => Term::Path(path.to_owned()),
            Value::Builtin(builtin) if let Some(path) = crate::library::python_path(builtin) => {
                Term::Path(path)
            }
            _ => {
                self.exchange.lent.push(value);
                Term::Lent(self.exchange.lent.len() as u32 - 1, matches!(value, Value::Scalar(_)))
            }
        })
    }

    /// Whether the host can be given the whole of a value.
    pub fn is_data(&mut self, value: Value<'a>) -> bool {
        let all = |this: &mut Self, items: &[Value<'a>]| {
            items.iter().all(|&item| this.nested(|this| Ok(this.is_data(item))).unwrap_or(false))
        };
        match self.known(value) {
            Value::None | Value::Ellipsis | Value::Bool(_) | Value::Int(_) | Value::Float(_) => true,
            Value::Str(_) | Value::Foreign(_) | Value::Path(_) | Value::Builtin(_) | Value::Function(_) => {
                true
            }
            Value::Tuple(items) | Value::Set(items) => all(self, items),
            Value::Slice(parts) | Value::Loop(Loop::Range(parts)) => all(self, parts),
            Value::Iterator(_) => true,
            Value::View(&dict, _) => self.is_data(dict),
            Value::List(_) | Value::Dict(_) => self.contents(value).is_ok_and(|items| all(self, &items)),
            _ => false,
        }
    }

    pub fn receive_all(&mut self, terms: &[Term]) -> Result<Vec<Value<'a>>> {
        terms.iter().map(|term| self.nested(|this| this.receive(term))).collect()
    }

    pub fn receive(&mut self, term: &Term) -> Result<Value<'a>> {
        let handle = match *term {
            Term::Type(handle, _) | Term::List(handle, _) | Term::Dict(handle, _) => handle,
            Term::Function(handle) | Term::Object(handle, ..) => Some(handle),
            _ => None,
        };
        if let Some(&known) = handle.and_then(|handle| self.exchange.received.get(&handle)) {
            return Ok(known);
        }
        let three = |this: &mut Self, terms: &[Term; 3]| -> Result<[Value<'a>; 3]> {
            Ok([this.receive(&terms[0])?, this.receive(&terms[1])?, this.receive(&terms[2])?])
        };
        let born =
            handle.map_or(self.birth(), |handle| self.exchange.births.get(&handle).copied().unwrap_or(0));
        let value = match term {
            Term::None => Value::None,
            Term::Ellipsis => Value::Ellipsis,
            Term::Bool(value) => Value::Bool(*value),
            Term::Int(text) => Value::Int(text.parse().map_err(|_| self.overflow())?),
            Term::Float(text) => Value::Float(self.parse_float(text)?),
            Term::Type(None, name) if let Some(dtype) = dtype_named(name) => dtype.into(),
            Term::Str(text) | Term::Type(_, text) => self.text(text)?,
            Term::Tuple(items) => self.receive_all(items).map(|items| self.tuple(&items))?,
            Term::Set(items) => self.receive_all(items).map(|items| Value::Set(self.keep(&items)))?,
            Term::Slice(parts) => three(self, parts).map(|parts| Value::Slice(self.arena.alloc(parts)))?,
            Term::Range(parts) => {
                three(self, parts).map(|it| Value::Loop(self.arena.alloc(Loop::Range(it))))?
            }
            Term::List(_, items) => {
                self.receive_all(items).map(|items| Value::List(self.container(born, items)))?
            }
            Term::Dict(_, items) => {
                self.receive_all(items).map(|items| Value::Dict(self.container(born, pairs(&items))))?
            }
            Term::Path(path) => self.imported(Value::Path(self.arena.alloc_str(path)))?,
            Term::Function(handle) => self.hosted_function(*handle)?,
            Term::Object(handle, name, plain) => {
                let plain =
                    plain.as_deref().map(|plain| self.nested(|this| this.receive(plain))).transpose()?;
                let name = self.arena.alloc_str(name);
                Value::Foreign(self.arena.alloc(Foreign { handle: *handle, name, plain, born }))
            }
            Term::Lent(number, _) => *self.exchange.lent.get(*number as usize).ok_or_else(|| {
                self.error("Python has kept a value from an earlier evaluation of this function")
            })?,
            Term::Apply(Question(operation, operands)) => self
                .receive_all(operands)
                .and_then(|operands| self.nested(|this| this.apply(operation, &operands)))?,
        };
        Ok(handle.map_or(value, |handle| self.exchange.pair(handle, value)))
    }

    /// Gives a list or a dict the contents that the host has put in it.
    fn take_change(&mut self, changed: &Term) -> Result<()> {
        let (Term::List(Some(handle), items) | Term::Dict(Some(handle), items)) = changed else {
            return Ok(());
        };
        let Some(&container) = self.exchange.received.get(handle) else { return Ok(()) };
        let (old, new) = (self.contents(container)?, self.receive_all(items)?);
        match container {
            Value::List(_) if old.len() == new.len() => {
                for (place, (old, new)) in old.into_iter().zip(new).enumerate() {
                    if !self.is_same(old, new) {
                        self.bind_slot(Slot::Item(container, place), new);
                    }
                }
            }
            Value::List(items) => {
                self.will_resize(container).map(|()| _ = items.borrow_mut().splice(.., new))?
            }
            Value::Dict(entries) => {
                self.will_resize(container).map(|()| _ = entries.borrow_mut().splice(.., pairs(&new)))?
            }
            _ => {}
        }
        self.exchange.stale.retain(|it| it.address() != container.address());
        Ok(())
    }
}

/// Entries, from keys and values by turns.
pub fn pairs<'a>(items: &[Value<'a>]) -> Vec<(Value<'a>, Value<'a>)> {
    items.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect()
}
