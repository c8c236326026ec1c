//! The passes that every back end shares, and the [`Backend`] trait. No pass here names a vendor.
//!
//! [`pipeline`] lists the passes in order; each opens with what it does.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod backend;
mod context;
mod converge;
pub mod dispatch;
mod expand;
pub mod explain;
mod explicit;
mod forward;
mod launches;
mod layout;
pub mod math;
mod narrow;
mod normalize;
mod order;
mod owned;
pub mod pipeline;
mod pool;
pub mod primitive;
pub mod schedule;
mod select;
pub mod simplify;
mod specialize;
mod split;
mod swizzle;
mod sync;
mod uniform;

pub use backend::{Backend, Compiled, Lowered, Observer, PassHook, VendorPass};
pub use context::Context;
pub use split::Steady;

/// The path and the text of the script that others import as `wavetile.schedulers`.
pub const SCHEDULERS: (&str, &str) = ("wavetile/schedulers.py", include_str!("schedulers.py"));
