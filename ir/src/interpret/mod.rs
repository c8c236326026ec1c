//! The interpreter, which gives the meaning of tile IR and host plans. It is the reference for every back end,
//! so it knows nothing of layouts, variants or schedules.
//!
//! Workgroups run one after another, and a workgroup's threads in lockstep. Where the IR leaves a choice, it
//! takes the most accurate: functions and sums are computed in `float64` and rounded at the end. Where the IR
//! gives no meaning, it stops with an error that names the line: a read of memory that nothing wrote, an index
//! outside a tile, iterations of a parallel loop that depend on each other, or a barrier that only some threads
//! reach.

mod access;
mod concurrent;
mod memory;
mod primitive;
mod race;
mod sanitize;
mod scalar;
mod unwritten;
mod workgroup;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use crate::bind::{self, BindError, Bound, Given, Number};
use crate::host::{Launch, Operand, Parameter, Plan, Step, Storage};
use crate::{DType, Diagnostic, Span, Unit, log, number};
pub use memory::reach;
use memory::{Memory, Window};
use sanitize::{Node, Slice};
use workgroup::Passed;

/// The steps that one workgroup may take, unless [`Interpreter::step_limit`] says otherwise. A step is about one
/// operation in every thread.
pub const STEP_LIMIT: u64 = 1 << 25;

/// A tensor on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The element type.
    pub dtype: DType,
    /// The extents, outermost first.
    pub shape: Vec<u64>,
    /// Strides in elements; `None` is contiguous and row-major.
    pub strides: Option<Vec<u64>>,
    /// The elements, little-endian.
    pub bytes: Vec<u8>,
}

impl Array {
    /// A contiguous array of these bit patterns, in row-major order.
    pub fn from_bits(dtype: DType, shape: &[u64], bits: impl IntoIterator<Item = u64>) -> Array {
        let count: u64 = shape.iter().product();
        let mut bytes = vec![0; (count * u64::from(dtype.bits())).div_ceil(8) as usize];
        (0..count as usize).zip(bits).for_each(|(n, bits)| memory::put(&mut bytes, dtype, n, bits));
        Array { dtype, shape: shape.to_vec(), strides: None, bytes }
    }

    /// A contiguous array of these numbers, each cast to `dtype`.
    pub fn from_values(dtype: DType, shape: &[u64], values: impl IntoIterator<Item = f64>) -> Array {
        let cast = |value: f64| scalar::cast(DType::F64, dtype, value.to_bits());
        Array::from_bits(dtype, shape, values.into_iter().map(cast))
    }

    /// The same elements at other strides, with zeros between them.
    pub fn with_strides(&self, strides: &[u64]) -> Array {
        let mut bytes = Array::from_bits(self.dtype, &[reach(&self.shape, strides)], []).bytes;
        for (offset, bits) in memory::offsets(&self.shape, strides.to_vec()).zip(self.bits()) {
            memory::put(&mut bytes, self.dtype, offset, bits);
        }
        Array { dtype: self.dtype, shape: self.shape.clone(), strides: Some(strides.to_vec()), bytes }
    }

    /// The bit pattern of each element, in row-major order.
    pub fn bits(&self) -> impl Iterator<Item = u64> {
        let strides = self.strides.clone().unwrap_or_else(|| bind::contiguous_strides(&self.shape));
        memory::offsets(&self.shape, strides).map(|offset| memory::get(&self.bytes, self.dtype, offset))
    }

    /// Each element as the nearest `f64`, in row-major order.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.bits().map(|bits| self.value_of(bits))
    }

    /// The nearest `f64` to an element with these bits.
    pub fn value_of(&self, bits: u64) -> f64 {
        f64::from_bits(scalar::cast(self.dtype, DType::F64, bits))
    }
}

/// What a caller passes for one parameter.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// A tensor.
    Tensor(Array),
    /// A number.
    Scalar(Number),
}

/// A tensor that a function returned or wrote in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// Its index in [`Plan::tensors`].
    pub tensor: u32,
    /// Its contents, contiguous, with zeros where nothing was written.
    pub array: Array,
    /// For each element, whether the caller or a kernel gave it a value.
    pub defined: Vec<bool>,
}

/// Reads a checkpoint's weight by name, or says why it cannot.
pub type Weights<'a> = &'a dyn Fn(&str) -> Result<Array, String>;

/// Runs the functions of a unit that has passed [`verify::unit`](crate::verify::unit).
#[derive(Clone, Copy)]
pub struct Interpreter<'a> {
    unit: &'a Unit,
    weights: Option<Weights<'a>>,
    step_limit: u64,
    print: &'a dyn Fn(&str),
    first_nan: Option<&'a OnceCell<Diagnostic>>,
    stop: Option<&'a AtomicBool>,
    /// The part that is run, if not all is.
    slice: Option<&'a Slice>,
}

/// The tensors that a call hands back: those that the plan returns, then the other arguments that it writes.
pub fn outputs(plan: &Plan) -> Vec<u32> {
    let written = plan.parameters.iter().filter_map(|parameter| match *parameter {
        Parameter::Tensor(index) if plan.tensors[index as usize].written => Some(index),
        _ => None,
    });
    plan.results.iter().copied().chain(written.filter(|index| !plan.results.contains(index))).collect()
}

fn refusal(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Span::default(), message)
}

impl From<BindError> for Diagnostic {
    fn from(error: BindError) -> Diagnostic {
        refusal(error.0)
    }
}

impl<'a> Interpreter<'a> {
    /// An interpreter with no checkpoint.
    pub fn new(unit: &'a Unit) -> Interpreter<'a> {
        Interpreter {
            unit,
            weights: None,
            step_limit: STEP_LIMIT,
            print: &|_| {},
            first_nan: None,
            stop: None,
            slice: None,
        }
    }

    /// Supplies the checkpoint.
    pub fn weights(self, weights: Weights<'a>) -> Interpreter<'a> {
        Interpreter { weights: Some(weights), ..self }
    }

    /// Takes what kernels print, in whole lines, which is otherwise dropped.
    pub fn print(self, print: &'a dyn Fn(&str)) -> Interpreter<'a> {
        Interpreter { print, ..self }
    }

    /// Puts here the first statement that reads or writes a NaN.
    pub fn first_nan(self, first_nan: &'a OnceCell<Diagnostic>) -> Interpreter<'a> {
        Interpreter { first_nan: Some(first_nan), ..self }
    }

    /// Ends a run with an error once this is set.
    pub fn stop_when(self, stop: &'a AtomicBool) -> Interpreter<'a> {
        Interpreter { stop: Some(stop), ..self }
    }

    /// Replaces [`STEP_LIMIT`].
    pub fn step_limit(self, step_limit: u64) -> Interpreter<'a> {
        Interpreter { step_limit, ..self }
    }

    /// Calls one of the unit's plans with every argument but the checkpoint, by name, and gives its [`outputs`]
    /// and then what it [stores](Plan::stores).
    pub fn run(self, plan: &Plan, arguments: &BTreeMap<String, Argument>) -> Result<Vec<Output>, Diagnostic> {
        let tensor = |index: u32| {
            let declared = &plan.tensors[index as usize];
            match arguments.get(&declared.name) {
                Some(Argument::Tensor(array)) if declared.storage == Storage::Argument => Some(array),
                _ => None,
            }
        };
        let given = |index| {
            tensor(index).map(|array| Given {
                dtype: array.dtype,
                shape: &array.shape,
                strides: array.strides.as_deref(),
            })
        };
        let scalar = |index: u32| match arguments.get(&plan.scalars[index as usize].name) {
            Some(Argument::Scalar(number)) => Some(*number),
            _ => None,
        };
        let bound = bind::bind(plan, given, scalar)?;
        let mut call =
            PlanRun { interpreter: self, plan, bound, memories: Vec::new(), owners: BTreeMap::new() };
        for parameter in &plan.parameters {
            if let Parameter::Tensor(index) = *parameter {
                let missing =
                    || refusal(format!("tensor `{}` is missing", plan.tensors[index as usize].name));
                call.own(index, Memory::holding(tensor(index).ok_or_else(missing)?.bytes.clone()));
            }
        }
        if let Some((index, _)) = plan.failures() {
            call.own(index, Memory::holding(vec![0; 8 * log::HEADER as usize]));
        }
        let mut stored = Vec::new();
        for (position, step) in plan.steps.iter().enumerate() {
            match step {
                Step::Allocate(index) => call.allocate(*index)?,
                Step::Launch(launch) => {
                    let outcome = call.launch(launch);
                    // What was printed before a fault helps to find it, and a failed assertion may be its cause.
                    let outcome = call.check_assertions().and(outcome);
                    if let (Err(_), Some(Step::Report { tensor, messages })) =
                        (&outcome, plan.steps.get(position + 1))
                    {
                        call.report(*tensor, messages)?;
                    }
                    outcome?;
                }
                Step::Report { tensor, messages } => call.report(*tensor, messages)?,
                Step::Store { tensor, .. } => stored.push(call.output(*tensor)?),
                Step::Prefetch(_) | Step::Release(_) => {}
            }
        }
        outputs(plan).into_iter().map(|index| call.output(index)).chain(stored.into_iter().map(Ok)).collect()
    }
}

/// One call of a plan, under way.
struct PlanRun<'a> {
    interpreter: Interpreter<'a>,
    plan: &'a Plan,
    bound: Bound<'a>,
    memories: Vec<Memory>,
    /// The memory of each tensor that has its own.
    owners: BTreeMap<u32, usize>,
}

impl PlanRun<'_> {
    fn needs(&self, node: Node) -> bool {
        self.interpreter.slice.is_none_or(|slice| slice.has(node))
    }

    fn own(&mut self, index: u32, memory: Memory) {
        self.owners.insert(index, self.memories.len());
        self.memories.push(memory);
    }

    fn allocate(&mut self, index: u32) -> Result<(), Diagnostic> {
        let tensor = &self.plan.tensors[index as usize];
        let reach = memory::reach(&self.bound.shape(tensor)?, &self.bound.strides(tensor)?);
        self.own(index, Memory::unwritten(&tensor.name, tensor.dtype, reach).map_err(refusal)?);
        Ok(())
    }

    /// Gives a weight its memory and contents, on first use.
    fn make_resident(&mut self, index: u32) -> Result<(), Diagnostic> {
        let tensor = &self.plan.tensors[index as usize];
        if !self.needs(Node::Tensor(index)) {
            return self.allocate(index);
        }
        if let Storage::Derived { launches, .. } = &tensor.storage {
            self.allocate(index)?;
            return launches.iter().try_for_each(|launch| self.launch(launch));
        }
        let (name, shape) = (&tensor.name, self.bound.shape(tensor)?);
        let missing = || refusal(format!("`{}` needs a checkpoint", self.plan.name));
        let array = self.interpreter.weights.ok_or_else(missing)?(name).map_err(refusal)?;
        if (array.dtype, &array.shape) != (tensor.dtype, &shape) {
            return Err(refusal(format!(
                "weight `{name}` must be {} of shape {}, but is {} of shape {}",
                tensor.dtype,
                bind::tuple(shape),
                array.dtype,
                bind::tuple(array.shape)
            )));
        }
        self.own(index, Memory::holding(array.bytes));
        Ok(())
    }

    fn window(&mut self, index: u32) -> Result<Window, Diagnostic> {
        let tensor = &self.plan.tensors[index as usize];
        let (owner, start) = match &tensor.storage {
            Storage::View { base, offset } => (*base, self.bound.count(offset, "the offset", tensor)?),
            _ => (index, 0),
        };
        if !self.owners.contains_key(&owner) {
            self.make_resident(owner)?;
        }
        let (shape, strides) = (self.bound.shape(tensor)?, self.bound.strides(tensor)?);
        let window = Window {
            memory: self.owners[&owner],
            start: start as usize,
            dtype: tensor.dtype,
            shape,
            strides,
        };
        window.check(&tensor.name, &self.memories).map_err(refusal)?;
        Ok(window)
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), Diagnostic> {
        let kernel = &self.interpreter.unit.kernels[launch.kernel as usize];
        if self.interpreter.slice.is_some() && !kernel.body.iter().any(|stmt| self.needs(Node::Place(stmt))) {
            return Ok(());
        }
        let mut arguments = Vec::new();
        for operand in &launch.arguments {
            arguments.push(match *operand {
                Operand::Tensor(index) => Passed::Tensor(self.window(index)?),
                Operand::Scalar(index) => {
                    let dtype = self.plan.scalars[index as usize].dtype;
                    Passed::Scalar(number::encode_int(dtype, self.bound.bits(index).into()))
                }
            });
        }
        workgroup::launch(kernel, arguments, &mut self.memories, &self.interpreter)
    }

    fn words(&mut self, tensor: u32) -> Result<Vec<u64>, Diagnostic> {
        let window = self.window(tensor)?;
        let places = 0..reach(&window.shape, &window.strides);
        Ok(places.map_while(|at| window.read(&self.memories, at as usize)).collect())
    }

    fn check_assertions(&mut self) -> Result<(), Diagnostic> {
        let Some((tensor, assertions)) = self.plan.failures() else { return Ok(()) };
        log::failure(assertions, &self.words(tensor)?).map_or(Ok(()), |failure| Err(refusal(failure)))
    }

    fn report(&mut self, tensor: u32, messages: &[log::Message]) -> Result<(), Diagnostic> {
        let report = log::read(messages, &self.words(tensor)?);
        (self.interpreter.print)(&report.printed);
        report.failure.map_or(Ok(()), |failure| Err(refusal(failure)))
    }

    fn output(&mut self, tensor: u32) -> Result<Output, Diagnostic> {
        if !self.needs(Node::Tensor(self.plan.owner(tensor))) {
            return Ok(Output { tensor, array: Array::from_bits(DType::U8, &[0], []), defined: Vec::new() });
        }
        let window = self.window(tensor)?;
        let count = window.shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent));
        memory::size(&self.plan.tensors[tensor as usize].name, window.dtype, count).map_err(refusal)?;
        let elements = || {
            memory::offsets(&window.shape, window.strides.clone()).map(|at| window.read(&self.memories, at))
        };
        let array = Array::from_bits(window.dtype, &window.shape, elements().map(|bits| bits.unwrap_or(0)));
        Ok(Output { tensor, array, defined: elements().map(|bits| bits.is_some()).collect() })
    }
}
