//! Reads files within a limit or past the page cache, and writes them whole or not at all.

mod replacement;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(crate) use replacement::Replacement;
pub use replacement::write_whole;

use crate::{Error, Result};

/// Opens a regular file. Anything else is refused, because a pipe or a device could block or never end.
pub(crate) fn open(path: &Path) -> Result<(File, fs::Metadata)> {
    let attempt = || {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok((file, metadata))
        } else {
            Err(io::Error::other("it is not a regular file"))
        }
    };
    attempt().map_err(|cause| Error::io("read", path, cause))
}

/// The contents of a regular file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, metadata) = open(path)?;
    if metadata.len() > limit {
        return Err(Error::io(
            "read",
            path,
            format!("it has {} bytes, and the limit is {limit}", metadata.len()),
        ));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(limit).read_to_end(&mut bytes).map_err(|cause| Error::io("read", path, cause))?;
    Ok(bytes)
}

/// Direct I/O needs its offsets, sizes and addresses to be multiples of this.
pub(crate) const BLOCK: u64 = 4096;

/// The same file with `O_DIRECT`, whatever has become of its name.
pub(crate) fn reopen_uncached(file: &File) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path_of(file))
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The magic number of a file's file system.
pub(crate) fn file_system(file: &File) -> Option<i64> {
    // SAFETY: the struct is plain numbers, and the call only fills it.
    unsafe {
        let mut facts: libc::statfs = std::mem::zeroed();
        (libc::fstatfs(file.as_raw_fd(), &mut facts) == 0).then_some(facts.f_type)
    }
}

/// Tells which pages of a file are in the page cache, through a mapping that is never touched.
pub(crate) struct PageCache {
    start: usize,
    bytes: usize,
}

impl PageCache {
    pub fn of(file: &File, bytes: u64) -> Option<PageCache> {
        let (bytes, anywhere) = (bytes as usize, std::ptr::null_mut());
        // SAFETY: it makes a new mapping that nothing can read or write.
        let start =
            unsafe { libc::mmap(anywhere, bytes, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        (start != libc::MAP_FAILED).then(|| PageCache { start: start as usize, bytes })
    }

    pub fn has(&self, offset: u64) -> bool {
        // This is a whole number of pages of any size that Linux has.
        let (page, mut state) = (self.start + (offset as usize & !0xFFFF), 0);
        // SAFETY: one byte lies in one page, for which one byte is written.
        unsafe { libc::mincore(page as _, 1, &mut state) != 0 || state & 1 != 0 }
    }
}

impl Drop for PageCache {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it.
        unsafe { libc::munmap(self.start as _, self.bytes) };
    }
}
