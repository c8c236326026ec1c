//! On gfx950, packed `float32` arithmetic is at times wrong if its low half reads the high half of its second or third
//! source, which `op_sel` asks for.
//!
//! Exchanging the first two sources often avoids that. Otherwise each half gets an instruction of its own.

use super::Unsafe;
use super::listing::{Instruction, Listing};

/// The modifiers that have a bit for each source, with its default.
const MODIFIERS: [(&str, bool); 4] =
    [("op_sel", false), ("op_sel_hi", true), ("neg_lo", false), ("neg_hi", false)];

#[derive(Clone, Copy)]
struct Source<'a> {
    operand: &'a str,
    /// In the order of [`MODIFIERS`].
    bits: [bool; 4],
}

pub fn run(listing: &mut Listing) -> Result<(), Unsafe> {
    for line in &mut listing.lines {
        let Some(packed) = line.starting(&["v_pk_add_f32", "v_pk_mul_f32", "v_pk_fma_f32"]) else { continue };
        let source = |(index, &operand)| {
            let bit = |(name, default)| {
                let list = packed.modifier(name).map(|list| list.trim_matches(['[', ']']));
                list.and_then(|list| list.split(',').nth(index)).map_or(default, |bit| bit == "1")
            };
            Source { operand, bits: MODIFIERS.map(bit) }
        };
        let mut sources: Vec<_> = packed.operands[1..].iter().enumerate().map(source).collect();
        let is_safe = |sources: &[Source]| sources.iter().skip(1).all(|source| !source.bits[0]);
        if is_safe(&sources) {
            continue;
        }
        sources.swap(0, 1);
        let mut instructions = if is_safe(&sources) {
            vec![whole(&packed, &sources)]
        } else {
            halves(&packed, &sources).ok_or(Unsafe::Packed)?
        };
        if packed.modifiers.contains("clamp") {
            instructions.iter_mut().for_each(|instruction| instruction.push_str(" clamp"));
        }
        line.replacement = instructions;
    }
    Ok(())
}

fn whole(packed: &Instruction, sources: &[Source]) -> String {
    let operands: Vec<_> = sources.iter().map(|source| source.operand).collect();
    let mut text = format!("{} {}, {}", packed.name, packed.operands[0], operands.join(", "));
    for (index, (name, default)) in MODIFIERS.into_iter().enumerate() {
        if sources.iter().any(|source| source.bits[index] != default) {
            let bits: Vec<_> =
                sources.iter().map(|source| if source.bits[index] { "1" } else { "0" }).collect();
            text += &format!(" {name}:[{}]", bits.join(","));
        }
    }
    text
}

/// One register of a pair such as `v[2:3]`. A constant is the low half.
fn word(operand: &str, high: bool) -> Option<String> {
    match operand.strip_suffix(']').and_then(|pair| pair.split_once('[')) {
        Some((bank, numbers)) => Some(format!("{bank}{}", numbers.split(':').nth(high.into())?)),
        None if operand == "vcc" => Some(format!("vcc_{}", if high { "hi" } else { "lo" })),
        None => (!high).then(|| operand.to_owned()),
    }
}

/// The two halves, in an order in which neither overwrites what the other has yet to read, if there is one.
fn halves(packed: &Instruction, sources: &[Source]) -> Option<Vec<String>> {
    let half = |half: usize| {
        let words = sources
            .iter()
            .map(|source| word(source.operand, source.bits[half]))
            .collect::<Option<Vec<_>>>()?;
        // An instruction reads at most one SGPR.
        let mut scalars = words.iter().filter(|word| word.starts_with('s') || word.starts_with("vcc"));
        if scalars.next().is_some_and(|first| scalars.any(|other| other != first)) {
            return None;
        }
        let signed = |(word, source): (&String, &Source)| {
            if source.bits[2 + half] { format!("neg({word})") } else { word.clone() }
        };
        let operands: Vec<_> = words.iter().zip(sources).map(signed).collect();
        let result = word(packed.operands[0], half == 1)?;
        let text = format!("{}_e64 {result}, {}", packed.name.replace("pk_", ""), operands.join(", "));
        Some((text, result, words))
    };
    let ((low, low_result, low_reads), (high, high_result, high_reads)) = (half(0)?, half(1)?);
    match (high_reads.contains(&low_result), low_reads.contains(&high_result)) {
        (false, _) => Some(vec![low, high]),
        (true, false) => Some(vec![high, low]),
        (true, true) => None,
    }
}
