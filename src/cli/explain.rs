//! `wavetile explain`: what the compiler decided, beside the lines that it decided it for.

use std::path::PathBuf;

use wavetile_runtime::internal::write_whole;

use super::source::{self, Source};
use super::{assignment, print, say};
use crate::report::Explanation;
use crate::{Result, compiler};

#[derive(clap::Args)]
pub struct Options {
    /// A script or IR JSON file, and which of its functions [default: its only program, or else its only kernel]
    #[arg(value_name = "FILE[:FUNC,...]")]
    file: String,
    /// What to compile for
    #[arg(short, long, value_name = "TAG", default_value = source::DEFAULT_TARGET)]
    target: String,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor like one that will be passed, from which sizes are read
    #[arg(short, long = "input", value_name = "NAME=FILE", value_parser = assignment)]
    inputs: Vec<(String, String)>,
    /// Give JSON
    #[arg(long)]
    json: bool,
    /// Give a page, with pictures of each layout and of shared memory over time
    #[arg(long, value_name = "OUT", num_args = 0..=1, conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let (target, source) =
        (compiler::target(&options.target)?, Source::open(&options.file, &options.settings)?);
    let unit = source.unit(&target, super::files::read_inputs(&source.inputs(&options.inputs))?.known())?;
    let explanation = Explanation::of(&target, &unit)?;
    let text = if options.html.is_some() {
        explanation.page(&options.file)
    } else if options.json {
        explanation.to_json()
    } else {
        explanation.to_string()
    };
    let Some(path) = options.html.flatten().or(options.output).filter(|path| path != "-") else {
        return print(text);
    };
    source.spare(&path, &options.inputs)?;
    write_whole(&path, text.as_bytes())?;
    say(format_args!("wrote {} ({} bytes)", path.display(), text.len()));
    Ok(())
}
