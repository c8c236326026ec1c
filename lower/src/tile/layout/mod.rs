//! Layout inference.
//!
//! Layouts spread from the fixed points, which are the operands of matrix instructions, through the parallel
//! loops that touch them, and through reductions. Where nothing is fixed, the largest loop gets the layout that
//! suits its memory accesses, and that spreads in turn. A fragment that is then not where a loop needs it goes
//! through shared memory:
//!
//! ```text
//!                                   for i, j in Parallel(64, 64): moved[i, j] = a[i, j]
//! for i, j in Parallel(64, 64):  -> for i, j in Parallel(64, 64): b[i, j] = a[i, j] + moved[j, i]
//!     b[i, j] = a[i, j] + a[j, i]
//! ```

mod convert;
mod natural;
mod pattern;

pub use pattern::Pattern;
use rustc_hash::FxHashSet;
use wavetile_ir::{Axis, BufferId, Diagnostic, Layout, Op, Primitive, Space, Stmt, visit};

use crate::Context;

/// The most elements of a fragment that one thread may hold. Far fewer fit in registers.
pub const REGISTER_LIMIT: u32 = 2048;

/// A parallel loop, as inference sees it.
struct Loop {
    stmt: Stmt,
    shape: Vec<u32>,
    /// Its accesses to whole fragments by plain indices, the writes first.
    links: Vec<(BufferId, Pattern)>,
    touches_global: bool,
    layout: Option<Layout>,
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
    let replicated = convert::replicate_private(cx)?;
    let mut graph = Graph { loops: Vec::new(), reductions: Vec::new(), replicated };
    visit::walk(&cx.kernel.body.clone(), &mut |stmt| graph.add(cx, stmt));
    loop {
        while graph.spread(cx, true) || graph.spread(cx, false) {}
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
    convert::run(cx)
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
                let mut links = Vec::new();
                visit::walk(body, &mut |inner| {
                    for access in inner.op.accesses().filter(|_| !matches!(inner.op, Op::Atomic { .. })) {
                        let pattern = Pattern::of(cx, vars, access);
                        if let Some(pattern) =
                            pattern.filter(|found| found.is_whole(&shape, &cx.kernel.shape(access.buffer)))
                        {
                            let place = if matches!(inner.op, Op::Store { .. }) { 0 } else { links.len() };
                            links.insert(place, (access.buffer, pattern));
                        }
                    }
                });
                let touches_global =
                    visit::effects(body).iter().any(|&(buffer, _)| cx.space(buffer) == Space::Global);
                self.loops.push(Loop {
                    stmt: stmt.clone(),
                    shape,
                    links,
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
                    best.map(|(layout, pattern)| pattern.loop_layout(layout, shape.len()));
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
