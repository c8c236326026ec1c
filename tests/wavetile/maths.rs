//! The error bounds that `lower/src/thread/math/mod.rs` and `ir/src/builder/elementary.rs` state, on the device, against `f64`.

use wavetile::{HostTensor, args};

use crate::harness::{self, Function, in_parallel};

const EPSILON: f64 = f32::EPSILON as f64;
const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

/// A function's name, its true value, and the error allowed for an argument and a true value's magnitude.
type Row = (&'static str, fn(f64) -> f64, fn(f64, f64) -> f64);

/// For a function that gives zero in place of a subnormal result.
fn flushed(bound: f64, y: f64) -> f64 {
    if y - bound < SMALLEST_NORMAL { y.max(bound) } else { bound }
}

/// For one that does not: a subnormal number's last place is coarser than any relative bound.
fn gradual(bound: f64) -> f64 {
    bound.max(SMALLEST_NORMAL * EPSILON)
}

fn periodic(x: f64, y: f64) -> f64 {
    if x.abs() < 2f64.powi(30) { (2.0 * EPSILON * y).max(2f64.powi(-40)) } else { f64::INFINITY }
}

fn growing(x: f64, y: f64) -> f64 {
    gradual((10.0 + 2.0 * x.abs().min(100.0)) * EPSILON * y)
}

const ROWS: &[Row] = &[
    ("sqrt", f64::sqrt, |_, _| 0.0),
    ("divide", |x| 3.0 / x, |_, _| 0.0),
    ("floor", f64::floor, |_, _| 0.0),
    ("ceil", f64::ceil, |_, _| 0.0),
    ("trunc", f64::trunc, |_, _| 0.0),
    ("round", f64::round_ties_even, |_, _| 0.0),
    ("rsqrt", |x| x.sqrt().recip(), |_, y| 2.0 * EPSILON * y),
    ("exp2", f64::exp2, |_, y| flushed(2.0 * EPSILON * y, y)),
    ("exp", f64::exp, |x, y| flushed((3.0 + x.abs()) * EPSILON * y, y)),
    ("sigmoid", |x| (1.0 + (-x).exp()).recip(), |x, y| flushed((3.0 + x.abs().min(100.0)) * EPSILON * y, y)),
    ("log2", f64::log2, |_, y| (3.0 * y).max(2.0) * EPSILON),
    ("log", f64::ln, |_, y| (3.0 * y).max(2.0) * EPSILON),
    ("tanh", f64::tanh, |_, y| gradual(3.0 * EPSILON * y)),
    ("erf", libm::erf, |_, y| gradual(3.0 * EPSILON * y)),
    ("one_plus_erf", |x| 1.0 + libm::erf(x), |_, _| 2.0 * EPSILON),
    ("normal_erf", |x| 0.5 + 0.5 * libm::erf(x), |_, _| EPSILON),
    ("sin", f64::sin, periodic),
    ("cos", f64::cos, periodic),
    ("round_away", f64::round, |_, _| 0.0),
    ("atan", f64::atan, |_, y| gradual(4.0 * EPSILON * y)),
    ("asin", f64::asin, |_, y| gradual(4.0 * EPSILON * y)),
    ("acos", f64::acos, |_, y| gradual(4.0 * EPSILON * y)),
    ("log1p", f64::ln_1p, |_, y| gradual(6.0 * EPSILON * y)),
    ("asinh", libm::asinh, |_, y| gradual(6.0 * EPSILON * y)),
    ("acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, |_, y| gradual(6.0 * EPSILON * y)),
    ("atanh", libm::atanh, |_, y| gradual(6.0 * EPSILON * y)),
    ("expm1", f64::exp_m1, growing),
    ("sinh", f64::sinh, growing),
    ("cosh", f64::cosh, growing),
];

/// Every exponent, the range where the functions bend, the neighbours of their roots, and the special values.
fn arguments() -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut all = vec![0.0, 1.0, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
    for n in 0..8000 {
        let root = n as f32 * std::f32::consts::FRAC_PI_2;
        all.extend([
            f32::from_bits(rng.u32(..0x7F80_0000)),
            rng.f32() * 5.0,
            rng.f32() * 130.0,
            root,
            1.0 + n as f32 * 1e-6,
        ]);
    }
    all.iter().flat_map(|&x| [x, -x]).collect()
}

#[test]
fn each_function_keeps_its_stated_bound() {
    let arguments = arguments();
    in_parallel(ROWS, |(name, truth, bound)| {
        let device = harness::device();
        let x =
            device.upload(&HostTensor::from_slice(&[arguments.len() as u64], &arguments).unwrap()).unwrap();
        let function =
            Function::load("tests/scripts/maths.py", "unary", &format!("function={name}")).load_on(&device);
        let y = function.call(args![&x]).unwrap()[0].download().unwrap().to_vec::<f32>().unwrap();
        let wrong = arguments.iter().zip(y).filter_map(|(&x, found)| {
            let expected = truth(x.into());
            let is_rounded = found == expected as f32 || (found.is_nan() && expected.is_nan());
            let allowed = bound(x.into(), expected.abs());
            let is_unspecified = allowed.is_infinite() && expected.is_finite();
            let is_near = expected.is_finite() && (f64::from(found) - expected).abs() <= allowed;
            (!(is_rounded || is_near || is_unspecified))
                .then(|| format!("{name}({x:e}) is {found:e}, not {expected:e}"))
        });
        match &wrong.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            all => Err(format!(
                "{} results are out of bounds, such as {:?}",
                all.len(),
                &all[..all.len().min(4)]
            )),
        }
    });
}

#[test]
fn each_function_of_float64_keeps_its_stated_bound() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut arguments: Vec<f64> = arguments().into_iter().step_by(7).map(f64::from).collect();
    arguments.extend([f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -0.0, f64::MAX, 5e-324, 1.0, -1.0]);
    for n in 0..2000 {
        let root = f64::from(n * 7919) * std::f64::consts::FRAC_PI_2;
        arguments.extend([f64::from_bits(rng.u64(..)), rng.f64() * 7.0, rng.f64() * 2200.0 - 1100.0, root]);
    }
    // A sum has no relative bound.
    let rows: Vec<_> = ROWS.iter().filter(|row| !row.0.ends_with("_erf")).collect();
    in_parallel(&rows, |(name, truth, _)| {
        let device = harness::device();
        let x =
            device.upload(&HostTensor::from_slice(&[arguments.len() as u64], &arguments).unwrap()).unwrap();
        let function =
            Function::load("tests/scripts/maths.py", "unary", &format!("function={name} dtype=float64"));
        let y = function.load_on(&device).call(args![&x]).unwrap()[0]
            .download()
            .unwrap()
            .to_vec::<f64>()
            .unwrap();
        let units = match *name {
            "log1p" | "asinh" | "acosh" | "atanh" => 6.0,
            "erf" => 8.0,
            "expm1" | "sinh" | "cosh" => 10.0,
            _ => 4.0,
        };
        let wrong = arguments.iter().zip(y).filter_map(|(&x, found)| {
            let expected = truth(x);
            let is_unspecified = matches!(*name, "sin" | "cos") && x.is_finite() && x.abs() >= 2f64.powi(30);
            let allowed = units * f64::EPSILON * expected.abs().max(f64::MIN_POSITIVE);
            let is_near = expected.is_finite() && (found - expected).abs() <= allowed;
            let is_right =
                found == expected || found.is_nan() && expected.is_nan() || is_near || is_unspecified;
            (!is_right).then(|| format!("{name}({x:e}) is {found:e}, not {expected:e}"))
        });
        match &wrong.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            all => Err(format!(
                "{} results are out of bounds, such as {:?}",
                all.len(),
                &all[..all.len().min(4)]
            )),
        }
    });
}
