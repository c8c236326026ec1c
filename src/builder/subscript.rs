//! What an array is indexed with.

use std::convert::Infallible;
use std::ops::{self, Range, RangeFrom, RangeFull, RangeTo};

use wavetile_ir::builder::{self as inner, Index};

use super::list::for_tuples;
use super::{Array, Builder, Operand, Value};

/// An index of an [`Array`], as in NumPy.
///
/// | Rust | NumPy |
/// |---|---|
/// | `x[(i, j)]` or `x[[i, j]]` | `x[i, j]`, a [`Value`]. Any other index gives an [`Array`] |
/// | `x[(i, a..b)]`, `x[(a.., ..)]` | `x[i, a:b]`, `x[a:, :]` |
/// | `m[(.., None)]` | `m[:, None]` |
/// | `x[step(1.., 2)]` | `x[1::2]` |
/// | `table[(ids, ..)]` | `table[ids, :]`, where `ids` is a tile of integers |
///
/// Tuples, arrays, slices and `Vec`s may be inside each other, and count as one list. Dimensions that a slice leaves
/// out at the end are whole.
pub trait Subscript: sealed::Subscript {}

pub(super) mod sealed {
    use super::{Array, Builder, Value, inner};

    pub trait Subscript {
        type Kind: Kind;

        #[track_caller]
        fn push(&self, f: &Builder, all: &mut Vec<inner::Subscript>);
    }

    /// Whether an index names one element.
    pub trait Kind {
        type And<Other: Kind>: Kind;
        type Output<'b>: Copy + super::super::Term;

        #[track_caller]
        fn output(part: Array<'_>) -> Self::Output<'_>;
    }

    pub struct Element;
    pub struct Slice;

    impl Kind for Element {
        type And<Other: Kind> = Other;
        type Output<'b> = Value<'b>;

        fn output(part: Array<'_>) -> Value<'_> {
            part.item()
        }
    }

    impl Kind for Slice {
        type And<Other: Kind> = Slice;
        type Output<'b> = Array<'b>;

        fn output(part: Array<'_>) -> Array<'_> {
            part
        }
    }

    pub trait Range {
        #[track_caller]
        fn bounds(&self, f: &Builder) -> [Option<inner::Value>; 2];
    }
}

use sealed::{Element, Kind, Slice};

/// A range with a step, which [`step`] makes.
#[derive(Clone, Copy, Debug)]
pub struct Stepped<R>(R, i32);

/// NumPy's `start:stop:by`. With a negative step, `start` is the higher end.
pub fn step<R: sealed::Range>(range: R, by: i32) -> Stepped<R> {
    Stepped(range, by)
}

macro_rules! subscripts {
    ($([$($generics:tt)*] $type:ty: $kind:ty, |$this:ident, $f:ident, $all:ident| $push:expr;)*) => {$(
        impl<$($generics)*> Subscript for $type {}

        impl<$($generics)*> sealed::Subscript for $type {
            type Kind = $kind;

            #[allow(unused_variables)]
            fn push(&self, $f: &Builder, $all: &mut Vec<inner::Subscript>) {
                let $this = self;
                $push
            }
        }
    )*};
}

macro_rules! ranges {
    ($([$($generics:tt)*] $type:ty, |$this:ident, $f:ident| $bounds:expr;)*) => {$(
        impl<$($generics)*> sealed::Range for $type {
            #[allow(unused_variables)]
            fn bounds(&self, $f: &Builder) -> [Option<inner::Value>; 2] {
                let $this = self;
                $bounds
            }
        }

        subscripts! {
            [$($generics)*] $type: Slice, |range, f, all| {
                let [start, stop] = sealed::Range::bounds(range, f);
                all.push(inner::Subscript::Plain(Index::Range(start, stop)))
            };
        }
    )*};
}

ranges! {
    [] RangeFull, |range, f| [None, None];
    [T: Operand] Range<T>, |range, f| [Some(range.start.size(f)), Some(range.end.size(f))];
    [T: Operand] RangeFrom<T>, |range, f| [Some(range.start.size(f)), None];
    [T: Operand] RangeTo<T>, |range, f| [None, Some(range.end.size(f))];
}

subscripts! {
    [T: Operand] T: Element, |at, f, all| all.push(inner::Subscript::Plain(Index::At(at.size(f))));
    [] Option<Infallible>: Slice, |none, f, all| all.push(inner::Subscript::NewAxis);
    [] Array<'_>: Slice, |positions, f, all| all.push(inner::Subscript::Gather(f.term(positions)));
    [R: sealed::Range] Stepped<R>: Slice, |stepped, f, all| {
        let [start, stop] = stepped.0.bounds(f);
        all.push(inner::Subscript::Stepped(start, stop, stepped.1))
    };
    [T: Subscript, const N: usize] [T; N]: T::Kind, |items, f, all| for item in items { item.push(f, all) };
    [T: Subscript] &[T]: T::Kind, |items, f, all| for item in *items { item.push(f, all) };
    [T: Subscript] Vec<T>: T::Kind, |items, f, all| for item in items { item.push(f, all) };
    [T: Subscript] &Vec<T>: T::Kind, |items, f, all| for item in *items { item.push(f, all) };
}

macro_rules! joint_kind {
    () => { Element };
    ($first:ident $($rest:ident)*) => { <$first::Kind as Kind>::And<joint_kind!($($rest)*)> };
}

macro_rules! tuple {
    ($($type:ident $field:tt)*) => {
        subscripts! {
            [$($type: Subscript),*] ($($type,)*): joint_kind!($($type)*), |items, f, all| { $(items.$field.push(f, all);)* };
        }
    };
}

for_tuples!(tuple);

impl<'b> Array<'b> {
    /// A part of the array. Unlike `self[index]`, it leaves one element unread. In a [copy](Self::copy_to), an element
    /// stands for the tile that starts there.
    #[track_caller]
    pub fn at(&self, index: impl Subscript) -> Array<'b> {
        let (f, mut subscripts) = (self.builder, Vec::new());
        index.push(f, &mut subscripts);
        let object = f.term(self);
        f.array(|inner| inner.index(&object, &subscripts))
    }
}

impl<'b, S: Subscript> ops::Index<S> for Array<'b> {
    type Output = <S::Kind as Kind>::Output<'b>;

    #[track_caller]
    fn index(&self, index: S) -> &Self::Output {
        self.builder.arena.alloc(S::Kind::output(self.at(index)))
    }
}
