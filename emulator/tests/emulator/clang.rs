//! OpenCL C kernels as clang compiles them, at -O0 and -O3.

use wavetile_emulator::CodeObject;

use crate::cases::{check_all, prepared_by};

#[test]
#[ignore = "needs WAVETILE_PYTHON and clang-22"]
fn every_kernel_gives_numpys_answer_and_no_report() {
    check_all(&prepared_by("clang_kernels"), CodeObject::run);
}
