//! Rematerialization: does without a shared tile, by computing its elements again wherever they are read. A GEMM takes
//! such an operand in pieces along K.
//!
//! ```text
//! copy(q[m, 0], qs)                 for n in Pipelined(4):
//! gemm(qs, ks, s)             ->        copy(q[m, n * 128], piece); gemm(piece, ks[:, n * 128 : +128], s)
//!
//! copy(acc, out)
//! copy(out, y[m, n])          ->    copy(acc, y[m, n])
//! ```
//!
//! The tile must be filled by copies, fills and plain parallel loops that stand in one block, before all of its reads, and
//! what those read must not change until the last of them.

use std::slice;

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Binary, BufferId, DType, Expr, ExprId, Gemm, Op, Primitive, Region, Schedule, Space, Stmt,
};

use super::registers;
use super::tiles::bytes;
use crate::Context;
use crate::tile::boxes::{constant_start, mentions, written};
use crate::tile::primitive::{element, gemm_extents, offset_by, squeezed};

/// A piece of an operand takes up to this part of shared memory, which leaves room for the other's, and for stages.
const PIECES_IN_MEMORY: u32 = 4;
/// A piece is at least as deep as a matrix instruction: this many elements, and this many bits.
const LEAST_DEPTH: u32 = 16;
const LEAST_DEPTH_BITS: u32 = 256;
/// The most elements for each thread that a reduction may be given in registers.
const REDUCED_LIMIT: u32 = 256;

/// The most statements of a recipe. Every read repeats them, so a chain of tiles would grow without bound.
const STATEMENT_LIMIT: usize = 64;

/// A statement that writes a box of the tile.
struct Part {
    stmt: Stmt,
    start: Vec<u32>,
    extents: Vec<u32>,
}

/// How a tile's elements are computed.
pub struct Recipe {
    tile: BufferId,
    /// In order, so that a later one overrides an earlier.
    parts: Vec<Part>,
    /// Whether there are registers to load the next pieces into, while a GEMM works on these.
    prefetches: bool,
    /// Whether it reads a fragment, whose registers only constant indices can name.
    pub reads_fragment: bool,
    /// Whether a GEMM reads the tile.
    pub is_operand: bool,
    /// Whether it is read in a loop that it is filled before, so that every iteration would compute it again.
    pub is_invariant: bool,
}

fn piece_bytes(cx: &Context) -> u32 {
    cx.target().architecture.shared_bytes / PIECES_IN_MEMORY
}

fn uses(stmt: &Stmt, tile: BufferId) -> bool {
    visit::effects(slice::from_ref(stmt)).iter().any(|&(buffer, _)| buffer == tile)
}

/// The statements from a tile's first use to its last, in the innermost block that has them all.
pub fn live_range(block: &[Stmt], tile: BufferId) -> &[Stmt] {
    let Some(first) = block.iter().position(|stmt| uses(stmt, tile)) else { return &[] };
    let last = block.iter().rposition(|stmt| uses(stmt, tile)).unwrap_or(first);
    let mut inner = block[first].op.blocks().filter(|inner| inner.iter().any(|stmt| uses(stmt, tile)));
    match (inner.next(), inner.next()) {
        (Some(only), None) if first == last && !matches!(block[first].op, Op::Parallel { .. }) => {
            live_range(only, tile)
        }
        _ => &block[first..=last],
    }
}

/// Whether a loop among these statements uses a tile.
pub fn is_used_in_loop(range: &[Stmt], tile: BufferId) -> bool {
    range.iter().any(|stmt| match stmt.op {
        Op::For { .. } | Op::Loop { .. } => uses(stmt, tile),
        Op::Parallel { .. } => false,
        _ => stmt.op.blocks().any(|inner| is_used_in_loop(inner, tile)),
    })
}

impl Recipe {
    /// The recipe of a tile, if it has one that is safe and saves memory.
    pub fn of(cx: &mut Context, tile: BufferId) -> Option<Recipe> {
        let range = live_range(&cx.kernel.body, tile).to_vec();
        let (mut parts, mut readers) = (Vec::new(), Vec::new());
        for stmt in range.iter().filter(|stmt| uses(stmt, tile)) {
            if !visit::changed(slice::from_ref(stmt)).contains(&tile) {
                readers.push(stmt.clone());
                continue;
            }
            let region = written(cx, stmt).filter(|_| readers.is_empty())?;
            let start = constant_start(cx, &region)?;
            parts.push(Part { stmt: stmt.clone(), start, extents: region.extents });
        }
        let writers: Vec<_> = parts.iter().map(|part| part.stmt.clone()).collect();
        let mut sources: Vec<_> = visit::effects(&writers).into_iter().map(|(buffer, _)| buffer).collect();
        sources.retain(|&source| source != tile);
        sources.sort();
        sources.dedup();
        let mut size = 0;
        visit::walk(&writers, &mut |_| size += 1);
        if !(1..=STATEMENT_LIMIT).contains(&size)
            || !are_steady(cx, &sources, &range)
            || depends_on_thread(cx, &writers)
        {
            return None;
        }

        let is_operand = visit::any(&readers, &mut |stmt| {
            matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. }) && uses(stmt, tile)
        });
        let reduces_much = visit::any(&readers, &mut |stmt| {
            matches!(&stmt.op, Op::Tile { primitive: Primitive::Reduce(reduce), .. } if reduce.from.buffer == tile
                && reduce.from.extents.iter().product::<u32>() > REDUCED_LIMIT * cx.kernel.threads)
        });
        let held = |space| {
            sources.iter().filter(|&&source| cx.space(source) == space).map(|&source| bytes(cx, source)).sum()
        };
        let (in_shared, in_fragments): (u64, u64) = (held(Space::Shared), held(Space::Fragment));
        // Its sources last longer. A fragment also comes back through shared memory, for a GEMM or for single threads.
        let is_read_together = !is_operand && !is_read_by_threads(&readers, tile);
        let kept = in_shared + if is_read_together { 0 } else { in_fragments };
        (!reduces_much && 2 * kept <= bytes(cx, tile)).then(|| Recipe {
            tile,
            parts,
            prefetches: registers::spare_for_loads(cx) >= 2 * u64::from(piece_bytes(cx)),
            reads_fragment: in_fragments > 0,
            is_operand,
            is_invariant: is_used_in_loop(&range, tile),
        })
    }

    /// Takes the tile out of the kernel.
    pub fn apply(&self, cx: &mut Context) {
        let (mut loaded, first_piece) = (FxHashMap::default(), cx.kernel.buffers.next_key());
        let mut body = std::mem::take(&mut cx.kernel.body);
        remove_writers(&mut body, self.tile);
        let rebuilt = cx.rebuild(body, &mut |cx, mut op| {
            op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut loaded));
            let reads_tile = op.effects().contains(&(self.tile, Effect::Read));
            match op {
                Op::Load { result, from } if reads_tile => {
                    loaded.insert(cx.var(result), self.value(cx, &from));
                }
                Op::Tile { primitive: Primitive::Copy { from, to }, .. } if reads_tile => {
                    self.copy(cx, &from, &to)
                }
                Op::Tile { primitive: Primitive::Reduce(mut reduce), variant } if reads_tile => {
                    reduce.from = self.piece(cx, &reduce.from, Space::Fragment);
                    cx.emit(Op::Tile { primitive: Primitive::Reduce(reduce), variant });
                }
                Op::Tile { primitive: Primitive::Gemm(gemm), .. } if reads_tile => self.stream(cx, &gemm),
                Op::For { var, count, schedule: Schedule::Pipelined(_), body }
                    if self.hinders(&body, first_piece) =>
                {
                    cx.emit(Op::For { var, count, schedule: Schedule::Serial, body })
                }
                op => cx.emit(op),
            }
            Ok(())
        });
        cx.kernel.body = rebuilt.expect("nothing is refused");
        cx.learn();
    }

    /// Whether a loop that now holds pieces had better not be pipelined. It would keep the first of each in registers
    /// through a whole iteration.
    fn hinders(&self, body: &[Stmt], first_piece: BufferId) -> bool {
        let is_pipelined = |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. });
        visit::changed(body).into_iter().any(|buffer| buffer >= first_piece)
            && (!self.prefetches || visit::any(body, &mut { is_pipelined }))
    }

    /// Emits the loads for one element, and gives it.
    fn value(&self, cx: &mut Context, access: &Access) -> ExprId {
        let (dtype, shape) = (cx.element_type(self.tile), cx.kernel.shape(self.tile));
        let mut value = cx.int(dtype, 0);
        for part in &self.parts {
            let (mut mask, mut offsets) = (access.mask.unwrap_or(cx.bool(true)), Vec::new());
            for (dim, &index) in access.indices.iter().enumerate() {
                let index = cx.cast(index, DType::I32);
                offsets.push(cx.binary_int(Binary::Sub, index, part.start[dim]));
                if part.extents[dim] < shape[dim] {
                    let extent = cx.i32(part.extents[dim]);
                    let inside = cx.within(offsets[dim], extent);
                    mask = cx.both(mask, Some(inside));
                }
            }
            if cx.as_int(mask) == Some(0) {
                continue;
            }
            let mut own = value;
            let mut loads = cx.block(|cx| own = part.value(cx, &offsets));
            if cx.as_int(mask).is_none() {
                for from in loads.iter_mut().flat_map(|load| load.op.accesses_mut()) {
                    from.mask = Some(cx.both(mask, from.mask));
                }
            }
            cx.emit_all(loads);
            let own = cx.cast(own, dtype);
            value = cx.select(mask, own, value);
        }
        value
    }

    /// Emits a copy from a region of the tile.
    fn copy(&self, cx: &mut Context, from: &Region, to: &Region) {
        let shape = squeezed(to);
        cx.parallel(if shape.is_empty() { &[1] } else { &shape }, None, |cx, offsets| {
            let from = element(cx, from, offsets);
            let (value, dtype) = (self.value(cx, &from), cx.element_type(to.buffer));
            let (to, value) = (element(cx, to, offsets), cx.cast(value, dtype));
            cx.emit(Op::Store { to, value });
        });
    }

    /// A temporary with the elements of a region, if that is of the tile, or else the region.
    fn piece(&self, cx: &mut Context, region: &Region, space: Space) -> Region {
        if region.buffer != self.tile {
            return region.clone();
        }
        let data = cx.kernel.buffers[self.tile].clone();
        let piece = cx.temporary(&format!("{}, in pieces", data.name), space, data.dtype, &region.extents);
        self.copy(cx, region, &piece);
        piece
    }

    /// Emits a GEMM that reads the tile, as one for each piece of K.
    fn stream(&self, cx: &mut Context, gemm: &Gemm) {
        let [m, n, k] = gemm_extents(gemm);
        let own = [(&gemm.a, m), (&gemm.b, n)].into_iter().filter(|(region, _)| region.buffer == self.tile);
        let bits = cx.element_type(self.tile).bits();
        let room = 8 * piece_bytes(cx) / bits;
        let most = own.map(|(_, rows)| room / rows).min().unwrap_or(k);
        let block = if gemm.scales.is_empty() { LEAST_DEPTH } else { Gemm::SCALE_BLOCK };
        let least = block.max(LEAST_DEPTH_BITS / bits);
        let depth = if most >= k { k } else { (1 << most.max(least).ilog2()).min(k) };

        let (count, rest) = (k / depth, k % depth);
        let mut operands = [&gemm.a, &gemm.b].into_iter().chain(&gemm.scales);
        let names_registers =
            self.reads_fragment || operands.any(|region| cx.space(region.buffer) == Space::Fragment);
        if count == 1 || names_registers {
            for number in 0..count {
                let first = cx.i32(number * depth);
                self.multiply(cx, gemm, first, depth);
            }
        } else {
            let ((var, number), count) = (cx.define("piece", DType::I32), cx.i32(count));
            cx.simplifier().declare_index(number, count, true);
            let first = cx.binary_int(Binary::Mul, number, depth);
            let body = cx.block(|cx| self.multiply(cx, gemm, first, depth));
            let schedule = if self.prefetches { Schedule::Pipelined(2) } else { Schedule::Serial };
            cx.emit(Op::For { var, count, schedule, body });
        }
        if rest > 0 {
            let first = cx.i32(k - rest);
            self.multiply(cx, gemm, first, rest);
        }
    }

    /// Emits the part of a GEMM that is `depth` long along K, from `first`.
    fn multiply(&self, cx: &mut Context, gemm: &Gemm, first: ExprId, depth: u32) {
        let mut cut = |region: &Region, has_k_in_rows: bool, unit: u32| {
            let (mut part, dim) = (region.clone(), region.extents.len() - 1 - usize::from(has_k_in_rows));
            let first = cx.binary_int(Binary::Div, first, unit);
            part.start[dim] = cx.add(part.start[dim], first);
            part.extents[dim] = depth / unit;
            self.piece(cx, &part, Space::Shared)
        };
        let (a, b) = (cut(&gemm.a, gemm.transpose_a, 1), cut(&gemm.b, !gemm.transpose_b, 1));
        let scales = gemm.scales.iter().map(|region| cut(region, false, Gemm::SCALE_BLOCK)).collect();
        let primitive = Primitive::Gemm(Gemm { a, b, scales, ..gemm.clone() });
        cx.emit(Op::Tile { primitive, variant: None });
    }
}

impl Part {
    /// Emits the loads for what it writes at these offsets in its box, and gives that.
    fn value(&self, cx: &mut Context, offsets: &[ExprId]) -> ExprId {
        match &self.stmt.op {
            Op::Tile { primitive: Primitive::Fill { value, .. }, .. } => *value,
            Op::Tile { primitive: Primitive::Copy { from, .. }, .. } => {
                let long = offsets.iter().zip(&self.extents).filter(|&(_, &extent)| extent != 1);
                let (zero, mut long) = (cx.i32(0), long.map(|(&offset, _)| offset));
                let offset =
                    |&extent| if extent == 1 { zero } else { long.next().expect("the shapes agree") };
                let offsets: Vec<_> = from.extents.iter().map(offset).collect();
                let from = offset_by(cx, from, &offsets);
                cx.load(from, 1)
            }
            Op::Parallel { vars, extents, body, .. } => {
                let [loads @ .., Stmt { op: Op::Store { to, value }, .. }] = &body[..] else {
                    unreachable!("it ends in a store")
                };
                let indices: Vec<_> = to.indices.iter().map(|&index| cx.simplify(index)).collect();
                let mut replaced = FxHashMap::default();
                for (&var, &extent) in vars.iter().zip(extents) {
                    let dim = indices.iter().position(|&index| mentions(cx, index, &[var]));
                    let dim = dim.filter(|_| cx.as_int(extent) != Some(1));
                    replaced.insert(cx.var(var), dim.map_or(cx.i32(0), |dim| offsets[dim]));
                }
                let loads = visit::instantiate(loads, cx, &mut replaced);
                cx.emit_all(loads);
                cx.substitute(*value, &mut replaced)
            }
            _ => unreachable!("nothing else writes a box"),
        }
    }
}

/// Whether buffers keep their contents through these statements. A tensor must do so for the whole kernel, since other
/// workgroups are at other statements.
fn are_steady(cx: &Context, sources: &[BufferId], range: &[Stmt]) -> bool {
    let (here, anywhere) = (visit::changed(range), visit::changed(&cx.kernel.body));
    // Such a buffer is reached through pointers, which may point into any tensor.
    let is_all_memory = |buffer: BufferId| cx.kernel.buffers[buffer].address.is_some();
    sources.iter().all(|&source| match cx.space(source) {
        Space::Global => anywhere
            .iter()
            .filter(|&&changed| cx.space(changed) == Space::Global)
            .all(|&changed| changed != source && !is_all_memory(changed) && !is_all_memory(source)),
        _ => !here.contains(&source) && cx.kernel.buffers[source].address.is_none(),
    })
}

/// Whether what these statements write depends on which thread writes it.
fn depends_on_thread(cx: &Context, writers: &[Stmt]) -> bool {
    let (uniformity, mut own) = (Uniformity::of(&cx.kernel), Vec::new());
    visit::walk(writers, &mut |stmt| own.extend(stmt.op.defines()));
    let varies = |node: &Expr| match node {
        Expr::Var(var) => !own.contains(var) && !uniformity.is_uniform(*var),
        node => *node == Expr::Thread,
    };
    let varying: Vec<_> = uniformity.varying_buffers().filter(|&id| cx.space(id) == Space::Local).collect();
    visit::any(writers, &mut |stmt| {
        stmt.op.exprs().into_iter().any(|expr| cx.any(expr, varies))
            || stmt.op.effects().iter().any(|(buffer, _)| varying.contains(buffer))
    })
}

/// Whether a tile is read outside parallel loops and primitives.
fn is_read_by_threads(block: &[Stmt], tile: BufferId) -> bool {
    block.iter().any(|stmt| match &stmt.op {
        Op::Load { from, .. } => from.buffer == tile,
        Op::Parallel { .. } => false,
        op => op.blocks().any(|inner| is_read_by_threads(inner, tile)),
    })
}

fn remove_writers(block: &mut Vec<Stmt>, tile: BufferId) {
    block.retain_mut(|stmt| {
        if matches!(stmt.op, Op::Parallel { .. } | Op::Tile { .. }) {
            return !visit::changed(slice::from_ref(stmt)).contains(&tile);
        }
        stmt.op.blocks_mut().for_each(|inner| remove_writers(inner, tile));
        true
    });
}
