//! A GEMM made of one wave-wide matrix instruction, repeated over waves and registers.
//!
//! Each instruction becomes a [phase](Op::NoBarrier) that reads its part of the accumulator, adds to it and writes it
//! back, so that a schedule can move it. Operands are read just before their first use.

mod instruction;
mod operand;
mod tiling;

use std::ops::Range;

pub use instruction::{MatrixInstruction, Slot};
pub use operand::{in_layout, matrix, read_operand};
use tiling::{Columns, Tiling};
pub use tiling::{gemm_extents, wave_grid};
use wavetile_ir::{Axis, Binary, DType, ExprId, Gemm, Layout, Op, Primitive, Region, Space};

use super::copy;
use crate::Context;
use crate::tile::dispatch::{Site, Variant, keep};

/// What a vendor says of one kind of matrix instruction.
pub trait MatrixUnit: Sync {
    /// The target's instructions, the fastest first.
    fn instructions(&self, cx: &Context) -> Vec<&'static MatrixInstruction>;

    /// Why another kind would serve this kernel better, if it would.
    fn objection(&self, _: &Context) -> Option<&'static str> {
        None
    }

    /// Whether [`read`](Self::read) takes tiles of this type that have K in their rows.
    fn transposes(&self, _: &Context, _: DType) -> bool {
        false
    }

    /// Whether [`read`](Self::read) needs K and the columns of B in the instruction's own order.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Reads registers of an operand in shared memory with instructions of its own, or declines. The layout has the
    /// region's dimensions.
    fn read(&self, _: &mut Context, _: &Region, _: &Layout, _: Range<u32>) -> Option<Vec<ExprId>> {
        None
    }
}

impl MatrixUnit for &'static [MatrixInstruction] {
    fn instructions(&self, _: &Context) -> Vec<&'static MatrixInstruction> {
        self.iter().collect()
    }
}

/// The variant for a kind of matrix instruction.
pub struct Mma {
    /// The variant's name.
    pub name: &'static str,
    /// Its priority.
    pub priority: i32,
    /// The instructions.
    pub unit: &'static dyn MatrixUnit,
}

/// The types that hold every value of this one, the cheapest first.
fn widenings(dtype: DType) -> Vec<DType> {
    let wider: &[DType] = match dtype {
        DType::I4 | DType::U4 => &[DType::I8],
        // Some matrix units take float16's subnormals as zero, and bfloat16 needs none for these.
        _ if dtype.is_float() && dtype.bits() <= 8 => &[DType::BF16],
        _ => &[],
    };
    [&[dtype], wider].concat()
}

/// Whether each of A and B has K in its rows.
fn turned(gemm: &Gemm) -> [bool; 2] {
    [gemm.transpose_a, !gemm.transpose_b]
}

impl Mma {
    /// The instruction, and the types in which it takes A and B.
    fn instruction(
        &self,
        cx: &Context,
        gemm: &Gemm,
    ) -> Result<(&'static MatrixInstruction, [DType; 2]), String> {
        let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| cx.element_type(region.buffer));
        let mut rows = self.unit.instructions(cx);
        let wave_size = cx.target().architecture.wave_size;
        if cx.lanes() != wave_size {
            return Err(format!("{} threads are not whole waves of {wave_size}", cx.kernel.threads));
        }
        let holds = |output: DType| output.is_float() == c.is_float() && output.bits() >= c.bits();
        let is_scaled = !gemm.scales.is_empty();
        rows.retain(|row| holds(row.output) && (row.scales() || !is_scaled));
        let k = gemm_extents(gemm)[2];
        for inputs in widenings(a).into_iter().zip(widenings(b)).map(<[DType; 2]>::from) {
            let takes = |row: &&&MatrixInstruction| {
                row.inputs == if tiling::is_swapped(row) { [inputs[1], inputs[0]] } else { inputs }
            };
            let padded = |row: &&&MatrixInstruction| k.next_multiple_of((row.layouts)()[0].shape[1]);
            if let Some(row) = rows.iter().filter(takes).min_by_key(padded) {
                return Ok((row, inputs));
            }
        }
        Err(format!(
            "it has no instruction for {a} times {b} into {c}{}",
            if is_scaled { " with scales" } else { "" }
        ))
    }

    /// Whether the unit's reads transpose tiles of this type. They reach only shared memory.
    fn transposes(&self, cx: &Context, dtype: DType) -> bool {
        !cx.config.plan.spills && self.unit.transposes(cx, dtype)
    }

    /// The order of B's columns that suits the way in which it lies.
    fn columns(&self, cx: &Context, gemm: &Gemm) -> Columns {
        let is_turned = turned(gemm)[1] && cx.space(gemm.b.buffer) == Space::Shared;
        let (dtype, is_free) = (cx.element_type(gemm.b.buffer), !self.unit.keeps_order());
        let lies_across = cx.space(gemm.b.buffer) == Space::Shared
            && cx.kernel.buffers[gemm.b.buffer].layout.as_ref().is_some_and(|layout| {
                let columns = layout.dims.len() - 1 - usize::from(gemm.transpose_b);
                layout.dims[columns].first().is_some_and(|digit| digit.stride == 1)
            });
        match self.transposes(cx, dtype) {
            _ if !is_free => Columns::Plain,
            // Transposing reads want neighbouring lanes on neighbouring columns.
            true if is_turned || lies_across => Columns::Plain,
            false if lies_across && dtype.bits() < 32 && gemm.scales.is_empty() => Columns::Neighbouring,
            _ => Columns::Interleaved,
        }
    }

    fn tiling(
        &self,
        cx: &Context,
        gemm: &Gemm,
        columns: Columns,
        grid: impl FnOnce([u32; 2]) -> [u32; 2],
    ) -> Tiling {
        let (instruction, _) = self.instruction(cx, gemm).expect("it was accepted");
        Tiling::new(instruction, gemm_extents(gemm), (!self.unit.keeps_order(), columns), grid)
    }

    /// What one step along K takes of a tile of A or B, and of those after it that are read with it.
    fn read(&self, cx: &mut Context, gemm: &Gemm, tiling: &Tiling, side: usize, number: u32) -> Vec<ExprId> {
        let (region, turned, layout) = ([&gemm.a, &gemm.b][side], turned(gemm)[side], &tiling.layouts[side]);
        let count = tiling.sizes[side] * tiling.pack;
        let registers = number * count..(number + [1, tiling.together][side]) * count;
        if cx.space(region.buffer) == Space::Shared {
            let stored = operand::stored(layout, region, turned);
            let own = if cx.config.plan.spills {
                None
            } else {
                self.unit.read(cx, region, &stored, registers.clone())
            };
            return own.unwrap_or_else(|| read_operand(cx, region, layout, turned, registers));
        }
        let held = matrix(cx, region.buffer, turned);
        match tiling::mirror(layout).filter(|_| tiling::mirror(&held).is_none()) {
            None => read_operand(cx, region, layout, turned, registers),
            Some(lanes) => {
                let half = read_operand(cx, region, &held, turned, registers.start / 2..registers.end / 2);
                operand::mirrored(cx, &half, lanes)
            }
        }
    }

    /// The scales of one tile, for one step.
    fn scale(&self, cx: &mut Context, region: &Region, layout: &Layout, number: u32) -> ExprId {
        let byte = read_operand(cx, region, layout, false, number..number + 1)[0];
        let word = cx.cast(byte, DType::I32);
        // A fragment may turn out to be constant, and the word must never be a constant zero.
        if cx.space(region.buffer) == Space::Fragment {
            cx.binary_int(Binary::Or, word, 1 << 8)
        } else {
            word
        }
    }
}

impl Variant for Mma {
    fn name(&self) -> &'static str {
        self.name
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn takes_scales(&self) -> bool {
        true
    }

    fn takes_spilled_tiles(&self) -> bool {
        true
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, site: &Site) -> Option<Result<(), String>> {
        let Primitive::Gemm(gemm) = primitive else { return None };
        let objection = self.unit.objection(cx).filter(|_| !site.is_forced);
        (!self.unit.instructions(cx).is_empty())
            .then(|| self.instruction(cx, gemm).and(objection.map_or(Ok(()), |why| Err(why.to_owned()))))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!("it was declined") };
        let (instruction, inputs) = self.instruction(cx, &gemm).expect("it was accepted");
        let given = cx.element_type(gemm.a.buffer);
        if given != inputs[0] {
            let message = format!(
                "{} has no matrix instruction for {given}, so this GEMM converts to {}",
                cx.target(),
                inputs[0]
            );
            cx.report.notes.push(
                cx.error(message).help("the result is the same, but a type that the GPU has is faster"),
            );
        }
        let tiling = |cx: &Context, gemm: &Gemm| {
            self.tiling(cx, gemm, self.columns(cx, gemm), |unit| {
                wave_grid(cx, gemm, cx.waves(), unit, false, |_| true).expect("every grid fits")
            })
        };
        // Lanes read along K, so a tile with K in its rows is transposed by the reads, or else on its way in.
        let layouts = tiling(cx, &gemm).layouts;
        let [a, b] = [0, 1].map(|side| {
            let (region, layout) = ([&gemm.a, &gemm.b][side], &layouts[side]);
            let (dtype, is_full) =
                (cx.element_type(region.buffer), (0..2).all(|dim| layout.padded(dim) == layout.shape[dim]));
            let reads_turned = is_full && dtype == inputs[side] && self.transposes(cx, dtype);
            let is_placed = cx.kernel.buffers[region.buffer].layout.is_some();
            if cx.space(region.buffer) == Space::Fragment || reads_turned && is_placed {
                return region.clone();
            }
            operand::lying_along(cx, region, turned(&gemm)[side] && !reads_turned)
        });
        let gemm = Gemm { a, b, ..gemm };
        let tiling = tiling(cx, &gemm);
        let c = in_layout(cx, &gemm.c, instruction.output, &tiling.layouts[2], false);
        let [a, b] = [0, 1].map(|side| {
            let (region, layout) = ([&gemm.a, &gemm.b][side], &tiling.layouts[side]);
            if cx.space(region.buffer) != Space::Fragment {
                return region.clone();
            }
            // What the kernel computes, it computes once; lanes exchange it if the instruction wants it twice.
            let dtype = cx.element_type(region.buffer);
            let is_loaded = operand::is_loaded(cx, region.buffer) || dtype.bits() < 8;
            let layout = if is_loaded { layout.clone() } else { tiling::halved(layout) };
            in_layout(cx, region, dtype, &layout, turned(&gemm)[side])
        });
        let scales = gemm.scales.iter().enumerate().map(|(side, region)| match cx.space(region.buffer) {
            Space::Fragment => in_layout(cx, region, DType::U8, &tiling.scales(side), false),
            _ => region.clone(),
        });
        let scales = scales.collect();
        keep(cx, self, Primitive::Gemm(Gemm { a, b, c: c.clone(), scales, ..gemm.clone() }));
        if c != gemm.c {
            copy(cx, &c, &gemm.c);
        }
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!() };
        let (instruction, inputs) = self.instruction(cx, gemm).expect("it was accepted");
        cx.kernel.execution.matrix_instructions.push(instruction.name.to_owned());
        let held = matrix(cx, gemm.c.buffer, false);
        // Another primitive may have laid B out anew since, so the accumulator says which order was chosen.
        let orders = [self.columns(cx, gemm), Columns::Plain, Columns::Interleaved, Columns::Neighbouring];
        let tilings = orders.map(|columns| {
            self.tiling(cx, gemm, columns, |_| [0, 1].map(|dim| held.extent(dim, Axis::Wave)))
        });
        let tiling =
            tilings.into_iter().find(|tiling| tiling.layouts[2].dims == held.dims).expect("one of them was");
        let Tiling { sizes, swapped, tiles, pack, steps, .. } = tiling;
        // The side with fewer tiles stays in registers for a whole step, while the other passes by.
        let outer = usize::from(tiles[1] > tiles[0]);
        for step in 0..steps {
            let mut read = tiles.map(|count| vec![None; count as usize]);
            let parts = (0..pack).flat_map(|part| (0..tiles[1 - outer]).map(move |inner| (part, inner)));
            for (passing, (part, inner)) in (0..tiles[outer]).flat_map(|n| parts.clone().map(move |p| (n, p)))
            {
                let at = if outer == 0 { [passing, inner] } else { [inner, passing] };
                let mut sides = [0, 1].map(|side| {
                    let (number, index) = (step * tiles[side] + at[side], at[side] as usize);
                    if read[side][index].is_none() {
                        let values = self.read(cx, gemm, &tiling, side, number);
                        let values: Vec<_> =
                            values.into_iter().map(|value| cx.cast(value, inputs[side])).collect();
                        let scale = gemm
                            .scales
                            .get(side)
                            .map(|region| self.scale(cx, region, &tiling.scales(side), number));
                        for (slot, values) in
                            read[side][index..].iter_mut().zip(values.chunks((sizes[side] * pack) as usize))
                        {
                            *slot = Some((values.to_vec(), scale));
                        }
                    }
                    let (values, scale) = read[side][index].as_ref().expect("it has been read");
                    (values[(part * sizes[side]) as usize..][..sizes[side] as usize].to_vec(), *scale)
                });
                if swapped {
                    sides.reverse();
                }
                let ([(a, of_a), (b, of_b)], first) = (sides, (at[0] * tiles[1] + at[1]) * sizes[2]);
                let body = cx.block(|cx| {
                    let places: Vec<_> =
                        (first..first + sizes[2]).map(|n| cx.register(gemm.c.buffer, n)).collect();
                    let sums = cx.load_all(&places);
                    let sums = instruction.emit(cx, [&a, &b], of_a.zip(of_b).map(Into::into), &sums);
                    cx.store_all(&places.into_iter().zip(sums).collect::<Vec<_>>());
                });
                cx.emit(Op::NoBarrier { body });
            }
        }
    }
}
