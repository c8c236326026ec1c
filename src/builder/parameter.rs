//! Compile-time parameters: what a definition, a caller or the tuner sets.

use wavetile_ir::builder::{self as inner, Datum};
use wavetile_ir::{DType, Definition};

use super::{Builder, State};
use crate::Constant;

/// A type that a compile-time parameter can have: a number, a `bool`, a `String` or a [`DType`].
pub trait Parameter: Into<Constant> + sealed::Parameter {}

mod sealed {
    pub trait Parameter: Sized {
        /// What a function goes on with once it has failed. It is no zero, since sizes are divided by.
        fn stand_in() -> Self;
        fn parse(text: &str) -> Option<Self>;
    }
}

macro_rules! parameters {
    ($($($type:ty)*: $stand_in:expr, |$text:ident| $parse:expr;)*) => {$($(
        impl Parameter for $type {}

        impl sealed::Parameter for $type {
            fn stand_in() -> $type {
                $stand_in
            }

            fn parse($text: &str) -> Option<$type> {
                $parse
            }
        }
    )*)*};
}

parameters! {
    usize u8 u16 u32 u64 i8 i16 i32 i64: 1, |text| text.parse().ok();
    f32 f64: 1.0, |text| text.parse().ok();
    bool: false, |text| text.to_lowercase().parse().ok();
    String: String::new(), |text| Some(unquoted(text).to_owned());
    DType: DType::F32, |text| DType::from_name(unquoted(text));
}

fn unquoted(text: &str) -> &str {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

impl State {
    /// A parameter's value as a Python literal, if the caller, a definition or the function's first configuration has one.
    fn definition(
        &mut self,
        name: &str,
        definitions: &std::collections::BTreeMap<String, Definition>,
    ) -> inner::Result<Option<String>> {
        let given = if self.frames.len() == 1 {
            self.definable.insert(name.to_owned());
            definitions.get(name).map(Definition::literal)
        } else {
            match self.frame().take_named(name) {
                None => None,
                Some(Datum::Text(text)) => Some(Definition::Str(text).literal()),
                Some(Datum::Operand(inner::Operand::Number(value)))
                    if let Some(number) = self.inner.constant(value) =>
                {
                    Some(number.to_string())
                }
                Some(_) => return Err(self.inner.error(format!("`{name}` must be known at compile time"))),
            }
        };
        Ok(given)
    }
}

impl Builder {
    #[track_caller]
    pub(super) fn parsed<T: Parameter>(&self, name: &str, text: &str) -> Option<T> {
        let value = T::parse(text);
        if value.is_none() {
            let wanted = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
            self.fail(format_args!("`{name}` must be a `{wanted}`, and is {text}"));
        }
        value
    }

    #[track_caller]
    pub(super) fn defined<T: Parameter>(&self, name: &str) -> Option<T> {
        let text = self.step(|state| {
            let given = state.definition(name, &self.setting.definitions)?;
            Ok(given.or_else(|| state.frame().defaults.get(name).cloned()))
        });
        self.parsed(name, &text??)
    }

    /// A compile-time parameter, which [`Compiler::define`](crate::Compiler::define), a [call](Self::function) or
    /// [the tuner](crate::Source::tune) sets.
    #[track_caller]
    pub fn parameter<T: Parameter>(&self, name: &str) -> T {
        let value = self.defined(name);
        if value.is_none() {
            self.make::<()>(|inner| {
                let error = inner.error(format!("`{name}` has no value"));
                Err(error.help(format!("give it one with `Compiler::define(\"{name}\", ...)`")))
            });
        }
        value.unwrap_or_else(T::stand_in)
    }

    /// The same, with a value for when nothing sets it.
    #[track_caller]
    pub fn parameter_or<T: Parameter>(&self, name: &str, default: T) -> T {
        self.defined(name).unwrap_or(default)
    }

    /// A size that is compiled in. Unless it is defined, it is an extent of the tensor that will be passed for a parameter,
    /// which has a name and a position among the function's.
    #[track_caller]
    pub fn const_size(&self, name: &str, (tensor, position): (&str, usize), dim: usize) -> usize {
        let extent = self.step(|state| {
            if state.frames.len() == 1 {
                let Some(known) = self.setting.tensors.iter().find(|known| known.name == tensor) else {
                    return Ok(None);
                };
                let shape = wavetile_ir::bind::tuple(&known.shape);
                let too_few = || {
                    state
                        .inner
                        .error(format!("argument `{tensor}` has shape {shape}, and needs more dimensions"))
                };
                return known.shape.get(dim).map(|&extent| Some(extent.into())).ok_or_else(too_few);
            }
            let Some(Datum::Operand(given)) = state.frame().peek(tensor, position) else { return Ok(None) };
            Ok(state.inner.shape_of(&given)?.get(dim).copied())
        });
        match (self.defined(name), extent.flatten()) {
            (Some(size), _) => size,
            (None, Some(extent)) => {
                self.known::<usize>(extent, &format!("`{name}` is compiled in, so the caller's size"))
            }
            (None, None) => self.parameter(name),
        }
    }
}
