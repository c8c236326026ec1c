//! The host plan: what a function does outside its kernels.
//!
//! A single kernel and a whole `@T.program` are both a [`Plan`]: a straight line of steps that allocate,
//! launch, prefetch, release and store. The runtime and the interpreter both execute it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DType, Requirement, Size};

/// A callable function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The name that callers ask for.
    pub name: String,
    /// What the caller passes, in order.
    pub parameters: Vec<Parameter>,
    /// Scalar parameters and dynamic sizes, which [`Size::Var`] indexes.
    pub scalars: Vec<Scalar>,
    /// Every tensor that the steps name.
    pub tensors: Vec<Tensor>,
    /// What `T.assume` and shape annotations promise; each call checks it.
    pub requires: Vec<Requirement>,
    /// The values of the checkpoint's `config.json` that are compiled in, by their JSON pointers, each as
    /// [`config_value`] gives it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config: BTreeMap<String, serde_json::Value>,
    /// The work, in order.
    pub steps: Vec<Step>,
    /// The tensors that the function returns.
    pub results: Vec<u32>,
}

impl Plan {
    /// The tensor whose memory this one is: a view's base, or else itself.
    pub fn owner(&self, tensor: u32) -> u32 {
        if let Storage::View { base, .. } = self.tensors[tensor as usize].storage { base } else { tensor }
    }

    /// The owners of the memory that a launch touches.
    pub fn owners(&self, launch: &Launch) -> impl Iterator<Item = u32> {
        launch.arguments.iter().filter_map(|operand| match operand {
            Operand::Tensor(index) => Some(self.owner(*index)),
            Operand::Scalar(_) => None,
        })
    }

    /// Whether a tensor that owns its memory is stored in a checkpoint or derived from one.
    pub fn is_weight(&self, owner: u32) -> bool {
        matches!(self.tensors[owner as usize].storage, Storage::Weight | Storage::Derived { .. })
    }

    /// The launches among its steps.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
    }

    /// Those, and then the launches that derive a weight, each with the index of that weight.
    pub fn all_launches(&self) -> impl Iterator<Item = (&Launch, Option<u32>)> {
        let derivations = (0..).zip(&self.tensors).flat_map(|(index, tensor)| {
            let launches =
                if let Storage::Derived { launches, .. } = &tensor.storage { &launches[..] } else { &[] };
            launches.iter().map(move |launch| (launch, Some(index)))
        });
        self.launches().map(|launch| (launch, None)).chain(derivations)
    }

    /// Each tensor that it stores, in order, with its name in the file.
    pub fn stores(&self) -> impl Iterator<Item = (u32, &str)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Store { tensor, name } => Some((*tensor, name.as_str())),
            _ => None,
        })
    }
}

/// What must stay the same of a configuration's value. A missing one is null, an object's fields are listed apart,
/// and `1.0` is `1`.
pub fn config_value(found: Option<&serde_json::Value>) -> serde_json::Value {
    match found {
        Some(serde_json::Value::Object(_)) => serde_json::json!({}),
        Some(number)
            if let Some(whole) = number.as_f64().filter(|value| *value == f64::from(*value as i32)) =>
        {
            (whole as i32).into()
        }
        _ => found.cloned().unwrap_or_default(),
    }
}

/// One thing that the caller passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    /// An index into [`Plan::tensors`].
    Tensor(u32),
    /// An index into [`Plan::scalars`].
    Scalar(u32),
    /// A checkpoint (`T.Params`), by the parameter's name. A function takes at most one.
    Weights(String),
}

/// A number known at call time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scalar {
    /// Its name in the script.
    pub name: String,
    /// Its type.
    pub dtype: DType,
    /// Whether it is a dynamic size, read from the shape or strides of a tensor argument where it stands
    /// alone. An `int32` size lies in `0..=`[`MAX_DYNAMIC_SIZE`](crate::MAX_DYNAMIC_SIZE).
    pub is_size: bool,
}

/// A tensor in device memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    /// Its name in the script, or a stored weight's name in the checkpoint.
    pub name: String,
    /// The element type.
    pub dtype: DType,
    /// The extents, outermost first.
    pub shape: Vec<Size>,
    /// Strides in elements; `None` is contiguous and row-major.
    pub strides: Option<Vec<Size>>,
    /// Where its memory comes from.
    pub storage: Storage,
    /// Whether a kernel writes it, directly or through a view.
    pub written: bool,
}

/// Where a [`Tensor`]'s memory comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// The caller passes it.
    Argument,
    /// [`Step::Allocate`] makes it, uninitialised: a result, or scratch memory that is free after its last use.
    Allocated,
    /// A window onto an earlier tensor that is not itself a view.
    View {
        /// The tensor that owns the memory.
        base: u32,
        /// Where the window starts, in bytes.
        offset: Size,
    },
    /// Read from the checkpoint.
    Weight,
    /// Computed from weights alone, once, and then kept like a weight.
    Derived {
        /// Equal keys mean equal contents for one checkpoint, in any module.
        key: String,
        /// What computes it. These write only this tensor, read only earlier weights and take no scalars.
        launches: Vec<Launch>,
    },
}

/// One action of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Gives memory to a tensor with [`Storage::Allocated`], unless the caller supplied it.
    Allocate(u32),
    /// Runs a kernel, once the weights among its arguments are resident.
    Launch(Launch),
    /// Starts to bring in a weight (for a derived one, its sources) and returns at once. Only a hint.
    Prefetch(u32),
    /// Marks a weight as the first to go when memory is short. Only a hint.
    Release(u32),
    /// Writes a tensor, as it is at this point, to the safetensors file that the caller names.
    Store {
        /// What to write.
        tensor: u32,
        /// Its name in the file.
        name: String,
    },
    /// Waits for a kernel's [log](crate::log), prints it, and ends the call if an assertion failed.
    Report {
        /// The log, a contiguous tensor of `uint64` with [`Storage::Allocated`].
        tensor: u32,
        /// What its records refer to.
        messages: Vec<crate::log::Message>,
    },
}

/// A call of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into the kernels that the plan was compiled with.
    pub kernel: u32,
    /// One for each of the kernel's parameters.
    pub arguments: Vec<Operand>,
}

/// An argument of a [`Launch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operand {
    /// An index into [`Plan::tensors`].
    Tensor(u32),
    /// An index into [`Plan::scalars`].
    Scalar(u32),
}

/// What a compiler knows of a checkpoint: its headers and its configuration, but no values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// By name, each weight's element type, or why it has none of ours, and its shape.
    pub weights: BTreeMap<String, (Result<DType, String>, Vec<u64>)>,
    /// The contents of `config.json`, or null where there is none.
    pub config: serde_json::Value,
}
