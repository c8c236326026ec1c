//! A call of a script's function from one that is being built in Rust.

use wavetile_ir::builder::{Datum, Result};

use crate::call::Arguments;
use crate::evaluator::Evaluator;
use crate::value::Value;

impl<'a> Evaluator<'a> {
    /// Calls a function of the main script here, with arguments in order and by name.
    pub fn call_as_guest(&mut self, name: &str, given: &[(Option<String>, Datum)]) -> Result<Datum> {
        let span = self.builder.span();
        let function = self.named_function(self.arena.alloc_str(name))?;
        let mut arguments = Arguments::default();
        for (name, datum) in given {
            let value = self.received(datum);
            match name {
                Some(name) => arguments.named.push((self.arena.alloc_str(name), value)),
                None => arguments.positional.push(value),
            }
        }
        (self.activation.outermost, self.frame.nesting) = (false, self.builder.nesting());
        self.activation.name = function.name();
        self.builder.at(span);
        let result = self.call(Value::Function(function), arguments)?;
        self.builder.at(span);
        self.returned(result)
    }

    /// Calls one of the caller's closures, which has the builder meanwhile.
    pub fn call_back(&mut self, number: usize, arguments: Arguments<'a>) -> Result<Value<'a>> {
        if let Some((name, _)) = arguments.named.first() {
            return Err(
                self.error(format!("a Rust closure takes its arguments in order, and `{name}` has a name"))
            );
        }
        let closures = self.request.closures.expect("the caller has given a closure");
        let given = arguments.positional.into_iter().map(|value| self.returned(value));
        let given = given.collect::<Result<Vec<_>>>()?;
        let site = self.builder.span();
        // A closure may launch kernels, which a dry run must not.
        let result = closures(number, self.host()?, &given);
        self.builder.at(site);
        result.map(|datum| self.received(&datum))
    }

    fn received(&self, datum: &Datum) -> Value<'a> {
        let all = |items: &[Datum]| Vec::from_iter(items.iter().map(|item| self.received(item)));
        match datum {
            Datum::None => Value::None,
            Datum::Operand(operand) => self.value_of(operand.clone()),
            Datum::Text(text) => Value::Str(self.arena.alloc_str(text)),
            Datum::Pool(pool) => Value::Pool(*pool),
            Datum::Weights => Value::Weights,
            Datum::Tuple(items) => self.tuple(&all(items)),
            Datum::List(items) => self.list(all(items)),
            Datum::Dict(entries) => {
                let entry = |(key, item): &(String, Datum)| {
                    (Value::Str(self.arena.alloc_str(key)), self.received(item))
                };
                self.dict(entries.iter().map(entry).collect())
            }
            Datum::Closure(number) => Value::Closure(*number),
        }
    }

    fn returned(&mut self, value: Value<'a>) -> Result<Datum> {
        let all = |this: &mut Self| -> Result<Vec<Datum>> {
            this.items(value)?.into_iter().map(|item| this.nested(|this| this.returned(item))).collect()
        };
        Ok(match self.read(value)? {
            Value::None => Datum::None,
            Value::Str(text) => Datum::Text(text.to_owned()),
            Value::Pool(pool) => Datum::Pool(pool),
            Value::Weights => Datum::Weights,
            Value::Tuple(_) => Datum::Tuple(all(self)?),
            Value::List(_) => Datum::List(all(self)?),
            Value::Dict(_) => {
                let entries = self.entries(value)?.into_iter();
                let entry =
                    |(key, item)| Ok((self.str(key)?.to_owned(), self.nested(|this| this.returned(item))?));
                Datum::Dict(entries.map(entry).collect::<Result<_>>()?)
            }
            Value::Function(_) | Value::Closure(..) => {
                return Err(self
                    .error("this hands a function to Rust, which cannot call it")
                    .help("call the factory and its kernel from a `@T.program`, and call that"));
            }
            other => Datum::Operand(self.operand(other)?),
        })
    }
}
