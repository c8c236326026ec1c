//! Variables. Each holds one number or tile at a time; [loops](super::loops) and [branches](super::branch) carry what
//! they change.

use std::marker::PhantomData;
use std::ops::Deref;

use wavetile_ir::builder as inner;

use super::{Array, Builder, Merge, State, Term, Value};

/// A number or a tile that may change in a run-time loop or under a run-time condition. Its type is one that holds all
/// its values.
///
/// ```
/// # use wavetile::{Compiler, DType};
/// # Compiler::new().target("gfx942")?.build("f", |f| {
/// # let (x, y) = (f.tensor("x", DType::F32, [5]), f.output("y", DType::F32, [1]));
/// # f.kernel([1], 64, |[_]| {
/// let sum = f.variable(0.0);
/// f.serial(5, |i| sum.set(sum.get() + x[i]));
/// # y.store([0], sum.get());
/// # })})?;
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Variable<'b, T> {
    pub(super) builder: &'b Builder,
    index: usize,
    identity: usize,
    held: PhantomData<T>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Slot {
    /// Tells it from the variables that have had its place.
    identity: usize,
    pub name: String,
    pub value: inner::Operand,
}

/// A [`Value`] or an [`Array`].
pub trait Held<'b>: Term + Copy {
    #[doc(hidden)]
    fn of(f: &'b Builder, operand: Option<inner::Operand>) -> Self;
}

impl<'b> Held<'b> for Value<'b> {
    fn of(f: &'b Builder, operand: Option<inner::Operand>) -> Value<'b> {
        f.wrap(if let Some(inner::Operand::Number(number)) = operand { number } else { 0.into() })
    }
}

impl<'b> Held<'b> for Array<'b> {
    fn of(f: &'b Builder, operand: Option<inner::Operand>) -> Array<'b> {
        f.handle(operand)
    }
}

impl State {
    /// An operand as a variable holds it.
    fn held(&mut self, operand: inner::Operand, name: &str) -> inner::Result<inner::Operand> {
        match operand {
            inner::Operand::Number(number) => self.inner.settled(number, name).map(Into::into),
            inner::Operand::Tile(tile) => self.inner.name_tile(tile, name).map(|()| operand),
            inner::Operand::Place(_) => Ok(operand),
        }
    }
}

impl Builder {
    /// A new variable, which lasts to the end of the block.
    #[track_caller]
    pub fn variable<'b, T: Term + Merge<'b>>(&'b self, first: T) -> Variable<'b, T::Merged> {
        self.named_variable("", first)
    }

    #[track_caller]
    pub(super) fn named_variable<T>(&self, name: &str, first: impl Term) -> Variable<'_, T> {
        let first = self.term(first);
        let made = self.step(|state| {
            let (value, identity) = (state.held(first, name)?, state.arrays.len());
            state.arrays.push(value.clone());
            state.variables.push(Slot { identity, name: name.to_owned(), value });
            Ok((state.variables.len() - 1, identity))
        });
        let (index, identity) = made.unwrap_or_default();
        Variable { builder: self, index, identity, held: PhantomData }
    }
}

impl<'b, T: Held<'b>> Variable<'b, T> {
    fn check(&self, state: &State) -> inner::Result<()> {
        match state.variables.get(self.index) {
            Some(slot) if slot.identity == self.identity => Ok(()),
            _ => Err(state.inner.error("this uses a variable after the end of the block that made it")),
        }
    }

    /// What it holds here.
    #[track_caller]
    pub fn get(&self) -> T {
        let value =
            self.builder.step(|state| self.check(state).map(|()| state.variables[self.index].value.clone()));
        T::of(self.builder, value)
    }

    /// Gives it another value.
    #[track_caller]
    pub fn set<U: Term + Merge<'b, Merged = T>>(&self, value: U) {
        let value = self.builder.term(value);
        self.builder.step(|state| {
            self.check(state)?;
            let name = state.variables[self.index].name.clone();
            if value == state.variables[self.index].value {
                return Ok(());
            }
            if let Some(reason) = state.blocks.iter().find_map(|block| block.sealing(self.index)) {
                let name = if name.is_empty() { "a variable".to_owned() } else { format!("`{name}`") };
                return Err(state
                    .inner
                    .error(format!("{name} is from outside {reason}, and cannot be changed in it"))
                    .help("reduce a tile, accumulate into `f.reducer`, or loop with `f.serial`"));
            }
            state.variables[self.index].value = state.held(value, &name)?;
            Ok(())
        });
    }
}

impl<'b> std::fmt::Display for Variable<'b, Value<'b>> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().fmt(f)
    }
}

/// `*variable` is what it holds here.
impl<'b, T: Held<'b>> Deref for Variable<'b, T> {
    type Target = T;

    #[track_caller]
    fn deref(&self) -> &T {
        self.builder.arena.alloc(self.get())
    }
}
