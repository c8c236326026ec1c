//! A function that the library calls for one element: its steps, and how its indices reach a tensor.
//!
//! A workspace's size must be known with nothing built, and a kernel's parameters before its body. So the steps are
//! first listed, and are then run with the builder for each configuration that the tuner tries.

use std::ops::{Index, Range};

use wavetile::builder::{Array, Builder, Value};

use crate::graph::Operand;
use crate::tensor::{Axis, Tensor};

/// A stage's parameter in the function that is being built.
#[derive(Clone, Copy)]
pub enum Parameter<'b> {
    Tensor(Array<'b>),
    Scalar(Value<'b>),
}

/// That function's builder, and all its parameters.
pub struct Parameters<'b> {
    pub f: &'b Builder,
    pub all: Vec<Parameter<'b>>,
}

impl<'b> Parameters<'b> {
    pub fn tensor(&self, place: usize) -> Array<'b> {
        let Parameter::Tensor(tensor) = self.all[place] else { unreachable!("a view has axes") };
        tensor
    }

    pub fn scalar(&self, place: usize) -> Value<'b> {
        let Parameter::Scalar(scalar) = self.all[place] else { unreachable!("a scalar has no axes") };
        scalar
    }
}

/// What a step gives, by the step's place in its frame.
#[derive(Clone, Copy)]
pub struct Term(usize);

/// A place along an axis: `index // inner % extent`, of one of the function's arguments.
#[derive(Clone, Copy)]
pub struct Digit {
    argument: usize,
    inner: usize,
    extent: Option<usize>,
}

/// What a step can use: the stage's parameters, the function's arguments, and by indexing the earlier steps' values.
pub struct Scope<'s, 'b> {
    pub parameters: &'s Parameters<'b>,
    pub arguments: Vec<Value<'b>>,
    values: Vec<Value<'b>>,
}

impl<'b> Index<Term> for Scope<'_, 'b> {
    type Output = Value<'b>;

    fn index(&self, term: Term) -> &Value<'b> {
        &self.values[term.0]
    }
}

impl<'b> Scope<'_, 'b> {
    /// With no digit, the axis has one element.
    pub fn place(&self, digit: Option<Digit>) -> Value<'b> {
        let Some(Digit { argument, inner, extent }) = digit else { return self.parameters.f.constant(0) };
        let index = self.arguments[argument];
        let outer = if inner > 1 { index.floor_div(inner) } else { index };
        extent.map_or(outer, |extent| outer % extent)
    }

    pub fn places(&self, digits: &[Option<Digit>]) -> Vec<Value<'b>> {
        digits.iter().map(|&digit| self.place(digit)).collect()
    }
}

type Step = dyn for<'b> Fn(&Scope<'_, 'b>) -> Value<'b> + Send + Sync;

pub struct Frame {
    /// Of the result whose element it works on.
    dims: Vec<u64>,
    /// The axes, outermost first, that each of its indices counts through. An index may pass its end.
    indices: Vec<Vec<usize>>,
    /// How many of its arguments come before the indices.
    leading: usize,
    steps: Vec<Box<Step>>,
    /// The elements that it has so far.
    elements: Vec<(Operand, Term)>,
}

impl Frame {
    /// A function whose first arguments are the indices.
    pub fn new(dims: &[u64], indices: &[impl AsRef<[usize]>]) -> Frame {
        let moving = |axes: &[usize]| axes.iter().copied().filter(|&axis| dims[axis] > 1).collect();
        let indices = indices.iter().map(|axes| moving(axes.as_ref())).collect();
        Frame { dims: dims.to_vec(), indices, leading: 0, steps: Vec::new(), elements: Vec::new() }
    }

    /// Has it take a value before the indices, and gives that.
    pub fn take_value(&mut self) -> Term {
        self.leading = 1;
        self.add(|scope| scope.arguments[0])
    }

    pub fn add(
        &mut self,
        step: impl for<'b> Fn(&Scope<'_, 'b>) -> Value<'b> + Send + Sync + 'static,
    ) -> Term {
        self.steps.push(Box::new(step));
        Term(self.steps.len() - 1)
    }

    pub fn remember(&mut self, operand: Operand, term: Term) -> Term {
        self.elements.push((operand, term));
        term
    }

    pub fn known(&self, operand: Operand) -> Option<Term> {
        self.elements.iter().find_map(|&(known, term)| (known == operand).then_some(term))
    }

    /// Builds its steps, for one call with these arguments.
    pub fn run<'s, 'b>(&self, parameters: &'s Parameters<'b>, arguments: Vec<Value<'b>>) -> Scope<'s, 'b> {
        let mut scope = Scope { parameters, arguments, values: Vec::new() };
        for step in &self.steps {
            let value = step(&scope);
            scope.values.push(value);
        }
        scope
    }

    /// The place along a run of an index's axes. The outermost does not wrap, so past its end is past the tensor's.
    fn digit(&self, index: usize, run: Range<usize>) -> Digit {
        let count = |axes: &[usize]| axes.iter().map(|&axis| self.dims[axis] as usize).product();
        let axes = &self.indices[index];
        Digit {
            argument: self.leading + index,
            inner: count(&axes[run.end..]),
            extent: (run.start > 0).then(|| count(&axes[run])),
        }
    }

    /// The place along the axis that has this many after it, unless that axis has one element.
    pub fn place(&self, trailing: usize) -> Option<Digit> {
        let axis = self.dims.len().checked_sub(trailing + 1)?;
        self.indices.iter().enumerate().find_map(|(index, axes)| {
            axes.iter().position(|&other| other == axis).map(|at| self.digit(index, at..at + 1))
        })
    }

    /// A view of a tensor with as few axes as its strides allow, in the order of its memory, and the element's place
    /// along each. An axis that it broadcasts along is left out.
    pub fn access(
        &self,
        tensor: &Tensor,
        trailing: usize,
        is_written: bool,
    ) -> (Vec<Axis>, Vec<Option<Digit>>) {
        let own = |axis: &usize| {
            let at = (axis + tensor.dims.len() + trailing).checked_sub(self.dims.len());
            at.filter(|&at| tensor.dims.get(at) > Some(&1))
        };
        let merged = |run: &[usize]| tensor.merged(&run.iter().map(own).collect::<Option<Vec<_>>>()?);
        let mut parts: Vec<(Axis, Option<Digit>)> = Vec::new();
        for (index, axes) in self.indices.iter().enumerate() {
            // The tensor has no axis for this index, so a store must be dropped wherever it is not zero.
            if axes.is_empty() && is_written {
                parts.push(((1, u64::MAX), Some(self.digit(index, 0..0))));
            }
            let mut start = 0;
            while start < axes.len() {
                let longest =
                    (start + 1..=axes.len()).rev().find_map(|end| Some((end, merged(&axes[start..end])?)));
                parts.extend(longest.map(|(end, axis)| (axis, Some(self.digit(index, start..end)))));
                start = longest.map_or(start + 1, |(end, _)| end);
            }
        }
        if parts.is_empty() {
            parts.push(((1, 1), None));
        }
        parts.sort_by_key(|((_, stride), _)| std::cmp::Reverse(*stride));
        parts.into_iter().unzip()
    }
}
