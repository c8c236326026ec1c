//! The register model that guides fitting, from tile IR alone.

use wavetile_ir::Space;

use super::tiles::bytes;
use crate::Context;
use crate::thread::allocate::Lifetimes;

/// The registers that any instruction can name.
const NAMED: u32 = 256;
/// The registers that a thread needs beside its fragments, for operands on their way and for addresses.
const WORKING: u32 = 80;

/// The most registers that each of so many threads can have, if their workgroup has a compute unit to itself.
fn limit(cx: &Context, threads: u32) -> u32 {
    let architecture = cx.target().architecture;
    // In a wave of 64 there are as many accumulators again.
    (architecture.registers_per_unit / threads).min(NAMED * architecture.wave_size / 32)
}

/// The bytes that so many threads have left of this many registers each, when the kernel's fragments are fullest.
fn left(cx: &Context, threads: u32, registers: u32) -> u64 {
    let size = |fragment| bytes(cx, fragment);
    let taken: u64 = Lifetimes::of(cx, Space::Fragment).fullest(size).into_iter().map(size).sum();
    u64::from(4 * registers.saturating_sub(WORKING) * threads).saturating_sub(taken)
}

/// The bytes that the workgroup could hold in registers beyond its fragments.
pub fn spare(cx: &Context) -> u64 {
    left(cx, cx.kernel.threads, limit(cx, cx.kernel.threads))
}

/// Those of them that loads could fill ahead of their use.
pub fn spare_for_loads(cx: &Context) -> u64 {
    left(cx, cx.kernel.threads, limit(cx, cx.kernel.threads).min(NAMED))
}

/// The threads that the workgroup needs so that its fragments leave registers to spare, as far as more threads bring more.
pub fn threads_wanted(cx: &Context) -> u32 {
    let mut threads = cx.kernel.threads;
    while left(cx, threads, NAMED) == 0
        && 2 * threads <= cx.target().architecture.max_threads
        && 2 * limit(cx, 2 * threads) > limit(cx, threads) + WORKING
    {
        threads *= 2;
    }
    threads
}
