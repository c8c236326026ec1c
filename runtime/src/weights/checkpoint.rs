//! A checkpoint on disk: which weights it has, and in which of its files.

use std::fmt;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavetile_ir::{DType, host};

use super::folder::{main_file, open_sharded, read_config};
use super::shard::{Shard, Weight};
use crate::error::{ensure, error, suggestion};
use crate::tensor::zeroed;
use crate::{Error, HostTensor, Result};

/// The headers of a model's weights, whose files are held open while the process has descriptors to spare. It needs no device. Clones share it.
#[derive(Clone)]
pub struct Checkpoint(Arc<Contents>);

#[derive(Clone)]
struct Contents {
    path: PathBuf,
    shards: Arc<[Shard]>,
    /// In the order of their names.
    weights: Vec<Weight>,
    /// An object, or null if there is none. Only what reads it reports the error, since a file of that name may be
    /// no model's.
    config: Result<serde_json::Value>,
    /// Its files other than the shards: the configuration and the index.
    descriptions: [PathBuf; 2],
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
        // The process may change its folder later.
        let main = std::path::absolute(&main).map_err(|cause| Error::io("read", &main, cause))?;
        let descriptions = [main.with_file_name("config.json"), main];
        let (path, config) = (path.to_owned(), read_config(&descriptions[0]));
        Ok(Checkpoint(Arc::new(Contents { path, shards: shards.into(), weights, config, descriptions })))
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
        let weights = self.0.weights.iter().map(|weight| match part(&weight.name, &weight.shape) {
            Some((axis, range)) => weight.slice(axis, range),
            None => Ok(weight.clone()),
        });
        Ok(Checkpoint(Arc::new(Contents { weights: weights.collect::<Result<_>>()?, ..(*self.0).clone() })))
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

    /// Refuses a function that was compiled for a checkpoint with other names or another configuration.
    pub(crate) fn check_fits(&self, plan: &host::Plan) -> Result<()> {
        let (names, path) = (&plan.names, self.path().display());
        // A function that did without a tied name has the same numbers under the other.
        let is_tied = |name: &str| self.position(name).is_some_and(|at| self.0.weights[at].is_tied);
        for (name, was_there) in names.weights.iter().filter(|(name, _)| !is_tied(name)) {
            let (then, now) = if *was_there { ("with", "lacks") } else { ("without", "has") };
            ensure!(
                self.position(name).is_some() == *was_there,
                Weights,
                "it was compiled for a checkpoint {then} the weight `{name}`, and `{path}` {now} it"
            );
        }
        let is_new = |name: &&str| !names.weights.contains_key(*name) && !is_tied(name);
        match names.lists_weights.then(|| self.names().find(is_new)).flatten() {
            Some(name) => Err(error!(
                Weights,
                "it was compiled from the list of a checkpoint's weights, and `{path}` also has `{name}`"
            )),
            None => self.check_config(plan),
        }
    }

    /// Weights that come with no configuration contradict none.
    fn check_config(&self, plan: &host::Plan) -> Result<()> {
        if plan.config.is_empty() && plan.names.listed_objects.is_empty() {
            return Ok(());
        }
        let config = self.0.config.as_ref().map_err(Error::clone)?;
        let added = plan.names.listed_objects.iter().flat_map(|place| {
            let keys = config.pointer(place).and_then(|object| object.as_object()).into_iter().flatten();
            keys.filter(|(key, _)| host::is_setting(key)).map(|(key, _)| host::config_pointer(place, key))
        });
        let refusal = |pointer: &str, compiled: &dyn fmt::Display| {
            let (key, found) = (pointer.trim_start_matches('/'), host::config_value(config.pointer(pointer)));
            let path = self.path().display();
            error!(
                Weights,
                "`{key}` was compiled as {compiled}, but the `config.json` of `{path}` has {found}"
            )
        };
        for (pointer, compiled) in plan.config.iter().filter(|_| !config.is_null()) {
            if host::config_value(config.pointer(pointer)) != *compiled {
                return Err(refusal(pointer, compiled));
            }
        }
        let mut added = added.filter(|pointer| !plan.config.contains_key(pointer));
        added.next().map_or(Ok(()), |pointer| Err(refusal(&pointer, &"missing")))
    }

    /// Refuses to let an output take the place of one of its files.
    pub(crate) fn spare(&self, output: &Path) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let other = identity(output);
        let mut own = self.shards().iter().map(|shard| &shard.location).chain(&self.0.descriptions);
        let is_own = other.is_some()
            && (own.any(|path| identity(path) == other)
                || self.shards().iter().any(|shard| Some(shard.identity) == other));
        ensure!(
            !is_own,
            Argument,
            "the output would overwrite `{}`, which holds the weights",
            output.display()
        );
        Ok(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.weights.binary_search_by(|weight| weight.name.as_str().cmp(name)).ok()
    }

    pub(super) fn find(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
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

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({:?}, {} weights)", self.path(), self.0.weights.len())
    }
}
