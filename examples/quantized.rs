//! A GEMM with 4-bit weights as a Rust kernel, checked against plain loops: `cargo run --example quantized`.

use wavetile::prelude::*;

/// A tile of weights from its bytes. Each byte has two, the first in its low bits, and a weight is `(nibble - 8) * scale`.
#[device]
fn unpacked(f: &Builder, bytes: Array, scales: Array, dtype: DType) -> Array {
    let [rows, pairs] = bytes.shape();
    let weights = f.shared("weights", dtype, (rows, 2 * pairs));
    for (row, column) in f.parallel((rows, 2 * pairs)) {
        let nibble = (bytes[(row, column / 2)] >> (4 * (column % 2))) & 15;
        weights[(row, column)] = (nibble as i32 - 8) as f32 * scales[row];
    }
    weights
}

/// `x · wᵀ`, where each `group` of weights along a row of `w` has a scale.
#[kernel(n, k, group = 128, (block_m, block_n) = [(64, 128), (16, 64), (128, 128)], block_k = 64)]
pub fn int4_linear<T: Element>(
    f: &Builder,
    x: Tensor<T, m, k>,
    packed: Tensor<u8, n, { k / 2 }>,
    scales: Tensor<T, n, { k.div_ceil(group) }>,
) -> Tensor {
    assert!(
        k % 2 == 0 && group % block_k == 0,
        "a tile of {block_k} columns must have one scale for each row"
    );
    let y = f.empty(T::DTYPE, (m, n));
    for (bx, by) in f.kernel((n.div_ceil(block_n), m.div_ceil(block_m)), 256) {
        let mut acc = f.zeros(DType::F32, (block_m, block_n));
        for bk in f.pipelined(k.div_ceil(block_k), 2) {
            let bytes = packed.tile((bx, bk), (block_n, block_k / 2)).to_shared();
            let own = scales[(bx * block_n..(bx + 1) * block_n, bk * block_k / group)];
            acc += x.tile((by, bk), (block_m, block_k)).dot(unpacked(f, bytes, own, T::DTYPE).t());
        }
        y[(by * block_m, bx * block_n)] = acc;
    }
    y
}

/// Whether it gives the exact result on a device, for numbers whose sums need no rounding.
pub fn is_right(device: &Device) -> wavetile::Result<bool> {
    let (m, n, k) = (5, 136, 256);
    let x: Vec<f64> = (0..m * k).map(|at| (at * 7 % 3) as f64 - 1.0).collect();
    let packed: Vec<u8> = (0..n * k / 2).map(|at| (at * 73 % 251) as u8).collect();
    let scales: Vec<f64> = (0..n * k / 128).map(|at| [0.5, 1.0, 2.0][at % 3]).collect();
    let halves =
        |shape: [usize; 2], values| HostTensor::from_f64(DType::F16, &shape.map(|it| it as u64), values);
    let y = int4_linear::<f16>::new(device).launch(
        &device.upload(&halves([m, k], &x)?)?,
        &device.upload(&HostTensor::from_slice(&[n as u64, k as u64 / 2], &packed)?)?,
        &device.upload(&halves([n, k / 128], &scales)?)?,
    )?;

    let weight = |at: usize| (f64::from(packed[at / 2] >> (at % 2 * 4) & 15) - 8.0) * scales[at / 128];
    let expected =
        (0..m * n).map(|at| (0..k).map(|c| x[at / n * k + c] * weight(at % n * k + c)).sum::<f64>());
    Ok(expected.eq(y.download()?.to_f64()))
}

fn main() -> wavetile::Result<()> {
    let device = Device::open(0).or_else(|_| wavetile::emulator("amd/mi300x"))?;
    assert!(is_right(&device)?);
    println!("int4_linear is right, on {device}");
    Ok(())
}
