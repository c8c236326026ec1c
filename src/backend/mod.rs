//! What each vendor's back end offers.
//!
//! [`rocm`] and [`cuda`] have the same five parts, whose tables are generated from the compiler's own, and share the
//! [`schedulers`]. To add to them,
//! see [`Intrinsic`](crate::Intrinsic), [`Tag`](crate::Tag) and [`Variant`](crate::builder::Variant). Any release may
//! lengthen a list, and change its order.
//!
//! ```
//! use wavetile::Compiler;
//! use wavetile::backend::{cuda, rocm};
//!
//! let compiler = Compiler::new().target(rocm::target_tags::MI300X)?.target(cuda::target_tags::H100)?;
//! assert_eq!(rocm::target_tags::MI300X.wave_size(), 64);
//! assert_eq!(cuda::operator::WGMMA.primitive(), "gemm");
//! # Ok::<(), wavetile::Error>(())
//! ```

/// The function `names` of a vendor's part, from the part's path, an item of its list, and the list.
macro_rules! names {
    ($vendor:ident::$part:ident, $item:literal => $names:expr) => {
        /// The names in this module's table.
        ///
        /// ```
        #[doc = concat!("let names = wavetile::backend::", stringify!($vendor), "::", stringify!($part), "::names();")]
        #[doc = concat!("assert!(names.iter().any(|name| name == ", stringify!($item), "));")]
        /// ```
        pub fn names() -> Vec<String> {
            $names
        }
    };
}

mod gpu;
#[cfg(feature = "script")]
mod lang;
mod op;
mod operator;
#[cfg(feature = "script")]
pub mod schedulers;
mod script;
mod target_tags;

pub use self::gpu::{Gpu, Vendor};
pub use self::operator::Operator;
pub use self::script::Instruction;

/// AMD's GPUs: code objects, launched through HIP or ROCR.
pub mod rocm {
    #[cfg(feature = "script")]
    pub use super::lang::rocm as lang;
    pub use super::op::rocm as op;
    pub use super::operator::rocm as operator;
    pub use super::script::rocm as script;
    pub use super::target_tags::rocm as target_tags;
}

/// NVIDIA's GPUs: PTX, launched through the CUDA driver.
#[cfg(feature = "cuda")]
pub mod cuda {
    #[cfg(feature = "script")]
    pub use super::lang::cuda as lang;
    pub use super::op::cuda as op;
    pub use super::operator::cuda as operator;
    pub use super::script::cuda as script;
    pub use super::target_tags::cuda as target_tags;
}
