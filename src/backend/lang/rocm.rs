#![doc = include_str!("../../../docs/reference/rocm/lang.md")]

use wavetile_rocm::SCRIPT;

use super::call;
use crate::DType;
use crate::builder::{Argument, Array, Builder, List, Operand, Pool, Value};

names!(rocm::lang, "operand_tile" => super::functions(SCRIPT));

/// The thread's wave, in a scalar register.
#[track_caller]
pub fn wave(f: &Builder) -> Value<'_> {
    call!(f, wave()).value()
}

/// A shared tile with rows of 128 bytes, after any dimension of stages. It is swizzled, so that neither a 16 × 16 matrix
/// instruction's reads nor 16-byte writes along the rows have bank conflicts.
#[track_caller]
pub fn operand_tile<'b>(
    f: &'b Builder,
    dtype: DType,
    shape: impl List + Argument,
    pool: Option<Pool<'b>>,
) -> Array<'b> {
    call!(f, operand_tile(shape, dtype, pool)).array()
}

/// On gfx950, has `waves` waves start to copy the part of a matrix that begins at a row and a column straight into a stage
/// of an [`operand_tile`]. It gives the count of instructions, for [`landed`].
///
/// Rows past the matrix give zero. Its rows must be a multiple of 16 bytes, and the tile's must end within them.
#[track_caller]
pub fn fetch<'b>(
    f: &'b Builder,
    matrix: Array<'b>,
    (row, column): (impl Operand, impl Operand),
    tile: Array<'b>,
    stage: impl Operand,
    waves: usize,
) -> usize {
    call!(f, fetch(matrix, row, column, tile, stage, waves)).value().to_usize()
}

/// Waits until all but the last `pending` instructions of every wave's [fetches](fetch) are in LDS.
#[track_caller]
pub fn landed(f: &Builder, pending: usize) {
    call!(f, landed(pending));
}

/// Has waves 4 to 7 fall one barrier behind waves 0 to 3, which share their SIMDs.
#[track_caller]
pub fn begin_ping_pong(f: &Builder) {
    call!(f, begin_ping_pong());
}

/// Has waves 4 to 7 catch up again.
#[track_caller]
pub fn end_ping_pong(f: &Builder) {
    call!(f, end_ping_pong());
}

/// Ends a region of ping-pong. Regions of memory work and of matrix work must alternate.
#[track_caller]
pub fn hand_over(f: &Builder, to_matrix_work: bool) {
    call!(f, hand_over(to_matrix_work));
}
