//! The golden IR and the golden bundle, which every release must read with the meaning that they have today.
//!
//! Those of each version were compiled from `tests/scripts/formats.py`. A change to either format needs a new version with golden files
//! of its own, so `WAVETILE_BLESS=1` rewrites these only for a version that no release has written.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::tensor::{Dtype, TensorView};
use serde::de::DeserializeOwned;
use serde_json::Value;
use wavetile::{DType, ErrorKind, HostTensor, Module, Params, args};
use wavetile_ir::{self as ir, json};
use wavetile_runtime::internal;

use crate::harness::output;

const SCRIPT: &str = "tests/scripts/formats.py";
const IRS: [&str; 2] = ["tests/golden/constructs-v1.json", "tests/golden/constructs-v2.json"];
const BUNDLES: [&str; 2] = ["tests/golden/constructs-v1.wtb", "tests/golden/constructs-v2.wtb"];
/// Version 3 is only of bundles. This one was compiled from [`crate::fitting::LAUNCH_ARGUMENTS`].
const BUNDLE_3: &str = "tests/golden/launch-arguments-v3.wtb";
const IR: &str = IRS[IRS.len() - 1];
const BUNDLE: &str = BUNDLES[BUNDLES.len() - 1];

pub fn write_inputs(path: &Path) {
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
    for (ir, bundle) in IRS.into_iter().zip(BUNDLES) {
        for (file, device) in [(ir, "interpreter"), (ir, "emulator"), (bundle, "emulator")] {
            assert!(results(file, device) == expected, "{file} on the {device}");
        }
    }
}

#[test]
fn the_assertion_of_each_golden_bundle_is_reported_and_leaves_the_device_usable() {
    let (folder, device) = (tempfile::tempdir().unwrap(), wavetile::emulator("gfx942").unwrap());
    let path = folder.path().join("inputs.safetensors");
    write_inputs(&path);
    let weights = Params::open(&device, &path).unwrap();
    let [x, a] = ["x", "a"].map(|name| weights.tensor(name).unwrap());
    let nans =
        device.upload(&HostTensor::from_f64(DType::F16, &[70, 64], &[f64::NAN; 70 * 64]).unwrap()).unwrap();
    for bundle in BUNDLES {
        let portable = device.load(&Module::load(bundle).unwrap()).unwrap().function("portable").unwrap();
        let call = |x| portable.call(args![x, &a, &weights].store_in(&folder.path().join("kept"))).map(drop);
        let error = call(&nans).unwrap_err();
        assert!(error.kind() == ErrorKind::Assertion && error.to_string().contains("it is nan"), "{error}");
        call(&x).unwrap();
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
    let texts = IRS.map(|file| fs::read_to_string(file).unwrap());
    for (version, (text, bundle)) in (1..).zip(texts.iter().zip(BUNDLES)) {
        assert!(json::write(&json::read(text).unwrap()) == *text);
        let module = Module::load(bundle).unwrap();
        assert!(module.to_bytes().unwrap() == fs::read(bundle).unwrap());
        assert_eq!(internal::plans(&module)[0].format_version(), version);
    }
    let text = texts.concat();
    let third = fs::read_to_string(crate::synchronization::GOLDEN).unwrap();
    assert!(json::write(&json::read(&third).unwrap()) == third && third.contains(r#""version":3"#));
    let unit = Value::from_iter(
        texts.iter().chain([&third]).map(|text| serde_json::from_str::<Value>(text).unwrap()),
    );
    let lacking = lacking!(unit; ir::Op, ir::Primitive, ir::Expr, ir::Unary, ir::Binary, ir::Combine, ir::Schedule,
        ir::WavePolicy, ir::Space, ir::Parameter, ir::DType, ir::intrinsic::Kind, ir::intrinsic::Passing, ir::Asynchronous,
        ir::SyncKind, Step, Storage);
    // Only the passes make these.
    assert_eq!(
        lacking,
        "call no_barrier wave_role fill_stage mma_wait async_copy async_wait signal fma vector extract tensor_map popcount \
         gemm_started starts ended reserves role_barrier"
    );

    let [first, module] = BUNDLES.map(|file| Module::load(file).unwrap());
    assert_eq!(internal::plans(&module)[0].names.weights, [("bias".to_owned(), false)].into());
    let kernels: Vec<_> = internal::codes(&module).iter().map(|code| &code.kernels).collect();
    assert!(kernels.iter().copied().flatten().flatten().any(|entry| entry.starts_early));
    assert!(
        text.contains(r#""warnings":"#)
            && text.contains("/step/size")
            && internal::plans(&module)[0].config["/step/size"] == 0.25
    );
    let third = Module::load(BUNDLE_3).unwrap();
    assert!(third.to_bytes().unwrap() == fs::read(BUNDLE_3).unwrap());
    assert_eq!(internal::codes(&third)[0].format_version(), 3);
    let device = wavetile::emulator("gfx942").unwrap();
    crate::fitting::check_reverse(
        &device,
        &device.load(&third).unwrap().function("reverse").unwrap(),
        66_000,
    );
    let later = &internal::codes(&third)[0].kernels;
    let manifest = serde_json::json!([internal::plans(&first), internal::plans(&module), kernels, later]);
    assert_eq!(
        lacking!(manifest; Step, Storage, Operand, Parameter, ir::Size, ir::SizeOp, ir::launch::Argument),
        ""
    );
}
