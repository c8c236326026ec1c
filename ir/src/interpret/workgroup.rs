//! Runs a kernel's statements for all the threads of a workgroup, in lockstep.
//!
//! A statement runs for a list of *active* threads, which a branch or a `break` narrows. A parallel loop deals
//! its iterations to the threads in turn, a round at a time.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cranelift_entity::{PrimaryMap, SecondaryMap};

use super::concurrent::{self, Barriers};
use super::memory::{Memory, Window};
use super::race::{Races, Use};
use super::sanitize::{Node, Slice};
use super::{Interpreter, scalar};
use crate::bind::{contiguous_strides, tuple};
use crate::intrinsic::{Invocation, Kind};
use crate::number::{decode_float, decode_int};
use crate::{
    BufferId, Combine, DType, Diagnostic, Expr, ExprId, Kernel, Op, Parameter, Space, Span, Stmt, Var,
};

/// The most workgroups in a grid.
const MAX_WORKGROUPS: i128 = 1 << 28;

/// An argument of a launch.
pub(super) enum Passed {
    Tensor(Window),
    Scalar(u64),
}

/// Why a kernel stops; the statement's span is added to it.
pub(super) type Fault<T = ()> = Result<T, String>;

/// A number in each active thread.
#[derive(Clone)]
pub(super) enum Value {
    Uniform(u64),
    /// Indexed by thread.
    Varying(Rc<[u64]>),
}

impl Value {
    pub fn at(&self, thread: usize) -> u64 {
        match self {
            Value::Uniform(bits) => *bits,
            Value::Varying(each) => each[thread],
        }
    }
}

pub(super) struct Workgroup<'a> {
    pub kernel: &'a Kernel,
    pub memories: &'a mut Vec<Memory>,
    pub windows: PrimaryMap<BufferId, Window>,
    pub threads: usize,
    /// How many threads work together here.
    pub together: usize,
    pub barriers: Barriers,
    /// For each tile of a pool, those that it overlaps.
    pub overlaps: SecondaryMap<BufferId, Vec<BufferId>>,
    index: [u64; 3],
    pub vars: SecondaryMap<Var, Value>,
    pub values: SecondaryMap<ExprId, Value>,
    pub unwritten: super::unwritten::Unwritten,
    /// For each expression that a statement reads, the nodes under it, operands first.
    orders: SecondaryMap<ExprId, Option<Rc<[ExprId]>>>,
    /// One for the grid if a slice is run, one for each scope that is open, and then one for a parallel loop.
    pub races: Vec<Races<'a>>,
    pub slice: Option<&'a Slice>,
    stop: Option<&'a AtomicBool>,
    steps: u64,
    step_limit: u64,
    first_nan: Option<&'a OnceCell<Diagnostic>>,
    pub span: Span,
}

/// Runs every workgroup of a kernel.
pub(super) fn launch(
    kernel: &Kernel,
    arguments: Vec<Passed>,
    memories: &mut Vec<Memory>,
    interpreter: &Interpreter,
) -> Result<(), Diagnostic> {
    let tensors = memories.len();
    let mut workgroup = Workgroup {
        kernel,
        memories,
        windows: PrimaryMap::new(),
        threads: kernel.threads as usize,
        together: kernel.threads as usize,
        barriers: Barriers::default(),
        overlaps: overlaps(kernel),
        index: [0; 3],
        vars: SecondaryMap::with_default(Value::Uniform(0)),
        values: SecondaryMap::with_default(Value::Uniform(0)),
        unwritten: Default::default(),
        orders: SecondaryMap::new(),
        races: Vec::new(),
        slice: interpreter.slice,
        stop: interpreter.stop,
        steps: 0,
        step_limit: interpreter.step_limit,
        first_nan: interpreter.first_nan,
        span: kernel.span,
    };
    let outcome = workgroup.bind(arguments).and_then(|()| workgroup.grid(tensors));
    workgroup.memories.truncate(tensors);
    outcome.map_err(|fault| workgroup.diagnostic(fault))
}

fn overlaps(kernel: &Kernel) -> SecondaryMap<BufferId, Vec<BufferId>> {
    let bytes = |(id, buffer): (BufferId, &crate::Buffer)| {
        let start = u64::from(buffer.address.filter(|_| buffer.space == Space::Shared)?);
        Some((id, start..start + buffer.shared_bytes(&kernel.exprs)))
    };
    let (placed, mut overlaps) =
        (kernel.buffers.iter().filter_map(bytes).collect::<Vec<_>>(), SecondaryMap::new());
    for (id, own) in &placed {
        let others = placed
            .iter()
            .filter(|(other, bytes)| other != id && bytes.start < own.end && own.start < bytes.end);
        overlaps[*id] = others.map(|&(other, _)| other).collect();
    }
    overlaps
}

impl<'a> Workgroup<'a> {
    fn diagnostic(&self, message: String) -> Diagnostic {
        let place = format!("in workgroup {} of `{}`", tuple(self.index), self.kernel.name);
        Diagnostic::new(self.span, message).label(self.span, place)
    }

    /// Notes an element's value if it is the call's first NaN. `verb` says how it and the element meet.
    pub fn watch(&self, verb: &str, buffer: BufferId, offset: usize, bits: u64) {
        let dtype = self.windows[buffer].dtype;
        if let Some(first) = self.first_nan
            && dtype.is_float()
            && decode_float(dtype, bits).is_nan()
        {
            first.get_or_init(|| {
                let data = &self.kernel.buffers[buffer];
                let is_variable = data.space == Space::Local && self.windows[buffer].shape == [1];
                let name =
                    if is_variable { format!("`{}`", data.name) } else { self.element(buffer, offset) };
                self.diagnostic(format!("the first NaN is {verb} {name}"))
            });
        }
    }

    fn bind(&mut self, arguments: Vec<Passed>) -> Fault {
        let kernel = self.kernel;
        let mut passed = SecondaryMap::new();
        for (parameter, argument) in kernel.parameters.iter().zip(arguments) {
            match (*parameter, argument) {
                (Parameter::Tensor(id), Passed::Tensor(window)) => passed[id] = Some(window),
                (Parameter::Scalar(var) | Parameter::Size(var), Passed::Scalar(bits)) => {
                    self.vars[var] = Value::Uniform(bits)
                }
                _ => unreachable!("the verifier matches launches with kernels"),
            }
        }
        if let Some(buffer) =
            kernel.buffers.values().find(|it| it.space == Space::Global && it.address.is_some())
            && self.slice.is_none()
        {
            self.span = buffer.span;
            return Err(
                "the interpreter's tensors have no addresses, so only a device can run this".to_owned()
            );
        }
        let mut tiles = self.memories.len()..;
        for (id, buffer) in &kernel.buffers {
            let mut sizes = |ids: &[ExprId]| -> Fault<Vec<u64>> {
                let negative = |_| format!("`{}` has a negative extent or stride", buffer.name);
                ids.iter()
                    .map(|&id| u64::try_from(self.uniform(id, &[0], "a size")?).map_err(negative))
                    .collect()
            };
            let shape = sizes(&buffer.shape)?;
            let strides = buffer.strides.as_deref().map_or_else(|| Ok(contiguous_strides(&shape)), sizes)?;
            let window = match passed[id].take() {
                Some(given) => {
                    let window = Window { shape, strides, ..given };
                    window.check(&buffer.name, self.memories)?;
                    window
                }
                None => Window {
                    // No slice uses a tensor at an address.
                    memory: if buffer.space == Space::Global {
                        0
                    } else {
                        tiles.next().expect("it is endless")
                    },
                    start: 0,
                    dtype: buffer.dtype,
                    shape,
                    strides,
                },
            };
            self.windows.push(window);
        }
        for &assumption in &kernel.assumptions {
            if self.uniform(assumption, &[0], "an assumption")? == 0 {
                return Err("the arguments break an assumption of this kernel".to_owned());
            }
        }
        Ok(())
    }

    fn grid(&mut self, tensors: usize) -> Fault {
        let kernel = self.kernel;
        let mut grid = [0; 3];
        for (extent, &id) in grid.iter_mut().zip(&kernel.grid) {
            *extent = self.uniform(id, &[0], "the grid")?.max(0);
        }
        let count = grid.iter().fold(1, |count: i128, &extent| count.saturating_mul(extent));
        if count > MAX_WORKGROUPS {
            return Err(format!(
                "the grid has {count} workgroups, and the interpreter's limit is {MAX_WORKGROUPS}"
            ));
        }
        let is_reversed = self.slice.is_some_and(|slice| slice.reversed == Some(kernel));
        let is_concurrent = concurrent::is_concurrent(&kernel.body);
        if self.slice.is_some() {
            self.open_races(&kernel.body, "one workgroup", self.threads);
        }
        for n in (0..count).map(|n| if is_reversed { count - 1 - n } else { n }) {
            self.races.iter_mut().for_each(|races| races.first = n as u64);
            self.index =
                [n % grid[0], n / grid[0] % grid[1], n / grid[0] / grid[1]].map(|index| index as u64);
            self.steps = 0;
            self.memories.truncate(tensors);
            for (id, buffer) in kernel.buffers.iter().filter(|(_, buffer)| buffer.space != Space::Global) {
                let count = self.windows[id].shape.iter().product::<u64>() * self.copies(id) as u64;
                self.memories.push(Memory::unwritten(&buffer.name, buffer.dtype, count)?);
            }
            self.barriers.clear();
            if is_concurrent {
                concurrent::run(self, &kernel.body)?;
            } else {
                self.block(&kernel.body, &mut (0..self.threads).collect(), &mut Vec::new())?;
            }
        }
        Ok(())
    }

    /// How many arrays a buffer is.
    pub fn copies(&self, buffer: BufferId) -> usize {
        self.threads / self.holders(buffer)
    }

    /// How many consecutive threads have one of those between them.
    fn holders(&self, buffer: BufferId) -> usize {
        let data = &self.kernel.buffers[buffer];
        if data.space == Space::Local {
            1
        } else {
            data.group.map_or(self.threads, |threads| threads as usize)
        }
    }

    /// Where a thread finds the element that is at `offset` in its own array.
    pub fn own(&self, buffer: BufferId, offset: usize, thread: usize) -> usize {
        match self.holders(buffer) {
            holders if holders == self.threads => offset,
            holders => offset * (self.threads / holders) + thread / holders,
        }
    }

    pub fn step(&mut self, count: u64) -> Fault {
        self.steps = self.steps.saturating_add(count);
        if self.stop.is_some_and(|stop| stop.load(Relaxed)) {
            return Err("the interpreter was interrupted".to_owned());
        }
        if self.steps > self.step_limit {
            return Err(format!(
                "a workgroup passed the interpreter's limit of {} steps; does a loop never end?",
                self.step_limit
            ));
        }
        Ok(())
    }

    /// The value that `f` gives each active thread.
    fn each(&self, active: &[usize], mut f: impl FnMut(usize) -> u64) -> Value {
        let mut each = vec![0; self.threads];
        active.iter().for_each(|&thread| each[thread] = f(thread));
        self.pack(active, each)
    }

    fn pack(&self, active: &[usize], each: Vec<u64>) -> Value {
        let first = each[active[0]];
        if active.iter().all(|&thread| each[thread] == first) {
            Value::Uniform(first)
        } else {
            Value::Varying(each.into())
        }
    }

    fn order(&mut self, root: ExprId) -> Rc<[ExprId]> {
        let exprs = &self.kernel.exprs;
        let order = self.orders[root].get_or_insert_with(|| {
            let mut order: Vec<ExprId> = exprs.reachable(vec![root]).collect();
            order.sort();
            order.into()
        });
        order.clone()
    }

    pub fn eval(&mut self, root: ExprId, active: &[usize]) -> Value {
        let exprs = &self.kernel.exprs;
        for &id in self.order(root).iter() {
            let dtype = exprs.dtype(id);
            self.values[id] = match exprs[id] {
                Expr::Const(bits) => Value::Uniform(bits),
                Expr::Var(var) => self.vars[var].clone(),
                Expr::Thread => self.each(active, |thread| thread as u64),
                Expr::Workgroup(axis) => Value::Uniform(self.index[axis as usize]),
                Expr::Unary(op, a) => self.apply([a], active, |[a]| scalar::unary(op, dtype, a)),
                Expr::Binary(op, a, b) => {
                    let dtype = exprs.dtype(a);
                    self.apply([a, b], active, |[a, b]| scalar::binary(op, dtype, a, b))
                }
                Expr::Select(condition, a, b) => self.apply(
                    [condition, a, b],
                    active,
                    |[condition, a, b]| if condition != 0 { a } else { b },
                ),
                Expr::Fma(a, b, c) => self.apply([a, b, c], active, |all| scalar::multiply_add(dtype, all)),
                Expr::Cast(a) => self.apply([a], active, |[bits]| scalar::cast(exprs.dtype(a), dtype, bits)),
                Expr::Reinterpret(a) => {
                    self.apply([a], active, |[a]| if dtype == DType::Bool { a.min(1) } else { a })
                }
                ref other => unreachable!("the verifier allows no {other:?} in tile IR"),
            };
            self.steps += u64::from(matches!(self.values[id], Value::Varying(_)));
        }
        self.values[root].clone()
    }

    fn apply<const N: usize>(
        &self,
        operands: [ExprId; N],
        active: &[usize],
        f: impl Fn([u64; N]) -> u64,
    ) -> Value {
        let operands = operands.map(|id| &self.values[id]);
        let at = |thread| f(std::array::from_fn(|n| operands[n].at(thread)));
        if operands.iter().all(|value| matches!(value, Value::Uniform(_))) {
            Value::Uniform(at(0))
        } else {
            self.each(active, at)
        }
    }

    /// An integer that all active threads must agree on.
    pub fn uniform(&mut self, id: ExprId, active: &[usize], what: &str) -> Fault<i128> {
        let value = self.eval(id, active);
        let first = value.at(active[0]);
        if active.iter().any(|&thread| value.at(thread) != first) {
            return Err(format!("{what} differs between the threads of a workgroup"));
        }
        Ok(decode_int(self.kernel.exprs.dtype(id), first))
    }

    /// Runs statements, and leaves in `active` the threads that reach their end. Those that meet a
    /// `continue` move to `continued`.
    pub fn block(&mut self, block: &'a [Stmt], active: &mut Vec<usize>, continued: &mut Vec<usize>) -> Fault {
        for stmt in block {
            if active.is_empty() {
                break;
            }
            self.span = stmt.span;
            let is_wanted = |node| self.slice.is_none_or(|slice| slice.has(node));
            let (has_place, has_value) = (is_wanted(Node::Place(stmt)), is_wanted(Node::Value(stmt)));
            self.step(has_place.into())?;
            match &stmt.op {
                _ if !has_place => {}
                Op::Load { from, .. } if !has_value => self.touch(from, active, Use::Read)?,
                Op::Store { to, .. } if !has_value => self.touch(to, active, Use::Write { changes: true })?,
                Op::Atomic { to, .. } if !has_value => self.touch(to, active, Use::Atomic)?,
                Op::Tile { .. } if !has_value => self.touch_regions(&stmt.op, active)?,
                _ => self.stmt(stmt, active, continued)?,
            }
        }
        Ok(())
    }

    /// One iteration of a loop, which leaves in `active` the threads that go round again.
    fn iteration(&mut self, stmt: &Stmt, body: &'a [Stmt], active: &mut Vec<usize>) -> Fault {
        self.span = stmt.span;
        self.step(1)?;
        let mut continued = Vec::new();
        self.block(body, active, &mut continued)?;
        active.append(&mut continued);
        active.sort_unstable();
        Ok(())
    }

    fn together(&self, active: &[usize], what: &str) -> Fault {
        if active.len() < self.together {
            return Err(format!("only {} of the {} threads reach this {what}", active.len(), self.together));
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &'a Stmt, active: &mut Vec<usize>, continued: &mut Vec<usize>) -> Fault {
        if !self.unwritten.is_empty() {
            self.check_written(&stmt.op, active)?;
        }
        match &stmt.op {
            Op::Load { result, from } => {
                let (mut each, mut unwritten) = (vec![0; self.threads], rustc_hash::FxHashMap::default());
                for (thread, offset) in self.locate(from, active)? {
                    match self.read(from.buffer, offset) {
                        Ok(_) => each[thread] = self.load(from.buffer, offset, thread)?,
                        Err(message) => _ = unwritten.insert(thread, Rc::new((stmt.span, message))),
                    }
                }
                self.unwritten.remove(result);
                self.unwritten.extend((!unwritten.is_empty()).then_some((*result, unwritten)));
                self.vars[*result] = self.pack(active, each);
            }
            Op::Store { to, value } => {
                let value = self.eval(*value, active);
                for (thread, offset) in self.locate(to, active)? {
                    self.store(to.buffer, offset, thread, value.at(thread))?;
                }
            }
            Op::Atomic { combine, to, value, result } => {
                let (value, mut old) = (self.eval(*value, active), vec![0; self.threads]);
                for (thread, offset) in self.locate(to, active)? {
                    if *combine != Combine::Replace {
                        old[thread] = self.read(to.buffer, offset)?;
                    }
                    if self.slice.is_some() {
                        self.record(to.buffer, offset, thread, Use::Atomic)?;
                    }
                    if *combine == Combine::Keep {
                        continue;
                    }
                    let window = &self.windows[to.buffer];
                    let new = scalar::combine(*combine, window.dtype, old[thread], value.at(thread));
                    window.write(self.memories, offset, new);
                    self.watch("written to", to.buffer, offset, new);
                }
                if let Some(result) = result {
                    self.vars[*result] = self.pack(active, old);
                }
            }
            Op::Shuffle { result, value, lane, xor, width } => {
                let (value, lane, mask) =
                    (self.eval(*value, active), self.eval(*lane, active), *width as usize - 1);
                let source = |thread: usize| {
                    thread & !mask | (lane.at(thread) as usize ^ if *xor { thread } else { 0 }) & mask
                };
                if let Some(&thread) =
                    active.iter().find(|&&thread| active.binary_search(&source(thread)).is_err())
                {
                    return Err(format!(
                        "thread {thread} reads thread {}, which does not reach this shuffle",
                        source(thread)
                    ));
                }
                self.vars[*result] = self.each(active, |thread| value.at(source(thread)));
            }
            Op::For { var, count, body, .. } => {
                let (dtype, count) = (self.kernel.exprs.dtype(*count), self.eval(*count, active));
                let mut running = active.clone();
                for index in 0.. {
                    running.retain(|&thread| index < decode_int(dtype, count.at(thread)));
                    if running.is_empty() {
                        break;
                    }
                    self.vars[*var] = Value::Uniform(index as u64);
                    self.iteration(stmt, body, &mut running)?;
                }
            }
            Op::Loop { body } => {
                let mut running = active.clone();
                while !running.is_empty() {
                    self.iteration(stmt, body, &mut running)?;
                }
            }
            Op::Break => active.clear(),
            Op::Continue => continued.append(active),
            Op::If { condition, then, otherwise } => {
                let condition = self.eval(*condition, active);
                let (mut taken, mut others) = active.iter().partition(|&&thread| condition.at(thread) != 0);
                self.block(then, &mut taken, continued)?;
                self.block(otherwise, &mut others, continued)?;
                *active = [taken, others].concat();
                active.sort_unstable();
            }
            Op::Parallel { vars, extents, body, .. } => {
                self.together(active, "parallel loop")?;
                let extent = |&id| Ok(self.uniform(id, active, "a parallel loop's extent")?.max(0) as u64);
                let extents = extents.iter().map(extent).collect::<Fault<Vec<u64>>>()?;
                let count = extents.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent));
                let weights = contiguous_strides(&extents);
                self.open_races(body, "one iteration of a parallel loop", 1);
                for first in (0..count).step_by(self.together) {
                    let mut round = active[..(count - first).min(self.together as u64) as usize].to_vec();
                    for ((&var, extent), weight) in vars.iter().zip(&extents).zip(&weights) {
                        self.vars[var] = self
                            .each(&round, |thread| (first + (thread - active[0]) as u64) / weight % extent);
                    }
                    self.races.last_mut().expect("it was pushed").first = first;
                    self.iteration(stmt, body, &mut round)?;
                }
                self.races.pop();
            }
            Op::Scope { threads, body } => {
                self.together(active, "scope")?;
                let around = std::mem::replace(&mut self.together, *threads as usize);
                self.open_races(body, "one group of a scope", self.together);
                for group in active.chunks(self.together) {
                    self.block(body, &mut group.to_vec(), &mut Vec::new())?;
                }
                self.races.pop();
                self.together = around;
            }
            Op::Role { threads, body } => {
                let around = std::mem::replace(&mut self.together, threads.len());
                let mut inside =
                    active.iter().copied().filter(|&thread| threads.contains(&(thread as u32))).collect();
                self.block(body, &mut inside, &mut Vec::new())?;
                self.together = around;
            }
            Op::Async { body, .. } => self.block(body, active, continued)?,
            Op::Sync(step) => self.synchronize(step, active)?,
            Op::Tile { primitive, .. } => {
                self.together(active, "tile operation")?;
                self.primitive(primitive, active)?;
            }
            Op::Barrier { .. } => self.together(active, "barrier")?,
            Op::Invoke(Invocation { kind: Kind::Hint, .. }) => {}
            Op::Invoke(Invocation { name, .. }) => {
                return Err(format!("the interpreter cannot run `{name}`, which only a device can"));
            }
            Op::Call(_)
            | Op::NoBarrier { .. }
            | Op::WaveRole { .. }
            | Op::FillStage { .. }
            | Op::MmaWait { .. }
            | Op::AsyncCopy { .. }
            | Op::AsyncWait { .. }
            | Op::Signal { .. } => {
                return Err("the interpreter runs tile IR, and cannot run a scheduled kernel".to_owned());
            }
        }
        Ok(())
    }
}
