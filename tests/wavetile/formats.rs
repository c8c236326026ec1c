//! The golden IR and the golden bundle, which every release must read with the meaning that they have today.
//!
//! Both were compiled from `tests/scripts/formats.py`. A change to either format needs a new version with golden files
//! of its own, so `WAVETILE_BLESS=1` rewrites these only for a version that no release has written.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::tensor::{Dtype, TensorView};
use serde::de::DeserializeOwned;
use serde_json::Value;
use wavetile::{DType, HostTensor, Module};
use wavetile_ir::{self as ir, json};
use wavetile_runtime::internal;

use crate::harness::output;

const SCRIPT: &str = "tests/scripts/formats.py";
const IR: &str = "tests/golden/constructs-v1.json";
const BUNDLE: &str = "tests/golden/constructs-v1.wtb";

fn write_inputs(path: &Path) {
    let mut rng = fastrand::Rng::with_seed(1);
    let inputs = [
        ("x", DType::F16, Dtype::F16, [70, 64]),
        ("a", DType::U8, Dtype::U8, [32, 128]),
        ("w", DType::F32, Dtype::F32, [64, 64]),
    ];
    let hosts = inputs.map(|(_, dtype, _, shape)| {
        let values = Vec::from_iter((0..shape[0] * shape[1]).map(|_| f64::from(rng.u8(..4))));
        HostTensor::from_f64(dtype, &shape, &values).unwrap()
    });
    let views = inputs.iter().zip(&hosts).map(|((name, _, dtype, shape), host)| {
        (name, TensorView::new(*dtype, shape.map(|extent| extent as usize).into(), host.bytes()).unwrap())
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
    fs::write(path.with_file_name("config.json"), r#"{"step": {"size": 0.25}}"#).unwrap();
}

#[test]
fn the_golden_files_give_what_their_script_does() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = folder.path().join("inputs.safetensors");
    write_inputs(&inputs);
    let wavetile = |line: String| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
        output(command.args(line.split(' ')).arg("--params").arg(&inputs)).unwrap()
    };
    if std::env::var_os("WAVETILE_BLESS").is_some() {
        wavetile(format!("compile {SCRIPT}:portable,by_hand -t gfx942 -o {IR}"));
        wavetile(format!("compile {SCRIPT}:portable -t gfx942 sm_90a -o {BUNDLE}"));
    }
    let results = |file: &str, device: &str| {
        let (inputs, out) = (inputs.display(), tempfile::tempdir().unwrap());
        wavetile(format!(
            "run {file}:portable --device {device} -i x={inputs} -i a={inputs} -o {}",
            out.path().display()
        ));
        ["y", "top", "z", "kept"].map(|name| fs::read(out.path().join(format!("{name}.npy"))).unwrap())
    };
    let expected = results(SCRIPT, "interpreter");
    for (file, device) in [(IR, "interpreter"), (IR, "emulator"), (BUNDLE, "emulator")] {
        assert!(results(file, device) == expected, "{file} on the {device}");
    }
}

/// Every key and string of a JSON value.
fn words(value: &Value) -> BTreeSet<String> {
    match value {
        Value::String(word) => [word.clone()].into(),
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::Object(fields) => fields.values().flat_map(words).chain(fields.keys().cloned()).collect(),
        _ => BTreeSet::new(),
    }
}

/// The spellings of an enum's variants, which serde lists when it meets another.
fn variants<T: DeserializeOwned>() -> Vec<String> {
    let complaint = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
    let found: Vec<_> = complaint.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    assert!(!found.is_empty(), "{complaint}");
    found
}

macro_rules! lacking {
    ($value:expr; $($type:ty),*) => {{
        let present = words(&$value);
        [$(variants::<$type>()),*].concat().into_iter().filter(|word| !present.contains(word)).collect::<Vec<_>>().join(" ")
    }};
}

#[test]
fn the_golden_files_have_every_construct_and_are_written_as_they_were() {
    use ir::host::{Operand, Parameter, Step, Storage};
    let text = fs::read_to_string(IR).unwrap();
    assert!(json::write(&json::read(&text).unwrap()) == text);
    let unit: Value = serde_json::from_str(&text).unwrap();
    let lacking = lacking!(unit; ir::Op, ir::Primitive, ir::Expr, ir::Unary, ir::Binary, ir::Combine, ir::Schedule,
        ir::WavePolicy, ir::Space, ir::Parameter, ir::DType, ir::intrinsic::Kind, ir::intrinsic::Passing, Step, Storage);
    // Only the passes make these.
    assert_eq!(lacking, "call phase role async complete fetch fetched signal fma vector extract tensor_map");

    let module = Module::load(BUNDLE).unwrap();
    assert!(module.to_bytes().unwrap() == fs::read(BUNDLE).unwrap());
    let kernels: Vec<_> = internal::codes(&module).iter().map(|code| &code.kernels).collect();
    assert!(kernels.iter().copied().flatten().flatten().any(|entry| entry.starts_early));
    assert!(
        text.contains(r#""warnings":"#)
            && text.contains("/step/size")
            && internal::plans(&module)[0].config["/step/size"] == 0.25
    );
    let manifest = serde_json::json!([internal::plans(&module), kernels]);
    assert_eq!(
        lacking!(manifest; Step, Storage, Operand, Parameter, ir::Size, ir::SizeOp, ir::launch::Argument),
        ""
    );
}
