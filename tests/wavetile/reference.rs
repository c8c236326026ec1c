//! Writes what is generated from the compiler's own tables, and checks that the kept files are current: the pages in
//! `docs/reference/`, Rust's functions for the instructions and the kernel library, and the Python stubs.

mod instructions;
mod kernels;
mod operations;

use std::path::{Path, PathBuf};
use std::process::Command;

use wavetile::backend::{Operator, cuda, rocm};
use wavetile_ir::intrinsic::{Kind, Row};
use wavetile_lower::Backend;
use wavetile_target_tags::{ARCHITECTURES, TAGS, Vendor};

use crate::harness::{assert_kept, output};

const MARK: &str = "Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference::";

fn page(name: &str, text: &str) {
    assert_kept(&format!("docs/reference/{name}.md"), &format!("{}\n\n<!-- {MARK} -->\n", text.trim_end()));
}

fn table(headings: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {row} |\n")).collect();
    format!("| {headings} |\n|{}\n{rows}", "---|".repeat(headings.split('|').count()))
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// Has rustdoc resolve a text's links as if it were in our crate, and gives its complaint if one leads nowhere. Unlike
/// rustc, it can name a generic method without being told its types.
fn resolve_links(text: &str) -> Result<String, String> {
    let built = std::env::current_exe().unwrap().with_file_name("");
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libwavetile-") && name.ends_with(".rlib")
    };
    let libraries = built.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_ours);
    let newest = libraries.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("links.rs");
    std::fs::write(&source, format!("#![doc = {text:?}]\n#[doc(no_inline)]\npub use wavetile::*;")).unwrap();
    let mut rustdoc = Command::new(Path::new(env!("CARGO")).with_file_name("rustdoc"));
    rustdoc.args(["--edition=2024", "-Dwarnings", "--extern", &format!("wavetile={}", newest.display())]);
    output(rustdoc.arg("-L").arg(built).arg("-o").arg(folder.path()).arg(source))
}

/// `wgmma` has an instruction for each width, and all are shown as one.
fn family(name: &str) -> String {
    let widened = name.split_once("m64n").and_then(|(head, rest)| Some((head, rest.split_once('k')?.1)));
    widened.map_or(name.to_owned(), |(head, tail)| format!("{head}m64nNk{tail}"))
}

fn kind(row: &Row) -> &'static str {
    match row.kind {
        Kind::Hint => "hint",
        Kind::Pure => "pure",
        Kind::Effect => "effect",
        Kind::Wait => "wait",
    }
}

fn instructions(backend: &dyn Backend, vendor: Vendor) -> String {
    let all: Vec<_> = ARCHITECTURES.iter().filter(|own| own.vendor == vendor).map(|own| own.name).collect();
    let section = |space: wavetile_ir::intrinsic::Namespace| {
        let mut shown = std::collections::HashSet::new();
        let rows = space.rows.iter().filter(|row| shown.insert((family(&row.name), &row.architectures)));
        let row = |row: &Row| {
            let having: Vec<_> = all.iter().copied().filter(|name| row.is_on(name)).collect();
            let effect = kind(row);
            let on = if having == all { "all".to_owned() } else { having.join(" ") };
            let (call, widths) =
                (row.signature(), if family(&row.name) == row.name { "" } else { ", and wider" });
            format!("`{call}`{widths} | {effect} | {on}")
        };
        format!("\n## In `T.{}`\n\n{}", space.name, table("instruction | kind | on", rows.map(row)))
    };
    backend.namespaces().into_iter().map(section).collect()
}

/// The Rust item for a function of the vendors' scripts or the schedulers'.
fn in_rust(function: &str) -> &str {
    match function {
        "pipeline" => "Pipeline::new",
        "acquire" => "Pipeline::acquire",
        "wait" => "Pipeline::wait",
        "release" => "Pipeline::release",
        "thief" => "Thief::new",
        "steal" => "Thief::steal",
        "tensor_memory" => "TensorMemory::new",
        "take" => "TensorMemory::take",
        "free" => "TensorMemory::free",
        "stream_k" => "StreamK::new",
        "part" => "StreamK::part",
        same => same,
    }
}

/// A script's functions but for its private ones, each as its text from its name on.
fn definitions(script: &str) -> impl Iterator<Item = &str> {
    script.split("\ndef ").skip(1).filter(|rest| !rest.starts_with('_'))
}

fn name_of(definition: &str) -> &str {
    definition.split_once('(').unwrap().0
}

#[test]
fn rust_has_each_function_of_the_scripts_for_kernels_by_hand() {
    let scripts = [
        ("rocm::lang", wavetile_rocm::SCRIPT),
        ("cuda::lang", wavetile_cuda::SCRIPT),
        ("schedulers", wavetile_lower::SCHEDULERS),
    ];
    let links = scripts.into_iter().flat_map(|(module, (_, script))| {
        definitions(script).map(move |own| format!("[crate::backend::{module}::{}] ", in_rust(name_of(own))))
    });
    resolve_links(&links.collect::<String>()).unwrap_or_else(|complaint| panic!("{complaint}"));
}

/// A script's functions, each with its docstring.
fn functions(script: &str) -> String {
    let row = |definition: &str| {
        let (call, body) = definition.split_once(":\n").unwrap();
        let text =
            body.trim_start().strip_prefix("\"\"\"").map_or("", |rest| rest.split_once("\"\"\"").unwrap().0);
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("`{call}` | {text} | `{}`", in_rust(name_of(call)))
    };
    table("function | what it does | in Rust", definitions(script).map(row))
}

fn vendor_pages(
    module: &str,
    maker: &str,
    vendor: Vendor,
    backend: &dyn Backend,
    script: &str,
    names: Vec<String>,
    operators: &[Operator],
) {
    let page = |name, text: String| page(&format!("{module}/{name}"), &text);
    let tags = TAGS.iter().filter(|tag| tag.architecture.vendor == vendor).map(|tag| {
        let (own, name, units, memory) = (tag.architecture, tag.name, tag.compute_units, tag.memory_gib);
        format!(
            "`{name}` | `{}` | {} | {units} | {} | {memory}",
            own.name,
            own.wave_size,
            own.shared_bytes / 1024
        )
    });
    let tags =
        table("tag | architecture | wave size | compute units | shared memory, KiB | memory, GiB", tags);
    let intro = format!(
        "A target is a tag or an architecture. In Rust each tag is a constant of `wavetile::backend::{module}::target_tags`,
named as its product is, in capitals and with `_` for `-`."
    );
    page("target_tags", format!("# {maker}'s GPUs\n\n{intro}\n\n{tags}"));

    let variants = operators.iter().map(|own| format!("`{own}` | {} | {}", own.primitive(), own.priority()));
    let intro = format!("A tile primitive gets the variant of highest priority that accepts it, or the one that `dispatch=` names. The
portable ones always work and have priority 0, so any below that is taken only by name. `wavetile explain` says why each declined.
In Rust each is a constant of `wavetile::backend::{module}::operator`.");
    page(
        "operator",
        format!(
            "# {maker}'s variants of the tile primitives\n\n{intro}\n\n{}",
            table("variant | primitive | priority", variants)
        ),
    );

    let intro = format!("A `hint` changes only how long things take. A `pure` instruction reads its own lane's operands alone, and only those
may be in `T.Parallel`. An `effect` involves other lanes, memory or the machine's state. A `wait` waits for earlier
instructions. A range stands for a compile-time integer.

In Rust each is a function of `wavetile::backend::{module}::op`, in lower case and with `_` for `.`, which takes the builder first.
Several numbers are an array of values or a thread's own array, and an element is `x.at(index)`.");
    page("op", format!("# {maker}'s instructions\n\n{intro}\n{}", instructions(backend, vendor)));

    let mut names: Vec<String> = names.iter().map(|name| family(name)).collect();
    names.sort();
    names.dedup();
    let intro = format!("What a script can call, one name for each instruction. A part that is a keyword of Python is written with a final `_`.
In Rust, `wavetile::backend::{module}::script::instructions()` gives each with its signature and its architectures.");
    let names: String = names.iter().map(|name| format!("- `{name}`\n")).collect();
    page("script", format!("# Script names for {maker}\n\n{intro}\n\n{names}"));

    let (own, schedulers) = (functions(script), functions(wavetile_lower::SCHEDULERS.1));
    page(
        "lang",
        format!(
            "# Pools, pipelines and schedulers for {maker}\n\nFor kernels that are written by hand: `from wavetile import {module}`, or in Rust `wavetile::backend::{module}::lang`.\n\n{own}
## Tile schedulers\n\nFor any target: `from wavetile import schedulers`, or in Rust `wavetile::backend::schedulers`.\n\n{schedulers}"
        ),
    );
}

#[test]
fn the_tables_of_each_vendor_are_current() {
    vendor_pages(
        "rocm",
        "AMD",
        Vendor::Amd,
        &wavetile_rocm::Rocm,
        wavetile_rocm::SCRIPT.1,
        rocm::script::names(),
        rocm::operator::ALL,
    );
    vendor_pages(
        "cuda",
        "NVIDIA",
        Vendor::Nvidia,
        &wavetile_cuda::Cuda,
        wavetile_cuda::SCRIPT.1,
        cuda::script::names(),
        cuda::operator::ALL,
    );
}
