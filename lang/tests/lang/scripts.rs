//! The three folders of scripts.

use std::collections::BTreeMap;

use wavetile_ir::interpret::Interpreter;

use crate::{build, cases, scripts};

fn snapshot_each(kind: &str, show: impl Fn(&str, &str, &str) -> String) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(crate::folder().join(kind));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (path, text) in scripts(kind) {
        let shown: Vec<String> = cases(&text).into_iter().map(|(name, _)| show(&path, &text, name)).collect();
        assert!(!shown.is_empty(), "{path} has no case");
        settings.bind(|| insta::assert_snapshot!(path.trim_end_matches(".py"), shown.join("\n")));
    }
}

#[test]
fn built() {
    snapshot_each("built", |path, text, name| {
        build(path, text, name).unwrap_or_else(|error| panic!("{error}")).to_string()
    });
}

#[test]
fn refused() {
    snapshot_each("refused", |path, text, name| match build(path, text, name) {
        Ok(_) => panic!("`{name}` of {path} compiles"),
        Err(error) => format!("# {name}\n{error}"),
    });
}

#[test]
fn computed() {
    for (path, text) in scripts("computed") {
        for (name, function) in cases(&text) {
            let unit = build(&path, &text, name).unwrap_or_else(|error| panic!("{error}"));
            let outputs = Interpreter::new(&unit).run(&unit.plans[0], &BTreeMap::new());
            let outputs = outputs.unwrap_or_else(|fault| panic!("{}", fault.render(&unit.sources)));
            assert!(!outputs.is_empty());
            for (&index, output) in unit.plans[0].results.iter().zip(outputs) {
                let label = format!("# {}:", unit.plans[0].tensors[index as usize].name);
                let lines = function.lines().filter_map(|line| line.trim().strip_prefix(&label));
                let expected: Vec<f64> =
                    lines.flat_map(str::split_whitespace).map(|word| word.parse().unwrap()).collect();
                let found: Vec<f64> = output.array.values().collect();
                let near = |(&a, &b): (&f64, &f64)| {
                    a == b
                        || (a.is_nan() && b.is_nan())
                        || (b.fract() != 0.0 && (a - b).abs() <= 1e-5 * b.abs())
                };
                let agrees = found.len() == expected.len() && found.iter().zip(&expected).all(near);
                assert!(
                    agrees && !output.defined.contains(&false),
                    "`{name}` of {path} gives {label} {found:?}"
                );
            }
        }
    }
}
