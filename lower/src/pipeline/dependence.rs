//! Dependence analysis: what can run ahead of the rest of a kernel, and which tiles can have stages.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::has_jump;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Expr, Op, Primitive, Purpose, Schedule, Space, Stmt, Var};

use crate::Context;
use crate::tile::boxes::{Overwrite, overwrites};

/// Who runs ahead.
#[derive(Clone, Copy, PartialEq)]
enum Runner {
    /// Other waves, which have their own copy of each variable, and follow the kernel's control flow exactly.
    Producer,
    /// The kernel's own threads, iterations early. Statements move, and may run for an iteration that never comes.
    Prefetch { may_overrun: bool },
}

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Place {
    /// Whether the runner can tell if it runs.
    is_known: bool,
    /// Whether the runner can take it over: it is under nothing but control flow that the runner takes too.
    is_reachable: bool,
}

/// The program slice that needs nothing of what tiles hold: scalar loads, variables, and the control flow around them.
pub(crate) struct Slice {
    runner: Runner,
    /// The buffers that the code writes.
    changed: FxHashSet<BufferId>,
    /// The buffers and the values that cannot be had early.
    late_buffers: FxHashSet<BufferId>,
    late: FxHashSet<Var>,
}

impl Slice {
    /// What a producer can do of the kernel.
    pub fn of_kernel(cx: &mut Context) -> Slice {
        let (body, changed) = (cx.kernel.body.clone(), visit::changed(&cx.kernel.body));
        let is_late = |&buffer: &BufferId| match cx.space(buffer) {
            Space::Global => changed.contains(&buffer),
            space => space != Space::Local,
        };
        let late_buffers = cx.kernel.buffers.keys().filter(is_late).collect();
        Slice { runner: Runner::Producer, changed, late_buffers, late: FxHashSet::default() }
            .settle(cx, &body)
    }

    /// What can be done of a loop's iteration while earlier ones have yet to run.
    pub fn of_loop(cx: &mut Context, body: &[Stmt]) -> Slice {
        let (changed, may_overrun) = (visit::changed(body), has_jump(body));
        let is_late = |&buffer: &BufferId| {
            // A variable that runs on past a `break` ends with another value, so nothing may read it afterwards.
            let is_variable = cx.space(buffer) == Space::Local
                && cx.kernel.shape(buffer).iter().all(|&extent| extent == 1)
                && (!may_overrun || cx.purpose(buffer).is_temporary());
            changed.contains(&buffer) && !is_variable || matches!(cx.purpose(buffer), Purpose::RingStages(_))
        };
        let late_buffers =
            visit::effects(body).into_iter().map(|(buffer, _)| buffer).filter(is_late).collect();
        Slice { runner: Runner::Prefetch { may_overrun }, changed, late_buffers, late: FxHashSet::default() }
            .settle(cx, body)
    }

    /// Takes everything as early at first, and strikes out until nothing changes.
    fn settle(mut self, cx: &mut Context, block: &[Stmt]) -> Slice {
        loop {
            let before = self.late.len() + self.late_buffers.len();
            self.scan(cx, block, Place { is_known: true, is_reachable: true });
            if self.late.len() + self.late_buffers.len() == before {
                return self;
            }
        }
    }

    /// Whether the values that a statement itself reads can be had early.
    pub fn knows(&self, cx: &Context, op: &Op) -> bool {
        let is_late = |node: &Expr| match node {
            Expr::Var(var) => self.late.contains(var),
            node => *node == Expr::Thread && self.runner == Runner::Producer,
        };
        !op.exprs().into_iter().any(|expr| cx.any(expr, is_late))
    }

    /// Whether the slice holds a statement, with all that is inside it.
    pub fn holds(&self, cx: &Context, stmt: &Stmt) -> bool {
        !visit::any(std::slice::from_ref(stmt), &mut |inner| match &inner.op {
            Op::Load { result, .. } => self.late.contains(result),
            Op::Store { to, .. } => self.late_buffers.contains(&to.buffer),
            op @ (Op::If { .. } | Op::For { .. } | Op::Loop { .. } | Op::Break | Op::Continue) => {
                !self.knows(cx, op)
            }
            _ => true,
        })
    }

    /// Whether what a buffer holds can be had early.
    pub fn can_read(&self, buffer: BufferId) -> bool {
        !self.late_buffers.contains(&buffer)
    }

    /// Whether a buffer is a variable that the slice changes.
    pub fn carries(&self, buffer: BufferId) -> bool {
        self.changed.contains(&buffer) && self.can_read(buffer)
    }

    /// Whether the runner can take the same way through a branch or a loop as the kernel does.
    pub fn follows(&self, cx: &Context, stmt: &Stmt) -> bool {
        match (&stmt.op, self.runner) {
            (Op::If { .. }, _) => self.knows(cx, &stmt.op),
            (Op::For { body, .. } | Op::Loop { body }, Runner::Producer) => {
                self.knows(cx, &stmt.op) && self.follows_jumps(cx, body)
            }
            (Op::For { .. } | Op::Loop { .. }, _) => self.holds(cx, stmt),
            _ => false,
        }
    }

    fn follows_jumps(&self, cx: &Context, body: &[Stmt]) -> bool {
        body.iter().filter(|stmt| has_jump(std::slice::from_ref(stmt))).all(|stmt| {
            matches!(stmt.op, Op::Break | Op::Continue)
                || self.follows(cx, stmt) && stmt.op.blocks().all(|side| self.follows_jumps(cx, side))
        })
    }

    fn scan(&mut self, cx: &mut Context, block: &[Stmt], place: Place) {
        for stmt in block {
            let is_followed = self.follows(cx, stmt);
            let is_early = self.knows(cx, &stmt.op)
                && match (&stmt.op, self.runner) {
                    (Op::Load { from, .. }, Runner::Producer) => self.can_read(from.buffer) && place.is_known,
                    // A read outside a tensor gives zero, so it is harmless in an iteration or a branch that never runs.
                    (Op::Load { from, .. }, Runner::Prefetch { may_overrun }) => {
                        self.can_read(from.buffer)
                            && (cx.space(from.buffer) == Space::Global
                                || place.is_known && !may_overrun
                                || cx.is_inside(from))
                    }
                    (Op::Store { .. }, _) => place.is_known,
                    (op, _) => is_followed || matches!(op, Op::Parallel { .. }),
                };
            if !is_early {
                self.late.extend(stmt.op.defines());
            }
            let is_taken = is_early && place.is_reachable;
            for (buffer, effect) in stmt.op.effects().into_iter().filter(|_| !is_taken) {
                // A producer copies a variable, whereas a prefetch takes it away from those who would read it later.
                if effect != Effect::Read || self.runner != Runner::Producer && self.changed.contains(&buffer)
                {
                    self.late_buffers.insert(buffer);
                }
            }
            let is_branch = matches!(stmt.op, Op::If { .. });
            let inner = Place {
                is_known: place.is_known && (is_followed || matches!(stmt.op, Op::Parallel { .. })),
                is_reachable: place.is_reachable && (is_followed || is_branch),
            };
            stmt.op.blocks().for_each(|block| self.scan(cx, block, inner));
        }
    }
}

/// How often the kernel uses each buffer.
pub(super) struct Uses(FxHashMap<BufferId, usize>);

impl Uses {
    pub fn of(cx: &Context) -> Uses {
        let mut counts = FxHashMap::default();
        visit::effects(&cx.kernel.body)
            .into_iter()
            .for_each(|(buffer, _)| *counts.entry(buffer).or_default() += 1);
        Uses(counts)
    }

    /// The overwrites of a block whose tiles can have stages: only the rest of the block uses them, and only to read.
    pub fn private_tiles(&self, cx: &mut Context, block: &[Stmt]) -> Vec<Overwrite> {
        let mut found = overwrites(cx, block);
        found.retain(|Overwrite { tile, parts }| {
            let mut reads = 0;
            visit::walk(&block[parts[parts.len() - 1] + 1..], &mut |stmt| {
                // An instruction reaches a tile by its address, which would not follow the stage.
                if !matches!(stmt.op, Op::Call(_)) {
                    reads +=
                        stmt.op.effects().into_iter().filter(|&used| used == (*tile, Effect::Read)).count();
                }
            });
            self.0.get(tile) == Some(&(parts.len() + reads))
        });
        found
    }
}

/// Why a copy's tile can have no stages.
pub(super) const NOT_PRIVATE: &str =
    "its destination is also written, or is read outside the rest of the iteration";

/// The tiles that a producer could fill.
pub(crate) struct Streams {
    pub(super) slice: Slice,
    /// For each tile that is filled in a pipelined loop, or before one that has a producer: the statements that fill
    /// it, or what keeps those from a producer.
    tiles: FxHashMap<BufferId, Result<Block, &'static str>>,
    /// Those of the tiles that are filled in a loop.
    pub(super) in_loops: FxHashSet<BufferId>,
}

/// The loops around a block, up to the nearest.
#[derive(Clone, Copy, PartialEq)]
enum Around {
    Nothing,
    Pipelined,
    Serial,
}

impl Streams {
    pub fn of(cx: &mut Context) -> Streams {
        let mut streams = Streams {
            slice: Slice::of_kernel(cx),
            tiles: FxHashMap::default(),
            in_loops: FxHashSet::default(),
        };
        streams.scan(cx, &cx.kernel.body.clone(), &Uses::of(cx), Around::Nothing, true);
        streams
    }

    /// The statements that fill a tile, or why a producer could not run them.
    pub fn parts(&self, tile: BufferId) -> Result<&[Stmt], &'static str> {
        let found = self.tiles.get(&tile).ok_or("it does not stand in a `T.Pipelined` loop with stages")?;
        found.as_deref().map_err(|&obstacle| obstacle)
    }

    /// Returns whether a producer could fill a tile in some loop of the block.
    fn scan(
        &mut self,
        cx: &mut Context,
        block: &[Stmt],
        uses: &Uses,
        around: Around,
        is_followed: bool,
    ) -> bool {
        let mut last_stream = None;
        for (place, stmt) in block.iter().enumerate() {
            let around = match stmt.op {
                Op::If { .. } => around,
                Op::For { schedule: Schedule::Pipelined(1..), .. } => Around::Pipelined,
                Op::For { .. } | Op::Loop { .. } => Around::Serial,
                _ => continue,
            };
            let is_followed = is_followed && self.slice.follows(cx, stmt);
            for inner in stmt.op.blocks() {
                if self.scan(cx, inner, uses, around, is_followed) {
                    last_stream = Some(place);
                }
            }
        }
        // A copy outside every loop goes to a producer that is there anyway, which then loads the next tile's early.
        let end = match around {
            Around::Pipelined => block.len(),
            Around::Nothing => last_stream.unwrap_or(0),
            Around::Serial => 0,
        };
        for stmt in &block[..end] {
            if let Op::Tile { primitive: Primitive::Copy { to, .. }, .. } = &stmt.op {
                self.tiles.insert(to.buffer, Err(NOT_PRIVATE));
            }
        }
        let mut streams = last_stream.is_some();
        let private = if end > 0 { uses.private_tiles(cx, block) } else { Vec::new() };
        for Overwrite { tile, parts } in private.into_iter().filter(|overwrite| overwrite.parts[0] < end) {
            let verdict = self.check(cx, block, &parts, is_followed);
            streams |= verdict.is_ok();
            self.tiles.insert(tile, verdict);
            self.in_loops.extend((around == Around::Pipelined).then_some(tile));
        }
        streams
    }

    fn check(
        &self,
        cx: &Context,
        block: &[Stmt],
        places: &[usize],
        is_followed: bool,
    ) -> Result<Block, &'static str> {
        let parts: Block = places.iter().map(|&place| block[place].clone()).collect();
        let is_constant = |buffer| cx.space(buffer) == Space::Global && self.slice.can_read(buffer);
        let reads: Vec<_> =
            visit::effects(&parts).into_iter().filter(|&(_, effect)| effect == Effect::Read).collect();
        if reads.is_empty() || !reads.iter().all(|&(buffer, _)| is_constant(buffer)) {
            return Err("its source is not a tensor that the kernel only reads");
        }
        if !is_followed || visit::any(&parts, &mut |stmt| !self.slice.knows(cx, &stmt.op)) {
            return Err("its position, or whether it runs, depends on what the kernel computes");
        }
        let is_between = |place: &usize| !places.contains(place);
        if !(places[0]..places[places.len() - 1])
            .filter(is_between)
            .all(|place| self.is_lookup(cx, &block[place]))
        {
            return Err("other work comes between the parts of its tile");
        }
        Ok(parts)
    }

    /// Whether a statement is a scalar load that a producer can make.
    pub(super) fn is_lookup(&self, cx: &Context, stmt: &Stmt) -> bool {
        matches!(stmt.op, Op::Load { .. }) && self.slice.holds(cx, stmt)
    }
}
