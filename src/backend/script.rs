//! The names under `T.rocm`, `T.cuda` and `T.ptx`, as data.

use std::collections::BTreeSet;
use std::fmt;

use wavetile_ir::intrinsic::Row;
use wavetile_target_tags::{ARCHITECTURES, Vendor};

use super::Gpu;
use crate::compiler::NAMESPACES;

/// A vendor's instruction, as a script calls it. It prints as its signature.
///
/// ```
/// use wavetile::backend::rocm::{script, target_tags};
///
/// let priority = script::instructions().find(|it| it.name() == "T.rocm.s_setprio").unwrap();
/// assert_eq!(priority.signature(), "T.rocm.s_setprio(priority: 0..=3)");
/// assert!(priority.is_on(target_tags::MI300X));
/// ```
#[derive(Clone, Copy)]
pub struct Instruction {
    vendor: Vendor,
    namespace: &'static str,
    row: &'static Row,
}

impl Instruction {
    /// Its whole name in scripts, such as `T.rocm.s_setprio`.
    pub fn name(&self) -> String {
        format!("T.{}.{}", self.namespace, self.row.name)
    }

    /// Its name, with what it takes and gives. A range stands for a compile-time integer.
    pub fn signature(&self) -> String {
        format!("T.{}.{}", self.namespace, self.row.signature())
    }

    /// The architectures that have it.
    pub fn architectures(&self) -> impl Iterator<Item = &'static str> + use<> {
        let Instruction { vendor, row, .. } = *self;
        let own = ARCHITECTURES.iter().filter(move |architecture| architecture.vendor == vendor);
        own.map(|architecture| architecture.name).filter(|name| row.is_on(name))
    }

    /// Whether a GPU has it.
    pub fn is_on(&self, gpu: Gpu) -> bool {
        self.architectures().any(|name| name == gpu.architecture())
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.signature())
    }
}

impl fmt::Debug for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Instruction({self})")
    }
}

fn instructions(vendor: Vendor) -> impl Iterator<Item = Instruction> {
    NAMESPACES.iter().filter(move |(own, _)| *own == vendor).flat_map(move |(_, namespace)| {
        namespace.rows.iter().map(move |row| Instruction { vendor, namespace: &namespace.name, row })
    })
}

/// Each instruction's name once, in order.
pub(super) fn names(vendor: Vendor) -> Vec<String> {
    BTreeSet::from_iter(instructions(vendor).map(|instruction| instruction.name())).into_iter().collect()
}

#[doc = include_str!("../../docs/reference/rocm/script.md")]
pub mod rocm {
    use super::{Instruction, Vendor};

    /// Every instruction. A name comes once for each form that it has on some architecture.
    pub fn instructions() -> impl Iterator<Item = Instruction> {
        super::instructions(Vendor::Amd)
    }

    names!(rocm::script, "T.rocm.s_setprio" => super::names(Vendor::Amd));
}

#[doc = include_str!("../../docs/reference/cuda/script.md")]
#[cfg(feature = "cuda")]
pub mod cuda {
    use super::{Instruction, Vendor};

    /// Every instruction. A name comes once for each form that it has on some architecture.
    pub fn instructions() -> impl Iterator<Item = Instruction> {
        super::instructions(Vendor::Nvidia)
    }

    names!(cuda::script, "T.cuda.elect_sync" => super::names(Vendor::Nvidia));
}
