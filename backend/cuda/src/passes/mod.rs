//! Every pass that a kernel for an NVIDIA GPU goes through, and those that only these GPUs need.

mod accumulator_init;
mod epilogue_elision;
mod epilogue_prefetch;
mod fp8;
pub mod intrinsics;
mod matrix_copies;
mod mbarriers;
mod memory;
mod multicast;
mod registers;
mod select;
mod synchronization;
mod tensor_memory;
mod tma_stores;
mod warp_specialization;
mod warpgroup_ping_pong;

pub use warp_specialization::in_one_lane;
use wavetile_lower::pass;
use wavetile_lower::pass::*;

pub static PIPELINE: Pipeline = Pipeline {
    lowering: &[
        WHOLE_WAVES,
        OUTLINE,
        IF_CONVERSION,
        NORMALIZE,
        OWN_REGISTERS,
        VARIABLES,
        COPIES,
        CONTROL_FLOW,
        LIVE_RANGES,
        pass!("epilogue-elision", epilogue_elision::run),
        DISPATCH,
        LAYOUT,
        SOFTWARE_PIPELINE,
        pass!("multicast", multicast::run),
        pass!("tma-stores", tma_stores::plan),
        pass!("stmatrix", matrix_copies::plan),
        pass!("warpgroup-ping-pong", warpgroup_ping_pong::run),
        pass!("reserve-tensor-memory", tensor_memory::reserve),
        EXPAND,
        INLINE,
        PACK,
        SWIZZLE,
        pass!("intrinsics", intrinsics::run),
        pass!("residency", registers::choose_residency),
        pass!("epilogue-prefetch", epilogue_prefetch::run),
        RASTERIZE,
        pass!("drain-tma-stores", tma_stores::drain),
        pass!("tensor-memory", tensor_memory::run),
        SPILL,
        ALLOCATE,
        BARRIERS,
        pass!("proxy-fences", synchronization::prepare),
        SYNCHRONIZATION,
        PEEL,
        pass!("fp8", fp8::run),
        MATH,
    ],
    selection: &[DYNAMIC_INDEXING, pass!("select", select::run), FORWARD],
};
