//! Loop fission: a parallel loop that fills a shared tile, and stores something else too, becomes a loop for each store. Each
//! is then seen to overwrite its tile.
//!
//! ```text
//! for i in Parallel(64):               for i in Parallel(64): e[i] = exp(g[i])
//!     e[i] = exp(g[i])           ->    for i in Parallel(64): w[i] = k[i] * e[i]
//!     w[i] = k[i] * e[i]
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{Block, Diagnostic, Op, Space, Stmt, visit};

use crate::Context;
use crate::tile::boxes::mentions;

/// A loop with more statements than this stays whole, since each part may repeat its loads.
const STATEMENT_LIMIT: usize = 64;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, op| {
        let Op::Parallel { vars, extents, layout, body } = &op else {
            cx.emit(op);
            return Ok(());
        };
        for body in parts(cx, body).unwrap_or_else(|| vec![body.clone()]) {
            let op =
                Op::Parallel { vars: vars.clone(), extents: extents.clone(), layout: layout.clone(), body };
            let fresh = visit::instantiate(&[Stmt { op, span: cx.span }], cx, &mut FxHashMap::default());
            cx.emit_all(fresh);
        }
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// Each store of a body after the loads that it needs, if those give the same values there.
fn parts(cx: &Context, body: &[Stmt]) -> Option<Vec<Block>> {
    let is_plain = |stmt: &Stmt| match &stmt.op {
        Op::Store { to, .. } => matches!(cx.space(to.buffer), Space::Shared | Space::Fragment),
        op => matches!(op, Op::Load { .. }),
    };
    let fills_tile = visit::changed(body).into_iter().any(|buffer| cx.space(buffer) == Space::Shared);
    if !fills_tile || body.len() > STATEMENT_LIMIT || !body.iter().all(is_plain) {
        return None;
    }
    let part = |end: usize| {
        let mut part = vec![body[end].clone()];
        for (place, stmt) in body[..end].iter().enumerate().rev() {
            let Op::Load { result, from } = &stmt.op else { continue };
            if part.iter().flat_map(|later| later.op.exprs()).any(|expr| mentions(cx, expr, &[*result])) {
                (!visit::changed(&body[place..end]).contains(&from.buffer)).then_some(())?;
                part.insert(0, stmt.clone());
            }
        }
        Some(part)
    };
    (0..body.len()).filter(|&place| matches!(body[place].op, Op::Store { .. })).map(part).collect()
}
