//! What can be proved of a kernel without running it, for the builder and the passes alike.

mod facts;
mod sum;
pub mod uniformity;

pub use facts::Facts;
pub use sum::Sum;
