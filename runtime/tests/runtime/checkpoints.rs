//! Reading checkpoints' headers, with no device.

use std::process::Command;

use proptest::prelude::*;
use serde_json::json;
use wavetile_runtime::ErrorKind::{Io, Weights};
use wavetile_runtime::{Checkpoint, DType, internal};

use crate::plans::*;
use crate::refused;

/// A header of 2 mod 8 bytes, then tensors at odd offsets, and an empty one.
pub fn awkward() -> Vec<u8> {
    safetensors(
        258,
        &[
            ("a", "U8", &[3], &[1, 2, 3]),
            ("b", "F32", &[2], &bytes(&[1.5, -2.25])),
            ("c", "F16", &[0, 4], &[]),
        ],
    )
}

fn one_byte(name: &str, value: u8) -> Vec<u8> {
    safetensors(128, &[(name, "U8", &[], &[value])])
}

#[test]
fn l2_a_cut_off_file_is_refused_with_the_sizes_that_disagree() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), awkward());
    let huge = [&(1u64 << 40).to_le_bytes(), &whole[8..]].concat();
    for (bytes, message) in [
        (&whole[..268], "cut off: the header describes 269 bytes, and the file has 268"),
        (&whole[..20], "the header claims 250 bytes, and the file has 20"),
        (&[], "the header's length takes 8 bytes, and the file has 0"),
        (&huge, "the header claims 1099511627776 bytes, and the file has 269"),
        (&[&whole[..], &[0]].concat(), "bytes past its last tensor"),
        (b"version 1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ] {
        refused(
            Checkpoint::open(write(&folder, "cut.safetensors", bytes)),
            Weights,
            &["cut.safetensors", message],
        );
    }
}

#[test]
fn a_lying_header_is_refused_with_the_tensors_name() {
    let folder = tempfile::tempdir().unwrap();
    for (truth, lie, message) in [
        ("[2]", "[3]", "`b` is (3,) of F32, which takes 12 bytes, but the header gives it bytes 3 to 11"),
        ("[3, 11]", "[2, 10]", "`b` starts at byte 260, but what comes before it ends at 261"),
        ("[3, 11]", "[11, 3]", "bytes 11 to 3"),
        ("[0, 4]", "[0,-4]", "entry for `c` is malformed"),
        ("F16", "F17", "entry for `c` is malformed"),
        ("{\"__", "[\"__", "not a JSON object"),
    ] {
        let mut bytes = awkward();
        let at = bytes.windows(truth.len()).position(|window| window == truth.as_bytes()).unwrap();
        bytes[at..at + lie.len()].copy_from_slice(lie.as_bytes());
        refused(
            Checkpoint::open(write(&folder, "lie.safetensors", bytes)),
            Weights,
            &["lie.safetensors", message],
        );
    }
    let vast = safetensors(256, &[("v", "F32", &[1 << 62, 1 << 2], &[])]);
    refused(Checkpoint::open(write(&folder, "vast.safetensors", vast)), Weights, &["more than 2^61 bytes"]);
}

#[test]
fn a_model_folder_gives_its_shards_and_its_configuration() {
    let (cache, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    refused(Checkpoint::open(&folder), Weights, &["holds no .safetensors file"]);
    std::os::unix::fs::symlink(write(&cache, "blob", one_byte("a", 5)), folder.path().join("1.safetensors"))
        .unwrap();
    write(&folder, "._1.safetensors", "what macOS leaves");
    refused(Checkpoint::open(write(&cache, "model.bin", b"PK\x03\x04\0\0\x08\x08")), Weights, &["converted"]);
    assert_eq!(internal::headers(&Checkpoint::open(&folder).unwrap()).unwrap().config, json!(null));
    write(
        &folder,
        "2.safetensors",
        safetensors(256, &[("b", "U8", &[], &[6]), ("scale", "F6_E2M3", &[4], &[1, 2, 3])]),
    );
    refused(Checkpoint::open(&folder), Weights, &["both `1.safetensors` and `2.safetensors`"]);
    let map = json!({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "scale": "2.safetensors"}});
    let index = write(&folder, "model.safetensors.index.json", map.to_string());
    write(&folder, "config.json", r#"{"layers": 2, "limit": [0.0, Infinity], "note": "NaN \" NaN"}"#);
    for checkpoint in [Checkpoint::open(&folder).unwrap(), Checkpoint::open(index).unwrap()] {
        let headers = internal::headers(&checkpoint).unwrap();
        assert_eq!(
            headers.config,
            json!({"layers": 2, "limit": [0.0, {"__float__": "Infinity"}], "note": "NaN \" NaN"})
        );
        assert!(["a", "b"].iter().all(|name| headers.weights[*name] == (Ok(DType::U8), vec![])));
        assert!(headers.weights["scale"].0.as_ref().is_err_and(|why| why.contains("holds F6_E2M3")));
        assert_eq!(["a", "b"].map(|name| checkpoint.read(name).unwrap().bytes()[0]), [5, 6]);
        refused(checkpoint.read("scale"), Weights, &["`scale` holds F6_E2M3"]);
        refused(checkpoint.read("scales"), Weights, &["no weight `scales`; the nearest is `scale`"]);
    }
    write(&folder, "config.json", "{");
    refused(internal::headers(&Checkpoint::open(&folder).unwrap()), Weights, &["config.json` is malformed"]);
}

#[test]
fn a_folder_with_part_of_a_model_or_with_two_is_refused() {
    let value =
        |folder: &tempfile::TempDir| Checkpoint::open(folder).map(|it| it.read("a").unwrap().bytes()[0]);
    for stem in ["model", "diffusion_pytorch_model"] {
        let (folder, shard) = (tempfile::tempdir().unwrap(), format!("{stem}-00001-of-00002.safetensors"));
        let path = write(&folder, &shard, one_byte("a", 1));
        refused(value(&folder), Weights, &["one of 2 shards"]);
        assert!(Checkpoint::open(&path).is_ok());
        write(
            &folder,
            &format!("{stem}.safetensors.index.json"),
            json!({"weight_map": {"a": shard}}).to_string(),
        );
        assert_eq!(value(&folder), Ok(1));
        write(&folder, &format!("{stem}.safetensors"), one_byte("a", 9));
        refused(value(&folder), Weights, &["holds both", "remove the older"]);
        std::fs::remove_file(path).unwrap();
        assert_eq!(value(&folder), Ok(9));
    }
}

#[test]
fn more_shards_than_descriptors_load_by_either_path_and_a_replaced_one_is_noticed() {
    crate::libraries::in_own_process(&[], || {
        let (folder, names) =
            (tempfile::tempdir().unwrap(), Vec::from_iter((0..300).map(|n| format!("w{n:03}"))));
        let shard = |name: &str, value| safetensors(4096, &[(name, "U8", &[4096], &[value; 4096])]);
        names.iter().for_each(|name| drop(write(&folder, name, shard(name, 7))));
        let map = json!({"weight_map": serde_json::Map::from_iter(names.iter().map(|name| (name.clone(), json!(name))))});
        write(&folder, "model.safetensors.index.json", map.to_string());
        let limit = libc::rlimit { rlim_cur: 200, rlim_max: 200 };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let checkpoint = Checkpoint::open(&folder).unwrap();
        for (_, device) in [crate::mock::gpu(), crate::mock::gpu_with_hipfile()] {
            let params = wavetile_runtime::Params::new(&device, &checkpoint).unwrap();
            params.load(|_, _| ()).unwrap();
            assert!(
                names
                    .iter()
                    .all(|name| params.tensor(name).unwrap().download().unwrap().bytes() == [7; 4096])
            );
            let own: Result<Vec<_>, _> = (0..100).map(|_| std::fs::File::open("/dev/null")).collect();
            own.unwrap();
        }
        for name in ["w000", "w299"] {
            std::fs::rename(write(&folder, "new", shard(name, 8)), folder.path().join(name)).unwrap();
        }
        assert_eq!(checkpoint.read("w000").unwrap().bytes()[0], 7);
        refused(checkpoint.read("w299"), Weights, &["has changed since it was opened"]);
    });
}

#[test]
fn an_index_must_name_shards_that_are_there_and_in_its_folder() {
    let outer = tempfile::tempdir().unwrap();
    let (outside, folder) = (write(&outer, "out.safetensors", one_byte("a", 1)), outer.path().join("model"));
    std::fs::create_dir(&folder).unwrap();
    write(&folder, "other.safetensors", one_byte("z", 1));
    assert!(Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success());
    for (shard, kind, message) in [
        ("../out.safetensors", Weights, "outside its folder"),
        (outside.to_str().unwrap(), Weights, "outside its folder"),
        ("gone.safetensors", Io, "gone.safetensors`: No such file"),
        ("pipe", Io, "not a regular file"),
        ("other.safetensors", Weights, "puts `a` in `other.safetensors`, which does not hold it"),
    ] {
        let index =
            write(&folder, "model.safetensors.index.json", json!({"weight_map": {"a": shard}}).to_string());
        refused(Checkpoint::open(index), kind, &[message]);
    }
    refused(Checkpoint::open(folder.join("none.safetensors")), Io, &["none.safetensors`: No such file"]);
}

#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with numpy and safetensors"]
fn files_from_the_safetensors_package_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let names = [
        "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16",
        "float32", "float64",
    ];
    let script = "import sys, numpy, safetensors.numpy as s\n\
                  s.save_file({n: numpy.array([[0, 1, 1]], n) for n in sys.argv[2:]}, sys.argv[1] + '/model.safetensors')";
    let python = std::env::var("WAVETILE_PYTHON").unwrap();
    assert!(
        Command::new(python).args(["-c", script]).arg(folder.path()).args(names).status().unwrap().success()
    );
    let checkpoint = Checkpoint::open(&folder).unwrap();
    for name in names {
        let tensor = checkpoint.read(name).unwrap();
        assert_eq!(
            (tensor.dtype().name(), tensor.shape(), tensor.to_f64()),
            (name, &[1, 3][..], vec![0.0, 1.0, 1.0])
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// The safetensors crate's own reader, which maps the whole file, is the reference.
    #[test]
    fn a_mangled_file_is_judged_as_the_reference_judges_it(
        edits in prop::collection::vec((prop_oneof![0..2usize, 40..269usize], prop::sample::select(&b"01238 ,[]\"-\xFF"[..])), 1..3),
    ) {
        let (folder, mut bytes) = (tempfile::tempdir().unwrap(), awkward());
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let ours = Checkpoint::open(write(&folder, "model.safetensors", &bytes));
        let reference = safetensors::SafeTensors::deserialize(&bytes);
        prop_assert_eq!(ours.is_ok(), reference.is_ok(), "{:?}", ours);
        for (name, tensor) in reference.iter().flat_map(|tensors| tensors.iter()) {
            prop_assert_eq!(ours.as_ref().unwrap().read(name).unwrap().into_bytes(), tensor.data());
        }
    }
}
