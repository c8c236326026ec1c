//! The driver for NVIDIA GPUs, over a [`cuda::Api`] table.
//!
//! It works in each device's primary context, which cuBLAS and PyTorch also use, so addresses can be shared.

use std::alloc::Layout;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use parking_lot::Mutex;
use smallvec::SmallVec;
use wavetile_ir::DType;

use super::{
    Dispatch, Driver, Graphs, Handle, Info, TiledTensor, check_ordinal, copy_text, failure, library, text_in,
};
use crate::error::{ensure, error};
use crate::{Result, cuda, hipfile};

pub(crate) struct Cuda {
    api: &'static cuda::Api,
    ordinal: u32,
    device: cuda::Device,
    /// Never released: that would end it for a library that uses it without retaining it.
    context: Handle,
    version: (c_int, c_int),
    /// The layout of each piece of pinned memory that is ours and not the driver's, by its address.
    registered: Mutex<HashMap<usize, Layout>>,
}

fn check(api: &cuda::Api, doing: &str, status: cuda::Status) -> Result<()> {
    if status == cuda::SUCCESS {
        return Ok(());
    }
    let (mut name, mut text) = (null(), null());
    status!(api, get_error_name(status, &mut name));
    status!(api, get_error_string(status, &mut text));
    // SAFETY: each is still null, or a string that the driver keeps for ever.
    let (name, text) = unsafe { (copy_text(name), copy_text(text)) };
    Err(failure(doing, status, name, text))
}

/// The first release of CUDA that reads this PTX, for the versions that our compiler writes.
fn cuda_for(ptx: &[u8]) -> Option<(c_int, c_int)> {
    match ptx.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b".version "))? {
        b"8.1" => Some((12, 1)),
        b"8.4" => Some((12, 4)),
        b"8.7" => Some((12, 8)),
        _ => None,
    }
}

impl Cuda {
    /// How many GPUs the installed driver finds: at least one, or an error.
    pub fn count() -> Result<u32> {
        let (api, mut count) = (library::cuda()?, 0);
        call!(api, "starting CUDA", init(0))?;
        call!(api, "counting GPUs", device_get_count(&mut count))?;
        ensure!(count > 0, NoDevice, "the CUDA driver finds no GPU");
        Ok(count as u32)
    }

    pub fn open(ordinal: u32) -> Result<Cuda> {
        check_ordinal("CUDA", ordinal, Cuda::count()?)?;
        let api = library::cuda()?;
        let (mut device, mut context, mut version) = (0, null_mut(), 0);
        call!(api, "finding the device", device_get(&mut device, ordinal as c_int))?;
        call!(api, "opening the device", device_primary_ctx_retain(&mut context, device))?;
        call!(api, "asking for CUDA's version", driver_get_version(&mut version))?;
        let version = (version / 1000, version % 1000 / 10);
        Ok(Cuda { api, ordinal, device, context: Handle(context), version, registered: Mutex::default() })
    }

    /// Huge pages are quicker to pin than the driver's own memory, and let a disk fill them in few requests.
    fn pin_huge_pages(&self, bytes: usize) -> Option<Handle> {
        const HUGE_PAGE: usize = 2 << 20;
        let layout = Layout::from_size_align(bytes, HUGE_PAGE).ok().filter(|_| bytes >= HUGE_PAGE)?;
        // SAFETY: the layout is not empty, the advice and the zeros are for exactly its bytes, and it is freed once.
        unsafe {
            let start = std::ptr::NonNull::new(std::alloc::alloc(layout))?.as_ptr();
            libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE);
            (0..bytes).step_by(4096).for_each(|at| start.add(at).write_volatile(0));
            if (self.api.mem_host_register)(start.cast(), bytes, cuda::MEMHOSTREGISTER_PORTABLE)
                != cuda::SUCCESS
            {
                std::alloc::dealloc(start, layout);
                return None;
            }
            self.registered.lock().insert(start as usize, layout);
            Some(Handle(start.cast()))
        }
    }

    fn attribute(&self, attribute: c_uint) -> Result<u32> {
        let mut value = 0;
        call!(self.api, "asking about the device", device_get_attribute(&mut value, attribute, self.device))?;
        Ok(value as u32)
    }
}

impl Driver for Cuda {
    fn enter(&self) -> Result<Option<usize>> {
        let mut current = null_mut();
        call!(self.api, "asking for the current context", ctx_get_current(&mut current))?;
        if current == self.context.0 {
            return Ok(None);
        }
        call!(self.api, "selecting the device", ctx_set_current(self.context.0))?;
        // A thread with no context keeps the first GPU's, which CUDA's own runtime would give it anyway.
        Ok((!current.is_null() || self.ordinal != 0).then_some(current as usize))
    }

    fn leave(&self, previous: usize) {
        status!(self.api, ctx_set_current(previous as _));
    }

    fn info(&self) -> Result<Info> {
        let mut name = [0u8; 256];
        call!(
            self.api,
            "asking about the device",
            device_get_name(name.as_mut_ptr().cast(), 256, self.device)
        )?;
        let major = self.attribute(cuda::COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(cuda::COMPUTE_CAPABILITY_MINOR)?;
        Ok(Info {
            driver: "cuda",
            ordinal: self.ordinal,
            name: text_in(&name),
            // From Hopper on, the `a` target has the instructions that only this chip has.
            target: format!("sm_{major}{minor}{}", if major >= 9 { "a" } else { "" }),
            compute_units: self.attribute(cuda::MULTIPROCESSOR_COUNT)?,
            max_threads_in_x: u64::MAX,
        })
    }

    fn memory_info(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        call!(self.api, "asking about memory", mem_get_info(&mut free, &mut total))?;
        Ok((free as u64, total as u64))
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut address = 0;
        call!(self.api, "allocating", mem_alloc(&mut address, bytes as usize))?;
        Ok(address)
    }

    fn free(&self, address: u64) -> Result<()> {
        call!(self.api, "freeing", mem_free(address))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        if let Some(address) = self.pin_huge_pages(bytes) {
            return Ok(address);
        }
        let mut address = null_mut();
        call!(
            self.api,
            "pinning host memory",
            mem_host_alloc(&mut address, bytes, cuda::MEMHOSTALLOC_PORTABLE)
        )?;
        Ok(Handle(address))
    }

    fn allocate_coherent(&self, bytes: usize) -> Result<Handle> {
        let (mut address, mut mode) = (null_mut(), cuda::STREAM_CAPTURE_MODE_RELAXED);
        let flags = cuda::MEMHOSTALLOC_PORTABLE | cuda::MEMHOSTALLOC_DEVICEMAP;
        // In any other mode, an allocation ends another framework's capture with an error.
        call!(self.api, "relaxing the capture mode", thread_exchange_stream_capture_mode(&mut mode))?;
        let outcome = call!(self.api, "pinning host memory", mem_host_alloc(&mut address, bytes, flags));
        call!(self.api, "restoring the capture mode", thread_exchange_stream_capture_mode(&mut mode))?;
        outcome.map(|()| Handle(address))
    }

    fn free_pinned(&self, address: Handle) -> Result<()> {
        let Some(layout) = self.registered.lock().remove(&(address.0 as usize)) else {
            return call!(self.api, "freeing host memory", mem_free_host(address.0));
        };
        let outcome = call!(self.api, "unpinning host memory", mem_host_unregister(address.0));
        // SAFETY: it was allocated with this layout, and its last copy has ended.
        unsafe { std::alloc::dealloc(address.0.cast(), layout) };
        outcome
    }

    fn start_upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        call!(self.api, "uploading", memcpy_htod_async(to, from.as_ptr().cast(), from.len(), stream.0))
    }

    fn download(&self, from: u64, to: &mut [u8], stream: Handle) -> Result<()> {
        call!(self.api, "downloading", memcpy_dtoh_async(to.as_mut_ptr().cast(), from, to.len(), stream.0))?;
        self.wait_for_stream(stream)
    }

    fn copy(&self, from: u64, to: u64, bytes: u64, stream: Handle) -> Result<()> {
        call!(self.api, "copying", memcpy_dtod_async(to, from, bytes as usize, stream.0))
    }

    fn clear(&self, address: u64, bytes: u64, stream: Handle) -> Result<()> {
        call!(self.api, "clearing", memset_d8_async(address, 0, bytes as usize, stream.0))
    }

    /// `CU_JIT_SPLIT_COMPILE` is three times as quick for a whole model, but its threads print their remarks and end
    /// the process on an error.
    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        let ptx = CString::new(image).map_err(|_| error!(Module, "the PTX holds a zero byte"))?;
        let mut log = vec![0u8; 16 << 10];
        let mut options = [cuda::JIT_ERROR_LOG_BUFFER, cuda::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option that is a number travels in the pointer itself.
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), log.len() as _];
        let mut module = null_mut();
        let loaded = call!(
            self.api,
            "compiling the PTX",
            module_load_data_ex(
                &mut module,
                ptx.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            )
        );
        match loaded {
            Ok(()) => Ok(Handle(module)),
            Err(error) => {
                let (major, minor) = self.version;
                let remedy = cuda_for(image).filter(|needed| *needed > self.version).map(|(a, b)| {
                    format!(
                        "; it needs a driver for CUDA {a}.{b} or later, and this one is for {major}.{minor}"
                    )
                });
                let message = format!("{error}{}\n{}", remedy.unwrap_or_default(), text_in(&log));
                Err(crate::Error::new(error.kind(), message.trim_end()))
            }
        }
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        call!(self.api, "unloading", module_unload(module.0))
    }

    fn function(&self, module: Handle, symbol: &CStr, dynamic_shared_bytes: u32) -> Result<Handle> {
        let mut function = null_mut();
        call!(self.api, "finding it", module_get_function(&mut function, module.0, symbol.as_ptr()))?;
        // A kernel must opt in to more than 48 KiB, static memory included.
        if dynamic_shared_bytes > 0 {
            let attribute = cuda::MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = dynamic_shared_bytes as c_int;
            call!(self.api, "reserving its shared memory", func_set_attribute(function, attribute, bytes))?;
        }
        Ok(Handle(function))
    }

    fn launch(&self, dispatch: &Dispatch, stream: Handle) -> Result<()> {
        let Dispatch {
            function,
            grid: [x, y, z],
            threads,
            dynamic_shared_bytes: shared,
            arguments: (bytes, offsets),
            starts_early,
        } = *dispatch;
        // Given a pointer to each argument, the driver lays them out as the kernel declares them.
        let (mut pointers, start) = (SmallVec::<[*mut c_void; 32]>::new(), bytes.as_ptr());
        offsets.iter().for_each(|offset| pointers.push(start.wrapping_add(*offset) as _));
        let parameters = if pointers.is_empty() { null_mut() } else { pointers.as_mut_ptr() };
        let (function, stream) = (function.0, stream.0);
        // Before CUDA 12.3, a graph cannot capture a launch that starts early.
        if !starts_early || self.version < (12, 3) {
            return call!(
                self.api,
                "the launch",
                launch_kernel(function, x, y, z, threads, 1, 1, shared, stream, parameters, null_mut())
            );
        }
        let mut early =
            cuda::LaunchAttribute { id: cuda::PROGRAMMATIC_STREAM_SERIALIZATION, padding: 0, value: [0; 16] };
        early.value[0] = 1;
        let configuration = cuda::LaunchConfig {
            grid: [x, y, z],
            block: [threads, 1, 1],
            dynamic_shared_bytes: shared,
            stream,
            attributes: &mut early,
            attribute_count: 1,
        };
        call!(self.api, "the launch", launch_kernel_ex(&configuration, function, parameters, null_mut()))
    }

    fn tensor_map(&self, tensor: &TiledTensor) -> Result<[u8; 128]> {
        let element = match (tensor.dtype, tensor.dtype.bits()) {
            (DType::F16, _) => cuda::MAP_FLOAT16,
            (DType::BF16, _) => cuda::MAP_BFLOAT16,
            (DType::F32, _) => cuda::MAP_FLOAT32,
            (DType::F64, _) => cuda::MAP_FLOAT64,
            (DType::I32, _) => cuda::MAP_INT32,
            (DType::I64, _) => cuda::MAP_INT64,
            (_, 64) => cuda::MAP_UINT64,
            (_, 32) => cuda::MAP_UINT32,
            (_, 16) => cuda::MAP_UINT16,
            _ => cuda::MAP_UINT8,
        };
        let swizzle = match tensor.swizzle_bytes {
            32 => cuda::MAP_SWIZZLE_32B,
            64 => cuda::MAP_SWIZZLE_64B,
            128 => cuda::MAP_SWIZZLE_128B,
            _ => cuda::MAP_SWIZZLE_NONE,
        };
        let mut map = cuda::TensorMap([0; 128]);
        let steps = [1; 5];
        call!(
            self.api,
            "encoding a tensor map",
            tensor_map_encode_tiled(
                &mut map,
                element,
                tensor.tile.len() as u32,
                tensor.address as _,
                tensor.extents.as_ptr(),
                tensor.strides.as_ptr(),
                tensor.tile.as_ptr(),
                steps.as_ptr(),
                cuda::MAP_INTERLEAVE_NONE,
                swizzle,
                cuda::MAP_L2_PROMOTION_L2_128B,
                cuda::MAP_FLOAT_OOB_FILL_NONE
            )
        )?;
        Ok(map.0)
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        call!(self.api, "creating a stream", stream_create(&mut stream, cuda::STREAM_NON_BLOCKING))?;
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
        let flags = if timed { 0 } else { cuda::EVENT_DISABLE_TIMING };
        call!(self.api, "creating an event", event_create(&mut event, flags))?;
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
        match status!(self.api, event_query(event.0)) {
            cuda::ERROR_NOT_READY => Ok(false),
            status => check(self.api, "work on the device", status).map(|()| true),
        }
    }

    fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let mut milliseconds = 0.0;
        call!(self.api, "timing", event_elapsed_time(&mut milliseconds, start.0, stop.0))?;
        Ok(milliseconds)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }

    fn direct_files(&self) -> Result<&'static hipfile::Api, String> {
        library::cufile()
    }

    fn are_direct_files_named(&self) -> bool {
        library::is_cufile_named()
    }
}

impl Graphs for Cuda {
    /// A capture also gives the graph the edges of launches that start early.
    fn describe(
        &self,
        launches: &[Dispatch],
        recorder: &mut dyn FnMut() -> Result<Handle>,
    ) -> Result<Handle> {
        let (stream, mut template) = (recorder()?, null_mut());
        let mode = cuda::STREAM_CAPTURE_MODE_RELAXED;
        call!(self.api, "starting a capture", stream_begin_capture(stream.0, mode))?;
        let recorded = launches.iter().try_for_each(|dispatch| self.launch(dispatch, stream));
        let ended = call!(self.api, "ending a capture", stream_end_capture(stream.0, &mut template));
        if recorded.is_err() && ended.is_ok() {
            _ = self.destroy_template(Handle(template));
        }
        recorded.and(ended).map(|()| Handle(template))
    }

    fn destroy_template(&self, template: Handle) -> Result<()> {
        call!(self.api, "destroying a graph's template", graph_destroy(template.0))
    }

    fn create_graph(&self, template: Handle) -> Result<Handle> {
        let mut graph = null_mut();
        call!(self.api, "making a graph", graph_instantiate_with_flags(&mut graph, template.0, 0))?;
        Ok(Handle(graph))
    }

    fn can_update(&self) -> bool {
        true
    }

    fn update_graph(&self, graph: Handle, template: Handle) -> bool {
        let mut details = cuda::UpdateResult::default();
        let status = status!(self.api, graph_exec_update(graph.0, template.0, &mut details));
        status == cuda::SUCCESS
    }

    fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        call!(self.api, "launching a graph", graph_launch(graph.0, stream.0))
    }

    fn destroy_graph(&self, graph: Handle) -> Result<()> {
        call!(self.api, "destroying a graph", graph_exec_destroy(graph.0))
    }
}
