//! The host level: a function's parameters, tensors and weights, and its finished plan.

use super::array::Backing;
use super::{Array, Builder, MAX_RANK, Result, Value};
use crate::host::{Checkpoint, Parameter, Step, Storage, Tensor};
use crate::spelling::misspelt;
use crate::{Binary, Buffer, BufferId, DType, Diagnostic, Expr, ExprId, MAX_DYNAMIC_SIZE, Size, Space, Unit};

/// The most tensors, and the most steps, in a plan.
pub(super) const MAX_PLAN_LENGTH: usize = 100_000;

/// What a global buffer is to the plan.
#[derive(Clone, Copy)]
pub(super) struct Global {
    pub tensor: u32,
    /// The tensor that owns the memory.
    pub owner: u32,
    /// Where it starts in that tensor, in bytes.
    pub offset: ExprId,
    /// When it was last declared. A kernel takes its tensors in this order.
    pub declared: u32,
}

impl Builder {
    /// Sizes as expressions over the plan's scalars.
    pub(super) fn host_extents(&mut self, sizes: &[Value], what: &str) -> Result<Vec<ExprId>> {
        if sizes.len() > MAX_RANK {
            return Err(self.error(format!("a tensor has at most {MAX_RANK} dimensions")));
        }
        let mut extents = Vec::new();
        for &size in sizes {
            let id = self.integer(size, what)?;
            extents.push(self.resolve(id));
            if let Some(negative) = self.exprs.as_int(extents[extents.len() - 1]).filter(|&size| size < 0) {
                return Err(self.error(format!("{what} cannot be negative, and this is {negative}")));
            }
        }
        Ok(extents)
    }

    fn host_sizes(&mut self, extents: &[ExprId], what: &str) -> Result<Vec<Size>> {
        for &extent in extents {
            // The host computes in 64 bits, and a kernel must come to the same number.
            let grows = |expr: &Expr| matches!(expr, Expr::Binary(Binary::Mul | Binary::Shl, ..));
            if self.exprs.dtype(extent) == DType::I32
                && (self.exprs.any(extent, grows) || self.may_wrap(extent))
            {
                let fits = self.exprs.binary_int(Binary::Le, extent, MAX_DYNAMIC_SIZE);
                self.require_quietly(fits)?;
            }
        }
        extents.iter().map(|&extent| self.host_size(extent, what)).collect()
    }

    pub(super) fn add_tensor(&mut self, buffer: Buffer, storage: Storage) -> Result<Array> {
        if self.plan.tensors.len() >= MAX_PLAN_LENGTH {
            return Err(self.error(format!("this function has more than {MAX_PLAN_LENGTH} tensors")));
        }
        let constants: Vec<i128> =
            buffer.shape.iter().filter_map(|&extent| self.exprs.as_int(extent)).collect();
        if constants
            .iter()
            .try_fold(1i128, |all, &extent| all.checked_mul(extent))
            .is_none_or(|all| all > 1 << 48)
        {
            let shape = self.shape_text(&buffer.shape);
            return Err(self.error(format!("a tensor of shape {shape} has more than 2^48 elements")));
        }
        let shape = self.host_sizes(&buffer.shape, "this tensor's shape")?;
        let strides =
            buffer.strides.as_ref().map(|strides| self.host_sizes(strides, "this tensor's strides"));
        let (name, dtype, tensor) = (buffer.name.clone(), buffer.dtype, self.plan.tensors.len() as u32);
        self.plan.tensors.push(Tensor {
            name,
            dtype,
            shape,
            strides: strides.transpose()?,
            storage,
            written: false,
        });
        let global =
            Global { tensor, owner: tensor, offset: self.exprs.int(DType::I64, 0), declared: self.tick() };
        let array = self.add_buffer(buffer)?;
        self.globals.insert(self.data(array).buffer, global);
        Ok(array)
    }

    fn global_buffer(&mut self, name: &str, dtype: DType, shape: &[Value]) -> Result<Buffer> {
        let shape = self.host_extents(shape, "an extent")?;
        Ok(Buffer::new(name, self.span, Space::Global, dtype, shape))
    }

    pub(super) fn global(&self, array: Array, what: &str) -> Result<(BufferId, Global)> {
        let data = self.data(array);
        match self.globals.get(&data.buffer) {
            Some(&global) if data.backing == Backing::Direct => Ok((data.buffer, global)),
            _ => Err(self.error(format!("{what} needs a tensor, and `{}` is a tile", self.name(array)))),
        }
    }

    /// Adds a tensor that the caller passes. Without strides it is contiguous.
    pub fn tensor_argument(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[Value],
        strides: Option<&[Value]>,
    ) -> Result<Array> {
        let mut buffer = self.global_buffer(name, dtype, shape)?;
        buffer.strides = strides.map(|strides| self.strides_for(shape.len(), strides)).transpose()?;
        self.plan.parameters.push(Parameter::Tensor(self.plan.tensors.len() as u32));
        self.add_tensor(buffer, Storage::Argument)
    }

    pub(super) fn strides_for(&mut self, rank: usize, strides: &[Value]) -> Result<Vec<ExprId>> {
        if strides.len() != rank {
            return Err(self
                .error(format!("a shape of {rank} dimensions needs {rank} strides, not {}", strides.len())));
        }
        self.host_extents(strides, "a stride")
    }

    /// Adds a number that the caller passes.
    pub fn scalar_argument(&mut self, name: &str, dtype: DType) -> Value {
        self.plan.parameters.push(Parameter::Scalar(self.plan.scalars.len() as u32));
        Value::of(self.add_scalar(name, dtype, false, self.span))
    }

    /// Adds the checkpoint that the caller passes, from which [`weight`](Self::weight) reads.
    pub fn weights_argument(&mut self, name: &str) -> Result<()> {
        if self.has_weights() {
            return Err(self.error("a function takes at most one `T.Params`"));
        }
        self.plan.parameters.push(Parameter::Weights(name.to_owned()));
        Ok(())
    }

    /// Whether the function takes a checkpoint.
    pub fn has_weights(&self) -> bool {
        self.plan.parameters.iter().any(|parameter| matches!(parameter, Parameter::Weights(_)))
    }

    /// Puts the parameters in the order of their names here.
    pub fn order_parameters(&mut self, names: &[&str]) {
        let plan = &mut self.plan;
        plan.parameters.sort_by_key(|parameter| {
            let name = match parameter {
                Parameter::Tensor(index) => &plan.tensors[*index as usize].name,
                Parameter::Scalar(index) => &plan.scalars[*index as usize].name,
                Parameter::Weights(name) => name,
            };
            names.iter().position(|known| known == name)
        });
    }

    /// A new tensor, uninitialised: a result if the function returns it, and otherwise scratch memory.
    pub fn empty(&mut self, name: &str, dtype: DType, shape: &[Value]) -> Result<Array> {
        self.need_host("a new tensor")?;
        let buffer = self.global_buffer(name, dtype, shape)?;
        self.step(Step::Allocate(self.plan.tensors.len() as u32))?;
        self.add_tensor(buffer, Storage::Allocated)
    }

    /// A tensor of the checkpoint.
    pub fn weight(&mut self, checkpoint: &Checkpoint, name: &str) -> Result<Array> {
        if let Some(&known) = self.weights.get(name) {
            return Ok(known);
        }
        let Some((dtype, shape)) = checkpoint.weights.get(name) else {
            let help = misspelt(name, checkpoint.weights.keys().map(String::as_str));
            let error = self.error(format!("the checkpoint has no weight `{name}`"));
            return Err(help
                .into_iter()
                .fold(error, |error, known| error.help(format!("did you mean `{known}`?"))));
        };
        let dtype = dtype.as_ref().map_err(|why| self.error(why.clone()))?;
        if !self.has_weights() {
            return Err(self.error("only a function with a `T.Params` parameter has weights"));
        }
        let shape: Vec<Value> = shape.iter().map(|&extent| extent.into()).collect();
        let buffer = self.global_buffer(name, *dtype, &shape)?;
        let weight = self.add_tensor(buffer, Storage::Weight)?;
        self.weights.insert(name.to_owned(), weight);
        Ok(weight)
    }

    /// Whether the checkpoint has a weight. Each call checks that its own agrees.
    pub fn has_weight(&mut self, checkpoint: &Checkpoint, name: &str) -> bool {
        let is_there = checkpoint.weights.contains_key(name);
        self.assumed_names().weights.insert(name.to_owned(), is_there);
        is_there
    }

    /// Has each call check that its checkpoint has the same weights as this one, and no others.
    pub fn list_weights(&mut self, checkpoint: &Checkpoint) {
        let assumed = self.assumed_names();
        if !std::mem::replace(&mut assumed.lists_weights, true) {
            assumed.weights.extend(checkpoint.weights.keys().map(|name| (name.clone(), true)));
        }
    }

    /// Notes that the function depends on a value of the checkpoint's configuration, which a JSON pointer names.
    pub fn assume_config(&mut self, pointer: String, value: Option<&serde_json::Value>) {
        self.plan.config.insert(pointer, crate::host::config_value(value));
    }

    pub(super) fn step(&mut self, step: Step) -> Result<()> {
        if self.plan.steps.len() >= MAX_PLAN_LENGTH {
            return Err(self.error(format!("this function has more than {MAX_PLAN_LENGTH} steps")));
        }
        self.plan.steps.push(step);
        Ok(())
    }

    /// Starts to bring in a weight.
    pub fn prefetch(&mut self, weight: Array) -> Result<()> {
        self.hint(weight, "`T.io.prefetch`", Step::Prefetch)
    }

    /// Marks a weight as the first to go when memory is short.
    pub fn release(&mut self, weight: Array) -> Result<()> {
        self.hint(weight, "`T.io.release`", Step::Release)
    }

    fn hint(&mut self, weight: Array, what: &str, step: fn(u32) -> Step) -> Result<()> {
        self.need_host(what)?;
        let owner = self.global(weight, what)?.1.owner;
        if self.plan.tensors[owner as usize].storage == Storage::Argument {
            return Err(
                self.error(format!("{what} needs a weight, and `{}` is an argument", self.name(weight)))
            );
        }
        self.step(step(owner))
    }

    /// Checks a tensor against what a called function declares of its parameter `name`. What cannot be
    /// decided now, each call checks.
    pub fn expect(
        &mut self,
        tensor: Array,
        name: &str,
        dtype: DType,
        shape: &[Value],
        strides: Option<&[Value]>,
    ) -> Result<()> {
        let (id, _) = self.global(tensor, &format!("argument `{name}`"))?;
        let found = self.buffers[id].clone();
        if found.dtype != dtype {
            return Err(self
                .error(format!("argument `{name}` must hold {dtype}, but holds {}", found.dtype))
                .help(format!("`.astype(T.{dtype})` converts a tensor")));
        }
        let mut pairs = vec![("shape", self.host_extents(shape, "an extent")?, found.shape)];
        if let Some(strides) = strides {
            pairs.push(("strides", self.strides_for(shape.len(), strides)?, self.stride_exprs(tensor)));
        }
        for (what, expected, found) in pairs {
            let mut fits = expected.len() == found.len();
            for (&a, &b) in expected.iter().zip(&found) {
                fits = fits && self.require_equal(a, b)?;
            }
            if !fits {
                let (expected, found) = (self.shape_text(&expected), self.shape_text(&found));
                return Err(self.error(format!(
                    "argument `{name}` must have {what} {expected}, but has {what} {found}"
                )));
            }
        }
        (self.buffers[id].name, self.buffers[id].span) = (name.to_owned(), self.span);
        let declared = self.tick();
        self.globals.entry(id).and_modify(|global| global.declared = declared);
        Ok(())
    }

    /// A number as a called function's parameter `name`, unless its type would change it.
    pub fn expect_number(&mut self, value: Value, name: &str, dtype: DType) -> Result<Value> {
        if self.dtype(value).is_float() && !dtype.is_float() {
            return Err(self.error(format!("argument `{name}` must be {dtype}, and is a float")));
        }
        if let Some(crate::bind::Number::Int(int)) = self.constant(value)
            && dtype.is_int()
            && !super::value::fits(dtype, int)
        {
            return Err(self.error(format!("argument `{name}` must be {dtype}, which cannot hold {int}")));
        }
        self.cast(value, dtype)
    }

    /// Renames a tensor that the function made, as its caller will know it.
    pub fn name_result(&mut self, tensor: Array, name: &str) {
        let tensors = &mut self.plan.tensors;
        if let Some(global) = self.globals.get(&self.arrays[tensor.0 as usize].buffer)
            && !tensors.iter().any(|tensor| tensor.storage == Storage::Argument && tensor.name == name)
            && let Storage::Allocated | Storage::View { .. } = tensors[global.tensor as usize].storage
        {
            tensors[global.tensor as usize].name = name.to_owned();
        }
    }

    /// Ends the function, and gives the unit with it added.
    pub fn finish(&mut self, results: &[Array]) -> Result<Unit> {
        self.need_host("the end of a function")?;
        for &result in results {
            let index = self.global(result, "`return`")?.1.tensor;
            if self.plan.results.contains(&index) {
                return Err(self.error(format!("`{}` is returned twice", self.name(result))));
            }
            self.plan.results.push(index);
        }
        self.check_sizes_are_fixed()?;
        self.name_results_apart();
        self.derive_weights();
        self.place_hints();
        self.list_atomics();
        let mut unit = std::mem::take(&mut self.unit);
        unit.plans.push(self.plan.clone());
        Ok(unit)
    }

    fn check_sizes_are_fixed(&self) -> Result<()> {
        let arguments = self.plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        let mut pending: Vec<&Size> =
            arguments.flat_map(|tensor| tensor.shape.iter().chain(tensor.strides.iter().flatten())).collect();
        let mut loose: Vec<bool> = self.plan.scalars.iter().map(|scalar| scalar.is_size).collect();
        while let Some(size) = pending.pop() {
            match size {
                Size::Const(_) => {}
                Size::Var(index) => loose[*index as usize] = false,
                Size::Op(_, a, b) => pending.extend([&**a, &**b]),
            }
        }
        let Some(index) = loose.iter().position(|&loose| loose) else { return Ok(()) };
        let name = &self.plan.scalars[index].name;
        Err(Diagnostic::new(
            self.sizes.spans[index],
            format!("no argument's shape gives the dynamic size `{name}`"),
        )
        .help(format!("use it in a tensor's annotation, or make it a parameter: `{name}: T.int32`")))
    }

    /// Callers know results by name, so each gets one that no argument or other result has.
    fn name_results_apart(&mut self) {
        let plan = &mut self.plan;
        let arguments = plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        let mut taken: Vec<String> = arguments.map(|tensor| tensor.name.clone()).collect();
        taken.extend(plan.scalars.iter().filter(|scalar| !scalar.is_size).map(|scalar| scalar.name.clone()));
        for &index in &plan.results {
            let tensor = &mut plan.tensors[index as usize];
            if matches!(tensor.storage, Storage::Allocated | Storage::View { .. }) {
                let stem = if tensor.name.is_empty() { "result".to_owned() } else { tensor.name.clone() };
                let mut names =
                    std::iter::once(stem.clone()).chain((1..).map(|count| format!("{stem}_{count}")));
                tensor.name = names.find(|name| !taken.contains(name)).expect("the names never run out");
                taken.push(tensor.name.clone());
            }
        }
    }
}
