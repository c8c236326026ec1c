//! The rows of conversions. Rust's casts saturate and turn NaN into zero, as the hardware does.

use super::table::{Context, Extra, Table, binary, general, ternary, unary};
use crate::isa::formats::{
    Minifloat, Rounding, from_bfloat, from_half, next_random, power_of_scale as power, to_bfloat, to_half,
};
use crate::isa::syntax::Type::{Bf16, Bf16x2, F16, F16x2, F32, F64, I16, U16, U32, U64};
use crate::wave::{Mode, join};

pub(super) fn add_rows(t: &mut Table) {
    let same = unary(|a: u32| a);
    t.row("cvt_f16_f32", same).typed(F16, &[F32]);
    t.row("cvt_f32_f16", same).typed(F32, &[F16]);
    t.row("cvt_f32_bf16", same).typed(F32, &[Bf16]);
    t.row("cvt_hi_f32_f16", unary(|a: u32| from_half(a >> 16))).typed(F32, &[U32]);
    t.row("cvt_i32_i16", same).typed(U32, &[I16]);
    t.row("cvt_u32_u16", same).typed(U32, &[U16]);
    t.row("cvt_f32_f64", unary(|a: f64| a as f32)).typed(F32, &[F64]);
    t.row("cvt_f64_f32", unary(|a: f32| f64::from(a))).typed(F64, &[F32]);

    let from_signed = unary(|a: i32| a as f32);
    t.row("cvt_f32_i32", from_signed).typed(F32, &[U32]);
    t.row("cvt_f16_i16", from_signed).typed(F16, &[I16]);
    t.row("cvt_f16_u16", from_signed).typed(F16, &[U16]);
    t.row("cvt_f32_u32", unary(|a: u32| a as f32)).typed(F32, &[U32]);
    t.row("cvt_f64_i32", unary(|a: i32| f64::from(a))).typed(F64, &[U32]);
    t.row("cvt_f64_u32", unary(|a: u32| f64::from(a))).typed(F64, &[U32]);
    for byte in 0..4 {
        let widen = unary(move |a: u32| f32::from((a >> (8 * byte)) as u8));
        t.row(&format!("cvt_f32_ubyte{byte}"), widen).typed(F32, &[U32]);
    }
    t.row("cvt_off_f32_i4", unary(|a: i32| (a << 28 >> 28) as f32 / 16.0)).typed(F32, &[U32]);

    t.row("cvt_i32_f32", unary(|a: f32| a as i32)).typed(U32, &[F32]);
    t.row("cvt_u32_f32", unary(|a: f32| a as u32)).typed(U32, &[F32]);
    t.row("cvt_i32_f64", unary(|a: f64| a as i32)).typed(U32, &[F64]);
    t.row("cvt_u32_f64", unary(|a: f64| a as u32)).typed(U32, &[F64]);
    t.row("cvt_i16_f16", unary(|a: f32| i32::from(a as i16))).typed(I16, &[F16]);
    t.row("cvt_u16_f16", unary(|a: f32| u32::from(a as u16))).typed(U16, &[F16]);
    t.row("cvt_{flr,floor}_i32_f32", unary(|a: f32| a.floor() as i32)).typed(U32, &[F32]);
    t.row("cvt_{rpi,nearest}_i32_f32", unary(|a: f32| (f64::from(a) + 0.5).floor() as i32))
        .typed(U32, &[F32]);

    pairs(t);
    for name in ["fp8", "bf8", "fp4"] {
        minifloats(t, name);
    }
    stochastic(t);
}

fn pairs(t: &mut Table) {
    let toward_zero = |a: f32| to_half(a) - u32::from(from_half(to_half(a)).abs() > a.abs());
    type Narrow = fn(f32) -> u32;
    let narrowings: [(&str, Narrow); 5] = [
        ("cvt_pk_f16_f32", to_half),
        ("cvt_pk_bf16_f32", to_bfloat),
        ("cvt_{pkrtz,pk_rtz}_f16_f32", toward_zero),
        ("cvt_pk_i16_f32", |a| (a as i16 as u16).into()),
        ("cvt_pk_u16_f32", |a| (a as u16).into()),
    ];
    for (names, narrow) in narrowings {
        t.row(names, binary(move |a: f32, b: f32| narrow(a) | narrow(b) << 16)).typed(U32, &[F32, F32]);
    }
    t.row("cvt_pk_u16_u32", binary(|a: u32, b: u32| a.min(0xffff) | b.min(0xffff) << 16));
    let short = |a: i32| a.clamp(-0x8000, 0x7fff) & 0xffff;
    t.row("cvt_pk_i16_i32", binary(move |a: i32, b: i32| short(a) | short(b) << 16));
    let byte = |a: i32| (a as i16).clamp(0, 255) as u32;
    t.row("sat_pk_u8_i16", unary(move |a: i32| byte(a) | byte(a >> 16) << 8)).typed(U16, &[U32]);
    let insert = |a: f32, at: u32, old: u32| {
        old & !(0xff << (at % 4 * 8)) | u32::from(a.round_ties_even() as u8) << (at % 4 * 8)
    };
    t.row("cvt_pk_u8_f32", ternary(insert)).typed(U32, &[F32, U32, U32]);
}

/// The conversions to and from one small format.
fn minifloats(t: &mut Table, name: &'static str) {
    let formats = [false, true].map(|fnuz| Minifloat::named(name, fnuz).expect("the name is a format's"));
    let bits = formats[0].bits();
    let widen = move |code: u32, scale: f64, x: Context| {
        (f64::from(formats[x.extra as usize].decode(code)) * scale) as f32
    };
    let widen_two =
        move |codes: u32, scale: f64, x: Context| [codes, codes >> bits].map(|code| widen(code, scale, x));
    let narrow_two = move |values: [f32; 2], scale: f64, x: Context| {
        let narrow = |a: f32| {
            formats[x.extra as usize].round(
                f64::from(a) / scale,
                Rounding::Nearest,
                x.mode.has(Mode::SATURATE),
            )
        };
        (narrow(values[0]) | narrow(values[1]) << bits, None)
    };
    let singles = |[low, high]: [f32; 2]| (join(low.to_bits(), high.to_bits()), None);
    let by_generation = |row: &mut super::table::Row| row.extra = Extra::Fnuz;

    t.row(&format!("cvt_f32_{name}"), general(1, move |a, _: u32, _: u32, x| (widen(a, 1.0, x), None)));
    t.typed(F32, &[U32]).with(by_generation);
    t.row(
        &format!("cvt_pk_f32_{name}"),
        general(1, move |a, _: u32, _: u32, x| singles(widen_two(a, 1.0, x))),
    );
    t.typed(U64, &[U16]).with(by_generation);
    t.row(&format!("cvt_pk_{name}_f32"), general(2, move |a, b, _: u32, x| narrow_two([a, b], 1.0, x)));
    t.typed(U16, &[F32, F32]).with(by_generation);

    let (two, two_in_a_byte) = if bits == 4 { (U32, true) } else { (U16, false) };
    let one = general(2, move |a, scale, _: u32, x| (widen(a, power(scale), x), None));
    t.row(&format!("cvt_scalef32_f32_{name}"), one)
        .typed(F32, &[U32, U32])
        .with(|row| row.byte_source = true);
    t.row(&format!("cvt_scalef32_f16_{name}"), one)
        .typed(F16, &[U32, U32])
        .with(|row| row.byte_source = true);
    let pair = general(2, move |a, scale, _: u32, x| singles(widen_two(a, power(scale), x)));
    t.row(&format!("cvt_scalef32_pk_f32_{name}"), pair).typed(U64, &[two, U32]);
    t.with(|row| row.byte_source = two_in_a_byte);
    let pair = general(3, move |a, b, scale, x| narrow_two([a, b], power(scale), x));
    t.row(&format!("cvt_scalef32_pk_{name}_f32"), pair).typed(U16, &[F32, F32, U32]);
    t.with(|row| row.byte_result = two_in_a_byte);
    for (half, packed, from, to) in [
        ("f16", F16x2, from_half as fn(u32) -> f32, to_half as fn(f32) -> u32),
        ("bf16", Bf16x2, from_bfloat, to_bfloat),
    ] {
        let pair = general(2, move |a, scale, _: u32, x| {
            let [low, high] = widen_two(a, power(scale), x).map(to);
            (low | high << 16, None)
        });
        t.row(&format!("cvt_scalef32_pk_{half}_{name}"), pair).typed(U32, &[two, U32]);
        t.with(|row| row.byte_source = two_in_a_byte);
        let pair =
            general(2, move |a: u32, scale, _: u32, x| narrow_two([a, a >> 16].map(from), power(scale), x));
        t.row(&format!("cvt_scalef32_pk_{name}_{half}"), pair).typed(U16, &[packed, U32]);
        t.with(|row| row.byte_result = two_in_a_byte);
    }
}

/// The conversions that round by the random bits of their second source.
fn stochastic(t: &mut Table) {
    let round = |format: Minifloat, value: f32, random: u32, scale: f64, x: Context| {
        format.round(f64::from(value) / scale, Rounding::Stochastic(random), x.mode.has(Mode::SATURATE))
    };
    let to_a_byte = |row: &mut super::table::Row| row.byte_result = true;
    t.row("prng_b32", unary(next_random));
    for (name, format) in [("f16", Minifloat::F16), ("bf16", Minifloat::BF16)] {
        let narrow = general(2, move |a, random, _: u32, x| (round(format, a, random, 1.0, x), None));
        t.row(&format!("cvt_sr_{name}_f32"), narrow).typed(U16, &[F32, U32]);
    }
    for name in ["fp8", "bf8"] {
        let formats = [false, true].map(|fnuz| Minifloat::named(name, fnuz).expect("the name is a format's"));
        let narrow = general(2, move |a, random, _: u32, x| {
            (round(formats[x.extra as usize], a, random, 1.0, x), None)
        });
        t.row(&format!("cvt_sr_{name}_f32"), narrow).typed(U16, &[F32, U32]).with(to_a_byte);
        t.with(|row| row.extra = Extra::Fnuz);
        let scaled =
            general(3, move |a, random, scale, x| (round(formats[0], a, random, power(scale), x), None));
        for (from, of) in [("f32", F32), ("f16", F16), ("bf16", Bf16)] {
            t.row(&format!("cvt_scalef32_sr_{name}_{from}"), scaled)
                .typed(U16, &[of, U32, U32])
                .with(to_a_byte);
        }
    }
    type Widen = fn(u64) -> [f32; 2];
    let pairs: [(_, _, Widen); 3] = [
        ("f32", U64, |a| [a, a >> 32].map(|a| f32::from_bits(a as u32))),
        ("f16", F16x2, |a| [a, a >> 16].map(|a| from_half(a as u32))),
        ("bf16", Bf16x2, |a| [a, a >> 16].map(|a| from_bfloat(a as u32))),
    ];
    for (from, of, widen) in pairs {
        let narrow = general(3, move |a, random, scale, x| {
            let ([low, high], scale) = (widen(a), power(scale));
            let high = round(Minifloat::E2M1, high, next_random(random), scale, x);
            (round(Minifloat::E2M1, low, random, scale, x) | high << 4, None)
        });
        t.row(&format!("cvt_scalef32_sr_pk_fp4_{from}"), narrow).typed(U16, &[of, U32, U32]).with(to_a_byte);
    }
}
