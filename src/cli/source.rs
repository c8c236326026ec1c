//! The `FILE[:FUNC,...]` of a command, with the settings that turn it into tile IR.

use std::path::{Path, PathBuf};

use wavetile_ir::host::Plan;
use wavetile_ir::{Unit, json};
use wavetile_lang::KnownTensor;
use wavetile_runtime::internal::suggestion;
use wavetile_target_tags::Target;

use super::{assignment, files, refusal};
use crate::{Checkpoint, Compiler, Constant, Module, Result, Script, library};

/// The target where neither the user nor a GPU names one.
pub const DEFAULT_TARGET: &str = "amd/mi300x";

pub const NEEDS_PARAMS: &str = "this function takes weights: name a checkpoint with `--params PATH`";

#[derive(clap::Args)]
pub struct Settings {
    /// Set a compile-time argument or a T.const size, to a Python literal or a bare word
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = assignment)]
    defines: Vec<(String, String)>,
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
        let functions: Vec<_> = names.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let checkpoint = settings.params.as_ref().map(Checkpoint::open).transpose()?;
        let path = PathBuf::from(path);
        let contents = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => {
                let unit = json::read(&String::from_utf8_lossy(&files::read(&path)?));
                Contents::Ir(unit.map_err(|fault| files::failure("read", &path, fault.message))?)
            }
            _ if files::is_zip(&path) || path.extension().is_some_and(|extension| extension == "wtb") => {
                Contents::Bundle(Module::load(&path)?)
            }
            _ => {
                let compiler = checkpoint.iter().fold(Compiler::new(), Compiler::params);
                let define = |compiler: Compiler, (name, text): &(String, String)| {
                    compiler.define(name, Constant::parse(text))
                };
                let script = if path == Path::new(library::NAME) {
                    library_with(&functions)
                } else {
                    Script::load(&path)
                };
                Contents::Script(script?, settings.defines.iter().fold(compiler, define))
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
        Ok(Source { path, checkpoint, functions, contents })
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
        match &self.contents {
            Contents::Script(script, compiler) => compiler.translate(
                script,
                &self.functions.iter().map(String::as_str).collect::<Vec<_>>(),
                target,
                tensors,
            ),
            Contents::Ir(unit) => {
                Ok(Unit { plans: self.chosen(&unit.plans)?.into_iter().cloned().collect(), ..unit.clone() })
            }
            Contents::Bundle(_) => {
                Err(refusal(format!("`{}` is a bundle, which is compiled already", self.path.display())))
            }
        }
    }
}
