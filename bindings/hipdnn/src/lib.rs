//! A hipDNN engine plugin, for engine plugin API 1.4.0. `docs/hipdnn.md` is its manual.
//!
//! This file has the entry points. A graph goes from `wire` through `graph` and `stages` to calls of the kernel
//! library, which is all that applicability takes. `plan` builds, compiles and runs those.

mod elements;
mod formulas;
mod frame;
mod graph;
mod knobs;
mod plan;
mod producers;
mod spaces;
mod stages;
mod status;
mod tensor;
mod wire;
mod writer;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use wavetile::{Compiler, Device, Stream};
use wavetile_runtime::internal::current_hip_device;
use wavetile_runtime::internal::ffi::{self, Out, items, need};

use crate::knobs::Settings;
use crate::plan::{Buffer, Plan};
use crate::stages::Stages;
use crate::status::{Callback, ERROR, Failure, INFO, OFF, Result, Status, failure, log, with_log};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");
const ENGINE_NAME: &CStr = c"WAVETILE_ENGINE";
/// hipDNN requires it to be the FNV-1a hash of the name.
const ENGINE_ID: i64 = 0x99D0_E236_5633_9593_u64 as i64;
/// Of `hipdnnPluginType_t`.
const ENGINE_PLUGIN: c_int = 1;

/// `hipdnnPluginConstData_t`.
#[repr(C)]
struct Data {
    start: *const u8,
    size: usize,
}

fn bytes<'a>(data: Option<&'a Data>, name: &str) -> Result<&'a [u8]> {
    let data = need(data, name)?;
    // SAFETY: only hipDNN makes one, for bytes that last through the call.
    Ok(unsafe { items(data.start, data.size, name) }?)
}

struct Handle {
    device: Device,
    /// Or why the device is no target.
    compiler: wavetile::Result<Compiler>,
    stream: Mutex<Stream>,
    /// The engine details that hipDNN has been lent.
    details: Mutex<Vec<Box<[u64]>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    fn compiler(&self) -> Result<&Compiler> {
        self.compiler.as_ref().map_err(|cause| failure!(NotApplicable, "{cause}"))
    }

    /// It fails as not applicable if the graph is sound but cannot be run.
    fn stages(&self, graph: Option<&Data>) -> Result<Stages> {
        let stages = Stages::of(bytes(graph, "op_graph")?).and_then(|stages| self.compiler().map(|_| stages));
        stages.map_err(|why| match why.status {
            Status::NotApplicable => why.about("the graph is declined"),
            _ => why.about("the graph"),
        })
    }

    fn configured(&self, config: Option<&Data>, graph: Option<&Data>) -> Result<(Stages, Settings)> {
        let (config, stages) = (bytes(config, "engine_config")?, self.stages(graph)?);
        let settings = Settings::read(config, stages.least_workspace);
        Ok((stages, settings.map_err(|why| why.about("the engine config"))?))
    }
}

fn check_engine(id: i64) -> Result<()> {
    (id == ENGINE_ID).then_some(()).ok_or_else(|| failure!(BadParam, "this plugin has no engine {id:#x}"))
}

/// Gives the number of engines, and unless there is no room, the id.
fn list(is_listed: bool, ids: Out<i64>, room: u32, count: Out<u32>) -> Result<()> {
    count.fill(|| {
        if is_listed && room > 0 {
            ids.set(ENGINE_ID)?;
        }
        Ok(is_listed.into())
    })
}

fn guard(name: &str, body: impl FnOnce() -> Result<()>) -> Status {
    let Err(failure) = ffi::guard(body) else { return Status::Success };
    let status = failure.map_or(Status::InternalError, |Failure { status, .. }| status);
    // SAFETY: this thread's message lasts until its next failure.
    let message = unsafe { CStr::from_ptr(ffi::message()) }.to_string_lossy();
    log(if status == Status::NotApplicable { INFO } else { ERROR }, format_args!("{name}: {message}"));
    status
}

/// Defines entry points that give a status.
macro_rules! exports {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            guard(stringify!($name), || $body)
        }
    )*};
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnPluginGetLastErrorString(text: Out<*const c_char>) {
    _ = text.set(ffi::message());
}

exports! {
    fn hipdnnPluginGetName(name: Out<*const c_char>) { name.fill(|| Ok(c"wavetile".as_ptr())) }

    fn hipdnnPluginGetVersion(version: Out<*const c_char>) { version.fill(|| Ok(VERSION.as_ptr().cast())) }

    fn hipdnnPluginGetApiVersion(version: Out<*const c_char>) { version.fill(|| Ok(c"1.4.0".as_ptr())) }

    fn hipdnnPluginGetType(kind: Out<c_int>) { kind.fill(|| Ok(ENGINE_PLUGIN)) }

    fn hipdnnPluginSetLoggingCallback(callback: Option<Callback>) {
        Ok(need(callback, "callback").map(|callback| with_log(|log| log.callback = Some(callback)))?)
    }

    fn hipdnnPluginSetLogLevel(level: c_int) {
        let set = (INFO..=OFF).contains(&level).then(|| with_log(|log| log.level = level));
        set.ok_or_else(|| failure!(InvalidValue, "there is no log level {level}"))
    }

    fn hipdnnEnginePluginGetAllEngineIds(ids: Out<i64>, room: u32, count: Out<u32>) { list(true, ids, room, count) }

    fn hipdnnEnginePluginGetEngineName(id: i64, name: Out<*const c_char>) {
        let unknown = |why| Failure { status: Status::NotApplicable, ..why };
        name.fill(|| check_engine(id).map(|()| ENGINE_NAME.as_ptr()).map_err(unknown))
    }

    fn hipdnnEnginePluginCreate(handle: Out<Box<Handle>>) {
        handle.fill(|| {
            let device = current_hip_device()?;
            // SAFETY: the null stream is always there.
            let stream = Mutex::new(unsafe { device.borrow_stream(std::ptr::null_mut()) }?);
            let compiler = Compiler::new().target(wavetile::internal::device_target(&device));
            Ok(Box::new(Handle { device, compiler, stream, details: Mutex::default() }))
        })
    }

    fn hipdnnEnginePluginDestroy(handle: Option<Box<Handle>>) { Ok(need(handle, "handle").map(drop)?) }

    fn hipdnnEnginePluginSetStream(handle: Option<&Handle>, stream: *mut c_void) {
        let handle = need(handle, "handle")?;
        // SAFETY: hipDNN's user keeps the stream for as long as the handle works on it.
        *lock(&handle.stream) = unsafe { handle.device.borrow_stream(stream) }?;
        Ok(())
    }

    fn hipdnnEnginePluginGetApplicableEngineIds(
        handle: Option<&Handle>, graph: Option<&Data>, ids: Out<i64>, room: u32, count: Out<u32>
    ) {
        match need(handle, "handle")?.stages(graph) {
            Err(why) if why.status == Status::NotApplicable => {
                log(INFO, why);
                list(false, ids, room, count)
            }
            outcome => outcome.and_then(|_| list(true, ids, room, count)),
        }
    }

    fn hipdnnEnginePluginGetEngineDetails(handle: Option<&Handle>, id: i64, graph: Option<&Data>, details: Out<Data>) {
        details.fill(|| {
            let handle = need(handle, "handle")?;
            check_engine(id)?;
            let words = knobs::details(handle.stages(graph)?.least_workspace);
            let data = Data { start: words.as_ptr().cast(), size: size_of_val(&*words) };
            lock(&handle.details).push(words);
            Ok(data)
        })
    }

    fn hipdnnEnginePluginDestroyEngineDetails(handle: Option<&Handle>, details: Option<&mut Data>) {
        let (mut lent, details) = (lock(&need(handle, "handle")?.details), need(details, "engine_details")?);
        let found = lent.iter().position(|words| words.as_ptr().cast() == details.start);
        lent.swap_remove(found.ok_or_else(|| failure!(BadParam, "these details are not from this handle"))?);
        *details = Data { start: std::ptr::null(), size: 0 };
        Ok(())
    }

    fn hipdnnEnginePluginGetWorkspaceSize(
        handle: Option<&Handle>, config: Option<&Data>, graph: Option<&Data>, size: Out<u64>
    ) {
        size.fill(|| {
            let (stages, settings) = need(handle, "handle")?.configured(config, graph)?;
            Ok(plan::most_workspace(&stages, &settings))
        })
    }

    fn hipdnnEnginePluginCreateExecutionContext(
        handle: Option<&Handle>, config: Option<&Data>, graph: Option<&Data>, context: Out<Box<Plan>>
    ) {
        context.fill(|| {
            let handle = need(handle, "handle")?;
            let (stages, settings) = handle.configured(config, graph)?;
            Plan::new(&handle.device, handle.compiler()?, &stages, &settings).map(Box::new)
        })
    }

    fn hipdnnEnginePluginDestroyExecutionContext(handle: Option<&Handle>, context: *mut Plan) {
        need(handle, "handle")?;
        need((!context.is_null()).then_some(()), "execution_context")?;
        // SAFETY: it is one that we made, and hipDNN is done with it.
        drop(unsafe { Box::from_raw(context) });
        Ok(())
    }

    fn hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
        handle: Option<&Handle>, context: Option<&Plan>, size: Out<u64>
    ) {
        size.fill(|| Ok(need(handle, "handle").and(need(context, "execution_context"))?.workspace))
    }

    fn hipdnnEnginePluginExecuteOpGraph(
        handle: Option<&Handle>, context: Option<&Plan>, workspace: *mut c_void, buffers: *const Buffer, count: u32
    ) {
        let stream = lock(&need(handle, "handle")?.stream).clone();
        let plan = need(context, "execution_context")?;
        // SAFETY: hipDNN passes this many buffers, and its user the memory that the graph describes.
        unsafe { plan.execute(&stream, workspace, items(buffers, count as usize, "device_buffers")?) }
    }
}
