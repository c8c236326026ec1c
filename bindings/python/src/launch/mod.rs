//! One call of compiled code, on a framework's tensors and stream, with results and scratch from its allocator.

mod emulated;
mod repeat;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use wavetile::{Arg, Args, DType, Device, Error, ErrorKind, Function, Outputs, Params, Stream, Tensor};
use wavetile_ir::bind::{self, Number, Solver};
use wavetile_ir::host::{Parameter, Plan, Step, Storage};
use wavetile_ir::{Size, host};
use wavetile_runtime::internal::{RecordedCall, error};

use self::repeat::{Repeat, Repeats};
use crate::allocator::{Allocator, Scratch};
use crate::arguments::{Arguments, Value};
use crate::array::{Array, in_bytes};
use crate::compile::{Compiled, Translation};
use crate::site::Site;
use crate::view::{TENSOR_HEADER, View, current_stream};
use crate::{autograd, raise, refusal};

/// What Python says of a launch: see `wavetile._call.Options`.
#[derive(FromPyObject)]
struct Options {
    names: Vec<String>,
    defaults: Vec<Py<PyAny>>,
    framework: Py<PyAny>,
    place: String,
    /// A `wavetile._call.Reach`.
    reach: u8,
    may_wait: bool,
    store_in: Option<PathBuf>,
}

/// The sizes for which a configuration was chosen, if not for all: those that round up to one power of two, or
/// only the call's own.
const BUCKET: u8 = 1;
const EXACT: u8 = 2;

/// What is passed for a parameter.
#[derive(Clone, Copy)]
enum Passed {
    Number(Number),
    Tensor,
    Weights,
}

#[pyclass(frozen, module = "wavetile._native")]
pub struct Launch {
    translation: Arc<wavetile::internal::Translation>,
    compiled: &'static Compiled,
    site: Py<Site>,
    options: Options,
    /// Where each parameter's value is among the arguments, which the defaults follow.
    slots: Vec<usize>,
    /// The same for just the tensors, each with whether it is written.
    tensors: Vec<(usize, bool)>,
    /// The function on the site's GPU.
    function: Option<Function>,
    /// The results that the framework allocates, by their index in the plan's tensors.
    results: Vec<(u32, Allocator)>,
    scratch: Option<Allocator>,
    /// Whether a call may wait, and so lets other threads run.
    blocks: bool,
    /// Whether the next call is waited for, so that no later one has to follow the stream that derived its weights.
    settles: AtomicBool,
    /// For the shapes of the results.
    solver: Solver,
    repeats: Repeats,
}

fn name<'p>(plan: &'p Plan, parameter: &'p Parameter) -> &'p str {
    match parameter {
        Parameter::Tensor(index) => &plan.tensors[*index as usize].name,
        Parameter::Scalar(index) => &plan.scalars[*index as usize].name,
        Parameter::Weights(name) => name,
    }
}

#[pymethods]
impl Launch {
    #[new]
    fn new(translation: &Translation, site: Bound<Site>, options: Options) -> PyResult<Launch> {
        let (py, gpu) = (site.py(), site.get().gpu.as_ref());
        let compiled = Compiled::of(py, translation)?;
        let function = gpu.map(|gpu| py.detach(|| compiled.on(gpu))).transpose().map_err(raise)?;
        let plan = compiled.plan();
        let slot = |parameter| {
            let (name, function, place) = (name(plan, parameter), &plan.name, &options.place);
            let missing = || refusal(format!("`{function}` needs the argument `{name}`\n --> {place}"));
            options.names.iter().position(|known| known == name).ok_or_else(missing)
        };
        let allocator = |dtype: DType| {
            options
                .framework
                .bind(py)
                .call_method1("allocator", (dtype.name(), gpu.map(Device::ordinal)))?
                .extract::<Option<Allocator>>()
        };
        let mut results = Vec::new();
        for &index in &plan.results {
            let tensor = &plan.tensors[index as usize];
            if tensor.storage == Storage::Allocated && results.iter().all(|(known, _)| *known != index) {
                results.extend(allocator(tensor.dtype)?.map(|allocator| (index, allocator)));
            }
        }
        let scratch = if gpu.is_some() { allocator(DType::U8)? } else { None };
        let has_weights = plan.parameters.iter().any(|parameter| matches!(parameter, Parameter::Weights(_)));
        let reports = plan.steps.iter().any(|step| matches!(step, Step::Report { .. } | Step::Store { .. }));
        let slots: Vec<usize> = plan.parameters.iter().map(slot).collect::<PyResult<_>>()?;
        let tensor = |(parameter, &slot): (&Parameter, &usize)| match parameter {
            Parameter::Tensor(index) => Some((slot, plan.tensors[*index as usize].written)),
            _ => None,
        };
        Ok(Launch {
            tensors: plan.parameters.iter().zip(&slots).filter_map(tensor).collect(),
            slots,
            blocks: has_weights || reports || scratch.is_none(),
            settles: (has_weights && options.may_wait).into(),
            solver: Solver::new(plan),
            repeats: Repeats::default(),
            translation: translation.0.clone(),
            site: site.unbind(),
            compiled,
            options,
            function,
            results,
            scratch,
        })
    }
}

/// A call's tensors: the arguments' views and then the supplied results', each with its index in the plan.
type Placed<'a, 'py> = SmallVec<[(u32, &'a View<'py>); 12]>;

type Results<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;

fn find<'a, 'py>(tensors: &Placed<'a, 'py>, index: u32) -> Option<&'a View<'py>> {
    tensors.iter().find(|(known, _)| *known == index).map(|(_, view)| *view)
}

impl Launch {
    /// Lets the words of these arguments vary wherever the compiled code does not depend on them.
    pub fn widen(&self, arguments: &Arguments, ranges: &mut [[u64; 2]]) {
        const ANY: [u64; 2] = [0, u64::MAX];
        let plan = self.compiled.plan();
        let is_dynamic = |size: &Size| size.eval(&|_| None).is_none();
        for (parameter, &slot) in plan.parameters.iter().zip(&self.slots) {
            match (parameter, arguments.values.get(slot)) {
                (Parameter::Scalar(index), Some((start, Value::Number(_))))
                    if self.options.reach != EXACT || plan.scalars[*index as usize].dtype.is_float() =>
                {
                    ranges[start + 1] = ANY
                }
                (Parameter::Tensor(index), Some((start, Value::Tensor(_))))
                    if !self.translation.has_peeked =>
                {
                    let host::Tensor { shape, strides, .. } = &plan.tensors[*index as usize];
                    let (extents, steps) = ranges[start + TENSOR_HEADER..].split_at_mut(shape.len());
                    for (axis, extent) in extents.iter_mut().enumerate() {
                        if is_dynamic(&shape[axis]) {
                            let most = extent[0].next_power_of_two();
                            *extent = match self.options.reach {
                                EXACT => *extent,
                                BUCKET => {
                                    let least = extent[0].min(most / 2 + 1);
                                    [least, most - least]
                                }
                                _ => ANY,
                            };
                        }
                        if strides.as_ref().is_none_or(|strides| is_dynamic(&strides[axis])) {
                            steps[axis] = ANY;
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// An error of the runtime's, with the function's line unless it has one of its own.
    #[cold]
    fn placed(&self, failure: Error) -> PyErr {
        let is_placed = failure.kind() != ErrorKind::Argument;
        raise(if is_placed {
            self.translation.with_folders(failure)
        } else {
            error(failure.kind(), format!("{failure}\n --> {}", self.options.place))
        })
    }

    /// Makes a call.
    #[inline]
    pub fn run<'py>(slf: &Bound<'py, Launch>, arguments: &mut Arguments<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (py, this) = (slf.py(), slf.get());
        let plan = this.compiled.plan();
        this.options.defaults.iter().try_for_each(|default| arguments.push(default.bind(py)))?;
        let mut results = Results::new();
        let repeat = this.repeats.find(py, &arguments.words);
        if !repeat.as_ref().map_or(Ok(false), |repeat| repeat.get().run(&arguments.tensors, &mut results))? {
            results.clear();
            let records = repeat.is_none() && !this.blocks && this.repeats.was_missed(&arguments.words);
            Launch::run_in_full(slf, arguments, records, &mut results)?;
        }
        let given = this.tensors.iter().filter_map(|&(slot, is_written)| match arguments.values[slot].1 {
            Value::Tensor(at) => Some((&arguments.tensors[at], is_written)),
            _ => None,
        });
        autograd::record((&plan.name, &this.options.place), given, &results)?;
        match &results[..] {
            [] => Ok(py.None().into_bound(py)),
            [only] => Ok(only.clone()),
            all => PyTuple::new(py, all).map(Bound::into_any),
        }
    }

    /// Makes a call that is no repeat. If it `records`, the next one like it will be.
    #[inline(never)]
    fn run_in_full<'py>(
        slf: &Bound<'py, Launch>,
        arguments: &Arguments<'py>,
        records: bool,
        results: &mut Results<'py>,
    ) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        let plan = this.compiled.plan();
        let mut views = SmallVec::<[View; 8]>::new();
        for tensor in &arguments.tensors {
            views.push(tensor.view(&arguments.words)?);
        }
        for (parameter, &slot) in plan.parameters.iter().zip(&this.slots) {
            if let (Parameter::Tensor(index), Value::Tensor(view)) = (parameter, &arguments.values[slot].1)
                && matches!(views[*view].dtype, DType::I8 | DType::U8)
            {
                views[*view].unpack(plan.tensors[*index as usize].dtype)?;
            }
        }
        let mut made = SmallVec::<[View; 2]>::new();
        let mut passed = SmallVec::<[Passed; 12]>::new();
        let mut tensors = Placed::new();
        let mut weights = None;
        for (parameter, &slot) in plan.parameters.iter().zip(&this.slots) {
            passed.push(match (parameter, &arguments.values[slot].1) {
                (Parameter::Tensor(index), Value::Tensor(view)) => {
                    let (view, host::Tensor { name, written, .. }) =
                        (&views[*view], &plan.tensors[*index as usize]);
                    if *written && view.is_read_only {
                        return Err(this.placed(error(
                            ErrorKind::Argument,
                            format!("argument `{name}` is written, but is read-only"),
                        )));
                    }
                    tensors.push((*index, view));
                    Passed::Tensor
                }
                (Parameter::Scalar(_), Value::Number(number)) => Passed::Number(*number),
                (Parameter::Weights(_), Value::Weights(given)) => {
                    weights = Some(given);
                    Passed::Weights
                }
                _ => return Err(this.wrong_kind(parameter)),
            });
        }
        if !this.results.is_empty() {
            this.allocate_results(py, &passed, &tensors, &mut made)?;
        }
        tensors.extend(this.results.iter().map(|(index, _)| *index).zip(&made));

        let framework = this.options.framework.bind(py);
        if let (Some(gpu), Some(function)) = (&this.site.get().gpu, &this.function) {
            let stream = tensors
                .first()
                .map_or_else(|| current_stream(framework, gpu), |(_, view)| view.stream(gpu))?;
            let mut borrowed = SmallVec::<[Tensor; 8]>::new();
            for (_, view) in &tensors {
                // SAFETY: a framework that allocates for us frees in stream order, and any other's call is waited for.
                borrowed.push(unsafe { view.borrow(gpu, view.address)? });
            }
            let params = weights.map(Bound::get).map(|weights| py.detach(|| weights.on(gpu)));
            let (params, scratch) =
                (params.transpose().map_err(raise)?, this.scratch.as_ref().map(Scratch::new));
            let mut args = this.args(&passed, &borrowed, params.as_ref());
            if let (Some(scratch), None) = (&scratch, &this.options.store_in) {
                // SAFETY: the allocator is that of the stream's framework, and the function has no graphs.
                args = unsafe { args.scratch_from(scratch) };
            }
            if records && let Some(repeat) = this.record(function, &args, &arguments.words, &views, &tensors)
            {
                this.repeats.add(Py::new(py, repeat)?);
            }
            let outputs = if this.blocks {
                py.detach(|| this.call_and_wait(function, &stream, args))
            } else {
                function.call_on(&stream, args)
            };
            for (&index, output) in
                plan.results.iter().zip(outputs.map_err(|failure| this.placed(failure))?.iter())
            {
                results.push(this.result(py, index, output, &tensors, scratch.as_ref())?);
            }
        } else {
            for (&index, array) in plan.results.iter().zip(emulated::run(slf, &passed, &tensors, weights)?) {
                results.push(match find(&tensors, index) {
                    Some(view) => view.object.clone(),
                    None => framework.call_method1("adopt", (array,))?,
                });
            }
        }
        Ok(())
    }

    /// A call's arguments. The tensors are those that are passed, and then the results that are supplied.
    fn args<'a>(&'a self, passed: &[Passed], tensors: &'a [Tensor], params: Option<&'a Params>) -> Args<'a> {
        let (plan, mut args, mut next) = (self.compiled.plan(), Args::new(), tensors.iter());
        for passed in passed {
            args = args.arg(match *passed {
                Passed::Number(Number::Bool(value)) => Arg::from(value),
                Passed::Number(Number::Int(value)) => value.into(),
                Passed::Number(Number::Float(value)) => value.into(),
                Passed::Tensor => next.next().expect("each has been borrowed").into(),
                Passed::Weights => params.expect("the kinds have been checked").into(),
            });
        }
        for ((index, _), tensor) in self.results.iter().zip(next) {
            // Supply results by position where possible, since a name that an argument shares would mean the argument.
            let is_in_order = self.results.len() == plan.results.len();
            args = if is_in_order {
                args.output(tensor)
            } else {
                args.named(&plan.tensors[*index as usize].name, tensor)
            };
        }
        self.options.store_in.iter().fold(args, Args::store_in)
    }

    /// `None` unless all the tensors are one framework's, it has DLPack's C table, and it allocates every result.
    #[cold]
    fn record(
        &self,
        function: &Function,
        args: &Args,
        words: &[u64],
        views: &[View],
        tensors: &Placed,
    ) -> Option<Repeat> {
        let plan = self.compiled.plan();
        let first = views.first()?;
        let exchange = first.kind.exchange?;
        let is_alike = |view: &View| view.kind.exchange.is_some_and(|its| std::ptr::eq(its, exchange));
        let is_whole =
            self.results.len() == plan.results.len() && tensors.len() == views.len() + self.results.len();
        if !is_whole || !tensors.iter().all(|(_, view)| is_alike(view)) {
            return None;
        }
        let call = RecordedCall::of(function, args)?;
        let made = &tensors[tensors.len() - self.results.len()..];
        let views = || views.iter().chain(made.iter().map(|(_, view)| *view));
        let place =
            |index| views().position(|view| find(tensors, index).is_some_and(|its| std::ptr::eq(its, view)));
        let py = first.object.py();
        let allocation = |((_, allocator), (_, view)): (&(u32, Allocator), &(u32, &View))| {
            let arguments =
                allocator.arguments(py, view.dtype, &mut view.shape.clone(), &mut view.strides.clone());
            Some((allocator.0.clone_ref(py), arguments.ok()?.unbind()))
        };
        Some(Repeat {
            words: words.to_vec(),
            call,
            exchange,
            location: first.location,
            allocations: self.results.iter().zip(made).map(allocation).collect::<Option<_>>()?,
            // The failure record has no place, and its address is not read.
            places: (0..plan.tensors.len() as u32).map(|index| place(index).unwrap_or(0)).collect(),
        })
    }

    #[cold]
    fn wrong_kind(&self, parameter: &Parameter) -> PyErr {
        let kind = match parameter {
            Parameter::Tensor(_) => "a tensor",
            Parameter::Scalar(_) => "a number of at most 64 bits",
            Parameter::Weights(_) => "a `wavetile.Params`",
        };
        self.placed(error(
            ErrorKind::Argument,
            format!("argument `{}` must be {kind}", name(self.compiled.plan(), parameter)),
        ))
    }

    fn allocate_results<'py>(
        &self,
        py: Python<'py>,
        passed: &[Passed],
        tensors: &Placed,
        made: &mut SmallVec<[View<'py>; 2]>,
    ) -> PyResult<()> {
        let plan = self.compiled.plan();
        let refused = |failure: bind::BindError| self.placed(failure.into());
        let mut bound = bind::Bound::new(plan);
        for pair in plan.parameters.iter().zip(passed) {
            if let (Parameter::Scalar(index), Passed::Number(number)) = pair {
                bound.pass(*index, *number).map_err(refused)?;
            }
        }
        bound.solve(&self.solver, |index| find(tensors, index).map(View::given)).map_err(refused)?;
        for (index, allocator) in &self.results {
            let declared = &plan.tensors[*index as usize];
            let (mut shape, mut strides) =
                (bound.shape(declared).map_err(refused)?, bound.strides(declared).map_err(refused)?);
            made.push(allocator.allocate(py, declared.dtype, &mut shape, &mut strides)?);
        }
        Ok(())
    }

    fn call_and_wait(&self, function: &Function, stream: &Stream, args: Args) -> wavetile::Result<Outputs> {
        let outputs = function.call_on(stream, args);
        // Even a call that failed may have launched something.
        if self.scratch.is_none() || self.settles.swap(false, Ordering::Relaxed) {
            stream.synchronize()?;
        }
        outputs
    }

    /// A result on a GPU as the framework's own: a tensor that it knows, a view of one, or else memory of ours.
    fn result<'py>(
        &self,
        py: Python<'py>,
        index: u32,
        output: &Tensor,
        tensors: &Placed<'_, 'py>,
        scratch: Option<&Scratch>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Some(view) = find(tensors, index) {
            return Ok(view.object.clone());
        }
        let framework = self.options.framework.bind(py);
        if let (Storage::View { base, .. }, Some(scratch)) =
            (&self.compiled.plan().tensors[index as usize].storage, scratch)
        {
            let is_scratch = self.compiled.plan().tensors[*base as usize].storage == Storage::Allocated;
            if let Some((start, object)) = find(tensors, *base)
                .map(|view| (view.address, view.object.clone()))
                .or_else(|| scratch.around(py, output.address()).filter(|_| is_scratch))
            {
                let (mut shape, mut strides) = (output.shape().to_vec(), output.strides().to_vec());
                in_bytes(output.dtype(), &mut shape, &mut strides)?;
                return framework.call_method1(
                    "view",
                    (object, output.address() - start, output.dtype().name(), shape, strides),
                );
            }
        }
        framework.call_method1("adopt", (Array::of(output.clone(), false).map_err(raise)?,))
    }
}
