//! A GEMM by Hopper's warpgroup instruction, which reads B, and A unless it is a fragment, from shared memory.

use wavetile_ir::{Axis, Binary, DType, ExprId, Gemm, Layout, Op, Primitive, Region, Space};
use wavetile_lower::Context;
use wavetile_lower::dispatch::{Site, Variant, keep};
use wavetile_lower::primitive::{copy, gemm_extents, in_layout, matrix, read_operand, wave_grid};

use super::{Columns, shared_address};
use crate::op::{self, Wgmma as Instruction};

const WARPGROUP_THREADS: u32 = 128;
/// The most columns of one instruction.
const WIDEST: u32 = 256;

pub struct Wgmma;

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
    fn new(instruction: &'static Instruction, gemm: &Gemm, groups: [u32; 2]) -> Tiling {
        let [m, n, _] = gemm_extents(gemm);
        let own = n / groups[1];
        let tiles = [m / Instruction::M / groups[0], own.div_ceil(WIDEST)];
        Tiling { instruction, groups, tiles, n: own / tiles[1] }
    }

    /// Whether the instructions cover the GEMM exactly, each starting at a multiple of `step` columns.
    fn is_exact(&self, gemm: &Gemm, step: u32) -> bool {
        let [m, n, _] = gemm_extents(gemm);
        self.tiles[0] * self.groups[0] * Instruction::M == m
            && self.tiles[1] * self.groups[1] * self.n == n
            && self.n.is_multiple_of(if self.n == n { 8 } else { step })
    }

    fn accumulator(&self, gemm: &Gemm) -> Layout {
        let layout = Instruction::layout(self.n).with(1, Axis::Register, self.tiles[1]).with(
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
        let layout =
            Instruction::layout(k).with(0, Axis::Wave, self.groups[0]).with(0, Axis::Register, self.tiles[0]);
        layout.replicate(Axis::Wave, self.groups[1]).reshape(&[m, k])
    }
}

fn instruction(cx: &Context, gemm: &Gemm) -> Result<&'static Instruction, String> {
    let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| cx.element_type(region.buffer));
    let found = op::WGMMA
        .iter()
        .find(|row| row.input == a && a == b && c.is_float() && c.bits() <= row.output.bits());
    found.ok_or_else(|| format!("it has no instruction for {a} times {b} into {c}"))
}

/// The columns of an operand in shared memory, if descriptors can walk over the region.
fn operand_columns(cx: &mut Context, region: &Region, rows_of_k: bool) -> Result<Columns, String> {
    let (columns, shape) = (Columns::of(cx, region.buffer)?, cx.kernel.shape(region.buffer));
    let last = shape.len() - 1;
    let steps = [(last - 1, 8), (last, if rows_of_k { columns.width } else { Instruction::K })];
    if steps.iter().any(|&(dim, step)| cx.facts(region.start[dim]).multiple % i128::from(step) != 0) {
        return Err(format!(
            "the slice of `{}` is not aligned to its swizzle",
            cx.kernel.buffers[region.buffer].name
        ));
    }
    Ok(columns)
}

fn plan(cx: &mut Context, gemm: &Gemm) -> Result<Tiling, String> {
    let (instruction, threads) = (instruction(cx, gemm)?, cx.kernel.threads);
    if !threads.is_multiple_of(WARPGROUP_THREADS) {
        return Err(format!("{threads} threads are not whole warpgroups of {WARPGROUP_THREADS}"));
    }
    if cx.space(gemm.b.buffer) != Space::Shared {
        return Err("B is not in shared memory".to_owned());
    }
    if cx.space(gemm.a.buffer) == Space::Shared {
        let columns = operand_columns(cx, &gemm.a, gemm.transpose_a)?;
        debug_assert!(Instruction::M.is_multiple_of(columns.width));
    }
    let columns = operand_columns(cx, &gemm.b, !gemm.transpose_b)?;
    let step = if gemm.transpose_b { 8 } else { columns.width };
    let exact = |groups: [u32; 2]| {
        gemm_extents(gemm)[1] >= groups[1] && Tiling::new(instruction, gemm, groups).is_exact(gemm, step)
    };
    // An instruction reads all of its B, so the fewest and widest read the least.
    let groups = wave_grid(cx, gemm, threads / WARPGROUP_THREADS, [Instruction::M, 8], true, exact);
    let groups = groups.filter(|_| gemm_extents(gemm)[2].is_multiple_of(Instruction::K));
    groups
        .map(|groups| Tiling::new(instruction, gemm, groups))
        .ok_or_else(|| "the tile is not a whole number of 64×8×16 for each warpgroup".to_owned())
}

/// The descriptor of the part of a shared operand that starts at `outer` along M or N and `depth` along K.
fn descriptor(cx: &mut Context, region: &Region, rows_of_k: bool, outer: ExprId, depth: u32) -> ExprId {
    let (columns, last) = (Columns::pinned(cx, region.buffer), region.start.len() - 1);
    let (outer_dim, depth_dim) = if rows_of_k { (last, last - 1) } else { (last - 1, last) };
    let mut start = region.start.clone();
    start[outer_dim] = cx.add(start[outer_dim], outer);
    start[depth_dim] = cx.binary_int(Binary::Add, start[depth_dim], depth);
    let address = shared_address(cx, region.buffer, &start);
    // Every field counts 16 bytes: the start, the step to the next column, and the step to the next 8 rows.
    let column_step = if rows_of_k { columns.size * columns.bytes / columns.width / 16 } else { 1 };
    let first = cx.binary_int(Binary::Div, address, 16);
    let low = cx.binary_int(Binary::Add, first, column_step << 16);
    let low = cx.simplify(low);
    let high = cx.i32((columns.bytes / 2) | (8 - columns.bytes.ilog2()) << 30);
    cx.pack(&[low, high], DType::I64.into())[0]
}

impl Variant for Wgmma {
    fn name(&self) -> &'static str {
        "wgmma"
    }

    fn priority(&self) -> i32 {
        20
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, _: &Site) -> Option<Result<(), String>> {
        let Primitive::Gemm(gemm) = primitive else { return None };
        Some(plan(cx, gemm).map(drop))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!("it was declined") };
        let tiling = plan(cx, &gemm).expect("it was accepted");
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
        true
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!() };
        let held = matrix(cx, gemm.c.buffer, false);
        let groups = [held.extent(0, Axis::Wave) / 4, held.extent(1, Axis::Wave)];
        let tiling = Tiling::new(instruction(cx, gemm).expect("it was accepted"), gemm, groups);
        let Tiling { instruction, tiles, n, .. } = tiling;
        cx.instructions.push(instruction.name(n));
        let a_is_shared = cx.space(gemm.a.buffer) == Space::Shared;
        let (sums, mut words) = (cx.read_registers(gemm.c.buffer), Vec::new());
        // Registers that an instruction reads must not be written between the fence and the wait.
        if !a_is_shared {
            let layout = tiling.a_in_registers(gemm);
            let values = read_operand(cx, &gemm.a, &layout, gemm.transpose_a, 0..layout.span(Axis::Register));
            let packed = cx.pack(&values, DType::U32.into());
            words = op::settle(cx, &packed);
        }
        let mut sums = op::settle(cx, &sums);
        let group = cx.once("warpgroup", warpgroup);
        let (row, column) = (cx.digit(group, 1, groups[0]), cx.digit(group, groups[0], groups[1]));
        let intrinsic =
            instruction.intrinsic(n, (a_is_shared.then_some(gemm.transpose_a), !gemm.transpose_b));
        let reads = if a_is_shared { vec![gemm.a.buffer, gemm.b.buffer] } else { vec![gemm.b.buffer] };
        let steps = gemm_extents(gemm)[2] / Instruction::K;
        cx.call(op::WGMMA_FENCE, &[], &[]);
        for step in 0..steps {
            for (tile, sums) in (0..).zip(sums.chunks_mut(n as usize / 2)) {
                let (down, across) = (tile / tiles[1], tile % tiles[1]);
                let mut arguments = sums.to_vec();
                if a_is_shared {
                    let first = cx.i32(down * groups[0] * Instruction::M);
                    let first = cx.add_scaled(first, row, Instruction::M);
                    arguments.push(descriptor(cx, &gemm.a, gemm.transpose_a, first, step * Instruction::K));
                } else {
                    arguments.extend(&words[4 * (down * steps + step) as usize..][..4]);
                }
                let first = cx.i32(across * n);
                let first = cx.add_scaled(first, column, tiles[1] * n);
                arguments.push(descriptor(cx, &gemm.b, !gemm.transpose_b, first, step * Instruction::K));
                let types = vec![instruction.output.into(); sums.len()];
                sums.copy_from_slice(&cx.call_on(intrinsic.clone(), &arguments, &types, &reads, &[]));
            }
        }
        cx.call(op::WGMMA_COMMIT, &[], &[]);
        cx.write_registers(gemm.c.buffer, &sums);
    }
}

/// The index of the thread's warpgroup. Coming from one lane, it lets the assembler keep descriptors in
/// uniform registers.
fn warpgroup(cx: &mut Context) -> ExprId {
    let (thread, count) = (cx.thread(), cx.kernel.threads / WARPGROUP_THREADS);
    let (value, lane, count) =
        (cx.binary_int(Binary::Div, thread, WARPGROUP_THREADS), cx.i32(0), cx.i32(count));
    let (result, group) = cx.define("warpgroup", DType::I32);
    cx.emit(Op::Shuffle { result, value, lane, xor: false, width: 32 });
    cx.simplifier().declare_index(group, count, false);
    group
}
