//! The `FILE[:FUNC,...]` of a command, with the settings that turn it into tile IR.

use std::path::{Path, PathBuf};

use wavetile_ir::host::Plan;
use wavetile_ir::{Unit, json};
use wavetile_lang::{KnownTensor, Request};
use wavetile_runtime::internal::{self, suggestion};
use wavetile_target_tags::Target;

use super::capture::Capture;
use super::{assignment, files, refusal};
use crate::compiler::verified;
use crate::jit::define;
use crate::{Checkpoint, Compiler, Module, Result, Script, library};

/// The target where neither the user nor a GPU names one.
pub const DEFAULT_TARGET: &str = "amd/mi300x";

#[derive(clap::Args)]
pub struct Settings {
    /// Set a compile-time argument or a T.const size, to a Python literal or a bare word
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = assignment)]
    defines: Vec<(String, String)>,
    /// Also look in this folder for the scripts and packages that the script imports
    #[arg(short = 'I', long, value_name = "DIR")]
    search: Vec<PathBuf>,
    /// A checkpoint: a .safetensors file, the index of a sharded one, or a model's folder
    #[arg(long, value_name = "PATH")]
    params: Option<PathBuf>,
}

enum Contents {
    Script(Script, Compiler),
    Ir(Unit),
    Bundle(Module),
}

pub struct Source {
    pub path: PathBuf,
    pub checkpoint: Option<Checkpoint>,
    functions: Vec<String>,
    contents: Contents,
    capture: Option<Capture>,
}

/// The kernel library, if it offers these functions and there are any.
fn library_with(functions: &[String]) -> Result<Script> {
    let problem = match functions.iter().find(|name| library::functions().all(|known| known != *name)) {
        Some(name) => format!("the library has no `{name}`{}", suggestion(name, library::functions())),
        None if functions.is_empty() => format!("name a function, as in `{}:gemm`", library::NAME),
        None => return Ok(Script::library()),
    };
    Err(refusal(format!("{problem}\nIt has {}", library::functions().collect::<Vec<_>>().join(", "))))
}

impl Source {
    pub fn open(argument: &str, settings: &Settings) -> Result<Source> {
        let split = argument
            .rsplit_once(':')
            .filter(|(_, names)| !names.contains('/') && !Path::new(argument).exists());
        let (path, names) = split.unwrap_or((argument, ""));
        let mut functions: Vec<_> =
            names.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let path = PathBuf::from(path);
        let capture = path.is_dir().then(|| Capture::open(&path)).transpose()?;
        let call = capture.as_ref().map(|capture| &capture.call);
        let captured = || call?.weights.as_ref().map(|weights| weights.open());
        let checkpoint = settings.params.as_ref().map(Checkpoint::open).or_else(captured).transpose()?;
        let with_settings = |compiler| {
            let defines = settings.defines.iter().map(|(name, text)| (name, text));
            define(checkpoint.iter().fold(compiler, Compiler::params), defines)
        };
        let contents = match path.extension().and_then(|extension| extension.to_str()) {
            _ if let Some(call) = call => {
                functions = vec![call.function.clone()];
                Contents::Script(call.script()?, with_settings(call.compiler()))
            }
            Some("json") => {
                let unit = json::read(&String::from_utf8_lossy(&files::read(&path)?));
                Contents::Ir(unit.map_err(|fault| files::failure("read", &path, fault.message))?)
            }
            _ if files::is_zip(&path) || path.extension().is_some_and(|extension| extension == "wtb") => {
                Contents::Bundle(Module::load(&path)?)
            }
            _ => {
                let script = if path == Path::new(library::NAME) {
                    library_with(&functions)
                } else {
                    Script::load(&path)
                };
                let script = settings.search.iter().fold(script?, |script, folder| script.search(folder));
                Contents::Script(script, with_settings(Compiler::new()))
            }
        };
        if let (Contents::Ir(_) | Contents::Bundle(_), Some((name, _))) =
            (&contents, settings.defines.first())
        {
            return Err(refusal(format!(
                "`{}` is not a script, so `-D {name}` can change nothing",
                path.display()
            )));
        }
        Ok(Source { path, checkpoint, functions, contents, capture })
    }

    /// Refuses an output that would take the place of the source, of a script that it has imported so far, of its
    /// weights, or of a tensor that is captured or `given`.
    pub fn spare(&self, output: &Path, given: &[(String, String)]) -> Result<()> {
        let mut inputs = vec![self.path.clone()];
        if let Contents::Script(script, _) = &self.contents {
            inputs.extend(script.text().imported());
        }
        inputs.extend(self.capture.iter().map(|capture| capture.manifest.clone()));
        let tensors = self.capture.iter().flat_map(|capture| capture.inputs.values());
        let tensors = tensors.chain(given.iter().map(|(_, text)| text));
        inputs.extend(tensors.filter(|text| crate::inputs::number(text).is_none()).map(PathBuf::from));
        files::spare(output, inputs)?;
        self.checkpoint.iter().try_for_each(|checkpoint| internal::spare(checkpoint, output))
    }

    /// The same without what tuning chose for a captured call, which was checked only at that call's sizes.
    pub fn untuned(mut self) -> Source {
        self.capture.iter_mut().for_each(|capture| capture.call.tuned.clear());
        self
    }

    /// The inputs that `-i` gives, with the rest of a capture's.
    pub fn inputs(&self, given: &[(String, String)]) -> Vec<(String, String)> {
        let captured = self.capture.iter().flat_map(|capture| capture.inputs.clone());
        captured
            .filter(|(name, _)| given.iter().all(|(other, _)| other != name))
            .chain(given.iter().cloned())
            .collect()
    }

    /// What a captured call was compiled for.
    pub fn captured_target(&self) -> Option<&str> {
        self.capture.as_ref().map(|capture| capture.call.target.as_str())
    }

    /// The same, if the emulator runs it.
    pub fn captured_amd_target(&self) -> Option<&str> {
        self.captured_target().filter(|target| target.starts_with("gfx") || target.starts_with("amd/"))
    }

    /// The script, a compiler with the settings, and the name of the function, which is empty if none was named.
    pub fn one_function(&self) -> Result<(&Script, &Compiler, &str)> {
        match (&self.contents, &self.functions[..]) {
            (Contents::Script(script, compiler), [] | [_]) => {
                Ok((script, compiler, self.functions.first().map_or("", String::as_str)))
            }
            _ => Err(refusal(format!(
                "this needs one function of a script, as in `{}:FUNC`",
                self.path.display()
            ))),
        }
    }

    pub fn bundle(&self) -> Option<&Module> {
        if let Contents::Bundle(module) = &self.contents { Some(module) } else { None }
    }

    /// The plans that were named, or all of them.
    fn chosen<'p>(&self, plans: &'p [Plan]) -> Result<Vec<&'p Plan>> {
        let find = |name: &String| {
            let nearest = || suggestion(name, plans.iter().map(|plan| &*plan.name));
            let unknown =
                || refusal(format!("`{}` has no function `{name}`{}", self.path.display(), nearest()));
            plans.iter().find(|plan| plan.name == *name).ok_or_else(unknown)
        };
        if self.functions.is_empty() {
            Ok(plans.iter().collect())
        } else {
            self.functions.iter().map(find).collect()
        }
    }

    /// The one plan to run.
    pub fn only<'p>(&self, plans: &'p [Plan]) -> Result<&'p Plan> {
        match self.chosen(plans)?[..] {
            [only] => Ok(only),
            ref several => {
                let names = several.iter().map(|plan| &*plan.name).collect::<Vec<_>>().join(", ");
                Err(refusal(format!(
                    "choose one function with `{}:FUNC`, from [{names}]",
                    self.path.display()
                )))
            }
        }
    }

    /// The tile IR of the functions that were named, with the sizes that these tensors settle.
    pub fn unit(&self, target: &Target, tensors: Vec<KnownTensor>) -> Result<Unit> {
        self.translate(target, tensors, wavetile_lang::compile)
    }

    /// The same, but a script's kernels store each float that they name, so that the interpreter meets it on its line.
    pub fn traced_unit(&self, target: &Target, tensors: Vec<KnownTensor>) -> Result<Unit> {
        self.translate(target, tensors, |request| {
            wavetile_lang::compile(&Request { stores_names: true, ..request.clone() })
        })
    }

    fn translate(
        &self,
        target: &Target,
        tensors: Vec<KnownTensor>,
        compile: fn(&Request) -> Result<Unit, wavetile_lang::Failure>,
    ) -> Result<Unit> {
        match &self.contents {
            Contents::Script(script, compiler) => {
                let tuned = self.capture.iter().flat_map(|capture| &capture.call.tuned);
                let compiler =
                    define(compiler.clone(), tuned.filter(|(name, _)| !compiler.defines.contains_key(*name)));
                let functions: Vec<_> = self.functions.iter().map(String::as_str).collect();
                verified(script.text().ask(&compiler.setting(target, tensors)?, &functions, compile)?)
            }
            Contents::Ir(unit) => {
                Ok(Unit { plans: self.chosen(&unit.plans)?.into_iter().cloned().collect(), ..unit.clone() })
            }
            Contents::Bundle(_) => {
                Err(refusal(format!("`{}` is a bundle, which is compiled already", self.path.display())))
            }
        }
    }
}
