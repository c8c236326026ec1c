//! A GEMM by Blackwell's `tcgen05.mma`, which reads A and B from shared memory and sums in tensor memory.
//!
//! ```text
//! for k in serial(n):                for k in serial(n):
//!     gemm(xs, ws, acc)                  one thread: sums (+)= xs · ws; commit
//!     complete(pending=1)      ->        wait for the commit before
//! complete(acc)                      wait for the last commit; acc += sums
//! ```
//!
//! Each accumulator has its own columns in the pool of tensor memory, which the kernel takes when it starts. They
//! hold what GEMMs have added since the fragment was last completed, so a loop's sums never leave them.

use wavetile_ir::{Axis, Binary, BufferId, DType, ExprId, Gemm, Op, Primitive, Purpose, Space, visit};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::{Site, Variant, keep};
use wavetile_lower::tile::primitive::{copy, gemm_extents, in_layout};

use super::descriptor::{DEPTH_BYTES, descriptor, operand_columns};
use super::{Columns, own_warp, shared_address};
use crate::op::{self, Tcgen05 as Instruction, WARPGROUP};
use crate::target_tags::{Generation, TensorCores};

/// The columns of tensor memory, each of 128 words.
const COLUMNS: u32 = 512;
/// The most columns of one instruction.
const WIDEST: u32 = 256;
/// Commits take this many `mbarrier`s in turn. At most half are open, so no wait mistakes one phase for another.
pub const BARRIERS: u32 = 8;

pub struct Tcgen05;

/// The kernel's tensor memory.
pub struct Pool {
    /// The `mbarrier`s, and after them the word that gets the pool's address.
    pub commits: BufferId,
    /// In each thread: that address, the count of commits, and for each accumulator whether its columns hold sums.
    state: BufferId,
    /// Each accumulator, with its columns.
    pub accumulators: Vec<(BufferId, std::ops::Range<u32>)>,
}

pub const BASE: u32 = 0;
pub const COUNT: u32 = 1;
pub const HOLDS: u32 = 2;

pub fn accumulators(cx: &Context) -> Vec<(BufferId, std::ops::Range<u32>)> {
    let mut all = std::collections::BTreeSet::<BufferId>::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::MmaWait { fragments, .. } = &stmt.op {
            all.extend(fragments);
        }
    });
    let columns = |next: &mut u32, buffer| {
        let elements: u32 = cx.kernel.shape(buffer).iter().product();
        // Once it is expanded, a fragment's shape is one thread's part.
        let threads = if cx.space(buffer) == Space::Local { cx.kernel.threads } else { 1 };
        let first = std::mem::replace(next, *next + elements * threads / Instruction::M);
        Some((buffer, first..*next))
    };
    all.into_iter().scan(0, columns).collect()
}

impl Pool {
    pub fn of(cx: &Context) -> Option<Pool> {
        cx.kernel.buffers.iter().find_map(|(commits, data)| match data.purpose {
            Purpose::CommitBarriers(state) => Some(Pool { commits, state, accumulators: accumulators(cx) }),
            _ => None,
        })
    }

    pub fn read(&self, cx: &mut Context, field: u32) -> ExprId {
        let from = cx.register(self.state, field);
        cx.load(from, 1)
    }

    pub fn write(&self, cx: &mut Context, field: u32, value: ExprId) {
        let to = cx.register(self.state, field);
        cx.emit(Op::Store { to, value });
    }

    /// An accumulator's field of the state, the address of its columns, and whether they hold sums.
    fn find(&self, cx: &mut Context, fragment: BufferId) -> (u32, ExprId, ExprId) {
        let found = (HOLDS..).zip(&self.accumulators).find(|(_, (buffer, _))| *buffer == fragment);
        let (field, (_, columns)) = found.expect("every accumulator is completed");
        let (base, holds) = (self.read(cx, BASE), self.read(cx, field));
        (field, cx.binary_int(Binary::Add, base, columns.start), cx.binary_int(Binary::Ne, holds, 0))
    }

    /// The address of a barrier, or of the word after them.
    pub fn barrier(&self, cx: &mut Context, index: ExprId) -> ExprId {
        let zero = cx.i32(0);
        shared_address(cx, self.commits, &[index, zero])
    }

    /// Waits until at most `pending` commits are open.
    pub fn wait(&self, cx: &mut Context, pending: u32) {
        let count = self.read(cx, COUNT);
        // A commit before the first is in the phase before the first, which counts as over.
        let awaited = cx.binary_int(Binary::Sub, count, 1 + pending.min(BARRIERS / 2 - 1));
        let (index, parity) = (cx.digit(awaited, 1, BARRIERS), cx.digit(awaited, BARRIERS, 2));
        let barrier = self.barrier(cx, index);
        cx.call_on(op::MBARRIER_WAIT, &[barrier, parity], &[], &[self.commits], &[]);
    }

    /// Adds what an accumulator's columns hold to its registers.
    pub fn collect(&self, cx: &mut Context, fragment: BufferId, warp: ExprId) {
        let (field, address, holds) = self.find(cx, fragment);
        // Each warpgroup has its own columns, as many as a thread has sums.
        let (dtype, own) = (cx.element_type(fragment), cx.kernel.shape(fragment)[0]);
        // The upper half of an address counts rows.
        let (quarter, group) = (cx.binary_int(Binary::Mod, warp, 4), cx.binary_int(Binary::Div, warp, 4));
        let address = cx.add_scaled(address, quarter, 32 << 16);
        let address = cx.add_scaled(address, group, own);
        let step = (1 << own.trailing_zeros()).min(64);
        cx.when(holds, |cx| {
            cx.call(op::TCGEN05_FENCE_AFTER, &[], &[]);
            let mut sums = cx.read_registers(fragment);
            for (number, sums) in (0..).zip(sums.chunks_mut(step as usize / 2)) {
                let (band, column) = (number * step / own, number * step % own);
                let address = cx.binary_int(Binary::Add, address, (band * 16) << 16 | column);
                let parts =
                    cx.call(op::tensor_memory_load(step, dtype), &[address], &vec![dtype.into(); sums.len()]);
                sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum = cx.binary(Binary::Add, *sum, part));
            }
            cx.write_registers(fragment, &sums);
        });
        let zero = cx.i32(0);
        self.write(cx, field, zero);
    }
}

/// The kernel's own threads meet, with their uses of tensor memory in order.
pub fn meet(cx: &mut Context) {
    cx.call(op::TCGEN05_FENCE_BEFORE, &[], &[]);
    cx.emit(Op::Barrier { global: false });
    cx.call(op::TCGEN05_FENCE_AFTER, &[], &[]);
}

fn plan(cx: &mut Context, gemm: &Gemm) -> Result<&'static Instruction, String> {
    let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| cx.element_type(region.buffer));
    let holds = |output: DType| output.is_float() == c.is_float() && output.bits() >= c.bits();
    let found = op::TCGEN05.iter().find(|row| row.input == a && a == b && holds(row.output));
    let instruction = found.ok_or_else(|| format!("it has no instruction for {a} times {b} into {c}"))?;
    let ([m, n, k], threads, depth) = (gemm_extents(gemm), cx.kernel.threads, 8 * DEPTH_BYTES / a.bits());
    if !threads.is_multiple_of(WARPGROUP) {
        return Err(format!("{threads} threads are not whole warpgroups of {WARPGROUP}"));
    }
    // One pool of tensor memory, with one count of commits, serves the whole workgroup.
    if cx.config.is_scope {
        return Err("it is in a role or a scope".to_owned());
    }
    let (groups, bands) = (threads / WARPGROUP, m / Instruction::M);
    if !m.is_multiple_of(Instruction::M) || !groups.is_multiple_of(bands) || n > WIDEST {
        return Err(format!("the tile does not give each warpgroup 128 rows, or is over {WIDEST} wide"));
    }
    if !n.is_multiple_of(16 * groups / bands) || !k.is_multiple_of(depth) {
        return Err(format!("the tile is not a whole number of 128×16×{depth} for each warpgroup"));
    }
    let mut columns = 0;
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Tile { primitive: Primitive::Gemm(any), .. } = &stmt.op {
            columns += any.c.extents.iter().product::<u32>() / Instruction::M;
        }
    });
    if columns > COLUMNS {
        return Err(format!(
            "the kernel's GEMMs need {columns} columns of tensor memory, and there are {COLUMNS}"
        ));
    }
    if cx.space(gemm.b.buffer) != Space::Shared
        || cx.space(gemm.a.buffer) != Space::Shared && gemm.transpose_a
    {
        return Err("B, or a transposed A, is not in shared memory".to_owned());
    }
    if cx.space(gemm.a.buffer) == Space::Shared {
        operand_columns(cx, &gemm.a, gemm.transpose_a)?;
    }
    operand_columns(cx, &gemm.b, !gemm.transpose_b).map(|_| instruction)
}

impl Variant for Tcgen05 {
    fn name(&self) -> &'static str {
        "tcgen05"
    }

    fn priority(&self) -> i32 {
        20
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, _: &Site) -> Option<Result<(), String>> {
        let Primitive::Gemm(gemm) = primitive else { return None };
        (Generation::of(cx.target()).cores == TensorCores::TensorMemory).then(|| plan(cx, gemm).map(drop))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Gemm(gemm) = primitive else { unreachable!("it was declined") };
        let (instruction, [m, n, _]) = (plan(cx, &gemm).expect("it was accepted"), gemm_extents(&gemm));
        let across = cx.kernel.threads / WARPGROUP / (m / Instruction::M);
        let layout = Instruction::layout(n / across).with(1, Axis::Wave, across).with(
            0,
            Axis::Wave,
            m / Instruction::M,
        );
        let c = in_layout(cx, &gemm.c, instruction.output, &layout.reshape(&[m, n]), false);
        let mut a = gemm.a.clone();
        if cx.space(a.buffer) != Space::Shared {
            a = cx.temporary("A", Space::Shared, instruction.input, &a.extents);
            copy(cx, &gemm.a, &a);
        }
        [&a, &gemm.b].iter().for_each(|operand| Columns::pin(cx, operand.buffer));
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
        let (pool, [m, n, k], input) =
            (Pool::of(cx).expect("it was reserved"), gemm_extents(gemm), cx.element_type(gemm.a.buffer));
        let instruction = op::TCGEN05.iter().find(|row| row.input == input).expect("it was accepted");
        cx.kernel.execution.matrix_instructions.push(instruction.name());
        pool.wait(cx, BARRIERS);
        // Every warp has read the columns, and has passed its waits for the barrier that this commit will take.
        meet(cx);
        let ((field, sums, holds), count, warp) =
            (pool.find(cx, gemm.c.buffer), pool.read(cx, COUNT), own_warp(cx));
        let (is_first, rows_of_k) =
            (cx.binary_int(Binary::Eq, warp, 0), [gemm.transpose_a, !gemm.transpose_b]);
        let (description, zero, always) =
            (cx.i32(instruction.description(n, rows_of_k)), cx.i32(0), cx.bool(true));
        let start = |cx: &mut Context| {
            for depth in (0..k).step_by((8 * DEPTH_BYTES / input.bits()) as usize) {
                for tile in 0..m / Instruction::M {
                    let (row, sums) =
                        (cx.i32(tile * Instruction::M), cx.binary_int(Binary::Add, sums, tile * n));
                    let a = descriptor(cx, &gemm.a, rows_of_k[0], row, depth);
                    let b = descriptor(cx, &gemm.b, rows_of_k[1], zero, depth);
                    let arguments = [sums, a, b, description, if depth == 0 { holds } else { always }];
                    cx.call_on(
                        instruction.intrinsic(),
                        &arguments,
                        &[],
                        &[gemm.a.buffer, gemm.b.buffer],
                        &[],
                    );
                }
            }
            let index = cx.binary_int(Binary::Mod, count, BARRIERS);
            let barrier = pool.barrier(cx, index);
            cx.call_on(op::TCGEN05_COMMIT, &[barrier], &[], &[pool.commits], &[]);
        };
        let body = cx.block(|cx| {
            cx.when(is_first, |cx| {
                let elected = cx.call(op::ELECT, &[], &[DType::Bool.into()])[0];
                cx.when(elected, start);
            })
        });
        cx.emit(Op::NoBarrier { body });
        let (next, one) = (cx.binary_int(Binary::Add, count, 1), cx.i32(1));
        pool.write(cx, COUNT, next);
        pool.write(cx, field, one);
    }
}
