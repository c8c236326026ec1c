//! Where a call runs: on the GPU that holds its tensors, or for tensors on the host, on the emulator.

use std::sync::Mutex;

use pyo3::prelude::*;
use wavetile::{Device, Result};

use crate::dlpack::{self, Location};
use crate::{raise, refusal};

pub const HOST: Location = Location { kind: dlpack::CPU, index: 0 };

/// Whether an emulator has met no fault, failed assertion or `fork`. It keeps no memory, so there is none to trim.
fn is_usable(emulator: &Device) -> bool {
    emulator.trim_memory().is_ok()
}

/// The device that is kept under a name, or else a new one. Nothing that a graph may hold is ever closed.
fn kept(
    name: String,
    is_usable: impl Fn(&Device) -> bool,
    open: impl FnOnce() -> Result<Device>,
) -> Result<Device> {
    static DEVICES: Mutex<Vec<(String, Device)>> = Mutex::new(Vec::new());
    let mut devices = DEVICES.lock().expect("nothing panics under the lock");
    devices.retain(|(known, device)| *known != name || is_usable(device));
    if let Some((_, device)) = devices.iter().find(|(known, _)| *known == name) {
        return Ok(device.clone());
    }
    open().inspect(|device| devices.push((name, device.clone())))
}

pub fn gpu(Location { kind, index }: Location) -> PyResult<Device> {
    let open = match kind {
        dlpack::CUDA => Device::cuda,
        dlpack::ROCM => Device::hip,
        _ => return Err(refusal(format!("no kernel runs on DLPack's device type {kind}"))),
    };
    kept(format!("{kind}:{index}"), |_| true, || open(index as u32)).map_err(raise)
}

#[pyclass(frozen, module = "wavetile._native")]
pub struct Site {
    pub gpu: Option<Device>,
    /// What to compile for.
    #[pyo3(get)]
    pub target: String,
}

#[pymethods]
impl Site {
    #[new]
    fn new(location: (i32, i32), emulated: String) -> PyResult<Site> {
        let location = Location { kind: location.0, index: location.1 };
        let gpu = (location != HOST).then(|| gpu(location)).transpose()?;
        Ok(Site { target: gpu.as_ref().map_or(emulated, wavetile::internal::device_target), gpu })
    }
}

impl Site {
    /// An emulator that has faulted gives way to a new one.
    pub fn device(&self) -> Result<Device> {
        let emulator = || kept(self.target.clone(), is_usable, || wavetile::emulator(&self.target));
        self.gpu.clone().map_or_else(emulator, Ok)
    }
}

/// One value for each device, made when it is first needed.
pub struct PerDevice<T>(Mutex<Vec<(Device, T)>>);

impl<T: Clone> PerDevice<T> {
    pub fn new() -> PerDevice<T> {
        PerDevice(Mutex::default())
    }

    /// It may wait for another thread, so the GIL must not be held.
    pub fn get(&self, device: &Device, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut values = self.0.lock().expect("nothing panics under the lock");
        if let Some((_, value)) = values.iter().find(|(known, _)| known == device) {
            return Ok(value.clone());
        }
        values.retain(|(known, _)| !known.name().starts_with("emulated") || is_usable(known));
        make().inspect(|value| values.push((device.clone(), value.clone())))
    }
}
