//! The attributes, which are documented here so that their examples are tested.

/// Gives a function that kernels call the syntax of [`#[kernel]`](macro@kernel). It takes `f: &Builder`, and is built in place.
pub use wavetile_macros::device;
#[doc = include_str!("../docs/reference/kernel.md")]
pub use wavetile_macros::kernel;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Tutorial;

/// What a condition or a loop would change at compile time is refused.
///
/// ```compile_fail,E0596
/// use wavetile::prelude::*;
///
/// #[kernel]
/// fn gather(f: &Builder, x: Tensor<f32, n>) {
///     for _ in f.kernel(1, 64) {
///         let mut seen = Vec::<Value>::new();
///         for i in 0..n {
///             seen.push(x[i]);
///         }
///     }
/// }
/// ```
///
/// So is a `return` that only a closure of the macro's would take.
///
/// ```compile_fail
/// use wavetile::prelude::*;
///
/// #[wavetile::device]
/// fn unless_negative(f: &Builder, x: Array) {
///     if x[0] < 0 {
///         return;
///     }
///     x[1] = 1;
/// }
/// ```
#[cfg(doctest)]
struct Refusals;
