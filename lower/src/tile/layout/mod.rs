//! Layout inference.
//!
//! Layouts spread from the fixed points, which are the operands of matrix instructions, through the parallel
//! loops that touch them, and through reductions. They follow plain indices first, and then slices, reshapes and
//! other [patterns](pattern). Where nothing is fixed, the largest loop gets the layout that suits its memory
//! accesses, and that spreads in turn.
//!
//! ```text
//! a: [64@lane 4@reg]
//! for j in Parallel(128): b[j] = a[2 * j] + a[2 * j + 1]    ->    the loop and b: [64@lane 2@reg]
//! ```
//!
//! With the layouts known, atomics become [partial results](privatize) in registers, and a fragment that is not where a
//! loop needs it is [converted](convert).

mod convert;
mod mirror;
mod natural;
mod nest;
mod pattern;
mod pieces;
mod privatize;
mod recompute;
mod shuffle;

pub(crate) use pattern::Pattern;
use pattern::Whole;
use rustc_hash::FxHashSet;
pub(crate) use shuffle::Shuffles;
use wavetile_ir::{Axis, BufferId, Diagnostic, Layout, Move, Op, Primitive, Space, Stmt, visit};

use crate::Context;

/// The most elements of a fragment that one thread may hold. Far fewer fit in registers.
pub const REGISTER_LIMIT: u32 = 2048;

/// A parallel loop, as inference sees it.
struct Loop {
    stmt: Stmt,
    shape: Vec<u32>,
    /// Its accesses to whole fragments by plain indices, the writes first.
    links: Vec<(BufferId, Whole)>,
    /// Its other loads and stores that have patterns, and that inference has not yet tried to follow.
    leads: Vec<Lead>,
    touches_global: bool,
    layout: Option<Layout>,
}

/// An access to a part of a fragment, or by indices that are not plain.
struct Lead {
    buffer: BufferId,
    pattern: Pattern,
    writes: bool,
}

/// `to` is `from` with one dimension brought down to extent 1.
struct Reduction {
    from: BufferId,
    dim: usize,
    to: BufferId,
}

struct Graph {
    loops: Vec<Loop>,
    reductions: Vec<Reduction>,
    /// Fragments that every thread holds whole. They give no loop its layout.
    replicated: FxHashSet<BufferId>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    for buffer in cx.kernel.buffers.keys() {
        if cx.kernel.buffers[buffer].layout.is_none() && cx.space(buffer) == Space::Shared {
            cx.kernel.buffers[buffer].layout =
                Some(Layout::row_major(&cx.kernel.shape(buffer), Axis::Address));
        }
    }
    let replicated = mirror::replicate_private(cx)?;
    let mut graph = Graph { loops: Vec::new(), reductions: Vec::new(), replicated };
    visit::walk(&cx.kernel.body.clone(), &mut |stmt| graph.add(cx, stmt));
    loop {
        while graph.spread(cx, true) || graph.spread(cx, false) || graph.follow(cx) {}
        if !graph.seed(cx) {
            break;
        }
    }
    for buffer in
        cx.kernel.buffers.keys().filter(|&buffer| cx.space(buffer) == Space::Fragment).collect::<Vec<_>>()
    {
        let count = cx.layout(buffer).span(Axis::Register);
        if count > REGISTER_LIMIT {
            let message = format!(
                "each thread would hold {count} elements of this fragment, and the limit is {REGISTER_LIMIT}"
            );
            return Err(Diagnostic::new(cx.kernel.buffers[buffer].span, message)
                .help("use a smaller tile, or more threads"));
        }
    }
    let mut layouts = graph.loops.into_iter().map(|found| found.layout);
    visit::walk_mut(&mut cx.kernel.body, &mut |stmt| {
        if let Op::Parallel { layout, .. } = &mut stmt.op {
            *layout = layouts.next().flatten();
        }
    });
    recompute::run(cx);
    cx.rewrite(|cx, mut op| {
        convert::settle_replicas(cx, &mut op);
        cx.emit(op);
        Ok(())
    })?;
    privatize::run(cx);
    convert::run(cx)
}

impl Lead {
    fn is_held(&self, cx: &Context, of_loop: &Layout, fragment: &Layout) -> bool {
        self.pattern
            .held(of_loop, fragment, cx.kernel.threads)
            .is_some_and(|held| held.can_write || !self.writes)
    }

    /// The layout that puts each iteration where its element is, unless that leaves too many threads idle.
    fn loop_layout(&self, cx: &Context, shape: &[u32], touches_global: bool) -> Option<Layout> {
        let fragment = cx.layout(self.buffer);
        let inverse: Vec<_> =
            self.pattern.moves(shape)?.into_iter().map(Move::inverse).collect::<Option<_>>()?;
        let layout = fragment.compose(&inverse, shape)?;
        let share = (u64::from(fragment.span(Axis::Register)) * size(shape)).div_ceil(size(&fragment.shape));
        // A read that is off by a few lanes takes shuffles. Global memory then has the better claim on the layout.
        let is_near = !touches_global && !self.writes;
        (u64::from(layout.span(Axis::Register)) <= 2 * share
            && (is_near || self.is_held(cx, &layout, fragment)))
        .then_some(layout)
    }

    /// The layout that puts each element where the iterations that pick it are, unless that takes too many registers.
    fn fragment_layout(&self, cx: &Context, of_loop: &Layout) -> Option<Layout> {
        let shape = cx.kernel.shape(self.buffer);
        let layout = of_loop.compose(&self.pattern.moves(&of_loop.shape)?, &shape)?;
        let share = size(&shape).div_ceil(cx.kernel.threads.into());
        let most = (2 * share).max(of_loop.span(Axis::Register).into()).min(REGISTER_LIMIT.into());
        (u64::from(layout.span(Axis::Register)) <= most && self.is_held(cx, of_loop, &layout))
            .then_some(layout)
    }
}

fn size(shape: &[u32]) -> u64 {
    shape.iter().copied().map(u64::from).product()
}

impl Graph {
    fn add(&mut self, cx: &mut Context, stmt: &Stmt) {
        match &stmt.op {
            Op::Tile { primitive: Primitive::Reduce(reduce), .. } => {
                self.reductions.push(Reduction {
                    from: reduce.from.buffer,
                    dim: reduce.dim,
                    to: reduce.to.buffer,
                });
            }
            Op::Parallel { vars, extents, body, layout } => {
                let shape: Vec<u32> =
                    extents.iter().filter_map(|&extent| cx.as_int(extent)).map(|n| n as u32).collect();
                let (mut links, mut leads, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
                visit::walk(body, &mut |inner| {
                    let writes = matches!(inner.op, Op::Store { .. });
                    let is_atomic = matches!(inner.op, Op::Atomic { .. });
                    for access in inner.op.accesses() {
                        let Some(pattern) = Pattern::of(cx, vars, access) else { continue };
                        match pattern.whole(&shape, &cx.kernel.shape(access.buffer)) {
                            Some(whole) if is_atomic && whole.covers(&shape) => {}
                            Some(whole) => {
                                links.insert(if writes { 0 } else { links.len() }, (access.buffer, whole))
                            }
                            None if seen.insert(access) => {
                                leads.push(Lead { buffer: access.buffer, pattern, writes })
                            }
                            None => {}
                        }
                    }
                });
                let touches_global =
                    visit::effects(body).iter().any(|&(buffer, _)| cx.space(buffer) == Space::Global);
                self.loops.push(Loop {
                    stmt: stmt.clone(),
                    shape,
                    links,
                    leads,
                    touches_global,
                    layout: layout.clone(),
                });
            }
            _ => {}
        }
    }

    /// Whether a fragment may still take a layout from a loop.
    fn is_open(&self, cx: &Context, buffer: BufferId) -> bool {
        cx.kernel.buffers[buffer].layout.is_none()
            && self.reductions.iter().all(|reduction| reduction.to != buffer)
    }

    /// Takes layouts one step further. With `exact`, only between tiles of one size, which loses nothing.
    fn spread(&mut self, cx: &mut Context, exact: bool) -> bool {
        let mut changed = false;
        for index in 0..self.loops.len() {
            let Loop { shape, links, layout, .. } = &self.loops[index];
            let Some(layout) = layout else {
                let sources = links
                    .iter()
                    .filter(|(buffer, pattern)| pattern.covers(shape) && !self.replicated.contains(buffer));
                let known = sources.filter_map(|(buffer, pattern)| {
                    Some((cx.kernel.buffers[*buffer].layout.as_ref()?, pattern))
                });
                // The layout with the fewest replicas does the least work twice.
                let best = known.min_by_key(|(layout, _)| layout.span(Axis::Register));
                self.loops[index].layout =
                    best.map(|(layout, pattern)| layout.select(&pattern.inverse(shape.len())));
                changed |= self.loops[index].layout.is_some();
                continue;
            };
            for (buffer, pattern) in links {
                if self.is_open(cx, *buffer) && (!exact || pattern.covers(shape)) {
                    cx.kernel.buffers[*buffer].layout = Some(pattern.fragment_layout(layout));
                    changed = true;
                }
            }
        }
        for &Reduction { from, dim, to } in &self.reductions {
            if let (Some(source), None) = (&cx.kernel.buffers[from].layout, &cx.kernel.buffers[to].layout) {
                let dims: Vec<_> =
                    (0..source.shape.len()).map(|kept| (kept != dim).then_some(kept)).collect();
                cx.kernel.buffers[to].layout = Some(source.select(&dims));
                changed = true;
            }
        }
        changed
    }

    /// Takes one layout along one lead: from a fragment to a loop if it can, or else from a loop to a fragment.
    fn follow(&mut self, cx: &mut Context) -> bool {
        for found in self.loops.iter_mut().filter(|found| found.layout.is_none()) {
            let is_ready = |lead: &Lead| {
                cx.kernel.buffers[lead.buffer].layout.is_some() && !self.replicated.contains(&lead.buffer)
            };
            while let Some(place) = found.leads.iter().position(is_ready) {
                found.layout = found.leads.remove(place).loop_layout(cx, &found.shape, found.touches_global);
                if found.layout.is_some() {
                    return true;
                }
            }
        }
        for index in 0..self.loops.len() {
            let Some(layout) = self.loops[index].layout.clone() else { continue };
            for lead in std::mem::take(&mut self.loops[index].leads) {
                if self.is_open(cx, lead.buffer)
                    && let Some(layout) = lead.fragment_layout(cx, &layout)
                {
                    cx.kernel.buffers[lead.buffer].layout = Some(layout);
                    return true;
                }
            }
        }
        false
    }

    /// Chooses one layout that nothing dictates. Returns whether there was one to choose.
    fn seed(&mut self, cx: &mut Context) -> bool {
        let open = self.loops.iter_mut().rev().filter(|found| found.layout.is_none());
        if let Some(found) =
            open.max_by_key(|found| (found.shape.iter().product::<u32>(), found.touches_global))
        {
            found.layout = Some(natural::of_loop(cx, &found.stmt.op));
            return true;
        }
        let unplaced = cx
            .kernel
            .buffers
            .keys()
            .find(|&buffer| cx.space(buffer) == Space::Fragment && self.is_open(cx, buffer));
        if let Some(buffer) = unplaced {
            cx.kernel.buffers[buffer].layout = Some(natural::of_fragment(cx, buffer));
        }
        unplaced.is_some()
    }
}
