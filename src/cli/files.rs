//! Tensors in files: read by their contents, and written all or none.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use wavetile_ir::bind::tuple;
pub use wavetile_runtime::internal::io_error as failure;
use wavetile_runtime::internal::{safetensors_type, write_whole};

use super::npy;
use crate::inputs::{Input, Inputs, array, number, refusal, stored_type};
use crate::{Checkpoint, DType, HostTensor, Result};

/// The most bytes that are taken from a pipe, whose length is not known beforehand.
const MAX_PIPED_BYTES: u64 = 1 << 32;

/// How many of a tensor's values are shown where it is not saved.
const SHOWN: usize = 6;

/// The contents of a file or a pipe.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let attempt = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let kind = file.metadata()?.file_type();
        if kind.is_char_device() || kind.is_block_device() {
            return Err(io::Error::other("it is a device"));
        }
        let limit = if kind.is_file() { u64::MAX } else { MAX_PIPED_BYTES };
        if file.take(limit).read_to_end(&mut bytes)? as u64 == limit {
            return Err(io::Error::other(format!("a pipe may bring at most {} GiB", limit >> 30)));
        }
        Ok(bytes)
    };
    attempt().map_err(|cause| failure("read", path, cause))
}

/// Whether two paths lead to one file, or would.
pub fn are_same(first: &Path, second: &Path) -> bool {
    match (first.metadata(), second.metadata()) {
        // A pipe or a terminal loses nothing by being written.
        (Ok(a), Ok(b)) => a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => std::path::absolute(first).ok() == std::path::absolute(second).ok(),
    }
}

/// Refuses an output that would take the place of one of these inputs, or of any script.
pub fn spare(output: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    // An import is followed only where it is used, so a script may be an input and never be read.
    let is_python = |path: &Path| path.extension().is_some_and(|extension| extension == "py");
    let is_script =
        output.is_file() && (is_python(output) || output.canonicalize().is_ok_and(|it| is_python(&it)));
    let input =
        inputs.into_iter().map(|it| it.as_ref().to_owned()).find(|it| it.exists() && are_same(output, it));
    match input.or_else(|| is_script.then(|| output.to_owned())) {
        Some(input) => Err(refusal(format!("the output would overwrite `{}`", input.display()))),
        None => Ok(()),
    }
}

/// Whether a regular file starts as a zip archive does.
pub fn is_zip(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"PK\x03\x04"
}

/// The tensor in a `.npy` file, or in a `.safetensors` file the one called `name`, or else its only one.
pub fn read_tensor(name: &str, path: &Path) -> Result<HostTensor> {
    if path.extension().is_none_or(|extension| extension != "safetensors") {
        return npy::read(&read(path)?).map_err(|cause| failure("read", path, cause));
    }
    let checkpoint = Checkpoint::open(path)?;
    match checkpoint.names().collect::<Vec<_>>()[..] {
        [only] => checkpoint.read(only),
        _ => checkpoint.read(name),
    }
}

/// The arguments that `-i` gives.
pub fn read_inputs(given: &[(String, String)]) -> Result<Inputs> {
    Inputs::new(given.iter().map(|(name, text)| {
        let input = match number(text) {
            Some(number) => Input::Number(number),
            None => Input::Tensor(read_tensor(name, Path::new(text))?, None),
        };
        Ok((name.clone(), input))
    }))
}

/// The extension and contents of a tensor's file.
pub fn encode(name: &str, tensor: &HostTensor) -> Result<(&'static str, Vec<u8>)> {
    if let Some(bytes) = npy::write(tensor) {
        return Ok(("npy", bytes));
    }
    let Some(dtype) = safetensors_type(tensor.dtype()) else {
        return encode(name, &tensor.cast(stored_type(tensor.dtype()))?);
    };
    let view = TensorView::new(
        dtype,
        tensor.shape().iter().map(|&extent| extent as usize).collect(),
        tensor.bytes(),
    );
    let bytes = view.and_then(|view| safetensors::serialize([(name, view)], None));
    Ok(("safetensors", bytes.map_err(|cause| failure("write", Path::new(name), cause))?))
}

/// A result, and where it went.
pub struct Saved<'a> {
    name: &'a str,
    tensor: &'a HostTensor,
    path: Option<PathBuf>,
}

/// Writes each tensor to `folder/NAME.npy` or `.safetensors`, if there is a folder. No file is put in place
/// until all have been written.
pub fn save_tensors<'a>(
    folder: Option<&Path>,
    tensors: &'a [(String, HostTensor)],
    may_write: impl Fn(&Path) -> Result<()>,
) -> Result<Vec<Saved<'a>>> {
    let mut saved: Vec<Saved> =
        tensors.iter().map(|(name, tensor)| Saved { name, tensor, path: None }).collect();
    let Some(folder) = folder else { return Ok(saved) };
    let cannot = |cause| failure("write in", folder, cause);
    let staging = fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder)).map_err(cannot)?;
    let mut moves: Vec<(PathBuf, PathBuf)> = Vec::new();
    for each in &mut saved {
        let (extension, bytes) = encode(each.name, each.tensor)?;
        // A name can come from a bundle or a checkpoint, and must not lead out of the folder.
        let file = format!("{}.{extension}", each.name.replace(['/', '\0'], "_"));
        let (from, to) = (staging.path().join(&file), folder.join(&file));
        if to.is_dir() || from.exists() {
            return Err(failure("write", &to, "a folder or another result has that name"));
        }
        may_write(&to)?;
        write_whole(&from, &bytes)?;
        each.path = Some(to.clone());
        moves.push((from, to));
    }
    moves
        .iter()
        .try_for_each(|(from, to)| fs::rename(from, to).map_err(|cause| failure("write", to, cause)))?;
    Ok(saved)
}

impl Saved<'_> {
    pub fn json(&self) -> Value {
        let path = self.path.as_ref().map(|path| path.to_string_lossy());
        json!({ "name": self.name, "dtype": self.tensor.dtype(), "shape": self.tensor.shape(), "path": path })
    }
}

impl fmt::Display for Saved<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", self.name, self.tensor.dtype(), tuple(self.tensor.shape()))?;
        if let Some(path) = &self.path {
            return write!(f, " -> {}", path.display());
        }
        let is_narrow = self.tensor.dtype().is_float() && self.tensor.dtype() != DType::F64;
        let text = |value: f64| if is_narrow { format!("{:?}", value as f32) } else { value.to_string() };
        let mut values: Vec<String> = array(self.tensor).values().take(SHOWN + 1).map(text).collect();
        values.iter_mut().skip(SHOWN).for_each(|last| *last = "...".to_owned());
        write!(f, " [{}]", values.join(", "))
    }
}
