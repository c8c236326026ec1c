//! What a kernel's `print` and `assert` leave in memory, and how the host reads it.
//!
//! Each has a tensor of `uint64` words, which the kernel writes with ordinary stores and atomics. So both work alike
//! on every driver, and in the interpreter.
//!
//! ```text
//! the log:             | words printed | failures | a failure's entry ... | entries of prints ...
//! the failure record:  | checksum      | failures | the first failure's entry
//! ```
//!
//! An entry is its message's number, a word that orders the workgroups, and the bits of each field. Only kernels of
//! format version 1 put a failure in their log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{DType, number};

/// The word that counts the words of all prints, with those that found no room.
pub const PRINTED: u32 = 0;
/// The word of a failure record that holds the sum of its entry's words, with [`SEALED`] set. The host may look while
/// the kernel runs, and the words reach it in any order, so this tells it when they all have.
pub const CHECKSUM: u32 = 0;
/// Keeps a checksum from being zero.
pub const SEALED: u64 = 1 << 63;
/// The word that counts failed assertions.
pub const FAILURES: u32 = 1;
/// Where the first failure's entry starts.
pub const FAILURE: u32 = 2;
/// The words of a failure record, and those of a log that come before the prints. They start as zeros.
pub const HEADER: u32 = 64;
/// The words of an entry that come before its fields.
pub const PREFIX: u32 = 2;
/// The most fields of a message.
pub const MAX_FIELDS: u32 = HEADER - FAILURE - PREFIX;
/// The words that one launch's prints may take.
pub const CAPACITY: u32 = 1 << 18;

/// A number in a [`Message`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The text before it.
    pub before: String,
    /// Its type.
    pub dtype: DType,
    /// How many decimals to show, if not as many as it needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
}

/// The text of one `print` or `assert`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The numbers that the kernel records.
    pub fields: Vec<Field>,
    /// The text after the last.
    pub end: String,
    /// How many of the first fields say who speaks, and so put the lines in order.
    pub keys: u32,
}

/// The messages of assertions, by their [numbers](Message::number).
pub type Assertions = BTreeMap<u64, Message>;

/// What is said of a failure whose entry cannot be read.
pub const UNKNOWN_FAILURE: &str = "an assertion failed";

/// What a launch had to say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// What it printed, in whole lines.
    pub printed: String,
    /// The first assertion that failed.
    pub failure: Option<String>,
}

impl Message {
    /// A hash, so that the kernels of all modules can share a failure record.
    pub fn number(&self) -> u64 {
        let hash = Sha256::digest(serde_json::to_vec(self).expect("a message is plain data"));
        hash[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte)) & !SEALED
    }

    fn text(&self, words: &[u64]) -> String {
        let field = |(&Field { ref before, dtype, decimals }, &bits): (&Field, &u64)| {
            let bits = bits & u64::MAX >> (64 - dtype.bits());
            let float = || match dtype.is_float() {
                true => number::decode_float(dtype, bits),
                false => number::decode_int(dtype, bits) as f64,
            };
            let text = match (dtype, decimals) {
                (_, Some(decimals)) => format!("{:.*}", decimals.into(), float()).to_lowercase(),
                (DType::Bool, _) => (if bits == 0 { "False" } else { "True" }).to_owned(),
                (DType::F64, _) => format!("{:?}", float()).to_lowercase(),
                _ if dtype.is_float() => format!("{:?}", float() as f32).to_lowercase(),
                _ => number::decode_int(dtype, bits).to_string(),
            };
            format!("{before}{text}")
        };
        self.fields.iter().zip(words).map(field).collect::<String>() + &self.end
    }
}

/// The message and the words of the entry that these words start with, if it is whole.
fn record<'a>(messages: &'a [Message], words: &'a [u64]) -> Option<(&'a Message, &'a [u64])> {
    let message = messages.get(usize::try_from(*words.first()?).ok()?)?;
    Some((message, words.get(..PREFIX as usize + message.fields.len())?))
}

/// Reads a log, whatever it holds. Lines come workgroup by workgroup, and otherwise in the order that they were
/// printed, except that neighbouring lines of one `print` are in the order of their threads or iterations.
pub fn read(messages: &[Message], words: &[u64]) -> Report {
    let Some((header, body)) = words.split_at_checked(HEADER as usize) else { return Report::default() };
    let asked = usize::try_from(header[PRINTED as usize]).unwrap_or(usize::MAX);
    let (mut rest, mut records) = (&body[..asked.min(body.len())], Vec::new());
    while let Some((message, words)) = record(messages, rest) {
        records.push((message, words));
        rest = &rest[words.len()..];
    }
    records.sort_by_key(|(_, words)| words[1]);
    for run in records.chunk_by_mut(|a, b| a.1[..PREFIX as usize] == b.1[..PREFIX as usize]) {
        run.sort_by_key(|&(message, words)| {
            words.get(..(PREFIX as usize).saturating_add(message.keys as usize))
        });
    }
    let text = |(message, words): (&Message, &[u64])| message.text(&words[PREFIX as usize..]);
    let mut printed: String = records.iter().map(|&record| text(record) + "\n").collect();
    if asked > body.len() {
        printed += &format!("... and more: the kernel's log was full after {} lines\n", records.len());
    }
    let first = || record(messages, &header[FAILURE as usize..]).map_or(UNKNOWN_FAILURE.to_owned(), text);
    let failure = (header[FAILURES as usize] > 0).then(first);
    Report { printed, failure }
}

/// The text of the entry in a failure record, if all of it is there.
pub fn failure(assertions: &Assertions, record: &[u64]) -> Option<String> {
    let entry = record.get(FAILURE as usize..)?;
    let sum = entry.iter().fold(0, |sum: u64, word| sum.wrapping_add(*word));
    let message = assertions.get(entry.first()?).filter(|_| record[CHECKSUM as usize] == sum | SEALED)?;
    Some(message.text(entry.get(PREFIX as usize..)?))
}
