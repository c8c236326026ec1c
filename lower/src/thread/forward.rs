//! Store forwarding: hands values that a thread stores in its own arrays straight to the loads that follow.
//!
//! ```text
//! f[0 : +4] = a; v = f[0 : +4]; f[0 : +4] = mfma(v)    ->    f[0 : +4] = mfma(a)
//! ```
//!
//! LLVM could do it, but slowly, and only after taking vectors apart that were best left whole.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Block, BufferId, Diagnostic, Expr, ExprId, Op, Space, Stmt};

use crate::Context;

/// What each array's elements are known to hold.
type Known = FxHashMap<BufferId, Rc<FxHashMap<u32, ExprId>>>;

#[derive(Default)]
struct Run {
    known: Known,
    statements: Vec<Option<Stmt>>,
    /// For each array, the stores that compute nothing and that nothing has read yet: start and length, to statement.
    unread: FxHashMap<BufferId, FxHashMap<(u32, u32), usize>>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let body = std::mem::take(&mut cx.kernel.body);
    cx.kernel.body = block(cx, body, Known::default(), &mut FxHashMap::default());
    Ok(())
}

fn block(cx: &mut Context, block: Block, known: Known, replaced: &mut FxHashMap<ExprId, ExprId>) -> Block {
    let mut run = Run { known, ..Run::default() };
    block.into_iter().for_each(|stmt| run.statement(cx, stmt, replaced));
    run.statements.into_iter().flatten().collect()
}

/// Where an access starts, if it is to a known place in a thread's own array.
fn place(cx: &Context, access: &Access) -> Option<u32> {
    let is_plain = cx.space(access.buffer) == Space::Local && access.mask.is_none();
    is_plain.then(|| cx.as_int(access.indices[0])?.try_into().ok()).flatten()
}

impl Run {
    fn remember(&mut self, cx: &mut Context, buffer: BufferId, first: u32, value: ExprId) {
        let known = Rc::make_mut(self.known.entry(buffer).or_default());
        known.extend((0..cx.ty(value).length).map(|n| (first + n, cx.extract(value, n))));
    }

    fn statement(&mut self, cx: &mut Context, mut stmt: Stmt, replaced: &mut FxHashMap<ExprId, ExprId>) {
        stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, replaced));
        let first = stmt.op.accesses().next().and_then(|access| Some((access.buffer, place(cx, access)?)));
        match (&mut stmt.op, first) {
            (Op::NoBarrier { body }, _) => {
                return std::mem::take(body)
                    .into_iter()
                    .for_each(|inner| self.statement(cx, inner, replaced));
            }
            (&mut Op::Load { result, .. }, Some((buffer, first))) => {
                let (loaded, known) = (cx.var(result), self.known.get(&buffer));
                let items = (first..first + cx.ty(loaded).length).map(|n| known?.get(&n).copied());
                if let Some(items) = items.collect::<Option<Vec<_>>>() {
                    replaced.insert(loaded, cx.vector(&items));
                    return;
                }
                let end = first + cx.ty(loaded).length;
                let unread = self.unread.entry(buffer).or_default();
                unread.retain(|&(start, length), _| start >= end || start + length <= first);
                self.remember(cx, buffer, first, loaded);
            }
            (&mut Op::Store { value, .. }, Some((buffer, first))) => {
                let (unread, key) = (self.unread.entry(buffer).or_default(), (first, cx.ty(value).length));
                if let Some(overwritten) = unread.remove(&key) {
                    self.statements[overwritten] = None;
                }
                // A value is computed where it is first needed, so any other store stays to keep it at its line.
                if !cx.any(value, |node| !matches!(node, Expr::Var(_) | Expr::Extract(..) | Expr::Vector(_)))
                {
                    unread.insert(key, self.statements.len());
                }
                self.remember(cx, buffer, first, value);
            }
            _ => {
                let effects = visit::effects(std::slice::from_ref(&stmt));
                let written = effects.iter().filter(|(_, effect)| *effect != Effect::Read);
                let before = matches!(stmt.op, Op::If { .. }).then(|| self.known.clone());
                written.for_each(|(buffer, _)| drop(self.known.remove(buffer)));
                effects.iter().for_each(|(buffer, _)| drop(self.unread.remove(buffer)));
                if stmt.op.blocks().next().is_some() || matches!(stmt.op, Op::Break | Op::Continue) {
                    self.unread.clear();
                }
                for inner in stmt.op.blocks_mut() {
                    let known = before.as_ref().unwrap_or(&self.known).clone();
                    *inner = block(cx, std::mem::take(inner), known, replaced);
                }
            }
        }
        self.statements.push(Some(stmt));
    }
}
