//! Thread IR's roles, rings, barriers and shuffles as NVIDIA's instructions.
//!
//! A stage of a ring is two `mbarrier`s. *Full* completes when the producer has arrived and its bytes have
//! landed; *empty* completes when every consuming warp has arrived.

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Binary, DType, Diagnostic, Expr, ExprId, Op, Signal, Space, Stmt, Token, Type};
use wavetile_lower::Context;

use crate::op;
use crate::operator::shared_address;
use crate::target_tags::{Budget, PRODUCER_REGISTERS};

const FULL: i32 = 0;
const EMPTY: i32 = 1;
/// Barrier 0 is for the whole workgroup, and this one for the kernel's own threads, where there is a producer.
const CONSUMER_BARRIER: i32 = 1;

pub fn select(cx: &mut Context, budget: &Budget) -> Result<(), Diagnostic> {
    let (threads, has_producer) = (cx.kernel.threads, cx.launch_threads() > cx.kernel.threads);
    let (fenced, effects) = (feeds_async_proxy(cx), visit::effects(&cx.kernel.body));
    // Only the barrier that opens the rings comes before the roles, and it is the first.
    let mut in_role = false;
    cx.replace(|cx, op| match *op {
        // A branch round each masked access would keep the assembler from having several in flight.
        Op::Load { result, ref from } if is_predicated(cx, from, cx.vars[result].ty) => {
            let ty = cx.vars[result].ty;
            let (words, ..) = op::words(ty.bytes());
            let mut arguments = vec![cx.int(words.dtype, 0); words.length as usize];
            let results = vec![words.dtype.into(); arguments.len()];
            arguments.extend(predicated_address(cx, from));
            let load = op::load_if(
                ty.bytes(),
                effects.iter().all(|&(buffer, effect)| buffer != from.buffer || effect == Effect::Read),
            );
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
        Op::Barrier { .. } => {
            if fenced || has_producer && !in_role {
                cx.call(op::ASYNC_FENCE, &[], &[]);
            }
            let (barrier, arguments) = if in_role {
                (op::ROLE_BARRIER, vec![cx.i32(CONSUMER_BARRIER), cx.i32(threads)])
            } else {
                (op::BARRIER, vec![cx.i32(0)])
            };
            in_role = has_producer;
            Some(cx.call(barrier, &arguments, &[]))
        }
        Op::Shuffle { value, lane, xor, width, .. } => {
            // Only the lanes of the thread's own group need to be there.
            let (thread, group) = (cx.thread(), cx.i32(u32::MAX >> (32 - width)));
            let first = cx.binary_int(Binary::And, thread, 32 - width);
            let members = cx.binary(Binary::Shl, group, first);
            let (lane, bounds) =
                (cx.binary_int(Binary::And, lane, width - 1), cx.i32((32 - width) << 8 | 31));
            let shuffle = if xor { op::SHUFFLE_XOR } else { op::SHUFFLE };
            Some(vec![cx.by_words(value, |cx, word| {
                cx.call(shuffle.clone(), &[members, word, lane, bounds], &[DType::U32.into()])[0]
            })])
        }
        Op::Complete { ref fragments, pending } => {
            let pending = cx.int(DType::I64, pending);
            cx.call(op::WGMMA_WAIT, &[pending], &[]);
            for &fragment in fragments {
                let sums = cx.read_registers(fragment);
                let sums = op::settle(cx, &sums);
                cx.write_registers(fragment, &sums);
            }
            Some(Vec::new())
        }
        Op::Signal { signal, token } => {
            self::signal(cx, signal, token);
            Some(Vec::new())
        }
        Op::Async { token, ref body } => {
            let (mut body, barrier) = (body.clone(), mbarrier(cx, token, FULL));
            visit::walk_mut(&mut body, &mut |stmt| {
                if let Op::Call(copy) = &mut stmt.op {
                    copy.arguments[2] = barrier;
                }
            });
            cx.emit_all(body);
            Some(Vec::new())
        }
        Op::Role { threads: ref own, ref body } => {
            let body = cx.block(|cx| role(cx, budget, own.start, body.clone()));
            cx.emit(Op::Role { threads: own.clone(), body });
            Some(Vec::new())
        }
        _ => None,
    })
}

fn is_predicated(cx: &Context, access: &Access, ty: Type) -> bool {
    cx.space(access.buffer) == Space::Global && access.mask.is_some() && ty.bytes() > 1
}

/// The address, the constant offset and the predicate of a masked access.
fn predicated_address(cx: &mut Context, access: &Access) -> [ExprId; 3] {
    let (bytes, (own, constant)) =
        (cx.element_type(access.buffer).bits() / 8, cx.split_constant(access.indices[1]));
    let (start, own) = (cx.intern(Expr::Address(access.buffer), DType::I64), cx.cast(own, DType::I64));
    let base = cx.add_scaled(start, access.indices[0], bytes);
    [
        cx.add_scaled(base, own, bytes),
        cx.i32(constant * i128::from(bytes)),
        access.mask.expect("it is masked"),
    ]
}

/// Whether ordinary stores write shared memory that an instruction reads by address.
fn feeds_async_proxy(cx: &Context) -> bool {
    let (mut stored, mut read) = (Vec::new(), Vec::new());
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Call(call) => read.extend(call.reads.iter().copied()),
        op => stored.extend(
            op.effects().into_iter().filter(|&(_, effect)| effect != Effect::Read).map(|(buffer, _)| buffer),
        ),
    });
    read.iter().any(|buffer| cx.space(*buffer) == Space::Shared && stored.contains(buffer))
}

/// The producer hands its registers to the consumers, and one of its threads does all its work.
fn role(cx: &mut Context, budget: &Budget, first: u32, body: Vec<Stmt>) {
    if let Some(claimed) = budget.consumer_registers {
        let (change, count) = if first == 0 {
            (op::CLAIM_REGISTERS, claimed)
        } else {
            (op::YIELD_REGISTERS, PRODUCER_REGISTERS)
        };
        let count = cx.i32(count);
        cx.call(change, &[count], &[]);
    }
    let thread = cx.thread();
    let works = if first == 0 { cx.bool(true) } else { cx.binary_int(Binary::Eq, thread, first) };
    cx.when(works, |cx| cx.emit_all(body));
}

fn mbarrier(cx: &mut Context, token: Token, which: i32) -> ExprId {
    let which = cx.i32(which);
    shared_address(cx, token.ring, &[token.stage, which])
}

fn signal(cx: &mut Context, signal: Signal, token: Token) {
    let (full, empty, thread) = (mbarrier(cx, token, FULL), mbarrier(cx, token, EMPTY), cx.thread());
    match signal {
        Signal::Open(consumers) => {
            let first = cx.binary_int(Binary::Eq, thread, 0);
            cx.when(first, |cx| {
                for (barrier, arrivals) in [(full, 1), (empty, consumers)] {
                    let arrivals = cx.i32(arrivals);
                    cx.call(op::MBARRIER_INIT, &[barrier, arrivals], &[]);
                }
            });
        }
        Signal::Acquire(bytes) => {
            // The lap before the first counts as over, so a fresh stage is empty.
            let (earlier, bytes) = (cx.binary_int(Binary::Xor, token.lap, 1), cx.i32(bytes));
            cx.call(op::MBARRIER_WAIT, &[empty, earlier], &[]);
            cx.call(op::MBARRIER_EXPECT, &[full, bytes], &[]);
        }
        Signal::Await => drop(cx.call(op::MBARRIER_WAIT, &[full, token.lap], &[])),
        Signal::Release => {
            let (everyone, lane) = (cx.i32(-1), cx.binary_int(Binary::And, thread, 31));
            let first = cx.binary_int(Binary::Eq, lane, 0);
            cx.call(op::WARP_BARRIER, &[everyone], &[]);
            cx.call(op::MBARRIER_ARRIVE, &[empty, first], &[]);
        }
    }
}
