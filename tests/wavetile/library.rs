//! The kernel library. `tests/library/run.py` has the comparisons with NumPy.

use wavetile::{Compiler, DType, HostTensor, Script, args};

use crate::harness::{output, tool};

#[test]
#[ignore = "needs WAVETILE_PYTHON and WAVETILE_PTXAS"]
fn each_kernel_gives_numpys_answer() {
    let arguments = ["tests/library/run.py", "--quick", "--wavetile", env!("CARGO_BIN_EXE_wavetile")];
    output(tool("WAVETILE_PYTHON").args(arguments)).unwrap_or_else(|complaint| panic!("{complaint}"));
}

#[test]
fn rust_calls_a_kernel_by_name_and_a_script_imports_it() {
    let program = "
import wavetile.language as T
from wavetile.kernels import gemm

@T.program
def gram(a: T.Tensor((2, 3), T.float16), bias: T.Tensor((2,), T.float16)):
    return gemm(a, a, bias, transpose_b=True)

@T.program
def fused(a: T.Tensor((2, 3), T.float16), bias: T.Tensor((2,), T.float16)):
    c = T.empty((2, 2), T.float16)

    def transposed(value, i, j):
        c[j, i] = value - i

    gemm(a, a.T, bias, epilogue=transposed)
    return c
";
    let device = wavetile::emulator("gfx942").unwrap();
    let upload = |shape: &[u64], values: &[f64]| {
        device.upload(&HostTensor::from_f64(DType::F16, shape, values).unwrap()).unwrap()
    };
    let (a, bias) = (upload(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), upload(&[2], &[10.0, 20.0]));
    let compiler = Compiler::new().target("gfx942").unwrap();
    let sized = compiler.clone().define("N", 2).define("K", 3).define("transpose_b", true);
    for (compiler, script, name, arguments, expected) in [
        (sized.clone(), Script::library(), "gemm", args![&a, &a], [14.0, 32.0, 32.0, 77.0]),
        (
            sized.define("bias", true),
            Script::library(),
            "gemm",
            args![&a, &a, &bias],
            [24.0, 52.0, 42.0, 97.0],
        ),
        (
            compiler.clone(),
            Script::new("gram.py", program),
            "fused",
            args![&a, &bias],
            [24.0, 41.0, 52.0, 96.0],
        ),
        (compiler, Script::new("gram.py", program), "gram", args![&a, &bias], [24.0, 52.0, 42.0, 97.0]),
    ] {
        let function =
            device.load(&compiler.compile(&script, name).unwrap()).unwrap().function(name).unwrap();
        assert_eq!(
            function.call(arguments).unwrap().single().unwrap().download().unwrap().to_f64(),
            expected
        );
    }
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn the_example_models_give_numpys_answers_on_random_weights() {
    let arguments = ["tests/library/models.py", env!("CARGO_BIN_EXE_wavetile")];
    output(tool("WAVETILE_PYTHON").args(arguments)).unwrap_or_else(|complaint| panic!("{complaint}"));
}

/// The tuner's estimate runs only some workgroups of the first kernel, whose counts the second checks.
#[test]
fn a_sampled_run_fails_no_assertion_on_what_it_left_out() {
    let compiler = Compiler::new().target("gfx942").unwrap().define("E", 200).define("top_k", 2);
    let module = compiler.compile(&Script::library(), "sort_by_expert").unwrap();
    let (device, profiles) = wavetile_emulator::sampling_device("gfx942").unwrap();
    let experts = device.zeros(DType::I32, &[64, 2]).unwrap();
    device.load(&module).unwrap().function("sort_by_expert").unwrap().call(args![&experts]).unwrap();
    assert_eq!((device.synchronize(), profiles.take().len()), (Ok(()), 2));
}
