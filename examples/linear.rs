//! `y = x · wᵀ + bias` as a Rust kernel: `cargo run --example linear`.

use wavetile::prelude::*;

/// Each workgroup computes one tile of the result.
#[kernel(n, k, (block_m, block_n) = [(128, 128), (64, 128), (256, 128)], block_k = 64)]
pub fn linear<T: Element>(
    f: &Builder,
    x: Tensor<T, m, k>,
    w: Tensor<T, n, k>,
    bias: Tensor<f32, n>,
) -> Tensor {
    let y = f.empty(T::DTYPE, (m, n));
    for (bx, by) in f.kernel((n.div_ceil(block_n), m.div_ceil(block_m)), 256) {
        let mut acc = f.zeros(DType::F32, (block_m, block_n));
        for bk in f.pipelined(k.div_ceil(block_k), 3) {
            acc += x.tile((by, bk), (block_m, block_k)).dot(w.tile((bx, bk), (block_n, block_k)).t());
        }
        y[(by * block_m, bx * block_n)] = acc + bias.tile(bx, block_n);
    }
    y
}

fn main() -> wavetile::Result<()> {
    let device = Device::open(0).or_else(|_| wavetile::emulator("amd/mi300x"))?;
    let x = device.upload(&HostTensor::from_slice(&[100, 384], &[f16::from_f32(0.5); 100 * 384])?)?;
    let w = device.upload(&HostTensor::from_slice(&[256, 384], &[f16::from_f32(0.25); 256 * 384])?)?;
    let bias = device.upload(&HostTensor::from_slice(&[256], &[1f32; 256])?)?;
    let y = linear::<f16>::new(&device).launch(&x, &w, &bias)?;
    assert!(y.download()?.to_f64().iter().all(|&value| value == 49.0));
    println!("{y:?} is right, on {device}");
    Ok(())
}
