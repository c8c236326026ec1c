//! Random kernels, which the interpreter and the device must agree on exactly.
//!
//! `WAVETILE_SEEDS=FROM..TO` chooses which. A script that fails is cut down, and written to the folder
//! `WAVETILE_FAILURES` (by default the temporary one) in the form that `tests/kernels/` takes.

mod script;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cases::{self, Failure, Stage};
use crate::harness::in_parallel;

/// How many failures of one run are cut down, which takes dozens of compilations each.
const REDUCED: usize = 4;

fn failure(text: &str) -> Option<Failure> {
    cases::parse("random.py", text).iter().find_map(|case| case.check().err())
}

/// The script without the parameters, tiles and sizes that are named only where they are declared.
fn prune(lines: &[&str]) -> String {
    let words = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned).collect::<Vec<_>>()
    };
    let body = words(&lines[1..].join(" "));
    let is_unused = |line: &str| {
        let is_declaration = line.contains(": T.") || line.contains("T.alloc_");
        is_declaration && body.iter().filter(|&word| *word == words(line.trim_start())[0]).count() == 1
    };
    let kept: String =
        lines[1..].iter().filter(|line| !is_unused(line)).flat_map(|line| [line, "\n"]).collect();
    let is_needed = |word: &&str| {
        word.split_once('=').is_none_or(|(name, _)| words(&kept).iter().any(|word| word == name))
    };
    format!("{}\n{kept}", lines[0].split(' ').filter(is_needed).collect::<Vec<_>>().join(" "))
}

/// Drops runs of statements, with their blocks, for as long as the script fails in the same stage.
fn reduce(text: &str, stage: Stage) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let body = lines.iter().rposition(|line| line.contains("T.alloc_")).map_or(lines.len(), |last| last + 1);
    for run in [16, 4, 1, 1] {
        let mut first = lines.len();
        while first > body {
            first = first.saturating_sub(run).max(body);
            let start = (first + run).min(lines.len());
            let end =
                start + lines[start..].iter().take_while(|line| indent(line) > indent(lines[first])).count();
            let shorter = [&lines[..first], &lines[end..]].concat();
            if failure(&prune(&shorter)).is_some_and(|failure| failure.stage == stage) {
                lines = shorter;
            }
        }
    }
    prune(&lines)
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    let seeds = std::env::var("WAVETILE_SEEDS").unwrap_or("0..60".to_owned());
    let (from, to) = seeds.split_once("..").expect("WAVETILE_SEEDS is FROM..TO");
    let seeds: Vec<u64> = (from.parse().unwrap()..to.parse().unwrap()).collect();
    let folder = std::env::var_os("WAVETILE_FAILURES").map_or_else(std::env::temp_dir, PathBuf::from);
    let (failures, too_large) = (AtomicUsize::new(0), AtomicUsize::new(0));
    in_parallel(&seeds, |&seed| {
        let mut text = script::generate(seed);
        let Some(mut found) = failure(&text) else { return Ok(()) };
        // The scratch that a change of layout takes is the compiler's choice, so a script cannot be sure to fit.
        if found.stage == Stage::Compile && found.to_string().contains("bytes of shared memory") {
            too_large.fetch_add(1, Ordering::Relaxed);
            return Ok(());
        }
        if found.stage != Stage::Reference && failures.fetch_add(1, Ordering::Relaxed) < REDUCED {
            text = reduce(&text, found.stage);
            found = failure(&text).unwrap_or(found);
        }
        let path = folder.join(format!("random_{seed}.py"));
        let command =
            format!("WAVETILE_KERNELS={} cargo test --test wavetile kernels::the_device", path.display());
        std::fs::write(&path, format!("# {command}\n{text}")).unwrap();
        Err(format!("seed {seed}: {command}\n{found}"))
    });
    let too_large = too_large.into_inner();
    println!("of which {too_large} were refused for their shared memory, and did not run");
    assert!(too_large * 25 <= seeds.len(), "{too_large} scripts were refused for their shared memory");
}
