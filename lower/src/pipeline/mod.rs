//! Turns `T.Pipelined` into what the target does best.
//!
//! Copies that dispatch gave to TMA go to a producer, which runs ahead through a ring of stages, and so do gathers.
//! Other copies from global memory are fetched into a ring where the hardware can, or else loaded one iteration ahead,
//! into registers.

mod fetch;
mod gather;
mod overlap;
mod producer;
mod rotate;
mod staging;
mod streams;
mod waits;

pub use fetch::fills_whole;
pub use producer::{PRODUCER_THREADS, deepest_ring};
pub(crate) use streams::Streams;
use wavetile_ir::Diagnostic;

use crate::Context;
pub use crate::thread::rasterize::Dependence;

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    fetch::run(cx)?;
    gather::run(cx)?;
    staging::run(cx)?;
    producer::run(cx)?;
    overlap::run(cx)
}
