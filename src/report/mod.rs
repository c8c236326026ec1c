//! What the tools of a [`Compilation`](crate::Compilation) find. They treat scripts and built functions alike.
//!
//! | tool | gives | as the command |
//! |---|---|---|
//! | [`explain`](crate::Compilation::explain) | [`Explanation`] | `wavetile explain` |
//! | [`resources`](crate::Compilation::resources) | [`Resources`] | |
//! | [`check`](crate::Compilation::check) | [`Check`] | `wavetile run --check` |
//! | [`profile`](crate::Compilation::profile) | [`Profile`] | `wavetile profile` |

mod call;
mod explain;
#[cfg(feature = "emulator")]
mod profile;
mod resources;

pub use self::explain::Explanation;
#[cfg(feature = "emulator")]
pub use self::profile::{LaunchProfile, Profile};
pub use self::resources::Resources;
pub use crate::check::{Check, Comparison};
