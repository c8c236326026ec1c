//! A tile that is written through a view with a narrower type. Threads could not write parts of one element at the same time, so
//! the tile is stored as the narrowest of those types, and its own elements become several of that.
//!
//! ```text
//! wide: float32[8, 32]                  bits: uint16[8, 64]
//! wide[i, j] = x                  ->    bits[i, 2 * j], bits[i, 2 * j + 1] = the halves of x
//! view(wide, float16)[i, k] = h         bits[i, k] = h
//! ```

use rustc_hash::FxHashMap;

use super::view::unsigned;
use super::{Builder, Result};
use crate::visit::Effect;
use crate::{
    Access, Binary, Block, Buffer, BufferId, DType, Diagnostic, ExprId, Op, Primitive, Region, Space, Span,
    Stmt,
};

/// A buffer that holds a tile's bits in narrower elements. Until the kernel ends, it and the tile are both used.
#[derive(Clone, Copy)]
pub(super) struct Narrowed {
    tile: BufferId,
    bits: BufferId,
}

/// What a loop stores.
#[derive(Clone, Copy)]
enum Source<'a> {
    Elements(&'a Region),
    Value(ExprId),
}

/// Rewrites the uses of one buffer for another with narrower elements.
struct Retyper<'a> {
    builder: &'a mut Builder,
    old: BufferId,
    new: BufferId,
    loaded: FxHashMap<ExprId, ExprId>,
}

impl Builder {
    /// The buffer that holds a tile's bits in elements of this width, if a view has been written that needs one.
    pub(super) fn narrow_bits(&self, tile: BufferId, width: u32) -> Option<BufferId> {
        let mut all = self.kernel.narrowed.iter().filter(|known| known.tile == tile).map(|known| known.bits);
        all.find(|&bits| self.buffers[bits].dtype.bits() == width)
    }

    /// The same, made if there is none.
    pub(super) fn narrow(&mut self, tile: BufferId, width: u32) -> Result<BufferId> {
        if let Some(bits) = self.narrow_bits(tile, width) {
            return Ok(bits);
        }
        let mut data = self.buffers[tile].clone();
        if data.space == Space::Fragment && data.layout.is_some() {
            let message = format!(
                "`{}` has a layout, so a view of it with a narrower type can only be read",
                data.name
            );
            return Err(self
                .error(message)
                .help("allocate it with the narrower type, and view it as the wider"));
        }
        let last = data.shape.pop().unwrap_or(self.exprs.i32(1));
        data.shape.push(self.exprs.binary_int(Binary::Mul, last, data.dtype.bits() / width));
        let bits = self.buffers.push(Buffer { dtype: unsigned(width), layout: None, ..data });
        self.kernel.narrowed.push(Narrowed { tile, bits });
        Ok(bits)
    }

    /// The tile whose bits a buffer holds, which is usually itself.
    pub(super) fn tile_of(&self, buffer: BufferId) -> BufferId {
        self.kernel.narrowed.iter().find(|known| known.bits == buffer).map_or(buffer, |known| known.tile)
    }

    /// Leaves one buffer for each tile that was narrowed.
    pub(super) fn settle_narrowed(&mut self, mut body: Block) -> Result<Block> {
        let mut all = self.kernel.narrowed.clone();
        all.sort_by_key(|known| (known.tile, self.buffers[known.bits].dtype.bits()));
        for same in all.chunk_by(|a, b| a.tile == b.tile) {
            let Narrowed { tile, bits: new } = same[0];
            for old in same[1..].iter().map(|known| known.bits).chain([tile]) {
                body = Retyper { builder: self, old, new, loaded: FxHashMap::default() }.block(body)?;
            }
            self.buffers[new].name = self.buffers[tile].name.clone();
            self.take_place(tile, new);
        }
        Ok(body)
    }
}

impl Retyper<'_> {
    fn block(&mut self, block: Block) -> Result<Block> {
        let mut out = Block::new();
        for Stmt { mut op, span } in block {
            op.exprs_mut(|expr| *expr = self.builder.exprs.substitute(*expr, &mut self.loaded));
            for inner in op.blocks_mut() {
                *inner = self.block(std::mem::take(inner))?;
            }
            if op.effects().iter().all(|&(buffer, _)| buffer != self.old) {
                out.push(Stmt { op, span });
                continue;
            }
            match op {
                Op::Load { result, from } => {
                    let value = self.load(&from, span, &mut out);
                    self.loaded.insert(self.builder.exprs.var(result), value);
                }
                Op::Store { to, value } => self.store(&to, value, span, &mut out),
                Op::Tile { .. } => {
                    let loops = self.without_primitive(Stmt { op, span });
                    out.extend(self.block(loops)?);
                }
                _ => {
                    let name = &self.builder.buffers[self.old].name;
                    let message = format!(
                        "an atomic or an instruction cannot use `{name}`, which is written through a view with a narrower type"
                    );
                    return Err(Diagnostic::new(span, message)
                        .help("use a tile for each type; they can share memory"));
                }
            }
        }
        Ok(out)
    }

    /// The narrow elements that hold an element, low bits first, each with how far it is shifted.
    fn parts(&mut self, access: &Access) -> Vec<(Access, u32)> {
        let [wide, narrow] = [self.old, self.new].map(|buffer| self.builder.buffers[buffer].dtype.bits());
        let exprs = &mut self.builder.exprs;
        let part = |number: u32| {
            let mut indices = access.indices.clone();
            let last = indices.pop().unwrap_or(exprs.i32(0));
            let first = exprs.binary_int(Binary::Mul, last, wide / narrow);
            indices.push(exprs.binary_int(Binary::Add, first, number));
            (Access { buffer: self.new, indices, mask: access.mask }, number * narrow)
        };
        (0..wide / narrow).map(part).collect()
    }

    fn load(&mut self, from: &Access, span: Span, out: &mut Block) -> ExprId {
        let [wide, narrow] = [self.old, self.new].map(|buffer| self.builder.buffers[buffer].dtype);
        let word = unsigned(wide.bits());
        let mut bits = self.builder.exprs.int(word, 0);
        for (from, shift) in self.parts(from) {
            let ((result, part), exprs) = (self.builder.define("", narrow), &mut self.builder.exprs);
            out.push(Stmt { op: Op::Load { result, from }, span });
            let part = exprs.cast(part, word);
            let part = exprs.binary_int(Binary::Shl, part, shift);
            bits = exprs.binary(Binary::Or, bits, part);
        }
        let exprs = &mut self.builder.exprs;
        if wide == DType::Bool { exprs.cast(bits, wide) } else { exprs.reinterpret(bits, wide) }
    }

    fn store(&mut self, to: &Access, value: ExprId, span: Span, out: &mut Block) {
        let [wide, narrow] = [self.old, self.new].map(|buffer| self.builder.buffers[buffer].dtype);
        let (exprs, word) = (&mut self.builder.exprs, unsigned(wide.bits()));
        let bits = if wide == DType::Bool { exprs.cast(value, word) } else { exprs.reinterpret(value, word) };
        for (to, shift) in self.parts(to) {
            let part = self.builder.exprs.binary_int(Binary::Shr, bits, shift);
            out.push(Stmt { op: Op::Store { to, value: self.builder.exprs.cast(part, narrow) }, span });
        }
    }

    /// A primitive as statements that reach the old buffer only by loads and stores. A copy or a fill becomes a loop,
    /// and any other works on a tile of its own.
    fn without_primitive(&mut self, mut stmt: Stmt) -> Block {
        let span = stmt.span;
        match &stmt.op {
            Op::Tile { primitive: Primitive::Copy { from, to }, .. } => {
                return vec![self.each(Source::Elements(from), to, span)];
            }
            Op::Tile { primitive: Primitive::Fill { to, value }, .. } => {
                return vec![self.each(Source::Value(*value), to, span)];
            }
            _ => {}
        }
        let (count, effects) = (stmt.op.regions().count(), stmt.op.effects());
        let reads_result = effects.iter().filter(|(_, effect)| *effect == Effect::Read).count() == count;
        let (mut before, mut after) = (Block::new(), Block::new());
        let old = self.old;
        for (place, region) in stmt.op.regions_mut().enumerate().filter(|(_, own)| own.buffer == old) {
            let shape = region.extents.iter().map(|&extent| self.builder.exprs.i32(extent)).collect();
            let data = Buffer { shape, layout: None, ..self.builder.buffers[self.old].clone() };
            let start = vec![self.builder.exprs.i32(0); region.extents.len()];
            let own =
                Region { buffer: self.builder.buffers.push(data), start, extents: region.extents.clone() };
            if place + 1 < count || reads_result {
                before.push(self.each(Source::Elements(region), &own, span));
            }
            if place + 1 == count {
                after.push(self.each(Source::Elements(&own), region, span));
            }
            *region = own;
        }
        [before, vec![stmt], after].concat()
    }

    /// The loop that sets a region to another's elements, or to one value.
    fn each(&mut self, from: Source, to: &Region, span: Span) -> Stmt {
        let mut long: Vec<u32> = to.extents.iter().copied().filter(|&extent| extent != 1).collect();
        long.extend(long.is_empty().then_some(1));
        let extents = long.iter().map(|&extent| self.builder.exprs.i32(extent)).collect();
        let (vars, offsets): (Vec<_>, Vec<_>) =
            long.iter().map(|_| self.builder.define("", DType::I32)).unzip();
        let mut body = Block::new();
        let value = match from {
            Source::Value(value) => value,
            Source::Elements(from) => {
                let (result, value) = self.builder.define("", self.builder.buffers[from.buffer].dtype);
                body.push(Stmt { op: Op::Load { result, from: self.element(from, &offsets) }, span });
                value
            }
        };
        let value = self.builder.exprs.cast(value, self.builder.buffers[to.buffer].dtype);
        body.push(Stmt { op: Op::Store { to: self.element(to, &offsets), value }, span });
        Stmt { op: Op::Parallel { vars, extents, layout: None, body }, span }
    }

    /// A region's element at an offset for each of its dimensions that is not 1, masked if it may lie outside a tile.
    fn element(&mut self, region: &Region, offsets: &[ExprId]) -> Access {
        let (builder, mut offsets) = (&mut *self.builder, offsets.iter());
        let Buffer { space, shape, .. } = builder.buffers[region.buffer].clone();
        let mut access = Access { buffer: region.buffer, indices: Vec::new(), mask: None };
        for ((&start, &extent), whole) in region.start.iter().zip(&region.extents).zip(shape) {
            let exprs = &mut builder.exprs;
            let offset = if extent == 1 { exprs.i32(0) } else { *offsets.next().expect("the shapes agree") };
            let offset = exprs.cast(offset, exprs.dtype(start));
            let index = exprs.binary(Binary::Add, start, offset);
            access.indices.push(index);
            let Some(whole) = exprs.as_int(whole).filter(|_| space != Space::Global) else { continue };
            if !exprs.as_int(start).is_some_and(|start| start >= 0 && start + i128::from(extent) <= whole) {
                let zero = exprs.int(exprs.dtype(index), 0);
                let bounds =
                    [exprs.binary(Binary::Le, zero, index), exprs.binary_int(Binary::Lt, index, whole)];
                bounds.into_iter().for_each(|bound| builder.restrict(&mut access, bound));
            }
        }
        access
    }
}
