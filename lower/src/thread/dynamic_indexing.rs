//! Keeps a small array in registers though its index is known only at run time. Registers cannot be indexed, so each
//! access becomes a select for each place that the index can name.
//!
//! ```text
//! v = own[thread % 3]    ->    v = own[2] if thread % 3 == 2 else own[1] if thread % 3 == 1 else own[0]
//! own[i] = v             ->    own[0] = v if i == 0 else own[0]; own[1] = v if i == 1 else own[1]; ...
//! ```
//!
//! An array with an access that would take too many selects is left as it is, and usually ends up in scratch memory.

use rustc_hash::FxHashSet;
use wavetile_ir::{Access, Binary, DType, Diagnostic, ExprId, Op, Space, Type, visit};

use crate::Context;

/// The most selects of a register that one access may take.
const SELECT_LIMIT: usize = 32;
/// The same where all threads have one index, by which some targets can address registers.
const UNIFORM_SELECT_LIMIT: usize = 8;
/// The most selects for a kernel, past which scratch memory makes for shorter code.
const KERNEL_LIMIT: usize = 4096;

/// The access and the type of a load or a store at a run-time place in a thread's own array.
fn indexed<'a>(cx: &Context, op: &'a Op) -> Option<(&'a Access, Type)> {
    let (access, ty) = match op {
        Op::Load { result, from } => (from, cx.vars[*result].ty),
        Op::Store { to, value } => (to, cx.ty(*value)),
        _ => return None,
    };
    (cx.space(access.buffer) == Space::Local && cx.as_int(access.indices[0]).is_none())
        .then_some((access, ty))
}

/// Where such an access may start.
fn places(cx: &mut Context, access: &Access, ty: Type) -> Vec<u32> {
    let last = i128::from(cx.kernel.shape(access.buffer)[0]) - i128::from(ty.length);
    let range = cx.facts(access.indices[0]);
    let mut sum = cx.simplifier().exact_sum(access.indices[0]);
    let constant = std::mem::take(&mut sum.constant);
    let step = cx.simplifier().sum_facts(&sum).multiple.max(1);
    let first = range.low.max(0) + (constant - range.low.max(0)).rem_euclid(step);
    let all = std::iter::successors(Some(first), |place| Some(place + step));
    all.take_while(|&place| place <= range.high.min(last))
        .take(SELECT_LIMIT + 1)
        .map(|place| place as u32)
        .collect()
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let (mut accesses, mut left_alone) = (Vec::new(), FxHashSet::default());
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        op @ (Op::Load { .. } | Op::Store { .. }) => {
            accesses.extend(indexed(cx, op).map(|(access, ty)| (access.clone(), ty)));
        }
        op => left_alone.extend(op.effects().into_iter().map(|(buffer, _)| buffer)),
    });
    let mut total = 0;
    for (access, ty) in &accesses {
        let selects = places(cx, access, *ty).len() * ty.bytes().div_ceil(4) as usize;
        let limit = if cx.facts(access.indices[0]).uniform { UNIFORM_SELECT_LIMIT } else { SELECT_LIMIT };
        total += if left_alone.contains(&access.buffer) { 0 } else { selects };
        if selects > limit || total > KERNEL_LIMIT {
            left_alone.insert(access.buffer);
        }
    }
    if accesses.iter().all(|(access, _)| left_alone.contains(&access.buffer)) {
        return Ok(());
    }
    cx.replace(|cx, op| {
        let (access, ty) = indexed(cx, op).filter(|(access, _)| !left_alone.contains(&access.buffer))?;
        let mut loaded = None;
        for place in places(cx, access, ty) {
            let here = cx.register(access.buffer, place);
            let (old, is_here) =
                (cx.load(here.clone(), ty.length), cx.binary_int(Binary::Eq, access.indices[0], place));
            if let Op::Store { value, .. } = *op {
                let is_stored = cx.both(is_here, access.mask);
                let value = select(cx, is_stored, value, old);
                cx.emit(Op::Store { to: here, value });
            } else {
                loaded = Some(loaded.map_or(old, |other| select(cx, is_here, old, other)));
            }
        }
        let zero = cx.zero(ty);
        let loaded = loaded.unwrap_or(zero);
        Some(vec![access.mask.map_or(loaded, |mask| select(cx, mask, loaded, zero))])
    })
}

/// A select that moves small elements a register at a time.
fn select(cx: &mut Context, condition: ExprId, a: ExprId, b: ExprId) -> ExprId {
    let ty = cx.ty(a);
    if ty.dtype.bits() >= 32 || !ty.bytes().is_multiple_of(4) {
        return cx.select(condition, a, b);
    }
    let [a, b] =
        [a, b].map(|value| cx.reinterpret(value, Type { dtype: DType::U32, length: ty.bytes() / 4 }));
    let chosen = cx.select(condition, a, b);
    cx.reinterpret(chosen, ty)
}
