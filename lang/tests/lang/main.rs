//! The front end's tests. A new one is a function in a script, with no Rust to write:
//!
//! - `built/`: the snapshot is the IR.
//! - `refused/`: the snapshot is the diagnostic.
//! - `computed/`: it takes no input, and the interpreter must give the values in its `# NAME: ...` comments.
//!
//! Each function under `@T.jit` or `@T.program` is a case, unless its name starts with `_`.

mod fuzz;
mod limits;
mod manual;
mod requests;
mod scripts;

use std::path::{Path, PathBuf};

use wavetile_ir::host::Checkpoint;
use wavetile_ir::{DType, SourceFile, Unit, verify};
use wavetile_lang::{Request, compile};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// Three layers of width 64, stored in `float32`.
fn checkpoint() -> Checkpoint {
    let layer = |n| {
        [("weight", vec![64, 64]), ("bias", vec![64])]
            .map(|(name, shape)| (format!("layer.{n}.{name}"), (DType::F32, shape)))
    };
    let config = serde_json::json!({ "hidden_size": 64, "num_hidden_layers": 3 });
    Checkpoint {
        weights: (0..3).flat_map(layer).map(|(name, (dtype, shape))| (name, (Ok(dtype), shape))).collect(),
        config,
    }
}

/// Compiles a text, which may import the scripts in `built/`. Whatever compiles must pass the verifier.
fn build_with(path: &str, text: &str, change: impl FnOnce(&mut Request)) -> Result<Unit, String> {
    let (target, checkpoint) = ("amd/mi300x".parse().unwrap(), checkpoint());
    let loader = |path: &str| {
        let text = std::fs::read_to_string(folder().join("built").join(path)).ok()?;
        Some(SourceFile { path: path.to_owned(), text })
    };
    let mut request =
        Request { checkpoint: Some(&checkpoint), loader: &loader, ..Request::new(path, text, &target) };
    change(&mut request);
    let unit = compile(&request).map_err(|failure| failure.to_string())?;
    if let Err(fault) = verify::unit(&unit) {
        panic!("{}\n{text}", fault.render(&unit.sources));
    }
    Ok(unit)
}

fn build(path: &str, text: &str, function: &str) -> Result<Unit, String> {
    build_with(path, text, |request| request.functions.push(function.to_owned()))
}

/// The name and the text of each case in a script.
fn cases(text: &str) -> Vec<(&str, &str)> {
    let functions =
        text.split("\n@T.").skip(1).filter(|rest| rest.starts_with("jit") || rest.starts_with("program"));
    let named = functions.filter_map(|rest| Some((rest.split_once("def ")?.1.split_once('(')?.0, rest)));
    named.filter(|(name, _)| !name.starts_with('_')).collect()
}

/// The name and the text of each script in a folder.
fn scripts(kind: &str) -> Vec<(String, String)> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder().join(kind)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "py"));
    paths.sort();
    let read = |path: PathBuf| {
        (path.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read_to_string(&path).unwrap())
    };
    paths.into_iter().map(read).collect()
}
