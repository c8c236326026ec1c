//! Finds and opens the vendors' libraries. None is ever unloaded, since they run threads of their own.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::error;
use crate::hipfile::cufile;
use crate::{Result, cuda, hip, hipfile, hsa};

/// A library, and where it may be.
struct Sought {
    /// Names a file, which is then the only one tried.
    variable: &'static str,
    /// The last is the stem of them all.
    names: &'static [&'static str],
    installation: &'static Installation,
}

struct Installation {
    /// The variables that may name it.
    roots: &'static [&'static str],
    usual_root: &'static str,
    folder: &'static str,
    /// Its folders among a Python's packages, where pip installs it.
    wheels: &'static [&'static str],
}

const ROCM: Installation = Installation {
    roots: &["HIP_PATH", "ROCM_PATH"],
    usual_root: "/opt/rocm",
    folder: "lib",
    wheels: &["_rocm_sdk_core/lib", "torch/lib"],
};
const CUDA: Installation = Installation {
    roots: &["CUDA_HOME", "CUDA_PATH"],
    usual_root: "/usr/local/cuda",
    folder: "lib64",
    wheels: &[],
};
/// The driver is no part of the toolkit. This is where a container is given it.
const NVIDIA: Installation =
    Installation { roots: &[], usual_root: "/usr/local/nvidia", folder: "lib64", wheels: &[] };

const HIP: Sought = Sought {
    variable: "WAVETILE_HIP_LIBRARY",
    names: &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
    installation: &ROCM,
};
const HSA: Sought = Sought {
    variable: "WAVETILE_HSA_LIBRARY",
    names: &["libhsa-runtime64.so.1", "libhsa-runtime64.so"],
    installation: &ROCM,
};
const HIPFILE: Sought = Sought {
    variable: "WAVETILE_HIPFILE_LIBRARY",
    names: &["libhipfile.so.0", "libhipfile.so"],
    installation: &ROCM,
};
const CUDA_DRIVER: Sought = Sought {
    variable: "WAVETILE_CUDA_LIBRARY",
    names: &["libcuda.so.1", "libcuda.so"],
    installation: &NVIDIA,
};
const CUFILE: Sought = Sought {
    variable: "WAVETILE_CUFILE_LIBRARY",
    names: &["libcufile.so.0", "libcufile.so"],
    installation: &CUDA,
};

pub(super) fn hip() -> Result<&'static hip::Api> {
    static API: OnceLock<hip::Api> = OnceLock::new();
    // SAFETY: the table states HIP's signatures, which are the same in every release that has these names.
    HIP.driver(&API, "HIP 6.0", |library| unsafe { hip::Api::resolve(finder(library)) })
}

pub(super) fn hsa() -> Result<&'static hsa::Api> {
    static API: OnceLock<hsa::Api> = OnceLock::new();
    // SAFETY: the table states ROCR's signatures.
    HSA.driver(&API, "ROCm 6.0", |library| unsafe { hsa::Api::resolve(finder(library)) })
}

/// The installed CUDA driver's table.
pub fn cuda() -> Result<&'static cuda::Api> {
    static API: OnceLock<cuda::Api> = OnceLock::new();
    // SAFETY: the table states the driver's signatures, each of which is fixed by its symbol's name.
    CUDA_DRIVER
        .driver(&API, "a driver for CUDA 12.0", |library| unsafe { cuda::Api::resolve(finder(library)) })
}

pub(super) fn hipfile() -> Result<&'static hipfile::Api, String> {
    static API: OnceLock<Result<hipfile::Api, String>> = OnceLock::new();
    let load = || {
        let (path, library) = HIPFILE.open(HIP.mapped())?;
        // SAFETY: the table states hipFile's signatures.
        unsafe { hipfile::Api::resolve(finder(library)) }.map_err(|symbol| lacks(&path, symbol))
    };
    API.get_or_init(load).as_ref().map_err(String::clone)
}

pub(super) fn cufile() -> Result<&'static hipfile::Api, String> {
    static API: OnceLock<Result<&'static hipfile::Api, String>> = OnceLock::new();
    let load = || {
        let (path, library) = CUFILE.open(None)?;
        // SAFETY: these are cuFile's functions.
        unsafe { cufile::table(finder(library)) }.map_err(|symbol| lacks(&path, &symbol))
    };
    API.get_or_init(load).clone()
}

/// Whether the user has named a copy of cuFile, and so asked for it.
pub(super) fn is_cufile_named() -> bool {
    CUFILE.named().is_some()
}

pub(super) fn is_hipfile_named() -> bool {
    HIPFILE.named().is_some()
}

/// The folders of packages of the active Python environment, and then of each Python on the path.
fn python_packages() -> impl Iterator<Item = PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let programs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let prefixes = active.chain(programs.into_iter().filter_map(|folder| Some(folder.parent()?.to_owned())));
    prefixes.filter(|prefix| prefix.is_absolute()).flat_map(|prefix| {
        let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
        let mut pythons: Vec<_> = pythons.map(|entry| entry.path()).collect();
        pythons.sort();
        pythons
            .into_iter()
            .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
    })
}

fn finder(library: &'static Library) -> impl Fn(&str) -> Option<*const ()> {
    // SAFETY: the address is only passed on.
    |symbol| unsafe { library.get(symbol) }.map(|address| *address).ok()
}

fn lacks(path: &Path, symbol: &str) -> String {
    format!("`{}` has no `{symbol}`", path.display())
}

type Opened = Result<(PathBuf, &'static Library), String>;

impl Sought {
    fn stem(&self) -> &'static str {
        self.names[self.names.len() - 1]
    }

    fn named(&self) -> Option<PathBuf> {
        env::var_os(self.variable).filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// A driver's table. A failure is not remembered, since another framework may yet load the library.
    fn driver<T>(
        &self,
        table: &'static OnceLock<T>,
        oldest: &str,
        resolve: impl FnOnce(&'static Library) -> Result<T, &'static str>,
    ) -> Result<&'static T> {
        if let Some(table) = table.get() {
            return Ok(table);
        }
        let (path, library) = self.open(None).map_err(|reason| match self.named() {
            Some(_) => error!(Driver, "{reason}"),
            None => error!(NoDevice, "{reason}"),
        })?;
        let resolved = resolve(library)
            .map_err(|symbol| error!(Driver, "{}; wavetile needs {oldest} or later", lacks(&path, symbol)))?;
        Ok(table.get_or_init(|| resolved))
    }

    /// The copy that the variable names, else one that the process has, else one beside `neighbour`, else the
    /// first that is found. A second copy of a driver in one process would find no GPU.
    fn open(&self, neighbour: Option<PathBuf>) -> Opened {
        if let Some(path) = self.named() {
            return open(path).map_err(|reason| format!("{} names a library that {reason}", self.variable));
        }
        let Installation { roots, usual_root, folder, wheels } = self.installation;
        let named_roots = roots.iter().filter_map(env::var_os).filter(|root| !root.is_empty());
        let folders = neighbour.map(|path| path.with_file_name("")).into_iter();
        let folders = folders.chain(named_roots.map(|root| Path::new(&root).join(folder)));
        // A bare name leaves the search to the loader.
        let folders = folders.chain(["".into(), Path::new(usual_root).join(folder)]);
        let from_pip =
            python_packages().flat_map(|packages| wheels.iter().map(move |wheel| packages.join(wheel)));
        let folders = folders.chain(from_pip.filter(|folder| folder.is_dir()));
        let paths = folders.flat_map(|folder| self.names.iter().map(move |name| folder.join(name)));
        // Prefer the error of a library that exists but fails to load to that of one that is missing.
        let mut reason = None;
        for path in self.mapped().into_iter().chain(paths) {
            let is_there = path.is_absolute() && path.exists();
            match open(path) {
                Ok(opened) => return Ok(opened),
                Err(cause) => reason = reason.or(is_there.then_some(cause)),
            }
        }
        let reason = reason.unwrap_or_else(|| {
            let roots: String = roots.iter().map(|root| format!("${root}/{folder}, ")).collect();
            let pip = if wheels.is_empty() { "" } else { ", nor among Python's packages" };
            format!("is not in {roots}the loader's path or {usual_root}/{folder}{pip}")
        });
        Err(format!("{} {reason}", self.stem().trim_end_matches(".so")))
    }

    fn mapped(&self) -> Option<PathBuf> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let mut paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        let is_ours = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(self.stem().as_bytes());
        paths.find(|path| path.file_name().is_some_and(is_ours)).map(Path::to_owned)
    }
}

fn open(path: PathBuf) -> Opened {
    // SAFETY: opening runs the library's initialisers, which is what the user installed or named it for.
    match unsafe { Library::new(&path) } {
        Ok(library) => Ok((path, Box::leak(Box::new(library)))),
        Err(error) => {
            let cause =
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Err(format!("does not load: {cause}"))
        }
    }
}
