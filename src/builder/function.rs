//! A function outside its kernels: its arguments, its tensors and its weights.

use wavetile_ir::builder::{self as inner, Datum};
use wavetile_ir::host::Checkpoint;

use super::array::whole;
use super::{Array, Builder, List, Operand, State, Value};
use crate::DType;

/// The name of the parameter that takes the checkpoint.
const WEIGHTS: &str = "weights";

impl Builder {
    /// A size that each call reads from a tensor's shape or strides. One name is one size.
    #[track_caller]
    pub fn size(&self, name: &str) -> Value<'_> {
        self.size_of_type(name, DType::I32)
    }

    /// The same in 64 bits, for positions that may pass 2³¹.
    #[track_caller]
    pub fn large_size(&self, name: &str) -> Value<'_> {
        self.size_of_type(name, DType::I64)
    }

    #[track_caller]
    fn size_of_type(&self, name: &str, dtype: DType) -> Value<'_> {
        match self.defined::<u64>(name) {
            Some(size) => self.wrap(size.into()),
            None => self.value(|inner| inner.symbol(name, dtype)),
        }
    }

    /// Adds a parameter that is a number.
    #[track_caller]
    pub fn scalar(&self, name: &str, dtype: DType) -> Value<'_> {
        let scalar = self.step(|state| match state.next_argument(name)? {
            None => Ok(state.inner.scalar_argument(name, dtype)),
            Some(Datum::Operand(inner::Operand::Number(given))) => {
                state.inner.expect_number(given, name, dtype)
            }
            Some(_) => Err(state.inner.error(format!("argument `{name}` must be a number"))),
        });
        self.wrap(scalar.unwrap_or(0.into()))
    }

    /// Adds a parameter that is a contiguous tensor.
    #[track_caller]
    pub fn tensor(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        self.tensor_parameter(name, dtype, &self.list(&shape), None)
    }

    /// Adds a parameter that is a tensor with these strides, in elements.
    #[track_caller]
    pub fn strided_tensor(
        &self,
        name: &str,
        dtype: DType,
        shape: impl List,
        strides: impl List,
    ) -> Array<'_> {
        self.tensor_parameter(name, dtype, &self.list(&shape), Some(&self.list(&strides)))
    }

    #[track_caller]
    fn tensor_parameter(
        &self,
        name: &str,
        dtype: DType,
        shape: &[inner::Value],
        strides: Option<&[inner::Value]>,
    ) -> Array<'_> {
        let tensor = self.step(|state| match state.next_argument(name)? {
            None => state.inner.tensor_argument(name, dtype, shape, strides),
            Some(Datum::Operand(given @ inner::Operand::Place(_))) => {
                let tensor = whole(&mut state.inner, &given)?;
                state.receive(tensor, name);
                let inner = &mut state.inner;
                let sizes = shape.iter().copied().zip(inner.shape(tensor));
                let pairs = sizes.chain(strides.into_iter().flatten().copied().zip(inner.strides(tensor)));
                inner.bind_in_call(&pairs.collect::<Vec<_>>())?;
                inner.expect(tensor, name, dtype, shape, strides).map(|()| tensor)
            }
            Some(_) => Err(state.inner.error(format!("argument `{name}` must be a tensor"))),
        });
        self.handle(tensor.map(Into::into))
    }

    /// Adds a tensor that the function returns, uninitialised.
    #[track_caller]
    pub fn output(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        let tensor = self.scratch(name, dtype, shape);
        self.returns(tensor);
        tensor
    }

    /// Adds a tensor that carries values from one kernel to a later one, uninitialised.
    #[track_caller]
    pub fn scratch(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        let shape = self.list(&shape);
        self.array(|inner| inner.empty(name, dtype, &shape))
    }

    /// The same with no name yet. Under [`#[kernel]`](macro@crate::kernel) it gets that of its `let`.
    #[track_caller]
    pub fn empty(&self, dtype: DType, shape: impl List) -> Array<'_> {
        self.scratch("", dtype, shape)
    }

    /// Adds a tensor to those that the function returns, unless it is among them.
    #[track_caller]
    pub fn returns(&self, tensor: Array) {
        let operand = self.term(tensor);
        self.step(|state| {
            let (tensor, results) = (whole(&mut state.inner, &operand)?, &mut state.frame().results);
            results.extend(Some(tensor).filter(|tensor| !results.contains(tensor)));
            Ok(())
        });
    }

    /// Promises that a condition holds. If it is on sizes and scalar arguments, each call checks it, and the kernels rely
    /// on it. The error of a call that fails quotes `text`.
    #[track_caller]
    pub fn assume(&self, condition: impl Operand, text: &str) {
        let condition = condition.number(self);
        self.make(|inner| inner.assume(condition, text));
    }

    /// Does a step with the [checkpoint](crate::Compiler::params). The first adds a parameter, `weights`.
    #[track_caller]
    pub(super) fn with_checkpoint<T>(
        &self,
        work: impl FnOnce(&mut inner::Builder, &Checkpoint) -> inner::Result<T>,
    ) -> Option<T> {
        self.step(|State { inner, .. }| {
            let checkpoint = self.setting.checkpoint.as_ref();
            let checkpoint = checkpoint.ok_or_else(|| inner.error("the compiler was given no checkpoint"))?;
            if !inner.has_weights() {
                inner.weights_argument(WEIGHTS)?;
            }
            work(inner, checkpoint)
        })
    }

    /// A tensor of the [checkpoint](crate::Compiler::params). The first use of that adds a parameter, `weights`.
    #[track_caller]
    pub fn weight(&self, name: &str) -> Array<'_> {
        self.handle(self.with_checkpoint(|inner, checkpoint| inner.weight(checkpoint, name)).map(Into::into))
    }

    /// Whether the checkpoint has a weight. Like the next two answers, this is compiled in, and each call checks it.
    #[track_caller]
    pub fn has_weight(&self, name: &str) -> bool {
        self.with_checkpoint(|inner, checkpoint| Ok(inner.has_weight(checkpoint, name))).unwrap_or_default()
    }

    /// The names of the checkpoint's weights.
    #[track_caller]
    pub fn weight_names(&self) -> Vec<String> {
        let names = self.with_checkpoint(|inner, checkpoint| {
            inner.list_weights(checkpoint);
            Ok(checkpoint.weights.keys().cloned().collect())
        });
        names.unwrap_or_default()
    }

    /// A number or a text of the checkpoint's `config.json`, by a JSON pointer such as `/hidden_size`, if it is there.
    #[track_caller]
    pub fn config<T: super::Parameter>(&self, pointer: &str) -> Option<T> {
        let text = self.with_checkpoint(|inner, checkpoint| {
            let found = checkpoint.config.pointer(pointer);
            inner.assume_config(pointer.to_owned(), found);
            Ok(found.filter(|found| !found.is_null()).map(ToString::to_string))
        });
        self.parsed(pointer, &text??)
    }
}

impl Array<'_> {
    /// Outside a kernel: starts to bring in this weight.
    #[track_caller]
    pub fn prefetch(&self) {
        self.whole(inner::Builder::prefetch);
    }

    /// Outside a kernel: marks this weight as the first to go when memory is short.
    #[track_caller]
    pub fn release(&self) {
        self.whole(inner::Builder::release);
    }

    /// Outside a kernel: writes this tensor, under `name`, to the file that [`Args::store_in`](crate::Args::store_in) names.
    #[track_caller]
    pub fn store_as(&self, name: &str) {
        self.whole(|inner, array| inner.store_tensor(array, name));
    }

    /// The same, in the place of a weight of the checkpoint.
    #[track_caller]
    pub fn store_as_weight(&self, weight: Array) {
        let weight = self.builder.term(weight);
        self.whole(|inner, array| {
            whole(inner, &weight).and_then(|weight| inner.store_as_weight(array, weight))
        });
    }
}
