//! What tells this build of the compiler from every other, whatever its version number says.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

const NT_GNU_BUILD_ID: u32 = 3;

/// The linker's hash of the program or library that holds the compiler. Where the linker made
/// none, the file's size and time of modification.
pub(super) fn identity() -> Option<&'static [u8]> {
    static IDENTITY: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    let find = || {
        let mut found: Option<Vec<u8>> = None;
        // SAFETY: the callback takes this very type of data.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
        found
    };
    IDENTITY.get_or_init(find).as_deref()
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that it has mapped, and `found` is `identity`'s.
    let (object, found) = unsafe { (&*object, &mut *found.cast::<Option<Vec<u8>>>()) };
    // SAFETY: as above.
    let segments = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let ranges = |kind| {
        let of_kind = segments.iter().filter(move |segment| segment.p_type == kind);
        of_kind.map(|segment| (object.dlpi_addr.wrapping_add(segment.p_vaddr), segment.p_memsz))
    };
    if !ranges(libc::PT_LOAD)
        .any(|(start, bytes)| (start..start + bytes).contains(&(visit as *const () as u64)))
    {
        return 0;
    }
    // SAFETY: notes lie in a mapped segment.
    let mut notes = ranges(libc::PT_NOTE)
        .map(|(start, bytes)| unsafe { std::slice::from_raw_parts(start as _, bytes as _) });
    *found = notes.find_map(build_id).map(<[u8]>::to_vec).or_else(|| {
        // SAFETY: the name ends in a zero byte, and is empty for the program itself.
        let name = unsafe { CStr::from_ptr(object.dlpi_name) }.to_bytes();
        let file =
            std::fs::metadata(OsStr::from_bytes(if name.is_empty() { b"/proc/self/exe" } else { name }))
                .ok()?;
        Some(format!("{:?}", (file.ino(), file.len(), file.mtime(), file.mtime_nsec())).into_bytes())
    });
    1
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?));
        let (start, length) = (12 + (word(0)? as usize).next_multiple_of(4), word(4)? as usize);
        if word(8)? == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
            return notes.get(start..start + length);
        }
        notes = notes.get(start + length.next_multiple_of(4)..)?;
    }
}
