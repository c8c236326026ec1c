//! What an AMD target means to LLVM.

use wavetile_ir::{Call, DType, Intrinsic, Op, visit};
use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::{ARCHITECTURES, Target};

const AMDGPU_KERNEL: u32 = 91;
/// The SIMDs that share a workgroup: those of a compute unit, or on RDNA of a pair of them.
const SIMDS: u32 = 4;
/// The registers that a vector instruction can name. A wave that has a CDNA SIMD to itself has as many accumulators.
const REGISTERS: u32 = 256;

/// An instruction set.
#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna3,
    Rdna4,
}

impl Generation {
    pub fn of(target: &Target) -> Generation {
        Generation::named(target.architecture.name).expect("every AMD architecture has a generation")
    }

    fn named(architecture: &str) -> Option<Generation> {
        use Generation::*;
        let prefixes =
            [("gfx90a", Cdna2), ("gfx94", Cdna3), ("gfx95", Cdna4), ("gfx11", Rdna3), ("gfx120", Rdna4)];
        prefixes
            .into_iter()
            .find(|(prefix, _)| architecture.starts_with(prefix))
            .map(|(_, generation)| generation)
    }

    /// The names of the architectures of these generations.
    pub fn architectures(generations: &[Generation]) -> Vec<&'static str> {
        let names = ARCHITECTURES.iter().map(|architecture| architecture.name);
        names.filter(|name| Generation::named(name).is_some_and(|own| generations.contains(&own))).collect()
    }

    /// A workgroup gets its LDS in pieces of this many bytes.
    fn shared_granule(self) -> u32 {
        match self {
            Generation::Cdna2 | Generation::Cdna3 => 512,
            Generation::Cdna4 => 1280,
            Generation::Rdna3 | Generation::Rdna4 => 1024,
        }
    }

    pub fn is_rdna(self) -> bool {
        matches!(self, Generation::Rdna3 | Generation::Rdna4)
    }
}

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

/// The features whose instructions LLVM 22 must not choose by itself, each with a part of those instructions' names.
/// `docs/errata.md` has the sources.
const NOT_SELECTED: [(&str, &str); 3] = [
    // To form a dot product of bytes, it takes any operation on a product for an addition: `a * b + (c * d ^ x)`.
    ("dot7-insts", "dot4"),
    // It makes two FMAs on halves into `v_dot2_f32_f16`, which flushes denormals on gfx90a and is inexact on RDNA 3.
    ("dot10-insts", "dot2"),
    // It works out a wrong truth table where a tree of `&`, `|` and `^` uses a value twice.
    ("bitop3-insts", "bitop3"),
];

/// Whether a kernel itself asks for an instruction with this in its name.
fn names(lowered: &Lowered, part: &str) -> bool {
    visit::any(&lowered.kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(Call {
            intrinsic: Intrinsic::Llvm(text) | Intrinsic::Assembly { template: text, .. },
            ..
        }) => text.contains(part),
        _ => false,
    })
}

pub fn machine(target: &Target, kernels: &[Lowered]) -> Machine<'static> {
    let mut switches: Vec<_> =
        target.features.iter().map(|&(name, on)| format!("{}{name}", if on { '+' } else { '-' })).collect();
    let generation = Generation::of(target);
    // With half registers, LLVM moves 16-bit elements one at a time where `v_perm_b32` moves two.
    switches.extend((generation == Generation::Rdna3).then(|| "-real-true16".to_owned()));
    let unwanted =
        NOT_SELECTED.iter().filter(|(_, name)| !kernels.iter().any(|lowered| names(lowered, name)));
    switches.extend(unwanted.map(|(feature, _)| format!("-{feature}")));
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
        packed: if generation.is_rdna() { &[DType::F16] } else { &[DType::F16, DType::F32] },
        rounds_to_bfloat: generation == Generation::Cdna4,
        preloads_arguments: matches!(generation, Generation::Cdna3 | Generation::Cdna4),
        hides_values: true,
    }
}

/// The waves on each SIMD when this many workgroups are resident.
fn waves_per_simd(workgroups: u32, threads: u32, target: &Target) -> u32 {
    (workgroups * threads.div_ceil(target.architecture.wave_size)).div_ceil(SIMDS)
}

/// Two waves on a SIMD hide each other's waits, and leave each all the registers that vector instructions can name.
/// Only a CDNA kernel whose fragments alone nearly fill those has a SIMD to itself.
pub fn residency(cx: &Context) -> u32 {
    let (waves, architecture) =
        (cx.kernel.threads.div_ceil(cx.target.architecture.wave_size), cx.target.architecture);
    let is_rdna = Generation::of(cx.target).is_rdna();
    let usual = if cx.peak_registers() > 200 && !is_rdna { 1 } else { 2 } * SIMDS / waves;
    // A wish is met as far as the wave slots and LDS allow.
    let (slots, shared) =
        if is_rdna { (16, 2 * architecture.shared_bytes) } else { (8, architecture.shared_bytes) };
    let taken = cx.shared_bytes.next_multiple_of(Generation::of(cx.target).shared_granule());
    let most = (slots * SIMDS / waves).min(shared.checked_div(taken).unwrap_or(u32::MAX));
    cx.kernel.residency.map_or(usual, |wish| wish.min(most)).max(1)
}

/// The registers that each thread of a kernel can have.
pub fn register_limit(cx: &Context) -> u32 {
    let architecture = cx.target.architecture;
    let per_simd = waves_per_simd(residency(cx), cx.kernel.threads, cx.target);
    let (simds, most) =
        if Generation::of(cx.target).is_rdna() { (2, REGISTERS) } else { (SIMDS, 2 * REGISTERS) };
    (architecture.registers_per_unit / architecture.wave_size / simds / per_simd).min(most)
}

/// Padding is worth LDS where registers are short, if as many workgroups still fit as are planned for.
pub fn shared_budget(cx: &Context) -> u32 {
    let shared = cx.target.architecture.shared_bytes;
    let of_unit = if Generation::of(cx.target).is_rdna() { 2 * shared } else { shared };
    let (share, granule) = (of_unit / residency(cx), Generation::of(cx.target).shared_granule());
    if cx.peak_registers() + 96 > register_limit(cx) { shared.min(share / granule * granule) } else { 0 }
}

/// The residency that gives a kernel which spills more registers, if there is one.
pub fn roomier(lowered: &Lowered, target: &Target) -> Option<u32> {
    let per_simd = |workgroups| waves_per_simd(workgroups, lowered.entry.threads, target);
    let is_free = lowered.kernel.residency.is_none() && !Generation::of(target).is_rdna();
    (is_free && per_simd(1) < per_simd(lowered.residency)).then_some(1)
}

pub fn attributes(threads: u32, residency: u32, target: &Target) -> Vec<(&'static str, String)> {
    let per_simd = waves_per_simd(residency, threads, target);
    let mut attributes = vec![
        ("amdgpu-flat-work-group-size", format!("{threads},{threads}")),
        ("amdgpu-waves-per-eu", per_simd.to_string()),
        ("uniform-work-group-size", "true".to_owned()),
        // In IEEE mode a maximum passes on a signalling NaN, so each operand would first have to be quieted.
        ("amdgpu-ieee", "false".to_owned()),
    ];
    if per_simd > 1 {
        // Accumulators in ordinary registers need no copying before and after vector instructions.
        attributes.push(("amdgpu-agpr-alloc", "0".to_owned()));
    }
    attributes.extend(UNUSED.iter().map(|&name| (name, String::new())));
    attributes
}
