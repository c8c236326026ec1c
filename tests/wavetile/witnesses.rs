//! The compiler and the emulator could agree on a mistake about an instruction. So each one that the compiler
//! emits, and each modifier, must also have run in a kernel from Triton or clang that gave NumPy's answer.
//! The same code must be free of hazards, also where no test runs it.

#[path = "../../emulator/tests/emulator/cases.rs"]
mod outside;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use wavetile_emulator::CodeObject;

use crate::harness::{AMD, Function, in_parallel};

/// The kernel library, at the sizes of real models.
fn library() -> impl Iterator<Item = (String, Function)> {
    let cases = include_str!("../library/large.txt");
    let imports = include_str!("../../kernels/__init__.py")
        .lines()
        .filter_map(|line| line.strip_prefix("from ")?.split_once(" import "));
    for name in imports.flat_map(|(_, names)| names.split(", ")) {
        assert!(cases.lines().any(|line| line.split(' ').next() == Some(name)), "large.txt has no `{name}`");
    }
    // The first case of each function that takes 16-bit floats is also compiled for `bfloat16`.
    let mut seen = BTreeSet::from(["sort_by_expert", "gemm_fp8", "gemm_mxfp4"]);
    let firsts = cases.lines().filter(move |line| seen.insert(line.split(' ').next().unwrap()));
    cases.lines().map(str::to_owned).chain(firsts.map(|line| format!("{line} dtype=bfloat16"))).map(|line| {
        let (name, defines) = line.split_once(' ').unwrap();
        let function = Function::load("kernels/__init__.py", name, defines);
        (line, function)
    })
}

#[test]
#[ignore = "needs WAVETILE_PYTHON and clang-22"]
fn every_instruction_that_we_emit_has_an_outside_witness_and_no_hazard() {
    let scripts = ["triton_baseline", "triton_extras", "clang_kernels"];
    let (cases, ours) = (scripts.map(outside::prepared_by), crate::kernels::all());
    let alone = Mutex::new(BTreeMap::new());
    in_parallel(&AMD, |&target| {
        let mut witnessed = BTreeSet::new();
        outside::check_all(
            cases.iter().flatten().filter(|case| case.arch == target),
            |code, kernel, launch, arguments| {
                code.profile(kernel, launch, arguments).map(|profile| witnessed.extend(profile.forms))
            },
        );
        let benchmarks =
            crate::amd::benchmarks(target).into_iter().map(|(name, function)| (name.to_owned(), function));
        // The name that the device has, so that the compile cache has the code from the test of the kernels.
        let device = wavetile::emulator(target).unwrap();
        let tested = ours.iter().map(|case| (case.to_string(), case.function()));
        for (name, function) in tested.chain(benchmarks).chain(library()) {
            let module = function.compile(device.target())?;
            let code = CodeObject::parse(module.code(device.target()).unwrap())
                .map_err(|error| error.to_string())?;
            if let Some(hazard) = code.hazards().first() {
                return Err(format!("{name} on {target}: {hazard}"));
            }
            let forms = code.forms();
            alone
                .lock()
                .unwrap()
                .extend(forms.difference(&witnessed).map(|form| ((target, form.clone()), name.clone())));
        }
        Ok(())
    });
    let alone = alone.into_inner().unwrap();
    let list: Vec<_> =
        alone.iter().map(|((target, form), case)| format!("{target} {form:32} {case}")).collect();
    assert!(list.is_empty(), "add kernels to emulator/tests/witnesses that run these:\n{}", list.join("\n"));
}
