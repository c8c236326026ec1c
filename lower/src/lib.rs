//! The passes that every back end shares, and the [`Backend`] trait. No pass here names a vendor.
//!
//! [`pass`](mod@pass) has each of them as a value, and a back end lists those that it runs, with its own, in a [`Pipeline`].
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod backend;
mod context;
mod dead_code;
pub mod explain;
mod fit;
mod launches;
pub mod pass;
pub mod pipeline;
mod report;
pub mod simplify;
pub mod thread;
pub mod tile;

pub use backend::{AsyncCopies, Backend, Compiled, Lowered, Observer, PassHook, compile};
pub use context::{Config, Context};
pub use dead_code::remove_dead_code;
pub use fit::Plan;
pub use pass::{Failure, Pass, Pipeline};
pub use report::{Remark, Report};
pub use thread::rasterize::TileDependence;

/// The path and the text of the script that others import as `wavetile.schedulers`.
pub const SCHEDULERS: (&str, &str) = ("wavetile/schedulers.py", include_str!("schedulers.py"));
