//! What an NVIDIA target means to LLVM, and how its registers are shared out.

use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::Target;

const PTX_KERNEL: u32 = 71;
/// The registers that a producer keeps for each thread.
pub const PRODUCER_REGISTERS: u32 = 40;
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
        atomic_promises: &[],
    }
}

/// How a kernel shares a multiprocessor's registers.
pub struct Budget {
    /// The workgroups that must fit on it.
    pub residency: u32,
    /// The registers that each consumer thread claims from a producer, if it needs more than an even share.
    pub consumer_registers: Option<u32>,
}

impl Budget {
    /// A kernel with a producer runs two workgroups on a multiprocessor if both fit, so that the epilogue of
    /// one hides under the matrix work of the other. Other kernels are left to the assembler.
    pub fn of(cx: &Context) -> Budget {
        let (architecture, consumers, all) = (cx.target.architecture, cx.kernel.threads, cx.launch_threads());
        let with = |residency: u32| {
            let even = architecture.registers_per_unit / (residency * all) / 8 * 8;
            let claimed =
                ((even * all).saturating_sub(PRODUCER_REGISTERS * (all - consumers)) / consumers / 8 * 8)
                    .min(256);
            (
                Budget { residency, consumer_registers: (claimed > even && even < 248).then_some(claimed) },
                even,
            )
        };
        let fits_twice = 2 * (cx.shared_bytes + RESERVED_SHARED_BYTES)
            <= architecture.shared_bytes + RESERVED_SHARED_BYTES;
        match with(2) {
            _ if all == consumers => Budget { residency: 1, consumer_registers: None },
            // The assembler wants each instruction to fit the registers that a thread starts with.
            (twice, even) if fits_twice && even >= cx.peak_registers() + SPARE_REGISTERS => twice,
            _ => with(1).0,
        }
    }
}

pub fn attributes(lowered: &Lowered) -> Vec<(&'static str, String)> {
    let (threads, has_producer) = (lowered.entry.threads, lowered.entry.threads > lowered.kernel.threads);
    let mut attributes = vec![("nvvm.reqntid", threads.to_string())];
    // The assembler honours `setmaxnreg` only in a kernel that says how many workgroups must fit.
    attributes.extend(has_producer.then(|| ("nvvm.minctasm", lowered.residency.to_string())));
    attributes
}
