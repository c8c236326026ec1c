//! Finds results that depend on memory that nothing wrote.
//!
//! Kernels often load padding and then mask it away, so such a load is no fault in itself. At the first one,
//! the workgroup gets a shadow run that sees different bytes there, and from then on the two run in step. The
//! fault is a difference that matters: in what is stored to global memory, in an address or in a branch.

use crate::error::{Fault, FaultKind};
use crate::isa::Instruction;
use crate::wave::{SCALAR_REGISTERS, VECTOR_REGISTERS, Wave};
use crate::workgroup::State;

/// What the workgroup itself finds in unwritten memory: NaN in most floating-point types.
pub(crate) const POISON: u8 = 0xff;

/// What the shadow run finds: large finite numbers of both signs, which a minimum or a maximum does not ignore.
pub(crate) fn other_poison(address: u64) -> u8 {
    if (address / 4).count_ones().is_multiple_of(2) { 0x76 } else { 0xf6 }
}

pub(crate) struct ShadowRun {
    pub state: State,
    /// For each wave and register, the load that its last difference came from.
    origins: Vec<[u32; VECTOR_REGISTERS + SCALAR_REGISTERS]>,
    /// The origin of the last difference that any instruction met.
    pub suspect: usize,
}

impl ShadowRun {
    pub fn new(original: &State, written: &[u8], load: usize) -> Self {
        let mut state = original.clone();
        for (address, (byte, _)) in
            state.lds.iter_mut().zip(written).enumerate().filter(|(_, (_, set))| **set == 0)
        {
            *byte = other_poison(address as u64);
        }
        Self { origins: vec![[load as u32; _]; state.waves.len()], state, suspect: load }
    }

    /// Before an instruction: passes the origin of an operand that differs on to its result.
    pub fn trace(&mut self, number: usize, original: &Wave, instruction: &Instruction) {
        let shadow = &self.state.waves[number];
        let differs = |&register: &usize| match register.checked_sub(VECTOR_REGISTERS) {
            Some(scalar) => shadow.sgprs[scalar] != original.sgprs[scalar],
            None => shadow.vgprs[register] != original.vgprs[register],
        };
        if let Some(register) = instruction.uses.iter().rev().cloned().flatten().find(differs) {
            self.suspect = self.origins[number][register] as usize;
            self.origins[number][instruction.uses[0].clone()].fill(self.suspect as u32);
        }
    }

    /// After a load: its result comes from unwritten memory, or else from whatever was last stored that did.
    pub fn loaded(&mut self, number: usize, instruction: &Instruction, unwritten: Option<usize>) {
        self.suspect = unwritten.unwrap_or(self.suspect);
        self.origins[number][instruction.loads.clone()].fill(self.suspect as u32);
    }

    pub fn fault(&self, what: &str) -> Box<Fault> {
        Fault::new(FaultKind::Unwritten, format!("{what} depends on memory that nothing wrote"))
            .related("the load of that memory", self.suspect)
    }
}
