//! The checks that find what a GPU would get wrong only now and then.
//!
//! Every load completes at once here, so none of them depends on timing: each keeps its own account of what
//! the kernel has made sure of.

pub(crate) mod clocks;
pub(crate) mod hazards;
pub(crate) mod races;
pub(crate) mod shadow;
pub(crate) mod waits;
