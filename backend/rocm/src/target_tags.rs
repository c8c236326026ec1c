//! What an AMD target means to LLVM.

use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::Target;

const AMDGPU_KERNEL: u32 = 91;
/// The SIMDs of a compute unit.
const SIMDS: u32 = 4;

/// What the hardware or the runtime could set up for a kernel, but ours never read.
const UNUSED: &[&str] = &[
    "amdgpu-no-cluster-id-x",
    "amdgpu-no-cluster-id-y",
    "amdgpu-no-cluster-id-z",
    "amdgpu-no-completion-action",
    "amdgpu-no-default-queue",
    "amdgpu-no-dispatch-id",
    "amdgpu-no-dispatch-ptr",
    "amdgpu-no-flat-scratch-init",
    "amdgpu-no-heap-ptr",
    "amdgpu-no-hostcall-ptr",
    "amdgpu-no-implicitarg-ptr",
    "amdgpu-no-lds-kernel-id",
    "amdgpu-no-multigrid-sync-arg",
    "amdgpu-no-queue-ptr",
    "amdgpu-no-workitem-id-y",
    "amdgpu-no-workitem-id-z",
];

pub fn machine(target: &Target) -> Machine<'static> {
    let switches: Vec<_> =
        target.features.iter().map(|&(name, on)| format!("{}{name}", if on { '+' } else { '-' })).collect();
    Machine {
        triple: "amdgcn-amd-amdhsa",
        processor: target.architecture.name,
        features: switches.join(","),
        convention: AMDGPU_KERNEL,
        is_text: false,
        flags: &[("amdhsa_code_object_version", 500)],
        thread: "llvm.amdgcn.workitem.id.x",
        workgroup: ["llvm.amdgcn.workgroup.id.x", "llvm.amdgcn.workgroup.id.y", "llvm.amdgcn.workgroup.id.z"],
        functions: [
            "llvm.amdgcn.exp2.f32",
            "llvm.amdgcn.log.f32",
            "llvm.amdgcn.rsq.f32",
            "llvm.amdgcn.rcp.f32",
        ],
        atomic_scopes: ["workgroup", "agent"],
        has_half_atomics: false,
        // Tensors are ordinary memory of the device that runs the kernel.
        atomic_promises: &["amdgpu.no.fine.grained.memory", "amdgpu.no.remote.memory"],
    }
}

/// Two waves on a SIMD hide each other's waits, and leave each the 256 registers that vector instructions can
/// name. Only a kernel whose fragments alone nearly fill those has a SIMD to itself.
pub fn residency(cx: &Context) -> u32 {
    let waves = cx.kernel.threads.div_ceil(cx.target.architecture.wave_size);
    let per_simd = if cx.peak_registers() > 192 { 1 } else { 2 };
    (per_simd * SIMDS / waves).max(1)
}

pub fn attributes(lowered: &Lowered, target: &Target) -> Vec<(&'static str, String)> {
    let threads = lowered.entry.threads;
    let per_simd = (lowered.residency * threads.div_ceil(target.architecture.wave_size)).div_ceil(SIMDS);
    let mut attributes = vec![
        ("amdgpu-flat-work-group-size", format!("{threads},{threads}")),
        ("amdgpu-waves-per-eu", per_simd.to_string()),
        ("uniform-work-group-size", "true".to_owned()),
    ];
    if per_simd > 1 {
        // Accumulators in ordinary registers need no copying before and after vector instructions.
        attributes.push(("amdgpu-agpr-alloc", "0".to_owned()));
    }
    attributes.extend(UNUSED.iter().map(|&name| (name, String::new())));
    attributes
}
