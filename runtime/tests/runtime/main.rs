//! The runtime, run against a mock GPU whose streams do nothing until something waits for them. So a wait that
//! is missing gives a wrong number every time, and not once in a while.

mod bundles;
mod calls;
mod checkpoints;
mod direct_io;
mod faults;
mod fuzz;
mod graphs;
mod headers;
mod leaks;
mod libraries;
mod mock;
mod plans;
mod streams;
mod tensors;
mod weights;

use std::fmt::Debug;

use wavetile_runtime::{ErrorKind, Result};

/// Asserts a failure of this kind whose message has all these parts.
#[track_caller]
fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.expect_err("it should be refused");
    assert!(error.kind() == kind && parts.iter().all(|part| error.to_string().contains(part)), "{error:?}");
}

/// Waits for another thread to bring something about.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 60, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
