#![doc = include_str!("../../../docs/reference/cuda/lang.md")]

use wavetile_cuda::SCRIPT;

use super::call;
use crate::DType;
use crate::builder::{Argument, Array, Builder, List, Operand, Pool, Returned, Value};

names!(cuda::lang, "pipeline" => super::functions(SCRIPT));

/// The thread's warp. It comes from one lane, so the assembler knows that all lanes agree.
#[track_caller]
pub fn warp(f: &Builder) -> Value<'_> {
    call!(f, warp()).value()
}

/// The thread's group of four warps.
#[track_caller]
pub fn warpgroup(f: &Builder) -> Value<'_> {
    call!(f, warpgroup()).value()
}

/// A shared tile as TMA writes it and the tensor cores read it. It may have stages.
#[track_caller]
pub fn operand_tile<'b>(
    f: &'b Builder,
    dtype: DType,
    shape: impl List + Argument,
    pool: Option<Pool<'b>>,
) -> Array<'b> {
    call!(f, operand_tile(shape, dtype, pool)).array()
}

/// The width of the columns that an [`operand_tile`] is cut into, for [`tensor_map`](crate::backend::cuda::op::tensor_map).
#[track_caller]
pub fn swizzle_bytes(f: &Builder, tile: Array) -> u32 {
    call!(f, swizzle_bytes(tile)).value().to_usize() as u32
}

/// Describes the part of an [`operand_tile`] that starts at `index`, in a row that is a multiple of 8. With `rows_of_k`, K
/// runs down the tile's rows.
#[track_caller]
pub fn descriptor<'b>(
    f: &'b Builder,
    tile: Array<'b>,
    index: impl List + Argument,
    rows_of_k: bool,
) -> Value<'b> {
    call!(f, descriptor(tile, index, rows_of_k)).value()
}

/// The row, of its warpgroup's 64, and the column that a register of a `wgmma` accumulator holds.
#[track_caller]
pub fn accumulator_element(f: &Builder, register: impl Operand) -> [Value<'_>; 2] {
    call!(f, accumulator_element(register)).values()
}

/// Waits for every `wgmma`, and keeps reads of a local array of sums after that.
#[track_caller]
pub fn wgmma_wait(f: &Builder, accumulator: Array) {
    call!(f, wgmma_wait(accumulator));
}

/// The word that tells `tcgen05.mma` its types, its shape, and for each operand whether K runs down its rows.
#[track_caller]
pub fn mma_description(f: &Builder, dtype: DType, [m, n]: [usize; 2], transposed: [bool; 2]) -> Value<'_> {
    call!(f, mma_description(dtype, m, n, transposed[0], transposed[1])).value()
}

/// `mbarrier`s, ready for use. A cluster must meet before its workgroups use each other's.
#[track_caller]
pub fn barriers(f: &Builder, count: usize, arrivals: usize) -> Array<'_> {
    call!(f, barriers(count, arrivals)).array()
}

/// All workgroups meet, for the `turn`th time from 0. `counter[0]` starts as 0. All must be resident at once.
#[track_caller]
pub fn grid_sync(f: &Builder, counter: Array, turn: impl Operand, workgroups: impl Operand) {
    call!(f, grid_sync(counter, turn, workgroups));
}

/// A ring of stages between a producer and its consumers, with two `mbarrier`s for each.
///
/// Each side counts its turns from 0, and turn `n` takes stage `n % stages`.
#[derive(Clone)]
pub struct Pipeline<'b> {
    f: &'b Builder,
    ring: Returned<'b>,
}

impl<'b> Pipeline<'b> {
    /// One whose stages are empty again after this many calls of [`release`](Self::release). All threads make it together.
    #[track_caller]
    pub fn new(f: &'b Builder, stages: usize, releases: usize) -> Pipeline<'b> {
        Pipeline { f, ring: call!(f, pipeline(stages, releases)) }
    }

    /// One thread waits for an empty stage, announces the bytes to land on its [`full`](Self::full), and gets its index.
    #[track_caller]
    pub fn acquire(&self, turn: impl Operand, bytes: impl Operand) -> Value<'b> {
        call!(self.f, acquire(&self.ring, turn, bytes)).value()
    }

    /// Waits for a full stage, and gives its index.
    #[track_caller]
    pub fn wait(&self, turn: impl Operand) -> Value<'b> {
        call!(self.f, wait(&self.ring, turn)).value()
    }

    /// A warp has finished with a stage, and tells each workgroup of its cluster, which has this many.
    #[track_caller]
    pub fn release(&self, turn: impl Operand, cluster: usize) {
        call!(self.f, release(&self.ring, turn, cluster));
    }

    /// The barrier that a stage's copies land on.
    #[track_caller]
    pub fn full(&self, stage: impl Operand) -> Array<'b> {
        self.ring.field("full").array().at(stage)
    }

    /// The barrier that counts a stage's releases.
    #[track_caller]
    pub fn empty(&self, stage: impl Operand) -> Array<'b> {
        self.ring.field("empty").array().at(stage)
    }
}

/// Work stealing by cluster launch control. It is for Blackwell, and a grid of one dimension.
#[derive(Clone)]
pub struct Thief<'b> {
    f: &'b Builder,
    state: Returned<'b>,
}

impl<'b> Thief<'b> {
    /// Makes its barrier and its place for the answer. All threads do that together.
    #[track_caller]
    pub fn new(f: &'b Builder) -> Thief<'b> {
        Thief { f, state: call!(f, thief()) }
    }

    /// Cancels a workgroup that has not started, and gives its index. Turns count from 0. After -1, for none, do not ask
    /// again.
    #[track_caller]
    pub fn steal(&self, turn: impl Operand) -> Value<'b> {
        call!(self.f, steal(&self.state, turn)).value()
    }
}

/// A pool of columns of Blackwell's tensor memory.
#[must_use = "the columns must be freed"]
pub struct TensorMemory<'b> {
    f: &'b Builder,
    pool: Returned<'b>,
    /// A script's changes to `pool` do not outlast its call, so the columns that are taken are counted here.
    taken: usize,
}

impl<'b> TensorMemory<'b> {
    /// Allocates the columns. All threads do that together, and later [free](Self::free) them.
    #[track_caller]
    pub fn new(f: &'b Builder, columns: usize) -> TensorMemory<'b> {
        TensorMemory { f, pool: call!(f, tensor_memory(columns)), taken: 0 }
    }

    /// The address of the pool's next columns. Adding `row << 16` names a row.
    #[track_caller]
    pub fn take(&mut self, columns: usize) -> Value<'b> {
        let address = call!(self.f, _address(&self.pool, self.taken, columns)).value();
        self.taken = self.taken.saturating_add(columns);
        address
    }

    /// Gives the columns back. All threads call it together.
    #[track_caller]
    pub fn free(self) {
        call!(self.f, free(&self.pool));
    }
}
