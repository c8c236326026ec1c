//! Each vendor's instructions, by their own names.

use wavetile_target_tags::Vendor;

use super::script;

/// The names without the `T.namespace.` that scripts put before them.
fn bare_names(vendor: Vendor) -> Vec<String> {
    script::names(vendor).iter().filter_map(|name| name.splitn(3, '.').nth(2)).map(str::to_owned).collect()
}

#[doc = include_str!("../../docs/reference/rocm/op.md")]
pub mod rocm {
    names!(rocm::op, "mfma_f32_16x16x16_f16" => super::bare_names(super::Vendor::Amd));
}

#[doc = include_str!("../../docs/reference/cuda/op.md")]
pub mod cuda {
    names!(cuda::op, "wgmma.fence" => super::bare_names(super::Vendor::Nvidia));
}
