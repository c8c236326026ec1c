//! Blocks: kernels, loops and conditions. Each `begin_` opens one, and [`Builder::end`] closes the innermost.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;

use super::races::Nest;
use super::{Builder, Launching, MAX_NESTING, MAX_THREADS, Open, Result, Scope, Value};
use crate::visit::{self, Effect};
use crate::{
    Access, Binary, Block, BufferId, DType, Expr, ExprId, Op, Schedule, Space, Span, Stmt, Unary, Var,
};

/// The most iterations of a `Parallel` whose extents are constants.
const MAX_PARALLEL_ITERATIONS: i128 = 1 << 26;

impl Builder {
    pub(super) fn begin(&mut self, op: Option<Op>) -> Result<()> {
        if self.open.len() > MAX_NESTING {
            return Err(self.error(format!("loops and conditions are nested more than {MAX_NESTING} deep")));
        }
        let scope = Scope(self.tick());
        self.open.push(Open {
            op,
            span: self.span,
            scope,
            body: Block::new(),
            realized: Vec::new(),
            second: false,
            first_buffer: self.buffers.len(),
            first_statement: self.kernel.statements,
            parted: 0,
        });
        Ok(())
    }

    /// Begins a kernel, and gives the workgroup's index along each dimension of the grid.
    pub fn begin_kernel(&mut self, name: &str, grid: &[Value], threads: &[u32]) -> Result<Vec<Value>> {
        if self.in_kernel() {
            return Err(self
                .error("a kernel cannot be inside another")
                .label(self.open[0].span, "this one is still open"));
        }
        if grid.len() > 3 || !(1..=3).contains(&threads.len()) {
            return Err(self.error("a grid and a workgroup each have at most 3 dimensions"));
        }
        let count = threads.iter().map(|&count| u128::from(count)).product::<u128>();
        if !(1..=MAX_THREADS.into()).contains(&count) {
            return Err(
                self.error(format!("a workgroup has from 1 to {MAX_THREADS} threads, and this has {count}"))
            );
        }
        let (mut grid, mut plain_grid) = (self.host_extents(grid, "a grid's extent")?, Vec::new());
        for count in &mut grid {
            self.host_size(*count, "the grid")?;
            if self.exprs.as_int(*count).is_some_and(|count| count > i32::MAX.into()) {
                return Err(self.error("a grid has fewer than 2^31 workgroups along each dimension"));
            }
            plain_grid.push(self.exprs.cast(*count, DType::I32));
            *count = self.grid_extent(*count);
        }
        let indices = (0..grid.len() as u8)
            .map(|axis| Value::count(self.exprs.intern(Expr::Workgroup(axis), DType::I32)));
        let indices = indices.collect();
        let (name, threads) = (name.to_owned(), threads.to_vec());
        self.kernel = Launching { name, grid, plain_grid, threads, ..Launching::default() };
        self.begin(None).map(|()| indices)
    }

    /// Says that the open kernel was written for TileLang.
    pub fn written_for_tilelang(&mut self) {
        self.kernel.is_for_tilelang = true;
    }

    /// Asks that this many workgroups of the open kernel fit on a compute unit.
    pub fn residency(&mut self, workgroups: u32) -> Result<()> {
        self.need_kernel("a hint for occupancy")?;
        if workgroups == 0 {
            return Err(self.error("a compute unit must hold at least one workgroup"));
        }
        self.kernel.residency = Some(workgroups);
        Ok(())
    }

    pub(super) fn thread_count(&self) -> u32 {
        self.kernel.threads.iter().product()
    }

    /// The workgroup's threads along a dimension.
    pub fn thread_extent(&self, dim: usize) -> Result<u32> {
        self.need_kernel("a question about threads")?;
        if dim > 2 {
            return Err(self.error(format!("a workgroup has dimensions 0, 1 and 2, and no {dim}")));
        }
        Ok(self.kernel.threads.get(dim).copied().unwrap_or(1))
    }

    /// The thread's index along a dimension of its workgroup. Dimension 0 is the fastest.
    pub fn thread(&mut self, dim: usize) -> Result<Value> {
        let extent = self.thread_extent(dim)?;
        let below: u32 = self.kernel.threads.iter().take(dim).product();
        let thread = self.flat_thread().and_then(|thread| self.expr(thread))?;
        let index = self.exprs.binary_int(Binary::Div, thread, below);
        let outermost = below * extent == self.thread_count() && extent > 1;
        Ok(Value::count(if outermost { index } else { self.exprs.binary_int(Binary::Mod, index, extent) }))
    }

    /// The thread's index in its whole workgroup.
    pub fn flat_thread(&mut self) -> Result<Value> {
        self.need_kernel("a question about threads")?;
        self.kernel.knows_threads = true;
        Ok(Value::count(self.exprs.thread()))
    }

    /// The workgroup's index along a dimension of the grid, and how many there are along it.
    pub fn workgroup(&mut self, dim: usize) -> Result<(Value, Value)> {
        self.need_kernel("a question about the grid")?;
        Ok(match self.kernel.grid.get(dim) {
            Some(&count) => {
                (Value::count(self.exprs.intern(Expr::Workgroup(dim as u8), DType::I32)), Value::count(count))
            }
            None => (0.into(), 1.into()),
        })
    }

    pub(super) fn define_index(&mut self, name: &str, count: ExprId) -> (Var, ExprId) {
        let (var, index) = self.define(name, self.exprs.dtype(count));
        let last = (self.range(count).1 - 1).max(0);
        self.var_ranges.insert(var, (0, last));
        self.var_counts.insert(var, count);
        (var, index)
    }

    /// Begins a loop over Python's `range(start, stop, step)`, and gives its index.
    pub fn begin_for(
        &mut self,
        name: &str,
        [start, stop, step]: [Value; 3],
        schedule: Schedule,
    ) -> Result<Value> {
        self.need_kernel("a run-time loop")?;
        let is_count = start.is_count() && step.is_count();
        let (start, stop) = (self.limit(start, "a loop's start")?, self.limit(stop, "a loop's end")?);
        let step = self.limit(step, "a loop's step")?;
        if self.exprs.as_int(step) == Some(0) {
            return Err(self.error("a loop's step cannot be zero"));
        }
        let length = self.difference(stop, start);
        let count = self.ceildiv(Value::of(length), Value::of(step))?;
        let count = self.expr(count)?;
        self.begin(None)?;
        let (var, index) = self.define_index(name, count);
        self.set_op(Op::For { var, count, schedule, body: Block::new() });
        let offset = self.index_op(Binary::Mul, index, step);
        let index = self.index_op(Binary::Add, start, offset);
        self.value(index).map(|value| if is_count { Value::count(index) } else { value })
    }

    fn set_op(&mut self, op: Op) {
        self.open.last_mut().expect("a block has just begun").op = Some(op);
    }

    /// Begins a loop of independent iterations, and gives an index for each named extent.
    pub fn begin_parallel(&mut self, dims: &[(&str, Value)]) -> Result<Vec<Value>> {
        self.need_kernel("`T.Parallel`")?;
        if dims.is_empty() || dims.len() > super::MAX_RANK {
            return Err(self.error(format!("`T.Parallel` takes from 1 to {} extents", super::MAX_RANK)));
        }
        let (mut extents, mut total) = (Vec::new(), 1i128);
        for &(_, extent) in dims {
            let extent = self.limit(extent, "an extent")?;
            if self.diverges(extent) && !self.in_parallel() {
                return Err(self
                    .error("the extents of `T.Parallel` must be the same in every thread")
                    .help("use `T.serial`"));
            }
            total = total.saturating_mul(self.exprs.as_int(extent).map_or(1, |extent| extent.max(1)));
            extents.push(self.exprs.cast(extent, DType::I32));
        }
        if total > MAX_PARALLEL_ITERATIONS {
            return Err(self
                .error(format!(
                    "one workgroup's `T.Parallel` has at most {MAX_PARALLEL_ITERATIONS} iterations"
                ))
                .help("spread the work over the grid"));
        }
        self.begin(None)?;
        let (vars, indices): (Vec<Var>, Vec<ExprId>) =
            dims.iter().zip(&extents).map(|(&(name, _), &extent)| self.define_index(name, extent)).unzip();
        self.set_op(Op::Parallel { vars, extents, layout: None, body: Block::new() });
        Ok(indices.into_iter().map(Value::count).collect())
    }

    /// Begins a loop that runs until a [`break_loop`](Self::break_loop).
    pub fn begin_loop(&mut self) -> Result<()> {
        self.need_kernel("a `while` on a run-time value")?;
        self.begin(Some(Op::Loop { body: Block::new() }))
    }

    /// Leaves the innermost loop.
    pub fn break_loop(&mut self) -> Result<()> {
        self.jump(Op::Break, "break")
    }

    /// Goes on with the innermost loop's next iteration.
    pub fn continue_loop(&mut self) -> Result<()> {
        self.jump(Op::Continue, "continue")
    }

    fn jump(&mut self, op: Op, word: &str) -> Result<()> {
        let mut around = self.open.iter().rev().filter_map(|open| open.op.as_ref());
        match around.find(|op| !matches!(op, Op::If { .. })) {
            Some(Op::For { .. } | Op::Loop { .. }) => {
                self.note_jump();
                self.note_parting();
                self.emit(op)
            }
            Some(Op::Scope { .. }) => Err(self.error(format!("`{word}` cannot leave an execution scope"))),
            Some(_) => Err(self
                .error(format!("`{word}` cannot be used in `T.Parallel`, whose iterations have no order"))
                .help("put the rest of the body under an `if`")),
            None => Err(self.error(format!("`{word}` is outside a loop"))),
        }
    }

    /// Begins the statements that run if `condition` is true.
    pub fn begin_if(&mut self, condition: Value) -> Result<()> {
        self.need_kernel("a condition on a run-time value")?;
        let condition = self.expr_as(condition, DType::Bool)?;
        self.begin(Some(Op::If { condition, then: Block::new(), otherwise: Block::new() }))
    }

    /// Begins a choice between two values, of which only the chosen is computed: make the first, call
    /// [`otherwise`](Self::otherwise), make the second, and call [`end_choice`](Self::end_choice).
    pub fn begin_choice(&mut self, condition: Value) -> Result<()> {
        let scope = self.scope();
        self.begin_if(condition)?;
        // The sides' loads may be lifted into the block around them, so they share its scope.
        self.open.last_mut().expect("a block has just begun").scope = scope;
        Ok(())
    }

    /// Goes on to the second side of the innermost condition or choice.
    pub fn otherwise(&mut self) -> Result<()> {
        let (fresh, around) = (Scope(self.tick()), self.open.iter().rev().nth(1).map(|open| open.scope));
        let first = self.open.last_mut().filter(|open| !open.second).map(Open::take_body);
        let (Some(Open { op: Some(Op::If { then, .. }), second, scope, .. }), Some(first)) =
            (self.open.last_mut(), first)
        else {
            return Err(self.error("`else` has no `if`"));
        };
        (*then, *second) = (first, true);
        if Some(*scope) != around {
            *scope = fresh;
        }
        Ok(())
    }

    fn close(&mut self) -> Option<Open> {
        let mut open = self.open.pop()?;
        open.body = open.take_body();
        Some(open)
    }

    /// Ends a choice, and gives the chosen value, promoted.
    pub fn end_choice(&mut self, first: Value, second: Value) -> Result<Value> {
        let Some(Open { op: Some(Op::If { condition, then, .. }), body, second: true, span, .. }) =
            self.close()
        else {
            return Err(self.error("no choice is ready to end"));
        };
        let mut sides = [then, body];
        if sides.iter().flatten().all(|stmt| matches!(stmt.op, Op::Load { .. })) {
            let conditions = [condition, self.exprs.unary(Unary::Not, condition)];
            for (side, condition) in sides.into_iter().zip(conditions) {
                for mut stmt in side {
                    self.guard_lifted(&mut stmt.op, condition);
                    self.emit_at(stmt.op, stmt.span)?;
                }
            }
            return self.select(Value::of(condition), first, second);
        }
        let (kind, mark) = (self.kind(&[first, second], None)?, self.mark());
        let kind = kind.under(self.grain_of(condition));
        let chosen = self.carrier("chosen", kind, 0.into(), &mark)?;
        for (side, value) in sides.iter_mut().zip([first, second]) {
            side.extend(self.stores(chosen, value)?);
        }
        let [then, otherwise] = sides;
        self.emit_at(Op::If { condition, then, otherwise }, span)?;
        Ok(self.get(chosen))
    }

    /// Masks a load that is lifted out of its condition, unless it is harmless anywhere: it reads a tensor, or
    /// an element in registers that is there and has been written.
    fn guard_lifted(&mut self, load: &mut Op, condition: ExprId) {
        let Op::Load { result, from } = load else { return };
        let (space, shape) = (self.buffers[from.buffer].space, self.buffers[from.buffer].shape.clone());
        let inside = from.indices.iter().zip(shape).all(|(&index, extent)| self.always_inside(index, extent));
        let harmless = space != Space::Shared && inside && self.kernel.filled.contains(&from.buffer);
        if self.globals.contains_key(&from.buffer) {
            let known = self.kernel.lifted.entry(*result).or_insert(condition);
            *known = self.exprs.binary(Binary::And, condition, *known);
        } else if !harmless {
            self.restrict(from, condition);
        }
    }

    pub(super) fn restrict(&mut self, access: &mut Access, condition: ExprId) {
        access.mask =
            Some(access.mask.map_or(condition, |mask| self.exprs.binary(Binary::And, condition, mask)));
    }

    /// The tiles that a statement writes whole.
    pub(super) fn fills(&self, op: &Op) -> Vec<BufferId> {
        let shape = |buffer| &self.buffers[buffer].shape;
        match op {
            Op::Tile { .. } => {
                let to = op.regions().last().expect("a primitive has a destination");
                let extents = to.extents.iter().map(|&extent| Some(extent.into()));
                let whole = shape(to.buffer).iter().map(|&extent| self.exprs.as_int(extent)).eq(extents);
                whole.then_some(to.buffer).into_iter().collect()
            }
            Op::Store { to, .. }
                if shape(to.buffer).iter().all(|&extent| self.exprs.as_int(extent) == Some(1)) =>
            {
                vec![to.buffer]
            }
            Op::Parallel { vars, extents, body, .. } => {
                let is_own = |to: &Access| {
                    to.indices
                        .iter()
                        .map(|&index| self.exprs[index].clone())
                        .eq(vars.iter().copied().map(Expr::Var))
                };
                let stores = body
                    .iter()
                    .filter_map(|stmt| if let Op::Store { to, .. } = &stmt.op { Some(to) } else { None });
                stores.filter(|to| shape(to.buffer) == extents && is_own(to)).map(|to| to.buffer).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Checks a kernel's body and launches it.
    pub(super) fn end_kernel(&mut self, body: Block, span: Span, scope: Scope) -> Result<()> {
        let mut body = self.settle_narrowed(body)?;
        self.drop_idle_carriers(&mut body, 0);
        self.coalesce(&mut body)?;
        self.join_barriers(&mut body)?;
        self.settle_roles(&mut body)?;
        self.order_handovers(&mut body)?;
        self.start_barriers(&mut body)?;
        // A lifted load must not meet a write that the script kept it from.
        let written: FxHashSet<BufferId> = visit::effects(&body)
            .into_iter()
            .filter(|&(_, effect)| effect != Effect::Read)
            .map(|(buffer, _)| buffer)
            .collect();
        visit::walk_mut(&mut body, &mut |stmt| {
            if let Op::Load { result, from } = &mut stmt.op
                && let Some(&condition) =
                    self.kernel.lifted.get(result).filter(|_| written.contains(&from.buffer))
            {
                self.restrict(from, condition);
            }
        });
        self.require_small_sizes(&body);
        self.check_partials(&body)?;
        self.check_written(&body, &mut FxHashSet::default(), true)?;
        self.settle_pools(scope, &body)?;
        let report = self.prepare_log()?;
        for body in self.cut_at_grid_barriers(body)? {
            self.check_aliases(&body)?;
            self.launch(body, span)?;
        }
        report.map_or(Ok(()), |report| self.step(report))
    }

    /// Ends the innermost block. If that is a kernel, the function launches it here.
    pub fn end(&mut self) -> Result<()> {
        let Some(Open { op, span, scope, body, second, first_buffer, first_statement, .. }) = self.close()
        else {
            return Err(self.error("no block is open"));
        };
        let Some(mut op) = op else {
            self.end_kernel(body, span, scope)?;
            self.kernel = Launching::default();
            return Ok(());
        };
        *op.blocks_mut().nth(second.into()).expect("the statement has this block") = body;
        if let Op::For { count, schedule: Schedule::Unrolled, .. } = op
            && let Some(iterations @ 1..) = self.exprs.as_int(count)
        {
            let written_out =
                (self.kernel.statements - first_statement).max(1).saturating_mul(iterations as usize);
            self.kernel.statements = first_statement.saturating_add(written_out);
        }
        match op {
            Op::If { condition, then, otherwise } if self.range(condition) != (0, 1) => {
                let taken = if self.range(condition).0 == 1 { then } else { otherwise };
                self.open.last_mut().expect("a condition is inside a kernel").body.extend(taken);
                Ok(())
            }
            Op::If { condition, then, otherwise } if !self.in_parallel() && self.diverges(condition) => {
                self.diverge(condition, [then, otherwise], span, first_buffer)
            }
            Op::Scope { threads, body } if threads == self.scope_threads() => {
                self.open.last_mut().expect("a scope is inside a kernel").body.extend(body);
                Ok(())
            }
            Op::For { count, ref body, .. } => {
                self.check_loop(Some(count), body, span).and_then(|()| self.emit_at(op, span))
            }
            Op::Loop { ref body } => self.check_loop(None, body, span).and_then(|()| self.emit_at(op, span)),
            Op::Parallel { ref extents, .. } if extents.iter().any(|&extent| self.range(extent).1 <= 0) => {
                Ok(())
            }
            Op::Parallel { vars, extents, mut body, .. } if self.in_parallel() => {
                for (var, count) in vars.into_iter().zip(extents).rev() {
                    self.kernel.nested.insert(var);
                    body = vec![Stmt { op: Op::For { var, count, schedule: Schedule::Serial, body }, span }];
                }
                self.emit_at(body.remove(0).op, span)
            }
            Op::Parallel { mut vars, mut extents, mut body, layout } => {
                self.drop_idle_carriers(&mut body, first_buffer);
                while let Some((var, count)) = self.unnest(&mut body, vars[0]) {
                    vars.push(var);
                    extents.push(count);
                }
                let mut nest = Nest { vars, extents, body };
                self.check_tile_ends(&nest)?;
                self.settle_races(&mut nest, span)?;
                let Nest { vars, extents, body } = nest;
                self.emit_at(Op::Parallel { vars, extents, layout, body }, span)
            }
            op => self.emit_at(op, span),
        }
    }

    /// Takes the loop off a `Parallel` that was written inside another, where it can join the outer one:
    /// its extent is fixed, and nothing comes before it but loads of what it does not write.
    fn unnest(&mut self, outer: &mut Block, first: Var) -> Option<(Var, ExprId)> {
        let (Stmt { op: Op::For { var, count, body, .. }, .. }, before) = outer.split_last_mut()? else {
            return None;
        };
        let fixed = self.facts(*count).scope < self.var_scopes[first.index()];
        let written = visit::effects(body);
        let repeatable = |stmt: &Stmt| match &stmt.op {
            Op::Load { from, .. } => {
                let tile = self.tile_of(from.buffer);
                written.iter().all(|&(buffer, effect)| self.tile_of(buffer) != tile || effect == Effect::Read)
            }
            _ => false,
        };
        if !(self.kernel.nested.contains(var) && fixed && before.iter().all(repeatable)) {
            return None;
        }
        let (dim, body) = ((*var, *count), std::mem::take(body));
        outer.pop();
        outer.extend(body);
        Some(dim)
    }
}
