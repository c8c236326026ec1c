//! The lower level of the language: scopes, explicit layouts and pools, and vendors' instructions.
//!
//! The other passes never meet a scope. [`outline`] lowers each by itself and leaves a call in its place, which
//! says what it reads and writes, and [`inline`] puts the code there once the rest is thread IR too.

mod invoke;
mod placement;
mod scope;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Call, Diagnostic, Expr, ExprId, Intrinsic, Layout, Op, Span, Stmt, Var};

pub(crate) use placement::{keep_places, registers};

use crate::Context;

/// What the calls that stand for deferred code are named, before their number.
const DEFERRED: &str = "deferred.";

/// What the script has decided, and the code that waits to be put back.
#[derive(Clone, Default)]
pub(crate) struct State {
    /// The shared buffers whose layout is settled, since the script chose it or code already counts on it.
    fixed: FxHashMap<BufferId, Layout>,
    deferred: Vec<Deferred>,
    /// Whether some groups may reach a barrier that others do not.
    has_group_barriers: bool,
    /// Whether this is the kernel of some scopes.
    is_scope: bool,
}

impl State {
    /// Whether a buffer's layout is the script's own, or is counted on by code that was lowered apart.
    pub(crate) fn is_fixed(&self, buffer: BufferId) -> bool {
        self.fixed.contains_key(&buffer)
    }

    /// Whether some of the kernel's code is lowered apart from the rest.
    pub(crate) fn is_partial(&self) -> bool {
        self.is_scope || !self.deferred.is_empty()
    }
}

/// Thread IR that a call stands for.
#[derive(Clone)]
struct Deferred {
    /// What the call's arguments are, in `body`.
    parameters: Vec<ExprId>,
    body: Block,
    /// The variables of `body` that are the call's results.
    results: Vec<Var>,
}

/// The variables and indices that a block uses and does not define.
fn free_leaves(cx: &Context, block: &[Stmt]) -> Vec<ExprId> {
    let (mut pending, mut defined) = (Vec::new(), FxHashSet::default());
    visit::walk(block, &mut |stmt| {
        pending.extend(stmt.op.exprs());
        defined.extend(stmt.op.defines().iter().copied());
    });
    let (mut seen, mut leaves) = (FxHashSet::default(), Vec::new());
    while let Some(id) = pending.pop() {
        match &cx[id] {
            _ if !seen.insert(id) => {}
            Expr::Var(var) if defined.contains(var) => {}
            Expr::Var(_) | Expr::Thread | Expr::Workgroup(_) => leaves.push(id),
            node => node.for_each(|operand| pending.push(operand)),
        }
    }
    leaves.sort();
    leaves
}

fn substitute(cx: &mut Context, block: &mut [Stmt], mut replaced: FxHashMap<ExprId, ExprId>) {
    visit::walk_mut(block, &mut |stmt| stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced)));
}

/// A call that stands for thread IR with these effects, and defines the variables that it leaves defined.
fn defer(cx: &mut Context, body: Block, effects: &[(BufferId, Effect)], results: Vec<Var>) -> Op {
    let buffers = |reads: bool| {
        let chosen = effects.iter().filter(|(_, effect)| (*effect == Effect::Read) == reads);
        chosen.map(|&(buffer, _)| buffer).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    };
    let intrinsic = Intrinsic::Llvm(format!("{DEFERRED}{}", cx.explicit.deferred.len()).into());
    let arguments = free_leaves(cx, &body);
    cx.explicit.deferred.push(Deferred { parameters: arguments.clone(), body, results: results.clone() });
    Op::Call(Call { intrinsic, arguments, results, reads: buffers(true), writes: buffers(false) })
}

pub(crate) fn outline(cx: &mut Context) -> Result<(), Diagnostic> {
    placement::adopt(cx)?;
    let is_explicit = |stmt: &Stmt| matches!(stmt.op, Op::Scope { .. } | Op::Invoke(_));
    if visit::any(&cx.kernel.body, &mut |stmt| is_explicit(stmt)) {
        invoke::run(cx)?;
        scope::run(cx)?;
    }
    // A schedule may give stages to a buffer that only one loop uses, and would not tell the code that has its
    // addresses. So those are used before and after everything.
    let mut exposed = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::Call(call) = &stmt.op {
            exposed.extend(
                call.reads.iter().chain(&call.writes).filter(|id| cx.explicit.fixed.contains_key(id)),
            );
        }
    });
    cx.explicit.fixed.retain(|buffer, _| exposed.contains(buffer) || cx.pinned.contains_key(buffer));
    exposed.extend(cx.kernel.buffers.iter().filter(|(_, data)| data.address.is_some()).map(|(id, _)| id));
    if !exposed.is_empty() {
        let reads: Vec<_> = exposed.into_iter().map(|buffer| (buffer, Effect::Read)).collect();
        let guard = Stmt { op: defer(cx, Block::new(), &reads, Vec::new()), span: Span::default() };
        cx.kernel.body.insert(0, guard.clone());
        cx.kernel.body.push(guard);
        cx.learn();
    }
    Ok(())
}

pub(crate) fn inline(cx: &mut Context) -> Result<(), Diagnostic> {
    if cx.explicit.deferred.is_empty() {
        return Ok(());
    }
    let (deferred, body) = (std::mem::take(&mut cx.explicit.deferred), std::mem::take(&mut cx.kernel.body));
    let mut results = FxHashMap::default();
    let mut body = put_back(cx, &deferred, body, &mut results)?;
    substitute(cx, &mut body, results);
    cx.kernel.body = body;
    scope::multiply_buffers(cx);
    if cx.explicit.has_group_barriers {
        crate::converge::run(cx);
    }
    cx.learn();
    Ok(())
}

fn as_deferred(op: &Op) -> Option<(&Call, usize)> {
    let Op::Call(call @ Call { intrinsic: Intrinsic::Llvm(name), .. }) = op else { return None };
    Some((call, name.strip_prefix(DEFERRED)?.parse().ok()?))
}

fn put_back(
    cx: &mut Context,
    deferred: &[Deferred],
    block: Block,
    results: &mut FxHashMap<ExprId, ExprId>,
) -> Result<Block, Diagnostic> {
    cx.rebuild(block, &mut |cx, op| {
        let Some((call, number)) = as_deferred(&op) else {
            cx.emit(op);
            return Ok(());
        };
        let code = deferred.get(number).ok_or_else(|| cx.error("there is no such instruction"))?;
        placement::check_unmoved(cx, call.reads.iter().chain(&call.writes))?;
        let arguments: Vec<_> =
            call.arguments.iter().map(|&argument| cx.substitute(argument, results)).collect();
        let mut replaced = code.parameters.iter().copied().zip(arguments).collect();
        let body = visit::instantiate(&code.body, cx, &mut replaced);
        for (&outer, &inner) in call.results.iter().zip(&code.results) {
            results.insert(cx.var(outer), replaced[&cx.var(inner)]);
        }
        put_back(cx, deferred, body, results).map(|body| cx.emit_all(body))
    })
}
