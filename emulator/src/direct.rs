//! Launching a kernel on the host's buffers, with no runtime in between.

use crate::error::Error;
use crate::grid::{Dispatch, Grid, Launch};
use crate::memory::AddressSpace;
use crate::object::{CodeObject, Kernel, Parameter};

/// An explicit argument of a kernel.
#[derive(Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// A pointer to a copy of these bytes, which are copied back after the launch.
    Buffer(&'a mut [u8]),
    /// As `Buffer`, but the sanitizer treats the bytes as unwritten.
    Output(&'a mut [u8]),
    /// A value, in little-endian bytes.
    Value(Vec<u8>),
    /// A null pointer.
    Null,
}

impl CodeObject {
    /// Runs a kernel to its end. The buffers change only if it succeeds.
    ///
    /// # Errors
    /// If the launch or the arguments do not suit the kernel, or the kernel faults.
    pub fn run(&self, kernel: &str, launch: &Launch, arguments: &mut [Argument]) -> Result<(), Error> {
        self.on_host_buffers(kernel, launch, arguments, |grid| grid.run())
    }

    pub(crate) fn on_host_buffers<T>(
        &self,
        kernel: &str,
        launch: &Launch,
        arguments: &mut [Argument],
        run: impl FnOnce(&Grid) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let kernel = &self.kernels[self.kernel_index(kernel)?];
        if arguments.len() != kernel.explicit.len() {
            let kinds: Vec<_> = kernel.explicit.iter().map(describe).collect();
            let (name, wanted, given) = (&kernel.name, kinds.len(), arguments.len());
            return Err(Error::Launch(format!(
                "`{name}` takes {wanted} arguments ({}), not {given}",
                kinds.join(", ")
            )));
        }
        let mut memory = AddressSpace::new(0);
        let image = self.load(&mut memory).ok_or_else(full)?;
        let (bytes, addresses) = pack(kernel, arguments, &mut memory)?;
        let result =
            Dispatch { code: self, kernel, image, launch, arguments: &bytes }.with_grid(&mut memory, run)?;
        for (argument, address) in arguments.iter_mut().zip(addresses) {
            if let (Argument::Buffer(bytes) | Argument::Output(bytes), Some(allocation)) =
                (argument, memory.free(address))
            {
                allocation.read(0, bytes);
            }
        }
        Ok(result)
    }
}

fn full() -> Error {
    Error::Launch("the host has no memory for the device's buffers".into())
}

fn describe(parameter: &Parameter) -> String {
    match parameter.kind.as_str() {
        "global_buffer" => "a pointer".into(),
        _ => format!("a value of {} bytes", parameter.size),
    }
}

/// Returns the argument segment, and the address of each argument that is a buffer.
fn pack(
    kernel: &Kernel,
    arguments: &[Argument],
    memory: &mut AddressSpace,
) -> Result<(Vec<u8>, Vec<u64>), Error> {
    let (mut segment, mut addresses) = (vec![0; kernel.argument_bytes], Vec::new());
    for (index, (argument, parameter)) in arguments.iter().zip(&kernel.explicit).enumerate() {
        let address = match argument {
            Argument::Buffer(bytes) => memory.upload(bytes).ok_or_else(full)?,
            Argument::Output(bytes) => {
                let allocation = memory.allocate(bytes.len()).ok_or_else(full)?;
                allocation.write(0, bytes);
                allocation.base
            }
            Argument::Value(_) | Argument::Null => 0,
        };
        let (value, given) = match argument {
            Argument::Value(bytes) => (bytes.clone(), format!("a value of {} bytes", bytes.len())),
            _ => (address.to_le_bytes().to_vec(), "a pointer".into()),
        };
        if value.len() != parameter.size {
            let wanted = describe(parameter);
            return Err(Error::Launch(format!(
                "argument {index} of `{}` is {wanted}, not {given}",
                kernel.name
            )));
        }
        segment[parameter.offset..][..parameter.size].copy_from_slice(&value);
        addresses.push(address);
    }
    Ok((segment, addresses))
}
