//! Reads files within a limit or past the page cache, and writes them whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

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
    File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()))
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

/// A file that is written beside another and then renamed over it, so that a reader sees the old contents or
/// the new. Dropping it before that removes it. A symbolic link is followed.
pub(crate) struct Replacement {
    pub file: NamedTempFile,
    path: PathBuf,
}

impl Replacement {
    pub fn of(path: &Path) -> io::Result<Replacement> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        // Asked first, so that a missing folder's error does not name the temporary file.
        fs::metadata(folder)?;
        let permissions = existing.map_or(Permissions::from_mode(0o666), |metadata| metadata.permissions());
        Ok(Replacement { file: tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?, path })
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(&self.path).map(drop).map_err(|failure| failure.error)
    }
}

/// Writes a file whole or not at all. A pipe or device such as `/dev/stdout` is written in place.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let attempt = || {
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return fs::write(path, bytes);
        }
        let mut replacement = Replacement::of(path)?;
        replacement.file.write_all(bytes)?;
        replacement.finish()
    };
    attempt().map_err(|cause| Error::io("write", path, cause))
}
