//! Finds accesses that need no barrier between them, because each element is only ever touched by one thread.
//!
//! ```text
//! y[tile * 1024 + thread * 4 + c],  c < 4        an address's digit `// 4 % 256` names its thread
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::{Access, Block, BufferId, DType, Expr, Op, Space, Stmt, visit};

use crate::Context;
use crate::simplify::Sum;

/// A digit of the thread's index, as its unit and extent, and the stride that it has in an address.
type Digit = (i128, i128, i128);

/// The buffers in these spaces of which no two threads of a workgroup touch the same element.
pub fn buffers(cx: &mut Context, body: &[Stmt], spaces: &[Space]) -> FxHashSet<BufferId> {
    let written: FxHashSet<_> = visit::effects(body)
        .into_iter()
        .filter(|&(buffer, effect)| effect != visit::Effect::Read && spaces.contains(&cx.space(buffer)))
        .map(|(buffer, _)| buffer)
        .collect();
    let mut found = FxHashMap::<BufferId, Option<Vec<Digit>>>::default();
    visit::walk(body, &mut |stmt| {
        for (buffer, _) in stmt.op.effects() {
            if written.contains(&buffer) && found.get(&buffer) != Some(&None) {
                let digits = owner_of(cx, &stmt.op);
                let known = found.entry(buffer).or_insert_with(|| digits.clone());
                *known = known.take().filter(|known| Some(known) == digits.as_ref());
            }
        }
    });
    found.into_iter().filter(|(_, digits)| digits.is_some()).map(|(buffer, _)| buffer).collect()
}

/// Makes one phase of a thread's stores to a buffer that follow one another, as far as they stay the thread's own.
pub fn gather_stores(cx: &mut Context, block: &mut Block) {
    let mut open: Option<(BufferId, Vec<Digit>, Block)> = None;
    for mut stmt in std::mem::take(block) {
        let buffer = stmt.op.accesses().next().map(|access| access.buffer);
        let is_store = matches!(stmt.op, Op::Store { .. });
        let in_memory = buffer.filter(|&buffer| matches!(cx.space(buffer), Space::Global | Space::Shared));
        let own = in_memory.filter(|_| is_store).and_then(|buffer| Some((buffer, owner_of(cx, &stmt.op)?)));
        // The stores move down past loads of other buffers, and past whatever the thread does with its registers.
        let ends = |(gathered, digits, _): &mut (BufferId, Vec<Digit>, Block)| match &own {
            Some((buffer, own)) => buffer != gathered || own != digits,
            None if matches!(stmt.op, Op::Load { .. }) => buffer == Some(*gathered),
            None => !is_store || in_memory.is_some(),
        };
        block.extend(open.take_if(ends).map(|(.., stores)| phase(stores)));
        if let Some((buffer, digits)) = own {
            open.get_or_insert((buffer, digits, Vec::new())).2.push(stmt);
            continue;
        }
        if !matches!(stmt.op, Op::NoBarrier { .. } | Op::AsyncCopy { .. }) {
            stmt.op.blocks_mut().for_each(|inner| gather_stores(cx, inner));
        }
        block.push(stmt);
    }
    block.extend(open.map(|(.., stores)| phase(stores)));
}

fn phase(mut stores: Block) -> Stmt {
    let span = stores[0].span;
    if stores.len() == 1 { stores.remove(0) } else { Stmt { op: Op::NoBarrier { body: stores }, span } }
}

fn owner_of(cx: &mut Context, op: &Op) -> Option<Vec<Digit>> {
    let (access, length) = match op {
        Op::Store { to, value } | Op::Atomic { to, value, .. } => (to, cx.ty(*value).length),
        Op::Load { result, from } => (from, cx.vars[*result].ty.length),
        _ => return None,
    };
    owner(cx, access, length)
}

/// The digits by which a flat access's addresses name the thread that makes it, if they do.
pub fn owner(cx: &mut Context, access: &Access, length: u32) -> Option<Vec<Digit>> {
    let (threads, parts) = (i128::from(cx.kernel.threads), access.indices.iter());
    let parts: Vec<Sum> = parts.map(|&part| cx.simplifier().exact_sum(part)).collect();
    let (own, whole) = (parts.last()?, parts.iter().fold(Sum::default(), |total, part| total.plus(1, part)));
    let mut digits = Vec::new();
    for &(term, stride) in &own.terms {
        let narrow = match cx[term] {
            Expr::Cast(narrow) if cx.dtype(narrow) == DType::I32 => narrow,
            _ => term,
        };
        let (of, unit, extent) = cx.simplifier().as_digit(narrow);
        if cx[of] != Expr::Thread {
            continue;
        }
        // All else must either leave this digit and those under it alone, or stay under it.
        let extent = extent.unwrap_or((threads + unit - 1) / unit);
        let Some(period) = stride.checked_mul(extent).filter(|&period| period > 0) else { continue };
        let (mut simplifier, rest) = (cx.simplifier(), whole.clone().plus(-stride, &Sum::term(term)));
        let (_, mut under) = rest
            .partition(|term, factor| simplifier.facts(term).multiple.saturating_mul(factor) % period == 0);
        under.constant = under.constant.rem_euclid(period);
        let range = simplifier.sum_facts(&under);
        if range.low >= 0 && range.high + i128::from(length) <= stride {
            digits.push((unit, extent, stride));
        }
    }
    // Of digits that start together, the longest says all that the others do.
    digits.sort_by_key(|&(unit, extent, stride)| (unit, -extent, stride));
    digits.dedup_by_key(|&mut (unit, ..)| unit);
    let covered =
        digits.iter().try_fold(1, |next, &(unit, extent, _)| (unit == next).then_some(unit * extent))?;
    (covered >= threads).then_some(digits)
}
