//! The scripts in `tests/kernels/`, with the [cases](crate::cases) in their headers. A new test is a new script.
//!
//! `WAVETILE_KERNELS` names another folder or one script, and `WAVETILE_CASES` keeps the cases whose names hold it.

use std::path::PathBuf;

use crate::cases::{self, Case};
use crate::harness::in_parallel;

pub fn all() -> Vec<Case> {
    let place = PathBuf::from(std::env::var_os("WAVETILE_KERNELS").unwrap_or("tests/kernels".into()));
    let mut paths: Vec<PathBuf> = match std::fs::read_dir(&place) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![place],
    };
    paths.sort();
    let mut all = Vec::new();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "py")) {
        let cases = cases::parse(path.to_str().unwrap(), &std::fs::read_to_string(path).unwrap());
        assert!(!cases.is_empty(), "{} has no `# case` line", path.display());
        all.extend(cases);
    }
    let wanted = std::env::var("WAVETILE_CASES").unwrap_or_default();
    all.retain(|case| case.to_string().contains(&wanted));
    all
}

#[test]
fn the_device_agrees_with_the_interpreter() {
    in_parallel(&all(), |case| case.check().map_err(|failure| failure.to_string()));
}
