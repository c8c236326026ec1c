//! A kernel, its buffers, and the unit that holds kernels with the plans that launch them.
//!
//! One set of types serves two stages. In *tile IR* a statement speaks for the whole workgroup, and the kernel
//! means what running its statements in order gives. In *thread IR* each thread runs the statements by itself,
//! addresses are flat, and synchronisation is explicit.

use cranelift_entity::{PrimaryMap, entity_impl};
use serde::{Deserialize, Serialize};

use crate::host::Plan;
use crate::launch::TensorMap;
use crate::{Block, DType, ExprId, Exprs, Layout, Size, Sources, Span, Var};

/// A buffer of a [`Kernel`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BufferId(u32);
entity_impl!(BufferId, "b");

/// What the front end produces: functions, and each distinct kernel that they launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    /// The files that spans point into.
    pub sources: Sources,
    /// The functions.
    pub plans: Vec<Plan>,
    /// The kernels, in tile IR.
    pub kernels: Vec<Kernel>,
    /// In a file from the first release: places where the code may not mean what it seems to, as text for the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The code that every workgroup of a grid runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// The name of the function that it was written in.
    pub name: String,
    /// Its `T.Kernel` line.
    pub span: Span,
    /// What a launch passes.
    pub parameters: Vec<Parameter>,
    /// Conditions on the scalar parameters that every launch meets.
    pub assumptions: Vec<ExprId>,
    /// Workgroups in x, y and z, from the scalar parameters.
    pub grid: [ExprId; 3],
    /// The threads that run the statements. A schedule may add more, for a [role](crate::Op::Role).
    pub threads: u32,
    /// A wish that this many workgroups fit on a compute unit, even if that leaves each fewer registers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub residency: Option<u32>,
    /// The expressions and variables.
    pub exprs: Exprs,
    /// The buffers. Each lives for the whole kernel.
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// Thread IR: the descriptors that the runtime makes for the copy engine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tensor_maps: Vec<TensorMap>,
    /// The statements.
    pub body: Block,
}

/// One thing that a launch passes to a [`Kernel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    /// A global buffer. One that the kernel writes overlaps no other.
    Tensor(BufferId),
    /// Any value of the variable's type.
    Scalar(Var),
    /// A dynamic size: not negative, and if `int32` at most [`MAX_DYNAMIC_SIZE`](crate::MAX_DYNAMIC_SIZE).
    Size(Var),
}

/// Where a buffer lives, and who sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    /// Device memory. Reads outside the shape give zero and writes there are dropped, dimension by dimension.
    Global,
    /// One array for the workgroup, in shared memory (LDS).
    Shared,
    /// Tile IR: one array for the workgroup, spread over its registers by a layout.
    Fragment,
    /// One array for each thread. A mutable variable is one of shape `[1]`.
    Local,
}

/// An array. Nothing initialises it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// Its name in the script.
    pub name: String,
    /// Where it was declared.
    pub span: Span,
    /// Where it lives.
    pub space: Space,
    /// The element type.
    pub dtype: DType,
    /// The extents, outermost first: positive constants, except that a global buffer's may be zero or come
    /// from scalar parameters.
    pub shape: Vec<ExprId>,
    /// A global buffer's strides in elements; `None` is contiguous and row-major.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strides: Option<Vec<ExprId>>,
    /// For a fragment or shared buffer of a [scope](crate::Op::Scope): each group of this many threads has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// Where each element of a fragment or shared buffer is, once that is decided. In tile IR, a fragment's is
    /// [over threads](Layout::over_threads).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// Where the script or the pool put a shared buffer, in bytes. Writing it ends the contents of those that it
    /// overlaps. A global buffer that is no parameter has address 0: it is all of the device's memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<u32>,
    /// A global buffer whose first element may lie at any multiple of its own size, so that no vector can be aligned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub misaligned: bool,
}

impl Buffer {
    /// A contiguous buffer with no layout yet.
    pub fn new(name: &str, span: Span, space: Space, dtype: DType, shape: Vec<ExprId>) -> Buffer {
        Buffer {
            name: name.to_owned(),
            span,
            space,
            dtype,
            shape,
            strides: None,
            group: None,
            layout: None,
            address: None,
            misaligned: false,
        }
    }

    /// The bytes that a shared buffer takes, with its layout or else with none wasted. No two elements share a byte.
    pub fn shared_bytes(&self, exprs: &Exprs) -> u64 {
        let count = self.shape.iter().filter_map(|&extent| exprs.as_int(extent)).product::<i128>() as u64;
        let count = self.layout.as_ref().map_or(count, |layout| layout.span(crate::Axis::Address).into());
        count * u64::from(self.dtype.bits().div_ceil(8))
    }
}

impl Kernel {
    /// The shape of a buffer that is not global.
    pub fn shape(&self, buffer: BufferId) -> Vec<u32> {
        let constant =
            |&extent| self.exprs.as_int(extent).expect("only global buffers have dynamic shapes") as u32;
        self.buffers[buffer].shape.iter().map(constant).collect()
    }

    /// Adds a buffer with a constant shape.
    pub fn allocate(
        &mut self,
        name: &str,
        span: Span,
        space: Space,
        dtype: DType,
        shape: &[u32],
    ) -> BufferId {
        let shape = shape.iter().map(|&extent| self.exprs.i32(extent)).collect();
        self.buffers.push(Buffer::new(name, span, space, dtype, shape))
    }

    /// Where a variable stands among the parameters, if it is one.
    pub fn parameter_index(&self, var: Var) -> Option<u32> {
        let is_var = |parameter: &Parameter| matches!(*parameter, Parameter::Scalar(v) | Parameter::Size(v) if v == var);
        self.parameters.iter().position(is_var).map(|index| index as u32)
    }

    /// An expression as the host computes it from a launch's arguments, or `None` if the host cannot.
    pub fn to_size(&self, expr: ExprId) -> Option<Size> {
        self.exprs.to_size(expr, &|var| self.parameter_index(var))
    }
}
