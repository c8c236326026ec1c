//! Tensors on the host and the device: conversions, views and copies.

use half::f16;
use wavetile_runtime::ErrorKind::{Argument, OutOfMemory};
use wavetile_runtime::internal::Allocation;
use wavetile_runtime::{DType, HostTensor};

use crate::mock::{Gpu, gpu};
use crate::plans::*;
use crate::refused;

#[test]
fn host_tensors_convert_between_types() {
    let floats = HostTensor::from_f64(DType::F32, &[5], &[2.125, -1e-6, 200.0, 1000.0, -7.9]).unwrap();
    assert_eq!(floats.cast(DType::F8E4M3).unwrap().bytes(), [0x40, 0x80, 0x74, 0x7E, 0xD0]);
    assert_eq!(floats.cast(DType::I8).unwrap().to_vec::<i8>().unwrap(), [2, 0, 127, 127, -7]);
    assert_eq!(floats.cast(DType::I4).unwrap().bytes(), [0x02, 0x77, 0x09]);
    assert_eq!(floats.cast(DType::I4).unwrap().to_f64(), [2.0, 0.0, 7.0, 7.0, -7.0]);
    assert_eq!(floats.cast(DType::Bool).unwrap().to_vec::<bool>().unwrap(), [true; 5]);
    assert_eq!(floats.cast(DType::F16).unwrap().to_vec::<f16>().unwrap()[4], f16::from_f32(-7.9));
    // One above a tie of float32, which a detour through float64 would round down.
    let near_ties = [(1i64 << 60) + (1 << 36) + 1, -(1 << 60) - (1 << 36) - 1, 257];
    let integers = HostTensor::from_slice(&[3], &near_ties).unwrap();
    assert_eq!(
        integers.cast(DType::F32).unwrap().to_vec::<f32>().unwrap(),
        near_ties.map(|value| value as f32)
    );
    assert_eq!(integers.cast(DType::U8).unwrap().bytes(), [1, 255, 1]);
    refused(floats.to_vec::<i32>(), Argument, &["holds float32, not int32"]);
    refused(HostTensor::from_slice(&[2, 2], &[1u8]), Argument, &["(2, 2) takes 4 values, not 1"]);
    refused(HostTensor::from_bytes(DType::U4, &[3], vec![0]), Argument, &["takes 2 bytes, not 1"]);
    refused(HostTensor::zeros(DType::U8, &[1 << 40, 1 << 40]), Argument, &["more than 2^56 elements"]);
    refused(HostTensor::zeros(DType::F64, &[1 << 55]), OutOfMemory, &["the host has no room"]);
}

#[test]
fn views_read_and_write_only_their_own_elements() {
    let device = Gpu::default().open(None, Allocation::Exact);
    let matrix = upload(&device, &counting(0, 12)).reshape(&[3, 4]).unwrap();
    let corner = matrix.slice(0, 1..3).unwrap().slice(1, 2..4).unwrap();
    assert_eq!(values(&corner), [6.0, 7.0, 10.0, 11.0]);
    assert_eq!(values(&matrix.view(5, &[2, 2], &[0, 4]).unwrap()), [5.0, 9.0, 5.0, 9.0]);
    assert_eq!(values(&matrix.view(11, &[], &[]).unwrap()), [11.0]);
    assert_eq!(values(&matrix.slice(0, 3..3).unwrap()), [0.0; 0]);
    let new = HostTensor::from_slice(&[2, 2], &[-1.0f32, -2.0, -3.0, -4.0]).unwrap();
    corner.transpose(0, 1).unwrap().copy_from(&new).unwrap();
    assert_eq!(values(&matrix), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -3.0, 8.0, 9.0, -2.0, -4.0]);
    refused(matrix.view(9, &[2, 2], &[2, 1]), Argument, &["passes the end of Tensor((3, 4), float32)"]);
    refused(matrix.view(u64::MAX, &[1], &[1]), Argument, &["passes the end"]);
    refused(matrix.view(0, &[3], &[u64::MAX]), Argument, &["2^56"]);
    refused(matrix.slice(1, 2..5), Argument, &["no indices 2..5 along axis 1"]);
    refused(matrix.transpose(0, 2), Argument, &["no axis 2"]);
    refused(corner.reshape(&[4]), Argument, &["strides=(4, 1)"]);
    refused(matrix.copy_from(&new), Argument, &["cannot copy HostTensor((2, 2), float32)"]);
}

#[test]
fn views_of_packed_types_keep_to_their_nibbles() {
    let (_, device) = gpu();
    let nibbles = |shape: &[u64], values: &[f64]| HostTensor::from_f64(DType::U4, shape, values).unwrap();
    let all = device.upload(&nibbles(&[7], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0])).unwrap();
    assert_eq!(all.slice(0, 2..5).unwrap().download().unwrap().bytes(), [0x43, 0x05]);
    assert_eq!(all.view(0, &[3], &[3]).unwrap().download().unwrap().to_f64(), [1.0, 4.0, 7.0]);
    all.slice(0, 2..4).unwrap().copy_from(&nibbles(&[2], &[9.0, 8.0])).unwrap();
    assert_eq!(all.download().unwrap().to_f64(), [1.0, 2.0, 9.0, 8.0, 5.0, 6.0, 7.0]);
    refused(all.slice(0, 1..3), Argument, &["whole byte"]);
    refused(
        all.view(0, &[3], &[2]).unwrap().copy_from(&nibbles(&[3], &[0.0; 3])),
        Argument,
        &["shares bytes"],
    );
    all.slice(0, 0..3).unwrap().copy_from(&nibbles(&[3], &[0.0, 0.0, 15.0])).unwrap();
    assert_eq!(all.download().unwrap().to_f64(), [0.0, 0.0, 15.0, 8.0, 5.0, 6.0, 7.0]);
}
