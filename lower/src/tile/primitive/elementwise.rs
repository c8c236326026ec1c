//! Copies, fills and the GEMM of last resort, as parallel loops. Scans have this variant too.

use wavetile_ir::{Access, Binary, ExprId, Gemm, Op, Primitive, Region, Space};

use super::{gemm_extents, scan, summed_in};
use crate::Context;
use crate::tile::dispatch::{Site, Variant};
use crate::tile::normalize;

/// Writes a primitive out element by element.
pub struct Loops;

impl Variant for Loops {
    fn name(&self) -> &'static str {
        "loop"
    }

    fn priority(&self) -> i32 {
        0
    }

    fn takes_spilled_tiles(&self) -> bool {
        true
    }

    fn accepts(&self, _: &mut Context, primitive: &Primitive, _: &Site) -> Option<Result<(), String>> {
        (!matches!(primitive, Primitive::Reduce(_))).then_some(Ok(()))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        match primitive {
            Primitive::Copy { from, to } => copy(cx, &from, &to),
            Primitive::Fill { to, value } => each(cx, &to, |_, _| value),
            Primitive::Gemm(gemm) => multiply(cx, &gemm),
            Primitive::Scan { combine, tile, dim, reverse } => {
                scan::prepare(cx, self, combine, &tile, dim, reverse)
            }
            Primitive::Reduce(_) => unreachable!("it was declined"),
        }
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Scan { combine, tile, dim, reverse } = primitive else {
            unreachable!("only scans are kept")
        };
        scan::expand(cx, *combine, tile.buffer, *dim, *reverse);
    }
}

/// The extents of a region that are not 1.
pub fn squeezed(region: &Region) -> Vec<u32> {
    region.extents.iter().copied().filter(|&extent| extent != 1).collect()
}

/// The element of a region at an offset for each dimension, masked if it might lie outside the buffer.
pub fn offset_by(cx: &mut Context, region: &Region, offsets: &[ExprId]) -> Access {
    let indices: Vec<_> =
        region.start.iter().zip(offsets).map(|(&start, &offset)| cx.add(start, offset)).collect();
    let mut inside = cx.bool(true);
    if cx.space(region.buffer) != Space::Global {
        for (dim, extent) in cx.kernel.shape(region.buffer).into_iter().enumerate() {
            let start = cx.facts(region.start[dim]);
            if start.low < 0 || start.high + i128::from(region.extents[dim]) > extent.into() {
                let extent = cx.i32(extent);
                let within = cx.within(indices[dim], extent);
                inside = cx.both(inside, Some(within));
            }
        }
    }
    Access { buffer: region.buffer, indices, mask: (cx.as_int(inside) != Some(1)).then_some(inside) }
}

/// The element of a region at an offset for each of its dimensions that is not 1.
pub fn element(cx: &mut Context, region: &Region, offsets: &[ExprId]) -> Access {
    let (zero, mut offsets) = (cx.i32(0), offsets.iter());
    let offset = |&extent| if extent == 1 { zero } else { *offsets.next().expect("one for each extent") };
    let offsets: Vec<_> = region.extents.iter().map(offset).collect();
    offset_by(cx, region, &offsets)
}

/// Reads an element, as [`element`] finds it.
pub fn read(cx: &mut Context, region: &Region, offsets: &[ExprId]) -> ExprId {
    let from = element(cx, region, offsets);
    cx.load(from, 1)
}

/// Sets each element of a region to what `value` gives for its offsets, cast.
pub fn each(cx: &mut Context, to: &Region, value: impl FnOnce(&mut Context, &[ExprId]) -> ExprId) {
    let shape = squeezed(to);
    let mut block = cx.block(|cx| {
        cx.parallel(if shape.is_empty() { &[1] } else { &shape }, None, |cx, offsets| {
            let (value, dtype) = (value(cx, offsets), cx.element_type(to.buffer));
            let (to, value) = (element(cx, to, offsets), cx.cast(value, dtype));
            cx.emit(Op::Store { to, value });
        });
    });
    let Some(Op::Parallel { vars, extents, body, .. }) = block.pop().map(|stmt| stmt.op) else {
        unreachable!()
    };
    normalize::parallel(cx, &vars, &extents, body);
}

/// Emits a copy as a parallel loop.
pub fn copy(cx: &mut Context, from: &Region, to: &Region) {
    each(cx, to, |cx, offsets| read(cx, from, offsets));
}

fn multiply(cx: &mut Context, gemm: &Gemm) {
    let [m, n, k] = gemm_extents(gemm);
    let dtype = cx.element_type(gemm.c.buffer);
    let wide = summed_in(dtype);
    let at = |cx: &mut Context, region: &Region, mut offsets: [ExprId; 2], transposed: bool| {
        if transposed {
            offsets.reverse();
        }
        let leading = vec![cx.i32(0); region.extents.len() - 2];
        offset_by(cx, region, &[&leading, &offsets[..]].concat())
    };
    let sums =
        if wide == dtype { gemm.c.clone() } else { cx.temporary("sums", Space::Fragment, wide, &[m, n]) };
    if wide != dtype {
        copy(cx, &gemm.c, &sums);
    }
    cx.parallel(&[m, n], None, |cx, indices| {
        let count = cx.i32(k);
        cx.serial(count, |cx, step| {
            let operands = [
                (&gemm.a, [indices[0], step], gemm.transpose_a),
                (&gemm.b, [step, indices[1]], gemm.transpose_b),
                (&sums, [indices[0], indices[1]], false),
            ];
            let [a, b, c] = operands.map(|(region, offsets, transposed)| {
                let from = at(cx, region, offsets, transposed);
                let value = cx.load(from, 1);
                cx.cast(value, wide)
            });
            let product = cx.binary(Binary::Mul, a, b);
            let (to, value) =
                (at(cx, &sums, [indices[0], indices[1]], false), cx.binary(Binary::Add, c, product));
            cx.emit(Op::Store { to, value });
        });
    });
    if wide != dtype {
        copy(cx, &sums, &gemm.c);
    }
}
