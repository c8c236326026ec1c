//! The expansion of tile IR into thread IR, in which each thread runs by itself, and the passes over that.

pub(crate) mod allocate;
pub(crate) mod barriers;
pub(crate) mod converge;
pub(crate) mod expand;
pub(crate) mod forward;
pub mod math;
pub(crate) mod narrow;
pub(crate) mod owned;
pub(crate) mod peel;
pub(crate) mod rasterize;
mod select;
pub(crate) mod swizzle;
