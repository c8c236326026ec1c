//! Finds where LLVM may have deleted an `s_and` whose SCC is read.
//!
//! Its last peephole pass deletes the `s_and` between a vector comparison and a branch on VCC, and forgets that this
//! also sets SCC. The text does not show where it was, so a select from the comparison on is suspect, unless it has an
//! instruction of its own that sets SCC. The fault needs a branch and a select that share a condition, so the cure is to
//! compile again with the branch's hidden.
//!
//! ```text
//! v_cmp_lt_f32_e32 vcc, 0, v1          v_cmp_lt_f32_e32 vcc, 0, v1
//! s_and_b64 vcc, exec, vcc        ->
//! s_cselect_b32 s2, s3, 0              s_cselect_b32 s2, s3, 0
//! s_cbranch_vccz .LBB0_2               s_cbranch_vccz .LBB0_2
//! ```

use rustc_hash::FxHashSet;

use super::listing::{Instruction, Listing, VCC, scalars, straight};

/// These have no result but SCC.
const COMPARISONS: &[&str] = &["s_cmp", "s_bitcmp"];
/// What LLVM makes of a uniform condition. A carry goes only from an addition to the next.
const SCC_READERS: &[&str] = &["s_cselect", "s_cmov", "s_cbranch_scc"];
/// Others that set SCC. To miss one only makes more code suspect.
const SCC_WRITERS: &[&str] = &[
    "s_and", "s_or", "s_xor", "s_not", "s_lsh", "s_ashr", "s_bfe", "s_bcnt", "s_add_u", "s_add_i", "s_add_co",
];
/// These may read their first operand, which others only write.
const FIRST_READERS: &[&str] =
    &["s_cmp", "s_bit", "s_cmov", "s_addk", "s_mulk", "s_fmac", "s_store", "s_set"];

fn is_among(instruction: &Instruction, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| instruction.name.starts_with(prefix))
}

/// What an instruction does to a register, if it names it.
#[derive(PartialEq)]
enum Use {
    Read,
    Write,
}

fn use_of_scc(instruction: &Instruction) -> Option<Use> {
    let writes = is_among(instruction, COMPARISONS) || is_among(instruction, SCC_WRITERS);
    is_among(instruction, SCC_READERS).then_some(Use::Read).or(writes.then_some(Use::Write))
}

fn use_of_scalar(instruction: &Instruction, register: u32) -> Option<Use> {
    // The middle operand of a dual-issue pair has the second instruction's name after it.
    let names = |operand: &&str| operand.split(' ').any(|word| scalars(word).contains(&register));
    let last = instruction.operands.iter().rposition(names)?;
    Some(if last > 0 || is_among(instruction, FIRST_READERS) { Use::Read } else { Use::Write })
}

/// Whether some path from this line reads a register before it writes it.
fn is_live(listing: &Listing, start: usize, use_of: impl Fn(&Instruction) -> Option<Use>) -> bool {
    let (labels, mut paths, mut seen) = (listing.labels(), vec![start], FxHashSet::default());
    while let Some(start) = paths.pop() {
        for instruction in listing.lines[start..].iter().filter_map(|line| line.code.map(Instruction::parse))
        {
            // Where a far jump goes is not known.
            if use_of(&instruction) == Some(Use::Read) || instruction.name == "s_setpc_b64" {
                return true;
            }
            let label = labels.get(instruction.operands[0]).filter(|_| instruction.name.contains("branch"));
            paths.extend(label.filter(|&&label| seen.insert(label)));
            if use_of(&instruction).is_some() || is_among(&instruction, &["s_branch", "s_endpgm"]) {
                break;
            }
        }
    }
    false
}

/// The lines of a block before this one, nearest first, with their instructions.
fn before<'a>(listing: &Listing<'a>, end: usize) -> impl Iterator<Item = (usize, Instruction<'a>)> {
    let lines = (0..end).rev().filter(|&index| listing.lines[index].code.is_some());
    lines.zip(straight(listing.lines[..end].iter().rev()))
}

/// Whether the last use of SCC before this line is by an instruction that would be dead if this line did not read it.
fn has_own_test(listing: &Listing, reader: usize) -> bool {
    let last = before(listing, reader).find(|(_, instruction)| use_of_scc(instruction).is_some());
    last.is_some_and(|(line, test)| {
        let mut result = scalars(test.operands[0]);
        let is_dead = |register| !is_live(listing, line + 1, |later| use_of_scalar(later, register));
        is_among(&test, COMPARISONS)
            || test.name.starts_with("s_and_b") && !result.is_empty() && result != VCC && result.all(is_dead)
    })
}

fn is_suspect(listing: &Listing, branch: usize) -> bool {
    let sets_vcc = |(_, instruction): &(usize, Instruction)| {
        instruction.operands[0].starts_with("vcc") && !is_among(instruction, COMPARISONS)
    };
    let source = before(listing, branch).find(sets_vcc);
    source.filter(|(_, source)| source.name.starts_with("v_cmp")).is_some_and(|(comparison, _)| {
        let mut readers =
            (comparison..branch).filter(|&line| listing.lines[line].starting(SCC_READERS).is_some());
        readers.any(|reader| !has_own_test(listing, reader)) || is_live(listing, branch, use_of_scc)
    })
}

/// The script line of each branch that is suspect, which is 0 for one that LLVM has made of several.
pub fn suspect_branches(assembly: &str) -> Vec<u32> {
    let listing = Listing::parse(assembly);
    let script_line = |branch: usize| {
        // `.loc FILE LINE COLUMN`
        let place =
            listing.lines[..branch].iter().rev().find_map(|line| line.text.trim().strip_prefix(".loc"));
        place.and_then(|place| place.split_whitespace().nth(1)?.parse().ok()).unwrap_or(0)
    };
    let branches =
        (0..listing.lines.len()).filter(|&line| listing.lines[line].starting(&["s_cbranch_vcc"]).is_some());
    branches.filter(|&branch| is_suspect(&listing, branch)).map(script_line).collect()
}
