//! The matrix instructions, MFMA and WMMA and their sparse forms: `D = A·B + C` across the registers of a wave.
//!
//! In every layout, the elements that share a `k` of A or B, or a row of D, lie in neighbouring lanes of
//! one slot. So an operand unpacks slot by slot, and the product is a sum of rows that the host vectorises.

mod decode;

use std::array::from_fn;

pub(crate) use self::decode::decode;
use super::formats::{Minifloat, from_bfloat, from_half, to_bfloat, to_half};
use super::syntax::Place;
use crate::architecture::Generation;
use crate::error::{Fault, FaultKind, Step};
use crate::wave::{Lanes, Wave, vectorised};

/// The most elements of A or B that one lane holds.
const MAX_SLOTS: usize = 32;
/// The elements along `k` that share a scale.
const SCALE_BLOCK: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Element {
    F64,
    F32,
    /// A single of which only ten bits of mantissa count.
    Xf32,
    F16,
    Bf16,
    Integer {
        bits: usize,
        signed: bool,
    },
    Small(Minifloat),
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Xf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Integer { bits, .. } => bits,
            Self::Small(format) => format.bits() as usize,
        }
    }
}

/// A or B.
struct Factor {
    first: usize,
    element: Element,
    slots: usize,
    /// For each `k`, where its elements start among the unpacked slots.
    starts: Vec<usize>,
    /// The values of the codes of an element of up to 8 bits.
    values: Vec<f32>,
    /// The register that holds the exponents of the blocks' scales, and their shift in it.
    scale: Option<(Place, u32)>,
    /// A sparse A holds two of each four `k`. This register, from this bit on, has the position of each in its four.
    positions: Option<(usize, usize)>,
    /// For each lane, the lane that it reads instead.
    broadcast: Option<Box<[u8; 64]>>,
    /// Whether the even slots are negated, and the odd ones.
    negated: [bool; 2],
}

pub(crate) struct Matrix {
    /// D is square. Some instructions make several such products, called blocks, in neighbouring lanes.
    side: usize,
    factors: [Factor; 2],
    addend: Place,
    addend_absolute: bool,
    addend_negated: bool,
    target: usize,
    result: Element,
    /// For each row of C and D, block after block: its register, its first lane and its shift.
    rows: Vec<(usize, usize, u32)>,
    saturate: bool,
    generation: Generation,
}

impl Factor {
    /// Appends each slot's 64 lanes to `out`.
    #[inline(always)]
    fn unpack(&self, wave: &Wave, out: &mut Vec<[f32; 64]>) {
        let bits = self.element.bits();
        out.clear();
        for slot in 0..self.slots {
            let (register, shift) = (self.first + slot * bits / 32, (slot * bits % 32) as u32);
            let words = &wave.vgprs[register];
            out.push([0.0; 64]);
            let lanes = out[slot].iter_mut().zip(words);
            match self.element {
                Element::F32 => lanes.for_each(|(value, &word)| *value = f32::from_bits(word)),
                Element::Xf32 => lanes.for_each(|(value, &word)| *value = f32::from_bits(word & !0x1fff)),
                Element::F16 => lanes.for_each(|(value, &word)| *value = from_half(word >> shift)),
                Element::Bf16 => lanes.for_each(|(value, &word)| *value = from_bfloat(word >> shift)),
                // Elements of 6 bits cross from one register into the next.
                _ => lanes.enumerate().for_each(|(lane, (value, _))| {
                    *value = self.values
                        [(Place::Vector(register).read(wave, lane) >> shift) as usize % (1 << bits)];
                }),
            }
        }
        if self.positions.is_some() || self.broadcast.is_some() || self.negated != [false; 2] {
            self.modify(wave, out);
        }
    }

    fn modify(&self, wave: &Wave, slots: &mut Vec<[f32; 64]>) {
        for (slot, lanes) in slots.iter_mut().enumerate() {
            if self.negated[slot % 2] {
                *lanes = lanes.map(|value| -value);
            }
            if let Some(broadcast) = &self.broadcast {
                *lanes = broadcast.map(|from| lanes[usize::from(from)]);
            }
        }
        if let Some((register, first_bit)) = self.positions {
            let packed = std::mem::replace(slots, vec![[0.0; 64]; 2 * self.slots]);
            for (slot, lanes) in packed.iter().enumerate() {
                for (lane, (value, word)) in lanes.iter().zip(&wave.vgprs[register]).enumerate() {
                    slots[slot / 2 * 4 + (*word as usize >> (first_bit + 2 * slot) & 3)][lane] += value;
                }
            }
        }
    }

    fn scale(&self, wave: &Wave, lane: usize) -> f64 {
        match self.scale.map(|(place, shift)| (place.read(wave, lane) >> shift) as u8) {
            None => 1.0,
            Some(0xff) => f64::NAN,
            Some(exponent) => f64::from_bits((u64::from(exponent) + 1023 - 127) << 52),
        }
    }
}

/// Working space for the unpacked factors.
pub(crate) type Unpacked = [Vec<[f32; 64]>; 2];

impl Matrix {
    /// Multiplications and additions, but for those with the zeros of a sparse A.
    pub fn operations(&self) -> u64 {
        let a = &self.factors[0];
        (self.rows.len() * self.side * a.starts.len()) as u64 * if a.positions.is_some() { 1 } else { 2 }
    }

    /// How long it occupies the matrix unit: AMD's figures, from its matrix instruction calculator and LLVM.
    pub fn cycles(&self) -> u64 {
        let [a, b] = &self.factors;
        let bits = a.element.bits().max(b.element.bits());
        if self.rows.len() > self.side {
            return if bits == 64 { 16 } else { 2 * self.side as u64 };
        }
        let operations_per_cycle = match (self.generation, a.element, bits) {
            (Generation::Rdna3, _, 4) => 512,
            (Generation::Rdna3, ..) => 256,
            (Generation::Rdna4, ..) => 8192 / bits,
            (Generation::Cdna4, Element::F64, _) => 32,
            (_, Element::F32 | Element::F64, _) => 64,
            (Generation::Cdna2, Element::Bf16, _) if a.slots == 2 => 128,
            (Generation::Cdna2, ..) => 256,
            (_, _, 4 | 6) => 4096,
            // CDNA4 doubles the rate only in the forms that take four registers or more.
            _ => 8192 / bits * if a.slots * bits > 64 { 2 } else { 1 },
        };
        (self.operations() / operations_per_cycle as u64).max(8)
    }

    pub fn run(&self, wave: &mut Wave, unpacked: &mut Unpacked) -> Step {
        // LLVM may leave one in a block that no lane runs, whose results nothing uses.
        if self.generation.is_rdna() && ![0, wave.all_lanes()].contains(&wave.exec()) {
            let lane = wave.exec().trailing_ones() as usize;
            return Err(Fault::new(
                FaultKind::Undefined,
                "a matrix instruction needs every lane to be active",
            )
            .in_lane(lane));
        }
        if self.generation == Generation::Rdna3 {
            self.check_replicas(wave)?;
        }
        match (self.result, self.side) {
            (Element::F64, _) => self.multiply_doubles(wave),
            (_, 4) => self.multiply::<4, 4>(wave, unpacked),
            (_, 16) => vectorised(
                #[inline(always)]
                || self.multiply::<16, 4>(wave, unpacked),
            ),
            _ => vectorised(
                #[inline(always)]
                || self.multiply::<32, 2>(wave, unpacked),
            ),
        }
        Ok(())
    }

    /// RDNA3 needs each 16 lanes of the wave to hold the same A and B.
    fn check_replicas(&self, wave: &Wave) -> Step {
        for factor in &self.factors {
            for words in &wave.vgprs[factor.first..][..factor.slots * factor.element.bits() / 32] {
                if words[..wave.size - 16] != words[16..wave.size] {
                    let lane = (16..wave.size).find(|&lane| words[lane] != words[lane % 16]).unwrap_or(16);
                    let (first, last) = (lane & !15, lane | 15);
                    let message =
                        format!("lanes {first} to {last} must hold the same A and B as lanes 0 to 15");
                    return Err(Fault::new(FaultKind::Undefined, message).in_lane(lane));
                }
            }
        }
        Ok(())
    }

    /// Applies the modifiers of C to one of its elements.
    #[inline(always)]
    fn modified(&self, addend: u64) -> u64 {
        let top = self.result.bits() - 1;
        addend & !(u64::from(self.addend_absolute) << top) ^ u64::from(self.addend_negated) << top
    }

    /// `N` is the side of D, and `R` the number of its rows that the host's registers can hold.
    #[inline(always)]
    fn multiply<const N: usize, const R: usize>(&self, wave: &mut Wave, unpacked: &mut Unpacked) {
        for (factor, out) in self.factors.iter().zip(&mut *unpacked) {
            factor.unpack(wave, out);
        }
        for block in 0..self.rows.len() / N {
            self.multiply_block::<N, R>(wave, unpacked, block);
        }
    }

    #[inline(always)]
    fn multiply_block<const N: usize, const R: usize>(
        &self,
        wave: &mut Wave,
        unpacked: &Unpacked,
        block: usize,
    ) {
        let rows = &self.rows[block * N..];
        let factors = unpacked.each_ref().map(|slots| &slots.as_flattened()[block * N..]);
        let mut words = [[0; N]; N];
        for (row, &(register, lane, shift)) in words.iter_mut().zip(rows) {
            match self.addend {
                Place::Vector(first) => {
                    row.iter_mut()
                        .zip(&wave.vgprs[first + register][lane..lane + N])
                        .for_each(|(c, word)| *c = word >> shift);
                }
                uniform => row.fill(uniform.read(wave, 0) as u32),
            }
        }
        if self.addend_absolute || self.addend_negated {
            words.as_flattened_mut().iter_mut().for_each(|c| *c = self.modified((*c).into()) as u32);
        }
        let depth = self.factors[0].starts.len();
        if self.result == Element::F32 && self.factors[0].scale.is_none() {
            let mut sums = [[0.0; N]; N];
            sums.as_flattened_mut()
                .iter_mut()
                .zip(words.as_flattened())
                .for_each(|(sum, &c)| *sum = f32::from_bits(c));
            self.accumulate::<N, R>(factors, 0..depth, &mut sums);
            words
                .as_flattened_mut()
                .iter_mut()
                .zip(sums.as_flattened())
                .for_each(|(d, sum)| *d = sum.to_bits());
        } else {
            // Sums of 8-bit integers stay below 2²⁴, so singles hold them exactly.
            for start in (0..depth).step_by(SCALE_BLOCK) {
                let mut sums = [[0.0; N]; N];
                self.accumulate::<N, R>(factors, start..depth.min(start + SCALE_BLOCK), &mut sums);
                let scales = self.factors.each_ref().map(|factor| {
                    from_fn::<_, N, _>(|x| factor.scale(wave, (x + N * start / SCALE_BLOCK) % 64))
                });
                for (i, row) in words.iter_mut().enumerate() {
                    for (j, word) in row.iter_mut().enumerate() {
                        *word = self.add(*word, f64::from(sums[i][j]) * scales[0][i] * scales[1][j]);
                    }
                }
            }
        }
        let keep = if self.result.bits() == 16 { !0xffffu32 } else { 0 };
        for (row, &(register, lane, shift)) in words.iter().zip(rows) {
            let old: &mut Lanes = &mut wave.vgprs[self.target + register];
            old[lane..lane + N]
                .iter_mut()
                .zip(row)
                .for_each(|(old, d)| *old = *old & keep.rotate_left(shift) | d << shift);
        }
    }

    #[inline(always)]
    fn accumulate<const N: usize, const R: usize>(
        &self,
        [a, b]: [&[f32]; 2],
        depths: std::ops::Range<usize>,
        sums: &mut [[f32; N]; N],
    ) {
        let starts = self.factors[0].starts[depths.clone()].iter().zip(&self.factors[1].starts[depths]);
        for (block, rows) in sums.as_chunks_mut::<R>().0.iter_mut().enumerate() {
            let mut held = *rows;
            for (&in_a, &in_b) in starts.clone() {
                let (column, row) = (&a[in_a + block * R..][..R], &b[in_b..][..N]);
                for i in 0..R {
                    for j in 0..N {
                        held[i][j] = column[i].mul_add(row[j], held[i][j]);
                    }
                }
            }
            *rows = held;
        }
    }

    /// Adds a sum of products to an element of C, in the result's type.
    #[inline(always)]
    fn add(&self, word: u32, sum: f64) -> u32 {
        match self.result {
            Element::F16 => to_half(from_half(word) + sum as f32),
            Element::Bf16 => to_bfloat(from_bfloat(word) + sum as f32),
            Element::Integer { .. } if self.saturate => (word as i32).saturating_add(sum as i32) as u32,
            Element::Integer { .. } => word.wrapping_add(sum as i32 as u32),
            _ => ((f64::from(f32::from_bits(word)) + sum) as f32).to_bits(),
        }
    }

    fn multiply_doubles(&self, wave: &mut Wave) {
        let [a, b] = self.factors.each_ref().map(|factor| -> [f64; 64] {
            let sign = u64::from(factor.negated[0]) << 63;
            from_fn(|lane| f64::from_bits(Place::Vector(factor.first).read(wave, lane) ^ sign))
        });
        for (at, &(register, lane, _)) in self.rows.iter().enumerate() {
            let addend = match self.addend {
                Place::Vector(first) => Place::Vector(first + register),
                uniform => uniform,
            };
            for j in 0..self.side {
                let column = at / self.side * self.side + j;
                let product =
                    |sum, &start: &usize| a[(start + at) % 64].mul_add(b[(start + column) % 64], sum);
                let c = f64::from_bits(self.modified(addend.read(wave, lane + j)));
                let bits = self.factors[0].starts.iter().fold(c, product).to_bits();
                wave.vgprs[self.target + register][lane + j] = bits as u32;
                wave.vgprs[self.target + register + 1][lane + j] = (bits >> 32) as u32;
            }
        }
    }
}
