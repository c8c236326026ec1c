//! Deletes each barrier and each wait of Triton's GEMM and attention in turn.
//!
//! The sanitizer must report every deletion, unless the listing itself shows that the wait can never matter.

use std::collections::BTreeSet;

use object::{Object, ObjectSection};
use wavetile_emulator::{CodeObject, Error, FaultKind, Site};

use crate::triton::case;

const S_NOP: [u8; 4] = 0xbf80_0000u32.to_le_bytes();

/// Two branches of attention on which a wait could matter only for sizes that cannot occur. The first is taken
/// if `top + BM <= top`. The second is taken if `top <= 64`, that is if it is 0, and then the LDS is never read.
const IGNORED_BRANCHES: [&str; 2] = ["s_cbranch_scc0 945", "s_cbranch_scc1 684"];

/// Where control can come from, by the text alone.
fn predecessors(listing: &[Site], index: usize) -> Vec<usize> {
    let jumps_here = |site: &Site| {
        let (mnemonic, words) = site.instruction.split_once(' ').unwrap_or_default();
        let target = |words: u16| (site.address + 4).wrapping_add_signed(4 * i64::from(words as i16));
        mnemonic.contains("branch")
            && !IGNORED_BRANCHES.contains(&site.instruction.as_str())
            && words.parse().is_ok_and(|words| target(words) == listing[index].address)
    };
    let falls_through = |&from: &usize| {
        !["s_branch", "s_endpgm"].iter().any(|end| listing[from].instruction.starts_with(end))
    };
    (0..listing.len())
        .filter(|&from| jumps_here(&listing[from]))
        .chain(index.checked_sub(1).filter(falls_through))
        .collect()
}

/// Whether this is a wait for the LDS that, on every path, follows another with no LDS access between.
fn is_redundant(listing: &[Site], index: usize) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), predecessors(listing, index));
    while let Some(at) = pending.pop() {
        let text = &listing[at].instruction;
        if text.starts_with("ds_") || text.starts_with("s_load") {
            return false;
        }
        if seen.insert(at) && (at == index || !text.contains("lgkmcnt(0)")) {
            pending.extend(predecessors(listing, at));
        }
    }
    listing[index].instruction == "s_waitcnt lgkmcnt(0)"
}

/// Returns how many deletions were reported, and how many were of redundant waits.
fn mutate(name: &str, arch: &str) -> (usize, usize) {
    let case = case(name, arch);
    let original = case.bytes();
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*original).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let listing: Vec<_> = CodeObject::parse(&original).unwrap().instructions().collect();
    // With preloaded arguments, the first 256 bytes never run.
    let entry = text.address() + if arch.starts_with("gfx9") { 256 } else { 0 };
    let synchronises = |site: &Site| {
        let mnemonic = site.instruction.split(' ').next().unwrap();
        mnemonic.starts_with("s_barrier") || (mnemonic.starts_with("s_wait") && mnemonic.ends_with("cnt"))
    };
    let (mut reported, mut redundant) = (0, 0);
    for (index, site) in
        listing.iter().enumerate().filter(|(_, site)| site.address >= entry && synchronises(site))
    {
        let mut bytes = original.clone();
        bytes[(site.address - text.address() + text.file_range().unwrap().0) as usize..][..4]
            .copy_from_slice(&S_NOP);
        match case.run(&CodeObject::parse(&bytes).unwrap(), &case.launch()) {
            Err(Error::Kernel(report)) => {
                use FaultKind::{MismatchedBarrier, MissingWait, Race};
                assert!(
                    matches!(report.kind, Race | MissingWait | MismatchedBarrier),
                    "without {site}: {report}"
                );
                assert!(report.site.source.is_some(), "{report}");
                reported += 1;
            }
            outcome => {
                assert!(is_redundant(&listing, index), "no report without {site}");
                case.compare(&outcome.unwrap()).unwrap();
                redundant += 1;
            }
        }
    }
    (reported, redundant)
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn in_a_gemm_that_stages_through_registers() {
    assert_eq!(mutate("gemm_nt_128x128x64", "gfx942"), (35, 1));
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn in_a_gemm_that_loads_straight_to_the_lds() {
    assert_eq!(mutate("gemm_nt_128x128x64", "gfx950"), (22, 0));
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn in_a_gemm_with_split_barriers_and_counters() {
    assert_eq!(mutate("gemm_nt_128x128x64", "gfx1201"), (52, 0));
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn in_attention() {
    assert_eq!(mutate("attention_128x64", "gfx942"), (117, 2));
}
