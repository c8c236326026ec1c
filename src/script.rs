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
use crate::transcript::{Evaluation, Hosted};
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
#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub file: SourceFile,
    /// Scripts that it can import, by their relative paths.
    others: BTreeMap<String, SourceFile>,
    /// Where any other import is looked for, in order.
    search_path: Vec<PathBuf>,
    /// The dotted name of its package, with a final dot.
    package: String,
    /// The function, if Python has defined it. The text is then empty.
    hosted: Option<Hosted>,
    /// The files there that it has imported.
    imported: Arc<Mutex<BTreeSet<PathBuf>>>,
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
        let (search_path, package) = (Vec::from_iter(folder), String::new());
        Script::of(Text { file, others, search_path, package, hosted: None, imported: Arc::default() })
    }

    /// The function of this name that Python has defined.
    #[cfg(feature = "cli")]
    pub(crate) fn hosted(name: &str, hosted: Hosted) -> Script {
        let empty = Script::new(&format!("<call of {name}>"), "");
        Script::of(Text { hosted: Some(hosted), ..empty.text().clone() })
    }

    fn of(text: Text) -> Script {
        let text = Arc::new(text);
        Script(Source::of_script(text.clone()), text)
    }

    /// The kernel library, `wavetile.kernels`, whose functions are compiled by name.
    pub fn library() -> Script {
        let (path, text) = library::index();
        Script::new(path, text)
    }

    /// Reads a script in UTF-8. It can import the scripts in its folder and in its package, which are read when it is compiled.
    pub fn load(path: impl AsRef<Path>) -> Result<Script> {
        let path = path.as_ref();
        let file = read(path).map_err(|cause| io_error("read", path, cause))?;
        let mut text = Script::among(file, BTreeMap::new(), path.parent().map(Path::to_owned)).text().clone();
        let whole = std::fs::canonicalize(path).unwrap_or_default();
        let packages = whole.ancestors().skip(1).take_while(|folder| folder.join("__init__.py").is_file());
        if let Some(root) = packages.last().and_then(Path::parent) {
            let folders =
                whole.parent().and_then(|folder| folder.strip_prefix(root).ok()).into_iter().flatten();
            text.package = folders.map(|name| format!("{}.", name.display())).collect();
            text.search_path.push(root.to_owned());
        }
        Ok(Script::of(text))
    }

    /// The same script, which can also import the scripts and packages in this folder.
    #[must_use]
    pub fn search(&self, folder: impl Into<PathBuf>) -> Script {
        let mut text = self.text().clone();
        text.search_path.push(folder.into());
        Script::of(text)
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
        self.ask_with_host(setting, functions, |request, host| {
            let mut unit = wavetile_lang::compile_into(unit.clone(), definable.clone(), request)?;
            // Tuning records are found by the sources, so those must stand for the captured values too.
            let answers = host.map(|host| SourceFile { path: "<answers>".to_owned(), text: host.digest() });
            unit.sources.files.extend(answers);
            Ok(unit)
        })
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
            package: &self.package,
            ..Request::new(&self.file.path, &self.file.text, &setting.target)
        })
    }

    /// Asks the front end something about these functions.
    pub fn ask<T>(
        &self,
        setting: &Setting,
        functions: &[&str],
        question: impl Fn(&Request) -> Result<T, Failure>,
    ) -> Result<T> {
        self.ask_with_host(setting, functions, |request, _| question(request))
    }

    /// The same, for a question that needs to know what Python has said meanwhile.
    pub fn ask_with_host<T>(
        &self,
        setting: &Setting,
        functions: &[&str],
        question: impl Fn(&Request, Option<&Evaluation>) -> Result<T, Failure>,
    ) -> Result<T> {
        let ask = |request: &Request| match &self.hosted {
            Some(hosted) => hosted.evaluate(|host| {
                let request: Request = request.clone();
                question(&Request { host: Some(host), ..request }, Some(host))
            }),
            None => question(request, None),
        };
        self.with_request(setting, functions, ask)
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
        let path = self.search_path.iter().map(|folder| folder.join(relative)).find(|path| path.is_file())?;
        let file = read(&path).ok()?;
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
