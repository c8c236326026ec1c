//! Triton's code objects, which run on real GPUs.

use std::sync::LazyLock;

use wavetile_emulator::{CodeObject, Error, Launch};

use crate::cases::{Case, check_all, prepared_by};

pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| prepared_by("triton_baseline"));

impl Case {
    pub fn run(&self, code: &CodeObject, launch: &Launch) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.with_arguments(|arguments| code.run(&self.kernel, launch, arguments))?.1)
    }
}

pub fn case(name: &str, arch: &str) -> &'static Case {
    CASES.iter().find(|case| case.name == name && case.arch == arch).unwrap()
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn every_case_gives_numpys_answer_and_no_report() {
    check_all(&*CASES, CodeObject::run);
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn results_are_the_same_bits_without_the_sanitizer() {
    let case = case("attention_128x64", "gfx942");
    let code = CodeObject::parse(&case.bytes()).unwrap();
    let [checked, unchecked] = [true, false].map(|on| case.run(&code, &case.launch().sanitize(on)).unwrap());
    assert!(checked == unchecked);
}

#[test]
#[ignore = "needs WAVETILE_PYTHON"]
fn other_matrix_types_scales_scans_and_atomics_give_numpys_answers() {
    check_all(&prepared_by("triton_extras"), CodeObject::run);
}
