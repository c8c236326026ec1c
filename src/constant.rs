//! The values that are defined for a function when it is compiled.

use wavetile_ir::Definition;

use crate::DType;

/// A compile-time value: a number, a `bool`, a string, an element type, or an array of those for a tuple.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant(pub(crate) Definition);

impl Constant {
    /// A Python literal, such as `(2, 3)` or `None`. Any other text is a string.
    pub fn parse(text: &str) -> Constant {
        Constant(Definition::Text(text.to_owned()))
    }
}

macro_rules! constants {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Constant {
            fn from(value: $type) -> Constant {
                Constant(Definition::$variant(value.into()))
            }
        }
    )*)*};
}

constants! {
    Bool: bool;
    Int: i8, u8, i16, u16, i32, u32, i64, u64;
    Float: f32, f64;
    Str: &str, String;
}

impl From<usize> for Constant {
    fn from(value: usize) -> Constant {
        (value as u64).into()
    }
}

impl From<DType> for Constant {
    fn from(dtype: DType) -> Constant {
        dtype.name().into()
    }
}

impl<T: Into<Constant>, const N: usize> From<[T; N]> for Constant {
    fn from(items: [T; N]) -> Constant {
        Constant(Definition::Tuple(items.into_iter().map(|item| item.into().0).collect()))
    }
}
