//! Each workaround on a few lines. `tests/wavetile/errata.rs` has whole kernels, which the emulator checks.

use super::*;

/// Instructions are separated by `; `.
fn after(target: &str, code: &str) -> Result<String, Unsafe> {
    let safe = avoid(&code.replace("; ", "\n"), &target.parse().unwrap())?;
    Ok(safe.lines().map(str::trim).collect::<Vec<_>>().join("; "))
}

/// `[[old|new]]` marks what changes.
#[track_caller]
fn check(target: &str, code: &str) {
    let (before, rest) = code.split_once("[[").unwrap_or((code, "|]]"));
    let (change, rest) = rest.rsplit_once("]]").unwrap();
    let (old, new) = change.split_once('|').unwrap();
    assert_eq!(after(target, &[before, old, rest].concat()), Ok([before, new, rest].concat()));
}

#[test]
fn a_wide_store_keeps_its_data_for_a_cycle() {
    let store = "buffer_store_dwordx4 v[0:3], v8, s[0:3], s6 offen";
    check("gfx942", &format!("{store}; .LBB0_1:; [[|s_nop 0; ]]v_mov_b32_e32 v1, 0"));
    check("gfx950", &format!("{store}; [[|s_nop 0; ]]v_permlane32_swap_b32_e32 v9, v3"));
    check("gfx942", &format!("{store}; v_mov_b32_e32 v4, v1; v_mov_b32_e32 v1, 0"));
    check("gfx90a", &format!("{store}; v_mov_b32_e32 v1, 0"));
}

#[test]
fn an_mfma_is_waited_for_on_the_shortest_path() {
    let [long, short] =
        ["v_mfma_f32_16x16x32_f16 v[0:3], v[4:7], v[4:7]", "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[4:5]"];
    check("gfx950", &format!("{long}, 0; s_nop 0; [[|s_nop 4; ]]{short}, v[0:3]"));
    check("gfx950", &format!("{long}, 0; {long}, v[0:3]"));
    check(
        "gfx942",
        &format!("{short}, 0; s_cbranch_scc1 .LBB0_2; s_nop 7; .LBB0_2:; [[|s_nop 5; ]]v_mov_b32_e32 v9, v3"),
    );
}

#[test]
fn other_hazards_are_counted_on_the_shortest_path() {
    let skip = "s_cbranch_scc1 .LBB0_2; s_nop 7; .LBB0_2:";
    for (first, padding, second) in [
        ("v_readfirstlane_b32 s1, v3", 3, "buffer_load_dword v0, off, s[0:3], 0"),
        ("v_add_co_u32_e64 v0, s[4:5], v0, v1", 2, "v_readlane_b32 s0, v9, s5"),
        ("v_cmp_lt_f32_e32 vcc, v0, v1", 2, "v_div_fmas_f32 v0, v1, v2, v3"),
        ("v_dot4_i32_i8 v0, v1, v2, v3", 1, "v_mov_b32_e32 v4, v0"),
        ("v_mov_b32_e32 v1, 0", 0, "v_mov_b32_dpp v2, v1 row_shr:1"),
        ("global_store_dwordx4 v[4:5], v[0:3], off", 0, "v_mov_b32_e32 v1, 0"),
    ] {
        check("gfx942", &format!("{first}; {skip}; [[|s_nop {padding}; ]]{second}"));
        check("gfx942", &format!("{first}; {skip}; v_mov_b32_e32 v20, v21"));
    }
}

#[test]
fn a_pair_is_commuted_or_split() {
    check("gfx1100", "v_dual_add_f32 v0, v2, v5 :: v_dual_mul_f32 v1, v3, v4");
    check("gfx1201", "v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v4");
    check(
        "gfx1100",
        "[[v_dual_sub_f32 v0, v2, v5|v_dual_subrev_f32 v0, v5, v2]] :: v_dual_mul_f32 v1, v4, v7",
    );
    check(
        "gfx1100",
        "[[v_dual_mov_b32 v0, v2 :: v_dual_cndmask_b32 v1, v0, v3|v_cndmask_b32 v1, v0, v3, vcc_lo; v_mov_b32 v0, v2]]",
    );
    check("gfx1100", "[[|s_waitcnt_depctr 0xfff; ]]v_dual_cndmask_b32 v0, v2, v1 :: v_dual_mov_b32 v1, v0");
    let (dpp, pair) = ("v_mov_b32_dpp v2, v9 row_shr:1", "v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v3");
    check("gfx1150", &format!("{dpp}; [[{pair}|v_mov_b32 v0, v2; v_mov_b32 v1, v3]]"));
    check("gfx1151", &format!("{dpp}; {pair}"));
}

#[test]
fn packed_arithmetic_is_commuted_or_split() {
    check("gfx942", "v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]");
    check(
        "gfx950",
        "v_pk_mul_f32 v[0:1], [[v[2:3], v[4:5] op_sel:[0,1] neg_lo:[1,0]|v[4:5], v[2:3] op_sel:[1,0] neg_lo:[0,1]]]",
    );
    check(
        "gfx950",
        "[[v_pk_fma_f32 v[0:1], v[0:1], 2.0, s[4:5] op_sel:[0,0,1] op_sel_hi:[0,0,1] neg_hi:[0,0,1] clamp\
         |v_fma_f32_e64 v1, 2.0, v0, neg(s5) clamp; v_fma_f32_e64 v0, 2.0, v0, s5 clamp]]",
    );
    let crossed = "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[0,0,1] op_sel_hi:[1,1,0]";
    assert_eq!(after("gfx950", crossed), Err(Unsafe::Packed));
}

#[test]
fn a_shift_takes_its_amount_from_another_register() {
    let swaps = "v_swap_b32 v2, v6; v_swap_b32 v3, v7";
    let moved = format!(
        "s_waitcnt vmcnt(0) lgkmcnt(0); s_nop 15; s_nop 3; {swaps}; v_lshlrev_b64 v[0:1], v3, v[2:3]; {swaps}; s_nop 1"
    );
    check("gfx942", &format!("[[v_lshlrev_b64 v[0:1], v7, v[6:7]|{moved}]]; .amdhsa_next_free_vgpr 8"));
    check("gfx942", "v_lshlrev_b64 v[0:1], v7, v[6:7]; .amdhsa_next_free_vgpr 9");
}

#[test]
fn a_copy_before_the_lanes_are_back_is_refused() {
    let (skip, restore) = ("s_cbranch_execz .LBB0_2; s_nop 0; .LBB0_2:", "s_or_b64 exec, exec, s[0:1]");
    let (branch, copy) = (format!("s_and_saveexec_b64 s[0:1], vcc; {skip}"), "v_accvgpr_write_b32 a0, v1");
    assert_eq!(after("gfx942", &format!("{branch}; {copy}; {restore}")), Err(Unsafe::Misplaced(copy.into())));
    check("gfx942", &format!("{branch}; v_readlane_b32 s0, v9, 0; {restore}; {copy}"));
    check("gfx942", &format!("{skip}; {copy}; {restore}"));
}

#[test]
fn scc_is_suspect_between_a_vector_comparison_and_its_branch_and_after_that() {
    let (compare, select) = ("v_cmp_lt_f32_e32 vcc, 0, v1", "s_cselect_b32 s2, s3, 0");
    let suspects = |code: &str| suspect_branches(&code.replace("; ", "\n"));
    let (test, branch) = ("s_and_b64 s[4:5], s[6:7], exec", ".loc 1 7 4; s_cbranch_vccz .LBB0_2");
    for code in [
        format!("{compare}; {select}; {branch}"),
        format!("s_cmp_eq_u32 s0, 0; {select}; {compare}; {select}; {branch}"),
        format!("{compare}; {test}; {select}; {branch}; s_endpgm; .LBB0_2:; v_mov_b32_e32 v0, s5"),
        format!("{compare}; {branch}; s_mov_b32 s3, 1; {select}"),
        format!("{compare}; {branch}; s_endpgm; .LBB0_2:; s_cbranch_scc1 .LBB0_2"),
    ] {
        assert_eq!(suspects(&code), [7], "{code}");
    }
    for code in [
        format!("{compare}; s_and_b64 vcc, exec, vcc; {select}; {branch}"),
        format!("s_cmp_eq_u32 s0, 0; {compare}; {select}; {branch}"),
        format!("{compare}; {test}; {select}; {branch}; s_mov_b32 s5, 0; v_mov_b32_e32 v0, s5"),
        format!("{select}; .LBB0_2:; {compare}; {branch}; s_cmp_eq_u32 s0, 0; {select}"),
    ] {
        assert!(suspects(&code).is_empty(), "{code}");
    }
}
