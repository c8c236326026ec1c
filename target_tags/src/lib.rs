//! What each GPU is, as data.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod table;
mod target;

pub use table::{ARCHITECTURES, TAGS};
pub use target::{Target, TargetError};

/// Who makes a GPU, which decides the back end and the drivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// AMD: code objects, launched through HIP.
    Amd,
    /// NVIDIA: PTX, launched through CUDA.
    Nvidia,
}

/// An instruction set, and the limits that all its chips share.
#[derive(Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The name that LLVM and the driver use, such as `gfx942`.
    pub name: &'static str,
    /// Who makes it.
    pub vendor: Vendor,
    /// Lanes in a wave.
    pub wave_size: u32,
    /// The most threads in a workgroup.
    pub max_threads: u32,
    /// The most shared memory (LDS) that one workgroup can have, in bytes.
    pub shared_bytes: u32,
    /// How shared memory serves a wave.
    pub banks: Banks,
    /// 32-bit registers in a compute unit, over all lanes.
    pub registers_per_unit: u32,
    /// The compute units of each die (XCD), if a product has several that take a launch's workgroups in turn.
    pub units_per_die: Option<u32>,
    /// The features that a target id may switch on or off, in the order that it lists them.
    pub id_features: &'static [&'static str],
}

/// The banks of shared memory. Lanes of one group conflict when they touch different words of one bank.
#[derive(Debug, PartialEq, Eq)]
pub struct Banks {
    /// How many banks of 4 bytes there are.
    pub count: u32,
    /// The lanes that a 16-byte read serves together, as bit masks for each 32, where they are not consecutive.
    /// Every other access serves as many consecutive lanes as fill the banks once.
    pub wide_read_groups: &'static [u64],
}

/// One product, by a name such as `amd/mi300x`.
#[derive(Debug, PartialEq, Eq)]
pub struct Tag {
    /// The name that `-t` takes.
    pub name: &'static str,
    /// Its instruction set.
    pub architecture: &'static Architecture,
    /// Compute units, or streaming multiprocessors.
    pub compute_units: u32,
    /// Device memory in GiB.
    pub memory_gib: u32,
}
