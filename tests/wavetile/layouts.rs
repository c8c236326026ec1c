//! That reducers, conversions and scans take the cheap way. `tests/kernels/` checks their results.

use crate::amd::assembly;
use crate::harness::Function;

/// How many lines of a test kernel's assembly for gfx942 hold each of these texts.
pub fn count<const N: usize>(script: &str, name: &str, defines: &str, texts: [&str; N]) -> [usize; N] {
    let code = assembly(&Function::load(&format!("tests/kernels/{script}.py"), name, defines), "gfx942");
    texts.map(|text| code.lines().filter(|line| line.contains(text)).count())
}

#[test]
fn a_reducer_has_no_atomics_where_its_index_follows_from_the_loop() {
    let atomics = ["ds_add", "ds_cmpst", "ds_max"];
    for defines in ["space=reducer dim=0", "space=fragment", "kind=max"] {
        assert_eq!(count("reducers", "rows", defines, atomics), [0; 3], "{defines}");
    }
    for defines in ["index=quotient by=4", "index=quotient by=3", "index=remainder by=3", "index=even"] {
        assert_eq!(count("reducers", "parts", &format!("{defines} size=100"), atomics), [0; 3], "{defines}");
    }
    assert_ne!(count("reducers", "parts", "index=diagonal size=90", atomics), [0; 3]);
}

#[test]
fn inference_follows_indices_and_reshapes() {
    let exchanges = ["ds_", "_dpp"];
    for index in ["pairs", "repeated"] {
        assert_eq!(
            count("conversions", "read", &format!("index={index} rows=16"), exchanges),
            [0; 2],
            "{index}"
        );
    }
    assert_eq!(count("conversions", "reshaped", "shape=0", ["ds_write"]), [0]);
    assert_eq!(count("conversions", "formula", "", exchanges), [0; 2]);
}

#[test]
fn a_conversion_within_a_wave_takes_no_shared_memory() {
    for index in ["partner", "wrapped", "next", "backwards", "column"] {
        let found =
            count("conversions", "read", &format!("index={index} rows=16"), ["ds_write", "s_barrier"]);
        assert_eq!(found, [0; 2], "{index}");
    }
    assert_eq!(count("conversions", "written", "index=interleaved columns=64", ["ds_write"]), [0]);
}

#[test]
fn a_scan_has_one_barrier_at_most() {
    assert_eq!(count("scan", "cumsum", "rows=1 columns=4096 threads=256", ["s_barrier"]), [1]);
    assert_eq!(count("scan", "cumsum", "rows=16 columns=64", ["s_barrier"]), [0]);
}
