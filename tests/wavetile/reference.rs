//! Writes the tables in `docs/reference/` from the compiler's own, and checks that the kept ones are current.

use wavetile::backend::{Operator, cuda, rocm};
use wavetile_ir::DType;
use wavetile_ir::intrinsic::{Kind, Row};
use wavetile_lower::Backend;
use wavetile_target_tags::{ARCHITECTURES, TAGS, Vendor};

use crate::harness::assert_kept;

fn page(name: &str, text: &str) {
    let mark = "<!-- Generated: WAVETILE_BLESS=1 cargo test --test wavetile reference:: -->";
    assert_kept(&format!("docs/reference/{name}.md"), &format!("{}\n\n{mark}\n", text.trim_end()));
}

fn table(headings: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {row} |\n")).collect();
    format!("| {headings} |\n|{}\n{rows}", "---|".repeat(headings.split('|').count()))
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_table_of_script_names_is_current() {
    let mut text = "# Script names

Every name in `T` but the vendors' instructions. [The language](../language.md) says what they mean. A parameter with `=` may
be left out, and `a/b` is one parameter with two spellings. `...` stands for TileLang's hints, which are accepted and ignored.
"
    .to_owned();
    for (group, builtins) in wavetile_lang::own_signatures() {
        let row = |(names, parameters): (&str, &str)| {
            let (first, others) = names.split_once('|').unwrap_or((names, ""));
            let parameters = parameters.replace('&', "").replace('|', "/").replace('~', "...");
            let parameters = parameters.split_whitespace().collect::<Vec<_>>().join(", ");
            let prefix = if group == "Weights" { "T.io" } else { "T" };
            format!("`{prefix}.{first}({parameters})` | {}", listed(others.split_terminator('|')))
        };
        text += &format!("\n## {group}\n\n{}", table("name | also spelt", builtins.into_iter().map(row)));
    }
    let types = listed(DType::ALL.iter().map(|dtype| format!("T.{dtype}")));
    page("names", &format!("{text}\n## Element types\n\n{types}"));
}

/// `wgmma` has an instruction for each width, and all are shown as one.
fn family(name: &str) -> String {
    let widened = name.split_once("m64n").and_then(|(head, rest)| Some((head, rest.split_once('k')?.1)));
    widened.map_or(name.to_owned(), |(head, tail)| format!("{head}m64nNk{tail}"))
}

fn instructions(backend: &dyn Backend, vendor: Vendor) -> String {
    let all: Vec<_> = ARCHITECTURES.iter().filter(|own| own.vendor == vendor).map(|own| own.name).collect();
    let section = |space: wavetile_ir::intrinsic::Namespace| {
        let mut shown = std::collections::HashSet::new();
        let rows = space.rows.iter().filter(|row| shown.insert((family(&row.name), &row.architectures)));
        let row = |row: &Row| {
            let having: Vec<_> = all.iter().copied().filter(|name| row.is_on(name)).collect();
            let effect = match row.kind {
                Kind::Hint => "hint",
                Kind::Pure => "pure",
                Kind::Effect => "effect",
                Kind::Wait => "wait",
            };
            let on = if having == all { "all".to_owned() } else { having.join(" ") };
            let (call, widths) =
                (row.signature(), if family(&row.name) == row.name { "" } else { ", and wider" });
            format!("`{call}`{widths} | {effect} | {on}")
        };
        format!("\n## In `T.{}`\n\n{}", space.name, table("instruction | kind | on", rows.map(row)))
    };
    backend.namespaces().into_iter().map(section).collect()
}

/// A script's functions, each with the first paragraph of its docstring.
fn functions(script: &str) -> String {
    let row = |definition: &str| {
        let (call, body) = definition.split_once(":\n").unwrap();
        let text =
            body.trim_start().strip_prefix("\"\"\"").map_or("", |rest| rest.split_once("\"\"\"").unwrap().0);
        format!("`{call}` | {}", text.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    table(
        "function | what it does",
        script.split("\ndef ").skip(1).filter(|rest| !rest.starts_with('_')).map(row),
    )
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

    let intro = "A `hint` changes only how long things take. A `pure` instruction reads its own lane's operands alone, and only those
may be in `T.Parallel`. An `effect` involves other lanes, memory or the machine's state. A `wait` waits for earlier
instructions. A range stands for a compile-time integer.";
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
            "# Pools, pipelines and schedulers for {maker}\n\nFor kernels that are written by hand: `from wavetile import {module}`.\n\n{own}
## Tile schedulers\n\nFor any target: `from wavetile import schedulers`.\n\n{schedulers}"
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
