//! A call that is checked and packed once, and then made again for tensors that differ only in their addresses.

use std::ffi::c_void;

use smallvec::SmallVec;

use super::{MAX_BYTES, Table, launch};
use crate::call::{Choice, Outputs, in_call};
use crate::driver::Handle;
use crate::{Args, Function, Result};

/// The launch of one call, without its tensors. The Python package makes its repeated calls with this.
pub struct Repeat {
    function: Function,
    choice: Choice,
    table: Table,
    /// The first call's packed arguments.
    bytes: Vec<u8>,
    /// Where in those each address goes, and its tensor.
    pointers: Vec<(usize, usize)>,
    tensors: Vec<Reach>,
}

/// What an address must be checked for.
#[derive(Default)]
struct Reach {
    bytes: u64,
    /// The bits that must be zero.
    misaligned: u64,
    is_written: bool,
}

impl Repeat {
    /// `None` unless the function is one kernel on whole tensors, and the arguments are plainly right.
    pub fn of(function: &Function, args: &Args) -> Option<Repeat> {
        let (loaded, mut results) = (&function.loaded, Outputs(SmallVec::new()));
        let (shortcut, queue) = (loaded.shortcuts[function.index].as_ref()?, loaded.device.stream().queue());
        shortcut.with_table(function, args, queue, &mut results, |table, touched| {
            let (choice, mut bytes) = (shortcut.choose(function, table, queue)?, [0; MAX_BYTES + 8]);
            let variant = &shortcut.variants[choice.variant];
            variant.pack(table, queue, &mut bytes)?;
            let mut pointers = Vec::new();
            let mut tensors: Vec<_> = touched
                .iter()
                .map(|&(memory, is_written)| Reach { bytes: memory.bytes, misaligned: 0, is_written })
                .collect();
            if let Some(index) = shortcut.failures {
                tensors.insert(index, Reach::default());
            }
            for field in &variant.fields {
                let tensor =
                    field.slot.checked_sub(shortcut.ranges.len()).filter(|&tensor| tensor < tensors.len());
                let Some(tensor) = tensor else { continue };
                tensors[tensor].misaligned |= field.misaligned;
                pointers.extend(
                    variant
                        .maps
                        .iter()
                        .all(|(offset, _)| *offset != field.offset)
                        .then_some((field.offset, tensor)),
                );
            }
            let (function, table, bytes) =
                (function.clone(), Table(table.0), bytes[..variant.bytes].to_vec());
            Some(Repeat { function, choice, table, bytes, pointers, tensors })
        })
    }

    /// Enqueues it on a driver's stream, with an address for each of the plan's tensors; that of the failure record
    /// is not read. It gives `None`, and does nothing, where a full call would have to look closer or report a failure.
    ///
    /// # Safety
    /// The first call's tensors must have been borrowed, and these must be as they were but for their addresses. Nothing
    /// is kept for the work, so the caller keeps the tensors, the stream and the function.
    pub unsafe fn launch(&self, addresses: &[u64], stream: *mut c_void) -> Option<Result<()>> {
        let loaded = &self.function.loaded;
        let (shortcut, context) = (loaded.shortcuts[self.function.index].as_ref()?, loaded.device.context());
        if context.is_forked() || context.assertions.has_failed() {
            return None;
        }
        let given = || {
            self.tensors
                .iter()
                .zip(addresses)
                .enumerate()
                .filter(|(index, _)| shortcut.failures != Some(*index))
        };
        for (index, (reach, &start)) in given() {
            let meets = |(other, (its, &from)): (usize, (&Reach, &u64))| {
                other != index
                    && from < start.wrapping_add(reach.bytes)
                    && start < from.wrapping_add(its.bytes)
            };
            let is_shared = || given().any(meets);
            if start == 0 || start & reach.misaligned != 0 || (reach.is_written && is_shared()) {
                return None;
            }
        }
        let mut bytes = SmallVec::<[u8; MAX_BYTES]>::new();
        bytes.extend_from_slice(&self.bytes);
        for &(offset, tensor) in &self.pointers {
            let address = match shortcut.failures == Some(tensor) {
                true => context.assertions.claim(context).ok()?,
                false => addresses[tensor],
            };
            bytes[offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
        let variant = &shortcut.variants[self.choice.variant];
        let launched = context.run(|driver| {
            for (offset, map) in &variant.maps {
                let address = addresses[map.index as usize - shortcut.ranges.len()];
                if address != self.table.get(map.index as usize) {
                    let tensor = launch::tiled(map, address, |size| self.table.eval(size));
                    bytes[*offset..][..128]
                        .copy_from_slice(&driver.tensor_map(&tensor.expect("only its address is new"))?);
                }
            }
            driver.launch(&loaded.dispatch(self.choice, (&bytes, &variant.offsets)), Handle(stream))
        });
        Some(launched.map_err(|error| in_call(self.function.plan(), error)))
    }
}
