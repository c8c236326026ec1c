//! Builds a function and its kernels, one checked step at a time. Scripts and Rust programs both come
//! through here, so both get the same promotion rules and the same errors.
//!
//! ```
//! use wavetile_ir::builder::Builder;
//! use wavetile_ir::{Binary, DType, Unit};
//!
//! let mut b = Builder::new(Unit::default(), "double");
//! let n = b.symbol("n", DType::I32)?;
//! let x = b.here().tensor_argument("x", DType::F32, &[n], None)?;
//! let y = b.here().empty("y", DType::F32, &[n])?;
//! let blocks = b.ceildiv(n, 256.into())?;
//! let block = b.here().begin_kernel("double", &[blocks], &[128])?[0];
//! let first = b.binary(Binary::Mul, block, 256.into())?;
//! let i = b.begin_parallel(&[("i", 256.into())])?[0];
//! let at = b.binary(Binary::Add, first, i)?;
//! let value = b.here().load(x, &[at])?;
//! let doubled = b.binary(Binary::Mul, value, 2.into())?;
//! b.here().store(y, &[at], doubled)?;
//! b.end()?;
//! b.end()?;
//! assert_eq!(b.finish(&[y])?.kernels.len(), 1);
//! # Ok::<(), wavetile_ir::Diagnostic>(())
//! ```
//!
//! A function has one arena of expressions, in which its tensors are global buffers. When a kernel's block
//! ends, a [`Kernel`](crate::Kernel) that stands alone is cut out of the arena. A builder that has returned an
//! error may be left in the middle of a block, and handles mean nothing to another builder.

mod accumulation;
mod aliases;
mod arithmetic;
mod array;
mod bounds;
mod carry;
mod control;
mod copy;
mod datum;
mod derived;
mod divergence;
mod elementary;
mod expression;
mod extract;
mod function;
mod generated;
mod grid_barriers;
mod handover;
mod invoke;
mod io;
mod maths;
mod meeting;
mod narrowing;
mod ordering;
mod overflow;
mod partials;
mod placement;
mod pointer;
mod races;
mod reduce;
mod rendezvous;
mod report;
mod roles;
mod scope;
mod sizes;
mod slices;
mod synchronization;
mod tile;
mod trial;
mod unwritten;
mod user_variants;
mod value;
mod view;

use cranelift_entity::{EntityRef, PrimaryMap};
use num_integer::gcd;
use rustc_hash::{FxHashMap, FxHashSet};

pub use array::{Array, Index, Place};
pub use carry::{Carrier, Kind, Mark};
pub use datum::{Closures, Datum};
pub use expression::{Formula, Operand, Reducing, Subscript, Tile, TileKind};
pub use generated::Window;
pub use invoke::Given;
pub use maths::{Function, Pair};
pub use ordering::Order;
pub use placement::Pool;
pub use reduce::{Reduction, Round};
pub use report::Piece;
pub use synchronization::TensorCopy;
pub use tile::{GemmOptions, ReduceOptions};
pub use user_variants::{Offer, UserVariants, Work};
pub use value::Value;

use crate::host::Plan;
use crate::{Block, Buffer, BufferId, Diagnostic, Expr, ExprId, Exprs, Op, SourceFile, Sources, Span, Stmt};
use crate::{Unit, Var};

/// The longest chain of operations in one expression.
pub const MAX_EXPRESSION_DEPTH: u32 = 256;
/// The deepest nesting of loops and conditions in a kernel.
pub const MAX_NESTING: usize = 48;
/// The most statements in a kernel.
pub const MAX_STATEMENTS: usize = 100_000;
/// The most expressions, and the most buffers, in a function.
pub const MAX_NODES: usize = 1_000_000;
/// The most elements in a shared buffer, a fragment or a local array.
pub const MAX_TILE_ELEMENTS: u64 = 1 << 20;
/// The most dimensions of a tensor or a tile.
pub const MAX_RANK: usize = 8;
/// The most threads in a workgroup.
pub const MAX_THREADS: u32 = 1024;

/// What every step of building gives: its result, or an error at the current place.
pub type Result<T> = std::result::Result<T, Diagnostic>;

/// Names one block of a kernel, or the host level outside all of them. Later blocks compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(u32);

impl Scope {
    /// Outside every kernel.
    pub const HOST: Scope = Scope(0);
    /// Of the thread and workgroup indices, which are the same expressions in every kernel.
    const ANY_KERNEL: Scope = Scope(1);
}

/// What is known of an expression from its structure alone.
#[derive(Clone, Copy)]
struct Facts {
    depth: u32,
    /// Its nodes, were it written out as a tree.
    weight: u32,
    /// Those of them that are in its sum, outside every term.
    terms: u32,
    /// The innermost block that defines one of its variables.
    scope: Scope,
    /// Whether it holds a size that is still only a name.
    symbolic: bool,
    /// If it is seen to depend on the thread's index, how many consecutive threads still agree on it; otherwise 0.
    grain: u32,
    /// Whether it may differ between threads in ways that are not followed.
    private: bool,
    /// Whether it is made of data that each thread has loaded for itself.
    own_data: bool,
    /// Whether it comes from a shuffle, after which threads may agree again.
    exchanged: bool,
}

/// A block that has begun and not ended.
struct Open {
    /// The statement that will hold it, or `None` for the body of a kernel.
    op: Option<Op>,
    span: Span,
    scope: Scope,
    body: Block,
    /// The loops that store tile expressions, each with the position in the body that it goes to.
    realized: Vec<(usize, Tile, Block)>,
    /// Whether this is the second block of an `If`.
    second: bool,
    /// How many buffers there were when it began.
    first_buffer: usize,
    /// How many statements the kernel had then.
    first_statement: usize,
    /// For a loop: the [grain](Facts::grain) of the conditions under which it has been left.
    parted: u32,
}

/// What belongs to the kernel being built.
#[derive(Default)]
struct Launching {
    name: String,
    grid: Vec<ExprId>,
    /// The same, computed in 32 bits throughout.
    plain_grid: Vec<ExprId>,
    threads: Vec<u32>,
    residency: Option<u32>,
    statements: usize,
    ranges: FxHashMap<ExprId, bounds::Range>,
    /// Whether each `int32` [may wrap](Builder::may_wrap).
    wraps: FxHashMap<ExprId, bool>,
    remaps: FxHashMap<BufferId, view::Remap>,
    /// The indices of loops that were written as a `Parallel` inside another.
    nested: FxHashSet<Var>,
    /// Whether some threads may have left it, so that no later barrier waits for them.
    has_exits: bool,
    /// The local arrays that a parallel loop may carry from one of a thread's iterations to its next.
    threads_own: FxHashSet<BufferId>,
    /// What a read outside each of these tensors gives.
    paddings: FxHashMap<Array, ExprId>,
    /// The barriers that only some threads need reach.
    partial_barriers: FxHashSet<Span>,
    barriers: Vec<synchronization::Barriers>,
    /// Whether it has roles, or says that it will: from then on a branch on the thread keeps its work to its threads.
    has_roles: bool,
    /// The threads that meet each condition that has been asked about.
    threads_where: FxHashMap<ExprId, Option<roles::Threads>>,
    /// The roles that have stored to each of the threads' own arrays.
    role_stores: FxHashMap<BufferId, Vec<std::ops::Range<u32>>>,
    /// The [grain](Facts::grain) of the variables that are seen to depend on the thread's index.
    per_thread: FxHashMap<Var, u32>,
    /// That of what has been stored in each thread's own arrays.
    per_thread_arrays: FxHashMap<BufferId, u32>,
    /// The variables that hold what threads have exchanged, and so may be the same in all of them again.
    exchanged: FxHashSet<Var>,
    exchanged_arrays: FxHashSet<BufferId>,
    /// The variables that are [private](Facts::private).
    private: FxHashSet<Var>,
    /// The variables, and the threads' own arrays, that hold [their own data](Facts::own_data).
    own_data: FxHashSet<Var>,
    own_data_arrays: FxHashSet<BufferId>,
    /// When some threads, but perhaps not all, last met a `break` or a `continue`.
    jumped: u32,
    log: Option<report::Log>,
    /// Where it has grid barriers, at which it will be cut into launches.
    grid_barriers: Vec<Span>,
    narrowed: Vec<narrowing::Narrowed>,
    /// Whether it was written for TileLang, so that what means something else there is refused.
    is_for_tilelang: bool,
    /// The variables that the compiler made to [carry](Carrier) numbers.
    carriers: FxHashSet<BufferId>,
    /// The fragments whose layout the script has given.
    annotated: FxHashSet<BufferId>,
    /// Whether it has asked which thread it is.
    knows_threads: bool,
    /// The reducers whose contributions have ended.
    finalized: FxHashSet<BufferId>,
    /// The tiles that have been written whole.
    filled: FxHashSet<BufferId>,
    /// Each load of a tensor that was lifted out of a choice unmasked, with its side's condition.
    lifted: FxHashMap<Var, ExprId>,
    /// The tiles that hold expressions, and those of them that carry one out of a block.
    temporaries: FxHashSet<BufferId>,
    moved_to: FxHashSet<BufferId>,
    /// For each expression that was stored after a loop had computed it, the depth of the block that made it.
    revised: Vec<usize>,
}

/// Adds one function to a [`Unit`].
pub struct Builder {
    unit: Unit,
    /// Each kernel of the unit, by its text without names.
    known: FxHashMap<Vec<u8>, u32>,
    plan: Plan,
    span: Span,
    exprs: Exprs,
    facts: Vec<Facts>,
    var_scopes: Vec<Scope>,
    var_ranges: FxHashMap<Var, bounds::Range>,
    /// How many values the index of each loop takes.
    var_counts: FxHashMap<Var, ExprId>,
    /// What each `int32` has become in `int64`.
    widened: FxHashMap<ExprId, ExprId>,
    buffers: PrimaryMap<BufferId, Buffer>,
    arrays: Vec<array::ArrayData>,
    tiles: Vec<expression::TileData>,
    globals: FxHashMap<BufferId, function::Global>,
    weights: FxHashMap<String, Array>,
    sizes: sizes::Sizes,
    /// Counts blocks and declarations, to order them.
    clock: u32,
    effort: u64,
    open: Vec<Open>,
    kernel: Launching,
    pools: Vec<placement::PoolData>,
    pointers: FxHashMap<BufferId, pointer::Pointer>,
    /// The tensors that the calls under way were given for two of their parameters.
    aliases: Vec<aliases::Alias>,
    failures: Option<Array>,
}

impl Builder {
    /// Starts a function of this name, beside those that `unit` already has.
    pub fn new(unit: Unit, name: &str) -> Builder {
        let plan = Plan { name: name.to_owned(), ..Plan::default() };
        Builder {
            known: unit.kernels.iter().map(extract::nameless).zip(0..).collect(),
            unit,
            plan,
            span: Span::default(),
            exprs: Exprs::default(),
            facts: Vec::new(),
            var_scopes: Vec::new(),
            var_ranges: FxHashMap::default(),
            var_counts: FxHashMap::default(),
            widened: FxHashMap::default(),
            buffers: PrimaryMap::new(),
            arrays: Vec::new(),
            tiles: Vec::new(),
            globals: FxHashMap::default(),
            weights: FxHashMap::default(),
            sizes: sizes::Sizes::default(),
            clock: Scope::ANY_KERNEL.0,
            effort: 0,
            open: Vec::new(),
            kernel: Launching::default(),
            pools: Vec::new(),
            pointers: FxHashMap::default(),
            aliases: Vec::new(),
            failures: None,
        }
    }

    /// The files that errors point into.
    pub fn sources(&self) -> &Sources {
        &self.unit.sources
    }

    /// The number that spans use for a file, which is added if it is new. Python gives each function of a file as one.
    pub fn source(&mut self, path: &str, text: &str) -> u32 {
        let files = &mut self.unit.sources.files;
        let known = files.iter().position(|file| file.path == path && file.text == text);
        known.unwrap_or_else(|| {
            files.push(SourceFile { path: path.to_owned(), text: text.to_owned() });
            files.len() - 1
        }) as u32
    }

    /// Sets the place that the next statements and errors get.
    #[inline]
    pub fn at(&mut self, span: Span) -> &mut Builder {
        self.span = span;
        self
    }

    /// Sets that place to the line of Rust that calls this.
    #[track_caller]
    pub fn here(&mut self) -> &mut Builder {
        let caller = std::panic::Location::caller();
        let file = self.source(caller.file(), "");
        self.at(Span { file, line: caller.line(), column: caller.column() - 1, length: 0 })
    }

    /// The current place.
    pub fn span(&self) -> Span {
        self.span
    }

    /// An error at the current place.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span, message)
    }

    /// Whether a kernel has begun and not ended.
    pub fn in_kernel(&self) -> bool {
        !self.open.is_empty()
    }

    /// The innermost open block.
    pub fn scope(&self) -> Scope {
        self.open.last().map_or(Scope::HOST, |open| open.scope)
    }

    /// Whether a block has yet to end.
    pub fn is_open(&self, scope: Scope) -> bool {
        match scope {
            Scope::HOST => true,
            Scope::ANY_KERNEL => self.in_kernel(),
            _ => self.open.iter().any(|open| open.scope == scope),
        }
    }

    /// The work done so far, in units of about the time that a script takes to add two numbers.
    #[inline]
    pub fn effort(&self) -> u64 {
        self.effort + 4 * self.facts.len() as u64
    }

    /// How many blocks are open, the kernel's own included.
    pub fn nesting(&self) -> usize {
        self.open.len()
    }

    /// Whether a run-time condition is open.
    pub fn is_conditional(&self) -> bool {
        self.open.iter().any(|open| matches!(open.op, Some(Op::If { .. })))
    }

    fn tick(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    fn in_parallel(&self) -> bool {
        self.open.iter().any(|open| matches!(open.op, Some(Op::Parallel { .. })))
    }

    fn need_kernel(&self, what: &str) -> Result<()> {
        if self.in_kernel() {
            return Ok(());
        }
        Err(self.error(format!("{what} must be inside a kernel")).help("put it under `with T.Kernel(...):`"))
    }

    fn need_host(&self, what: &str) -> Result<()> {
        if self.in_kernel() { Err(self.error(format!("{what} must be outside `T.Kernel`"))) } else { Ok(()) }
    }

    /// Refuses work that the whole workgroup does together, where only one iteration would reach it.
    fn need_workgroup(&self, what: &str) -> Result<()> {
        self.need_kernel(what)?;
        match self.open.iter().find(|open| matches!(open.op, Some(Op::Parallel { .. }))) {
            Some(parallel) => Err(self
                .error(format!("{what} needs all the threads, so it cannot be inside `T.Parallel`"))
                .label(parallel.span, "each iteration of this loop is run by one thread")),
            None => Ok(()),
        }
    }

    fn emit(&mut self, op: Op) -> Result<()> {
        self.emit_at(op, self.span)
    }

    fn emit_at(&mut self, op: Op, span: Span) -> Result<()> {
        self.kernel.statements = self.kernel.statements.saturating_add(1);
        if self.kernel.statements > MAX_STATEMENTS {
            return Err(Diagnostic::new(
                span,
                format!("this kernel has more than {MAX_STATEMENTS} statements"),
            )
            .help("a loop over a list or `T.unroll` is written out; one over `T.serial` is not"));
        }
        self.effort += 10;
        let filled = self.fills(&op);
        self.kernel.filled.extend(filled);
        self.open.last_mut().expect("statements are made inside a kernel").body.push(Stmt { op, span });
        Ok(())
    }

    /// Makes a variable that lives as long as the innermost open block.
    fn define(&mut self, name: &str, dtype: crate::DType) -> (Var, ExprId) {
        self.var_scopes.push(self.scope());
        self.exprs.define(name, dtype)
    }

    fn facts(&mut self, id: ExprId) -> Facts {
        use crate::Binary::{Add, Mul, Sub};
        for index in self.facts.len()..=id.index() {
            let mut facts = Facts {
                depth: 1,
                weight: 1,
                terms: 1,
                scope: Scope::HOST,
                symbolic: false,
                grain: 0,
                private: false,
                own_data: false,
                exchanged: false,
            };
            match &self.exprs[ExprId::new(index)] {
                Expr::Var(var) => {
                    facts.scope = self.var_scopes[var.index()];
                    facts.symbolic = self.sizes.is_symbol(*var);
                    facts.grain = self.kernel.per_thread.get(var).copied().unwrap_or(0);
                    facts.private = self.kernel.private.contains(var);
                    facts.own_data =
                        facts.grain == 1 && (!facts.private || self.kernel.own_data.contains(var));
                    facts.exchanged = self.kernel.exchanged.contains(var);
                }
                Expr::Thread => (facts.scope, facts.grain) = (Scope::ANY_KERNEL, 1),
                Expr::Workgroup(_) => facts.scope = Scope::ANY_KERNEL,
                other => other.for_each(|operand| {
                    let operand = self.facts[operand.index()];
                    facts.depth = facts.depth.max(operand.depth + 1);
                    facts.weight = facts.weight.saturating_add(operand.weight);
                    let is_linear =
                        matches!(other, Expr::Binary(Add | Sub | Mul, ..) | Expr::Unary(..) | Expr::Cast(_));
                    facts.terms = facts.terms.saturating_add(if is_linear { operand.terms } else { 0 });
                    facts.scope = facts.scope.max(operand.scope);
                    facts.symbolic |= operand.symbolic;
                    facts.grain = gcd(facts.grain, operand.grain);
                    facts.private |= operand.private;
                    facts.own_data |= operand.own_data;
                    facts.exchanged |= operand.exchanged;
                }),
            }
            facts.grain = self.exprs.group_size(ExprId::new(index)).unwrap_or(facts.grain);
            self.facts.push(facts);
        }
        self.facts[id.index()]
    }
}
