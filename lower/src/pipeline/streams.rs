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
    /// The buffers that a parallel loop in a pipelined one fills from tensors, where a producer could run it.
    pub(super) gathers: FxHashSet<BufferId>,
}

impl Streams {
    pub fn of(kernel: &Kernel) -> Streams {
        let mut streams = Streams {
            effects: visit::effects(&kernel.body),
            private: FxHashSet::default(),
            copies: FxHashMap::default(),
            gathers: FxHashSet::default(),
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

    fn loads_constant(&self, kernel: &Kernel, stmt: &Stmt) -> bool {
        matches!(&stmt.op, Op::Load { from, .. } if self.is_constant(kernel, from.buffer))
    }

    /// Whether a buffer is written once, and otherwise only read by these later statements.
    fn is_only_read_in(&self, buffer: BufferId, later: &[Stmt]) -> bool {
        let reads = visit::effects(later).into_iter().filter(|&effect| effect == (buffer, Effect::Read));
        self.effects.iter().filter(|(other, _)| *other == buffer).count() == 1 + reads.count()
    }

    fn is_known(&self, kernel: &Kernel, stmt: &Stmt) -> bool {
        let is_private = |node: &Expr| {
            matches!(node, Expr::Var(var) if self.private.contains(var)) || *node == Expr::Thread
        };
        !stmt.op.exprs().into_iter().any(|expr| kernel.exprs.any(expr, is_private))
    }

    /// `followed` says whether a producer can follow the control flow that leads to this block.
    fn scan(&mut self, kernel: &Kernel, block: &[Stmt], pipelined: bool, followed: bool) {
        let in_loop = pipelined && !std::ptr::eq(block, &kernel.body[..]);
        for (place, stmt) in block.iter().enumerate() {
            let later = &block[place + 1..];
            if let (Op::Parallel { body, .. }, true) = (&stmt.op, in_loop && followed)
                && let [loads @ .., Stmt { op: Op::Store { to, .. }, .. }] = &body[..]
                && body.iter().all(|inner| self.is_known(kernel, inner))
                && loads.iter().all(|inner| self.loads_constant(kernel, inner))
                && self.is_only_read_in(to.buffer, later)
            {
                self.gathers.insert(to.buffer);
            }
            let known = followed
                && self.is_known(kernel, stmt)
                && match &stmt.op {
                    Op::Load { .. } => self.loads_constant(kernel, stmt),
                    Op::For { body, .. } => !has_jump(body),
                    op => matches!(op, Op::If { .. } | Op::Tile { .. }),
                };
            if !known {
                self.private.extend(stmt.op.defines());
            }
            if let (Op::Tile { primitive: Primitive::Copy { from, to }, .. }, true) = (&stmt.op, pipelined) {
                let obstacle = if !self.is_constant(kernel, from.buffer) {
                    Some("its source is not a tensor that the kernel only reads")
                } else if !known {
                    Some("its position, or whether it runs, depends on what the kernel computes")
                } else if !self.is_only_read_in(to.buffer, later) {
                    Some("its destination is also written, or is read outside the rest of the iteration")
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
