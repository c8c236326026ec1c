//! Linking with ROCm's comgr in place of our own linker.

use std::process::Command;

use crate::harness::output;

fn run_linear(target: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let line =
        format!("run examples/linear.py -t {target} -D M=40 -D N=64 -D K=64 --device emulator --check");
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
    output(command.args(line.split(' ')).env("WAVETILE_NO_CACHE", "1").envs(variables.iter().copied()))
}

#[test]
#[ignore = "needs WAVETILE_TEST_COMGR, the path of libamd_comgr.so"]
fn what_comgr_links_gives_the_right_answer() {
    let library = std::env::var("WAVETILE_TEST_COMGR").expect("WAVETILE_TEST_COMGR is set");
    for target in ["gfx942", "gfx942:sramecc+:xnack-"] {
        run_linear(target, &[("WAVETILE_LINKER", "comgr"), ("WAVETILE_COMGR_LIBRARY", &library)]).unwrap();
    }
}

#[test]
fn a_linker_that_is_not_there_is_an_error() {
    for (linker, library, expected) in [
        ("gold", "", "WAVETILE_LINKER is `gold`"),
        ("comgr", "/nowhere/libamd_comgr.so", "WAVETILE_COMGR_LIBRARY names a library that does not load"),
        ("comgr", "libm.so.6", "has no `amd_comgr_get_version`"),
    ] {
        let variables = [("WAVETILE_LINKER", linker), ("WAVETILE_COMGR_LIBRARY", library)];
        let complaint = run_linear("gfx942", &variables).unwrap_err();
        assert!(complaint.contains(expected), "{complaint}");
    }
}
