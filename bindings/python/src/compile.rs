//! What Python asks of the compiler and the tuner. Other threads run meanwhile, and Ctrl-C ends the wait.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use wavetile::internal::{self, Hosted, Input, Inputs, Judge, KnownTensor, Origin};
use wavetile::{Device, Function, Module, Result, Tensor, Tuner};
use wavetile_ir::bind::Solver;
use wavetile_ir::host::Plan;

use crate::arguments::{Arguments, Value};
use crate::array::Array;
use crate::site::{PerDevice, Site};
use crate::weights::Weights;
use crate::work::{Caller, wait_for};
use crate::{dtype_named, raise, refusal};

type Settings = BTreeMap<String, String>;

/// An element type, a shape, strides unless it is contiguous, and whether it is aligned.
type Layout = (String, Vec<u64>, Option<Vec<u64>>, bool);

/// A function, with all that it is compiled for.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Compilable {
    call: internal::Specialization,
    /// The `wavetile._host.Host` that answers the front end's questions.
    host: Arc<Py<PyAny>>,
}

/// What one host has answered.
#[pyclass(frozen, module = "wavetile._native")]
#[derive(Default)]
pub struct Transcript(Arc<internal::Transcript>);

#[pymethods]
impl Transcript {
    #[new]
    fn new() -> Transcript {
        Transcript::default()
    }
}

impl Compilable {
    /// Does long work with the call, while the waiting thread answers its questions.
    fn with<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&internal::Specialization, &Arc<Caller>) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (mut call, host) = (self.call.clone(), self.host.clone());
        wait_for(py, move |caller| {
            let shared = AssertUnwindSafe((host, caller.clone()));
            if let Origin::Python(hosted) = &mut call.origin {
                hosted.python = Some(Arc::new(move |question| {
                    let (host, caller) = (*shared).clone();
                    let question = serde_json::to_string(question).expect("a question is plain data");
                    caller.ask(move |py| {
                        from_json(&host.call_method1(py, "answer", (question,))?.extract::<String>(py)?)
                    })
                }));
            }
            work(&call, caller)
        })
    }
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text)
        .map_err(|cause| refusal(format!("a captured value cannot be compiled in: {cause}")))
}

/// What Python says of a tuning run: see `wavetile._tuning.Options`.
#[derive(FromPyObject)]
struct Options {
    benchmarking: bool,
    is_trusted: bool,
    records: PathBuf,
    bundle: Option<PathBuf>,
    progress: Py<PyAny>,
    judge: Option<(String, Py<PyAny>)>,
}

/// Does long work on something that it shares with the caller.
fn with<S: Send + Sync + 'static, T: Send + 'static>(
    py: Python,
    shared: &Arc<S>,
    work: fn(&S) -> Result<T>,
) -> PyResult<T> {
    let shared = shared.clone();
    wait_for(py, move |_| work(&shared))
}

/// Has a Python function judge each candidate's outputs.
fn judge((identity, function): (String, Py<PyAny>), caller: &Arc<Caller>, is_emulated: bool) -> Judge {
    let shared = AssertUnwindSafe((Arc::new(function), caller.clone()));
    let verdict = Arc::new(move |outputs: &[&Tensor]| {
        let (function, caller) = (*shared).clone();
        let arrays =
            outputs.iter().map(|&it| Array::of(it.clone(), is_emulated)).collect::<Result<Vec<_>>>()?;
        caller.ask(move |py| function.bind(py).call1((arrays,))?.extract())
    });
    Judge { identity, verdict }
}

/// Copies of the tensors and numbers among some values.
fn inputs(values: &Bound<PyDict>) -> PyResult<Inputs> {
    let (mut arguments, mut inputs) = (Arguments::default(), Vec::new());
    for (name, value) in values {
        arguments.push(&value)?;
        let input = match arguments.values.pop().expect("it was just added").1 {
            Value::Tensor(index) => {
                let view = arguments.tensors[index].view(&arguments.words)?;
                Input::Tensor(view.download()?, (!view.is_contiguous()).then(|| view.strides.to_vec()))
            }
            Value::Number(number) => Input::Number(number),
            Value::Weights(_) => continue,
            Value::Other => return Err(refusal(format!("argument `{name}` must be a tensor or a number"))),
        };
        inputs.push(Ok((name.extract()?, input)));
    }
    Inputs::new(inputs.into_iter()).map_err(raise)
}

#[pymethods]
impl Compilable {
    /// `source` is the function's name, its entry as JSON, and its host.
    #[new]
    fn new(
        source: (String, String, Bound<PyAny>),
        target: String,
        defines: Settings,
        tuned: Settings,
        tensors: BTreeMap<String, Layout>,
        weights: Option<&Bound<Weights>>,
    ) -> PyResult<Compilable> {
        let (function, entry, host) = source;
        let answers = host.getattr("answers")?.cast::<Transcript>()?.get().0.clone();
        let origin = Origin::Python(Hosted { entry: from_json(&entry)?, answers, python: None });
        let misaligned = tensors
            .iter()
            .filter(|(_, (.., is_aligned))| !is_aligned)
            .map(|(name, _)| name.clone())
            .collect();
        let known = |(name, (dtype, shape, strides, _)): (String, Layout)| {
            Ok(KnownTensor { name, dtype: dtype_named(&dtype)?, shape, strides })
        };
        let tensors = tensors.into_iter().map(known).collect::<PyResult<_>>()?;
        let (weights, checkpoint) =
            weights.map(|it| (it.get().file.clone(), it.get().checkpoint.clone())).unzip();
        let call = internal::Specialization {
            function,
            origin,
            target,
            defines,
            tuned,
            weights,
            checkpoint,
            tensors,
            misaligned,
        };
        Ok(Compilable { call, host: Arc::new(host.unbind()) })
    }

    /// The fields of each `wavetile._call.Parameter`, whether the function is a factory, and whether it is tuned.
    #[expect(clippy::type_complexity)]
    fn outline(&self, py: Python) -> PyResult<(Vec<(String, bool, bool, Option<String>)>, bool, bool)> {
        let outline = self.with(py, |call, _| call.outline())?;
        let parameters =
            outline.parameters.into_iter().map(|it| (it.name, it.is_run_time, it.is_named, it.default));
        Ok((parameters.collect(), outline.is_factory, outline.is_tuned))
    }

    fn packed_parameters(&self, py: Python) -> PyResult<BTreeMap<String, &'static str>> {
        let packed = self.with(py, |call, _| call.packed_parameters())?;
        Ok(packed.into_iter().map(|(name, dtype)| (name, dtype.name())).collect())
    }

    fn configurations(&self, py: Python) -> PyResult<Vec<Vec<(String, String)>>> {
        self.with(py, |call, _| call.configurations())
    }

    fn translate(&self, py: Python) -> PyResult<Translation> {
        self.with(py, |call, _| call.translate()).map(|translation| Translation(Arc::new(translation)))
    }

    fn capture(&self, values: &Bound<PyDict>, folder: PathBuf) -> PyResult<PathBuf> {
        let inputs = inputs(values)?;
        self.with(values.py(), move |call, _| internal::capture(call, inputs, &folder))
    }

    /// Gives each candidate's settings, cost and rejection, what they were ranked by, and how many were run now.
    #[expect(clippy::type_complexity)]
    fn tune(
        &self,
        site: &Site,
        values: &Bound<PyDict>,
        options: Options,
    ) -> PyResult<(Vec<(Settings, Option<u64>, Option<String>)>, String, usize)> {
        let (gpu, inputs) = (site.gpu.clone(), inputs(values)?);
        self.with(values.py(), move |call, caller| {
            let is_emulated = gpu.is_none() || !options.benchmarking;
            let judge = options.judge.map(|given| judge(given, caller, is_emulated));
            let tuner = call.tuner(inputs, judge, caller.stop.clone())?.records(options.records);
            let tuner = tuner.knob("global.benchmarking", u8::from(options.benchmarking));
            let tuner =
                gpu.iter().fold(if options.is_trusted { tuner.trusted() } else { tuner }, Tuner::device);
            let (progress, mut before, mut tried) = (Arc::new(options.progress), None, 0);
            let tuning = tuner.run(|done, all| {
                tried = done - *before.get_or_insert(done);
                let progress = progress.clone();
                // If it raises, the tuner is told to stop.
                _ = caller.ask(move |py| progress.call1(py, (done, all)).map(drop));
            })?;
            options.bundle.iter().try_for_each(|path| tuning.save(path))?;
            let candidates = tuning.candidates().iter().map(|candidate| {
                let settings = candidate.settings().map(|(name, value)| (name.to_owned(), value.to_owned()));
                (settings.collect(), candidate.cost(), candidate.rejection().map(str::to_owned))
            });
            Ok((candidates.collect(), tuning.basis(), tried))
        })
    }
}

/// A function's tile IR.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Translation(pub Arc<internal::Translation>);

#[pymethods]
impl Translation {
    /// The function's host plan, as JSON.
    fn plan(&self) -> String {
        serde_json::to_string(&self.0.unit.plans[0]).expect("a plan is plain data")
    }

    /// How its dynamic sizes follow from its tensors, as JSON.
    fn solver(&self) -> String {
        serde_json::to_string(&Solver::new(&self.0.unit.plans[0])).expect("a solver is plain data")
    }

    #[getter]
    fn has_peeked(&self) -> bool {
        self.0.has_peeked
    }

    #[getter]
    fn answers(&self) -> Vec<u32> {
        self.0.answers.clone()
    }

    /// The tile IR, as text.
    fn text(&self) -> String {
        self.0.unit.to_string()
    }

    fn assembly(&self, py: Python) -> PyResult<String> {
        with(py, &self.0, internal::Translation::assembly)
    }

    /// The text, and the same as HTML.
    fn explain(&self, py: Python) -> PyResult<(String, String)> {
        with(py, &self.0, internal::Translation::explain)
    }

    /// Compares a call on copies of these values with the interpreter, and gives a line for each output.
    fn check(&self, site: &Site, values: &Bound<PyDict>) -> PyResult<String> {
        let (translation, inputs) = (self.0.clone(), inputs(values)?);
        let (gpu, target) = (site.gpu.clone(), site.target.clone());
        wait_for(values.py(), move |caller| {
            let device = gpu.map_or_else(|| wavetile::emulator(&target), Ok)?;
            translation
                .check(&device, &inputs, &caller.stop)
                .map_err(|failure| translation.with_folders(failure))
        })
    }

    fn compile(&self, py: Python) -> PyResult<()> {
        Compiled::of(py, self).map(drop)
    }
}

/// Compiled code. It is kept while the process lives, since a graph that a framework has captured may launch it.
pub struct Compiled {
    module: Module,
    functions: PerDevice<Function>,
}

impl Compiled {
    /// Compiles, and logs the compiler's notes, unless this process has done so.
    pub fn of(py: Python, Translation(translation): &Translation) -> PyResult<&'static Compiled> {
        static ALL: Mutex<BTreeMap<[u8; 32], &Compiled>> = Mutex::new(BTreeMap::new());
        let (all, key) = (|| ALL.lock().expect("nothing panics under the lock"), translation.digest());
        if let Some(&known) = all().get(&key) {
            return Ok(known);
        }
        let compilation = with(py, translation, internal::Translation::compile)?;
        for note in compilation.notes() {
            py.import("logging")?
                .call_method1("getLogger", ("wavetile",))?
                .call_method1("warning", ("%s", note))?;
        }
        let compiled = Compiled { module: compilation.into_module(), functions: PerDevice::new() };
        Ok(*all().entry(key).or_insert_with(|| Box::leak(Box::new(compiled))))
    }

    pub fn plan(&self) -> &Plan {
        &wavetile_runtime::internal::plans(&self.module)[0]
    }

    /// The GIL must not be held.
    pub fn on(&self, device: &Device) -> Result<Function> {
        self.functions.get(device, || device.load(&self.module)?.function(&self.plan().name))
    }
}

#[pyfunction]
pub fn default_records() -> Option<PathBuf> {
    internal::default_records()
}

#[pyfunction]
pub fn merge_records(py: Python, bundle: PathBuf, records: PathBuf) -> PyResult<usize> {
    wait_for(py, |_| Tuner::merge(bundle, records))
}
