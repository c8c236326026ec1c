//! Reductions, derived from the source's layout: along its register digits in each thread, along its lane
//! digits by shuffles, and along its wave digits through shared memory.

use wavetile_ir::{
    Axis, Binary, BufferId, Combine, DType, Digit, ExprId, Layout, Op, Primitive, Purpose, Reduce, Space,
    Unary,
};

use super::elementwise::{each, read, squeezed};
use super::{combined, identity, summed_in};
use crate::Context;
use crate::tile::dispatch::{Site, Variant, keep, variants};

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

    fn takes_spilled_tiles(&self) -> bool {
        true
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
            let (_, parts) = across_waves(cx, &result, &waves, &totals);
            totals = parts.iter().map(|parts| in_thread(cx, *combine, parts)).collect();
        }
        cx.write_registers(to.buffer, &totals);
    }
}

/// Once layouts are known: emits a reduction of a whole fragment, and returns the fragment of its results.
pub fn reduce_fragment(cx: &mut Context, combine: Combine, from: BufferId, dim: usize) -> BufferId {
    let dims: Vec<_> = (0..cx.layout(from).shape.len()).map(|kept| (kept != dim).then_some(kept)).collect();
    let layout = cx.layout(from).select(&dims);
    let to = cx.temporary("totals", Space::Fragment, cx.element_type(from), &layout.shape);
    let totals = to.buffer;
    cx.kernel.buffers[totals].layout = Some(layout);
    let from = cx.whole(from);
    let primitive = Primitive::Reduce(Reduce { combine, absolute: false, from, dim, to, accumulate: false });
    let site = Site { stream: Err("it is no copy"), is_forced: false };
    let best =
        variants(cx).into_iter().find(|variant| variant.accepts(cx, &primitive, &site) == Some(Ok(())));
    keep(cx, best.expect("the last variant of every primitive always works"), primitive);
    totals
}

/// Exchanges a total for each register of `layout` between the waves along these of its replicas, the lowest digit first.
/// Returns this wave's place among them, and each total's value in each of them. All threads get the values in one
/// order, so that all round alike.
pub fn across_waves(
    cx: &mut Context,
    layout: &Layout,
    waves: &[Digit],
    totals: &[ExprId],
) -> (ExprId, Vec<Vec<ExprId>>) {
    let number = |cx: &mut Context, digits: &[Digit]| {
        digits.iter().rev().fold((cx.i32(0), 1), |(number, count), &digit| {
            let value = cx.thread_digit(layout, digit);
            (cx.add_scaled(value, number, digit.extent), count * digit.extent)
        })
    };
    let (own, count) = number(cx, waves);
    let mut writes = cx.bool(true);
    for &digit in layout.replicas.iter().filter(|digit| !waves.contains(digit)) {
        let value = cx.thread_digit(layout, digit);
        let first = cx.binary_int(Binary::Eq, value, 0);
        writes = cx.both(writes, Some(first));
    }
    // Where there is no room for all the totals, some registers of every thread go at a time.
    let dtype = cx.dtype(totals[0]);
    let in_threads: Vec<Digit> =
        layout.dims.iter().flatten().copied().filter(|d| d.axis != Axis::Register).collect();
    let (slot, slots) = number(cx, &in_threads);
    let at_once = (cx.config.plan.piece_bytes() / (slots * count * dtype.bits().div_ceil(8))).max(1);
    let is_whole = at_once as usize >= totals.len();
    let mut shape: Vec<u32> = if is_whole {
        (0..layout.shape.len()).map(|dim| layout.padded(dim)).collect()
    } else {
        vec![at_once, slots]
    };
    shape.push(count);
    let buffer = cx.temporary("partial totals", Space::Shared, dtype, &shape).buffer;
    cx.kernel.buffers[buffer].layout = Some(Layout::row_major(&shape, Axis::Address));
    cx.kernel.buffers[buffer].purpose = Purpose::Exchange;
    let mut parts = Vec::new();
    for piece in totals.chunks(at_once as usize) {
        let (mut stores, mut loads) = (Vec::new(), Vec::new());
        for (register, &total) in (0..).zip(piece) {
            let place = if is_whole { cx.element(layout, register) } else { vec![cx.i32(register), slot] };
            stores.push((cx.flatten(buffer, &[&place[..], &[own]].concat(), writes), total));
            for part in 0..count {
                let (part, always) = (cx.i32(part), cx.bool(true));
                loads.push(cx.flatten(buffer, &[&place[..], &[part]].concat(), always));
            }
        }
        let body = cx.block(|cx| cx.store_all(&stores));
        cx.emit(Op::NoBarrier { body });
        parts.extend(cx.load_all(&loads).chunks(count as usize).map(<[_]>::to_vec));
    }
    (own, parts)
}
