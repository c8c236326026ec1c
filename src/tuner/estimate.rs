//! A rough count of a call's cycles, from tile IR alone, to rank candidates that are neither compiled nor run.
//!
//! A workgroup's work is summed by kind, with the iteration counts of the middle workgroup. The matrix units, shared
//! memory and global memory work side by side, and workgroups that share a unit hide each other's latencies.

use wavetile_ir::bind::Bound;
use wavetile_ir::host::{Launch, Operand};
use wavetile_ir::{
    BufferId, DType, Expr, ExprId, Exprs, Gemm, Kernel, Op, Parameter, Primitive, Region, Schedule, Space,
    Stmt, Unit,
};
use wavetile_target_tags::Target;

use super::resources::{Held, held};

/// What one compute unit does in a cycle, when all are at work.
#[derive(Clone, Copy)]
struct Rates {
    /// 16-bit matrix operations, and bytes of shared memory: the vendors' peak rates.
    matrix: f64,
    shared: f64,
    /// Bytes from the L2 cache, and from memory. They and the latency were fitted on an H100, and are guesses for others.
    cache: f64,
    memory: f64,
    /// The cycles that a pipelined loop's loads take.
    latency: f64,
}

const USUAL: Rates =
    Rates { matrix: 2048.0, shared: 128.0, cache: 32.0, memory: 16.0, latency: MEMORY_LATENCY };
/// For the architectures whose names start so.
const RATES: [(&str, Rates); 6] = [
    ("gfx90a", Rates { matrix: 1024.0, ..USUAL }),
    ("gfx950", Rates { matrix: 4096.0, shared: 256.0, ..USUAL }),
    ("gfx11", Rates { matrix: 512.0, shared: 64.0, ..USUAL }),
    ("gfx12", Rates { matrix: 1024.0, shared: 64.0, ..USUAL }),
    ("sm_9", Rates { matrix: 4096.0, cache: 34.5, memory: 14.5, latency: 1500.0, ..USUAL }),
    ("", USUAL),
];
// These are guesses, in cycles of one compute unit.
const MOST_BYTES_PER_CYCLE: f64 = 64.0;
const ELEMENTS_PER_CYCLE: f64 = 64.0;
const MEMORY_LATENCY: f64 = 600.0;
const BARRIER: f64 = 60.0;
const LAUNCH: f64 = 3000.0;

/// What one workgroup does.
#[derive(Default)]
struct Work {
    /// In 16-bit operations, or as many as would take as long.
    matrix: f64,
    elements: f64,
    shared_bytes: f64,
    /// Global bytes that pipelined loops move, which other workgroups mostly move too, and the other global bytes.
    streamed_bytes: f64,
    global_bytes: f64,
    /// Of the streamed bytes, those that are the same all along each axis of the grid.
    common_bytes: [f64; 3],
    /// The iterations of pipelined loops, each over its stages: how often a whole latency passes.
    rounds: f64,
    /// Cycles in which it only waits.
    waits: f64,
}

pub(super) struct Estimate {
    pub cycles: f64,
    /// About how many lane-wide instructions the whole call takes.
    pub size: f64,
}

struct Counter<'k> {
    kernel: &'k Kernel,
    exprs: Exprs,
    /// The values that are assumed for scalars, the workgroup's position and loop variables.
    known: Vec<(ExprId, ExprId)>,
    /// None where waves multiply in fours, 64 rows at a time.
    waves: Option<f64>,
    is_pipelined: bool,
    work: Work,
}

impl Counter<'_> {
    fn assume(&mut self, expr: ExprId, value: i128) {
        let value = self.exprs.int(self.exprs.dtype(expr), value);
        self.known.push((expr, value));
    }

    fn value(&mut self, expr: ExprId) -> Option<i128> {
        let folded = self.exprs.substitute(expr, &mut self.known.iter().copied().collect());
        Some(self.exprs.as_int(folded)?.max(0))
    }

    fn touch(&mut self, buffer: BufferId, elements: f64) {
        let buffer = &self.kernel.buffers[buffer];
        let bytes = elements * f64::from(buffer.dtype.bits()) / 8.0;
        match buffer.space {
            Space::Global if self.is_pipelined => self.work.streamed_bytes += bytes,
            Space::Global => self.work.global_bytes += bytes,
            Space::Shared => self.work.shared_bytes += bytes,
            _ => self.work.elements += elements,
        }
    }

    fn touch_region(&mut self, region: &Region, times: f64) {
        let before = self.work.streamed_bytes;
        self.touch(region.buffer, times * elements(region));
        for (axis, common) in (0..).zip(&mut self.work.common_bytes) {
            if !region.start.iter().any(|&start| self.exprs.any(start, |node| *node == Expr::Workgroup(axis)))
            {
                *common += self.work.streamed_bytes - before;
            }
        }
    }

    /// Counts a block that runs `times` times, with `each` elements for a scalar statement. There is no count if a
    /// loop's depends on data.
    fn block(&mut self, block: &[Stmt], times: f64, each: f64) -> Option<()> {
        for Stmt { op, .. } in block {
            match op {
                Op::For { var, count, schedule, body } => {
                    let (iterations, index) = (self.value(*count)?, self.exprs.var(*var));
                    self.assume(index, iterations / 2);
                    let (before, outer, iterations) =
                        (self.work.global_bytes, self.is_pipelined, times * iterations as f64);
                    if let Schedule::Pipelined(stages @ 2..) = *schedule {
                        self.is_pipelined = true;
                        self.work.rounds += iterations / f64::from(stages);
                        self.work.waits += iterations * BARRIER;
                    }
                    self.block(body, iterations, each)?;
                    self.is_pipelined = outer;
                    if *schedule != Schedule::Unrolled && self.work.global_bytes > before {
                        self.work.waits += iterations * MEMORY_LATENCY;
                    }
                }
                Op::Loop { .. } => return None,
                Op::Parallel { extents, body, .. } => {
                    let count = extents
                        .iter()
                        .map(|&extent| Some(self.value(extent)? as f64))
                        .product::<Option<f64>>()?;
                    self.block(body, times, count.max(self.kernel.threads.into()))?;
                }
                Op::Tile { primitive: Primitive::Gemm(gemm), .. } => self.gemm(gemm, times),
                Op::Tile { primitive, .. } => {
                    op.regions().for_each(|region| self.touch_region(region, times));
                    if let Primitive::Reduce(_) | Primitive::Scan { .. } = primitive {
                        self.work.waits += times * BARRIER;
                    }
                }
                _ => {
                    op.effects().into_iter().for_each(|(buffer, _)| self.touch(buffer, times * each));
                    op.blocks().try_for_each(|inner| self.block(inner, times, each))?;
                }
            }
        }
        Some(())
    }

    fn gemm(&mut self, Gemm { a, b, c, .. }: &Gemm, times: f64) {
        let [in_a, in_b, in_c] = [a, b, c].map(elements);
        let slowness = match self.kernel.buffers[a.buffer].dtype {
            DType::F32 | DType::F64 => 8.0,
            dtype => f64::from(dtype.bits()) / 16.0,
        };
        self.work.matrix += times * 2.0 * (in_a * in_b * in_c).sqrt() * slowness;
        // The waves share out the result in squares, and each reads its rows of A and its columns of B.
        let reads = match self.waves {
            Some(waves) => [waves.sqrt() * (in_a * in_b).sqrt(); 2],
            None => [in_a, in_b * (f64::from(c.extents[c.extents.len() - 2]) / 64.0).max(1.0)],
        };
        for (operand, reads) in [a, b].into_iter().zip(reads) {
            if self.kernel.buffers[operand.buffer].space == Space::Shared {
                self.touch(operand.buffer, times * reads);
            }
        }
    }
}

fn elements(region: &Region) -> f64 {
    region.extents.iter().map(|&extent| f64::from(extent)).product()
}

fn of_launch(kernel: &Kernel, launch: &Launch, bound: &Bound, target: &Target) -> Option<Estimate> {
    let architecture = target.architecture;
    let is_hopper = architecture.name.starts_with("sm_9");
    let waves = (!is_hopper).then(|| f64::from((kernel.threads / architecture.wave_size).max(1)));
    let mut counter = Counter {
        kernel,
        exprs: kernel.exprs.clone(),
        known: Vec::new(),
        waves,
        is_pipelined: false,
        work: Work::default(),
    };
    for (parameter, operand) in kernel.parameters.iter().zip(&launch.arguments) {
        if let (Parameter::Scalar(var) | Parameter::Size(var), Operand::Scalar(index)) =
            (*parameter, *operand)
        {
            let scalar = counter.exprs.var(var);
            bound.integer(index).into_iter().for_each(|value| counter.assume(scalar, value.into()));
        }
    }
    let mut workgroups = 1.0;
    for (axis, &extent) in (0..).zip(&kernel.grid) {
        let (count, position) =
            (counter.value(extent)?, counter.exprs.intern(Expr::Workgroup(axis), DType::I32));
        counter.assume(position, count / 2);
        workgroups *= count as f64;
    }
    counter.block(&kernel.body, 1.0, kernel.threads.into())?;

    let Work { matrix, elements, shared_bytes, streamed_bytes, global_bytes, common_bytes, rounds, waits } =
        counter.work;
    let (_, rates) = RATES.iter().find(|(start, _)| architecture.name.starts_with(start))?;
    let units = f64::from(target.compute_units());
    let turns = (workgroups / units).ceil();
    let Held { shared_bytes: in_shared, registers } = held(kernel);
    // Besides its tiles, a thread holds addresses, operands, and loads in flight.
    let registers = (registers + 64) * u64::from(kernel.threads) + in_shared / 4;
    let room = (u64::from(architecture.registers_per_unit) / registers)
        .min(u64::from(architecture.shared_bytes) / in_shared.max(1));
    let resident = turns.min(room as f64).max(1.0);
    // On Hopper, pairs of workgroups along an even axis fetch what they have in common once.
    let is_even =
        |&(&count, _): &(&ExprId, f64)| kernel.exprs.as_int(count).is_some_and(|count| count % 2 == 0);
    let is_constant = kernel.grid.iter().all(|&count| kernel.exprs.as_int(count).is_some());
    let common =
        kernel.grid.iter().zip(common_bytes).filter(is_even).map(|(_, bytes)| bytes).fold(0.0, f64::max);
    let spared = if is_hopper && (turns > 1.0 || !is_constant) { common / 2.0 } else { 0.0 };
    // Idle units leave their share of the bandwidth to the others.
    let share = |rate: f64| (rate * turns * units / workgroups).min(MOST_BYTES_PER_CYCLE);
    let parts = [
        matrix / rates.matrix,
        shared_bytes / rates.shared,
        (streamed_bytes - spared) / share(rates.cache),
        rounds * rates.latency / resident,
    ];
    // They never overlap perfectly.
    let busy = 0.95 * parts.into_iter().fold(0.0, f64::max) + 0.05 * parts.iter().sum::<f64>();
    let alone = global_bytes / share(rates.memory) + elements / ELEMENTS_PER_CYCLE;
    let each = busy + alone + (waits + 2.0 * MEMORY_LATENCY) / resident;
    let size = workgroups * (matrix / 64.0 + elements + shared_bytes + streamed_bytes + global_bytes) / 64.0;
    Some(Estimate { cycles: LAUNCH + turns * each, size })
}

/// None if how much the call does depends on its data.
pub(super) fn of_call(unit: &Unit, bound: &Bound, target: &Target) -> Option<Estimate> {
    let mut total = Estimate { cycles: 0.0, size: 0.0 };
    for launch in unit.plans[0].launches() {
        let Estimate { cycles, size } =
            of_launch(&unit.kernels[launch.kernel as usize], launch, bound, target)?;
        total = Estimate { cycles: total.cycles + cycles, size: total.size + size };
    }
    Some(total)
}
