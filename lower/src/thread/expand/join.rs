//! Joins the accesses of separate statements into vectors, as in per-thread code that was unrolled.
//!
//! ```text
//! a = x[8 * t]; y[8 * t] = a; b = x[8 * t + 1]; y[8 * t + 1] = b    ->    v = x[8 * t : +2]; y[8 * t : +2] = v
//! ```
//!
//! Loads move up to the first of their vector, and stores down to the last. An access passes another to the same
//! buffer only if both read, or both lie in one aligned vector, which no other thread's can overlap in part.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Block, BufferId, ExprId, Op, Space, Stmt, visit};

use super::vector::Neighbours;
use crate::Context;

/// No more accesses than this wait to be joined, which keeps the work linear.
const WINDOW: usize = 256;

/// An access of one element, which has not been joined yet.
struct Pending {
    /// Its statement.
    at: usize,
    access: Access,
    /// What it stores.
    value: Option<ExprId>,
    neighbours: Neighbours,
    constant: i128,
}

#[derive(Default)]
struct Joiner {
    replaced: FxHashMap<ExprId, ExprId>,
}

pub fn run(cx: &mut Context) {
    let (mut body, mut joiner) = (std::mem::take(&mut cx.kernel.body), Joiner::default());
    joiner.block(cx, &mut body);
    if !joiner.replaced.is_empty() {
        visit::walk_mut(&mut body, &mut |stmt| {
            stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut joiner.replaced))
        });
    }
    crate::thread::owned::gather_stores(cx, &mut body);
    cx.kernel.body = body;
}

impl Joiner {
    fn block(&mut self, cx: &mut Context, block: &mut Block) {
        let mut statements: Vec<Option<Stmt>> = std::mem::take(block).into_iter().map(Some).collect();
        let mut open = BTreeMap::<BufferId, Vec<Pending>>::new();
        for at in 0..statements.len() {
            let op = &mut statements[at].as_mut().expect("only earlier ones are gone").op;
            let (access, value, length) = match op {
                Op::Load { result, from } => (from.clone(), None, cx.vars[*result].ty.length),
                Op::Store { to, value } => (to.clone(), Some(*value), cx.ty(*value).length),
                op => {
                    op.blocks_mut().for_each(|inner| self.block(cx, inner));
                    std::mem::take(&mut open)
                        .into_values()
                        .for_each(|all| self.join(cx, all, &mut statements));
                    continue;
                }
            };
            let space = cx.space(access.buffer);
            if space == Space::Fragment {
                continue;
            }
            let (neighbours, constant) = cx.neighbours(&access);
            let (width, waiting) = (cx.widest(&neighbours), open.entry(access.buffer).or_default());
            let passes = |other: &Pending| {
                let is_near =
                    space == Space::Local || other.constant.div_euclid(width) == constant.div_euclid(width);
                let is_apart = other.constant != constant || other.value.is_none();
                value.is_none() && other.value.is_none()
                    || other.neighbours == neighbours && is_near && is_apart
            };
            if length > 1 || waiting.len() == WINDOW || !waiting.iter().all(passes) {
                self.join(cx, std::mem::take(waiting), &mut statements);
            }
            if length == 1 {
                waiting.push(Pending { at, access, value, neighbours, constant });
            }
        }
        open.into_values().for_each(|all| self.join(cx, all, &mut statements));
        *block = statements.into_iter().flatten().collect();
    }

    fn join(&mut self, cx: &mut Context, all: Vec<Pending>, statements: &mut [Option<Stmt>]) {
        let (stores, loads): (Vec<_>, Vec<_>) = all.into_iter().partition(|pending| pending.value.is_some());
        for kind in [loads, stores].into_iter().filter(|kind| kind.len() > 1) {
            let vectors = cx.vectors(&kind.iter().map(|pending| &pending.access).collect::<Vec<_>>());
            for vector in vectors.into_iter().filter(|vector| vector.len() > 1) {
                let (first, places) =
                    (&kind[vector[0][0]], vector.iter().flatten().map(|&member| kind[member].at));
                let at =
                    if first.value.is_some() { places.max() } else { places.min() }.expect("it has members");
                cx.span = statements[at].as_ref().expect("each is joined once").span;
                let mut joined = cx.block(|cx| {
                    if first.value.is_some() {
                        let items: Vec<_> = vector.iter().filter_map(|same| kind[same[0]].value).collect();
                        let value = cx.vector(&items);
                        return cx.emit(Op::Store { to: first.access.clone(), value });
                    }
                    let whole = cx.load(first.access.clone(), vector.len() as u32);
                    for (index, same) in (0..).zip(&vector) {
                        for stmt in same.iter().flat_map(|&member| &statements[kind[member].at]) {
                            self.replaced.insert(cx.var(stmt.op.defines()[0]), cx.extract(whole, index));
                        }
                    }
                });
                vector.iter().flatten().for_each(|&member| statements[kind[member].at] = None);
                statements[at] = joined.pop();
            }
        }
    }
}
