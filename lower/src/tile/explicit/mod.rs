//! The lower level of the language: scopes and roles, explicit layouts and pools, asynchronous work, and vendors' instructions.
//!
//! The other passes never meet a scope, or what a role holds. [`outline`] lowers each by itself and leaves a call in its place, which
//! says what it reads and writes, and [`inline`] puts the code there once the rest is thread IR too.

mod asynchrony;
mod fences;
mod invoke;
mod placement;
mod roles;
mod scope;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Block, BufferId, Call, Diagnostic, Expr, ExprId, Intrinsic, Op, Outlined, Span, Stmt, Var,
};

pub(crate) use invoke::synchronises;
pub(crate) use placement::{keep_places, registers};

use crate::Context;

/// The variables and indices that a block uses and does not define.
fn free_leaves(cx: &Context, block: &[Stmt]) -> Vec<ExprId> {
    let (mut roots, mut defined) = (Vec::new(), FxHashSet::default());
    visit::walk(block, &mut |stmt| {
        roots.extend(stmt.op.exprs());
        defined.extend(stmt.op.defines().iter().copied());
    });
    let is_free = |&id: &ExprId| match &cx[id] {
        Expr::Var(var) => !defined.contains(var),
        node => matches!(node, Expr::Thread | Expr::Workgroup(_)),
    };
    let mut leaves: Vec<_> = cx.reachable(roots).filter(is_free).collect();
    leaves.sort();
    leaves
}

fn substitute(cx: &mut Context, block: &mut [Stmt], mut replaced: FxHashMap<ExprId, ExprId>) {
    visit::walk_mut(block, &mut |stmt| stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced)));
}

/// A call that stands for thread IR with these effects, and defines the variables that it leaves defined.
fn outlined_call(cx: &mut Context, body: Block, effects: &[(BufferId, Effect)], results: Vec<Var>) -> Op {
    let buffers = |reads: bool| {
        let chosen = effects.iter().filter(|(_, effect)| (*effect == Effect::Read) == reads);
        chosen.map(|&(buffer, _)| buffer).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    };
    let intrinsic = Intrinsic::Outlined(cx.kernel.outlined.len() as u32);
    let arguments = free_leaves(cx, &body);
    cx.kernel.outlined.push(Outlined { parameters: arguments.clone(), body, results: results.clone() });
    Op::Call(Call { intrinsic, arguments, results, reads: buffers(true), writes: buffers(false) })
}

pub(crate) fn outline(cx: &mut Context) -> Result<(), Diagnostic> {
    placement::adopt(cx)?;
    fences::run(cx)?;
    let mut concurrent = None;
    if visit::any(&cx.kernel.body, &mut asynchrony::is_needed) && !asynchrony::leave_to_compiler(cx)? {
        roles::check_scopes(cx)?;
        crate::thread::wave_padding::plan(cx)?;
        roles::place_operands(cx);
        concurrent = Some(asynchrony::run(cx)?);
    }
    let is_explicit = |stmt: &Stmt| matches!(stmt.op, Op::Scope { .. } | Op::Invoke(_));
    if visit::any(&cx.kernel.body, &mut |stmt| is_explicit(stmt)) {
        invoke::run(cx)?;
        scope::run(cx)?;
    }
    concurrent.map_or(Ok(()), |concurrent| roles::run(cx, concurrent))?;
    // A schedule may give stages to a buffer that only one loop uses, and would not tell the code that has its
    // addresses. So those are used before and after everything.
    let mut exposed = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Call(_) | Op::Sync(_) = &stmt.op {
            let named = stmt.op.effects().into_iter().map(|(id, _)| id);
            exposed.extend(named.filter(|&id| cx.kernel.buffers[id].settled.is_some()));
        }
    });
    for (id, data) in &mut cx.kernel.buffers {
        data.settled.take_if(|_| !exposed.contains(&id) && data.pinned.is_none());
    }
    exposed.extend(cx.kernel.buffers.iter().filter(|(_, data)| data.address.is_some()).map(|(id, _)| id));
    if !exposed.is_empty() {
        let reads: Vec<_> = exposed.into_iter().map(|buffer| (buffer, Effect::Read)).collect();
        let guard = Stmt { op: outlined_call(cx, Block::new(), &reads, Vec::new()), span: Span::default() };
        cx.kernel.body.insert(0, guard.clone());
        cx.kernel.body.push(guard);
        cx.learn();
    }
    Ok(())
}

pub(crate) fn inline(cx: &mut Context) -> Result<(), Diagnostic> {
    if cx.kernel.outlined.is_empty() {
        return Ok(());
    }
    let outlined = cx.kernel.outlined.clone();
    let body = std::mem::take(&mut cx.kernel.body);
    let mut results = FxHashMap::default();
    let mut body = put_back(cx, &outlined, body, &mut results)?;
    substitute(cx, &mut body, results);
    cx.kernel.body = body;
    scope::multiply_buffers(cx);
    // Some groups may reach a barrier that others do not.
    if outlined.iter().any(|code| visit::any(&code.body, &mut |stmt| matches!(stmt.op, Op::Barrier { .. }))) {
        crate::thread::converge::run(cx);
    }
    cx.learn();
    Ok(())
}

fn put_back(
    cx: &mut Context,
    outlined: &[Outlined],
    block: Block,
    results: &mut FxHashMap<ExprId, ExprId>,
) -> Result<Block, Diagnostic> {
    cx.rebuild(block, &mut |cx, op| {
        let Op::Call(call @ Call { intrinsic: Intrinsic::Outlined(number), .. }) = &op else {
            cx.emit(op);
            return Ok(());
        };
        let code = &outlined[*number as usize];
        placement::check_unmoved(cx, call.reads.iter().chain(&call.writes))?;
        let arguments: Vec<_> =
            call.arguments.iter().map(|&argument| cx.substitute(argument, results)).collect();
        let mut replaced = code.parameters.iter().copied().zip(arguments).collect();
        let body = visit::instantiate(&code.body, cx, &mut replaced);
        for (&outer, &inner) in call.results.iter().zip(&code.results) {
            results.insert(cx.var(outer), replaced[&cx.var(inner)]);
        }
        put_back(cx, outlined, body, results).map(|body| cx.emit_all(body))
    })
}
