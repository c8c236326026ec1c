//! The wait states that CDNA needs and LLVM 22 leaves out.
//!
//! - A buffer store of over 8 bytes with an SGPR offset reads its data a cycle late.
//! - Sums are forwarded only between MFMAs of one kind.
//! - LLVM's search for an earlier instruction visits each block once, so where paths join it may not measure the shortest.
//!   So an MFMA's wait states are counted again on every path, and the others on every path that has a branch.

use std::ops::Range;

use super::listing::{Instruction, Listing, VCC, overlap, scalars};
use crate::target_tags::Generation::{self, *};

/// An instruction that goes on using registers after it has issued.
enum Pending<'a> {
    Store { data: Range<u32>, delay: u32 },
    Arithmetic { result: Range<u32>, scalar: Range<u32>, is_dot: bool },
    Product { name: &'a str, result: Range<u32>, addend: Range<u32>, delays: Delays },
}

/// The wait states between an MFMA and an instruction that uses its registers.
struct Delays {
    /// Before another kind of MFMA adds to its result, or any adds to a part of it.
    chain: u32,
    read: u32,
    memory: u32,
    write: u32,
    /// Before its addend is overwritten.
    addend: u32,
}

impl Delays {
    fn of(mfma: &Instruction, generation: Generation) -> Delays {
        let name = mfma.name.trim_end_matches("_e64");
        if name.ends_with("f64") {
            let (chain, read) = if generation == Cdna4 { (17, 19) } else { (9, 11) };
            return Delays { chain, read, memory: 18, write: 11, addend: 0 };
        }
        // From CDNA 3 on the matrix unit is twice as fast, but `float32` products run on the vector unit.
        let is_vector = generation != Cdna2 && name.ends_with("_f32");
        let has_bytes =
            ["cbsz", "blgp"].iter().any(|format| matches!(mfma.modifier(format), None | Some("0" | "1")));
        let is_slow = generation == Cdna2 || is_vector || name.ends_with("f8f6f4") && has_bytes;
        // A pass is four cycles.
        let passes = if name.contains("32x32") { 8 } else { 4 } * if is_slow { 2 } else { 1 };
        let (chain, read) = match generation {
            _ if is_vector => (passes, passes + 2),
            Cdna2 => (passes, passes + 3),
            Cdna3 => (passes + 1, passes + 3),
            _ => (passes + 2, passes + 4),
        };
        Delays { chain, read, memory: read, write: read, addend: if is_vector { 0 } else { passes - 1 } }
    }
}

/// Whether a store's last operand, its offset, is a register.
fn has_scalar_offset(store: &Instruction) -> bool {
    let offset = store.operands.last().expect("an instruction has operands");
    store.name.starts_with("buffer_") && offset.starts_with(|letter: char| letter.is_ascii_alphabetic())
}

/// An instruction with scales is the one without, after a prefix that loads them.
fn kind(name: &str) -> &str {
    name.trim_start_matches("v_mfma_").trim_start_matches("scale_")
}

impl<'a> Pending<'a> {
    fn of(first: &Instruction<'a>, generation: Generation) -> Option<Self> {
        if first.name.starts_with("v_mfma") {
            let (result, addend) = (first.registers(0), first.registers(3));
            return Some(Pending::Product {
                name: kind(first.name),
                result,
                addend,
                delays: Delays::of(first, generation),
            });
        }
        let has = |parts: &[&str]| parts.iter().any(|part| first.name.contains(part));
        if first.name.starts_with("v_") {
            let carries = has(&["_co_", "mad_u64", "mad_i64", "div_scale"]);
            let scalar = first.operands.get(usize::from(carries)).map_or(0..0, |operand| scalars(operand));
            return Some(Pending::Arithmetic { result: first.registers(0), scalar, is_dot: has(&["v_dot"]) });
        }
        let data = first.registers(usize::from(!first.name.starts_with("buffer_")));
        let delay = if has_scalar_offset(first) { 1 } else { 2 };
        (has(&["_store", "_atomic"]) && generation != Cdna2 && data.len() > 2)
            .then_some(Pending::Store { data, delay })
    }

    fn longest(&self) -> u32 {
        match self {
            Pending::Store { delay, .. } => *delay,
            Pending::Arithmetic { .. } => 5,
            Pending::Product { delays, .. } => delays.read.max(delays.memory),
        }
    }

    fn wait_states_before(&self, second: &Step, has_branched: bool) -> u32 {
        let name = second.instruction.name;
        let touches =
            |operands: &[Range<u32>], registers| operands.iter().any(|operand| overlap(operand, registers));
        let (writes, reads) = second.registers.split_at(second.results);
        match self {
            Pending::Store { data, delay } if name.starts_with("v_") && touches(writes, data) => *delay,
            Pending::Store { .. } => 0,
            Pending::Arithmetic { .. } if !has_branched || name.starts_with("s_") => 0,
            Pending::Arithmetic { result, scalar, is_dot } => {
                let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
                let takes_scalar = second.instruction.operands[second.results..]
                    .iter()
                    .any(|operand| overlap(&scalars(operand), scalar));
                let rules = [
                    (takes_scalar && !name.starts_with("v_"), 5),
                    (
                        takes_scalar && has(&["readlane", "writelane"])
                            || has(&["div_fmas"]) && *scalar == VCC,
                        4,
                    ),
                    (*is_dot && touches(&second.registers, result), 3),
                    (
                        takes_scalar
                            || has(&["dpp", "mfma", "permlane"]) && touches(&second.registers, result),
                        2,
                    ),
                ];
                rules.into_iter().find_map(|(applies, delay)| applies.then_some(delay)).unwrap_or(0)
            }
            Pending::Product { name: own, result, delays, .. } if name.starts_with("v_mfma") => match reads {
                [a, b, _, scales @ ..]
                    if overlap(a, result) || overlap(b, result) || touches(scales, result) =>
                {
                    delays.read
                }
                [_, _, sums, ..] if overlap(sums, result) && (sums != result || kind(name) != *own) => {
                    delays.chain
                }
                _ => 0,
            },
            Pending::Product { result, addend, delays, .. } => {
                let read = if name.starts_with("v_") { delays.read } else { delays.memory };
                let uses = [
                    (touches(reads, result), read),
                    (touches(writes, result), delays.write),
                    (touches(writes, addend), delays.addend),
                ];
                uses.into_iter().map(|(applies, delay)| if applies { delay } else { 0 }).max().unwrap_or(0)
            }
        }
    }
}

/// An instruction of the listing.
struct Step<'a> {
    line: usize,
    instruction: Instruction<'a>,
    /// The vector registers of each operand, of which the first `results` are written.
    registers: Vec<Range<u32>>,
    results: usize,
}

impl<'a> Step<'a> {
    fn new(line: usize, code: &'a str) -> Self {
        let instruction = Instruction::parse(code);
        let has = |parts: &[&str]| parts.iter().any(|part| instruction.name.contains(part));
        let mut registers: Vec<_> =
            (0..instruction.operands.len()).map(|operand| instruction.registers(operand)).collect();
        let results = match code.starts_with("v_") {
            true => 1 + usize::from(has(&["_swap"])),
            false => {
                usize::from(has(&["_load", "ds_read", "_rtn", "permute", "swizzle"]) && !code.contains("lds"))
            }
        };
        let results = results.min(registers.len());
        if has(&["mac_", "_swap"]) {
            registers.extend_from_within(..results);
        }
        Self { line, instruction, registers, results }
    }

    fn wait_states(&self) -> u32 {
        match self.instruction.name {
            "s_nop" => self.instruction.operands[0].parse().map_or(1, |count: u32| count + 1),
            _ => 1,
        }
    }
}

pub fn run(listing: &mut Listing, generation: Generation) {
    let labels = listing.labels();
    let steps =
        listing.lines.iter().enumerate().filter_map(|(index, line)| Some(Step::new(index, line.code?)));
    let steps: Vec<_> = steps.collect();
    for (start, first) in steps.iter().enumerate() {
        let Some(pending) = Pending::of(&first.instruction, generation) else { continue };
        // Each path, as its next step, the wait states so far and whether it has branched. Every step adds one, so a path ends.
        let mut paths = vec![(start + 1, 0, false)];
        while let Some((index, mut passed, has_branched)) = paths.pop() {
            let Some(step) = steps.get(index) else { continue };
            let padding = &mut listing.lines[step.line].padding;
            *padding = pending.wait_states_before(step, has_branched).saturating_sub(passed).max(*padding);
            passed += *padding + step.wait_states();
            if passed >= pending.longest() {
                continue;
            }
            let Instruction { name, operands, .. } = &step.instruction;
            if let Some(&label) = name.contains("branch").then(|| labels.get(operands[0])).flatten() {
                paths.push((steps.partition_point(|step| step.line < label), passed, true));
            }
            if !matches!(*name, "s_branch" | "s_endpgm" | "s_setpc_b64") {
                paths.push((index + 1, passed, has_branched || name.contains("branch")));
            }
        }
    }
}
