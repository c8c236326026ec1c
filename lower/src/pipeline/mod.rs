//! Software pipelining: has the copies of a `T.Pipelined` loop run ahead of the work that needs them.
//!
//! `dependence` finds what can run early. Each copy then gets the first *transport* that can carry it:
//!
//! | transport | who runs it | how far ahead |
//! |---|---|---|
//! | TMA, which dispatch has chosen | a producer's waves, by `warp_specialization` | as far as its ring has room |
//! | asynchronous copies of 16 bytes | likewise | likewise |
//! | asynchronous copies of 16 bytes | the kernel's own threads, by `prefetch` | the loop's stages, less one |
//! | registers | likewise | one iteration |
//!
//! A *schedule* says how many iterations ahead each statement runs, and in which order. `prefetch` makes one for
//! copies and `rotation` for asynchronous GEMMs, and the `expander` writes out prologue, steady loop and epilogue.

mod async_gemms;
mod dependence;
mod expander;
mod gemms_by_hand;
mod prefetch;
mod rotation;
mod transport;
mod wait_sinking;
mod warp_specialization;

pub(crate) use dependence::{Slice, Streams};
pub(crate) use expander::predicate;
pub use warp_specialization::{PRODUCER_THREADS, deepest_ring};
use wavetile_ir::{Diagnostic, Op, Schedule, Span, Stmt, visit};

use crate::thread::rasterize;
use crate::{Context, remove_dead_code};

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_pipelined = |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. });
    if visit::any(&cx.kernel.body, &mut { is_pipelined }) {
        warp_specialization::run(cx);
        prefetch::run(cx)?;
        let mut body = std::mem::take(&mut cx.kernel.body);
        remove_dead_code(cx, &mut body);
        cx.kernel.body = body;
        rasterize::plan(cx);
    }
    async_gemms::run(cx)?;
    gemms_by_hand::run(cx);
    cx.learn();
    Ok(())
}

fn say_fewer_stages(cx: &mut Context, span: Span, stages: u32) {
    let message = format!(
        "this loop has {stages} stage(s), since more do not fit in the shared memory of {}",
        cx.target()
    );
    cx.report.notes.push(Diagnostic::new(span, message));
}
