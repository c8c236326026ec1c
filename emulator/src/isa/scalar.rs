//! The scalar unit's integer instructions. Its floating-point ones share the vector unit's table.

use super::syntax::{Decoded, Line, Operand, Place, Token, Type};
use crate::wave::{EXEC, M0, SCC, VCC, Wave};

/// Takes two sources and the condition code, which it may set; returns the result.
type Function = fn(u64, u64, &mut bool) -> u64;

#[derive(Debug, Clone, Copy)]
enum Form {
    /// `d, a, b` or `d, a`.
    Plain,
    /// As `Plain`, and the condition code says whether the result is not zero.
    Tested,
    /// `d, a`, with the old `d` as the second source.
    Update,
    /// `a, b`, for the condition code alone.
    Compare,
    /// `d, a`: the function of `a` and `EXEC` goes to `EXEC`, and `d` gets the old mask.
    SaveExec,
    /// As `SaveExec`, but `d` gets the new mask.
    WriteExec,
    /// `d, a`, with `M0` added to the number of the source or of the destination.
    Relative { source: bool },
}

#[derive(Debug)]
pub(crate) struct Scalar {
    function: Function,
    form: Form,
    /// Each source, and the mask of its width.
    sources: [(Place, u64); 2],
    target: usize,
    wide: bool,
}

fn set(scc: &mut bool, (value, flag): (u32, bool)) -> u64 {
    *scc = flag;
    value.into()
}

fn signed(scc: &mut bool, (value, flag): (i32, bool)) -> u64 {
    set(scc, (value as u32, flag))
}

/// Keeps the low 32 bits, and sets the condition code if there are more.
fn carry(scc: &mut bool, value: u64) -> u64 {
    set(scc, (value as u32, value >> 32 != 0))
}

/// The position that a search for a bit found, or all ones.
fn found(position: u32, width: u32) -> u64 {
    if position < width { position.into() } else { u64::MAX }
}

/// The field of `value` that `field` selects: the offset is in its low bits and the width in bits 16 to 22.
fn extract(value: i128, field: u64, offset_mask: u64, signed: bool) -> u64 {
    let Some(unused) = (field >> 16 & 127).checked_sub(1).map(|top| 127 - top) else { return 0 };
    let top = value >> (field & offset_mask) << unused;
    if signed { (top >> unused) as u64 } else { (top as u128 >> unused) as u64 }
}

/// The bitwise functions, which have a plain form and forms that write `EXEC`.
fn logic(name: &str) -> Option<Function> {
    Some(match name {
        "and" => |a, b, _| a & b,
        "or" => |a, b, _| a | b,
        "xor" => |a, b, _| a ^ b,
        "nand" => |a, b, _| !(a & b),
        "nor" => |a, b, _| !(a | b),
        "xnor" => |a, b, _| !(a ^ b),
        "andn2" | "and_not1" => |a, b, _| a & !b,
        "orn2" | "or_not1" => |a, b, _| a | !b,
        "andn1" | "and_not0" => |a, b, _| !a & b,
        "orn1" | "or_not0" => |a, b, _| !a | b,
        "not" => |a, _, _| !a,
        _ => return None,
    })
}

fn comparison(name: &str) -> Option<Function> {
    Some(match name {
        "eq_i32" | "eq_u32" | "eq_u64" => |a, b, _| (a == b).into(),
        "lg_i32" | "lg_u32" | "lg_u64" => |a, b, _| (a != b).into(),
        "gt_i32" => |a, b, _| (a as i32 > b as i32).into(),
        "ge_i32" => |a, b, _| (a as i32 >= b as i32).into(),
        "lt_i32" => |a, b, _| ((a as i32) < b as i32).into(),
        "le_i32" => |a, b, _| (a as i32 <= b as i32).into(),
        "gt_u32" => |a, b, _| (a > b).into(),
        "ge_u32" => |a, b, _| (a >= b).into(),
        "lt_u32" => |a, b, _| (a < b).into(),
        "le_u32" => |a, b, _| (a <= b).into(),
        _ => return None,
    })
}

fn row(name: &str) -> Option<(Form, Function)> {
    use Form::{Compare, Plain, Relative, SaveExec, Tested, Update, WriteExec};
    if let Some(test) = name.strip_prefix("cmp_").or_else(|| name.strip_prefix("cmpk_")) {
        return Some((Compare, comparison(test)?));
    }
    if let Some(stem) = name.strip_suffix("_b32").or_else(|| name.strip_suffix("_b64")) {
        for (suffix, form) in [("_saveexec", SaveExec), ("_wrexec", WriteExec), ("", Tested)] {
            if let Some(function) = stem.strip_suffix(suffix).and_then(logic) {
                return Some((form, function));
            }
        }
    }
    let row: (Form, Function) = match name {
        "mov_b32" | "mov_b64" | "movk_i32" => (Plain, |a, _, _| a),
        "movrels_b32" | "movrels_b64" => (Relative { source: true }, |a, _, _| a),
        "movreld_b32" | "movreld_b64" => (Relative { source: false }, |a, _, _| a),
        "cselect_b32" | "cselect_b64" => (Plain, |a, b, scc| if *scc { a } else { b }),
        "cmov_b32" | "cmov_b64" | "cmovk_i32" => (Update, |a, d, scc| if *scc { a } else { d }),
        "add_u32" | "add_co_u32" => (Plain, |a, b, scc| carry(scc, a + b)),
        "sub_u32" | "sub_co_u32" => (Plain, |a, b, scc| carry(scc, a.wrapping_sub(b))),
        "addc_u32" | "add_co_ci_u32" => (Plain, |a, b, scc| carry(scc, a + b + u64::from(*scc))),
        "subb_u32" | "sub_co_ci_u32" => (Plain, |a, b, scc| carry(scc, a.wrapping_sub(b + u64::from(*scc)))),
        "add_i32" | "add_co_i32" => (Plain, |a, b, scc| signed(scc, (a as i32).overflowing_add(b as i32))),
        "addk_i32" | "addk_co_i32" => (Update, |a, d, scc| signed(scc, (d as i32).overflowing_add(a as i32))),
        "sub_i32" | "sub_co_i32" => (Plain, |a, b, scc| signed(scc, (a as i32).overflowing_sub(b as i32))),
        "add_nc_u64" => (Plain, |a, b, _| a.wrapping_add(b)),
        "sub_nc_u64" => (Plain, |a, b, _| a.wrapping_sub(b)),
        "mul_i32" | "mul_u64" => (Plain, |a, b, _| a.wrapping_mul(b)),
        "mulk_i32" => (Update, |a, d, _| a.wrapping_mul(d)),
        "mul_hi_u32" => (Plain, |a, b, _| (a * b) >> 32),
        "mul_hi_i32" => (Plain, |a, b, _| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64),
        "min_i32" => (Plain, |a, b, scc| signed(scc, ((a as i32).min(b as i32), (a as i32) < b as i32))),
        "max_i32" => (Plain, |a, b, scc| signed(scc, ((a as i32).max(b as i32), a as i32 >= b as i32))),
        "min_u32" => (Plain, |a, b, scc| set(scc, (a.min(b) as u32, a < b))),
        "max_u32" => (Plain, |a, b, scc| set(scc, (a.max(b) as u32, a >= b))),
        "abs_i32" => (Tested, |a, _, _| (a as i32).unsigned_abs().into()),
        "absdiff_i32" => (Tested, |a, b, _| (a.wrapping_sub(b) as i32).unsigned_abs().into()),
        "lshl_b32" => (Tested, |a, b, _| a << (b & 31)),
        "lshl_b64" => (Tested, |a, b, _| a << (b & 63)),
        "lshr_b32" => (Tested, |a, b, _| a >> (b & 31)),
        "lshr_b64" => (Tested, |a, b, _| a >> (b & 63)),
        "ashr_i32" => (Tested, |a, b, _| (a as i32 >> (b & 31)) as u64),
        "ashr_i64" => (Tested, |a, b, _| (a as i64 >> (b & 63)) as u64),
        "lshl1_add_u32" => (Plain, |a, b, scc| carry(scc, (a << 1) + b)),
        "lshl2_add_u32" => (Plain, |a, b, scc| carry(scc, (a << 2) + b)),
        "lshl3_add_u32" => (Plain, |a, b, scc| carry(scc, (a << 3) + b)),
        "lshl4_add_u32" => (Plain, |a, b, scc| carry(scc, (a << 4) + b)),
        "bfm_b32" => (Plain, |a, b, _| ((1 << (a & 31)) - 1) << (b & 31)),
        "bfm_b64" => (Plain, |a, b, _| ((1 << (a & 63)) - 1) << (b & 63)),
        "bfe_u32" => (Tested, |a, b, _| extract(a.into(), b, 31, false)),
        "bfe_i32" => (Tested, |a, b, _| extract((a as i32).into(), b, 31, true)),
        "bfe_u64" => (Tested, |a, b, _| extract(a.into(), b, 63, false)),
        "bfe_i64" => (Tested, |a, b, _| extract((a as i64).into(), b, 63, true)),
        "brev_b32" => (Plain, |a, _, _| a.reverse_bits() >> 32),
        "brev_b64" => (Plain, |a, _, _| a.reverse_bits()),
        "bcnt0_i32_b32" => (Tested, |a, _, _| (a as u32).count_zeros().into()),
        "bcnt0_i32_b64" => (Tested, |a, _, _| a.count_zeros().into()),
        "bcnt1_i32_b32" | "bcnt1_i32_b64" => (Tested, |a, _, _| a.count_ones().into()),
        "ff0_i32_b32" => (Plain, |a, _, _| found(a.trailing_ones(), 32)),
        "ff0_i32_b64" => (Plain, |a, _, _| found(a.trailing_ones(), 64)),
        "ff1_i32_b32" | "ff1_i32_b64" | "ctz_i32_b32" | "ctz_i32_b64" => {
            (Plain, |a, _, _| found(a.trailing_zeros(), 64))
        }
        "flbit_i32_b32" | "clz_i32_u32" => (Plain, |a, _, _| found((a as u32).leading_zeros(), 32)),
        "flbit_i32_b64" | "clz_i32_u64" => (Plain, |a, _, _| found(a.leading_zeros(), 64)),
        "flbit_i32" | "cls_i32" => (Plain, |a, _, _| found((a as i32 ^ a as i32 >> 31).leading_zeros(), 32)),
        "flbit_i32_i64" | "cls_i32_i64" => {
            (Plain, |a, _, _| found((a as i64 ^ a as i64 >> 63).leading_zeros(), 64))
        }
        "sext_i32_i8" => (Plain, |a, _, _| a as i8 as u64),
        "sext_i32_i16" => (Plain, |a, _, _| a as i16 as u64),
        "bitset0_b32" => (Update, |a, d, _| d & !(1 << (a & 31))),
        "bitset0_b64" => (Update, |a, d, _| d & !(1 << (a & 63))),
        "bitset1_b32" => (Update, |a, d, _| d | 1 << (a & 31)),
        "bitset1_b64" => (Update, |a, d, _| d | 1 << (a & 63)),
        "bitcmp0_b32" => (Compare, |a, b, _| !a >> (b & 31) & 1),
        "bitcmp0_b64" => (Compare, |a, b, _| !a >> (b & 63) & 1),
        "bitcmp1_b32" => (Compare, |a, b, _| a >> (b & 31) & 1),
        "bitcmp1_b64" => (Compare, |a, b, _| a >> (b & 63) & 1),
        "pack_ll_b32_b16" => (Plain, |a, b, _| a & 0xffff | b << 16),
        "pack_lh_b32_b16" => (Plain, |a, b, _| a & 0xffff | b & 0xffff_0000),
        "pack_hl_b32_b16" => (Plain, |a, b, _| a >> 16 | b << 16),
        "pack_hh_b32_b16" => (Plain, |a, b, _| a >> 16 | b & 0xffff_0000),
        _ => return None,
    };
    Some(row)
}

pub(crate) fn decode(line: &Line) -> Decoded<Option<Scalar>> {
    let Some(name) = line.mnemonic.strip_prefix("s_") else { return Ok(None) };
    let Some((form, function)) = row(name) else { return Ok(None) };
    let of = Type::of_suffix(name).unwrap_or(Type::U32);
    // The `k` forms hold a 16-bit constant, which the signed ones extend.
    let extends = name.split('_').next().is_some_and(|stem| stem.ends_with('k')) && name.ends_with("i32");
    let source = |operand: Operand| match operand.token {
        Token::Literal(bits) if extends => (Place::Constant(bits as i16 as u64), u32::MAX.into()),
        Token::Scalar(_, 1) => (operand.place(of), u32::MAX.into()),
        _ => (operand.place(of), if of.bits() == 64 { u64::MAX } else { u32::MAX.into() }),
    };
    let (first, second) = (line.operand(0)?, line.operand(1)?);
    let (target, sources) = match form {
        Form::Compare => (SCC..SCC + 1, [first, second]),
        Form::Update => (first.scalar()?, [second, first]),
        _ => (first.scalar()?, [second, line.operand(2).unwrap_or(second)]),
    };
    let wide = target.len() == 2 || (first.token == Token::Null && of.bits() == 64);
    Ok(Some(Scalar { function, form, sources: sources.map(source), target: target.start, wide }))
}

impl Scalar {
    pub fn run(&self, wave: &mut Wave) {
        let [mut a, mut b] = self.sources.map(|(place, mask)| place.read(wave, 0) & mask);
        let width = if self.wide { u64::MAX } else { u32::MAX.into() };
        let mut target = self.target;
        // An index past the last register reaches the first.
        let indexed =
            |first: usize| Some(first + wave.sgprs[M0] as usize).filter(|&at| at < VCC).unwrap_or(0);
        match (self.form, self.sources[0].0) {
            (Form::SaveExec | Form::WriteExec, _) => b = wave.pair(EXEC) & width,
            (Form::Relative { source: true }, Place::Scalar(first)) => a = wave.pair(indexed(first)),
            (Form::Relative { .. }, _) => target = indexed(target),
            _ => {}
        }
        let mut scc = wave.sgprs[SCC] != 0;
        let result = (self.function)(a, b, &mut scc) & width;
        if matches!(self.form, Form::Tested | Form::SaveExec | Form::WriteExec) {
            scc = result != 0;
        }
        wave.sgprs[SCC] = scc.into();
        let mut write = |register: usize, value: u64| match self.wide {
            true => wave.set_pair(register, value),
            false => wave.sgprs[register] = value as u32,
        };
        if matches!(self.form, Form::SaveExec | Form::WriteExec) {
            write(EXEC, result);
        }
        write(target, if matches!(self.form, Form::SaveExec) { b } else { result });
    }
}
