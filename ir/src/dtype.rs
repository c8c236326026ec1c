//! Element types, as one table.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The family of an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $class:ident $bits:literal,)*) => {
        /// The type of a tensor's elements. The type alone, never the GPU, fixes what the bits mean.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            const fn row(self) -> (&'static str, Class, u32) {
                match self {
                    $(DType::$variant => ($name, Class::$class, $bits),)*
                }
            }
        }
    };
}

dtypes! {
    /// True or false, stored as one byte.
    Bool "bool" Bool 8,
    /// A signed 4-bit integer, packed two to a byte, low half first.
    I4 "int4" Signed 4,
    /// An unsigned 4-bit integer, packed two to a byte, low half first.
    U4 "uint4" Unsigned 4,
    /// A signed 8-bit integer.
    I8 "int8" Signed 8,
    /// An unsigned 8-bit integer.
    U8 "uint8" Unsigned 8,
    /// A signed 16-bit integer.
    I16 "int16" Signed 16,
    /// An unsigned 16-bit integer.
    U16 "uint16" Unsigned 16,
    /// A signed 32-bit integer.
    I32 "int32" Signed 32,
    /// An unsigned 32-bit integer.
    U32 "uint32" Unsigned 32,
    /// A signed 64-bit integer.
    I64 "int64" Signed 64,
    /// An unsigned 64-bit integer.
    U64 "uint64" Unsigned 64,
    /// OCP 4-bit float, packed two to a byte, low half first.
    F4E2M1 "float4_e2m1fn" Float 4,
    /// OCP 8-bit float with 4 exponent bits.
    F8E4M3 "float8_e4m3fn" Float 8,
    /// OCP 8-bit float with 5 exponent bits.
    F8E5M2 "float8_e5m2" Float 8,
    /// The MI300's 8-bit float with 4 exponent bits: no infinity, no negative zero.
    F8E4M3Fnuz "float8_e4m3fnuz" Float 8,
    /// The MI300's 8-bit float with 5 exponent bits: no infinity, no negative zero.
    F8E5M2Fnuz "float8_e5m2fnuz" Float 8,
    /// OCP's scale: a power of two, or NaN. A conversion to it rounds the magnitude up.
    F8E8M0 "float8_e8m0fnu" Float 8,
    /// Brain float: the upper half of a float32.
    BF16 "bfloat16" Float 16,
    /// IEEE 754 half precision.
    F16 "float16" Float 16,
    /// IEEE 754 single precision.
    F32 "float32" Float 32,
    /// IEEE 754 double precision.
    F64 "float64" Float 64,
}

impl DType {
    /// The name that scripts and files use, such as `float16`.
    pub const fn name(self) -> &'static str {
        self.row().0
    }

    /// The type with this [name](Self::name).
    pub fn from_name(name: &str) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The bits that one element takes in memory.
    pub const fn bits(self) -> u32 {
        self.row().2
    }

    /// The bytes that `count` packed elements take, or `None` if that passes `u64`.
    pub fn bytes_of(self, count: u64) -> Option<u64> {
        u64::try_from((u128::from(count) * u128::from(self.bits())).div_ceil(8)).ok()
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.row().1 == Class::Float
    }

    /// Whether this is a signed or unsigned integer type; `bool` is neither.
    pub fn is_int(self) -> bool {
        matches!(self.row().1, Class::Signed | Class::Unsigned)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        self.row().1 == Class::Signed
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
