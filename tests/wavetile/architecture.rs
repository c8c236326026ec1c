//! Holds the crates to the dependency table of `docs/architecture.md`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::output;

/// The folder names in a cell, without their marks.
fn folders(cell: &str) -> impl Iterator<Item = &str> {
    cell.split([',', ' ', '`']).map(|word| word.trim_end_matches('/')).filter(|word| !word.is_empty())
}

#[test]
fn each_crate_uses_only_what_the_table_allows() {
    let page = std::fs::read_to_string("docs/architecture.md").unwrap();
    let table = page.lines().skip_while(|line| !(line.starts_with('|') && line.contains("may use")));
    let rows: Vec<Vec<&str>> = table
        .take_while(|line| line.starts_with('|'))
        .map(|line| line.trim_matches('|').split('|').collect())
        .collect();
    let metadata =
        output(Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"])).unwrap();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let folder = |path: &Path| match path
        .strip_prefix(metadata["workspace_root"].as_str().unwrap())
        .unwrap()
        .to_str()
        .unwrap()
    {
        "" => "src".to_owned(),
        inside => inside.to_owned(),
    };
    for package in metadata["packages"].as_array().unwrap() {
        let own = folder(Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap());
        let row = rows
            .iter()
            .find(|row| folders(row[0]).any(|name| name == own))
            .unwrap_or_else(|| panic!("the table has no `{own}`"));
        let allowed: BTreeSet<&str> = folders(row[row.len() - 1]).collect();
        let dependencies = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["kind"] != "dev");
        for used in dependencies
            .filter_map(|dependency| dependency["path"].as_str())
            .map(|path| folder(Path::new(path)))
        {
            assert!(
                allowed.contains(&*used) || allowed.contains("all"),
                "`{own}` uses `{used}`, and may use only {allowed:?}"
            );
        }
    }
}
