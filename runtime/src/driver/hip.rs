//! The driver for AMD GPUs and the emulator, over a [`hip::Api`] table.

use std::any::Any;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use super::{
    Dispatch, Driver, Graphs, Handle, Info, check_elf, check_ordinal, copy_text, failure, library, text_in,
};
use crate::error::ensure;
use crate::{Result, hip, hipfile};

type Files = Result<&'static hipfile::Api, String>;

pub(crate) struct Hip {
    api: &'static hip::Api,
    /// `None` is the installed hipFile, which is opened only when weights are first read.
    files: Option<Files>,
    ordinal: c_int,
    _owner: Box<dyn Any + Send + Sync>,
}

fn check(api: &hip::Api, doing: &str, status: hip::Status) -> Result<()> {
    if status == hip::SUCCESS {
        return Ok(());
    }
    // SAFETY: both give null or a string that lasts until this thread's next call.
    let (text, name) =
        unsafe { (copy_text((api.get_error_string)(status)), copy_text((api.get_error_name)(status))) };
    // From HIP 7 an error stays set until it is read, and another framework would take it for its own.
    status!(api, get_last_error());
    Err(failure(doing, status, name, text))
}

fn count(api: &hip::Api) -> Result<u32> {
    let mut count = 0;
    call!(api, "starting HIP", init(0))?;
    call!(api, "counting GPUs", get_device_count(&mut count))?;
    ensure!(count > 0, NoDevice, "the HIP driver finds no GPU");
    Ok(count as u32)
}

/// Gives `work` a kernel's packed arguments in the form of a launch's `extra`.
#[inline]
fn with_extra<T>(bytes: &[u8], work: impl FnOnce(*mut *mut c_void) -> T) -> T {
    let mut size = bytes.len();
    let mut words: [*mut c_void; 5] = [
        hip::LAUNCH_PARAM_BUFFER_POINTER as _,
        bytes.as_ptr() as _,
        hip::LAUNCH_PARAM_BUFFER_SIZE as _,
        (&raw mut size).cast(),
        hip::LAUNCH_PARAM_END as _,
    ];
    work(if bytes.is_empty() { null_mut() } else { words.as_mut_ptr() })
}

impl Hip {
    /// How many GPUs the installed library finds: at least one, or an error.
    pub fn count() -> Result<u32> {
        count(library::hip()?)
    }

    /// The ordinal of this thread's current device in the installed library.
    pub fn current() -> Result<u32> {
        let (api, mut current) = (library::hip()?, 0);
        count(api)?;
        call!(api, "asking for the current device", get_device(&mut current)).map(|()| current as u32)
    }

    /// A device of the installed library.
    pub fn open(ordinal: u32) -> Result<Hip> {
        Hip::new(library::hip()?, None, ordinal, Box::new(()))
    }

    pub fn new(
        api: &'static hip::Api,
        files: Option<Files>,
        ordinal: u32,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Hip> {
        check_ordinal("HIP", ordinal, count(api)?)?;
        Ok(Hip { api, files, ordinal: ordinal as c_int, _owner: owner })
    }
}

impl Driver for Hip {
    fn enter(&self) -> Result<Option<usize>> {
        let mut current = 0;
        call!(self.api, "asking for the current device", get_device(&mut current))?;
        if current == self.ordinal {
            return Ok(None);
        }
        call!(self.api, "selecting the device", set_device(self.ordinal))?;
        Ok(Some(current as usize))
    }

    fn leave(&self, previous: usize) {
        _ = call!(self.api, "restoring the device", set_device(previous as c_int));
    }

    fn info(&self) -> Result<Info> {
        let mut properties = hip::DeviceProperties::default();
        call!(self.api, "asking about the device", get_device_properties(&mut properties, self.ordinal))?;
        Ok(Info {
            driver: "hip",
            ordinal: self.ordinal as u32,
            name: text_in(&properties.name),
            target: text_in(&properties.gcn_arch_name),
            compute_units: properties.multi_processor_count as u32,
            max_threads_in_x: u32::MAX.into(),
        })
    }

    fn memory_info(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        call!(self.api, "asking about memory", mem_get_info(&mut free, &mut total))?;
        Ok((free as u64, total as u64))
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut address = null_mut();
        call!(self.api, "allocating", malloc(&mut address, bytes as usize))?;
        Ok(address as u64)
    }

    fn free(&self, address: u64) -> Result<()> {
        call!(self.api, "freeing", free(address as _))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        let mut address = null_mut();
        call!(self.api, "pinning host memory", host_malloc(&mut address, bytes, hip::HOST_MALLOC_PORTABLE))?;
        Ok(Handle(address))
    }

    fn allocate_coherent(&self, bytes: usize) -> Result<Handle> {
        let (mut address, mut mode) = (null_mut(), hip::CAPTURE_MODE_RELAXED);
        let flags = hip::HOST_MALLOC_PORTABLE | hip::HOST_MALLOC_COHERENT;
        // In any other mode, an allocation ends another framework's capture with an error.
        call!(self.api, "relaxing the capture mode", thread_exchange_stream_capture_mode(&mut mode))?;
        let outcome = call!(self.api, "pinning host memory", host_malloc(&mut address, bytes, flags));
        call!(self.api, "restoring the capture mode", thread_exchange_stream_capture_mode(&mut mode))?;
        outcome.map(|()| Handle(address))
    }

    fn free_pinned(&self, address: Handle) -> Result<()> {
        call!(self.api, "freeing host memory", host_free(address.0))
    }

    fn start_upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        let kind = hip::MEMCPY_HOST_TO_DEVICE;
        call!(self.api, "uploading", memcpy_async(to as _, from.as_ptr().cast(), from.len(), kind, stream.0))
    }

    fn download(&self, from: u64, to: &mut [u8], stream: Handle) -> Result<()> {
        let kind = hip::MEMCPY_DEVICE_TO_HOST;
        call!(
            self.api,
            "downloading",
            memcpy_async(to.as_mut_ptr().cast(), from as _, to.len(), kind, stream.0)
        )?;
        self.wait_for_stream(stream)
    }

    fn copy(&self, from: u64, to: u64, bytes: u64, stream: Handle) -> Result<()> {
        let kind = hip::MEMCPY_DEVICE_TO_DEVICE;
        call!(self.api, "copying", memcpy_async(to as _, from as _, bytes as usize, kind, stream.0))
    }

    fn clear(&self, address: u64, bytes: u64, stream: Handle) -> Result<()> {
        call!(self.api, "clearing", memset_async(address as _, 0, bytes as usize, stream.0))
    }

    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        check_elf(image)?;
        let mut module = null_mut();
        call!(self.api, "loading the code object", module_load_data(&mut module, image.as_ptr().cast()))?;
        Ok(Handle(module))
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        call!(self.api, "unloading", module_unload(module.0))
    }

    fn function(&self, module: Handle, symbol: &CStr, _: u32) -> Result<Handle> {
        let mut function = null_mut();
        call!(self.api, "finding it", module_get_function(&mut function, module.0, symbol.as_ptr()))?;
        Ok(Handle(function))
    }

    fn launch(&self, dispatch: &Dispatch, stream: Handle) -> Result<()> {
        let Dispatch { function, grid: [x, y, z], threads, dynamic_shared_bytes: shared, .. } = *dispatch;
        with_extra(dispatch.arguments.0, |extra| {
            call!(
                self.api,
                "the launch",
                module_launch_kernel(function.0, x, y, z, threads, 1, 1, shared, stream.0, null_mut(), extra)
            )
        })
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        call!(
            self.api,
            "creating a stream",
            stream_create_with_flags(&mut stream, hip::STREAM_NON_BLOCKING)
        )?;
        Ok(Handle(stream))
    }

    /// HIP spreads the streams of one priority over four hardware queues, where a copy waits for the kernels of
    /// whichever stream shares its queue. Another priority has four of its own.
    fn create_transfer_stream(&self) -> Result<Handle> {
        let (mut stream, flags) = (null_mut(), hip::STREAM_NON_BLOCKING);
        call!(self.api, "creating a stream", stream_create_with_priority(&mut stream, flags, -1))?;
        Ok(Handle(stream))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        call!(self.api, "destroying a stream", stream_destroy(stream.0))
    }

    fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        call!(self.api, "work on the device", stream_synchronize(stream.0))
    }

    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()> {
        call!(self.api, "ordering two streams", stream_wait_event(stream.0, event.0, 0))
    }

    fn create_event(&self, timed: bool) -> Result<Handle> {
        let mut event = null_mut();
        let flags = if timed { 0 } else { hip::EVENT_DISABLE_TIMING };
        call!(self.api, "creating an event", event_create_with_flags(&mut event, flags))?;
        Ok(Handle(event))
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        call!(self.api, "destroying an event", event_destroy(event.0))
    }

    fn record_event(&self, event: Handle, stream: Handle) -> Result<()> {
        call!(self.api, "recording an event", event_record(event.0, stream.0))
    }

    fn wait_for_event(&self, event: Handle) -> Result<()> {
        call!(self.api, "work on the device", event_synchronize(event.0))
    }

    fn event_is_done(&self, event: Handle) -> Result<bool> {
        let status = status!(self.api, event_query(event.0));
        if status == hip::ERROR_NOT_READY {
            status!(self.api, get_last_error());
            return Ok(false);
        }
        check(self.api, "work on the device", status).map(|()| true)
    }

    fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let mut milliseconds = 0.0;
        call!(self.api, "timing", event_elapsed_time(&mut milliseconds, start.0, stop.0))?;
        Ok(milliseconds)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }

    fn direct_files(&self) -> Files {
        self.files.clone().unwrap_or_else(library::hipfile)
    }

    fn are_direct_files_named(&self) -> bool {
        self.files.is_some() || library::is_hipfile_named()
    }

    fn is_foreign(&self, address: u64) -> Result<bool> {
        let mut memory = hip::PointerAttributes::default();
        call!(self.api, "asking about memory", pointer_get_attributes(&mut memory, address as _))?;
        Ok((memory.kind, memory.device) != (hip::MEMORY_TYPE_DEVICE, self.ordinal)
            || memory.flags & hip::DEVICE_MALLOC_FINE_GRAINED != 0)
    }
}

/// A graph is never updated. HIP keeps the device memory of every update until the graph is destroyed, and when that
/// runs out, an update reports success and leaves the old arguments.
impl Graphs for Hip {
    /// Nothing is captured. While any stream captures, another thread's synchronous call of HIP fails, and ends the
    /// capture with an error too.
    fn describe(&self, launches: &[Dispatch], _: &mut dyn FnMut() -> Result<Handle>) -> Result<Handle> {
        let (mut template, mut last) = (null_mut(), None);
        call!(self.api, "describing a graph", graph_create(&mut template, 0))?;
        let added = launches.iter().try_for_each(|dispatch| {
            with_extra(dispatch.arguments.0, |extra| {
                let Dispatch { function: Handle(function), grid, threads, dynamic_shared_bytes, .. } =
                    *dispatch;
                let (block, params, mut node) = ([threads, 1, 1], null_mut(), null_mut());
                let after = last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
                let kernel = hip::KernelNode { block, extra, function, grid, params, dynamic_shared_bytes };
                call!(
                    self.api,
                    "describing a launch",
                    graph_add_kernel_node(&mut node, template, after, last.iter().len(), &kernel)
                )?;
                last = Some(node);
                Ok(())
            })
        });
        added.map(|()| Handle(template)).inspect_err(|_| _ = self.destroy_template(Handle(template)))
    }

    fn destroy_template(&self, template: Handle) -> Result<()> {
        call!(self.api, "destroying a graph's template", graph_destroy(template.0))
    }

    fn create_graph(&self, template: Handle) -> Result<Handle> {
        let mut graph = null_mut();
        call!(self.api, "making a graph", graph_instantiate_with_flags(&mut graph, template.0, 0))?;
        Ok(Handle(graph))
    }

    fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        call!(self.api, "launching a graph", graph_launch(graph.0, stream.0))
    }

    fn destroy_graph(&self, graph: Handle) -> Result<()> {
        call!(self.api, "destroying a graph", graph_exec_destroy(graph.0))
    }
}
