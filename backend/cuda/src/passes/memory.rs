//! Masked accesses to global memory, and asynchronous copies, as predicated instructions. A branch round each would keep the
//! assembler from having several in flight.

use num_integer::gcd;
use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, DType, Diagnostic, Expr, ExprId, Op, Space, Stmt, Type, Unary};
use wavetile_lower::{Context, remove_dead_code};

use crate::op;
use crate::operator::flat_address;

/// The most groups of `cp.async` that a wait can leave open.
const PENDING_LIMIT: u32 = 63;

/// Emits a `cp.async` for each store of an asynchronous copy, after the loads that only serve its address.
fn start_copies(cx: &mut Context, body: &[Stmt]) {
    let stored = |stmt: &Stmt| if let Op::Store { value, .. } = stmt.op { Some(value) } else { None };
    let (values, mut sources): (Vec<_>, _) = (body.iter().filter_map(stored).collect(), FxHashMap::default());
    for stmt in body {
        match &stmt.op {
            Op::Load { result, from } if values.contains(&cx.var(*result)) => {
                sources.insert(cx.var(*result), from);
            }
            Op::Store { to, value } => {
                start_copy(cx, sources[value], to, cx.ty(*value).bytes());
            }
            lookup => cx.emit(lookup.clone()),
        }
    }
}

fn start_copy(cx: &mut Context, from: &Access, to: &Access, bytes: u32) {
    let [address, offset, mask] = predicated_address(cx, from);
    let arguments = [flat_address(cx, to), address, offset, cx.unary(Unary::Not, mask)];
    cx.call_on(op::async_copy(bytes), &arguments, &[], &[from.buffer], &[to.buffer]);
}

/// Makes `cp.async`s of the copies that the script waits for, where they are pieces of 4, 8 or 16 bytes.
pub fn select_copies_by_hand(cx: &mut Context) {
    let mut kernel = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut kernel, &mut |stmt| {
        let Op::Async { body, .. } = &mut stmt.op else { return };
        let (mut body, mut sources) = (std::mem::take(body), FxHashMap::default());
        visit::walk_mut(&mut body, &mut |inner| match &inner.op {
            Op::Load { result, from } => _ = sources.insert(cx.var(*result), from.clone()),
            Op::Store { to, value } if to.mask.is_none() && [4, 8, 16].contains(&cx.ty(*value).bytes()) => {
                cx.span = inner.span;
                if let Some(from) = sources.get(value) {
                    inner.op = Op::NoBarrier {
                        body: cx.block(|cx| start_copy(cx, from, to, cx.ty(*value).bytes())),
                    };
                }
            }
            _ => {}
        });
        remove_dead_code(cx, &mut body);
        stmt.op = Op::NoBarrier { body };
    });
    cx.kernel.body = kernel;
}

/// Makes `cp.async`s of each of a producer's gathers, and leaves them together in a block.
pub fn select_gathers(cx: &mut Context) {
    let mut kernel = std::mem::take(&mut cx.kernel.body);
    visit::walk_mut(&mut kernel, &mut |stmt| {
        let Op::FillStage { body: copies, .. } = &mut stmt.op else { return };
        for copy in copies {
            if let Op::AsyncCopy { body } = &copy.op {
                cx.span = copy.span;
                copy.op = Op::NoBarrier { body: cx.block(|cx| start_copies(cx, body)) };
            }
        }
    });
    cx.kernel.body = kernel;
}

/// Makes `cp.async`s of the other asynchronous copies, in groups as large as the waits allow.
pub fn select_async_copies(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_copy = |stmt: &Stmt| matches!(stmt.op, Op::AsyncCopy { .. });
    let mut group = 0;
    visit::walk(&cx.kernel.body, &mut |stmt| {
        let counts = stmt.op.blocks().map(|block| block.iter().filter(|inner| is_copy(inner)).count() as u32);
        let pending = if let Op::AsyncWait { pending } = stmt.op { pending } else { 0 };
        group = counts.chain([pending]).fold(group, gcd);
    });
    let group = gcd(group, cx.kernel.body.iter().filter(|stmt| is_copy(stmt)).count() as u32);
    if group == 0 {
        return Ok(());
    }
    let mut started = 0;
    cx.replace(|cx, op| match op {
        Op::AsyncCopy { body } => {
            start_copies(cx, body);
            started += 1;
            if started % group == 0 {
                cx.call(op::ASYNC_COPY_COMMIT, &[], &[]);
            }
            Some(Vec::new())
        }
        Op::AsyncWait { pending } => {
            let pending = cx.i32((pending / group).min(PENDING_LIMIT));
            Some(cx.call(op::ASYNC_COPY_WAIT, &[pending], &[]))
        }
        _ => None,
    })
}

pub fn select_masked(cx: &mut Context) -> Result<(), Diagnostic> {
    let effects = visit::effects(&cx.kernel.body);
    cx.replace(|cx, op| match *op {
        Op::Load { result, ref from } if is_predicated(cx, from, cx.vars[result].ty) => {
            let ty = cx.vars[result].ty;
            let (words, ..) = op::words(ty.bytes());
            let mut arguments = vec![cx.int(words.dtype, 0); words.length as usize];
            let results = vec![words.dtype.into(); arguments.len()];
            arguments.extend(predicated_address(cx, from));
            let is_read =
                effects.iter().all(|&(buffer, effect)| buffer != from.buffer || effect == Effect::Read);
            // The assembler moves `ld.global.nc` above the wait for the launch before.
            let load = op::load_if(ty.bytes(), is_read && !cx.kernel.execution.starts_early);
            let words = cx.call_on(load, &arguments, &results, &[from.buffer], &[]);
            Some(cx.pack(&words, ty))
        }
        Op::Store { ref to, value } if is_predicated(cx, to, cx.ty(value)) => {
            let bytes = cx.ty(value).bytes();
            let (words, ..) = op::words(bytes);
            let bits = cx.reinterpret(value, words);
            let mut arguments: Vec<_> = (0..words.length).map(|index| cx.extract(bits, index)).collect();
            arguments.extend(predicated_address(cx, to));
            Some(cx.call_on(op::store_if(bytes), &arguments, &[], &[], &[to.buffer]))
        }
        _ => None,
    })
}

fn is_predicated(cx: &Context, access: &Access, ty: Type) -> bool {
    cx.space(access.buffer) == Space::Global && access.mask.is_some() && ty.bytes() > 1
}

/// The address, the constant offset and the predicate of an access.
fn predicated_address(cx: &mut Context, access: &Access) -> [ExprId; 3] {
    let (bytes, (own, constant)) =
        (cx.element_type(access.buffer).bits() / 8, cx.split_constant(access.indices[1]));
    let (start, own) = (cx.intern(Expr::Address(access.buffer), DType::I64), cx.cast(own, DType::I64));
    let base = cx.add_scaled(start, access.indices[0], bytes);
    [
        cx.add_scaled(base, own, bytes),
        cx.i32(constant * i128::from(bytes)),
        access.mask.unwrap_or_else(|| cx.bool(true)),
    ]
}
