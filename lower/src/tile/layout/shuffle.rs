//! Reads elements of a fragment that other lanes of the wave hold.
//!
//! ```text
//! b[i, j] = a[i, j ^ 4]    ->    b[r] = shuffle_xor(a[r], 1), for each register r
//! ```
//!
//! Composing the layouts with the access gives, for each thread and register, the lane and register to read. Where lanes
//! need different registers, each of those is shuffled, and the reader selects.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::{Axis, Binary, BufferId, DType, ExprId, Layout, Op};

use super::Pattern;
use crate::Context;

/// The most registers that the lanes may need between them, for one register of the loop.
const CHOICE_LIMIT: usize = 8;

/// A register of the fragment in another lane: the reader's own XORed with a mask, or else one that it computes.
type Source = (u32, Option<u32>);

/// How the threads of a parallel loop get the elements of one access.
pub struct Shuffles {
    /// For each register of the loop, what its value is chosen from.
    sources: Vec<Vec<Source>>,
    /// The shuffles that a thread runs.
    pub count: u32,
    /// The selects that follow them.
    pub selects: u32,
}

impl Shuffles {
    /// `None` if an element is in another wave. What lies outside the fragment may be read as anything.
    pub fn of(cx: &Context, pattern: &Pattern, of_loop: &Layout, fragment: &Layout) -> Option<Shuffles> {
        let thread_of = |element: &[u32]| {
            fragment.place(element, Axis::Wave) * cx.lanes() + fragment.place(element, Axis::Lane)
        };
        // Each thread's first iteration, and its place among the fragment's replicas, which a shuffle keeps.
        let threads: Vec<_> = (0..cx.kernel.threads)
            .map(|thread| {
                (thread, of_loop.element(thread, 0), thread - thread_of(&fragment.element(thread, 0)))
            })
            .collect();
        let mut shuffles = Shuffles { sources: Vec::new(), count: 0, selects: 0 };
        let mut distinct = FxHashSet::default();
        for register in 0..of_loop.span(Axis::Register) {
            let offset = of_loop.element(0, register);
            let (mut pairs, mut masks) = (BTreeSet::new(), Vec::new());
            for (thread, first, replica) in &threads {
                let iteration: Vec<u32> = first.iter().zip(&offset).map(|(a, b)| a + b).collect();
                let inside =
                    |(index, &end): (i128, &u32)| u32::try_from(index).ok().filter(|&index| index < end);
                let is_real = iteration.iter().zip(&of_loop.shape).all(|(index, end)| index < end);
                let element: Option<Vec<u32>> =
                    pattern.at(&iteration).into_iter().zip(&fragment.shape).map(inside).collect();
                let Some(element) = element.filter(|_| is_real) else { continue };
                let mask = (thread_of(&element) + replica) ^ thread;
                if mask >= cx.lanes() {
                    return None;
                }
                pairs.insert((fragment.place(&element, Axis::Register), mask));
                masks.push(mask);
            }
            // A constant mask is the cheapest shuffle on every target, and zero is none at all.
            let is_xor = masks.iter().filter(|&&mask| mask != 0).collect::<BTreeSet<_>>().len() <= 1;
            let mut sources: Vec<Source> =
                pairs.into_iter().map(|(register, mask)| (register, is_xor.then_some(mask))).collect();
            sources.dedup();
            if sources.len() > CHOICE_LIMIT {
                return None;
            }
            for &source in sources.iter().filter(|(_, mask)| *mask != Some(0)) {
                distinct.insert((source, if is_xor { Vec::new() } else { masks.clone() }));
            }
            shuffles.selects += sources.len().saturating_sub(1) as u32;
            shuffles.sources.push(sources);
        }
        Some(Shuffles { count: distinct.len() as u32, ..shuffles })
    }

    /// Emits the reads for these registers of the loop, each with the indices of its element. Whole waves must get here.
    pub fn read(&self, cx: &mut Context, buffer: BufferId, wanted: &[(u32, Vec<ExprId>)]) -> Vec<ExprId> {
        let (layout, own) = (cx.layout(buffer).clone(), cx.read_registers(buffer));
        let dtype = cx.element_type(buffer);
        let mut shuffled = FxHashMap::default();
        let mut read = |cx: &mut Context, &(register, mask): &Source, computed: ExprId| {
            let value = own[register as usize];
            let lane = mask.map_or(computed, |mask| cx.i32(mask));
            *shuffled.entry((value, lane, mask)).or_insert_with(|| {
                if mask == Some(0) {
                    return value;
                }
                let (result, other) = cx.define("", dtype);
                cx.emit(Op::Shuffle { result, value, lane, xor: mask.is_some(), width: cx.lanes() });
                other
            })
        };
        let thread = cx.thread();
        let own_lane = cx.digit(thread, 1, layout.span(Axis::Lane));
        let mut values = Vec::new();
        for (register, element) in wanted {
            let [lane, register_wanted] =
                [Axis::Lane, Axis::Register].map(|axis| place(cx, &layout, element, axis));
            let sources = &self.sources[*register as usize];
            let mut chosen = None;
            for source in sources {
                let mut is_it = cx.bool(true);
                if sources.iter().any(|other| other.0 != source.0) {
                    is_it = cx.binary_int(Binary::Eq, register_wanted, source.0);
                }
                if sources.iter().any(|other| other.0 == source.0 && other.1 != source.1) {
                    let op = if source.1 == Some(0) { Binary::Eq } else { Binary::Ne };
                    let is_there = cx.binary(op, lane, own_lane);
                    is_it = cx.both(is_it, Some(is_there));
                }
                let (is_it, value) = (cx.simplify(is_it), read(cx, source, lane));
                chosen = Some(chosen.map_or(value, |other| cx.select(is_it, value, other)));
            }
            values.push(chosen.unwrap_or_else(|| cx.int(dtype, 0)));
        }
        values
    }
}

/// An element's place along an axis, in the replica that this thread belongs to.
fn place(cx: &mut Context, layout: &Layout, element: &[ExprId], axis: Axis) -> ExprId {
    let mut place = cx.i32(0);
    for (dim, &index) in element.iter().enumerate() {
        let index = cx.cast(index, DType::I32);
        for (digit, weight) in layout.weighted(dim).filter(|(digit, _)| digit.axis == axis) {
            let value = cx.digit(index, weight, digit.extent);
            place = cx.add_scaled(place, value, digit.stride);
        }
    }
    for &digit in layout.replicas.iter().filter(|digit| digit.axis == axis) {
        let value = cx.thread_digit(layout, digit);
        place = cx.add_scaled(place, value, digit.stride);
    }
    cx.simplify(place)
}
