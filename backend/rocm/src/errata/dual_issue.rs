//! On RDNA 3 a dual-issue (VOPD) pair can miss an interlock if its halves read VGPRs of one parity in the same place.
//!
//! Exchanging the sources of one half often avoids that. Otherwise the halves are issued one after the other.

use std::ops::Range;

use super::listing::{Instruction, Listing};

/// `after_cross_lane` also splits the pairs that read a register which DPP or `v_permlane` writes.
pub fn run(listing: &mut Listing, after_cross_lane: bool) {
    let crosses_lanes = |instruction: &Instruction| {
        instruction.name.ends_with("_dpp") || instruction.name.starts_with("v_permlane")
    };
    let vector = listing.lines.iter().filter(|_| after_cross_lane).filter_map(|line| line.starting(&["v_"]));
    let mut late: Vec<Range<u32>> =
        vector.filter(crosses_lanes).map(|instruction| instruction.registers(0)).collect();
    late.sort_by_key(|registers| registers.start);
    late.dedup();
    for line in &mut listing.lines {
        let Some((x, y)) = line.code.and_then(|code| code.split_once(" :: ")) else { continue };
        let [x, y] = [x, y].map(Instruction::parse);
        if late.iter().any(|registers| reads(&x, registers) || reads(&y, registers)) {
            line.replacement = split(&x, &y);
        } else if collide(&x, &y) {
            let choices = [commuted(&x).map(|x| (x, y.clone())), commuted(&y).map(|y| (x.clone(), y))];
            line.replacement = match choices.into_iter().flatten().find(|(x, y)| !collide(x, y)) {
                Some((x, y)) => vec![format!("{x} :: {y}")],
                None => split(&x, &y),
            };
        }
    }
}

/// What follows the constant of `v_dual_fmamk_f32` is a third source, whose parities already differ.
fn collide(x: &Instruction, y: &Instruction) -> bool {
    (1..=2)
        .map(|place| [x.registers(place), y.registers(place)])
        .any(|[x, y]| !x.is_empty() && !y.is_empty() && x.start % 2 == y.start % 2)
}

fn reads(half: &Instruction, registers: &Range<u32>) -> bool {
    let accumulates = half.name.contains("fmac") || half.name.contains("dot2acc");
    half.names(usize::from(!accumulates), registers)
}

fn commuted<'a>(half: &Instruction<'a>) -> Option<Instruction<'a>> {
    let name = match half.name.strip_prefix("v_dual_")? {
        "sub_f32" => "v_dual_subrev_f32",
        "subrev_f32" => "v_dual_sub_f32",
        "add_f32" | "mul_f32" | "fmac_f32" | "fmaak_f32" | "max_f32" | "min_f32" | "add_nc_u32"
        | "and_b32" => half.name,
        _ => return None,
    };
    let mut other = Instruction { name, ..half.clone() };
    other.operands.get_mut(1..3)?.reverse();
    // The second source must be a VGPR.
    (!other.registers(2).is_empty()).then_some(other)
}

fn split(x: &Instruction, y: &Instruction) -> Vec<String> {
    let single = |half: &Instruction| {
        let mask = if half.name.contains("cndmask") { ", vcc_lo" } else { "" };
        format!("{half}{mask}").replacen("v_dual_", "v_", 1)
    };
    // Both halves read before either writes.
    match (reads(y, &x.registers(0)), reads(x, &y.registers(0))) {
        (false, _) => vec![single(x), single(y)],
        (true, false) => vec![single(y), single(x)],
        // No order will do, so the pair waits until every earlier result is written.
        (true, true) => vec!["s_waitcnt_depctr 0xfff".to_owned(), format!("{x} :: {y}")],
    }
}
