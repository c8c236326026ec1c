//! What can be proved of a kernel without running it, for the builder and the passes alike.

mod facts;
mod jumps;
mod sum;
mod uniformity;

pub use facts::Facts;
pub use jumps::{before_jumps, divergent_jump, has_continue, has_jump};
pub use sum::Sum;
pub use uniformity::Uniformity;
