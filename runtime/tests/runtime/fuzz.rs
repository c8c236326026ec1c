//! The readers of checkpoints, on damaged files: each gives an error or bytes that lie in the file, and no panic.
//! `PROPTEST_CASES` makes the runs longer.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use wavetile_runtime::{Checkpoint, ErrorKind, internal};

use crate::checkpoints::awkward;
use crate::plans::{safetensors, write};

/// Pieces that mean something to the readers.
const WORDS: &[&str] = &[
    "",
    "\"",
    "\\",
    "\\u0000",
    "\\ud800",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "0",
    "-1",
    "1e400",
    "null",
    "NaN",
    "-Infinity",
    "..",
    "/",
    "../",
    "\u{feff}",
    "18446744073709551615",
    "9223372036854775808",
    "F4",
    "BOOL",
    "__metadata__",
    "[[[[[[[[[[[[[[[[",
];

fn edits() -> impl Strategy<Value = Vec<(Index, usize, &'static str)>> {
    prop::collection::vec((any::<Index>(), 0..4usize, select(WORDS)), 0..4)
}

fn mangle(text: &[u8], edits: &[(Index, usize, &str)]) -> Vec<u8> {
    edits.iter().fold(text.to_vec(), |mut text, (at, length, word)| {
        let at = at.index(text.len() + 1);
        text.splice(at..text.len().min(at + length), word.bytes());
        text
    })
}

/// Uses everything that an open checkpoint offers.
fn exercise(opened: wavetile_runtime::Result<Checkpoint>, axis: usize, range: std::ops::Range<u64>) {
    let checkpoint = match opened {
        Ok(checkpoint) => checkpoint,
        Err(error) => {
            return assert!(matches!(error.kind(), ErrorKind::Weights | ErrorKind::Io), "{error:?}");
        }
    };
    _ = internal::headers(&checkpoint);
    for name in checkpoint.names() {
        let part = checkpoint.slice(|own, _| (own == name).then(|| (axis, range.clone())));
        for checkpoint in part.iter().chain([&checkpoint]) {
            // A type or a shape may be beyond us, but a header that was accepted never points outside its file.
            assert!(checkpoint.read(name).err().is_none_or(|error| error.kind() != ErrorKind::Io));
        }
    }
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..5u64, 1 => (0..64).prop_map(|bits| 1u64 << bits), 1 => Just(u64::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_header_with_mangled_text(edits in edits(), axis in 0..3usize, range in (0..3u64, 0..5u64)) {
        let (folder, whole) = (tempfile::tempdir().unwrap(), awkward());
        let header = mangle(whole[8..258].trim_ascii_end(), &edits);
        let file = [&header.len().to_le_bytes(), &header[..], &whole[258..]].concat();
        exercise(Checkpoint::open(write(&folder, "model.safetensors", file)), axis, range.0..range.1);
    }

    #[test]
    fn a_header_with_wild_shapes(
        tensors in prop::collection::vec((select(&[("F4", 4), ("U8", 8), ("F6_E2M3", 6), ("F64", 64)][..]), prop::collection::vec(number(), 0..5)), 1..3),
        axis in 0..4usize,
        range in (number(), number()),
    ) {
        let (folder, mut end) = (tempfile::tempdir().unwrap(), 0u64);
        let entry = |(n, ((dtype, bits), shape)): (usize, &((&str, u64), Vec<u64>))| {
            let start = end;
            end = end.wrapping_add(shape.iter().fold(*bits, |bits, extent| bits.wrapping_mul(*extent)) / 8);
            (format!("w{n}"), json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}))
        };
        let header = Value::Object(tensors.iter().enumerate().map(entry).collect()).to_string();
        let file = [&header.len().to_le_bytes(), header.as_bytes(), &vec![1; end.min(1 << 16) as usize]].concat();
        exercise(Checkpoint::open(write(&folder, "model.safetensors", file)), axis, range.0..range.1);
    }

    #[test]
    fn a_mangled_index_and_configuration(index_edits in edits(), config_edits in edits()) {
        let outer = tempfile::tempdir().unwrap();
        let folder = outer.path().join("model");
        std::fs::create_dir(&folder).unwrap();
        write(&outer, "s", safetensors(128, &[("a", "U8", &[], &[66])]));
        write(&folder, "s", awkward());
        write(&folder, "model.safetensors.index.json", mangle(br#"{"weight_map":{"a":"s","b":"s"}}"#, &index_edits));
        write(&folder, "config.json", mangle(br#"{"n":[1,NaN],"s":"\"NaN\\"}"#, &config_edits));
        let opened = Checkpoint::open(&folder);
        let a = opened.as_ref().ok().and_then(|checkpoint| checkpoint.read("a").ok());
        prop_assert!(a.is_none_or(|a| a.bytes() == [1, 2, 3]), "the shard outside the folder was read");
        exercise(opened, 0, 0..1);
    }
}
