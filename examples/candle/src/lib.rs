//! A wavetile kernel as a custom operation of candle: `cargo test`, or on an NVIDIA GPU `cargo test --features cuda`.
//!
//! A tensor on candle's CUDA device is used where it lies, on candle's stream. candle has no device for AMD's GPUs, so a
//! tensor on its CPU is copied to wavetile's device and back.

use candle_core::{CpuStorage, CustomOp2, Error, Layout, Result, Shape};
use wavetile::prelude::*;

#[kernel(width, rows_at_once = 4)]
fn rms_norm(
    f: &Builder,
    x: Tensor<f32, rows, width>,
    weight: Tensor<f32, width>,
    y: Tensor<f32, rows, width>,
    epsilon: f32,
) {
    for block in f.kernel(rows.div_ceil(rows_at_once), 256) {
        let tile = x.tile((block, 0), (rows_at_once, width));
        let scale = ((tile * tile).mean(1) + epsilon).rsqrt();
        y[(block * rows_at_once, 0)] = tile * scale[(.., None)] * weight;
    }
}

/// `x.apply_op2_no_bwd(&weight, &op)` normalises the rows of `x`. Keep the operation, which holds the compiled code.
pub struct RmsNorm {
    device: Device,
    kernel: rms_norm,
    epsilon: f32,
}

impl RmsNorm {
    /// The operation on a device, which for candle's CUDA tensors must be their GPU.
    pub fn new(device: &Device, epsilon: f32) -> RmsNorm {
        RmsNorm { device: device.clone(), kernel: rms_norm::new(device), epsilon }
    }
}

/// A tensor's place in candle's storage, as a view of that storage.
fn view(storage: wavetile::Result<Tensor>, layout: &Layout) -> wavetile::Result<Tensor> {
    let wide = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| number as u64));
    storage?.view(layout.start_offset() as u64, &wide(layout.dims()), &wide(layout.stride()))
}

impl CustomOp2 for RmsNorm {
    fn name(&self) -> &'static str {
        "rms-norm"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (x, weight) = (x.as_slice::<f32>()?, weight.as_slice::<f32>()?);
        let upload = |all: &[f32]| self.device.upload(&HostTensor::from_slice(&[all.len() as u64], all)?);
        let run = || {
            let (x, weight) = (view(upload(x), x_layout)?, view(upload(weight), weight_layout)?);
            let y = self.device.empty(DType::F32, x.shape())?;
            self.kernel.launch(&x, &weight, &y, self.epsilon)?;
            y.download()?.to_vec()
        };
        Ok((CpuStorage::F32(run().map_err(Error::wrap)?), x_layout.shape().clone()))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        x: &candle_core::CudaStorage,
        x_layout: &Layout,
        weight: &candle_core::CudaStorage,
        weight_layout: &Layout,
    ) -> Result<(candle_core::CudaStorage, Shape)> {
        use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};

        let (gpu, stream, count) = (x.device.clone(), x.device.cuda_stream(), x_layout.shape().elem_count());
        if (self.device.driver(), self.device.ordinal() as usize) != ("cuda", stream.context().ordinal()) {
            candle_core::bail!("this operation is for {}, and its tensors are elsewhere", self.device);
        }
        let (x, weight) = (x.as_cuda_slice::<f32>()?, weight.as_cuda_slice::<f32>()?);
        // SAFETY: the kernel writes every element.
        let mut y = unsafe { gpu.alloc::<f32>(count)? };
        let mut run = || {
            // SAFETY: candle frees memory in the order of its stream, so after the launch.
            let borrow = |address, count: usize| unsafe {
                self.device.borrow_tensor(address, DType::F32, &[count as u64], None, ())
            };
            let (x_at, weight_at, y_at) =
                (x.device_ptr(&stream), weight.device_ptr(&stream), y.device_ptr_mut(&stream));
            let x = view(borrow(x_at.0, x.len()), x_layout)?;
            let weight = view(borrow(weight_at.0, weight.len()), weight_layout)?;
            let y = borrow(y_at.0, count)?.reshape(x.shape())?;
            std::mem::forget(stream.clone());
            // SAFETY: with that reference forgotten, candle never destroys its stream.
            let stream = unsafe { self.device.borrow_stream(stream.cu_stream().cast())? };
            self.kernel.on(&stream).launch(&x, &weight, &y, self.epsilon)
        };
        run().map_err(Error::wrap)?;
        Ok((candle_core::CudaStorage::wrap_cuda_slice(y, gpu), x_layout.shape().clone()))
    }
}

#[test]
fn it_agrees_with_candle() -> Result<()> {
    use candle_core::Device::Cpu;
    use candle_core::Tensor;

    let home = if cfg!(feature = "cuda") { candle_core::Device::new_cuda(0)? } else { Cpu };
    let device = Device::open(0).or_else(|_| wavetile::emulator("amd/mi300x")).map_err(Error::wrap)?;
    let op = RmsNorm::new(&device, 1e-5);
    for (rows, width) in [(33, 384), (2, 384), (7, 100)] {
        let all =
            Tensor::arange(0f32, ((rows + 1) * width) as f32, &Cpu)?.sin()?.reshape((rows + 1, width))?;
        let (x, weight) = (all.narrow(0, 1, rows)?, all.get(0)?);
        let size = (x.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?;
        let expected = x.broadcast_div(&size)?.broadcast_mul(&weight)?;

        let all = all.to_device(&home)?;
        let found = all.narrow(0, 1, rows)?.apply_op2_no_bwd(&all.get(0)?, &op)?.to_device(&Cpu)?;
        assert!((found - expected)?.abs()?.sum_all()?.to_scalar::<f32>()? < 1e-2);
        assert!(all.t()?.apply_op2_no_bwd(&all.get(0)?, &op).is_err());
    }
    Ok(())
}
