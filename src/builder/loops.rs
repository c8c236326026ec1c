//! Kernels, loops and scopes.
//!
//! A loop's body is built as if no variable changed. If one does, it is built again, with that variable read from a
//! carrier, until the carriers and their types are settled.

use std::ops::Range;
use std::panic::Location;

use wavetile_ir::builder::{self as inner, Builder as Inner, Carrier, Kind, Mark, TileKind};
use wavetile_ir::{Binary, Schedule};
use wavetile_runtime::internal::error;

use super::variable::Slot;
use super::{Builder, List, Operand, Outcome, State, Value};
use crate::{Error, ErrorKind, Result};

/// What a loop counts: up to a number, over a range, or by [`Steps`].
pub trait Bounds: sealed::Bounds {}

mod sealed {
    pub trait Bounds {
        /// The start, the stop and the step.
        #[track_caller]
        fn bounds(&self, f: &super::Builder) -> [super::inner::Value; 3];
    }
}

/// A range whose ends may be of different types, and which may have a step or run backwards.
#[derive(Clone, Copy)]
#[must_use]
pub struct Steps<'b>([Value<'b>; 3]);

impl<'b> Steps<'b> {
    /// Every `step`th of its numbers.
    #[track_caller]
    pub fn step_by(self, step: impl Operand) -> Steps<'b> {
        let [start, stop, own] = self.0;
        Steps([start, stop, own * own.builder.wrap(step.size(own.builder))])
    }

    /// Its numbers in reverse.
    #[track_caller]
    pub fn rev(self) -> Steps<'b> {
        let [start, stop, step] = self.0.map(|bound| match bound.dtype() {
            dtype if dtype.is_signed() => bound,
            _ => bound.cast(crate::DType::I64),
        });
        Steps([start + ((stop - start).ceil_div(step) - 1) * step, start - step, -step])
    }
}

macro_rules! bounds {
    ($([$($generics:tt)*] $type:ty, |$this:ident, $f:ident| $bounds:expr;)*) => {$(
        impl<$($generics)*> Bounds for $type {}

        impl<$($generics)*> sealed::Bounds for $type {
            fn bounds(&self, $f: &Builder) -> [inner::Value; 3] {
                let $this = self;
                $bounds
            }
        }
    )*};
}

bounds! {
    [T: Operand] T, |count, f| [0.into(), count.size(f), 1.into()];
    [T: Operand] Range<T>, |range, f| [range.start.size(f), range.end.size(f), 1.into()];
    [] Steps<'_>, |steps, f| f.list(&steps.0).try_into().expect("there are three");
}

/// What a variable is carried as.
#[derive(Clone, PartialEq)]
enum Carried {
    Number(Kind),
    Tile(TileKind),
}

enum Holder {
    Number(Carrier),
    Tile(inner::Array),
}

/// A block that has begun and not ended.
pub(super) enum Block {
    /// One in which this many variables from outside cannot be changed, and what it is.
    Sealed(usize, &'static str),
    /// A loop that runs now, with how many blocks of the IR are open around it, and whether it has been left.
    Now(usize, bool),
    Built(Box<Building>),
}

/// A run-time loop whose body is being built.
pub(super) struct Building {
    mark: Mark,
    before: Vec<Slot>,
    /// For each of those, its carrier with the kind that that holds, and the kind that it has been seen to need.
    holders: Vec<Option<(Holder, Carried)>>,
    needed: Vec<Option<Carried>>,
}

impl Block {
    /// What the block is, if it keeps a variable from changing.
    pub fn sealing(&self, variable: usize) -> Option<&'static str> {
        if let Block::Sealed(count, what) = *self { (variable < count).then_some(what) } else { None }
    }
}

/// What a closure returns to leave the rest of its body out, after a `break` or a `continue`.
pub(super) fn jumped() -> Error {
    error(ErrorKind::Compile, "a `break` or a `continue` has left its loop")
}

impl Building {
    /// Begins the loop, with a carrier for each variable that needs one, and gives its indices.
    fn begin(
        &mut self,
        State { inner, variables, .. }: &mut State,
        begin: &dyn Fn(&mut Inner) -> inner::Result<Vec<inner::Value>>,
    ) -> inner::Result<Vec<inner::Value>> {
        self.holders.clear();
        for (Slot { name, value, .. }, needed) in self.before.iter().zip(&self.needed) {
            let holder = match needed {
                None => None,
                Some(Carried::Tile(kind)) => {
                    Some(Holder::Tile(inner.tile_carrier(name, kind, Some(value))?))
                }
                &Some(Carried::Number(kind)) => {
                    let first = inner.number(value)?;
                    Some(Holder::Number(inner.carrier(name, kind, first, &self.mark)?))
                }
            };
            self.holders.push(holder.zip(needed.clone()));
        }
        let indices = begin(inner)?;
        self.fetch(inner, variables).map(|()| indices)
    }

    /// Has each variable hold what it did before the loop, or what its carrier does here.
    fn fetch(&self, inner: &mut Inner, variables: &mut Vec<Slot>) -> inner::Result<()> {
        variables.clone_from(&self.before);
        for (slot, holder) in variables.iter_mut().zip(&self.holders) {
            match *holder {
                Some((Holder::Number(carrier), _)) => slot.value = inner.get(carrier).into(),
                Some((Holder::Tile(carrier), _)) => slot.value = inner.get_tile(carrier)?.into(),
                None => {}
            }
        }
        Ok(())
    }

    /// Stores what has changed, where an iteration ends or jumps.
    fn end_iteration(&mut self, inner: &mut Inner, variables: &[Slot]) -> inner::Result<()> {
        for (((old, new), needed), holder) in
            self.before.iter().zip(variables).zip(&mut self.needed).zip(&self.holders)
        {
            let kind = match (&old.value, &new.value, &*needed) {
                (old, new, None) if old == new => continue,
                (&inner::Operand::Number(old), &inner::Operand::Number(new), known) => {
                    let known = if let Some(Carried::Number(kind)) = known { Some(*kind) } else { None };
                    let kind = inner.kind(&[old, new], known)?;
                    Carried::Number(inner.kind_under(kind, &self.mark))
                }
                (old, new, known) => {
                    let known = if let Some(Carried::Tile(kind)) = known { Some(kind) } else { None };
                    let kind = inner.tile_kind(&[old.clone(), new.clone()], known);
                    Carried::Tile(kind.ok_or_else(|| {
                        inner.error("a tile that changes in a loop must keep one constant shape")
                    })?)
                }
            };
            match *holder {
                Some((Holder::Number(carrier), ref held)) if *held == kind => {
                    inner.number(&new.value).and_then(|number| inner.set(carrier, number))?
                }
                Some((Holder::Tile(carrier), ref held)) if *held == kind => {
                    inner.set_tile(carrier, &new.value)?
                }
                _ => {}
            }
            *needed = Some(kind);
        }
        Ok(())
    }

    fn is_settled(&self, inner: &Inner) -> bool {
        let held = self.holders.iter().map(|holder| holder.as_ref().map(|(_, kind)| kind));
        held.eq(self.needed.iter().map(Option::as_ref)) && !inner.is_outdated(&self.mark)
    }
}

impl Builder {
    /// `start..stop`.
    #[track_caller]
    pub fn range(&self, start: impl Operand, stop: impl Operand) -> Steps<'_> {
        Steps([self.wrap(start.size(self)), self.wrap(stop.size(self)), self.wrap(1.into())])
    }

    /// Runs the closure of a block, and gives any error of its own. The variables that it makes end with it.
    fn inside(&self, block: Block, body: impl FnOnce() -> Result<()>) -> (Block, Result<()>) {
        self.state.borrow_mut().blocks.push(block);
        let result = body();
        self.note_failure(&result);
        let block = self.state.borrow_mut().blocks.pop().expect("it was pushed");
        (block, if self.has_failed() { result } else { Ok(()) })
    }

    /// Runs a closure that may change no variable from outside.
    pub(super) fn sealed<T>(&self, what: &'static str, body: impl FnOnce() -> T) -> T {
        let count = self.state.borrow().variables.len();
        self.state.borrow_mut().blocks.push(Block::Sealed(count, what));
        let result = body();
        let mut state = self.state.borrow_mut();
        state.blocks.pop();
        state.variables.truncate(count);
        result
    }

    /// Builds a block whose body may run many times.
    #[track_caller]
    fn repeat<'b>(
        &'b self,
        begin: &dyn Fn(&mut Inner) -> inner::Result<Vec<inner::Value>>,
        body: &dyn Fn(&mut dyn FnMut() -> Value<'b>) -> Result<()>,
    ) -> Result<()> {
        let (mark, before, nesting, had_jumped) = {
            let state = &mut *self.state.borrow_mut();
            (
                state.inner.mark(),
                state.variables.clone(),
                state.inner.nesting(),
                std::mem::take(&mut state.has_jumped),
            )
        };
        let mut building =
            Box::new(Building { mark, holders: Vec::new(), needed: vec![None; before.len()], before });
        while let Some(indices) = self.step(|state| building.begin(state, begin)) {
            let mut indices = indices.into_iter();
            let (block, result) = self.inside(Block::Built(building), || {
                body(&mut || self.wrap(indices.next().unwrap_or(0.into())))
            });
            result?;
            let Block::Built(built) = block else { unreachable!("blocks end in order") };
            building = built;
            let is_done = self.step(|State { inner, variables, has_jumped, .. }| {
                if !std::mem::take(has_jumped) {
                    building.end_iteration(inner, variables)?;
                }
                if building.is_settled(inner) {
                    (nesting..inner.nesting()).try_for_each(|_| inner.end())?;
                    *has_jumped = had_jumped;
                    return building.fetch(inner, variables).map(|()| true);
                }
                inner
                    .rewind(&building.mark)
                    .then_some(false)
                    .ok_or_else(|| inner.error("this loop cannot be built again"))
            });
            if is_done != Some(false) {
                break;
            }
        }
        Ok(())
    }

    /// Launches a kernel on a grid of up to three dimensions, with as many of threads. `body` gets the workgroup's indices.
    #[track_caller]
    pub fn kernel<'b, G: List, R: Outcome>(
        &'b self,
        grid: G,
        threads: impl List,
        body: impl FnOnce(G::Indices<'b>) -> R,
    ) -> R {
        let (extents, mut counts) = (self.list(&grid), Vec::new());
        for count in self.list(&threads) {
            counts.push(self.known(count, "a number of threads"));
        }
        let begun = self.step(|state| {
            let name = state.frame().name.clone();
            state.inner.begin_kernel(&name, &extents, &counts)
        });
        let Some(mut indices) = begun.map(Vec::into_iter) else { return R::from_result(Ok(())) };
        let indices = grid.indices(&mut || self.wrap(indices.next().expect("there is one for each extent")));
        let result = self.sealed("this kernel", || body(indices).into_result());
        self.note_failure(&result);
        self.make(Inner::end);
        R::from_result(result)
    }

    /// Independent iterations, spread over the workgroup's threads.
    #[track_caller]
    pub fn parallel<'b, E: List, R: Outcome>(&'b self, extents: E, body: impl Fn(E::Indices<'b>) -> R) -> R {
        let dims: Vec<_> = self.list(&extents).into_iter().map(|extent| ("i", extent)).collect();
        let what = "this parallel loop, whose iterations have no order";
        R::from_result(self.repeat(&|inner| inner.begin_parallel(&dims), &|next| {
            self.sealed(what, || body(extents.indices(next)).into_result())
        }))
    }

    #[track_caller]
    fn count<'b, R: Outcome>(
        &'b self,
        bounds: impl Bounds,
        schedule: Schedule,
        body: impl Fn(Value<'b>) -> R,
    ) -> R {
        let bounds = bounds.bounds(self);
        let begin = |inner: &mut Inner| Ok(vec![inner.begin_for("k", bounds, schedule)?]);
        R::from_result(self.repeat(&begin, &|next| body(next()).into_result()))
    }

    /// A loop that every thread runs in order.
    #[track_caller]
    pub fn serial<'b, R: Outcome>(&'b self, bounds: impl Bounds, body: impl Fn(Value<'b>) -> R) -> R {
        self.count(bounds, Schedule::Serial, body)
    }

    /// The same, written out if its length is a constant.
    #[track_caller]
    pub fn unrolled<'b, R: Outcome>(&'b self, bounds: impl Bounds, body: impl Fn(Value<'b>) -> R) -> R {
        self.count(bounds, Schedule::Unrolled, body)
    }

    /// The same, with the copies of up to `stages` iterations under way.
    #[track_caller]
    pub fn pipelined<'b, R: Outcome>(
        &'b self,
        bounds: impl Bounds,
        stages: impl Operand,
        body: impl Fn(Value<'b>) -> R,
    ) -> R {
        let stages: u8 = self.known(stages.size(self), "a number of stages");
        self.count(
            bounds,
            if stages == 0 { Schedule::Serial } else { Schedule::Pipelined(stages.into()) },
            body,
        )
    }

    /// A loop over the tiles `first`, `first + step`, ... of a domain, whose last dimension is taken `group` at a time.
    #[track_caller]
    pub fn persistent<'b, D: List, R: Outcome>(
        &'b self,
        domain: D,
        first: impl Operand,
        step: impl Operand,
        group: impl Operand,
        body: impl Fn(D::Indices<'b>) -> R,
    ) -> R {
        let (extents, steps) = (self.list(&domain), self.list(&(first, step, group)));
        let begin = |inner: &mut Inner| inner.begin_persistent(&extents, steps[0], steps[1], steps[2]);
        R::from_result(self.repeat(&begin, &|next| body(domain.indices(next)).into_result()))
    }

    /// Statements that each group of this many threads runs by itself. `body` gets the group's index.
    #[track_caller]
    pub fn scope<'b, R: Outcome>(&'b self, threads: impl Operand, body: impl Fn(Value<'b>) -> R) -> R {
        let threads = self.known(threads.size(self), "a number of threads");
        R::from_result(
            self.repeat(&|inner| Ok(vec![inner.begin_scope(threads)?]), &|next| body(next()).into_result()),
        )
    }

    /// Tiles that each group of this many threads has for itself, and that last into later [scopes](Self::scope) of that size.
    #[track_caller]
    pub fn for_each_group<'b, T: super::Merge<'b>>(
        &'b self,
        threads: impl Operand,
        allocate: impl FnOnce() -> T,
    ) -> T::Merged {
        let (threads, mut tiles) = (self.known(threads.size(self), "a number of threads"), Vec::new());
        self.make(|inner| inner.begin_scope(threads));
        self.sealed("this scope", allocate).split(self, &mut tiles);
        self.make(Inner::end);
        T::join(self, &mut tiles.into_iter())
    }

    /// A loop that runs for as long as `condition` gives true.
    #[track_caller]
    pub fn repeat_while<C: Operand, R: Outcome>(&self, condition: impl Fn() -> C, body: impl Fn() -> R) -> R {
        let here = Location::caller();
        R::from_result(self.repeat(&|inner| inner.begin_loop().map(|()| Vec::new()), &|_| {
            let holds = condition().number(self);
            let mut state = self.state.borrow_mut();
            if state.fault.is_none() {
                state.go_to(here);
                state.fault = state.leave_unless(holds).err().map(super::Fault::Refused);
            }
            drop(state);
            body().into_result()
        }))
    }

    /// Leaves the innermost loop.
    #[track_caller]
    pub fn break_loop(&self) {
        self.step(|state| state.jump(true));
    }

    /// Goes on with the innermost loop's next iteration.
    #[track_caller]
    pub fn continue_loop(&self) {
        self.step(|state| state.jump(false));
    }

    /// A loop that runs now, in which the two above may be called unless that is under a run-time condition.
    pub(super) fn each<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        body: impl Fn(T) -> Result<()>,
    ) -> Result<()> {
        let (nesting, had_jumped) = (self.state.borrow().inner.nesting(), self.state.borrow().has_jumped);
        for item in items {
            let (block, result) = self.inside(Block::Now(nesting, false), || body(item));
            self.state.borrow_mut().has_jumped = had_jumped;
            result?;
            if self.has_failed() || matches!(block, Block::Now(_, true)) {
                break;
            }
        }
        Ok(())
    }
}

impl State {
    fn jump(&mut self, leaves: bool) -> inner::Result<()> {
        let inner = &mut self.inner;
        match self.blocks.last_mut() {
            Some(Block::Now(nesting, _)) if inner.nesting() > *nesting => {
                return Err(inner
                    .error("this depends on a run-time value, and its loop runs at compile time")
                    .help("loop over a range"));
            }
            Some(Block::Now(_, is_left)) => *is_left = leaves,
            block => {
                if let Some(Block::Built(building)) = block {
                    building.end_iteration(inner, &self.variables)?;
                }
                if leaves { inner.break_loop() } else { inner.continue_loop() }?;
            }
        }
        self.has_jumped = true;
        Ok(())
    }

    fn leave_unless(&mut self, holds: inner::Value) -> inner::Result<()> {
        let is_done = self.inner.binary(Binary::Eq, holds, false.into())?;
        self.inner.begin_if(is_done)?;
        self.jump(true)?;
        self.has_jumped = false;
        self.inner.end()
    }
}
