//! Counts what each instruction does as the waves run, and keeps the paths of the waves that the model replays.

use std::collections::HashSet;

use super::{Counts, banks};
use crate::architecture::Generation;
use crate::isa::Operation;
use crate::isa::memory::{Access, Action, Space};

/// The most steps that are kept of one workgroup; with more, there is no model of the launch.
const MAX_STEPS: usize = 1 << 22;

/// One instruction of a wave's path.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub instruction: u32,
    pub lds_cycles: u16,
    pub cache_lines: u16,
}

/// The path of each wave of a workgroup.
pub(crate) type Paths = Vec<Vec<Step>>;

pub(crate) struct Recorder {
    generation: Generation,
    /// For each instruction of the program.
    pub counts: Vec<Counts>,
    /// The cache lines of global memory that were read, and those that were written.
    pub footprint: [HashSet<u64>; 2],
    /// The workgroups before this one are traced.
    traced: u64,
    pub paths: Vec<(u64, Paths)>,
    /// How many more steps of the current workgroup to keep.
    room: usize,
}

pub(super) fn cache_line_bytes(generation: Generation) -> u64 {
    if generation == Generation::Cdna2 { 64 } else { 128 }
}

impl Recorder {
    pub fn new(generation: Generation, instructions: usize, traced: u64) -> Self {
        let counts = vec![Counts::default(); instructions];
        Self { generation, counts, footprint: Default::default(), traced, paths: Vec::new(), room: 0 }
    }

    pub fn start(&mut self, workgroup: u64, waves: usize) {
        self.room = if workgroup < self.traced { MAX_STEPS } else { 0 };
        if self.room > 0 {
            self.paths.push((workgroup, vec![Vec::new(); waves]));
        }
    }

    /// Records an instruction that `lanes` have run; `accesses` are those of the last memory instruction.
    pub fn step(
        &mut self,
        wave: usize,
        index: usize,
        operation: &Operation,
        lanes: u64,
        accesses: &[Access],
    ) {
        let mut counts = Counts { instructions: 1, ..Counts::default() };
        match operation {
            Operation::Matrix(matrix) => {
                (counts.matrix_flops, counts.matrix_cycles) = (matrix.operations(), matrix.cycles())
            }
            Operation::Vector(vector) => counts.vector_flops = vector.flops() * u64::from(lanes.count_ones()),
            Operation::Memory(memory) => {
                accesses.iter().for_each(|access| self.access(memory.action, access, &mut counts))
            }
            _ => {}
        }
        self.counts[index] += counts;
        if let (1.., Some((_, paths))) = (self.room, self.paths.last_mut()) {
            let (lds_cycles, cache_lines) = (counts.lds_cycles as u16, counts.cache_lines as u16);
            paths[wave].push(Step { instruction: index as u32, lds_cycles, cache_lines });
            self.room -= 1;
            if self.room == 0 {
                self.paths.pop();
            }
        }
    }

    fn access(&mut self, action: Action, access: &Access, counts: &mut Counts) {
        let reads = matches!(action, Action::Load | Action::LoadToLds);
        let bytes = access.bytes.len() as u64 * u64::from(access.lanes.count_ones());
        let line = cache_line_bytes(self.generation);
        match access.space {
            Space::Lds => {
                let (taken, least) = banks::cycles(access, reads, self.generation);
                counts.lds_cycles += taken;
                counts.lds_conflict_cycles += taken - least;
            }
            // The lanes' words of scratch memory are interleaved, so they fill whole lines.
            Space::Scratch => {
                counts.scratch_bytes += bytes;
                counts.cache_lines += bytes.div_ceil(line);
                counts.memory_accesses = 1;
            }
            Space::Global => {
                let ends = |lane: usize| {
                    [0, access.bytes.len() as u64 - 1].map(|at| (access.addresses[lane] + at) / line)
                };
                let mut lines: Vec<_> = crate::wave::lanes_of(access.lanes).flat_map(ends).collect();
                lines.sort_unstable();
                lines.dedup();
                counts.cache_lines += lines.len() as u64;
                counts.memory_accesses = 1;
                *if reads { &mut counts.loaded_bytes } else { &mut counts.stored_bytes } += bytes;
                self.footprint[usize::from(!reads)].extend(lines);
            }
        }
    }
}
