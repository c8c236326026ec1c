//! Copy coalescing, as in Chaitin's register allocator. Two fragments of the compiler's, of which one is copied to the
//! other or computed from it element by element, become one unless their live ranges interfere.
//!
//! ```text
//! old = carrier
//! new = old * alpha         ->      carrier = carrier * alpha
//! gemm(p, v, new)                   gemm(p, v, carrier)
//! carrier = new
//! ```
//!
//! A move stands for Python's giving a name to the same array. That differs from a copy only if both stay in use and one
//! is changed in place, which is refused.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::builder::{Builder, Result};
use crate::visit::{self, Effect};
use crate::{Block, BufferId, Diagnostic, Op, Primitive, Space, Stmt};

/// What may still happen to buffers, from some point on, before they are replaced.
#[derive(Clone, Default, PartialEq)]
struct Future {
    read: FxHashSet<BufferId>,
    changed: FxHashSet<BufferId>,
}

impl Future {
    fn join(&mut self, other: &Future) {
        self.read.extend(&other.read);
        self.changed.extend(&other.changed);
    }
}

/// A backward analysis of liveness.
struct Liveness<'b> {
    builder: &'b Builder,
    /// The buffers that it follows.
    moved: FxHashSet<BufferId>,
    /// The future at the head of each loop, as far as it is known.
    heads: FxHashMap<*const Stmt, Future>,
    has_grown: bool,
    /// The copies whose tiles are read.
    needed: FxHashSet<*const Stmt>,
    interfering: FxHashSet<(BufferId, BufferId)>,
    fault: Option<Diagnostic>,
}

impl Liveness<'_> {
    /// Takes a future from the end of a block to its start. `jumps` has those of a `break` and a `continue`.
    fn block(&mut self, block: &[Stmt], mut future: Future, jumps: [&Future; 2]) -> Future {
        for stmt in block.iter().rev() {
            match &stmt.op {
                Op::Break => future = jumps[0].clone(),
                Op::Continue => future = jumps[1].clone(),
                Op::If { then, otherwise, .. } => {
                    let first = self.block(then, future.clone(), jumps);
                    future = self.block(otherwise, future, jumps);
                    future.join(&first);
                }
                Op::For { body, .. } | Op::Loop { body } => {
                    let mut head = self.heads.remove(&std::ptr::from_ref(stmt)).unwrap_or_default();
                    head.join(&future);
                    let mut start = self.block(body, head.clone(), [&future, &head]);
                    start.join(&head);
                    self.has_grown |= start != head;
                    self.heads.insert(stmt, start.clone());
                    future = start;
                }
                Op::Async { body, .. } => future = self.block(body, future, jumps),
                // Other roles do not see what this one writes.
                Op::Role { body, .. } => {
                    let own = self.block(body, future.clone(), jumps);
                    future.join(&own);
                }
                Op::Scope { body, .. } if self.builder.has_only_own(body, &self.moved) => {
                    future = self.block(body, future, jumps);
                }
                _ => self.statement(stmt, &mut future),
            }
        }
        future
    }

    fn statement(&mut self, stmt: &Stmt, future: &mut Future) {
        let (builder, effects) = (self.builder, visit::effects(std::slice::from_ref(stmt)));
        let effects = effects.into_iter().filter(|(buffer, _)| self.moved.contains(buffer));
        let (reads, writes): (Vec<_>, Vec<_>) = effects.partition(|&(_, effect)| effect == Effect::Read);
        let (source, filled) = (builder.as_copy(stmt).map(|[from, _]| from), builder.fills(&stmt.op));
        if source.is_some() {
            if !future.read.contains(&writes[0].0) {
                return;
            }
            self.needed.insert(stmt);
        }
        let mut is_changed_later = false;
        for &(written, _) in &writes {
            let beside = reads.iter().chain(&writes).map(|&(buffer, _)| buffer);
            let beside = beside.filter(|&other| !is_elementwise(stmt, other, filled.contains(&written)));
            let others = future.read.iter().copied().chain(beside).filter(|&other| Some(other) != source);
            self.interfering.extend(others.flat_map(|other| [(written, other), (other, written)]));
            is_changed_later |= future.changed.contains(&written);
        }
        let source = source.filter(|_| builder.kernel.moved_to.contains(&writes[0].0));
        if let Some(source) = source {
            let data = &builder.buffers[source];
            let is_kept = future.read.contains(&source) || data.space == Space::Global;
            if is_kept && (is_changed_later || future.changed.contains(&source)) {
                let name = &builder.buffers[writes[0].0].name;
                let message = format!(
                    "whether `{name}` is the same tile as another depends on this block, and one of them is changed in place"
                );
                self.fault = Some(Diagnostic::new(stmt.span, message).help("give each its own `.copy()`"));
            }
        }
        for &(written, _) in &writes {
            if filled.contains(&written) {
                future.read.remove(&written);
            }
            match builder.is_definition(stmt, written) {
                true => future.changed.remove(&written),
                false => future.changed.insert(written),
            };
        }
        future.changed.extend(source.filter(|_| is_changed_later));
        future.read.extend(
            reads
                .iter()
                .chain(writes.iter().filter(|(_, effect)| *effect == Effect::Atomic))
                .map(|pair| pair.0),
        );
    }
}

/// Whether a loop that fills a tile, in its last statement, reads only the same element of a buffer before that.
fn is_elementwise(stmt: &Stmt, buffer: BufferId, fills: bool) -> bool {
    let Op::Parallel { body, .. } = &stmt.op else { return false };
    let Some((Stmt { op: Op::Store { to, .. }, .. }, before)) = body.split_last() else { return false };
    let is_same = |stmt: &Stmt| matches!(&stmt.op, Op::Load { from, .. } if from.buffer != buffer || from.indices == to.indices);
    fills && before.iter().all(is_same)
}

impl Builder {
    /// The source and the destination of a copy that makes a tile of the compiler's, or moves one into a carrier.
    fn as_copy(&self, stmt: &Stmt) -> Option<[BufferId; 2]> {
        let Op::Tile { primitive: Primitive::Copy { from, to }, .. } = &stmt.op else { return None };
        (self.is_definition(stmt, to.buffer) && self.fills(&stmt.op) == [to.buffer])
            .then_some([from.buffer, to.buffer])
    }

    /// Whether a statement that writes a buffer is the compiler's own, and so no change in place.
    fn is_definition(&self, stmt: &Stmt, buffer: BufferId) -> bool {
        self.kernel.temporaries.contains(&buffer) && self.buffers[buffer].span == stmt.span
    }

    /// Each buffer that a loop reads, with the tile that it computes from that element by element.
    fn as_elementwise(&self, stmt: &Stmt) -> Vec<[BufferId; 2]> {
        let [to] = self.fills(&stmt.op)[..] else { return Vec::new() };
        let used = visit::effects(std::slice::from_ref(stmt)).into_iter().map(|(buffer, _)| buffer);
        used.filter(|&from| from != to && is_elementwise(stmt, from, true)).map(|from| [from, to]).collect()
    }

    fn are_alike(&self, pair: [BufferId; 2]) -> bool {
        let [a, b] = pair.map(|buffer| &self.buffers[buffer]);
        pair.iter().all(|buffer| self.kernel.temporaries.contains(buffer))
            && (a.dtype, &a.shape, a.group) == (b.dtype, &b.shape, b.group)
            && [a, b].iter().all(|buffer| buffer.space == Space::Fragment && buffer.layout.is_none())
    }

    /// Whether, of some buffers, a scope uses only those that each of its groups has for itself.
    fn has_only_own(&self, body: &Block, buffers: &FxHashSet<BufferId>) -> bool {
        let mut used = visit::effects(body).into_iter().filter(|(buffer, _)| buffers.contains(buffer));
        used.all(|(buffer, _)| self.buffers[buffer].group.is_some())
    }

    /// Gives the compiler's tiles names for reports: that of one which is merged into them, or of what they copy.
    fn name_temporaries(&mut self, body: &Block, leaders: &FxHashMap<BufferId, BufferId>) {
        let mut names: Vec<_> =
            leaders.iter().map(|(&from, &to)| (to, self.buffers[from].name.clone())).collect();
        names.sort();
        visit::walk(body, &mut |stmt| {
            let named = self.as_copy(stmt).filter(|&[from, _]| !self.buffers[from].name.is_empty());
            names.extend(named.map(|[from, to]| (to, format!("{}_tile", self.buffers[from].name))));
        });
        for (buffer, name) in
            names.into_iter().chain(self.kernel.temporaries.iter().map(|&buffer| (buffer, "tile".into())))
        {
            if self.buffers[buffer].name.is_empty() {
                self.buffers[buffer].name = name;
            }
        }
    }

    pub(in crate::builder) fn coalesce(&mut self, body: &mut Block) -> Result<()> {
        if self.kernel.temporaries.is_empty() {
            return Ok(());
        }
        let (mut copies, mut computed) = (Vec::new(), Vec::new());
        visit::walk(body, &mut |stmt| {
            copies.extend(self.as_copy(stmt).map(|pair| (pair, stmt)));
            computed.extend(self.as_elementwise(stmt).into_iter().filter(|&pair| self.are_alike(pair)));
        });
        let moved: FxHashSet<BufferId> =
            copies.iter().map(|(pair, _)| pair).chain(&computed).flatten().copied().collect();
        let (heads, needed, interfering) = Default::default();
        let mut liveness = Liveness {
            builder: self,
            has_grown: !moved.is_empty(),
            moved,
            heads,
            needed,
            interfering,
            fault: None,
        };
        while std::mem::take(&mut liveness.has_grown) {
            liveness.block(body, Future::default(), [&Future::default(); 2]);
        }
        let Liveness { needed, interfering, fault, .. } = liveness;
        fault.map_or(Ok(()), Err)?;

        let mut groups: FxHashMap<BufferId, Vec<BufferId>> = FxHashMap::default();
        let mut leaders: FxHashMap<BufferId, BufferId> = FxHashMap::default();
        let (copies, idle): (Vec<_>, Vec<_>) =
            copies.into_iter().partition(|&(_, stmt)| needed.contains(&std::ptr::from_ref(stmt)));
        let idle: FxHashSet<*const Stmt> =
            idle.into_iter().map(|(_, stmt)| std::ptr::from_ref(stmt)).collect();
        let is_unshifted = |stmt: &Stmt| {
            stmt.op.regions().flat_map(|region| &region.start).all(|&at| self.exprs.as_int(at) == Some(0))
        };
        let copies = copies.into_iter().filter(|&(pair, stmt)| self.are_alike(pair) && is_unshifted(stmt));
        for pair in copies.map(|(pair, _)| pair).chain(computed) {
            let [first, second] = pair.map(|buffer| *leaders.get(&buffer).unwrap_or(&buffer));
            let [kept, merged] =
                [first, second].map(|leader| groups.get(&leader).cloned().unwrap_or(vec![leader]));
            let clash = || kept.iter().any(|&a| merged.iter().any(|&b| interfering.contains(&(a, b))));
            if first != second && !clash() {
                leaders.extend(merged.iter().map(|&buffer| (buffer, first)));
                groups.insert(first, [kept, merged].concat());
            }
        }
        self.name_temporaries(body, &leaders);
        let rename = |buffer: &mut BufferId| *buffer = *leaders.get(buffer).unwrap_or(buffer);
        visit::walk_mut(body, &mut |stmt| {
            let is_idle = idle.contains(&std::ptr::from_ref(stmt));
            if let (Op::Tile { primitive: Primitive::Copy { from, to }, .. }, true) = (&mut stmt.op, is_idle)
            {
                from.clone_from(to);
            }
            stmt.op.accesses_mut().for_each(|access| rename(&mut access.buffer));
            stmt.op.regions_mut().for_each(|region| rename(&mut region.buffer));
        });
        visit::retain(
            body,
            &|op| !matches!(op, Op::Tile { primitive: Primitive::Copy { from, to }, .. } if from == to),
        );
        Ok(())
    }
}
