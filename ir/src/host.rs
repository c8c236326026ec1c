//! The host plan: what a function does outside its kernels.
//!
//! A single kernel and a whole `@T.program` are both a [`Plan`]: a straight line of steps that allocate,
//! launch, prefetch, release and store. The runtime and the interpreter both execute it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{DType, Requirement, Size, log};

/// A callable function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// What is compiled in of the names that the checkpoint has and lacks.
    #[serde(default, skip_serializing_if = "Names::is_empty")]
    pub names: Names,
    /// The tensors that own memory which a kernel updates with atomics other than the addition of integers.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub atomics: BTreeSet<u32>,
    /// The work, in order.
    pub steps: Vec<Step>,
    /// The tensors that the function returns.
    pub results: Vec<u32>,
}

/// The answers that a function got about a checkpoint's names. Another checkpoint must give the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// Whether there is a weight of each name.
    pub weights: BTreeMap<String, bool>,
    /// Whether the function listed the weights, so that there must be no others.
    pub lists_weights: bool,
    /// The objects of `config.json` whose keys it listed, by their JSON pointers. They must have no other settings.
    pub listed_objects: BTreeSet<String>,
}

impl Names {
    fn is_empty(&self) -> bool {
        *self == Names::default()
    }
}

impl Plan {
    /// The oldest version of the bundle and IR formats that holds it. Files are written in that, so that an older
    /// runtime runs what it can and refuses the rest.
    pub fn format_version(&self) -> u32 {
        let mut types = self.tensors.iter().map(|it| it.dtype).chain(self.scalars.iter().map(|it| it.dtype));
        if types.any(|dtype| dtype == DType::F8E8M0) {
            return 3;
        }
        if self.failures().is_some() || !self.names.is_empty() { 2 } else { 1 }
    }

    /// If its kernels assert, the tensor that is their failure record, and their messages.
    pub fn failures(&self) -> Option<(u32, &log::Assertions)> {
        (0..).zip(&self.tensors).find_map(|(index, tensor)| match &tensor.storage {
            Storage::Failures { assertions } => Some((index, assertions)),
            _ => None,
        })
    }

    /// The tensor whose memory this one is: a view's base, or else itself.
    #[inline]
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
        Some(object @ serde_json::Value::Object(_)) if python_float(object).is_none() => {
            serde_json::json!({})
        }
        Some(number)
            if let Some(whole) = number.as_f64().filter(|value| *value == f64::from(*value as i32)) =>
        {
            (whole as i32).into()
        }
        _ => found.cloned().unwrap_or_default(),
    }
}

/// The key of the object that stands for `NaN`, `Infinity` or `-Infinity` in a configuration, since JSON has none.
pub const PYTHON_FLOAT: &str = "__float__";

/// The number that such an object stands for.
pub fn python_float(value: &serde_json::Value) -> Option<f64> {
    value.as_object().filter(|fields| fields.len() == 1)?.get(PYTHON_FLOAT)?.as_str()?.parse().ok()
}

/// Whether a configuration's key is a setting. The others say where a checkpoint came from, and a script that takes
/// every key does not mean them.
pub fn is_setting(key: &str) -> bool {
    !key.starts_with('_') && key != "transformers_version"
}

/// The JSON pointer to a key of the object at `place`.
pub fn config_pointer(place: &str, key: &str) -> String {
    format!("{place}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// One thing that the caller passes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// The calling thread's [failure record](crate::log), which a kernel writes only when an assertion fails.
    Failures {
        /// What its entry may refer to.
        assertions: log::Assertions,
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
    /// Waits for a kernel's [log], prints it, and ends the call if it holds a failure.
    Report {
        /// The log, a contiguous tensor of `uint64` with [`Storage::Allocated`].
        tensor: u32,
        /// What its entries refer to.
        messages: Vec<log::Message>,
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
