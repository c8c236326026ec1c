//! What a GPU is like, as the compiler plans for it.

use std::fmt;

use wavetile_target_tags::{self as tags, Architecture, TAGS, Target};

/// Who makes a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Vendor {
    /// Its back end is [`rocm`](super::rocm).
    Amd,
    /// Its back end is [`cuda`](super::cuda).
    Nvidia,
}

/// A GPU that can be compiled for, with its sizes and limits. It stands for its name wherever a target is named.
///
/// Each product is a constant, in [`rocm::target_tags`](super::rocm::target_tags) or
/// [`cuda::target_tags`](super::cuda::target_tags).
///
/// ```
/// use wavetile::backend::rocm::target_tags::MI300X;
///
/// assert_eq!((MI300X.name(), MI300X.architecture()), ("amd/mi300x", "gfx942"));
/// let device = wavetile::emulator(MI300X)?;
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gpu {
    architecture: &'static Architecture,
    tag: Option<&'static tags::Tag>,
    /// The compute units, if they were given.
    units: Option<u32>,
}

impl Gpu {
    /// The GPU that a target is code for.
    pub(crate) const fn of(target: &Target) -> Gpu {
        Gpu { architecture: target.architecture, tag: target.tag, units: target.units }
    }

    /// The product of this name in the table. A constant with any other name does not compile.
    pub(super) const fn listed(name: &str) -> Gpu {
        let mut index = 0;
        while !TAGS[index].name.eq_ignore_ascii_case(name) {
            index += 1;
        }
        Gpu { architecture: TAGS[index].architecture, tag: Some(&TAGS[index]), units: None }
    }

    fn target(self) -> Target {
        Target { architecture: self.architecture, tag: self.tag, features: Vec::new(), units: self.units }
    }

    /// Its tag, such as `amd/mi300x`, or its architecture if the target named no product.
    pub const fn name(self) -> &'static str {
        match self.tag {
            Some(tag) => tag.name,
            None => self.architecture.name,
        }
    }

    /// Its instruction set, such as `gfx942` or `sm_90a`.
    pub const fn architecture(self) -> &'static str {
        self.architecture.name
    }

    /// Who makes it.
    pub const fn vendor(self) -> Vendor {
        match self.architecture.vendor {
            tags::Vendor::Amd => Vendor::Amd,
            tags::Vendor::Nvidia => Vendor::Nvidia,
        }
    }

    /// The lanes in a wave, or warp.
    pub const fn wave_size(self) -> u32 {
        self.architecture.wave_size
    }

    /// The most threads in a workgroup.
    pub const fn max_threads(self) -> u32 {
        self.architecture.max_threads
    }

    /// The most shared memory (LDS) that one workgroup can have.
    pub const fn shared_bytes(self) -> u32 {
        self.architecture.shared_bytes
    }

    /// How many banks of 4 bytes its shared memory has.
    pub const fn shared_banks(self) -> u32 {
        self.architecture.banks.count
    }

    /// The 32-bit registers in a compute unit, over all lanes.
    pub const fn registers_per_unit(self) -> u32 {
        self.architecture.registers_per_unit
    }

    /// Its compute units, or streaming multiprocessors. A bare architecture has those of its largest product.
    pub fn compute_units(self) -> u32 {
        self.target().compute_units()
    }

    /// The dies (XCDs) that take a launch's workgroups in turn, each with its own L2 cache.
    pub fn dies(self) -> u32 {
        self.target().dies()
    }

    /// Its memory, if it is a product that wavetile lists. A Ryzen shares the host's, so its figure is a usual share.
    pub fn memory_bytes(self) -> Option<u64> {
        self.tag.filter(|tag| TAGS.contains(tag)).map(|tag| u64::from(tag.memory_gib) << 30)
    }
}

/// Looks a GPU up by a name that [`Compiler::target`](crate::Compiler::target) takes.
impl std::str::FromStr for Gpu {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Gpu> {
        crate::compiler::target(name).map(|target| Gpu::of(&target))
    }
}

impl AsRef<str> for Gpu {
    fn as_ref(&self) -> &str {
        self.name()
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target().fmt(f)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({self})")
    }
}
