//! Which unit runs an instruction, and which registers it reads and writes.

use std::ops::Range;

use crate::isa::control::Control;
use crate::isa::memory::Action;
use crate::isa::syntax::{Line, split_encoding};
use crate::isa::{Instruction, Operation};
use crate::wave::{EXEC, VECTOR_REGISTERS};

/// Vector registers, and then scalar ones. An operand that is no register is empty.
pub(super) type Registers = Range<usize>;

pub(super) const fn scalars(first: usize, count: usize) -> Registers {
    VECTOR_REGISTERS + first..VECTOR_REGISTERS + first + count
}

pub(super) const VECTORS: Registers = 0..VECTOR_REGISTERS;
pub(super) const SCALARS: Registers = scalars(0, EXEC);

pub(super) fn overlap(a: &Registers, b: &Registers) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Scalar,
    Vector,
    Matrix,
    /// Buffer, global, flat and scratch instructions.
    Memory,
    Lds,
}

pub(super) struct Usage<'a> {
    pub instruction: &'a Instruction,
    /// The mnemonic without its encoding.
    pub name: &'a str,
    pub encoding: &'a str,
    pub unit: Unit,
    pub writes: Vec<Registers>,
    /// The sources in the order of the text, and then a destination that is also read.
    pub reads: Vec<Registers>,
    pub is_transcendental: bool,
}

impl<'a> Usage<'a> {
    pub fn of(instruction: &'a Instruction) -> Self {
        let (name, encoding) = split_encoding(instruction.text.split(' ').next().unwrap_or_default());
        let unit = match name.split('_').next() {
            _ if matches!(instruction.operation, Operation::Matrix(_)) => Unit::Matrix,
            Some("v") => Unit::Vector,
            Some("ds") => Unit::Lds,
            Some("buffer" | "tbuffer" | "global" | "flat" | "scratch") => Unit::Memory,
            _ => Unit::Scalar,
        };
        let is_transcendental =
            matches!(&instruction.operation, Operation::Vector(vector) if vector.is_transcendental());
        let mut usage =
            Self { instruction, name, encoding, unit, writes: vec![], reads: vec![], is_transcendental };
        match unit {
            Unit::Memory | Unit::Lds => {
                usage.writes.push(instruction.loads.clone());
                usage.reads.clone_from(&instruction.uses);
            }
            _ => instruction.text.split(" :: ").for_each(|half| usage.add(&Line::parse(half))),
        }
        usage
    }

    fn add(&mut self, line: &Line) {
        let name = line.mnemonic;
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let operands: Vec<_> =
            line.operands.iter().map(|operand| operand.registers().unwrap_or(0..0)).collect();
        let results = match self.unit {
            Unit::Scalar if has(&["s_cmp", "s_bitcmp", "s_set", "s_wait"]) => 0,
            Unit::Scalar => 1,
            // RDNA's names no destination.
            _ if has(&["v_cmpx"]) => operands.len().saturating_sub(2),
            _ if has(&["_co_", "div_scale", "mad_u64", "mad_i64", "_swap"]) => 2,
            _ => 1,
        };
        let (results, sources) = operands.split_at(results.min(operands.len()));
        self.writes.extend_from_slice(results);
        self.reads.extend_from_slice(sources);
        if has(&["mac_", "dot2c", "dot4c", "dot8c", "dot2acc", "_swap"]) {
            self.reads.extend_from_slice(results);
        }
        if has(&["v_cmpx"]) {
            self.writes.push(scalars(EXEC, 2));
        }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.instruction.text.contains(modifier)
    }

    pub fn line(&self) -> Line<'a> {
        Line::parse(&self.instruction.text)
    }

    pub fn is_arithmetic(&self) -> bool {
        matches!(self.unit, Unit::Vector | Unit::Matrix)
    }

    pub fn source(&self, index: usize) -> Registers {
        self.reads.get(index).cloned().unwrap_or(0..0)
    }

    pub fn writes_to(&self, registers: &Registers) -> bool {
        self.writes.iter().any(|written| overlap(written, registers))
    }

    /// Whether it writes a register among `bank` that the other reads.
    pub fn feeds(&self, other: &Usage, bank: &Registers) -> bool {
        other.reads.iter().any(|read| overlap(read, bank) && self.writes_to(read))
    }

    /// Whether both write one vector register.
    pub fn collides(&self, other: &Usage) -> bool {
        other.writes.iter().any(|written| overlap(written, &VECTORS) && self.writes_to(written))
    }

    pub fn wait_states(&self) -> u32 {
        match self.instruction.operation {
            Operation::Control(Control::Pause(count) | Control::Sleep(count)) => count.max(1),
            _ => 1,
        }
    }

    /// The data of a store or an atomic, if that is more than 8 bytes.
    pub fn wide_data(&self) -> Option<Registers> {
        let (Unit::Memory, Operation::Memory(memory)) = (self.unit, &self.instruction.operation) else {
            return None;
        };
        let [first, _, .., last] = memory.sources[..] else { return None };
        Some(first..last + 1)
    }

    pub fn loads_to_lds(&self) -> bool {
        matches!(&self.instruction.operation, Operation::Memory(memory) if matches!(memory.action, Action::LoadToLds))
    }
}
