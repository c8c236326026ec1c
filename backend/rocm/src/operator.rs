//! AMD's variants of the tile primitives.

use wavetile_lower::dispatch::Variant;
use wavetile_lower::primitive::Mma;

use crate::op;

pub static VARIANTS: &[&dyn Variant] = &[&Mma { name: "mfma", instructions: op::MFMA }];
