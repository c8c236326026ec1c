//! Which of a wave's memory operations its waits have covered, and which registers the others will write.

use std::ops::Range;

use crate::error::{Fault, FaultKind, Step};
use crate::isa::Instruction;
use crate::isa::control::{Counts, Queue};
use crate::wave::{FIRST_AGPR, SCALAR_REGISTERS, VECTOR_REGISTERS};

/// No counter has more than six bits, and a wave stalls rather than overflow one. LLVM relies on that.
const IN_FLIGHT_LIMIT: u32 = 63;

/// An operation's place in its queue, counting from 1.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ticket {
    pub queue: Queue,
    number: u64,
}

/// How many operations of each queue are known to be complete.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress([u64; 4]);

impl Progress {
    pub fn covers(&self, ticket: Ticket) -> bool {
        ticket.number <= self.0[ticket.queue as usize]
    }

    /// Takes in what another knows to be complete.
    pub fn join(&mut self, other: &Progress) {
        self.0.iter_mut().zip(other.0).for_each(|(own, theirs)| *own = theirs.max(*own));
    }
}

#[derive(Clone)]
struct Load {
    ticket: Ticket,
    registers: Range<usize>,
    instruction: usize,
}

#[derive(Clone)]
pub(crate) struct Waits {
    issued: [u64; 4],
    pub done: Progress,
    loads: Vec<Load>,
    /// The registers that `loads` will write.
    busy: [bool; VECTOR_REGISTERS + SCALAR_REGISTERS],
}

impl Default for Waits {
    fn default() -> Self {
        Self { issued: [0; 4], done: Progress::default(), loads: Vec::new(), busy: [false; _] }
    }
}

impl Waits {
    /// Faults if the instruction uses a register that a load may still write.
    #[inline]
    pub fn check(&self, instruction: &Instruction) -> Step {
        if self.loads.is_empty() {
            return Ok(());
        }
        match instruction.uses.iter().find(|range| self.busy[(*range).clone()].contains(&true)) {
            Some(range) => self.find(range, |_| true),
            None => Ok(()),
        }
    }

    fn find(&self, registers: &Range<usize>, counts: impl Fn(&Load) -> bool) -> Step {
        let overlaps =
            |load: &&Load| load.registers.start < registers.end && registers.start < load.registers.end;
        let Some(load) = self.loads.iter().rev().filter(overlaps).find(|load| counts(load)) else {
            return Ok(());
        };
        let name = match load.registers.start.max(registers.start) {
            at if at >= VECTOR_REGISTERS => format!("s{}", at - VECTOR_REGISTERS),
            at if at >= FIRST_AGPR => format!("a{}", at - FIRST_AGPR),
            at => format!("v{at}"),
        };
        let message = format!("{name} is used before a wait covers the load that writes it");
        Err(Fault::new(FaultKind::MissingWait, message).related("the load", load.instruction))
    }

    /// Counts an operation that will fill `registers`, if any.
    pub fn issue(&mut self, queue: Queue, registers: &Range<usize>, instruction: usize) -> Step<Ticket> {
        self.issued[queue as usize] += 1;
        let ticket = Ticket { queue, number: self.issued[queue as usize] };
        if self.busy[registers.clone()].contains(&true) {
            // Only loads that return in order may overwrite one another.
            self.find(registers, |load| load.ticket.queue != queue || queue == Queue::Scalar)?;
            self.loads.retain(|load| load.registers != *registers);
        }
        if !registers.is_empty() {
            self.busy[registers.clone()].fill(true);
            self.loads.push(Load { ticket, registers: registers.clone(), instruction });
        }
        if ticket.number - self.done.0[queue as usize] > IN_FLIGHT_LIMIT.into() {
            let mut counts: Counts = [None; 4];
            counts[queue as usize] = Some(IN_FLIGHT_LIMIT);
            self.wait(&counts);
        }
        Ok(ticket)
    }

    pub fn wait(&mut self, counts: &Counts) {
        for (queue, count) in counts.iter().enumerate() {
            // Scalar loads return in any order, so only a wait for all of them covers any.
            if let Some(count) = count.filter(|&count| count == 0 || queue != Queue::Scalar as usize) {
                self.done.0[queue] = self.issued[queue].saturating_sub(count.into()).max(self.done.0[queue]);
            }
        }
        self.loads.retain(|load| !self.done.covers(load.ticket));
        self.busy.fill(false);
        for load in &self.loads {
            self.busy[load.registers.clone()].fill(true);
        }
    }
}
