//! The driver for NVIDIA GPUs, over cudarc's bindings of the CUDA driver API.
//!
//! It works in each device's primary context, which cuBLAS and PyTorch also use, so addresses can be shared.

use std::alloc::Layout;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;
use smallvec::SmallVec;
use wavetile_ir::DType;

use super::{
    Dispatch, Driver, Graphs, Handle, Info, TiledTensor, check_ordinal, copy_text, failure, library, text_in,
};
use crate::error::{ensure, error};
use crate::{Result, hipfile};

pub(crate) struct Cuda {
    ordinal: u32,
    device: sys::CUdevice,
    /// Never released: that would end it for a library that uses it without retaining it.
    context: Handle,
    version: (c_int, c_int),
    /// The layout of each piece of pinned memory that is ours and not the driver's, by its address.
    registered: Mutex<HashMap<usize, Layout>>,
}

/// Calls the driver and gives its status.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: `Cuda::count` found the library. Handles and addresses are live, as `Driver` requires, and
        // every host pointer is to a value that outlives the call.
        unsafe { sys::$function($($argument),*) }
    };
}

/// Calls the driver and checks its status.
macro_rules! call {
    ($doing:literal, $($call:tt)+) => {
        check($doing, status!($($call)+))
    };
}

fn check(doing: &str, status: CUresult) -> Result<()> {
    if status as u32 == 0 {
        return Ok(());
    }
    let (mut name, mut text) = (null(), null());
    status!(cuGetErrorName(status, &mut name));
    status!(cuGetErrorString(status, &mut text));
    // SAFETY: each is still null, or a string that the driver keeps for ever.
    let (name, text) = unsafe { (copy_text(name), copy_text(text)) };
    Err(failure(doing, status as i32, name, text))
}

fn version() -> Result<(c_int, c_int)> {
    let mut version = 0;
    call!("asking for CUDA's version", cuDriverGetVersion(&mut version))?;
    Ok((version / 1000, version % 1000 / 10))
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
        // SAFETY: it only opens the driver's library. Without the library, any other call would panic.
        ensure!(unsafe { sys::is_culib_present() }, NoDevice, "libcuda is not in the loader's path");
        call!("starting CUDA", cuInit(0))?;
        let ((major, minor), mut count) = (version()?, 0);
        ensure!(
            major >= 12,
            Driver,
            "the driver is for CUDA {major}.{minor}, and wavetile needs 12.0 or later"
        );
        call!("counting GPUs", cuDeviceGetCount(&mut count))?;
        ensure!(count > 0, NoDevice, "the CUDA driver finds no GPU");
        Ok(count as u32)
    }

    pub fn open(ordinal: u32) -> Result<Cuda> {
        check_ordinal("CUDA", ordinal, Cuda::count()?)?;
        let (mut device, mut context) = (0, null_mut());
        call!("finding the device", cuDeviceGet(&mut device, ordinal as c_int))?;
        call!("opening the device", cuDevicePrimaryCtxRetain(&mut context, device))?;
        let version = version()?;
        Ok(Cuda { ordinal, device, context: Handle(context.cast()), version, registered: Mutex::default() })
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
            if sys::cuMemHostRegister_v2(start.cast(), bytes, sys::CU_MEMHOSTREGISTER_PORTABLE) as u32 != 0 {
                std::alloc::dealloc(start, layout);
                return None;
            }
            self.registered.lock().insert(start as usize, layout);
            Some(Handle(start.cast()))
        }
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        call!("asking about the device", cuDeviceGetAttribute(&mut value, attribute, self.device))?;
        Ok(value as u32)
    }
}

impl Driver for Cuda {
    fn enter(&self) -> Result<Option<usize>> {
        let mut current = null_mut();
        call!("asking for the current context", cuCtxGetCurrent(&mut current))?;
        if current.cast() == self.context.0 {
            return Ok(None);
        }
        call!("selecting the device", cuCtxSetCurrent(self.context.0.cast()))?;
        // A thread with no context keeps the first GPU's, which CUDA's own runtime would give it anyway.
        Ok((!current.is_null() || self.ordinal != 0).then_some(current as usize))
    }

    fn leave(&self, previous: usize) {
        status!(cuCtxSetCurrent(previous as _));
    }

    fn info(&self) -> Result<Info> {
        let mut name = [0u8; 256];
        call!("asking about the device", cuDeviceGetName(name.as_mut_ptr().cast(), 256, self.device))?;
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Info {
            driver: "cuda",
            ordinal: self.ordinal,
            name: text_in(&name),
            // From Hopper on, the `a` target has the instructions that only this chip has.
            target: format!("sm_{major}{minor}{}", if major >= 9 { "a" } else { "" }),
            compute_units: self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_threads_in_x: u64::MAX,
        })
    }

    fn memory_info(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        call!("asking about memory", cuMemGetInfo_v2(&mut free, &mut total))?;
        Ok((free as u64, total as u64))
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut address = 0;
        call!("allocating", cuMemAlloc_v2(&mut address, bytes as usize))?;
        Ok(address)
    }

    fn free(&self, address: u64) -> Result<()> {
        call!("freeing", cuMemFree_v2(address))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        if let Some(address) = self.pin_huge_pages(bytes) {
            return Ok(address);
        }
        let mut address = null_mut();
        call!("pinning host memory", cuMemHostAlloc(&mut address, bytes, sys::CU_MEMHOSTALLOC_PORTABLE))?;
        Ok(Handle(address))
    }

    fn allocate_coherent(&self, bytes: usize) -> Result<Handle> {
        let (mut address, mut mode) = (null_mut(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // In any other mode, an allocation ends another framework's capture with an error.
        call!("relaxing the capture mode", cuThreadExchangeStreamCaptureMode(&mut mode))?;
        let outcome = call!("pinning host memory", cuMemHostAlloc(&mut address, bytes, flags));
        call!("restoring the capture mode", cuThreadExchangeStreamCaptureMode(&mut mode))?;
        outcome.map(|()| Handle(address))
    }

    fn free_pinned(&self, address: Handle) -> Result<()> {
        let Some(layout) = self.registered.lock().remove(&(address.0 as usize)) else {
            return call!("freeing host memory", cuMemFreeHost(address.0));
        };
        let outcome = call!("unpinning host memory", cuMemHostUnregister(address.0));
        // SAFETY: it was allocated with this layout, and its last copy has ended.
        unsafe { std::alloc::dealloc(address.0.cast(), layout) };
        outcome
    }

    fn start_upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        call!("uploading", cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream.0.cast()))
    }

    fn download(&self, from: u64, to: &mut [u8], stream: Handle) -> Result<()> {
        call!("downloading", cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), stream.0.cast()))?;
        self.wait_for_stream(stream)
    }

    fn copy(&self, from: u64, to: u64, bytes: u64, stream: Handle) -> Result<()> {
        call!("copying", cuMemcpyDtoDAsync_v2(to, from, bytes as usize, stream.0.cast()))
    }

    fn clear(&self, address: u64, bytes: u64, stream: Handle) -> Result<()> {
        call!("clearing", cuMemsetD8Async(address, 0, bytes as usize, stream.0.cast()))
    }

    /// `CU_JIT_SPLIT_COMPILE` is three times as quick for a whole model, but its threads print their remarks and end
    /// the process on an error.
    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let ptx = CString::new(image).map_err(|_| error!(Module, "the PTX holds a zero byte"))?;
        let mut log = vec![0u8; 16 << 10];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option that is a number travels in the pointer itself.
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), log.len() as _];
        let mut module = null_mut();
        let loaded = call!(
            "compiling the PTX",
            cuModuleLoadDataEx(
                &mut module,
                ptx.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            )
        );
        match loaded {
            Ok(()) => Ok(Handle(module.cast())),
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
        call!("unloading", cuModuleUnload(module.0.cast()))
    }

    fn function(&self, module: Handle, symbol: &CStr, dynamic_shared_bytes: u32) -> Result<Handle> {
        let mut function = null_mut();
        call!("finding it", cuModuleGetFunction(&mut function, module.0.cast(), symbol.as_ptr()))?;
        // A kernel must opt in to more than 48 KiB, static memory included.
        if dynamic_shared_bytes > 0 {
            let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let bytes = dynamic_shared_bytes as c_int;
            call!("reserving its shared memory", cuFuncSetAttribute(function, attribute, bytes))?;
        }
        Ok(Handle(function.cast()))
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
        let (function, stream) = (function.0.cast(), stream.0.cast());
        // Before CUDA 12.3, a graph cannot capture a launch that starts early.
        if !starts_early || self.version < (12, 3) {
            return call!(
                "the launch",
                cuLaunchKernel(function, x, y, z, threads, 1, 1, shared, stream, parameters, null_mut())
            );
        }
        let mut early = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { pad: [0; 64] },
        };
        early.value.programmaticStreamSerializationAllowed = 1;
        let configuration = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared,
            hStream: stream,
            attrs: &mut early,
            numAttrs: 1,
        };
        call!("the launch", cuLaunchKernelEx(&configuration, function, parameters, null_mut()))
    }

    fn tensor_map(&self, tensor: &TiledTensor) -> Result<[u8; 128]> {
        use sys::CUtensorMapDataType::*;
        use sys::CUtensorMapSwizzle::*;
        let element = match (tensor.dtype, tensor.dtype.bits()) {
            (DType::F16, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            (DType::BF16, _) => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            (DType::F32, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            (DType::F64, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
            (DType::I32, _) => CU_TENSOR_MAP_DATA_TYPE_INT32,
            (DType::I64, _) => CU_TENSOR_MAP_DATA_TYPE_INT64,
            (_, 64) => CU_TENSOR_MAP_DATA_TYPE_UINT64,
            (_, 32) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            (_, 16) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        };
        let swizzle = match tensor.swizzle_bytes {
            32 => CU_TENSOR_MAP_SWIZZLE_32B,
            64 => CU_TENSOR_MAP_SWIZZLE_64B,
            128 => CU_TENSOR_MAP_SWIZZLE_128B,
            _ => CU_TENSOR_MAP_SWIZZLE_NONE,
        };
        /// CUDA 12 asks for 64-byte alignment, and CUDA 13 for 128.
        #[repr(C, align(128))]
        struct Aligned([u8; 128]);
        let mut map = Aligned([0; 128]);
        let steps = [1; 5];
        call!(
            "encoding a tensor map",
            cuTensorMapEncodeTiled(
                (&raw mut map).cast(),
                element,
                tensor.tile.len() as u32,
                tensor.address as _,
                tensor.extents.as_ptr(),
                tensor.strides.as_ptr(),
                tensor.tile.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
            )
        )?;
        Ok(map.0)
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        call!(
            "creating a stream",
            cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
        )?;
        Ok(Handle(stream.cast()))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        call!("destroying a stream", cuStreamDestroy_v2(stream.0.cast()))
    }

    fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        call!("work on the device", cuStreamSynchronize(stream.0.cast()))
    }

    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()> {
        call!("ordering two streams", cuStreamWaitEvent(stream.0.cast(), event.0.cast(), 0))
    }

    fn create_event(&self, timed: bool) -> Result<Handle> {
        let mut event = null_mut();
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        call!("creating an event", cuEventCreate(&mut event, flags))?;
        Ok(Handle(event.cast()))
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        call!("destroying an event", cuEventDestroy_v2(event.0.cast()))
    }

    fn record_event(&self, event: Handle, stream: Handle) -> Result<()> {
        call!("recording an event", cuEventRecord(event.0.cast(), stream.0.cast()))
    }

    fn wait_for_event(&self, event: Handle) -> Result<()> {
        call!("work on the device", cuEventSynchronize(event.0.cast()))
    }

    fn event_is_done(&self, event: Handle) -> Result<bool> {
        match status!(cuEventQuery(event.0.cast())) {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("work on the device", status).map(|()| true),
        }
    }

    fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let mut milliseconds = 0.0;
        call!("timing", cuEventElapsedTime(&mut milliseconds, start.0.cast(), stop.0.cast()))?;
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
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        call!("starting a capture", cuStreamBeginCapture_v2(stream.0.cast(), mode))?;
        let recorded = launches.iter().try_for_each(|dispatch| self.launch(dispatch, stream));
        let ended = call!("ending a capture", cuStreamEndCapture(stream.0.cast(), &mut template));
        if recorded.is_err() && ended.is_ok() {
            _ = self.destroy_template(Handle(template.cast()));
        }
        recorded.and(ended).map(|()| Handle(template.cast()))
    }

    fn destroy_template(&self, template: Handle) -> Result<()> {
        call!("destroying a graph's template", cuGraphDestroy(template.0.cast()))
    }

    fn create_graph(&self, template: Handle) -> Result<Handle> {
        let mut graph = null_mut();
        call!("making a graph", cuGraphInstantiateWithFlags(&mut graph, template.0.cast(), 0))?;
        Ok(Handle(graph.cast()))
    }

    fn can_update(&self) -> bool {
        true
    }

    fn update_graph(&self, graph: Handle, template: Handle) -> bool {
        let mut details = std::mem::MaybeUninit::uninit();
        let status = status!(cuGraphExecUpdate_v2(graph.0.cast(), template.0.cast(), details.as_mut_ptr()));
        status as u32 == 0
    }

    fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        call!("launching a graph", cuGraphLaunch(graph.0.cast(), stream.0.cast()))
    }

    fn destroy_graph(&self, graph: Handle) -> Result<()> {
        call!("destroying a graph", cuGraphExecDestroy(graph.0.cast()))
    }
}
