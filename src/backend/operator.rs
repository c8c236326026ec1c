//! Each vendor's variants of the tile primitives, as constants. A test holds them to the back ends' own lists.

use std::fmt;

use crate::Constant;

/// One of the compiler's own ways to do a tile primitive. It stands for its name wherever a variant is named.
///
/// ```
/// use wavetile::Compiler;
/// use wavetile::backend::rocm::operator::{MFMA, MFMA_32X32};
///
/// assert!(MFMA_32X32.priority() > MFMA.priority());
/// // For a script that has `T.gemm(a, b, c, dispatch=variant)`.
/// let compiler = Compiler::new().define("variant", MFMA);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operator {
    name: &'static str,
    primitive: &'static str,
    priority: i32,
}

impl Operator {
    /// The name that `dispatch=` takes, and that `explain` shows.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// What it does: `gemm`, `copy`, `reduce` or `atomic_add`.
    pub const fn primitive(self) -> &'static str {
        self.primitive
    }

    /// Higher goes first. The portable variants have 0 and always work, so one below that is taken only by name.
    pub const fn priority(self) -> i32 {
        self.priority
    }
}

impl AsRef<str> for Operator {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl From<Operator> for Constant {
    fn from(operator: Operator) -> Constant {
        operator.name.into()
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// A constant for each `NAME = name, primitive, priority`, and the list of them.
macro_rules! operators {
    ($($(#[$doc:meta])* $constant:ident = $name:literal, $primitive:literal, $priority:literal;)*) => {
        use super::Operator;

        $(
            $(#[$doc])*
            pub const $constant: Operator = Operator { name: $name, primitive: $primitive, priority: $priority };
        )*

        /// Every variant of this vendor's.
        pub const ALL: &[Operator] = &[$($constant),*];
    };
}

#[doc = include_str!("../../docs/reference/rocm/operator.md")]
pub mod rocm {
    operators! {
        /// CDNA's matrix instructions of 32 × 32.
        MFMA_32X32 = "mfma_32x32", "gemm", 11;
        /// CDNA's other matrix instructions.
        MFMA = "mfma", "gemm", 10;
        /// RDNA's matrix instructions.
        WMMA = "wmma", "gemm", 10;
        /// Reductions that cross lanes by data-parallel primitives.
        DPP = "dpp", "reduce", 10;
    }

    names!(rocm::operator, "mfma" => ALL.iter().map(ToString::to_string).collect());
}

#[doc = include_str!("../../docs/reference/cuda/operator.md")]
#[cfg(feature = "cuda")]
pub mod cuda {
    operators! {
        /// Loads into shared memory by the Tensor Memory Accelerator.
        TMA = "tma", "copy", 20;
        /// Stores of accumulators by TMA. Only the compiler chooses it, once layouts are known.
        TMA_STORE = "tma store", "copy", 0;
        /// Atomic additions of accumulators by TMA. Only the compiler chooses it, once layouts are known.
        TMA_ADD = "tma add", "atomic_add", 0;
        /// Copies of accumulators to shared memory. Only the compiler chooses it, once layouts are known.
        STMATRIX = "stmatrix", "copy", 0;
        /// Blackwell's matrix instructions, which accumulate in tensor memory.
        TCGEN05 = "tcgen05", "gemm", 20;
        /// Hopper's warpgroup matrix instructions.
        WGMMA = "wgmma", "gemm", 20;
        /// The same for 8-bit floats, with partial sums promoted to full precision.
        WGMMA_FP8 = "wgmma_fp8", "gemm", 20;
        /// The same with no promotion, which is less exact.
        WGMMA_FP8_FAST = "wgmma_fp8_fast", "gemm", -1;
        /// Warpgroup matrix instructions for `float32` operands, which they truncate to TF32.
        WGMMA_TF32 = "wgmma_tf32", "gemm", -1;
        /// The matrix instructions of one warp.
        MMA = "mma", "gemm", 10;
        /// The same with operands of 8-bit floats.
        MMA_FP8 = "mma_fp8", "gemm", -1;
    }

    names!(cuda::operator, "wgmma" => ALL.iter().map(ToString::to_string).collect());
}
