//! Each wait-state rule and each erratum, beside the nearest code that is right; and the rules against LLVM's own padding.

use std::collections::{BTreeMap, BTreeSet};

use object::{Object, ObjectSection};
use wavetile_emulator::FaultKind::{self, Erratum, Hazard};
use wavetile_emulator::{Argument, CodeObject, Error, Launch};

use crate::assembly::assemble;
use crate::cases::prepared_by;

const CDNA: &[&str] = &["gfx90a", "gfx942", "gfx950"];
const FROM_CDNA3: &[&str] = &["gfx942", "gfx950"];

/// Instructions are separated by `;`.
fn parse(arch: &str, body: &str) -> CodeObject {
    CodeObject::parse(&assemble(arch, &body.replace(';', "\n"))).unwrap()
}

/// The kinds that are found in each of several pieces of code, which are far enough apart not to affect each other.
fn found<const N: usize>(arch: &str, pieces: [String; N]) -> [Vec<FaultKind>; N] {
    let code = parse(arch, &pieces.join("; s_endpgm;"));
    let ends = code.instructions().filter(|site| site.instruction == "s_endpgm");
    let (ends, hazards): (Vec<_>, _) = (ends.map(|site| site.address).collect(), code.hazards());
    std::array::from_fn(|piece| {
        let own =
            hazards.iter().filter(|hazard| ends.partition_point(|&end| end < hazard.site.address) == piece);
        own.map(|hazard| hazard.kind).collect()
    })
}

/// The two instructions need just this many wait states between them.
#[track_caller]
fn needs(archs: &[&str], kind: FaultKind, count: usize, first: &str, second: &str) {
    for arch in archs {
        let filler = if arch.starts_with("gfx9") { "s_nop 0;" } else { "v_mov_b32 v99, 0; s_nop 7;" };
        let apart = |count| format!("{first}; {} {second}", filler.repeat(count));
        let wanted = [Vec::from_iter((count > 0).then_some(kind)), vec![]];
        assert_eq!(
            found(arch, [apart(count.saturating_sub(1)), apart(count)]),
            wanted,
            "{arch}: {first}; {second}"
        );
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn vector_and_scalar_results() {
    let (write, compare, narrow) =
        ("v_mov_b32 v2, 0", "v_cmp_eq_u32 s[8:9], v0, v1", "v_cmpx_eq_u32 vcc, v0, v1");
    let (dpp, dot) = ("v_mov_b32_dpp v3, v2 row_shr:1", "v_dot2_f32_f16 v2, v0, v1, v2");
    for (count, first, second) in [
        (5, compare, "global_load_dword v2, v1, s[8:9]"),
        (2, write, dpp),
        (5, narrow, dpp),
        (4, "v_div_scale_f32 v2, vcc, v0, v1, v0", "v_div_fmas_f32 v3, v0, v1, v0"),
        (4, "v_readfirstlane_b32 s8, v0", "v_readlane_b32 s9, v1, s8"),
        (0, "v_add_co_u32 v2, vcc, v0, v1", "v_addc_co_u32 v3, vcc, v0, v1, vcc"),
        (1, "s_mov_b32 m0, 0", "ds_write_addtid_b32 v0"),
        (1, "s_mov_b32 m0, 0", "s_movrels_b32 s8, s9"),
        (2, "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 3", "s_getreg_b32 s8, hwreg(HW_REG_MODE)"),
        (3, dot, "v_add_f32 v3, v2, v2"),
        (3, dot, write),
        (3, dot, "v_dot2_f32_f16 v3, v2, v1, v0"),
        (0, dot, dot),
    ] {
        needs(CDNA, Hazard, count, first, second);
    }
    for (count, first, second) in [
        (2, compare, "v_mov_b32 v2, s9"),
        (1, write, "v_readfirstlane_b32 s8, v2"),
        (4, narrow, "v_readfirstlane_b32 s8, v2"),
        (1, "v_exp_f32 v2, v0", "v_fmac_f32 v2, v0, v1"),
        (0, "v_exp_f32 v2, v0", "v_rcp_f32 v3, v2"),
        (1, "v_mov_b32_sdwa v2, v0 dst_sel:WORD_1", "v_mov_b32 v3, v2"),
        (1, "v_fma_f16 v2, v0, v1, v1 op_sel:[0,0,0,1]", "v_mov_b32 v3, v2"),
        (0, "v_fma_f16 v2, v0, v1, v1 op_sel:[0,0,1,0]", "v_mov_b32 v3, v2"),
    ] {
        needs(FROM_CDNA3, Hazard, count, first, second);
        needs(&["gfx90a"], Hazard, 0, first, second);
    }
    needs(FROM_CDNA3, Hazard, 1, "s_mov_b32 m0, 0", "global_load_lds_dword v1, s[4:5]");
    needs(&["gfx950"], Hazard, 2, write, "v_permlane32_swap_b32 v2, v3");
    needs(&["gfx950"], Hazard, 4, narrow, "v_permlane32_swap_b32 v2, v3");
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn wide_stores() {
    let store = |data: &str, offset: &str| format!("buffer_store_dword{data}, v1, s[8:11], {offset} offen");
    let write = "v_mov_b32 v5, 0";
    for wide in [&store("x4 v[4:7]", "0"), "global_store_dwordx3 v1, v[4:6], s[4:5]"] {
        needs(&["gfx90a"], Hazard, 1, wide, write);
        needs(FROM_CDNA3, Hazard, 2, wide, write);
    }
    needs(FROM_CDNA3, Erratum, 1, &store("x4 v[4:7]", "s12"), write);
    needs(&["gfx90a"], Erratum, 0, &store("x4 v[4:7]", "s12"), write);
    needs(CDNA, Hazard, 0, &store("x2 v[4:5]", "0"), write);
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn mfmas() {
    let mfma = |name: &str, result: &str, a: &str, addend: &str| {
        format!("v_mfma_{name} v[{result}], {a}, {a}, v[{addend}]")
    };
    let half = |result, a, addend| mfma("f32_16x16x16f16", result, a, addend);
    let (first, double) = (half("8:11", "v[2:3]", "20:23"), mfma("f64_16x16x4f64", "8:15", "v[2:3]", "8:15"));
    let (large, single) =
        (mfma("f32_32x32x8f16", "8:23", "v[2:3]", "8:23"), mfma("f32_16x16x4f32", "8:11", "v2", "8:11"));
    let small = mfma("f32_4x4x4f16", "8:11", "v[2:3]", "8:11");
    let (read, store, write) = ("v_mov_b32 v4, v9", "ds_write_b32 v1, v9", "v_mov_b32 v9, 0");
    let rules: [(_, _, &str, &str); 18] = [
        (Hazard, [2, 2, 2], "v_mov_b32 v3, 0", &first),
        (Hazard, [4, 4, 4], "v_cmpx_eq_u32 vcc, v0, v1", &first),
        (Hazard, [11, 7, 8], &first, read),
        (Hazard, [11, 7, 8], &first, store),
        (Hazard, [11, 7, 8], &first, write),
        (Hazard, [7, 3, 3], &first, "ds_read_b32 v21, v1"),
        (Hazard, [11, 7, 8], &first, &half("12:15", "v[8:9]", "12:15")),
        (Hazard, [8, 5, 6], &first, &half("12:15", "v[2:3]", "10:13")),
        (Hazard, [0, 0, 0], &first, &half("8:11", "v[2:3]", "8:11")),
        (Erratum, [8, 5, 6], &first, &mfma("f32_16x16x16bf16_1k", "8:11", "v[2:3]", "8:11")),
        (Hazard, [19, 11, 12], &large, read),
        (Hazard, [11, 10, 10], &single, read),
        (Hazard, [0, 2, 2], &small, &small),
        (Hazard, [11, 11, 19], &double, read),
        (Hazard, [18, 18, 18], &double, store),
        (Hazard, [11, 11, 11], &double, write),
        (Hazard, [9, 9, 17], &double, &mfma("f64_16x16x4f64", "24:31", "v[2:3]", "12:19")),
        (Hazard, [2, 2, 2], &double, "v_fma_f64 v[4:5], v[2:3], v[2:3], v[2:3]"),
    ];
    for (kind, counts, first, second) in rules {
        CDNA.iter().zip(counts).for_each(|(arch, count)| needs(&[arch], kind, count, first, second));
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn rdna() {
    let (exp, add) = ("v_exp_f32 v2, v0", "v_add_f32 v3, v2, v2");
    needs(&["gfx1100", "gfx1102"], Hazard, 6, exp, add);
    needs(&["gfx1151", "gfx1201"], Hazard, 0, exp, add);
    for cure in ["s_waitcnt_depctr 0xfff", "v_exp_f32 v4, v0; v_exp_f32 v5, v0", "ds_write_b32 v1, v0"] {
        needs(&["gfx1100"], Hazard, 0, &format!("{exp}; {cure}"), add);
    }
    needs(&["gfx1100", "gfx1201"], Hazard, 1, "v_cmpx_eq_u32 v0, v1", "v_permlanex16_b32 v2, v0, s8, s9");
    for (arch, other, result) in [("gfx1100", "v[24:31]", "v[8:15]"), ("gfx1201", "v[24:27]", "v[8:11]")] {
        let wmma = |to: &str, a: &str| format!("v_wmma_f32_16x16x16_f16 {to}, {a}, {other}, {to}");
        needs(&[arch], Hazard, 1, &wmma("v[8:15]", other), &wmma("v[16:23]", result));
        needs(&[arch], Hazard, 0, &wmma("v[8:15]", other), &wmma("v[8:15]", other));
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn instructions_that_are_wrong_by_their_form() {
    let forms = [
        (
            "gfx950",
            "gfx942",
            "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], v[2:3] op_sel:[0,1,0]",
            ["0,1,0", "1,0,0"],
        ),
        (
            "gfx950",
            "gfx90a",
            "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], v[2:3] op_sel:[0,0,1]",
            ["0,0,1", "0,0,0"],
        ),
        ("gfx1100", "gfx1201", "v_dual_mov_b32 v2, v4 :: v_dual_mov_b32 v3, v6", ["v6", "v7"]),
        ("gfx1151", "gfx1200", "v_dual_add_f32 v2, 1.0, v5 :: v_dual_mul_f32 v3, s8, v7", ["v7", "v6"]),
        ("gfx942", "gfx1100", "v_lshlrev_b64 v[2:3], v127, v[2:3]", ["v127", "v119"]),
    ];
    for (arch, other, code, [wrong, right]) in forms {
        assert_eq!(found(arch, [code.into(), code.replace(wrong, right)]), [vec![Erratum], vec![]], "{code}");
        assert_eq!(found(other, [code.into()]), [vec![]], "{code}");
    }
    // `v_bfe_i32_e64_dpp v3, v3, 0, 8 quad_perm:[1,0,3,2]`, which the assembler refuses for gfx1100.
    let constant = ".long 0xd6110003, 0x022100fa, 0xff00b103";
    assert_eq!(
        ["gfx1100", "gfx1150"].map(|arch| found(arch, [constant.into()])),
        [[vec![Erratum]], [vec![]]]
    );
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_launch_reports_the_shortest_path_and_may_let_errata_pass() {
    let run = |body: &str, launch: fn(Launch) -> Launch| {
        let launch = launch(Launch::new([1, 1, 1], [64, 1, 1]));
        match parse("gfx950", body).run("test", &launch, &mut [Argument::Output(&mut [0; 4])]) {
            Err(Error::Kernel(report)) => Some(report),
            other => other.map(|()| None).unwrap(),
        }
    };
    let skipping =
        "v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[2:3], 0; s_cbranch_scc1 1; s_nop 15; v_mov_b32 v2, v8";
    let report = run(skipping, |launch| launch.errata(false)).unwrap();
    let lines = [report.site, report.related.unwrap().1].map(|site| site.source.unwrap());
    assert_eq!((report.kind, lines), (Hazard, ["test.py:4", "test.py:1"].map(String::from)));
    assert_eq!(report.message, "a read of an MFMA's result needs 8 wait states between, and has 1");
    assert!(run(skipping, |launch| launch.sanitize(false)).is_none());
    let packed = "v_pk_mul_f32 v[2:3], v[4:5], v[6:7] op_sel:[0,1]";
    assert_eq!(run(packed, |launch| launch).unwrap().kind, Erratum);
    assert!(run(packed, |launch| launch.errata(false)).is_none());
}

/// What LLVM pads more than the ISA guides ask: a carry or a lane mask, a spill's lane, and DPP's old value. Of two `s_nop`s
/// in a row, only the second is shortened.
const OVERPADDED: [&str; 6] = ["v_addc", "v_subb", "v_cndmask", "v_writelane", "v_mov_b32_dpp", "s_nop"];

/// With one wait state fewer in each `s_nop` that has several, those after which nothing is reported, and how many there are.
fn unneeded_padding(mut bytes: Vec<u8>, code: &CodeObject) -> (Vec<String>, usize) {
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let in_file = text.file_range().unwrap().0.wrapping_sub(text.address());
    let listing: Vec<_> = code.instructions().collect();
    let is_padding = |pair: &&[wavetile_emulator::Site]| {
        pair[0].instruction.starts_with("s_nop")
            && pair[0].instruction != "s_nop 0"
            && !OVERPADDED.iter().any(|name| pair[1].instruction.starts_with(name))
    };
    let padded: Vec<_> = listing.windows(2).filter(is_padding).collect();
    padded.iter().for_each(|pair| bytes[pair[0].address.wrapping_add(in_file) as usize] -= 1);
    let hazards = CodeObject::parse(&bytes).unwrap().hazards();
    let reported: BTreeSet<_> = hazards.iter().map(|hazard| hazard.site.address).collect();
    let unneeded = padded.iter().filter(|pair| !reported.contains(&pair[1].address));
    (unneeded.map(|pair| format!("{}; {}", pair[0], pair[1].instruction)).collect(), padded.len())
}

#[test]
#[ignore = "needs WAVETILE_PYTHON and clang-22"]
fn the_rules_ask_for_what_llvm_gives() {
    let cases = ["triton_baseline", "triton_extras", "clang_kernels"].map(prepared_by);
    let objects: BTreeMap<_, _> = cases.iter().flatten().map(|case| (&case.object, case)).collect();
    let (mut errata, mut shortened) = (BTreeSet::new(), 0);
    for case in objects.values() {
        let code = CodeObject::parse(&case.bytes()).unwrap();
        for hazard in code.hazards() {
            assert_eq!(hazard.kind, Erratum, "{}: {hazard}", case.object.display());
            errata.insert(hazard.message.split(' ').take(3).collect::<Vec<_>>().join(" "));
        }
        if CDNA.contains(&case.arch.as_str()) {
            let (unneeded, count) = unneeded_padding(case.bytes(), &code);
            assert!(unneeded.is_empty(), "{}: {unneeded:#?}", case.object.display());
            shortened += count;
        }
    }
    println!("{shortened} were shortened");
    assert!(shortened > 700, "{shortened}");
    assert_eq!(Vec::from_iter(errata), ["a 64-bit shift", "a dual-issue pair", "packed float32 arithmetic"]);
}
