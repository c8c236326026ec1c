//! AMD's instructions, as tables.

pub mod lanes;
pub mod matrix;

use std::borrow::Cow;

use wavetile_ir::{DType, Intrinsic, Type};

const fn llvm(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(Cow::Borrowed(name))
}

/// `s_barrier`, which waits for no memory by itself.
pub const BARRIER: Intrinsic = llvm("llvm.amdgcn.s.barrier");
/// `s_waitcnt`, with its counts as the instruction encodes them.
pub const WAIT: Intrinsic = llvm("llvm.amdgcn.s.waitcnt");
/// `s_wait_dscnt`: `(pending)`, an `int16`.
pub const WAIT_SHARED: Intrinsic = llvm("llvm.amdgcn.s.wait.dscnt");
/// `s_wait_loadcnt` and `s_wait_storecnt`: `(pending)`, an `int16`.
pub const WAIT_GLOBAL: [Intrinsic; 2] =
    [llvm("llvm.amdgcn.s.wait.loadcnt"), llvm("llvm.amdgcn.s.wait.storecnt")];
/// Waits for every store on RDNA 3. LLVM has no intrinsic for it.
pub const WAIT_STORES: Intrinsic = Intrinsic::Assembly {
    template: Cow::Borrowed("s_waitcnt_vscnt null, 0x0"),
    constraints: Cow::Borrowed(""),
};
/// Keeps LLVM from moving memory accesses across it, and emits nothing.
pub const ORDER: Intrinsic = Intrinsic::Fence(Cow::Borrowed("wavefront"));
/// Orders global memory within a workgroup.
pub const FENCE: Intrinsic = Intrinsic::Fence(Cow::Borrowed("workgroup"));
/// Orders it within the device, whose L2 caches it writes back and invalidates.
pub const DEVICE_FENCE: Intrinsic = Intrinsic::Fence(Cow::Borrowed("agent"));
/// Keeps LLVM's scheduler from moving instructions across it: `(the kinds that may cross)`.
pub const SCHEDULING_BARRIER: Intrinsic = llvm("llvm.amdgcn.sched.barrier");
/// Emits nothing, but needs a word in a vector register at this point.
pub const USE: Intrinsic =
    Intrinsic::Assembly { template: Cow::Borrowed(""), constraints: Cow::Borrowed("v") };
/// `s_sleep`: `(units of 64 cycles)`.
pub const SLEEP: Intrinsic = llvm("llvm.amdgcn.s.sleep");
/// `s_setprio`: `(priority)`, an `int16`.
pub const PRIORITY: Intrinsic = llvm("llvm.amdgcn.s.setprio");
/// `v_mov_b32` with DPP: `(old, value, control, row mask, bank mask, zero invalid lanes)`.
pub const DPP: Intrinsic = llvm("llvm.amdgcn.update.dpp.i32");
/// `ds_swizzle_b32`: `(value, pattern)`.
pub const SWIZZLE: Intrinsic = llvm("llvm.amdgcn.ds.swizzle");
/// `ds_bpermute_b32`: `(4 × lane, value)`.
pub const PERMUTE: Intrinsic = llvm("llvm.amdgcn.ds.bpermute");
/// `v_permlanex16_b32`: `(old, value, low selectors, high selectors, fetch inactive lanes, zero invalid lanes)`.
pub const OTHER_ROW: Intrinsic = llvm("llvm.amdgcn.permlanex16.i32");
/// `v_permlane16_swap_b32` and `v_permlane32_swap_b32`: `(a, b, fetch inactive lanes, zero invalid lanes)`.
pub const SWAP_ROWS: Intrinsic = llvm("llvm.amdgcn.permlane16.swap");
pub const SWAP_HALVES: Intrinsic = llvm("llvm.amdgcn.permlane32.swap");
/// `v_readfirstlane_b32`.
pub const FIRST_LANE: Intrinsic = llvm("llvm.amdgcn.readfirstlane.i32");
/// The lanes' conditions as bits, in a wave of 32 and of 64.
pub const BALLOTS: [Intrinsic; 2] = [llvm("llvm.amdgcn.ballot.i32"), llvm("llvm.amdgcn.ballot.i64")];
/// `v_readlane_b32`: `(value, lane)`.
pub const READ_LANE: Intrinsic = llvm("llvm.amdgcn.readlane.i32");
/// `buffer_load ... lds`: `(descriptor, the wave's place, bytes, offset, scalar offset, immediate, cache policy)`.
pub const ASYNC_COPY: Intrinsic = llvm("llvm.amdgcn.raw.buffer.load.lds");

/// `v_cvt_pk_f32_fp8` and `_bf8`: `(word, whether its high half)`.
pub const WIDEN: [Intrinsic; 2] = [llvm("llvm.amdgcn.cvt.pk.f32.fp8"), llvm("llvm.amdgcn.cvt.pk.f32.bf8")];
/// `v_cvt_pk_fp8_f32` and `_bf8_`: `(a, b, word, whether into its high half)`.
pub const NARROW: [Intrinsic; 2] = [llvm("llvm.amdgcn.cvt.pk.fp8.f32"), llvm("llvm.amdgcn.cvt.pk.bf8.f32")];

/// `ds_read_b64_tr_b16` and `_b8`, by the bits of an element, with the type that each returns. Sixteen lanes read the
/// rows of a block that is 16 elements wide, and lane `n` gets column `n`.
pub static TRANSPOSING_READS: [(u32, Intrinsic, Type); 2] = [
    (16, llvm("llvm.amdgcn.ds.read.tr16.b64.v4i16"), Type { dtype: DType::U16, length: 4 }),
    (8, llvm("llvm.amdgcn.ds.read.tr8.b64.v2i32"), Type { dtype: DType::U32, length: 2 }),
];

/// The type that a buffer instruction moves for this many bytes, and how an intrinsic's name spells it.
pub fn buffer_type(bytes: u32) -> (Type, &'static str) {
    let (dtype, length, suffix) = match bytes {
        1 => (DType::U8, 1, "i8"),
        2 => (DType::U16, 1, "i16"),
        4 => (DType::U32, 1, "i32"),
        8 => (DType::U32, 2, "v2i32"),
        _ => (DType::U32, 4, "v4i32"),
    };
    (Type { dtype, length }, suffix)
}
