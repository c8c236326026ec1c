//! Turns the text of a vector instruction into a row of the table and its operands.

use super::dpp::Dpp;
use super::table::{Extra, Row, find};
use super::{Field, Part, Rest, Source, Target, Vector};
use crate::architecture::Generation;
use crate::isa::Dialect;
use crate::isa::syntax::{Decoded, Line, Operand, Place, Type, split_encoding};
use crate::wave::{EXEC, SCC, VCC};

/// A mnemonic, taken apart.
#[derive(Clone, Copy)]
struct Name<'a> {
    /// The name in the table.
    stem: &'a str,
    encoding: &'a str,
}

impl<'a> Name<'a> {
    fn of(mnemonic: &'a str) -> Self {
        let name = ["v_dual_", "v_s_", "v_", "s_"].iter().find_map(|prefix| mnemonic.strip_prefix(prefix));
        let (stem, encoding) = split_encoding(name.unwrap_or_default());
        Self { stem, encoding }
    }
}

pub(crate) fn decode(line: &mut Line, dialect: Dialect) -> Decoded<Vector> {
    let name = Name::of(line.mnemonic);
    let dpp = if name.encoding.ends_with("_dpp") { Some(Box::new(Dpp::decode(line)?)) } else { None };
    let parts = match name.stem {
        "fma_mix_f32" | "fma_mixlo_f16" | "fma_mixhi_f16" => vec![mixed(line, name.stem)?],
        "swap_b32" | "swap_b16" => {
            let first = plain(line, name, dialect)?;
            line.operands.reverse();
            vec![first, plain(line, name, dialect)?]
        }
        stem => match stem.strip_prefix("pk_") {
            Some(element) => packed(line, element)?,
            None => vec![plain(line, name, dialect)?],
        },
    };
    let indexed = match name.stem {
        "movrels_b32" => 1,
        "movreld_b32" => 8,
        "movrelsd_b32" => 9,
        _ => 0,
    };
    Ok(Vector { parts, dpp, sets_exec: name.stem.starts_with("cmpx_"), indexed })
}

pub(crate) fn decode_dual(lines: &mut [Line], dialect: Dialect) -> Decoded<Vector> {
    let parts = lines.iter_mut().map(|line| plain(line, Name::of(line.mnemonic), dialect));
    Ok(Vector { parts: parts.collect::<Decoded<_>>()?, dpp: None, sets_exec: false, indexed: 0 })
}

/// Finds the row, and says whether the result is to be clamped to [0, 1].
fn row(line: &mut Line, stem: &str) -> Decoded<(&'static Row, bool)> {
    let Some(row) = find(&stem.replace("cmpx_", "cmp_")) else { return line.unknown() };
    match (line.flag("clamp"), row.result) {
        (clamp, Some(Type::F16 | Type::F32 | Type::F64)) | (clamp @ false, _) => Ok((row, clamp)),
        _ => Ok((find(&format!("{stem}+clamp")).ok_or("unknown modifier `clamp`")?, false)),
    }
}

fn source(operand: Operand, of: Type) -> Source {
    Source {
        place: operand.place(of),
        of,
        field: if operand.high { Field::half(true) } else { Field::WHOLE },
        sign_extend: operand.sign_extend,
        absolute: operand.absolute,
        negate: operand.negate,
    }
}

fn target(operand: Operand, of: Type, clamp: bool) -> Target {
    let field = if of.bits() == 16 { Field::half(operand.high) } else { Field::WHOLE };
    Target { place: operand.place(of), of, field, rest: Rest::Preserve, factor: 1.0, clamp }
}

fn part(row: &'static Row, sources: Vec<Source>, target: Option<Target>) -> Part {
    Part { row, sources, target, flag_source: None, flag_target: None, extra: 0 }
}

fn plain(line: &mut Line, name: Name, dialect: Dialect) -> Decoded<Part> {
    let (row, clamp) = row(line, name.stem)?;
    let mut at = 0;
    let mut next = || {
        at += 1;
        line.operand(at - 1)
    };
    let mut part = part(row, Vec::new(), None);
    if let Some(of) = row.result {
        part.target = Some(target(next()?, of, clamp));
    }
    if row.writes_flag {
        let implicit = row.result.is_none() && line.operands.len() == row.sources.len();
        part.flag_target = Some(match implicit {
            false => next()?.scalar()?.start,
            true if line.mnemonic.starts_with("s_") => SCC,
            true if name.stem.starts_with("cmpx_") => EXEC,
            true => VCC,
        });
    }
    for (index, &of) in row.sources.iter().enumerate() {
        let is_old_result = row.accumulates && index + 1 == row.sources.len();
        let operand = if is_old_result { line.operand(0)? } else { next()? };
        // `pack` and `cmp_class` read halves as bits, yet their constants are halves.
        let constants = if of == Type::U16 && name.stem.ends_with("_f16") { Type::F16 } else { of };
        part.sources.push(Source { place: operand.place(constants), ..source(operand, of) });
    }
    if row.reads_flag {
        part.flag_source = Some(next().map_or(Place::Scalar(VCC), |operand| operand.place(Type::U64)));
    }
    part.extra = match row.extra {
        Extra::Fixed(value) => value,
        Extra::Number(modifier) => line.number(modifier)?.unwrap_or(0) as u32,
        Extra::Signs => line.bits("neg_lo").unwrap_or(0),
        Extra::Fnuz => (dialect.generation == Generation::Cdna3).into(),
    };
    if let Some(target) = &mut part.target {
        let (times, over) = (line.number("mul")?.unwrap_or(1), line.number("div")?.unwrap_or(1));
        target.factor = times as f32 / over as f32;
        // On CDNA, the 16-bit instructions that predate `op_sel` clear the upper half.
        let predates = !name.encoding.is_empty() || name.stem.contains("legacy");
        if predates && !dialect.generation.is_rdna() {
            target.rest = Rest::Zero;
        }
    }
    select_halves(line, &mut part)?;
    if name.encoding == "_sdwa" {
        select_subwords(line, &mut part)?;
    }
    Ok(part)
}

/// Applies `op_sel`, which has a bit for each source and then one for the destination, and `byte_sel`.
fn select_halves(line: &mut Line, part: &mut Part) -> Decoded<()> {
    let bits = line.list("op_sel").unwrap_or_default();
    let bit = |index: usize| bits.get(index).map_or(0, |&bit| bit as u32);
    let byte = line.number("byte_sel")?.map(|byte| byte as u32);
    if let (true, Some(target)) = (part.row.byte_result, &mut part.target) {
        target.field = Field::byte(byte.unwrap_or(bit(2) + 2 * bit(3)));
        return Ok(());
    }
    if let Some(byte) = byte {
        part.sources[0].field = Field::byte(byte);
    }
    if part.row.byte_source {
        part.sources[0].field = Field::byte(bit(0) + 2 * bit(1));
        if let Some(target) = part.target.as_mut().filter(|target| target.of.bits() == 16) {
            target.field = Field::half(bit(2) != 0);
        }
        return Ok(());
    }
    for index in (0..bits.len()).filter(|&index| bit(index) != 0) {
        match (part.sources.get_mut(index), &mut part.target) {
            (Some(source), _) if source.of.bits() == 16 => source.field = Field::half(true),
            (None, Some(target)) if target.of.bits() == 16 => target.field = Field::half(true),
            // RDNA's true 16-bit syntax names the half, even of an operand that the table reads whole.
            (Some(source), _) if source.field != Field::WHOLE => {}
            _ => return Err("unknown modifier `op_sel` on a 32-bit operand".into()),
        }
    }
    Ok(())
}

/// Applies the modifiers of sub-dword addressing.
fn select_subwords(line: &mut Line, part: &mut Part) -> Decoded<()> {
    let mut field = |modifier: &str| match line.value(modifier).unwrap_or("DWORD") {
        "DWORD" => Ok(Field::WHOLE),
        word @ ("WORD_0" | "WORD_1") => Ok(Field::half(word == "WORD_1")),
        byte => match byte.strip_prefix("BYTE_").and_then(|index| index.parse().ok()) {
            Some(index) => Ok(Field::byte(index)),
            None => Err(format!("unknown modifier `{modifier}:{byte}`")),
        },
    };
    for (source, modifier) in part.sources.iter_mut().zip(["src0_sel", "src1_sel"]) {
        source.field = field(modifier)?;
    }
    if let Some(target) = &mut part.target {
        target.field = field("dst_sel")?;
        target.rest = match line.value("dst_unused") {
            Some("UNUSED_SEXT") => Rest::SignExtend,
            Some("UNUSED_PRESERVE") => Rest::Preserve,
            _ => Rest::Zero,
        };
    }
    Ok(())
}

/// A packed instruction is its element's instruction, once for each half of the destination.
fn packed(line: &mut Line, element: &str) -> Decoded<Vec<Part>> {
    let is_move = element == "mov_b32";
    let (row, clamp) = row(line, element)?;
    let Some(of) = row.result else { return line.unknown() };
    let selects = [line.bits("op_sel").unwrap_or(0), line.bits("op_sel_hi").unwrap_or(7)];
    let negations = [line.bits("neg_lo").unwrap_or(0), line.bits("neg_hi").unwrap_or(0)];
    let pick = |place: Place, high: bool| match of.bits() {
        16 => (place, Field::half(high)),
        _ => (if high { place.upper() } else { place }, Field::WHOLE),
    };
    let half = |half: usize| {
        let mut target = target(line.operand(0)?, of, clamp);
        (target.place, target.field) = pick(target.place, half == 1);
        let sources = (0..row.sources.len()).map(|index| {
            // Each half of a packed move takes a source of its own.
            let (index, selects) = if is_move { (half, selects[0]) } else { (index, selects[half]) };
            let is_old_result = row.accumulates && index == 2;
            let mut source = source(line.operand(if is_old_result { 0 } else { index + 1 })?, of);
            (source.place, source.field) = pick(source.place, selects >> index & 1 != 0);
            source.negate = negations[half] >> index & 1 != 0;
            Ok(source)
        });
        Ok(part(row, sources.collect::<Decoded<_>>()?, Some(target)))
    };
    (0..2).map(half).collect()
}

/// A single-precision multiply-add whose operands may each be a half.
fn mixed(line: &mut Line, stem: &str) -> Decoded<Part> {
    let (row, clamp) = row(line, "fma_f32")?;
    let (high, is_half) = (line.bits("op_sel").unwrap_or(0), line.bits("op_sel_hi").unwrap_or(0));
    let sources = (0..3).map(|index| {
        let operand = line.operand(index + 1)?;
        Ok(match is_half >> index & 1 {
            0 => source(operand, Type::F32),
            _ => source(Operand { high: high >> index & 1 != 0, ..operand }, Type::F16),
        })
    });
    let result = Operand { high: stem == "fma_mixhi_f16", ..line.operand(0)? };
    let of = if stem == "fma_mix_f32" { Type::F32 } else { Type::F16 };
    Ok(part(row, sources.collect::<Decoded<_>>()?, Some(target(result, of, clamp))))
}
