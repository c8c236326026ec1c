//! What LLVM's own tools make of our code objects.

use std::process::Command;

use crate::amd::assembly;
use crate::harness::{AMD, Function, in_parallel, output};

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

/// The file up to the end of its last loaded segment, without the header's fields that describe the sections.
fn loaded_part(file: &[u8]) -> Vec<u8> {
    let word = |at: usize| usize::from_le_bytes(file[at..at + 8].try_into().unwrap());
    let dynamic = 64 + 4 * 56;
    [&file[..40], &file[48..60], &file[64..word(dynamic + 8) + word(dynamic + 32)]].concat()
}

#[test]
#[ignore = "needs llvm-mc-22, ld.lld-22 and llvm-objdump-22"]
fn a_loader_gets_what_llvms_assembler_and_lld_would_give_it() {
    // Many kernels fill several buckets of the hash tables, and the masked load refers to a constant.
    let script = "import wavetile.language as T
@T.jit
def f(x: T.Tensor((9,), T.int32), y: T.Tensor((64,), T.int32), n: T.int32):
    for i in range(11):
        with T.Kernel(1, threads=64):
            for k in T.Pipelined(n, num_stages=2):
                y[T.get_thread_binding()] += x[k + i]
";
    let function = Function::new("many.py", script, "f", &[]);
    in_parallel(&AMD, |&target| {
        let folder = tempfile::tempdir().unwrap();
        let run = |line: &str| {
            let (tool, flags) = line.split_once(' ').unwrap();
            output(Command::new(tool).args(flags.split(' ')).current_dir(&folder))
        };
        let (text, file) = (assembly(&function, target), folder.path().join("code"));
        assert!(text.contains("wavetile.zero@rel32"));
        std::fs::write(folder.path().join("code.s"), text).unwrap();
        run(&format!("llvm-mc-22 -triple=amdgcn-amd-amdhsa -mcpu={target} -filetype=obj code.s -o code.o"))?;
        run("ld.lld-22 -shared code.o -o code")?;
        let list = || run("llvm-objdump-22 --disassemble --line-numbers --dynamic-syms code");
        let theirs = (loaded_part(&std::fs::read(&file).unwrap()), list()?);
        let module = function.compile(target).unwrap();
        let code = module.code(target).unwrap();
        std::fs::write(&file, code).unwrap();
        ((loaded_part(code), list()?) == theirs).then_some(()).ok_or(format!("{target}: the two differ"))
    });
}
