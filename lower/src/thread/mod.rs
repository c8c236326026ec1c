//! The expansion of tile IR into thread IR, in which each thread runs by itself, and the passes over that.

pub(crate) mod allocate;
pub(crate) mod barriers;
pub(crate) mod converge;
pub(crate) mod dynamic_indexing;
pub(crate) mod expand;
mod footprint;
pub(crate) mod forward;
pub mod licm;
pub mod math;
pub(crate) mod narrow;
pub(crate) mod owned;
pub(crate) mod peel;
pub(crate) mod rasterize;
mod select;
pub(crate) mod spill;
pub(crate) mod swizzle;
pub mod synchronization;
pub(crate) mod wave_padding;
