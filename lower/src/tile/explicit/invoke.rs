//! Makes a call of each vendor's instruction that the script asked for.
//!
//! ```text
//! a, b = T.ptx.ld.shared.v2.b32(s[i, 0])    ->    a, b = asm "ld.shared.v2.b32"(address(s) + i * 128) reads s
//! ```

use wavetile_ir::analysis::Uniformity;
use wavetile_ir::intrinsic::{Invocation, Kind, Passing};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, BufferId, Diagnostic, Expr, ExprId, Op, Stmt, Type};

use crate::Context;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut all = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Invoke(_) = stmt.op {
            all.extend(stmt.op.effects());
        }
    });
    all.sort();
    all.dedup();
    let (uniformity, mut body) = (Uniformity::of(&cx.kernel), std::mem::take(&mut cx.kernel.body));
    let synchronises = synchronises(cx);
    leave_roles_alone(cx, &uniformity, &synchronises, &mut body);
    cx.kernel.body = body;
    cx.replace(|cx, op| match op {
        Op::Invoke(invocation) if invocation.kind == Kind::Wait => Some(call(cx, invocation, &all)),
        Op::Invoke(invocation) => Some(call(cx, invocation, &op.effects())),
        _ => None,
    })?;
    cx.learn();
    Ok(())
}

/// A test of whether a statement is an instruction by which threads meet.
pub fn synchronises(cx: &Context) -> impl Fn(&Stmt) -> bool + use<> {
    let rows: Vec<_> =
        cx.config.backend.namespaces().into_iter().flat_map(|namespace| namespace.rows).collect();
    move |stmt: &Stmt| {
        let Op::Invoke(invocation) = &stmt.op else { return false };
        // A user's own instruction that gives nothing may well be a barrier.
        let is_bare = invocation.kind == Kind::Effect && invocation.results.is_empty();
        rows.iter().find(|row| row.intrinsic == invocation.intrinsic).map_or(is_bare, |row| row.synchronises)
    }
}

/// Keeps barriers out of each branch on the thread in which the script has threads meet by its own instructions. Its sides are
/// roles that run at the same time, so a barrier of the whole workgroup would stop the one that the other waits for.
pub(super) fn leave_roles_alone(
    cx: &Context,
    uniformity: &Uniformity,
    synchronises: &dyn Fn(&Stmt) -> bool,
    block: &mut [Stmt],
) {
    for stmt in block {
        if matches!(stmt.op, Op::Role { .. }) || !uniformity.diverges(&cx.kernel, stmt) {
            stmt.op.blocks_mut().for_each(|inner| leave_roles_alone(cx, uniformity, synchronises, inner));
        } else if visit::any(std::slice::from_ref(stmt), &mut { synchronises }) {
            stmt.op = Op::NoBarrier { body: vec![stmt.clone()] };
        }
    }
}

fn call(cx: &mut Context, invocation: &Invocation, effects: &[(BufferId, Effect)]) -> Vec<ExprId> {
    let (mut arguments, mut rest) = (Vec::new(), &invocation.arguments[..]);
    let mut next = |count: u32| rest.split_off(..count as usize).expect("the verifier counts the arguments");
    for &passing in &invocation.passing {
        match passing {
            Passing::Registers(registers) => arguments.extend(cx.pack(next(registers.count), registers.word)),
            Passing::Address(buffer, _) => {
                let offset = next(1)[0];
                let dtype = cx.dtype(offset);
                let start = cx.intern(Expr::Address(buffer), dtype);
                arguments.push(cx.binary(Binary::Add, start, offset));
            }
        }
    }
    let words = invocation.returning.iter().flat_map(|&registers| {
        std::iter::repeat_n(
            registers,
            registers.words().expect("the verifier checks that they fill words") as usize,
        )
    });
    let words: Vec<_> = words.collect();
    let types: Vec<Type> = words.iter().map(|registers| registers.word).collect();
    let buffers = |reads: bool| -> Vec<BufferId> {
        effects
            .iter()
            .filter(|(_, effect)| (*effect == Effect::Read) == reads)
            .map(|&(buffer, _)| buffer)
            .collect()
    };
    let results =
        cx.call_on(invocation.intrinsic.clone(), &arguments, &types, &buffers(true), &buffers(false));
    let mut values = Vec::new();
    for (word, registers) in results.into_iter().zip(words) {
        let length = registers.word.length * registers.word.dtype.bits() / registers.dtype.bits();
        let numbers = cx.reinterpret(word, Type { dtype: registers.dtype, length });
        values.extend((0..length).map(|index| cx.extract(numbers, index)));
    }
    values
}
