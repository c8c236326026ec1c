//! What each vendor's back end offers to scripts.
//!
//! [`rocm`] and [`cuda`] have the same five parts, whose tables are generated from the compiler's own. They are
//! here to be read and listed. To add to them, see [`Intrinsic`](crate::Intrinsic), [`Tag`](crate::Tag) and
//! [`Variant`](crate::builder::Variant). Any release may lengthen a list, and change its order.

use wavetile_target_tags::{TAGS, Vendor};

use crate::compiler::backend;

/// The namespace and the name of each instruction, once.
fn instructions(vendor: Vendor) -> Vec<(String, String)> {
    let namespaces = backend(vendor).namespaces();
    let all = namespaces
        .iter()
        .flat_map(|space| space.rows.iter().map(|row| (space.name.clone(), row.name.clone())));
    all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn tags(vendor: Vendor) -> Vec<String> {
    TAGS.iter().filter(|tag| tag.architecture.vendor == vendor).map(|tag| tag.name.to_owned()).collect()
}

fn functions((_, script): (&str, &str)) -> Vec<String> {
    let names = script.lines().filter_map(|line| Some(line.strip_prefix("def ")?.split_once('(')?.0));
    names.filter(|name| !name.starts_with('_')).map(str::to_owned).collect()
}

/// A vendor's module. Each part is `name, an item of its list => the list`.
macro_rules! vendor {
    ($(#[$doc:meta])* $vendor:ident { $($part:ident, $item:literal => $names:expr;)* }) => {
        $(#[$doc])*
        pub mod $vendor {$(
            #[doc = include_str!(concat!("../docs/reference/", stringify!($vendor), "/", stringify!($part), ".md"))]
            pub mod $part {
                use crate::backend::*;

                /// The names in this module's table.
                ///
                /// ```
                #[doc = concat!("let names = wavetile::backend::", stringify!($vendor), "::", stringify!($part), "::names();")]
                #[doc = concat!("assert!(names.iter().any(|name| name == ", stringify!($item), "));")]
                /// ```
                pub fn names() -> Vec<String> {
                    $names
                }
            }
        )*}
    };
}

fn in_scripts(vendor: Vendor) -> Vec<String> {
    instructions(vendor).iter().map(|(space, name)| format!("T.{space}.{name}")).collect()
}

fn alone(vendor: Vendor) -> Vec<String> {
    instructions(vendor).into_iter().map(|(_, name)| name).collect()
}

fn variants(vendor: Vendor) -> Vec<String> {
    backend(vendor).variants().iter().map(|variant| variant.name().to_owned()).collect()
}

vendor! {
    /// AMD's GPUs: code objects, launched through HIP or ROCR.
    rocm {
        lang, "operand_tile" => functions(wavetile_rocm::SCRIPT);
        op, "mfma_f32_16x16x16_f16" => alone(Vendor::Amd);
        operator, "mfma" => variants(Vendor::Amd);
        script, "T.rocm.s_setprio" => in_scripts(Vendor::Amd);
        target_tags, "amd/mi300x" => tags(Vendor::Amd);
    }
}

vendor! {
    /// NVIDIA's GPUs: PTX, launched through the CUDA driver.
    cuda {
        lang, "pipeline" => functions(wavetile_cuda::SCRIPT);
        op, "wgmma.fence" => alone(Vendor::Nvidia);
        operator, "wgmma" => variants(Vendor::Nvidia);
        script, "T.cuda.elect_sync" => in_scripts(Vendor::Nvidia);
        target_tags, "nvidia/h100" => tags(Vendor::Nvidia);
    }
}
