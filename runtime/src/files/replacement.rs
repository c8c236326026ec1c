//! Writes a file whole or not at all, and leaves nothing of a writer that is killed.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::path_of;
use crate::{Error, Result};

/// A file that is written in another's folder and then renamed over it, so that a reader sees the old contents or
/// the new. Dropping it before that removes it. A symbolic link is followed.
pub(crate) struct Replacement {
    /// It has a name only where the file system needs one. That goes before `file`, whose lock guards it.
    draft: Option<TempPath>,
    pub file: File,
    path: PathBuf,
}

impl Replacement {
    pub fn of(path: &Path) -> io::Result<Replacement> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let mut options = File::options();
        options.read(true).write(true).mode(existing.map_or(0o666, |metadata| metadata.mode()));
        let nameless = options.clone().custom_flags(libc::O_TMPFILE).open(path.parent().unwrap_or(&path));
        // An `O_TMPFILE` file can be given a name later only through `/proc`.
        match nameless.ok().filter(|file| Path::new(&path_of(file)).exists()) {
            Some(file) => Ok(Replacement { draft: None, file, path }),
            None => Replacement::named(path, &mut options),
        }
    }

    /// A draft is `.NAME.0.partial`, or the next number while another writer has that locked. So the next writer of
    /// the same file finds what a killed one left.
    fn named(path: PathBuf, options: &mut OpenOptions) -> io::Result<Replacement> {
        const MOST_WRITERS: usize = 1024;
        // The rest of the name must fit in 255 bytes too.
        let name = path.file_name().unwrap_or_default().as_bytes();
        let name = &name[..name.len().min(200)];
        for number in 0..MOST_WRITERS {
            let draft = [b".", name, format!(".{number}.partial").as_bytes()].concat();
            let draft = path.with_file_name(OsStr::from_bytes(&draft));
            let left =
                File::options().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&draft);
            if let Ok(left) = left
                && left.try_lock().is_ok()
                && has_name(&left, &draft)
            {
                _ = fs::remove_file(&draft);
            }
            match options.create_new(true).open(&draft) {
                // Until the file is locked, another writer may delete it as a leftover. Where locks do not work, none does.
                Ok(file)
                    if !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
                        && has_name(&file, &draft) =>
                {
                    return Ok(Replacement { draft: Some(TempPath::try_from_path(draft)?), file, path });
                }
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                _ => {}
            }
        }
        Err(io::Error::other("too many others are writing it"))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        let folder = self.path.parent().unwrap_or(&self.path);
        // A link cannot replace a file, so it is made under another name.
        let name = || tempfile::Builder::new().make_in(folder, |draft| link(&self.file, draft));
        let draft = self.draft.take().map_or_else(|| name().map(|named| named.into_temp_path()), Ok)?;
        draft.persist(&self.path).map_err(|failure| failure.error)
    }
}

fn has_name(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    file.metadata()
        .is_ok_and(|own| path.symlink_metadata().is_ok_and(|named| identity(named) == identity(own)))
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    let (from, to) = (CString::new(path_of(file))?, CString::new(path.as_os_str().as_bytes())?);
    // SAFETY: both paths end in a zero byte.
    match unsafe {
        libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_draft_removes_a_killed_writers_and_spares_a_living_ones() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x");
        fs::write(folder.path().join(".x.0.partial"), "left by a killed writer").unwrap();
        let drafts = ["first", "second", "dropped"].map(|text| {
            let mut draft = Replacement::named(path.clone(), File::options().write(true)).unwrap();
            draft.file.write_all(text.as_bytes()).map(|()| (draft, text)).unwrap()
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
        for (draft, text) in drafts.into_iter().take(2) {
            draft.finish().unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
