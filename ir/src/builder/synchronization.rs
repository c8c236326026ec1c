//! Synchronisation by hand: `mbarrier`s, named barriers, and copies and GEMMs that the script waits for itself.

use num_integer::gcd;

use super::{Array, Builder, Place, Result, Value};
use crate::synchronization::{MAX_ARRIVALS, NAMED_BARRIERS, WARP};
use crate::{
    Asynchronous, Binary, Block, Buffer, BufferId, Combine, DType, Diagnostic, ExprId, Op, Space, Stmt,
    SyncKind,
};
use crate::{Synchronization, visit};

/// The most elements of a copy by one thread.
const MAX_RUN: u32 = 256;

/// A buffer of `mbarrier`s.
pub(super) struct Barriers {
    buffer: BufferId,
    /// What each waits for.
    arrivals: Vec<u32>,
    /// How many grid barriers came before it.
    launch: usize,
}

/// How a copy by TMA is started.
#[derive(Clone, Debug, Default)]
pub struct TensorCopy {
    /// For a copy to shared memory, the `mbarrier` whose phase waits for it.
    pub barrier: Option<Place>,
    /// If each group of this many threads makes its own copy.
    pub group: Option<u32>,
    /// Whether one thread then arrives at the barrier.
    pub arrives: bool,
}

impl Builder {
    /// Makes an `mbarrier` for each count of arrivals. They are ready from the start of the kernel.
    pub fn barriers(&mut self, arrivals: &[u32]) -> Result<Array> {
        self.need_workgroup("an `mbarrier`")?;
        if self.in_scope() {
            return Err(self
                .error("an `mbarrier` belongs to the workgroup")
                .help("allocate it outside the scope"));
        }
        if arrivals.is_empty() || arrivals.iter().any(|count| !(1..=MAX_ARRIVALS).contains(count)) {
            return Err(self.error(format!(
                "each barrier's `arrive_count` must be at least 1, and at most {MAX_ARRIVALS}"
            )));
        }
        self.add_barriers("", arrivals)
    }

    pub(super) fn add_barriers(&mut self, name: &str, arrivals: &[u32]) -> Result<Array> {
        let shape = self.tile_shape(&[(arrivals.len() as u32).into()])?;
        let array = self.add_buffer(Buffer::new(name, self.span, Space::Shared, DType::U64, shape))?;
        let (buffer, launch) = (self.data(array).buffer, self.kernel.grid_barriers.len());
        self.kernel.barriers.push(Barriers { buffer, arrivals: arrivals.to_vec(), launch });
        self.kernel.has_roles = true;
        Ok(array)
    }

    /// The buffer and the index of an `mbarrier`. A whole buffer stands for its first.
    fn barrier_at(&mut self, place: &Place) -> Result<(BufferId, ExprId)> {
        let (buffer, name) = (self.data(place.array).buffer, self.name(place.array));
        if !self.kernel.barriers.iter().any(|known| known.buffer == buffer) || !self.is_plain(place.array) {
            return Err(self
                .error(format!("`{name}` is not a barrier"))
                .help("make one with `T.alloc_barrier`"));
        }
        let indices = match place.element() {
            Some(indices) => indices,
            None if place.indices.is_empty() => vec![0.into()],
            None => return Err(self.error(format!("this takes one barrier of `{name}`, and not a slice"))),
        };
        let index = self.positions(place.array, &indices)?[0];
        Ok((buffer, self.exprs.cast(index, DType::I32)))
    }

    /// Takes a step, on an `mbarrier` if it is of that kind, with its other operands.
    pub fn synchronize(&mut self, kind: SyncKind, barrier: Option<&Place>, given: &[Value]) -> Result<()> {
        self.need_kernel("synchronisation")?;
        if self.in_parallel() {
            return Err(self
                .error("threads synchronise outside `T.Parallel`, whose iterations any of them may run")
                .help("move this after the loop"));
        }
        if kind.blocks() && self.in_scope() {
            return Err(self
                .error("a wait for other threads cannot be inside a scope")
                .help("wait before or after it"));
        }
        let barrier = barrier.map(|place| self.barrier_at(place)).transpose()?;
        let mut operands = Vec::from_iter(barrier.map(|(_, index)| index));
        for &value in given {
            let operand = self.expr_as(value, DType::I32)?;
            if let Some(Some(range)) = kind.operands().get(operands.len())
                && !self
                    .exprs
                    .as_int(operand)
                    .is_some_and(|n| (range.start.into()..range.end.into()).contains(&n))
            {
                return Err(self.error(format!(
                    "this takes a constant from {} to {}",
                    range.start,
                    range.end - 1
                )));
            }
            operands.push(operand);
        }
        self.check_operands(kind, &operands)?;
        self.kernel.has_roles |= kind.orders_threads();
        let barriers = barrier.map(|(buffer, _)| buffer);
        self.emit(Op::Sync(Synchronization { kind, barriers, operands, guards: Vec::new() }))
    }

    fn check_operands(&mut self, kind: SyncKind, operands: &[ExprId]) -> Result<()> {
        let number = |builder: &Builder, place: usize| builder.exprs.as_int(operands[place]);
        let threads = self.thread_count().next_multiple_of(WARP);
        let fault = match kind {
            SyncKind::NamedWait | SyncKind::NamedArrive => {
                let is_count =
                    |count: i128| (1..=threads.into()).contains(&count) && count % i128::from(WARP) == 0;
                if number(self, 0).is_some_and(|id| !(0..NAMED_BARRIERS.into()).contains(&id)) {
                    format!("named barriers are numbered from 0 to {}", NAMED_BARRIERS - 1)
                } else if number(self, 1).is_some_and(|count| !is_count(count))
                    || threads != self.thread_count()
                {
                    format!(
                        "a named barrier counts whole warps of {WARP}, of this kernel's {} threads",
                        self.thread_count()
                    )
                } else {
                    return Ok(());
                }
            }
            SyncKind::Expect if number(self, 1).is_some_and(|n| !(0..=MAX_ARRIVALS.into()).contains(&n)) => {
                format!("a barrier expects from 0 to {MAX_ARRIVALS} bytes")
            }
            SyncKind::SetRegisters if number(self, 0).is_some_and(|count| count % 8 != 0) => {
                "a count of registers is a multiple of 8".to_owned()
            }
            _ => return Ok(()),
        };
        Err(self.error(fault))
    }

    /// Waits at a named barrier for `count` threads, or for all of the workgroup's.
    pub fn named_barrier(&mut self, id: Value, count: Option<Value>) -> Result<()> {
        self.need_workgroup("a barrier")?;
        let count = self.expr_as(count.unwrap_or(self.thread_count().into()), DType::I32)?;
        let here =
            self.threads_here().map(|threads| threads.iter().filter(|&&is_here| is_here).count() as i128);
        // Threads that only wait for each other need no name for it.
        let is_among_themselves = match here.zip(self.exprs.as_int(count)) {
            Some((here, count)) => here == count || here < count && count == i128::from(WARP),
            None => !self.kernel.has_roles && self.exprs.as_int(count).is_some(),
        };
        let named = self.expr_as(id, DType::I32)?;
        if is_among_themselves && !self.diverges(named) || self.in_scope() {
            return self.barrier(true);
        }
        self.synchronize(SyncKind::NamedWait, None, &[id, Value::of(count)])
    }

    /// Whether this is the first thread of its group of `threads`, counted in whole warps, or with 0 of the workgroup.
    pub fn elect(&mut self, threads: u32) -> Result<Value> {
        let mut thread = self.flat_thread()?;
        if (1..self.thread_count()).contains(&threads) {
            thread = self.binary(Binary::Mod, thread, threads.next_multiple_of(WARP).into())?;
        }
        self.binary(Binary::Eq, thread, 0.into())
    }

    /// Whether the thread is in one of these warpgroups of 128. A branch on that is a role.
    pub fn in_warpgroups(&mut self, warpgroups: &[u32]) -> Result<Value> {
        let (thread, mut inside) = (self.flat_thread()?, self.exprs.bool(false));
        let thread = self.expr(thread)?;
        let own = self.exprs.binary_int(Binary::Div, thread, 4 * WARP);
        if warpgroups.is_empty() {
            return Err(self.error("a role needs at least one warpgroup"));
        }
        for &warpgroup in warpgroups {
            let is_own = self.exprs.binary_int(Binary::Eq, own, warpgroup.min(WARP));
            inside = self.exprs.binary(Binary::Or, inside, is_own);
        }
        self.kernel.has_roles = true;
        self.value(inside)
    }

    /// Makes the threads meet, and gives in how many of them a condition holds.
    pub fn count_threads(&mut self, holds: Value) -> Result<Value> {
        self.need_workgroup("a vote of all threads")?;
        let holds = self.cast(holds, DType::Bool)?;
        let votes = self.allocate("votes", Space::Shared, DType::I32, &[1.into()])?;
        self.fill(&votes.into(), 0.into())?;
        self.begin_if(holds)?;
        self.atomic(Combine::Sum, votes, &[0.into()], 1.into(), false)?;
        self.end()?;
        self.barrier(false)?;
        self.load(votes, &[0.into()])
    }

    /// Begins work that finishes later.
    pub fn begin_async(&mut self, work: Asynchronous) -> Result<()> {
        self.need_workgroup("asynchronous work")?;
        self.begin(Some(Op::Async { work, body: Block::new() }))
    }

    fn asynchronously(
        &mut self,
        work: Asynchronous,
        make: impl FnOnce(&mut Builder) -> Result<()>,
    ) -> Result<()> {
        // An iteration's copy is simply done at once.
        if self.in_parallel() {
            return make(self);
        }
        self.begin_async(work)?;
        make(self)?;
        self.end()
    }

    fn need_spaces(&self, what: &str, [from, to]: [&Place; 2], wanted: [Space; 2]) -> Result<()> {
        if [self.space(from.array), self.space(to.array)] == wanted {
            return Ok(());
        }
        let (from, to) = (self.name(from.array), self.name(to.array));
        Err(self.error(format!("{what}, and this is from `{from}` to `{to}`")).help("`T.copy` takes any two"))
    }

    /// Starts a copy between a tensor and a shared tile, by TMA where there is one.
    pub fn tensor_copy(&mut self, from: &Place, to: &Place, options: &TensorCopy) -> Result<()> {
        const WHAT: &str = "TMA copies between a tensor and a shared tile";
        self.need_workgroup("a copy by TMA")?;
        let loads = self.space(to.array) != Space::Global;
        let spaces = if loads { [Space::Global, Space::Shared] } else { [Space::Shared, Space::Global] };
        self.need_spaces(WHAT, [from, to], spaces)?;
        let barrier = match &options.barrier {
            None if loads => return Err(self.error("a copy by TMA to a shared tile needs a `barrier`")),
            barrier => barrier.as_ref().filter(|_| loads),
        };
        let role = self.role_here();
        let group = options.group.filter(|&threads| (threads as usize) < role.len());
        if let Some(threads) = group {
            self.begin_scope(threads)?;
        }
        let work = match barrier.map(|place| self.barrier_at(place)).transpose()? {
            Some((barriers, index)) => Asynchronous::Load { barriers, index },
            None => Asynchronous::Store,
        };
        self.asynchronously(work, |builder| builder.copy(from, to))?;
        if options.arrives && loads {
            let first = if self.in_scope() { 0 } else { role.start };
            let thread = self.thread_in_scope();
            let is_first = self.exprs.binary_int(Binary::Eq, thread, first);
            self.begin_if(Value::of(is_first))?;
            self.synchronize(SyncKind::Arrive, barrier, &[])?;
            self.end()?;
        }
        group.map_or(Ok(()), |_| self.end())
    }

    /// Starts a copy from a tensor to a shared tile, and closes the threads' groups of copies.
    pub fn async_copy(&mut self, from: &Place, to: &Place) -> Result<()> {
        self.asynchronously(Asynchronous::Copy, |builder| builder.copy(from, to))?;
        if self.in_parallel() { Ok(()) } else { self.synchronize(SyncKind::CommitCopies, None, &[]) }
    }

    /// Has each thread start a copy of `count` consecutive elements, from the first of each place on. Where `condition`
    /// is false, it writes zeros.
    pub fn async_run(&mut self, [from, to]: [&Place; 2], count: u32, condition: Option<Value>) -> Result<()> {
        self.need_spaces(
            "`cp.async` copies from a tensor to a shared tile",
            [from, to],
            [Space::Global, Space::Shared],
        )?;
        let [source, destination] = [from, to].map(|place| self.element_type(place.array));
        if source != destination || !(1..=MAX_RUN).contains(&count) {
            return Err(self.error(format!(
                "`cp.async` copies from 1 to {MAX_RUN} elements of one type, and these are {count} of {source} to {destination}"
            )));
        }
        let mask = condition.map(|condition| self.expr_as(condition, DType::Bool)).transpose()?;
        let (sources, destinations) = (self.run_of(from, count)?, self.run_of(to, count)?);
        self.asynchronously(Asynchronous::Copy, |builder| {
            let values = sources.into_iter().map(|indices| builder.read(from.array, indices, mask));
            let values = values.collect::<Result<Vec<_>>>()?;
            destinations
                .into_iter()
                .zip(values)
                .try_for_each(|(at, value)| builder.write(to.array, at, None, value))
        })
    }

    /// The element that is `offset` places after the first of a place, in row-major order.
    pub fn element_after(&mut self, place: &Place, offset: Value) -> Result<Place> {
        let (mut indices, offset) = (self.part(place)?.start, self.integer(offset, "an offset")?);
        if self.exprs.as_int(offset) != Some(0) {
            let shape = self.data(place.array).shape.clone();
            let dense = Vec::from_iter((1..=shape.len()).map(|dim| self.product(&shape[dim..])));
            if self.stride_exprs(place.array) != dense {
                let error = self.error("an offset into a tensor with strides is not supported");
                return Err(error.help("name the element by its indices"));
            }
            let first = self.flatten(&indices, &shape);
            let flat = self.index_op(Binary::Add, first, offset);
            indices = self.unflatten(flat, &shape);
        }
        Ok(Place::at(place.array, &Vec::from_iter(indices.into_iter().map(Value::of))))
    }

    /// The indices of consecutive elements. The run is aligned to its length, so it stays in a row that is a multiple of that.
    fn run_of(&mut self, place: &Place, count: u32) -> Result<Vec<Vec<ExprId>>> {
        let (start, shape) = (self.part(place)?.start, self.data(place.array).shape.clone());
        let row = shape.last().and_then(|&extent| self.exprs.as_int(extent));
        let stays = shape.len() == 1 || row.is_some_and(|row| gcd(row, count.into()) == count.into());
        let element = |step: u32| {
            let step = self.exprs.i32(step);
            if stays && let Some((&last, outer)) = start.split_last() {
                return [outer, &[self.index_op(Binary::Add, last, step)]].concat();
            }
            let first = self.flatten(&start, &shape);
            let flat = self.index_op(Binary::Add, first, step);
            self.unflatten(flat, &shape)
        };
        Ok((0..count).map(element).collect())
    }

    /// Puts the start of each `mbarrier` that a kernel's body uses before it.
    pub(super) fn start_barriers(&mut self, body: &mut Block) -> Result<()> {
        if self.kernel.barriers.is_empty() {
            return Ok(());
        }
        let (mut used, mut misuse) = (Vec::new(), None);
        visit::walk(body, &mut |stmt| {
            for (buffer, _) in stmt.op.effects() {
                let Some(known) = self.kernel.barriers.iter().find(|known| known.buffer == buffer) else {
                    continue;
                };
                let fault = match stmt.op {
                    _ if known.launch != self.kernel.grid_barriers.len() => {
                        "does not keep its phase across a grid barrier"
                    }
                    Op::Sync(_) | Op::Async { .. } => {
                        used.push(buffer);
                        continue;
                    }
                    _ => "is a barrier, which threads only arrive at and wait for",
                };
                misuse.get_or_insert(Diagnostic::new(
                    stmt.span,
                    format!("`{}` {fault}", self.buffers[buffer].name),
                ));
            }
        });
        misuse.map_or(Ok(()), Err)?;
        let mut then = Block::new();
        for Barriers { buffer, arrivals, .. } in
            self.kernel.barriers.iter().filter(|known| used.contains(&known.buffer))
        {
            for (index, &count) in (0..).zip(arrivals) {
                let operands = vec![self.exprs.i32(index), self.exprs.i32(count)];
                let step = Synchronization {
                    kind: SyncKind::Init,
                    barriers: Some(*buffer),
                    operands,
                    guards: Vec::new(),
                };
                then.push(Stmt { op: Op::Sync(step), span: self.buffers[*buffer].span });
            }
        }
        let Some(span) = then.first().map(|stmt| stmt.span) else { return Ok(()) };
        let thread = self.exprs.thread();
        let condition = self.exprs.binary_int(Binary::Eq, thread, 0);
        let ops = [Op::If { condition, then, otherwise: Block::new() }, Op::Barrier { global: false }];
        body.splice(..0, ops.map(|op| Stmt { op, span }));
        Ok(())
    }
}
