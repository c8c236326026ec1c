//! The driver for AMD GPUs with no HIP, over an [`hsa::Api`] table.
//!
//! ROCR has agents, pools, queues of packets and signals. Streams and events are built from those here.

/// Calls an entry point and checks its status.
macro_rules! call {
    ($api:expr, $doing:literal, $($call:tt)+) => {
        $crate::driver::hsa::agent::check($api, $doing, status!($api, $($call)+))
    };
}

mod agent;
mod ring;
mod stream;

use std::any::Any;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::agent::{Agent, HostMemory, Signal, ask};
use self::ring::Kernel;
use self::stream::{Side, Stream};
use super::{Dispatch, Driver, Graphs, Handle, Info, check_elf, library};
use crate::error::error;
use crate::{Result, hipfile, hsa};

/// What goes through pinned memory at a time, when the caller's own is not pinned.
const BOUNCE_BYTES: usize = 4 << 20;
const ZERO_BYTES: u64 = 64 << 10;

pub(crate) struct Hsa {
    default_stream: Mutex<Stream>,
    bounce: Mutex<Option<HostMemory>>,
    zeros: HostMemory,
    agent: Arc<Agent>,
}

struct Module {
    reader: hsa::Handle,
    executable: hsa::Handle,
    /// A function's handle points to one of these.
    kernels: Mutex<Vec<Arc<Kernel>>>,
}

struct Event {
    is_timed: bool,
    signals: Mutex<Vec<Arc<Signal>>>,
}

fn into_handle<T>(value: T) -> Handle {
    Handle(Box::into_raw(Box::new(value)).cast())
}

/// What a live handle stands for.
fn behind<T>(handle: &Handle) -> &T {
    // SAFETY: `Driver` requires a handle that this driver made for this sort of thing, and has not destroyed.
    unsafe { &*handle.0.cast() }
}

fn take<T>(handle: Handle) -> Box<T> {
    // SAFETY: as above, and a handle is destroyed once.
    unsafe { Box::from_raw(handle.0.cast()) }
}

impl Hsa {
    /// How many GPUs the installed library finds: at least one, or an error.
    pub fn count() -> Result<u32> {
        Ok(agent::gpus(library::hsa()?)?.len() as u32)
    }

    /// A device of the installed library.
    pub fn open(ordinal: u32) -> Result<Hsa> {
        Hsa::new(library::hsa()?, ordinal, Box::new(()))
    }

    pub fn new(api: &'static hsa::Api, ordinal: u32, owner: Box<dyn Any + Send + Sync>) -> Result<Hsa> {
        let agent = Agent::open(api, ordinal, owner)?;
        let zeros = HostMemory::new(&agent, agent.pools.staging, ZERO_BYTES as usize)?;
        Ok(Hsa { default_stream: Mutex::new(Stream::new(&agent)), bounce: Mutex::new(None), zeros, agent })
    }

    fn stream<'a>(&'a self, handle: &'a Handle) -> &'a Mutex<Stream> {
        if handle.0.is_null() { &self.default_stream } else { behind(handle) }
    }

    /// The copy engines reach only pinned memory. `work` is given the buffer, and must wait for its copies.
    fn bouncing(&self, work: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let kept = self.bounce.lock().take();
        let mut bounce =
            kept.map_or_else(|| HostMemory::new(&self.agent, self.agent.pools.staging, BOUNCE_BYTES), Ok)?;
        let outcome = work(bounce.as_mut());
        *self.bounce.lock() = Some(bounce);
        outcome
    }
}

impl Driver for Hsa {
    fn enter(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn leave(&self, _: usize) {}

    fn info(&self) -> Result<Info> {
        self.agent.info()
    }

    fn set_timeout(&self, limit: Option<Duration>) {
        *self.agent.timeout.lock() = limit;
    }

    fn memory_info(&self) -> Result<(u64, u64)> {
        let Agent { api, gpu, ref pools, .. } = *self.agent;
        let free = ask(api, api.agent_get_info, gpu, hsa::AGENT_FREE_BYTES)?;
        Ok((free, ask(api, api.pool_get_info, pools.device, hsa::POOL_SIZE)?))
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut address = null_mut();
        call!(
            self.agent.api,
            "allocating",
            pool_allocate(self.agent.pools.device, bytes as usize, 0, &mut address)
        )?;
        Ok(address as u64)
    }

    fn free(&self, address: u64) -> Result<()> {
        call!(self.agent.api, "freeing", pool_free(address as _))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        self.agent.allocate_on_host(self.agent.pools.staging, bytes)
    }

    /// The pool for staging is a fine-grained one.
    fn allocate_coherent(&self, bytes: usize) -> Result<Handle> {
        self.allocate_pinned(bytes)
    }

    fn free_pinned(&self, address: Handle) -> Result<()> {
        self.free(address.0 as u64)
    }

    fn start_upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        self.stream(&stream).lock().copy(
            Side::Host(from.as_ptr() as u64),
            Side::Device(to),
            from.len() as u64,
        )
    }

    fn upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        self.bouncing(|bounce| {
            (to..).step_by(BOUNCE_BYTES).zip(from.chunks(BOUNCE_BYTES)).try_for_each(|(to, piece)| {
                bounce[..piece.len()].copy_from_slice(piece);
                self.start_upload(&bounce[..piece.len()], to, stream)?;
                self.wait_for_stream(stream)
            })
        })
    }

    fn download(&self, from: u64, to: &mut [u8], stream: Handle) -> Result<()> {
        self.bouncing(|bounce| {
            (from..).step_by(BOUNCE_BYTES).zip(to.chunks_mut(BOUNCE_BYTES)).try_for_each(|(from, piece)| {
                let host = Side::Host(bounce.as_mut_ptr() as u64);
                self.stream(&stream).lock().copy(Side::Device(from), host, piece.len() as u64)?;
                self.wait_for_stream(stream).map(|()| piece.copy_from_slice(&bounce[..piece.len()]))
            })
        })
    }

    fn copy(&self, from: u64, to: u64, bytes: u64, stream: Handle) -> Result<()> {
        self.stream(&stream).lock().copy(Side::Device(from), Side::Device(to), bytes)
    }

    /// ROCR's own fill blocks the host and writes only whole words. So some zeros are copied in, and then doubled.
    fn clear(&self, address: u64, bytes: u64, stream: Handle) -> Result<()> {
        let (mut stream, mut done) = (self.stream(&stream).lock(), bytes.min(ZERO_BYTES));
        stream.copy(Side::Host(self.zeros.address()), Side::Device(address), done)?;
        while done < bytes {
            stream.copy(Side::Device(address), Side::Device(address + done), done.min(bytes - done))?;
            done *= 2;
        }
        Ok(())
    }

    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        check_elf(image)?;
        let Agent { api, gpu, .. } = *self.agent;
        let (profile, mut reader, mut executable) =
            (ask(api, api.agent_get_info, gpu, hsa::AGENT_PROFILE)?, 0, 0);
        call!(
            api,
            "reading the code object",
            reader_create(image.as_ptr().cast(), image.len(), &mut reader)
        )?;
        let mut load = || {
            call!(
                api,
                "making an executable",
                executable_create(profile, hsa::ROUNDING_DEFAULT, null(), &mut executable)
            )?;
            call!(
                api,
                "loading the code object",
                executable_load(executable, gpu, reader, null(), null_mut())
            )?;
            call!(api, "linking the code object", executable_freeze(executable, null()))
        };
        let loaded = load();
        let module = into_handle(Module { reader, executable, kernels: Mutex::default() });
        loaded.map(|()| module).inspect_err(|_| _ = self.unload_module(module))
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        let (api, module) = (self.agent.api, take::<Module>(module));
        let unloaded = if module.executable == 0 {
            Ok(())
        } else {
            call!(api, "unloading", executable_destroy(module.executable))
        };
        call!(api, "unloading", reader_destroy(module.reader)).and(unloaded)
    }

    fn function(&self, module: Handle, symbol: &CStr, _: u32) -> Result<Handle> {
        let (Agent { api, gpu, .. }, module) = (&*self.agent, behind::<Module>(&module));
        let (name, mut symbol) =
            (CString::new([symbol.to_bytes(), b".kd"].concat()).expect("it has no zero"), 0);
        call!(api, "finding it", executable_get_symbol(module.executable, name.as_ptr(), gpu, &mut symbol))?;
        let size = |attribute| ask::<u32>(api, api.symbol_get_info, symbol, attribute);
        let kernel = Arc::new(Kernel {
            object: ask(api, api.symbol_get_info, symbol, hsa::KERNEL_OBJECT)?,
            argument_bytes: size(hsa::KERNEL_ARGUMENT_BYTES)? as usize,
            group_bytes: size(hsa::KERNEL_GROUP_BYTES)?,
            private_bytes: size(hsa::KERNEL_PRIVATE_BYTES)?,
        });
        module.kernels.lock().push(kernel.clone());
        Ok(Handle(Arc::as_ptr(&kernel).cast_mut().cast()))
    }

    fn launch(&self, dispatch: &Dispatch, stream: Handle) -> Result<()> {
        self.stream(&stream).lock().launch(behind(&dispatch.function), dispatch)
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(into_handle(Mutex::new(Stream::new(&self.agent))))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        self.stream(&stream).lock().retire()?;
        drop(take::<Mutex<Stream>>(stream));
        Ok(())
    }

    fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        let signals = self.stream(&stream).lock().frontier()?;
        signals.iter().try_for_each(|signal| signal.wait(None))
    }

    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()> {
        let signals = behind::<Event>(&event).signals.lock().clone();
        self.stream(&stream).lock().follow(signals);
        Ok(())
    }

    fn create_event(&self, is_timed: bool) -> Result<Handle> {
        Ok(into_handle(Event { is_timed, signals: Mutex::default() }))
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        drop(take::<Event>(event));
        Ok(())
    }

    fn record_event(&self, event: Handle, stream: Handle) -> Result<()> {
        let (event, mut stream) = (behind::<Event>(&event), self.stream(&stream).lock());
        *event.signals.lock() = if event.is_timed { vec![stream.mark()?] } else { stream.frontier()? };
        Ok(())
    }

    fn wait_for_event(&self, event: Handle) -> Result<()> {
        let signals = behind::<Event>(&event).signals.lock().clone();
        signals.iter().try_for_each(|signal| signal.wait(None))
    }

    fn event_is_done(&self, event: Handle) -> Result<bool> {
        let signals = behind::<Event>(&event).signals.lock();
        signals.iter().try_fold(true, |all, signal| Ok(signal.poll(0)? && all))
    }

    fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let end = |event: Handle| {
            let (signals, mut ticks) = (behind::<Event>(&event).signals.lock(), [0; 2]);
            let signal = signals.first().ok_or_else(|| error!(Driver, "the event was never recorded"))?;
            call!(self.agent.api, "timing", get_dispatch_time(self.agent.gpu, signal.raw, &mut ticks))
                .map(|()| ticks[1])
        };
        Ok((end(stop)?.wrapping_sub(end(start)?) as i64 as f64 * 1e3 / self.agent.ticks_per_second as f64)
            as f32)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }

    fn direct_files(&self) -> Result<&'static hipfile::Api, String> {
        Err("hipFile takes only memory that HIP has allocated".to_owned())
    }
}

impl Drop for Hsa {
    fn drop(&mut self) {
        _ = self.default_stream.get_mut().retire();
    }
}
