//! Every example in the language's manual compiles.

use wavetile_lang::Definition;

use crate::{build_with, cases};

#[test]
fn examples_compile() {
    let manual = include_str!("../../../docs/language.md");
    let blocks: Vec<&str> =
        manual.split("```python\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    // They are one script, so that a later example can call an earlier one.
    let text = blocks.join("\n");
    assert!(cases(&text).len() >= blocks.len());
    for (name, _) in cases(&text) {
        let sizes = ["N", "K"].into_iter().filter(|_| name == "linear");
        let built = build_with("language.md", &text, |request| {
            request.functions.push(name.to_owned());
            request.definitions.extend(sizes.map(|size| (size.to_owned(), Definition::Int(64))));
        });
        built.unwrap_or_else(|error| panic!("{error}"));
    }
}
