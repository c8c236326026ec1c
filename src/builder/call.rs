//! Calls of other functions, in Rust or in a script. A call is built in place.

use std::collections::BTreeMap;

use wavetile_ir::builder::{self as inner, Builder as Inner, Datum};
use wavetile_ir::spelling::misspelt;

use super::variable::Held;
use super::{Array, Builder, Fault, Operand, Pool, State, Value};
use crate::source::Function;
use crate::{AsSource, DType, Source};

/// The deepest chain of calls.
const MAX_CALLS: usize = 100;

/// A function that is being written, and what its caller gave it.
#[derive(Default)]
pub(super) struct Frame {
    pub name: String,
    pub results: Vec<inner::Array>,
    /// Its compile-time parameters as its first configuration has them.
    pub defaults: BTreeMap<String, String>,
    in_order: Vec<Datum>,
    /// How many run-time parameters it has declared.
    declared: usize,
    /// Each with whether it has been asked for.
    named: BTreeMap<String, (Datum, bool)>,
    tensors: Vec<(inner::Array, String)>,
}

impl Frame {
    pub fn outermost(name: &str) -> Frame {
        Frame { name: name.to_owned(), ..Frame::default() }
    }

    pub fn take_named(&mut self, name: &str) -> Option<Datum> {
        let (datum, is_taken) = self.named.get_mut(name)?;
        *is_taken = true;
        Some(datum.clone())
    }

    pub fn peek(&self, name: &str, position: usize) -> Option<Datum> {
        self.in_order.get(position).or(self.named.get(name).map(|(datum, _)| datum)).cloned()
    }
}

impl State {
    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the function itself has one")
    }

    /// The caller's argument for the next run-time parameter. The outermost function has no caller.
    pub fn next_argument(&mut self, name: &str) -> inner::Result<Option<Datum>> {
        if self.frames.len() == 1 {
            return Ok(None);
        }
        let frame = self.frame();
        frame.declared += 1;
        let given = frame.in_order.get(frame.declared - 1).cloned().or_else(|| frame.take_named(name));
        let message = format!("`{}` needs the argument `{name}`", frame.name);
        given.map(Some).ok_or_else(|| self.inner.error(message))
    }

    /// Notes a tensor that a call was given, which it may have been given for another parameter too.
    pub fn receive(&mut self, tensor: inner::Array, name: &str) {
        if let Some((_, first)) = self.frame().tensors.iter().find(|(known, _)| *known == tensor).cloned() {
            self.inner.alias(tensor, [&first, name]);
        }
        self.frame().tensors.push((tensor, name.to_owned()));
    }

    /// Ends a call of a Rust function, and gives its results.
    fn end_call(&mut self, frame: Frame) -> inner::Result<Datum> {
        self.inner.end_call();
        let (title, given) = (&frame.name, frame.in_order.len());
        if given > frame.declared {
            return Err(self
                .inner
                .error(format!("`{title}` takes {} arguments, and is given {given}", frame.declared)));
        }
        if let Some((name, _)) = frame.named.iter().find(|(_, (_, is_taken))| !is_taken) {
            let error =
                self.inner.error(format!("`{title}` has no parameter `{name}`, or is given it twice"));
            let known = misspelt(name, frame.defaults.keys().map(String::as_str));
            return Err(known
                .into_iter()
                .fold(error, |error, known| error.help(format!("did you mean `{known}`?"))));
        }
        Ok(Datum::Tuple(frame.results.into_iter().map(|tensor| Datum::Operand(tensor.into())).collect()))
    }
}

/// What a [`Call`] takes: a number, an array, a text, a type, a pool, what another call has returned, or an `Option`, an
/// array, a slice or a tuple of those.
pub trait Argument: sealed::Argument {}

mod sealed {
    pub trait Argument {
        #[track_caller]
        fn datum(&self, f: &super::Builder) -> super::Datum;
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty, |$this:ident, $f:ident| $datum:expr;)*) => {$(
        impl<$($generics)*> Argument for $type {}

        impl<$($generics)*> sealed::Argument for $type {
            #[allow(unused_variables)]
            fn datum(&self, $f: &Builder) -> Datum {
                let $this = self;
                $datum
            }
        }
    )*};
}

arguments! {
    [T: Operand] T, |number, f| {
        let number = number.size(f);
        Datum::Operand(f.value(|inner| Ok(inner.settle(number))).inner.into())
    };
    [] Array<'_>, |array, f| Datum::Operand(f.term(array));
    [] &str, |text, f| Datum::Text(text.to_string());
    [] String, |text, f| Datum::Text(text.clone());
    [] DType, |dtype, f| Datum::Text(dtype.name().to_owned());
    [] Pool<'_>, |pool, f| {
        f.admit(pool.builder);
        pool.inner.map_or(Datum::None, Datum::Pool)
    };
    [] &Returned<'_>, |returned, f| {
        f.admit(returned.builder);
        returned.datum.clone()
    };
    [T: Argument] Option<T>, |option, f| option.as_ref().map_or(Datum::None, |inner| inner.datum(f));
    [T: Argument, const N: usize] [T; N], |items, f| Datum::Tuple(items.iter().map(|item| item.datum(f)).collect());
    [T: Argument] &[T], |items, f| Datum::Tuple(items.iter().map(|item| item.datum(f)).collect());
    [T: Argument] Vec<T>, |items, f| Datum::Tuple(items.iter().map(|item| item.datum(f)).collect());
}

macro_rules! tuple {
    ($($type:ident $field:tt)*) => {
        arguments! {
            [$($type: Argument),*] ($($type,)*), |items, f| Datum::Tuple(vec![$(items.$field.datum(f)),*]);
        }
    };
}

super::list::for_tuples!(tuple);

/// A call whose arguments are being given. [`Builder::function`] starts one. Its closures borrow for `'c`.
#[must_use = "`call` makes the call"]
pub struct Call<'b, 'c> {
    pub(super) builder: &'b Builder,
    source: Source,
    function: String,
    pub(super) arguments: Vec<(Option<String>, Datum)>,
    pub(super) closures: Vec<Box<super::closure::Callback<'c>>>,
}

impl Builder {
    /// Starts a call of a function of a script, of the [library](crate::Script::library), or in Rust. Outside a kernel, it
    /// may launch kernels. Inside one, it is a script's macro or plain function.
    ///
    /// ```
    /// use wavetile::{Compiler, DType, Script};
    ///
    /// Compiler::new().target("amd/mi300x")?.build("normalized", |f| {
    ///     let x = f.tensor("x", DType::F32, (f.size("rows"), 256));
    ///     f.returns(f.function(&Script::library(), "softmax").arg(x).call().array());
    /// })?;
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    pub fn function<'c>(&self, source: &impl AsSource, name: &str) -> Call<'_, 'c> {
        Call {
            builder: self,
            source: source.as_source().clone(),
            function: name.to_owned(),
            arguments: Vec::new(),
            closures: Vec::new(),
        }
    }

    /// Writes a Rust function's body as the function itself.
    pub(crate) fn run(&self, function: &Function) -> crate::Result<()> {
        self.state.borrow_mut().frame().defaults =
            function.configurations().swap_remove(0).into_iter().collect();
        (function.body)(self)
    }
}

impl<'b, 'c> Call<'b, 'c> {
    /// Adds the next argument in order.
    #[track_caller]
    pub fn arg(mut self, value: impl Argument) -> Self {
        self.arguments.push((None, value.datum(self.builder)));
        self
    }

    /// Adds an argument by name. A compile-time parameter of a Rust function is always given so.
    #[track_caller]
    pub fn named(mut self, name: &str, value: impl Argument) -> Self {
        self.arguments.push((Some(name.to_owned()), value.datum(self.builder)));
        self
    }

    /// Adds the checkpoint as the next argument, for a script's `T.Params`.
    #[track_caller]
    pub fn weights(mut self) -> Self {
        self.builder.with_checkpoint(|_, _| Ok(()));
        self.arguments.push((None, Datum::Weights));
        self
    }

    /// Makes the call.
    #[track_caller]
    pub fn call(self) -> Returned<'b> {
        let f = self.builder;
        let datum = match self.source.written(&self.function) {
            Some(function) => self.call_written(function),
            None => self.call_script(),
        };
        Returned { builder: f, datum: datum.unwrap_or(Datum::None) }
    }

    /// The script has the IR's builder meanwhile, and the state is left free for the closures.
    #[track_caller]
    fn call_script(&self) -> Option<Datum> {
        let f = self.builder;
        let mut lent = f.make(|inner| Ok(std::mem::replace(inner, Inner::new(Default::default(), ""))))?;
        let closures: inner::Closures = &|number, lent, given| self.closures[number](lent, given);
        let script = self.source.script(&self.function).map_err(|why| lent.error(why));
        let result = script.and_then(|script| {
            script.call(&f.setting, &mut lent, &self.function, (&self.arguments, closures))
        });
        f.state.borrow_mut().inner = lent;
        f.make(|_| result)
    }

    #[track_caller]
    fn call_written(&self, function: &Function) -> Option<Datum> {
        let (f, mut frame) = (self.builder, Frame::outermost(&self.function));
        for (name, datum) in self.arguments.iter().cloned() {
            match name {
                Some(name) => _ = frame.named.insert(name, (datum, false)),
                None => frame.in_order.push(datum),
            }
        }
        let site = f.step(|state| {
            if state.inner.in_kernel() {
                return Err(state
                    .inner
                    .error(format!("`{}` launches kernels, so it cannot be called inside one", frame.name)));
            }
            if state.frames.len() > MAX_CALLS {
                return Err(state.inner.error(format!("calls are nested more than {MAX_CALLS} deep")));
            }
            state.frames.push(frame);
            state.inner.begin_call(&[]).map(|()| state.inner.span())
        })?;
        f.note_failure(&f.run(function));
        let frame = {
            let state = &mut *f.state.borrow_mut();
            if let Some(Fault::Refused(fault)) = &mut state.fault
                && fault.labels.len() < 4
            {
                fault.labels.push((site, format!("in this call of `{}`", self.function)));
            }
            state.frames.pop().expect("it was pushed")
        };
        f.step(|state| state.end_call(frame))
    }
}

/// What a [`Call`] has returned.
#[derive(Clone)]
pub struct Returned<'b> {
    builder: &'b Builder,
    datum: Datum,
}

impl<'b> Returned<'b> {
    #[track_caller]
    fn operand(&self, what: &str, is_wanted: fn(&inner::Operand) -> bool) -> Option<inner::Operand> {
        let only = if let Datum::Tuple(items) = &self.datum
            && let [only] = &items[..]
        {
            only
        } else {
            &self.datum
        };
        self.builder.make(|inner| match only {
            Datum::Operand(operand) if is_wanted(operand) => Ok(operand.clone()),
            _ => Err(inner.error(format!("this call does not return one {what}"))),
        })
    }

    /// The one tensor or tile that it is.
    #[track_caller]
    pub fn array(&self) -> Array<'b> {
        Held::of(self.builder, self.operand("array", |operand| !matches!(operand, inner::Operand::Number(_))))
    }

    /// The tensors or tiles that it is: none, one, or those of a tuple or a list.
    #[track_caller]
    pub fn arrays(&self) -> Vec<Array<'b>> {
        let count = match &self.datum {
            Datum::None => 0,
            Datum::Tuple(items) | Datum::List(items) => items.len(),
            _ => return vec![self.array()],
        };
        let mut arrays = Vec::new();
        for index in 0..count {
            arrays.push(self.get(index).array());
        }
        arrays
    }

    /// The one number that it is.
    #[track_caller]
    pub fn value(&self) -> Value<'b> {
        Held::of(self.builder, self.operand("number", |operand| matches!(operand, inner::Operand::Number(_))))
    }

    /// The first `N` numbers of a tuple or a list.
    #[track_caller]
    pub fn values<const N: usize>(&self) -> [Value<'b>; N] {
        let mut values = [self.builder.wrap(0.into()); N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.get(index).value();
        }
        values
    }

    /// An item of a tuple or a list.
    #[track_caller]
    pub fn get(&self, index: usize) -> Returned<'b> {
        let found =
            if let Datum::Tuple(items) | Datum::List(items) = &self.datum { items.get(index) } else { None };
        self.part(found, &index)
    }

    /// An item of a dict.
    #[track_caller]
    pub fn field(&self, name: &str) -> Returned<'b> {
        let entries = if let Datum::Dict(entries) = &self.datum { &entries[..] } else { &[] };
        self.part(entries.iter().find(|(key, _)| key == name).map(|(_, item)| item), &name)
    }

    #[track_caller]
    fn part(&self, found: Option<&Datum>, key: &dyn std::fmt::Debug) -> Returned<'b> {
        if found.is_none() {
            self.builder.fail(format_args!("what this call returns has no item {key:?}"));
        }
        Returned { builder: self.builder, datum: found.cloned().unwrap_or(Datum::None) }
    }
}
