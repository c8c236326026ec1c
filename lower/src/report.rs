//! What the passes tell the user. No pass reads it.

use wavetile_ir::visit::Effect;
use wavetile_ir::{Diagnostic, Space, Span};

use crate::explain::Tile;

/// What the passes have said about one kernel.
#[derive(Default)]
pub struct Report {
    /// Choices that cost much speed, which every compilation shows.
    pub notes: Vec<Diagnostic>,
    /// Decisions that only `explain` shows, each with the source that it is about.
    pub remarks: Vec<(Span, Remark)>,
    /// Whether the kernel fits only because its own tiles were changed or spilled.
    pub(crate) is_squeezed: bool,
    /// The fragments with their layouts, which thread IR no longer has.
    pub(crate) fragments: Vec<Tile>,
}

impl Report {
    pub(crate) fn append(&mut self, other: Report) {
        self.notes.extend(other.notes);
        self.remarks.extend(other.remarks);
        self.fragments.extend(other.fragments);
    }
}

/// Something that was decided for a piece of the source.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each kind's description names its fields")]
pub enum Remark {
    /// The variant that does a primitive, and those that went before it, each with why it declined.
    Variant { primitive: &'static str, chosen: &'static str, declined: Vec<(&'static str, String)> },
    /// How a copy is loaded ahead or a loop is scheduled, and the faster ways that declined, each with its reason.
    Pipelining { chosen: String, declined: Vec<(&'static str, String)> },
    /// An access of so many elements and bytes to a tensor or a shared tile, which may have kept a mask.
    Access { buffer: String, space: Space, effect: Effect, elements: u32, bytes: u32, masked: bool },
    /// A vendor's instruction, with the buffers that it reaches.
    Instruction { name: String, buffers: Vec<String> },
    /// A barrier, which may order global memory too.
    Barrier { global: bool },
    /// A fragment goes through so many bytes of shared memory, to reach other threads.
    Conversion { tile: String, bytes: u64 },
    /// One of the compiler's notes.
    Note(String),
}
