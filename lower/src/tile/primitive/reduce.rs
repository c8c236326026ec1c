//! Reductions, derived from the source's layout: along its register digits in each thread, along its lane
//! digits by shuffles, and along its wave digits through shared memory.

use wavetile_ir::{
    Axis, Binary, Combine, DType, Digit, ExprId, Layout, Op, Primitive, Reduce, Region, Space, Unary,
};

use super::elementwise::{each, read, squeezed};
use super::{combined, identity, summed_in};
use crate::Context;
use crate::tile::dispatch::{Site, Variant, keep};

/// Reduces a fragment into one that has its layout less a dimension.
pub struct Butterfly {
    /// The variant's name.
    pub name: &'static str,
    /// Its priority.
    pub priority: i32,
    /// Combines a value over the lanes that differ in these bits of their index, given from the lowest. All of them
    /// must get the same result.
    pub across_lanes: fn(&mut Context, Combine, ExprId, &[u32]) -> ExprId,
}

/// [`Butterfly::across_lanes`], with a shuffle for each bit.
pub fn by_shuffles(cx: &mut Context, combine: Combine, value: ExprId, bits: &[u32]) -> ExprId {
    bits.iter().fold(value, |value, &bit| {
        let dtype = cx.dtype(value);
        let ((result, other), lane) = (cx.define("", dtype), cx.i32(bit));
        cx.emit(Op::Shuffle { result, value, lane, xor: true, width: cx.lanes() });
        combined(cx, combine, value, other)
    })
}

/// Combines values in a thread. A long sum is two chains, over the even and the odd ones, which can be packed.
fn in_thread(cx: &mut Context, combine: Combine, values: &[ExprId]) -> ExprId {
    let is_long = combine == Combine::Sum && values.len() >= 4 && values.len().is_multiple_of(2);
    let mut chain = |values: Vec<ExprId>| {
        values.into_iter().reduce(|a, b| combined(cx, combine, a, b)).expect("there is a value")
    };
    let count = if is_long { 2 } else { 1 };
    let chains =
        (0..count).map(|first| chain(values[first..].iter().step_by(count).copied().collect())).collect();
    chain(chains)
}

impl Variant for Butterfly {
    fn name(&self) -> &'static str {
        self.name
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn accepts(&self, _: &mut Context, primitive: &Primitive, _: &Site) -> Option<Result<(), String>> {
        matches!(primitive, Primitive::Reduce(_)).then_some(Ok(()))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Reduce(reduce) = primitive else { unreachable!("it was declined") };
        let Reduce { combine, absolute, dim, accumulate, ref to, .. } = reduce;
        let dtype = cx.element_type(to.buffer);
        let wide = summed_in(dtype);
        let mut from = reduce.from.clone();
        if absolute || !cx.is_whole(&from, Space::Fragment) || cx.element_type(from.buffer) != dtype {
            from = cx.temporary("terms", Space::Fragment, dtype, &from.extents);
            each(cx, &from, |cx, offsets| {
                let value = read(cx, &reduce.from, offsets);
                let value = cx.cast(value, dtype);
                if absolute && dtype != DType::Bool { cx.unary(Unary::Abs, value) } else { value }
            });
        }
        let mut shape = from.extents.clone();
        shape[dim] = 1;
        let totals = cx.temporary("totals", Space::Fragment, wide, &shape);
        let plain = Reduce { combine, absolute: false, from, dim, to: totals.clone(), accumulate: false };
        keep(cx, self, Primitive::Reduce(plain));
        debug_assert_eq!(squeezed(to), squeezed(&totals));
        each(cx, to, |cx, offsets| {
            let total = read(cx, &totals, offsets);
            if !accumulate {
                return total;
            }
            let old = read(cx, to, offsets);
            let old = cx.cast(old, wide);
            combined(cx, combine, old, total)
        });
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Reduce(Reduce { combine, from, dim, to, .. }) = primitive else { unreachable!() };
        let (source, result) = (cx.layout(from.buffer).clone(), cx.layout(to.buffer).clone());
        let dtype = cx.element_type(to.buffer);
        let neutral = identity(cx, *combine, dtype);
        let mut terms = vec![Vec::new(); result.span(Axis::Register) as usize];
        for (register, value) in (0..).zip(cx.read_registers(from.buffer)) {
            let index = cx.element(&source, register)[*dim];
            let extent = cx.i32(source.shape[*dim]);
            let (real, value) = (cx.within(index, extent), cx.cast(value, dtype));
            let value = cx.select(real, value, neutral);
            let mut element = source.element(0, register);
            element[*dim] = 0;
            terms[result.place(&element, Axis::Register) as usize].push(value);
        }
        let along = |axis| source.dims[*dim].iter().copied().filter(move |digit| digit.axis == axis);
        let bits = |digit: Digit| (0..digit.extent.ilog2()).map(move |bit| digit.stride << bit);
        let mut bits: Vec<u32> = along(Axis::Lane).flat_map(bits).collect();
        bits.sort();
        let in_wave = |terms: &Vec<ExprId>| {
            let own = in_thread(cx, *combine, terms);
            (self.across_lanes)(cx, *combine, own, &bits)
        };
        let mut totals: Vec<ExprId> = terms.iter().map(in_wave).collect();
        let waves: Vec<Digit> = along(Axis::Wave).collect();
        if !waves.is_empty() {
            let parts = across_waves(cx, &result, &waves, &totals);
            totals = parts
                .chunks(parts.len() / totals.len())
                .map(|parts| in_thread(cx, *combine, parts))
                .collect();
        }
        cx.write_registers(to.buffer, &totals);
    }
}

/// For each total in turn, its value in every wave along these digits. All threads get them in one order, so
/// that all round alike.
fn across_waves(cx: &mut Context, layout: &Layout, waves: &[Digit], totals: &[ExprId]) -> Vec<ExprId> {
    let count: u32 = waves.iter().map(|digit| digit.extent).product();
    let shape: Vec<u32> = (0..layout.shape.len()).map(|dim| layout.padded(dim)).chain([count]).collect();
    let dtype = cx.dtype(totals[0]);
    let Region { buffer, .. } = cx.temporary("partial totals", Space::Shared, dtype, &shape);
    cx.kernel.buffers[buffer].layout = Some(Layout::row_major(&shape, Axis::Address));
    let (mut own, mut writes) = (cx.i32(0), cx.bool(true));
    for &digit in &layout.replicas {
        let value = cx.thread_digit(layout, digit);
        if waves.contains(&digit) {
            own = cx.add_scaled(value, own, digit.extent);
        } else {
            let first = cx.binary_int(Binary::Eq, value, 0);
            writes = cx.both(writes, Some(first));
        }
    }
    let (mut stores, mut loads) = (Vec::new(), Vec::new());
    for (register, &total) in (0..).zip(totals) {
        let element = cx.element(layout, register);
        stores.push((cx.flatten(buffer, &[&element[..], &[own]].concat(), writes), total));
        for part in 0..count {
            let (part, always) = (cx.i32(part), cx.bool(true));
            loads.push(cx.flatten(buffer, &[&element[..], &[part]].concat(), always));
        }
    }
    let body = cx.block(|cx| cx.store_all(&stores));
    cx.emit(Op::NoBarrier { body });
    cx.load_all(&loads)
}
