//! Each fault that the sanitizer knows, beside the nearest kernel that is right.

use wavetile_emulator::FaultKind::{self, *};
use wavetile_emulator::{Argument, CodeObject, Error, Launch, Report};

use crate::assembly::assemble;

/// Runs two workgroups of 128 threads on 1024 unwritten bytes. Instructions are separated by `;`.
fn run(arch: &str, body: &str) -> Result<Vec<u8>, Box<Report>> {
    let code = CodeObject::parse(&assemble(arch, &body.replace(';', "\n"))).unwrap();
    let mut bytes = vec![0; 1024];
    let launch = Launch::new([2, 1, 1], [128, 1, 1]).step_limit(100_000);
    match code.run("test", &launch, &mut [Argument::Output(&mut bytes)]) {
        Ok(()) => Ok(bytes),
        Err(Error::Kernel(report)) => Err(report),
        Err(other) => panic!("{other}"),
    }
}

/// `body` has one place `[[wrong|right]]`. With the first it must fault, and with the second it must not.
#[track_caller]
fn check_on(arch: &str, kind: FaultKind, body: &str) -> Box<Report> {
    let (before, rest) = body.split_once("[[").unwrap();
    let (choices, after) = rest.rsplit_once("]]").unwrap();
    let (wrong, right) = choices.split_once('|').unwrap();
    if let Err(report) = run(arch, &[before, right, after].concat()) {
        panic!("a false report: {report}");
    }
    let report = run(arch, &[before, wrong, after].concat()).expect_err("no report");
    assert_eq!(report.kind, kind, "{report}");
    report
}

#[track_caller]
fn check(kind: FaultKind, body: &str) -> Box<Report> {
    check_on("gfx942", kind, body)
}

/// Puts the address of the other wave's word in `v2`.
const OTHER: &str = "v_xor_b32 v2, 256, v1";
/// Describes the buffer in `s[4:7]`, as having 512 bytes.
const DESCRIBE: &str = "s_mov_b32 s6, 512; s_mov_b32 s7, 0x27000";
const SYNC: &str = "s_waitcnt lgkmcnt(0); s_barrier";

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_report_names_the_line_the_instruction_the_workgroup_and_the_lane() {
    let report =
        check(OutOfBounds, "v_lshl_add_u32 v2, s2, 9, v1; global_store_dword v2, v0, s[4:5] offset:[[8|0]]");
    let expected = "out of bounds: 4 bytes at offset 1024 of a buffer of 1024 bytes
  --> test.py:2: `global_store_dword v2, v0, s[4:5] offset:8` at ADDRESS
   = in kernel `test`, workgroup (1, 0, 0), wave 1, lane 62";
    assert_eq!(report.to_string(), expected.replace("ADDRESS", &format!("{:#x}", report.site.address)));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn waves_that_poll_are_ordered_by_the_atomic_that_they_see() {
    let start =
        format!("v_mov_b32 v4, 1000; v_mov_b32 v5, 0; v_mov_b32 v6, 1; ds_write_b32 v4, v5; {SYNC}; {OTHER}");
    let poll = "again: s_sleep 1; ds_read_b32 v3, v4; s_waitcnt lgkmcnt(0); v_cmp_gt_u32 vcc, COUNT, v3; s_cbranch_vccnz again";
    let kernel = |wait: &str, count: &str| {
        format!(
            "{start}; ds_write_b32 v1, v0; {wait}; ds_add_u32 v4, v6; {}; ds_read_b32 v3, v2",
            poll.replace("COUNT", count)
        )
    };
    check(Race, &kernel("[[s_nop 0|s_waitcnt lgkmcnt(0)]]", "128"));
    check(Deadlock, &kernel("s_waitcnt lgkmcnt(0)", "[[129|128]]"));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn stray_accesses() {
    check(OutOfBounds, "global_load_dword v2, v1, s[4:5] offset:[[-4|4]]");
    check(OutOfBounds, "s_load_dword s8, s[4:5], [[1024|1020]]");
    check(OutOfBounds, "ds_write_b32 v1, v0 offset:[[516|512]]");
    check(OutOfBounds, "v_mov_b32 [[v128|v127]], 0");
    check(OutOfBounds, "s_getpc_b64 s[8:9]; s_add_u32 s8, s8, [[6|8]]; s_setpc_b64 s[8:9]");
    check(
        Undefined,
        "global_store_dwordx2 v1, v[0:1], s[4:5]; global_atomic_add v1, v0, s[4:5] offset:[[2|0]]",
    );
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_kernel_cannot_reach_the_hosts_memory() {
    let secret = Box::new(7u32);
    let address = &raw const *secret as u64;
    let body = format!(
        "s_mov_b32 s4, {}\ns_mov_b32 s5, {}\nv_mov_b32 v1, 0\nglobal_store_dword v1, v1, s[4:5]",
        address as u32,
        address >> 32
    );
    let code = CodeObject::parse(&assemble("gfx942", &body)).unwrap();
    let error =
        code.run("test", &Launch::new([1; 3], [1; 3]).sanitize(false), &mut [Argument::Null]).unwrap_err();
    assert!(error.to_string().contains("which is in no buffer"), "{error}");
    assert_eq!(*std::hint::black_box(secret), 7);
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn missing_waits() {
    let loads = "global_load_dword v2, v1, s[4:5]; global_load_dword v3, v1, s[4:5]";
    let report = check(MissingWait, &format!("{loads}; s_waitcnt vmcnt([[2|1]]); v_mov_b32 v4, v2"));
    assert_eq!(report.related.unwrap().1.source.unwrap(), "test.py:1");
    check(MissingWait, &format!("{loads}; s_waitcnt vmcnt(1); v_mov_b32 [[v3|v2]], 0"));
    check(MissingWait, &format!("{loads}; [[ds_read_b32 v3, v1|global_load_dword v3, v1, s[4:5] ]]"));
    check(
        MissingWait,
        "ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,1); [[|s_waitcnt lgkmcnt(0)]]; v_mov_b32 v4, v2",
    );
    // A full counter waits by itself.
    let more = "global_load_dword v3, v1, s[4:5];";
    let many = more.repeat(62);
    check(MissingWait, &format!("global_load_dword v2, v1, s[4:5]; {many} [[|{more}]] v_mov_b32 v4, v2"));
    // Scalar loads return in any order.
    let scalars = "s_load_dword s8, s[0:1], 0; s_load_dword s9, s[0:1], 4";
    check(MissingWait, &format!("{scalars}; s_waitcnt lgkmcnt([[1|0]]); s_mov_b32 s10, s8"));
    // A store counts with the loads on CDNA, but not on RDNA.
    let mixed = "global_load_dword v2, v1, s[4:5]; global_store_dword v1, v0, s[4:5]";
    check(MissingWait, &format!("{mixed}; s_waitcnt vmcnt([[2|1]]); v_mov_b32 v4, v2"));
    check_on("gfx1100", MissingWait, &format!("{mixed}; s_waitcnt vmcnt([[1|0]]); v_mov_b32 v4, v2"));
    check_on(
        "gfx1201",
        MissingWait,
        &format!("{mixed}; [[s_wait_storecnt|s_wait_loadcnt]] 0; v_mov_b32 v4, v2"),
    );
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn loads_straight_to_the_lds() {
    let fill = format!(
        "{DESCRIBE}; {OTHER}; v_readfirstlane_b32 s8, v1; s_mov_b32 m0, s8; buffer_load_dword v1, s[4:7], 0 offen lds"
    );
    check_on("gfx950", MissingWait, &format!("{fill}; [[|s_waitcnt vmcnt(0)]]; ds_read_b32 v3, v1"));
    check_on(
        "gfx950",
        Race,
        &format!(
            "{fill}; [[s_barrier; s_waitcnt vmcnt(0)|s_waitcnt vmcnt(0); s_barrier]]; ds_read_b32 v3, v2"
        ),
    );
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn races() {
    let (write, read) = (format!("{OTHER}; ds_write_b32 v1, v0"), "ds_read_b32 v3, v2");
    let report = check(Race, &format!("{write}; [[s_waitcnt lgkmcnt(0)|{SYNC}]]; {read}"));
    assert!(report.related.is_some(), "{report}");
    check(Race, &format!("{write}; [[s_barrier; s_waitcnt lgkmcnt(0)|{SYNC}]]; {read}"));
    check(Race, &format!("{write}; {SYNC}; {read}; [[s_barrier|{SYNC}]]; ds_write_b32 v1, v1"));
    // The same value is harmless when two waves store it, and so are different bytes of a word.
    check(Race, "v_and_b32 v2, 255, v1; ds_write_b32 v2, [[v1|v2]]");
    check(
        Race,
        "v_and_b32 v2, 255, v1; v_lshrrev_b32 v3, 6, v0; v_add_u32 v2, v2, v3; [[ds_write_b16|ds_write_b8]] v2, v3",
    );
    let add = format!("{write}; {SYNC}; ds_add_u32 v1, v0; ds_add_u32 v2, v0");
    check(Race, &format!("{add}; [[|{SYNC}]]; {read}"));
    // What comes between a signal and its wait is on neither side of the barrier.
    let (signal, store) = ("s_barrier_signal -1", "ds_store_b32 v1, v0; s_wait_dscnt 0");
    check_on(
        "gfx1201",
        Race,
        &format!("{OTHER}; [[{signal}; {store}|{store}; {signal}]]; s_barrier_wait -1; ds_load_b32 v3, v2"),
    );
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_race_is_found_whichever_wave_writes() {
    for writer in ["v_cmp_gt_u32", "v_cmp_le_u32"] {
        let write = format!(
            "{writer} vcc, 64, v0; s_and_saveexec_b64 s[8:9], vcc; ds_write_b32 v1, v0; s_mov_b64 exec, s[8:9]"
        );
        check(Race, &format!("{OTHER}; {write}; [[|{SYNC}]]; ds_read_b32 v3, v2"));
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn unwritten_memory_matters_only_when_a_result_depends_on_it() {
    let store = "global_store_dword v1, v3, s[4:5]";
    for load in [
        "ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0)",
        "global_load_dword v2, v1, s[4:5] offset:512; s_waitcnt vmcnt(0)",
    ] {
        let report = check(
            Unwritten,
            &format!("{load}; v_cmp_eq_u32 vcc, [[5|-1]], v0; v_cndmask_b32 v3, 0, v2, vcc; {store}"),
        );
        assert_eq!((report.lane, report.related.unwrap().1.source.unwrap().as_str()), (5, "test.py:1"));
        // Multiplying by zero is no mask for a float.
        check(Unwritten, &format!("{load}; [[v_mul_f32|v_and_b32]] v3, 0, v2; {store}"));
        check(Unwritten, &format!("{load}; v_max_f32 v3, 1.0, [[v2|v0]]; {store}"));
        check(Unwritten, &format!("{load}; v_and_b32 v3, [[12|0]], v2; ds_read_b32 v4, v3"));
        check(Unwritten, &format!("{load}; v_cmp_eq_u32 vcc, -1, [[v2|v0]]; s_cbranch_vccz 0"));
    }
    let half = "ds_write_b16 v1, v0; ds_read_b32 v3, v1; s_waitcnt lgkmcnt(0)";
    check(Unwritten, &format!("{half}; [[global_store_dword|global_store_short]] v1, v3, s[4:5]"));
    check(Unwritten, "[[|global_store_dword v1, v0, s[4:5] ]]; global_atomic_add v1, v0, s[4:5]");
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn buffer_checks_on_which_sources_disagree() {
    let report = check(
        Undefined,
        &format!("{DESCRIBE}; buffer_store_dword v0, v1, s[4:7], [[4 offen|0 offen offset:4]]"),
    );
    assert!(report.message.contains("scalar offset"), "{report}");
    check(
        Undefined,
        &format!("{DESCRIBE}; s_mov_b32 s6, [[510|508]]; buffer_load_dword v2, v1, s[4:7], 0 offen"),
    );
    check(
        Undefined,
        "s_mov_b32 s6, 512; s_mov_b32 s7, [[0|0x20000]]; buffer_load_dword v2, v1, s[4:7], 0 offen",
    );
    // An empty buffer, or an offset of 2³¹, masks under every reading.
    for mask in ["s_mov_b32 s6, 0", "v_bfrev_b32 v1, 1"] {
        let bytes = run(
            "gfx942",
            &format!("{DESCRIBE}; {mask}; buffer_store_dwordx4 v[0:3], v1, s[4:7], 64 offen offset:16"),
        );
        assert_eq!(bytes.unwrap(), [0; 1024]);
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn matrix_instructions_need_every_lane_and_on_rdna3_equal_halves() {
    let product =
        |registers: usize| format!("v_wmma_f32_16x16x16_f16 v[32:39], v[8:{0}], v[8:{0}], 0", 7 + registers);
    check_on("gfx1201", Undefined, &format!("s_mov_b32 exec_lo, [[0xffff|-1]]; {}", product(4)));
    check_on("gfx1100", Undefined, &format!("v_and_b32 v8, [[31|15]], v0; {}", product(8)));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn control_flow() {
    let first_wave_skips =
        "v_readfirstlane_b32 s8, v0; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 [[1|0]]; s_barrier";
    check(MismatchedBarrier, first_wave_skips);
    check_on("gfx1201", MismatchedBarrier, "[[|s_barrier_signal -1]]; s_barrier_wait -1");
    check(StepLimit, "s_branch [[-1|0]]");
    check(StepLimit, "s_barrier; s_branch [[-2|0]]");
    check(Trap, "s_cmp_eq_u32 s2, [[1|2]]; s_cbranch_scc0 1; s_trap 2");
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn unknown_instructions_and_modifiers_are_named() {
    let report = check(Unsupported, "[[v_cubeid_f32|v_fma_f32]] v2, v0, v0, v0");
    assert_eq!(report.message, "unknown instruction `v_cubeid_f32`");
    let report = check_on("gfx1100", Unsupported, "ds_write_b32 v1, v0 [[gds|]]");
    assert_eq!(report.message, "unknown modifier `gds`");
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn float_atomics_of_many_workgroups_add_in_the_order_of_the_grid() {
    let body = "v_cvt_f32_u32 v2, s2\nv_mul_f32 v2, 0x3dcccccd, v2\nglobal_atomic_add_f32 v1, v2, s[4:5]";
    let code = CodeObject::parse(&assemble("gfx942", body)).unwrap();
    let mut bytes = [0; 4];
    code.run("test", &Launch::new([2000, 1, 1], [1; 3]), &mut [Argument::Buffer(&mut bytes)]).unwrap();
    assert_eq!(f32::from_le_bytes(bytes), (0..2000).fold(0.0, |sum, group| sum + group as f32 * 0.1));
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn an_index_counts_from_the_register_that_is_named() {
    let indexed = |index: u32, instruction: &str| {
        format!(
            "v_accvgpr_write_b32 a0, 42; v_accvgpr_write_b32 a1, 43; v_mov_b32 v8, 44; v_mov_b32 v9, 45; s_mov_b32 s6, {index};
             s_set_gpr_idx_on s6, gpr_idx(SRC0); {instruction}; s_set_gpr_idx_off; global_store_dword v1, v2, s[4:5]"
        )
    };
    let (from_agpr, from_vgpr) = ("v_accvgpr_read_b32 v2, a0", "v_mov_b32 v2, v8");
    for (index, instruction, expected) in
        [(0, from_agpr, 42), (1, from_agpr, 43), (0, from_vgpr, 44), (1, from_vgpr, 45)]
    {
        assert_eq!(
            run("gfx950", &indexed(index, instruction)).unwrap()[0],
            expected,
            "{instruction} at {index}"
        );
    }
    assert_eq!(run("gfx950", &indexed(1, "v_readfirstlane_b32 s8, v8")).unwrap_err().kind, Unsupported);
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_mode_that_is_not_emulated_cannot_be_entered() {
    check(Unsupported, "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 4), [[3|12]]");
    check_on("gfx1201", Unsupported, "s_denorm_mode [[3|12]]");
}
