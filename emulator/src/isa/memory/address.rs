//! How each kind of memory instruction forms its addresses, and the range check of buffers.

use std::array::from_fn;

use super::{Access, Action, Memory, Space};
use crate::error::{Fault, FaultKind, Step};
use crate::isa::syntax::Place;
use crate::wave::{M0, PRIVATE_APERTURE, SHARED_APERTURE, Wave, join, lanes_of};

/// In the last word of a descriptor: add the lane's number to the index. Only scratch memory has it set.
const ADD_LANE: u32 = 1 << 23;

/// The descriptor through which gfx90a reaches scratch memory.
pub(crate) const PRIVATE_DESCRIPTOR: [u32; 4] = [0, 1 << 31, u32::MAX, 0x00e2_7fac];

#[derive(Debug)]
pub(super) enum Addressing {
    /// A 32-bit value for each lane plus one for the wave.
    Narrow {
        space: Space,
        per_lane: Place,
        uniform: Place,
    },
    /// `M0` plus four bytes a lane.
    ByLane,
    /// A 64-bit base for the wave plus an unsigned 32-bit offset for each lane.
    Based {
        per_lane: Place,
        base: Place,
    },
    /// A 64-bit address for each lane. A flat one may fall in an aperture.
    Wide {
        per_lane: Place,
        flat: bool,
    },
    Buffer(Buffer),
}

#[derive(Debug)]
pub(super) struct Buffer {
    pub descriptor: usize,
    pub index: Option<Place>,
    pub per_lane: Place,
    pub uniform: Place,
    pub is_rdna: bool,
}

#[inline(always)]
fn each(wave: &Wave, per_lane: Place, address: impl Fn(u32) -> u64) -> [u64; 64] {
    match per_lane {
        Place::Vector(register) => from_fn(|lane| address(wave.vgprs[register][lane])),
        uniform => [address(uniform.read(wave, 0) as u32); 64],
    }
}

impl Memory {
    /// Lists what the active lanes reach. Lanes that a buffer's range check drops are left out.
    /// If `strict`, an access on which the accounts of that check differ is a fault.
    pub fn resolve(&self, wave: &Wave, strict: bool, accesses: &mut Vec<Access>) -> Step {
        accesses.clear();
        for (piece, &offset) in self.offsets.iter().enumerate() {
            let (lanes, bytes) = (wave.exec(), piece * self.bytes..(piece + 1) * self.bytes);
            let (space, addresses) = match self.addressing {
                Addressing::Narrow { space, per_lane, uniform } => {
                    let start = (uniform.read(wave, 0) as u32).wrapping_add(offset as u32);
                    (space, each(wave, per_lane, |at| start.wrapping_add(at).into()))
                }
                Addressing::ByLane => {
                    let start = u64::from(wave.sgprs[M0] & 0xffff) + offset as u64;
                    (Space::Lds, from_fn(|lane| start + 4 * lane as u64))
                }
                Addressing::Based { per_lane, base } => {
                    let start = base.read(wave, 0).wrapping_add_signed(offset);
                    (Space::Global, each(wave, per_lane, |at| start.wrapping_add(at.into())))
                }
                Addressing::Wide { per_lane, flat } => {
                    let addresses = from_fn(|lane| per_lane.read(wave, lane).wrapping_add_signed(offset));
                    if flat {
                        split_by_aperture(Access { space: Space::Global, lanes, addresses, bytes }, accesses);
                        continue;
                    }
                    (Space::Global, addresses)
                }
                Addressing::Buffer(ref buffer) => return buffer.resolve(self, wave, strict, accesses),
            };
            accesses.push(Access { space, lanes, addresses, bytes });
        }
        Ok(())
    }

    /// Where a load to the LDS puts its data.
    pub fn lds_destination(&self, wave: &Wave) -> Access {
        let start = u64::from(wave.sgprs[M0] & 0x3_ffff).wrapping_add_signed(self.offsets[0]);
        let stride = if self.bytes > 4 { 16 } else { 4 };
        let addresses = from_fn(|lane| start.wrapping_add(stride * lane as u64));
        Access { space: Space::Lds, lanes: wave.exec(), addresses, bytes: 0..self.bytes.max(4) }
    }
}

fn split_by_aperture(mut global: Access, accesses: &mut Vec<Access>) {
    for (space, aperture) in [(Space::Lds, SHARED_APERTURE), (Space::Scratch, PRIVATE_APERTURE)] {
        let inside = lanes_of(global.lanes).filter(|&lane| global.addresses[lane] >> 32 == aperture >> 32);
        let lanes = inside.fold(0, |mask, lane| mask | 1 << lane);
        if lanes != 0 {
            let addresses = global.addresses.map(|address| address & u64::from(u32::MAX));
            accesses.push(Access { space, lanes, addresses, bytes: global.bytes.clone() });
            global.lanes &= !lanes;
        }
    }
    if global.lanes != 0 || accesses.is_empty() {
        accesses.push(global);
    }
}

impl Buffer {
    fn resolve(&self, memory: &Memory, wave: &Wave, strict: bool, accesses: &mut Vec<Access>) -> Step {
        let [low, high, records, flags] = from_fn(|word| wave.sgprs[self.descriptor + word]);
        let (base, stride, records) =
            (join(low, high & 0xffff), u64::from(high >> 16 & 0x3fff), u64::from(records));
        let uniform = u64::from(self.uniform.read(wave, 0) as u32);
        let offsets = each(wave, self.per_lane, |at| at.wrapping_add(memory.offsets[0] as u32).into());
        let (exec, size) = (wave.exec(), memory.bytes);
        if flags & ADD_LANE != 0 {
            // The lanes' words are interleaved, so what the wave adds counts once for all of them.
            let addresses =
                offsets.map(|offset| (offset + (base + uniform) / wave.size as u64) & u64::from(u32::MAX));
            accesses.push(Access { space: Space::Scratch, lanes: exec, addresses, bytes: 0..size });
            return Ok(());
        }
        if high >> 31 != 0 {
            return Err(Fault::new(FaultKind::Unsupported, "a swizzled buffer"));
        }
        let format = if self.is_rdna { flags >> 12 & 0x7f } else { flags >> 15 & 0xf };
        if strict && format == 0 && records != 0 && exec != 0 {
            return Err(Fault::new(FaultKind::Undefined, "the buffer's descriptor has no data format"));
        }
        let mut addresses = offsets.map(|offset| base + uniform + offset);
        let raw = if self.is_rdna { flags >> 28 & 3 == 3 } else { self.index.is_none() || stride == 0 };
        if !raw || (self.index.is_some() && stride != 0) {
            let index = |lane| u64::from(self.index.map_or(0, |place| place.read(wave, lane) as u32));
            let inside = |&lane: &usize| match flags >> 28 & 3 {
                0 if self.is_rdna => index(lane) < records && offsets[lane] < stride,
                2 if self.is_rdna => records != 0,
                _ => index(lane) < records,
            };
            let lanes = lanes_of(exec).filter(inside).fold(0, |mask, lane| mask | 1 << lane);
            lanes_of(lanes).for_each(|lane| addresses[lane] += index(lane) * stride);
            accesses.push(Access { space: Space::Global, lanes, addresses, bytes: 0..size });
            return Ok(());
        }
        let below =
            |limit: u64| exec & (0..64).fold(0, |mask, lane| mask | u64::from(offsets[lane] < limit) << lane);
        let surely_inside = below((records + 1).saturating_sub(uniform + size as u64));
        if surely_inside == below(records) {
            accesses.push(Access { space: Space::Global, lanes: surely_inside, addresses, bytes: 0..size });
            return Ok(());
        }
        // Some lane is at the edge. Loads and stores are checked a word at a time.
        let step = if matches!(memory.action, Action::Atomic(_)) { size } else { size.min(4) };
        for start in (0..size).step_by(step) {
            let ending_by = |extra: u64| below((records + 1).saturating_sub((start + step) as u64 + extra));
            let lanes = ending_by(0);
            let doubts = [
                (lanes ^ ending_by(uniform), format!("the check counts the scalar offset of {uniform}")),
                (
                    lanes ^ below(records.saturating_sub(start as u64)),
                    "the check looks at a word's first byte or its last".into(),
                ),
            ];
            if let Some((lanes, doubt)) = doubts.iter().find(|(lanes, _)| strict && *lanes != 0) {
                let lane = lanes.trailing_zeros() as usize;
                let message = format!(
                    "whether {size} bytes at offset {} are inside a buffer of {records} depends on whether {doubt}",
                    offsets[lane]
                );
                return Err(Fault::new(FaultKind::Undefined, message).in_lane(lane));
            }
            let addresses = addresses.map(|address| address + start as u64);
            accesses.push(Access { space: Space::Global, lanes, addresses, bytes: start..start + step });
        }
        Ok(())
    }
}
