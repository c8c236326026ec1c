//! Causal attention as a Rust kernel, checked against plain loops: `cargo run --example attention`.

use wavetile::prelude::*;

/// Two GEMMs with a running softmax between them. The scores never leave the registers.
#[kernel(d, (block_m, block_n) = [(128, 64), (128, 128), (64, 64)])]
pub fn attention<T: Element>(
    f: &Builder,
    q: Tensor<T, heads, length, d>,
    k: Tensor<T, heads, length, d>,
    v: Tensor<T, heads, length, d>,
) -> Tensor {
    let o = f.empty(T::DTYPE, (heads, length, d));
    let scale = std::f32::consts::LOG2_E / (d as f32).sqrt();
    for (bx, h) in f.kernel((length.div_ceil(block_m), heads), 256) {
        let queries = q.tile((h, bx, 0), (block_m, d)).to_shared();
        let rows = bx * block_m + f.arange(block_m);
        let mut top = f.full(DType::F32, block_m, f32::NEG_INFINITY);
        let mut total = f.zeros(DType::F32, block_m);
        let mut acc = f.zeros(DType::F32, (block_m, d));
        for n in f.pipelined(((bx + 1) * block_m).div_ceil(block_n), 2) {
            let is_seen = n * block_n + f.arange(block_n) <= rows[(.., None)];
            let scores =
                is_seen.select(0.0, f32::NEG_INFINITY) + queries.dot(k.tile((h, n, 0), (block_n, d)).t());
            let new_top = top.max(scores.reduce_max(1));
            let shrink = ((top - new_top) * scale).exp2();
            let p = ((scores - new_top[(.., None)]) * scale).exp2();
            (top, total) = (new_top, total * shrink + p.sum(1));
            acc = acc * shrink[(.., None)] + (p as T).dot(v.tile((h, n, 0), (block_n, d)));
        }
        o[(h, bx * block_m, 0)] = acc / total[(.., None)];
    }
    o
}

/// Checks it on a device, and gives the largest error.
pub fn largest_error(device: &Device) -> wavetile::Result<f64> {
    const SHAPE: [usize; 3] = [2, 200, 64];
    let [heads, length, d] = SHAPE;
    let input = |seed: usize| {
        let values = (0..heads * length * d).map(|n| ((n * 37 + seed) % 101) as f64 / 32.0 - 1.5);
        HostTensor::from_f64(DType::F16, &SHAPE.map(|extent| extent as u64), &Vec::from_iter(values))
    };
    let [q, k, v] = [input(1)?, input(20)?, input(50)?];
    let o = attention::<f16>::new(device).launch(
        &device.upload(&q)?,
        &device.upload(&k)?,
        &device.upload(&v)?,
    )?;

    let ([q, k, v, o], mut largest) = ([q, k, v, o.download()?].map(|tensor| tensor.to_f64()), 0f64);
    for row in 0..heads * length {
        let seen = row - row % length..=row;
        let score =
            |key: usize| (0..d).map(|c| q[row * d + c] * k[key * d + c]).sum::<f64>() / (d as f64).sqrt();
        let weights: Vec<f64> = seen.clone().map(|key| score(key).exp()).collect();
        for c in 0..d {
            let sum: f64 = seen.clone().zip(&weights).map(|(key, weight)| weight * v[key * d + c]).sum();
            let error = (o[row * d + c] - sum / weights.iter().sum::<f64>()).abs();
            largest = if error <= largest { largest } else { error };
        }
    }
    Ok(largest)
}

fn main() -> wavetile::Result<()> {
    let device = Device::open(0).or_else(|_| wavetile::emulator("amd/mi300x"))?;
    let error = largest_error(&device)?;
    assert!(error < 3e-3);
    println!("attention is right to {error:.1e}, on {device}");
    Ok(())
}
