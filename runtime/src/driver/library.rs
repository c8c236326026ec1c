//! Finds and opens ROCm's libraries. None is ever unloaded, since they run threads of their own.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::error;
use crate::{Result, hip, hipfile};

const HIP_NAMES: &[&str] = &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
const HIPFILE_NAMES: &[&str] = &["libhipfile.so.0", "libhipfile.so"];

/// HIP: the copy that `WAVETILE_HIP_LIBRARY` names, the one that the process already has, or the first found.
pub(super) fn hip() -> Result<&'static hip::Api> {
    static API: OnceLock<hip::Api> = OnceLock::new();
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let (path, library) = match named("WAVETILE_HIP_LIBRARY") {
        Some(named) => named.map_err(|reason| error!(Driver, "{reason}"))?,
        // Two copies of HIP in one process leave the second with no GPU.
        None => search(mapped_hip().into_iter().chain(places(HIP_NAMES)))
            .map_err(|reason| error!(NoDevice, "libamdhip64 {reason}"))?,
    };
    // SAFETY: the table states HIP's signatures, which are the same in every release that has these names.
    let api = unsafe { hip::Api::resolve(library) }.map_err(|symbol| {
        error!(Driver, "`{}` has no `{symbol}`; wavetile needs HIP 6.0 or later", path.display())
    })?;
    Ok(API.get_or_init(|| api))
}

/// hipFile: the copy that `WAVETILE_HIPFILE_LIBRARY` names, the one beside HIP, or the first found.
pub(super) fn hipfile() -> Result<&'static hipfile::Api, String> {
    static API: OnceLock<Result<hipfile::Api, String>> = OnceLock::new();
    let load = || {
        let (path, library) = named("WAVETILE_HIPFILE_LIBRARY").unwrap_or_else(|| {
            let hip = mapped_hip();
            let beside = hip.iter().flat_map(|hip| HIPFILE_NAMES.iter().map(|name| hip.with_file_name(name)));
            search(beside.chain(places(HIPFILE_NAMES))).map_err(|reason| format!("libhipfile {reason}"))
        })?;
        // SAFETY: the table states hipFile's signatures.
        unsafe { hipfile::Api::resolve(library) }
            .map_err(|symbol| format!("`{}` has no `{symbol}`", path.display()))
    };
    API.get_or_init(load).as_ref().map_err(String::clone)
}

type Opened = Result<(PathBuf, &'static Library), String>;

fn named(variable: &str) -> Option<Opened> {
    let path = env::var_os(variable).filter(|path| !path.is_empty())?;
    Some(open(path.into()).map_err(|reason| format!("{variable} names a library that {reason}")))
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

/// The first that opens. Failing that, a file that is there and does not load says more than one that is not.
fn search(paths: impl Iterator<Item = PathBuf>) -> Opened {
    let mut reason = None;
    for path in paths {
        let is_there = path.is_absolute() && path.exists();
        match open(path) {
            Ok(opened) => return Ok(opened),
            Err(cause) => reason = reason.or(is_there.then_some(cause)),
        }
    }
    Err(reason.unwrap_or_else(|| {
        "is not in $HIP_PATH/lib, $ROCM_PATH/lib, the loader's path or /opt/rocm/lib".into()
    }))
}

/// Every place to try, in order. A bare name leaves the search to the loader.
fn places(names: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    let roots = ["HIP_PATH", "ROCM_PATH"].into_iter().filter_map(env::var_os).filter(|root| !root.is_empty());
    let folders = roots.map(|root| Path::new(&root).join("lib")).chain(["".into(), "/opt/rocm/lib".into()]);
    folders.flat_map(move |folder| names.iter().map(move |name| folder.join(name)))
}

fn mapped_hip() -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_hip = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"libamdhip64.so");
    paths.find(|path| path.file_name().is_some_and(is_hip)).map(Path::to_owned)
}
