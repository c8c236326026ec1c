//! Writes out a thread's iterations of a parallel loop. They are independent, so they advance together, one
//! statement at a time, which brings neighbouring accesses side by side.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::has_jump;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Axis, Binary, BufferId, Combine, ExprId, Layout, Op, Space, Stmt, Var};

use crate::Context;
use crate::tile::layout::{Pattern, Shuffles};
use crate::tile::primitive::combined;

/// How many iterations advance together when values go from memory to memory, and so need registers meanwhile.
const BATCH: usize = 64;

/// One of a thread's iterations.
#[derive(Clone)]
struct Iteration {
    register: u32,
    /// Whether it is an iteration at all, rather than padding.
    real: ExprId,
    /// The values that the body's expressions have in it.
    values: FxHashMap<ExprId, ExprId>,
    /// What it last stored in each private variable.
    variables: FxHashMap<BufferId, ExprId>,
}

impl Iteration {
    fn value(&mut self, cx: &mut Context, expr: ExprId) -> ExprId {
        let value = cx.substitute(expr, &mut self.values);
        cx.simplify(value)
    }
}

/// How the iterations reach the elements of one access to a fragment.
enum Route {
    /// In the thread's own registers, given for each register of the loop. With `is_whole`, padding meets only padding.
    Own { registers: Vec<Option<u32>>, is_whole: bool },
    /// In other lanes. Layout conversion leaves such reads only in loops that every thread runs through.
    Shuffled(Shuffles),
}

impl Route {
    /// `None` for another buffer, and for a fragment that each thread holds whole and indexes at run time.
    fn of(cx: &mut Context, vars: &[Var], layout: &Layout, access: &Access) -> Option<Route> {
        let pattern = Pattern::of(cx, vars, access)?;
        let fragment = cx.layout(access.buffer);
        if let Some(held) = pattern.held(layout, fragment, cx.kernel.threads) {
            let is_whole = pattern
                .whole(&layout.shape, &fragment.shape)
                .is_some_and(|whole| whole.covers(&layout.shape));
            return Some(Route::Own { registers: held.registers, is_whole });
        }
        let is_spread = fragment.copies() < cx.kernel.threads;
        is_spread.then(|| Shuffles::of(cx, &pattern, layout, fragment).map(Route::Shuffled))?
    }
}

struct Loop<'a> {
    routes: FxHashMap<&'a Access, Option<Route>>,
    /// Whether this thread is the one, of those that repeat an iteration, that writes memory.
    first: ExprId,
    /// The thread's variables of which each iteration has its own value.
    private: FxHashSet<BufferId>,
}

pub fn distribute(cx: &mut Context, vars: &[Var], layout: &Layout, body: &[Stmt]) {
    let mut first = cx.bool(true);
    for &digit in &layout.replicas {
        let value = cx.thread_digit(layout, digit);
        let zero = cx.binary_int(Binary::Eq, value, 0);
        first = cx.both(first, Some(zero));
    }
    let effects = visit::effects(body);
    let has = |effect, spaces: &[Space]| {
        effects.iter().any(|&(buffer, found)| found == effect && spaces.contains(&cx.space(buffer)))
    };
    let memory = [Space::Global, Space::Shared];
    let private = privatize(cx, body);
    let batch = match () {
        // Iterations take turns with a thread's own variables.
        _ if private.is_none() => 1,
        _ if has(Effect::Read, &memory) && has(Effect::Write, &memory) => BATCH,
        _ => usize::MAX,
    };
    // Replicas run only for the sake of their registers.
    let runs = if has(Effect::Write, &[Space::Fragment, Space::Local]) { cx.bool(true) } else { first };
    let iteration = |register| {
        let element = cx.element(layout, register);
        let real = cx.is_real(layout, &element);
        let values = vars.iter().map(|&var| cx.var(var)).zip(element).collect();
        (cx.as_int(real) != Some(0)).then_some(Iteration {
            register,
            real,
            values,
            variables: FxHashMap::default(),
        })
    };
    let mut iterations: Vec<_> = (0..layout.span(Axis::Register)).filter_map(iteration).collect();
    let first = if runs == first { cx.bool(true) } else { first };
    let mut routes = FxHashMap::default();
    visit::walk(body, &mut |stmt| {
        for access in stmt.op.accesses() {
            routes.entry(access).or_insert_with(|| Route::of(cx, vars, layout, access));
        }
    });
    let parallel = Loop { routes, first, private: private.unwrap_or_default() };
    // Padding reads shared memory whatever its mask, so it stays out of a loop that may be changing those elements.
    let is_updated = |&(buffer, effect): &(_, Effect)| {
        effect != Effect::Read
            && cx.space(buffer) == Space::Shared
            && effects.contains(&(buffer, Effect::Read))
    };
    let (updates, all) = (effects.iter().any(is_updated), cx.bool(true));
    let groups = grouped(&mut iterations, |iteration| if updates { iteration.real } else { all });
    cx.when(runs, |cx| {
        for (real, mut group) in groups {
            cx.when(real, |cx| group.chunks_mut(batch).for_each(|batch| parallel.block(cx, body, batch)));
        }
    });
}

/// Scalar privatization: the thread's variables that a loop's body writes, if no iteration sees what another left in any.
/// Each must be set before it is read, and used only by statements that always run.
fn privatize(cx: &Context, body: &[Stmt]) -> Option<FxHashSet<BufferId>> {
    let is_written =
        |&(buffer, effect): &(_, Effect)| effect != Effect::Read && cx.space(buffer) == Space::Local;
    let written: FxHashSet<_> =
        visit::effects(body).into_iter().filter(is_written).map(|(id, _)| id).collect();
    let mut set = FxHashSet::default();
    for stmt in body {
        let effects = visit::effects(std::slice::from_ref(stmt));
        for (buffer, _) in effects.into_iter().filter(|(buffer, _)| written.contains(buffer)) {
            let is_variable = cx.kernel.shape(buffer).iter().all(|&extent| extent == 1);
            match stmt.op {
                Op::Store { to: Access { mask: None, .. }, .. } if is_variable => _ = set.insert(buffer),
                Op::Load { from: Access { mask: None, .. }, .. } if set.contains(&buffer) => {}
                _ => return None,
            }
        }
    }
    Some(written)
}

/// The iterations, in groups that give equal keys.
fn grouped(
    iterations: &mut [Iteration],
    mut key: impl FnMut(&mut Iteration) -> ExprId,
) -> Vec<(ExprId, Vec<Iteration>)> {
    let mut groups: Vec<(ExprId, Vec<Iteration>)> = Vec::new();
    for iteration in iterations {
        let key = key(iteration);
        match groups.iter_mut().rfind(|(known, _)| *known == key) {
            Some((_, group)) => group.push(iteration.clone()),
            None => groups.push((key, vec![iteration.clone()])),
        }
    }
    groups
}

impl Loop<'_> {
    fn block(&self, cx: &mut Context, block: &[Stmt], iterations: &mut [Iteration]) {
        for stmt in block {
            cx.span = stmt.span;
            self.statement(cx, &stmt.op, iterations);
        }
    }

    fn nested(&self, cx: &mut Context, block: &[Stmt], iterations: &mut [Iteration]) -> Vec<Stmt> {
        cx.block(|cx| self.block(cx, block, iterations))
    }

    fn statement(&self, cx: &mut Context, op: &Op, iterations: &mut [Iteration]) {
        match op {
            Op::Load { result, from } if self.private.contains(&from.buffer) => {
                for iteration in iterations {
                    iteration.values.insert(cx.var(*result), iteration.variables[&from.buffer]);
                }
            }
            // Passing through the variable keeps expressions short, and leaves the last iteration's value in it.
            Op::Store { to, value } if self.private.contains(&to.buffer) => {
                for (to, iteration) in self.accesses(cx, to, true, iterations).into_iter().zip(iterations) {
                    let (from, value) = (Access { mask: None, ..to.clone() }, iteration.value(cx, *value));
                    cx.emit(Op::Store { to, value });
                    iteration.variables.insert(from.buffer, cx.load(from, 1));
                }
            }
            Op::Load { result, from } => {
                let (values, result) = (self.load(cx, from, iterations), cx.var(*result));
                for (iteration, value) in iterations.iter_mut().zip(values) {
                    iteration.values.insert(result, value);
                }
            }
            Op::Store { to, value } => {
                let accesses = self.accesses(cx, to, true, iterations);
                let stores: Vec<_> = accesses
                    .into_iter()
                    .zip(iterations.iter_mut().map(|each| each.value(cx, *value)))
                    .collect();
                cx.store_all(&stores);
            }
            Op::Atomic { combine, to, value, .. } if cx.space(to.buffer) == Space::Fragment => {
                self.accumulate(cx, *combine, to, *value, iterations)
            }
            Op::Atomic { combine, to, value, result } => {
                for (to, iteration) in self.accesses(cx, to, true, iterations).into_iter().zip(iterations) {
                    let value = iteration.value(cx, *value);
                    let result = result.map(|old| {
                        let ty = cx.ty(value);
                        let (new, previous) = cx.define("", ty);
                        iteration.values.insert(cx.var(old), previous);
                        new
                    });
                    cx.emit(Op::Atomic { combine: *combine, to, value, result });
                }
            }
            Op::If { condition, then, otherwise } => {
                let key = |iteration: &mut Iteration| {
                    let condition = iteration.value(cx, *condition);
                    cx.both(iteration.real, Some(condition))
                };
                for (condition, mut group) in grouped(iterations, key) {
                    match cx.as_int(condition) {
                        Some(taken) => self.block(cx, if taken == 1 { then } else { otherwise }, &mut group),
                        None => {
                            let [then, otherwise] =
                                [then, otherwise].map(|block| self.nested(cx, block, &mut group));
                            cx.emit(Op::If { condition, then, otherwise });
                        }
                    }
                }
            }
            Op::For { body, .. } | Op::Loop { body } if has_jump(body) && iterations.len() > 1 => {
                iterations.chunks_mut(1).for_each(|alone| self.statement(cx, op, alone));
            }
            Op::For { var, count, body, .. } => {
                let key = |iteration: &mut Iteration| {
                    let count = iteration.value(cx, *count);
                    // Padding may have any count at all.
                    let (dtype, known) = (cx.dtype(count), cx.facts(count).uniform);
                    let none = cx.int(dtype, 0);
                    if known { count } else { cx.select(iteration.real, count, none) }
                };
                for (count, mut group) in grouped(iterations, key) {
                    cx.serial(count, |cx, index| {
                        let var = cx.var(*var);
                        for iteration in &mut group {
                            iteration.values.insert(var, index);
                        }
                        self.block(cx, body, &mut group);
                    });
                }
            }
            Op::Loop { body } => cx.when(iterations[0].real, |cx| {
                let body = self.nested(cx, body, iterations);
                cx.emit(Op::Loop { body });
            }),
            Op::Break | Op::Continue => cx.emit(op.clone()),
            Op::Call(_) => {
                for iteration in iterations {
                    let call = visit::instantiate(
                        &[Stmt { op: op.clone(), span: cx.span }],
                        cx,
                        &mut iteration.values,
                    );
                    cx.emit_all(call);
                }
            }
            _ => unreachable!("the verifier keeps it out of parallel loops"),
        }
    }

    fn load(&self, cx: &mut Context, from: &Access, iterations: &mut [Iteration]) -> Vec<ExprId> {
        let Some(Route::Shuffled(shuffles)) = &self.routes[from] else {
            let accesses = self.accesses(cx, from, false, iterations);
            return cx.load_all(&accesses);
        };
        let element = |iteration: &mut Iteration| {
            (iteration.register, from.indices.iter().map(|&index| iteration.value(cx, index)).collect())
        };
        let wanted: Vec<_> = iterations.iter_mut().map(element).collect();
        shuffles.read(cx, from.buffer, &wanted)
    }

    /// Combines each iteration's value into the thread's [partial result](wavetile_ir::Purpose::Partial).
    fn accumulate(
        &self,
        cx: &mut Context,
        combine: Combine,
        to: &Access,
        value: ExprId,
        iterations: &mut [Iteration],
    ) {
        let Some(Route::Own { registers, .. }) = &self.routes[to] else {
            unreachable!("its layout is the loop's")
        };
        let mut totals = std::collections::BTreeMap::new();
        for iteration in iterations {
            let register = registers[iteration.register as usize].expect("it is not all padding");
            let place = cx.register(to.buffer, register);
            let total = totals.entry(register).or_insert_with(|| cx.load(place, 1));
            let (given, value) = (to.mask.map(|mask| iteration.value(cx, mask)), iteration.value(cx, value));
            let counts = cx.both(iteration.real, given);
            let counts = cx.both(counts, Some(self.first));
            let new = combined(cx, combine, *total, value);
            *total = cx.select(counts, new, *total);
        }
        let stores: Vec<_> =
            totals.into_iter().map(|(register, total)| (cx.register(to.buffer, register), total)).collect();
        cx.store_all(&stores);
    }

    /// The flat form of an access, in each iteration.
    fn accesses(
        &self,
        cx: &mut Context,
        access: &Access,
        writes: bool,
        iterations: &mut [Iteration],
    ) -> Vec<Access> {
        let (buffer, space) = (access.buffer, cx.space(access.buffer));
        let flat = |iteration: &mut Iteration| {
            let given = access.mask.map(|mask| iteration.value(cx, mask));
            let mut mask = cx.both(iteration.real, given);
            if let Some(Route::Own { registers, is_whole }) = &self.routes[access] {
                let register = registers[iteration.register as usize].expect("it is not all padding");
                // Padding may read anything, and may write the fragment's own padding.
                let harmless = !writes || *is_whole;
                let mask = if harmless { given } else { Some(mask) };
                return Access {
                    mask: mask.filter(|&mask| cx.as_int(mask) != Some(1)),
                    ..cx.register(buffer, register)
                };
            }
            if writes && space != Space::Local {
                mask = cx.both(mask, Some(self.first));
            }
            let indices: Vec<_> = access.indices.iter().map(|&index| iteration.value(cx, index)).collect();
            cx.flatten(buffer, &indices, mask)
        };
        iterations.iter_mut().map(flat).collect()
    }
}
