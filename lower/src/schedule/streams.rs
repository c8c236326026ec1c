//! Finds the copies that a producer could run by itself, ahead of everything else.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{BufferId, Expr, Kernel, Op, Primitive, Schedule, Space, Stmt, Var};

use crate::uniform::has_jump;

/// What a producer can do of a kernel.
pub struct Streams {
    effects: Vec<(BufferId, Effect)>,
    /// The variables that only the kernel's own threads can work out.
    pub(super) private: FxHashSet<Var>,
    /// For the destination of each copy that stands directly in a pipelined loop, or before one that has a
    /// producer, what keeps it from a producer.
    copies: FxHashMap<BufferId, Option<&'static str>>,
}

impl Streams {
    pub fn of(kernel: &Kernel) -> Streams {
        let mut streams = Streams {
            effects: visit::effects(&kernel.body),
            private: FxHashSet::default(),
            copies: FxHashMap::default(),
        };
        streams.scan(kernel, &kernel.body, true, true);
        // A copy outside every loop goes to a producer that is there anyway, which fetches the next tile's early.
        let (mut has_producer, mut alone) = (false, Vec::new());
        for stmt in kernel.body.iter().rev() {
            if let Op::Tile { primitive: Primitive::Copy { to, .. }, .. } = &stmt.op {
                alone.extend((!has_producer).then_some(to.buffer));
            } else {
                let effects = visit::effects(std::slice::from_ref(stmt));
                has_producer |= effects.iter().any(|&(buffer, effect)| {
                    let is_shared = kernel.buffers[buffer].space == Space::Shared;
                    is_shared && effect == Effect::Write && streams.copies.get(&buffer) == Some(&None)
                });
            }
        }
        streams.copies.retain(|buffer, _| !alone.contains(buffer));
        streams
    }

    /// Why a producer could not run this primitive, if it could not.
    pub fn obstacle(&self, primitive: &Primitive) -> Option<&'static str> {
        let Primitive::Copy { to, .. } = primitive else { return Some("it is not a copy") };
        self.copies
            .get(&to.buffer)
            .copied()
            .unwrap_or(Some("it does not stand directly in a `T.Pipelined` loop with stages"))
    }

    fn is_constant(&self, kernel: &Kernel, buffer: BufferId) -> bool {
        kernel.buffers[buffer].space == Space::Global
            && self.effects.iter().all(|&(other, effect)| other != buffer || effect == Effect::Read)
    }

    /// `followed` says whether a producer can follow the control flow that leads to this block.
    fn scan(&mut self, kernel: &Kernel, block: &[Stmt], pipelined: bool, followed: bool) {
        for (place, stmt) in block.iter().enumerate() {
            let is_private = |node: &Expr| {
                matches!(node, Expr::Var(var) if self.private.contains(var)) || *node == Expr::Thread
            };
            let known =
                followed && !stmt.op.exprs().into_iter().any(|expr| kernel.exprs.any(expr, is_private));
            let known = known
                && match &stmt.op {
                    Op::Load { from, .. } => self.is_constant(kernel, from.buffer),
                    Op::For { body, .. } => !has_jump(body),
                    op => matches!(op, Op::If { .. } | Op::Tile { .. }),
                };
            if !known {
                self.private.extend(stmt.op.defines());
            }
            if let (Op::Tile { primitive: Primitive::Copy { from, to }, .. }, true) = (&stmt.op, pipelined) {
                let uses = |effects: &[(BufferId, Effect)]| {
                    effects.iter().filter(|(buffer, _)| *buffer == to.buffer).count()
                };
                let mut later_reads = visit::effects(&block[place + 1..]);
                later_reads.retain(|&(_, effect)| effect == Effect::Read);
                let obstacle = if !self.is_constant(kernel, from.buffer) {
                    Some("its source is not a tensor that the kernel only reads")
                } else if !known {
                    Some("its position, or whether it runs, depends on what the kernel computes")
                } else if uses(&self.effects) != 1 + uses(&later_reads) {
                    Some("its destination is also written, or is read outside the rest of the trip")
                } else {
                    None
                };
                self.copies.insert(to.buffer, obstacle);
            }
            let pipelined = matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(1..), .. });
            stmt.op.blocks().for_each(|inner| self.scan(kernel, inner, pipelined, known));
        }
    }
}
