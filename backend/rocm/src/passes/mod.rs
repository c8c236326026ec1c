//! Every pass that a kernel for an AMD GPU goes through, and those that only these GPUs need.

mod fp8;
pub mod intrinsics;
mod lds_prefetch;
mod memory;
mod operand_hoisting;
mod ping_pong;
pub mod select;
mod wide_stores;
mod xcd;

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
        BALLOT,
        CONTROL_FLOW,
        LIVE_RANGES,
        pass!("operand-hoisting", operand_hoisting::run),
        DISPATCH,
        LAYOUT,
        SOFTWARE_PIPELINE,
        EXPAND,
        INLINE,
        PACK,
        pass!("wide-stores", wide_stores::run),
        SWIZZLE,
        pass!("licm", memory::hoist_loads),
        RASTERIZE,
        pass!("xcd-remap", xcd::run),
        SPILL,
        ALLOCATE,
        BARRIERS,
        SYNCHRONIZATION,
        pass!("ping-pong", ping_pong::run),
        pass!("lds-prefetch", lds_prefetch::run),
        PEEL,
        pass!("fp8", fp8::run),
        MATH,
        pass!("intrinsics", intrinsics::run),
    ],
    selection: &[DYNAMIC_INDEXING, pass!("select", select::run), FORWARD],
};
