//! The state of one kernel on its way through the passes, and the means to emit statements.

use std::ops::{Deref, DerefMut};

use num_integer::gcd;
use rustc_hash::FxHashMap;
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::synchronization::WARP;
use wavetile_ir::{
    Access, Axis, Binary, Block, Buffer, BufferId, Call, DType, Diagnostic, Expr, ExprId, Exprs, Intrinsic,
    Kernel, Layout, MAX_DYNAMIC_SIZE, Op, Parameter, Purpose, Region, Schedule, Space, Span, Stmt, Type,
    visit,
};
use wavetile_target_tags::Target;

use crate::simplify::{Facts, Knowledge, Simplifier};
use crate::{Backend, Plan, Report};

/// What a kernel is lowered for. No pass changes it.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    /// The GPU.
    pub target: &'a Target,
    /// Its vendor's part of the compiler.
    pub backend: &'a dyn Backend,
    /// How much shared memory may be spent on speed.
    pub plan: Plan,
    /// Whether the kernel would gain by starting before the launch ahead of it has ended, and safely could.
    pub may_start_early: bool,
    /// Whether the kernel is only the code of some scopes, which will be inlined in another.
    pub is_scope: bool,
    /// If it is a role's code, which of the workgroup's threads is its first.
    pub first_thread: u32,
}

impl<'a> Config<'a> {
    /// For a whole kernel that is launched by itself, with the fastest plan.
    pub fn new(target: &'a Target, backend: &'a dyn Backend) -> Config<'a> {
        Config {
            target,
            backend,
            plan: Plan::FASTEST,
            may_start_early: false,
            is_scope: false,
            first_thread: 0,
        }
    }
}

/// What a pass gets: the kernel, its configuration and the report, with a builder of statements.
/// It dereferences to the kernel's expressions.
pub struct Context<'a> {
    /// The kernel. All that a later pass must know is in here.
    pub kernel: Kernel,
    /// What it is lowered for.
    pub config: Config<'a>,
    /// What the passes tell the user.
    pub report: Report,
    /// The source of the statement being lowered, which emitted statements get.
    pub span: Span,
    /// The block being built.
    emitted: Block,
    /// What [`once`](Self::once) will put at the start of the kernel, and the values that it has been asked for.
    pub(crate) prologue: Block,
    computed_once: FxHashMap<&'static str, ExprId>,
    /// The simplifier's cache, which [`learn`](Self::learn) rebuilds from the kernel.
    knowledge: Knowledge,
}

impl Deref for Context<'_> {
    type Target = Exprs;

    fn deref(&self) -> &Exprs {
        &self.kernel.exprs
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Exprs {
        &mut self.kernel.exprs
    }
}

impl<'a> Context<'a> {
    /// Starts on a verified kernel.
    pub fn new(kernel: Kernel, config: Config<'a>) -> Context<'a> {
        let mut cx = Context {
            span: kernel.span,
            kernel,
            config,
            report: Report::default(),
            emitted: Vec::new(),
            prologue: Vec::new(),
            computed_once: FxHashMap::default(),
            knowledge: Knowledge::default(),
        };
        cx.learn();
        cx
    }

    /// The GPU.
    pub fn target(&self) -> &'a Target {
        self.config.target
    }

    /// The lanes that layouts count in a wave: fewer than it has, where the threads are not whole waves.
    pub fn lanes(&self) -> u32 {
        let is_padded = self.kernel.execution.pads_waves;
        gcd(self.kernel.threads, if is_padded { WARP } else { self.target().architecture.wave_size })
    }

    /// The waves that layouts count.
    pub fn waves(&self) -> u32 {
        self.kernel.threads / self.lanes()
    }

    /// The threads that a launch needs, with those of every role.
    pub fn launch_threads(&self) -> u32 {
        let end = |stmt: &Stmt| if let Op::WaveRole { threads, .. } = &stmt.op { threads.end } else { 0 };
        self.kernel.body.iter().map(end).fold(self.kernel.threads, u32::max)
    }

    /// The simplifier, over this kernel's expressions.
    pub fn simplifier(&mut self) -> Simplifier<'_> {
        Simplifier { exprs: &mut self.kernel.exprs, known: &mut self.knowledge }
    }

    /// An equal expression that is cheaper or more canonical.
    pub fn simplify(&mut self, id: ExprId) -> ExprId {
        self.simplifier().simplify(id)
    }

    /// What is known of an expression.
    pub fn facts(&mut self, id: ExprId) -> Facts {
        let id = self.simplify(id);
        self.simplifier().facts(id)
    }

    /// Whether an access is sure to lie inside its tile.
    pub(crate) fn is_inside(&mut self, access: &Access) -> bool {
        access.indices.iter().zip(self.kernel.shape(access.buffer)).all(|(&index, extent)| {
            let facts = self.facts(index);
            facts.low >= 0 && facts.high < extent.into()
        })
    }

    /// Tells the simplifier, afresh, what the kernel says of its parameters and indices. The thread index counts
    /// as under `threads`, so a role beyond them must not do arithmetic on it.
    pub(crate) fn learn(&mut self) {
        let uniformity = Uniformity::of(&self.kernel);
        self.knowledge = Knowledge::default();
        let Kernel { exprs, parameters, assumptions, grid, threads, body, .. } = &mut self.kernel;
        let mut simplifier = Simplifier { exprs, known: &mut self.knowledge };
        for var in simplifier.exprs.vars.keys() {
            let (leaf, dtype) = (simplifier.exprs.var(var), simplifier.exprs.vars[var].ty.dtype);
            let mut facts = Facts::any(dtype, uniformity.is_uniform(var));
            if parameters.contains(&Parameter::Size(var)) {
                facts.low = 0;
                facts.high = if dtype == DType::I32 { MAX_DYNAMIC_SIZE.into() } else { facts.high };
            }
            simplifier.declare(leaf, facts);
        }
        for &assumption in assumptions.iter() {
            assume(&mut simplifier, assumption);
        }
        let (thread, count) = (simplifier.exprs.thread(), simplifier.exprs.i32(*threads));
        simplifier.declare_index(thread, count, false);
        for (axis, &count) in (0..).zip(grid.iter()) {
            let index = simplifier.exprs.intern(Expr::Workgroup(axis), DType::I32);
            let count = if simplifier.exprs.dtype(count) == DType::I32 {
                count
            } else {
                simplifier.exprs.i32(i32::MAX)
            };
            simplifier.declare_index(index, count, true);
        }
        visit::walk(body, &mut |stmt| {
            if matches!(stmt.op, Op::For { .. } | Op::Parallel { .. }) {
                for (&var, count) in stmt.op.defines().iter().zip(stmt.op.exprs()) {
                    let index = simplifier.exprs.var(var);
                    simplifier.declare_index(index, count, uniformity.is_uniform(var));
                }
            }
        });
    }

    /// An error at the statement being lowered.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(self.span, message)
    }

    /// Appends a statement to the block being built.
    pub fn emit(&mut self, op: Op) {
        self.emitted.push(Stmt { op, span: self.span });
    }

    /// Appends statements to the block being built.
    pub fn emit_all(&mut self, block: Block) {
        self.emitted.extend(block);
    }

    /// Collects what `build` emits.
    pub fn block(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let (outer, span) = (std::mem::take(&mut self.emitted), self.span);
        build(self);
        self.span = span;
        std::mem::replace(&mut self.emitted, outer)
    }

    /// While primitives are expanded: a value that every thread computes at the start of the kernel, however
    /// often it is asked for by this name.
    pub fn once(&mut self, name: &'static str, build: impl FnOnce(&mut Self) -> ExprId) -> ExprId {
        if !self.computed_once.contains_key(name) {
            let block = self.block(|cx| {
                let value = build(cx);
                cx.computed_once.insert(name, value);
            });
            self.prologue.extend(block);
        }
        self.computed_once[name]
    }

    /// Rebuilds a block: `each` gets its statements, inner blocks already rebuilt, and emits their replacements.
    pub fn rebuild(
        &mut self,
        block: Block,
        each: &mut impl FnMut(&mut Self, Op) -> Result<(), Diagnostic>,
    ) -> Result<Block, Diagnostic> {
        let mut outcome = Ok(());
        let rebuilt = self.block(|cx| {
            outcome = block.into_iter().try_for_each(|mut stmt| {
                for inner in stmt.op.blocks_mut() {
                    *inner = cx.rebuild(std::mem::take(inner), each)?;
                }
                cx.span = stmt.span;
                each(cx, stmt.op)
            });
        });
        outcome.map(|()| rebuilt)
    }

    /// [`rebuild`](Self::rebuild) for the whole kernel, whose old body stays readable meanwhile.
    pub fn rewrite(
        &mut self,
        mut each: impl FnMut(&mut Self, Op) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        self.kernel.body = self.rebuild(self.kernel.body.clone(), &mut each)?;
        Ok(())
    }

    /// Emits a load of one element, or of a vector.
    pub fn load(&mut self, from: Access, length: u32) -> ExprId {
        let dtype = self.kernel.buffers[from.buffer].dtype;
        let (result, value) = self.define("", Type { dtype, length });
        self.emit(Op::Load { result, from });
        value
    }

    /// Emits a call of a vendor's instruction that names no buffer, and returns its results.
    pub fn call(&mut self, intrinsic: Intrinsic, arguments: &[ExprId], results: &[Type]) -> Vec<ExprId> {
        self.call_on(intrinsic, arguments, results, &[], &[])
    }

    /// Emits a call of a vendor's instruction that reads and writes buffers through addresses.
    pub fn call_on(
        &mut self,
        intrinsic: Intrinsic,
        arguments: &[ExprId],
        results: &[Type],
        reads: &[BufferId],
        writes: &[BufferId],
    ) -> Vec<ExprId> {
        let (results, values) = results.iter().map(|&ty| self.define("", ty)).unzip();
        let (arguments, reads, writes) = (arguments.to_vec(), reads.to_vec(), writes.to_vec());
        self.emit(Op::Call(Call { intrinsic, arguments, results, reads, writes }));
        values
    }

    /// Emits statements under a condition.
    pub fn when(&mut self, condition: ExprId, build: impl FnOnce(&mut Self)) {
        let then = self.block(build);
        match self.as_int(condition) {
            Some(0) => {}
            Some(_) => self.emit_all(then),
            None => self.emit(Op::If { condition, then, otherwise: Vec::new() }),
        }
    }

    /// Emits a serial loop.
    pub fn serial(&mut self, count: ExprId, build: impl FnOnce(&mut Self, ExprId)) {
        let dtype = self.dtype(count);
        let (var, index) = self.define("", dtype);
        self.simplifier().declare_index(index, count, true);
        let body = self.block(|cx| build(cx, index));
        self.emit(Op::For { var, count, schedule: Schedule::Serial, body });
    }

    /// Emits a parallel loop.
    pub fn parallel(
        &mut self,
        shape: &[u32],
        layout: Option<Layout>,
        build: impl FnOnce(&mut Self, &[ExprId]),
    ) {
        let extents: Vec<_> = shape.iter().map(|&extent| self.i32(extent)).collect();
        let (vars, indices): (Vec<_>, Vec<_>) = shape.iter().map(|_| self.define("", DType::I32)).unzip();
        for (&index, &extent) in indices.iter().zip(&extents) {
            self.simplifier().declare_index(index, extent, false);
        }
        let body = self.block(|cx| build(cx, &indices));
        self.emit(Op::Parallel { vars, extents, layout, body });
    }

    /// Adds a buffer that lasts only as long as the statement being lowered.
    pub fn temporary(&mut self, name: &str, space: Space, dtype: DType, shape: &[u32]) -> Region {
        let buffer = self.kernel.allocate(name, self.span, space, dtype, shape);
        self.kernel.buffers[buffer].purpose = Purpose::Temporary;
        self.whole(buffer)
    }

    /// All of a buffer that is not global.
    pub fn whole(&mut self, buffer: BufferId) -> Region {
        let extents = self.kernel.shape(buffer);
        Region { buffer, start: vec![self.i32(0); extents.len()], extents }
    }

    /// Whether a region is all of a buffer in this space.
    pub fn is_whole(&self, region: &Region, space: Space) -> bool {
        self.space(region.buffer) == space
            && region.extents == self.kernel.shape(region.buffer)
            && region.start.iter().all(|&start| self.as_int(start) == Some(0))
    }

    /// Where a buffer lives.
    pub fn space(&self, buffer: BufferId) -> Space {
        self.kernel.buffers[buffer].space
    }

    /// Why a buffer exists.
    pub fn purpose(&self, buffer: BufferId) -> Purpose {
        self.kernel.buffers[buffer].purpose
    }

    /// Whether an instruction or the script dictates a shared buffer's layout.
    pub fn is_pinned(&self, buffer: BufferId) -> bool {
        self.kernel.buffers[buffer].pinned.is_some()
    }

    /// Whether the kernel has scopes or vendors' instructions that are lowered apart from the rest, or is such code.
    pub(crate) fn is_partial(&self) -> bool {
        self.config.is_scope || !self.kernel.outlined.is_empty()
    }

    /// Each ring of the kernel, with the variable that counts its uses.
    pub fn rings(&self) -> Vec<(BufferId, BufferId)> {
        let ring = |(id, data): (_, &Buffer)| match data.purpose {
            Purpose::Tokens(counter) => Some((id, counter)),
            _ => None,
        };
        self.kernel.buffers.iter().filter_map(ring).collect()
    }

    /// A buffer's element type.
    pub fn element_type(&self, buffer: BufferId) -> DType {
        self.kernel.buffers[buffer].dtype
    }

    /// The layout of a buffer that has one.
    pub fn layout(&self, buffer: BufferId) -> &Layout {
        self.kernel.buffers[buffer].layout.as_ref().expect("layouts are inferred before they are used")
    }

    /// The bytes that a shared buffer takes.
    pub fn bytes(&self, buffer: BufferId) -> u64 {
        u64::from(self.layout(buffer).span(Axis::Address)) * u64::from(self.element_type(buffer).bits()) / 8
    }

    /// Fixes a shared buffer's layout and its alignment in bytes, as an instruction needs them.
    pub fn pin(&mut self, buffer: BufferId, layout: Layout, align: u32) {
        self.kernel.buffers[buffer].layout = Some(layout);
        self.kernel.buffers[buffer].pinned = Some(align);
    }

    /// `a + b`, in the wider of their integer types.
    pub fn add(&mut self, a: ExprId, b: ExprId) -> ExprId {
        self.widened(Binary::Add, a, b)
    }

    /// `op(a, b)`, in the wider of their integer types.
    pub fn widened(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        let dtype = std::cmp::max_by_key(self.dtype(a), self.dtype(b), |dtype| dtype.bits());
        let (a, b) = (self.cast(a, dtype), self.cast(b, dtype));
        self.binary(op, a, b)
    }

    /// `whole // unit % extent`.
    pub fn digit(&mut self, whole: ExprId, unit: u32, extent: u32) -> ExprId {
        let quotient = self.binary_int(Binary::Div, whole, unit);
        self.binary_int(Binary::Mod, quotient, extent)
    }

    /// `total + value * factor`.
    pub fn add_scaled(&mut self, total: ExprId, value: ExprId, factor: impl Into<i128>) -> ExprId {
        let scaled = self.binary_int(Binary::Mul, value, factor);
        self.add(total, scaled)
    }

    /// Whether a condition and an optional one both hold.
    pub fn both(&mut self, a: ExprId, b: Option<ExprId>) -> ExprId {
        b.map_or(a, |b| self.binary(Binary::And, a, b))
    }

    /// Whether `index` lies in `0..extent`, simplified.
    pub fn within(&mut self, index: ExprId, extent: ExprId) -> ExprId {
        let zero = self.i32(0);
        let (above, below) = (self.widened(Binary::Le, zero, index), self.widened(Binary::Lt, index, extent));
        let inside = self.binary(Binary::And, above, below);
        self.simplify(inside)
    }
}

/// Takes in an assumption that bounds a variable or says what divides it. Others are not used.
fn assume(simplifier: &mut Simplifier, condition: ExprId) {
    let exprs = &*simplifier.exprs;
    let Expr::Binary(op, a, b) = exprs[condition] else { return };
    let strict = i128::from(op == Binary::Lt);
    let (leaf, low, high, multiple) = match (op, &exprs[a], exprs.as_int(a), exprs.as_int(b)) {
        (Binary::And, ..) => return [a, b].into_iter().for_each(|part| assume(simplifier, part)),
        (Binary::Eq, &Expr::Binary(Binary::Mod, leaf, by), _, Some(0)) => {
            (leaf, i128::MIN, i128::MAX, exprs.as_int(by).unwrap_or(1).max(1))
        }
        (Binary::Lt | Binary::Le, _, _, Some(bound)) => (a, i128::MIN, bound - strict, 1),
        (Binary::Lt | Binary::Le, _, Some(bound), _) => (b, bound + strict, i128::MAX, 1),
        _ => return,
    };
    if matches!(exprs[leaf], Expr::Var(_)) {
        let old = simplifier.facts(leaf);
        let multiple = (old.multiple / gcd(old.multiple, multiple)).saturating_mul(multiple);
        let new = Facts { low: old.low.max(low), high: old.high.min(high), multiple, ..old };
        // Assumptions that nothing meets stop every launch, but must not mislead the passes.
        if new.low <= new.high && multiple <= i64::MAX.into() {
            simplifier.declare(leaf, new);
        }
    }
}
