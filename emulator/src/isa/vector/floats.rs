//! The rows of floating-point arithmetic.
//!
//! The hardware's reciprocals, roots, logarithms and the like are within an ulp or so of the truth; these
//! are rounded correctly, or nearly so.

use std::f64::consts::TAU;

use super::table::{Table, binary, general, ternary, test, unary, wide};
use crate::isa::formats::{Minifloat, from_bfloat, from_half, round_to_odd};
use crate::isa::syntax::Type::{Bf16, Bf16x2, F16, F16x2, F32, F64, I16, U16, U32};

const COMPARISONS: [&str; 16] =
    ["f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru,t"];

/// The rows that singles and doubles share. `$scale` is the power of two by which division rescales its
/// operands, and `$gap` the difference of exponents at which it must.
macro_rules! shared_rows {
    ($name:ident, $f:ident, $types:literal, scale: $scale:literal, gap: $gap:literal, tiny: $tiny:literal) => {
        fn $name(t: &mut Table) {
            const BIAS: i32 = $f::MAX_EXP - 1;
            fn named(stems: &str) -> String {
                format!("{{{stems}}}_{{{}}}", $types)
            }
            fn exponent(a: $f) -> i32 {
                (a.abs().to_bits() >> ($f::MANTISSA_DIGITS - 1)) as i32
            }
            // A NaN loses, and -0 is below +0.
            #[inline(always)]
            fn min(a: $f, b: $f) -> $f {
                if a == b {
                    $f::from_bits(a.to_bits() | b.to_bits())
                } else if a < b || b.is_nan() {
                    a
                } else {
                    b
                }
            }
            #[inline(always)]
            fn max(a: $f, b: $f) -> $f {
                if a == b {
                    $f::from_bits(a.to_bits() & b.to_bits())
                } else if a > b || b.is_nan() {
                    a
                } else {
                    b
                }
            }
            let minimum = |a: $f, b: $f| if a.is_nan() || b.is_nan() { $f::NAN } else { min(a, b) };
            let maximum = |a: $f, b: $f| if a.is_nan() || b.is_nan() { $f::NAN } else { max(a, b) };

            t.comparisons::<$f>($types, &COMPARISONS);
            t.row(&named("add"), binary(|a: $f, b: $f| a + b)).flops(1);
            t.row(&named("sub"), binary(|a: $f, b: $f| a - b)).flops(1);
            t.row(&named("subrev"), binary(|a: $f, b: $f| b - a)).flops(1);
            t.row(&named("mul"), binary(|a: $f, b: $f| a * b)).flops(1);
            let fma = wide(3, $f::mul_add);
            t.row(&named("fma,fmaak,fmamk"), fma).flops(2);
            t.row(&named("fmac"), fma).flops(2).accumulating();
            t.row(&named("min,min_num"), binary(min));
            t.row(&named("max,max_num"), binary(max));
            t.row(&named("minimum"), binary(minimum));
            t.row(&named("maximum"), binary(maximum));
            t.row(&named("trunc"), wide(1, |a: $f, _: u32, _: u32| a.trunc()));
            t.row(&named("floor"), wide(1, |a: $f, _: u32, _: u32| a.floor()));
            t.row(&named("ceil"), wide(1, |a: $f, _: u32, _: u32| a.ceil()));
            t.row(&named("rndne"), wide(1, |a: $f, _: u32, _: u32| a.round_ties_even()));
            t.row(&named("fract"), unary(move |a: $f| minimum(a - a.floor(), (1.0 as $f).next_down())));
            t.row(&named("rcp,rcp_iflag"), unary($f::recip)).transcendental();
            t.row(&named("sqrt"), unary($f::sqrt)).transcendental();
            t.row(&named("rsq"), unary(|a: $f| f64::from(a).sqrt().recip() as $f)).transcendental();
            t.row(&named("ldexp"), binary(|a: $f, b: i32| libm::ldexp(a.into(), b) as $f));
            t.with(|row| row.sources[1] = if row.result == Some(F16) { I16 } else { U32 });
            t.row(&named("frexp_mant"), unary(|a: $f| libm::frexp(a.into()).0 as $f));
            t.row(&named("frexp_exp_i32,frexp_exp_i16"), unary(|a: $f| libm::frexp(a.into()).1));
            t.with(|row| row.result = Some(if row.result == Some(F16) { I16 } else { U32 }));
            if size_of::<$f>() == 4 {
                t.row(&named("min3,min3_num"), ternary(|a, b, c| min(min(a, b), c)));
                t.row(&named("max3,max3_num"), ternary(|a, b, c| max(max(a, b), c)));
                t.row(&named("minmax,minmax_num"), ternary(|a, b, c| max(min(a, b), c)));
                t.row(&named("maxmin,maxmin_num"), ternary(|a, b, c| min(max(a, b), c)));
                t.row(&named("minimum3"), ternary(move |a, b, c| minimum(minimum(a, b), c)));
                t.row(&named("maximum3"), ternary(move |a, b, c| maximum(maximum(a, b), c)));
                t.row(&named("minimummaximum"), ternary(move |a, b, c| maximum(minimum(a, b), c)));
                t.row(&named("maximumminimum"), ternary(move |a, b, c| minimum(maximum(a, b), c)));
                let median = |a: $f, b: $f, c: $f| match a.is_nan() || b.is_nan() || c.is_nan() {
                    true => min(min(a, b), c),
                    false => max(min(a, b), min(max(a, b), c)),
                };
                t.row(&named("med3,med3_num"), ternary(median));
            }

            // Division is Newton's iteration. `div_scale` moves its operands away from the ends of the range,
            // and sets the flag if that changes the quotient, which `div_fmas` then puts right.
            let up = (2.0 as $f).powi($scale);
            let scale = general(3, move |a: $f, denominator: $f, numerator: $f, _| {
                let only = |operand: $f, factor: $f| if a == operand { a * factor } else { a };
                let underflows = |top: $f| (top / denominator).abs() < $f::MIN_POSITIVE;
                let (value, flag) = match (underflows(1.0), underflows(numerator)) {
                    _ if numerator == 0.0 || denominator == 0.0 => ($f::NAN, false),
                    _ if exponent(numerator) - exponent(denominator) >= $gap => (only(denominator, up), true),
                    _ if denominator.is_subnormal() => (a * up, false),
                    (true, true) => (only(denominator, up.recip()), true),
                    (true, false) => (a / up, false),
                    (false, true) => (only(numerator, up), true),
                    _ if exponent(numerator) <= $tiny => (a * up, false),
                    _ => (a, false),
                };
                (value, Some(flag))
            });
            t.row(&named("div_scale"), scale).with(|row| row.writes_flag = true);
            let rescale = general(3, move |a: $f, b: $f, c: $f, x| {
                let sum = a.mul_add(b, c);
                if !x.flag || exponent(c) > BIAS {
                    return (if x.flag { sum * up } else { sum }, None);
                }
                // The hardware rounds once. Where scaling down meets a tie, what `sum` lost breaks it.
                let tie = (sum / up * up - sum).abs() * 2.0 == $f::from_bits(1) * up;
                let lost = if tie { a.mul_add(b, c - sum) } else { 0.0 };
                (
                    if lost > 0.0 {
                        sum.next_up()
                    } else if lost < 0.0 {
                        sum.next_down()
                    } else {
                        sum
                    } / up,
                    None,
                )
            });
            t.row(&named("div_fmas"), rescale).with(|row| row.reads_flag = true);
            let fix_up = |quotient: $f, denominator: $f, numerator: $f| {
                let special = |a: $f| a == 0.0 || !a.is_finite();
                let sign = denominator.signum() * numerator.signum();
                if special(numerator) || special(denominator) {
                    numerator / denominator
                } else if exponent(numerator) - exponent(denominator) < 1 - BIAS - $f::MANTISSA_DIGITS as i32
                {
                    sign * 0.0
                } else {
                    sign * if quotient.is_nan() { $f::INFINITY } else { quotient.abs() }
                }
            };
            t.row(&named("div_fixup,div_fixup_legacy"), ternary(fix_up));
        }
    };
}
shared_rows!(singles, f32, "f32,f16", scale: 64, gap: 96, tiny: 23);
shared_rows!(doubles, f64, "f64", scale: 128, gap: 768, tiny: 53);

pub(super) fn add_rows(t: &mut Table) {
    singles(t);
    doubles(t);

    // These halves would round twice if they went through the rows of singles.
    let fma = ternary(|a: f32, b: f32, c: f32| round_to_odd(f64::from(a) * f64::from(b) + f64::from(c)));
    t.row("{fma,fma_legacy,fmaak,fmamk}_f16", fma).flops(2);
    t.row("fmac_f16", fma).flops(2).accumulating();
    t.row(
        "fract_f16",
        unary(|a: f32| if a.is_finite() { (a - a.floor()).min(from_half(0x3bff)) } else { f32::NAN }),
    );

    // gfx90a's unfused forms round the product, and flush denormals whatever the mode says.
    let flush = |a: f32| if a.is_subnormal() { 0f32.copysign(a) } else { a };
    let unfused = ternary(move |a: f32, b: f32, c: f32| flush(flush(flush(a) * flush(b)) + flush(c)));
    t.row("{mad,madak,madmk}_f32", unfused).flops(2);
    t.row("mac_f32", unfused).flops(2).accumulating();
    t.row(
        "mul_{legacy,dx9_zero}_f32",
        binary(|a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b }),
    );

    t.row("exp_{f32,f16}", unary(libm::exp2f)).transcendental();
    t.row("log_{f32,f16}", unary(libm::log2f)).transcendental();
    t.row("sin_{f32,f16}", unary(|turns: f32| libm::sin(f64::from(turns).fract() * TAU) as f32))
        .transcendental();
    t.row("cos_{f32,f16}", unary(|turns: f32| libm::cos(f64::from(turns).fract() * TAU) as f32))
        .transcendental();

    t.row("trig_preop_f64", binary(part_of_two_over_pi)).typed(F64, &[F64, U32]);

    let is_comparison = |row: &mut super::table::Row| (row.result, row.writes_flag) = (None, true);
    t.row("cmp_class_f16", test(|a: u32, set: u32, _| in_class(a.into(), 5, 10, set)));
    t.typed(U32, &[U16, U32]).with(is_comparison);
    t.row("cmp_class_f32", test(|a: u32, set: u32, _| in_class(a.into(), 8, 23, set)));
    t.typed(U32, &[U32, U32]).with(is_comparison);
    t.row("cmp_class_f64", test(|a: u64, set: u32, _| in_class(a, 11, 52, set)));
    t.typed(U32, &[F64, U32]).with(is_comparison);

    for (name, pair, single, widen) in
        [("f16", F16x2, F16, from_half as fn(u32) -> f32), ("bf16", Bf16x2, Bf16, from_bfloat)]
    {
        let product = move |a: u32, b: u32| f64::from(widen(a)) * f64::from(widen(b));
        let sum = move |a: u32, b: u32, c: f32| product(a, b) + product(a >> 16, b >> 16) + f64::from(c);
        let dot = ternary(move |a, b, c| sum(a, b, c) as f32);
        t.row(&format!("dot2_f32_{name}"), dot).flops(4).typed(F32, &[pair, pair, F32]);
        t.row(&format!("dot2{{c,acc}}_f32_{name}"), dot)
            .flops(4)
            .typed(F32, &[pair, pair, F32])
            .accumulating();
        t.row(&format!("dot2_{name}_{name}"), ternary(move |a, b, c| round_to_odd(sum(a, b, c))));
        t.typed(single, &[pair, pair, single]);
    }
    let formats = [("fp8", Minifloat::E4M3), ("bf8", Minifloat::E5M2)];
    for ((left, of_a), (right, of_b)) in formats.into_iter().flat_map(|a| formats.map(|b| (a, b))) {
        let dot = ternary(move |a: u32, b: u32, c: f32| {
            [0, 8, 16, 24].into_iter().fold(c, |sum, at| sum + of_a.decode(a >> at) * of_b.decode(b >> at))
        });
        t.row(&format!("dot4_f32_{left}_{right}"), dot).flops(8).typed(F32, &[U32, U32, F32]);
    }
}

/// The `segment`th 53 bits of 2/π that matter to the sine of `a`, times 2¹²⁸ if `a` is huge.
fn part_of_two_over_pi(a: u64, segment: u32) -> f64 {
    /// The 1,201 bits that the hardware has.
    const BITS: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b0000,
    ];
    let exponent = (a >> 52 & 0x7ff) as usize;
    let first = segment as usize % 32 * 53 + exponent.saturating_sub(1077);
    let word = |index: usize| u128::from(BITS.get(first / 64 + index).copied().unwrap_or(0));
    let bits = (word(0) << 64 | word(1)) << (first % 64) >> (128 - 53);
    libm::ldexp(bits as f64, if exponent >= 1968 { 128 } else { 0 } - 53 - first as i32)
}

/// Whether a number is in one of the classes of `set`: signalling NaN, quiet NaN, then -∞ up to +∞.
fn in_class(bits: u64, exponent_bits: u32, mantissa_bits: u32, set: u32) -> bool {
    let mantissa = bits % (1 << mantissa_bits);
    let top = (1 << exponent_bits) - 1;
    let rank = match (bits >> mantissa_bits & top, mantissa) {
        (0, 0) => 0,
        (0, _) => 1,
        (exponent, _) if exponent != top => 2,
        (_, 0) => 3,
        _ => return set >> (mantissa >> (mantissa_bits - 1)) & 1 != 0,
    };
    let negative = bits >> (exponent_bits + mantissa_bits) & 1 != 0;
    set >> if negative { 5 - rank } else { 6 + rank } & 1 != 0
}
