//! Damaged code objects, and launches that a device would not take.

use wavetile_emulator::{Argument, CodeObject, Launch};

use crate::assembly::{assemble, noise};

const BODY: &str =
    "ds_write_b32 v1, v0\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)\nv_mfma_f32_16x16x4_f32 v[4:7], v0, v2, 0
v_add_f32_dpp v2, v4, v5 row_shr:1\nglobal_store_dword v1, v2, s[4:5]";

fn refusal(bytes: &[u8]) -> String {
    CodeObject::parse(bytes).err().expect("the bytes were accepted").to_string()
}

#[test]
fn foreign_files() {
    assert_eq!(refusal(b""), "cannot load the code object: it is not a 64-bit little-endian ELF file");
    assert!(refusal(b"\x7fELF\x02\x01").contains("damaged or cut short"));
    let mut start_of_this_program = vec![0; 4096];
    let mut program = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    std::io::Read::read_exact(&mut program, &mut start_of_this_program).unwrap();
    assert!(refusal(&start_of_this_program).contains("not for an AMD GPU"));
    assert!(wavetile_emulator::device("gfx803").unwrap_err().to_string().contains("gfx90a, gfx942"));
    assert!(wavetile_emulator::device("gfx1100:xnack-").is_err());
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn other_processors_and_cut_files() {
    assert!(refusal(&assemble("gfx1030", "")).contains("it is for processor 0x36"));
    let bytes = assemble("gfx942", BODY);
    for length in (64..bytes.len()).step_by(61) {
        assert!(refusal(&bytes[..length]).contains("damaged or cut short"));
    }
}

/// Any outcome is right but a panic, a crash or a hang.
#[test]
#[ignore = "needs llvm-mc-22"]
fn random_damage_never_crashes() {
    let rounds = std::env::var("WAVETILE_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let mut random = noise(5);
    for arch in ["gfx950", "gfx1201"] {
        let original = assemble(arch, if arch == "gfx950" { BODY } else { "v_nop\nv_nop\nv_nop\nv_nop" });
        let code = original
            .windows(4)
            .position(|word| word == [0x82, 0, 2, if arch == "gfx950" { 0x24 } else { 0x30 }])
            .unwrap();
        let mut outcomes = [0; 3];
        for round in 0..rounds {
            let mut bytes = original.clone();
            // Half of the rounds replace an instruction, and half a few bytes anywhere.
            for index in 0..if round % 2 == 0 { 8 } else { 3 } {
                let at = if round % 2 == 0 { code + 8 + index } else { random() as usize % bytes.len() };
                bytes[at] = random() as u8;
            }
            let launch = Launch::new([1; 3], [70, 1, 1]).step_limit(1000).sanitize(round % 4 < 2);
            let run = |code: CodeObject| {
                code.profile("test", &launch, &mut [Argument::Buffer(&mut [0; 512])]).is_ok()
            };
            outcomes[CodeObject::parse(&bytes).map_or(0, |code| 1 + usize::from(run(code)))] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn launches_beyond_the_limits() {
    let code = CodeObject::parse(&assemble("gfx942", "")).unwrap();
    let refusal = |kernel, launch: Launch, arguments: &mut [Argument]| {
        code.run(kernel, &launch, arguments).unwrap_err().to_string()
    };
    let one = || Launch::new([1; 3], [1; 3]);
    for (launch, expected) in [
        (Launch::new([1, 0, 1], [1; 3]), "is empty"),
        (Launch::new([1; 3], [257, 1, 1]), "allows at most 256"),
        (Launch::new([1; 3], [u32::MAX; 3]), "allows at most 256"),
        (Launch::new([1, 65537, 1], [1; 3]), "too large"),
        (Launch::new([1 << 24, 1, 1], [256, 1, 1]), "too large"),
        (one().lds_bytes(64513), "would need 65537 bytes of LDS, and gfx942 has 65536"),
    ] {
        let text = refusal("test", launch, &mut [Argument::Null]);
        assert!(text.contains(expected), "{text}");
    }
    assert!(refusal("tset", one(), &mut []).ends_with("no kernel `tset`; it has: test"));
    assert!(refusal("test", one(), &mut []).ends_with("takes 1 arguments (a pointer), not 0"));
    assert!(
        refusal("test", one(), &mut [Argument::Value(vec![0; 4])])
            .ends_with("is a pointer, not a value of 4 bytes")
    );
}
