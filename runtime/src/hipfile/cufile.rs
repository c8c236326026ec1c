//! NVIDIA's cuFile behind hipFile's table.
//!
//! hipFile copies cuFile's interface, so most entries are cuFile's own functions. Three differ and are adapted:
//! the version, the properties and the error texts. Those that an older cuFile lacks refuse.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::OnceLock;

use super::{Api, DriverProps, INTERNAL_ERROR, Status};

/// `CUfileDrvProps_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Properties {
    /// The major and minor version of nvidia-fs.
    pub version: [c_uint; 2],
    /// The size up to which requests are polled, and the largest direct one.
    pub sizes: [u64; 2],
    /// Status, control and feature flags.
    pub flags: [c_uint; 3],
    /// The limits of the device's cache, of one buffer and of pinned memory.
    pub limits: [c_uint; 3],
    /// The most operations in a batch, and how long it may take.
    pub batches: [c_uint; 2],
}

struct Loaded {
    table: Api,
    get_version: unsafe extern "C" fn(*mut c_int) -> Status,
    get_properties: unsafe extern "C" fn(*mut Properties) -> Status,
}

static LOADED: OnceLock<Loaded> = OnceLock::new();

/// cuFile's name for one of hipFile's entry points.
pub fn symbol(hipfile: &str) -> String {
    hipfile.replace("hipFile", "cuFile").replace("DriverClose", "DriverClose_v2")
}

pub(super) fn is_table(api: &Api) -> bool {
    LOADED.get().is_some_and(|loaded| std::ptr::eq(&loaded.table, api))
}

/// The table of the one cuFile that this process uses, or the name of a function that it lacks.
///
/// # Safety
/// `find` must give cuFile's functions by their names.
pub(crate) unsafe fn table(find: impl Fn(&str) -> Option<*const ()>) -> Result<&'static Api, String> {
    /// In the C convention a function may ignore its arguments.
    extern "C" fn refuse() -> Status {
        Status { err: INTERNAL_ERROR, hip_drv_err: 0 }
    }
    const ADDED_LATER: [&str; 4] = ["Async", "Stream", "Version", "Parameter"];
    let entry = |name: &str| {
        let stand_in = ADDED_LATER.iter().any(|part| name.contains(part)).then_some(refuse as *const ());
        find(&symbol(name)).or_else(|| find(&symbol(name).replace("_v2", ""))).or(stand_in)
    };
    // SAFETY: the two libraries' signatures are the same, but for the two that get their own types here.
    let loaded = unsafe {
        let theirs = Api::resolve(entry).map_err(symbol)?;
        type Version = unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint) -> Status;
        type Props = unsafe extern "C" fn(*mut DriverProps) -> Status;
        Loaded {
            get_version: std::mem::transmute::<Version, unsafe extern "C" fn(*mut c_int) -> Status>(
                theirs.get_version,
            ),
            get_properties: std::mem::transmute::<Props, unsafe extern "C" fn(*mut Properties) -> Status>(
                theirs.driver_get_properties,
            ),
            table: Api { get_op_error_string, get_version, driver_get_properties, ..theirs },
        }
    };
    Ok(&LOADED.get_or_init(|| loaded).table)
}

fn loaded() -> &'static Loaded {
    LOADED.get().expect("the table is handed out only from there")
}

/// cuFile's texts are in its header, not its library. These are the refusals that a user can act on.
extern "C" fn get_op_error_string(error: c_int) -> *const c_char {
    match error {
        5001 => c"the nvidia-fs driver is not loaded, and cufile.json forbids doing without",
        5007..=5009 => c"this machine, GPU or file has no GPUDirect Storage",
        5018..=5020 => c"it does not take this kind of file, or the way that it was opened",
        5027 | 5030 => c"it refuses the file, as when it cannot identify its disk",
        5033 => c"its driver cannot start",
        _ => return std::ptr::null(),
    }
    .as_ptr()
}

unsafe extern "C" fn get_version(major: *mut c_uint, minor: *mut c_uint, patch: *mut c_uint) -> Status {
    let mut version = 0;
    // SAFETY: hipFile's callers pass a place for each number.
    unsafe {
        let status = (loaded().get_version)(&mut version);
        let version = version as c_uint;
        (*major, *minor, *patch) = (version / 1000, version % 1000 / 10, 0);
        status
    }
}

unsafe extern "C" fn driver_get_properties(to: *mut DriverProps) -> Status {
    // The padding after it is for a later release of the library, whose struct may be larger.
    let mut theirs = [Properties::default(); 4];
    // SAFETY: there is room for the answer.
    let status = unsafe { (loaded().get_properties)(theirs.as_mut_ptr()) };
    let Properties { version, sizes, flags, limits, batches } = theirs[0];
    let properties = DriverProps {
        major_version: version[0],
        minor_version: version[1],
        poll_thresh_size: sizes[0],
        max_direct_io_size: sizes[1],
        driver_status_flags: flags[0],
        driver_control_flags: flags[1],
        feature_flags: flags[2],
        max_device_cache_size: limits[0].into(),
        per_buffer_cache_size: limits[1].into(),
        max_device_pinned_mem_size: limits[2].into(),
        max_batch_io_count: batches[0],
        max_batch_io_timeout_msecs: batches[1],
    };
    // SAFETY: hipFile's callers pass a place for the answer.
    unsafe { to.write(properties) };
    status
}
