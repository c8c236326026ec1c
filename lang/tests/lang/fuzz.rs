//! The test scripts with words changed at random. Each must be refused, or give IR that the verifier accepts.
//! `WAVETILE_FUZZ_CASES` sets how many are tried, and `WAVETILE_FUZZ_SEED` which.

use crate::{build, cases, scripts};

const ODD: &[&str] = &[
    "0",
    "1",
    "-1",
    "3",
    "2147483647",
    "2147483648",
    "-9223372036854775808",
    "170141183460469231731687303715884105727",
    "0.5",
    "1e999",
    "None",
    "True",
    "()",
    "[]",
    "{}",
    "''",
    "...",
    "T.bool",
    "T.int4",
    "T.uint64",
    "T.float64",
    "T.dynamic('n')",
    "T.get_thread_binding()",
    "T.float8_e5m2",
    "T.int64(2)",
    "(1,)",
    "[2, 0]",
];
const OPERATORS: &[&str] =
    &["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "<", "==", " and ", " in ", ",", ":"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Words, and single characters between them.
fn split(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let length = if is_word(first) {
            rest.find(|letter| !is_word(letter)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        pieces.push(&rest[..length]);
        rest = &rest[length..];
    }
    pieces
}

#[test]
fn changed_scripts_never_panic() {
    let mut rng = fastrand::Rng::with_seed(setting("WAVETILE_FUZZ_SEED", 0));
    let mut all: Vec<(String, String)> =
        ["built", "computed", "refused"].into_iter().flat_map(scripts).collect();
    all.push((String::new(), crate::manual::script()));
    let functions: Vec<_> =
        all.iter().flat_map(|(_, text)| cases(text).into_iter().map(move |case| (text, case))).collect();
    let mut compiled = 0;
    for _ in 0..setting("WAVETILE_FUZZ_CASES", 1000) {
        let (text, (name, function)) = functions[rng.usize(..functions.len())];
        let code: String =
            function.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect();
        let (words, mut pieces) = (split(&code), split(&code));
        let names: Vec<usize> =
            (3..words.len()).filter(|&at| words[at].starts_with(char::is_alphanumeric)).collect();
        let signs: Vec<usize> = (0..words.len()).filter(|&at| OPERATORS[..12].contains(&words[at])).collect();
        for _ in 0..rng.usize(1..3) {
            let (at, other) = (names[rng.usize(..names.len())], names[rng.usize(..names.len())]);
            match (rng.u8(..4), rng.choice(&signs)) {
                (0, Some(&sign)) => pieces[sign] = OPERATORS[rng.usize(..OPERATORS.len())],
                (1, _) => pieces[at] = words[other],
                _ if words[at - 1] == "." => pieces[at] = words[other],
                _ => pieces[at] = ODD[rng.usize(..ODD.len())],
            }
        }
        let changed = pieces.concat();
        let outcome = std::panic::catch_unwind(|| build("test.py", &text.replace(function, &changed), name));
        compiled += usize::from(outcome.unwrap_or_else(|_| panic!("this panics:\n{changed}")).is_ok());
    }
    assert!(compiled > 0);
}
