//! Which bytes of shared memory an access touches, and by which thread. Barrier insertion asks, to tell a real
//! conflict from two accesses that only name the same buffer.
//!
//! ```text
//! for i in serial(16): s[i * 256 + thread] = ...     element e is thread e % 256's
//! if thread < 64: ... = s[4096 + thread]             elements 4096..4160, which the loop does not touch
//! ```
//!
//! Shared memory is small, so addresses are simply evaluated, for every thread and every value that the variables in
//! them can have. That sees through swizzles and padding. A footprint may be too large, but never too small: an access
//! that cannot be evaluated touches all of its buffer, as any thread.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::{Access, Binary, BufferId, DType, Expr, ExprId, Op, Stmt, Unary, number, visit};

use crate::Context;

/// The most combinations of values that the variables of one address may have.
const CASE_LIMIT: i128 = 256;
/// The most addresses that are evaluated for one kernel, which bounds the time taken.
const ADDRESS_LIMIT: usize = 1 << 21;

/// For each thread, whether it may run a statement.
pub type Active = Rc<[bool]>;
/// An expression's value in each thread.
type Values = Rc<[i64]>;

/// A load, a store or an atomic, with the threads that may make it.
#[derive(Clone)]
pub struct Site {
    offset: ExprId,
    length: u32,
    is_atomic: bool,
    active: Active,
}

/// Who touches an element, if not one thread.
const NOBODY: u16 = u16::MAX;
const SEVERAL: u16 = u16::MAX - 1;

/// Accesses to one buffer. Their addresses are evaluated only when they are asked for, and once.
#[derive(Clone, Default)]
pub struct Footprint {
    sites: Vec<Site>,
    is_whole: bool,
    /// For each element, the thread that touches it in the first `evaluated` sites.
    owners: Vec<u16>,
    evaluated: usize,
}

impl Footprint {
    /// Adds an access, or with `None` all of the buffer.
    pub fn add(&mut self, site: Option<Site>) {
        self.is_whole |= site.is_none();
        self.sites.extend(site);
    }

    pub fn extend(&mut self, other: Footprint) {
        self.is_whole |= other.is_whole;
        self.sites.extend(other.sites);
    }
}

/// Evaluates the addresses of one kernel.
pub struct Evaluator {
    threads: usize,
    /// The buffers that something other than a thread's own load, store or atomic reaches.
    opaque: FxHashSet<BufferId>,
    /// The value of each expression that depends on nothing but the thread, and `None` for any other.
    fixed: FxHashMap<ExprId, Option<Values>>,
    addresses_left: usize,
}

impl Evaluator {
    pub fn new(cx: &Context, block: &[Stmt]) -> Evaluator {
        let mut opaque = FxHashSet::default();
        // A load or a store next to a call may stand for part of an instruction of the whole wave, such as `ldmatrix`.
        let mut of_calls = FxHashSet::default();
        visit::walk(block, &mut |stmt| {
            if let Op::Call(call) = &stmt.op {
                let arguments = call.arguments.iter().map(|&argument| &cx[argument]);
                of_calls.extend(
                    arguments.filter_map(|node| if let Expr::Var(var) = node { Some(*var) } else { None }),
                );
                of_calls.extend(&call.results);
            }
        });
        visit::walk(block, &mut |stmt| {
            let effects = match &stmt.op {
                Op::Load { result, .. } if !of_calls.contains(result) => return,
                Op::Store { value, .. } if !matches!(cx[*value], Expr::Var(var) if of_calls.contains(&var)) =>
                {
                    return;
                }
                Op::Atomic { .. } | Op::Sync(_) => return,
                Op::AsyncCopy { body } | Op::Async { body, .. } | Op::FillStage { body, .. } => {
                    [visit::effects(body), stmt.op.effects()].concat()
                }
                op => op.effects(),
            };
            opaque.extend(effects.into_iter().map(|(buffer, _)| buffer));
        });
        let threads = cx.kernel.threads as usize;
        Evaluator { threads, opaque, fixed: FxHashMap::default(), addresses_left: ADDRESS_LIMIT }
    }

    pub fn all_threads(&self) -> Active {
        vec![true; self.threads].into()
    }

    /// Those of the active threads in which a condition may come out as `outcome`.
    pub fn narrow(&mut self, cx: &Context, active: &Active, condition: ExprId, outcome: bool) -> Active {
        if let Some(values) = self.values(cx, condition, &mut None) {
            return active.iter().zip(&*values).map(|(&is, &value)| is && (value != 0) == outcome).collect();
        }
        match (&cx[condition], outcome) {
            (&Expr::Binary(Binary::And, a, b), true) | (&Expr::Binary(Binary::Or, a, b), false) => {
                let active = self.narrow(cx, active, a, outcome);
                self.narrow(cx, &active, b, outcome)
            }
            (&Expr::Unary(Unary::Not, a), _) => self.narrow(cx, active, a, !outcome),
            _ => active.clone(),
        }
    }

    /// A statement's access to shared memory, if the active threads make it themselves.
    pub fn site(&mut self, cx: &Context, op: &Op, active: &Active) -> Option<Site> {
        let (Access { buffer, indices, mask }, length) = match op {
            Op::Load { result, from } => (from, cx.vars[*result].ty.length),
            Op::Store { to, value } | Op::Atomic { to, value, .. } => (to, cx.ty(*value).length),
            _ => return None,
        };
        // Two 4-bit elements may come to share a byte.
        if self.opaque.contains(buffer) || cx.element_type(*buffer).bits() < 8 {
            return None;
        }
        let active = mask.map_or_else(|| active.clone(), |mask| self.narrow(cx, active, mask, true));
        // LLVM may have every thread make a load whose address it knows, and discard what the others get.
        let is_known = cx.as_int(indices[0]).is_some() || active.iter().filter(|&&is| is).count() == 1;
        if matches!(op, Op::Load { .. }) && is_known && active.contains(&false) {
            return None;
        }
        Some(Site { offset: indices[0], length, is_atomic: matches!(op, Op::Atomic { .. }), active })
    }

    /// Whether one thread may touch a byte in `earlier` that another touches in `later`. The buffers are the same, or
    /// have their final addresses.
    pub fn meet(
        &mut self,
        cx: &mut Context,
        (first, earlier): (BufferId, &mut Footprint),
        (second, later): (BufferId, &Footprint),
    ) -> bool {
        if earlier.is_whole || later.is_whole {
            return true;
        }
        let [(start, size), (later_start, later_size)] = [first, second].map(|buffer| {
            let address = cx.kernel.buffers[buffer].address.unwrap_or(0);
            (address as usize, cx.element_type(buffer).bits() as usize / 8)
        });
        earlier.owners.resize(cx.bytes(first) as usize / size, NOBODY);
        for site in &earlier.sites[earlier.evaluated..] {
            earlier.is_whole = !self.all(cx, first, site, |thread, elements| {
                for owner in &mut earlier.owners[elements] {
                    *owner = if *owner == NOBODY || *owner == thread { thread } else { SEVERAL };
                }
                true
            });
            if earlier.is_whole {
                return true;
            }
        }
        earlier.evaluated = earlier.sites.len();
        let owners = &earlier.owners;
        !later.sites.iter().all(|site| {
            self.all(cx, second, site, |thread, elements| {
                let byte = |element: usize| (later_start + element * later_size).saturating_sub(start);
                let end = byte(elements.end).div_ceil(size).min(owners.len());
                let met = &owners[(byte(elements.start) / size).min(end)..end];
                met.iter().all(|&owner| owner == NOBODY || owner == thread)
            })
        })
    }

    /// Whether a site can be evaluated, and `test` holds for each thread and each run of elements that it may touch.
    fn all(
        &mut self,
        cx: &mut Context,
        buffer: BufferId,
        site: &Site,
        mut test: impl FnMut(u16, Range<usize>) -> bool,
    ) -> bool {
        let mut unknowns = Vec::new();
        if !self.find_unknowns(cx, site.offset, &mut unknowns, &mut FxHashMap::default()) {
            return false;
        }
        let size = i64::from(cx.element_type(buffer).bits() / 8);
        let count = cx.bytes(buffer) as i64 / size;
        // An atomic on part of a word may be a compare-and-swap of all of it.
        let unit = if site.is_atomic { (4 / size).max(1) } else { 1 };
        (0..cases(&unknowns) as i64).all(|mut case| {
            let Some(left) = self.addresses_left.checked_sub(self.threads) else { return false };
            self.addresses_left = left;
            let mut given = FxHashMap::default();
            for unknown in &unknowns {
                let value = unknown.low + case % unknown.count * unknown.step;
                given.insert(unknown.id, vec![value; self.threads].into());
                case /= unknown.count;
            }
            let offsets = self.values(cx, site.offset, &mut Some(given)).expect("its unknowns are given");
            (0..self.threads).filter(|&thread| site.active[thread]).all(|thread| {
                // No access that is made leaves its buffer, but some cases here never happen.
                let first = offsets[thread] / unit * unit;
                let end = (offsets[thread] + i64::from(site.length) + unit - 1) / unit * unit;
                test(thread as u16, first.clamp(0, count) as usize..end.clamp(0, count) as usize)
            })
        })
    }

    /// Adds the parts of an expression whose values must be tried in turn, and says whether they are few enough. It
    /// takes the innermost that will do, since parts are tried as if they were independent.
    fn find_unknowns(
        &mut self,
        cx: &mut Context,
        id: ExprId,
        unknowns: &mut Vec<Unknown>,
        found: &mut FxHashMap<ExprId, bool>,
    ) -> bool {
        if self.values(cx, id, &mut None).is_some() {
            return true;
        }
        if let Some(&is_found) = found.get(&id) {
            return is_found;
        }
        let (before, mut operands) = (unknowns.len(), Vec::new());
        cx[id].for_each(|operand| operands.push(operand));
        let mut is_found = is_evaluable(cx, id)
            && operands.into_iter().all(|operand| self.find_unknowns(cx, operand, unknowns, found));
        if !is_found {
            if unknowns.len() > before {
                // What was found inside rests on the unknowns that are dropped here.
                unknowns.truncate(before);
                found.retain(|_, is_found| !*is_found);
            }
            if let Some(unknown) = Unknown::of(cx, id) {
                is_found = cases(unknowns) * i128::from(unknown.count) <= CASE_LIMIT;
                unknowns.extend(is_found.then_some(unknown));
            }
        }
        found.insert(id, is_found);
        is_found
    }

    /// An expression's value in each thread, if it depends only on the thread and on what is `given`.
    fn values(
        &mut self,
        cx: &Context,
        id: ExprId,
        given: &mut Option<FxHashMap<ExprId, Values>>,
    ) -> Option<Values> {
        match (self.fixed.get(&id), &given) {
            (Some(Some(values)), _) => return Some(values.clone()),
            (Some(None), None) => return None,
            (_, Some(given)) if given.contains_key(&id) => return Some(given[&id].clone()),
            _ => {}
        }
        let values = self.compute(cx, id, given);
        match given {
            Some(given) => given.extend(values.clone().map(|values| (id, values))),
            None => drop(self.fixed.insert(id, values.clone())),
        }
        values
    }

    fn compute(
        &mut self,
        cx: &Context,
        id: ExprId,
        given: &mut Option<FxHashMap<ExprId, Values>>,
    ) -> Option<Values> {
        let dtype = cx.dtype(id);
        let wrap = |value: i128| number::decode_int(dtype, number::encode_int(dtype, value)) as i64;
        Some(match cx[id] {
            _ if !is_evaluable(cx, id) => return None,
            Expr::Const(_) => vec![cx.as_int(id)? as i64; self.threads].into(),
            Expr::Thread => (0..self.threads as i64).collect(),
            Expr::Cast(a) => self.values(cx, a, given)?.iter().map(|&a| wrap(a.into())).collect(),
            Expr::Binary(op, a, b) => {
                let (operands, a, b) = (cx.dtype(a), self.values(cx, a, given)?, self.values(cx, b, given)?);
                a.iter().zip(&*b).map(|(&a, &b)| wrap(op.on_ints(operands, a.into(), b.into()))).collect()
            }
            Expr::Select(condition, a, b) => {
                let condition = self.values(cx, condition, given)?;
                let (a, b) = (self.values(cx, a, given)?, self.values(cx, b, given)?);
                (0..self.threads).map(|n| if condition[n] != 0 { a[n] } else { b[n] }).collect()
            }
            _ => unreachable!("nothing else is evaluable"),
        })
    }
}

fn is_index(cx: &Context, id: ExprId) -> bool {
    cx.ty(id).length == 1 && matches!(cx.dtype(id), DType::I32 | DType::I64 | DType::Bool)
}

/// Whether a node's value can be computed from its operands'.
fn is_evaluable(cx: &Context, id: ExprId) -> bool {
    is_index(cx, id)
        && match cx[id] {
            Expr::Cast(_) => cx.dtype(id) != DType::Bool,
            Expr::Const(_) | Expr::Thread | Expr::Binary(..) | Expr::Select(..) => true,
            _ => false,
        }
}

/// A part of an address that is one of `count` values, which may be another in each thread.
struct Unknown {
    id: ExprId,
    low: i64,
    step: i64,
    count: i64,
}

impl Unknown {
    fn of(cx: &mut Context, id: ExprId) -> Option<Unknown> {
        let facts = is_index(cx, id).then(|| cx.simplifier().facts(id))?;
        let step = facts.multiple.max(1);
        let low = facts.low.div_euclid(step) * step;
        let count = (facts.high - low) / step + 1;
        (1..=CASE_LIMIT).contains(&count).then_some(())?;
        Some(Unknown { id, low: low.try_into().ok()?, step: step.try_into().ok()?, count: count as i64 })
    }
}

fn cases(unknowns: &[Unknown]) -> i128 {
    unknowns.iter().map(|unknown| i128::from(unknown.count)).product()
}
