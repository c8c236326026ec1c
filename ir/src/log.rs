//! What a kernel's `print` and `assert` leave in device memory, and how the host reads it.
//!
//! A kernel that has either takes one more tensor, of `uint64` words, which it writes with ordinary stores and
//! atomics. So both work alike on every driver, and in the interpreter.
//!
//! ```text
//! | words printed | failures | the first failure's record | records of prints ...
//! ```
//!
//! A record is its message's number, a word that orders the workgroups, and the bits of each field.

use serde::{Deserialize, Serialize};

use crate::{DType, number};

/// The word that counts the words of all prints, with those that found no room.
pub const PRINTED: u32 = 0;
/// The word that counts failed assertions.
pub const FAILURES: u32 = 1;
/// Where the first failure's record starts.
pub const FAILURE: u32 = 2;
/// The words that come before the prints. They are zero when the kernel starts.
pub const HEADER: u32 = 64;
/// The words of a record that come before its fields.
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

/// What a launch had to say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// What it printed, in whole lines.
    pub printed: String,
    /// The first assertion that failed.
    pub failure: Option<String>,
}

impl Message {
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

/// The message and the words of the record that these words start with, if it is whole.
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
    let first =
        || record(messages, &header[FAILURE as usize..]).map_or("an assertion failed".to_owned(), text);
    let failure = (header[FAILURES as usize] > 0).then(first);
    Report { printed, failure }
}
