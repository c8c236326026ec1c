//! Which matrix instructions a GEMM may use, and the reads that transpose its operands.

use std::ops::Range;

use rustc_hash::FxHashMap;
use wavetile_ir::{Axis, Binary, DType, ExprId, Gemm, Layout, Op, Primitive, Region, Space, Type, visit};
use wavetile_lower::Context;
use wavetile_lower::tile::primitive::{MatrixInstruction, MatrixUnit, gemm_extents};

use crate::op::{self, matrix::Row};
use crate::target_tags::Features;

pub struct Unit {
    pub tables: &'static [&'static [Row]],
    /// Whether these are the 32×32 forms.
    pub is_wide: bool,
}

fn gemms<'a>(cx: &'a Context) -> Vec<&'a Gemm> {
    let mut all = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Tile { primitive: Primitive::Gemm(gemm), .. } = &stmt.op {
            all.push(gemm);
        }
    });
    all
}

/// Whether a kernel in tile IR has several GEMMs, of which one takes its A from registers, and in all of which each
/// wave can have whole rows, this many at a time.
pub fn is_chained(cx: &Context, rows: u32) -> bool {
    let all = gemms(cx);
    all.len() > 1
        && all.iter().any(|gemm| cx.space(gemm.a.buffer) == Space::Fragment)
        && all.iter().all(|gemm| gemm_extents(gemm)[0].is_multiple_of(rows * cx.waves()))
}

impl MatrixUnit for Unit {
    fn instructions(&self, cx: &Context) -> Vec<&'static MatrixInstruction> {
        let (rows, own) = (self.tables.iter().copied().flatten(), Features::of(cx.target()).generation);
        rows.filter(|(generations, _)| generations.contains(&own)).map(|(_, row)| row).collect()
    }

    fn objection(&self, cx: &Context) -> Option<&'static str> {
        let reduces = visit::any(&cx.kernel.body, &mut |stmt| {
            matches!(stmt.op, Op::Tile { primitive: Primitive::Reduce(_), .. })
        });
        let suits = |gemm: &&Gemm| {
            gemm_extents(gemm)[1].is_multiple_of(32) && cx.element_type(gemm.a.buffer).bits() == 16
        };
        (self.is_wide && !(reduces && is_chained(cx, 32) && gemms(cx).iter().all(suits))).then_some(
            "it draws more power, which pays only where rows are reduced between 16-bit GEMMs that it fills",
        )
    }

    fn transposes(&self, cx: &Context, dtype: DType) -> bool {
        Features::of(cx.target()).has_transposing_reads
            && (dtype.bits() == 16 || dtype.bits() == 8 && !self.is_wide)
    }

    /// Each read is a plain load of what the lane contributes and a call that exchanges it, so that the load is
    /// swizzled like any other. The two become one instruction in the end.
    fn read(
        &self,
        cx: &mut Context,
        region: &Region,
        layout: &Layout,
        registers: Range<u32>,
    ) -> Option<Vec<ExprId>> {
        let dtype = cx.element_type(region.buffer);
        let held = self.transposes(cx, dtype).then_some(64 / dtype.bits())?;
        let dims = 0..layout.dims.len();
        let starts = |dim: usize, axis| {
            layout.dims[dim]
                .first()
                .is_some_and(|low| (low.axis, low.stride, low.extent % held) == (axis, 1, 0))
        };
        let (along, across) = (
            dims.clone().find(|&dim| starts(dim, Axis::Lane))?,
            dims.clone().find(|&dim| starts(dim, Axis::Register))?,
        );
        let lowest = *cx.layout(region.buffer).dims[along].first()?;
        if lowest.stride != 1 || dims.clone().any(|dim| layout.padded(dim) != layout.shape[dim]) {
            return None;
        }
        // Of each 16 lanes, neighbours read the pieces of one row, and give them to the lanes that want its columns.
        let (thread, pieces) = (cx.thread(), 16 / held);
        let (group, piece, row) = (
            cx.binary_int(Binary::Div, thread, 16),
            cx.digit(thread, 1, pieces),
            cx.digit(thread, pieces, held),
        );
        let first = cx.binary_int(Binary::Mul, group, 16);
        let mut receiver = FxHashMap::from_iter([(thread, cx.add_scaled(first, piece, held))]);
        let mut places = Vec::new();
        for register in registers.step_by(held as usize) {
            let element = cx.element(layout, register).into_iter().zip(&region.start);
            let index = |(offset, &start)| {
                let offset = cx.substitute(offset, &mut receiver);
                cx.add(start, offset)
            };
            let mut indices: Vec<_> = element.map(index).collect();
            indices[across] = cx.add(indices[across], row);
            let always = cx.bool(true);
            places.push(cx.flatten(region.buffer, &indices, always));
        }
        if places.iter().any(|place| cx.facts(place.indices[0]).multiple % i128::from(held) != 0) {
            return None;
        }
        let (_, intrinsic, ty) = op::TRANSPOSING_READS.iter().find(|(bits, ..)| *bits == dtype.bits())?;
        let mut values = Vec::new();
        for place in places {
            let loaded = cx.load(place, held);
            let bits = cx.call(intrinsic.clone(), &[loaded], &[*ty])[0];
            let whole = cx.reinterpret(bits, Type { dtype, length: held });
            values.extend((0..held).map(|index| cx.extract(whole, index)));
        }
        Some(values)
    }
}
