//! What can go wrong in loading or running a code object.

use std::fmt;

/// Why a code object was refused, or a kernel stopped.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a code object that the emulator can load.
    #[error("cannot load the code object: {0}")]
    CodeObject(String),
    /// The emulator has no model of this GPU.
    #[error("cannot emulate `{0}`: the emulator runs {known}", known = crate::architecture::names())]
    Architecture(String),
    /// The launch does not suit the kernel or the device.
    #[error("cannot launch: {0}")]
    Launch(String),
    /// A kernel did something wrong.
    #[error("{0}")]
    Kernel(Box<Report>),
    /// The runtime could not open the emulated device.
    #[error("cannot open the emulated device: {0}")]
    Device(String),
}

/// The kinds of fault that stop a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// An instruction, a modifier or a mode that the emulator does not know.
    Unsupported,
    /// An access outside a buffer, the LDS, the scratch memory, the registers or the code.
    OutOfBounds,
    /// An access to a buffer that was freed.
    UseAfterFree,
    /// A result depends on memory that nothing wrote.
    Unwritten,
    /// Two waves reach the same LDS bytes with nothing to order them.
    Race,
    /// A register or LDS is used before the wait for the load that fills it.
    MissingWait,
    /// Two instructions are closer together than the instruction set allows.
    Hazard,
    /// The instruction is valid, but AMD's hardware is known to get it wrong.
    Erratum,
    /// The waves of a workgroup do not pass the same number of barriers.
    MismatchedBarrier,
    /// The result differs between the documented readings of the hardware.
    Undefined,
    /// A workgroup ran more instructions than the launch allows.
    StepLimit,
    /// Every wave that has not ended waits for another.
    Deadlock,
    /// The kernel ran `s_trap`.
    Trap,
    /// See [`stop_when`](crate::stop_when).
    Interrupted,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unsupported => "not emulated",
            Self::OutOfBounds => "out of bounds",
            Self::UseAfterFree => "use of freed memory",
            Self::Unwritten => "use of unwritten memory",
            Self::Race => "LDS race",
            Self::MissingWait => "missing wait",
            Self::Hazard => "missing wait states",
            Self::Erratum => "hardware erratum",
            Self::MismatchedBarrier => "mismatched barriers",
            Self::Deadlock => "deadlock",
            Self::Undefined => "undefined result",
            Self::StepLimit => "endless loop",
            Self::Trap => "trap",
            Self::Interrupted => "interrupted",
        })
    }
}

/// An instruction, and where it came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// Its address, as `llvm-objdump` prints it.
    pub address: u64,
    /// Its assembly text.
    pub instruction: String,
    /// `FILE:LINE` from the code object's line table.
    pub source: Option<String>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(source) = &self.source {
            write!(f, "{source}: ")?;
        }
        write!(f, "`{}` at {:#x}", self.instruction, self.address)
    }
}

/// A fault in a running kernel.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The kind of fault.
    pub kind: FaultKind,
    /// What happened.
    pub message: String,
    /// The kernel's name.
    pub kernel: String,
    /// The instruction at fault.
    pub site: Site,
    /// The other instruction that takes part, and its part.
    pub related: Option<(String, Site)>,
    /// The workgroup's place in the grid.
    pub workgroup: [u32; 3],
    /// The wave's number in its workgroup.
    pub wave: usize,
    /// The first lane at fault, or the first active lane when the whole wave is.
    pub lane: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, message, kernel, site, related, workgroup: [x, y, z], wave, lane } = self;
        write!(f, "{kind}: {message}\n  --> {site}\n")?;
        write!(f, "   = in kernel `{kernel}`, workgroup ({x}, {y}, {z}), wave {wave}, lane {lane}")?;
        match related {
            Some((role, site)) => write!(f, "\n   = {role}: {site}"),
            None => Ok(()),
        }
    }
}

/// A fault as an instruction sees it; the workgroup adds where it happened.
#[derive(Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub message: String,
    pub lane: Option<usize>,
    /// A role, and the index of the instruction that has it.
    pub related: Option<(String, usize)>,
}

/// The outcome of one step of a wave.
pub(crate) type Step<T = ()> = Result<T, Box<Fault>>;

impl Fault {
    #[cold]
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { kind, message: message.into(), lane: None, related: None })
    }

    pub fn in_lane(mut self: Box<Self>, lane: usize) -> Box<Self> {
        self.lane = Some(lane);
        self
    }

    pub fn related(mut self: Box<Self>, role: impl Into<String>, instruction: usize) -> Box<Self> {
        self.related = Some((role.into(), instruction));
        self
    }
}
