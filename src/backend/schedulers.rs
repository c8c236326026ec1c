//! Tile schedulers: ways to deal tiles out to persistent workgroups, for any target. Scripts have them as
//! `wavetile.schedulers`.
//!
//! ```
//! use wavetile::backend::schedulers;
//! use wavetile::{Compiler, DType};
//!
//! Compiler::new().target("amd/mi300x")?.build("owners", |f| {
//!     let y = f.output("y", DType::I32, [10, 6]);
//!     f.kernel(4, 64, |worker| {
//!         f.serial(schedulers::turns(f, 60, 4, worker), |turn| {
//!             y.store(schedulers::banded(f, worker + turn * 4, (10, 6), 8), worker);
//!         });
//!     });
//! })?;
//! # Ok::<(), wavetile::Error>(())
//! ```

use wavetile_lower::SCHEDULERS as SCRIPT;

use super::lang::call;
use crate::builder::{Builder, Operand, Returned, Value};

/// How many tiles a persistent worker takes: `worker`, `worker + workers`, and so on.
#[track_caller]
pub fn turns(f: &Builder, tiles: impl Operand, workers: impl Operand, worker: impl Operand) -> Value<'_> {
    call!(f, turns(tiles, workers, worker)).value()
}

/// The row and the column of a tile, in an order that goes down bands of rows, to share the L2 cache. A usual band is 8.
#[track_caller]
pub fn banded(
    f: &Builder,
    tile: impl Operand,
    (rows, columns): (impl Operand, impl Operand),
    band: usize,
) -> [Value<'_>; 2] {
    call!(f, banded(tile, rows, columns, band)).values()
}

/// As [`banded`], with the part of a split sum as well. One tile's parts are neighbours.
#[track_caller]
pub fn banded_parts(
    f: &Builder,
    tile: impl Operand,
    (rows, columns): (impl Operand, impl Operand),
    parts: impl Operand,
    band: usize,
) -> [Value<'_>; 3] {
    call!(f, banded_parts(tile, rows, columns, parts, band)).values()
}

/// As [`banded`], where each of `ranks` owns as many rows: from the next rank's round to its own.
#[track_caller]
pub fn remote_first(
    f: &Builder,
    tile: impl Operand,
    (rows, columns): (impl Operand, impl Operand),
    rank: impl Operand,
    ranks: impl Operand,
    band: usize,
) -> [Value<'_>; 2] {
    call!(f, remote_first(tile, rows, columns, rank, ranks, band)).values()
}

/// The block and the head of a tile of causal attention, in an order that starts with the most work.
#[track_caller]
pub fn longest_first(
    f: &Builder,
    tile: impl Operand,
    blocks: impl Operand,
    heads: impl Operand,
) -> [Value<'_>; 2] {
    call!(f, longest_first(tile, blocks, heads)).values()
}

/// One worker's even share of the iterations of all tiles.
#[derive(Clone)]
pub struct StreamK<'b> {
    f: &'b Builder,
    count_and_share: Returned<'b>,
}

impl<'b> StreamK<'b> {
    /// The share of `worker`, where each tile has this many iterations.
    #[track_caller]
    pub fn new(
        f: &'b Builder,
        tiles: impl Operand,
        iterations: impl Operand,
        workers: impl Operand,
        worker: impl Operand,
    ) -> StreamK<'b> {
        StreamK { f, count_and_share: call!(f, stream_k(tiles, iterations, workers, worker)) }
    }

    /// How many tiles the worker has a part of.
    #[track_caller]
    pub fn parts(&self) -> Value<'b> {
        self.count_and_share.get(0).value()
    }

    /// One of those parts: the tile, its first iteration, and how many iterations. Parts of one tile go to different
    /// workers, which must add them up, as with [`atomic_add`](crate::builder::Array::atomic_add).
    #[track_caller]
    pub fn part(&self, number: impl Operand) -> [Value<'b>; 3] {
        call!(self.f, part(&self.count_and_share.get(1), number)).values()
    }
}
