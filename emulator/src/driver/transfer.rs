//! Copies of device memory, which keep track of the bytes that nothing wrote.

use super::{Failure, Outcome};
use crate::memory::{AddressSpace, Allocation};
use crate::sanitizer::shadow::POISON;
use crate::wave::lanes_of;

pub(super) fn find(memory: &AddressSpace, address: u64, bytes: usize) -> Outcome<(&Allocation, usize)> {
    memory
        .find(address, bytes)
        .map_err(|fault| Failure::invalid(format!("{}: {}", fault.kind, fault.message)))
}

/// Copies to the host. With the sanitizer, bytes that nothing wrote arrive as poison, so that a missing store shows.
pub(super) fn download(from: &Allocation, offset: usize, to: &mut [u8], sanitize: bool) {
    from.read(offset, to);
    for (index, chunk) in to.chunks_mut(64).enumerate().take_while(|_| sanitize) {
        lanes_of(from.unwritten(offset + index * 64, chunk.len())).for_each(|at| chunk[at] = POISON);
    }
}

pub(super) fn copy_within(
    memory: &AddressSpace,
    source: u64,
    target: u64,
    bytes: usize,
    sanitize: bool,
) -> Outcome {
    let ((to, at), (from, start)) = (find(memory, target, bytes)?, find(memory, source, bytes)?);
    let mut staged = vec![0; bytes.min(1 << 20)];
    for done in (0..bytes).step_by(staged.len()) {
        let staged = &mut staged[..(bytes - done).min(1 << 20)];
        download(from, start + done, staged, sanitize);
        to.write(at + done, staged);
    }
    match sanitize {
        true => to.mark_copy(at, from, start, bytes),
        false => to.mark_bulk(at, bytes),
    }
    Ok(())
}
