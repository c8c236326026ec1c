//! A model's folder: which of its files hold the weights, and its index and configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wavetile_ir::host::PYTHON_FLOAT;

use super::shard::{Shard, Weight};
use crate::error::{ensure, error};
use crate::{Error, Result, files};

const MAX_JSON_BYTES: u64 = 100_000_000;
const SINGLE_SUFFIX: &str = ".safetensors";
const INDEX_SUFFIX: &str = ".safetensors.index.json";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The index or single file of a model's folder: the one with the usual name, or else the only one.
pub(super) fn main_file(folder: &Path) -> Result<PathBuf> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|cause| Error::io("read", folder, cause))?;
    // macOS leaves a `._` file beside each that it copies.
    let names: BTreeSet<String> = entries
        .iter()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| !name.starts_with("._"))
        .collect();
    let (chosen, shown) = (choose(folder, &names)?, folder.display());
    let stem = chosen.strip_suffix(INDEX_SUFFIX).or(chosen.strip_suffix(SINGLE_SUFFIX)).unwrap_or(&chosen);
    let [single, index] = [SINGLE_SUFFIX, INDEX_SUFFIX].map(|suffix| format!("{stem}{suffix}"));
    if !names.contains(&index) {
        let shards = shard_count(stem).unwrap_or(1);
        ensure!(
            shards <= 1,
            Weights,
            "`{shown}` holds `{single}`, one of {shards} shards, but no index and no other"
        );
        return Ok(folder.join(single));
    }
    // Saving a model in one form can leave its older files in the other, and nothing says which are the older.
    if names.contains(&single) {
        let shards = read_json::<Index>(&folder.join(&index))?.weight_map;
        if shards.values().all(|file| *file == single)
            || shards.values().all(|file| !folder.join(file).exists())
        {
            return Ok(folder.join(single));
        }
        ensure!(
            shards.values().any(|file| *file == single),
            Weights,
            "`{shown}` holds both `{single}` and the shards of `{index}`; remove the older, or name the file to open"
        );
    }
    Ok(folder.join(index))
}

/// The 2 of `model-00001-of-00002`.
fn shard_count(stem: &str) -> Option<u64> {
    let (before, count) = stem.rsplit_once("-of-")?;
    before.ends_with(|last: char| last.is_ascii_digit()).then(|| count.parse().ok())?
}

fn choose(folder: &Path, names: &BTreeSet<String>) -> Result<String> {
    let mut usual = [SINGLE_SUFFIX, INDEX_SUFFIX].into_iter().map(|suffix| format!("model{suffix}"));
    if let Some(name) = usual.find(|name| names.contains(name)) {
        return Ok(name);
    }
    let shown = folder.display();
    for suffix in [INDEX_SUFFIX, SINGLE_SUFFIX] {
        match names.iter().filter(|name| name.ends_with(suffix)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            [first, second, ..] => {
                return Err(error!(
                    Weights,
                    "`{shown}` holds both `{first}` and `{second}`, and no `model{INDEX_SUFFIX}`; name the file to open"
                ));
            }
        }
    }
    Err(error!(Weights, "`{shown}` holds no {SINGLE_SUFFIX} file"))
}

pub(super) fn open_sharded(path: &Path) -> Result<(Vec<Shard>, Vec<Weight>)> {
    let index: Index = read_json(path)?;
    let mut by_file: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, file) in &index.weight_map {
        by_file.entry(file).or_default().insert(name);
    }
    let (mut shards, mut weights) = (Vec::new(), Vec::new());
    for (file, mut names) in by_file {
        // Only the name is judged: a hub's cache is made of symbolic links that lead out of the folder.
        let stays =
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays, Weights, "`{}` names the shard {file:?}, which is outside its folder", path.display());
        let (shard, found) = Shard::open(&path.with_file_name("").join(file), shards.len())?;
        weights.extend(found.into_iter().filter(|weight| names.remove(weight.name.as_str())));
        if let Some(missing) = names.first() {
            return Err(error!(
                Weights,
                "`{}` puts `{missing}` in `{file}`, which does not hold it",
                path.display()
            ));
        }
        shards.push(shard);
    }
    Ok((shards, weights))
}

/// The object in a `config.json`, or null if there is no such file. A link to nothing is an unfinished download.
pub(super) fn read_config(path: &Path) -> Result<serde_json::Value> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(serde_json::Value::Null),
        _ => read_json(path).map(serde_json::Value::Object),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let malformed = |cause| error!(Weights, "`{}` is malformed: {cause}", path.display());
    let bytes = files::read(path, MAX_JSON_BYTES)?;
    // Some editors start a file with a byte order mark.
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(&without_python_floats(json)).map_err(malformed)
}

/// Python writes `NaN` and `Infinity` into a configuration, which JSON does not have. Each becomes an object.
fn without_python_floats(mut json: &[u8]) -> Vec<u8> {
    let (mut plain, mut in_string) = (Vec::with_capacity(json.len()), false);
    while let Some(byte) = json.first() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        if !in_string && let Some(word) = words.find(|word| json.starts_with(word.as_bytes())) {
            plain.extend(format!(r#"{{"{PYTHON_FLOAT}":"{word}"}}"#).bytes());
            json = &json[word.len()..];
            continue;
        }
        in_string ^= *byte == b'"';
        let (taken, rest) = json.split_at(if *byte == b'\\' { json.len().min(2) } else { 1 });
        plain.extend(taken);
        json = rest;
    }
    plain
}
