//! Scans, derived from the tile's layout. They go up the digits of the index: along a register digit in each thread,
//! along a lane digit by a shuffle for each bit, and along wave digits by one exchange through shared memory.
//!
//! After each digit, every element knows the total of the block that the digits so far make up, and what comes before
//! it in that block. Only the totals move between threads.

use rustc_hash::FxHashMap;
use wavetile_ir::{Axis, Binary, BufferId, Combine, Digit, ExprId, Layout, Op, Primitive, Region, Space};

use super::elementwise::{copy, squeezed};
use super::reduce::across_waves;
use super::{combined, exact_identity, summed_in};
use crate::Context;
use crate::tile::dispatch::{Variant, keep};

/// Moves the tile to a fragment of the type that it is summed in, and keeps a scan of that.
pub fn prepare(
    cx: &mut Context,
    variant: &dyn Variant,
    combine: Combine,
    tile: &Region,
    dim: usize,
    reverse: bool,
) {
    if tile.extents[dim] == 1 {
        return;
    }
    let dim = tile.extents[..dim].iter().filter(|&&extent| extent != 1).count();
    let held =
        cx.temporary("scan", Space::Fragment, summed_in(cx.element_type(tile.buffer)), &squeezed(tile));
    copy(cx, tile, &held);
    keep(cx, variant, Primitive::Scan { combine, tile: held.clone(), dim, reverse });
    copy(cx, &held, tile);
}

/// A scan of a fragment, part of the way up the digits. Each list has an item for each register.
struct Scan {
    combine: Combine,
    reverse: bool,
    /// The scan within the thread's lowest run of registers.
    values: Vec<ExprId>,
    /// What comes before that run in the block, once a block takes in other threads.
    before: Option<Vec<ExprId>>,
    totals: Vec<ExprId>,
    identity: ExprId,
}

pub fn expand(cx: &mut Context, combine: Combine, buffer: BufferId, dim: usize, reverse: bool) {
    let (layout, dtype) = (cx.layout(buffer).clone(), cx.element_type(buffer));
    let (identity, extent) = (exact_identity(cx, combine, dtype), cx.i32(layout.shape[dim]));
    let mut values = cx.read_registers(buffer);
    // Padding is at the end, so only a reversed scan meets it first.
    for (register, value) in (0..).zip(&mut values).filter(|_| reverse) {
        let index = cx.element(&layout, register)[dim];
        let is_real = cx.within(index, extent);
        *value = cx.select(is_real, *value, identity);
    }
    let mut scan = Scan { combine, reverse, totals: values.clone(), values, before: None, identity };
    let mut done = 0;
    for digits in layout.dims[dim].chunk_by(|a, b| a.axis == Axis::Wave && b.axis == Axis::Wave) {
        match digits[0].axis {
            Axis::Lane => scan.along_lanes(cx, digits[0]),
            Axis::Wave => scan.along_waves(cx, &layout, dim, done..done + digits.len()),
            _ => scan.along_registers(cx, digits[0]),
        }
        done += digits.len();
    }
    for (value, &before) in scan.values.iter_mut().zip(scan.before.iter().flatten()) {
        *value = combined(cx, combine, before, *value);
    }
    cx.write_registers(buffer, &scan.values);
}

impl Scan {
    fn combined(&self, cx: &mut Context, a: ExprId, b: ExprId) -> ExprId {
        match [a, b].map(|value| value == self.identity) {
            [true, _] => b,
            [_, true] => a,
            _ => combined(cx, self.combine, a, b),
        }
    }

    /// Puts the total of the blocks before a register's in front of what it has.
    fn prepend(&mut self, cx: &mut Context, register: usize, earlier: ExprId) {
        let old = self.before.as_ref().unwrap_or(&self.values)[register];
        let new = self.combined(cx, earlier, old);
        self.before.as_mut().unwrap_or(&mut self.values)[register] = new;
    }

    fn leave_thread(&mut self) {
        self.before.get_or_insert_with(|| vec![self.identity; self.values.len()]);
    }

    fn along_registers(&mut self, cx: &mut Context, digit: Digit) {
        let (extent, stride) = (digit.extent as usize, digit.stride as usize);
        for first in (0..self.values.len()).filter(|register| register / stride % extent == 0) {
            let mut line: Vec<usize> = (0..extent).map(|step| first + step * stride).collect();
            if self.reverse {
                line.reverse();
            }
            let mut total = self.identity;
            for &register in &line {
                self.prepend(cx, register, total);
                total = self.combined(cx, total, self.totals[register]);
            }
            line.into_iter().for_each(|register| self.totals[register] = total);
        }
    }

    /// A butterfly: two neighbouring blocks swap their totals, and the later one puts the other's in front.
    fn along_lanes(&mut self, cx: &mut Context, digit: Digit) {
        self.leave_thread();
        for bit in (0..digit.extent.ilog2()).map(|bit| digit.stride << bit) {
            let thread = cx.thread();
            let side = cx.digit(thread, bit, 2);
            let is_later = cx.binary_int(Binary::Eq, side, !self.reverse);
            // The registers of one block have one total.
            let mut others = FxHashMap::default();
            for register in 0..self.values.len() {
                let value = self.totals[register];
                let other = *others.entry(value).or_insert_with(|| {
                    let dtype = cx.dtype(value);
                    let ((result, other), lane) = (cx.define("", dtype), cx.i32(bit));
                    cx.emit(Op::Shuffle { result, value, lane, xor: true, width: cx.lanes() });
                    other
                });
                let earlier = cx.select(is_later, other, self.identity);
                self.prepend(cx, register, earlier);
                self.totals[register] = self.combined(cx, value, other);
            }
        }
    }

    fn along_waves(&mut self, cx: &mut Context, layout: &Layout, dim: usize, digits: std::ops::Range<usize>) {
        self.leave_thread();
        // The layout of the blocks' totals lacks the digits so far.
        let mut blocks = layout.clone();
        let (registers, threads): (Vec<Digit>, Vec<Digit>) =
            blocks.dims[dim].drain(..digits.end).partition(|digit| digit.axis == Axis::Register);
        blocks.replicas.extend(threads);
        blocks.shape[dim] = blocks.padded(dim);
        blocks.number_registers();
        let first_of = |register: u32| {
            register - registers.iter().map(|d| register / d.stride % d.extent * d.stride).sum::<u32>()
        };
        let count = self.values.len() as u32;
        let firsts: Vec<u32> = (0..count).filter(|&register| first_of(register) == register).collect();
        let totals: Vec<_> = firsts.iter().map(|&first| self.totals[first as usize]).collect();
        let (own, parts) = across_waves(cx, &blocks, &layout.dims[dim][digits], &totals);
        for register in 0..count {
            let block = firsts.binary_search(&first_of(register)).expect("every block has a first register");
            let mut line: Vec<(u32, ExprId)> = (0..).zip(parts[block].iter().copied()).collect();
            if self.reverse {
                line.reverse();
            }
            let (mut earlier, mut total) = (self.identity, self.identity);
            for (wave, part) in line {
                let is_own = cx.binary_int(Binary::Eq, own, wave);
                earlier = cx.select(is_own, total, earlier);
                total = self.combined(cx, total, part);
            }
            self.prepend(cx, register as usize, earlier);
            self.totals[register as usize] = total;
        }
    }
}
