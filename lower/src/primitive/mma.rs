//! A GEMM made of one wave-wide matrix instruction, repeated over waves and registers.
//!
//! Everything comes from the instruction's three layouts. Two freedoms make memory accesses 16 bytes wide. K
//! may be summed in any order, so a lane takes consecutive K for several instructions at once. Columns of B may
//! be dealt out in any order, so a lane ends up with consecutive columns of C. Both use the same interleaving,
//! which lets one GEMM's accumulator be the next one's A without leaving its registers.

use wavetile_ir::{
    Axis, BufferId, DType, ExprId, Gemm, Intrinsic, Layout, Op, Primitive, Region, Space, Type, WavePolicy,
    visit,
};

use super::copy;
use crate::Context;
use crate::dispatch::{Site, Variant, keep};

/// `d = a · bᵀ + c`, done by one wave.
pub struct MatrixInstruction {
    /// The mnemonic.
    pub name: &'static str,
    /// The element type of `a` and `b`.
    pub input: DType,
    /// The element type of `c` and `d`.
    pub output: DType,
    /// The layouts of `a` (M×K), `b` (N×K), and `c` and `d` (M×N).
    pub layouts: fn() -> [Layout; 3],
    /// The LLVM intrinsic, which takes `a`, `b`, `c` and then [`modifiers`](Self::modifiers).
    pub intrinsic: &'static str,
    /// `a` and `b` are passed as arguments of this type, as many as they fill.
    pub operand: Type,
    /// `c` and `d` are passed likewise as this.
    pub accumulator: Type,
    /// Constant `int32` arguments that follow.
    pub modifiers: &'static [i32],
}

/// The variant for a table of matrix instructions.
pub struct Mma {
    /// The variant's name.
    pub name: &'static str,
    /// The instructions, one for each input type.
    pub instructions: &'static [MatrixInstruction],
}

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
        let wish = match gemm.policy {
            WavePolicy::FullColumn => rows,
            policy if wide || chained || policy == WavePolicy::FullRow => columns,
            _ => own[0] + own[1],
        };
        (own[0] * own[1], wish, columns)
    })
}

/// A matrix's layout as that of a region, which may have leading extents of 1, and may hold it transposed.
fn stored(layout: &Layout, region: &Region, transposed: bool) -> Layout {
    let mut dims = vec![None; region.extents.len() - 2];
    dims.extend(if transposed { [Some(1), Some(0)] } else { [Some(0), Some(1)] });
    layout.select(&dims)
}

/// A whole fragment that stands for a region, with this type and this matrix layout. If the region cannot be
/// that itself, it is copied into one.
pub fn in_layout(
    cx: &mut Context,
    region: &Region,
    dtype: DType,
    layout: &Layout,
    transposed: bool,
) -> Region {
    let layout = stored(layout, region, transposed);
    let free = cx.kernel.buffers[region.buffer].layout.as_ref().is_none_or(|fixed| *fixed == layout);
    let mut result = region.clone();
    if !(free && cx.is_whole(region, Space::Fragment) && cx.element_type(region.buffer) == dtype) {
        let name = cx.kernel.buffers[region.buffer].name.clone();
        result = cx.temporary(&name, Space::Fragment, dtype, &region.extents);
        copy(cx, region, &result);
    }
    cx.kernel.buffers[result.buffer].layout = Some(layout);
    result
}

/// The layout of a fragment's last two dimensions, as a matrix.
pub fn matrix(cx: &Context, buffer: BufferId, transposed: bool) -> Layout {
    let last = cx.layout(buffer).shape.len() - 1;
    cx.layout(buffer).select(&if transposed {
        [Some(last), Some(last - 1)]
    } else {
        [Some(last - 1), Some(last)]
    })
}

/// These registers of a matrix in this layout, with zero for padding. A fragment must have the layout already.
pub fn read_operand(
    cx: &mut Context,
    region: &Region,
    layout: &Layout,
    transposed: bool,
    registers: std::ops::Range<u32>,
) -> Vec<ExprId> {
    let layout = stored(layout, region, transposed);
    let (mut accesses, mut reals) = (Vec::new(), Vec::new());
    let in_registers = cx.space(region.buffer) == Space::Fragment;
    for register in registers {
        let element = cx.element(&layout, register);
        let real = cx.is_real(&layout, &element);
        let indices: Vec<_> =
            region.start.iter().zip(element).map(|(&start, offset)| cx.add(start, offset)).collect();
        accesses.push(if in_registers {
            cx.register(region.buffer, register)
        } else {
            cx.flatten(region.buffer, &indices, real)
        });
        reals.push(real);
    }
    let dtype = cx.element_type(region.buffer);
    let (values, zero) = (cx.load_all(&accesses), cx.int(dtype, 0));
    if in_registers {
        values.into_iter().zip(reals).map(|(value, real)| cx.select(real, value, zero)).collect()
    } else {
        values
    }
}

/// The layouts of a whole GEMM, and how its registers number the instructions.
struct Tiling {
    /// A (M×K), B (N×K) and C (M×N).
    layouts: [Layout; 3],
    /// The registers that one instruction takes of each.
    sizes: [u32; 3],
    /// Whether the instruction computes Cᵀ, so that its `a` is our B.
    swapped: bool,
    /// Each wave's instructions along M and N.
    tiles: [u32; 2],
    /// Instructions along K that one load feeds, and how many such steps there are.
    pack: u32,
    steps: u32,
}

/// How many consecutive indices of `dim` a lane holds.
fn run(layout: &Layout, dim: usize) -> u32 {
    layout.dims[dim].first().filter(|digit| digit.axis == Axis::Register).map_or(1, |digit| digit.extent)
}

/// The largest power of two that divides `count` and is at most `most`.
fn share(count: u32, most: u32) -> u32 {
    (1 << count.trailing_zeros()).min(most.max(1))
}

impl Tiling {
    fn new(
        instruction: &MatrixInstruction,
        [m, n, k]: [u32; 3],
        grid: impl FnOnce([u32; 2]) -> [u32; 2],
    ) -> Tiling {
        let [mut a, mut b, mut c] = (instruction.layouts)();
        let swapped = run(&c, 0) > run(&c, 1);
        if swapped {
            (a, b, c) = (b, a, c.select(&[Some(1), Some(0)]));
        }
        let sizes = [&a, &b, &c].map(|layout| layout.span(Axis::Register));
        let [rows, columns] = grid([c.shape[0], c.shape[1]]);
        let tiles = [m.div_ceil(c.shape[0] * rows), n.div_ceil(c.shape[1] * columns)];
        let (depth, depth_run, column_run) = (k.div_ceil(a.shape[1]), run(&a, 1), run(&c, 1));
        let pack = share(depth, 128 / instruction.input.bits() / depth_run);
        let pair = share(tiles[1], 8 / column_run);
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
        Tiling { layouts, sizes, swapped, tiles, pack, steps: depth / pack }
    }
}

impl Mma {
    fn instruction(&self, cx: &Context, gemm: &Gemm) -> Result<&'static MatrixInstruction, String> {
        let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| cx.element_type(region.buffer));
        let wave_size = cx.target.architecture.wave_size;
        if cx.lanes() != wave_size {
            return Err(format!("{} threads are not whole waves of {wave_size}", cx.kernel.threads));
        }
        let holds = |output: DType| output.is_float() == c.is_float() && output.bits() >= c.bits();
        let found = self.instructions.iter().find(|row| row.input == a && a == b && holds(row.output));
        found.ok_or_else(|| format!("it has no instruction for {a} times {b} into {c}"))
    }
}

impl Variant for Mma {
    fn name(&self) -> &'static str {
        self.name
    }

    fn priority(&self) -> i32 {
        10
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, _: &Site) -> Option<Result<(), String>> {
        let Primitive::Gemm(gemm) = primitive else { return None };
        Some(self.instruction(cx, gemm).map(drop))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!("it was declined") };
        let instruction = self.instruction(cx, &gemm).expect("it was accepted");
        let grid = |unit| wave_grid(cx, &gemm, cx.waves(), unit, false, |_| true).expect("every grid fits");
        let [a, b, c] = Tiling::new(instruction, gemm_extents(&gemm), grid).layouts;
        let c = in_layout(cx, &gemm.c, instruction.output, &c, false);
        let [a, b] = [(&gemm.a, a, gemm.transpose_a), (&gemm.b, b, !gemm.transpose_b)].map(
            |(region, layout, transposed)| {
                if cx.space(region.buffer) == Space::Fragment {
                    return in_layout(cx, region, instruction.input, &layout, transposed);
                }
                // Lanes read along K, so a tile that has K in its rows is transposed on its way into shared memory.
                if cx.kernel.buffers[region.buffer].layout.is_none() {
                    let shape = cx.kernel.shape(region.buffer);
                    let mut order: Vec<_> = (0..shape.len()).rev().collect();
                    order.swap(0, transposed.into());
                    let fastest_first =
                        |layout: Layout, dim: usize| layout.with(dim, Axis::Address, shape[dim]);
                    cx.kernel.buffers[region.buffer].layout =
                        Some(order.into_iter().fold(Layout::new(&shape), fastest_first));
                }
                region.clone()
            },
        );
        keep(cx, self, Primitive::Gemm(Gemm { a, b, c: c.clone(), ..gemm.clone() }));
        if c != gemm.c {
            copy(cx, &c, &gemm.c);
        }
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!() };
        let instruction = self.instruction(cx, gemm).expect("it was accepted");
        cx.instructions.push(instruction.name.to_owned());
        let held = matrix(cx, gemm.c.buffer, false);
        let Tiling { layouts, sizes, swapped, tiles, pack, steps } =
            Tiling::new(instruction, gemm_extents(gemm), |_| [0, 1].map(|dim| held.extent(dim, Axis::Wave)));
        let mut sums = cx.read_registers(gemm.c.buffer);
        for step in 0..steps {
            let [a, b] = [(0, &gemm.a, gemm.transpose_a), (1, &gemm.b, !gemm.transpose_b)].map(
                |(side, region, transposed)| {
                    let count = sizes[side] * pack * tiles[side];
                    read_operand(cx, region, &layouts[side], transposed, step * count..(step + 1) * count)
                },
            );
            for part in 0..pack {
                for (tile, sums) in (0..).zip(sums.chunks_mut(sizes[2] as usize)) {
                    let mut operands = [(&a, sizes[0], tile / tiles[1]), (&b, sizes[1], tile % tiles[1])]
                        .map(|(values, size, index)| {
                            &values[((index * pack + part) * size) as usize..][..size as usize]
                        });
                    if swapped {
                        operands.reverse();
                    }
                    instruction.emit(cx, operands, sums);
                }
            }
        }
        cx.write_registers(gemm.c.buffer, &sums);
    }
}

impl MatrixInstruction {
    fn emit(&self, cx: &mut Context, [a, b]: [&[ExprId]; 2], sums: &mut [ExprId]) {
        let mut arguments =
            [cx.pack(a, self.operand), cx.pack(b, self.operand), cx.pack(sums, self.accumulator)].concat();
        arguments.extend(self.modifiers.iter().map(|&modifier| cx.i32(modifier)));
        let length = self.accumulator.length;
        let results = vec![self.accumulator; sums.len() / length as usize];
        let results = cx.call(Intrinsic::Llvm(self.intrinsic.into()), &arguments, &results);
        for (index, sum) in (0..).zip(sums) {
            *sum = cx.extract(results[(index / length) as usize], index % length);
        }
    }
}
