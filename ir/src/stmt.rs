//! Statements: everything that reads or writes memory, or chooses what runs.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::intrinsic::Invocation;
use crate::{Asynchronous, Binary, BufferId, ExprId, Layout, Span, Synchronization, Var};

/// Statements in order. A variable is visible from its definition to the end of its block.
pub type Block = Vec<Stmt>;

/// An operation and the source text that asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stmt {
    /// What it does.
    pub op: Op,
    /// Where it came from.
    pub span: Span,
}

/// One element of a buffer; in thread IR, the first of a vector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    /// The buffer.
    pub buffer: BufferId,
    /// In tile IR, an `int32` or `int64` for each dimension.
    ///
    /// In thread IR, terms that add up to an offset in elements. A global buffer has two: an `int64` that all
    /// threads share, then the thread's own part, which is an `int32` only if it is proved to lie in `0..2³¹`
    /// when counted in bytes. Other buffers have one `int32`.
    pub indices: Vec<ExprId>,
    /// Where this `bool` is false, a read gives zero and a write is dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<ExprId>,
}

/// A box of elements in a buffer. Only a global region may reach outside its buffer, and so may the regions
/// of a copy, which reads zero and drops writes there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// The buffer.
    pub buffer: BufferId,
    /// The first element: an `int32` or `int64` for each dimension, the same in every thread.
    pub start: Vec<ExprId>,
    /// A positive extent for each dimension.
    pub extents: Vec<u32>,
}

/// How two values become one, in a reduction, a scan or an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    /// Addition, in any order.
    Sum,
    /// The larger; a NaN is ignored.
    Max,
    /// The smaller; a NaN is ignored.
    Min,
    /// The bits that both have. Only in atomics of thread IR, so no file holds it.
    #[serde(skip)]
    And,
    /// The bits that either has. Only in atomics.
    Or,
    /// The first, which makes an atomic a load. It has a result.
    Keep,
    /// The second, which makes an atomic a store. It has none.
    Replace,
}

impl Combine {
    /// Whether it combines two numbers at all.
    pub fn is_operation(self) -> bool {
        !matches!(self, Combine::Keep | Combine::Replace)
    }

    /// The operation on two numbers, if it [is one](Self::is_operation).
    pub fn operation(self) -> Binary {
        match self {
            Combine::Sum => Binary::Add,
            Combine::Max => Binary::Max,
            Combine::Min => Binary::Min,
            Combine::And => Binary::And,
            Combine::Or => Binary::Or,
            Combine::Keep | Combine::Replace => unreachable!("it only chooses"),
        }
    }
}

/// How a loop's iterations are scheduled. None changes the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// One after another.
    Serial,
    /// Written out, if the count is a constant.
    Unrolled,
    /// With the copies of up to this many iterations under way.
    Pipelined(u32),
    /// Thread IR: a pipelined loop that asks for its steady state to be peeled out. No file holds it.
    #[serde(skip)]
    Steady {
        /// How many iterations to unroll together, which makes the stages of its buffers constants.
        unroll: u32,
        /// Whether to peel even for masks that all threads agree on, which usually cost next to nothing.
        unmasked: bool,
    },
}

/// A hint for how a GEMM's waves share its accumulator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WavePolicy {
    /// As the compiler sees fit.
    #[default]
    Square,
    /// Each wave has whole rows.
    FullRow,
    /// Each wave has whole columns.
    FullColumn,
}

/// `c += a · b`. The last two dimensions of each region are the matrix, and the others have extent 1.
/// Products are exact, and summed in `c`'s type or a wider one, in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gemm {
    /// M×K, shared or a fragment.
    pub a: Region,
    /// K×N, shared or a fragment.
    pub b: Region,
    /// M×N, a fragment.
    pub c: Region,
    /// Whether `a` is stored as K×M.
    pub transpose_a: bool,
    /// Whether `b` is stored as N×K.
    pub transpose_b: bool,
    /// How the waves should share `c`.
    pub policy: WavePolicy,
    /// None, or for `a` and `b` a `uint8` for each [block](Self::SCALE_BLOCK) of elements along K: M and N rows
    /// of them, shared or fragments. `e` multiplies its block by 2^(e − 127), and 255 makes it NaN.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scales: Vec<Region>,
}

impl Gemm {
    /// The elements that share a scale, as in the OCP's microscaling formats.
    pub const SCALE_BLOCK: u32 = 32;
}

/// Combines the elements of `from` along one dimension, after casting them to `to`'s type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce {
    /// How elements combine.
    pub combine: Combine,
    /// Whether magnitudes are taken first.
    pub absolute: bool,
    /// Shared or a fragment.
    pub from: Region,
    /// The dimension of `from` that goes.
    pub dim: usize,
    /// Shared or a fragment. Extents of 1 aside, it has the other dimensions of `from`, in order.
    pub to: Region,
    /// Whether the old contents of `to` are combined in, once.
    pub accumulate: bool,
}

/// Work on whole tiles, which the workgroup does together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Primitive {
    /// Copies and casts. Extents of 1 aside, the regions' extents are equal. They do not partly overlap.
    Copy {
        /// The source.
        from: Region,
        /// The destination.
        to: Region,
    },
    /// Sets every element.
    Fill {
        /// The destination.
        to: Region,
        /// A value of its type.
        value: ExprId,
    },
    /// A matrix product.
    Gemm(Gemm),
    /// A reduction.
    Reduce(Reduce),
    /// An inclusive scan in place, of a shared or fragment region.
    Scan {
        /// How elements combine.
        combine: Combine,
        /// The elements.
        tile: Region,
        /// The dimension to run along.
        dim: usize,
        /// Whether to start from its end.
        reverse: bool,
    },
}

/// How a machine instruction is written in LLVM IR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intrinsic {
    /// A call of an LLVM intrinsic, by its full name.
    Llvm(Cow<'static, str>),
    /// Stands for one of the kernel's [outlined](crate::Kernel::outlined) blocks. No file holds it.
    #[serde(skip)]
    Outlined(u32),
    /// `(address, mask)`: a load of up to 8 bytes that nothing changes, which LLVM may move past any store. Without the mask
    /// it reads a constant zero, so nothing has to wait for it before its first use. No file holds it.
    #[serde(skip)]
    InvariantLoad,
    /// `(condition)`: a bit from each lane of the wave. All waves must be giving the same conditions, so that the result is
    /// uniform. No file holds it.
    #[serde(skip)]
    Ballot,
    /// A fence that both acquires and releases, at this LLVM synchronisation scope.
    Fence(Cow<'static, str>),
    /// Inline assembly, which is never moved or removed.
    Assembly {
        /// The text, with `$0`, `$1`, ... for the results and then the arguments.
        template: Cow<'static, str>,
        /// LLVM's constraint string.
        constraints: Cow<'static, str>,
    },
}

/// A call of a vendor's instruction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The instruction.
    pub intrinsic: Intrinsic,
    /// Its operands.
    pub arguments: Vec<ExprId>,
    /// What it defines.
    pub results: Vec<Var>,
    /// The buffers that it reads through an address.
    pub reads: Vec<BufferId>,
    /// The buffers that it writes through an address.
    pub writes: Vec<BufferId>,
}

/// A step in the life of a *ring*: the stages of a buffer that asynchronous copies fill and other waves empty.
/// A ring is a shared buffer of `uint64` tokens, two for each stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Before any other use: prepares the stage for this many consuming waves.
    Open(u32),
    /// The producer waits until the stage is empty, and announces this many bytes.
    Acquire(u32),
    /// The consumers wait until those bytes have landed.
    Await,
    /// A consuming wave has finished with the stage.
    Release,
}

/// One use of a ring. Use `n` takes stage `n % stages`, with the parity `n // stages % 2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// The ring.
    pub ring: BufferId,
    /// The stage, an `int32`.
    pub stage: ExprId,
    /// Whether the ring has gone round an odd number of times, as an `int32`.
    pub parity: ExprId,
}

/// What a statement does.
///
/// Outside a [`Parallel`](Op::Parallel), every thread runs each statement, and all finish one before any starts
/// the next, wherever all of them take the same path. There each thread has a fragment's elements to itself
/// while the statement lasts, so `f[0] += 1` adds 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Reads an element.
    Load {
        /// A variable of the buffer's element type.
        result: Var,
        /// The element.
        from: Access,
    },
    /// Writes an element.
    Store {
        /// The element.
        to: Access,
        /// A value of the buffer's element type.
        value: ExprId,
    },
    /// Combines a value into an element of a global or shared buffer, or in a `Parallel` of a fragment, indivisibly.
    Atomic {
        /// How.
        combine: Combine,
        /// The element.
        to: Access,
        /// A value of the buffer's element type.
        value: ExprId,
        /// Gets what the element held before, or zero where the access is dropped.
        result: Option<Var>,
    },
    /// Reads another thread's value. Threads form groups of `width`, a power of two up to 32, and in thread IR
    /// up to the wave size. Not inside a `Parallel`.
    Shuffle {
        /// Gets the value.
        result: Var,
        /// What each thread offers.
        value: ExprId,
        /// An `int32`: which thread of the group to read, modulo `width`.
        lane: ExprId,
        /// Whether `lane` is first XORed with the reader's own.
        xor: bool,
        /// The size of a group.
        width: u32,
    },
    /// Runs `body` for `var` in `0..count`.
    For {
        /// The index, of `count`'s type.
        var: Var,
        /// An `int32` or `int64`; no iterations if zero or less.
        count: ExprId,
        /// How iterations overlap.
        schedule: Schedule,
        /// The statements.
        body: Block,
    },
    /// Runs `body` until a [`Break`](Op::Break). A `while` is one that starts with a test.
    Loop {
        /// The statements.
        body: Block,
    },
    /// Leaves the nearest loop, which is not a `Parallel`.
    Break,
    /// Goes on with the next iteration of the nearest loop, which is not a `Parallel`.
    Continue,
    /// A choice.
    If {
        /// A `bool`.
        condition: ExprId,
        /// Runs if it is true.
        then: Block,
        /// Runs if it is false.
        otherwise: Block,
    },
    /// Tile IR: independent iterations, each run once, by some thread. Holds no `Parallel`, primitive or barrier.
    Parallel {
        /// An `int32` index for each dimension.
        vars: Vec<Var>,
        /// An `int32` extent for each dimension, the same in every thread.
        extents: Vec<ExprId>,
        /// Which thread runs each iteration, once that is decided.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        layout: Option<Layout>,
        /// The statements.
        body: Block,
    },
    /// Tile IR: a tile primitive, which all threads must reach.
    Tile {
        /// The work.
        primitive: Primitive,
        /// The variant that does it: as `dispatch=` forces, or as the compiler chose.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        variant: Option<String>,
    },
    /// All threads of the workgroup, or of the enclosing role, meet, and see each other's shared writes.
    Barrier {
        /// Whether they also see each other's global writes.
        global: bool,
    },
    /// Tile IR: each group of consecutive threads runs `body` as if it were the workgroup. The groups are as
    /// independent as a parallel loop's iterations. All the threads of the scope around it must reach it.
    Scope {
        /// The threads in a group, which divide those of the scope around it, and are fewer.
        threads: u32,
        /// The statements.
        body: Block,
    },
    /// Some threads run `body` as if they were the workgroup, while the others go on. The fragments that it uses are its
    /// own. Two roles that both [order threads](Op::orders_threads) by hand, and share none, have no other order.
    Role {
        /// The threads, which [can be a role](crate::synchronization::is_role), among those of the role around it.
        threads: Range<u32>,
        /// The statements.
        body: Block,
    },
    /// A step of synchronisation by hand.
    Sync(Synchronization),
    /// Work that the script waits for itself, and until then does not disturb.
    Async {
        /// What it is, and how it is waited for.
        work: Asynchronous,
        /// The statements.
        body: Block,
    },
    /// Tile IR: a vendor's instruction that the script asked for.
    Invoke(Invocation),
    /// Thread IR: a vendor's instruction.
    Call(Call),
    /// Thread IR: statements among which no thread touches memory that another writes, so need no barrier.
    NoBarrier {
        /// The statements.
        body: Block,
    },
    /// Statements that only some waves run, while the others go on.
    WaveRole {
        /// The threads, in whole waves.
        threads: Range<u32>,
        /// The statements.
        body: Block,
    },
    /// A producer's copies into a stage of a ring. The hardware finishes them later, and counts their bytes on the token.
    FillStage {
        /// The stage that they fill.
        token: Token,
        /// The copies.
        body: Block,
    },
    /// Waits until at most `pending` of the thread's asynchronous GEMMs are unfinished. They finish in order.
    MmaWait {
        /// The accumulators that may be used again afterwards.
        fragments: Vec<BufferId>,
        /// How many may run on.
        pending: u32,
    },
    /// Copies from global to shared memory that each thread starts, and the hardware finishes later, in order.
    AsyncCopy {
        /// The copies: loads, and stores of just what they loaded.
        body: Block,
    },
    /// Waits until at most `pending` of the thread's [asynchronous copies](Op::AsyncCopy) are unfinished.
    AsyncWait {
        /// How many may run on.
        pending: u32,
    },
    /// A step in the life of a ring.
    Signal {
        /// Which step.
        signal: Signal,
        /// Of which stage.
        token: Token,
    },
}
