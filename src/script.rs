//! A script's text, the scripts beside it that it may import, and the values that are defined for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use wavetile_ir::SourceFile;
use wavetile_lang::Definition;
use wavetile_runtime::internal::io_error;

use crate::{DType, Result, library};

/// More than the front end takes, so that this limit only stops an endless file.
const MAX_BYTES: u64 = 16 << 20;

/// Kernels in Python syntax. No Python runs them: the compiler reads them itself.
#[derive(Clone, Debug)]
pub struct Script {
    pub(crate) file: SourceFile,
    /// Scripts that it can import, by their relative paths.
    others: BTreeMap<String, SourceFile>,
    /// Where any other import is looked for.
    folder: Option<PathBuf>,
    /// The files there that it or any clone has imported.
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
        Script { file, others, folder, imported: Arc::default() }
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

    /// The script that an import means, given a relative path that is made of Python names.
    pub(crate) fn sibling(&self, relative: &str) -> Option<SourceFile> {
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

    pub(crate) fn imported(&self) -> BTreeSet<PathBuf> {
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

/// A compile-time value: a number, a `bool`, a string, an element type, or an array of those for a tuple.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant(pub(crate) Definition);

impl Constant {
    /// A Python literal, such as `(2, 3)` or `None`. Any other text is a string.
    pub fn parse(text: &str) -> Constant {
        Constant(Definition::Text(text.to_owned()))
    }
}

macro_rules! constants {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Constant {
            fn from(value: $type) -> Constant {
                Constant(Definition::$variant(value.into()))
            }
        }
    )*)*};
}

constants! {
    Bool: bool;
    Int: i8, u8, i16, u16, i32, u32, i64, u64;
    Float: f32, f64;
    Str: &str, String;
}

impl From<usize> for Constant {
    fn from(value: usize) -> Constant {
        (value as u64).into()
    }
}

impl From<DType> for Constant {
    fn from(dtype: DType) -> Constant {
        dtype.name().into()
    }
}

impl<T: Into<Constant>, const N: usize> From<[T; N]> for Constant {
    fn from(items: [T; N]) -> Constant {
        Constant(Definition::Tuple(items.into_iter().map(|item| item.into().0).collect()))
    }
}
