//! What LLVM's own tools make of a tuned GEMM's code object.

use std::process::Command;

use crate::harness::{Function, output};

#[test]
#[ignore = "needs llvm-objdump-22 and llvm-readelf-22"]
fn a_gemm_takes_the_tuned_path_on_gfx942() {
    let module =
        Function::load("tests/kernels/linear.py", "linear", "N=4096 K=4096").compile("amd/mi300x").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, module.code("gfx942").unwrap()).unwrap();
    let llvm = |tool: &str, flags: &[&str]| output(Command::new(tool).args(flags).arg(file.path())).unwrap();
    let headers = llvm("llvm-readelf-22", &["--file-header", "--notes"])
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    // Code object version 5 is version 3 of the ABI, and 1.2 of the metadata.
    for fact in
        ["Type: DYN", "ABI Version: 3", "amdhsa.version: - 1 - 2", "amdhsa.target: amdgcn-amd-amdhsa--gfx942"]
    {
        assert!(headers.contains(fact), "no `{fact}` in {headers}");
    }
    for field in [".vgpr_spill_count: ", ".sgpr_spill_count: ", ".private_segment_fixed_size: "] {
        let values: Vec<&str> =
            headers.split(field).skip(1).map(|rest| rest.split(' ').next().unwrap()).collect();
        assert!(!values.is_empty() && values.iter().all(|&value| value == "0"), "{field}{values:?}");
    }
    let code = llvm("llvm-objdump-22", &["--disassemble", "--line-numbers"]);
    for instruction in ["v_mfma_f32_", "buffer_load_dwordx4", "ds_write_b128", "ds_read_b128", "linear.py:"] {
        assert!(code.contains(instruction), "no `{instruction}` in the code");
    }
    for fault in ["<unknown>", "scratch_", "buffer_load_ushort", "global_load_ushort"] {
        assert!(!code.contains(fault), "`{fault}` is in the code");
    }
}
