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
    /// The threads that run the statements. A schedule may add more, for a [role](crate::Op::WaveRole).
    pub threads: u32,
    /// A hint that this many workgroups fit on a compute unit, even if that leaves each fewer registers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub residency: Option<u32>,
    /// The expressions and variables.
    pub exprs: Exprs,
    /// The buffers. Each lives for the whole kernel.
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// Thread IR: the descriptors that the runtime makes for TMA.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tensor_maps: Vec<TensorMap>,
    /// The statements.
    pub body: Block,
    /// Code that was lowered ahead of the rest, until it is inlined. No file holds it.
    #[serde(skip)]
    pub outlined: Vec<Outlined>,
    /// What the passes have decided about how the kernel runs. No file holds it.
    #[serde(skip)]
    pub execution: Execution,
}

/// Thread IR that a call of [`Intrinsic::Outlined`](crate::Intrinsic::Outlined) stands for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlined {
    /// What the call's arguments are, in `body`.
    pub parameters: Vec<ExprId>,
    /// The statements.
    pub body: Block,
    /// The variables of `body` that are the call's results.
    pub results: Vec<Var>,
}

/// How a lowered kernel runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Execution {
    /// Whether each workgroup stays on its compute unit and takes tile after tile.
    pub persistent: bool,
    /// The axis of the grid along which workgroups form clusters of two, which multicast the copies that they share.
    pub cluster_axis: Option<u8>,
    /// How many workgroups the registers must leave room for on a compute unit, once that is chosen.
    pub workgroups_per_unit: Option<u32>,
    /// Whether the kernel [starts before the launch ahead of it has ended](crate::launch::Entry::starts_early).
    pub starts_early: bool,
    /// Whether idle lanes will be put between the warps of some waves, so that no layout may count on more than a warp.
    pub pads_waves: bool,
    /// The bytes of shared memory, once it is allocated.
    pub shared_bytes: u32,
    /// The matrix instructions that it uses.
    pub matrix_instructions: Vec<String>,
}

/// Why a buffer exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The script declared it, or a pass keeps a value in it across the iterations of loops.
    #[default]
    General,
    /// It carries nothing from one iteration to the next of any loop that holds all of its uses.
    Temporary,
    /// A temporary through which a fragment's elements reach other threads.
    Conversion(BufferId),
    /// A temporary through which waves exchange the totals of a reduction or a scan.
    Exchange,
    /// A fragment whose replicas each hold their own thread's part of what atomics add to another buffer.
    Partial,
    /// A copy of a fragment for code that indexes it outside parallel loops.
    Mirror(BufferId),
    /// A temporary that holds a GEMM's operand transposed, which only makes it faster to read.
    Transposed,
    /// A temporary whose first dimension counts the stages that asynchronous copies fill.
    Stages,
    /// A temporary that is one live range of a tile which the script uses for several things.
    LiveRange,
    /// A tile whose first dimension counts the stages of the ring with these tokens.
    RingStages(BufferId),
    /// A ring's tokens. Each role keeps twice the stage of its next use, plus the parity, in this variable.
    Tokens(BufferId),
    /// A shared buffer that was moved to scratch memory, with a row for each workgroup.
    Spilled,
    /// A temporary fragment of finished results, which a store instruction takes as a whole.
    StoreSource,
    /// The shared memory through which each warp hands its results to TMA.
    StoreSlots,
    /// The barriers on which GEMMs in tensor memory complete. Each thread counts them in this array.
    CommitBarriers(BufferId),
    /// The words that stand for named barriers, on a target that has none.
    NamedBarriers,
}

impl Purpose {
    /// Whether the buffer is dead between the iterations of any loop that holds all of its uses.
    pub fn is_temporary(self) -> bool {
        use Purpose::*;
        matches!(self, Temporary | Conversion(_) | Exchange | Transposed | Stages | LiveRange | StoreSource)
    }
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
    /// Why it exists. No file holds this or the fields after it, which passes set.
    #[serde(skip)]
    pub purpose: Purpose,
    /// If an instruction or the script dictates a shared buffer's layout: the alignment in bytes that it needs.
    #[serde(skip)]
    pub pinned: Option<u32>,
    /// The layout that a shared buffer must keep, because the script chose it or outlined code counts on it.
    #[serde(skip)]
    pub settled: Option<Layout>,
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
            purpose: Purpose::General,
            pinned: None,
            settled: None,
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
