//! Instructions that move values between lanes without touching memory.

use std::array::from_fn;

use super::Dialect;
use super::syntax::{Decoded, Line, Place, Type, integer, split_encoding};
use crate::architecture::Generation;
use crate::wave::{Lanes, Wave, join, lanes_of};

/// For each lane, the lane that it reads.
type Pattern = [u8; 64];

#[derive(Debug)]
pub(crate) struct Exchange {
    kind: Kind,
    target: usize,
    source: Place,
}

#[derive(Debug)]
enum Kind {
    /// From the given lane, or the first active one, to a scalar register.
    ReadLane(Option<Place>),
    WriteLane(Place),
    Swizzle(Box<Pattern>),
    /// Each lane pulls from, or pushes to, the lane at a byte address. RDNA3 stays within 32 lanes.
    Permute {
        address: usize,
        offset: u32,
        push: bool,
        span: usize,
    },
    /// Each lane reads within its row of 16, or the neighbouring row, by a 4-bit selector.
    Rows {
        selectors: Selectors,
        cross: bool,
        fetch_inactive: bool,
        zero_missing: bool,
    },
    /// Swaps the odd groups of this many lanes of the target with the even groups of the source.
    SwapGroups(usize),
    /// Each lane reads the same lane of the other half of the wave.
    OtherHalf,
}

#[derive(Debug)]
enum Selectors {
    Packed(Place, Place),
    PerLane(usize),
}

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Option<Exchange>> {
    let name = split_encoding(line.mnemonic).0;
    let place = |line: &Line, index| Ok::<_, String>(line.operand(index)?.place(Type::U32));
    let mut source = 1;
    let kind = match name {
        "v_readfirstlane_b32" => Kind::ReadLane(None),
        "v_readlane_b32" => Kind::ReadLane(Some(place(line, 2)?)),
        "v_writelane_b32" => Kind::WriteLane(place(line, 2)?),
        "ds_swizzle_b32" => Kind::Swizzle(Box::new(swizzle(line.value("offset").unwrap_or("0"))?)),
        "ds_bpermute_b32" | "ds_permute_b32" => {
            source = 2;
            Kind::Permute {
                address: line.operand(1)?.vector()?.start,
                offset: line.number("offset")?.unwrap_or(0) as u32,
                push: name == "ds_permute_b32",
                span: if dialect.generation == Generation::Rdna3 { 32 } else { dialect.wave_size },
            }
        }
        "v_permlane16_b32" | "v_permlanex16_b32" | "v_permlane16_var_b32" | "v_permlanex16_var_b32" => {
            let selectors = match name.contains("_var") {
                true => Selectors::PerLane(line.operand(2)?.vector()?.start),
                false => Selectors::Packed(place(line, 2)?, place(line, 3)?),
            };
            let flags = line.bits("op_sel").unwrap_or(0);
            let (fetch_inactive, zero_missing) = (flags & 1 != 0, flags & 2 != 0);
            Kind::Rows { selectors, cross: name.contains("x16"), fetch_inactive, zero_missing }
        }
        "v_permlane16_swap_b32" => Kind::SwapGroups(16),
        "v_permlane32_swap_b32" => Kind::SwapGroups(32),
        "v_permlane64_b32" => Kind::OtherHalf,
        _ => return Ok(None),
    };
    let target = line.operand(0)?;
    let target = if matches!(kind, Kind::ReadLane(_)) { target.scalar()? } else { target.vector()? };
    Ok(Some(Exchange { kind, target: target.start, source: place(line, source)? }))
}

/// Reads the offset of `ds_swizzle_b32`, which LLVM prints as a macro such as `swizzle(SWAP,4)`.
fn swizzle(text: &str) -> Decoded<Pattern> {
    let masks = |and: usize, or: usize, xor: usize| {
        from_fn(|lane| (lane & 32 | ((lane & and | or) ^ xor) & 31) as u8)
    };
    let fields: Vec<_> = text.trim_start_matches("swizzle(").trim_end_matches(')').split(',').collect();
    let number = |index: usize| fields.get(index).and_then(|text| integer(text)).unwrap_or(0) as usize % 64;
    Ok(match fields[..] {
        ["0"] => masks(0, 0, 0),
        ["QUAD_PERM", ..] => from_fn(|lane| (lane & !3 | number(1 + lane % 4) & 3) as u8),
        ["SWAP", _] => masks(31, 0, number(1)),
        ["REVERSE", _] => masks(31, 0, number(1).wrapping_sub(1)),
        ["BROADCAST", _, _] => masks(number(1).wrapping_neg(), number(2), 0),
        ["BITMASK_PERM", bits] => {
            let mask = |set: &str| {
                bits.trim_matches('"').chars().fold(0, |mask, c| mask << 1 | usize::from(set.contains(c)))
            };
            masks(mask("pi"), mask("1"), mask("i"))
        }
        _ => return Err(format!("unknown modifier `offset:{text}`")),
    })
}

impl Exchange {
    /// Whether the result comes back through the LDS queue, and so needs a wait.
    pub fn uses_lds(&self) -> bool {
        matches!(self.kind, Kind::Swizzle(_) | Kind::Permute { .. })
    }

    pub fn run(&self, wave: &mut Wave) {
        let source: Lanes = match self.source {
            Place::Vector(register) => wave.vgprs[register],
            uniform => [uniform.read(wave, 0) as u32; 64],
        };
        let exec = wave.exec();
        let active = |lane: usize| exec >> lane & 1 != 0;
        let or_zero = |lane: usize| if active(lane) { source[lane] } else { 0 };
        let lane_at = |place: Place| place.read(wave, 0) as usize % wave.size;
        let values = match self.kind {
            Kind::ReadLane(lane) => {
                wave.sgprs[self.target] = source[lane.map_or(wave.first_lane(), lane_at)];
                return;
            }
            Kind::WriteLane(lane) => {
                let lane = lane_at(lane);
                wave.vgprs[self.target][lane] = source[0];
                return;
            }
            Kind::Swizzle(ref pattern) => pattern.map(|from| or_zero(from.into())),
            Kind::Permute { address, offset, push, span } => {
                let other = |lane: usize| {
                    lane / span * span + (wave.vgprs[address][lane].wrapping_add(offset) / 4) as usize % span
                };
                let mut values = [0; 64];
                for lane in lanes_of(exec) {
                    match push {
                        true => values[other(lane)] = source[lane],
                        false => values[lane] = or_zero(other(lane)),
                    }
                }
                values
            }
            Kind::Rows { ref selectors, cross, fetch_inactive, zero_missing } => from_fn(|lane| {
                let selector = match *selectors {
                    Selectors::PerLane(register) => wave.vgprs[register][lane].into(),
                    Selectors::Packed(low, high) => {
                        join(low.read(wave, 0) as u32, high.read(wave, 0) as u32) >> (lane % 16 * 4)
                    }
                };
                match (lane & !15 ^ usize::from(cross) << 4) | selector as usize & 15 {
                    from if fetch_inactive || active(from) => source[from],
                    _ if zero_missing => 0,
                    _ => wave.vgprs[self.target][lane],
                }
            }),
            Kind::SwapGroups(group) => {
                let target = wave.vgprs[self.target];
                if let Place::Vector(register) = self.source {
                    let swapped =
                        from_fn(|lane| if lane & group == 0 { target[lane ^ group] } else { source[lane] });
                    wave.write(register, &swapped, exec);
                }
                let kept = wave.vgprs[self.target];
                from_fn(|lane| if lane & group != 0 { source[lane ^ group] } else { kept[lane] })
            }
            Kind::OtherHalf if wave.size == 32 => return,
            Kind::OtherHalf => from_fn(|lane| source[lane ^ 32]),
        };
        wave.write(self.target, &values, exec);
    }
}
