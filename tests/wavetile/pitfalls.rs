//! Faults that other tile compilers have shipped. Each test has its right values written out, and holds both
//! the interpreter and the device to them. The kernels are in `tests/scripts/pitfalls.py`.

use wavetile::{DType, ErrorKind, HostTensor, args};
use wavetile_ir::bind::Number;
use wavetile_ir::interpret::{Argument, Array};

use crate::harness::{self, Function};

fn function(name: &str, defines: &str) -> Function {
    Function::load("tests/scripts/pitfalls.py", name, defines)
}

/// A tensor whose element at `[i, j]`, or at `[j]` with `i` zero, is `value(i, j)`.
fn tensor(dtype: DType, shape: &[u64], value: impl Fn(f64, f64) -> f64) -> Argument {
    let columns = shape[shape.len() - 1];
    Argument::Tensor(Array::from_values(
        dtype,
        shape,
        (0..).map(|n| value((n / columns) as f64, (n % columns) as f64)),
    ))
}

fn ints(shape: &[u64], value: impl Fn(f64, f64) -> f64) -> Argument {
    tensor(DType::I32, shape, value)
}

fn listed(dtype: DType, shape: &[u64], values: &[f64]) -> Argument {
    Argument::Tensor(Array::from_values(dtype, shape, values.iter().copied()))
}

fn int(value: i128) -> Argument {
    Argument::Scalar(Number::Int(value))
}

/// Checks all of a function's outputs, laid end to end.
#[track_caller]
fn expect(
    name: &str,
    defines: &str,
    arguments: &[(&str, Argument)],
    expected: impl IntoIterator<Item = i32>,
) {
    let expected: Vec<f64> = expected.into_iter().map(f64::from).collect();
    for (runner, outputs) in function(name, defines).run_on_both(arguments) {
        let is_inexact = harness::has_inexact_wmma() && ["gemm_tail", "masked_cache"].contains(&name);
        let found = outputs
            .iter()
            .flat_map(Array::values)
            .map(|value| if is_inexact { value.round() } else { value });
        assert_eq!(found.collect::<Vec<_>>(), expected, "{name} {defines} on {runner}");
    }
}

#[test]
fn addresses_are_right_past_two_gibibytes() {
    let device = harness::device();
    for defines in ["static=True", "static=False"] {
        let y = device.empty(DType::I8, &[35000, 65536]).unwrap();
        function("huge_output", defines).load_on(&device).call(args![&y]).unwrap();
        for (i, j, expected) in [(32767, 65535, 1), (32768, 0, 44), (34999, 65535, 11)] {
            let element = y.view(i * 65536 + j, &[1], &[1]).unwrap();
            assert_eq!(element.download().unwrap().to_vec::<i8>().unwrap(), [expected], "{defines}");
        }
    }
}

#[test]
fn a_bracket_is_not_multiplied_out_past_32_bits() {
    let device = harness::device();
    let x = device.empty(DType::I8, &[10 << 25]).unwrap();
    for k in 0..10 {
        let value = HostTensor::from_slice(&[1], &[k as i8 + 1]).unwrap();
        x.view(k << 25, &[1], &[1]).unwrap().copy_from(&value).unwrap();
    }
    let y = function("wide_strides", "").load_on(&device).call(args![&x]).unwrap();
    assert_eq!(y[0].download().unwrap().to_vec::<i8>().unwrap(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
}

/// The emulator's sanitizer finds a race in one run, but a GPU may need many to show it.
#[test]
fn barriers_cover_conditional_writes_and_reused_memory() {
    let few: Vec<i32> = (0..256).map(|i: i32| (15 - i % 16).pow(2)).collect();
    let reused: Vec<i32> = (0..256).map(|i| 262 - i).collect();
    expect("few_writers", "", &[], few.clone());
    expect("reused_memory", "", &[("x", ints(&[256], |_, i| i))], reused.clone());
    let device = harness::device();
    let x = device.upload(&HostTensor::from_slice(&[256], &Vec::from_iter(0..256)).unwrap()).unwrap();
    for (name, args, expected) in [("few_writers", args![], few), ("reused_memory", args![&x], reused)] {
        let loaded = function(name, "").load_on(&device);
        for _ in 0..100 {
            assert_eq!(
                loaded.call(args.clone()).unwrap()[0].download().unwrap().to_vec::<i32>().unwrap(),
                expected
            );
        }
    }
}

fn rows() -> (&'static str, Argument) {
    ("a", ints(&[6, 64], |k, i| 100.0 * (k + 1.0) + i))
}

#[test]
fn a_pipeline_may_have_fewer_trips_than_stages() {
    for stages in 0..=4 {
        for (n, first) in [(0, 5), (1, 105), (2, 305), (3, 605), (5, 1505)] {
            for defines in [format!("stages={stages}"), format!("stages={stages} trips={n}")] {
                expect(
                    "short_pipeline",
                    &defines,
                    &[rows(), ("n", int(n.into()))],
                    (0..64).map(|i| first + n * i),
                );
            }
        }
    }
}

#[test]
fn a_pipeline_keeps_conditions_and_the_order_of_writes() {
    for defines in (0..=4).map(|stages| format!("stages={stages}")) {
        let keep = listed(DType::I32, &[6], &[0.0, 1.0, 1.0, 0.0, 0.0, 1.0]);
        expect("guarded_pipeline", &defines, &[rows(), ("keep", keep)], (0..64).map(|i| 1100 + 3 * i));
        let twice = (0..64).map(|i| 2085 + 6 * i).chain([5; 64]);
        expect("twice_filled_pipeline", &defines, &[rows(), ("b", ints(&[6, 64], |k, _| k))], twice);
        let g = ints(&[6, 64], |k, i| if k == 0.0 { i } else { 0.0 });
        expect("dependent_pipeline", &defines, &[("g", g)], (0..6 * 64).map(|n| n / 64 + n % 64));
    }
}

#[test]
fn odd_sizes_are_covered_exactly() {
    expect(
        "gemm_tail",
        "",
        &[("b", tensor(DType::F16, &[40, 32], |k, j| k + j))],
        (0..1024).map(|n| 780 + 40 * (n % 32)),
    );
    expect("odd_rows", "", &[("x", tensor(DType::F32, &[3, 200], |r, j| r + j))], [19900, 20100, 20300]);
    let gemv =
        [("w", tensor(DType::F32, &[37, 70], |i, k| i + k)), ("x", tensor(DType::F32, &[70], |_, _| 1.0))];
    expect("ragged_gemv", "", &gemv, (0..37).map(|i| 2415 + 70 * i));
}

#[test]
fn masked_elements_have_no_effect() {
    let mut scores = [f64::NEG_INFINITY; 8];
    scores[..2].copy_from_slice(&[-70000.0, -70001.0]);
    let arguments = [
        ("scores", listed(DType::F32, &[2, 4], &scores)),
        ("values", tensor(DType::F32, &[4], |_, j| 10.0 * j + 10.0)),
    ];
    for (runner, outputs) in function("masked_softmax", "").run_on_both(&arguments) {
        let y: Vec<f64> = outputs[0].values().collect();
        assert!((y[0] - 12.68941).abs() < 1e-4 && y[1] == 0.0, "{y:?} on {runner}");
    }
    let v = tensor(DType::F16, &[16, 16], |t, _| if t < 5.0 { t + 1.0 } else { f64::NAN });
    expect("masked_cache", "", &[("v", v), ("length", int(5))], [3; 256]);
}

#[test]
fn a_maximum_ignores_nan_wherever_it_is() {
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let x =
            tensor(
                dtype,
                &[3, 64],
                |row, j| if j == [0.0, 37.0, 63.0][row as usize % 3] { f64::NAN } else { 1.0 },
            );
        for clear in ["True", "False"] {
            expect("max_with_nan", &format!("dtype={dtype} clear={clear}"), &[("x", x.clone())], [1; 3]);
        }
    }
}

#[test]
fn the_type_alone_fixes_what_bits_mean() {
    let convert = |from: DType, to: DType, bits: [u64; 5], expected: [u64; 5]| {
        let x = Argument::Tensor(Array::from_bits(from, &[5], bits));
        let text = |array: &Array| format!("{:?}", array.values().collect::<Vec<_>>());
        for (runner, outputs) in
            function("convert", &format!("source={from} result={to}")).run_on_both(&[("x", x)])
        {
            assert_eq!(
                text(&outputs[0]),
                text(&Array::from_bits(to, &[5], expected)),
                "{from} to {to} on {runner}"
            );
        }
    };
    let floats = |values: [f32; 5]| values.map(|value| value.to_bits().into());
    let (bytes, nan) = ([0x01, 0x38, 0x7E, 0x7F, 0x80], f32::NAN);
    convert(DType::F8E4M3, DType::F32, bytes, floats([1.0 / 512.0, 1.0, 448.0, nan, -0.0]));
    convert(DType::F8E4M3Fnuz, DType::F32, bytes, floats([1.0 / 1024.0, 0.5, 224.0, 240.0, nan]));
    let wide = floats([2.125, 2.125 + 2f32.powi(-20), -1e-6, 200.0, 1000.0]);
    convert(DType::F32, DType::F8E4M3, wide, [0x40, 0x41, 0x80, 0x74, 0x7E]);
    convert(DType::F32, DType::F8E4M3Fnuz, wide, [0x48, 0x49, 0x00, 0x7C, 0x7F]);
    let ties = [0x4000_8000, 0x4001_8000, 0x4000_8001, 0x0040_0000, 0x7F80_0001];
    convert(DType::F32, DType::BF16, ties, [0x4000, 0x4002, 0x4001, 0x0040, 0x7FC0]);

    let device = harness::device();
    let widen = function("convert", "source=float8_e4m3fn result=float32").load_on(&device);
    let refusal = widen.call(args![&device.zeros(DType::F8E4M3Fnuz, &[5]).unwrap()]).unwrap_err();
    assert!(
        refusal.to_string().contains("`x` must hold float8_e4m3fn, but holds float8_e4m3fnuz"),
        "{refusal}"
    );
}

#[test]
fn sums_and_scans_cross_waves() {
    let sums = (1..=128).map(|n| n * (n + 1) / 2);
    expect("sum_and_scan", "", &[("x", ints(&[128], |_, i| i + 1.0))], [8256].into_iter().chain(sums));
}

#[test]
fn scratch_beside_full_shared_memory_fits() {
    let x = tensor(DType::F16, &[128, 128], |i, _| i);
    expect("full_shared_memory", "", &[("x", x)], (0..128 * 128).map(|n| n % 128 + 127 - n / 128 + 512));
}

#[test]
fn code_loads_only_where_its_features_suit() {
    let device = wavetile::emulator("gfx942:sramecc+:xnack-").unwrap();
    let load = |target| device.load(&function("plus_one", "").compile(target).unwrap());
    load("gfx942").unwrap();
    load("gfx942:sramecc+:xnack-").unwrap();
    let refusal = load("gfx942:sramecc+:xnack+").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Target);
    assert!(
        ["gfx942:sramecc+:xnack+", "gfx942:sramecc+:xnack-"]
            .iter()
            .all(|id| refusal.to_string().contains(id)),
        "{refusal}"
    );
}

#[test]
fn division_floors_whatever_is_known_of_its_operands() {
    let by_four = [-3, -2, -1, 2, 3, 0, 3, 1, -2, -2, 0, 3];
    let by_minus_four = [2, 2, 0, -3, -1, 0, -1, -3, 3, 2, 1, -2];
    for (divisor, results) in [(4, by_four), (-4, by_minus_four)] {
        let arguments =
            [("a", listed(DType::I32, &[4], &[-9.0, -8.0, -1.0, 9.0])), ("divisor", int(divisor))];
        expect("floors", &format!("constant={divisor}"), &arguments, results.repeat(6));
    }
}

#[test]
fn an_index_may_wrap_inside_a_vector() {
    expect("wrapping_index", "", &[("x", ints(&[12], |_, k| k))], (0..1024).map(|i| (i + 6) % 12));
}

#[test]
fn a_right_shift_keeps_the_sign_of_signed_types_only() {
    let cases = [
        (DType::I32, 3, [-20i32 as u32, u32::MAX], [-3, -1]),
        (DType::U32, 3, [0xF000_0000, 8], [0x1E00_0000, 1]),
        (DType::I8, 4, [0x9C, 0x7F], [-7, 7]),
        (DType::U8, 4, [0x9C, 0x7F], [9, 7]),
    ];
    for (dtype, count, bits, expected) in cases {
        let x = Argument::Tensor(Array::from_bits(dtype, &[2], bits.map(u64::from)));
        expect("shift_right", &format!("dtype={dtype} count={count}"), &[("x", x)], expected);
    }
}

#[test]
fn a_view_is_honoured_or_refused_by_name() {
    let device = harness::device();
    let counting = |dtype| {
        device
            .upload(&HostTensor::from_slice(&[300], &Vec::from_iter(0..300)).unwrap().cast(dtype).unwrap())
            .unwrap()
    };
    let copied = |defines: &str, x: &wavetile::Tensor| {
        let y = function("through_shared", defines)
            .load_on(&device)
            .call(args![x])
            .map_err(|error| error.to_string())?;
        Ok::<_, String>(
            y[0].download().unwrap().to_f64().into_iter().map(|value| value as i32).collect::<Vec<_>>(),
        )
    };
    let pitched = counting(DType::I32).view(0, &[5, 24], &[40, 1]).unwrap();
    let expected = (0..120).map(|n| n / 24 * 40 + n % 24).collect();
    assert_eq!(copied("rows=5 columns=24 dtype=int32 pitch=40", &pitched), Ok(expected));
    assert!(copied("rows=5 columns=24 dtype=int32", &pitched).unwrap_err().contains("argument `x`"));
    for start in [0, 3] {
        match copied(
            "rows=1 columns=256 dtype=float16",
            &counting(DType::F16).view(start, &[1, 256], &[256, 1]).unwrap(),
        ) {
            Ok(y) => assert_eq!(y, Vec::from_iter(start as i32..start as i32 + 256)),
            Err(refusal) => {
                assert!(start != 0 && refusal.contains("align") && refusal.contains("`x`"), "{refusal}")
            }
        }
    }
}

#[test]
fn an_empty_tensor_launches_nothing() {
    for n in [0, 1] {
        expect("plus_one", "", &[("x", ints(&[n, 64], |_, _| 4.0))], vec![5; n as usize * 64]);
    }
}

#[test]
fn a_value_that_many_threads_hold_counts_once() {
    let zeros = |shape| ints(shape, |_, _| 0.0);
    expect(
        "replicated_sums",
        "",
        &[("x", ints(&[4, 24], |r, j| r + j)), ("y", zeros(&[4]))],
        [828, 900, 972, 1044],
    );
    expect("scan_of_slice", "", &[], (0..320).map(|n| if n >= 160 && n % 40 < 20 { n % 40 + 1 } else { 1 }));
    let claimed = [3].into_iter().chain((0..512).map(|n| if n / 128 == 2 { 9 } else { 0 }));
    expect("claim_slot", "", &[("counter", ints(&[1], |_, _| 2.0)), ("y", zeros(&[4, 128]))], claimed);
}
