//! `wavetile compile`: a script to a bundle, or to what one of the stages makes of it.

use std::path::{Path, PathBuf};

use clap::error::ErrorKind as Usage;
use serde_json::json;
use wavetile_runtime::internal::write_whole;
use wavetile_target_tags::Vendor;

use super::source::{self, Source};
use super::{assignment, files, print, refusal, say};
use crate::Result;
use crate::compilation::{Listing, lower, lower_with_listing};
use crate::compiler::{self};

#[derive(clap::Args)]
pub struct Options {
    /// A script or IR JSON file, and which of its functions [default: its only program, or else its only kernel]
    #[arg(value_name = "FILE[:FUNC,...]")]
    file: Option<String>,
    /// A tag such as amd/mi300x, or an architecture such as gfx942:xnack- or sm_90a
    #[arg(short, long = "target", value_name = "TAG", num_args = 1.., value_delimiter = ',')]
    targets: Vec<String>,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor like one that will be passed, from which sizes are read
    #[arg(short, long = "input", value_name = "NAME=FILE", value_parser = assignment)]
    inputs: Vec<(String, String)>,
    /// Where to write [default: standard output for text, otherwise FILE with a new extension]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What to write [default: as OUT's extension says, otherwise bundle]
    #[arg(long)]
    emit: Option<Emit>,
    /// Print a report as JSON, with the text in it if there is no OUT
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// Signatures, host plans and the code for each target
    Bundle,
    /// An AMDGPU code object
    Hsaco,
    /// NVIDIA's PTX
    Ptx,
    /// Assembly text
    Asm,
    /// Optimised LLVM IR
    Llvm,
    /// Tile IR, to read
    Ir,
    /// Tile IR, which `compile` and `run` take in place of a script
    IrJson,
}

const EXTENSIONS: [(Emit, &str); 7] = [
    (Emit::Bundle, "wtb"),
    (Emit::Hsaco, "hsaco"),
    (Emit::Ptx, "ptx"),
    (Emit::Asm, "s"),
    (Emit::Llvm, "ll"),
    (Emit::Ir, "ir"),
    (Emit::IrJson, "json"),
];

fn implied(path: &Path) -> Emit {
    let known = EXTENSIONS.iter().find(|(_, known)| path.extension() == Some(known.as_ref()));
    known.map_or(Emit::Bundle, |(emit, _)| *emit)
}

pub fn implies_other_than_bundle(path: &Path) -> bool {
    implied(path) != Emit::Bundle
}

impl Options {
    fn emit(&self) -> Emit {
        self.emit.or(self.output.as_deref().map(implied)).unwrap_or(Emit::Bundle)
    }

    /// Settles what the parser cannot, or says how the usage is wrong.
    pub fn complete(&mut self) -> Result<(), clap::Error> {
        if self.file.is_none() && self.targets.len() > 1 {
            // In `-t TAG FILE:A,B`, the list of tags has taken the file and its functions.
            let file =
                self.targets.iter().rposition(|word| word.contains('.')).unwrap_or(self.targets.len() - 1);
            self.file = Some(self.targets.split_off(file).join(","));
        }
        if self.targets.is_empty() && matches!(self.emit(), Emit::Ir | Emit::IrJson) {
            self.targets.push(source::DEFAULT_TARGET.to_owned());
        }
        let fault = match (&self.file, self.targets.len()) {
            (None, _) => "FILE is required",
            (_, 0) => "a target is required, as in `-t amd/mi300x`; `wavetile targets` lists them",
            (_, 2..) if self.emit() != Emit::Bundle => "only a bundle holds more than one target",
            _ => return Ok(()),
        };
        Err(clap::Error::raw(
            Usage::ValueValidation,
            format!("{fault}\n\nFor more information, try '--help'.\n"),
        ))
    }
}

pub fn run(options: Options) -> Result<()> {
    let emit = options.emit();
    let targets = options.targets.iter().map(|name| compiler::target(name)).collect::<Result<Vec<_>>>()?;
    match (emit, targets[0].architecture.vendor) {
        (Emit::Hsaco, Vendor::Nvidia) => {
            return Err(refusal(format!("{} takes PTX: use `--emit ptx`", targets[0])));
        }
        (Emit::Ptx, Vendor::Amd) => {
            return Err(refusal(format!("{} takes a code object: use `--emit hsaco`", targets[0])));
        }
        _ => {}
    }
    let source = Source::open(options.file.as_deref().expect("the options are complete"), &options.settings)?;
    let source = if emit == Emit::Bundle { source.untuned() } else { source };
    let inputs = files::read_inputs(&source.inputs(&options.inputs))?;
    let mut units = targets
        .iter()
        .map(|target| Ok((target.clone(), source.unit(target, inputs.known())?)))
        .collect::<Result<Vec<_>>>()?;
    let mut report =
        json!({ "functions": units[0].1.plans.iter().map(|plan| &plan.name).collect::<Vec<_>>() });
    let bytes = match emit {
        Emit::Ir => units[0].1.to_string().into_bytes(),
        Emit::IrJson => wavetile_ir::json::write(&units[0].1).into_bytes(),
        _ => {
            let listed = |unit, listing| lower_with_listing(unit, listing).map(|(it, text)| (it, Some(text)));
            let (compilation, text) = match emit {
                Emit::Llvm => listed(units.remove(0), Listing::Llvm)?,
                Emit::Asm => listed(units.remove(0), Listing::Assembly)?,
                _ => (lower(units)?, None),
            };
            let module = compilation.module();
            compilation.notes().for_each(say);
            report["targets"] = module.targets().collect();
            report["signatures"] = module.signatures().iter().map(ToString::to_string).collect();
            report["matrix_instructions"] = compilation.matrix_instructions().collect();
            report["notes"] = compilation.notes().collect();
            match text {
                Some(text) => text.into_bytes(),
                None if emit == Emit::Bundle => module.to_bytes()?,
                None => module.code(&targets[0].id())?.to_vec(),
            }
        }
    };
    let default = || {
        let (_, extension) = EXTENSIONS.iter().find(|(known, _)| *known == emit)?;
        let name = PathBuf::from(source.path.file_name()?).with_extension(extension);
        matches!(emit, Emit::Bundle | Emit::Hsaco).then_some(name)
    };
    match options.output.clone().or_else(default).filter(|path| path != "-") {
        None if !options.json => return print(bytes),
        None => {
            report["text"] =
                String::from_utf8(bytes).map_err(|_| refusal("JSON cannot hold a binary file"))?.into()
        }
        Some(path) => {
            source.spare(&path, &options.inputs)?;
            write_whole(&path, &bytes)?;
            report["path"] = path.to_string_lossy().into();
            report["bytes"] = bytes.len().into();
            say(format_args!("wrote {} ({} bytes)", path.display(), bytes.len()));
        }
    }
    if options.json { print(format!("{report:#}\n")) } else { Ok(()) }
}
