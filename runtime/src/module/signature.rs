//! What a function takes and returns, for callers to inspect.

use std::fmt;

use wavetile_ir::bind::{size_text, tuple};
use wavetile_ir::host::{self, Plan};
use wavetile_ir::{DType, Size};

/// A function's name, parameters and results. It prints as a script would declare it.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    name: String,
    parameters: Vec<Parameter>,
    results: Vec<Parameter>,
    stores: Vec<Parameter>,
}

/// One parameter or result of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    name: String,
    kind: ParameterKind,
    dtype: Option<DType>,
    shape: Vec<Extent>,
    strides: Option<Vec<Extent>>,
    is_written: bool,
}

/// What a caller passes for a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A [`Tensor`](crate::Tensor).
    Tensor,
    /// A number or a `bool`.
    Scalar,
    /// A [`Params`](crate::Params).
    Weights,
}

/// An extent or a stride in a [`Signature`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// Compiled in.
    Fixed(u64),
    /// Known at each call: a dynamic size such as `M`, or an expression such as `M + 1`.
    Dynamic(String),
}

impl Signature {
    pub(super) fn of(plan: &Plan) -> Signature {
        let extents = |sizes: &[Size]| {
            let extent = |size: &Size| match size.eval(&|_| None).map(u64::try_from) {
                Some(Ok(value)) => Extent::Fixed(value),
                _ => Extent::Dynamic(size_text(plan, size)),
            };
            sizes.iter().map(extent).collect()
        };
        let bare = |name: &str, kind, dtype| Parameter {
            name: name.to_owned(),
            kind,
            dtype,
            shape: Vec::new(),
            strides: None,
            is_written: false,
        };
        let tensor = |index: &u32| {
            let tensor = &plan.tensors[*index as usize];
            Parameter {
                shape: extents(&tensor.shape),
                strides: tensor.strides.as_deref().map(extents),
                is_written: tensor.written,
                ..bare(&tensor.name, ParameterKind::Tensor, Some(tensor.dtype))
            }
        };
        let parameters = plan.parameters.iter().map(|parameter| match parameter {
            host::Parameter::Tensor(index) => tensor(index),
            host::Parameter::Scalar(index) => {
                let scalar = &plan.scalars[*index as usize];
                bare(&scalar.name, ParameterKind::Scalar, Some(scalar.dtype))
            }
            host::Parameter::Weights(name) => bare(name, ParameterKind::Weights, None),
        });
        let results = plan.results.iter().map(tensor).collect();
        let stores = plan.stores().map(|(index, name)| Parameter {
            name: name.to_owned(),
            strides: None,
            ..tensor(&index)
        });
        Signature {
            name: plan.name.clone(),
            parameters: parameters.collect(),
            results,
            stores: stores.collect(),
        }
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a call passes, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The tensors that a call returns, in order.
    pub fn results(&self) -> &[Parameter] {
        &self.results
    }

    /// The tensors that a call writes to the file that [`Args::store_in`](crate::Args::store_in) names.
    pub fn stores(&self) -> &[Parameter] {
        &self.stores
    }
}

impl Parameter {
    /// Its name in the script.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a tensor, a scalar or weights.
    pub fn kind(&self) -> ParameterKind {
        self.kind
    }

    /// The type of a scalar, or of a tensor's elements.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// A tensor's extents, outermost first; empty for anything else.
    pub fn shape(&self) -> &[Extent] {
        &self.shape
    }

    /// A tensor's strides in elements, unless it must be contiguous.
    pub fn strides(&self) -> Option<&[Extent]> {
        self.strides.as_deref()
    }

    /// Whether the function writes this tensor.
    pub fn is_written(&self) -> bool {
        self.is_written
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Extent::Fixed(value) => value.fmt(f),
            Extent::Dynamic(text) => text.fmt(f),
        }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, shape) = (&self.name, tuple(&self.shape));
        match (self.kind, self.dtype, &self.strides) {
            (_, None, _) => write!(f, "{name}: Params"),
            (ParameterKind::Scalar, Some(dtype), _) => write!(f, "{name}: {dtype}"),
            (_, Some(dtype), None) => write!(f, "{name}: Tensor({shape}, {dtype})"),
            (_, Some(dtype), Some(strides)) => {
                write!(f, "{name}: StridedTensor({shape}, {}, {dtype})", tuple(strides))
            }
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |items: &[Parameter]| items.iter().map(Parameter::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "{}({}) -> ({})", self.name, list(&self.parameters), list(&self.results))
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
