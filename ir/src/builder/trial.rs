//! Finds iterations of a parallel loop that meet in one element, by running its index arithmetic on a sample of them.
//!
//! Sizes and outer indices are given values that a call could give them. What is loaded stays a symbol, so two
//! elements or two values are found equal only if they are so for all data.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Builder;
use crate::{Access, Binary, BufferId, DType, Expr, ExprId, Op, Space, Span, Stmt, Unary, Var, number};

/// The most iterations that are run, and the most statements and operations in all of them.
const MAX_ITERATIONS: i128 = 4096;
const MAX_STEPS: u32 = 200_000;
/// The most iterations that are run of a serial loop inside.
const MAX_TRIPS: i128 = 16;
/// A dynamic size is the first if the loop's extents depend on it, and otherwise the second.
const SIZES: [i128; 2] = [256, 1 << 20];
/// What the integer arguments are in one trial. In the others they are symbols.
const SCALAR: i128 = 4;

/// `symbol + offset`. A symbol is a hash of how an unknown number came about, and zero stands for none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Term {
    symbol: u64,
    offset: i128,
}

impl Term {
    fn number(offset: i128) -> Term {
        Term { symbol: 0, offset }
    }

    fn unknown(from: impl Hash) -> Term {
        let hash = FxBuildHasher.hash_one(from);
        Term { symbol: (hash ^ hash >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1, offset: 0 }
    }

    fn known(self) -> Option<i128> {
        (self.symbol == 0).then_some(self.offset)
    }

    fn plus(self, factor: i128, other: Term) -> Term {
        Term {
            symbol: self.symbol.wrapping_add(other.symbol.wrapping_mul(factor as u64)),
            offset: self.offset.wrapping_add(other.offset.wrapping_mul(factor)),
        }
    }
}

/// An iteration's read or write of an element.
#[derive(Clone, Copy)]
struct Touch {
    iteration: usize,
    /// The conditions on data that it is under, or zero.
    guard: u64,
    span: Span,
    value: Term,
}

#[derive(Default)]
struct Element {
    reads: Touches,
    atomics: Touches,
    write: Option<Touch>,
}

/// Those of the first two iterations that make any.
#[derive(Clone, Copy, Default)]
struct Touches([Option<Touch>; 2]);

impl Touches {
    fn add(&mut self, touch: Touch) {
        let place =
            self.0.iter_mut().find(|known| known.is_none_or(|known| known.iteration == touch.iteration));
        if let Some(place) = place {
            place.get_or_insert(touch);
        }
    }

    fn all(self) -> impl Iterator<Item = Touch> {
        self.0.into_iter().flatten()
    }
}

/// Two iterations that are sure to meet, in a way that makes the result depend on their order.
pub(super) struct Race {
    pub buffer: BufferId,
    pub write: Span,
    /// Where the other iteration reads the element, unless it writes it.
    pub read: Option<Span>,
    /// The indices of the writing iteration, and of the other.
    pub iterations: [Vec<i128>; 2],
}

#[derive(Default)]
pub(super) struct Findings {
    pub races: Vec<Race>,
    /// The buffers in which iterations meet, if the data lets them.
    pub met: FxHashSet<BufferId>,
    /// The buffers for which finding no meeting proves nothing.
    pub unsettled: FxHashSet<BufferId>,
}

struct Trial<'a> {
    builder: &'a Builder,
    watched: &'a FxHashSet<BufferId>,
    /// The values of the sizes and indices outside the loop.
    outer: FxHashMap<Expr, i128>,
    vars: FxHashMap<Var, Term>,
    values: FxHashMap<ExprId, Term>,
    /// The loads whose values have not been used yet. Until then they do no harm.
    unused: FxHashMap<Var, (BufferId, Term, Span)>,
    /// What the iteration has stored in its thread's own arrays.
    locals: FxHashMap<Term, Term>,
    elements: FxHashMap<Term, Element>,
    symbols: FxHashMap<BufferId, Term>,
    iterations: Vec<Vec<i128>>,
    guard: u64,
    steps: u32,
    findings: Findings,
}

impl Builder {
    /// Tries a parallel loop that has just ended, in the first, an early and the last of the iterations around it, and
    /// then in any of them, with their indices and the sizes as symbols.
    pub(super) fn try_out(
        &mut self,
        (vars, extents): (&[Var], &[ExprId]),
        body: &[Stmt],
        watched: &FxHashSet<BufferId>,
    ) -> Findings {
        let (mut findings, mut tried, mut effort) = (Findings::default(), Vec::new(), 0);
        let mut is_settled = false;
        let trials = [
            (Some(0), None),
            (Some(2), None),
            (Some(i128::MAX), None),
            (Some(0), Some(SCALAR)),
            (None, None),
        ];
        for (outer_index, scalar) in trials {
            let mut trial = Trial {
                builder: self,
                watched,
                outer: FxHashMap::default(),
                vars: FxHashMap::default(),
                values: FxHashMap::default(),
                unused: FxHashMap::default(),
                locals: FxHashMap::default(),
                elements: FxHashMap::default(),
                symbols: FxHashMap::default(),
                iterations: Vec::new(),
                guard: 0,
                steps: 0,
                findings: Findings::default(),
            };
            if !trial.enter(extents, outer_index, scalar) || tried.contains(&trial.outer) {
                continue;
            }
            let is_whole = trial.run(vars, extents, body);
            findings.met.extend(trial.findings.met);
            // Symbols show only who may meet. And a race is sure only if it needs no argument to be `SCALAR`.
            if outer_index.is_some() {
                is_settled = is_whole && (is_settled || tried.is_empty());
                findings.unsettled.extend(trial.findings.unsettled);
                findings.races.extend(trial.findings.races.into_iter().filter(|_| scalar.is_none()));
            }
            tried.push(trial.outer);
            effort += u64::from(trial.steps / 16);
        }
        self.effort += effort;
        findings.unsettled.extend(watched.iter().filter(|_| !is_settled));
        findings
    }
}

impl Trial<'_> {
    /// Gives values to what is outside the loop, if there is an index. False if the loop is not reached with those.
    fn enter(&mut self, extents: &[ExprId], index: Option<i128>, scalar: Option<i128>) -> bool {
        let builder = self.builder;
        for (&var, &place) in &builder.sizes.scalars {
            if builder.plan.scalars[place as usize].is_size {
                let is_extent =
                    extents.iter().any(|&extent| builder.exprs.any(extent, |node| *node == Expr::Var(var)));
                self.outer.extend(index.map(|_| (Expr::Var(var), SIZES[usize::from(!is_extent)])));
            } else if builder.exprs.vars[var].ty.dtype.is_int() {
                self.outer.extend(scalar.map(|value| (Expr::Var(var), value)));
            }
        }
        let grid = (0..).zip(&builder.kernel.grid).map(|(axis, &count)| (Expr::Workgroup(axis), count));
        let loops = builder.open.iter().filter_map(|open| match open.op {
            Some(Op::For { var, count, .. }) => Some((Expr::Var(var), count)),
            _ => None,
        });
        for (leaf, count) in grid.chain(loops) {
            match self.eval(count).known().unwrap_or(1) {
                ..=0 => return false,
                count => self.outer.extend(index.map(|index| (leaf, index.min(count - 1)))),
            }
        }
        let conditions = builder.open.iter().filter_map(|open| match open.op {
            Some(Op::If { condition, .. }) => Some((condition, !open.second)),
            _ => None,
        });
        let mut needed = conditions.chain(builder.sizes.assumed.iter().map(|&condition| (condition, true)));
        needed.all(|(condition, wanted)| {
            self.eval(condition).known().is_none_or(|holds| (holds != 0) == wanted)
        })
    }

    /// Runs the iterations, or those at both ends of each dimension. Returns whether it ran them all.
    fn run(&mut self, vars: &[Var], extents: &[ExprId], body: &[Stmt]) -> bool {
        let known: Vec<_> = extents.iter().map(|&extent| self.eval(extent).known()).collect();
        let whole: Vec<i128> = known.iter().map(|extent| extent.unwrap_or(SIZES[0]).max(0)).collect();
        let mut sample = whole.clone();
        while sample.iter().fold(1, |all: i128, &extent| all.saturating_mul(extent)) > MAX_ITERATIONS {
            *sample.iter_mut().max().expect("a loop has a dimension") /= 2;
        }
        for mut place in 0..sample.iter().product() {
            let mut indices = vec![0; vars.len()];
            for dim in (0..vars.len()).rev() {
                // The two ends take turns, so that they meet even if the steps run out.
                let nth = place % sample[dim];
                indices[dim] = if nth % 2 == 0 { nth / 2 } else { whole[dim] - 1 - nth / 2 };
                place /= sample[dim];
            }
            self.vars.extend(vars.iter().copied().zip(indices.iter().copied().map(Term::number)));
            self.iterations.push(indices);
            self.values.clear();
            self.locals.clear();
            self.guard = 0;
            self.block(body);
            if self.steps > MAX_STEPS {
                return false;
            }
        }
        sample == whole && known.iter().all(Option::is_some)
    }

    fn block(&mut self, block: &[Stmt]) {
        let outer = self.guard;
        for stmt in block {
            self.steps += 1;
            self.statement(stmt);
        }
        self.guard = outer;
    }

    /// Runs `then` unless a condition is known not to be `wanted`.
    fn when<T>(&mut self, condition: Term, wanted: bool, then: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outer = self.guard;
        match condition.known() {
            Some(holds) if (holds != 0) != wanted => return None,
            Some(_) => {}
            None => self.guard = Term::unknown((outer, condition, wanted)).symbol,
        }
        let result = then(self);
        self.guard = outer;
        Some(result)
    }

    fn fresh(&self) -> Term {
        Term::unknown((self.iterations.len(), self.steps))
    }

    fn statement(&mut self, stmt: &Stmt) {
        match &stmt.op {
            Op::Load { result, from } => {
                let (mask, element) = (self.mask(from), self.locate(from));
                let value = match (self.builder.buffers[from.buffer].space, element) {
                    (_, None) => Term::default(),
                    _ if mask.known() == Some(0) => Term::default(),
                    (Space::Local, Some(element)) => self.locals.get(&element).copied().unwrap_or(element),
                    (_, Some(element)) => {
                        let is_sure = mask.known().is_some() && self.watched.contains(&from.buffer);
                        self.unused.extend(is_sure.then_some((*result, (from.buffer, element, stmt.span))));
                        element
                    }
                };
                self.vars.insert(*result, value);
            }
            Op::Store { to, value } | Op::Atomic { to, value, .. } => {
                let mask = self.mask(to);
                self.when(mask, true, |this| {
                    let (value, Some(element)) = (this.eval(*value), this.locate(to)) else { return };
                    if this.builder.buffers[to.buffer].space == Space::Local {
                        let old = this.locals.get(&element).copied();
                        this.locals.insert(
                            element,
                            if this.guard == 0 { value } else { Term::unknown((old, value, this.guard)) },
                        );
                    } else if this.watched.contains(&to.buffer) {
                        match stmt.op {
                            Op::Atomic { .. } => this.atomic(to.buffer, element, stmt.span),
                            _ if value != element => this.write(to.buffer, element, value, stmt.span),
                            _ => {}
                        }
                    }
                });
                let fresh = self.fresh();
                self.vars.extend(stmt.op.defines().iter().map(|&old| (old, fresh)));
            }
            Op::If { condition, then, otherwise } => {
                let condition = self.eval(*condition);
                self.when(condition, true, |this| this.block(then));
                self.when(condition, false, |this| this.block(otherwise));
                if holds_jump(stmt) {
                    self.guard = self.fresh().symbol;
                }
            }
            Op::For { var, count, body, .. } => {
                let count = self.eval(*count);
                let iterations = count.known().unwrap_or(2);
                if count.known().is_none() || iterations > MAX_TRIPS {
                    self.findings.unsettled.extend(self.watched);
                }
                for iteration in 0..iterations.min(MAX_TRIPS) {
                    self.vars.insert(*var, Term::number(iteration));
                    self.values.clear();
                    let goes_on =
                        if count.known().is_some() && (iteration == 0 || !body.iter().any(holds_jump)) {
                            Term::number(1)
                        } else {
                            self.fresh()
                        };
                    if self.steps <= MAX_STEPS {
                        self.when(goes_on, true, |this| this.block(body));
                    }
                }
            }
            Op::Loop { body } => {
                self.findings.unsettled.extend(self.watched);
                self.when(self.fresh(), true, |this| this.block(body));
            }
            Op::Break | Op::Continue => self.guard = self.fresh().symbol,
            other => {
                let arguments: Vec<Term> =
                    other.exprs().into_iter().map(|argument| self.eval(argument)).collect();
                self.vars.extend(
                    other.defines().iter().map(|&result| (result, Term::unknown((result, &arguments)))),
                );
            }
        }
    }

    fn mask(&mut self, access: &Access) -> Term {
        access.mask.map_or(Term::number(1), |mask| self.eval(mask))
    }

    /// A name for an element, which also stands for what it held before the loop. None if it is outside its buffer.
    fn locate(&mut self, access: &Access) -> Option<Term> {
        let (mut element, mut symbols) = (Term::unknown(access.buffer), Term::default());
        for (&index, &extent) in access.indices.iter().zip(&self.builder.buffers[access.buffer].shape) {
            let index = self.eval(index);
            if let Some(index) = index.known()
                && (index < 0 || self.eval(extent).known().is_some_and(|extent| index >= extent))
            {
                return None;
            }
            (element, symbols) = (Term::unknown((element, index)), Term::unknown((symbols, index.symbol)));
        }
        if self.watched.contains(&access.buffer)
            && *self.symbols.entry(access.buffer).or_insert(symbols) != symbols
        {
            self.findings.unsettled.insert(access.buffer);
        }
        Some(element)
    }

    fn touch(&self, value: Term, span: Span) -> Touch {
        Touch { iteration: self.iterations.len() - 1, guard: self.guard, span, value }
    }

    fn read(&mut self, buffer: BufferId, element: Term, span: Span) {
        let (touch, known) = (self.touch(element, span), self.elements.entry(element).or_default());
        known.reads.add(touch);
        known.atomics.all().chain(known.write).for_each(|write| self.meet(buffer, write, touch, true));
    }

    fn write(&mut self, buffer: BufferId, element: Term, value: Term, span: Span) {
        let (touch, known) = (self.touch(value, span), self.elements.entry(element).or_default());
        let earlier = known.write.replace(touch).filter(|earlier| earlier.value != value);
        let (reads, writes) = (known.reads.all(), known.atomics.all().chain(earlier));
        reads.for_each(|read| self.meet(buffer, touch, read, true));
        writes.for_each(|write| self.meet(buffer, touch, write, false));
    }

    /// An atomic may meet other atomics, but no plain read or write.
    fn atomic(&mut self, buffer: BufferId, element: Term, span: Span) {
        let (touch, known) = (self.touch(element, span), self.elements.entry(element).or_default());
        known.atomics.add(touch);
        let (reads, write) = (known.reads.all(), known.write);
        reads.for_each(|read| self.meet(buffer, touch, read, true));
        write.into_iter().for_each(|write| self.meet(buffer, touch, write, false));
    }

    fn meet(&mut self, buffer: BufferId, write: Touch, other: Touch, is_read: bool) {
        if write.iteration == other.iteration {
            return;
        }
        self.findings.met.insert(buffer);
        let is_sure = write.guard == other.guard || is_read && write.guard == 0;
        if is_sure && self.findings.races.iter().all(|race| race.buffer != buffer) {
            let iterations = [write, other].map(|touch| self.iterations[touch.iteration].clone());
            self.findings.races.push(Race {
                buffer,
                write: write.span,
                read: is_read.then_some(other.span),
                iterations,
            });
        }
    }

    fn eval(&mut self, id: ExprId) -> Term {
        if let Some(&known) = self.values.get(&id) {
            return known;
        }
        self.steps += 1;
        let exprs = &self.builder.exprs;
        let dtype = exprs.dtype(id);
        let wrapped = |int| Term::number(number::decode_int(dtype, number::encode_int(dtype, int)));
        let term = match exprs[id] {
            Expr::Const(bits) => return exprs.as_int(id).map_or(Term::unknown((bits, dtype)), Term::number),
            Expr::Var(var) if let Some(&value) = self.vars.get(&var) => {
                if let Some((buffer, element, span)) = self.unused.remove(&var) {
                    self.read(buffer, element, span);
                }
                return value;
            }
            Expr::Thread => Term::unknown(self.iterations.len()),
            Expr::Select(condition, a, b) => {
                let condition = self.eval(condition);
                match [(true, a), (false, b)]
                    .map(|(wanted, side)| self.when(condition, wanted, |this| this.eval(side)))
                {
                    [Some(a), Some(b)] if a != b => Term::unknown((condition, a, b)),
                    [a, b] => a.or(b).expect("one side is taken"),
                }
            }
            Expr::Cast(a) => match (self.eval(a), exprs.dtype(a)) {
                (Term { symbol: 0, offset }, _) if !dtype.is_float() => wrapped(offset),
                (term, from) if from.is_float() == dtype.is_float() && dtype != DType::Bool => term,
                (term, _) => Term::unknown((term, dtype)),
            },
            Expr::Unary(op, a) => match (op, self.eval(a)) {
                (Unary::Neg, term) if dtype.is_int() => Term::default().plus(-1, term),
                (Unary::Not, Term { symbol: 0, offset }) if dtype == DType::Bool => Term::number(1 - offset),
                (_, term) => Term::unknown((op, term)),
            },
            Expr::Binary(op, a, b) => {
                let (of, a, b) = (exprs.dtype(a), self.eval(a), self.eval(b));
                match (op, a.known(), b.known()) {
                    _ if of.is_float() => Term::unknown((op, a, b)),
                    (_, Some(a), Some(b)) => wrapped(op.on_ints(of, a, b)),
                    (Binary::Add, ..) => a.plus(1, b),
                    (Binary::Sub, ..) => a.plus(-1, b),
                    (Binary::Mul, Some(factor), _) => Term::default().plus(factor, b),
                    (Binary::Mul, _, Some(factor)) => Term::default().plus(factor, a),
                    (Binary::And, Some(0), _) | (Binary::And, _, Some(0)) => Term::default(),
                    (Binary::And, Some(1), _) if of == DType::Bool => b,
                    (Binary::And, _, Some(1)) if of == DType::Bool => a,
                    _ => Term::unknown((op, a, b)),
                }
            }
            Expr::Reinterpret(a) => Term::unknown((self.eval(a), dtype)),
            ref leaf => self.outer.get(leaf).map_or(Term::unknown(id), |&value| Term::number(value)),
        };
        self.values.insert(id, term);
        term
    }
}

fn holds_jump(stmt: &Stmt) -> bool {
    crate::visit::any(std::slice::from_ref(stmt), &mut |inner| matches!(inner.op, Op::Break | Op::Continue))
}
