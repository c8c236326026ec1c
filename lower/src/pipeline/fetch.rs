//! Fetches: copies that go straight to shared memory, several iterations ahead, with no register and no producer.
//!
//! ```text
//!                                   fetch(xs[0] = x[0]); fetch(xs[1] = x[1])
//! for k in Pipelined(n, 3):         for k in serial(n):
//!     xs = x[k]               ->        fetched(pending=1); barrier
//!     gemm(xs, ...)                     fetch(xs[(k + 2) % 3] = x[k + 2] if k + 2 < n)
//!                                       gemm(xs[k % 3], ...)
//!                                   fetched(pending=0)
//! ```
//!
//! One barrier both shows the stage that has landed and frees the one that was read before. A fetch is written out
//! here, since only that shows whether it is made of 16-byte pieces.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Axis, Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Layout, Op, Schedule, Space,
    Stmt, Var,
};

use super::staging::Lookups;
use crate::Context;
use crate::thread::expand::distribute;

/// The bytes that a thread fetches at once.
pub(super) const PIECE: u32 = 16;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !cx.config.backend.can_fetch(cx.target())
        || cx.config.plan.async_stages < 2
        || cx.lanes() != cx.target().architecture.wave_size
    {
        return Ok(());
    }
    let mut uses = FxHashMap::<BufferId, usize>::default();
    visit::effects(&cx.kernel.body).into_iter().for_each(|(buffer, _)| *uses.entry(buffer).or_default() += 1);
    cx.rewrite(|cx, op| {
        match op {
            // A loop around another's fetches would upset the count of those that are pending.
            Op::For { var, count, schedule: Schedule::Pipelined(stages @ 2..), body }
                if !crate::uniform::has_jump(&body)
                    && !visit::any(&body, &mut |stmt| matches!(stmt.op, Op::AsyncCopy { .. })) =>
            {
                let stages = stages.min(cx.config.plan.async_stages);
                Ring { var, count, stages }.emit(cx, body, &uses);
            }
            op => cx.emit(op),
        }
        Ok(())
    })
}

struct Ring {
    var: Var,
    count: ExprId,
    stages: u32,
}

/// Whether each iteration of a parallel loop stores the element that its own indices name, and they are all of a buffer.
pub fn fills_whole(cx: &Context, vars: &[Var], shape: &[u32], to: &Access) -> bool {
    let dims = to.indices.iter().zip(cx.kernel.shape(to.buffer));
    let long = dims.filter(|&(&index, extent)| extent > 1 || cx.as_int(index) != Some(0));
    let own = vars.iter().zip(shape).map(|(&var, &extent)| (Expr::Var(var), extent));
    to.mask.is_none() && long.map(|(&index, extent)| (cx[index].clone(), extent)).eq(own)
}

/// The layout in which a parallel loop fills all of a shared buffer with one piece for each thread after another, if
/// its store allows that.
fn in_pieces(cx: &mut Context, vars: &[Var], shape: &[u32], store: &Op) -> Option<Layout> {
    let Op::Store { to, .. } = store else { return None };
    let (whole, bits) = (cx.kernel.shape(to.buffer), cx.element_type(to.buffer).bits());
    // Beside scopes, 4-bit elements have a byte each in shared memory.
    let is_free =
        (bits >= 8 || !cx.is_partial()) && cx.space(to.buffer) == Space::Shared && !cx.is_pinned(to.buffer);
    if !is_free || *cx.layout(to.buffer) != Layout::row_major(&whole, Axis::Address) {
        return None;
    }
    // Rows of other lengths need padding, for which a fetch leaves no gap.
    if !fills_whole(cx, vars, shape, to)
        || !shape.last()?.is_power_of_two()
        || shape.last()? * bits < PIECE * 8
    {
        return None;
    }
    let (mut layout, mut dim) = (Layout::new(shape), shape.len() - 1);
    for (axis, mut count) in
        [(Axis::Register, PIECE * 8 / bits), (Axis::Lane, cx.lanes()), (Axis::Wave, cx.waves())]
    {
        while count > 1 {
            let left = shape[dim] / layout.padded(dim);
            let extent = left.min(count);
            if !left.is_multiple_of(extent) || !count.is_multiple_of(extent) {
                return None;
            }
            (layout, count) = (layout.with(dim, axis, extent), count / extent);
            if count > 1 {
                dim = dim.checked_sub(1)?;
            }
        }
    }
    Some((0..=dim).rev().fold(layout, |layout, dim| {
        let rest = shape[dim] / layout.padded(dim);
        layout.with(dim, Axis::Register, rest)
    }))
}

impl Ring {
    /// The fetches that do a copy for this iteration, into the first stage, if it can be done so.
    fn fetches(&self, cx: &mut Context, stmt: &Stmt, lookups: &Lookups) -> Option<(BufferId, Block)> {
        let Op::Parallel { vars, layout: Some(layout), body, .. } = &stmt.op else { return None };
        let [
            load @ Stmt { op: Op::Load { result, .. }, .. },
            store @ Stmt { op: Op::Store { to, value }, .. },
        ] = &body[..]
        else {
            return None;
        };
        let names_thread = |expr| cx.any(expr, |node| *node == Expr::Thread);
        if cx[*value] != Expr::Var(*result)
            || !lookups.is_early(cx, &load.op)
            || load.op.exprs().into_iter().any(names_thread)
        {
            return None;
        }
        let layout = in_pieces(cx, vars, &layout.shape, &store.op)?;
        let flat = cx.block(|cx| distribute(cx, vars, &layout, body));
        let (loads, stores): (Block, Block) =
            flat.into_iter().partition(|stmt| matches!(stmt.op, Op::Load { .. }));
        let count = (layout.span(Axis::Register) * cx.element_type(to.buffer).bits() / (PIECE * 8)) as usize;
        let pair = |store: &Stmt| {
            let Op::Store { value, .. } = store.op else { return None };
            let load = loads.iter().find(|load| cx[value] == Expr::Var(load.op.defines()[0]))?;
            let is_near = load.op.accesses().all(|from| cx.dtype(from.indices[1]) == DType::I32);
            is_near.then(|| Stmt {
                op: Op::AsyncCopy { body: vec![load.clone(), store.clone()] },
                span: stmt.span,
            })
        };
        let fetches = stores.iter().map(pair).collect::<Option<Block>>()?;
        (fetches.len() == count).then_some((to.buffer, fetches))
    }

    /// The fetches for one iteration, which do nothing if there is no such iteration.
    fn of_trip(&self, cx: &mut Context, template: &[Stmt], iteration: ExprId) -> Block {
        let index = cx.var(self.var);
        let mut block = visit::instantiate(template, cx, &mut FxHashMap::from_iter([(index, iteration)]));
        let exists = cx.binary(Binary::Lt, iteration, self.count);
        let (exists, stage) = (cx.simplify(exists), self.stage(cx, iteration));
        visit::walk_mut(&mut block, &mut |stmt| match &mut stmt.op {
            Op::Load { from, .. } => {
                from.mask = Some(cx.both(exists, from.mask)).filter(|&mask| cx.as_int(mask) != Some(1))
            }
            Op::Store { to, .. } => {
                let size = cx.layout(to.buffer).span(Axis::Address) / self.stages;
                to.indices[0] = cx.add_scaled(to.indices[0], stage, size);
            }
            _ => {}
        });
        block
    }

    fn stage(&self, cx: &mut Context, iteration: ExprId) -> ExprId {
        let stage = cx.binary_int(Binary::Mod, iteration, self.stages);
        cx.cast(stage, DType::I32)
    }

    fn emit(&self, cx: &mut Context, body: Block, uses: &FxHashMap<BufferId, usize>) {
        let (mut lookups, mut buffers) = (Lookups::of(&body), FxHashSet::default());
        let (mut fetches, mut rest) = (Vec::new(), Vec::new());
        for (place, stmt) in body.iter().enumerate() {
            // Only the rest of the iteration may use the tile, and only to read it.
            let is_private = |buffer: BufferId| {
                let mut later = Vec::new();
                // An intrinsic reaches a tile by its address, which would not follow the stage.
                visit::walk(&body[place + 1..], &mut |stmt| {
                    later.extend(stmt.op.effects().into_iter().filter(|_| !matches!(stmt.op, Op::Call(_))))
                });
                uses.get(&buffer)
                    == Some(&(1 + later.iter().filter(|&&used| used == (buffer, Effect::Read)).count()))
            };
            match self.fetches(cx, stmt, &lookups).filter(|&(buffer, _)| is_private(buffer)) {
                Some((buffer, more)) => {
                    buffers.insert(buffer);
                    fetches.extend(more);
                }
                None => {
                    lookups.pass(cx, stmt);
                    rest.push(stmt.clone());
                }
            }
        }
        let (&Ring { var, count, stages }, span) = (self, cx.span);
        let schedule = Schedule::Pipelined(stages);
        if fetches.is_empty() {
            return cx.emit(Op::For { var, count, schedule, body });
        }
        let (index, dtype) = (cx.var(var), cx.dtype(count));
        let stage = self.stage(cx, index);
        cx.add_stages(&buffers, stages, stage, &mut rest);
        buffers.iter().for_each(|&buffer| cx.kernel.buffers[buffer].purpose = wavetile_ir::Purpose::Stages);
        let (pending, template) = ((stages - 2) * fetches.len() as u32, [lookups.loads, fetches].concat());
        // To synchronisation, the first fetches stand for all that write these tiles.
        let first = (0..stages - 1).flat_map(|iteration| {
            let iteration = cx.int(dtype, iteration);
            self.of_trip(cx, &template, iteration)
        });
        let first = first.collect();
        cx.emit(Op::NoBarrier { body: first });
        let ahead = cx.binary_int(Binary::Add, index, stages - 1);
        let waits = [Op::AsyncWait { pending }, Op::Barrier { global: false }].map(|op| Stmt { op, span });
        let body = [waits.into(), self.of_trip(cx, &template, ahead), rest].concat();
        cx.emit(Op::For { var, count, schedule, body });
        cx.emit(Op::AsyncWait { pending: 0 });
    }
}

impl Context<'_> {
    /// Gives shared buffers a first dimension of stages, and has this block use the given one.
    fn add_stages(&mut self, buffers: &FxHashSet<BufferId>, stages: u32, stage: ExprId, block: &mut Block) {
        let count = self.i32(stages);
        for &buffer in buffers {
            let shape = [vec![stages], self.kernel.shape(buffer)].concat();
            let data = &mut self.kernel.buffers[buffer];
            data.shape.insert(0, count);
            data.layout = Some(Layout::row_major(&shape, Axis::Address));
        }
        visit::walk_mut(block, &mut |stmt| {
            for access in stmt.op.accesses_mut().filter(|access| buffers.contains(&access.buffer)) {
                access.indices.insert(0, stage);
            }
            for region in stmt.op.regions_mut().filter(|region| buffers.contains(&region.buffer)) {
                region.start.insert(0, stage);
                region.extents.insert(0, 1);
            }
        });
    }
}
