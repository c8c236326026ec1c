//! Turns the text of a matrix instruction into the layouts of its operands.
//!
//! The layouts are those of AMD's matrix instruction calculator. It does not know CDNA4, whose layouts are
//! those of Composable Kernel and of the rocjitsu emulator.

use std::array::from_fn;

use super::{Element, Factor, MAX_SLOTS, Matrix};
use crate::architecture::Generation;
use crate::isa::Dialect;
use crate::isa::formats::Minifloat;
use crate::isa::syntax::{Decoded, Line, Place, Type};

/// What a mnemonic such as `v_mfma_f32_16x16x4_4b_f16` says.
struct Name<'a> {
    sparse: bool,
    scaled: bool,
    result: &'a str,
    side: usize,
    depth: usize,
    factors: [&'a str; 2],
}

impl<'a> Name<'a> {
    fn of(mnemonic: &'a str) -> Option<Self> {
        let (family, name) = mnemonic.strip_prefix("v_")?.trim_end_matches("_1k").split_once('_')?;
        let (scaled, name) = name.strip_prefix("scale_").map_or((false, name), |name| (true, name));
        let (result, shape) = name.split_once('_')?;
        let (side, rest) =
            [4, 16, 32].into_iter().find_map(|n| Some((n, shape.strip_prefix(&format!("{n}x{n}x"))?)))?;
        let (depth, types) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        // Only later generations name the blocks, so the registers must tell their number.
        let types =
            ["_2b_", "_4b_", "_16b_", "_", ""].iter().find_map(|prefix| types.strip_prefix(prefix))?;
        let factors = types.split_once('_').unwrap_or((types, types)).into();
        Some(Self {
            sparse: family.starts_with('s'),
            scaled,
            result,
            side,
            depth: depth.parse().ok()?,
            factors,
        })
    }
}

/// The type of A (`index` 0), B (1) or the result.
fn element(
    line: &mut Line,
    name: &str,
    index: usize,
    signs: u32,
    generation: Generation,
) -> Decoded<Element> {
    Ok(match name {
        "f64" => Element::F64,
        "f32" => Element::F32,
        "xf32" => Element::Xf32,
        "f16" => Element::F16,
        "bf16" => Element::Bf16,
        "i32" => Element::Integer { bits: 32, signed: true },
        "i8" => Element::Integer { bits: 8, signed: true },
        "iu8" => Element::Integer { bits: 8, signed: signs >> index & 1 != 0 },
        "iu4" => Element::Integer { bits: 4, signed: signs >> index & 1 != 0 },
        "f8f6f4" => {
            use Minifloat as M;
            let code = line.number(["cbsz", "blgp"][index])?.unwrap_or(0) as usize;
            Element::Small(*[M::E4M3, M::E5M2, M::E2M3, M::E3M2, M::E2M1].get(code).ok_or("unknown format")?)
        }
        _ => match Minifloat::named(name, generation == Generation::Cdna3) {
            Some(format) => Element::Small(format),
            None => return line.unknown(),
        },
    })
}

/// The shape of a product, and the wave that holds it.
struct Shape {
    dialect: Dialect,
    side: usize,
    depth: usize,
    blocks: usize,
}

impl Shape {
    /// In a wave of 64, RDNA4 moves the upper half of a lane's `slots` up by 32 lanes, if they fill two registers.
    fn halved(&self, slots: usize, bits: usize) -> usize {
        let halves = self.dialect.generation == Generation::Rdna4 && self.dialect.wave_size == 64;
        if halves && slots * bits >= 64 { slots / 2 } else { slots }
    }

    /// The slots of A or B in a lane, and where each `k` starts among them. The zeros of a `sparse` A count.
    fn starts(&self, bits: usize, sparse: bool) -> (usize, Vec<usize>) {
        let Self { dialect: Dialect { generation, .. }, side, depth, blocks } = *self;
        let groups = match generation {
            Generation::Rdna3 => 1,
            Generation::Rdna4 => 2,
            _ => (64 / (side * blocks)).max(1),
        };
        let slots = depth / groups;
        // A lane holds runs of this many consecutive `k`; the groups of lanes take turns.
        let run = match generation {
            Generation::Rdna4 if bits == 16 => slots / 2,
            Generation::Cdna4 if slots * bits == 256 && !sparse => slots / 2,
            _ => slots,
        };
        let held = self.halved(slots, if sparse { bits / 2 } else { bits });
        let start = |k: usize| {
            let slot = k / (run * groups) * run + k % run;
            slot % held * 64 + slot / held * 32 + k / run % groups * side * blocks
        };
        (held, if run == 0 { Vec::new() } else { (0..depth).map(start).collect() })
    }

    /// The register, the first lane and the shift of a row of C and D. `high` is RDNA3's choice of half.
    fn row(&self, block: usize, i: usize, bits: usize, high: bool) -> (usize, usize, u32) {
        let (side, groups) = (self.side, self.dialect.wave_size / self.side);
        match (self.dialect.generation, bits, side) {
            (Generation::Rdna3, ..) => (i / groups, i % groups * 16, u32::from(high) * 16),
            (Generation::Rdna4, ..) => {
                let held = self.halved(8, bits);
                let bit = i % held * bits;
                (bit / 32, i / 8 * 16 + i % 8 / held * 32, bit as u32 % 32)
            }
            (_, 64, 4) => (0, i * 16 + block * 4, 0),
            (_, 64, _) => (i / groups * 2, i % groups * side, 0),
            (_, _, 4) => (i, block * 4, 0),
            _ => (block * side / groups + i / (4 * groups) * 4 + i % 4, i / 4 % groups * side, 0),
        }
    }
}

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Matrix> {
    let generation = dialect.generation;
    let Some(name) = Name::of(line.mnemonic) else { return line.unknown() };
    let Name { side, depth, .. } = name;
    let [low_signs, high_signs] =
        [line.bits("neg_lo").or(line.bits("neg")), line.bits("neg_hi")].map(|bits| bits.unwrap_or(0));
    let mut element = |name, index| element(line, name, index, low_signs, generation);
    let (a, b, result) =
        (element(name.factors[0], 0)?, element(name.factors[1], 1)?, element(name.result, 0)?);
    let target = line.operand(0)?.vector()?;
    let blocks =
        if generation.is_rdna() { 1 } else { (target.len() * 2048 / result.bits() / side.pow(2)).max(1) };
    let shape = Shape { dialect, side, depth, blocks };

    let low = line.bits("op_sel").unwrap_or(0);
    let high = if name.scaled { line.bits("op_sel_hi").unwrap_or(0) } else { 0 };
    let mut number = |modifier| Ok::<_, String>(line.number(modifier)?.unwrap_or(0) as usize % 16);
    let (cbsz, abid, blgp, key) = (number("cbsz")?, number("abid")?, number("blgp")?, number("index_key")?);
    let broadcasts = [
        (!name.sparse && cbsz != 0).then(|| broadcast_blocks(&shape, cbsz, abid)).transpose()?,
        (blgp != 0).then(|| broadcast_groups(blgp)),
    ];
    let factor = |index: usize, element: Element| {
        let registers = line.operand(1 + index)?.vector()?;
        let sparse = name.sparse && index == 0;
        let (spread, starts) = shape.starts(element.bits(), sparse);
        let slots = if sparse { spread / 2 } else { spread };
        if slots == 0 || spread > MAX_SLOTS || registers.len() * 32 < slots * element.bits() {
            return line.unknown();
        }
        let shift = 8 * ((low >> index & 1) + 2 * (high >> index & 1));
        let scale = if name.scaled { Some((line.operand(4 + index)?.place(Type::U32), shift)) } else { None };
        // The register has room for several sets of positions, each with a bit for each `k` in the lane.
        let set = if cbsz == 0 { abid + key } else { 0 };
        let positions =
            if sparse { Some((line.operand(3)?.vector()?.start, set * spread % 32)) } else { None };
        let is_float = !matches!(element, Element::Integer { .. });
        Ok(Factor {
            first: registers.start,
            element,
            slots,
            starts,
            values: small_values(element),
            scale,
            positions,
            broadcast: broadcasts[index].map(Box::new),
            negated: [low_signs, high_signs].map(|signs| is_float && signs >> index & 1 != 0),
        })
    };
    let factors = [factor(0, a)?, factor(1, b)?];
    let rows: Vec<_> =
        (0..blocks * side).map(|at| shape.row(at / side, at % side, result.bits(), low & 4 != 0)).collect();
    let constants = match result {
        Element::F64 => Type::F64,
        Element::F16 => Type::F16,
        Element::Bf16 => Type::Bf16,
        _ => Type::U32,
    };
    if blocks * side > 64 || rows.iter().any(|row| row.0 >= target.len()) {
        return line.unknown();
    }
    Ok(Matrix {
        side,
        factors,
        addend: if name.sparse { Place::Vector(target.start) } else { line.operand(3)?.place(constants) },
        addend_absolute: high_signs & 4 != 0,
        addend_negated: low_signs & 4 != 0,
        target: target.start,
        result,
        rows,
        saturate: line.flag("clamp"),
        generation,
    })
}

/// `cbsz` and `abid`: in each group of 2^`size` blocks, all read the A of block `chosen`.
fn broadcast_blocks(shape: &Shape, size: usize, chosen: usize) -> Decoded<[u8; 64]> {
    if 1 << size > shape.blocks || chosen >> size != 0 {
        return Err(format!("`cbsz:{size} abid:{chosen}` in an instruction of {} blocks", shape.blocks));
    }
    let group = shape.side << size;
    Ok(from_fn(|lane| (lane / group * group + chosen * shape.side + lane % shape.side) as u8))
}

/// `blgp`: the lane whose B each lane reads.
fn broadcast_groups(pattern: usize) -> [u8; 64] {
    from_fn(|lane| match pattern % 8 {
        0 => lane,
        1 => lane % 32,
        2 => lane % 32 + 32,
        3 => (lane + 16) % 64,
        quarter => lane % 16 + (quarter - 4) * 16,
    } as u8)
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
