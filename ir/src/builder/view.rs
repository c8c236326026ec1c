//! Other ways to see the same memory. A view of a tensor is a window that the plan makes; a view of a tile
//! is index arithmetic on each access.

use rustc_hash::FxHashMap;

use super::array::{ArrayData, Backing};
use super::{Array, Builder, Index, Place, Result, Value};
use crate::host::Storage;
use crate::{Access, Binary, Buffer, BufferId, DType, Expr, ExprId, Op, Space};

/// Where a kernel keeps each element of a tensor that has been given a layout.
#[derive(Clone)]
pub(super) struct Remap {
    /// Stand-ins for an element's indices.
    indices: Vec<ExprId>,
    /// Its place in row-major order, from those.
    offset: ExprId,
}

pub(super) fn unsigned(bits: u32) -> DType {
    let all = [DType::U4, DType::U8, DType::U16, DType::U32];
    all.into_iter().find(|dtype| dtype.bits() == bits).unwrap_or(DType::U64)
}

impl Builder {
    /// The product of some extents, in `int64` if the constant ones need that.
    pub(super) fn product(&mut self, extents: &[ExprId]) -> ExprId {
        let constant =
            extents.iter().filter_map(|&extent| self.exprs.as_int(extent)).fold(1, i128::saturating_mul);
        let mut product = self.index_const(constant.min(i64::MAX.into()));
        for &extent in extents {
            if self.exprs.as_int(extent).is_none() {
                product = self.index_op(Binary::Mul, product, extent);
            }
        }
        product
    }

    pub(super) fn stride_exprs(&mut self, array: Array) -> Vec<ExprId> {
        let shape = self.data(array).shape.clone();
        let buffer = self.data(array).buffer;
        let pointed = self.pointers.get(&buffer).map(|pointer| pointer.strides.clone());
        let strides = pointed.or(self.buffers[buffer].strides.clone());
        strides.unwrap_or_else(|| (0..shape.len()).map(|dim| self.product(&shape[dim + 1..])).collect())
    }

    /// An array's strides, in elements.
    pub fn strides(&mut self, array: Array) -> Vec<Value> {
        self.stride_exprs(array).into_iter().map(|stride| self.size_value(stride)).collect()
    }

    pub(super) fn flatten(&mut self, indices: &[ExprId], shape: &[ExprId]) -> ExprId {
        let total = self.product(shape);
        let small = self.exprs.as_int(total).is_some() && self.exprs.dtype(total) == DType::I32;
        let mut flat = self.exprs.int(if small { DType::I32 } else { DType::I64 }, 0);
        for (&index, &extent) in indices.iter().zip(shape) {
            flat = self.index_op(Binary::Mul, flat, extent);
            flat = self.index_op(Binary::Add, flat, index);
        }
        flat
    }

    /// The indices of the element at a place in row-major order. The first is not wrapped.
    pub(super) fn unflatten(&mut self, mut flat: ExprId, shape: &[ExprId]) -> Vec<ExprId> {
        let mut indices = vec![flat; shape.len()];
        for dim in (1..shape.len()).rev() {
            indices[dim] = self.index_op(Binary::Mod, flat, shape[dim]);
            flat = self.index_op(Binary::Div, flat, shape[dim]);
            indices[0] = flat;
        }
        indices
    }

    /// The same element in another shape. Runs of dimensions with equal products are converted apart, so a
    /// dimension that both shapes have keeps its index.
    fn reindex(&mut self, indices: &[ExprId], from: &[ExprId], to: &[ExprId]) -> Vec<ExprId> {
        let (mut result, mut start) = (Vec::new(), 0);
        for end in 1..=from.len() {
            let count = self.product(&from[start..end]);
            let first = result.len();
            let last = match end == from.len() {
                true => Some(to.len()),
                false => (first + 1..to.len()).find(|&last| self.product(&to[first..last]) == count),
            };
            if let Some(last) = last {
                let flat = self.flatten(&indices[start..end], &from[start..end]);
                result.extend(self.unflatten(flat, &to[first..last]));
                start = end;
            }
        }
        result
    }

    /// Whether an array's elements are where a [`Region`](crate::Region) would look for them.
    pub(super) fn is_plain(&self, array: Array) -> bool {
        let data = self.data(array);
        !matches!(data.backing, Backing::Reshaped | Backing::Registers | Backing::Pointed)
            && !self.kernel.remaps.contains_key(&data.buffer)
    }

    /// Where an element of an array is, for a view that keeps its buffer's type.
    pub(super) fn access(
        &mut self,
        array: Array,
        mut indices: Vec<ExprId>,
        mut mask: Option<ExprId>,
    ) -> Access {
        let ArrayData { buffer, shape, backing, .. } = self.data(array).clone();
        if backing == Backing::Registers {
            return self.held(buffer, indices[0], mask);
        } else if backing == Backing::Pointed {
            return self.pointed(buffer, &shape, &indices, mask);
        } else if backing == Backing::Reshaped {
            indices = self.reindex(&indices, &shape, &self.buffers[buffer].shape.clone());
        } else if let Some(remap) = self.kernel.remaps.get(&buffer).cloned() {
            let inside = self.inside(&indices, &shape);
            mask = mask.into_iter().chain(inside).reduce(|a, b| self.exprs.binary(Binary::And, a, b));
            let mut replaced = FxHashMap::default();
            for (stand_in, index) in remap.indices.into_iter().zip(indices) {
                replaced.insert(stand_in, self.exprs.cast(index, self.exprs.dtype(stand_in)));
            }
            let offset = self.exprs.substitute(remap.offset, &mut replaced);
            indices = self.unflatten(offset, &shape);
        }
        Access { buffer, indices, mask }
    }

    /// The buffer's elements that hold an element of a view with another type, low bits first, and the
    /// element's place in row-major order.
    fn recast_parts(
        &mut self,
        array: Array,
        indices: &[ExprId],
        mask: Option<ExprId>,
    ) -> (Vec<Access>, ExprId) {
        let ArrayData { buffer, shape, dtype, .. } = self.data(array).clone();
        let (own_bits, own_shape) = (self.buffers[buffer].dtype.bits(), self.buffers[buffer].shape.clone());
        let flat = self.flatten(indices, &shape);
        let count = (dtype.bits() / own_bits).max(1);
        let first = self.exprs.binary_int(Binary::Mul, flat, count);
        let first = self.exprs.binary_int(Binary::Div, first, (own_bits / dtype.bits()).max(1));
        let part = |part| {
            let at = self.exprs.binary_int(Binary::Add, first, part);
            Access { buffer, indices: self.unflatten(at, &own_shape), mask }
        };
        ((0..count).map(part).collect(), flat)
    }

    /// A view's element in the buffer that holds its tile's bits at the view's own width.
    fn narrow_element(
        &mut self,
        view: Array,
        bits: BufferId,
        indices: &[ExprId],
        mask: Option<ExprId>,
    ) -> Access {
        let (from, to) = (self.data(view).shape.clone(), self.buffers[bits].shape.clone());
        Access { buffer: bits, indices: self.reindex(indices, &from, &to), mask }
    }

    pub(super) fn read_recast(
        &mut self,
        array: Array,
        indices: &[ExprId],
        mask: Option<ExprId>,
    ) -> Result<Value> {
        let (dtype, own) = (self.data(array).dtype, self.buffers[self.data(array).buffer].dtype);
        if let Some(bits) = self.narrow_bits(self.data(array).buffer, dtype.bits()) {
            let from = self.narrow_element(array, bits, indices, mask);
            let value = self.load_access(from)?;
            return self.reinterpret(value, dtype);
        }
        let (parts, flat) = self.recast_parts(array, indices, mask);
        let word = unsigned(dtype.bits().max(own.bits()));
        let mut bits = self.cast(0.into(), word)?;
        for (place, part) in (0u32..).zip(parts) {
            let part = self.load_access(part)?;
            let part = self.reinterpret(part, unsigned(own.bits()))?;
            let part = self.cast(part, word)?;
            let part = self.binary(Binary::Shl, part, (place * own.bits()).into())?;
            bits = self.binary(Binary::Or, bits, part)?;
        }
        let within = self.exprs.binary_int(Binary::Mod, flat, word.bits() / dtype.bits());
        let shift = self.exprs.binary_int(Binary::Mul, within, dtype.bits());
        let shift = self.cast(Value::of(shift), word)?;
        let bits = self.binary(Binary::Shr, bits, shift)?;
        let bits = self.cast(bits, unsigned(dtype.bits()))?;
        self.reinterpret(bits, dtype)
    }

    pub(super) fn write_recast(
        &mut self,
        array: Array,
        indices: &[ExprId],
        mask: Option<ExprId>,
        value: Value,
    ) -> Result<()> {
        let (dtype, own) = (self.data(array).dtype, self.buffers[self.data(array).buffer].dtype);
        let bits = self.reinterpret(value, unsigned(dtype.bits()))?;
        if dtype.bits() < own.bits() {
            let buffer = self.narrow(self.data(array).buffer, dtype.bits())?;
            let (to, value) = (self.narrow_element(array, buffer, indices, mask), self.expr(bits)?);
            return self.emit(Op::Store { to, value });
        }
        for (place, to) in (0u32..).zip(self.recast_parts(array, indices, mask).0) {
            let part = self.binary(Binary::Shr, bits, (place * own.bits()).into())?;
            let part = self.cast(part, unsigned(own.bits()))?;
            let part = self.reinterpret(part, own)?;
            let value = self.expr(part)?;
            self.emit(Op::Store { to, value })?;
        }
        Ok(())
    }

    /// The same bits, in row-major order, with another shape and type. One extent may be -1, for what is left.
    pub fn view(&mut self, array: Array, shape: &[Value], dtype: DType) -> Result<Array> {
        let old = self.data(array).clone();
        if old.backing == Backing::Registers {
            return Err(self.error("a fragment's registers have no other views"));
        }
        let is_tensor = self.space(array) == Space::Global;
        let mut shape = shape.to_vec();
        let bits = |builder: &mut Builder, extents: &[ExprId], dtype: DType| {
            let factor = builder.exprs.int(DType::I64, dtype.bits());
            builder.product(&[extents, &[factor]].concat())
        };
        let old_bits = bits(self, &old.shape, old.dtype);
        if let Some(open) = shape.iter().position(|&extent| extent == (-1).into()) {
            shape.remove(open);
            let others = self.host_extents(&shape, "an extent")?;
            let rest = self.cancel(&old.shape, old.dtype.bits(), &others, dtype.bits());
            shape.insert(open, self.size_value(rest));
        }
        let shape =
            if is_tensor { self.host_extents(&shape, "an extent")? } else { self.tile_shape(&shape)? };
        let new_bits = bits(self, &shape, dtype);
        if !self.require_equal(old_bits, new_bits)? {
            let (name, from, to) = (self.name(array), self.shape_text(&old.shape), self.shape_text(&shape));
            return Err(self
                .error(format!("`{name}` is {from} of {}, and {to} of {dtype} is another size", old.dtype)));
        }
        if shape == old.shape && dtype == old.dtype {
            return Ok(array);
        }
        if !is_tensor {
            return self.add_array(ArrayData {
                buffer: old.buffer,
                dtype,
                shape,
                backing: Backing::Reshaped,
            });
        }
        if self.buffers[old.buffer].strides.is_some() || !self.is_plain(array) {
            return Err(
                self.error(format!("`{}` is not contiguous, so it cannot be reshaped", self.name(array)))
            );
        }
        let start = self.exprs.int(DType::I64, 0);
        self.window(array, Buffer::new("", self.span, Space::Global, dtype, shape), start)
    }

    /// One product of extents and bits over another, with the factors that both have taken out first.
    fn cancel(&mut self, above: &[ExprId], above_bits: u32, below: &[ExprId], below_bits: u32) -> ExprId {
        let (mut above, mut left) = (above.to_vec(), Vec::new());
        for &factor in below {
            match above.iter().position(|&other| other == factor) {
                Some(shared) => drop(above.remove(shared)),
                None => left.push(factor),
            }
        }
        let smaller = above_bits.min(below_bits);
        above.push(self.exprs.i32(above_bits / smaller));
        left.push(self.exprs.i32(below_bits / smaller));
        let (above, below) = (self.product(&above), self.product(&left));
        self.index_op(Binary::Div, above, below)
    }

    /// Adds a tensor that starts `offset` bytes into another.
    fn window(&mut self, array: Array, buffer: Buffer, offset: ExprId) -> Result<Array> {
        let base = self.global(array, "a view")?.1;
        let offset = self.index_op(Binary::Add, base.offset, offset);
        let storage =
            Storage::View { base: base.owner, offset: self.host_size(offset, "this view's start")? };
        let view = self.add_tensor(buffer, storage)?;
        let global = self.globals.get_mut(&self.arrays[view.0 as usize].buffer).expect("a view is a tensor");
        (global.owner, global.offset) = (base.owner, offset);
        Ok(view)
    }

    /// A slice of a tensor as a tensor, as NumPy makes it: a dimension with one position goes, ranges stop at
    /// the edge, and dimensions that are left out are whole.
    pub fn slice(&mut self, place: &Place) -> Result<Array> {
        let (array, old) = (place.array, self.data(place.array).clone());
        self.global(array, "slicing outside a kernel")?;
        if place.indices.len() > old.shape.len() {
            let (name, shape) = (self.name(array), self.shape_text(&old.shape));
            return Err(
                self.error(format!("these are too many indices for `{name}`, whose shape is {shape}"))
            );
        }
        let (mut shape, mut strides, mut first) = (Vec::new(), Vec::new(), self.exprs.int(DType::I64, 0));
        let zero = self.exprs.i32(0);
        for (dim, (&extent, stride)) in old.shape.iter().zip(self.stride_exprs(array)).enumerate() {
            let start = match place.indices.get(dim).copied().unwrap_or(Index::Range(None, None)) {
                Index::At(index) => {
                    let at = self.position(array, index, extent)?;
                    if let Some(inside) = self.inside(&[at], &[extent]) {
                        let text = format!("index {} is inside `{}`", self.text(index), self.name(array));
                        self.require(Value::of(inside), &text)?;
                    }
                    at
                }
                Index::Range(start, stop) => {
                    let start = self.clamped(start, zero, [zero, extent])?;
                    let stop = self.clamped(stop, extent, [start, extent])?;
                    shape.push(self.difference(stop, start));
                    strides.push(stride);
                    start
                }
            };
            let (start, stride) = (self.widen(start), self.widen(stride));
            let step = self.index_op(Binary::Mul, start, stride);
            first = self.index_op(Binary::Add, first, step);
        }
        let bits = self.exprs.binary_int(Binary::Mul, first, old.dtype.bits());
        let sum = self.sum(bits);
        if sum.terms.iter().map(|&(_, factor)| factor).chain([sum.constant]).any(|bits| bits % 8 != 0) {
            return Err(self.error(format!("this slice of `{}` does not start on a byte", self.name(array))));
        }
        let offset = self.exprs.binary_int(Binary::Div, bits, 8);
        self.strided_window(array, shape, strides, offset)
    }

    fn clamped(
        &mut self,
        bound: Option<Value>,
        default: ExprId,
        [least, extent]: [ExprId; 2],
    ) -> Result<ExprId> {
        let Some(bound) = bound else { return Ok(default) };
        let mut bound = self.bound(bound, extent)?;
        for (op, limit) in [(Binary::Min, extent), (Binary::Max, least)] {
            let excess =
                if op == Binary::Min { self.difference(bound, limit) } else { self.difference(limit, bound) };
            if self.range(excess).1 > 0 {
                bound = self.index_op(op, bound, limit);
            }
        }
        Ok(bound)
    }

    /// A tensor with its dimensions in another order.
    pub fn permute(&mut self, array: Array, order: &[usize]) -> Result<Array> {
        self.global(array, "a transposition")?;
        let (shape, strides) = (self.data(array).shape.clone(), self.stride_exprs(array));
        if order.len() != shape.len() || !(0..shape.len()).all(|dim| order.contains(&dim)) {
            return Err(
                self.error(format!("the order must name each of the {} dimensions once", shape.len()))
            );
        }
        let pick = |sizes: &[ExprId]| order.iter().map(|&dim| sizes[dim]).collect();
        let start = self.exprs.int(DType::I64, 0);
        self.strided_window(array, pick(&shape), pick(&strides), start)
    }

    pub(super) fn strided_window(
        &mut self,
        array: Array,
        shape: Vec<ExprId>,
        strides: Vec<ExprId>,
        offset: ExprId,
    ) -> Result<Array> {
        // The stride of a dimension of extent 1 is never used.
        let is_dense = |dim: usize| {
            self.exprs.as_int(shape[dim]) == Some(1) || self.product(&shape[dim + 1..]) == strides[dim]
        };
        let contiguous = (0..shape.len()).all(is_dense);
        let mut buffer = Buffer::new("", self.span, Space::Global, self.data(array).dtype, shape);
        buffer.strides = (!contiguous).then_some(strides);
        self.window(array, buffer, offset)
    }

    /// Stand-ins for the indices of any element of a tensor, to describe a [`layout`](Self::layout) with.
    pub fn stand_ins(&mut self, array: Array) -> Vec<Value> {
        let shape = self.data(array).shape.clone();
        let stand_in = |extent| {
            let (var, id) = self.define("", self.exprs.dtype(extent));
            let last = (self.range(extent).1 - 1).max(0);
            self.var_ranges.insert(var, (0, last));
            Value::of(id)
        };
        shape.into_iter().map(stand_in).collect()
    }

    /// For the rest of this kernel, keeps the tensor's element at `stand_ins` where a row-major array keeps
    /// its element at `moved`. That array is just large enough for every such index.
    pub fn layout(&mut self, array: Array, stand_ins: &[Value], moved: &[Value]) -> Result<()> {
        self.check_use(array, stand_ins.len())?;
        let (buffer, _) = self.global(array, "a layout that changes addresses")?;
        let shape = self.data(array).shape.clone();
        let indices: Vec<ExprId> = stand_ins.iter().map(|&index| self.expr(index)).collect::<Result<_>>()?;
        if self.buffers[buffer].strides.is_some()
            || indices.iter().any(|&id| !matches!(self.exprs[id], Expr::Var(_)))
        {
            return Err(self.error("a layout needs a contiguous tensor, and stand-ins for its indices"));
        }
        let lasts = shape.iter().map(|&extent| self.exprs.binary_int(Binary::Sub, extent, 1));
        let mut lasts: FxHashMap<ExprId, ExprId> = indices.iter().copied().zip(lasts).collect();
        let (mut places, mut extents) = (Vec::new(), Vec::new());
        for &index in moved {
            let place = self.integer(index, "a layout's index")?;
            // An index that grows with a dynamic size is greatest at the last element.
            let greatest = match self.range(place).1 {
                high if high < 1 << 20 => self.index_const(high),
                _ => self.exprs.substitute(place, &mut lasts),
            };
            places.push(place);
            extents.push(self.exprs.binary_int(Binary::Add, greatest, 1));
        }
        let (needed, held) = (self.product(&extents), self.product(&shape));
        let fits = self.index_op(Binary::Le, needed, held);
        match self.exprs.as_int(fits) {
            Some(0) => {
                let (name, from, to) = (self.name(array), self.shape_text(&shape), self.shape_text(&extents));
                return Err(
                    self.error(format!("this layout spreads `{name}` over {to}, which is more than {from}"))
                );
            }
            Some(_) => {}
            None => self.require_quietly(fits)?,
        }
        let offset = self.flatten(&places, &extents);
        self.kernel.remaps.insert(buffer, Remap { indices, offset });
        Ok(())
    }
}
