//! That a loop's spelling does not cost it a fast path. `tests/kernels/spellings.py` checks the results.

use crate::amd::assembly;
use crate::harness::{Function, in_parallel};

/// Those whose accumulator is free between one GEMM and the next.
const INDEPENDENT: &str = "plain two_loops running_offset counter block_sparse skipping early_exit paged two_halves \
                           by_elements guarded_store residual";

fn check(spellings: &str, defines: &str, test: impl Fn(&Function) -> bool + Sync) {
    in_parallel(&Vec::from_iter(spellings.split_whitespace()), |spelling| {
        let defines = format!("spelling={spelling} K=1024 {defines}");
        let function = Function::load("tests/kernels/spellings.py", "gemm", &defines);
        test(&function).then_some(()).ok_or(defines)
    });
}

#[test]
fn every_spelling_copies_straight_to_shared_memory() {
    check(&format!("{INDEPENDENT} scale_before scale_after"), "", |function| {
        let module = function.compile("sm_90a").unwrap();
        let ptx = String::from_utf8_lossy(module.code("sm_90a").unwrap());
        let amd = assembly(function, "gfx950");
        ptx.contains("cp.async.bulk.tensor.2d.shared")
            && !ptx.contains("st.shared.v4")
            && amd.contains(" lds")
            && !amd.contains("ds_write")
    });
}

#[test]
fn independent_iterations_play_ping_pong() {
    check(INDEPENDENT, "tile=256 threads=512", |function| assembly(function, "gfx942").contains("s_setprio"));
}
