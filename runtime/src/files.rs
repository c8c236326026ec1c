//! Reads files within a limit, and writes them whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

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

/// Writes a file beside `path` and renames it, so that a reader sees the old contents or the new.
/// A symbolic link is followed, and a pipe or device such as `/dev/stdout` is written in place.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let attempt = || {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return fs::write(path, bytes);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        // Asked first, so that a missing folder's error does not name the temporary file.
        fs::metadata(folder)?;
        let permissions = existing.map_or(Permissions::from_mode(0o666), |metadata| metadata.permissions());
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| Error::io("write", path, cause))
}
