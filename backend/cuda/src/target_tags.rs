//! What an NVIDIA target means to LLVM, and how its registers are shared out.

use wavetile_ir::{Diagnostic, Space, visit};
use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::Target;

const PTX_KERNEL: u32 = 71;
/// The fewest registers that a producer keeps for each thread.
const PRODUCER_REGISTERS: u32 = 32;
/// What a consumer needs beyond its fragments, for addresses, descriptors and counters.
const SPARE_REGISTERS: u32 = 32;
/// The shared memory that the driver keeps for each workgroup.
const RESERVED_SHARED_BYTES: u32 = 1024;

pub fn machine(target: &Target) -> Machine<'static> {
    Machine {
        triple: "nvptx64-nvidia-cuda",
        processor: target.architecture.name,
        // The oldest version that has all we use, so that drivers from CUDA 12.0 on can read it.
        features: "+ptx80".to_owned(),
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
        preloads_arguments: false,
    }
}

/// The shared memory that each of so many workgroups on a multiprocessor can have.
pub fn shared_share(cx: &Context, workgroups: u32) -> u32 {
    (cx.target.architecture.shared_bytes + RESERVED_SHARED_BYTES) / workgroups - RESERVED_SHARED_BYTES
}

/// The bytes of all the shared buffers that the kernel uses, side by side.
pub fn shared_in_use(cx: &Context) -> u64 {
    let used: std::collections::BTreeSet<_> =
        visit::effects(&cx.kernel.body).into_iter().map(|(buffer, _)| buffer).collect();
    used.into_iter().filter(|&buffer| cx.space(buffer) == Space::Shared).map(|buffer| cx.bytes(buffer)).sum()
}

/// The registers that each thread starts with.
fn even_share(cx: &Context, workgroups: u32) -> u32 {
    cx.target.architecture.registers_per_unit / (workgroups * cx.launch_threads()) / 8 * 8
}

/// A kernel with a producer runs two workgroups on a multiprocessor if both fit, so that the epilogue of one
/// hides under the matrix work of the other. Other kernels are left to the assembler.
pub fn choose_residency(cx: &mut Context) -> Result<(), Diagnostic> {
    // The assembler wants each instruction to fit the registers that a thread starts with.
    let fits_twice = cx.launch_threads() > cx.kernel.threads
        && shared_in_use(cx) <= shared_share(cx, 2).into()
        && even_share(cx, 2) >= cx.peak_registers() + SPARE_REGISTERS;
    cx.resident = if fits_twice { 2 } else { 1 };
    Ok(())
}

/// How a kernel shares a multiprocessor's registers.
pub struct Budget {
    /// The registers that each thread of the producer keeps and that each consumer claims, if these need more
    /// than an even share.
    pub exchange: Option<[u32; 2]>,
}

impl Budget {
    pub fn of(cx: &Context) -> Budget {
        let (consumers, all, even) = (cx.kernel.threads, cx.launch_threads(), even_share(cx, cx.resident));
        let claimed = ((even * all).saturating_sub(PRODUCER_REGISTERS * (all - consumers)) / consumers / 8
            * 8)
        .min(256);
        let kept = || (even * all - claimed * consumers) / (all - consumers) / 8 * 8;
        Budget { exchange: (claimed > even && even < 248).then(|| [kept(), claimed]) }
    }
}

pub fn attributes(lowered: &Lowered) -> Vec<(&'static str, String)> {
    let (threads, has_producer) = (lowered.entry.threads, lowered.entry.threads > lowered.kernel.threads);
    let mut attributes = vec![("nvvm.reqntid", threads.to_string())];
    // The assembler honours `setmaxnreg` only in a kernel that says how many workgroups must fit.
    attributes.extend(has_producer.then(|| ("nvvm.minctasm", lowered.residency.to_string())));
    let is_paired =
        visit::any(&lowered.kernel.body, &mut |stmt| crate::op::is_call(stmt, &crate::op::CLUSTER_BARRIER));
    attributes.extend(is_paired.then(|| ("nvvm.cluster_dim", "2,1,1".to_owned())));
    attributes
}
