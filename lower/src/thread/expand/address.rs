//! Layouts as expressions: which element a thread's register holds, and where an element is in memory.

use wavetile_ir::{Access, Axis, Binary, BufferId, DType, Digit, ExprId, Layout, Space};

use crate::Context;
use crate::simplify::Sum;

/// A thread's own part of an index is made non-negative in steps of this, which keeps its alignment.
const SHIFT_STEP: i128 = 1024;

impl Context<'_> {
    /// The value that a lane or wave digit has in this thread.
    pub fn thread_digit(&mut self, layout: &Layout, digit: Digit) -> ExprId {
        let thread = self.thread();
        let value =
            self.digit(thread, layout.thread_stride(digit).expect("a lane or wave digit"), digit.extent);
        self.simplify(value)
    }

    /// The indices of the element in one of this thread's registers.
    pub fn element(&mut self, layout: &Layout, register: u32) -> Vec<ExprId> {
        let index = |(dim, constant): (usize, u32)| {
            let mut own = self.i32(0);
            for (digit, weight) in layout.weighted(dim).filter(|(digit, _)| digit.axis != Axis::Register) {
                let value = self.thread_digit(layout, digit);
                own = self.add_scaled(own, value, weight);
            }
            let index = self.binary_int(Binary::Add, own, constant);
            self.simplify(index)
        };
        layout.element(0, register).into_iter().enumerate().map(index).collect()
    }

    /// Whether these indices name an element rather than padding.
    pub fn is_real(&mut self, layout: &Layout, element: &[ExprId]) -> ExprId {
        let mut real = self.bool(true);
        for dim in (0..element.len()).filter(|&dim| layout.padded(dim) > layout.shape[dim]) {
            let inside = self.binary_int(Binary::Lt, element[dim], layout.shape[dim]);
            real = self.both(real, Some(inside));
        }
        self.simplify(real)
    }

    /// The flat access to one register of a fragment.
    pub fn register(&mut self, buffer: BufferId, register: u32) -> Access {
        Access { buffer, indices: vec![self.i32(register)], mask: None }
    }

    /// The flat access to an element, before any swizzle. It is masked by `mask`, and by a global buffer's
    /// bounds. A fragment must be one that every thread holds whole.
    pub fn flatten(&mut self, buffer: BufferId, indices: &[ExprId], mask: ExprId) -> Access {
        let (indices, mask) = match self.space(buffer) {
            Space::Global => self.flatten_global(buffer, indices, mask),
            _ => (vec![self.flatten_tile(buffer, indices)], mask),
        };
        let mask = self.simplify(mask);
        Access { buffer, indices, mask: (self.as_int(mask) != Some(1)).then_some(mask) }
    }

    fn flatten_tile(&mut self, buffer: BufferId, indices: &[ExprId]) -> ExprId {
        let layout = self.kernel.buffers[buffer].layout.clone();
        let layout = layout.unwrap_or_else(|| Layout::row_major(&self.kernel.shape(buffer), Axis::Register));
        assert!(
            layout.dims.iter().flatten().all(|&digit| layout.thread_stride(digit).is_none()),
            "each thread must reach it all"
        );
        let mut offset = self.i32(layout.offset);
        for (dim, &index) in indices.iter().enumerate() {
            let index = self.cast(index, DType::I32);
            for (digit, weight) in layout.weighted(dim) {
                let mut value = self.binary_int(Binary::Div, index, weight);
                if weight * digit.extent < layout.padded(dim) {
                    value = self.binary_int(Binary::Mod, value, digit.extent);
                }
                offset = self.add_scaled(offset, value, digit.stride);
            }
        }
        self.simplify(offset)
    }

    /// A global buffer's strides in elements, as `int64`.
    pub fn strides(&mut self, buffer: BufferId) -> Vec<ExprId> {
        let data = self.kernel.buffers[buffer].clone();
        let mut stride = self.int(DType::I64, 1);
        let mut strides = vec![stride; data.shape.len()];
        for dim in (0..data.shape.len()).rev() {
            strides[dim] = data.strides.as_ref().map_or(stride, |given| self.cast(given[dim], DType::I64));
            stride = self.widened(Binary::Mul, stride, data.shape[dim]);
        }
        strides.into_iter().map(|stride| self.simplify(stride)).collect()
    }

    /// Splits each index into what all threads share and a small, non-negative part of the thread's own. The
    /// two may be widened apart with no proof about their sum: if it wraps it is negative, and so masked.
    fn flatten_global(
        &mut self,
        buffer: BufferId,
        indices: &[ExprId],
        mut mask: ExprId,
    ) -> (Vec<ExprId>, ExprId) {
        let (shape, strides) = (self.kernel.buffers[buffer].shape.clone(), self.strides(buffer));
        let mut base = self.int(DType::I64, 0);
        let mut own_parts = Vec::new();
        // The most that the thread's own part can come to, in elements.
        let mut reach = Some(0i128);
        for ((&index, extent), stride) in indices.iter().zip(shape).zip(strides) {
            let inside = self.within(index, extent);
            mask = self.both(mask, Some(inside));
            let dtype = self.dtype(index);
            let mut simplifier = self.simplifier();
            let whole = simplifier.sum(index);
            let (mut shared, mut own) = whole.partition(|term, _| simplifier.facts(term).uniform);
            shared.constant = simplifier.sum_facts(&own).low.min(0).div_euclid(SHIFT_STEP) * SHIFT_STEP;
            own.constant -= shared.constant;
            let (range, step, size) =
                (simplifier.sum_facts(&own), simplifier.facts(stride), simplifier.facts(extent));
            // An index that comes from data is bounded by the mask alone.
            let mut most = range.high;
            if !range.fits(DType::I32) || most > size.high.max(1 << 15) {
                (shared, own, most) = (Sum::default(), whole, size.high);
            }
            reach = reach
                .filter(|_| step.low >= 0)
                .map(|reach| reach.saturating_add(most.saturating_mul(step.high)));
            let (shared, own) = (simplifier.build(&shared, dtype), simplifier.build(&own, dtype));
            let scaled = self.widened(Binary::Mul, shared, stride);
            base = self.add(base, scaled);
            own_parts.push((own, stride));
        }
        let most = (1 << 31) / i128::from(self.element_type(buffer).bits().div_ceil(8)) - 16;
        let dtype = if reach.is_some_and(|reach| reach < most) { DType::I32 } else { DType::I64 };
        let mut offset = self.int(dtype, 0);
        for (own, stride) in own_parts {
            let (own, stride) = (self.cast(own, dtype), self.cast(stride, dtype));
            let scaled = self.binary(Binary::Mul, own, stride);
            offset = self.add(offset, scaled);
        }
        (vec![self.simplify(base), self.simplify(offset)], mask)
    }
}
