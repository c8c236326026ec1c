//! The compiler and the emulator could agree on a mistake about an instruction. So each one that the compiler
//! emits, and each modifier, must also have run in a kernel from Triton or clang that gave NumPy's answer.

#[path = "../../emulator/tests/emulator/cases.rs"]
mod outside;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use wavetile_emulator::CodeObject;

use crate::harness::in_parallel;

const TARGET: &str = "gfx942";

#[test]
#[ignore = "needs WAVETILE_PYTHON and clang-22"]
fn every_instruction_that_we_emit_has_an_outside_witness() {
    let mut witnessed = BTreeSet::new();
    for script in ["triton_baseline", "triton_extras", "clang_kernels"] {
        let cases = outside::prepared_by(script);
        outside::check_all(
            cases.iter().filter(|case| case.arch == TARGET),
            |code, kernel, launch, arguments| {
                code.profile(kernel, launch, arguments).map(|profile| witnessed.extend(profile.forms))
            },
        );
    }
    let alone = Mutex::new(BTreeMap::new());
    in_parallel(&crate::kernels::all(), |case| {
        let module = case.function().compile(TARGET)?;
        let code = CodeObject::parse(module.code(TARGET).unwrap()).map_err(|error| error.to_string())?;
        alone
            .lock()
            .unwrap()
            .extend(code.forms().difference(&witnessed).map(|form| (form.clone(), case.to_string())));
        Ok(())
    });
    let list: Vec<_> =
        alone.into_inner().unwrap().iter().map(|(form, case)| format!("{form:32} {case}")).collect();
    assert!(list.is_empty(), "add kernels to emulator/tests/witnesses that run these:\n{}", list.join("\n"));
}
