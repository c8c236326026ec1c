//! How one matrix instruction is repeated over waves and registers.
//!
//! Everything comes from the instruction's three layouts. Two freedoms make memory accesses 16 bytes wide. K
//! may be summed in any order, so a lane takes consecutive K for several instructions at once. Columns of B may
//! be dealt out in any order, so a lane ends up with consecutive columns of C. Both use the same interleaving,
//! which lets one GEMM's accumulator be the next one's A without leaving its registers.

use wavetile_ir::{Axis, Digit, Gemm, Layout, Op, Primitive, Region, Space, WavePolicy, visit};

use super::MatrixInstruction;
use crate::Context;

/// M, N and K.
pub fn gemm_extents(gemm: &Gemm) -> [u32; 3] {
    let last = |region: &Region, back: usize| region.extents[region.extents.len() - 1 - back];
    [last(&gemm.c, 1), last(&gemm.c, 0), last(&gemm.a, gemm.transpose_a.into())]
}

/// How to spread M and N over `count` waves or groups of waves, each of which covers at least `unit`. `fits`
/// may rule grids out, and `wide` asks for whole rows where all else is equal.
pub fn wave_grid(
    cx: &Context,
    gemm: &Gemm,
    count: u32,
    unit: [u32; 2],
    wide: bool,
    fits: impl Fn([u32; 2]) -> bool,
) -> Option<[u32; 2]> {
    let [m, n, _] = gemm_extents(gemm);
    // A wave can feed its own accumulator to the next GEMM only if it has whole rows.
    let chained = visit::any(
        &cx.kernel.body,
        &mut |stmt| matches!(&stmt.op, Op::Tile { primitive: Primitive::Gemm(any), .. } if cx.space(any.a.buffer) == Space::Fragment),
    );
    let grids = (1..=count).filter(|&rows| count.is_multiple_of(rows)).map(|rows| [rows, count / rows]);
    grids.filter(|&grid| fits(grid)).min_by_key(|&[rows, columns]| {
        let own = [m.div_ceil(unit[0] * rows) * unit[0], n.div_ceil(unit[1] * columns) * unit[1]];
        let hint = match gemm.policy {
            WavePolicy::FullColumn => rows,
            policy if wide || chained || policy == WavePolicy::FullRow => columns,
            _ => own[0] + own[1],
        };
        // An operand that has K in its rows costs more to read, so a wave had better have less of it.
        (own[0] * own[1], hint, if gemm.transpose_b || gemm.transpose_a { columns } else { rows })
    })
}

/// The layouts of a whole GEMM, and how its registers number the instructions.
pub struct Tiling {
    /// A (M×K), B (N×K) and C (M×N).
    pub layouts: [Layout; 3],
    /// The registers that one instruction takes of each.
    pub sizes: [u32; 3],
    /// Whether the instruction computes Cᵀ, so that its `a` is our B.
    pub swapped: bool,
    /// Each wave's instructions along M and N.
    pub tiles: [u32; 2],
    /// Instructions along K that one load feeds, and how many such steps there are.
    pub pack: u32,
    pub steps: u32,
    /// The tiles along N whose elements lie side by side, and so are read together.
    pub together: u32,
}

/// How B's columns are dealt out to lanes.
#[derive(Clone, Copy)]
pub enum Columns {
    /// As the instruction has them.
    Plain,
    /// So that C's come in runs of 8.
    Interleaved,
    /// Up to 8 bytes of neighbours to a lane, each for another tile, where B does not have K contiguous.
    Neighbouring,
}

/// How many consecutive indices of `dim` a lane holds.
fn run(layout: &Layout, dim: usize) -> u32 {
    layout.dims[dim].first().filter(|digit| digit.axis == Axis::Register).map_or(1, |digit| digit.extent)
}

/// The largest power of two that divides `count` and is at most `most`.
fn share(count: u32, most: u32) -> u32 {
    (1 << count.trailing_zeros()).min(most.max(1))
}

/// Whether an instruction is best used to compute Cᵀ.
pub fn is_swapped(instruction: &MatrixInstruction) -> bool {
    let [_, _, c] = (instruction.layouts)();
    run(&c, 0) > run(&c, 1)
}

/// The lanes in which an instruction wants the same elements of an operand twice, if it does.
pub fn mirror(layout: &Layout) -> Option<Digit> {
    layout.replicas.iter().copied().find(|digit| digit.axis == Axis::Lane)
}

/// An operand's layout in which two lanes that would hold the same run of K have half of it each.
pub fn halved(layout: &Layout) -> Layout {
    let mut half = layout.clone();
    if let Some(lanes) = mirror(layout) {
        half.replicas.retain(|&digit| digit != lanes);
        half.dims[1][0].extent /= 2;
        half.dims[1].insert(1, lanes);
    }
    half.select(&[Some(0), Some(1)])
}

impl Tiling {
    /// `packed` allows K to be dealt out so that it comes in runs of 16 bytes.
    pub fn new(
        instruction: &MatrixInstruction,
        [m, n, k]: [u32; 3],
        (packed, dealt): (bool, Columns),
        grid: impl FnOnce([u32; 2]) -> [u32; 2],
    ) -> Tiling {
        let [mut a, mut b, mut c] = (instruction.layouts)();
        let swapped = is_swapped(instruction);
        if swapped {
            (a, b, c) = (b, a, c.select(&[Some(1), Some(0)]));
        }
        let sizes = [&a, &b, &c].map(|layout| layout.span(Axis::Register));
        let [rows, columns] = grid([c.shape[0], c.shape[1]]);
        let tiles = [m.div_ceil(c.shape[0] * rows), n.div_ceil(c.shape[1] * columns)];
        let (depth, depth_run, column_run) = (k.div_ceil(a.shape[1]), run(&a, 1), run(&c, 1));
        let bits = instruction.inputs[0].bits().max(instruction.inputs[1].bits());
        let (most, depth_run) = if packed { (128 / bits / depth_run, depth_run) } else { (2, a.shape[1]) };
        let pack = share(depth, most);
        let (column_run, pair) = match dealt {
            Columns::Plain => (column_run, 1),
            Columns::Interleaved => (column_run, share(tiles[1], 8 / column_run)),
            Columns::Neighbouring => (1, share(tiles[1], 64 / bits.max(8))),
        };
        let together = if matches!(dealt, Columns::Neighbouring) { pair } else { 1 };
        let (register, wave) = (Axis::Register, Axis::Wave);
        let a = a.insert(1, depth_run, register, pack).with(0, register, tiles[0]).with(
            1,
            register,
            depth / pack,
        );
        let b = b.insert(1, depth_run, register, pack).insert(0, column_run, register, pair);
        let b = b.with(0, register, tiles[1] / pair).with(1, register, depth / pack);
        let c = c
            .insert(1, column_run, register, pair)
            .with(1, register, tiles[1] / pair)
            .with(0, register, tiles[0]);
        let layouts = [
            a.replicate(wave, columns).with(0, wave, rows).reshape(&[m, k]),
            b.with(0, wave, columns).replicate(wave, rows).reshape(&[n, k]),
            c.with(1, wave, columns).with(0, wave, rows).reshape(&[m, n]),
        ];
        Tiling { layouts, sizes, swapped, tiles, pack, steps: depth / pack, together }
    }

    /// The layout of an operand's scales: the groups of lanes take an instruction's blocks in turn.
    pub fn scales(&self, side: usize) -> Layout {
        let operand = &self.layouts[side];
        let (rows, lanes) = (operand.extent(0, Axis::Lane), operand.extent(1, Axis::Lane));
        let mut layout = operand.select(&[Some(0), None]);
        layout.replicas.retain(|digit| digit.axis != Axis::Lane);
        layout.dims[1].push(Digit { extent: lanes, axis: Axis::Lane, stride: rows });
        let shape = [operand.shape[0], operand.shape[1] / Gemm::SCALE_BLOCK];
        layout.with(1, Axis::Register, self.steps).reshape(&shape)
    }
}
