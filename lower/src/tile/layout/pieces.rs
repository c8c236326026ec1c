//! Layout conversion through a shared buffer that is smaller than the fragment. What the loop reads is gathered before
//! it, and what it writes is scattered after it, one piece of the fragment at a time.
//!
//! ```text
//!                               for piece in range(4):
//!                                   for i in Parallel(4096): s[i % 1024] = a[i] where i // 1024 == piece
//! for i in Parallel(4096):  ->      for i in Parallel(4096): got[i] = s[at[i] % 1024] where at[i] // 1024 == piece
//!     b[i] = a[at[i]]           for i in Parallel(4096): b[i] = got[i]
//! ```

use rustc_hash::FxHashSet;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Binary, Block, BufferId, DType, Expr, ExprId, Layout, Op, Stmt, Var};

use super::convert::{resolve, scratch};
use super::nest::{Nest, element, over, transfer};
use crate::Context;

/// Up to this many pieces are written out, so that each one's masks drop the registers that it does not have.
const UNROLL_LIMIT: u32 = 4;

/// A fragment, counted in row-major order and cut into pieces of `size` elements, which take turns in `shared`.
struct Pieces {
    fragment: BufferId,
    layout: Layout,
    shared: BufferId,
    size: u32,
}

/// Emits the gather, and returns the scatter. It does nothing if the whole fragment fits the plan, or if the accesses
/// cannot be taken out of the loop.
pub fn convert(cx: &mut Context, nest: &mut Nest, fragment: BufferId) -> Option<Block> {
    let (layout, data) = (cx.layout(fragment).clone(), cx.kernel.buffers[fragment].clone());
    let size = cx.config.plan.piece_bytes() / data.dtype.bits().div_ceil(8);
    if layout.shape.iter().product::<u32>() <= size {
        return None;
    }
    let lookups = lookups(cx, nest, fragment)?;
    let pieces = Pieces { fragment, layout, shared: scratch(cx, fragment, &[size]), size };
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    let body = std::mem::take(nest.body);
    let diverted = cx.rebuild(body, &mut |cx, mut op| {
        let Some(access) = op.accesses().find(|access| access.buffer == fragment).cloned() else {
            cx.emit(op);
            return Ok(());
        };
        let (slot, flat) = (nest.slot(cx, &data.name, data.dtype), pieces.flat(cx, &access.indices));
        match &mut op {
            Op::Load { from, .. } => {
                *from = Access { mask: access.mask, ..slot.clone() };
                reads.push((flat, slot));
                cx.emit(op);
            }
            Op::Store { value, .. } | Op::Atomic { value, .. } => {
                let place = nest.slot(cx, &format!("places in {}", data.name), DType::I32);
                cx.emit(Op::Store { to: slot.clone(), value: *value });
                cx.emit(Op::Store { to: Access { mask: access.mask, ..place.clone() }, value: flat });
                writes.push((place, slot, op));
            }
            _ => unreachable!("nothing else has an access"),
        }
        Ok(())
    });
    *nest.body = diverted.expect("nothing here is refused");
    if !reads.is_empty() {
        pieces.gather(cx, nest, &lookups, &reads);
    }
    Some(if writes.is_empty() { Block::new() } else { pieces.scatter(cx, nest, &writes) })
}

/// The loads that the indices of the fragment's reads need, if those can run before the loop and its writes after it.
fn lookups(cx: &Context, nest: &Nest, fragment: BufferId) -> Option<Block> {
    let uses = |block: &[Stmt]| visit::effects(block).iter().any(|&(buffer, _)| buffer == fragment);
    let inner = nest.inner_vars();
    let mut needed: FxHashSet<Var> = FxHashSet::default();
    let need = |needed: &mut FxHashSet<Var>, exprs: &[ExprId]| {
        for &expr in exprs {
            cx.any(expr, |node| {
                needed.extend(if let Expr::Var(var) = node { inner.get(var) } else { None });
                false
            });
        }
    };
    let mut is_written = false;
    let is_stuck = visit::any(nest.body, &mut |stmt| match &stmt.op {
        Op::For { body, .. } | Op::Loop { body } => uses(body),
        Op::Load { from, .. } if from.buffer == fragment => {
            need(&mut needed, &from.indices);
            is_written
        }
        op if op.accesses().any(|access| access.buffer == fragment) => {
            is_written = true;
            !op.defines().is_empty()
        }
        _ => false,
    });
    let effects = visit::effects(nest.body);
    let is_steady = |buffer| effects.iter().all(|&(own, effect)| own != buffer || effect == Effect::Read);
    let mut lookups = Block::new();
    for stmt in nest.body.iter().rev() {
        if let Op::Load { result, from } = &stmt.op
            && is_steady(from.buffer)
            && needed.remove(result)
        {
            need(&mut needed, &stmt.op.exprs());
            lookups.insert(0, stmt.clone());
        }
    }
    (!is_stuck && needed.is_empty()).then_some(lookups)
}

impl Pieces {
    fn flat(&self, cx: &mut Context, indices: &[ExprId]) -> ExprId {
        indices.iter().zip(&self.layout.shape).fold(cx.i32(0), |flat, (&index, &extent)| {
            let index = cx.cast(index, DType::I32);
            cx.add_scaled(index, flat, extent)
        })
    }

    /// An element's place in shared memory, masked unless it is in this piece.
    fn place(&self, cx: &mut Context, flat: ExprId, piece: ExprId) -> Access {
        let own = cx.binary_int(Binary::Div, flat, self.size);
        let is_here = cx.binary(Binary::Eq, own, piece);
        let exists = cx.binary_int(Binary::Lt, flat, self.layout.shape.iter().product::<u32>());
        let index = cx.binary_int(Binary::Mod, flat, self.size);
        Access { mask: Some(cx.both(is_here, Some(exists))), ..element(self.shared, &[index]) }
    }

    /// Emits `build` for each piece, while shared memory has it.
    fn each(&self, cx: &mut Context, build: impl Fn(&mut Context, ExprId)) {
        let turn = |cx: &mut Context, piece| {
            over(cx, &self.layout, |cx, at| {
                let flat = self.flat(cx, at);
                let to = self.place(cx, flat, piece);
                transfer(cx, element(self.fragment, at), to);
            });
            build(cx, piece);
        };
        let count = self.layout.shape.iter().product::<u32>().div_ceil(self.size);
        if count > UNROLL_LIMIT {
            let count = cx.i32(count);
            return cx.serial(count, turn);
        }
        for piece in 0..count {
            let piece = cx.i32(piece);
            turn(cx, piece);
        }
    }

    /// Emits a copy from a piece to a fragment, which keeps its element if the piece does not have it.
    fn fetch(&self, cx: &mut Context, flat: ExprId, piece: ExprId, to: &Access) {
        let from = self.place(cx, flat, piece);
        let to = Access { mask: from.mask, ..to.clone() };
        transfer(cx, from, to);
    }

    fn gather(&self, cx: &mut Context, nest: &Nest, lookups: &[Stmt], reads: &[(ExprId, Access)]) {
        self.each(cx, |cx, piece| {
            let gather = cx.block(|cx| {
                nest.again(cx, |cx| {
                    cx.emit_all(lookups.to_vec());
                    reads.iter().for_each(|(flat, slot)| self.fetch(cx, *flat, piece, slot));
                })
            });
            // The lookups may be in fragments that need conversions of their own.
            gather.into_iter().for_each(|stmt| resolve(cx, stmt.op));
        });
    }

    /// Emits what marks every write as not made, and returns the code that makes those which the loop has asked for.
    fn scatter(&self, cx: &mut Context, nest: &Nest, writes: &[(Access, Access, Op)]) -> Block {
        let value = cx.i32(-1);
        nest.again(cx, |cx| {
            writes.iter().for_each(|(place, ..)| cx.emit(Op::Store { to: place.clone(), value }))
        });
        let write = |cx: &mut Context, piece, (place, slot, op): &(Access, Access, Op)| {
            let (flat, value) = (cx.load(place.clone(), 1), cx.load(slot.clone(), 1));
            let to = self.place(cx, flat, piece);
            cx.emit(match *op {
                Op::Atomic { combine, .. } => Op::Atomic { combine, to, value, result: None },
                _ => Op::Store { to, value },
            });
        };
        cx.block(|cx| {
            self.each(cx, |cx, piece| {
                nest.again(cx, |cx| writes.iter().for_each(|each| write(cx, piece, each)));
                over(cx, &self.layout, |cx, at| {
                    let flat = self.flat(cx, at);
                    self.fetch(cx, flat, piece, &element(self.fragment, at));
                });
            })
        })
    }
}
