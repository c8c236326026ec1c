//! Shapes, grids and indices, of a rank that rustc knows or of any.

use wavetile_ir::builder as inner;

use super::{Builder, Operand, Value};

/// Some numbers: one [`Operand`], or a tuple, an array, a slice or a `Vec` of lists. A tuple may mix values and numbers.
pub trait List: sealed::List {
    /// What a loop over these extents gives: a value in the place of each.
    type Indices<'b>;

    #[doc(hidden)]
    fn indices<'b>(&self, next: &mut dyn FnMut() -> Value<'b>) -> Self::Indices<'b>;
}

pub(super) mod sealed {
    pub trait List {
        #[track_caller]
        fn push(&self, f: &super::Builder, values: &mut Vec<super::inner::Value>);
    }
}

impl Builder {
    #[track_caller]
    pub(super) fn list(&self, list: &impl List) -> Vec<inner::Value> {
        let mut values = Vec::new();
        list.push(self, &mut values);
        values
    }
}

impl<T: Operand> List for T {
    type Indices<'b> = Value<'b>;

    fn indices<'b>(&self, next: &mut dyn FnMut() -> Value<'b>) -> Value<'b> {
        next()
    }
}

impl<T: Operand> sealed::List for T {
    fn push(&self, f: &Builder, values: &mut Vec<inner::Value>) {
        values.push(self.size(f));
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty => $indices:ty, |$items:ident, $each:ident| $collect:expr;)*) => {$(
        impl<T: List, $($generics)*> List for $type {
            type Indices<'b> = $indices;

            fn indices<'b>(&self, next: &mut dyn FnMut() -> Value<'b>) -> Self::Indices<'b> {
                let ($items, $each) = (self, |item: &T| item.indices(next));
                $collect
            }
        }

        impl<T: List, $($generics)*> sealed::List for $type {
            fn push(&self, f: &Builder, values: &mut Vec<inner::Value>) {
                for item in self.iter() {
                    item.push(f, values);
                }
            }
        }
    )*};
}

sequences! {
    [const N: usize] [T; N] => [T::Indices<'b>; N], |items, each| items.each_ref().map(each);
    [const N: usize] &[T; N] => [T::Indices<'b>; N], |items, each| items.each_ref().map(each);
    [] &[T] => Vec<T::Indices<'b>>, |items, each| items.iter().map(each).collect();
    [] Vec<T> => Vec<T::Indices<'b>>, |items, each| items.iter().map(each).collect();
    [] &Vec<T> => Vec<T::Indices<'b>>, |items, each| items.iter().map(each).collect();
}

/// Calls a macro with the types and the fields of each tuple of up to eight.
macro_rules! for_tuples {
    ($each:ident) => {
        $each!();
        $each!(A 0);
        $each!(A 0 B 1);
        $each!(A 0 B 1 C 2);
        $each!(A 0 B 1 C 2 D 3);
        $each!(A 0 B 1 C 2 D 3 E 4);
        $each!(A 0 B 1 C 2 D 3 E 4 F 5);
        $each!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
        $each!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
    };
}

pub(super) use for_tuples;

macro_rules! tuple {
    ($($type:ident $field:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($type: List),*> List for ($($type,)*) {
            type Indices<'b> = ($($type::Indices<'b>,)*);

            fn indices<'b>(&self, next: &mut dyn FnMut() -> Value<'b>) -> Self::Indices<'b> {
                ($(self.$field.indices(next),)*)
            }
        }

        #[allow(unused_variables)]
        impl<$($type: List),*> sealed::List for ($($type,)*) {
            fn push(&self, f: &Builder, values: &mut Vec<inner::Value>) {
                $(self.$field.push(f, values);)*
            }
        }
    };
}

for_tuples!(tuple);
