//! One call of compiled code, on a framework's tensors and stream, with results and scratch from its allocator.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use wavetile::{Arg, Args, DType, Device, Error, ErrorKind, Function, Outputs, Stream, Tensor};
use wavetile_ir::bind::{self, Number};
use wavetile_ir::host::{Parameter, Plan, Step, Storage};
use wavetile_ir::{Size, host};
use wavetile_runtime::internal::{self, error};

use crate::allocator::{Allocator, Scratch};
use crate::arguments::{Arguments, TENSOR_HEADER, Value};
use crate::array::{Array, in_bytes};
use crate::compile::{Compiled, Translation};
use crate::mirror::{Mirror, Stretch};
use crate::repeat::Repeat;
use crate::site::Site;
use crate::view::{View, current_stream};
use crate::{raise, refusal};

/// What Python says of a launch: see `wavetile._call.Options`.
#[derive(FromPyObject)]
struct Options {
    names: Vec<String>,
    defaults: Vec<Py<PyAny>>,
    framework: Py<PyAny>,
    place: String,
    is_tuned: bool,
    may_wait: bool,
    store_in: Option<PathBuf>,
}

#[pyclass(frozen, module = "wavetile._native")]
pub struct Launch {
    compiled: &'static Compiled,
    site: Py<Site>,
    options: Options,
    has_peeked: bool,
    /// Where each parameter's value is among the arguments, which the defaults follow.
    slots: Vec<usize>,
    /// The function on the site's GPU.
    function: Option<Function>,
    /// The results that the framework allocates, by their index in the plan's tensors.
    results: Vec<(u32, Allocator)>,
    scratch: Option<Allocator>,
    /// Whether a call may wait, and so lets other threads run.
    blocks: bool,
    /// Whether the next call is waited for, so that no later one has to follow the stream that derived its weights.
    settles: AtomicBool,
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
        Ok(Launch {
            slots: plan.parameters.iter().map(slot).collect::<PyResult<_>>()?,
            blocks: has_weights || reports || scratch.is_none(),
            settles: (has_weights && options.may_wait).into(),
            has_peeked: translation.0.has_peeked,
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

impl Launch {
    /// Lets the words of these arguments vary wherever the compiled code does not depend on them.
    pub fn widen(&self, arguments: &Arguments, ranges: &mut [[u64; 2]]) {
        const ANY: [u64; 2] = [0, u64::MAX];
        let plan = self.compiled.plan();
        let is_dynamic = |size: &Size| size.eval(&|_| None).is_none();
        for (parameter, &slot) in plan.parameters.iter().zip(&self.slots) {
            match (parameter, arguments.values.get(slot)) {
                (Parameter::Scalar(_), Some((start, Value::Number(_)))) => ranges[start + 1] = ANY,
                (Parameter::Tensor(index), Some((start, Value::Tensor(_)))) if !self.has_peeked => {
                    let host::Tensor { shape, strides, .. } = &plan.tensors[*index as usize];
                    let (extents, steps) = ranges[start + TENSOR_HEADER..].split_at_mut(shape.len());
                    for (axis, extent) in extents.iter_mut().enumerate() {
                        if is_dynamic(&shape[axis]) {
                            // Tuning holds for the sizes that round up to one power of two.
                            let most = extent[0].next_power_of_two();
                            *extent =
                                if self.options.is_tuned { [extent[0].min(most / 2 + 1), most] } else { ANY };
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
            failure
        } else {
            error(failure.kind(), format!("{failure}\n --> {}", self.options.place))
        })
    }

    /// Makes a call. It fills `repeat` if it is given one, and if the call can be repeated.
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        arguments: &mut Arguments<'py>,
        repeat: Option<&mut Option<Repeat>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.options.defaults.iter().try_for_each(|default| arguments.push(default.bind(py)))?;
        let (plan, arguments, mut made) = (self.compiled.plan(), &*arguments, SmallVec::<[View; 2]>::new());
        let (mut tensors, mut weights) = (Placed::new(), None);
        for (parameter, &slot) in plan.parameters.iter().zip(&self.slots) {
            match (parameter, &arguments.values[slot].1) {
                (Parameter::Tensor(index), Value::Tensor(view)) => {
                    let (view, host::Tensor { name, written, .. }) =
                        (&arguments.views[*view], &plan.tensors[*index as usize]);
                    if *written && view.is_read_only {
                        return Err(self.placed(error(
                            ErrorKind::Argument,
                            format!("argument `{name}` is written, but is read-only"),
                        )));
                    }
                    tensors.push((*index, view));
                }
                (Parameter::Scalar(_), Value::Number(_)) => {}
                (Parameter::Weights(_), Value::Weights(given)) => weights = Some(given.get()),
                _ => return Err(self.wrong_kind(parameter)),
            }
        }
        if !self.results.is_empty() {
            self.allocate_results(py, arguments, &tensors, &mut made)?;
        }
        tensors.extend(self.results.iter().map(|(index, _)| *index).zip(&made));

        let emulated = self.function.is_none().then(|| self.emulate(py, &tensors)).transpose()?;
        let (device, function, stream) = match (&emulated, &self.site.get().gpu, &self.function) {
            (Some((device, function, _)), ..) => (device, function, device.stream().clone()),
            (None, Some(gpu), Some(function)) => {
                let unseen = || current_stream(self.options.framework.bind(py), gpu);
                (gpu, function, tensors.first().map_or_else(unseen, |(_, view)| view.stream(gpu))?)
            }
            _ => unreachable!("a GPU has its function"),
        };
        let (mirror, mut borrowed) =
            (emulated.as_ref().map(|(.., mirror)| mirror), SmallVec::<[Tensor; 8]>::new());
        for (position, (_, view)) in tensors.iter().enumerate() {
            // SAFETY: a framework that allocates for us frees in stream order, and any other's call is waited for.
            borrowed.push(unsafe {
                view.borrow(device, mirror.map_or(view.address, |mirror| mirror.address(position)))?
            });
        }
        let params = weights.map(|weights| py.detach(|| weights.on(device))).transpose().map_err(raise)?;
        let scratch = self.scratch.as_ref().map(Scratch::new);

        let (mut args, mut next) = (Args::new(), borrowed.iter());
        for &slot in &self.slots {
            args = args.arg(match arguments.values[slot].1 {
                Value::Number(Number::Bool(value)) => Arg::from(value),
                Value::Number(Number::Int(value)) => value.into(),
                Value::Number(Number::Float(value)) => value.into(),
                Value::Tensor(_) => next.next().expect("each has been borrowed").into(),
                _ => params.as_ref().expect("the kinds have been checked").into(),
            });
        }
        for ((index, _), tensor) in self.results.iter().zip(next) {
            // A result that an argument has given its name to can only be supplied in order.
            let is_in_order = self.results.len() == plan.results.len();
            args = if is_in_order {
                args.output(tensor)
            } else {
                args.named(&plan.tensors[*index as usize].name, tensor)
            };
        }
        if let Some(path) = &self.options.store_in {
            args = args.store_in(path);
        } else if let Some(scratch) = &scratch {
            // SAFETY: the allocator is that of the stream's framework, and the function has no graphs.
            args = unsafe { args.scratch_from(scratch) };
        }
        if let Some(repeat) = repeat.filter(|_| !self.blocks) {
            *repeat = self.repeat(py, &args, arguments, &tensors);
        }
        let outputs = if self.blocks {
            py.detach(|| self.call_and_wait(function, &stream, args, mirror))
        } else {
            function.call_on(&stream, args)
        };
        let outputs = outputs.map_err(|failure| self.placed(failure))?;

        let result = |position: usize| {
            self.result(py, plan.results[position], &outputs[position], &tensors, scratch.as_ref())
        };
        match outputs.len() {
            0 => Ok(py.None().into_bound(py)),
            1 => result(0),
            count => {
                PyTuple::new(py, (0..count).map(result).collect::<PyResult<Vec<_>>>()?).map(Bound::into_any)
            }
        }
    }

    fn repeat(&self, py: Python, args: &Args, arguments: &Arguments, tensors: &Placed) -> Option<Repeat> {
        let (plan, given) = (self.compiled.plan(), tensors.len() - self.results.len());
        // A sketch must see every tensor, and the results must be just what is allocated.
        let is_seen = |view: &View| view.kind.exchange.is_some() && view.dtype.bits() >= 8;
        if given != arguments.views.len()
            || !arguments.views.iter().all(is_seen)
            || self.results.len() != plan.results.len()
        {
            return None;
        }
        let (launch, (_, first)) = (internal::Repeat::of(self.function.as_ref()?, args)?, tensors.first()?);
        let count = arguments.values.len() - self.options.defaults.len();
        let slots = self.slots.iter().filter(|&&slot| matches!(arguments.values[slot].1, Value::Tensor(_)));
        let mut places = vec![0; plan.tensors.len()];
        for ((index, _), place) in tensors.iter().zip(slots.copied().chain(count..)) {
            places[*index as usize] = place;
        }
        let allocation = |((_, allocator), (_, view)): (&(u32, Allocator), &(u32, &View))| {
            let arguments =
                allocator.arguments(py, view.dtype, &mut view.shape.clone(), &mut view.strides.clone());
            Some((allocator.0.clone_ref(py), arguments.ok()?.unbind()))
        };
        let allocations =
            self.results.iter().zip(&tensors[given..]).map(allocation).collect::<Option<_>>()?;
        Some(Repeat { launch, exchange: first.kind.exchange?, location: first.location, allocations, places })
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
        arguments: &Arguments,
        tensors: &Placed,
        made: &mut SmallVec<[View<'py>; 2]>,
    ) -> PyResult<()> {
        let plan = self.compiled.plan();
        let tensor = |index| tensors.iter().find(|(known, _)| *known == index).map(|(_, view)| view.given());
        let scalar = |index| {
            let position =
                plan.parameters.iter().position(|parameter| *parameter == Parameter::Scalar(index))?;
            if let Value::Number(number) = arguments.values[self.slots[position]].1 {
                Some(number)
            } else {
                None
            }
        };
        let refused = |failure: bind::BindError| self.placed(failure.into());
        let bound = bind::bind(plan, tensor, scalar).map_err(refused)?;
        for (index, allocator) in &self.results {
            let declared = &plan.tensors[*index as usize];
            let (mut shape, mut strides) =
                (bound.shape(declared).map_err(refused)?, bound.strides(declared).map_err(refused)?);
            made.push(allocator.allocate(py, declared.dtype, &mut shape, &mut strides)?);
        }
        Ok(())
    }

    /// The emulator, the function on it, and copies of the tensors there.
    fn emulate(&self, py: Python, tensors: &Placed) -> PyResult<(Device, Function, Mirror)> {
        let stretch = |(index, view): &(u32, &View)| {
            let host::Tensor { storage, written, .. } = &self.compiled.plan().tensors[*index as usize];
            let bytes = view.address..view.address.saturating_add(view.span());
            Stretch { bytes, has_values: *storage == Storage::Argument, is_written: *written }
        };
        let stretches = tensors.iter().map(stretch).collect();
        let prepare = || {
            let device = self.site.get().device()?;
            // SAFETY: the views outlive the call, and none that is written is read-only.
            let mirror = unsafe { Mirror::new(&device, stretches)? };
            self.compiled.on(&device).map(|function| (device, function, mirror))
        };
        py.detach(prepare).map_err(raise)
    }

    fn call_and_wait(
        &self,
        function: &Function,
        stream: &Stream,
        args: Args,
        mirror: Option<&Mirror>,
    ) -> wavetile::Result<Outputs> {
        let outputs = function.call_on(stream, args);
        // Even a call that failed may have launched something.
        if self.scratch.is_none() || self.settles.swap(false, Ordering::Relaxed) {
            stream.synchronize()?;
        }
        outputs.and_then(|outputs| mirror.map_or(Ok(()), Mirror::write_back).map(|()| outputs))
    }

    /// A result as the framework's own: a tensor that it knows, a view of one, or else memory of ours.
    fn result<'py>(
        &self,
        py: Python<'py>,
        index: u32,
        output: &Tensor,
        tensors: &Placed<'_, 'py>,
        scratch: Option<&Scratch>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let known = |index| tensors.iter().find(|(known, _)| *known == index).map(|(_, view)| *view);
        if let Some(view) = known(index) {
            return Ok(view.object.clone());
        }
        let framework = self.options.framework.bind(py);
        if let (Storage::View { base, .. }, Some(scratch)) =
            (&self.compiled.plan().tensors[index as usize].storage, scratch)
        {
            let is_scratch = self.compiled.plan().tensors[*base as usize].storage == Storage::Allocated;
            if let Some((start, object)) = known(*base)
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
        Array::adopted(output.clone(), self.function.is_none(), framework)
    }
}
