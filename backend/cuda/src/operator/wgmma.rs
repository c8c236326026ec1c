//! A GEMM by Hopper's warpgroup instruction, which reads B, and A unless it is a fragment, from shared memory.

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Axis, Binary, DType, ExprId, Gemm, Layout, Primitive, Space};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::{Site, Variant, keep};
use wavetile_lower::tile::primitive::{copy, gemm_extents, in_layout, matrix, read_operand, wave_grid};

use super::descriptor::{descriptor, operand_columns};
use super::{Columns, own_warp};
use crate::op::{self, WARP, WARPGROUP, Wgmma as Instruction};
use crate::target_tags::{Generation, SPARE_REGISTERS, TensorCores};

/// The most products that a coarse instruction sums before they are added to the accumulator in full precision.
const COARSE_DEPTH: u32 = 128;

/// The ways to use the instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Wgmma {
    /// It adds to the accumulator.
    Adding,
    /// An fp8 instruction, which keeps about 14 bits of a sum, makes short sums that the threads add up.
    Promoting,
    /// An fp8 instruction adds to the accumulator. Only `dispatch=` chooses this.
    Coarse,
    /// It adds products of `float32` cut to 10 bits after the point. Only `dispatch=` chooses this.
    Truncating,
}

/// How a GEMM is cut into instructions.
struct Tiling {
    instruction: &'static Instruction,
    /// Warpgroups along M and N.
    groups: [u32; 2],
    /// Each warpgroup's instructions along M and N.
    tiles: [u32; 2],
    /// The columns of an instruction.
    n: u32,
}

impl Tiling {
    fn new(widest: u32, instruction: &'static Instruction, gemm: &Gemm, groups: [u32; 2]) -> Tiling {
        let [m, n, _] = gemm_extents(gemm);
        let own = n / groups[1];
        let is_narrow = |count: u32| own <= count * widest && own.is_multiple_of(8 * count);
        let tiles =
            [m / Instruction::M / groups[0], (1..=own / 8).find(|&count| is_narrow(count)).unwrap_or(1)];
        Tiling { instruction, groups, tiles, n: own / tiles[1] }
    }

    /// Whether the instructions cover the GEMM exactly, each starting at a multiple of `step` columns.
    fn is_exact(&self, gemm: &Gemm, step: u32) -> bool {
        let [m, n, _] = gemm_extents(gemm);
        self.tiles[0] * self.groups[0] * Instruction::M == m
            && self.tiles[1] * self.groups[1] * self.n == n
            && self.instruction.has_width(self.n)
            && (self.n == n || self.n.is_multiple_of(step))
    }

    fn accumulator(&self, gemm: &Gemm) -> Layout {
        let layout = Instruction::layout(self.n, 2).with(1, Axis::Register, self.tiles[1]).with(
            0,
            Axis::Wave,
            self.groups[0],
        );
        layout
            .with(0, Axis::Register, self.tiles[0])
            .with(1, Axis::Wave, self.groups[1])
            .reshape(&gemm_extents(gemm)[..2])
    }

    fn a_in_registers(&self, gemm: &Gemm) -> Layout {
        let [m, _, k] = gemm_extents(gemm);
        let layout = Instruction::layout(k, 32 / self.instruction.input.bits())
            .with(0, Axis::Wave, self.groups[0])
            .with(0, Axis::Register, self.tiles[0]);
        layout.replicate(Axis::Wave, self.groups[1]).reshape(&[m, k])
    }
}

impl Wgmma {
    /// The most columns of one instruction, whose accumulators must fit the registers that a thread starts with.
    fn widest(self, cx: &Context) -> u32 {
        let threads = (cx.kernel.threads + WARPGROUP)
            .max(cx.kernel.threads.saturating_mul(cx.kernel.residency.unwrap_or(1)));
        let room =
            (cx.target().architecture.registers_per_unit / threads / 8 * 8).saturating_sub(SPARE_REGISTERS);
        // Short sums need registers of their own.
        (2 * room).clamp(8, if self == Wgmma::Promoting { 128 } else { 256 })
    }
}

fn instruction(cx: &Context, gemm: &Gemm) -> Result<&'static Instruction, String> {
    let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| cx.element_type(region.buffer));
    let found = op::WGMMA.iter().find(|row| {
        row.input == a && a == b && c.is_float() == row.output.is_float() && c.bits() <= row.output.bits()
    });
    found.ok_or_else(|| format!("it has no instruction for {a} times {b} into {c}"))
}

fn plan(cx: &mut Context, way: Wgmma, gemm: &Gemm) -> Result<Tiling, String> {
    let (instruction, threads) = (instruction(cx, gemm)?, cx.kernel.threads);
    if !threads.is_multiple_of(WARPGROUP) {
        return Err(format!("{threads} threads are not whole warpgroups of {WARPGROUP}"));
    }
    if !cx.config.first_thread.is_multiple_of(WARPGROUP) {
        return Err(format!("the role does not start at a multiple of {WARPGROUP} threads"));
    }
    if cx.space(gemm.b.buffer) != Space::Shared {
        return Err("B is not in shared memory".to_owned());
    }
    if cx.space(gemm.a.buffer) == Space::Shared {
        operand_columns(cx, &gemm.a, gemm.transpose_a)?;
    }
    let columns = operand_columns(cx, &gemm.b, !gemm.transpose_b)?;
    let step = if gemm.transpose_b { 8 } else { columns.width };
    let exact = |groups: [u32; 2]| {
        gemm_extents(gemm)[1] >= groups[1]
            && Tiling::new(way.widest(cx), instruction, gemm, groups).is_exact(gemm, step)
    };
    // An instruction reads all of its B, so the fewest and widest read the least.
    let groups = wave_grid(cx, gemm, threads / WARPGROUP, [Instruction::M, 8], true, exact);
    let groups = groups.filter(|_| gemm_extents(gemm)[2].is_multiple_of(instruction.k()));
    groups.map(|groups| Tiling::new(way.widest(cx), instruction, gemm, groups)).ok_or_else(|| {
        format!("the tile is not a whole number of 64×8×{} for each warpgroup", instruction.k())
    })
}

/// Whether the kernel writes a tensor that is precise enough to show coarse sums.
fn has_precise_results(cx: &Context) -> bool {
    visit::effects(&cx.kernel.body).into_iter().any(|(buffer, effect)| {
        effect != Effect::Read && cx.space(buffer) == Space::Global && cx.element_type(buffer).bits() > 16
    })
}

impl Variant for Wgmma {
    fn name(&self) -> &'static str {
        match self {
            Wgmma::Adding => "wgmma",
            Wgmma::Promoting => "wgmma_fp8",
            Wgmma::Coarse => "wgmma_fp8_fast",
            Wgmma::Truncating => "wgmma_tf32",
        }
    }

    fn priority(&self) -> i32 {
        if matches!(self, Wgmma::Coarse | Wgmma::Truncating) { -1 } else { 20 }
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, site: &Site) -> Option<Result<(), String>> {
        let Primitive::Gemm(gemm) = primitive else { return None };
        let is_coarse = instruction(cx, gemm).is_ok_and(Instruction::is_coarse);
        let is_wide = instruction(cx, gemm).is_ok_and(|row| row.input == DType::F32);
        let suits = match self {
            Wgmma::Adding => !is_coarse && !is_wide,
            Wgmma::Promoting | Wgmma::Coarse => is_coarse,
            Wgmma::Truncating => is_wide,
        };
        let applies = suits && Generation::of(cx.target()).cores == TensorCores::Warpgroup;
        applies.then(|| match plan(cx, *self, gemm) {
            Ok(_) if is_coarse && !site.is_forced && has_precise_results(cx) => {
                Err("its sums keep only about 14 bits, and the kernel has results of more than 16".to_owned())
            }
            planned => planned.map(drop),
        })
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!("it was declined") };
        let tiling = plan(cx, *self, &gemm).expect("it was accepted");
        let c = in_layout(cx, &gemm.c, tiling.instruction.output, &tiling.accumulator(&gemm), false);
        let mut a = gemm.a.clone();
        match cx.space(a.buffer) {
            Space::Shared => Columns::pin(cx, a.buffer),
            _ => {
                a = in_layout(
                    cx,
                    &a,
                    tiling.instruction.input,
                    &tiling.a_in_registers(&gemm),
                    gemm.transpose_a,
                )
            }
        }
        Columns::pin(cx, gemm.b.buffer);
        keep(cx, self, Primitive::Gemm(Gemm { a, c: c.clone(), ..gemm.clone() }));
        if c != gemm.c {
            copy(cx, &c, &gemm.c);
        }
    }

    fn is_asynchronous(&self) -> bool {
        *self != Wgmma::Promoting
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!() };
        let held = matrix(cx, gemm.c.buffer, false);
        let groups = [held.extent(0, Axis::Wave) / 4, held.extent(1, Axis::Wave)];
        let tiling =
            Tiling::new(self.widest(cx), instruction(cx, gemm).expect("it was accepted"), gemm, groups);
        cx.kernel.execution.matrix_instructions.push(tiling.instruction.name(tiling.n));
        let (size, steps) = (tiling.n as usize / 2, gemm_extents(gemm)[2] / tiling.instruction.k());
        let mut words = Vec::new();
        // Registers that an instruction reads must not be written between the fence and the wait.
        if cx.space(gemm.a.buffer) != Space::Shared {
            let layout = tiling.a_in_registers(gemm);
            let values = read_operand(cx, &gemm.a, &layout, gemm.transpose_a, 0..layout.span(Axis::Register));
            let packed = cx.pack(&values, DType::U32.into());
            words = op::settle(cx, &packed);
        }
        let issue = Issue { gemm, tiling: &tiling, words, steps };
        let mut sums = cx.read_registers(gemm.c.buffer);
        if self.is_asynchronous() {
            sums = op::settle(cx, &sums);
        }
        let mut sums: Vec<_> = sums.chunks(size).map(<[_]>::to_vec).collect();
        if self.is_asynchronous() {
            cx.call(op::WGMMA_FENCE, &[], &[]);
            for step in 0..steps {
                (0..).zip(&mut sums).for_each(|(tile, sums)| *sums = issue.one(cx, tile, step, sums));
            }
            cx.call(op::WGMMA_COMMIT, &[], &[]);
        } else {
            (0..).zip(&mut sums).for_each(|(tile, sums)| issue.promoted(cx, tile, sums));
        }
        cx.write_registers(gemm.c.buffer, &sums.concat());
    }
}

/// The instructions of one GEMM.
struct Issue<'a> {
    gemm: &'a Gemm,
    tiling: &'a Tiling,
    /// A, if it is in registers.
    words: Vec<ExprId>,
    /// Instructions along K.
    steps: u32,
}

impl Issue<'_> {
    /// Starts one instruction, which adds to `sums` if there are any, and returns its accumulators.
    fn one(&self, cx: &mut Context, tile: u32, step: u32, sums: &[ExprId]) -> Vec<ExprId> {
        let (gemm, &Tiling { instruction, groups, tiles, n }) = (self.gemm, self.tiling);
        let (down, across, depth) = (tile / tiles[1], tile % tiles[1], step * instruction.k());
        let (warp, warps) = (own_warp(cx), WARPGROUP / WARP);
        let (row, column) = (cx.digit(warp, warps, groups[0]), cx.digit(warp, warps * groups[0], groups[1]));
        let (mut arguments, mut reads) = (sums.to_vec(), vec![gemm.b.buffer]);
        if self.words.is_empty() {
            let first = cx.i32(down * groups[0] * Instruction::M);
            let first = cx.add_scaled(first, row, Instruction::M);
            arguments.push(descriptor(cx, &gemm.a, gemm.transpose_a, first, depth));
            reads.push(gemm.a.buffer);
        } else {
            arguments.extend(&self.words[4 * (down * self.steps + step) as usize..][..4]);
        }
        let first = cx.i32(across * n);
        let first = cx.add_scaled(first, column, tiles[1] * n);
        arguments.push(descriptor(cx, &gemm.b, !gemm.transpose_b, first, depth));
        let a_is_shared = self.words.is_empty();
        arguments.push(cx.bool(!sums.is_empty()));
        if instruction.transposes() {
            arguments.extend(a_is_shared.then(|| cx.i32(gemm.transpose_a)));
            arguments.push(cx.i32(!gemm.transpose_b));
        }
        let types = vec![instruction.output.into(); n as usize / 2];
        cx.call_on(instruction.intrinsic(n, a_is_shared, !sums.is_empty()), &arguments, &types, &reads, &[])
    }

    /// Adds one tile's products to its sums, [`COARSE_DEPTH`] at a time.
    fn promoted(&self, cx: &mut Context, tile: u32, sums: &mut Vec<ExprId>) {
        let steps: Vec<u32> = (0..self.steps).collect();
        for steps in steps.chunks((COARSE_DEPTH / self.tiling.instruction.k()) as usize) {
            cx.call(op::WGMMA_FENCE, &[], &[]);
            let short = steps.iter().fold(Vec::new(), |short, &step| self.one(cx, tile, step, &short));
            let none = cx.int(DType::I64, 0);
            cx.call(op::WGMMA_COMMIT, &[], &[]);
            cx.call(op::WGMMA_WAIT, &[none], &[]);
            let short = op::settle(cx, &short);
            let added: Vec<_> =
                sums.iter().zip(short).map(|(&sum, part)| cx.binary(Binary::Add, sum, part)).collect();
            *sums = op::settle(cx, &added);
        }
    }
}
