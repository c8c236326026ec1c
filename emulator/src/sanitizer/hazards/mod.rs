//! Finds the instructions that the hardware would get wrong because of what comes just before them, or because of their form.
//!
//! The hardware leaves some dependences to software, which must put wait states between the two instructions. These depend
//! on the code alone, so they are found once, on every path through it, and a running wave only looks its instruction up.

mod cdna;
mod mfma;
mod rdna;
mod usage;

use std::fmt;
use std::io::Write;

use self::usage::Usage;
use crate::architecture::Architecture;
use crate::error::{Fault, FaultKind, Site};
use crate::grid::Launch;
use crate::isa::Operation;
use crate::isa::control::Control;
use crate::object::{CodeObject, Kernel, Program};

/// What an instruction needs of the distance to an earlier one.
struct Need {
    kind: FaultKind,
    /// The two instructions, in words.
    rule: &'static str,
    slots: u32,
}

/// The most that any of these rules asks for, of those that apply.
fn most(kind: FaultKind, rules: &[(bool, u32, &'static str)]) -> Option<Need> {
    let applying = rules.iter().filter(|(applies, ..)| *applies);
    applying.max_by_key(|(_, slots, _)| *slots).map(|&(_, slots, rule)| Need { kind, rule, slots })
}

/// What lies between two instructions.
#[derive(Clone, Copy, Default, PartialEq)]
struct Gap {
    /// Wait states on CDNA, and vector instructions on RDNA.
    slots: u32,
    transcendentals: u32,
}

/// One family's rules.
trait Rules {
    /// What [`Gap::slots`] counts.
    const SLOT: &str;

    /// The gap after `between`, unless no later instruction can be too close to `first`.
    fn widen(&self, first: &Usage, gap: Gap, between: &Usage) -> Option<Gap>;

    /// Whether any rule starts with this instruction.
    fn starts(&self, first: &Usage) -> bool;

    /// Each rule that puts a distance between the two.
    fn needs(&self, first: &Usage, second: &Usage) -> [Option<Need>; 2];

    /// What the hardware gets wrong about this instruction, wherever it stands.
    fn erratum(&self, instruction: &Usage, previous: Option<&Usage>) -> Option<Finding>;
}

/// A rule that an instruction breaks.
pub(crate) struct Finding {
    pub kind: FaultKind,
    pub message: String,
    /// The earlier instruction, if the rule has two.
    pub after: Option<usize>,
    /// It holds only in a kernel that owns just this many vector registers.
    vgprs: Option<usize>,
}

impl Finding {
    fn erratum(message: &str) -> Self {
        Self { kind: FaultKind::Erratum, message: message.to_owned(), after: None, vgprs: None }
    }

    pub fn holds_in(&self, kernel: &Kernel) -> bool {
        self.vgprs.is_none_or(|count| kernel.registers == [count, 0])
    }

    #[cold]
    pub fn fault(&self) -> Box<Fault> {
        let fault = Fault::new(self.kind, &self.message);
        match self.after {
            Some(index) => fault.related("the earlier instruction", index),
            None => fault,
        }
    }
}

/// An instruction that the hardware may get wrong.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Hazard {
    /// [`FaultKind::Hazard`] or [`FaultKind::Erratum`].
    pub kind: FaultKind,
    /// The rule that it breaks.
    pub message: String,
    /// The instruction.
    pub site: Site,
    /// The earlier instruction, if the rule has two.
    pub after: Option<Site>,
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}: {}", self.kind, self.message, self.site)?;
        self.after.iter().try_for_each(|site| write!(f, ", after {site}"))
    }
}

impl CodeObject {
    /// A launch on an emulated device, whose code may come from a bundle that is older than the workarounds for errata.
    /// Here that code is right, so it runs, and its first erratum is told on standard error.
    pub(crate) fn warning_of_errata(&self, launch: Launch) -> Launch {
        if launch.sanitize {
            self.warned.call_once(|| {
                if let Some(erratum) = self.hazards().iter().find(|hazard| hazard.kind == FaultKind::Erratum)
                {
                    let advice =
                        "a GPU may give wrong results; if this code is from a bundle, compile it again";
                    // A closed stream is no reason to stop the kernel.
                    _ = writeln!(std::io::stderr(), "warning: {erratum}\n   = {advice}");
                }
            });
        }
        launch.errata(false)
    }

    /// The hazards and errata in all of its code. A launch reports only the first that a wave reaches.
    pub fn hazards(&self) -> Vec<Hazard> {
        let mut hazards = Vec::new();
        for kernel in &self.kernels {
            let program = self.program(kernel);
            let entries = self.kernels.iter().map(|other| other.entry);
            let end = entries.filter(|&entry| entry > kernel.entry).min().unwrap_or(u64::MAX);
            let start = program.index_of(kernel.entry).unwrap_or_default();
            let own = program.instructions.iter().zip(program.findings(self.architecture)).skip(start);
            for (instruction, finding) in own.take_while(|(instruction, _)| instruction.address < end) {
                hazards.extend(finding.iter().filter(|finding| finding.holds_in(kernel)).map(|finding| {
                    Hazard {
                        kind: finding.kind,
                        message: finding.message.clone(),
                        site: self.site(instruction),
                        after: finding.after.map(|index| self.site(&program.instructions[index])),
                    }
                }));
            }
        }
        hazards
    }
}

/// For each instruction of the program, the rule that it breaks.
pub(crate) type Findings = Vec<Option<Box<Finding>>>;

pub(crate) fn find(program: &Program, architecture: &Architecture) -> Findings {
    match architecture.generation {
        generation if generation.is_rdna() => search(program, &rdna::Rdna::of(architecture)),
        generation => search(program, &cdna::Cdna { generation }),
    }
}

/// Where control can go from an instruction. A call is taken to return, and is not followed.
fn successors(program: &Program, index: usize) -> impl Iterator<Item = usize> {
    let instruction = &program.instructions[index];
    let (falls_through, offset) = match instruction.operation {
        Operation::Control(Control::Branch(_, offset)) => {
            (!instruction.text.starts_with("s_branch"), Some(offset))
        }
        Operation::Control(Control::End | Control::Trap | Control::Call { save: None, .. }) => (false, None),
        _ => (true, None),
    };
    let following = instruction.address + instruction.size;
    let target = offset.and_then(|offset| program.index_of(following.wrapping_add_signed(offset)));
    target
        .into_iter()
        .chain(Some(index + 1).filter(|&next| falls_through && next < program.instructions.len()))
}

fn search<R: Rules>(program: &Program, rules: &R) -> Findings {
    let usages: Vec<_> = program.instructions.iter().map(Usage::of).collect();
    let mut findings: Findings = usages.iter().map(|_| None).collect();
    // A launch may let errata pass, so they must not hide another finding.
    let mut note = |index: usize, finding: Finding| {
        if findings[index].as_ref().is_none_or(|known| known.kind == FaultKind::Erratum) {
            findings[index] = Some(Box::new(finding));
        }
    };
    let (mut pending, mut branches) = (Vec::new(), Vec::new());
    for (start, first) in usages.iter().enumerate() {
        if let Some(finding) = rules.erratum(first, usages[..start].last()) {
            note(start, finding);
        }
        if !rules.starts(first) {
            continue;
        }
        branches.clear();
        pending.extend(successors(program, start).map(|next| (next, Gap::default())));
        while let Some((index, gap)) = pending.pop() {
            let second = &usages[index];
            for need in rules.needs(first, second).into_iter().flatten().filter(|need| need.slots > gap.slots)
            {
                let plural = if need.slots == 1 { "" } else { "s" };
                let message = format!(
                    "{} needs {} {}{plural} between, and has {}",
                    need.rule,
                    need.slots,
                    R::SLOT,
                    gap.slots
                );
                note(index, Finding { kind: need.kind, message, after: Some(start), vgprs: None });
            }
            if second.name.contains("branch") {
                if branches.contains(&(index, gap)) {
                    continue;
                }
                branches.push((index, gap));
            }
            if let Some(gap) = rules.widen(first, gap, second) {
                pending.extend(successors(program, index).map(|next| (next, gap)));
            }
        }
    }
    findings
}
