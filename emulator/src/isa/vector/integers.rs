//! The rows of integer and bitwise instructions.

use super::table::{Extra, Table, binary, general, ternary, unary, wide};
use crate::isa::syntax::Type::{I16, I64, U16, U32, U64};
use crate::wave::join;

pub(super) fn add_rows(t: &mut Table) {
    bitwise(t);
    shifts(t);
    arithmetic(t);
    carries(t);
    products(t);
    extremes(t);
    let names = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];
    t.comparisons::<u32>("u16,u32", &names);
    t.comparisons::<i32>("i16,i32", &names);
    t.comparisons::<u64>("u64", &names);
    t.comparisons::<i64>("i64", &names);
}

fn bitwise(t: &mut Table) {
    t.row("mov_{b16,b32} accvgpr_{read,write,mov}_b32 movrel{s,d,sd}_b32 swap_{b16,b32}", unary(|a: u32| a));
    t.row("mov_b64", unary(|a: u64| a));
    t.row("cndmask_{b16,b32}", general(2, |a: u32, b: u32, _: u32, x| (if x.flag { b } else { a }, None)));
    t.with(|row| row.reads_flag = true);
    t.row("not_{b16,b32}", unary(|a: u32| !a));
    t.row("and_{b16,b32}", binary(|a: u32, b: u32| a & b));
    t.row("or_{b16,b32}", binary(|a: u32, b: u32| a | b));
    t.row("xor_{b16,b32}", binary(|a: u32, b: u32| a ^ b));
    t.row("xnor_b32", binary(|a: u32, b: u32| !(a ^ b)));
    t.row("and_or_b32", ternary(|a: u32, b: u32, c: u32| a & b | c));
    t.row("or3_b32", ternary(|a: u32, b: u32, c: u32| a | b | c));
    t.row("xor3_b32", ternary(|a: u32, b: u32, c: u32| a ^ b ^ c));
    t.row("bfi_b32", ternary(|a: u32, b: u32, c: u32| a & b | !a & c));
    t.row("bitop3_{b16,b32}", general(3, |a, b, c, x| (truth_table(x.extra, [a, b, c]), None)));
    t.with(|row| row.extra = Extra::Number("bitop3"));
    t.row("bfrev_b32", unary(u32::reverse_bits));
    t.row("bcnt_u32_b32", binary(|a: u32, b: u32| b.wrapping_add(a.count_ones())));
    let found = |position: u32| if position < 32 { position } else { u32::MAX };
    t.row("ffbh_u32 clz_i32_u32", unary(move |a: u32| found(a.leading_zeros())));
    t.row("ffbl_b32 ctz_i32_b32", unary(move |a: u32| found(a.trailing_zeros())));
    t.row("ffbh_i32 cls_i32", unary(move |a: i32| found((a ^ a >> 31).leading_zeros())));
    let count_below = general(2, |a: u32, b: u32, _: u32, x| {
        let below = ((1u64 << x.lane) - 1) >> x.extra;
        (b.wrapping_add((a & below as u32).count_ones()), None)
    });
    t.row("mbcnt_lo_u32_b32", count_below);
    t.row("mbcnt_hi_u32_b32", count_below).with(|row| row.extra = Extra::Fixed(32));
    t.row("perm_b32", wide(3, permute_bytes));
    t.row("pack_b32_f16", binary(|a: u32, b: u32| a | b << 16)).typed(U32, &[U16; 2]);
}

fn truth_table(table: u32, [a, b, c]: [u32; 3]) -> u32 {
    let pick = |value: u32, set: u32| if set != 0 { value } else { !value };
    let term =
        |row: u32| pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1) & (table >> row & 1).wrapping_neg();
    (0..8).fold(0, |result, row| result | term(row))
}

#[inline(always)]
fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let byte = |selector: u32| {
        let chosen = if selector & 4 != 0 { high } else { low } >> (selector % 4 * 8) & 0xff;
        let sign = if selector & 2 != 0 { high } else { low } >> (selector % 2 * 16 + 15) & 1;
        let constant = if selector == 12 { 0 } else { 0xff };
        if selector < 8 {
            chosen
        } else if selector < 12 {
            sign * 0xff
        } else {
            constant
        }
    };
    (0..4).fold(0, |result, at| result | byte(selectors >> (at * 8) & 0xff) << (at * 8))
}

fn shifts(t: &mut Table) {
    t.row("lshlrev_b32", wide(2, |a: u32, b: u32, _: u32| b << (a & 31)));
    t.row("lshrrev_b32", wide(2, |a: u32, b: u32, _: u32| b >> (a & 31)));
    t.row("ashrrev_i32", wide(2, |a: u32, b: i32, _: u32| b >> (a & 31)));
    t.row("lshlrev_b16", binary(|a: u32, b: u32| b << (a & 15)));
    t.row("lshrrev_b16 ashrrev_i16", binary(|a: u32, b: i32| b >> (a & 15)));
    t.row("lshlrev_b64", binary(|a: u32, b: u64| b << (a & 63))).typed(U64, &[U32, U64]);
    t.row("lshrrev_b64", binary(|a: u32, b: u64| b >> (a & 63))).typed(U64, &[U32, U64]);
    t.row("ashrrev_i64", binary(|a: u32, b: i64| b >> (a & 63))).typed(I64, &[U32, I64]);
    t.row("lshl_or_b32", wide(3, |a: u32, b: u32, c: u32| a << (b & 31) | c));
    t.row("lshl_add_u32", wide(3, |a: u32, b: u32, c: u32| c.wrapping_add(a << (b & 31))));
    t.row("add_lshl_u32", wide(3, |a: u32, b: u32, c: u32| a.wrapping_add(b) << (c & 31)));
    t.row("lshl_add_u64", wide(3, |a: u64, b: u32, c: u64| c.wrapping_add(a << (b & 7))))
        .typed(U64, &[U64, U32, U64]);
    t.row("alignbit_b32", ternary(|a: u32, b: u32, c: u32| (join(b, a) >> (c & 31)) as u32));
    t.row("alignbyte_b32", ternary(|a: u32, b: u32, c: u32| (join(b, a) >> (c % 4 * 8)) as u32));
    t.row("bfm_b32", binary(|a: u32, b: u32| ((1u32 << (a & 31)) - 1) << (b & 31)));
    t.row("bfe_u32", wide(3, |a: u32, b: u32, c: u32| a >> (b & 31) & ((1 << (c & 31)) - 1)));
    let signed_field = |a: i32, b: u32, c: u32| match c & 31 {
        0 => 0,
        width => a >> (b & 31) << (32 - width) >> (32 - width),
    };
    t.row("bfe_i32", ternary(signed_field));
    for (name, low, high) in [("ashr_pk_i8_i32", -128, 127), ("ashr_pk_u8_i32", 0, 255)] {
        let byte = move |value: i32, by: u32| (value >> (by & 31)).clamp(low, high) & 0xff;
        t.row(name, ternary(move |a: i32, b: i32, c: u32| byte(a, c) | byte(b, c) << 8))
            .typed(U16, &[U32; 3]);
    }
}

fn arithmetic(t: &mut Table) {
    t.row("add{,_nc}_{u32,i32,u16,i16}", binary(u32::wrapping_add));
    t.row("sub{,_nc}_{u32,i32,u16,i16}", binary(u32::wrapping_sub));
    t.row("subrev{,_nc}_{u32,u16}", binary(|a: u32, b: u32| b.wrapping_sub(a)));
    t.row("add3_u32", ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)));
    t.row("xad_u32", ternary(|a: u32, b: u32, c: u32| c.wrapping_add(a ^ b)));
    t.row("add{,_nc}_u32+clamp", binary(u32::saturating_add));
    t.row("sub{,_nc}_{u32,u16}+clamp", binary(u32::saturating_sub));
    t.row("subrev{,_nc}_{u32,u16}+clamp", binary(|a: u32, b: u32| b.saturating_sub(a)));
    t.row("add{,_nc}_i32+clamp", binary(i32::saturating_add));
    t.row("sub{,_nc}_i32+clamp", binary(i32::saturating_sub));
    t.row("add{,_nc}_u16+clamp", binary(|a: u32, b: u32| (a + b).min(0xffff)));
    t.row("add{,_nc}_i16+clamp", binary(|a: i32, b: i32| (a + b).clamp(-0x8000, 0x7fff)));
    t.row("sub{,_nc}_i16+clamp", binary(|a: i32, b: i32| (a - b).clamp(-0x8000, 0x7fff)));
    t.row("sad_u32", ternary(|a: u32, b: u32, c: u32| c.wrapping_add(a.abs_diff(b))));
    for (name, bits) in [("sad_u8", 8), ("sad_u16", 16)] {
        let distance = move |a, b, at| (field(a, at, bits, false) - field(b, at, bits, false)).abs();
        let sum = move |a: u32, b: u32, c: u32| {
            (0..32 / bits).fold(c, |sum, at| sum.wrapping_add(distance(a, b, at) as u32))
        };
        t.row(name, ternary(sum)).typed(U32, &[U32; 3]);
    }
}

fn carries(t: &mut Table) {
    // The two bits of `extra` say whether to subtract, and whether the sources are swapped.
    let with_carry = |chained: bool| {
        general(2, move |a: u32, b: u32, _: u32, x| {
            let (a, b) = if x.extra & 2 != 0 { (b, a) } else { (a, b) };
            let (a, b) = (u64::from(a), u64::from(b) + u64::from(chained & x.flag));
            let total = if x.extra & 1 != 0 { a.wrapping_sub(b) } else { a + b };
            (total as u32, Some(total >> 32 != 0))
        })
    };
    for (first, chained, extra) in [("add", "addc", 0), ("sub", "subb", 1), ("subrev", "subbrev", 3)] {
        t.row(&format!("{first}_co_u32"), with_carry(false));
        t.with(|row| (row.writes_flag, row.extra) = (true, Extra::Fixed(extra)));
        t.row(&format!("{chained}_co_u32 {first}_co_ci_u32"), with_carry(true));
        t.with(|row| (row.reads_flag, row.writes_flag, row.extra) = (true, true, Extra::Fixed(extra)));
    }
    let unsigned = general(3, |a: u32, b: u32, c: u64, _| {
        let (sum, carry) = c.overflowing_add(u64::from(a) * u64::from(b));
        (sum, Some(carry))
    });
    t.row("mad{,_co}_u64_u32", unsigned).typed(U64, &[U32, U32, U64]).with(|row| row.writes_flag = true);
    let signed = general(3, |a: i32, b: i32, c: i64, _| {
        let sum = i128::from(c) + i128::from(i64::from(a) * i64::from(b));
        (sum as i64, Some(sum < 0))
    });
    t.row("mad{,_co}_i64_i32", signed).typed(I64, &[U32, U32, I64]).with(|row| row.writes_flag = true);
}

/// Element `at` of the `bits`-wide elements of `word`.
fn field(word: u32, at: u32, bits: u32, signed: bool) -> i64 {
    let top = word << (32 - bits - at * bits);
    if signed { (top as i32 >> (32 - bits)).into() } else { (top >> (32 - bits)).into() }
}

fn products(t: &mut Table) {
    let u24 = |a: u32, b: u32| u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff);
    let i24 = |a: i32, b: i32| i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8);
    t.row("mul_lo_{u32,u16}", wide(2, |a: u32, b: u32, _: u32| a.wrapping_mul(b)));
    t.row("mul_hi_u32", binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32));
    t.row("mul_hi_i32", binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32));
    t.row("mul_u32_u24", binary(move |a, b| u24(a, b) as u32));
    t.row("mul_i32_i24", binary(move |a, b| i24(a, b) as u32));
    t.row("mul_hi_u32_u24", binary(move |a, b| (u24(a, b) >> 32) as u32));
    t.row("mul_hi_i32_i24", binary(move |a, b| (i24(a, b) >> 32) as u32));
    t.row("mad_u32_u24", ternary(move |a, b, c: u32| c.wrapping_add(u24(a, b) as u32)));
    t.row("mad_i32_i24", ternary(move |a, b, c: u32| c.wrapping_add(i24(a, b) as u32)));
    let mad = ternary(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c));
    t.row("mad{,_legacy}_{u16,i16}", mad);
    t.row("mad_u32_u16", mad).typed(U32, &[U16, U16, U32]);
    t.row("mad_i32_i16", mad).typed(U32, &[I16, I16, U32]);

    // The bits of `extra` say which sources are signed.
    let dot = |bits: u32, signed_sum: bool, saturate: bool| {
        general(3, move |a: u32, b: u32, c: u32, x| {
            let product = |at| field(a, at, bits, x.extra & 1 != 0) * field(b, at, bits, x.extra & 2 != 0);
            let sum = field(c, 0, 32, signed_sum) + (0..32 / bits).map(product).sum::<i64>();
            let (low, high) =
                if signed_sum { (i32::MIN.into(), i32::MAX.into()) } else { (0, u32::MAX.into()) };
            (if saturate { sum.clamp(low, high) } else { sum } as u32, None)
        })
    };
    for (count, bits) in [(2, 16), (4, 8), (8, 4)] {
        for (suffix, saturate) in [("", false), ("+clamp", true)] {
            t.row(&format!("dot{count}_u32_u{bits}{suffix}"), dot(bits, false, saturate))
                .typed(U32, &[U32; 3]);
            t.row(&format!("dot{count}_i32_iu{bits}{suffix}"), dot(bits, true, saturate));
            t.with(|row| row.extra = Extra::Signs);
            t.row(&format!("dot{count}_i32_i{bits}{suffix}"), dot(bits, true, saturate))
                .typed(U32, &[U32; 3]);
            t.with(|row| row.extra = Extra::Fixed(3));
        }
        t.row(&format!("dot{count}c_i32_i{bits}"), dot(bits, true, false)).typed(U32, &[U32; 3]);
        t.accumulating().with(|row| row.extra = Extra::Fixed(3));
    }
}

fn extremes(t: &mut Table) {
    fn of<A: super::table::Value + Ord>(t: &mut Table, types: &str) {
        t.row(&format!("min_{types}"), binary(A::min));
        t.row(&format!("max_{types}"), binary(A::max));
        t.row(&format!("min3_{types}"), ternary(|a: A, b: A, c: A| a.min(b).min(c)));
        t.row(&format!("max3_{types}"), ternary(|a: A, b: A, c: A| a.max(b).max(c)));
        t.row(&format!("med3_{types}"), ternary(|a: A, b: A, c: A| a.min(b).max(a.max(b).min(c))));
        t.row(&format!("minmax_{types}"), ternary(|a: A, b: A, c: A| a.min(b).max(c)));
        t.row(&format!("maxmin_{types}"), ternary(|a: A, b: A, c: A| a.max(b).min(c)));
    }
    of::<u32>(t, "{u32,u16}");
    of::<i32>(t, "{i32,i16}");
}
