//! LDS bank conflicts.
//!
//! The LDS serves an instruction one group of lanes at a time, and a group takes as many cycles as the most
//! distinct words that it wants from one bank. CDNA's groups for reads are those of AMD's kernel optimisation
//! guide, and its measurements find CDNA3's on RDNA3 too. Elsewhere a group is the consecutive lanes that could just fill the banks.

use crate::architecture::Generation;
use crate::isa::memory::Access;
use crate::wave::lanes_of;

/// The groups of a 16-byte read among the first 32 lanes; the other 32 repeat them.
const WIDE_READ_CDNA3: [u64; 4] = [0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000];
const WIDE_READ_CDNA4: [u64; 2] = [0x0ff0_f00f, 0xf00f_0ff0];

/// The cycles that an access takes, and those that it would take with no conflict.
pub(super) fn cycles(access: &Access, reads: bool, generation: Generation) -> (u64, u64) {
    let banks = if generation == Generation::Cdna4 { 64 } else { 32 };
    let words = access.bytes.len().div_ceil(4);
    let size = banks / words.next_power_of_two();
    let scattered: &[u64] = match generation {
        Generation::Cdna2 | Generation::Cdna3 | Generation::Rdna3 if reads && words == 4 => &WIDE_READ_CDNA3,
        Generation::Cdna4 if reads && words == 4 => &WIDE_READ_CDNA4,
        _ => &[],
    };
    let group = |index: usize| match scattered.len() {
        0 => u64::MAX >> (64 - size) << (index * size),
        count => scattered[index % count] << (index / count * 32),
    };
    let (mut taken, mut least) = (0, 0);
    let mut wanted = Vec::with_capacity(64);
    for lanes in (0..64 / size).map(|index| group(index) & access.lanes).filter(|&lanes| lanes != 0) {
        wanted.clear();
        wanted.extend(
            lanes_of(lanes)
                .flat_map(|lane| (0..words as u64).map(move |word| access.addresses[lane] / 4 + word)),
        );
        wanted.sort_unstable();
        wanted.dedup();
        let mut depths = [0; 64];
        wanted.iter().for_each(|&word| depths[word as usize % banks] += 1);
        taken += depths.into_iter().max().unwrap_or(0);
        least += 1;
    }
    (taken, least)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::memory::Space;

    fn read(bytes: usize, generation: Generation, address: impl Fn(u64) -> u64) -> (u64, u64) {
        let addresses = std::array::from_fn(|lane| address(lane as u64));
        cycles(&Access { space: Space::Lds, lanes: u64::MAX, addresses, bytes: 0..bytes }, true, generation)
    }

    #[test]
    fn strides_conflict_and_broadcasts_do_not() {
        assert_eq!(read(4, Generation::Cdna3, |lane| 4 * lane), (2, 2));
        assert_eq!(read(4, Generation::Cdna3, |_| 64), (2, 2));
        assert_eq!(read(4, Generation::Cdna3, |lane| 128 * lane), (64, 2));
        assert_eq!(read(4, Generation::Cdna4, |lane| 128 * lane), (32, 1));
    }

    /// A matrix operand: 16 rows of 128 bytes, of which each 16 lanes read one 16-byte chunk.
    #[test]
    fn amds_swizzle_has_no_conflicts() {
        assert_eq!(read(16, Generation::Cdna3, |lane| lane % 16 * 128 + lane / 16 * 16), (32, 8));
        assert_eq!(
            read(16, Generation::Cdna3, |lane| lane % 16 * 128 + ((lane / 16) ^ (lane % 8)) * 16),
            (8, 8)
        );
    }
}
