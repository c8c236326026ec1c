//! The stored form of a module: a zip of a JSON manifest and one file of code for each target.
//! `docs/formats.md` describes it.

use std::borrow::Cow;
use std::io::{Cursor, Read, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wavetile_ir::host::Plan;
use wavetile_ir::launch::{Code, Entry};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use super::validate::MAX_SIZE_DEPTH;
use crate::Result;
use crate::error::{ensure, error};

const FORMAT: &str = "wavetile-bundle";
/// The newest that is read. A bundle is written in the oldest that holds it.
const VERSION: u64 = 3;
const MANIFEST: &str = "manifest.json";
/// The largest bundle.
pub(super) const MAX_BYTES: u64 = 2 << 30;
/// Each operation of a size is an object and an array, inside a few levels of the manifest's own.
const MAX_JSON_DEPTH: usize = 2 * MAX_SIZE_DEPTH + 16;

/// The fields that every version of the manifest has.
#[derive(Deserialize)]
struct Stamp {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Manifest<'a> {
    format: Cow<'a, str>,
    version: u64,
    functions: Cow<'a, [Plan]>,
    targets: Vec<Target<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Target<'a> {
    target: Cow<'a, str>,
    file: String,
    sha256: String,
    kernels: Cow<'a, [Vec<Entry>]>,
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn write(plans: &[Plan], codes: &[Code]) -> Result<Vec<u8>> {
    let targets = codes.iter().map(|code| Target {
        target: code.target.as_str().into(),
        // Not every system allows a colon in a file's name.
        file: format!(
            "{}.{}",
            code.target.replace(':', "."),
            if code.target.starts_with("sm_") { "ptx" } else { "hsaco" }
        ),
        sha256: sha256(&code.bytes),
        kernels: code.kernels.as_slice().into(),
    });
    let manifest = Manifest {
        format: FORMAT.into(),
        version: plans
            .iter()
            .map(Plan::format_version)
            .chain(codes.iter().map(Code::format_version))
            .fold(1, u32::max)
            .into(),
        functions: plans.into(),
        targets: targets.collect(),
    };
    let json = serde_json::to_vec(&manifest).expect("a manifest has only string keys");
    let files = manifest.targets.iter().zip(codes).map(|(target, code)| (target.file.as_str(), &code.bytes));
    // Nothing here may depend on the time or the machine. With no compression, nor does the library's version.
    let options = SimpleFileOptions::DEFAULT
        .compression_method(CompressionMethod::Stored)
        .last_modified_time(DateTime::DEFAULT)
        .system(System::Unix)
        .unix_permissions(0o644);
    let pack = || {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in [(MANIFEST, &json)].into_iter().chain(files) {
            zip.start_file(name, options)?;
            zip.write_all(bytes)?;
        }
        zip.finish()
    };
    let bytes = pack().map_err(|cause| error!(Module, "cannot make the bundle: {cause}"))?.into_inner();
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        Module,
        "the bundle has {} bytes, and the limit is {MAX_BYTES}",
        bytes.len()
    );
    Ok(bytes)
}

pub(super) fn read(bytes: &[u8]) -> Result<(Vec<Plan>, Vec<Code>)> {
    ensure!(bytes.starts_with(b"PK"), Module, "it is not a bundle, which is a zip file");
    let mut zip = ZipArchive::new(Cursor::new(bytes))
        .map_err(|cause| error!(Module, "the bundle is cut off or damaged: {cause}"))?;
    // Stored files cannot add up to more than the whole, however often the manifest names them.
    let mut allowance = bytes.len() as u64;
    let mut file = |name: &str| {
        let mut contents = Vec::new();
        match zip.by_name(name).and_then(|file| Ok(file.take(allowance + 1).read_to_end(&mut contents)?)) {
            Ok(length) => {
                let left = allowance.checked_sub(length as u64);
                allowance =
                    left.ok_or_else(|| error!(Module, "the bundle's files are larger than the bundle"))?;
                Ok(contents)
            }
            Err(ZipError::FileNotFound) => Err(error!(Module, "the bundle has no `{name}`")),
            Err(cause) => Err(error!(Module, "the bundle's `{name}` is damaged: {cause}")),
        }
    };
    let json = file(MANIFEST)?;
    let Stamp { format, version } = parse(&json)?;
    ensure!(
        format == FORMAT && version > 0,
        Module,
        "it is not a bundle: its format is {format:?}, version {version}"
    );
    ensure!(
        version <= VERSION,
        Module,
        "the bundle is in format version {version}, and this wavetile reads up to version {VERSION}; upgrade it, or compile again"
    );
    ensure!(depth(&json) <= MAX_JSON_DEPTH, Module, "the manifest is nested more than {MAX_JSON_DEPTH} deep");
    let manifest: Manifest = parse(&json)?;
    let codes = manifest.targets.into_iter().map(|target| {
        let bytes = file(&target.file)?;
        ensure!(
            sha256(&bytes) == target.sha256,
            Module,
            "the bundle's `{}` does not match its checksum",
            target.file
        );
        Ok(Code { target: target.target.into_owned(), bytes, kernels: target.kernels.into_owned() })
    });
    Ok((manifest.functions.into_owned(), codes.collect::<Result<_>>()?))
}

/// serde_json's own limit of nesting is below that of sizes. It skips unknown fields without recursion.
fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.disable_recursion_limit();
    let value = T::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    value.map_err(|cause| error!(Module, "the manifest is malformed: {cause}"))
}

/// The deepest nesting of well-formed JSON.
fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
