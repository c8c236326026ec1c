//! ROCR's queues, copies and signals, and the processor of their packets.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use wavetile_runtime::hip;
use wavetile_runtime::hsa::{self, BarrierPacket, DispatchPacket, Handle, QueueCallback, Status};

use super::{CPU, FIRST_GPU, LIBRARY, Library, entry_points, ordinal_of, require, status, unknown};
use crate::driver::gpu::{Gpu, new_handle};
use crate::driver::transfer::{copy_within, download, find};
use crate::driver::{Failure, Outcome, lock, with_gpu};
use crate::grid::Launch;
use crate::object::Kernel;

#[derive(Default)]
pub(super) struct Signal {
    value: i64,
    /// The device whose work completes it.
    pub ordinal: Option<c_int>,
    source: Option<Source>,
    /// When a packet completed it, on a queue that is timed.
    ticks: Option<u64>,
}

#[derive(Clone)]
enum Source {
    /// A packet of the queue at this address.
    Packet(usize),
    Copy(Transfer),
}

#[derive(Clone)]
struct Transfer {
    /// Each an address, and whether it is the host's.
    from: (u64, bool),
    to: (u64, bool),
    bytes: usize,
    after: Vec<Handle>,
}

pub(super) struct Queue {
    pub ordinal: c_int,
    public: Box<hsa::Queue>,
    ring: MmapRaw,
    callback: (QueueCallback, usize),
    is_timed: bool,
    /// How many packets were reserved, announced by the doorbell, and run.
    reserved: u64,
    rung: u64,
    read: u64,
}

impl Queue {
    fn slot(&self, index: u64) -> *mut DispatchPacket {
        self.ring
            .as_mut_ptr()
            .cast::<DispatchPacket>()
            .wrapping_add((index % u64::from(self.public.size)) as usize)
    }

    fn packet(&self, index: u64) -> DispatchPacket {
        // SAFETY: the slot is in the ring, and the producer leaves it alone from the doorbell until it is read.
        unsafe { *self.slot(index) }
    }
}

impl Library {
    /// The host's bytes, if a pool gave them and the device was let in.
    fn reach_host(
        &self,
        ordinal: c_int,
        address: u64,
        bytes: usize,
        for_arguments: bool,
    ) -> Outcome<*mut u8> {
        let found = self.host.range(..=address).next_back().filter(|(start, memory)| {
            address + bytes as u64 <= **start + memory.mapping.len() as u64
                && memory.allowed.contains(&ordinal)
                && (memory.holds_arguments || !for_arguments)
        });
        let text = || format!("the device cannot reach {bytes} bytes of the host's at {address:#x}");
        found.map(|_| address as _).ok_or_else(|| Failure::new(hip::ERROR_ILLEGAL_ADDRESS, text()))
    }

    fn complete(&mut self, signal: Handle, ticks: Option<u64>) -> Outcome {
        let signal = self
            .signals
            .get_mut(&signal)
            .ok_or_else(|| malformed("its signal was destroyed before it ended"))?;
        (signal.value, signal.source, signal.ticks) = (signal.value - 1, None, ticks);
        Ok(())
    }
}

fn malformed(text: &str) -> Failure {
    Failure::new(hip::ERROR_INVALID_CONFIGURATION, format!("a packet or copy is wrong: {text}"))
}

/// Loses the device, and tells the program as ROCR would: of a stray address by an event, and else by its queue.
fn fail(gpu: &mut Gpu, ordinal: c_int, failure: Failure) {
    gpu.lost = Some(failure.clone());
    let (status, library) = (status(Err(failure)), lock(&LIBRARY));
    let handlers = library.handlers.clone();
    let queue = library
        .queues
        .iter()
        .find(|(_, queue)| queue.ordinal == ordinal)
        .map(|(at, queue)| (*at, queue.callback));
    drop(library);
    let event = hsa::Event {
        event_type: hsa::EVENT_MEMORY_FAULT,
        agent: FIRST_GPU + ordinal as Handle,
        ..Default::default()
    };
    // SAFETY: each callback is the program's, with its own data. The queue lives while we hold its device.
    unsafe {
        match queue {
            Some((queue, (callback, data))) if status != hsa::ERROR_MEMORY_FAULT => {
                callback(status, queue as _, data as _)
            }
            _ => handlers.into_iter().for_each(|(handler, data)| _ = handler(&event, data as _)),
        }
    }
}

/// Runs what a signal needs, and nothing else. It gives false if that hangs.
fn reach(gpu: &mut Gpu, ordinal: c_int, goal: Handle) -> Outcome<bool> {
    // Dependences between copies can form a long chain, so use an explicit stack in place of recursion.
    let mut goals = vec![goal];
    while let Some(&goal) = goals.last() {
        let known = lock(&LIBRARY).signals.get(&goal).map(|signal| (signal.value, signal.source.clone()));
        let blocker = match known.ok_or_else(|| malformed("a signal that it waits for was destroyed"))? {
            (..1, _) => {
                goals.pop();
                continue;
            }
            (_, None) => return Ok(false),
            (_, Some(Source::Copy(transfer))) => match first_pending(&transfer.after) {
                None => copy(gpu, ordinal, &transfer)
                    .and_then(|()| lock(&LIBRARY).complete(goal, None))
                    .map(|()| None)?,
                blocker => blocker,
            },
            (_, Some(Source::Packet(queue))) => match step(gpu, ordinal, queue)? {
                Step::Ran => None,
                Step::Needs(signal) => Some(signal),
                Step::Hangs => return Ok(false),
            },
        };
        if blocker.is_some_and(|blocker| goals.contains(&blocker)) {
            return Ok(false);
        }
        goals.extend(blocker);
    }
    Ok(true)
}

fn first_pending(signals: &[Handle]) -> Option<Handle> {
    let library = lock(&LIBRARY);
    signals
        .iter()
        .copied()
        .find(|own| *own != 0 && library.signals.get(own).is_none_or(|signal| signal.value > 0))
}

enum Step {
    Ran,
    Needs(Handle),
    Hangs,
}

/// Runs a queue's next packet.
fn step(gpu: &mut Gpu, ordinal: c_int, queue: usize) -> Outcome<Step> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let next =
        lock(&LIBRARY).queues.get(&queue).filter(|own| own.read < own.rung).map(|own| own.packet(own.read));
    let Some(packet) = next else { return Ok(Step::Hangs) };
    match packet.header ^ hsa::IN_ORDER {
        hsa::PACKET_DISPATCH if gpu.hangs => return Ok(Step::Hangs),
        hsa::PACKET_DISPATCH => dispatch(gpu, ordinal, &packet)?,
        hsa::PACKET_BARRIER_AND => {
            // SAFETY: both are 64 bytes of integers.
            let barrier = unsafe { std::mem::transmute::<DispatchPacket, BarrierPacket>(packet) };
            if let Some(signal) = first_pending(&barrier.dep_signal) {
                return Ok(Step::Needs(signal));
            }
        }
        _ => {
            return Err(malformed(
                "only dispatches and barriers, in order and with system fences, are emulated",
            ));
        }
    }
    let mut library = lock(&LIBRARY);
    let own = library.queues.get_mut(&queue).expect("a queue lives while its device is held");
    // SAFETY: the slot is in the ring, and is the processor's until the read index passes it.
    unsafe { (*own.slot(own.read)).header = hsa::PACKET_INVALID };
    own.read += 1;
    let ticks = own.is_timed.then(|| START.elapsed().as_nanos() as u64);
    if packet.completion_signal != 0 {
        library.complete(packet.completion_signal, ticks)?;
    }
    Ok(Step::Ran)
}

fn dispatch(gpu: &mut Gpu, ordinal: c_int, packet: &DispatchPacket) -> Outcome {
    let library = lock(&LIBRARY);
    let symbol =
        library.symbols.values().find(|own| (own.ordinal, own.object) == (ordinal, packet.kernel_object));
    let symbol = *symbol.ok_or_else(|| malformed("its kernel is not loaded"))?;
    let [argument_bytes, group_bytes, private_bytes] = symbol.sizes;
    let mut arguments = vec![0; argument_bytes as usize];
    let from = library.reach_host(ordinal, packet.kernarg_address, arguments.len(), true)?;
    // SAFETY: the bytes lie in one of our allocations, which the lock keeps.
    unsafe { from.copy_to(arguments.as_mut_ptr(), arguments.len()) };
    drop(library);
    let block = [0, 1, 2].map(|axis| u32::from(packet.workgroup_size[axis]));
    let is_sound = (1..=3).contains(&packet.setup)
        && (0..3).all(|axis| block[axis] > 0 && packet.grid_size[axis].is_multiple_of(block[axis]))
        && packet.group_segment_size >= group_bytes
        && packet.private_segment_size >= private_bytes
        && packet.kernarg_address.is_multiple_of(16);
    if !is_sound {
        return Err(malformed(&format!("{packet:?}")));
    }
    let grid = [0, 1, 2].map(|axis| packet.grid_size[axis] / block[axis]);
    let launch = Launch::new(grid, block).lds_bytes(packet.group_segment_size - group_bytes);
    let read = |kernel: &Kernel| check_hidden(kernel, &launch, &arguments).map(|()| arguments.clone());
    gpu.prepare(symbol.function, launch.clone(), read)?(&mut gpu.memory)
}

/// ROCR fills in no hidden argument, so the program must have. The kernel's metadata says where each belongs.
fn check_hidden(kernel: &Kernel, launch: &Launch, arguments: &[u8]) -> Outcome {
    for parameter in &kernel.hidden {
        let name = parameter.kind.trim_start_matches("hidden_");
        let axis = ["_x", "_y", "_z"].iter().position(|suffix| name.ends_with(suffix));
        let expected = match (name, axis) {
            (_, Some(axis)) if name.starts_with("block_count") => launch.grid[axis],
            (_, Some(axis)) if name.starts_with("group_size") => launch.block[axis],
            (_, Some(_)) => 0,
            ("dynamic_lds_size", _) => launch.lds_bytes,
            _ => continue,
        };
        let bytes = arguments[parameter.offset..][..parameter.size].iter().rev();
        if bytes.fold(0, |value, byte| value << 8 | u64::from(*byte)) != u64::from(expected) {
            return Err(malformed(&format!("`{}` should be {expected}", parameter.kind)));
        }
    }
    Ok(())
}

fn copy(gpu: &mut Gpu, ordinal: c_int, &Transfer { from, to, bytes, .. }: &Transfer) -> Outcome {
    let library = lock(&LIBRARY);
    let host = |address| {
        // SAFETY: the bytes lie in one of our allocations, which the lock keeps.
        library
            .reach_host(ordinal, address, bytes, false)
            .map(|at| unsafe { std::slice::from_raw_parts_mut(at, bytes) })
    };
    let outcome = match (from, to) {
        ((from, true), (to, _)) => {
            host(from).and_then(|from| find(&gpu.memory, to, bytes).map(|(to, at)| to.upload(at, from)))
        }
        ((from, _), (to, true)) => host(to).and_then(|to| {
            find(&gpu.memory, from, bytes).map(|(from, at)| download(from, at, to, gpu.sanitize))
        }),
        ((from, _), (to, _)) => copy_within(&gpu.memory, from, to, bytes, gpu.sanitize),
    };
    outcome.map_err(|failure| Failure::new(hip::ERROR_ILLEGAL_ADDRESS, failure.text))
}

/// Lets a device do some work, unless it is lost, and tells whether that got anywhere.
fn advance(ordinal: c_int, work: impl FnOnce(&mut Gpu) -> Outcome<bool>) -> bool {
    let attempt = |gpu: &mut Gpu| {
        Ok(gpu.lost.is_none()
            && work(gpu).unwrap_or_else(|failure| {
                fail(gpu, ordinal, failure);
                true
            }))
    };
    with_gpu(ordinal, attempt).unwrap_or(false)
}

entry_points! {
    fn async_copy(
        to: *mut c_void, to_agent: Handle, from: *const c_void, from_agent: Handle, bytes: usize, count: u32,
        after: *const Handle, done: Handle
    ) {
        require(after.is_null() == (count == 0), "the signals to wait for must be null exactly when there are none")?;
        let ordinal = ordinal_of(to_agent.max(from_agent))?;
        require(to_agent == from_agent || to_agent.min(from_agent) == CPU, "copies between GPUs are not emulated")?;
        let after = if count == 0 { Vec::new() } else { std::slice::from_raw_parts(after, count as usize).to_vec() };
        let transfer = Transfer { from: (from as u64, from_agent == CPU), to: (to as u64, to_agent == CPU), bytes, after };
        let mut library = lock(&LIBRARY);
        let signal = library.signals.get_mut(&done).ok_or_else(|| unknown("signal"))?;
        (signal.ordinal, signal.source) = (Some(ordinal), (bytes > 0).then_some(Source::Copy(transfer)));
        Ok(())
    }

    fn queue_create(
        agent: Handle, size: u32, kind: u32, callback: QueueCallback, data: *mut c_void, _: u32, _: u32,
        to: *mut *mut hsa::Queue
    ) {
        require(size.is_power_of_two() && (64..=256).contains(&size), "the size is no power of two from 64 to 256")?;
        let mut ring = MmapMut::map_anon(64 * size as usize).map_err(|cause| Failure::invalid(cause.to_string()))?;
        ring.chunks_mut(64).for_each(|slot| slot[0] = hsa::PACKET_INVALID as u8);
        let (ordinal, base_address, id) = (ordinal_of(agent)?, ring.as_ptr() as u64, new_handle() as Handle);
        let mut public = Box::new(hsa::Queue { kind, features: 1, base_address, doorbell_signal: id, size, id });
        *to = &raw mut *public;
        let callback = (callback, data as usize);
        let queue = Queue { ordinal, public, ring: ring.into(), callback, is_timed: false, reserved: 0, rung: 0, read: 0 };
        lock(&LIBRARY).queues.insert(*to as usize, queue);
        Ok(())
    }

    fn queue_destroy(queue: *mut hsa::Queue) {
        let ordinal = lock(&LIBRARY).queues.get(&(queue as usize)).ok_or_else(|| unknown("queue"))?.ordinal;
        with_gpu(ordinal, |_| lock(&LIBRARY).queues.remove(&(queue as usize)).map(drop).ok_or_else(|| unknown("queue")))
    }

    fn set_profiler_enabled(queue: *mut hsa::Queue, enable: c_int) {
        lock(&LIBRARY).queues.get_mut(&(queue as usize)).ok_or_else(|| unknown("queue"))?.is_timed = enable != 0;
        Ok(())
    }

    fn get_dispatch_time(_: Handle, signal: Handle, to: *mut [u64; 2]) {
        *to = [lock(&LIBRARY).signals.get(&signal).and_then(|signal| signal.ticks).ok_or_else(|| unknown("timed signal"))?; 2];
        Ok(())
    }

    fn signal_create(value: i64, _: u32, _: *const Handle, to: *mut Handle) {
        *to = new_handle() as Handle;
        lock(&LIBRARY).signals.insert(*to, Signal { value, ..Signal::default() });
        Ok(())
    }

    fn signal_destroy(signal: Handle) { lock(&LIBRARY).signals.remove(&signal).map(drop).ok_or_else(|| unknown("signal")) }
}

pub(super) extern "C" fn queue_add_write_index(queue: *const hsa::Queue, count: u64) -> u64 {
    lock(&LIBRARY).queues.get_mut(&(queue as usize)).map_or(0, |queue| {
        queue.reserved += count;
        queue.reserved - count
    })
}

/// A producer that finds the ring full is waiting, so one packet runs.
pub(super) extern "C" fn queue_load_read_index(queue: *const hsa::Queue) -> u64 {
    let state = lock(&LIBRARY)
        .queues
        .get(&(queue as usize))
        .map(|own| (own.ordinal, own.read, own.rung, own.public.size));
    let Some((ordinal, read, rung, size)) = state else { return 0 };
    if rung - read >= u64::from(size) - 1 {
        advance(ordinal, |gpu| match step(gpu, ordinal, queue as usize)? {
            Step::Needs(signal) => reach(gpu, ordinal, signal),
            _ => Ok(true),
        });
    }
    read
}

pub(super) extern "C" fn signal_store(signal: Handle, value: i64) {
    let Library { queues, signals, .. } = &mut *lock(&LIBRARY);
    let Some((address, queue)) = queues.iter_mut().find(|(_, queue)| queue.public.doorbell_signal == signal)
    else {
        return signals.get_mut(&signal).into_iter().for_each(|signal| signal.value = value);
    };
    while queue.rung <= value as u64 && queue.rung < queue.reserved {
        if let Some(signal) = signals.get_mut(&queue.packet(queue.rung).completion_signal) {
            (signal.ordinal, signal.source) = (Some(queue.ordinal), Some(Source::Packet(*address)));
        }
        queue.rung += 1;
    }
}

pub(super) extern "C" fn signal_load(signal: Handle) -> i64 {
    lock(&LIBRARY).signals.get(&signal).map_or(-1, |signal| signal.value)
}

/// It does the work, and then gives the value from before, as a wait that ends early may.
pub(super) extern "C" fn signal_wait(signal: Handle, _: c_int, _: i64, ticks: u64, _: c_int) -> i64 {
    let (value, ordinal) =
        lock(&LIBRARY).signals.get(&signal).map_or((-1, None), |signal| (signal.value, signal.ordinal));
    if value > 0 && !ordinal.is_some_and(|ordinal| advance(ordinal, |gpu| reach(gpu, ordinal, signal))) {
        std::thread::sleep(Duration::from_nanos(ticks).min(Duration::from_millis(1)));
    }
    value
}
