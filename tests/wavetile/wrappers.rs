//! `wavetile::kernels`: the library's functions from Rust, on a device and in a built program.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wavetile::builder::{Primitive, Variant};
use wavetile::kernels::{self, Activation, Library};
use wavetile::{Compiler, DType, Device, HostTensor, Tensor, args};

use crate::harness::device;

/// Small whole numbers, on the host and on the device.
fn numbers(device: &Device, shape: &[u64], period: u64) -> (Vec<f32>, Tensor) {
    let values = Vec::from_iter((0..shape.iter().product()).map(|n: u64| (n * n % period) as f32 - 2.0));
    let tensor = device.upload(&HostTensor::from_slice(shape, &values).unwrap()).unwrap();
    (values, tensor)
}

#[track_caller]
fn assert_near(found: &Tensor, expected: impl IntoIterator<Item = f32>) {
    let (found, expected) = (found.download().unwrap().to_vec::<f32>().unwrap(), Vec::from_iter(expected));
    let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * (1.0 + b.abs());
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(is_near),
        "{found:?}\n{expected:?}"
    );
}

/// `x · wᵀ`.
fn product(x: &[f32], w: &[f32], depth: usize) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    x.chunks(depth).flat_map(|a| w.chunks(depth).map(move |b| dot(a, b))).collect()
}

fn softmax(x: &[f32], width: usize) -> Vec<f32> {
    let row = |row: &[f32]| {
        let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
        Vec::from_iter(row.iter().map(|&x| (f64::from(x).exp() / total) as f32))
    };
    x.chunks(width).flat_map(row).collect()
}

#[test]
fn a_gemm_takes_options_and_optional_tensors() {
    let device = device();
    let library = Library::new(&device);
    let [(x, left), (w, right), (bias, added)] = [(&[5, 32][..], 7), (&[24, 32], 11), (&[24], 5)]
        .map(|(shape, period)| numbers(&device, shape, period));
    let gemm = || kernels::gemm(&library, &left, &right).transpose_b(true).activation(Activation::Relu);
    let sums = product(&x, &w, 32);
    assert_near(&gemm().call().unwrap(), sums.iter().map(|sum| sum.max(0.0)));
    let biased = sums.iter().zip(bias.iter().cycle()).map(|(sum, bias)| (sum + bias).max(0.0));
    assert_near(&gemm().bias(&added).call().unwrap(), biased);
    let (_, output) = numbers(&device, &[5, 24], 3);
    gemm().activation(Activation::Identity).size("M", 5).output(&output).call().unwrap();
    assert_near(&output, sums);
}

#[test]
fn a_function_is_compiled_once_for_each_constant_size() {
    let (device, offers) = (device(), Arc::new(AtomicUsize::new(0)));
    let counter = offers.clone();
    let spy = Variant::new("spy", Primitive::Fill, |_, _| {}).when(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Err("it only counts".to_owned())
    });
    let library = Library::with_compiler(&device, &Compiler::new().variant(spy));
    let stream = device.new_stream().unwrap();
    let compiles = |library: &Library, rows, columns| {
        let [(x, left), (w, right)] = [rows, columns].map(|count| numbers(&device, &[count, 16], 7));
        let y = kernels::gemm(library, &left, &right).transpose_b(true).call().unwrap();
        assert_near(&y, product(&x, &w, 16));
        offers.swap(0, Ordering::Relaxed) > 0
    };
    assert!(compiles(&library, 3, 8));
    assert!(!compiles(&library, 9, 8));
    assert!(compiles(&library, 3, 20));
    assert!(!compiles(&library.on(&stream), 1, 8));
}

#[test]
fn results_come_as_many_as_there_are() {
    let device = device();
    let library = Library::new(&device);
    let [(x, rows), (_, weight)] = [&[3, 8][..], &[8]].map(|shape| numbers(&device, shape, 5));
    let norm = || kernels::rms_norm(&library, &rows, &weight).epsilon(0.5);
    assert_eq!(norm().call().unwrap().len(), 1);
    assert_near(&norm().residual(&rows).call().unwrap()[1], x.iter().map(|x| 2.0 * x));

    let ids = device.upload(&HostTensor::from_slice(&[2, 2], &[2, 0, 1, 0]).unwrap()).unwrap();
    let sorted = kernels::sort_by_expert(&library, &ids, 3).call().unwrap();
    assert_eq!(
        sorted.map(|it| it.download().unwrap().to_vec::<i32>().unwrap()),
        [[1, 3, 2, 0], [0, 2, 3, 4]]
    );

    let [(k, keys), (_, k_cache), (_, v_cache)] =
        [(&[2, 1, 4][..], 7), (&[1, 2, 1, 4], 2), (&[1, 2, 1, 4], 2)]
            .map(|(shape, period)| numbers(&device, shape, period));
    let slots = device.upload(&HostTensor::from_slice(&[2], &[1, 0]).unwrap()).unwrap();
    let () = kernels::store_in_cache(&library, &keys, &keys, &k_cache, &v_cache, &slots).call().unwrap();
    assert_near(&v_cache, [&k[4..], &k[..4]].concat());
}

#[test]
fn a_convolution_takes_numbers_and_pairs() {
    let device = device();
    let [(x, image), (w, filter)] = [&[1, 2, 5, 1], &[1, 1, 2, 1]].map(|shape| numbers(&device, shape, 7));
    let library = Library::new(&device);
    let y = kernels::conv2d(&library, &image, &filter)
        .stride([1, 2])
        .dilation(1)
        .padding([[0, 0], [1, 0]])
        .call();
    let padded = x.chunks(5).flat_map(|row| [&[0.0], row].concat());
    assert_near(&y.unwrap(), product(&Vec::from_iter(padded), &w, 2));
}

#[test]
fn a_built_program_calls_the_library() {
    let device = device();
    let built = Compiler::new().target(device.target()).unwrap().build("classify", |f| {
        let (x, w) = (f.tensor("x", DType::F32, (f.size("rows"), 16)), f.tensor("w", DType::F32, (8, 16)));
        let logits = kernels::gemm(f, x, w).transpose_b(true).activation(Activation::Identity).call();
        f.returns(kernels::softmax(f, logits).call());
        f.returns(kernels::rms_norm(f, x, f.full(DType::F32, 16, 1)).residual(x).epsilon(0.5).call()[1]);
        let [weights, _] = kernels::top_k_routing(f, logits).top_k(1).normalize(false).call();
        f.returns(weights);
    });
    let classify = device.load(built.unwrap().module()).unwrap().function("classify").unwrap();
    let [(x, left), (w, right)] =
        [(5, 7), (8, 5)].map(|(rows, period)| numbers(&device, &[rows, 16], period));
    let results = classify.call(args![&left, &right]).unwrap();
    let chances = softmax(&product(&x, &w, 16), 8);
    assert_near(&results[2], chances.chunks(8).map(|row| row.iter().copied().fold(0.0, f32::max)));
    assert_near(&results[1], x.iter().map(|x| 2.0 * x));
    assert_near(&results[0], chances);
}

#[test]
fn wrong_tensors_are_errors() {
    let device = device();
    let library = Library::new(&device);
    let [(_, a), (_, b), (_, cube)] =
        [&[4, 16][..], &[8, 8], &[2, 2, 2]].map(|shape| numbers(&device, shape, 7));
    let unequal = kernels::gemm(&library, &a, &b).call().unwrap_err();
    assert!(unequal.message().contains("`b` must have shape (16, 8)"), "{unequal}");
    let deep = kernels::softmax(&library, &cube).call().unwrap_err();
    assert!(deep.message().contains("`x`"), "{deep}");

    let built = Compiler::new().target("gfx942").unwrap().build("deep", |f| {
        let x = f.tensor("x", DType::F16, [1, 8, 2, 16, 2]);
        let [o, _] = kernels::attention(f, x, x, x).call();
        f.returns(o);
    });
    let refusal = built.unwrap_err().to_string();
    assert!(refusal.contains("`q`") && refusal.contains(file!()), "{refusal}");
}
