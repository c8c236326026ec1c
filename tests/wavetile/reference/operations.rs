//! What is made from the table of operations: the page of script names, the same page for rustdoc, and the Python stubs.

use wavetile_ir::DType;
use wavetile_lang::{Operation, REFUSED, operations};

use super::{MARK, listed, page, resolve_links, table};
use crate::harness::assert_kept;

/// A row's parameters as a caller sees them.
fn parameters(row: &Operation) -> impl Iterator<Item = &'static str> + use<> {
    row.parameters.split_whitespace().map(|word| word.trim_start_matches('&'))
}

/// A row's text on Rust, with each item rewritten.
fn in_rust(row: &Operation, item: fn(&str) -> String) -> String {
    let mut pieces = row.rust.split('[');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        let (path, rest) = piece.split_once(']').unwrap();
        text + &item(path) + rest
    })
}

fn code(item: &str) -> String {
    if matches!(item, "kernel" | "device") { format!("`#[{item}]`") } else { format!("`{item}`") }
}

fn link(item: &str) -> String {
    let shown = code(item);
    let module = match item.split("::").next().unwrap() {
        "Source" | "Compiler" | "Compilation" | "DType" => "crate::",
        "Gpu" => "crate::backend::",
        "kernel" | "device" => return format!("[{shown}](macro@crate::{item})"),
        own if own.starts_with(char::is_lowercase) => return format!("[{shown}]"),
        _ => "crate::builder::",
    };
    format!("[{shown}]({module}{item})")
}

fn tables(item: fn(&str) -> String) -> String {
    let mut text = "A parameter with `=` may be left out, and `a/b` is one parameter with two spellings. `...` stands for TileLang's hints,
which are accepted and ignored. The functions of numbers take tiles too, and in Rust an `Array` has them as a `Value` does.
"
    .to_owned();
    for (title, owner, rows) in operations() {
        let row = |row: &Operation| {
            let (first, others) = row.names.split_once('|').unwrap_or((row.names, ""));
            let given = Vec::from_iter(parameters(row).skip(usize::from(!owner.starts_with('T'))));
            let given = given.join(", ").replace('|', "/").replace('~', "...");
            let others = listed(others.split_terminator('|'));
            let also = if others.is_empty() { others } else { format!(" Also spelt {others}.") };
            format!("`{owner}.{first}({given})` | {}{also} | {}", row.meaning, in_rust(row, item))
        };
        text += &format!("\n## {title}\n\n{}", table("name | meaning | in Rust", rows.iter().map(row)));
    }
    let refused = |(names, reason, instead): &(&str, &str, &str)| {
        format!("{} | It {reason} | {instead}", listed(names.split(' ')))
    };
    text += &format!(
        "\n## TileLang's names that are refused\n\n{}",
        table("names | why | instead", REFUSED.iter().map(refused))
    );
    let types = listed(DType::ALL.iter().map(|dtype| format!("T.{dtype}")));
    format!(
        "{text}\n## Element types\n\n{types}. In Rust each is a {}. With `x2`, `x4` and so on to `x64`, each is a vector's.\n",
        item("DType")
    )
}

#[test]
fn the_pages_of_operations_are_current() {
    let intro = "# Script names

Every name in `T` but the vendors' instructions, with what Rust has for it. [The language](../language.md) gives the rules.";
    page("names", &format!("{intro}\n{}", tables(code)));
    let intro = "Each operation of the script language, with what Rust has for it.

The vendors' instructions are in [`backend`].";
    assert_kept("src/operations.md", &format!("{intro}\n{}\n<!-- {MARK} -->\n", tables(link)));
}

#[test]
fn rust_has_every_operation() {
    for row in operations().iter().flat_map(|(_, _, rows)| rows) {
        assert!(!row.meaning.is_empty(), "`{}` has no meaning", row.names);
        assert_ne!(in_rust(row, link), row.rust, "`{}` names no Rust item", row.names);
    }
    resolve_links(&tables(link)).unwrap_or_else(|complaint| panic!("{complaint}"));
    assert!(resolve_links(&link("Array::expp")).unwrap_err().contains("unresolved link"));
}

/// A row's parameters in Python. A second spelling is a keyword of its own, so the first one may then be left out.
fn python_parameters(row: &Operation) -> String {
    let (mut all, mut keywords, mut rest, mut has_default) = (Vec::new(), Vec::new(), None, false);
    for word in parameters(row) {
        match word {
            "~" => rest = Some("**hints: Any".to_owned()),
            _ if word.starts_with("**") => rest = Some(format!("{word}: Any")),
            _ if word.starts_with('*') => all.push(format!("{word}: Any")),
            _ => {
                has_default |= word.contains(['=', '|']);
                let mut spellings = word.trim_end_matches('=').split('|');
                all.push(format!(
                    "{}: Any{}",
                    spellings.next().unwrap(),
                    if has_default { " = ..." } else { "" }
                ));
                keywords.extend(spellings.map(|name| format!("{name}: Any = ...")));
            }
        }
    }
    all.extend((!keywords.is_empty()).then(|| "*".to_owned()));
    Vec::from_iter(all.into_iter().chain(keywords).chain(rest)).join(", ")
}

fn stub(row: &Operation) -> String {
    let mut names = row.names.split('|').filter(|name| !name.starts_with('_') || row.names.starts_with('_'));
    let (name, given, meaning) = (names.next().unwrap(), python_parameters(row), row.meaning);
    let definition = match name {
        // Annotations must be types.
        "Params" | "Ref" | "Tensor" | "StridedTensor" => format!(
            "class {name}(Any):\n    \"\"\"{meaning}\"\"\"\n    def __init__(self, {given}) -> None: ...\n"
        )
        .replace(", )", ")"),
        _ => format!("def {name}({given}) -> Any:\n    \"\"\"{meaning}\"\"\"\n"),
    };
    names.fold(definition, |text, other| format!("{text}{other} = {name}\n"))
}

#[test]
fn the_python_stubs_are_current() {
    let in_python = std::fs::read_to_string("bindings/python/wavetile/language.py").unwrap();
    let is_written = |row: &Operation| {
        let name = row.names.split('|').next().unwrap();
        in_python.contains(&format!("\ndef {name}(")) || in_python.contains(&format!("\n{name} = "))
    };
    let mut text = format!(
        "# The names of `wavetile.language` that only the compiler defines, for editors and type checkers.
# {MARK}
# ruff: noqa: E501
# fmt: off

from typing import Any

from wavetile._symbolic import DType

"
    );
    for (_, owner, rows) in operations() {
        match owner {
            "T" => text.extend(rows.iter().filter(|row| !is_written(row)).map(stub)),
            "T.io" => {
                let methods: String =
                    rows.iter().map(|row| format!("@staticmethod\n{}", stub(row))).collect();
                text += "class io:\n";
                text.extend(methods.lines().map(|line| format!("    {line}\n")));
            }
            _ => {}
        }
    }
    text.extend(DType::ALL.iter().map(|dtype| format!("{dtype}: DType\n")));
    text += "GemmWarpPolicy: Any\nrocm: Any\ncuda: Any\nptx: Any\next: Any\n";
    let words = Vec::from_iter(
        [&text, &in_python].into_iter().flat_map(|text| text.split([' ', '\n', '(', ':', ','])),
    );
    for name in wavetile::internal::language_names() {
        assert!(name.starts_with('_') || words.contains(&name), "`T.{name}` has no stub");
    }
    assert_kept("bindings/python/wavetile/_names.pyi", &text);
}
