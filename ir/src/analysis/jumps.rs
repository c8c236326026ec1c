//! Questions about the `break`s and `continue`s of a loop.

use crate::{Op, Stmt};

/// Whether a loop with this body can be left, or cut short, by a `break` or `continue`.
pub fn has_jump(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match &stmt.op {
        Op::Break | Op::Continue => true,
        Op::For { .. } | Op::Loop { .. } => false,
        op => op.blocks().any(|inner| has_jump(inner)),
    })
}

/// Whether a `continue` can cut short the iterations of a loop with this body.
pub fn has_continue(body: &[Stmt]) -> bool {
    body.iter()
        .filter(|stmt| has_jump(std::slice::from_ref(stmt)))
        .any(|stmt| stmt.op == Op::Continue || stmt.op.blocks().any(|inner| has_continue(inner)))
}

/// Puts a statement before each `break` and `continue` of the loop that a block stands in.
pub fn before_jumps(block: &mut Vec<Stmt>, added: &Stmt) {
    for stmt in block.iter_mut().filter(|stmt| !matches!(stmt.op, Op::For { .. } | Op::Loop { .. })) {
        stmt.op.blocks_mut().for_each(|inner| before_jumps(inner, added));
    }
    if let Some(place) = block.iter().position(|stmt| matches!(stmt.op, Op::Break | Op::Continue)) {
        block.insert(place, added.clone());
    }
}

/// In a loop's body, the first branch that `diverges` and that holds a `break` or `continue` of that loop.
pub fn divergent_jump<'a>(body: &'a [Stmt], diverges: &mut impl FnMut(&Stmt) -> bool) -> Option<&'a Stmt> {
    body.iter().find_map(|stmt| match &stmt.op {
        Op::For { .. } | Op::Loop { .. } => None,
        op if !op.blocks().any(|inner| has_jump(inner)) => None,
        _ if diverges(stmt) => Some(stmt),
        op => op.blocks().find_map(|inner| divergent_jump(inner, diverges)),
    })
}
