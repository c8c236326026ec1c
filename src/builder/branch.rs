//! Conditions. After a run-time one, each variable holds what the side that ran left in it, and so does its result.

use wavetile_ir::builder::{self as inner, Builder as Inner, Carrier, Mark};

use super::list::for_tuples;
use super::variable::{Held, Slot};
use super::{Array, Builder, Operand, Outcome, State, Value};
use crate::Result;

/// What the sides of a condition may give: an [`Operand`], an [`Array`], or a tuple of those, which may be empty.
pub trait Merge<'b> {
    /// The same, with a [`Value`] for each number.
    type Merged;

    #[doc(hidden)]
    #[track_caller]
    fn split(self, f: &Builder, parts: &mut Vec<inner::Operand>);

    #[doc(hidden)]
    fn join(f: &'b Builder, parts: &mut dyn Iterator<Item = inner::Operand>) -> Self::Merged;
}

impl<'b, T: Operand> Merge<'b> for T {
    type Merged = Value<'b>;

    fn split(self, f: &Builder, parts: &mut Vec<inner::Operand>) {
        parts.push(f.term(self));
    }

    fn join(f: &'b Builder, parts: &mut dyn Iterator<Item = inner::Operand>) -> Value<'b> {
        Held::of(f, parts.next())
    }
}

impl<'b> Merge<'b> for Array<'b> {
    type Merged = Array<'b>;

    fn split(self, f: &Builder, parts: &mut Vec<inner::Operand>) {
        parts.push(f.term(self));
    }

    fn join(f: &'b Builder, parts: &mut dyn Iterator<Item = inner::Operand>) -> Array<'b> {
        Held::of(f, parts.next())
    }
}

macro_rules! tuple {
    ($($type:ident $field:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit)]
        impl<'b, $($type: Merge<'b>),*> Merge<'b> for ($($type,)*) {
            type Merged = ($($type::Merged,)*);

            fn split(self, f: &Builder, parts: &mut Vec<inner::Operand>) {
                $(self.$field.split(f, parts);)*
            }

            fn join(f: &'b Builder, parts: &mut dyn Iterator<Item = inner::Operand>) -> Self::Merged {
                ($($type::join(f, parts),)*)
            }
        }
    };
}

for_tuples!(tuple);

/// What one side leaves in a variable or gives as a result, in a form that outlives the side.
#[derive(Clone)]
enum Left {
    Operand(inner::Operand),
    Carried(Carrier),
}

impl Left {
    fn of(inner: &mut Inner, operand: inner::Operand, name: &str, mark: &Mark) -> inner::Result<Left> {
        Ok(match operand {
            inner::Operand::Number(number) if !inner.reaches(number, mark) => {
                Left::Carried(inner.carry_out(name, number, mark)?)
            }
            inner::Operand::Number(_) => Left::Operand(operand),
            _ => Left::Operand(inner.stored_tile(&operand)?),
        })
    }

    fn outside(self, inner: &mut Inner) -> inner::Operand {
        match self {
            Left::Operand(operand) => operand,
            Left::Carried(carrier) => inner.get(carrier).into(),
        }
    }
}

impl State {
    /// Ends one side, and gives its variables and then its results, unless it has jumped.
    fn end_side(
        &mut self,
        before: &[Slot],
        results: Vec<inner::Operand>,
        mark: &Mark,
    ) -> inner::Result<Option<Vec<Left>>> {
        let now = std::mem::replace(&mut self.variables, before.to_vec());
        if std::mem::take(&mut self.has_jumped) {
            return Ok(None);
        }
        let mut left = Vec::new();
        for (old, new) in before.iter().zip(now) {
            let is_same = old.value == new.value;
            left.push(if is_same {
                Left::Operand(new.value)
            } else {
                Left::of(&mut self.inner, new.value, &new.name, mark)?
            });
        }
        for result in results {
            left.push(Left::of(&mut self.inner, result, "", mark)?);
        }
        Ok(Some(left))
    }

    /// Ends the condition, sets the variables, and gives the results. None if both sides have jumped.
    fn merge(
        &mut self,
        condition: inner::Value,
        mut sides: [Option<Vec<Left>>; 2],
    ) -> inner::Result<Option<Vec<inner::Operand>>> {
        let name = |index: usize| self.variables.get(index).map_or("", |slot| &slot.name);
        let inner = &mut self.inner;
        if let [Some(first), Some(second)] = &mut sides {
            for (index, pair) in first.iter_mut().zip(second).enumerate() {
                let (Left::Operand(a), Left::Operand(b)) = pair else { continue };
                if a != b && !matches!(a, inner::Operand::Number(_)) {
                    let merged = inner.merge_tiles(name(index), &[a.clone(), b.clone()])?;
                    *a = merged
                        .ok_or_else(|| {
                            inner.error("the tiles that these sides leave must have one constant shape")
                        })?
                        .into();
                    *b = a.clone();
                }
            }
        }
        inner.end()?;
        let outside =
            |side: Option<Vec<Left>>| Some(Vec::from_iter(side?.into_iter().map(|left| left.outside(inner))));
        let mut values = match sides.map(outside) {
            [None, None] => return Ok(None),
            [Some(only), None] | [None, Some(only)] => only,
            [Some(first), Some(second)] => {
                let choose = |(index, pair)| match pair {
                    (inner::Operand::Number(a), inner::Operand::Number(b)) if a != b => {
                        let chosen = inner.select(condition, a, b)?;
                        inner.settled(chosen, name(index)).map(Into::into)
                    }
                    (same, _) => Ok(same),
                };
                first.into_iter().zip(second).enumerate().map(choose).collect::<inner::Result<_>>()?
            }
        };
        let results = values.split_off(self.variables.len());
        self.variables.iter_mut().zip(values).for_each(|(slot, value)| slot.value = value);
        Ok(Some(results))
    }
}

impl<'b> Value<'b> {
    /// `self && other()`. In a kernel, the second is computed only where it is needed.
    #[track_caller]
    pub fn and<T: Operand>(self, other: impl Fn() -> T) -> Value<'b> {
        self.unless_settled(false, other)
    }

    /// `self || other()`, likewise.
    #[track_caller]
    pub fn or<T: Operand>(self, other: impl Fn() -> T) -> Value<'b> {
        self.unless_settled(true, other)
    }

    #[track_caller]
    fn unless_settled<T: Operand>(self, settling: bool, other: impl Fn() -> T) -> Value<'b> {
        let (f, truth) = (self.builder, self.cast(crate::DType::Bool));
        let (is_needed, in_kernel) =
            (if settling { !truth } else { truth }, f.state.borrow().inner.in_kernel());
        if in_kernel {
            f.make(|inner| inner.begin_choice(is_needed.inner));
        }
        let other = f.sealed("this operand of `&&` or `||`", || f.constant(other())).cast(crate::DType::Bool);
        f.value(|inner| match in_kernel {
            true => inner.otherwise().and_then(|()| inner.end_choice(other.inner, settling.into())),
            false => inner.select(is_needed.inner, other.inner, settling.into()),
        })
    }
}

impl Builder {
    /// Statements that run only where `condition` is true. If that is known now, `body` is called only then.
    #[track_caller]
    pub fn when<R: Outcome>(&self, condition: impl Operand, body: impl Fn() -> R) -> R {
        R::from_result(self.branch(condition, || body().into_result(), || Ok(())))
    }

    /// `if condition { first } else { second }`, which gives what the side that ran does.
    #[track_caller]
    pub fn either<'b, A: Merge<'b>, B: Merge<'b, Merged = A::Merged>>(
        &'b self,
        condition: impl Operand,
        first: impl Fn() -> A,
        second: impl Fn() -> B,
    ) -> A::Merged {
        let merged = self.branch(condition, || Ok(first()), || Ok(second()));
        merged.unwrap_or_else(|_| A::join(self, &mut std::iter::empty()))
    }

    /// The same, for sides that may fail or jump.
    #[track_caller]
    pub(super) fn branch<'b, A: Merge<'b>, B: Merge<'b, Merged = A::Merged>>(
        &'b self,
        condition: impl Operand,
        first: impl Fn() -> Result<A>,
        second: impl Fn() -> Result<B>,
    ) -> Result<A::Merged> {
        let condition = self.constant(condition).cast(crate::DType::Bool);
        let mut results = Vec::new();
        match condition.known() {
            _ if self.has_failed() => {}
            Some(0) => second()?.split(self, &mut results),
            Some(_) => first()?.split(self, &mut results),
            None => {
                let had_jumped = std::mem::take(&mut self.state.borrow_mut().has_jumped);
                let (before, mark) =
                    (self.state.borrow().variables.clone(), self.state.borrow().inner.mark());
                self.make(|inner| inner.begin_if(condition.inner));
                let taken = self.side(first, &before, &mark)?;
                self.make(Inner::otherwise);
                let other = self.side(second, &before, &mark)?;
                let merged = self.step(|state| state.merge(condition.inner, [taken, other]));
                self.state.borrow_mut().has_jumped = had_jumped || merged == Some(None);
                results = merged.unwrap_or(Some(Vec::new())).ok_or_else(super::loops::jumped)?;
            }
        }
        Ok(A::join(self, &mut results.into_iter()))
    }

    #[track_caller]
    fn side<'b, T: Merge<'b>>(
        &self,
        build: impl Fn() -> Result<T>,
        before: &[Slot],
        mark: &Mark,
    ) -> Result<Option<Vec<Left>>> {
        let (result, mut results) = (build(), Vec::new());
        self.note_failure(&result);
        match result {
            Ok(value) => value.split(self, &mut results),
            Err(error) if self.has_failed() => return Err(error),
            Err(_) => {}
        }
        Ok(self.step(|state| state.end_side(before, results, mark)).flatten())
    }
}
