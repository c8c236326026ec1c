//! The GEMM of one warp, `mma.sync`, whose operands come from shared memory by `ldmatrix`.
//!
//! `ldmatrix` is first written as each lane's load of the row that it names, so that the swizzle is chosen for it
//! like any other read, followed by a call that stands for the exchange between the lanes. Selection joins the two.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;
use wavetile_ir::{Axis, Binary, DType, ExprId, Intrinsic, Layout, Region, Type};
use wavetile_lower::Context;
use wavetile_lower::tile::primitive::{MatrixInstruction, MatrixUnit};

use crate::op::{self, WARP};
use crate::target_tags::Generation;

/// Stands for the exchange: `(the lane's row, whether it transposes)`.
pub const EXCHANGE: Intrinsic = Intrinsic::Llvm(Cow::Borrowed("exchange of rows"));

pub struct Warp {
    pub takes_fp8: bool,
}

impl MatrixUnit for Warp {
    fn instructions(&self, cx: &Context) -> Vec<&'static MatrixInstruction> {
        match self.takes_fp8 {
            false => op::MMA.iter().collect(),
            true => op::MMA_FP8.iter().filter(|_| Generation::of(cx.target()).converts_fp8).collect(),
        }
    }

    fn transposes(&self, _: &Context, dtype: DType) -> bool {
        dtype.bits() == 16
    }

    fn keeps_order(&self) -> bool {
        true
    }

    fn read(
        &self,
        cx: &mut Context,
        region: &Region,
        layout: &Layout,
        registers: Range<u32>,
    ) -> Option<Vec<ExprId>> {
        let (dtype, dims) = (cx.element_type(region.buffer), 0..layout.dims.len());
        let (held, row) = (32 / dtype.bits(), 128 / dtype.bits());
        // A word of all the lanes is a matrix of 8 rows of 16 bytes.
        let lanes = |dim: usize, stride, weight| {
            layout
                .weighted(dim)
                .any(|(digit, at)| (digit.axis, digit.stride, at) == (Axis::Lane, stride, weight))
        };
        let (depth, outer) =
            (dims.clone().find(|&dim| lanes(dim, 1, held))?, dims.clone().find(|&dim| lanes(dim, 4, 1))?);
        let is_whole_row = |dim: usize| {
            cx.layout(region.buffer).dims[dim]
                .first()
                .is_some_and(|low| low.stride == 1 && low.extent.is_multiple_of(row))
        };
        let turned = !is_whole_row(depth);
        if dtype.bits() < 8
            || turned && (held != 2 || !is_whole_row(outer))
            || dims.clone().any(|dim| layout.padded(dim) != layout.shape[dim])
        {
            return None;
        }
        let (thread, count) = (cx.thread(), (registers.len() as u32 / held).min(4));
        let warp = cx.binary_int(Binary::Div, thread, WARP);
        let mut first_lane = FxHashMap::from_iter([(thread, cx.binary_int(Binary::Mul, warp, WARP))]);
        let mut places = Vec::new();
        for first in registers.step_by((count * held) as usize) {
            let mut indices = Vec::new();
            for (dim, corner) in cx.element(layout, first).into_iter().enumerate() {
                let corner = cx.substitute(corner, &mut first_lane);
                let mut index = cx.add(region.start[dim], corner);
                // Each eight lanes name the rows of one matrix.
                for bit in 0..count.ilog2() {
                    let is_set = cx.digit(thread, 8 << bit, 2);
                    index = cx.add_scaled(index, is_set, layout.element(0, held << bit)[dim]);
                }
                let own = cx.digit(thread, 1, if dim == if turned { depth } else { outer } { 8 } else { 1 });
                indices.push(cx.add(index, own));
            }
            let always = cx.bool(true);
            places.push(cx.flatten(region.buffer, &indices, always));
        }
        if places.iter().any(|place| cx.facts(place.indices[0]).multiple % i128::from(row) != 0) {
            return None;
        }
        let mut values = Vec::new();
        for place in places {
            let arguments = [cx.load(place, row), cx.bool(turned)];
            for word in cx.call(EXCHANGE, &arguments, &vec![DType::U32.into(); count as usize]) {
                let numbers = cx.reinterpret(word, Type { dtype, length: held });
                values.extend((0..held).map(|index| cx.extract(numbers, index)));
            }
        }
        Some(values)
    }
}
