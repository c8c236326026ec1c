//! What Python asks of the compiler and the tuner. The GIL is released for all of it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use wavetile::internal::{self, Input, Inputs, KnownTensor};
use wavetile::{Device, Function, Module, Result, Tuner};
use wavetile_ir::SourceFile;
use wavetile_ir::host::Plan;

use crate::arguments::{Arguments, Value};
use crate::site::{PerDevice, Site};
use crate::weights::Weights;
use crate::{dtype_named, raise, refusal};

type Settings = BTreeMap<String, String>;

/// An element type, a shape, strides unless it is contiguous, and whether it is aligned.
type Layout = (String, Vec<u64>, Option<Vec<u64>>, bool);

/// A function, with all that it is compiled for.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Call(internal::Call);

/// Copies of the tensors and numbers among some values.
fn inputs(values: &Bound<PyDict>) -> PyResult<Inputs> {
    let (mut arguments, mut inputs) = (Arguments::default(), Vec::new());
    for (name, value) in values {
        arguments.push(&value)?;
        let input = match arguments.values.pop().expect("it was just added").1 {
            Value::Tensor(index) => Input::Tensor(arguments.views[index].download()?, None),
            Value::Number(number) => Input::Number(number),
            Value::Weights(_) => continue,
            Value::Other => return Err(refusal(format!("argument `{name}` must be a tensor or a number"))),
        };
        inputs.push(Ok((name.extract()?, input)));
    }
    Inputs::new(inputs.into_iter()).map_err(raise)
}

#[pymethods]
impl Call {
    /// `source` is the function's name, the scripts with the main one first, and where other imports are looked for.
    #[new]
    fn new(
        source: (String, Vec<(String, String, String)>, Option<PathBuf>),
        target: String,
        defines: Settings,
        tuned: Settings,
        tensors: BTreeMap<String, Layout>,
        weights: Option<&Bound<Weights>>,
    ) -> PyResult<Call> {
        let (function, scripts, folder) = source;
        let scripts =
            scripts.into_iter().map(|(name, path, text)| (name, SourceFile { path, text })).collect();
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
        Ok(Call(internal::Call {
            function,
            scripts,
            folder,
            target,
            defines,
            tuned,
            weights,
            checkpoint,
            tensors,
            misaligned,
        }))
    }

    /// The fields of each `wavetile._call.Parameter`, whether the function is a factory, and whether it is tuned.
    #[expect(clippy::type_complexity)]
    fn outline(&self, py: Python) -> PyResult<(Vec<(String, bool, bool, Option<String>)>, bool, bool)> {
        let outline = py.detach(|| self.0.outline()).map_err(raise)?;
        let parameters =
            outline.parameters.into_iter().map(|it| (it.name, it.is_run_time, it.is_named, it.default));
        Ok((parameters.collect(), outline.is_factory, outline.is_tuned))
    }

    fn configurations(&self, py: Python) -> PyResult<Vec<Vec<(String, String)>>> {
        py.detach(|| self.0.configurations()).map_err(raise)
    }

    fn translate(&self, py: Python) -> PyResult<Translation> {
        py.detach(|| self.0.translate()).map(Translation).map_err(raise)
    }

    fn capture(&self, values: &Bound<PyDict>, folder: PathBuf) -> PyResult<PathBuf> {
        let inputs = inputs(values)?;
        values.py().detach(|| internal::capture(&self.0, inputs, &folder)).map_err(raise)
    }

    /// Gives each candidate's settings, cost and rejection, what they were ranked by, and how many were run now.
    /// A `bundle` gets the best one, with the records.
    #[expect(clippy::type_complexity)]
    fn tune(
        &self,
        site: &Site,
        values: &Bound<PyDict>,
        benchmarking: bool,
        records: PathBuf,
        bundle: Option<PathBuf>,
        progress: Py<PyAny>,
    ) -> PyResult<(Vec<(Settings, Option<u64>, Option<String>)>, String, usize)> {
        let inputs = inputs(values)?;
        let tune = || {
            let tuner = self
                .0
                .tuner(inputs)
                .map_err(raise)?
                .records(records)
                .knob("global.benchmarking", u8::from(benchmarking));
            let (tuner, mut before, mut tried) = (site.gpu.iter().fold(tuner, Tuner::device), None, 0);
            // Each result has been saved by then, so unwinding loses nothing.
            let report = |done, all| {
                tried = done - *before.get_or_insert(done);
                let told =
                    Python::attach(|py| py.check_signals().and_then(|()| progress.call1(py, (done, all))));
                told.unwrap_or_else(|raised| resume_unwind(Box::new(raised)));
            };
            let tuning = match catch_unwind(AssertUnwindSafe(|| tuner.run(report))) {
                Ok(tuning) => tuning.map_err(raise)?,
                Err(payload) => return Err(*payload.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
            };
            bundle.iter().try_for_each(|path| tuning.save(path)).map_err(raise)?;
            let candidates = tuning.candidates().iter().map(|candidate| {
                let settings = candidate.settings().map(|(name, value)| (name.to_owned(), value.to_owned()));
                (settings.collect(), candidate.cost(), candidate.rejection().map(str::to_owned))
            });
            Ok((candidates.collect(), tuning.basis(), tried))
        };
        values.py().detach(tune)
    }
}

/// A function's tile IR.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Translation(pub internal::Translation);

#[pymethods]
impl Translation {
    /// The function's host plan, as JSON.
    fn plan(&self) -> String {
        serde_json::to_string(&self.0.unit.plans[0]).expect("a plan is plain data")
    }

    #[getter]
    fn has_peeked(&self) -> bool {
        self.0.has_peeked
    }

    fn assembly(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.0.assembly()).map_err(raise)
    }

    /// The text, and the same as HTML.
    fn explain(&self, py: Python) -> PyResult<(String, String)> {
        py.detach(|| internal::explain(&self.0)).map_err(raise)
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
        let compilation = py.detach(|| translation.compile()).map_err(raise)?;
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
    py.detach(|| Tuner::merge(bundle, records)).map_err(raise)
}
