//! Tries each way of reading on a real file, since only a read tells whether a way works.

use std::os::unix::fs::FileExt;
use std::path::Path;

use wavetile_ir::DType;

use crate::error::ensure;
use crate::files::{self, BLOCK};
use crate::hipfile::{Direction, Session, Transfer};
use crate::{Device, Error, Result};

#[repr(C, align(4096))]
struct Aligned([u8; BLOCK as usize]);

/// Reads a file's first block with `O_DIRECT`.
pub fn uncached(path: &Path) -> Result<()> {
    let file = files::reopen_uncached(&files::open(path)?.0);
    let read = file.and_then(|file| file.read_exact_at(&mut Aligned([0; BLOCK as usize]).0, 0));
    read.map_err(|cause| Error::io("read", path, cause))
}

/// Reads a file's first block through hipFile or cuFile, and gives the library's name and version.
pub fn direct(device: &Device, path: &Path) -> Result<String> {
    let (session, (file, _)) = (Session::of(device)?, files::open(path)?);
    let version = session.version().map(|[major, minor, _]| format!(" {major}.{minor}")).unwrap_or_default();
    let library = format!("{}{version}", session.name());
    let attempt = || {
        let mut expected = [0; BLOCK as usize];
        file.read_exact_at(&mut expected, 0).map_err(|cause| Error::io("read", path, cause))?;
        let reopened = files::reopen_uncached(&file);
        let handle = super::paths::register(device, &session, reopened.as_ref().unwrap_or(&file))?;
        let room = device.zeros(DType::U8, &[2 * BLOCK])?;
        let start = room.address().next_multiple_of(BLOCK) - room.address();
        let tensor = room.slice(0, start..start + BLOCK)?;
        Transfer { direction: Direction::Read, file: &handle, offset: 0, tensor: &tensor }.run()?;
        ensure!(tensor.download()?.bytes() == expected, Driver, "it read the wrong bytes");
        Ok(())
    };
    attempt().map_err(|error| error.during(format_args!("{library} opens, but cannot read the file")))?;
    Ok(library)
}

/// Why weights would not be read through the device's library, even if it works.
pub fn passed_over(device: &Device) -> Option<String> {
    super::paths::session(device).err()
}
