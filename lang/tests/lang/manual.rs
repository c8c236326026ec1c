//! Every example in the language's manual compiles, but for those that need a vendor's namespace.

use wavetile_lang::Definition;

use crate::{build_with, cases};

/// The examples as one script, so that a later one can call an earlier one.
pub fn script() -> String {
    let manual = include_str!("../../../docs/language.md");
    let blocks: Vec<&str> =
        manual.split("```python\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let text = blocks.join("\n");
    assert!(cases(&text).len() >= blocks.len());
    text
}

#[test]
fn examples_compile() {
    let text = script();
    for (name, _) in cases(&text).into_iter().filter(|(_, function)| !function.contains("T.rocm")) {
        let sizes = ["N", "K"].into_iter().filter(|_| name == "linear");
        let built = build_with("language.md", &text, |request| {
            request.functions.push(name.to_owned());
            request.definitions.extend(sizes.map(|size| (size.to_owned(), Definition::Int(64))));
        });
        built.unwrap_or_else(|error| panic!("{error}"));
    }
}
