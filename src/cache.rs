//! The compile cache: a folder of compiled modules, each named by a hash of all that it was made from.
//!
//! The cache only ever saves time, so every failure here is a miss. Readers take no lock: an entry appears by a
//! rename, and carries a checksum. Writers take turns by a lock on a file that also holds the size so far.

mod build;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};

const DEFAULT_LIMIT: u64 = 1 << 30;
/// An entry counts as whole blocks of the disk.
const BLOCK: u64 = 4096;
/// A writer that is stopped while it has the lock holds up the others no longer than this.
const PATIENCE: Duration = Duration::from_millis(500);

/// The name of an entry. It covers the build of this compiler, and whatever is added.
pub(crate) struct Key(Sha256);

impl Key {
    pub fn new() -> Option<Key> {
        Some(Key(Sha256::new()).and(build::identity()?))
    }

    pub fn and(self, part: impl AsRef<[u8]>) -> Key {
        Key(self.0.chain_update(part.as_ref().len().to_le_bytes()).chain_update(part))
    }

    fn name(&self) -> String {
        self.0.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// It takes in the key, so an entry under another's name is damaged too.
    fn checksum(&self, contents: &[u8]) -> [u8; 32] {
        self.0.clone().chain_update(contents).finalize().into()
    }
}

pub(crate) struct Cache {
    /// Holds nothing but what this file writes.
    pub folder: PathBuf,
    pub limit: u64,
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Where wavetile keeps what it could make again, or why it keeps nothing.
pub(crate) fn root() -> Result<PathBuf, &'static str> {
    if variable("WAVETILE_NO_CACHE").is_some_and(|value| value != "0") {
        return Err("WAVETILE_NO_CACHE is set");
    }
    let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = || {
        Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("wavetile"))
    };
    variable("WAVETILE_CACHE_DIR")
        .map(PathBuf::from)
        .or_else(usual)
        .ok_or("neither WAVETILE_CACHE_DIR nor HOME is set")
}

/// Never blocks on a pipe, or follows a link that someone has put in the folder.
fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW);
    options
}

impl Cache {
    /// The cache that the environment asks for, or why there is none.
    pub fn open() -> Result<Cache, &'static str> {
        let limit = match variable("WAVETILE_CACHE_BYTES") {
            Some(text) => text
                .to_str()
                .and_then(|text| text.parse().ok())
                .ok_or("WAVETILE_CACHE_BYTES is not a number")?,
            None => DEFAULT_LIMIT,
        };
        Ok(Cache { folder: root()?.join("modules"), limit })
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let (file, mut bytes) = (options().open(self.folder.join(key.name())).ok()?, Vec::new());
        (&file).take(self.limit).read_to_end(&mut bytes).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(32)?);
        // Eviction goes by modification time, so a hit updates it.
        (checksum == key.checksum(&bytes)).then(|| _ = file.set_modified(SystemTime::now()))?;
        Some(bytes)
    }

    pub fn put(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        let bytes = [contents, &key.checksum(contents)].concat();
        let size = (bytes.len() as u64).next_multiple_of(BLOCK);
        if size > self.limit {
            return Err(io::Error::other("the entry is larger than the cache"));
        }
        let ledger = self.lock()?;
        let mut text = [0; 20];
        let noted = ledger
            .read_exact_at(&mut text, 0)
            .ok()
            .and_then(|()| str::from_utf8(&text).ok()?.parse::<u64>().ok());
        let used = match noted.filter(|used| *used <= self.limit - size) {
            Some(used) => used,
            // Evict to well under the limit, so that the folder need not be scanned again soon.
            None => self.shrink((self.limit - size).min(self.limit / 5 * 4))?,
        };
        // Noted first, so that a writer that is killed leaves the size too large and never too small.
        ledger.write_all_at(format!("{:020}", used + size).as_bytes(), 0)?;
        let incoming = self.folder.join("incoming");
        _ = fs::remove_file(&incoming);
        let written = options()
            .write(true)
            .create_new(true)
            .open(&incoming)
            .and_then(|file| file.write_all_at(&bytes, 0));
        written
            .and_then(|()| fs::rename(&incoming, self.folder.join(key.name())))
            .inspect_err(|_| _ = fs::remove_file(&incoming))
    }

    /// Makes the folder if need be, and gives its ledger, locked until it is closed.
    pub fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let (ledger, start) =
            (options().write(true).create(true).open(self.folder.join("size"))?, Instant::now());
        loop {
            match ledger.try_lock() {
                Err(fs::TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                outcome => return Ok(outcome.map(|()| ledger)?),
            }
        }
    }

    /// The time of last use, size and path of each entry.
    pub fn entries(&self) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
        let is_key = |name: &Path| {
            name.to_str()
                .is_some_and(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        let entries = self.folder.read_dir()?.flatten().filter(|entry| is_key(entry.file_name().as_ref()));
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK), entry.path()))
        };
        Ok(entries.filter_map(describe).collect())
    }

    /// Removes the least recently used entries until the rest have at most `room` bytes, and gives their size.
    fn shrink(&self, room: u64) -> io::Result<u64> {
        let mut entries = self.entries()?;
        entries.sort();
        let mut used: u64 = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in entries {
            if used > room && fs::remove_file(path).is_ok() {
                used -= size;
            }
        }
        if used > room { Err(io::Error::other("old entries cannot be removed")) } else { Ok(used) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(n: u32) -> Key {
        Key::new().unwrap().and(n.to_le_bytes())
    }

    fn cache(folder: &tempfile::TempDir, entries: u64) -> Cache {
        Cache { folder: folder.path().join("modules"), limit: entries * BLOCK }
    }

    #[test]
    fn the_least_recently_used_entries_go_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(&folder, 10);
        cache.put(&key(0), b"first").unwrap();
        fs::write(cache.folder.join("notes.txt"), "mine").unwrap();
        for n in 1..40 {
            cache.put(&key(n), &[n as u8; 100]).unwrap();
            File::open(cache.folder.join(key(n).name()))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(n.into()))
                .unwrap();
            assert_eq!(cache.get(&key(0)).unwrap(), b"first");
            assert!(cache.entries().unwrap().len() <= 10);
        }
        assert_eq!([cache.get(&key(1)), cache.get(&key(39))], [None, Some(vec![39; 100])]);
        assert!(cache.folder.join("notes.txt").exists());
        assert!(cache.put(&key(40), &[0; 10 * BLOCK as usize]).is_err());
    }

    #[test]
    fn what_a_killed_writer_or_a_full_disk_leaves_does_no_harm() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(&folder, 4);
        for (n, ledger) in
            (0..).zip(["", "000", "not a number, but long", "99999999999999999999", "00000000000000016384"])
        {
            cache.put(&key(n), b"whole").unwrap();
            fs::write(cache.folder.join("size"), ledger).unwrap();
            fs::write(cache.folder.join("incoming"), "half").unwrap();
            assert!(cache.get(&key(n)).is_some() && cache.entries().unwrap().len() <= 4);
        }
        let [fourth, fifth] = [4, 5].map(|n| cache.folder.join(key(n).name()));
        fs::copy(&fourth, fifth).unwrap();
        fs::write(&fourth, "").unwrap();
        assert_eq!([cache.get(&key(4)), cache.get(&key(5))], [None, None]);
    }

    #[test]
    fn a_writer_that_keeps_the_lock_holds_up_no_reader_and_no_writer_for_long() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(&folder, 4);
        cache.put(&key(0), b"there").unwrap();
        let _stopped = cache.lock().unwrap();
        assert!(cache.get(&key(0)).is_some() && cache.put(&key(1), b"late").is_err());
    }
}
