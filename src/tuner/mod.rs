//! Chooses among the configurations of an `@autotune` function. `docs/tuning.md` describes it.

mod choice;
mod entries;
mod estimate;
mod identity;
mod knobs;
mod records;
mod resources;
mod search;
mod trial;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wavetile_ir::Definition;
use wavetile_ir::bind::Number;
use wavetile_runtime::internal::{error, write_whole};
use wavetile_target_tags::Target;

pub use self::knobs::Knob;
use self::knobs::Settings;
use self::records::{Records, Store};
use self::search::Search;
use crate::compiler::{self, on_large_stack};
use crate::inputs::{Input, Inputs, refusal};
use crate::source::Evaluator;
use crate::source::MAX_CONFIGURATIONS;
use crate::{
    AsSource, Compilation, Compiler, Constant, Device, ErrorKind, HostTensor, Result, Source, Tensor,
};

/// Says what is wrong with a candidate's outputs, in place of a comparison with the first configuration's.
#[derive(Clone)]
#[expect(clippy::type_complexity)]
pub struct Judge {
    /// Tells its records from other judges', as well as can be done. The choice is judged afresh all the same.
    pub identity: String,
    /// Gets the results, then the arguments that are written, and then what is stored.
    pub verdict: Arc<dyn Fn(&[&Tensor]) -> Result<Option<String>> + Send + Sync + std::panic::RefUnwindSafe>,
}

impl fmt::Debug for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Judge({})", self.identity)
    }
}

/// Finds the best configuration of a function for one target and one set of sizes.
///
/// ```
/// use wavetile::{Compiler, Script, Tuner};
///
/// let compiler = Compiler::new().target("amd/mi300x")?.define("N", 4096).define("K", 4096);
/// let tuning = Tuner::new(&compiler, &Script::library(), "gemm")
///     .scalar("M", 16)
///     .knob("global.workspace_size_limit", 0)
///     .run(|_, _| {})?;
/// println!("{}, {}", tuning.best(), tuning.basis());
/// let module = tuning.compilation().module();
/// # Ok::<(), wavetile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tuner {
    compiler: Compiler,
    source: Source,
    function: String,
    tensors: BTreeMap<String, HostTensor>,
    scalars: BTreeMap<String, Constant>,
    knobs: BTreeMap<String, Constant>,
    device: Option<Device>,
    records: Option<PathBuf>,
    is_trusted: bool,
    pub(crate) judge: Option<Judge>,
    pub(crate) stop: Arc<AtomicBool>,
    /// Whether the code of a choice is kept to the sizes where it was checked.
    pub(crate) confines: bool,
}

impl Tuner {
    /// Tunes a function of a source, or with an empty name its only one. The compiler has the definitions and one
    /// target, which may be left to the [device](Self::device). An argument that it defines is not tuned.
    pub fn new(compiler: &Compiler, source: &impl AsSource, function: &str) -> Tuner {
        let (compiler, source, function) =
            (compiler.clone(), source.as_source().clone(), function.to_owned());
        let (tensors, scalars, knobs, device, records, judge, stop) = Default::default();
        let is_trusted = source.written(&function).is_none()
            && source
                .script(&function)
                .map(Evaluator::file)
                .is_ok_and(|file| crate::library::script(&file.path).as_ref() == Some(file));
        Tuner {
            compiler,
            source,
            function,
            tensors,
            scalars,
            knobs,
            device,
            records,
            is_trusted,
            judge,
            stop,
            confines: true,
        }
    }

    /// Declares that every configuration is right at every size, as the kernel library's are. Otherwise the choice is
    /// checked at the sizes that are given, and its code serves only those: at others the first configuration runs, or
    /// the call is refused. Benchmarking compares the candidates' outputs either way.
    pub fn trusted(self) -> Tuner {
        Tuner { is_trusted: true, ..self }
    }

    /// Gives a tensor argument, which also settles sizes. Candidates get copies of it. Floating-point tensors that
    /// are not given are random, and integer ones are never made up.
    pub fn tensor(mut self, name: &str, tensor: HostTensor) -> Tuner {
        self.tensors.insert(name.to_owned(), tensor);
        self
    }

    /// Gives a scalar argument or a dynamic size.
    pub fn scalar(mut self, name: &str, value: impl Into<Constant>) -> Tuner {
        self.scalars.insert(name.to_owned(), value.into());
        self
    }

    /// Sets one of the [knobs](Self::knobs). Names and values are checked by [`run`](Self::run).
    pub fn knob(mut self, name: &str, value: impl Into<Constant>) -> Tuner {
        self.knobs.insert(name.to_owned(), value.into());
        self
    }

    /// The GPU that times the candidates. With none, or an emulated one, the emulator's cycle model ranks them.
    pub fn device(self, device: &Device) -> Tuner {
        Tuner { device: Some(device.clone()), ..self }
    }

    /// Keeps the records in this file, in place of the one in the cache's folder. A bundle's can only be read.
    pub fn records(self, path: impl Into<PathBuf>) -> Tuner {
        Tuner { records: Some(path.into()), ..self }
    }

    /// Adds the records of a file or a bundle to another file, and gives their number.
    pub fn merge(from: impl AsRef<Path>, into: impl AsRef<Path>) -> Result<usize> {
        Tuner::merge_all(&[from.as_ref().to_owned()], into.as_ref())
    }

    /// Writes nothing unless all can be read.
    pub(crate) fn merge_all(from: &[PathBuf], into: &Path) -> Result<usize> {
        let each = from.iter().map(|path| Records::read(path)).collect::<Result<Vec<_>>>()?;
        let records: Records = each.iter().flat_map(Records::all).cloned().collect();
        records.add_to(into).map(|()| records.len())
    }

    /// The two standard knobs, and one for each argument that the function's configurations set.
    pub fn knobs(&self) -> Result<Vec<Knob>> {
        Ok(knobs::list(&self.space(&self.target()?, &self.inputs()?)?))
    }

    /// Tunes. While candidates are being tried, `progress` is told how many are done, and of how many.
    pub fn run(&self, mut progress: impl FnMut(usize, usize)) -> Result<Tuning> {
        self.run_on(
            self.device.as_ref().filter(|device| !device.name().starts_with("emulated")),
            &mut progress,
        )
    }

    fn run_on(&self, gpu: Option<&Device>, progress: &mut dyn FnMut(usize, usize)) -> Result<Tuning> {
        let (target, inputs) = (self.target()?, self.inputs()?);
        let space = self.space(&target, &inputs)?;
        let knobs = knobs::check(&space, &self.knobs)?;
        if let Some(gpu) = gpu.filter(|gpu| !wavetile_runtime::internal::fits(&target.id(), gpu.target())) {
            return Err(error(ErrorKind::Target, format!("code for {target} does not run on {gpu}")));
        }
        if let Some(name) = knobs.pinned.keys().find(|name| self.compiler.defines.contains_key(*name)) {
            return Err(refusal(format!("`{name}` is both defined and set by a knob")));
        }
        let store = Store::new(self.records.clone(), Tuner::default_records());
        let search = Search { tuner: self, target, gpu, store, inputs, rejected: Vec::new() };
        search.run(&space, &knobs, progress)
    }

    /// Fails once the caller has asked it to stop.
    fn go_on(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) {
            Err(error(ErrorKind::Io, "tuning was interrupted"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn default_records() -> Option<PathBuf> {
        crate::cache::root().ok().map(|root| root.join("tuning.json"))
    }

    fn functions(&self) -> Vec<&str> {
        Some(self.function.as_str()).filter(|name| !name.is_empty()).into_iter().collect()
    }

    fn target(&self) -> Result<Target> {
        match (&self.compiler.targets[..], &self.device) {
            ([target], _) => Ok(target.clone()),
            ([], Some(device)) => compiler::target(&compiler::device_target(device)),
            _ => Err(error(ErrorKind::Target, "tuning needs one target, or else a device")),
        }
    }

    fn inputs(&self) -> Result<Inputs> {
        let tensors =
            self.tensors.iter().map(|(name, tensor)| Ok((name.clone(), Input::Tensor(tensor.clone(), None))));
        let scalars = self.scalars.iter().map(|(name, Constant(value))| {
            let number = match value {
                Definition::Bool(value) => Some(Number::Bool(*value)),
                Definition::Int(value) => Some(Number::Int(*value)),
                Definition::Float(value) => Some(Number::Float(*value)),
                Definition::Text(text) => crate::inputs::number(text),
                _ => None,
            };
            Ok((
                name.clone(),
                Input::Number(number.ok_or_else(|| refusal(format!("`{name}` must be a number")))?),
            ))
        });
        Inputs::new(tensors.chain(scalars))
    }

    fn space(&self, target: &Target, inputs: &Inputs) -> Result<Vec<Settings>> {
        let space = on_large_stack(|| {
            self.source.configurations(&self.function, &self.compiler.setting(target, inputs.known())?)
        })?;
        if space.len() > MAX_CONFIGURATIONS {
            return Err(refusal(format!("there are more than {MAX_CONFIGURATIONS} configurations")));
        }
        Ok(space.into_iter().map(Settings::from_iter).collect())
    }
}

/// What the candidates were ranked by.
#[derive(Debug, PartialEq)]
enum Basis {
    Timed(String),
    Modelled,
    Estimated,
    Order,
}

/// What tuning found.
pub struct Tuning {
    compilation: Compilation,
    candidates: Vec<Candidate>,
    basis: Basis,
    /// What else the user should know of the basis.
    caveat: String,
    records: Records,
}

impl Tuning {
    /// The function, compiled with the best configuration. Unless the tuner is [trusted](Tuner::trusted), that runs
    /// only at the sizes where it was checked.
    pub fn compilation(&self) -> &Compilation {
        &self.compilation
    }

    /// The candidate that was chosen.
    pub fn best(&self) -> &Candidate {
        &self.candidates[0]
    }

    /// Every distinct candidate, the best first and those that were ruled out last.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// Whether the costs are nanoseconds that a GPU took. Otherwise they are cycles from a model.
    pub fn is_timed(&self) -> bool {
        matches!(self.basis, Basis::Timed(_))
    }

    /// Says what the candidates were ranked by.
    pub fn basis(&self) -> String {
        let basis = match &self.basis {
            Basis::Timed(device) => &format!("ranked by nanoseconds timed on {device}"),
            Basis::Modelled => "ranked by the cycles of the emulator's model, and not timed on a GPU",
            Basis::Estimated => {
                "ranked by the cycles that a rough model estimates, and not timed: nothing was launched"
            }
            Basis::Order => "not ranked, since the work depends on the data and nothing was launched",
        };
        format!("{basis}{}", self.caveat)
    }

    /// Writes the compiled function as a bundle, with the records that it was chosen by.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_whole(path.as_ref(), &self.records.in_bundle(self.compilation.module().to_bytes()?)?)
    }
}

impl fmt::Debug for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tuning")
            .field("basis", &self.basis)
            .field("candidates", &self.candidates)
            .finish_non_exhaustive()
    }
}

/// One configuration, and what became of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    settings: Settings,
    cost: Option<u64>,
    rejection: Option<String>,
}

impl Candidate {
    /// Its compile-time arguments. Each value is a Python literal, which [`Constant::parse`] reads.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Nanoseconds or cycles, as [`Tuning::is_timed`] says.
    pub fn cost(&self) -> Option<u64> {
        self.cost
    }

    /// Why it was ruled out.
    pub fn rejection(&self) -> Option<&str> {
        self.rejection.as_deref()
    }
}

fn describe(settings: &Settings) -> String {
    let words: Vec<_> = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if words.is_empty() { "the function's own choices".into() } else { words.join(" ") }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", describe(&self.settings))?;
        self.rejection.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An emulated device stands for the GPU, since it has events and is lost in a fault.
    #[test]
    fn a_gpu_times_the_candidates_and_one_that_loses_it_is_not_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let compiler = Compiler::new().target("gfx942").unwrap().define("n", 100);
        let tuner = Tuner::new(&compiler, &crate::Script::load("tests/scripts/tuning.py").unwrap(), "flawed");
        let tuner = tuner.records(folder.path().join("records")).knob("global.benchmarking", 1);
        let run = || tuner.run_on(Some(&crate::emulator("gfx942").unwrap()), &mut |_, _| {});
        let lost = run().unwrap_err();
        assert!(lost.kind() == ErrorKind::Fault && lost.to_string().contains("fault='stray' lost"), "{lost}");
        let tuning = run().unwrap();
        let timed = tuning.candidates().iter().filter(|candidate| candidate.cost() > Some(0));
        let mut timed: Vec<_> = timed.map(ToString::to_string).collect();
        timed.sort();
        assert!(tuning.is_timed() && timed == ["fault='none'", "fault='scratch'"], "{tuning:?}");

        // Timings recorded on a GPU also serve on a machine that has none.
        let later = tuner.knob("global.benchmarking", 0).run(|_, _| {}).unwrap();
        assert_eq!((later.candidates(), later.basis()), (tuning.candidates(), tuning.basis()));
    }
}
