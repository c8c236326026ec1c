//! What is given up for a kernel that does not fit, and how it is launched. `tests/kernels/fitting.py` checks the numbers.

use wavetile::{Compilation, Compiler, Constant, Device, Function, HostTensor, Script, args};

use crate::harness;

pub const LAUNCH_ARGUMENTS: &str = "tests/scripts/launch_arguments.py";

fn compile(path: &str, function: &str, defines: &str, target: &str) -> Compilation {
    let define =
        |compiler: Compiler, (name, value): (String, String)| compiler.define(&name, Constant::parse(&value));
    let compiler = crate::cases::assignments(defines).into_iter().fold(Compiler::new(), define);
    compiler.target(target).unwrap().compile_all(&Script::load(path).unwrap(), &[function]).unwrap()
}

#[test]
fn a_note_says_what_was_given_up_and_spilling_comes_last() {
    let cases = [
        ("staged", "", "its elements stay in registers"),
        ("held", "D=256 block=32", "it is kept in registers"),
        ("gathered", "", "it is streamed in pieces along K"),
        ("chained", "D=544 block=32", "it is read again in each iteration"),
        ("derived", "", "its elements are read again"),
        ("crowded", "depth=128", "it has 256 threads"),
        ("overwritten", "", "keeps 256,000 bytes of its tiles in global memory"),
    ];
    for (function, defines, expected) in cases {
        let notes: String =
            compile("tests/kernels/fitting.py", function, defines, "gfx942").notes().collect();
        assert!(notes.contains(expected), "{function}: {notes}");
        assert_eq!(notes.contains("global memory"), function == "overwritten", "{function}: {notes}");
    }
    assert_eq!(compile("tests/kernels/fitting.py", "taking_turns", "", "gfx942").notes().count(), 0);
}

#[test]
fn a_long_grid_of_too_many_workgroups_is_refused() {
    let script = "import wavetile.language as T\n@T.jit\ndef f(n: T.int32):\n    y = T.empty((1,), T.int32)\n    \
                  with T.Kernel(1, n, n):\n        y[0] = 1\n    return y\n";
    let function = harness::Function::new("f.py", script, "f", &[]).load_on(&harness::device());
    let refusal = function.call(args![70_000]).unwrap_err().to_string();
    assert!(refusal.contains("under 2^31 in all"), "{refusal}");
}

#[test]
fn half_a_wave_gets_matrix_instructions() {
    let compilation = compile("tests/kernels/partial_waves.py", "product", "threads=32", "gfx942");
    assert!(compilation.matrix_instructions().any(|name| name.contains("mfma")));
}

/// Calls `reverse` of [`LAUNCH_ARGUMENTS`].
pub fn check_reverse(device: &Device, reverse: &Function, length: i32) {
    let x =
        device.upload(&HostTensor::from_slice(&[length as u64], &vec![5; length as usize]).unwrap()).unwrap();
    let y = reverse.call(args![&x]).unwrap().single().unwrap();
    assert!(y.download().unwrap().to_vec::<i32>().unwrap().into_iter().eq((5..length + 5).rev()));
}

#[test]
fn scratch_memory_and_long_grids_work_in_plain_calls_and_in_graphs() {
    let device = harness::device_or("gfx1201");
    let plain = harness::Function::load(LAUNCH_ARGUMENTS, "reverse", "").load_on(&device);
    for function in [&plain, &plain.with_graphs()] {
        [0, 100, 66_000, 66_000, 66_000]
            .into_iter()
            .for_each(|length| check_reverse(&device, function, length));
    }
}
