//! Links a relocatable AMDGPU object into a loadable code object, with lld in this process or with comgr.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

unsafe extern "C" {
    fn wavetile_link(
        arguments: *const *const c_char,
        count: usize,
        context: *mut c_void,
        report: unsafe extern "C" fn(*mut c_void, *const u8, usize),
    ) -> bool;
}

/// lld keeps its state in globals.
static LINKER: Mutex<()> = Mutex::new(());

/// Appends what C++ passes to the `Vec<u8>` that is the context.
pub(crate) unsafe extern "C" fn report(context: *mut c_void, text: *const u8, length: usize) {
    // SAFETY: each caller passes its own `Vec<u8>` as the context, and C++ passes a live string.
    unsafe { (*context.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(text, length)) }
}

/// Returns the shared object, or what went wrong. `WAVETILE_LINKER` chooses the linker.
pub fn link(object: &[u8]) -> Result<Vec<u8>, String> {
    match &*std::env::var_os("WAVETILE_LINKER").unwrap_or_default().to_string_lossy() {
        "" | "lld" => with_lld(object),
        "comgr" => crate::comgr::link(object),
        other => Err(format!("WAVETILE_LINKER is `{other}`, and may be `lld` or `comgr`")),
    }
}

fn with_lld(object: &[u8]) -> Result<Vec<u8>, String> {
    let io = |error: std::io::Error| format!("the linker needs a temporary folder (see TMPDIR): {error}");
    let folder = tempfile::tempdir().map_err(io)?;
    let (input, output) = (folder.path().join("in.o"), folder.path().join("out.hsaco"));
    std::fs::write(&input, object).map_err(io)?;
    let words: [&[u8]; 7] = [
        b"ld.lld",
        b"-shared",
        b"--threads=1",
        b"--no-undefined",
        input.as_os_str().as_bytes(),
        b"-o",
        output.as_os_str().as_bytes(),
    ];
    let words = words.map(|word| CString::new(word).expect("a path holds no NUL"));
    let arguments = words.each_ref().map(|word| word.as_ptr());
    let mut printed = Vec::<u8>::new();
    let _only_user = LINKER.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the arguments and `printed` outlive the call, and the lock keeps other links out.
    let linked =
        unsafe { wavetile_link(arguments.as_ptr(), arguments.len(), (&raw mut printed).cast(), report) };
    if linked {
        std::fs::read(&output).map_err(io)
    } else {
        Err(String::from_utf8_lossy(&printed).into_owned())
    }
}
