//! `wavetile doctor`: which drivers, GPUs and ways of reading weights work here, and what would enable the rest.
//! Each is tried, not inferred.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use wavetile_runtime::internal::{DRIVERS, probe};

use super::{files, print, refusal};
use crate::cache::Cache;
use crate::{Compiler, DType, Device, Result, Script, args};

#[derive(clap::Args)]
pub struct Options {
    /// A file of weights, or a folder on their disk, to try reading from
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const KERNEL: &str = "
import wavetile.language as T

@T.jit
def squares():
    y = T.empty((100,), T.int32)
    with T.Kernel(1, threads=64):
        for i in T.Parallel(100):
            y[i] = i * i
    return y
";

struct Finding {
    subject: String,
    works: bool,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn new(subject: impl Into<String>, outcome: Result<String>, remedy: impl FnOnce() -> String) -> Finding {
        let works = outcome.is_ok();
        let detail = outcome.unwrap_or_else(|error| error.to_string());
        Finding { subject: subject.into(), works, detail, remedy: (!works).then(remedy) }
    }
}

/// Compiles a kernel for the device, runs it and checks the result.
fn exercise(device: &Device) -> Result<String> {
    device.set_timeout(Some(Duration::from_secs(20)));
    let module =
        Compiler::new().target(device.target())?.compile(&Script::new("doctor.py", KERNEL), "squares")?;
    let y = device.load(&module)?.function("squares")?.call(args![])?.single()?;
    if y.dtype() != DType::I32 || !y.download()?.to_vec::<i32>()?.into_iter().eq((0..100).map(|i| i * i)) {
        return Err(refusal("a test kernel gave wrong numbers"));
    }
    let (gib, units) = (device.total_memory()? >> 30, device.compute_units());
    Ok(format!("{}, {}, {gib} GiB, {units} compute units; a test kernel ran", device.name(), device.target()))
}

/// Whether the PCI bus has a GPU of this vendor's.
fn has_card(vendor: &str) -> bool {
    let cards = Path::new("/sys/bus/pci/devices").read_dir().into_iter().flatten().flatten();
    let starts = |card: &Path, file, text| {
        std::fs::read_to_string(card.join(file)).is_ok_and(|own| own.starts_with(text))
    };
    let is_gpu = |card: &PathBuf| starts(card, "class", "0x03") || starts(card, "class", "0x12");
    cards.map(|card| card.path()).filter(is_gpu).any(|card| starts(&card, "vendor", vendor))
}

fn driver_remedy(driver: &str) -> String {
    let (vendor, id, node) =
        if driver == "CUDA" { ("NVIDIA", "0x10de", "/dev/nvidiactl") } else { ("AMD", "0x1002", "/dev/kfd") };
    let opened = std::fs::File::options().read(true).write(true).open(node).map_err(|cause| cause.kind());
    let visible = ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    let filter = visible.into_iter().find_map(|name| Some((name, std::env::var(name).ok()?)));
    match (opened, driver, filter) {
        (Err(std::io::ErrorKind::NotFound), ..) if !has_card(id) => {
            format!("use a machine with an {vendor} GPU; none shows on this one")
        }
        (Err(std::io::ErrorKind::NotFound), "CUDA", _) => {
            "install NVIDIA's driver; in a container, pass `--gpus all`".into()
        }
        (Err(std::io::ErrorKind::NotFound), ..) => {
            "load the amdgpu kernel driver; in a container, pass `--device /dev/kfd --device /dev/dri`".into()
        }
        (Err(_), ..) => {
            format!("get the right to open {node}, as by joining the groups `render` and `video`")
        }
        (Ok(_), _, Some((name, value))) => format!("check {name}, which is {value:?}"),
        (Ok(_), "CUDA", _) => {
            "install NVIDIA's driver for CUDA 12.0 or later, with libcuda.so.1 on the loader's path".into()
        }
        (Ok(_), "HIP", _) => {
            "install HIP from ROCm 6.0 or later, and set ROCM_PATH or WAVETILE_HIP_LIBRARY".into()
        }
        (Ok(_), ..) => {
            "install ROCR from ROCm 6.0 or later, and set ROCM_PATH or WAVETILE_HSA_LIBRARY".into()
        }
    }
}

fn direct_remedy(device: &Device, failure: &str) -> String {
    let is_installed = failure.contains(" opens, ");
    let remedy = match device.driver() {
        "hsa" => "open the GPU through HIP",
        "hip" if is_installed => {
            "use an amdgpu driver with AIS, and a file on ext4 or xfs on a local NVMe disk"
        }
        "hip" => "install hipFile beside HIP, or set WAVETILE_HIPFILE_LIBRARY",
        _ if !is_installed => {
            "install GPUDirect Storage (cuFile and nvidia-fs), or set WAVETILE_CUFILE_LIBRARY"
        }
        _ if !Path::new("/run/udev").exists() => {
            "give the container the host's /run/udev, from which cuFile identifies disks"
        }
        _ => "load the nvidia-fs driver, and use a file system that GPUDirect Storage supports",
    };
    format!("{remedy}; until then weights go through pinned host memory")
}

/// A file of at least one block to read from: the one named, a checkpoint in the folder, or a temporary one.
fn sample(path: &Path) -> Result<(PathBuf, Option<tempfile::NamedTempFile>)> {
    let is_large =
        |file: &PathBuf| file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() >= 4096);
    let folder = if path.metadata().map_err(|cause| files::failure("read", path, cause))?.is_dir() {
        path.to_owned()
    } else {
        path.with_file_name(".")
    };
    let beside = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let checkpoints =
        beside.filter(|file| file.extension().is_some_and(|extension| extension == "safetensors"));
    if let Some(file) = std::iter::once(path.to_owned()).chain(checkpoints).find(is_large) {
        return Ok((file, None));
    }
    let make = || {
        let mut file =
            tempfile::NamedTempFile::new_in(&folder).or_else(|_| tempfile::NamedTempFile::new())?;
        file.write_all(&std::iter::repeat_with(|| fastrand::u8(..)).take(8192).collect::<Vec<_>>())?;
        std::io::Result::Ok((file.path().to_owned(), Some(file)))
    };
    make().map_err(|cause| files::failure("write in", &folder, cause))
}

fn cache() -> Result<String> {
    let cache = Cache::open().map_err(|reason| refusal(format!("it is off: {reason}")))?;
    let entries = cache.lock().and_then(|_| cache.entries());
    let entries = entries.map_err(|cause| files::failure("write in", &cache.folder, cause))?;
    let used = entries.iter().map(|(_, size, _)| size).sum::<u64>() >> 20;
    Ok(format!(
        "{} entries, {used} of {} MiB, in {}",
        entries.len(),
        cache.limit >> 20,
        cache.folder.display()
    ))
}

pub fn run(options: Options) -> Result<()> {
    // A path that is wrong is refused. Having nowhere to write is only a finding.
    options.path.metadata().map_err(|cause| files::failure("read", &options.path, cause))?;
    let sample = sample(&options.path);
    let file = || sample.as_ref().map(|(file, _)| file).map_err(Clone::clone);
    let mut findings = Vec::new();
    for (name, count, open) in DRIVERS {
        let count = count();
        let counted = count.clone().map(|count| format!("{count} GPU{}", if count == 1 { "" } else { "s" }));
        findings.push(Finding::new(name, counted, || driver_remedy(name)));
        for ordinal in 0..count.unwrap_or(0) {
            let device = open(ordinal);
            let subject = device
                .as_ref()
                .map_or(format!("{name} {ordinal}"), |own| format!("{}:{ordinal}", own.driver()));
            let remedy = || match std::env::var("HSA_OVERRIDE_GFX_VERSION") {
                Ok(version) => {
                    format!("unset HSA_OVERRIDE_GFX_VERSION, which makes the GPU pass for {version}")
                }
                Err(_) => {
                    "see whether `wavetile targets` has this GPU, and whether other programs can use it"
                        .into()
                }
            };
            findings.push(Finding::new(
                &subject,
                device.as_ref().map_err(Clone::clone).and_then(exercise),
                remedy,
            ));
            let Ok(device) = device else { continue };
            let direct = file().and_then(|file| probe::direct(&device, file));
            let failure = direct.as_ref().err().map(ToString::to_string).unwrap_or_default();
            let direct = direct.and_then(|library| match probe::passed_over(&device) {
                Some(reason) => Err(refusal(format!("{library} reads the file, but is not used: {reason}"))),
                None => Ok(format!("{library} read the file")),
            });
            findings
                .push(Finding::new(subject + " direct reads", direct, || direct_remedy(&device, &failure)));
        }
    }
    let uncached = file().and_then(|file| {
        probe::uncached(file)
            .map(|()| format!("files in `{}` can bypass the page cache", file.with_file_name("").display()))
    });
    findings.push(Finding::new("O_DIRECT", uncached, || {
        "keep weights on a file system that has it, such as ext4 or xfs".into()
    }));
    let emulated = crate::emulator(super::source::DEFAULT_TARGET).and_then(|device| exercise(&device));
    findings.push(Finding::new("emulator", emulated, || {
        "see that the folder for temporary files can be written".into()
    }));
    findings.push(Finding::new("compile cache", cache(), || {
        "set WAVETILE_CACHE_DIR to a folder that can be written, and unset WAVETILE_NO_CACHE and WAVETILE_CACHE_BYTES".into()
    }));
    if options.json {
        let object = |Finding { subject, works, detail, remedy }| json!({"subject": subject, "works": works, "detail": detail, "remedy": remedy});
        let findings: Vec<_> = findings.into_iter().map(object).collect();
        return print(format!("{:#}\n", json!({"version": env!("CARGO_PKG_VERSION"), "findings": findings})));
    }
    let width = findings.iter().map(|finding| finding.subject.len()).max().unwrap_or(0);
    let lines = findings.iter().map(|Finding { subject, works, detail, remedy }| {
        let remedy = remedy.as_ref().map(|remedy| format!("{:width$}       to enable it: {remedy}\n", ""));
        format!(
            "{subject:width$}  {}  {detail}\n{}",
            if *works { "yes" } else { "no " },
            remedy.unwrap_or_default()
        )
    });
    print(format!("wavetile {}\n{}", env!("CARGO_PKG_VERSION"), lines.collect::<String>()))
}
