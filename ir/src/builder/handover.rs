//! Orders a tile that one role writes only after its last arrival with the roles that read it after theirs. No barrier of
//! the script can, so it counts on the writer being quicker. Some published attention kernels hand over their sums so.
//!
//! ```text
//! role 0..128:   ...; arrive(ready); sums[i] = ...    ->    ...; arrive(ready); sums[i] = ...; arrive(handover)
//! role 128..256: ...; wait(ready); ... = sums[i]            ...; wait(ready); wait(handover); ... = sums[i]
//! ```

use std::ops::Range;

use super::{Builder, Result};
use crate::synchronization::are_apart;
use crate::visit::{self, Effect};
use crate::{Block, BufferId, Op, Space, Stmt, SyncKind, Synchronization};

/// A role's statement that is sure to run once, and in which its threads last synchronise.
struct Last<'a> {
    threads: Range<u32>,
    body: &'a mut Block,
}

fn orders_threads(stmt: &Stmt) -> bool {
    visit::any(std::slice::from_ref(stmt), &mut |inner| inner.op.orders_threads())
}

/// Adds such statements of a block. `later` has the threads that synchronise after it.
fn last_roles<'a>(
    block: &'a mut [Stmt],
    around: Range<u32>,
    later: &mut Vec<Range<u32>>,
    found: &mut Vec<Last<'a>>,
) {
    for stmt in block.iter_mut().rev().filter(|stmt| orders_threads(stmt)) {
        let Op::Role { threads, body } = &mut stmt.op else {
            later.push(around.clone());
            continue;
        };
        if body.iter().all(|inner| matches!(inner.op, Op::Role { .. }) || !orders_threads(inner)) {
            last_roles(body, threads.clone(), later, found);
        } else if later.iter().all(|other| are_apart(other, threads)) {
            found.push(Last { threads: threads.clone(), body });
        }
        later.push(threads.clone());
    }
}

/// The statements after a role's last step that have this effect on a tile.
fn in_tail(body: &[Stmt], tile: BufferId, is_read: bool) -> Vec<usize> {
    let first = body.iter().rposition(orders_threads).map_or(0, |place| place + 1);
    let has = |&place: &usize| {
        visit::effects(&body[place..=place])
            .iter()
            .any(|&(own, effect)| own == tile && (effect == Effect::Read) == is_read)
    };
    (first..body.len()).filter(has).collect()
}

fn writes(block: &[Stmt], tile: BufferId) -> usize {
    visit::effects(block).iter().filter(|&&(own, effect)| own == tile && effect != Effect::Read).count()
}

impl Builder {
    /// Adds those barriers to a kernel's body.
    pub(super) fn order_handovers(&mut self, body: &mut Block) -> Result<()> {
        if !self.kernel.has_roles {
            return Ok(());
        }
        let mut tiles: Vec<_> =
            visit::changed(body).into_iter().filter(|&id| self.buffers[id].space == Space::Shared).collect();
        tiles.sort();
        let tiles: Vec<_> = tiles.into_iter().map(|tile| (tile, writes(body, tile))).collect();
        let (mut roles, mut steps) = (Vec::new(), Vec::new());
        last_roles(body, 0..self.thread_count(), &mut Vec::new(), &mut roles);
        for (tile, count) in tiles {
            let only_writer = roles.iter().enumerate().find_map(|(role, Last { body, .. })| {
                let places = in_tail(body, tile, false);
                let (&first, &last) = places.first().zip(places.last())?;
                (writes(&body[first..], tile) == count).then_some((role, last + 1))
            });
            let Some((writer, end)) = only_writer else { continue };
            let first_read =
                |(role, Last { body, .. }): (usize, &Last)| Some((role, *in_tail(body, tile, true).first()?));
            let readers: Vec<_> =
                roles.iter().enumerate().filter(|&(role, _)| role != writer).filter_map(first_read).collect();
            if !readers.is_empty() {
                let barrier = self.add_barriers("handover", &[roles[writer].threads.len() as u32])?;
                let barriers = self.data(barrier).buffer;
                steps.push((writer, end, SyncKind::Arrive, barriers));
                steps
                    .extend(readers.into_iter().map(|(role, place)| (role, place, SyncKind::Wait, barriers)));
            }
        }
        // From the last place to the first, and at one place an arrival before a wait.
        steps.sort_by_key(|&(_, place, kind, _)| std::cmp::Reverse((place, kind.blocks())));
        for (role, place, kind, barriers) in steps {
            let operands = vec![self.exprs.i32(0); kind.operands().len()];
            let op =
                Op::Sync(Synchronization { kind, barriers: Some(barriers), operands, guards: Vec::new() });
            let span = roles[role].body[place - usize::from(kind.arrives())].span;
            roles[role].body.insert(place, Stmt { op, span });
        }
        Ok(())
    }
}
