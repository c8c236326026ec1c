//! Links with ROCm's code object manager, which is opened at run time and brings its own LLVM.

use std::ffi::{OsString, c_char};
use std::path::Path;
use std::sync::OnceLock;
use std::{env, ptr};

use libloading::Library;

const NAMES: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];

// Kinds of data.
const LOG: u32 = 5;
const RELOCATABLE: u32 = 7;
const EXECUTABLE: u32 = 8;

/// A piece of data, a set of them, or the settings of an action.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Handle(u64);

/// The library that `WAVETILE_COMGR_LIBRARY` names, or the first found. It is never unloaded.
fn library() -> Result<&'static Library, String> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    // SAFETY: opening runs the library's initialisers, which is what the user asked for.
    let open = |path: OsString| unsafe { Library::new(&path) };
    let find = || match env::var_os("WAVETILE_COMGR_LIBRARY").filter(|path| !path.is_empty()) {
        Some(path) => open(path).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            format!("WAVETILE_COMGR_LIBRARY names a library that does not load: {cause}")
        }),
        None => {
            let root = env::var_os("ROCM_PATH").map(|root| Path::new(&root).join("lib"));
            let folders = root.into_iter().chain(["".into(), "/opt/rocm/lib".into()]);
            let mut paths = folders.flat_map(|folder| NAMES.map(|name| folder.join(name)));
            let missing = "libamd_comgr is not in $ROCM_PATH/lib, the loader's path or /opt/rocm/lib";
            paths.find_map(|path| open(path.into()).ok()).ok_or(missing.into())
        }
    };
    LIBRARY.get_or_init(find).as_ref().map_err(String::clone)
}

/// Calls `amd_comgr_NAME`. Each argument states its type in `amd_comgr.h`, and a status other than 0 is an error.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let name = concat!("amd_comgr_", stringify!($name));
        // SAFETY: the types are the header's, and each pointer is to a live local of the size that is passed.
        let found = library().map(|library| unsafe {
            library.get::<unsafe extern "C" fn($($type),*) -> $result>(name).map(|function| function($($argument),*))
        });
        found.and_then(|called| called.map_err(|_| format!("the comgr library has no `{name}`")))
    }};
    ($name:ident($($argument:expr => $type:ty),*)) => {
        call!($name($($argument => $type),*) -> u32).and_then(|status| match status {
            0 => Ok(()),
            _ => Err(format!("comgr's `{}` failed with status {status}", stringify!($name))),
        })
    };
}

/// What one link holds. A handle of 0 is one that was never made.
#[derive(Default)]
struct Link {
    object: Handle,
    inputs: Handle,
    outputs: Handle,
    settings: Handle,
}

impl Drop for Link {
    fn drop(&mut self) {
        // comgr refuses a handle of 0, and nothing can be done about another failure.
        call!(destroy_action_info(self.settings => Handle)).ok();
        call!(destroy_data_set(self.outputs => Handle)).ok();
        call!(destroy_data_set(self.inputs => Handle)).ok();
        call!(release_data(self.object => Handle)).ok();
    }
}

impl Link {
    fn output(&self, kind: u32) -> Result<Vec<u8>, String> {
        let (mut data, mut size) = (Handle::default(), 0);
        call!(action_data_get_data(self.outputs => Handle, kind => u32, 0 => usize, &mut data => *mut Handle))?;
        let measured = call!(get_data(data => Handle, &mut size => *mut usize, ptr::null_mut() => *mut u8));
        let mut bytes = vec![0; size];
        let read = call!(get_data(data => Handle, &mut size => *mut usize, bytes.as_mut_ptr() => *mut u8));
        call!(release_data(data => Handle)).and(measured).and(read).map(|()| bytes)
    }
}

/// Returns the shared object, or what went wrong.
pub fn link(object: &[u8]) -> Result<Vec<u8>, String> {
    let (mut major, mut minor) = (0, 0);
    call!(get_version(&mut major => *mut usize, &mut minor => *mut usize) -> ())?;
    // `LINK_RELOCATABLE_TO_EXECUTABLE`, which each major version numbers anew.
    let action = match major {
        2 => 9,
        3 => 7,
        _ => return Err(format!("comgr is version {major}.{minor}, and wavetile knows versions 2 and 3")),
    };
    let mut link = Link::default();
    call!(create_data(RELOCATABLE => u32, &mut link.object => *mut Handle))?;
    call!(set_data(link.object => Handle, object.len() => usize, object.as_ptr() => *const u8))?;
    call!(set_data_name(link.object => Handle, c"kernels.o".as_ptr() => *const c_char))?;
    call!(create_data_set(&mut link.inputs => *mut Handle))?;
    call!(create_data_set(&mut link.outputs => *mut Handle))?;
    call!(data_set_add(link.inputs => Handle, link.object => Handle))?;
    call!(create_action_info(&mut link.settings => *mut Handle))?;
    call!(action_info_set_logging(link.settings => Handle, true => bool))?;
    let (mut isa, mut size) = ([0; 256], 255);
    call!(get_data_isa_name(link.object => Handle, &mut size => *mut usize, isa.as_mut_ptr() => *mut c_char))
        .and_then(
            |()| call!(action_info_set_isa_name(link.settings => Handle, isa.as_ptr() => *const c_char)),
        )
        .map_err(|_| {
            format!("comgr {major}.{minor} does not know this processor; use a later ROCm, or unset WAVETILE_LINKER")
        })?;
    let linked = call!(do_action(action => u32, link.settings => Handle, link.inputs => Handle, link.outputs => Handle));
    linked.and_then(|()| link.output(EXECUTABLE)).map_err(|failure| {
        format!("{failure}\n{}", String::from_utf8_lossy(&link.output(LOG).unwrap_or_default()))
    })
}
