//! A rough count of a call's cycles, from tile IR alone, to rank candidates that are neither compiled nor run.
//!
//! A workgroup's work is summed by kind, with the trip counts of the middle workgroup. The matrix units, shared
//! memory and global memory work side by side, and workgroups that share a unit hide each other's latencies.

use wavetile_ir::bind::Bound;
use wavetile_ir::host::{Launch, Operand, Step};
use wavetile_ir::{
    BufferId, DType, Expr, ExprId, Exprs, Gemm, Kernel, Op, Parameter, Primitive, Region, Schedule, Space,
    Stmt, Unit,
};
use wavetile_target_tags::{TAGS, Target};

use super::resources::{Held, held};

/// For the architectures whose names start so: 16-bit matrix operations, and bytes of shared memory, in a cycle of
/// one compute unit. They are the vendors' peak rates.
const RATES: [(&str, f64, f64); 7] = [
    ("gfx90a", 1024.0, 128.0),
    ("gfx942", 2048.0, 128.0),
    ("gfx950", 4096.0, 256.0),
    ("gfx11", 512.0, 64.0),
    ("gfx12", 1024.0, 64.0),
    ("sm_9", 4096.0, 128.0),
    ("", 2048.0, 128.0),
];
// These are guesses, in cycles of one compute unit.
const GLOBAL_BYTES_PER_CYCLE: f64 = 32.0;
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
    global_bytes: f64,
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
    waves: f64,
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
            Space::Global => self.work.global_bytes += bytes,
            Space::Shared => self.work.shared_bytes += bytes,
            _ => self.work.elements += elements,
        }
    }

    /// Counts a block that runs `times` times, with `each` elements for a scalar statement. There is no count if a
    /// loop's depends on data.
    fn block(&mut self, block: &[Stmt], times: f64, each: f64) -> Option<()> {
        for Stmt { op, .. } in block {
            match op {
                Op::For { var, count, schedule, body } => {
                    let (trips, index) = (self.value(*count)?, self.exprs.var(*var));
                    self.assume(index, trips / 2);
                    let wait =
                        if matches!(schedule, Schedule::Pipelined(2..)) { BARRIER } else { MEMORY_LATENCY };
                    let (before, trips) = (self.work.global_bytes, times * trips as f64);
                    self.block(body, trips, each)?;
                    if *schedule != Schedule::Unrolled && self.work.global_bytes > before {
                        self.work.waits += trips * wait;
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
                    op.regions().for_each(|region| self.touch(region.buffer, times * elements(region)));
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
        let reads = self.waves.sqrt() * (in_a * in_b).sqrt();
        for operand in
            [a, b].into_iter().filter(|operand| self.kernel.buffers[operand.buffer].space == Space::Shared)
        {
            self.touch(operand.buffer, times * reads);
        }
    }
}

fn elements(region: &Region) -> f64 {
    region.extents.iter().map(|&extent| f64::from(extent)).product()
}

fn of_launch(kernel: &Kernel, launch: &Launch, bound: &Bound, target: &Target) -> Option<Estimate> {
    let architecture = target.architecture;
    // Hopper's waves multiply in fours, which read their operands once.
    let team = if architecture.name.starts_with("sm_9") { 4 } else { 1 };
    let waves = f64::from((kernel.threads / architecture.wave_size / team).max(1));
    let mut counter =
        Counter { kernel, exprs: kernel.exprs.clone(), known: Vec::new(), waves, work: Work::default() };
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

    let Work { matrix, elements, shared_bytes, global_bytes, waits } = counter.work;
    let &(_, matrix_rate, shared_rate) =
        RATES.iter().find(|(start, ..)| architecture.name.starts_with(start))?;
    let tag = target.tag.or_else(|| TAGS.iter().find(|tag| tag.architecture == architecture))?;
    let turns = (workgroups / f64::from(tag.compute_units)).ceil();
    let Held { shared_bytes: in_shared, registers } = held(kernel);
    // Besides its tiles, a thread holds addresses, operands, and loads in flight.
    let registers = (registers + 64) * u64::from(kernel.threads) + in_shared / 4;
    let room = (u64::from(architecture.registers_per_unit) / registers)
        .min(u64::from(architecture.shared_bytes) / in_shared.max(1));
    let resident = turns.min(room as f64).max(1.0);
    let parts = [matrix / matrix_rate, shared_bytes / shared_rate, global_bytes / GLOBAL_BYTES_PER_CYCLE];
    // They never overlap perfectly.
    let busy = 0.8 * parts.into_iter().fold(0.0, f64::max) + 0.2 * parts.iter().sum::<f64>();
    let each = busy + elements / ELEMENTS_PER_CYCLE + (waits + 2.0 * MEMORY_LATENCY) / resident;
    let size = workgroups * (matrix / 64.0 + elements + shared_bytes + global_bytes) / 64.0;
    Some(Estimate { cycles: LAUNCH + turns * each, size })
}

/// None if how much the call does depends on its data.
pub(super) fn of_call(unit: &Unit, bound: &Bound, target: &Target) -> Option<Estimate> {
    let mut total = Estimate { cycles: 0.0, size: 0.0 };
    for step in &unit.plans[0].steps {
        if let Step::Launch(launch) = step {
            let Estimate { cycles, size } =
                of_launch(&unit.kernels[launch.kernel as usize], launch, bound, target)?;
            total = Estimate { cycles: total.cycles + cycles, size: total.size + size };
        }
    }
    Some(total)
}
