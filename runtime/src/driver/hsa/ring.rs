//! One hardware queue: its ring of packets, and the memory for their arguments.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::agent::{Agent, HostMemory, Signal, ask, on_queue_error};
use crate::Result;
use crate::driver::{Dispatch, Handle};
use crate::error::ensure;
use crate::hsa::{self, BarrierPacket, DispatchPacket};

const PACKETS: u32 = 4096;
/// Arguments are written to one part while the kernels of the others may run.
const PARTS: usize = 4;
const PART_BYTES: usize = 64 << 10;
const ARGUMENT_ALIGN: usize = 128;

/// What a packet needs to know of a kernel.
pub(super) struct Kernel {
    pub object: u64,
    /// The explicit arguments and, if it reads any, the hidden ones.
    pub argument_bytes: usize,
    pub group_bytes: u32,
    pub private_bytes: u32,
}

pub(super) struct Ring {
    agent: Arc<Agent>,
    queue: Handle,
    /// The index of the next packet. No one else writes to this queue.
    next: u64,
    arguments: HostMemory,
    part: usize,
    used_bytes: usize,
    /// For each part, the signal behind the last kernel that read it.
    readers: [Option<Arc<Signal>>; PARTS],
}

impl Ring {
    pub fn new(agent: &Arc<Agent>) -> Result<Ring> {
        let (api, mut queue) = (agent.api, null_mut());
        let arguments = HostMemory::new(agent, agent.pools.arguments, PARTS * PART_BYTES)?;
        let size = PACKETS.min(ask(api, api.agent_get_info, agent.gpu, hsa::AGENT_QUEUE_MAX_SIZE)?);
        let (data, unknown) = (Arc::as_ptr(agent).cast_mut().cast(), u32::MAX);
        call!(
            api,
            "creating a queue",
            queue_create(
                agent.gpu,
                size,
                hsa::QUEUE_MULTI,
                on_queue_error,
                data,
                unknown,
                unknown,
                &mut queue
            )
        )?;
        let ring = Ring {
            agent: agent.clone(),
            queue: Handle(queue.cast()),
            next: 0,
            arguments,
            part: 0,
            used_bytes: 0,
            readers: Default::default(),
        };
        call!(api, "timing a queue", set_profiler_enabled(queue, 1)).map(|()| ring)
    }

    pub fn id(&self) -> usize {
        self.queue.0 as usize
    }

    fn submit<Packet>(&mut self, packet: Packet) -> Result<()> {
        const { assert!(size_of::<Packet>() == 64) };
        let (api, queue) = (self.agent.api, self.queue.0.cast::<hsa::Queue>());
        // SAFETY: the queue is live, and ROCR does not change these fields.
        let hsa::Queue { base_address, doorbell_signal, size, .. } = unsafe { *queue };
        let has_room = || self.next - status!(api, queue_load_read_index(queue)) < u64::from(size) - 1;
        if !has_room() {
            let limit = *self.agent.timeout.lock();
            self.agent.wait_until(limit, || {
                std::thread::sleep(Duration::from_micros(20));
                Ok(has_room())
            })?;
        }
        let index = status!(api, queue_add_write_index(queue, 1));
        self.next = index + 1;
        let (slot, words) =
            ((base_address + index % u64::from(size) * 64) as *mut u32, (&raw const packet).cast::<u32>());
        // SAFETY: the slot is ours until its first word makes it valid, which is therefore written last and at once.
        unsafe {
            slot.add(1).copy_from_nonoverlapping(words.add(1), 15);
            AtomicU32::from_ptr(slot).store(*words, Ordering::Release);
        }
        status!(api, signal_store(doorbell_signal, index as i64));
        Ok(())
    }

    /// Holds up later packets until these signals, and all earlier packets, are done. Then it completes `done`.
    pub fn barrier(&mut self, after: &[Arc<Signal>], done: Option<&Signal>) -> Result<()> {
        let id = self.id();
        let mut after = after.iter().filter(|signal| signal.queue != id && !signal.has_passed()).peekable();
        let mut done = done.map(|done| done.raw);
        while after.peek().is_some() || done.is_some() {
            let dep_signal = [0; 5].map(|_| after.next().map_or(0, |signal| signal.raw));
            let completion_signal = done.take_if(|_| after.peek().is_none()).unwrap_or(0);
            let header = hsa::PACKET_BARRIER_AND | hsa::IN_ORDER;
            self.submit(BarrierPacket { header, dep_signal, completion_signal, ..BarrierPacket::default() })?;
        }
        Ok(())
    }

    /// Whether the current part has room for a kernel's arguments.
    pub fn has_room_for(&self, kernel: &Kernel) -> bool {
        self.used_bytes + kernel.argument_bytes <= PART_BYTES
    }

    /// Moves to the next part, once its kernels are done. `marker` lies behind all kernels so far.
    pub fn turn(&mut self, marker: Arc<Signal>) -> Result<()> {
        self.readers[self.part] = Some(marker);
        let (next, limit) = ((self.part + 1) % PARTS, *self.agent.timeout.lock());
        self.readers[next].iter().try_for_each(|signal| signal.wait(limit))?;
        (self.part, self.used_bytes) = (next, 0);
        Ok(())
    }

    pub fn launch(&mut self, kernel: &Kernel, dispatch: &Dispatch) -> Result<()> {
        let (explicit, needed) = (dispatch.arguments.0, kernel.argument_bytes);
        ensure!(
            explicit.len() <= needed && self.has_room_for(kernel),
            Module,
            "it is given {} bytes of arguments and takes {needed}, where the limit is {PART_BYTES}",
            explicit.len()
        );
        // A bad packet would lose the whole queue.
        let threads = u16::try_from(dispatch.threads).ok().filter(|threads| *threads <= 1024);
        let group_bytes = kernel.group_bytes.checked_add(dispatch.dynamic_shared_bytes);
        ensure!(threads.is_some() && group_bytes.is_some(), Module, "its workgroup is too large");
        let (start, id) = (self.part * PART_BYTES + self.used_bytes, self.id());
        self.used_bytes += needed.next_multiple_of(ARGUMENT_ALIGN);
        let segment = &mut self.arguments.as_mut()[start..][..needed];
        segment.fill(0);
        segment[..explicit.len()].copy_from_slice(explicit);
        if let Some(hidden) = segment.get_mut(explicit.len().next_multiple_of(8)..) {
            fill_hidden(hidden, dispatch, id as u64);
        }
        let [x, y, z] = dispatch.grid;
        self.submit(DispatchPacket {
            header: hsa::PACKET_DISPATCH | hsa::IN_ORDER,
            setup: 3,
            workgroup_size: [threads.unwrap_or(1), 1, 1, 0],
            grid_size: [x * dispatch.threads, y, z],
            private_segment_size: kernel.private_bytes,
            group_segment_size: group_bytes.unwrap_or(0),
            kernel_object: kernel.object,
            kernarg_address: self.arguments.address() + start as u64,
            ..DispatchPacket::default()
        })
    }
}

/// The hidden arguments of code object version 5, as far as the kernel has room for them. The rest are zero.
fn fill_hidden(hidden: &mut [u8], dispatch: &Dispatch, queue: u64) {
    let ([x, y, z], threads) = (dispatch.grid.map(u64::from), dispatch.threads.into());
    let block_counts = [(0, 4, x), (4, 4, y), (8, 4, z)];
    let group_sizes = [(12, 2, threads), (14, 2, 1), (16, 2, 1)];
    let (grid_dims, dynamic_lds_size, queue_ptr) =
        ((64, 2, 3), (120, 4, dispatch.dynamic_shared_bytes.into()), (200, 8, queue));
    for (offset, width, value) in
        [block_counts, group_sizes, [grid_dims, dynamic_lds_size, queue_ptr]].into_iter().flatten()
    {
        if let Some(place) = hidden.get_mut(offset..offset + width) {
            place.copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if !self.agent.is_forked() {
            status!(self.agent.api, queue_destroy(self.queue.0.cast()));
        }
    }
}
