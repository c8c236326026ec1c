//! On CDNA a 64-bit shift misreads an amount that is in the last register that the wave owns.
//!
//! LLVM 22 knows this only of gfx90a. The last two registers change places with two others for that one instruction.

use super::listing::Listing;

/// A wave gets its registers in blocks of this many.
const GRANULE: u32 = 8;

pub fn run(listing: &mut Listing) {
    let mut owned = None;
    // A kernel's descriptor follows its code.
    for line in listing.lines.iter_mut().rev() {
        if let Some(count) = line.text.trim_start().strip_prefix(".amdhsa_next_free_vgpr ") {
            owned = count.parse::<u32>().ok().map(|count| count.next_multiple_of(GRANULE));
        }
        let Some(mut shift) = line.starting(&["v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64"]) else {
            continue;
        };
        let amount = shift.registers(1);
        if amount.is_empty() || amount.end % GRANULE != 0 || owned.is_some_and(|owned| amount.end < owned) {
            continue;
        }
        let last = amount.end - 2;
        let spare = [0, 2, 4].into_iter().find(|&first| !shift.names(0, &(first..first + 2)));
        // Only malformed inline assembly leaves none, and the assembler refuses that.
        let Some(spare) = spare else { continue };
        let [old, new] = [last, spare].map(|first| format!("v[{first}:{}]", first + 1));
        let moved = format!("v{}", spare + 1);
        shift.operands.iter_mut().filter(|operand| **operand == old).for_each(|operand| *operand = &new);
        shift.operands[1] = &moved;
        let swaps = [0, 1].map(|word| format!("v_swap_b32 v{}, v{}", spare + word, last + word));
        // A load or an MFMA may still be using the spare registers, and what comes next may need wait states after them.
        let before = ["s_waitcnt vmcnt(0) lgkmcnt(0)", "s_nop 15", "s_nop 3"].map(str::to_owned);
        line.replacement =
            [&before[..], &swaps, &[shift.to_string()], &swaps, &["s_nop 1".to_owned()]].concat();
    }
}
