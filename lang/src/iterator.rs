//! Python's iterators: lazy, used once, and live over a list or a dict.

use std::cell::Cell;

use ruff_python_ast::{self as ast, Expr, Operator};
use wavetile_ir::builder::Result;

use crate::evaluator::{Evaluator, Frame, Parent};
use crate::library::apply;
use crate::value::{Loop, Value};

/// What a view of a dict shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Keys,
    Values,
    Items,
}

/// Where an iterator's items come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A tuple or a list.
    Sequence(Value<'a>),
    /// A list, and an iterator of places in it.
    Places(Value<'a>, Value<'a>),
    /// A dict, with its length at the start.
    Dict(Value<'a>, Shown, usize),
    /// A start, a length and a step.
    Range(i128, i128, i128),
    /// Iterators, and whether they must end together.
    Zip(&'a [Value<'a>], bool),
    /// A function, and an iterator of tuples of its arguments.
    Map(Value<'a>, Value<'a>),
    Filter(Value<'a>, Value<'a>),
    /// An iterator, a function or `None` for a sum, and the total so far.
    Accumulate(Value<'a>, Value<'a>, Option<Value<'a>>),
    /// A generator expression, with an iterator for each `for` that is under way.
    Generator(Frame<'a>, &'a [ast::Comprehension], &'a [&'a Expr], &'a [Cell<Option<Value<'a>>>]),
    /// One of the host's.
    Foreign(Value<'a>),
    Ended,
}

pub struct Iterator<'a> {
    pub source: Cell<Source<'a>>,
    /// How many items it has given.
    position: Cell<usize>,
    /// As [a list's](crate::value::Items::born).
    pub born: u32,
    /// The dry run that made it, if one did.
    dry_run: u32,
}

fn item_at(sequence: Value, place: usize) -> Option<Value> {
    match sequence {
        Value::List(items) => items.borrow().get(place).copied(),
        Value::Tuple(items) => items.get(place).copied(),
        _ => unreachable!("it is a tuple or a list"),
    }
}

impl<'a> Evaluator<'a> {
    pub fn iterator(&self, source: Source<'a>) -> Value<'a> {
        let (source, position) = (Cell::new(source), Cell::new(0));
        Value::Iterator(self.arena.alloc(Iterator {
            source,
            position,
            born: self.birth(),
            dry_run: self.dry_run,
        }))
    }

    /// `iter(value)`.
    pub fn iterate(&mut self, value: Value<'a>) -> Result<Value<'a>> {
        let source = match value {
            Value::Iterator(_) => return Ok(value),
            Value::Tuple(_) | Value::List(_) => Source::Sequence(value),
            Value::Dict(_) => Source::Dict(value, Shown::Keys, self.entries(value)?.len()),
            Value::View(&dict, shown) => Source::Dict(dict, shown, self.entries(dict)?.len()),
            Value::Loop(Loop::Range(range)) => {
                self.range(range).map(|(start, count, step)| Source::Range(start, count, step))?
            }
            Value::Foreign(_)
                if self.ask("is_iterator", &[value]).and_then(|is_one| self.truth(is_one))? =>
            {
                Source::Foreign(value)
            }
            _ => self.items(value).map(|items| Source::Sequence(self.tuple(&items)))?,
        };
        Ok(self.iterator(source))
    }

    /// A generator expression that gives the values of `exprs`, as a tuple if there are several.
    pub fn generator(&mut self, clauses: &'a [ast::Comprehension], exprs: &[&'a Expr]) -> Result<Value<'a>> {
        let first = self.eval(&clauses[0].iter).and_then(|first| self.iterate(first))?;
        let scope = self.new_scope(Parent::Scope(self.frame.scope));
        self.scopes[scope.0].is_comprehension = true;
        let open =
            self.arena.alloc_slice_fill_with(clauses.len(), |depth| Cell::new((depth == 0).then_some(first)));
        Ok(self.iterator(Source::Generator(Frame { scope, ..self.frame }, clauses, self.keep(exprs), open)))
    }

    /// The next item of an iterator.
    pub fn next(&mut self, value: Value<'a>) -> Result<Option<Value<'a>>> {
        let Value::Iterator(iterator) = value else { return Err(self.expected("an iterator", value)) };
        if self.dry_run != 0 && self.dry_run != iterator.dry_run {
            return Err(self.error("a tensor's annotation cannot depend on this iterator"));
        }
        self.will_resize(value)?;
        let item = self.nested(|this| this.advance(iterator))?;
        iterator.position.update(|position| position + 1);
        if item.is_none() {
            iterator.source.set(Source::Ended);
        }
        Ok(item)
    }

    fn advance(&mut self, iterator: &'a Iterator<'a>) -> Result<Option<Value<'a>>> {
        let position = iterator.position.get();
        Ok(match iterator.source.get() {
            Source::Ended => None,
            Source::Sequence(sequence) => item_at(sequence, position),
            Source::Places(list, places) => {
                self.next(places)?.and_then(|at| item_at(list, at.as_int()? as usize))
            }
            Source::Dict(Value::Dict(entries), shown, length) if entries.borrow().len() == length => {
                entries.borrow().get(position).map(|&(key, value)| match shown {
                    Shown::Keys => key,
                    Shown::Values => value,
                    Shown::Items => self.tuple(&[key, value]),
                })
            }
            Source::Dict(..) => {
                let error = self.error("this dict has changed its size while it is iterated over");
                return Err(self.raising_builtin(error, "RuntimeError", None));
            }
            Source::Range(start, count, step) => {
                ((position as i128) < count).then(|| Value::Int(start + position as i128 * step))
            }
            Source::Zip(columns, is_strict) => return self.next_row(columns, is_strict),
            Source::Map(function, rows) => match self.next(rows)? {
                Some(Value::Tuple(row)) => Some(apply(self, function, row)?),
                _ => None,
            },
            Source::Filter(function, items) => loop {
                let Some(item) = self.next(items)? else { break None };
                let test = if function.is_none() { item } else { apply(self, function, &[item])? };
                if self.truth(test)? {
                    break Some(item);
                }
            },
            Source::Accumulate(_, _, Some(first)) if position == 0 => Some(first),
            Source::Accumulate(items, function, total) => {
                let Some(item) = self.next(items)? else { return Ok(None) };
                let total = total.map_or(Ok(item), |total| match function {
                    Value::None => self.any_binary(Operator::Add, total, item),
                    _ => apply(self, function, &[total, item]),
                })?;
                iterator.source.set(Source::Accumulate(items, function, Some(total)));
                Some(total)
            }
            Source::Generator(frame, clauses, exprs, open) => {
                let (outer, span) = (std::mem::replace(&mut self.frame, frame), self.builder.span());
                let item = self.resume(clauses, exprs, open);
                self.frame = outer;
                self.builder.at(span);
                item.inspect_err(|_| iterator.source.set(Source::Ended))?
            }
            Source::Foreign(foreign) => self.ask("next", &[foreign]).and_then(|one| self.items(one))?.pop(),
        })
    }

    fn next_row(&mut self, columns: &[Value<'a>], is_strict: bool) -> Result<Option<Value<'a>>> {
        let mut row = Vec::new();
        for (place, &column) in columns.iter().enumerate() {
            match self.next(column)? {
                Some(item) if row.len() == place => row.push(item),
                None if !is_strict => return Ok(None),
                None if row.is_empty() => {}
                _ => {
                    let error = self.error("these sequences differ in length");
                    return Err(self.raising_builtin(error, "ValueError", None));
                }
            }
        }
        Ok((!row.is_empty()).then(|| self.tuple(&row)))
    }

    fn resume(
        &mut self,
        clauses: &'a [ast::Comprehension],
        exprs: &[&'a Expr],
        open: &[Cell<Option<Value<'a>>>],
    ) -> Result<Option<Value<'a>>> {
        'items: while let Some(depth) = open.iter().rposition(|iterator| iterator.get().is_some()) {
            let Some(item) = self.next(open[depth].get().expect("it is open"))? else {
                open[depth].set(None);
                continue;
            };
            self.rebind(&clauses[depth].target, item)?;
            for condition in &clauses[depth].ifs {
                if !self.eval(condition).and_then(|condition| self.truth(condition))? {
                    continue 'items;
                }
            }
            if let Some(inner) = clauses.get(depth + 1) {
                open[depth + 1].set(Some(self.eval(&inner.iter).and_then(|items| self.iterate(items))?));
                continue;
            }
            let values = exprs.iter().map(|expr| self.eval(expr)).collect::<Result<Vec<_>>>()?;
            return Ok(Some(if let [only] = values[..] { only } else { self.tuple(&values) }));
        }
        Ok(None)
    }
}
