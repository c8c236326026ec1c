//! Reduction privatization: where the iterations of a parallel loop meet in an atomic, each thread keeps a partial
//! result in its registers. These are combined once, in a fixed order, before anything else uses the target.
//!
//! ```text
//!                                           partial = 0
//! for k in serial(n):                       for k in serial(n):
//!     for i, j in Parallel(8, 512):    ->       for i, j in Parallel(8, 512): partial[i] += x[k, i, j]
//!         atomic r[i] += x[k, i, j]         totals = the sum of partial over the threads
//!                                           for i in Parallel(8): r[i] += totals[i]
//! ```
//!
//! The index must follow from the loop's indices. One that comes from data stays an atomic.

use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Binary, Block, BufferId, Combine, DType, Expr, ExprId, Layout, Move, Op, Position, Purpose,
    Space, Span, Stmt, Var,
};

use super::nest::{Nest, depends, element, fragment, over, renaming, transfer};
use super::{Pattern, natural};
use crate::Context;
use crate::tile::primitive::{combined, exact_identity, reduce_fragment, summed_in};

/// The most parts that an index may use of the loop's indices, which keeps the loops here within the limit on rank.
const PART_LIMIT: usize = 5;

/// Each thread's part of what some atomics add to a buffer.
struct Partial {
    /// A fragment with a dimension for each of `kept`. Unlike any other, its replicas differ.
    buffer: BufferId,
    span: Span,
    combine: Combine,
    /// The elements that the atomics go to, in terms of `vars`.
    target: Access,
    /// The indices and the layout of the first loop that contributes.
    vars: Vec<Var>,
    layout: Layout,
    /// The parts of the loop's indices that tell the partial results apart.
    kept: Vec<Move>,
    merge: Merge,
}

/// How the totals reach the target.
enum Merge {
    /// Each has an element to itself.
    Plain,
    /// Others may meet it there.
    Atomic,
    /// The layout could not be cut where the index is, as with `r[i // 3]`. A loop over these parts reduces further.
    Further(Vec<Move>),
}

pub fn run(cx: &mut Context) {
    let is_atomic = |stmt: &Stmt| matches!(stmt.op, Op::Atomic { result: None, .. });
    // Waves exchange their totals through shared memory, which atomics do without.
    if cx.config.plan.scratch_bytes > 0 && visit::any(&cx.kernel.body, &mut |stmt| is_atomic(stmt)) {
        let uniformity = Uniformity::of(&cx.kernel);
        let body = std::mem::take(&mut cx.kernel.body);
        cx.kernel.body = privatize(cx, &uniformity, body);
    }
}

fn privatize(cx: &mut Context, uniformity: &Uniformity, mut block: Block) -> Block {
    let mut partials = Vec::new();
    visit::walk_mut(&mut block, &mut |stmt| {
        if let Some(mut nest) = Nest::of(&mut stmt.op) {
            divert(cx, uniformity, &mut nest, &mut partials);
        }
    });
    let placement = Placement { uniformity, partials: &partials };
    partials.iter().fold(block, |block, partial| placement.place(cx, partial, block))
}

/// Whether all that a statement does to a buffer is to combine values into it in this way.
fn only_combines(stmt: &Stmt, buffer: BufferId, how: Combine) -> bool {
    !visit::any(std::slice::from_ref(stmt), &mut |stmt| {
        !matches!(stmt.op, Op::Atomic { combine, result: None, .. } if combine == how)
            && stmt.op.effects().iter().any(|&(own, _)| own == buffer)
    })
}

/// Sends a loop's atomics to partial results, where it can.
fn divert(cx: &mut Context, uniformity: &Uniformity, nest: &mut Nest, partials: &mut Vec<Partial>) {
    let (inner, mut body) = (nest.inner_vars(), nest.body.clone());
    let varies = |var| inner.contains(&var) || !nest.vars.contains(&var) && !uniformity.is_uniform(var);
    visit::walk_mut(&mut body, &mut |stmt| {
        let Op::Atomic {
            combine: combine @ (Combine::Sum | Combine::Max | Combine::Min),
            to,
            value,
            result: None,
        } = &mut stmt.op
        else {
            return;
        };
        if to.indices.iter().any(|&index| depends(cx, index, varies))
            || !nest.body.iter().all(|stmt| only_combines(stmt, to.buffer, *combine))
        {
            return;
        }
        cx.span = stmt.span;
        let found = partials.iter().position(|partial| partial.serves(cx, nest, *combine, to));
        let place = found.unwrap_or(partials.len());
        partials.extend(found.is_none().then(|| Partial::new(cx, nest, *combine, to)).flatten());
        if let Some(partial) = partials.get(place) {
            let dtype = cx.element_type(partial.buffer);
            let indices = split(cx, nest, &partial.kept);
            *to = Access { buffer: partial.buffer, indices, mask: to.mask };
            *value = cx.cast(*value, dtype);
        }
    });
    *nest.body = body;
}

/// The values of these parts of a loop's indices. With no parts, it is one zero.
fn split(cx: &mut Context, nest: &Nest, parts: &[Move]) -> Vec<ExprId> {
    let value = |&Move { from, extent, .. }: &Move| {
        let index = cx.var(nest.vars[from.dim]);
        let is_top = from.unit * extent >= nest.layout.shape[from.dim];
        if is_top { cx.binary_int(Binary::Div, index, from.unit) } else { cx.digit(index, from.unit, extent) }
    };
    let values: Vec<_> = parts.iter().map(value).collect();
    if values.is_empty() { vec![cx.i32(0)] } else { values }
}

fn shape_of(parts: &[Move]) -> Vec<u32> {
    if parts.is_empty() { vec![1] } else { parts.iter().map(|part| part.extent).collect() }
}

/// The layout with a dimension for each of the parts that go somewhere, if each thread then holds its own elements.
fn layout_of(cx: &mut Context, nest: &Nest, parts: &[Move]) -> Option<(Vec<Move>, Layout)> {
    let kept: Vec<Move> = parts.iter().copied().filter(|part| part.to.is_some()).collect();
    let renumbered = |&part: &Move| {
        let dim = kept.iter().position(|&own| own == part);
        Move { to: dim.map(|dim| Position { dim, unit: 1 }), ..part }
    };
    let layout = nest.layout.compose(&parts.iter().map(renumbered).collect::<Vec<_>>(), &shape_of(&kept))?;
    let indices = split(cx, nest, &kept);
    Pattern::new(cx, nest.vars, &indices)?.held(nest.layout, &layout, cx.kernel.threads)?;
    Some((kept, layout))
}

/// Whether different values of these parts always give different elements.
fn is_injective(parts: &[Move]) -> bool {
    let placed = || parts.iter().filter_map(|part| Some((part.to?, u64::from(part.extent))));
    placed().enumerate().all(|(place, (to, _))| {
        let below = placed()
            .enumerate()
            .filter(|&(n, (own, _))| n != place && own.dim == to.dim && own.unit <= to.unit);
        below.map(|(_, (own, extent))| u64::from(own.unit) * (extent - 1)).sum::<u64>() < to.unit.into()
    })
}

impl Partial {
    /// `None` if no two iterations are known to meet.
    fn new(cx: &mut Context, nest: &Nest, combine: Combine, to: &Access) -> Option<Partial> {
        let shape = &nest.layout.shape;
        let uses = |cx: &Context, expr, var: Var| cx.any(expr, |node| *node == Expr::Var(var));
        // What all iterations add to an index does not change which of them meet.
        let own_part = |&index: &ExprId| {
            let (sum, dtype) = (cx.simplifier().sum(index), cx.dtype(index));
            let (own, _) = sum.partition(|term, _| nest.vars.iter().any(|&var| uses(cx, term, var)));
            cx.simplifier().build(&own, dtype)
        };
        let own: Vec<_> = to.indices.iter().map(own_part).collect();
        let parts = Pattern::new(cx, nest.vars, &own).and_then(|pattern| pattern.moves(shape));
        let whole_index = |dim: usize| {
            let from = Position { dim, unit: 1 };
            let is_used = own.iter().any(|&index| uses(cx, index, nest.vars[dim]));
            (shape[dim] > 1).then_some(Move { from, extent: shape[dim], to: is_used.then_some(from) })
        };
        let whole: Vec<Move> = (0..shape.len()).filter_map(whole_index).collect();
        let finest = parts.as_ref().unwrap_or(&whole);
        let is_used =
            |part: &&Move| whole.iter().any(|own| own.from.dim == part.from.dim && own.to.is_some());
        let used: Vec<Move> = finest.iter().filter(is_used).copied().collect();
        if finest.iter().all(|part| part.to.is_some()) || used.len() > PART_LIMIT {
            return None;
        }
        let (space, dtype) = (cx.space(to.buffer), cx.element_type(to.buffer));
        // Other workgroups, or the other groups of a scope, may be combining into the same elements.
        let is_private = space == Space::Fragment || space == Space::Shared && !cx.config.is_scope;
        let is_plain = is_private && parts.as_deref().is_some_and(is_injective);
        let ((kept, layout), merge) = match layout_of(cx, nest, finest) {
            Some(found) => (found, if is_plain { Merge::Plain } else { Merge::Atomic }),
            None if used.iter().all(|part| part.from.unit == 1) => return None,
            None => (layout_of(cx, nest, &whole)?, Merge::Further(used)),
        };
        let name = format!("{}, in each thread", cx.kernel.buffers[to.buffer].name);
        let buffer = fragment(cx, &name, summed_in(dtype), &layout);
        cx.kernel.buffers[buffer].purpose = Purpose::Partial;
        Some(Partial {
            buffer,
            span: cx.span,
            combine,
            target: element(to.buffer, &to.indices),
            vars: nest.vars.to_vec(),
            layout: nest.layout.clone(),
            kept,
            merge,
        })
    }

    /// The target's element, where the loop's indices have these values.
    fn target_at(&self, cx: &mut Context, values: &[ExprId]) -> Vec<ExprId> {
        let mut renaming = renaming(cx, &self.vars, values);
        self.target.indices.iter().map(|&index| cx.substitute(index, &mut renaming)).collect()
    }

    fn serves(&self, cx: &mut Context, nest: &Nest, combine: Combine, to: &Access) -> bool {
        let values: Vec<_> = nest.vars.iter().map(|&var| cx.var(var)).collect();
        (self.target.buffer, self.combine) == (to.buffer, combine)
            && self.layout == *nest.layout
            && self.target_at(cx, &values) == to.indices
    }

    fn clear(&self, cx: &mut Context) {
        let (layout, dtype) = (cx.layout(self.buffer).clone(), cx.element_type(self.buffer));
        let value = exact_identity(cx, self.combine, dtype);
        over(cx, &layout, |cx, at| cx.emit(Op::Store { to: element(self.buffer, at), value }));
    }

    /// Emits the reduction over the threads. The result has one more dimension, of extent 1.
    fn totals(&self, cx: &mut Context) -> BufferId {
        let mut apart = cx.layout(self.buffer).clone();
        let rank = apart.shape.len();
        apart.shape.push(apart.copies());
        apart.dims.push(std::mem::take(&mut apart.replicas));
        let spread = fragment(cx, "terms", cx.element_type(self.buffer), &apart);
        over(cx, &apart, |cx, at| transfer(cx, element(self.buffer, &at[..rank]), element(spread, at)));
        reduce_fragment(cx, self.combine, spread, rank)
    }

    /// The loop's indices, from the values of some of their parts.
    fn joined(&self, cx: &mut Context, parts: &[Move], values: &[ExprId]) -> Vec<ExprId> {
        let mut indices = vec![cx.i32(0); self.vars.len()];
        for (Move { from, .. }, &value) in parts.iter().zip(values) {
            indices[from.dim] = cx.add_scaled(indices[from.dim], value, from.unit);
        }
        indices
    }

    /// Emits the statements that combine one total into the target, for the iterations with these indices.
    fn apply(&self, cx: &mut Context, total: Access, indices: &[ExprId]) {
        let Partial { combine, target: Access { buffer, .. }, .. } = *self;
        let (dtype, wide) = (cx.element_type(buffer), cx.element_type(self.buffer));
        let (exists, total) = (total.mask, cx.load(total, 1));
        // An element that no iteration reached is left alone. It may lie outside the tile, or belong to another workgroup.
        let identity = exact_identity(cx, combine, wide);
        let is_reached = match (wide.is_float(), combine) {
            (true, Combine::Sum) => {
                let bits = if wide == DType::F64 { DType::U64 } else { DType::U32 };
                let [total, identity] = [total, identity].map(|value| cx.reinterpret(value, bits));
                cx.binary(Binary::Ne, total, identity)
            }
            (true, _) => cx.binary(Binary::Eq, total, total),
            (false, _) => cx.binary(Binary::Ne, total, identity),
        };
        let to =
            Access { buffer, indices: self.target_at(cx, indices), mask: Some(cx.both(is_reached, exists)) };
        if let Merge::Plain = self.merge {
            let old = cx.load(to.clone(), 1);
            let old = cx.cast(old, wide);
            let new = combined(cx, combine, old, total);
            let value = cx.cast(new, dtype);
            cx.emit(Op::Store { to, value });
        } else {
            let value = cx.cast(total, dtype);
            cx.emit(Op::Atomic { combine, to, value, result: None });
        }
    }

    fn merge(&self, cx: &mut Context, uniformity: &Uniformity) {
        let (totals, zero) = (self.totals(cx), cx.i32(0));
        let Merge::Further(parts) = &self.merge else {
            let layout = cx.layout(self.buffer).clone();
            return over(cx, &layout, |cx, at| {
                let indices = self.joined(cx, &self.kept, at);
                self.apply(cx, element(totals, &[at, &[zero]].concat()), &indices);
            });
        };
        let mut block = cx.block(|cx| {
            cx.parallel(&shape_of(parts), None, |cx, at| {
                let indices = self.joined(cx, parts, at);
                let at: Vec<_> =
                    self.kept.iter().map(|whole| indices[whole.from.dim]).chain([zero]).collect();
                let exists = at.iter().zip(&self.kept).fold(cx.bool(true), |all, (&index, whole)| {
                    let inside = cx.binary_int(Binary::Lt, index, whole.extent);
                    cx.both(all, Some(inside))
                });
                self.apply(cx, Access { mask: Some(exists), ..element(totals, &at) }, &indices);
            })
        });
        let chosen = natural::of_loop(cx, &block[0].op);
        if let Op::Parallel { layout, .. } = &mut block[0].op {
            *layout = Some(chosen);
        }
        let block = privatize(cx, uniformity, block);
        cx.emit_all(block);
    }
}

/// Decides how long each partial result may go on gathering before it is merged.
struct Placement<'a> {
    uniformity: &'a Uniformity,
    partials: &'a [Partial],
}

impl Placement<'_> {
    /// Whether a partial result can be cleared before a statement and merged after it.
    fn can_span(&self, cx: &Context, partial: &Partial, stmt: &Stmt) -> bool {
        let (target, alone) = (partial.target.buffer, std::slice::from_ref(stmt));
        let is_parallel = matches!(stmt.op, Op::Parallel { .. });
        let data = &cx.kernel.buffers[target];
        let is_rival = |buffer| {
            let mut others = self.partials.iter().filter(|other| other.combine != partial.combine);
            others.any(|other| other.buffer == buffer && other.target.buffer == target)
        };
        let in_index = |var: &Var| {
            let uses = |&index: &ExprId| cx.any(index, |node| *node == Expr::Var(*var));
            !partial.vars.contains(var) && partial.target.indices.iter().any(uses)
        };
        // Another write to global memory may tell other workgroups that this one has added its part.
        let may_signal = |op: &Op| {
            let writes = |&(buffer, effect): &(BufferId, Effect)| {
                effect != Effect::Read && buffer != target && cx.space(buffer) == Space::Global
            };
            matches!(op, Op::Call(_) | Op::Loop { .. }) || op.effects().iter().any(writes)
        };
        // The code around a scope is not seen here, and the tiles of a pool overlap.
        let is_confined = cx.config.is_scope || data.address.is_some();
        if is_parallel && contributes(partial, stmt) {
            return true;
        }
        !is_confined
            && !has_jump(alone)
            && only_combines(stmt, target, partial.combine)
            && !visit::any(alone, &mut |stmt| {
                stmt.op.defines().iter().any(in_index)
                    || stmt.op.accesses().any(|access| is_rival(access.buffer))
                    || data.space == Space::Global && may_signal(&stmt.op)
            })
    }

    /// Clears and merges a partial result around the longest runs of statements that allow it.
    fn place(&self, cx: &mut Context, partial: &Partial, block: Block) -> Block {
        let flush = |cx: &mut Context, run: &mut Block| {
            let Some(last) = run.iter().rposition(|stmt| contributes(partial, stmt)) else { return };
            let rest = run.split_off(last + 1);
            cx.span = partial.span;
            partial.clear(cx);
            cx.emit_all(std::mem::take(run));
            partial.merge(cx, self.uniformity);
            cx.emit_all(rest);
        };
        cx.block(|cx| {
            let mut run = Block::new();
            for mut stmt in block {
                let contributes = contributes(partial, &stmt);
                if (contributes || !run.is_empty()) && self.can_span(cx, partial, &stmt) {
                    run.push(stmt);
                    continue;
                }
                flush(cx, &mut run);
                for inner in stmt.op.blocks_mut().filter(|_| contributes) {
                    *inner = self.place(cx, partial, std::mem::take(inner));
                }
                match stmt.op {
                    // The merges that it now holds need their barriers.
                    Op::NoBarrier { body } if contributes => cx.emit_all(body),
                    _ => cx.emit_all(vec![stmt]),
                }
            }
            flush(cx, &mut run);
        })
    }
}

fn contributes(partial: &Partial, stmt: &Stmt) -> bool {
    visit::any(std::slice::from_ref(stmt), &mut |stmt| {
        stmt.op.accesses().any(|access| access.buffer == partial.buffer)
    })
}
