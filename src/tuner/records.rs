//! What tuning remembers: one record for each candidate that was tried. `docs/tuning.md` describes the file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use wavetile_runtime::internal::{error, io_error, write_whole};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::knobs::Settings;
use crate::{ErrorKind, Result};

const FORMAT: &str = "wavetile-tuning";
const VERSION: u64 = 1;
/// The name of the records in a bundle.
const IN_BUNDLE: &str = "tuning.json";
const MAX_BYTES: u64 = 1 << 30;

/// What a result holds for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    /// A hash of the tile IR of the candidate and of its reference, and of wavetile's version, so an edit that matters outdates the record.
    pub kernel: String,
    pub target: String,
    /// The dynamic sizes, each rounded up to a power of two.
    pub bucket: BTreeMap<String, i64>,
    pub device: String,
}

/// Of two results for one key, the lesser is kept, so the order of merging does not matter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Rejected(String),
    /// Timed on a GPU.
    Nanoseconds(u64),
    /// Modelled by the emulator.
    Cycles(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// A hash of the user's scripts and definitions, which outlasts a release.
    pub source: String,
    /// These two are only for the reader.
    pub function: String,
    pub settings: Settings,
    /// The dynamic sizes at which it gave the first configuration's outputs, if it was checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<BTreeMap<String, i64>>,
}

impl Record {
    pub fn is_rejection(&self) -> bool {
        matches!(self.outcome, Outcome::Rejected(_))
    }
}

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    format: String,
    version: u64,
    records: T,
}

#[derive(Default)]
pub(crate) struct Records(BTreeMap<Key, Record>);

impl Records {
    /// Reads a file of records, or those in a bundle.
    pub fn read(path: &Path) -> Result<Records> {
        let attempt = || {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            (&mut file).take(MAX_BYTES).read_to_end(&mut bytes)?;
            if bytes.starts_with(b"PK") {
                let mut zip = ZipArchive::new(Cursor::new(std::mem::take(&mut bytes)))?;
                let inside = zip.by_name(IN_BUNDLE).map_err(|_| io::Error::other("the bundle has none"))?;
                inside.take(MAX_BYTES).read_to_end(&mut bytes)?;
            }
            let Contents { format, version, .. } = serde_json::from_slice::<Contents<IgnoredAny>>(&bytes)?;
            if format != FORMAT || version != VERSION {
                let problem = format!(
                    "they are {format:?} version {version}, and this wavetile reads {FORMAT:?} version {VERSION}"
                );
                return Err(io::Error::other(problem));
            }
            Ok(serde_json::from_slice::<Contents<Vec<Record>>>(&bytes)?.records.into_iter().collect())
        };
        attempt().map_err(|cause: io::Error| io_error("read tuning records from", path, cause))
    }

    fn read_if_there(path: &Path) -> Result<Records> {
        if path.exists() { Records::read(path) } else { Ok(Records::default()) }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Record> {
        self.0.values()
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Record> {
        self.0.get(key)
    }

    /// The best record of a source whose key is this one, but for its kernel.
    pub(super) fn of_source(&self, source: &str, key: &Key) -> Option<&Record> {
        let is_like = |other: &Key| *key == Key { kernel: key.kernel.clone(), ..other.clone() };
        self.all()
            .filter(|record| record.source == source && is_like(&record.key))
            .min_by_key(|record| &record.outcome)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// One record to a line.
    fn to_bytes(&self) -> Vec<u8> {
        let line = |record| serde_json::to_string(record).expect("a record has only string keys");
        let lines = self.all().map(line).collect::<Vec<_>>().join(",\n");
        format!("{{\"format\":\"{FORMAT}\",\"version\":{VERSION},\"records\":[\n{lines}\n]}}\n").into_bytes()
    }

    /// Adds these to a file. Processes take turns, so none loses another's records.
    pub fn add_to(&self, path: &Path) -> Result<()> {
        let failure = |cause| io_error("write", path, cause);
        // The file itself is replaced, so the lock is on its folder.
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let turn = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(failure)?;
        // Some network file systems have no locks, and the file is whole either way.
        _ = turn.lock();
        if File::open(path).is_ok_and(|file| ZipArchive::new(file).is_ok()) {
            return Err(failure(io::Error::other("it is a bundle, whose records can only be read")));
        }
        let merged: Records = Records::read_if_there(path)?.all().chain(self.all()).cloned().collect();
        write_whole(path, &merged.to_bytes())
    }

    /// A bundle, with these records in it. Loading a module passes over them.
    pub(super) fn in_bundle(&self, bundle: Vec<u8>) -> Result<Vec<u8>> {
        let options = SimpleFileOptions::DEFAULT
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(DateTime::DEFAULT);
        let append = || {
            let mut zip = ZipWriter::new_append(Cursor::new(bundle))?;
            zip.start_file(IN_BUNDLE, options)?;
            zip.write_all(&self.to_bytes())?;
            zip.finish().map(Cursor::into_inner)
        };
        append().map_err(|cause| error(ErrorKind::Module, format!("cannot make the bundle: {cause}")))
    }
}

/// Where one run keeps its records.
pub(super) struct Store {
    pub path: Option<PathBuf>,
    /// Whether it is the cache's file, a fault of which only costs time.
    is_cached: bool,
}

impl Store {
    pub fn new(named: Option<PathBuf>, cached: Option<PathBuf>) -> Store {
        Store { is_cached: named.is_none() || named == cached, path: named.or(cached) }
    }

    pub fn read(&self) -> Result<Records> {
        let Some(path) = &self.path else { return Ok(Records::default()) };
        let records = Records::read_if_there(path);
        if records.is_ok() || !self.is_cached {
            return records;
        }
        // A later release's file stays as it is.
        let is_damaged = |bytes: Vec<u8>| {
            !serde_json::from_slice::<Contents<IgnoredAny>>(&bytes).is_ok_and(|file| file.version > VERSION)
        };
        if path.is_file() && fs::read(path).is_ok_and(is_damaged) {
            _ = fs::rename(path, path.with_extension("damaged"));
        }
        Ok(Records::default())
    }

    pub fn add(&self, record: &Record) -> Result<()> {
        let added = self.path.iter().try_for_each(|path| Records::from_iter([record.clone()]).add_to(path));
        if self.is_cached { Ok(()) } else { added }
    }
}

impl FromIterator<Record> for Records {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Records {
        let mut sorted: Vec<Record> = records.into_iter().collect();
        sorted.sort();
        sorted.dedup_by(|later, earlier| later.key == earlier.key);
        Records(sorted.into_iter().map(|record| (record.key.clone(), record)).collect())
    }
}
