//! The attributes, which are documented here so that their examples are tested.

/// Writes a function in Rust's own syntax. See [the guide](crate::builder::guide).
pub use wavetile_macros::device;
/// Writes a function in Rust's own syntax. See [the guide](crate::builder::guide).
pub use wavetile_macros::kernel;
