//! Puts a barrier wherever one thread may touch memory that another has just written, or write what another
//! has just read.
//!
//! ```text
//! for k in serial(n):          for k in serial(n):
//!     xs[...] = next               barrier; xs[...] = next
//!     ... = xs[...]       ->       barrier; ... = xs[...]
//! ```
//!
//! It runs after the pool, so buffers that share addresses conflict. Roles are taken one by one: tokens order
//! what passes between them. Global memory goes first, since its barriers serve shared memory too.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Diagnostic, Op, Space, Stmt};

use crate::Context;
use crate::uniform::has_jump;

type Effects = BTreeSet<(BufferId, Effect)>;

/// What a piece of code shows to its neighbours.
struct Exposed {
    /// What it may do before its first barrier.
    head: Effects,
    /// What it may do after its last barrier.
    tail: Effects,
    /// Whether some path through it has no barrier.
    open: bool,
}

impl Exposed {
    fn plain(effects: Effects, open: bool) -> Exposed {
        Exposed { head: effects.clone(), tail: effects, open }
    }
}

struct Pass<'a> {
    cx: &'a Context<'a>,
    space: Space,
    owned: &'a FxHashSet<BufferId>,
    /// Whether some threads may take one side of a branch and some the other, which then comes after it.
    is_apart: bool,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut body = std::mem::take(&mut cx.kernel.body);
    let owned = crate::thread::owned::buffers(cx, &body, &[Space::Global]);
    within(cx, &mut body, &owned, false);
    cx.kernel.body = body;
    Ok(())
}

/// Puts barriers in a block, for the conflicts on all but the `owned` buffers.
pub fn within(cx: &Context, block: &mut Block, owned: &FxHashSet<BufferId>, is_apart: bool) {
    for space in [Space::Global, Space::Shared] {
        Pass { cx, space, owned, is_apart }.block(block);
    }
}

impl Pass<'_> {
    fn effects(&self, block: &[Stmt]) -> Effects {
        let counts = |&(buffer, _): &(BufferId, Effect)| {
            self.cx.space(buffer) == self.space && !self.owned.contains(&buffer)
        };
        visit::effects(block).into_iter().filter(counts).collect()
    }

    fn conflict(&self, earlier: &Effects, later: &Effects) -> bool {
        let bytes = |buffer: BufferId| {
            let start = self.cx.kernel.buffers[buffer].address.map(u64::from)?;
            Some(start..start + self.cx.bytes(buffer))
        };
        let clash = |&(a, first): &(BufferId, Effect), &(b, second): &(BufferId, Effect)| {
            if a == b {
                return first != second || first == Effect::Write;
            }
            bytes(a).zip(bytes(b)).is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
        };
        earlier.iter().any(|first| later.iter().any(|second| clash(first, second)))
    }

    fn barrier(&self, before: &Stmt) -> Stmt {
        Stmt { op: Op::Barrier { global: self.space == Space::Global }, span: before.span }
    }

    fn block(&self, block: &mut Block) -> Exposed {
        let mut whole = Exposed::plain(Effects::new(), true);
        for mut stmt in std::mem::take(block) {
            let part = self.statement(&mut stmt);
            if self.conflict(&whole.tail, &part.head) {
                block.push(self.barrier(&stmt));
                (whole.tail, whole.open) = (Effects::new(), false);
            }
            if whole.open {
                whole.head.extend(part.head);
            }
            if !part.open {
                (whole.tail, whole.open) = (Effects::new(), false);
            }
            whole.tail.extend(part.tail);
            block.push(stmt);
        }
        whole
    }

    fn statement(&self, stmt: &mut Stmt) -> Exposed {
        match &mut stmt.op {
            Op::Barrier { global } => Exposed::plain(Effects::new(), self.space == Space::Global && !*global),
            Op::For { body, .. } | Op::Loop { body } => {
                let mut iteration = self.block(body);
                if has_jump(body) {
                    iteration.tail = self.effects(body);
                }
                if self.conflict(&iteration.tail, &iteration.head) {
                    let first = body.iter().position(|stmt| {
                        self.conflict(&iteration.tail, &self.effects(std::slice::from_ref(stmt)))
                            || has_jump(std::slice::from_ref(stmt))
                    });
                    let first = first.expect("something conflicts");
                    body.insert(first, self.barrier(&body[first]));
                    iteration.head = self.effects(&body[..first]);
                }
                Exposed { open: true, ..iteration }
            }
            Op::If { then, otherwise, .. } => {
                let (mut either, other) = (self.block(then), self.block(otherwise));
                if self.is_apart && self.conflict(&either.tail, &other.head) {
                    otherwise.insert(0, self.barrier(&otherwise[0]));
                }
                either.head.extend(other.head);
                either.tail.extend(other.tail);
                Exposed { open: either.open || other.open, ..either }
            }
            // A persistent kernel's tiles stand for workgroups, which never wait for each other's global accesses.
            Op::WaveRole { body, .. }
                if self.space == Space::Global && self.cx.kernel.execution.persistent =>
            {
                let tiles = body.iter_mut().filter(|stmt| matches!(stmt.op, Op::For { .. }));
                tiles.flat_map(|stmt| stmt.op.blocks_mut()).for_each(|tile| drop(self.block(tile)));
                Exposed::plain(Effects::new(), true)
            }
            Op::WaveRole { body, .. } => {
                self.block(body);
                Exposed::plain(Effects::new(), true)
            }
            // Its loop's own wait and barrier order it.
            Op::AsyncCopy { .. } if self.space == Space::Shared => Exposed::plain(Effects::new(), true),
            Op::FillStage { .. } | Op::Signal { .. } => Exposed::plain(Effects::new(), true),
            _ => Exposed::plain(self.effects(std::slice::from_ref(stmt)), true),
        }
    }
}
