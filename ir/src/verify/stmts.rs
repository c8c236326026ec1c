//! What each statement may hold, and where it may stand.

use super::{Checked, MAX_NESTING, MAX_RANK, Stage, Verifier, ensure, layout, tile};
use crate::intrinsic::{Invocation, Kind, Passing, Registers};
use crate::synchronization::{includes, is_role};
use crate::{
    Access, Asynchronous, Buffer, BufferId, Combine, DType, Gemm, Kernel, Op, Primitive, Region, Space, Stmt,
    SyncKind, Synchronization, Token, Type,
};

/// What encloses a block.
#[derive(Clone, Copy)]
pub(super) struct Context {
    depth: usize,
    /// How many work together.
    threads: u32,
    /// The threads of the innermost role, or of the workgroup.
    role: [u32; 2],
    in_scope: bool,
    in_parallel: bool,
    /// Whether there is a loop to leave.
    in_loop: bool,
}

impl Context {
    pub fn of(kernel: &Kernel) -> Context {
        Context {
            depth: 0,
            threads: kernel.threads,
            role: [0, kernel.threads],
            in_scope: false,
            in_parallel: false,
            in_loop: false,
        }
    }
}

fn squeezed(extents: impl IntoIterator<Item = u32>) -> Vec<u32> {
    extents.into_iter().filter(|&extent| extent != 1).collect()
}

impl<'a> Verifier<'a> {
    pub(super) fn block(&mut self, block: &[Stmt], context: Context) -> Checked {
        ensure!(context.depth <= MAX_NESTING, "blocks nest more than {MAX_NESTING} deep");
        let outer = self.scope.len();
        for stmt in block {
            self.span = stmt.span;
            let mut inner = Context { depth: context.depth + 1, ..context };
            match stmt.op {
                Op::For { .. } | Op::Loop { .. } => inner.in_loop = true,
                Op::Parallel { .. } => (inner.in_parallel, inner.in_loop) = (true, false),
                Op::Scope { threads, .. } => {
                    (inner.threads, inner.in_scope, inner.in_loop) = (threads, true, false)
                }
                Op::Role { ref threads, .. } => {
                    (inner.role, inner.in_loop) = ([threads.start, threads.end], false)
                }
                Op::Async { .. } => inner.in_loop = false,
                _ => {}
            }
            let before = self.scope.len();
            self.placement(&stmt.op, context)?;
            self.stmt(&stmt.op)?;
            self.holders(&stmt.op, context.threads)?;
            self.owners(&stmt.op, context.role)?;
            for block in stmt.op.blocks() {
                self.block(block, inner)?;
            }
            if stmt.op.blocks().next().is_some() {
                self.close(before);
            }
        }
        self.close(outer);
        Ok(())
    }

    /// Ends the variables that were defined since `count` were visible.
    fn close(&mut self, count: usize) {
        self.scope.drain(count..).for_each(|place| self.visible[place] = false);
    }

    fn placement(&self, op: &Op, context: Context) -> Checked {
        match op {
            Op::Break | Op::Continue => ensure!(context.in_loop, "there is no serial loop to leave"),
            Op::Parallel { .. } | Op::Tile { .. } => {
                ensure!(
                    self.stage != Stage::Thread,
                    "a parallel loop or tile primitive is left in thread IR"
                );
                ensure!(!context.in_parallel, "a parallel loop holds another, or a tile primitive");
            }
            Op::Scope { threads, .. } => {
                ensure!(self.stage != Stage::Thread && !context.in_parallel, "a scope cannot be here");
                let divides = *threads < context.threads && context.threads.is_multiple_of(*threads);
                ensure!(divides, "{} threads cannot be cut into groups of {threads}", context.threads);
            }
            Op::Role { threads, .. } => {
                ensure!(
                    self.stage != Stage::Thread && !context.in_parallel && !context.in_scope,
                    "a role cannot be here"
                );
                let is_inside = includes(&(context.role[0]..context.role[1]), threads);
                ensure!(is_role(threads) && is_inside, "threads {threads:?} cannot be a role here");
            }
            Op::Async { .. } => ensure!(
                self.stage != Stage::Thread && !context.in_parallel,
                "asynchronous work cannot be here"
            ),
            Op::Sync(step) => {
                let is_early =
                    self.stage == Stage::Tile && (step.kind.is_internal() || !step.guards.is_empty());
                let is_misplaced = context.in_parallel && step.kind != SyncKind::Fence
                    || context.in_scope && step.kind.blocks();
                ensure!(
                    self.stage != Stage::Thread && !is_early && !is_misplaced,
                    "this step of synchronisation cannot be here"
                );
            }
            Op::Invoke(Invocation { kind, name, .. }) => {
                let allowed = self.stage != Stage::Thread && (*kind == Kind::Pure || !context.in_parallel);
                ensure!(allowed, "`{name}` cannot be here");
            }
            Op::Atomic { to, .. } => {
                let is_fragment = self.buffer(to.buffer)?.space == Space::Fragment;
                ensure!(
                    !is_fragment || context.in_parallel,
                    "only a parallel loop has atomics on a fragment"
                );
            }
            Op::Call(_) => ensure!(self.stage != Stage::Tile, "tile IR holds a call"),
            Op::Barrier { .. } | Op::Shuffle { .. } => {
                ensure!(!context.in_parallel, "a parallel loop holds a barrier or a shuffle");
            }
            Op::For { schedule: crate::Schedule::Steady { .. }, .. }
            | Op::NoBarrier { .. }
            | Op::WaveRole { .. }
            | Op::FillStage { .. }
            | Op::MmaWait { .. }
            | Op::AsyncCopy { .. }
            | Op::AsyncWait { .. }
            | Op::Signal { .. } => {
                ensure!(self.stage != Stage::Tile, "tile IR holds a scheduling statement");
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks that these threads have one copy between them of each tile that a statement uses.
    fn holders(&self, op: &Op, threads: u32) -> Checked {
        if self.stage != Stage::Tile {
            return Ok(());
        }
        let holders = |buffer| self.kernel.buffers[buffer].group.unwrap_or(self.kernel.threads);
        for (buffer, _) in op.effects() {
            let name = &self.kernel.buffers[buffer].name;
            ensure!(holders(buffer).is_multiple_of(threads), "`{name}` is used outside its scope");
        }
        if let Op::Tile { primitive: Primitive::Gemm(gemm), .. } = op {
            ensure!(holders(gemm.c.buffer) == threads, "an accumulator belongs to another scope");
        }
        Ok(())
    }

    /// Checks that the fragments which a statement uses are not another role's.
    fn owners(&mut self, op: &Op, role: [u32; 2]) -> Checked {
        for (buffer, _) in if self.stage == Stage::Tile { op.effects() } else { Vec::new() } {
            let Buffer { name, space, group, layout, .. } = &self.kernel.buffers[buffer];
            if *space == Space::Fragment && group.is_none() {
                let is_own = *self.owners.entry(buffer).or_insert(role) == role;
                ensure!(
                    is_own && (layout.is_none() || role == [0, self.kernel.threads]),
                    "`{name}` is used outside its role"
                );
            }
        }
        Ok(())
    }

    fn barriers(&self, id: BufferId) -> Checked {
        let Buffer { name, space, dtype, shape, group, layout, address, .. } = self.buffer(id)?;
        let is_placed = self.stage == Stage::Tile && (layout.is_some() || address.is_some());
        let fits = (*space, *dtype, shape.len(), *group) == (Space::Shared, DType::U64, 1, None);
        ensure!(fits && !is_placed, "`{name}` does not hold barriers");
        Ok(())
    }

    fn synchronization(&mut self, step: &Synchronization) -> Checked {
        let Synchronization { kind, barriers, operands, guards } = step;
        let fits = kind.has_barrier() == barriers.is_some() && operands.len() == kind.operands().len();
        ensure!(fits, "{kind:?} has other operands");
        barriers.iter().try_for_each(|&id| self.barriers(id))?;
        guards.iter().try_for_each(|&(id, _)| self.buffer(id).map(drop))?;
        for (&operand, range) in operands.iter().zip(kind.operands()) {
            self.expect(operand, DType::I32, "an operand")?;
            let constant = self.kernel.exprs.as_int(operand).and_then(|number| u32::try_from(number).ok());
            let fits =
                range.as_ref().is_none_or(|range| constant.is_some_and(|number| range.contains(&number)));
            ensure!(fits, "{kind:?} has an operand that is not a constant in its range");
        }
        Ok(())
    }

    fn invocation(&self, invocation: &Invocation, results: &[Type]) -> Checked {
        let Invocation { name, kind, arguments, passing, returning, .. } = invocation;
        let numbers = |registers: &Registers| {
            ensure!(registers.words().is_some(), "`{name}` has registers that do not fill their words");
            Ok(vec![Type::from(registers.dtype); registers.count as usize])
        };
        let taken = |passing: &Passing| match *passing {
            Passing::Registers(ref registers) => numbers(registers),
            Passing::Address(id, _) => match self.buffer(id)? {
                _ if matches!(kind, Kind::Hint | Kind::Pure) => Err(format!("`{name}` cannot touch memory")),
                Buffer { space: Space::Global, .. } => Ok(vec![DType::I64.into()]),
                Buffer { space: Space::Shared, layout: Some(_), .. } => Ok(vec![DType::I32.into()]),
                other => Err(format!("`{}` has no addresses", other.name)),
            },
        };
        let taken = passing.iter().map(taken).collect::<Checked<Vec<_>>>()?.concat();
        let given = returning.iter().map(numbers).collect::<Checked<Vec<_>>>()?.concat();
        let fits = arguments.iter().map(|&id| self.kernel.exprs.ty(id)).eq(taken) && given == results;
        ensure!(fits && (*kind != Kind::Hint || given.is_empty()), "`{name}` has other arguments or results");
        Ok(())
    }

    /// Checks a statement without its blocks, and defines its variables.
    fn stmt(&mut self, op: &Op) -> Checked {
        op.exprs().into_iter().try_for_each(|id| self.expr(id).map(drop))?;
        let results = op.defines().iter().map(|&var| self.define(var)).collect::<Checked<Vec<Type>>>()?;
        let exprs = &self.kernel.exprs;
        let gives = |ty: Type| match results.iter().find(|&&result| result != ty) {
            Some(result) => Err(format!("a variable is {result}, and must be {ty}")),
            None => Ok(()),
        };
        match op {
            Op::Load { from, .. } => self.access(from, results[0]).map(drop)?,
            Op::Store { to, value } => self.access(to, exprs.ty(*value)).map(drop)?,
            Op::Atomic { combine, to, value, result } => {
                let Buffer { space, name, dtype, .. } = self.access(to, exprs.ty(*value))?;
                let fits = match combine {
                    Combine::Sum | Combine::Max | Combine::Min => true,
                    Combine::And | Combine::Or => !dtype.is_float() && *space != Space::Fragment,
                    _ => {
                        dtype.bits() >= 16
                            && *space != Space::Fragment
                            && result.is_some() == (*combine == Combine::Keep)
                    }
                };
                ensure!(fits, "`{name}` cannot have this atomic");
                ensure!(*space != Space::Local, "`{name}` is a thread's own, so it has no atomics");
                gives(exprs.ty(*value))?;
            }
            Op::Shuffle { value, lane, width, .. } => {
                let widest = if self.stage == Stage::Tile { 32 } else { 64 };
                ensure!(width.is_power_of_two() && *width <= widest, "a shuffle cannot be {width} wide");
                self.expect(*lane, DType::I32, "a lane")?;
                gives(exprs.ty(*value))?;
            }
            Op::For { count, .. } => gives(self.index(*count, "a loop's count")?)?,
            Op::If { condition, .. } => self.expect(*condition, DType::Bool, "a condition")?,
            Op::Parallel { vars, extents, layout: placed, .. } => {
                ensure!(vars.len() == extents.len(), "a parallel loop's indices do not match its extents");
                ensure!(vars.len() <= MAX_RANK, "a parallel loop has more than {MAX_RANK} indices");
                extents.iter().try_for_each(|&extent| self.expect(extent, DType::I32, "an extent"))?;
                gives(DType::I32.into())?;
                if let Some(placed) = placed {
                    layout(placed)?;
                    ensure!(placed.shape.len() == vars.len(), "a parallel loop's layout has another rank");
                }
            }
            Op::Tile { primitive, .. } => {
                op.regions().try_for_each(|region| self.region(region))?;
                self.primitive(primitive)?;
            }
            Op::Invoke(invocation) => self.invocation(invocation, &results)?,
            Op::Sync(step) => self.synchronization(step)?,
            Op::Async { work: Asynchronous::Load { barriers, index }, .. } => {
                self.barriers(*barriers)?;
                self.expect(*index, DType::I32, "a barrier's index")?
            }
            Op::Role { .. } | Op::Async { .. } => {}
            Op::Call(call) => {
                call.reads.iter().chain(&call.writes).try_for_each(|&id| self.buffer(id).map(drop))?
            }
            Op::WaveRole { threads, .. } => ensure!(threads.start < threads.end, "a role has no threads"),
            Op::FillStage { token, .. } | Op::Signal { token, .. } => self.token(token)?,
            Op::MmaWait { fragments, .. } => {
                fragments.iter().try_for_each(|&buffer| self.buffer(buffer).map(drop))?
            }
            Op::Loop { .. }
            | Op::Break
            | Op::Continue
            | Op::Barrier { .. }
            | Op::Scope { .. }
            | Op::NoBarrier { .. } => {}
            Op::AsyncCopy { .. } | Op::AsyncWait { .. } => {}
        }
        Ok(())
    }

    fn token(&mut self, token: &Token) -> Checked {
        let ring = self.buffer(token.ring)?;
        ensure!((ring.space, ring.dtype) == (Space::Shared, DType::U64), "`{}` is not a ring", ring.name);
        self.expect(token.stage, DType::I32, "a stage")?;
        self.expect(token.parity, DType::I32, "a parity")
    }

    fn access(&mut self, access: &Access, value: Type) -> Checked<&'a Buffer> {
        let buffer = self.buffer(access.buffer)?;
        let Buffer { name, dtype, space, .. } = buffer;
        ensure!(value.dtype == *dtype, "`{name}` holds {dtype}, and is accessed as {value}");
        let indices = access.indices.iter().map(|&index| self.index(index, "an index"));
        let indices = indices.collect::<Checked<Vec<Type>>>()?;
        let is_flat = match space {
            Space::Global => indices.len() == 2 && indices[0].dtype == DType::I64,
            Space::Shared | Space::Local => indices == [DType::I32.into()],
            Space::Fragment => false,
        };
        let is_full = indices.len() == buffer.shape.len();
        let fits = match self.stage {
            Stage::Tile => is_full,
            Stage::Mixed => is_full || is_flat,
            Stage::Thread => is_flat,
        };
        ensure!(
            fits,
            "{space:?} buffer `{name}` cannot be indexed by {} at this stage",
            crate::bind::tuple(indices)
        );
        access.mask.iter().try_for_each(|&mask| self.expect(mask, DType::Bool, "a mask"))?;
        Ok(buffer)
    }

    fn region(&mut self, region: &Region) -> Checked {
        let Buffer { name, shape, .. } = self.buffer(region.buffer)?;
        let has_rank = region.start.len() == shape.len() && region.extents.len() == shape.len();
        ensure!(has_rank, "a region of `{name}` does not have its {} dimensions", shape.len());
        region.start.iter().try_for_each(|&start| self.index(start, "a region's start").map(drop))?;
        tile(&region.extents)
    }

    /// Checks that a region is shared or a fragment.
    fn on_chip(&self, region: &Region) -> Checked {
        let Buffer { name, space, .. } = &self.kernel.buffers[region.buffer];
        ensure!(matches!(space, Space::Shared | Space::Fragment), "`{name}` must be shared or a fragment");
        Ok(())
    }

    fn primitive(&mut self, primitive: &Primitive) -> Checked {
        let shape = |region: &Region| squeezed(region.extents.iter().copied());
        if let Primitive::Reduce(crate::Reduce { combine, .. }) | Primitive::Scan { combine, .. } = primitive
        {
            ensure!(
                matches!(combine, Combine::Sum | Combine::Max | Combine::Min),
                "only an atomic combines by {combine:?}"
            );
        }
        match primitive {
            Primitive::Copy { from, to } => {
                ensure!(shape(from) == shape(to), "a copy goes from {:?} to {:?}", from.extents, to.extents);
            }
            Primitive::Fill { to, value } => {
                self.expect(*value, self.buffer(to.buffer)?.dtype, "a fill's value")?
            }
            Primitive::Gemm(gemm) => self.gemm(gemm)?,
            Primitive::Reduce(reduce) => {
                let (from, to, dim) = (&reduce.from, &reduce.to, reduce.dim);
                self.on_chip(from).and(self.on_chip(to))?;
                let kept =
                    from.extents.iter().enumerate().filter(|(n, _)| *n != dim).map(|(_, &extent)| extent);
                let fits = dim < from.extents.len() && squeezed(kept) == shape(to);
                ensure!(fits, "reducing {:?} along {dim} does not give {:?}", from.extents, to.extents);
            }
            Primitive::Scan { tile, dim, .. } => {
                self.on_chip(tile)?;
                ensure!(*dim < tile.extents.len(), "a scan's tile has no dimension {dim}");
            }
        }
        Ok(())
    }

    fn gemm(&self, gemm: &Gemm) -> Checked {
        let matrix = |region: &Region, transposed: bool| {
            self.on_chip(region)?;
            match *region.extents {
                [ref outer @ .., rows, columns] if outer.iter().all(|&extent| extent == 1) => {
                    Ok(if transposed { (columns, rows) } else { (rows, columns) })
                }
                _ => Err(format!("a region of {:?} is not a matrix", region.extents)),
            }
        };
        let (a, b) = (matrix(&gemm.a, gemm.transpose_a)?, matrix(&gemm.b, gemm.transpose_b)?);
        let c = matrix(&gemm.c, false)?;
        ensure!(a.1 == b.0 && (a.0, b.1) == c, "matrices of {a:?} and {b:?} do not multiply to {c:?}");
        ensure!(matches!(gemm.scales.len(), 0 | 2), "a GEMM has scales for both operands, or for neither");
        for ((scales, operand), rows) in gemm.scales.iter().zip([&gemm.a, &gemm.b]).zip([c.0, c.1]) {
            let (found, blocks) = matrix(scales, false)?;
            let fits = found == rows && blocks.checked_mul(Gemm::SCALE_BLOCK) == Some(a.1);
            ensure!(fits, "{found} by {blocks} scales do not fit a matrix of {rows} by {}", a.1);
            let [scales, operand] = [scales, operand].map(|region| self.kernel.buffers[region.buffer].dtype);
            let is_small = operand.is_float() && operand.bits() <= 8;
            ensure!(scales == DType::U8 && is_small, "{scales} cannot scale {operand}");
        }
        let [a, b, c] = [&gemm.a, &gemm.b, &gemm.c].map(|region| &self.kernel.buffers[region.buffer]);
        ensure!(c.space == Space::Fragment, "the accumulator `{}` must be a fragment", c.name);
        let sums = c.dtype.is_float() || (c.dtype.is_int() && !a.dtype.is_float() && !b.dtype.is_float());
        ensure!(sums, "products of {} and {} cannot be summed in {}", a.dtype, b.dtype, c.dtype);
        Ok(())
    }
}
