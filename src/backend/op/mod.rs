//! A function for each of a vendor's instructions. The lists beside this file are generated from the back ends' tables.

use wavetile_target_tags::Vendor;

use super::script;
use crate::builder::{Array, Builder, Numbers, Operand, Value};

/// The Rust type for a kind of parameter.
macro_rules! parameter {
    (number) => { impl Operand };
    (numbers) => { impl Numbers };
    (element) => { Array<'b> };
    (immediate) => { u32 };
}

/// The Rust type for so many results, and with `Results` after that count, their value. `n` is a count that depends on
/// the instruction's width.
macro_rules! results {
    (0) => { () };
    (1) => { Value<'b> };
    (n) => { Vec<Value<'b>> };
    ($count:tt) => { [Value<'b>; $count] };
    (0, $results:expr) => { _ = $results };
    (1, $results:expr) => { $results.get(0) };
    (n, $results:expr) => { $results.to_vec() };
    ($count:tt, $results:expr) => { $results.to_array() };
}

/// A function for each `name[width] = "name in scripts" (parameter: kind, ...) -> results`.
macro_rules! instructions {
    ($(
        $(#[$doc:meta])*
        $function:ident $([$width:ident])? = $name:literal ($($parameter:ident: $kind:ident),*) -> $count:tt;
    )*) => {$(
        $(#[$doc])*
        #[track_caller]
        // Inlining leaves the code to the crates that call it.
        #[inline]
        #[allow(clippy::too_many_arguments, clippy::needless_lifetimes, clippy::unused_unit)]
        pub fn $function<'b>(f: &'b Builder, $($width: u32,)? $($parameter: parameter!($kind)),*) -> results!($count) {
            results!($count, f.instruction(&$name $(.replace('N', &$width.to_string()))?, &[$(&$parameter),*]))
        }
    )*};
}

/// The names without the `T.namespace.` that scripts put before them.
fn bare_names(vendor: Vendor) -> Vec<String> {
    script::names(vendor).iter().filter_map(|name| name.splitn(3, '.').nth(2)).map(str::to_owned).collect()
}

#[doc = include_str!("../../../docs/reference/rocm/op.md")]
pub mod rocm {
    use super::*;

    include!("rocm.rs");
    names!(rocm::op, "mfma_f32_16x16x16_f16" => bare_names(Vendor::Amd));
}

#[doc = include_str!("../../../docs/reference/cuda/op.md")]
#[cfg(feature = "cuda")]
pub mod cuda {
    use super::*;

    include!("cuda.rs");
    names!(cuda::op, "wgmma.fence" => bare_names(Vendor::Nvidia));
}
