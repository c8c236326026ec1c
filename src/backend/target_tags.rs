//! Each product as a constant. Its figures are the table's, and a test holds these lists to it.

/// A constant for each `NAME = tag`, and the list of them.
macro_rules! gpus {
    ($($constant:ident = $tag:literal;)*) => {
        use crate::backend::Gpu;

        $(
            #[doc = concat!("`", $tag, "`.")]
            pub const $constant: Gpu = Gpu::listed($tag);
        )*

        /// Every product of this vendor's.
        pub const ALL: &[Gpu] = &[$($constant),*];
    };
}

#[doc = include_str!("../../docs/reference/rocm/target_tags.md")]
pub mod rocm {
    gpus! {
        MI210 = "amd/mi210";
        MI250X = "amd/mi250x";
        MI300A = "amd/mi300a";
        MI300X = "amd/mi300x";
        MI325X = "amd/mi325x";
        MI350X = "amd/mi350x";
        MI355X = "amd/mi355x";
        RX7600 = "amd/rx7600";
        RX7800XT = "amd/rx7800xt";
        RX7900XTX = "amd/rx7900xtx";
        W7900 = "amd/w7900";
        RYZEN_AI_300 = "amd/ryzen-ai-300";
        RYZEN_AI_MAX = "amd/ryzen-ai-max";
        RX9060XT = "amd/rx9060xt";
        RX9070XT = "amd/rx9070xt";
    }

    names!(rocm::target_tags, "amd/mi300x" => ALL.iter().map(ToString::to_string).collect());
}

#[doc = include_str!("../../docs/reference/cuda/target_tags.md")]
#[cfg(feature = "cuda")]
pub mod cuda {
    gpus! {
        A100 = "nvidia/a100";
        L40S = "nvidia/l40s";
        RTX4090 = "nvidia/rtx4090";
        H100 = "nvidia/h100";
        H200 = "nvidia/h200";
        B200 = "nvidia/b200";
        RTX5090 = "nvidia/rtx5090";
    }

    names!(cuda::target_tags, "nvidia/h100" => ALL.iter().map(ToString::to_string).collect());
}
