//! The matrix instructions, MFMA and WMMA: `D = A·B + C` across the registers of a wave.
//!
//! In every layout, the elements that share a `k` of A or B, or a row of D, lie in neighbouring lanes of
//! one slot. So an operand unpacks slot by slot, and the product is a sum of rows that the host vectorises.

use std::array::from_fn;

use super::Dialect;
use super::formats::{Minifloat, from_bfloat, from_half, to_bfloat, to_half};
use super::syntax::{Decoded, Line, Place, Type};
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
}

pub(crate) struct Matrix {
    /// D is square.
    side: usize,
    factors: [Factor; 2],
    addend: Place,
    target: usize,
    result: Element,
    /// For each row of C and D: its register, its first lane and its shift.
    rows: Vec<(usize, usize, u32)>,
    saturate: bool,
    /// RDNA3 needs both halves of the wave to hold the same A and B.
    replicated: bool,
    generation: Generation,
}

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Matrix> {
    let generation = dialect.generation;
    let name = line.mnemonic["v_mfma_".len()..].trim_end_matches("_1k");
    let (scaled, name) = name.strip_prefix("scale_").map_or((false, name), |name| (true, name));
    let Some((result, side, depth, types)) = shape(name) else { return line.unknown() };
    if generation.is_rdna() && dialect.wave_size != 32 {
        return Err(format!("`{}` in a wave of 64", line.mnemonic));
    }
    let (a, b) = types.split_once('_').unwrap_or((types, types));
    let signs = if types.starts_with("iu") { line.bits("neg_lo").unwrap_or(0) } else { 3 };
    let mut element = |name: &str, index: usize| {
        Ok(match name {
            "f64" => Element::F64,
            "f32" => Element::F32,
            "xf32" => Element::Xf32,
            "f16" => Element::F16,
            "bf16" => Element::Bf16,
            "i32" => Element::Integer { bits: 32, signed: true },
            "i8" | "iu8" => Element::Integer { bits: 8, signed: signs >> index & 1 != 0 },
            "iu4" => Element::Integer { bits: 4, signed: signs >> index & 1 != 0 },
            "f8f6f4" => {
                use Minifloat as M;
                let code = line.number(["cbsz", "blgp"][index])?.unwrap_or(0) as usize;
                Element::Small(
                    *[M::E4M3, M::E5M2, M::E2M3, M::E3M2, M::E2M1].get(code).ok_or("unknown format")?,
                )
            }
            _ => match Minifloat::named(name, generation == Generation::Cdna3) {
                Some(format) => Element::Small(format),
                None => return line.unknown(),
            },
        })
    };
    let (a, b, result) = (element(a, 0)?, element(b, 1)?, element(result, 0)?);
    let low = line.bits("op_sel").unwrap_or(0);
    let high = if scaled { line.bits("op_sel_hi").unwrap_or(0) } else { 0 };
    let factor = |index: usize, element: Element| {
        let registers = line.operand(1 + index)?.vector()?;
        let slots = if generation == Generation::Rdna3 { depth } else { depth * side / dialect.wave_size };
        if slots == 0 || slots > MAX_SLOTS || registers.len() * 32 < slots * element.bits() {
            return line.unknown();
        }
        // A lane holds runs of this many consecutive `k`; the groups of lanes take turns.
        let run = match (generation, element.bits()) {
            (Generation::Rdna4, 16) => 4,
            (Generation::Cdna4, 8) => slots.min(16),
            _ => slots,
        };
        let groups = depth / slots;
        let starts =
            (0..depth).map(|k| (k / (run * groups) * run + k % run) * 64 + k / run % groups * side).collect();
        let shift = 8 * ((low >> index & 1) + 2 * (high >> index & 1));
        let scale = if scaled { Some((line.operand(4 + index)?.place(Type::U32), shift)) } else { None };
        Ok(Factor { first: registers.start, element, slots, starts, values: small_values(element), scale })
    };
    let factors = [factor(0, a)?, factor(1, b)?];
    let groups = dialect.wave_size / side;
    let row = |i: usize| match (generation, result.bits()) {
        (Generation::Rdna3, _) => (i / 2, i % 2 * 16, (low >> 2 & 1) * 16),
        (Generation::Rdna4, 16) => (i % 8 / 2, i / 8 * 16, i as u32 % 2 * 16),
        (Generation::Rdna4, _) => (i % 8, i / 8 * 16, 0),
        (_, 64) => (i / groups * 2, i % groups * side, 0),
        _ => (i / (4 * groups) * 4 + i % 4, i / 4 % groups * side, 0),
    };
    let rows: Vec<_> = (0..side).map(row).collect();
    let addend = match line.operand(3)? {
        operand if result == Element::F64 => operand.place(Type::F64),
        operand if result == Element::F16 => operand.place(Type::F16),
        operand if result == Element::Bf16 => operand.place(Type::Bf16),
        operand => operand.place(Type::U32),
    };
    let target = line.operand(0)?.vector()?;
    if rows.iter().any(|row| row.0 >= target.len()) {
        return line.unknown();
    }
    let (saturate, replicated) = (line.flag("clamp"), generation == Generation::Rdna3);
    Ok(Matrix { side, factors, addend, target: target.start, result, rows, saturate, replicated, generation })
}

/// Splits `f32_16x16x16_f16` into the result's type, the side of D, `k` and the factors' types.
fn shape(name: &str) -> Option<(&str, usize, usize, &str)> {
    let (result, rest) = name.split_once('_')?;
    let (side, rest) = rest
        .strip_prefix("16x16x")
        .map(|rest| (16, rest))
        .or(rest.strip_prefix("32x32x").map(|rest| (32, rest)))?;
    let (depth, types) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    Some((result, side, depth.parse().ok()?, types.trim_start_matches('_')))
}

fn small_values(element: Element) -> Vec<f32> {
    match element {
        Element::Small(format) => (0..1 << format.bits()).map(|code| format.decode(code)).collect(),
        Element::Integer { bits: bits @ ..=8, signed } => (0..1 << bits)
            .map(|code: i32| (code - ((i32::from(signed) * (code >> (bits - 1))) << bits)) as f32)
            .collect(),
        _ => Vec::new(),
    }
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
    /// Multiplications and additions.
    pub fn operations(&self) -> u64 {
        2 * (self.side * self.side * self.factors[0].starts.len()) as u64
    }

    /// How long it occupies the matrix unit: AMD's figures, from its matrix instruction calculator and LLVM.
    pub fn cycles(&self) -> u64 {
        let [a, b] = &self.factors;
        let bits = a.element.bits().max(b.element.bits());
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
        self.operations() / operations_per_cycle as u64
    }

    pub fn run(&self, wave: &mut Wave, unpacked: &mut Unpacked) -> Step {
        if self.replicated {
            self.check_replicas(wave)?;
        }
        match (self.result, self.side) {
            (Element::F64, _) => self.multiply_doubles(wave),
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

    fn check_replicas(&self, wave: &Wave) -> Step {
        for factor in &self.factors {
            for words in &wave.vgprs[factor.first..][..factor.slots * factor.element.bits() / 32] {
                if words[..16] != words[16..32] {
                    let lane = (16..32).find(|&lane| words[lane] != words[lane - 16]).unwrap_or(16);
                    let message = "lanes 16 to 31 must hold the same A and B as lanes 0 to 15";
                    return Err(Fault::new(FaultKind::Undefined, message).in_lane(lane));
                }
            }
        }
        Ok(())
    }

    /// `N` is the side of D, and `R` the number of its rows that the host's registers can hold.
    #[inline(always)]
    fn multiply<const N: usize, const R: usize>(&self, wave: &mut Wave, unpacked: &mut Unpacked) {
        for (factor, out) in self.factors.iter().zip(&mut *unpacked) {
            factor.unpack(wave, out);
        }
        let mut words = [[0; N]; N];
        for (row, &(register, lane, shift)) in words.iter_mut().zip(&self.rows) {
            match self.addend {
                Place::Vector(first) => {
                    row.iter_mut()
                        .zip(&wave.vgprs[first + register][lane..lane + N])
                        .for_each(|(c, word)| *c = word >> shift);
                }
                uniform => row.fill(uniform.read(wave, 0) as u32),
            }
        }
        let depth = self.factors[0].starts.len();
        if self.result == Element::F32 && self.factors[0].scale.is_none() {
            let mut sums = [[0.0; N]; N];
            sums.as_flattened_mut()
                .iter_mut()
                .zip(words.as_flattened())
                .for_each(|(sum, &c)| *sum = f32::from_bits(c));
            self.accumulate::<N, R>(unpacked, 0..depth, &mut sums);
            words
                .as_flattened_mut()
                .iter_mut()
                .zip(sums.as_flattened())
                .for_each(|(d, sum)| *d = sum.to_bits());
        } else {
            // Sums of 8-bit integers stay below 2²⁴, so singles hold them exactly.
            for start in (0..depth).step_by(SCALE_BLOCK) {
                let mut sums = [[0.0; N]; N];
                self.accumulate::<N, R>(unpacked, start..depth.min(start + SCALE_BLOCK), &mut sums);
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
        for (row, &(register, lane, shift)) in words.iter().zip(&self.rows) {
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
        [a, b]: &Unpacked,
        depths: std::ops::Range<usize>,
        sums: &mut [[f32; N]; N],
    ) {
        let (a, b) = (a.as_flattened(), b.as_flattened());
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
        let read = |place: Place, lane: usize| f64::from_bits(place.read(wave, lane));
        let [a, b] = self.factors.each_ref().map(|factor| Place::Vector(factor.first));
        let element = |i: usize, j: usize| {
            let (register, lane, _) = self.rows[i];
            let addend = if let Place::Vector(first) = self.addend {
                Place::Vector(first + register)
            } else {
                self.addend
            };
            let product = |sum, &start: &usize| read(a, start + i).mul_add(read(b, start + j), sum);
            self.factors[0].starts.iter().fold(read(addend, lane + j), product).to_bits()
        };
        let results: [[u64; 16]; 16] = from_fn(|i| from_fn(|j| element(i, j)));
        for (row, &(register, lane, _)) in results.iter().zip(&self.rows) {
            for (j, bits) in row.iter().enumerate() {
                wave.vgprs[self.target + register][lane + j] = *bits as u32;
                wave.vgprs[self.target + register + 1][lane + j] = (bits >> 32) as u32;
            }
        }
    }
}
