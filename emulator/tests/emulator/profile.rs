//! The profiler, against figures that can be worked out by hand or that others report.

use wavetile_emulator::{Argument, Class, CodeObject, Launch, Profile};

use crate::assembly::assemble;
use crate::triton::case;

fn of_triton(name: &str, arch: &str) -> Profile {
    let case = case(name, arch);
    let code = CodeObject::parse(&case.bytes()).unwrap();
    let (profile, results) =
        case.with_arguments(|arguments| code.profile(&case.kernel, &case.launch(), arguments)).unwrap();
    case.compare(&results).unwrap();
    profile
}

fn of_assembly(body: &str, threads: u32) -> Profile {
    let code = CodeObject::parse(&assemble("gfx942", body)).unwrap();
    code.profile("test", &Launch::new([1; 3], [threads, 1, 1]), &mut [Argument::Buffer(&mut [0; 1 << 14])])
        .unwrap()
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn a_gemms_counts() {
    let profile = of_triton("gemm_nt_256x256x64", "gfx942");
    let (m, n, k) = (512, 256, 320);
    assert_eq!(profile.total.matrix_flops, 2 * m * n * k);
    assert_eq!(
        (profile.total.loaded_bytes, profile.total.stored_bytes),
        (2 * 2 * (256 + 256) * k, 2 * m * n)
    );
    assert_eq!(profile.roofline.footprint_bytes, 2 * (m * k + n * k + m * n));
    assert_eq!((profile.occupancy.vgprs, profile.occupancy.waves_per_simd), (234, 2.0));
    assert_eq!(profile.occupancy.limited_by, ["VGPRs", "LDS"]);
    // As `loop_stats.py` counts them from the listing.
    use Class::{Barrier, LdsRead, LdsWrite, Load, Matrix, Nop, Scalar, Vector, Wait};
    let mix = [Matrix, LdsRead, LdsWrite, Load, Vector, Scalar, Wait, Barrier, Nop]
        .map(|class| profile.hot_loop.as_ref().unwrap().mix[&class]);
    assert_eq!(mix, [128.0, 24.0, 8.0, 8.0, 16.0, 3.0, 8.0, 8.0, 13.0]);
}

/// AMD measured 4,207 to 4,274 cycles an iteration on the MI300X, for Triton's ping-pong GEMM with this tile.
#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn the_model_is_near_amds_measurement() {
    for name in ["gemm_nt_256x256x64", "gemm_nn_256x256x64"] {
        let cycles = of_triton(name, "gfx942").modelled.unwrap().loop_cycles.unwrap();
        println!("{name}: {cycles} modelled cycles an iteration");
        assert!((4096..4274 * 105 / 100).contains(&cycles), "{name}: {cycles}");
    }
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn rdna_has_counts_but_no_model() {
    let profile = of_triton("gemm_nt_128x128x64", "gfx1201");
    assert_eq!(profile.total.matrix_flops, 2 * 256 * 128 * 320);
    assert!(profile.modelled.is_none() && profile.to_string().contains("the model is of CDNA"));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn conflicts_and_cache_lines_are_counted_by_source_line() {
    let body = "v_lshlrev_b32 v2, 4, v0\nds_write_b32 v2, v0\nglobal_load_dword v3, v1, s[4:5]
v_lshlrev_b32 v2, 8, v0\nglobal_load_dword v4, v2, s[4:5]";
    let profile = of_assembly(body, 64);
    let line =
        |number: u32| profile.lines.iter().find(|(line, _)| *line == format!("test.py:{number}")).unwrap().1;
    assert_eq!((line(2).lds_cycles, line(2).lds_conflict_cycles), (8, 6));
    assert_eq!((line(3).cache_lines, line(5).cache_lines, line(5).loaded_bytes), (2, 64, 256));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn the_model_runs_the_matrix_unit_at_its_rate_and_exposes_a_wait() {
    let cycles = |extra: &str| {
        let products = "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[0:1], 0\n".repeat(8);
        let body = format!(
            "s_mov_b32 s8, 0\nagain: {extra}\n{products}s_add_u32 s8, s8, 1\ns_cmp_lt_u32 s8, 9\ns_cbranch_scc1 again"
        );
        of_assembly(&body, 256).modelled.unwrap().loop_cycles.unwrap()
    };
    let (plain, waiting) = (cycles(""), cycles("global_load_dword v2, v1, s[4:5]\ns_waitcnt vmcnt(0)"));
    assert!(
        (8 * 16..10 * 16).contains(&plain) && (plain + 320..plain + 340).contains(&waiting),
        "{plain}, {waiting}"
    );
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn the_trace_has_a_track_for_each_wave_whose_slices_do_not_overlap() {
    let trace: serde_json::Value =
        serde_json::from_str(&Profile::trace(&[of_triton("gemm_nt_256x256x64", "gfx942")])).unwrap();
    let mut ends = std::collections::BTreeMap::new();
    for slice in trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X") {
        let [track, start, length] = ["tid", "ts", "dur"].map(|field| slice[field].as_u64().unwrap());
        assert!(ends.insert(track, start + length).unwrap_or(0) <= start && length > 0, "{slice}");
    }
    assert_eq!(ends.len(), 8);
}
