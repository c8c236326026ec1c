//! Kernels written in assembly, for what no compiler would emit.

use std::io::Write;
use std::process::{Command, Stdio};

/// Assembles a kernel `test` with 1024 bytes of LDS. It takes one buffer, whose address is in `s[4:5]` when
/// `body` starts, and `v1` holds four times the thread's number. Line `n` of `body` is `test.py:n`.
pub fn assemble(arch: &str, body: &str) -> Vec<u8> {
    // A kernel that uses AGPRs gets eight, after its 128 VGPRs.
    let registers = if body.contains("accvgpr") { 136 } else { 128 };
    let (wave_size, directive) = match arch.starts_with("gfx9") {
        true => (64, ".amdhsa_accum_offset 128"),
        false => (32, ".amdhsa_wavefront_size32 1"),
    };
    let lines = body.lines().enumerate().map(|(index, line)| format!(".loc 1 {}\n{line}\n", index + 1));
    let body: String = lines.collect();
    let source = format!(
        r#"
.file 1 "test.py"
.text
.globl test
.p2align 8
.type test,@function
test:
  s_load_dwordx2 s[4:5], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
{body}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel test
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_group_segment_fixed_size 1024
  .amdhsa_next_free_vgpr {registers}
  .amdhsa_next_free_sgpr 32
  .amdhsa_float_denorm_mode_32 3
  {directive}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{ .name: test, .symbol: test.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8,
      .group_segment_fixed_size: 1024, .private_segment_fixed_size: 0, .wavefront_size: {wave_size},
      .sgpr_count: 32, .vgpr_count: {registers}, .max_flat_workgroup_size: 256,
      .args: [{{ .offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global }}] }}
.end_amdgpu_metadata
"#
    );
    let mut assembler = Command::new("llvm-mc-22")
        .args(["-triple=amdgcn-amd-amdhsa", "-filetype=obj", &format!("-mcpu={arch}")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("llvm-mc-22 is installed");
    assembler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = assembler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    wavetile_llvm::link(&output.stdout).unwrap()
}

/// A generator of numbers that look random and are the same in every run.
pub fn noise(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state >> 33
    }
}
