//! What each of AMD's generations has, what a target means to LLVM, and how a compute unit is shared out.

use wavetile_ir::{Call, DType, Intrinsic, Op, visit};
use wavetile_llvm::Machine;
use wavetile_lower::{Context, Lowered};
use wavetile_target_tags::{ARCHITECTURES, Target};

const AMDGPU_KERNEL: u32 = 91;
/// The SIMDs that share a workgroup: those of a compute unit, or on RDNA of a pair of them.
const SIMDS: u32 = 4;
/// The registers that a vector instruction can name. A wave that has a CDNA SIMD to itself has as many accumulators.
const REGISTERS: u32 = 256;

/// An instruction set, by which the tables of instructions and of errata name their rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna3,
    Rdna4,
}

/// The counters of pending memory accesses, on which a wave waits.
#[derive(Clone, Copy)]
pub enum Counters {
    /// `s_waitcnt` has one count for global loads and stores, and one for LDS.
    Combined,
    /// Global stores have a counter of their own.
    StoresApart,
    /// Each counter has its own wait instruction.
    Separate,
}

/// The DPP controls that a generation has beyond the common ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Dpp {
    /// Shifts of the whole wave, and broadcasts from one row of 16 lanes to the next.
    AcrossRows,
    /// An XOR of the lane's place in its row, with `v_permlanex16` to reach the other row.
    RowXor,
}

/// What a generation has.
#[derive(Clone, Copy)]
pub struct Features {
    pub generation: Generation,
    /// How the names of its architectures begin.
    prefix: &'static str,
    /// The compute units that a workgroup spreads over. RDNA pairs them as a workgroup processor.
    paired_units: u32,
    /// The most waves on a SIMD.
    wave_slots: u32,
    /// A workgroup gets its LDS in pieces of this many bytes.
    shared_granule: u32,
    /// Whether its matrix instructions are MFMAs, which run beside vector instructions and may sum in accumulator
    /// registers. Otherwise they are WMMAs, which take the vector unit.
    pub has_mfma: bool,
    /// How many lanes hold each element of a matrix instruction's operand.
    pub operand_copies: u32,
    /// Whether a load of 16 bytes can go from global memory directly to LDS.
    pub has_direct_to_lds: bool,
    /// Whether it has `ds_read_tr`.
    pub has_transposing_reads: bool,
    /// Whether it has `v_permlane16_swap` and `v_permlane32_swap`.
    pub has_lane_swaps: bool,
    pub dpp: Dpp,
    pub counters: Counters,
    /// The last word of a descriptor for raw buffer accesses.
    pub buffer_flags: i32,
    /// The 8-bit floats that it converts.
    pub fp8: Option<[DType; 2]>,
    /// The types of which one instruction works on two values.
    packed: &'static [DType],
    rounds_to_bfloat: bool,
    preloads_arguments: bool,
    /// Whether LLVM would address halves of registers.
    has_true16: bool,
}

const CDNA2: Features = Features {
    generation: Generation::Cdna2,
    prefix: "gfx90a",
    paired_units: 1,
    wave_slots: 8,
    shared_granule: 512,
    has_mfma: true,
    operand_copies: 1,
    has_direct_to_lds: false,
    has_transposing_reads: false,
    has_lane_swaps: false,
    dpp: Dpp::AcrossRows,
    counters: Counters::Combined,
    buffer_flags: 0x2_7000,
    fp8: None,
    packed: &[DType::F16, DType::F32],
    rounds_to_bfloat: false,
    preloads_arguments: false,
    has_true16: false,
};

const CDNA3: Features = Features {
    generation: Generation::Cdna3,
    prefix: "gfx94",
    fp8: Some([DType::F8E4M3Fnuz, DType::F8E5M2Fnuz]),
    preloads_arguments: true,
    ..CDNA2
};

const CDNA4: Features = Features {
    generation: Generation::Cdna4,
    prefix: "gfx95",
    shared_granule: 1280,
    has_direct_to_lds: true,
    has_transposing_reads: true,
    has_lane_swaps: true,
    fp8: Some([DType::F8E4M3, DType::F8E5M2]),
    rounds_to_bfloat: true,
    ..CDNA3
};

const RDNA3: Features = Features {
    generation: Generation::Rdna3,
    prefix: "gfx11",
    paired_units: 2,
    wave_slots: 16,
    shared_granule: 1024,
    has_mfma: false,
    operand_copies: 2,
    has_direct_to_lds: false,
    has_transposing_reads: false,
    has_lane_swaps: false,
    dpp: Dpp::RowXor,
    counters: Counters::StoresApart,
    buffer_flags: 0x3100_4000,
    fp8: None,
    packed: &[DType::F16],
    rounds_to_bfloat: false,
    preloads_arguments: false,
    has_true16: true,
};

const RDNA4: Features = Features {
    generation: Generation::Rdna4,
    prefix: "gfx120",
    operand_copies: 1,
    counters: Counters::Separate,
    fp8: Some([DType::F8E4M3, DType::F8E5M2]),
    has_true16: false,
    ..RDNA3
};

impl Features {
    pub fn of(target: &Target) -> &'static Features {
        Features::named(target.architecture.name).expect("every AMD architecture has a generation")
    }

    fn named(architecture: &str) -> Option<&'static Features> {
        [&CDNA2, &CDNA3, &CDNA4, &RDNA3, &RDNA4].into_iter().find(|row| architecture.starts_with(row.prefix))
    }
}

impl Generation {
    /// The names of the architectures of these generations.
    pub fn architectures(generations: &[Generation]) -> Vec<&'static str> {
        let names = ARCHITECTURES.iter().map(|architecture| architecture.name);
        names
            .filter(|name| Features::named(name).is_some_and(|row| generations.contains(&row.generation)))
            .collect()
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
    let features = Features::of(target);
    // With half registers, LLVM moves 16-bit elements one at a time where `v_perm_b32` moves two.
    switches.extend(features.has_true16.then(|| "-real-true16".to_owned()));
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
        packed: features.packed,
        rounds_to_bfloat: features.rounds_to_bfloat,
        preloads_arguments: features.preloads_arguments,
        hides_values: true,
        hidden_branches: Vec::new(),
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
        (cx.kernel.threads.div_ceil(cx.target().architecture.wave_size), cx.target().architecture);
    let features = Features::of(cx.target());
    let usual = if cx.peak_registers() > 200 && features.has_mfma { 1 } else { 2 } * SIMDS / waves;
    // A hint is met as far as the wave slots and LDS allow.
    let shared = features.paired_units * architecture.shared_bytes;
    let taken = cx.kernel.execution.shared_bytes.next_multiple_of(features.shared_granule);
    let most = (features.wave_slots * SIMDS / waves).min(shared.checked_div(taken).unwrap_or(u32::MAX));
    cx.kernel.residency.map_or(usual, |hint| hint.min(most)).max(1)
}

/// The registers that each thread of a kernel can have.
pub fn register_limit(cx: &Context) -> u32 {
    let architecture = cx.target().architecture;
    let per_simd = waves_per_simd(residency(cx), cx.kernel.threads, cx.target());
    let features = Features::of(cx.target());
    let simds = SIMDS / features.paired_units;
    let most = if features.has_mfma { 2 * REGISTERS } else { REGISTERS };
    (architecture.registers_per_unit / architecture.wave_size / simds / per_simd).min(most)
}

/// Padding is worth LDS where registers are short, if as many workgroups still fit as are planned for.
pub fn shared_budget(cx: &Context) -> u32 {
    let shared = cx.target().architecture.shared_bytes;
    let &Features { paired_units, shared_granule: granule, .. } = Features::of(cx.target());
    let share = paired_units * shared / residency(cx);
    if cx.peak_registers() + 96 > register_limit(cx) { shared.min(share / granule * granule) } else { 0 }
}

pub fn planned_residency(lowered: &Lowered) -> u32 {
    lowered.kernel.execution.workgroups_per_unit.expect("selection chose it")
}

/// The residency that gives a kernel which spills more registers, if there is one.
pub fn roomier(lowered: &Lowered, target: &Target) -> Option<u32> {
    let per_simd = |workgroups| waves_per_simd(workgroups, lowered.entry.threads, target);
    let is_free = lowered.kernel.residency.is_none() && Features::of(target).has_mfma;
    (is_free && per_simd(1) < per_simd(planned_residency(lowered))).then_some(1)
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
