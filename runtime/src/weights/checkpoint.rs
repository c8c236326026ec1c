//! A checkpoint on disk: which weights it has, and in which of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wavetile_ir::{DType, host};

use super::shard::{Shard, Weight};
use crate::error::{ensure, error, suggestion};
use crate::tensor::zeroed;
use crate::{Error, HostTensor, Result, files};

const MAX_JSON_BYTES: u64 = 100_000_000;
const SINGLE_SUFFIX: &str = ".safetensors";
const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// The headers of a model's weights, with their files held open. It needs no device. Clones share it.
#[derive(Clone)]
pub struct Checkpoint(Arc<Contents>);

struct Contents {
    path: PathBuf,
    shards: Arc<[Shard]>,
    /// In the order of their names.
    weights: Vec<Weight>,
    /// Null if there is none. Only a compiler reports the error, since a file of that name may be no model's.
    config: Result<serde_json::Value>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Opens a safetensors file, the `.json` index of a sharded checkpoint, or a model's folder with either.
    /// Headers are checked now, and values are read when asked for. A script sees the `config.json` beside them.
    pub fn open(path: impl AsRef<Path>) -> Result<Checkpoint> {
        let path = path.as_ref();
        let main = if path.is_dir() { main_file(path)? } else { path.to_owned() };
        let (shards, mut weights) = if main.extension().is_some_and(|extension| extension == "json") {
            open_sharded(&main)?
        } else {
            Shard::open(&main, 0).map(|(shard, weights)| (vec![shard], weights))?
        };
        weights.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let config = main.with_file_name("config.json");
        let config = if config.exists() { read_json(&config) } else { Ok(serde_json::Value::Null) };
        Ok(Checkpoint(Arc::new(Contents { path: path.to_owned(), shards: shards.into(), weights, config })))
    }

    /// One rank's part of a model. `part` is given each weight's name and shape, and answers with an axis and the
    /// indices along it, or `None` for the whole weight. Compile for the result, and only its bytes are loaded.
    ///
    /// ```
    /// # use wavetile_runtime::{Checkpoint, Result};
    /// # fn split(whole: &Checkpoint, rank: u64, ranks: u64) -> Result<Checkpoint> {
    /// whole.slice(|name, shape| {
    ///     let axis = ["up_proj.weight", "down_proj.weight"].iter().position(|end| name.ends_with(end))?;
    ///     Some((axis, shape[axis] * rank / ranks..shape[axis] * (rank + 1) / ranks))
    /// })
    /// # }
    /// ```
    pub fn slice(
        &self,
        mut part: impl FnMut(&str, &[u64]) -> Option<(usize, Range<u64>)>,
    ) -> Result<Checkpoint> {
        let Contents { path, shards, weights, config } = &*self.0;
        let weights = weights.iter().map(|weight| match part(&weight.name, &weight.shape) {
            Some((axis, range)) => weight.slice(axis, range),
            None => Ok(weight.clone()),
        });
        let (path, shards, config) = (path.clone(), shards.clone(), config.clone());
        Ok(Checkpoint(Arc::new(Contents { path, shards, weights: weights.collect::<Result<_>>()?, config })))
    }

    /// The weights' names, in sorted order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.weights.iter().map(|weight| weight.name.as_str())
    }

    /// A weight's element type.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        self.weight(self.find(name)?).dtype()
    }

    /// A weight's extents, outermost first.
    pub fn shape(&self, name: &str) -> Result<&[u64]> {
        Ok(&self.weight(self.find(name)?).shape)
    }

    /// Reads a weight into host memory.
    pub fn read(&self, name: &str) -> Result<HostTensor> {
        let weight = self.weight(self.find(name)?);
        let (dtype, mut bytes) = (weight.dtype()?, zeroed(weight.bytes)?);
        self.shards()[weight.shard].read_weight(weight, 0, &mut bytes)?;
        HostTensor::from_bytes(dtype, &weight.shape, bytes)
    }

    pub(crate) fn headers(&self) -> Result<host::Checkpoint> {
        let header = |weight: &Weight| {
            (weight.name.clone(), (weight.dtype().map_err(|error| error.to_string()), weight.shape.clone()))
        };
        Ok(host::Checkpoint {
            weights: self.0.weights.iter().map(header).collect(),
            config: self.0.config.clone()?,
        })
    }

    /// Refuses a configuration that differs in what a function has compiled in. Weights that come with none pass.
    pub(crate) fn check_config(&self, plan: &host::Plan) -> Result<()> {
        let Ok(config @ serde_json::Value::Object(_)) = &self.0.config else { return Ok(()) };
        for (pointer, compiled) in &plan.config {
            let (key, found) = (pointer.trim_start_matches('/'), host::config_value(config.pointer(pointer)));
            ensure!(
                found == *compiled,
                Weights,
                "`{key}` was compiled as {compiled}, but the `config.json` of `{}` has {found}",
                self.path().display()
            );
        }
        Ok(())
    }

    /// Refuses to let an output take the place of one of its files.
    pub(crate) fn spare(&self, output: &Path) -> Result<()> {
        let identity = |metadata: std::io::Result<Metadata>| {
            metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
        };
        let other = identity(output.metadata());
        let main = main_file(self.path()).unwrap_or_else(|_| self.path().to_owned());
        let described = [main.with_file_name("config.json"), main].map(|path| path.metadata());
        let mut files = self.shards().iter().map(|shard| shard.file.metadata()).chain(described);
        let is_own = other.is_some() && files.any(|file| identity(file) == other);
        ensure!(
            !is_own,
            Argument,
            "the output would overwrite `{}`, which holds the weights",
            output.display()
        );
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Result<usize> {
        self.0.weights.binary_search_by(|weight| weight.name.as_str().cmp(name)).map_err(|_| {
            error!(
                Weights,
                "`{}` has no weight `{name}`{}",
                self.path().display(),
                suggestion(name, self.names())
            )
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(super) fn weights(&self) -> &[Weight] {
        &self.0.weights
    }

    pub(super) fn weight(&self, index: usize) -> &Weight {
        &self.0.weights[index]
    }

    pub(super) fn shards(&self) -> &[Shard] {
        &self.0.shards
    }
}

/// The index or single file of a model's folder: the one with the usual name, or else the only one.
fn main_file(folder: &Path) -> Result<PathBuf> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|cause| Error::io("read", folder, cause))?;
    // macOS leaves a `._` file beside each that it copies.
    let names: BTreeSet<String> = entries
        .iter()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| !name.starts_with("._"))
        .collect();
    let mut usual = [SINGLE_SUFFIX, INDEX_SUFFIX].into_iter().map(|suffix| format!("model{suffix}"));
    if let Some(name) = usual.find(|name| names.contains(name)) {
        return Ok(folder.join(name));
    }
    let shown = folder.display();
    for suffix in [INDEX_SUFFIX, SINGLE_SUFFIX] {
        match names.iter().filter(|name| name.ends_with(suffix)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(folder.join(only)),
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

fn open_sharded(path: &Path) -> Result<(Vec<Shard>, Vec<Weight>)> {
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

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let malformed = |cause| error!(Weights, "`{}` is malformed: {cause}", path.display());
    serde_json::from_slice(&without_python_floats(&files::read(path, MAX_JSON_BYTES)?)).map_err(malformed)
}

/// Python writes `NaN` and `Infinity` into a configuration, which JSON does not have. They become null.
fn without_python_floats(mut json: &[u8]) -> Vec<u8> {
    let (mut plain, mut in_string) = (Vec::with_capacity(json.len()), false);
    while let Some(byte) = json.first() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        if !in_string && let Some(rest) = words.find_map(|word| json.strip_prefix(word.as_bytes())) {
            plain.extend(b"null");
            json = rest;
            continue;
        }
        in_string ^= *byte == b'"';
        let (taken, rest) = json.split_at(if *byte == b'\\' { json.len().min(2) } else { 1 });
        plain.extend(taken);
        json = rest;
    }
    plain
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({:?}, {} weights)", self.path(), self.0.weights.len())
    }
}
