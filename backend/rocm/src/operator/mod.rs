//! AMD's variants of the tile primitives.

mod matrix;

use matrix::Unit;
pub use matrix::is_chained;
use wavetile_lower::tile::dispatch::Variant;
use wavetile_lower::tile::primitive::{Butterfly, Mma};

use crate::op::lanes;
use crate::op::matrix::{MFMA_16, MFMA_32, MFMA_F64, MFMA_SCALED, WMMA, WMMA_INTEGERS};

pub static VARIANTS: &[&dyn Variant] = &[
    &Mma { name: "mfma_32x32", priority: 11, unit: &Unit { tables: &[MFMA_32], is_wide: true } },
    &Mma {
        name: "mfma",
        priority: 10,
        unit: &Unit { tables: &[MFMA_SCALED, MFMA_16, MFMA_F64], is_wide: false },
    },
    &Mma { name: "wmma", priority: 10, unit: &Unit { tables: &[WMMA, WMMA_INTEGERS], is_wide: false } },
    &Butterfly { name: "dpp", priority: 10, across_lanes: lanes::reduce },
];
