//! The profiler: exact counts from running a launch, a roofline, and on CDNA a model of its cycles.

mod banks;
mod model;
pub(crate) mod record;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use self::model::SIMDS;
use self::record::{Recorder, cache_line_bytes};
use crate::direct::Argument;
use crate::error::Error;
use crate::grid::{Grid, Launch};
use crate::isa::control::{Control, Queue};
use crate::isa::memory::Action;
use crate::isa::{Instruction, Operation};
use crate::object::CodeObject;

/// Single-precision operations in a cycle of one compute unit, with packed or dual-issued multiply-adds.
const VECTOR_FLOPS_PER_CYCLE: f64 = 256.0;

/// What one launch did. It prints as a report, and serialises with the same figures.
///
/// Counts are exact. Times and cycles are bounds or a model, and never a measurement of a GPU.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The kernel's name.
    pub kernel: String,
    /// The processor.
    pub architecture: &'static str,
    /// The product whose size and speed the roofline uses.
    pub product: &'static str,
    /// The workgroups of the launch.
    pub workgroups: u64,
    /// What the kernel needs, and how many of its waves therefore fit.
    pub occupancy: Occupancy,
    /// The whole launch.
    pub total: Counts,
    /// Each source line that ran, in order of file and line. Code without a line table is one line.
    pub lines: Vec<(String, Counts)>,
    /// The innermost loop that ran the most instructions.
    pub hot_loop: Option<HotLoop>,
    /// The least time that the product's peak rates allow.
    pub roofline: Roofline,
    /// The cycle model. There is none for RDNA, or for a workgroup of millions of instructions.
    pub modelled: Option<Modelled>,
    /// The instructions that ran, without their encodings, and the kinds of modifier that they had.
    #[serde(skip)]
    pub forms: BTreeSet<String>,
}

/// A kernel's resources.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Occupancy {
    /// VGPRs that it uses.
    pub vgprs: u32,
    /// AGPRs that it uses.
    pub agprs: u32,
    /// SGPRs that it uses.
    pub sgprs: u32,
    /// VGPRs that the compiler spilled.
    pub spills: u32,
    /// Scratch memory for each lane.
    pub scratch_bytes: usize,
    /// LDS for each workgroup.
    pub lds_bytes: usize,
    /// Waves in a workgroup.
    pub waves: usize,
    /// Workgroups that fit in a compute unit, or on RDNA in a pair of them.
    pub resident_workgroups: usize,
    /// The waves of those, for each SIMD.
    pub waves_per_simd: f64,
    /// What keeps more from fitting.
    pub limited_by: Vec<&'static str>,
}

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// What some instructions did, summed over all waves.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub struct Counts {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl std::ops::AddAssign for Counts {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    };
}

counts! {
    /// Instructions, counted once a wave.
    instructions,
    /// Multiplications and additions of the matrix unit, integer ones included.
    matrix_flops,
    /// Cycles for which those occupy a matrix unit.
    matrix_cycles,
    /// Floating-point additions and multiplications of the vector unit.
    vector_flops,
    /// Bytes asked of global memory.
    loaded_bytes,
    /// Bytes sent to global memory, by stores and atomics.
    stored_bytes,
    /// Bytes to and from scratch memory.
    scratch_bytes,
    /// Instructions that reach global or scratch memory.
    memory_accesses,
    /// The distinct cache lines of each of those, summed.
    cache_lines,
    /// Cycles for which the LDS's banks are busy.
    lds_cycles,
    /// Those of them that bank conflicts cause.
    lds_conflict_cycles,
}

/// A loop.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HotLoop {
    /// The addresses of its first and last instructions.
    pub addresses: [u64; 2],
    /// Its iterations, summed over all waves.
    pub iterations: u64,
    /// Its part of all the instructions that ran.
    pub share: f64,
    /// The instructions of each class in an average iteration.
    pub mix: BTreeMap<Class, f64>,
}

/// Lower bounds on a launch's time, in microseconds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Roofline {
    /// The distinct cache lines that were read, and those written, in bytes: the traffic with a perfect cache.
    pub footprint_bytes: u64,
    /// The time for that traffic.
    pub memory_us: f64,
    /// The time for the matrix instructions, with every matrix unit busy.
    pub matrix_us: f64,
    /// The time for the vector unit's floating-point operations.
    pub vector_us: f64,
}

/// What the model of one compute unit gives for the first workgroups of the launch.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Modelled {
    /// The workgroups that shared the compute unit.
    pub workgroups: usize,
    /// Cycles until the last wave ended.
    pub cycles: u64,
    /// Cycles for the whole launch, if every workgroup is like these and the memory keeps up with all units.
    pub launch_cycles: u64,
    /// The part of those for which the matrix units were busy.
    pub matrix_utilisation: f64,
    /// The part for which the LDS was.
    pub lds_utilisation: f64,
    /// The median cycles for an iteration of the hot loop.
    pub loop_cycles: Option<u64>,
    /// The part of an iteration for which the matrix units were busy.
    pub loop_matrix_utilisation: Option<f64>,
    #[serde(skip)]
    spans: Vec<Span>,
    /// The source line of each instruction that starts a span.
    #[serde(skip)]
    sources: BTreeMap<usize, String>,
}

/// The classes of an instruction mix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// MFMA and WMMA.
    Matrix,
    /// Other vector instructions.
    Vector,
    /// Reads of the LDS.
    LdsRead,
    /// Writes to the LDS.
    LdsWrite,
    /// The LDS's atomics and permutations.
    LdsOther,
    /// Loads from global memory.
    Load,
    /// Stores and atomics to global memory.
    Store,
    /// `scratch_` instructions.
    Scratch,
    /// Scalar instructions, with branches and scalar loads.
    Scalar,
    /// Waits for memory.
    Wait,
    /// Barriers.
    Barrier,
    /// Pauses, priorities and other hints.
    Nop,
}

impl Class {
    fn of(instruction: &Instruction) -> Self {
        match &instruction.operation {
            Operation::Matrix(_) => Self::Matrix,
            Operation::Exchange(exchange) if exchange.uses_lds() => Self::LdsOther,
            Operation::Vector(_) | Operation::SixBit(_) | Operation::Exchange(_)
                if instruction.text.starts_with('v') =>
            {
                Self::Vector
            }
            Operation::Memory(_) if instruction.text.starts_with("scratch_") => Self::Scratch,
            Operation::Memory(memory) => match (memory.queue, memory.action) {
                (Queue::Lds, Action::Load) => Self::LdsRead,
                (Queue::Lds, Action::Store) => Self::LdsWrite,
                (Queue::Lds, _) => Self::LdsOther,
                (_, Action::Load | Action::LoadToLds) => Self::Load,
                _ => Self::Store,
            },
            Operation::Control(Control::Wait(_)) => Self::Wait,
            Operation::Control(Control::Barrier { .. }) => Self::Barrier,
            Operation::Control(
                Control::Nothing | Control::Pause(_) | Control::Sleep(_) | Control::Priority(_),
            ) => Self::Nop,
            _ => Self::Scalar,
        }
    }
}

/// What a wave is doing in the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Activity {
    Matrix,
    Arithmetic,
    Lds,
    Memory,
    /// At a wait for memory.
    Waiting,
    Barrier,
    /// Its instruction's unit is busy.
    Stalled,
}

impl Activity {
    fn of(class: Class) -> Self {
        match class {
            Class::Matrix => Self::Matrix,
            Class::Vector | Class::Scalar | Class::Nop => Self::Arithmetic,
            Class::LdsRead | Class::LdsWrite | Class::LdsOther => Self::Lds,
            Class::Load | Class::Store | Class::Scratch => Self::Memory,
            Class::Wait => Self::Waiting,
            Class::Barrier => Self::Barrier,
        }
    }
}

#[derive(Debug, Clone)]
struct Span {
    wave: usize,
    activity: Activity,
    start: u64,
    end: u64,
    instruction: usize,
}

impl CodeObject {
    /// Runs a kernel as [`run`](Self::run) does, and says what it did.
    ///
    /// # Errors
    /// If the launch or the arguments do not suit the kernel, or the kernel faults.
    pub fn profile(
        &self,
        kernel: &str,
        launch: &Launch,
        arguments: &mut [Argument],
    ) -> Result<Profile, Error> {
        self.on_host_buffers(kernel, launch, arguments, |grid| Profile::of(grid, false))
    }
}

impl Profile {
    /// Runs the grid, or if `sampled` only the workgroups that the model replays.
    pub(crate) fn of(grid: &Grid, sampled: bool) -> Result<Self, Error> {
        let (architecture, instructions) = (grid.code.architecture, &grid.program.instructions);
        let occupancy = occupancy(grid);
        let sharing = grid
            .order
            .count
            .div_ceil(architecture.compute_units.into())
            .min(occupancy.resident_workgroups as u64);
        let traced = if architecture.generation.is_rdna() { 0 } else { sharing };
        if sampled {
            grid.order.stop_at(sharing);
        }
        let recorders =
            grid.run_recording(|| Some(Recorder::new(architecture.generation, instructions.len(), traced)))?;

        let (mut counts, mut total) = (vec![Counts::default(); instructions.len()], Counts::default());
        let mut forms = BTreeSet::new();
        let mut lines = BTreeMap::<(String, u64), Counts>::new();
        for (index, &part) in recorders.iter().flat_map(|recorder| recorder.counts.iter().enumerate()) {
            counts[index] += part;
            total += part;
        }
        for (instruction, &counts) in
            instructions.iter().zip(&counts).filter(|(_, counts)| counts.instructions > 0)
        {
            forms.extend(instruction.forms());
            let source = grid.code.lines.at(instruction.address).unwrap_or_else(|| "(no line)".into());
            let line =
                source.rsplit_once(':').and_then(|(file, line)| Some((file.to_owned(), line.parse().ok()?)));
            *lines.entry(line.unwrap_or((source, 0))).or_default() += counts;
        }
        let name = |(file, line): (String, u64)| if line == 0 { file } else { format!("{file}:{line}") };
        let hot_loop = hot_loop(grid, &counts);
        Ok(Self {
            kernel: grid.kernel.name.clone(),
            architecture: architecture.name,
            product: architecture.product,
            workgroups: grid.order.count,
            occupancy,
            forms,
            total,
            lines: lines.into_iter().map(|(line, counts)| (name(line), counts)).collect(),
            roofline: roofline(grid, &total, &recorders),
            modelled: modelled(grid, &recorders, traced, hot_loop.as_ref().map(|(_, marker)| *marker)),
            hot_loop: hot_loop.map(|(hot_loop, _)| hot_loop),
        })
    }
}

fn occupancy(grid: &Grid) -> Occupancy {
    let (architecture, kernel, waves) = (grid.code.architecture, grid.kernel, grid.waves());
    let [vgprs, agprs] = kernel.registers;
    // A wave of 64 on RDNA takes twice the room, in steps of half the size.
    let doubled = kernel.wave_size / architecture.native_wave_size();
    let (slots, step, lds_bytes, by_sgprs) = match architecture.generation.is_rdna() {
        true => (16, architecture.simd_vgprs as usize / 64 / doubled, 2 * architecture.lds_bytes, usize::MAX),
        false => (8, 8, architecture.lds_bytes, 800 / kernel.usage.sgprs.max(1) as usize),
    };
    let by_vgprs = architecture.simd_vgprs as usize / doubled / (vgprs + agprs).next_multiple_of(step);
    let workgroups = |waves_per_simd: usize| waves_per_simd.saturating_mul(SIMDS) / waves;
    let limits = [
        ("wave slots", workgroups(slots)),
        ("VGPRs", workgroups(by_vgprs)),
        ("SGPRs", workgroups(by_sgprs)),
        (
            "LDS",
            (lds_bytes as usize).checked_div(architecture.lds_taken(grid.lds_bytes)).unwrap_or(usize::MAX),
        ),
    ];
    let least = limits.iter().map(|(_, limit)| *limit).min().unwrap_or(1);
    Occupancy {
        vgprs: kernel.usage.vgprs.saturating_sub(kernel.usage.agprs),
        agprs: kernel.usage.agprs,
        sgprs: kernel.usage.sgprs,
        spills: kernel.usage.spills,
        scratch_bytes: kernel.scratch_bytes,
        lds_bytes: grid.lds_bytes,
        waves,
        resident_workgroups: least,
        waves_per_simd: (least * waves) as f64 / SIMDS as f64,
        limited_by: limits.iter().filter(|(_, limit)| *limit == least).map(|(name, _)| *name).collect(),
    }
}

/// Also gives the index of an instruction that runs once in each iteration.
fn hot_loop(grid: &Grid, counts: &[Counts]) -> Option<(HotLoop, usize)> {
    let instructions = &grid.program.instructions;
    let ran =
        |range: std::ops::Range<usize>| counts[range].iter().map(|counts| counts.instructions).sum::<u64>();
    // A loop runs from the target of a backward branch to the last branch there.
    let mut loops = BTreeMap::new();
    for (index, instruction) in
        instructions.iter().enumerate().filter(|(index, _)| counts[*index].instructions > 0)
    {
        if let Operation::Control(Control::Branch(_, offset @ ..0)) = instruction.operation {
            let target = (instruction.address + instruction.size).wrapping_add_signed(offset);
            loops.extend(grid.program.index_of(target).map(|first| (first, index + 1)));
        }
    }
    let innermost =
        loops.iter().filter(|&(&first, &end)| loops.range(first + 1..end).all(|(_, &inner)| inner > end));
    let (&first, &end) = innermost.max_by_key(|&(&first, &end)| ran(first..end))?;
    let marker = (first..end).rev().max_by_key(|&index| counts[index].instructions)?;
    let iterations = counts[marker].instructions;
    let mut mix = BTreeMap::new();
    for index in (first..end).filter(|&index| counts[index].instructions > 0) {
        *mix.entry(Class::of(&instructions[index])).or_default() +=
            counts[index].instructions as f64 / iterations as f64;
    }
    let addresses = [first, end - 1].map(|index| instructions[index].address);
    Some((
        HotLoop { addresses, iterations, share: ran(first..end) as f64 / ran(0..counts.len()) as f64, mix },
        marker,
    ))
}

fn roofline(grid: &Grid, total: &Counts, recorders: &[Recorder]) -> Roofline {
    let architecture = grid.code.architecture;
    let distinct = |side: usize| {
        recorders.iter().flat_map(|recorder| &recorder.footprint[side]).collect::<HashSet<_>>().len()
    };
    let footprint_bytes = (distinct(0) + distinct(1)) as u64 * cache_line_bytes(architecture.generation);
    let unit_cycles_per_us = f64::from(architecture.compute_units * architecture.clock_mhz);
    let matrix_units = if architecture.generation.is_rdna() { SIMDS / 2 } else { SIMDS };
    Roofline {
        footprint_bytes,
        memory_us: footprint_bytes as f64 / f64::from(architecture.gigabytes_per_second) / 1e3,
        matrix_us: total.matrix_cycles as f64 / matrix_units as f64 / unit_cycles_per_us,
        vector_us: total.vector_flops as f64 / VECTOR_FLOPS_PER_CYCLE / unit_cycles_per_us,
    }
}

fn modelled(grid: &Grid, recorders: &[Recorder], traced: u64, marker: Option<usize>) -> Option<Modelled> {
    let by_number: BTreeMap<_, _> = recorders
        .iter()
        .flat_map(|recorder| &recorder.paths)
        .map(|(number, paths)| (number, paths))
        .collect();
    let workgroups: Vec<_> = by_number.into_values().collect();
    if traced == 0 || workgroups.len() as u64 != traced {
        return None;
    }
    let instructions = &grid.program.instructions;
    let outcome = model::replay(instructions, grid.code.architecture.generation, &workgroups);
    let paths = || workgroups.iter().flat_map(|paths| paths.iter()).zip(&outcome.issued);
    let times = |wanted: &dyn Fn(usize) -> bool| {
        let of_wave = |(path, issued): (&Vec<record::Step>, &Vec<u64>)| {
            let steps = path.iter().zip(issued).map(|(step, &time)| (time, step.instruction as usize));
            steps.filter(|(_, index)| wanted(*index)).collect::<Vec<_>>()
        };
        paths().map(of_wave).collect::<Vec<_>>()
    };
    // The loop is judged by the wave that goes round it most often.
    let iterations =
        times(&|index| Some(index) == marker).into_iter().rev().max_by_key(Vec::len).unwrap_or_default();
    let mut periods: Vec<_> = iterations.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[0].0)).collect();
    periods.sort_unstable();
    let median = periods.get(periods.len() / 2);
    let matrix_cycles = |index: usize| {
        if let Operation::Matrix(matrix) = &instructions[index].operation { matrix.cycles() } else { 0 }
    };
    let busy_during = |&(period, start): &(u64, u64)| {
        let issues = times(&|index| matrix_cycles(index) > 0).concat();
        let overlap = |(time, index): (u64, usize)| {
            (time + matrix_cycles(index)).min(start + period).saturating_sub(time.max(start))
        };
        issues.into_iter().map(overlap).sum::<u64>() as f64 / (period * SIMDS as u64) as f64
    };
    let source =
        |span: &Span| Some((span.instruction, grid.code.lines.at(instructions[span.instruction].address)?));
    Some(Modelled {
        workgroups: workgroups.len(),
        cycles: outcome.cycles,
        launch_cycles: outcome.cycles
            * grid.order.count.div_ceil(grid.code.architecture.compute_units.into())
            / traced,
        matrix_utilisation: outcome.matrix_cycles as f64 / (outcome.cycles * SIMDS as u64) as f64,
        lds_utilisation: outcome.lds_cycles as f64 / outcome.cycles as f64,
        loop_cycles: median.map(|(period, _)| *period),
        loop_matrix_utilisation: median.map(busy_during),
        sources: outcome.spans.iter().filter_map(source).collect(),
        spans: outcome.spans,
    })
}
