//! What each of NVIDIA's generations has, and what a target means to LLVM.

use wavetile_ir::{Intrinsic, Space, Stmt, visit};
use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::Target;

use crate::op;
use crate::passes::intrinsics::cluster_size;

const PTX_KERNEL: u32 = 71;
/// The first version of PTX with `mma.sync` for 8-bit floats.
const FP8_PTX: u32 = 84;
/// What a consumer needs beyond its fragments, for addresses, descriptors and counters.
pub const SPARE_REGISTERS: u32 = 32;
/// The most threads of a workgroup that may take all the registers that it can use.
const SMALL_WORKGROUP: u32 = 256;
/// The shared memory that the driver keeps for each workgroup.
const RESERVED_SHARED_BYTES: u32 = 1024;

/// Who starts a generation's largest matrix instruction, and where its sums are.
#[derive(Clone, Copy, PartialEq)]
pub enum TensorCores {
    /// A warp, in its registers: `mma.sync`, which every generation has.
    Warp,
    /// Four warps, in their registers: `wgmma`.
    Warpgroup,
    /// One thread, in tensor memory: `tcgen05.mma`.
    TensorMemory,
}

/// What an architecture has.
pub struct Generation {
    name: &'static str,
    /// The oldest version of PTX that has all we use, so that old drivers can read it.
    ptx: u32,
    pub cores: TensorCores,
    /// Whether it has TMA, with `mbarrier`s that count bytes, `stmatrix` and `setmaxnreg`.
    pub has_tma: bool,
    /// Whether it converts 8-bit floats, and has `mma.sync` for them.
    pub converts_fp8: bool,
    /// Whether it has cluster launch control.
    pub steals_work: bool,
    /// Whether it has programmatic dependent launch.
    pub overlaps_launches: bool,
}

static GENERATIONS: &[Generation] = &[
    Generation {
        name: "sm_80",
        ptx: 80,
        cores: TensorCores::Warp,
        has_tma: false,
        converts_fp8: false,
        steals_work: false,
        overlaps_launches: false,
    },
    Generation {
        name: "sm_89",
        ptx: 81,
        cores: TensorCores::Warp,
        has_tma: false,
        converts_fp8: true,
        steals_work: false,
        overlaps_launches: false,
    },
    Generation {
        name: "sm_90a",
        ptx: 80,
        cores: TensorCores::Warpgroup,
        has_tma: true,
        converts_fp8: true,
        steals_work: false,
        overlaps_launches: true,
    },
    Generation {
        name: "sm_100a",
        ptx: 87,
        cores: TensorCores::TensorMemory,
        has_tma: true,
        converts_fp8: true,
        steals_work: true,
        overlaps_launches: true,
    },
    Generation {
        name: "sm_120a",
        ptx: 87,
        cores: TensorCores::Warp,
        has_tma: true,
        converts_fp8: true,
        steals_work: true,
        overlaps_launches: true,
    },
];

impl Generation {
    /// The architectures that pass a test.
    pub fn names(has: impl Fn(&Generation) -> bool) -> Vec<&'static str> {
        GENERATIONS.iter().filter(|generation| has(generation)).map(|generation| generation.name).collect()
    }

    /// The form of a tensor copy that is only for its own workgroup.
    pub fn reach(&self) -> op::Reach {
        if self.ptx >= 86 { op::Reach::Own } else { op::Reach::Cluster }
    }

    pub fn of(target: &Target) -> &'static Generation {
        let found = GENERATIONS.iter().find(|generation| generation.name == target.architecture.name);
        found.expect("every architecture of NVIDIA's has a row")
    }
}

pub fn machine(target: &Target, kernels: &[Lowered]) -> Machine<'static> {
    let is_fp8 =
        |stmt: &Stmt| op::MMA_FP8.iter().any(|row| op::is_call(stmt, &Intrinsic::Llvm(row.intrinsic.into())));
    let has_fp8 = kernels.iter().any(|lowered| visit::any(&lowered.kernel.body, &mut { is_fp8 }));
    Machine {
        triple: "nvptx64-nvidia-cuda",
        processor: target.architecture.name,
        features: format!("+ptx{}", Generation::of(target).ptx.max(if has_fp8 { FP8_PTX } else { 0 })),
        convention: PTX_KERNEL,
        is_text: true,
        flags: &[],
        thread: "llvm.nvvm.read.ptx.sreg.tid.x",
        workgroup: [
            "llvm.nvvm.read.ptx.sreg.ctaid.x",
            "llvm.nvvm.read.ptx.sreg.ctaid.y",
            "llvm.nvvm.read.ptx.sreg.ctaid.z",
        ],
        functions: [
            "llvm.nvvm.ex2.approx.ftz.f32",
            "llvm.nvvm.lg2.approx.ftz.f",
            "llvm.nvvm.rsqrt.approx.ftz.f",
            "llvm.nvvm.rcp.approx.ftz.f",
        ],
        atomic_scopes: ["block", "device"],
        has_half_atomics: true,
        atomic_promises: &[],
        packed: &[wavetile_ir::DType::F16],
        rounds_to_bfloat: true,
        preloads_arguments: false,
        hides_values: false,
        hidden_branches: Vec::new(),
    }
}

/// The shared memory that each of so many workgroups on a multiprocessor can have.
pub fn shared_share(cx: &Context, workgroups: u32) -> u32 {
    (cx.target().architecture.shared_bytes + RESERVED_SHARED_BYTES) / workgroups - RESERVED_SHARED_BYTES
}

/// The bytes of all the shared buffers that the kernel uses, side by side.
pub fn shared_in_use(cx: &Context) -> u64 {
    let used: std::collections::BTreeSet<_> =
        visit::effects(&cx.kernel.body).into_iter().map(|(buffer, _)| buffer).collect();
    used.into_iter().filter(|&buffer| cx.space(buffer) == Space::Shared).map(|buffer| cx.bytes(buffer)).sum()
}

pub fn attributes(lowered: &Lowered) -> Vec<(&'static str, String)> {
    let (kernel, threads) = (&lowered.kernel, lowered.entry.threads);
    let calls = |intrinsic| visit::any(&kernel.body, &mut |stmt| op::is_call(stmt, &intrinsic));
    let mut attributes = vec![("nvvm.reqntid", threads.to_string())];
    // The assembler honours `setmaxnreg` only in a kernel that says how many workgroups must fit.
    let residency =
        if threads > kernel.threads { kernel.execution.workgroups_per_unit } else { kernel.residency };
    // Left to itself it saves registers by serialising loads, or even by spilling. That pays only in large
    // workgroups, of which a few registers more can halve the number that fit.
    let residency = residency.or((calls(op::YIELD_REGISTERS) || threads <= SMALL_WORKGROUP).then_some(1));
    attributes.extend(residency.map(|count| ("nvvm.minctasm", count.to_string())));
    let cluster = cluster_size(kernel).or(calls(op::CLUSTER_BARRIER).then_some(2));
    attributes.extend(cluster.map(|size| ("nvvm.cluster_dim", format!("{size},1,1"))));
    attributes
}
