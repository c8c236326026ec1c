//! The list from which `wavetile::kernels` makes its functions, read from the library's scripts.

use wavetile::internal::{library_functions, library_script};

use super::MARK;
use crate::harness::assert_kept;

/// A function's text, from its first parameter to its end.
fn definition(function: &str) -> String {
    let index = library_script("wavetile/kernels/__init__.py").unwrap().text;
    let mut imports = index.lines().filter_map(|line| line.strip_prefix("from ")?.split_once(" import "));
    let (module, _) = imports.find(|(_, names)| names.split(", ").any(|name| name == function)).unwrap();
    let script = library_script(&format!("{}.py", module.replace('.', "/"))).unwrap().text;
    let (_, rest) = script.split_once(&format!("\ndef {function}(")).unwrap();
    rest.split("\n\n\n").next().unwrap().to_owned()
}

/// A parameter's name in Rust, where the script's is a keyword or in capitals.
fn in_rust(name: &str) -> &str {
    match name {
        "do" => "d_o",
        "H" => "height",
        "W" => "width",
        "R" => "filter_height",
        "S" => "filter_width",
        "E" => "expert_count",
        same => same,
    }
}

fn type_of(option: &str, default: &str) -> &'static str {
    match (option, default) {
        ("activation", _) => "Activation",
        ("stride" | "padding" | "dilation", _) => "impl PerAxis",
        ("scale" | "epsilon", _) => "f64",
        ("widen", _) | (_, "True" | "False") => "bool",
        _ if option.ends_with("dtype") => "DType",
        _ if matches!(default, "" | "None") || default.parse::<usize>().is_ok() => "usize",
        _ => panic!("`{option}={default}` needs a type here"),
    }
}

/// How many tensors a function returns, or `n` if that depends on its arguments.
fn count_of(body: &str) -> String {
    match body.lines().find_map(|line| line.strip_prefix("    return ")) {
        None => "0".to_owned(),
        Some(result) if result.contains(" if ") || result.starts_with("norm_of(") => "n".to_owned(),
        Some(result) if result.contains('(') => "1".to_owned(),
        Some(results) => results.split(',').count().to_string(),
    }
}

fn declaration(function: &str) -> String {
    let definition = definition(function);
    let (parameters, body) = definition.split_once("):").unwrap();
    let docstring = body.split("\"\"\"").nth(1).unwrap();
    let mut doc = Vec::from_iter(
        docstring.trim_end().lines().map(|line| line.trim().to_owned()).chain([String::new()]),
    );
    let annotation = |name: &str| {
        let text = body.lines().find_map(|line| line.trim().strip_prefix(&format!("{name}: T.Tensor(")))?;
        let (shape, dtype) = text.strip_suffix(')')?.rsplit_once(", ")?;
        Some(format!("`{shape}` of `{dtype}`").replace("T.", "").replace('"', "'"))
    };
    let [mut tensors, mut needed, mut optional, mut options] = [const { Vec::new() }; 4];
    for parameter in parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty()) {
        let (name, default) = parameter.split_once('=').unwrap_or((parameter, ""));
        let own = in_rust(name);
        match (annotation(name), default) {
            // Only a script can give a function.
            _ if name == "epilogue" => {}
            (Some(annotation), "") => {
                doc.push(format!("- `{own}`: {annotation}"));
                tensors.push(format!("{own} = {name:?}"));
            }
            (None, "") => {
                doc.extend((own != name).then(|| format!("- `{own}`: `{name}`")));
                needed.push(format!("{own} = {name:?}: {}", type_of(name, default)));
            }
            (Some(annotation), _) => optional.push(format!("        tensor {name}: {annotation:?},\n")),
            (None, _) => {
                let shown = match default {
                    _ if name.ends_with("dtype") && name != "out_dtype" => "read from the tensors".to_owned(),
                    "None" if matches!(name, "activation" | "window") => "none".to_owned(),
                    "None" => "the function's choice".to_owned(),
                    _ => format!("`{}`", default.trim_start_matches("T.").trim_matches('"').to_lowercase()),
                };
                options.push(format!("        option {name}: {} = {shown:?},\n", type_of(name, default)));
            }
        }
    }
    let doc: String = doc.iter().map(|line| format!("    /// {line}").trim_end().to_owned() + "\n").collect();
    let call: String = function.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let (tensors, needed, setters) =
        (tensors.join(", "), needed.join(", "), [optional, options].concat().concat());
    format!("{doc}    {function}({tensors}; {needed}) -> {}, {call} {{\n{setters}    }}\n", count_of(body))
}

#[test]
fn the_list_of_functions_is_current() {
    let functions: String = library_functions().map(declaration).collect();
    assert_kept("src/kernels/functions.rs", &format!("// {MARK}\nfunctions! {{\n{functions}}}\n"));
}
