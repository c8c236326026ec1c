//! A compiled function and its checkpoint: another one than it was built for, and stores beside it.

use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::tensor::{Dtype, TensorView};
use wavetile::{Checkpoint, Compiler, ErrorKind, Function, Module, Params, Script, args};

/// The names of its weights, each of which holds its place among them from 1, and its `config.json`.
type Model<'a> = (&'a [&'a str], &'a str);

fn write((names, config): Model) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let values = Vec::from_iter((1..=names.len()).map(|place| (place as f32).to_le_bytes()));
    let views = names
        .iter()
        .zip(&values)
        .map(|(name, bytes)| (name, TensorView::new(Dtype::F32, vec![1], bytes).unwrap()));
    safetensors::serialize_to_file(views, None, &folder.path().join("shard.safetensors")).unwrap();
    let map =
        serde_json::Map::from_iter(names.iter().map(|name| ((*name).to_owned(), "shard.safetensors".into())));
    fs::write(
        folder.path().join("model.safetensors.index.json"),
        serde_json::json!({"weight_map": map}).to_string(),
    )
    .unwrap();
    fs::write(folder.path().join("config.json"), config).unwrap();
    folder
}

fn script(value: &str, last: &str) -> String {
    format!(
        "import wavetile.language as T
@T.program
def head(weights: T.Params):
    config, y = weights.config, T.empty((1,))
    value = {value}
    with T.Kernel(1):
        y[0] = value
    {last}
"
    )
}

fn built_for(folder: &Path, text: &str) -> (wavetile::Device, Function) {
    let compiler = Compiler::new().target("gfx942").unwrap().params(&Checkpoint::open(folder).unwrap());
    let bundle = compiler.compile(&Script::new("head.py", text), "head").unwrap().to_bytes().unwrap();
    let device = wavetile::emulator("gfx942").unwrap();
    let function = device.load(&Module::from_bytes(&bundle).unwrap()).unwrap().function("head").unwrap();
    (device, function)
}

#[test]
fn a_bundle_refuses_a_checkpoint_that_would_have_compiled_otherwise() {
    let own: Model = (&["a", "b"], r#"{"scale": 3, "rope": {}, "quant": {"bits": 4}, "most": Infinity}"#);
    let with = |from: &str, to: &str| own.1.replace(from, to);
    let (more, fewer): (Model, Model) = ((&["a", "b", "c"], own.1), (&["a"], own.1));
    let (marked, grown) = (format!("\u{feff}{}", own.1), with("{\"scale", "{\"shift\": 1, \"scale"));
    // Each has a value, what it comes to, a model that it serves too, and one that it refuses, with a reason.
    let cases: [(&str, f64, Model, Model, &str); 12] = [
        ("7 if 'c' in weights else 1", 1.0, fewer, more, "without the weight `c`"),
        ("7 if 'b' in weights else 1", 7.0, more, fewer, "with the weight `b`"),
        ("weights.get('c', weights['a']).shape[0]", 1.0, fewer, more, "without the weight `c`"),
        ("len(weights.keys())", 2.0, (own.0, &grown), more, "also has `c`"),
        ("len([name for name in weights])", 2.0, own, fewer, "lacks it"),
        ("config['scale']", 3.0, (own.0, &marked), (own.0, &marked.replace('3', "4")), "compiled as 3"),
        ("config['scale']", 3.0, (own.0, &grown), (own.0, "{\"scale\": 3,}"), "is malformed"),
        ("config['scale']", 3.0, more, (own.0, "[3]"), "is malformed"),
        ("{'shift': 5, **config}['shift']", 5.0, more, (own.0, &grown), "`shift` was compiled as missing"),
        (
            "2 if config['rope'] else 1",
            1.0,
            (own.0, &grown),
            (own.0, &with("{}", "{\"by\": 2}")),
            "`rope/by`",
        ),
        ("2 if config['quant'] else 1", 2.0, more, (own.0, &with("\"bits\": 4", "")), "`quant/bits`"),
        ("min(config['most'], 9)", 9.0, more, (own.0, &with("Infinity", "-Infinity")), "-Infinity"),
    ];
    for (value, expected, served, refused, reason) in cases {
        let (device, function) = built_for(write(own).path(), &script(value, "return y"));
        let call = |model| {
            let y = function.call(args![&Params::open(&device, write(model).path())?])?;
            y[0].download().map(|y| y.to_f64()[0])
        };
        assert_eq!((call(own), call(served)), (Ok(expected), Ok(expected)), "{value}");
        let error = call(refused).expect_err(value);
        assert!(error.kind() == ErrorKind::Weights && error.to_string().contains(reason), "{value}: {error}");
    }
}

#[test]
fn the_interpreter_refuses_such_a_checkpoint_too() {
    let (own, other) = (write((&["a"], "{}")), write((&["a", "c"], "{}")));
    fs::write(own.path().join("head.py"), script("7 if 'c' in weights else 1", "return y")).unwrap();
    let wavetile = |line: &str, params: &Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
        crate::harness::output(command.current_dir(&own).args(line.split(' ')).arg("--params").arg(params))
    };
    wavetile("compile head.py -t gfx942 -o head.json", own.path()).unwrap();
    let complaint = wavetile("run head.json --device interpreter", other.path()).unwrap_err();
    assert!(complaint.contains("without the weight `c`"), "{complaint}");
}

#[test]
fn a_store_spares_every_file_of_its_checkpoint() {
    let folder = write((&["a"], "{}"));
    let (device, function) = built_for(folder.path(), &script("1", "T.io.store(y, 'y')"));
    let weights = Params::open(&device, &folder).unwrap();
    std::os::unix::fs::symlink("config.json", folder.path().join("link")).unwrap();
    for name in ["shard.safetensors", "model.safetensors.index.json", "config.json", "link"] {
        let path = folder.path().join(name);
        let before = fs::read(&path).unwrap();
        assert_eq!(function.call(args![&weights].store_in(&path)).unwrap_err().kind(), ErrorKind::Argument);
        assert_eq!(fs::read(&path).unwrap(), before);
    }
    function.call(args![&weights].store_in(&folder.path().join("y.safetensors"))).unwrap();
}
