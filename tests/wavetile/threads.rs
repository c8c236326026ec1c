//! That barriers, branches, small arrays and invariant loads cost what they must and no more. `tests/kernels/` checks
//! the results.

use crate::amd::assembly;
use crate::harness::Function;
use crate::layouts::count;

#[test]
fn a_barrier_stands_only_where_threads_meet() {
    let barriers = |name, defines| count("barriers", name, defines, ["s_barrier"])[0];
    // Each has the barriers that its script asks for, and then a change that makes threads meet.
    let cases = [
        ("own_rows", 0, "shift=1"),
        ("halves", 1, "start=128"),
        ("guarded", 0, "second=127"),
        ("overlaid", 0, "flip=True"),
        ("chosen", 0, "spread=True"),
        ("counted", 0, "step=192"),
        ("sums", 0, "shift=64"),
    ];
    for (name, asked, meeting) in cases {
        assert_eq!(barriers(name, ""), asked, "{name}");
        assert!(barriers(name, meeting) > asked, "{name} {meeting}");
    }
}

#[test]
fn a_branch_that_chooses_a_value_keeps_its_vectors() {
    assert_eq!(count("selects", "lower_triangle", "", ["store_dwordx4", "store_short"]), [4, 0]);
}

#[test]
fn a_small_array_with_a_run_time_index_stays_in_registers() {
    assert_eq!(count("selects", "rotated_rows", "", ["scratch_load", "scratch_store"]), [0; 2]);
    assert_eq!(count("selects", "histogram", "", ["scratch_load", "scratch_store"]), [0; 2]);
}

#[test]
fn a_load_that_does_not_change_leaves_its_loop() {
    let code = assembly(&Function::load("tests/kernels/invariants.py", "scaled", ""), "gfx942");
    let (before, _) = code.split_once("buffer_store").unwrap();
    let (outside, inside) = before.rsplit_once(".LBB").unwrap();
    assert_eq!([outside, inside].map(|part| part.matches("buffer_load").count()), [1, 1]);
}
