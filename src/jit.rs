//! A function that Python hands over: how to ask for all that it uses, and what one call settles.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wavetile_ir::host::{Operand, Storage};
use wavetile_ir::interpret::Argument;
use wavetile_ir::{Parameter, SourceFile, Unit, json};
use wavetile_lang::{Configuration, Failure, KnownTensor, Outline, Request};
use wavetile_runtime::internal::error;
use wavetile_target_tags::Target;

use crate::compilation::{Listing, lower, lower_with_listing};
use crate::compiler::{self, on_large_stack, verified};
use crate::inputs::{Input, Inputs, refusal};
use crate::reference::{self, Reference};
use crate::report::Explanation;
use crate::transcript::{Evaluation, Hosted};
use crate::tuner::Judge;
use crate::{Checkpoint, Compilation, Compiler, Constant, Device, Error, Result, Script, Tuner};

/// For some weights, an axis and the start and the end of a range along it.
pub type Slices = BTreeMap<String, (usize, u64, u64)>;

/// A checkpoint, or one rank's part of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WeightsFile {
    /// What [`Checkpoint::open`] takes.
    pub path: PathBuf,
    /// The weights that are not whole.
    pub slices: Slices,
}

impl WeightsFile {
    /// Reads the headers.
    pub fn open(&self) -> Result<Checkpoint> {
        Checkpoint::open(&self.path)?
            .slice(|name, _| self.slices.get(name).map(|&(axis, start, end)| (axis, start..end)))
    }
}

/// Where a function's text and its captured values come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Origin {
    /// Python, or what it has said.
    Python(Hosted),
    /// A capture of version 1.
    Scripts {
        /// Each with the relative path that an import finds it by. The function is in the first.
        scripts: Vec<(String, SourceFile)>,
        /// Where other imports are looked for.
        folder: Option<PathBuf>,
    },
}

/// A function, with all that it is compiled for. What is not skipped is part of a [capture](crate::internal::capture).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Specialization {
    /// Its name.
    pub function: String,
    /// What it is.
    #[serde(flatten)]
    pub origin: Origin,
    /// A tag or a target id.
    pub target: String,
    /// Compile-time arguments and sizes, as Python literals.
    pub defines: BTreeMap<String, String>,
    /// More of them, which tuning chose and may choose again.
    pub tuned: BTreeMap<String, String>,
    /// Where the weights are.
    pub weights: Option<WeightsFile>,
    /// Their headers.
    #[serde(skip)]
    pub checkpoint: Option<Checkpoint>,
    /// The tensors that are passed.
    #[serde(skip)]
    pub tensors: Vec<KnownTensor>,
    /// The names of those whose addresses are not multiples of 16 bytes.
    #[serde(skip)]
    pub misaligned: Vec<String>,
}

/// The tile IR of a [`Specialization`].
pub struct Translation {
    target: Target,
    /// It has one plan.
    pub unit: Unit,
    /// Whether it may depend on extents that its plan calls dynamic.
    pub has_peeked: bool,
    /// The numbers of Python's answers that it rests on.
    pub answers: Vec<u32>,
    checkpoint: Option<Checkpoint>,
}

impl Specialization {
    pub(crate) fn script(&self) -> Result<Script> {
        match &self.origin {
            Origin::Python(hosted) => Ok(Script::hosted(&self.function, hosted.clone())),
            Origin::Scripts { scripts, folder } => {
                let (_, main) = scripts.first().ok_or_else(|| refusal("the call has no script"))?;
                Ok(Script::among(main.clone(), scripts.iter().cloned().collect(), folder.clone()))
            }
        }
    }

    /// A compiler with no target, that has the definitions and the weights.
    pub(crate) fn compiler(&self) -> Compiler {
        define(self.checkpoint.iter().fold(Compiler::new(), Compiler::params), &self.defines)
    }

    fn ask<T: Send>(&self, question: fn(&Request) -> Result<T, Failure>) -> Result<(Target, (T, Vec<u32>))> {
        let (target, compiler) = (compiler::target(&self.target)?, define(self.compiler(), &self.tuned));
        let ask = || {
            self.script()?.text().ask_with_host(
                &compiler.setting(&target, self.tensors.clone())?,
                &[&self.function],
                |request, host| Ok((question(request)?, host.map_or(Vec::new(), Evaluation::numbers))),
            )
        };
        on_large_stack(ask).map(|answer| (target, answer))
    }

    /// How the function is called.
    pub fn outline(&self) -> Result<Outline> {
        Ok(self.ask(wavetile_lang::outline)?.1.0)
    }

    /// Its parameters that hold 4-bit elements, each with its type.
    pub fn packed_parameters(&self) -> Result<Vec<(String, crate::DType)>> {
        Ok(self.ask(wavetile_lang::packed_parameters)?.1.0)
    }

    /// What its `@autotune` offers.
    pub fn configurations(&self) -> Result<Vec<Configuration>> {
        Ok(self.ask(wavetile_lang::configurations)?.1.0)
    }

    /// Has Python say all that a capture will need, whichever configuration it is given.
    pub(crate) fn rehearse(&self) -> Result<()> {
        for configuration in self.configurations().unwrap_or_default() {
            let tuned =
                configuration.into_iter().filter(|(name, _)| !self.defines.contains_key(name)).collect();
            _ = Specialization { tuned, ..self.clone() }.translate();
        }
        self.translate().map(drop)
    }

    /// Runs the front end.
    pub fn translate(&self) -> Result<Translation> {
        let (target, ((mut unit, has_peeked), answers)) =
            self.ask(|request| wavetile_lang::compile(request).map(|unit| (unit, request.has_peeked.get())))?;
        let plan = &unit.plans[0];
        for launch in plan.launches() {
            let kernel = &mut unit.kernels[launch.kernel as usize];
            for pair in kernel.parameters.iter().zip(&launch.arguments) {
                let (&Parameter::Tensor(buffer), &Operand::Tensor(index)) = pair else { continue };
                let owner = &plan.tensors[plan.owner(index) as usize];
                kernel.buffers[buffer].misaligned |=
                    owner.storage == Storage::Argument && self.misaligned.contains(&owner.name);
            }
        }
        let unit = on_large_stack(|| verified(unit))?;
        Ok(Translation { target, unit, has_peeked, answers, checkpoint: self.checkpoint.clone() })
    }

    /// A tuner of the function, for these inputs. It ends with an error once `stop` is set. Its caller must ask again
    /// for any other sizes, since the code that it gives is not kept to these.
    pub fn tuner(&self, inputs: Inputs, judge: Option<Judge>, stop: Arc<AtomicBool>) -> Result<Tuner> {
        let mut tuner = Tuner::new(&self.compiler().target(&self.target)?, &self.script()?, &self.function);
        (tuner.judge, tuner.stop, tuner.confines) = (judge, stop, false);
        Ok(inputs.into_iter().fold(tuner, |tuner, (name, input)| match input {
            Input::Tensor(tensor, _) => tuner.tensor(&name, tensor),
            Input::Number(number) => tuner.scalar(&name, Constant::parse(&number.to_string())),
        }))
    }
}

/// Defines values that are given as Python literals.
pub(crate) fn define<'a>(
    compiler: Compiler,
    values: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Compiler {
    values.into_iter().fold(compiler, |compiler, (name, text)| compiler.define(name, Constant::parse(text)))
}

impl Translation {
    /// What two share only if they compile to the same code.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::new()
            .chain_update(format!("{:?}", self.target))
            .chain_update(json::write(&self.unit))
            .finalize()
            .into()
    }

    fn copy_of_unit(&self) -> (Target, Unit) {
        (self.target.clone(), self.unit.clone())
    }

    /// Runs the back end, unless the compile cache has the result.
    pub fn compile(&self) -> Result<Compilation> {
        on_large_stack(|| lower([self.copy_of_unit()]))
    }

    fn reference<'a>(&'a self, stop: &'a AtomicBool) -> Reference<'a> {
        Reference { unit: &self.unit, plan: &self.unit.plans[0], checkpoint: self.checkpoint.as_ref(), stop }
    }

    /// Looks for indices outside tiles and for races in one call.
    pub fn sanitize(
        &self,
        arguments: impl FnOnce() -> BTreeMap<String, Argument>,
        stop: &AtomicBool,
    ) -> Result<()> {
        self.reference(stop).sanitize(arguments)
    }

    /// Compares a call on a device with the interpreter, and gives a line for each output.
    pub fn check(&self, device: &Device, inputs: &Inputs, stop: &AtomicBool) -> Result<String> {
        let (reference, compilation) = (self.reference(stop), self.compile()?);
        let weights = reference::weights(device, reference.plan, reference.checkpoint)?;
        Ok(reference.check(device, compilation.module(), inputs, weights.as_ref())?.to_string())
    }

    /// An error of its compiled code, which knows no folders, with each file's whole path.
    pub fn with_folders(&self, failure: Error) -> Error {
        let files = &self.unit.sources.files;
        let text = files.iter().fold(failure.to_string(), |text, file| {
            let name = crate::compilation::short_name(&file.path);
            let is_sure = files
                .iter()
                .all(|it| it.path == file.path || crate::compilation::short_name(&it.path) != name);
            if is_sure { text.replace(&format!("--> {name}:"), &format!("--> {}:", file.path)) } else { text }
        });
        error(failure.kind(), text)
    }

    /// AMD's assembly, or PTX.
    pub fn assembly(&self) -> Result<String> {
        on_large_stack(|| Ok(lower_with_listing(self.copy_of_unit(), Listing::Assembly)?.1))
    }

    /// What `wavetile explain` would print, and the same as HTML for a notebook.
    pub fn explain(&self) -> Result<(String, String)> {
        let explanation = Explanation::of(&self.target, &self.unit)?;
        Ok((explanation.to_string(), explanation.to_html_fragment()))
    }
}
