//! Writes a function in Rust instead of a script.
//!
//! [`Compiler::build`](crate::Compiler::build) hands a [`Builder`] to a closure. Each call adds to the function
//! what its namesake in a script would, with the same rules and errors. The first error ends the function and
//! comes back from `build`, pointing at the line of Rust that caused it.
//!
//! ```
//! use wavetile::{Compiler, DType, HostTensor, args};
//!
//! let compilation = Compiler::new().target("amd/mi300x")?.build("double", |f| {
//!     let n = f.size("n");
//!     let x = f.tensor("x", DType::F32, [n]);
//!     let y = f.output("y", DType::F32, [n]);
//!     f.kernel([n.ceil_div(256)], 128, |[block]| {
//!         f.parallel([256], |[i]| y.store([block * 256 + i], x.load([block * 256 + i]) * 2));
//!     });
//! })?;
//! let device = wavetile::emulator("amd/mi300x")?;
//! let x = device.upload(&HostTensor::from_slice(&[3], &[1.0f32, 2.0, 3.0])?)?;
//! let y = device.load(compilation.module())?.function("double")?.call(args![&x])?.single()?;
//! assert_eq!(y.download()?.to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), wavetile::Error>(())
//! ```

mod array;
mod value;
mod variant;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use wavetile_ir::builder::{self as inner, Builder as Inner};
use wavetile_ir::host::Checkpoint;
use wavetile_ir::intrinsic::Namespace;
use wavetile_ir::{Diagnostic, Schedule, Space, Span, Unit};
use wavetile_target_tags::{Target, Vendor};

use crate::DType;
use crate::compiler::refused;
pub use array::Array;
pub use value::{Operand, Results, Value};
pub use variant::{Primitive, Site, Variant};

/// The name of the parameter that takes the checkpoint.
const WEIGHTS: &str = "weights";

/// A function that is being written.
pub struct Builder {
    state: RefCell<State>,
    setting: Setting,
}

/// What a function is written for, and what the user has added to the compiler.
#[derive(Clone)]
pub(crate) struct Setting {
    pub target: Target,
    pub checkpoint: Option<Rc<Checkpoint>>,
    pub namespaces: Arc<[(Vendor, Namespace)]>,
    pub variants: Vec<Variant>,
}

struct State {
    inner: Inner,
    name: String,
    fault: Option<Diagnostic>,
    results: Vec<inner::Array>,
    weights: BTreeMap<String, inner::Array>,
    /// The variant that primitives must use here.
    forced: Option<String>,
}

impl Builder {
    fn around(inner: Inner, setting: Setting) -> Builder {
        let (name, fault, results, weights, forced) = Default::default();
        Builder { state: RefCell::new(State { inner, name, fault, results, weights, forced }), setting }
    }

    /// The tile IR of the function that `body` writes.
    pub(crate) fn write(name: &str, setting: Setting, body: impl FnOnce(&Builder)) -> crate::Result<Unit> {
        let mut builder = Builder::around(Inner::new(Unit::default(), name), setting);
        builder.state.get_mut().name = name.to_owned();
        body(&builder);
        let State { mut inner, fault, results, .. } = builder.state.into_inner();
        let sources = inner.sources().clone();
        fault.map_or_else(|| inner.finish(&results), Err).map_err(|fault| refused(&fault, &sources))
    }

    /// Does one step at the caller's line, unless an earlier one has failed.
    #[track_caller]
    fn step<T>(&self, work: impl FnOnce(&mut State) -> inner::Result<T>) -> Option<T> {
        let (caller, mut state) = (Location::caller(), self.state.borrow_mut());
        state.fault.is_none().then_some(())?;
        let file = state.inner.source(caller.file(), "");
        state.inner.at(Span { file, line: caller.line(), column: caller.column() - 1, length: 0 });
        work(&mut state).map_err(|fault| state.fault = Some(fault)).ok()
    }

    #[track_caller]
    fn value(&self, work: impl FnOnce(&mut Inner) -> inner::Result<inner::Value>) -> Value<'_> {
        Value { builder: self, inner: self.step(|state| work(&mut state.inner)).unwrap_or(0.into()) }
    }

    #[track_caller]
    fn array(&self, work: impl FnOnce(&mut State) -> inner::Result<inner::Array>) -> Array<'_> {
        Array { builder: self, place: self.step(work).map(Into::into) }
    }

    /// Fails the function if a handle is another builder's.
    #[track_caller]
    fn admit(&self, owner: &Builder) {
        if !std::ptr::eq(self, owner) {
            self.step::<()>(|state| {
                Err(state.inner.error("this uses a value of another function's builder"))
            });
        }
    }

    #[track_caller]
    fn operand(&self, operand: impl Operand) -> inner::Value {
        let value::sealed::Parts(owner, value) = operand.parts();
        self.admit(owner.unwrap_or(self));
        value
    }

    #[track_caller]
    fn operands<const N: usize>(&self, operands: [impl Operand; N]) -> [inner::Value; N] {
        let mut values = [0.into(); N];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = self.operand(operand);
        }
        values
    }

    /// Opens a block, fills it, and ends it.
    #[track_caller]
    fn block<'b, const N: usize>(
        &'b self,
        begin: impl FnOnce(&mut State) -> inner::Result<Vec<inner::Value>>,
        body: impl FnOnce([Value<'b>; N]),
    ) {
        if let Some(indices) = self.step(begin) {
            body(std::array::from_fn(|n| Value { builder: self, inner: indices[n] }));
            self.step(|state| state.inner.end());
        }
    }

    /// A number as a [`Value`], to stand in a list with others.
    #[track_caller]
    pub fn constant(&self, number: impl Operand) -> Value<'_> {
        Value { builder: self, inner: self.operand(number) }
    }

    /// A size that each call reads from a tensor's shape, as `T.dynamic` makes.
    #[track_caller]
    pub fn size(&self, name: &str) -> Value<'_> {
        self.value(|inner| inner.symbol(name, DType::I32))
    }

    /// Adds a parameter that is a number.
    #[track_caller]
    pub fn scalar(&self, name: &str, dtype: DType) -> Value<'_> {
        self.value(|inner| Ok(inner.scalar_argument(name, dtype)))
    }

    /// Adds a parameter that is a contiguous tensor.
    #[track_caller]
    pub fn tensor<const N: usize>(&self, name: &str, dtype: DType, shape: [impl Operand; N]) -> Array<'_> {
        let shape = self.operands(shape);
        self.array(|state| state.inner.tensor_argument(name, dtype, &shape, None))
    }

    /// Adds a tensor that the function returns, uninitialised.
    #[track_caller]
    pub fn output<const N: usize>(&self, name: &str, dtype: DType, shape: [impl Operand; N]) -> Array<'_> {
        let shape = self.operands(shape);
        self.array(|state| state.inner.empty(name, dtype, &shape).inspect(|&array| state.results.push(array)))
    }

    /// Adds a tensor that carries values from one kernel to a later one, uninitialised.
    #[track_caller]
    pub fn scratch<const N: usize>(&self, name: &str, dtype: DType, shape: [impl Operand; N]) -> Array<'_> {
        let shape = self.operands(shape);
        self.array(|state| state.inner.empty(name, dtype, &shape))
    }

    /// A tensor of the [checkpoint](crate::Compiler::params). The first adds a parameter, `weights`.
    #[track_caller]
    pub fn weight(&self, name: &str) -> Array<'_> {
        self.array(|State { inner, weights, .. }| {
            if let Some(&known) = weights.get(name) {
                return Ok(known);
            }
            let checkpoint = self
                .setting
                .checkpoint
                .as_ref()
                .ok_or_else(|| inner.error("the compiler was given no checkpoint"))?;
            let (dtype, shape) = checkpoint
                .weights
                .get(name)
                .ok_or_else(|| inner.error(format!("the checkpoint has no `{name}`")))?;
            let dtype = dtype.as_ref().map_err(|why| inner.error(why.clone()))?;
            if weights.is_empty() {
                inner.weights_argument(WEIGHTS)?;
            }
            Ok(*weights.entry(name.to_owned()).or_insert(inner.weight(name, *dtype, shape)?))
        })
    }

    /// Launches a kernel on a grid of up to three dimensions. `body` gets the workgroup's indices.
    #[track_caller]
    pub fn kernel<'b, const N: usize>(
        &'b self,
        grid: [impl Operand; N],
        threads: u32,
        body: impl FnOnce([Value<'b>; N]),
    ) {
        let grid = self.operands(grid);
        self.block(|state| state.inner.begin_kernel(&state.name, &grid, &[threads]), body);
    }

    #[track_caller]
    fn tile(&self, name: &str, space: Space, dtype: DType, shape: &[u32]) -> Array<'_> {
        let shape: Vec<inner::Value> = shape.iter().map(|&extent| extent.into()).collect();
        self.array(|state| state.inner.allocate(name, space, dtype, &shape))
    }

    /// A tile in shared memory, uninitialised.
    #[track_caller]
    pub fn shared(&self, name: &str, dtype: DType, shape: &[u32]) -> Array<'_> {
        self.tile(name, Space::Shared, dtype, shape)
    }

    /// A tile that is spread over the workgroup's registers, uninitialised.
    #[track_caller]
    pub fn fragment(&self, name: &str, dtype: DType, shape: &[u32]) -> Array<'_> {
        self.tile(name, Space::Fragment, dtype, shape)
    }

    /// An array for each thread, uninitialised.
    #[track_caller]
    pub fn local(&self, name: &str, dtype: DType, shape: &[u32]) -> Array<'_> {
        self.tile(name, Space::Local, dtype, shape)
    }

    /// The thread's index in its workgroup.
    #[track_caller]
    pub fn thread(&self) -> Value<'_> {
        self.value(|inner| inner.thread(0))
    }

    /// Independent iterations, spread over the workgroup's threads.
    #[track_caller]
    pub fn parallel<'b, const N: usize>(
        &'b self,
        extents: [impl Operand; N],
        body: impl FnOnce([Value<'b>; N]),
    ) {
        let dims = self.operands(extents).map(|extent| ("i", extent));
        self.block(|state| state.inner.begin_parallel(&dims), body);
    }

    #[track_caller]
    fn repeat<'b>(&'b self, count: impl Operand, schedule: Schedule, body: impl FnOnce(Value<'b>)) {
        let range = [0.into(), self.operand(count), 1.into()];
        self.block(|state| Ok(vec![state.inner.begin_for("k", range, schedule)?]), |[index]| body(index));
    }

    /// A loop over `0..count`.
    #[track_caller]
    pub fn serial<'b>(&'b self, count: impl Operand, body: impl FnOnce(Value<'b>)) {
        self.repeat(count, Schedule::Serial, body);
    }

    /// A loop over `0..count` that may have the copies of up to `stages` iterations under way.
    #[track_caller]
    pub fn pipelined<'b>(&'b self, count: impl Operand, stages: u32, body: impl FnOnce(Value<'b>)) {
        self.repeat(count, Schedule::Pipelined(stages), body);
    }

    /// Statements that each group of this many threads runs by itself, as in `T.scope`. `body` gets the group's index.
    #[track_caller]
    pub fn scope<'b>(&'b self, threads: u32, body: impl FnOnce(Value<'b>)) {
        self.block(|state| Ok(vec![state.inner.begin_scope(threads)?]), |[group]| body(group));
    }

    /// Has the variant of this name do the primitives that `body` writes, as `dispatch=` does.
    pub fn dispatch(&self, variant: &str, body: impl FnOnce()) {
        let outer = self.state.borrow_mut().forced.replace(variant.to_owned());
        body();
        self.state.borrow_mut().forced = outer;
    }

    /// Calls an instruction that takes numbers, named as it is in `T`: `rocm.s_setprio`, or `ext.NAME` for an
    /// [`Intrinsic`](crate::Intrinsic). It gives the numbers of its results.
    #[track_caller]
    pub fn call<'b>(&'b self, name: &str, arguments: &[Value<'b>]) -> Results<'b> {
        let mut given = Vec::new();
        for &argument in arguments {
            given.push(inner::Given::Values(vec![self.operand(argument)]));
        }
        let Setting { target, namespaces, .. } = &self.setting;
        let (space, own) = name.split_once('.').unwrap_or_default();
        let spaces = namespaces
            .iter()
            .filter(|(vendor, it)| (*vendor, &*it.name) == (target.architecture.vendor, space));
        let row = spaces
            .flat_map(|(_, it)| &it.rows)
            .rfind(|row| row.name == own && row.is_on(target.architecture.name));
        let results = self.step(|State { inner, .. }| {
            let row = row.ok_or_else(|| inner.error(format!("{target} has no instruction `{name}`")))?;
            inner.invoke(name, row, &given)
        });
        Results { builder: self, values: results.unwrap_or_default() }
    }

    /// Statements that run only where `condition` is true.
    #[track_caller]
    pub fn when(&self, condition: impl Operand, body: impl FnOnce()) {
        let condition = self.operand(condition);
        self.block(|state| state.inner.begin_if(condition).map(|()| Vec::new()), |[]| body());
    }
}
