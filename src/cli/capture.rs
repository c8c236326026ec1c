//! Captures: a call from Python, saved in a folder that the commands take in place of a script. `docs/formats.md`
//! describes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wavetile_runtime::internal::write_whole;

use super::{files, refusal};
use crate::Result;
use crate::inputs::{self, Input, Inputs};
use crate::jit::Specialization;

const FORMAT: &str = "wavetile-capture";
const VERSION: u64 = 2;
const MANIFEST: &str = "call.json";

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Capture {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    pub call: Specialization,
    /// As `-i` would give them: a number, or a file of the folder.
    pub inputs: BTreeMap<String, String>,
    /// The file that it was read from.
    #[serde(skip)]
    pub manifest: PathBuf,
}

/// Saves a call in a new folder inside `root`, which appears whole, and gives its path.
pub fn capture(call: &Specialization, given: Inputs, root: &Path) -> Result<PathBuf> {
    call.rehearse()?;
    let cannot = |cause| files::failure("write in", root, cause);
    let staging = fs::create_dir_all(root).and_then(|()| tempfile::tempdir_in(root)).map_err(cannot)?;
    let (folder, mut inputs) = (staging.path().join("call"), BTreeMap::new());
    fs::create_dir(&folder).map_err(cannot)?;
    for (name, input) in given {
        let text = match input {
            Input::Number(number) => number.to_string(),
            Input::Tensor(tensor, _) => {
                let (extension, bytes) = files::encode(&name, &tensor)?;
                let file = format!("{name}.{extension}");
                write_whole(&folder.join(&file), &bytes).map(|()| file)?
            }
        };
        inputs.insert(name, text);
    }
    let capture = Capture {
        header: Header { format: FORMAT.into(), version: VERSION },
        call: call.clone(),
        inputs,
        manifest: PathBuf::new(),
    };
    let manifest =
        serde_json::to_vec_pretty(&capture).map_err(|cause| files::failure("write in", root, cause))?;
    write_whole(&folder.join(MANIFEST), &manifest)?;
    // Another process may take a number first.
    let mut number = captures_in(root).len();
    loop {
        let path = root.join(format!("{number:03}-{}", call.function));
        match fs::rename(&folder, &path) {
            Ok(()) => return Ok(path),
            Err(_) if path.exists() => number += 1,
            Err(cause) => return Err(cannot(cause)),
        }
    }
}

fn captures_in(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<PathBuf> = entries.filter(|path| path.join(MANIFEST).is_file()).collect();
    found.sort();
    found
}

impl Capture {
    /// Reads the capture that is this folder, or the only one inside it.
    pub fn open(folder: &Path) -> Result<Capture> {
        let path = folder.join(MANIFEST);
        if !path.is_file() {
            return match &captures_in(folder)[..] {
                [] => Err(files::failure("read", folder, "it is a folder, and holds no captured call")),
                [only] => Capture::open(only),
                all @ [first, .., last] => Err(refusal(format!(
                    "`{}` holds {} captured calls: name one, from `{}` to `{}`",
                    folder.display(),
                    all.len(),
                    first.display(),
                    last.display()
                ))),
            };
        }
        let (bytes, damaged) = (files::read(&path)?, |cause| files::failure("read", &path, cause));
        let Header { format, version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format != FORMAT || !(1..=VERSION).contains(&version) {
            let problem = format!(
                "it is {format:?} version {version}, and this wavetile reads {FORMAT:?} up to version {VERSION}"
            );
            return Err(files::failure("read", &path, problem));
        }
        let mut capture: Capture = serde_json::from_slice(&bytes).map_err(damaged)?;
        for text in capture.inputs.values_mut().filter(|text| inputs::number(text).is_none()) {
            *text = folder.join(Path::new(text).file_name().unwrap_or_default()).display().to_string();
        }
        Ok(Capture { manifest: path, ..capture })
    }
}
