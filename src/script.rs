//! A script's text, and the scripts beside it that it may import.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use wavetile_ir::builder::{self as inner, Datum, UserVariants};
use wavetile_ir::{SourceFile, Unit};
use wavetile_lang::{Failure, Request};
use wavetile_runtime::internal::io_error;

use crate::builder::Setting;
use crate::compiler::refused;
use crate::source::{Configuration, Evaluator};
use crate::{Result, Source, library};

/// More than the front end takes, so that this limit only stops an endless file.
const MAX_BYTES: u64 = 16 << 20;

/// Kernels in Python syntax, as a [`Source`]. No Python runs them: the compiler reads them itself.
#[derive(Clone, Debug)]
pub struct Script(Source, Arc<Text>);

impl Deref for Script {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.0
    }
}

/// A script's own text, and where its imports are.
#[derive(Debug)]
pub(crate) struct Text {
    pub file: SourceFile,
    /// Scripts that it can import, by their relative paths.
    others: BTreeMap<String, SourceFile>,
    /// Where any other import is looked for.
    folder: Option<PathBuf>,
    /// The files there that it has imported.
    imported: Mutex<BTreeSet<PathBuf>>,
}

impl Script {
    /// A script with this text, which messages call `name`. It can import only `wavetile.kernels`.
    pub fn new(name: &str, text: &str) -> Script {
        Script::among(SourceFile { path: name.to_owned(), text: text.to_owned() }, BTreeMap::new(), None)
    }

    pub(crate) fn among(
        file: SourceFile,
        others: BTreeMap<String, SourceFile>,
        folder: Option<PathBuf>,
    ) -> Script {
        let text = Arc::new(Text { file, others, folder, imported: Mutex::default() });
        Script(Source::of_script(text.clone()), text)
    }

    /// The kernel library, `wavetile.kernels`, whose functions are compiled by name.
    pub fn library() -> Script {
        let (path, text) = library::index();
        Script::new(path, text)
    }

    /// Reads a script in UTF-8. It can import the scripts in its folder, which are read when it is compiled.
    pub fn load(path: impl AsRef<Path>) -> Result<Script> {
        let path = path.as_ref();
        let file = read(path).map_err(|cause| io_error("read", path, cause))?;
        Ok(Script::among(file, BTreeMap::new(), path.parent().map(Path::to_owned)))
    }

    pub(crate) fn text(&self) -> &Text {
        &self.1
    }
}

impl Evaluator for Text {
    fn file(&self) -> &SourceFile {
        &self.file
    }

    fn translate(
        &self,
        setting: &Setting,
        functions: &[&str],
        unit: Unit,
        definable: BTreeSet<String>,
    ) -> Result<Unit> {
        self.ask(setting, functions, |request| wavetile_lang::compile_into(unit, definable, request))
    }

    fn configurations(&self, setting: &Setting, functions: &[&str]) -> Result<Vec<Configuration>> {
        self.ask(setting, functions, wavetile_lang::configurations)
    }

    fn call(
        &self,
        setting: &Setting,
        builder: &mut inner::Builder,
        function: &str,
        (arguments, closures): (&[(Option<String>, Datum)], inner::Closures),
    ) -> inner::Result<Datum> {
        self.with_request(setting, &[function], |request| {
            let (definitions, tensors) = Default::default();
            let request = Request { definitions, tensors, closures: Some(closures), ..request.clone() };
            wavetile_lang::call(&request, builder, arguments)
        })
    }
}

impl Text {
    /// Does some work with a request for these functions.
    fn with_request<T>(&self, setting: &Setting, functions: &[&str], work: impl FnOnce(&Request) -> T) -> T {
        let variants: UserVariants =
            &|builder, work, offer, name| setting.dispatch(builder, work, offer, name);
        work(&Request {
            functions: functions.iter().map(|&name| name.to_owned()).collect(),
            definitions: setting.definitions.clone().into_iter().collect(),
            tensors: setting.tensors.clone(),
            checkpoint: setting.checkpoint.as_deref(),
            namespaces: &setting.namespaces,
            variants: (!setting.variants.is_empty()).then_some(variants),
            loader: &|relative| self.sibling(relative),
            ..Request::new(&self.file.path, &self.file.text, &setting.target)
        })
    }

    /// Asks the front end something about these functions.
    pub fn ask<T>(
        &self,
        setting: &Setting,
        functions: &[&str],
        question: impl FnOnce(&Request) -> Result<T, Failure>,
    ) -> Result<T> {
        self.with_request(setting, functions, question)
            .map_err(|failure| refused(&failure.diagnostic, &failure.sources))
    }

    /// The script that an import means, given a relative path that is made of Python names.
    fn sibling(&self, relative: &str) -> Option<SourceFile> {
        if relative.starts_with("wavetile/") {
            return library::script(relative);
        }
        if let Some(other) = self.others.get(relative) {
            return Some(other.clone());
        }
        let path = self.folder.as_ref()?.join(relative);
        let file = path.is_file().then(|| read(&path).ok())??;
        self.imported.lock().expect("nothing panics under the lock").insert(path);
        Some(file)
    }

    pub fn imported(&self) -> BTreeSet<PathBuf> {
        self.imported.lock().expect("nothing panics under the lock").clone()
    }
}

fn read(path: &Path) -> io::Result<SourceFile> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)? as u64 == MAX_BYTES {
        return Err(io::Error::other(format!("it has {} MiB or more", MAX_BYTES >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|fault| {
        let before = &fault.as_bytes()[..fault.utf8_error().valid_up_to()];
        io::Error::other(format!("line {} is not UTF-8 text", before.split(|&byte| byte == b'\n').count()))
    })?;
    Ok(SourceFile { path: path.display().to_string(), text })
}
