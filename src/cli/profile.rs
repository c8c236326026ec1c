//! `wavetile profile`: what each kernel of a function, or one kernel of a code object, does on the emulator.

use std::path::{Path, PathBuf};

use wavetile_runtime::internal::{self, write_whole};

use super::source::{self, Source};
use super::{assignment, emulate, files, print, refusal, run, say};
use crate::Result;
use crate::compilation::lower;
use crate::compiler::{self};
use crate::report::Profile;

#[derive(clap::Args)]
#[command(mut_args(|arg| if arg.is_positional() { arg } else { arg.required(false) }))]
pub struct Options {
    /// A script, a captured call, a bundle or an IR JSON file, and which function; or with --kernel, an AMDGPU code object
    #[arg(value_name = "FILE[:FUNC]")]
    file: String,
    /// What to compile for [default: amd/mi300x]
    #[arg(short, long, value_name = "TAG", conflicts_with = "kernel")]
    target: Option<String>,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor's file, or a number for a scalar or a dynamic size; other floating-point inputs are random
    #[arg(short, long = "input", value_name = "NAME=FILE|VALUE", value_parser = assignment)]
    #[arg(conflicts_with = "kernel")]
    inputs: Vec<(String, String)>,
    /// Write the modelled timeline of the waves, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "For a code object")]
    call: Option<emulate::LaunchOptions>,
}

/// Calls a function once, and profiles each launch that it makes.
fn of_function(options: &Options) -> Result<Profile> {
    if options.file.ends_with(".hsaco") {
        return Err(refusal(
            "a code object needs its launch: give --kernel, --grid, --block and the arguments",
        ));
    }
    let source = Source::open(&options.file, &options.settings)?;
    let mut inputs = files::read_inputs(&source.inputs(&options.inputs))?;
    let bundled =
        source.bundle().and_then(|module| module.targets().find(|target| target.starts_with("gfx")));
    let target = compiler::target(
        options
            .target
            .as_deref()
            .or(bundled)
            .or(source.captured_amd_target())
            .unwrap_or(source::DEFAULT_TARGET),
    )?;
    Profile::of(&target, |device| {
        let module = match source.bundle() {
            Some(module) => module.clone(),
            None => {
                let compilation = lower([(target.clone(), source.unit(&target, inputs.known())?)])?;
                compilation.notes().for_each(say);
                compilation.into_module()
            }
        };
        options.trace.iter().try_for_each(|path| source.spare(path, &options.inputs))?;
        let plan = source.only(internal::plans(&module))?;
        inputs.complete(plan, true)?;
        run::execute(device, &module, plan, &inputs, source.checkpoint.as_ref()).map(drop)
    })
}

pub fn run(options: Options) -> Result<()> {
    let profile = match &options.call {
        Some(call) => {
            options.trace.iter().try_for_each(|path| call.spare(path, Path::new(&options.file)))?;
            let code = emulate::load(Path::new(&options.file))?;
            Profile(vec![call.make(|kernel, launch, arguments| code.profile(kernel, &launch, arguments))?.0])
        }
        None => of_function(&options)?,
    };
    if let Some(path) = &options.trace {
        write_whole(path, profile.to_trace()?.as_bytes())?;
    }
    if options.json {
        return print(profile.to_json());
    }
    if profile.launches().len() == 0 {
        say("note: with these sizes the function launches no kernel");
    }
    print(profile.to_string())
}
