//! What each compiled kernel takes of a compute unit: threads, shared memory, and on AMD registers and spills.

use std::fmt;

use wavetile_ir::launch::{Code, Entry};
use wavetile_rocm::Usage;
use wavetile_runtime::internal;

use crate::Compilation;

/// What one specialization of a kernel takes of a compute unit. It prints as one line.
///
/// Registers, spills and scratch memory are read from AMD's code object. For NVIDIA they are `None`, since the driver
/// allocates registers only when it loads the PTX.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    name: String,
    requires: Vec<String>,
    threads: u32,
    dynamic_shared_bytes: u32,
    usage: Option<Usage>,
}

impl Compilation {
    /// The resources of each kernel. One with several specializations comes once for each, the one for usual sizes first.
    ///
    /// ```
    /// # use wavetile::{Compiler, Script};
    /// let compiler = Compiler::new().target("amd/mi300x")?.define("N", 1536).define("K", 384);
    /// let compilation = compiler.compile_all(&Script::load("examples/linear.py")?, &["linear"])?;
    /// for kernel in compilation.resources() {
    ///     assert_eq!(kernel.scratch_bytes(), Some(0), "it spills: {kernel}");
    /// }
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    pub fn resources(&self) -> Vec<Resources> {
        self.resources_by_kernel().concat()
    }

    /// Whether an AMD kernel keeps values in memory at usual sizes, for want of registers.
    pub(crate) fn spills(&self) -> bool {
        self.resources_by_kernel().iter().any(|specializations| specializations[0].scratch_bytes() > Some(0))
    }

    fn resources_by_kernel(&self) -> Vec<Vec<Resources>> {
        let id = self.unit().0.id();
        let code = internal::codes(self.module()).iter().find(|code| code.target == id);
        let Code { bytes, kernels, .. } = code.expect("each target has code");
        let usages = Usage::read_all(bytes).unwrap_or_default();
        let of = |entry: &Entry| Resources {
            name: entry.symbol.clone(),
            requires: entry.requires.iter().map(|requirement| requirement.text.clone()).collect(),
            threads: entry.threads,
            dynamic_shared_bytes: entry.dynamic_shared_bytes,
            usage: usages.iter().find(|usage| usage.symbol == entry.symbol).cloned(),
        };
        kernels.iter().map(|entries| entries.iter().map(of).collect()).collect()
    }
}

impl Resources {
    /// Its symbol, which the assembly and a profiler show.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it assumes of the sizes. A launch takes the first specialization whose conditions hold.
    pub fn requires(&self) -> impl Iterator<Item = &str> {
        self.requires.iter().map(String::as_str)
    }

    /// The threads of a workgroup, with any that the compiler added.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    /// The shared memory (LDS) of a workgroup.
    pub fn shared_bytes(&self) -> u32 {
        self.dynamic_shared_bytes + self.usage.as_ref().map_or(0, |usage| usage.lds_bytes)
    }

    /// The vector registers (VGPRs) of a thread, without the accumulation registers.
    pub fn vector_registers(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.vector_registers.saturating_sub(usage.agprs))
    }

    /// The accumulation registers (AGPRs) of a thread.
    pub fn accumulation_registers(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.agprs)
    }

    /// The scalar registers (SGPRs) of a wave.
    pub fn scalar_registers(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.sgprs)
    }

    /// How many vector registers were spilled.
    pub fn vector_spills(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.vgpr_spills)
    }

    /// How many scalar registers were spilled. They go to lanes of vector registers, which costs little.
    pub fn scalar_spills(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.sgpr_spills)
    }

    /// The memory that each thread uses in place of registers, for spills and for arrays with run-time indices.
    pub fn scratch_bytes(&self) -> Option<u32> {
        self.usage.as_ref().map(|usage| usage.scratch_bytes)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.requires.is_empty() {
            write!(f, ", where {}", self.requires.join(" and "))?;
        }
        write!(f, ": {} threads, {} bytes of shared memory", self.threads, self.shared_bytes())?;
        let figures = [
            (self.vector_registers(), "VGPRs"),
            (self.accumulation_registers(), "AGPRs"),
            (self.scalar_registers(), "SGPRs"),
            (self.vector_spills(), "VGPRs spilled"),
            (self.scratch_bytes(), "bytes of scratch"),
        ];
        figures
            .iter()
            .try_for_each(|(count, what)| count.map_or(Ok(()), |count| write!(f, ", {count} {what}")))
    }
}
