//! Runs one workgroup: its waves take turns, each until it reaches a barrier or sleeps.

mod start;
mod transfer;

use self::transfer::Traffic;
use crate::error::{Error, Fault, FaultKind, Report, Step};
use crate::grid::Grid;
use crate::isa::control::{Control, Queue};
use crate::isa::{Instruction, Operation, Workspace};
use crate::profile::record::Recorder;
use crate::sanitizer::hazards::Finding;
use crate::sanitizer::races::Races;
use crate::sanitizer::shadow::ShadowRun;
use crate::sanitizer::waits::{Progress, Waits};
use crate::wave::Wave;

/// A wave gives way after this many instructions, so that one which spins lets the others run.
const TURN: u64 = 1 << 14;

/// Waves that have only slept and read the LDS for this many rounds are looked at for a deadlock.
const IDLE_ROUNDS: u64 = 16;

/// Everything that a workgroup's instructions can change, apart from global memory.
#[derive(Clone)]
pub(crate) struct State {
    pub waves: Vec<Wave>,
    pub lds: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Running,
    /// It has given way until its next turn.
    Asleep,
    AtBarrier,
    Ended,
}

/// What the scheduler and the sanitizer know of a wave.
#[derive(Clone)]
struct Ledger {
    status: Status,
    /// The instruction that it ran last, or is running.
    current: usize,
    waits: Waits,
    /// What it had waited for when it signalled the barrier, if it has.
    signalled: Option<Progress>,
}

/// A worker's storage, which serves one workgroup after another.
pub(crate) struct Workgroup<'a> {
    grid: &'a Grid<'a>,
    /// Its number in the order of dispatch.
    number: u64,
    state: State,
    ledgers: Vec<Ledger>,
    /// Present when the sanitizer is on.
    races: Option<Races>,
    /// The hazard at each instruction, or nothing if they are not reported.
    hazards: &'a [Option<Box<Finding>>],
    shadow: Option<Box<ShadowRun>>,
    /// All earlier workgroups have ended, so its global atomics have a fixed order.
    has_turn: bool,
    /// Whether a wave has done anything in this round that another could be waiting for, or that could wake itself.
    is_busy: bool,
    workspace: Workspace,
    traffic: Box<[Traffic; 2]>,
    pub recorder: Option<Recorder>,
}

impl<'a> Workgroup<'a> {
    pub fn new(grid: &'a Grid<'a>, recorder: Option<Recorder>) -> Self {
        let wave = Wave::new(grid.kernel.wave_size, grid.kernel.scratch_bytes);
        // A hazard changes no count, so it does not stop a profile.
        let reports_hazards = grid.launch.sanitize && recorder.is_none();
        let sleeps = |instruction: &Instruction| {
            matches!(instruction.operation, Operation::Control(Control::Sleep(_)))
        };
        let polling_waves = || grid.program.instructions.iter().any(sleeps).then(|| grid.waves());
        Self {
            grid,
            number: 0,
            state: State { waves: vec![wave; grid.waves()], lds: vec![0; grid.lds_bytes] },
            ledgers: Vec::new(),
            races: grid.launch.sanitize.then(|| Races::new(grid.lds_bytes, polling_waves())),
            hazards: if reports_hazards { grid.program.findings(grid.code.architecture) } else { &[] },
            shadow: None,
            has_turn: false,
            is_busy: false,
            workspace: Workspace::default(),
            traffic: Box::default(),
            recorder,
        }
    }

    /// Runs workgroup `number` to its end, or until an earlier one has failed.
    pub fn run(&mut self, number: u64) -> Result<(), Error> {
        self.start(number);
        let (mut steps, mut idle_rounds, mut before) = (0, 0, Vec::new());
        while !self.grid.order.has_failed_before(number) {
            for wave in 0..self.ledgers.len() {
                steps += self.take_turn(wave).map_err(|fault| self.report(wave, *fault))?;
                if self.grid.order.stop.load(std::sync::atomic::Ordering::Relaxed) {
                    return Err(
                        self.report(wave, *Fault::new(FaultKind::Interrupted, "the host asked to stop"))
                    );
                }
                if steps > self.grid.launch.step_limit {
                    let message =
                        format!("the workgroup ran more than {} instructions", self.grid.launch.step_limit);
                    return Err(self.report(wave, *Fault::new(FaultKind::StepLimit, message)));
                }
            }
            let sleeper = self.ledgers.iter().position(|ledger| ledger.status == Status::Asleep);
            let runs = self.ledgers.iter().any(|ledger| ledger.status == Status::Running);
            idle_rounds = if std::mem::take(&mut self.is_busy) || runs { 0 } else { idle_rounds + 1 };
            match (sleeper, idle_rounds % IDLE_ROUNDS) {
                (Some(_), 1) if idle_rounds > IDLE_ROUNDS => before.clone_from(&self.state.waves),
                (Some(wave), 2) if idle_rounds > IDLE_ROUNDS && self.is_as(&before) => {
                    return Err(self.deadlock(wave));
                }
                _ => {}
            }
            for ledger in self.ledgers.iter_mut().filter(|ledger| ledger.status == Status::Asleep) {
                ledger.status = Status::Running;
            }
            let first = |status| self.ledgers.iter().position(|ledger| ledger.status == status);
            match (first(Status::Running), first(Status::AtBarrier), first(Status::Ended)) {
                (Some(_), ..) => {}
                (None, None, _) => break,
                (None, Some(waiting), Some(ended)) if self.races.is_some() => {
                    let message = format!("wave {ended} ended without passing this barrier");
                    let fault = Fault::new(FaultKind::MismatchedBarrier, message);
                    return Err(self.report(
                        waiting,
                        *fault.related(format!("wave {ended}"), self.ledgers[ended].current),
                    ));
                }
                (None, Some(_), _) => self.release(),
            }
        }
        Ok(())
    }

    /// Whether a round has left every wave as it was, so that all later rounds will.
    fn is_as(&self, before: &[Wave]) -> bool {
        self.state
            .waves
            .iter()
            .zip(before)
            .all(|(now, then)| (now.next, &now.sgprs, &now.vgprs) == (then.next, &then.sgprs, &then.vgprs))
    }

    #[cold]
    fn deadlock(&self, sleeper: usize) -> Error {
        let fault = Fault::new(
            FaultKind::Deadlock,
            "this wave waits for a change to the LDS that no wave is left to make",
        );
        let place =
            |wave: usize| self.grid.code.site(&self.grid.program.instructions[self.ledgers[wave].current]);
        let waits_elsewhere =
            |&wave: &usize| self.ledgers[wave].status != Status::Ended && place(wave) != place(sleeper);
        match (0..self.ledgers.len()).find(waits_elsewhere) {
            Some(other) => self
                .report(sleeper, *fault.related(format!("wave {other} waits"), self.ledgers[other].current)),
            None => self.report(sleeper, *fault),
        }
    }

    /// Lets the waves past a barrier.
    fn release(&mut self) {
        if let Some(races) = &mut self.races {
            if let Some(clocks) = &mut races.clocks {
                clocks.meet(self.ledgers.iter().map(|ledger| ledger.signalled.unwrap_or_default()));
            }
            races.release(|actor| {
                !self.ledgers[actor.wave].signalled.is_some_and(|done| done.covers(actor.ticket))
            });
        }
        for ledger in self.ledgers.iter_mut().filter(|ledger| ledger.status == Status::AtBarrier) {
            (ledger.status, ledger.signalled) = (Status::Running, None);
        }
    }

    /// Returns the number of instructions that the wave ran.
    fn take_turn(&mut self, wave: usize) -> Step<u64> {
        let mut steps = 0;
        while steps < TURN && self.ledgers[wave].status == Status::Running {
            self.step(wave)?;
            if let Some(recorder) = &mut self.recorder {
                let (index, lanes) = (self.ledgers[wave].current, self.state.waves[wave].exec());
                let operation = &self.grid.program.instructions[index].operation;
                recorder.step(wave, index, operation, lanes, &self.traffic[0].accesses);
            }
            steps += 1;
        }
        Ok(steps)
    }

    #[inline]
    fn step(&mut self, wave: usize) -> Step {
        let grid = self.grid;
        let index = self.state.waves[wave].next;
        let Some(instruction) = grid.program.instructions.get(index) else {
            return Err(Fault::new(FaultKind::OutOfBounds, "the wave ran past the end of the code"));
        };
        self.ledgers[wave].current = index;
        self.state.waves[wave].next += 1;
        if instruction.needs[0] > grid.kernel.registers[0] || instruction.needs[1] > grid.kernel.registers[1]
        {
            let [vgprs, agprs] = grid.kernel.registers;
            let message = format!("the kernel's descriptor gives it only {vgprs} VGPRs and {agprs} AGPRs");
            return Err(Fault::new(FaultKind::OutOfBounds, message));
        }
        self.ledgers[wave].waits.check(instruction)?;
        if let Some(Some(finding)) = self.hazards.get(index)
            && (finding.kind != FaultKind::Erratum || grid.launch.errata)
            && finding.holds_in(grid.kernel)
        {
            return Err(finding.fault());
        }
        if let Some(shadow) = &mut self.shadow {
            shadow.trace(wave, &self.state.waves[wave], instruction);
        }
        match &instruction.operation {
            Operation::Memory(memory) => return self.transfer(wave, index, memory),
            Operation::ScalarLoad(load) => {
                self.is_busy = true;
                return self.load_scalars(wave, index, load);
            }
            Operation::Control(control) => self.synchronise(wave, control)?,
            Operation::Exchange(exchange) if exchange.uses_lds() && self.races.is_some() => {
                self.ledgers[wave].waits.issue(Queue::Lds, &instruction.loads, index)?;
            }
            _ => {}
        }
        self.compute(wave, instruction)
    }

    #[inline]
    fn compute(&mut self, wave: usize, instruction: &Instruction) -> Step {
        let following = self.grid.image + instruction.address + instruction.size;
        let jump =
            instruction.operation.compute(&mut self.state.waves[wave], following, &mut self.workspace)?;
        if let Some(shadow) = &mut self.shadow {
            match instruction.operation.compute(&mut shadow.state.waves[wave], following, &mut self.workspace)
            {
                Ok(same) if same == jump => {}
                Ok(_) => return Err(shadow.fault("this branch")),
                Err(_) => return Err(shadow.fault("whether this instruction is valid")),
            }
        }
        if let Some(target) = jump {
            let address = target.wrapping_sub(self.grid.image);
            self.state.waves[wave].next = self.grid.program.index_of(address).ok_or_else(|| {
                Fault::new(
                    FaultKind::OutOfBounds,
                    format!("a jump to {address:#x}, where no instruction starts"),
                )
            })?;
        }
        Ok(())
    }

    fn synchronise(&mut self, wave: usize, control: &Control) -> Step {
        let ledger = &mut self.ledgers[wave];
        match (control, &mut self.races) {
            (Control::End, _) => ledger.status = Status::Ended,
            (Control::Sleep(_), _) => ledger.status = Status::Asleep,
            (Control::Wait(counts), Some(races)) => {
                ledger.waits.wait(counts);
                races.clocks.iter_mut().for_each(|clocks| clocks.waited(wave, ledger.waits.done));
                if counts[Queue::Load as usize].is_some() {
                    races.complete(wave, &ledger.waits.done);
                }
            }
            (&Control::Barrier { signal, wait }, _) => {
                if signal == ledger.signalled.is_some() {
                    let message = "a wave must signal the barrier once before each wait for it";
                    return Err(Fault::new(FaultKind::MismatchedBarrier, message));
                }
                ledger.signalled.get_or_insert(ledger.waits.done);
                if wait {
                    ledger.status = Status::AtBarrier;
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn report(&self, wave: usize, fault: Fault) -> Error {
        let site = |index: usize| self.grid.code.site(&self.grid.program.instructions[index]);
        Error::Kernel(Box::new(Report {
            kind: fault.kind,
            message: fault.message,
            kernel: self.grid.kernel.name.clone(),
            site: site(self.ledgers[wave].current),
            related: fault.related.map(|(role, index)| (role, site(index))),
            workgroup: self.grid.position(self.number),
            wave,
            lane: fault.lane.unwrap_or(self.state.waves[wave].first_lane()),
        }))
    }
}
