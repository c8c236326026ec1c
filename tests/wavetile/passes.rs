//! The file tests in `tests/passes/PASS/`: each is a small kernel as IR text, and what the folder's pass makes of it.
//!
//! "Testing a pass" in `docs/extending.md` describes the files. `WAVETILE_BLESS=1` writes the expected part, and
//! `WAVETILE_CASES` keeps the files whose paths hold it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use similar::TextDiff;
use wavetile_ir::{Diagnostic, SourceFile, Sources, Stage, parse};
use wavetile_lower::{Backend, Config, Context, Observer, Pass, Plan, pass};
use wavetile_target_tags::{Target, Vendor};

use crate::harness::in_parallel;

const FOLDER: &str = "tests/passes";
const SEPARATOR: &str = "# ---- expected\n";

pub fn backend(vendor: Vendor) -> &'static dyn Backend {
    match vendor {
        Vendor::Amd => &wavetile_rocm::Rocm,
        Vendor::Nvidia => &wavetile_cuda::Cuda,
    }
}

pub fn pipeline(vendor: Vendor) -> Vec<&'static Pass> {
    let pipeline = backend(vendor).pipeline();
    pipeline.lowering.iter().chain(pipeline.selection).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn cases() -> Vec<PathBuf> {
    entries(Path::new(FOLDER)).iter().flat_map(|folder| entries(folder)).collect()
}

fn pass_of(case: &Path) -> &str {
    case.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap()
}

fn diff(old: &str, new: &str) -> String {
    let diff = TextDiff::from_lines(old, new).unified_diff().context_radius(2).to_string();
    // Line numbers would make a case depend on all that the earlier passes do.
    diff.lines()
        .map(|line| if line.starts_with("@@") { "...\n".to_owned() } else { format!("{line}\n") })
        .collect()
}

/// What the passes make of a case's input.
fn outcome(path: &Path, input: &str) -> Result<String, String> {
    let setting = |key: &str| {
        input.lines().find_map(|line| line.strip_prefix("# ")?.strip_prefix(key)?.strip_prefix(": "))
    };
    let target = setting("target").ok_or("it has no `# target:` line")?;
    let target = target.parse::<Target>().map_err(|error| error.to_string())?;
    let vendor = target.architecture.vendor;
    let passes = pipeline(vendor);
    let position = |name: &str| {
        passes.iter().position(|pass| pass.name == name).ok_or(format!("{target} has no pass `{name}`"))
    };
    let tested = setting("run").unwrap_or(pass_of(path)).split_whitespace().map(position);
    let tested = tested.collect::<Result<Vec<_>, _>>()?;
    if !tested.contains(&position(pass_of(path))?) {
        return Err("it does not run the pass of its folder".to_owned());
    }

    let sources =
        Sources { files: vec![SourceFile { path: path.display().to_string(), text: input.to_owned() }] };
    let render = |fault: Diagnostic| fault.render(&sources);
    let run = |cx: &mut Context, index: usize| {
        pass::run(cx, std::slice::from_ref(passes[index]), &mut Observer::default()).map_err(Diagnostic::from)
    };
    let plan = if setting("plan") == Some("spilling") { Plan::SPILLING } else { Plan::FASTEST };
    let mut cx = Context::new(
        parse::kernel(input, Stage::Mixed).map_err(render)?,
        Config { plan, ..Config::new(&target, backend(vendor)) },
    );
    if let Some(first) = setting("from") {
        (position(first)?..tested[0]).try_for_each(|index| run(&mut cx, index)).map_err(render)?;
        // Reading the text back names each variable, so that a new one does not renumber the rest.
        cx = Context::new(
            parse::kernel(&cx.kernel.to_string(), Stage::Mixed).map_err(|fault| fault.message)?,
            cx.config,
        );
    }

    let before = cx.kernel.to_string();
    let mut text =
        match tested.iter().try_for_each(|&index| run(&mut cx, index)).map(|()| cx.kernel.to_string()) {
            Err(refusal) => format!("# error: {}\n", refusal.message),
            Ok(after) if after == before => "# unchanged\n".to_owned(),
            Ok(after) if setting("from").is_some() => diff(&before, &after),
            Ok(after) => after,
        };
    for note in &cx.report.notes {
        writeln!(text, "# note: {}", note.message).unwrap();
    }
    for (_, remark) in cx.report.remarks.iter().filter(|_| setting("show") == Some("remarks")) {
        writeln!(text, "# remark: {remark:?}").unwrap();
    }
    Ok(text)
}

fn check(path: &Path) -> Result<(), String> {
    let text = std::fs::read_to_string(path).unwrap();
    let (input, expected) = text.split_once(SEPARATOR).unwrap_or((&text, ""));
    let found =
        std::panic::catch_unwind(|| outcome(path, input)).unwrap_or(Err("a pass panicked".to_owned()))?;
    if found == expected {
        Ok(())
    } else if std::env::var_os("WAVETILE_BLESS").is_some() {
        std::fs::write(path, format!("{}\n\n{SEPARATOR}{found}", input.trim_end()))
            .map_err(|error| error.to_string())
    } else {
        Err(format!("the result has changed; WAVETILE_BLESS=1 accepts it\n{}", diff(expected, &found)))
    }
}

#[test]
fn each_file_gives_what_it_expects() {
    let wanted = std::env::var("WAVETILE_CASES").unwrap_or_default();
    let mut cases = cases();
    cases.retain(|path| path.to_string_lossy().contains(&wanted));
    in_parallel(&cases, |path| check(path).map_err(|fault| format!("{}: {fault}", path.display())));
}

#[test]
fn each_pass_has_a_file() {
    let cases = cases();
    let tested: BTreeSet<&str> = cases.iter().map(|case| pass_of(case)).collect();
    let passes = [Vendor::Amd, Vendor::Nvidia].into_iter().flat_map(pipeline).map(|pass| pass.name);
    let untested: BTreeSet<&str> = passes.filter(|name| !tested.contains(name)).collect();
    assert!(untested.is_empty(), "{FOLDER}/ has no case for {untested:?}");
}
