//! `wavetile targets`: the table of tags.

use serde_json::{Value, json};
use wavetile_target_tags::{TAGS, Tag};

use super::print;
use crate::Result;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Each column's heading, with its key in JSON.
const COLUMNS: [(&str, &str); 6] = [
    ("tag", "tag"),
    ("architecture", "architecture"),
    ("wave size", "wave_size"),
    ("compute units", "compute_units"),
    ("shared bytes", "shared_bytes"),
    ("memory GiB", "memory_gib"),
];

fn row(Tag { name, architecture, compute_units, memory_gib }: &Tag) -> [Value; 6] {
    let (wave_size, shared_bytes) = (architecture.wave_size, architecture.shared_bytes);
    [
        json!(name),
        json!(architecture.name),
        json!(wave_size),
        json!(compute_units),
        json!(shared_bytes),
        json!(memory_gib),
    ]
}

pub fn run(options: Options) -> Result<()> {
    if options.json {
        let object = |tag| Value::from_iter(COLUMNS.map(|(_, key)| key).into_iter().zip(row(tag)));
        return print(format!("{:#}\n", Value::from_iter(TAGS.iter().map(object))));
    }
    let cell = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut rows = vec![COLUMNS.map(|(heading, _)| heading.to_owned())];
    rows.extend(TAGS.iter().map(|tag| row(tag).map(cell)));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 6]| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    print(rows.iter().map(line).collect::<String>())
}
