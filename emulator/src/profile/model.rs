//! A cycle model of one CDNA compute unit, which replays the paths that the waves took.
//!
//! Every four cycles each SIMD issues at most one instruction of each kind, each from a different wave, by
//! priority and then by age. The matrix units, the LDS and the L1 cache are busy for as long as their rates
//! say, and waits and barriers stall as they do on the hardware. It knows nothing of cache misses, instruction
//! fetch or other compute units. No constant is fitted to a measurement.

use std::collections::VecDeque;

use super::record::{Step, cache_line_bytes};
use super::{Activity, Class, Span};
use crate::architecture::Generation;
use crate::isa::control::{Control, Queue};
use crate::isa::{Instruction, Operation};

// From the performance model in the manual of the ROCm Compute Profiler.
pub(super) const SIMDS: usize = 4;
const ISSUE_CYCLES: u64 = 4;
// An assumption: a word for each of a SIMD's 16 lanes.
const L1_BYTES_PER_CYCLE: u64 = 64;
// From `lds_throughput.md` and `memory_bandwidth_model.md` in AMD's gfx950 Gluon tutorials.
const LDS_LATENCY: u64 = 60;
/// For each pair of SIMDs.
const LDS_QUEUE: usize = 8;
const L1_BYTES_IN_FLIGHT: u64 = 32 << 10;
// From LLVM's `SISchedule.td`, which counts in fours of cycles.
const MEMORY_LATENCY: u64 = 320;
const SCALAR_LOAD_LATENCY: u64 = 20;
const BRANCH_CYCLES: u64 = 32;
const TRANSCENDENTAL_CYCLES: u64 = 16;

pub(super) struct Outcome {
    pub cycles: u64,
    /// For each wave, when it issued each of its steps.
    pub issued: Vec<Vec<u64>>,
    pub spans: Vec<Span>,
    pub matrix_cycles: u64,
    pub lds_cycles: u64,
}

struct Wave<'a> {
    path: &'a [Step],
    workgroup: usize,
    issued: Vec<u64>,
    ready_at: u64,
    priority: u32,
    at_barrier: bool,
    /// When the operations in each queue finish.
    in_flight: [VecDeque<u64>; 4],
    /// The index of its last span.
    span: Option<usize>,
}

struct Unit<'a> {
    instructions: &'a [Instruction],
    line_bytes: u64,
    waves: Vec<Wave<'a>>,
    now: u64,
    vector_free: [u64; SIMDS],
    matrix_free: [u64; SIMDS],
    lds_free: u64,
    lds_queues: [VecDeque<u64>; SIMDS / 2],
    l1_free: u64,
    /// When each access in flight finishes, and its bytes.
    l1_queue: VecDeque<(u64, u64)>,
    outcome: Outcome,
}

/// Runs the workgroups side by side from a common start; their waves are dealt round the SIMDs.
pub(super) fn replay(
    instructions: &[Instruction],
    generation: Generation,
    workgroups: &[&Vec<Vec<Step>>],
) -> Outcome {
    let paths =
        workgroups.iter().enumerate().flat_map(|(index, paths)| paths.iter().map(move |path| (index, path)));
    let waves = paths.map(|(workgroup, path)| Wave {
        path,
        workgroup,
        issued: Vec::new(),
        ready_at: 0,
        priority: 0,
        at_barrier: false,
        in_flight: Default::default(),
        span: None,
    });
    let mut unit = Unit {
        instructions,
        line_bytes: cache_line_bytes(generation),
        waves: waves.collect(),
        now: 0,
        vector_free: [0; SIMDS],
        matrix_free: [0; SIMDS],
        lds_free: 0,
        lds_queues: Default::default(),
        l1_free: 0,
        l1_queue: VecDeque::new(),
        outcome: Outcome {
            cycles: 0,
            issued: Vec::new(),
            spans: Vec::new(),
            matrix_cycles: 0,
            lds_cycles: 0,
        },
    };
    while unit.waves.iter().any(|wave| wave.next().is_some()) {
        (0..SIMDS).for_each(|simd| unit.arbitrate(simd));
        unit.release_barriers();
        unit.now += ISSUE_CYCLES;
    }
    let cycles = unit.matrix_free.into_iter().fold(unit.now, u64::max);
    Outcome { cycles, issued: unit.waves.into_iter().map(|wave| wave.issued).collect(), ..unit.outcome }
}

impl Wave<'_> {
    fn next(&self) -> Option<Step> {
        self.path.get(self.issued.len()).copied()
    }

    fn outstanding(&mut self, queue: Queue, now: u64) -> u32 {
        let queue = &mut self.in_flight[queue as usize];
        queue.retain(|&done| done > now);
        queue.len() as u32
    }
}

impl Unit<'_> {
    fn arbitrate(&mut self, simd: usize) {
        let mut order: Vec<_> = (simd..self.waves.len()).step_by(SIMDS).collect();
        order.sort_by_key(|&wave| std::cmp::Reverse(self.waves[wave].priority));
        let mut ports_taken = 0u32;
        for index in order {
            let wave = &self.waves[index];
            let Some(step) = wave.next().filter(|_| wave.ready_at <= self.now) else { continue };
            let class = Class::of(&self.instructions[step.instruction as usize]);
            let port = match class {
                Class::Matrix | Class::Vector => 1,
                Class::LdsRead | Class::LdsWrite | Class::LdsOther => 2,
                Class::Load | Class::Store | Class::Scratch => 4,
                Class::Scalar => 8,
                Class::Wait | Class::Barrier | Class::Nop => 0,
            };
            let (activity, cycles) = if wave.at_barrier {
                (Activity::Barrier, ISSUE_CYCLES)
            } else if let Some(cycles) = (ports_taken & port == 0).then(|| self.issue(index, step)).flatten()
            {
                ports_taken |= port;
                self.waves[index].issued.push(self.now);
                self.waves[index].ready_at =
                    self.now + if class == Class::Matrix { ISSUE_CYCLES } else { cycles };
                (Activity::of(class), cycles)
            } else {
                (if class == Class::Wait { Activity::Waiting } else { Activity::Stalled }, ISSUE_CYCLES)
            };
            self.note(index, step, activity, cycles);
        }
    }

    /// Issues the step if its unit can take it, and returns how long it takes the wave.
    fn issue(&mut self, index: usize, step: Step) -> Option<u64> {
        let (now, simd) = (self.now, index % SIMDS);
        let wave = &mut self.waves[index];
        let instruction = &self.instructions[step.instruction as usize];
        match &instruction.operation {
            Operation::Matrix(matrix) => {
                (self.vector_free[simd].max(self.matrix_free[simd]) <= now).then_some(())?;
                self.matrix_free[simd] = now + matrix.cycles();
                self.outcome.matrix_cycles += matrix.cycles();
                return Some(matrix.cycles());
            }
            Operation::Exchange(exchange) if exchange.uses_lds() => self.use_lds(index, 2)?,
            operation @ (Operation::Vector(_) | Operation::SixBit(_) | Operation::Exchange(_)) => {
                (self.vector_free[simd] <= now).then_some(())?;
                let slow = matches!(operation, Operation::Vector(vector) if vector.is_transcendental());
                self.vector_free[simd] = now + if slow { TRANSCENDENTAL_CYCLES } else { ISSUE_CYCLES };
            }
            Operation::Memory(memory) if memory.queue == Queue::Lds || step.lds_cycles > 0 => {
                self.use_lds(index, step.lds_cycles.into())?;
            }
            Operation::Memory(_) => self.use_l1(index, u64::from(step.cache_lines) * self.line_bytes)?,
            Operation::ScalarLoad(_) => {
                wave.in_flight[Queue::Scalar as usize].push_back(now + SCALAR_LOAD_LATENCY)
            }
            Operation::Control(Control::Wait(counts)) => {
                let shared = wave.outstanding(Queue::Lds, now) + wave.outstanding(Queue::Scalar, now);
                let met = |queue: Queue, outstanding: u32| {
                    counts[queue as usize].is_none_or(|most| outstanding <= most)
                };
                (met(Queue::Load, wave.outstanding(Queue::Load, now)) && met(Queue::Lds, shared))
                    .then_some(())?;
            }
            Operation::Control(Control::Barrier { .. }) => wave.at_barrier = true,
            Operation::Control(Control::Priority(priority)) => wave.priority = *priority,
            Operation::Control(Control::Pause(slots) | Control::Sleep(slots)) => {
                return Some(u64::from(*slots).max(1) * ISSUE_CYCLES);
            }
            _ => {}
        }
        let following = self.waves[index].path.get(self.waves[index].issued.len() + 1);
        let jumps = following.is_some_and(|next| next.instruction != step.instruction + 1);
        Some(if jumps { BRANCH_CYCLES } else { ISSUE_CYCLES })
    }

    fn use_lds(&mut self, index: usize, cycles: u64) -> Option<()> {
        let queue = &mut self.lds_queues[index % SIMDS / 2];
        queue.retain(|&done| done > self.now);
        (queue.len() < LDS_QUEUE).then_some(())?;
        self.lds_free = self.lds_free.max(self.now) + cycles;
        self.outcome.lds_cycles += cycles;
        let done = self.lds_free.max(self.now + LDS_LATENCY);
        queue.push_back(done);
        self.waves[index].in_flight[Queue::Lds as usize].push_back(done);
        Some(())
    }

    fn use_l1(&mut self, index: usize, bytes: u64) -> Option<()> {
        self.l1_queue.retain(|&(done, _)| done > self.now);
        (self.l1_queue.iter().map(|(_, bytes)| bytes).sum::<u64>() < L1_BYTES_IN_FLIGHT).then_some(())?;
        self.l1_free = self.l1_free.max(self.now) + bytes / L1_BYTES_PER_CYCLE;
        let done = self.l1_free.max(self.now + MEMORY_LATENCY);
        self.l1_queue.push_back((done, bytes));
        self.waves[index].in_flight[Queue::Load as usize].push_back(done);
        Some(())
    }

    fn release_barriers(&mut self) {
        for waves in self.waves.chunk_by_mut(|a, b| a.workgroup == b.workgroup) {
            if waves.iter().all(|wave| wave.at_barrier || wave.next().is_none()) {
                waves.iter_mut().for_each(|wave| wave.at_barrier = false);
            }
        }
    }

    /// Adds to the wave's timeline. A wave whose matrix instruction is still running counts as busy with it.
    fn note(&mut self, index: usize, step: Step, activity: Activity, cycles: u64) {
        let (spans, wave) = (&mut self.outcome.spans, &mut self.waves[index]);
        let end = self.now + cycles;
        let mut start = self.now;
        if let Some(last) = wave.span.map(|last| &mut spans[last]) {
            if last.activity == activity || last.end >= end {
                last.end = last.end.max(end);
                return;
            }
            start = start.max(last.end);
        }
        wave.span = Some(spans.len());
        spans.push(Span { wave: index, activity, start, end, instruction: step.instruction as usize });
    }
}
