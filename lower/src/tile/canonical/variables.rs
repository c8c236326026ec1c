//! Store forwarding and induction variable substitution, for the integer variables that all threads agree on.
//!
//! ```text
//! offset = 0; n = 0
//! for k in Pipelined(64):             for k in Pipelined(64):
//!     copy(x[offset], xs)       ->        copy(x[k * 64], xs)
//!     offset += 64; n += 1
//! y[0] = n                            y[0] = 64
//! ```
//!
//! Later passes then see ranges and alignments where they would have seen a load.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Space, Stmt, Var};

use crate::simplify::Sum;
use crate::tile::boxes::mentions;
use crate::{Context, remove_dead_code};

/// A value of more nodes than this stays in its variable.
const SIZE_LIMIT: usize = 48;

/// What each variable is known to hold.
type Known = BTreeMap<BufferId, ExprId>;

struct Forwarder {
    variables: BTreeSet<BufferId>,
    /// The values of the loads that have been removed.
    replaced: FxHashMap<ExprId, ExprId>,
    /// What was known at each `continue` of the innermost loop.
    continues: Vec<Known>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let variables = variables(cx);
    if variables.is_empty() {
        return Ok(());
    }
    let mut forwarder = Forwarder { variables, replaced: FxHashMap::default(), continues: Vec::new() };
    let body = std::mem::take(&mut cx.kernel.body);
    let mut body = forwarder.block(cx, body, &mut Known::new());
    remove_dead_code(cx, &mut body);
    cx.kernel.body = body;
    cx.learn();
    narrow_indices(cx);
    Ok(())
}

/// The uniform integers and flags that only plain loads and stores use.
fn variables(cx: &Context) -> BTreeSet<BufferId> {
    let is_variable = |&buffer: &BufferId| {
        cx.space(buffer) == Space::Local
            && matches!(cx.element_type(buffer), DType::I32 | DType::I64 | DType::Bool)
            && cx.kernel.shape(buffer).iter().all(|&extent| extent == 1)
    };
    let mut found: BTreeSet<_> = cx.kernel.buffers.keys().filter(is_variable).collect();
    if found.is_empty() {
        return found;
    }
    Uniformity::of(&cx.kernel).varying_buffers().for_each(|buffer| _ = found.remove(&buffer));
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Load { from: Access { mask: None, .. }, .. }
        | Op::Store { to: Access { mask: None, .. }, .. } => {}
        op => op.effects().iter().for_each(|(buffer, _)| _ = found.remove(buffer)),
    });
    found
}

/// A script's running offset is an `int64`. Where it is now known to be small, it indexes as an `int32`.
fn narrow_indices(cx: &mut Context) {
    let mut body = std::mem::take(&mut cx.kernel.body);
    let mut narrow = |index: &mut ExprId, extent: u32| {
        if cx.dtype(*index) == DType::I64 {
            let facts = cx.facts(*index);
            if facts.low >= 0 && facts.high + i128::from(extent) <= i32::MAX.into() {
                let narrow = cx.cast(*index, DType::I32);
                *index = cx.simplify(narrow);
            }
        }
    };
    visit::walk_mut(&mut body, &mut |stmt| {
        stmt.op.accesses_mut().flat_map(|access| &mut access.indices).for_each(|index| narrow(index, 1));
        for region in stmt.op.regions_mut() {
            region.start.iter_mut().zip(&region.extents).for_each(|(start, &extent)| narrow(start, extent));
        }
    });
    cx.kernel.body = body;
}

/// Whether a value may be computed wherever it is used. LLVM lifts no division by a variable out of a loop.
fn is_cheap(cx: &Context, value: ExprId) -> bool {
    let mut size = 0;
    !cx.any(value, |node| {
        size += 1;
        size > SIZE_LIMIT
            || matches!(*node, Expr::Binary(Binary::Div | Binary::Mod, _, by) if cx.as_int(by).is_none())
    })
}

fn defined_in(block: &[Stmt]) -> Vec<Var> {
    let mut all = Vec::new();
    visit::walk(block, &mut |stmt| all.extend(stmt.op.defines()));
    all
}

fn ends_in_jump(block: &[Stmt]) -> bool {
    block.last().is_some_and(|last| matches!(last.op, Op::Break | Op::Continue))
}

/// Emits a load of a variable.
fn read(cx: &mut Context, variable: BufferId) -> ExprId {
    let indices = vec![cx.i32(0); cx.kernel.shape(variable).len()];
    cx.load(Access { buffer: variable, indices, mask: None }, 1)
}

impl Forwarder {
    fn block(&mut self, cx: &mut Context, block: Block, known: &mut Known) -> Block {
        cx.block(|cx| block.into_iter().for_each(|stmt| self.statement(cx, stmt, known)))
    }

    fn statement(&mut self, cx: &mut Context, Stmt { mut op, span }: Stmt, known: &mut Known) {
        cx.span = span;
        op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut self.replaced));
        match &mut op {
            Op::Load { result, from } if self.variables.contains(&from.buffer) => {
                let loaded = cx.var(*result);
                let value = *known.entry(from.buffer).or_insert(loaded);
                if value != loaded {
                    self.replaced.insert(loaded, value);
                    return;
                }
            }
            Op::Store { to, value } if self.variables.contains(&to.buffer) => {
                if known.get(&to.buffer) == Some(value) {
                    return;
                }
                known.remove(&to.buffer);
                known.extend(is_cheap(cx, *value).then_some((to.buffer, *value)));
            }
            Op::If { condition, then, otherwise } => self.branch(cx, *condition, [then, otherwise], known),
            Op::For { var, count, body, .. } => self.repeat(cx, Some((*var, *count)), body, known),
            Op::Loop { body } => self.repeat(cx, None, body, known),
            Op::Continue => self.continues.push(known.clone()),
            // Only parallel loops are left, and a variable that one stores to is not uniform.
            op => op
                .blocks_mut()
                .for_each(|inner| *inner = self.block(cx, std::mem::take(inner), &mut known.clone())),
        }
        cx.emit(op);
    }

    fn branch(&mut self, cx: &mut Context, condition: ExprId, sides: [&mut Block; 2], known: &mut Known) {
        let [then, otherwise] = sides.map(|side| {
            let mut own = known.clone();
            *side = self.block(cx, std::mem::take(side), &mut own);
            let inner: Vec<Var> = side.iter().flat_map(|stmt| stmt.op.defines()).copied().collect();
            own.retain(|_, value| !mentions(cx, *value, &inner));
            (!ends_in_jump(side)).then_some(own)
        });
        *known = match (then, otherwise) {
            (Some(then), Some(otherwise)) => {
                let either = |(variable, a): (BufferId, ExprId)| {
                    let b = *otherwise.get(&variable)?;
                    let value = if a == b { a } else { cx.select(condition, a, b) };
                    is_cheap(cx, value).then_some((variable, value))
                };
                then.into_iter().filter_map(either).collect()
            }
            (then, otherwise) => then.or(otherwise).unwrap_or_default(),
        };
    }

    /// Forwards within a loop, which may have an index and a count, and finds its induction variables.
    fn repeat(
        &mut self,
        cx: &mut Context,
        counted: Option<(Var, ExprId)>,
        body: &mut Block,
        known: &mut Known,
    ) {
        let stored = visit::effects(body).into_iter().filter(|&(_, effect)| effect == Effect::Write);
        let changed: BTreeSet<_> =
            stored.map(|(buffer, _)| buffer).filter(|buffer| self.variables.contains(buffer)).collect();
        let mut at_start = Known::new();
        let loads =
            cx.block(|cx| at_start.extend(changed.iter().map(|&variable| (variable, read(cx, variable)))));
        let mut at_end = known.clone();
        at_end.extend(&at_start);
        let outer = std::mem::take(&mut self.continues);
        *body = [loads, self.block(cx, std::mem::take(body), &mut at_end)].concat();
        let mut ends = std::mem::replace(&mut self.continues, outer);
        ends.push(at_end);

        let before: Known = changed.iter().filter_map(|variable| known.remove_entry(variable)).collect();
        let Some((var, count)) = counted.filter(|_| !changed.is_empty()) else { return };
        let mut inner = defined_in(body);
        inner.push(var);
        let mut inductions = FxHashMap::default();
        for (variable, start) in at_start {
            let Some(step) = step(cx, variable, start, &ends).filter(|&step| !mentions(cx, step, &inner))
            else {
                continue;
            };
            let first = before.get(&variable).copied().unwrap_or_else(|| read(cx, variable));
            let dtype = cx.dtype(start);
            // Integers wrap, and the product wraps just as the additions would have.
            let after = |cx: &mut Context, iterations| {
                let iterations = cx.cast(iterations, dtype);
                let gained = cx.binary(Binary::Mul, iterations, step);
                cx.binary(Binary::Add, first, gained)
            };
            let index = cx.var(var);
            inductions.insert(start, after(cx, index));
            let iterations = cx.binary_int(Binary::Max, count, 0);
            let last = after(cx, iterations);
            known.extend((!has_jump(body) && is_cheap(cx, last)).then_some((variable, last)));
        }
        if !inductions.is_empty() {
            visit::walk_mut(body, &mut |stmt| {
                stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut inductions))
            });
        }
    }
}

/// What an iteration adds to a variable that held `start`, if that is the same however the iteration ends.
fn step(cx: &mut Context, variable: BufferId, start: ExprId, ends: &[Known]) -> Option<ExprId> {
    let (dtype, end) = (cx.dtype(start), *ends[0].get(&variable)?);
    if dtype == DType::Bool || ends.iter().any(|other| other.get(&variable) != Some(&end)) {
        return None;
    }
    let difference = cx.simplifier().sum(end).plus(-1, &Sum::term(start));
    Some(cx.simplifier().build(&difference, dtype))
}
