//! Settles whose barrier a plain `sync_threads()` is where every role has one. In TileLang that is the role's, or with
//! one of its `pass_configs` the workgroup's. Before any wait, the workgroup's serves for both; later it could deadlock.
//!
//! ```text
//! role 0..128:   table[i] = ...; barrier; ...    ->    table[i] = ...; wait(named 0, 256); ...
//! role 128..256: barrier; ... = table[i]               wait(named 0, 256); ... = table[i]
//! ```

use std::ops::Range;

use super::{Builder, Result};
use crate::synchronization::{WARP, are_apart};
use crate::visit::{self, Effect};
use crate::{Block, Diagnostic, Op, Space, Span, Stmt, SyncKind, Synchronization};

fn is_role(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Role { .. })
}

fn has(stmt: &Stmt, test: impl Fn(&Op) -> bool) -> bool {
    visit::any(std::slice::from_ref(stmt), &mut |inner| test(&inner.op))
}

impl Builder {
    /// Does so for each run of roles in a block, and in the blocks around them.
    pub(super) fn join_barriers(&mut self, block: &mut Block) -> Result<()> {
        for run in block.chunk_by_mut(|a, b| is_role(a) && is_role(b)) {
            if is_role(&run[0]) {
                self.join_barriers_of(run)?;
            } else {
                run[0].op.blocks_mut().try_for_each(|inner| self.join_barriers(inner))?;
            }
        }
        Ok(())
    }

    fn is_plain_barrier(&self, stmt: &Stmt) -> bool {
        matches!(stmt.op, Op::Barrier { .. }) && !self.kernel.partial_barriers.contains(&stmt.span)
    }

    /// The plain barriers of a role, without those of the roles in it.
    fn plain_barriers(&self, block: &[Stmt]) -> Vec<Span> {
        let of = |stmt: &Stmt| match self.is_plain_barrier(stmt) {
            true => vec![stmt.span],
            false => stmt.op.blocks().flat_map(|inner| self.plain_barriers(inner)).collect(),
        };
        block.iter().filter(|stmt| !is_role(stmt)).flat_map(of).collect()
    }

    /// The places of the plain barriers that a role is sure to reach, whatever the others do.
    fn leading_barriers(&self, body: &[Stmt]) -> Vec<usize> {
        let may_stay = |op: &Op| {
            matches!(op, Op::Loop { .. } | Op::Barrier { .. }) || op.sync_kind().is_some_and(SyncKind::blocks)
        };
        let end = body.iter().position(|stmt| !self.is_plain_barrier(stmt) && has(stmt, may_stay));
        let places: Vec<_> =
            (0..end.unwrap_or(body.len())).filter(|&place| self.is_plain_barrier(&body[place])).collect();
        // Another role may be waiting for the registers.
        let registers =
            body.iter().rposition(|stmt| has(stmt, |op| op.sync_kind() == Some(SyncKind::SetRegisters)));
        if registers > places.first().copied() { Vec::new() } else { places }
    }

    /// Adds the roles that have plain barriers, and tells whether they, and no other code, run side by side.
    fn roles_with_barriers<'a>(
        &self,
        block: &'a mut [Stmt],
        roles: &mut Vec<(Range<u32>, &'a mut Block)>,
    ) -> bool {
        let mut are_concurrent = true;
        for stmt in block {
            let has_steps = has(stmt, Op::orders_threads);
            let Op::Role { threads, body } = &mut stmt.op else {
                are_concurrent &= !has_steps;
                continue;
            };
            if self.plain_barriers(body).is_empty() {
                are_concurrent &= self.roles_with_barriers(body, roles);
            } else {
                are_concurrent &= has_steps;
                roles.push((threads.clone(), body));
            }
        }
        are_concurrent
    }

    fn join_barriers_of(&mut self, run: &mut [Stmt]) -> Result<()> {
        let (mut roles, all) = (Vec::new(), self.thread_count());
        let can_join = self.roles_with_barriers(run, &mut roles) && all.is_multiple_of(WARP);
        let is_apart =
            |place: usize| roles[..place].iter().all(|(other, _)| are_apart(other, &roles[place].0));
        let count: usize = roles.iter().map(|(threads, _)| threads.len()).sum();
        if roles.len() < 2 || count != all as usize || !(0..roles.len()).all(is_apart) {
            return Ok(());
        }
        let leading: Vec<_> = roles.iter().map(|(_, body)| self.leading_barriers(body)).collect();
        let joined = leading.iter().map(Vec::len).min().filter(|_| can_join).unwrap_or(0);
        for ((_, body), places) in roles.iter_mut().zip(&leading) {
            for &place in &places[..joined] {
                let (kind, operands) = (SyncKind::NamedWait, vec![self.exprs.i32(0), self.exprs.i32(all)]);
                body[place].op =
                    Op::Sync(Synchronization { kind, barriers: None, operands, guards: Vec::new() });
            }
        }
        let left: Vec<_> = roles.iter().map(|(_, body)| self.plain_barriers(body)).collect();
        let effects: Vec<_> = roles.iter().map(|(_, body)| visit::effects(body)).collect();
        let passes_tile = effects.iter().enumerate().any(|(writer, own)| {
            own.iter().any(|&(tile, effect)| {
                let is_used = |(role, theirs): (usize, &Vec<_>)| {
                    role != writer && theirs.contains(&(tile, Effect::Read))
                };
                effect != Effect::Read
                    && self.buffers[tile].space == Space::Shared
                    && effects.iter().enumerate().any(is_used)
            })
        });
        if left[0].is_empty() || left.iter().any(|own| own.len() != left[0].len()) || !passes_tile {
            return Ok(());
        }
        let (own, help) = (roles[0].0.len(), "give each an id and a count of threads");
        Err(Diagnostic::new(
            left[0][0],
            "every role has this barrier, so it could be the role's or the workgroup's",
        )
        .label(left[1][0], "this is another role's")
        .help(format!("{help}: `sync_threads(1, {own})` for this role, or `sync_threads(0, {all})` in all")))
    }
}
