//! Random kernels, which the interpreter and the device must agree on exactly.
//!
//! `WAVETILE_SEEDS=FROM..TO` chooses which. A script that fails is cut down, and written to the folder
//! `WAVETILE_FAILURES` (by default the temporary one) in the form that `tests/kernels/` takes.

mod loops;
mod script;
mod shrink;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::cases::{self, Stage};
use crate::harness::in_parallel;

/// How many failures of one run are cut down, which takes dozens of compilations each.
const REDUCED: usize = 4;

#[test]
fn random_kernels_agree_with_the_interpreter() {
    check("random", script::generate, "0..150");
}

#[test]
fn random_spellings_of_a_pipelined_loop_agree_with_the_interpreter() {
    check("spelling", loops::generate, "0..40");
}

fn check(name: &str, generate: fn(u64) -> String, usual_seeds: &str) {
    let seeds = std::env::var("WAVETILE_SEEDS").unwrap_or(usual_seeds.to_owned());
    let (from, to) = seeds.split_once("..").expect("WAVETILE_SEEDS is FROM..TO");
    let seeds: Vec<u64> = (from.parse().unwrap()..to.parse().unwrap()).collect();
    let folder = std::env::var_os("WAVETILE_FAILURES").map_or_else(std::env::temp_dir, PathBuf::from);
    let failures = AtomicUsize::new(0);
    in_parallel(&seeds, |&seed| {
        let stage = OnceCell::new();
        let agree = |text: String| {
            let Some(found) = cases::parse("random.py", &text).iter().find_map(|case| case.check().err())
            else {
                return Ok(());
            };
            // A cut counts only if the script still fails in the same way. One that was never valid is kept whole.
            let is_same = stage.set(found.stage).is_ok()
                || stage.get() == Some(&found.stage) && found.stage != Stage::Reference;
            if is_same { Err(TestCaseError::fail(found.to_string())) } else { Ok(()) }
        };
        let max_shrink_iters = if failures.load(Relaxed) < REDUCED { 400 } else { 0 };
        let config = Config {
            cases: 1,
            rng_seed: RngSeed::Fixed(seed),
            max_shrink_iters,
            failure_persistence: None,
            ..Config::default()
        };
        let Err(TestError::Fail(found, text)) =
            TestRunner::new(config).run(&shrink::Scripts(generate), agree)
        else {
            return Ok(());
        };
        failures.fetch_add(1, Relaxed);
        let path = folder.join(format!("{name}_{seed}.py"));
        let command =
            format!("WAVETILE_KERNELS={} cargo test --test wavetile kernels::the_device", path.display());
        std::fs::write(&path, format!("# {command}\n{text}")).unwrap();
        Err(format!("seed {seed}: {command}\n{found}"))
    });
}
