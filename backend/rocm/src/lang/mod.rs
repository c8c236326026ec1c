//! Thread IR as AMD's instructions, and the passes that only AMD's GPUs need.

mod dies;
mod eights;
pub mod lanes;
pub mod memory;
mod overlap;
mod products;
mod resident;
mod stores;

use wavetile_ir::{DType, Diagnostic, Op};
use wavetile_lower::{Context, VendorPass};

use crate::op;
use crate::target_tags::Generation;

pub static PASSES: &[VendorPass] = &[
    VendorPass { name: "resident", after: "normalize", run: resident::run },
    VendorPass { name: "stores", after: "expand", run: stores::run },
    VendorPass { name: "dies", after: "order", run: dies::run },
    VendorPass { name: "overlap", after: "sync", run: overlap::run },
    VendorPass { name: "read ahead", after: "sync", run: products::read_ahead },
    VendorPass { name: "eights", after: "split", run: eights::run },
    VendorPass { name: "requests", after: "math", run: crate::script::requests::run },
];

pub fn select(cx: &mut Context) -> Result<(), Diagnostic> {
    memory::select(cx)?;
    cx.replace(|cx, op| match *op {
        Op::Barrier { global } => {
            // A fence on shared memory would also drain the global loads that are meant to stay in flight.
            let fence = if global { op::FENCE } else { op::ORDER };
            cx.call(fence.clone(), &[], &[]);
            if global {
                wait_for_all(cx)
            } else {
                wait(cx, None, Some(0))
            }
            cx.call(op::BARRIER, &[], &[]);
            Some(cx.call(fence, &[], &[]))
        }
        Op::Fetched { pending } => {
            wait(cx, Some(pending), None);
            Some(Vec::new())
        }
        Op::Shuffle { value, lane, xor, width, .. } => {
            Some(vec![cx.by_words(value, |cx, word| lanes::shuffle(cx, word, lane, xor, width))])
        }
        _ => None,
    })
}

/// Waits for every access to global memory and to LDS. A fence implies that, but in a loop LLVM 22 drops a fence's waits
/// if only the previous iteration has anything to wait for.
pub fn wait_for_all(cx: &mut Context) {
    wait(cx, Some(0), Some(0));
    match Generation::of(cx.target) {
        Generation::Rdna3 => drop(cx.call(op::WAIT_STORES, &[], &[])),
        Generation::Rdna4 => {
            let none = cx.int(DType::U16, 0);
            for counter in op::WAIT_GLOBAL {
                cx.call(counter, &[none], &[]);
            }
        }
        _ => {}
    }
}

/// Waits until at most this many accesses to global memory, and to LDS, are pending. On RDNA 3 the first count is of
/// loads alone, and RDNA 4 has counters of its own for global memory.
pub fn wait(cx: &mut Context, global: Option<u32>, shared: Option<u32>) {
    let (global, shared) =
        (global.map_or(63, |count| count.min(63)), shared.map_or(63, |count| count.min(63)));
    let (intrinsic, counts) = match Generation::of(cx.target) {
        Generation::Rdna4 => (op::WAIT_SHARED, cx.int(DType::U16, shared)),
        Generation::Rdna3 => (op::WAIT, cx.i32(global << 10 | shared << 4 | 0x7)),
        _ => (op::WAIT, cx.i32(global >> 4 << 14 | shared.min(15) << 8 | 0x70 | global & 0xF)),
    };
    cx.call(intrinsic, &[counts], &[]);
}
