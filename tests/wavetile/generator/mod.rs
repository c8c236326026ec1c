//! Random kernels, which the interpreter and the device must agree on exactly.
//!
//! `WAVETILE_SEEDS=FROM..TO` chooses which. A script that fails is cut down, and written to the folder
//! `WAVETILE_FAILURES` (by default the temporary one) in the form that `tests/kernels/` takes.

mod script;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cases::{self, Failure};
use crate::harness::in_parallel;

/// How many failures of one run are cut down, which takes a hundred compilations each.
const REDUCED: usize = 4;

fn failure(text: &str) -> Option<Failure> {
    cases::parse("random.py", text).iter().find_map(|case| case.check().err())
}

/// Drops statements, with their blocks, for as long as the script fails in the same stage.
fn reduce(text: &str, original: &Failure) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    loop {
        let before = lines.len();
        for first in (0..lines.len()).rev().filter(|_| original.stage != cases::Stage::Reference) {
            let depth = indent(lines[first]);
            let length = 1 + lines[first + 1..].iter().take_while(|line| indent(line) > depth).count();
            let shorter = [&lines[..first], &lines[first + length..]].concat();
            if depth > 0
                && failure(&shorter.join("\n")).is_some_and(|failure| failure.stage == original.stage)
            {
                lines = shorter;
            }
        }
        if lines.len() == before {
            return lines.join("\n") + "\n";
        }
    }
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    let seeds = std::env::var("WAVETILE_SEEDS").unwrap_or("0..60".to_owned());
    let (from, to) = seeds.split_once("..").expect("WAVETILE_SEEDS is FROM..TO");
    let seeds: Vec<u64> = (from.parse().unwrap()..to.parse().unwrap()).collect();
    let folder = std::env::var_os("WAVETILE_FAILURES").map_or_else(std::env::temp_dir, PathBuf::from);
    let failures = AtomicUsize::new(0);
    in_parallel(&seeds, |&seed| {
        let mut text = script::generate(seed);
        let Some(mut found) = failure(&text) else { return Ok(()) };
        if failures.fetch_add(1, Ordering::Relaxed) < REDUCED {
            text = reduce(&text, &found);
            found = failure(&text).unwrap_or(found);
        }
        let path = folder.join(format!("random_{seed}.py"));
        let command = format!("WAVETILE_KERNELS={} cargo test --test wavetile kernels::", path.display());
        std::fs::write(&path, format!("# {command}\n{text}")).unwrap();
        Err(format!("seed {seed}: {command}\n{found}"))
    });
}
