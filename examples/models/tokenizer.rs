//! The two kinds of `tokenizer.json` that the examples' models have: BERT's lower-case word pieces, and GPT-2's
//! byte pairs. A product would use the `tokenizers` crate, which takes minutes to build.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;
use unicode_general_category::get_general_category;
use unicode_normalization::UnicodeNormalization;

use crate::Outcome;

/// The file, if its model is of this type, and the ids of its tokens.
fn open(folder: &Path, kind: &str) -> Outcome<(Value, HashMap<String, i32>)> {
    let path = folder.join("tokenizer.json");
    let bytes = std::fs::read(&path).map_err(|cause| format!("cannot read `{}`: {cause}", path.display()))?;
    let mut file: Value = serde_json::from_slice(&bytes)?;
    if file["model"]["type"] != kind {
        return Err(format!("`{}` is not a {kind} tokenizer", path.display()).into());
    }
    let ids = serde_json::from_value(file["model"]["vocab"].take())?;
    Ok((file, ids))
}

/// A character's Unicode category, such as `Lu`.
fn category(c: char) -> &'static str {
    get_general_category(c).abbreviation()
}

pub struct WordPieces(HashMap<String, i32>);

impl WordPieces {
    pub fn open(folder: &Path) -> Outcome<Self> {
        let (file, ids) = open(folder, "WordPiece")?;
        if file["normalizer"]["lowercase"] != true
            || ["[CLS]", "[SEP]", "[UNK]"].iter().any(|t| !ids.contains_key(*t))
        {
            return Err("the tokenizer is not that of an uncased BERT".into());
        }
        Ok(Self(ids))
    }

    pub fn encode(&self, text: &str) -> Vec<i32> {
        let is_kept = |&c: &char| c.is_whitespace() || !(category(c).starts_with('C') || category(c) == "Mn");
        let mut spaced = String::new();
        for c in text.nfd().filter(is_kept).flat_map(char::to_lowercase) {
            let is_chinese =
                matches!(c as u32, 0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x2fa1f);
            match is_chinese || c.is_ascii_punctuation() || category(c).starts_with('P') {
                true => spaced.extend([' ', c, ' ']),
                false => spaced.push(c),
            }
        }
        let pieces =
            spaced.split_whitespace().flat_map(|word| self.pieces(word).unwrap_or(vec![self.0["[UNK]"]]));
        [self.0["[CLS]"]].into_iter().chain(pieces).chain([self.0["[SEP]"]]).collect()
    }

    /// Takes the longest known piece each time.
    fn pieces(&self, mut word: &str) -> Option<Vec<i32>> {
        let mut ids = (word.chars().count() <= 100).then(Vec::new)?;
        while !word.is_empty() {
            let mark = if ids.is_empty() { "" } else { "##" };
            let piece = |end: usize| Some((end, *self.0.get(&format!("{mark}{}", word.get(..end)?))?));
            let (end, id) = (1..=word.len()).rev().find_map(piece)?;
            ids.push(id);
            word = &word[end..];
        }
        Some(ids)
    }
}

pub struct BytePairs {
    ids: HashMap<String, i32>,
    /// Each pair that merges, with a space between, and its turn.
    ranks: HashMap<String, usize>,
    /// The printable character that stands for each byte.
    alphabet: Vec<char>,
}

impl BytePairs {
    pub fn open(folder: &Path) -> Outcome<Self> {
        let (mut file, ids) = open(folder, "BPE")?;
        let steps = &file["pre_tokenizer"]["pretokenizers"];
        if steps[0]["individual_digits"] != true || steps[1]["use_regex"] != true {
            return Err("the tokenizer does not split words as SmolLM2's does".into());
        }
        let merges: Vec<String> = serde_json::from_value(file["model"]["merges"].take())?;
        let mut spare = '\u{100}'..;
        let letter = |byte: u8| matches!(byte, 33..=126 | 161..=172 | 174..).then_some(byte.into());
        let alphabet = (0..=255).filter_map(|byte| letter(byte).or_else(|| spare.next())).collect();
        Ok(Self { ids, ranks: merges.into_iter().zip(0..).collect(), alphabet })
    }

    pub fn special(&self, token: &str) -> Outcome<i32> {
        Ok(*self.ids.get(token).ok_or_else(|| format!("the tokenizer has no `{token}`"))?)
    }

    /// Text that looks like a special token stays text.
    pub fn encode(&self, text: &str) -> Vec<i32> {
        let (chars, mut ids): (Vec<char>, _) = (text.chars().collect(), Vec::new());
        for mut rest in chars.chunk_by(|a, b| !a.is_numeric() && !b.is_numeric()) {
            while let Some(word) = rest.split_off(..word_length(rest)).filter(|word| !word.is_empty()) {
                let word = String::from_iter(word);
                let mut parts: Vec<_> =
                    word.bytes().map(|byte| self.alphabet[usize::from(byte)].to_string()).collect();
                let rank = |pair: &[String]| self.ranks.get(&pair.join(" "));
                while let Some((_, at)) =
                    parts.windows(2).zip(0..).filter_map(|(pair, at)| Some((rank(pair)?, at))).min()
                {
                    let second = parts.remove(at + 1);
                    parts[at] += &second;
                }
                ids.extend(parts.iter().filter_map(|part| self.ids.get(part)));
            }
        }
        ids
    }

    /// A token's bytes, which may be part of a character.
    pub fn decode(&self, id: i32) -> Vec<u8> {
        let letters = self.ids.iter().filter(|(_, known)| **known == id).flat_map(|(token, _)| token.chars());
        letters.filter_map(|c| Some(self.alphabet.iter().position(|&letter| letter == c)? as u8)).collect()
    }
}

/// A word is an English contraction, a run of white space, or a run of letters or of marks with a space before it.
fn word_length(text: &[char]) -> usize {
    let starts = |ending: &&str| text.iter().copied().take(ending.len()).eq(ending.chars());
    if let Some(ending) = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"].into_iter().find(starts) {
        return ending.len();
    }
    let kind = |c: &char| (c.is_whitespace(), category(*c).starts_with('L'));
    let run = |text: &[char]| text.chunk_by(|a, b| kind(a) == kind(b)).next().map_or(0, <[char]>::len);
    match text {
        [' ', next, ..] if !next.is_whitespace() => 1 + run(&text[1..]),
        // The last of several spaces goes with the next word.
        [first, ..] if first.is_whitespace() && (2..text.len()).contains(&run(text)) => run(text) - 1,
        _ => run(text),
    }
}
