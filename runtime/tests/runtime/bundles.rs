//! Modules and their stored form.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};
use wavetile_ir::host::{Step, Storage};
use wavetile_ir::launch::{Argument, TensorMap};
use wavetile_ir::{Size, SizeOp};
use wavetile_runtime::internal::{self, Allocation};
use wavetile_runtime::{DType, ErrorKind, Extent, Module, ParameterKind, Params, args};

use crate::mock::{Gpu, gpu};
use crate::plans::*;
use crate::refused;

/// Has every kind of thing that a manifest can hold.
fn sample() -> Module {
    let mut affine = affine(1);
    let mut hopper = code("sm_90a");
    affine.requires = hopper.kernels[0][0].requires.clone();
    affine.requires[0].holds = Size::op(SizeOp::Lt, Size::Var(0), Size::Const(1 << 20));
    affine.requires[0].text = "n < 1048576".into();
    let mut view = affine.tensors[1].clone();
    (view.storage, view.strides) =
        (Storage::View { base: 1, offset: Size::Const(0) }, Some(vec![Size::Const(1)]));
    affine.tensors.push(view);
    affine.results = vec![2];
    let map = TensorMap {
        index: 0,
        dtype: DType::F32,
        extents: vec![Size::Var(2)],
        strides: vec![],
        tile: vec![32],
        swizzle_bytes: 128,
    };
    hopper.kernels[0][0].arguments[0] = Argument::TensorMap(map);
    internal::module(vec![affine, derive()], vec![code("gfx942:xnack-"), hopper]).unwrap()
}

/// The sample, zipped again after `change` has had its manifest's text.
fn rezipped(change: impl Fn(String) -> String) -> Vec<u8> {
    let mut old = zip::ZipArchive::new(Cursor::new(sample().to_bytes().unwrap())).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["manifest.json", "gfx942.xnack-.hsaco", "sm_90a.ptx"] {
        let mut text = String::new();
        old.by_name(name).unwrap().read_to_string(&mut text).unwrap();
        new.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(if name == "manifest.json" { change(text) } else { text }.as_bytes()).unwrap();
    }
    new.finish().unwrap().into_inner()
}

fn edited(change: impl Fn(&mut Value)) -> wavetile_runtime::Result<Module> {
    Module::from_bytes(&rezipped(|text| {
        let mut manifest = serde_json::from_str(&text).unwrap();
        change(&mut manifest);
        manifest.to_string()
    }))
}

#[test]
fn the_golden_bundle_is_what_we_write_and_it_runs() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/version-1.wtb");
    if std::env::var_os("WAVETILE_BLESS").is_some() {
        sample().save(&golden).unwrap();
    }
    assert!(
        sample().to_bytes().unwrap() == std::fs::read(&golden).unwrap(),
        "the format changed: give it a new version"
    );
    let module = Module::load(&golden).unwrap();
    assert_eq!(
        (internal::plans(&module), internal::codes(&module)),
        (internal::plans(&sample()), internal::codes(&sample()))
    );
    let (_, device) = gpu();
    let y =
        device.load(&module).unwrap().function("affine").unwrap().call(args![&upload(&device, &[2.0]), 3, 1]);
    assert_eq!(values(&y.unwrap()[0]), [7.0]);
}

#[test]
fn signatures_can_be_inspected() {
    let module = sample();
    assert_eq!(module.targets().collect::<Vec<_>>(), ["gfx942:xnack-", "sm_90a"]);
    let derive = module.signature("derive").unwrap();
    assert_eq!(
        derive.to_string(),
        "derive(x: Tensor((n,), float32), weights: Params) -> (y: Tensor((n,), float32))"
    );
    let [x, weights] = derive.parameters() else { panic!("{derive}") };
    assert_eq!(
        (x.shape(), x.is_written(), weights.kind()),
        (&[Extent::Dynamic("n".into())][..], false, ParameterKind::Weights)
    );
    assert_eq!(module.signatures()[0].results()[0].strides(), Some(&[Extent::Fixed(1)][..]));
}

#[test]
fn t3_code_is_picked_by_target_id() {
    let load = |device: &str, targets: &[&str]| {
        let gpu = Gpu::default();
        gpu.state().target = device.into();
        let module = internal::module(vec![], targets.iter().map(|target| code(target)).collect()).unwrap();
        gpu.open(None, Allocation::Pooled).load(&module)
    };
    let device = "gfx942:sramecc+:xnack-";
    load(device, &["gfx942"]).unwrap();
    load(device, &[device]).unwrap();
    refused(
        load(device, &["gfx942:sramecc+:xnack+"]),
        ErrorKind::Target,
        &["gfx942:sramecc+:xnack+", device],
    );
    refused(load(device, &["gfx941", "sm_90a"]), ErrorKind::Target, &["gfx941, sm_90a", device]);
    refused(load("gfx1100", &["gfx1100:xnack-"]), ErrorKind::Target, &[]);
    let targets = ["gfx942:xnack-", "gfx942", "sm_90a", "sm_80", "sm_86", "sm_100f"];
    let named = |target: &str| wavetile_ir::launch::Code { bytes: target.into(), ..code(target) };
    let module = internal::module(vec![], targets.map(named).into()).unwrap();
    let picks = [
        (device, 0),
        ("gfx942:xnack+", 1),
        ("sm_90a", 2),
        ("sm_80", 3),
        ("sm_89", 4),
        ("sm_103a", 5),
        ("sm_120a", 4),
    ];
    for (device, best) in picks {
        assert_eq!(module.code(device).unwrap(), targets[best].as_bytes(), "{device}");
    }
    refused(module.code("sm_75"), ErrorKind::Target, &[]);
}

#[test]
fn a_code_object_that_points_past_its_end_never_reaches_the_driver() {
    let mut cut = code("gfx942");
    (cut.bytes[40], cut.bytes[58], cut.bytes[60]) = (64, 64, 1);
    refused(gpu().1.load(&internal::module(vec![], vec![cut]).unwrap()), ErrorKind::Module, &["cut off"]);
}

#[test]
fn saving_replaces_a_file_whole_or_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (write(&folder, "a.wtb", "old"), folder.path().join("link.wtb"));
    std::os::unix::fs::symlink(&path, &link).unwrap();
    sample().save(&link).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), sample().to_bytes().unwrap());
    refused(sample().save(folder.path().join("no/b.wtb")), ErrorKind::Io, &["cannot write", "no/b.wtb"]);
    refused(sample().save(&folder), ErrorKind::Io, &["directory"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    refused(Module::load(folder.path().join("c.wtb")), ErrorKind::Io, &["c.wtb", "No such file"]);
    refused(
        Module::load(write(&folder, "d.wtb", "def f(): pass")),
        ErrorKind::Module,
        &["d.wtb", "not a bundle"],
    );
}

#[test]
fn a_damaged_or_newer_manifest_is_refused() {
    for (pointer, value, message) in [
        (
            "",
            json!({"format": "wavetile-bundle", "version": 7, "new": 1}),
            "version 7, and this wavetile reads up to version 3",
        ),
        ("/format", json!("wheel"), "not a bundle"),
        ("/targets/0/sha256", json!("00"), "does not match its checksum"),
        ("/targets/0/file", json!("../x"), "has no `../x`"),
        ("/targets/0/target", json!("../x"), "is not a target id"),
        ("/targets/0/kernels/0/0/grid/1", json!({"var": 0}), "wrong sort of argument 0"),
        ("/functions/0/results/0", json!(9), "in function `affine`, there is no tensor 9"),
        ("/functions/0/steps/0", json!({"prefetch": 1}), "a hint names tensor 1, not a weight"),
        (
            "/functions/0/steps/0",
            json!({"store": {"tensor": 0, "name": "x"}}),
            "`y` is used before it is allocated",
        ),
        ("/functions/1/name", json!("affine"), "function `affine` appears twice"),
        (
            "/functions/1/tensors/2/storage/derived/launches/0/arguments/0/tensor",
            json!(3),
            "more than earlier weights",
        ),
    ] {
        refused(
            edited(|manifest| *manifest.pointer_mut(pointer).unwrap() = value.clone()),
            ErrorKind::Module,
            &[message],
        );
    }
}

#[test]
fn sizes_nest_deeply_up_to_a_limit() {
    let nest = |size: &mut Size, depth| {
        *size = (0..depth).fold(size.clone(), |size, _| Size::op(SizeOp::Add, size, Size::Const(0)))
    };
    let nested = |in_plan, in_grid| {
        let (mut plan, mut code) = (affine(1), code("gfx942"));
        nest(&mut plan.tensors[1].shape[0], in_plan);
        nest(&mut code.kernels[0][0].grid[1], in_grid);
        internal::module(vec![plan], vec![code])
    };
    Module::from_bytes(&nested(255, 256).unwrap().to_bytes().unwrap()).unwrap();
    refused(nested(256, 0), ErrorKind::Module, &["more than 512 terms"]);
    refused(nested(0, 257), ErrorKind::Module, &["nested more than 256"]);
    let deep = r#"{"op":["add","#.repeat(100_000) + r#"{"var":0}"# + &r#",{"var":0}]}"#.repeat(100_000);
    refused(
        Module::from_bytes(&rezipped(|text| text.replacen(r#"{"var":0}"#, &deep, 1))),
        ErrorKind::Module,
        &["nested"],
    );
}

#[test]
fn no_cut_or_flipped_bit_gives_a_different_module() {
    let bytes = module(affine(1)).to_bytes().unwrap();
    for position in 0..bytes.len() {
        assert!(Module::from_bytes(&bytes[..position]).is_err());
        let mut flipped = bytes.clone();
        flipped[position] ^= 1 << (position % 8);
        assert!(Module::from_bytes(&flipped).ok().is_none_or(|module| module.to_bytes().unwrap() == bytes));
    }
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(key, item)| pointers(item, format!("{at}/{key}"), all))
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| pointers(field, format!("{at}/{key}"), all))
        }
        _ => {}
    }
    all.push(at);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// Changes numbers, drops items and moves parts about. What validation lets through must run or be refused.
    #[test]
    fn a_mangled_manifest_never_panics(edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 1..3)) {
        let module = edited(|manifest| {
            for (place, choice) in &edits {
                let mut all = Vec::new();
                pointers(manifest, String::new(), &mut all);
                all.retain(|at| manifest.pointer(at).is_some_and(|value| !value.is_string() && at.len() > 10));
                let place = place.get(&all);
                let key = |at: &str| at.trim_end_matches(char::is_numeric).rsplit_terminator('/').next().map(str::to_owned);
                let peers: Vec<_> = all.iter().filter(|at| key(at) == key(place)).collect();
                let peer = manifest.pointer(peers[choice.index(peers.len())]).unwrap().clone();
                match manifest.pointer_mut(place).unwrap() {
                    number @ Value::Number(_) => *number = json!(choice.get(&[0, 1, 2, 3, 4, -1, u32::MAX.into(), i64::MAX])),
                    Value::Array(items) if !items.is_empty() => drop(items.remove(choice.index(items.len()))),
                    Value::Bool(flag) => *flag = !*flag,
                    other => *other = peer,
                }
            }
        });
        if let Ok(module) = module {
            let mut codes = internal::codes(&module).to_vec();
            codes.iter_mut().flat_map(|code| &mut code.kernels).flatten().for_each(|entry| entry.symbol = "nothing".into());
            let ((gpu, device), folder) = (gpu(), tempfile::tempdir().unwrap());
            gpu.state().capacity = 1 << 20;
            if let Ok(loaded) = device.load(&internal::module(internal::plans(&module).to_vec(), codes).unwrap()) {
                let (x, params) = (upload(&device, &[0.0; 4]), Params::open(&device, stack_weights(&folder, 1, 4)).unwrap());
                for (name, args) in [("affine", args![&x, 1, 2]), ("derive", args![&x, &params])] {
                    let outcome = loaded.function(name).and_then(|function| function.call(args));
                    prop_assert!(outcome.err().is_none_or(|error| error.kind() != ErrorKind::Driver));
                }
            }
            drop(device);
            gpu.assert_idle();
        }
    }
}

#[test]
fn a_tensor_cannot_be_allocated_twice() {
    let mut plan = affine(1);
    plan.steps.push(Step::Allocate(1));
    refused(
        internal::module(vec![plan], vec![code("gfx942")]),
        ErrorKind::Module,
        &["`y` is allocated when it has memory"],
    );
}
