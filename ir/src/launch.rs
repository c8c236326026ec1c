//! What a back end hands to the runtime: code, and the facts needed to launch it.

use serde::{Deserialize, Serialize};

use crate::{DType, Requirement, Size};

/// The most workgroups that a driver launches at once along y, and along z.
pub const MAX_GRID_ROWS: u32 = 65535;

/// The kernels of a module, compiled for one target.
#[derive(Clone, Debug, PartialEq)]
pub struct Code {
    /// The target id, such as `gfx942`, `gfx942:xnack-` or `sm_90a`.
    pub target: String,
    /// An AMDGPU code object, or PTX text with no terminator.
    pub bytes: Vec<u8>,
    /// For each kernel, its specializations. A launch takes the first whose requirements hold.
    pub kernels: Vec<Vec<Entry>>,
}

impl Code {
    /// The oldest version of the bundle format that holds it.
    pub fn format_version(&self) -> u32 {
        let mut arguments = self.kernels.iter().flatten().flat_map(|entry| &entry.arguments);
        if arguments.any(|it| matches!(it, Argument::Scratch { .. } | Argument::Origin { .. })) {
            3
        } else {
            1
        }
    }
}

/// One entry point in a [`Code`]. In its sizes, [`Size::Var`] indexes the launch's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The symbol to look up.
    pub symbol: String,
    /// What this specialization assumes of the scalar arguments.
    pub requires: Vec<Requirement>,
    /// Workgroups in x, y and z. If any is zero or less, nothing is launched.
    pub grid: [Size; 3],
    /// Threads in a workgroup, all along x.
    pub threads: u32,
    /// Shared memory that the launch must ask for, beyond what the code declares.
    pub dynamic_shared_bytes: u32,
    /// The machine-level arguments, in order, each at its natural alignment.
    pub arguments: Vec<Argument>,
    /// Whether it may start before the launch ahead of it ends, since it waits for that by itself before it touches
    /// a tensor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_early: bool,
}

/// One machine-level argument of an [`Entry`]. Most are made from the launch's argument at `index`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    /// A tensor's address.
    Pointer {
        /// Which argument of the launch.
        index: u32,
        /// The alignment that this specialization needs, in bytes.
        align: u32,
    },
    /// A scalar, in its own type; `bool` is one byte.
    Scalar {
        /// Which argument of the launch.
        index: u32,
    },
    /// A 128-byte descriptor for NVIDIA's TMA, passed by value and 64-byte aligned.
    TensorMap(TensorMap),
    /// The address of uninitialised memory that only this launch uses, aligned to 128 bytes. The grid has only an x.
    Scratch {
        /// Its place among the kernel's parameters, which is after the launch's arguments.
        index: u32,
        /// The bytes for each workgroup, a multiple of 128.
        bytes: u64,
    },
    /// An `int32` that the kernel adds to its workgroup's index. A grid with more than [`MAX_GRID_ROWS`] workgroups along
    /// this axis is launched in parts, and this is where the part starts.
    Origin {
        /// 1 for y, or 2 for z.
        axis: u8,
    },
}

/// How TMA sees a tensor. Reads outside it give zero. Its address must be 16-byte aligned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    /// Which argument of the launch.
    pub index: u32,
    /// The element type.
    pub dtype: DType,
    /// The extents, innermost first.
    pub extents: Vec<Size>,
    /// Strides in bytes for all but the innermost dimension, innermost first.
    pub strides: Vec<Size>,
    /// The extents of one copy, innermost first.
    pub tile: Vec<u32>,
    /// The span of the swizzle in shared memory: 0, 32, 64 or 128 bytes.
    pub swizzle_bytes: u32,
}
