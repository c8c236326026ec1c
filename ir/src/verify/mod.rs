//! Checks that IR is well formed. It is safe on anything that deserialises: no input makes it panic, and what it
//! accepts at [`Stage::Tile`] is within the limits below, so later stages may index and recurse freely.
//!
//! At every stage:
//! - Every id is in range, and an expression's operands come before it.
//! - Expressions and statements have the types that their documentation gives.
//! - A variable is defined once, and used only between there and the end of its block.
//! - Global buffers are the tensor parameters, and those at address 0. Other buffers have positive constant shapes.
//! - Grids, assumptions and global shapes use only scalar parameters.
//! - `Break` and `Continue` are in a loop, with no `Parallel` in between.
//! - A layout has digits for each dimension, which count at least to its extent.
//!
//! In tile IR also:
//! - No two expressions are the same.
//! - There are no vectors, addresses, calls, phases, roles or asynchronous copies.
//! - An access has an index for each dimension, and a primitive's regions fit each other and their spaces.
//! - A `Parallel` holds no `Parallel`, primitive, scope, barrier or shuffle, and only pure instructions.
//! - A scope's groups divide those around it, and use no tile of which they have several copies.
//! - A role's threads are among those around it, and no other threads use its fragments.
//! - A buffer's layout keeps the rules for explicit ones.
//! - The host can compute the grid.
//!
//! In thread IR also:
//! - No `Parallel`, primitive or use of a fragment is left, and accesses are flat.
//!
//! In a plan:
//! - Every index is in range, and each argument tensor is a parameter, once.
//! - A view's base and a derived weight's sources come before it, and a tensor is allocated before its use.
//! - A launch passes what its kernel takes, and the plan says which tensors its kernels write.

mod exprs;
mod plan;
mod stmts;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Buffer, BufferId, DType, Diagnostic, ExprId, Kernel, Layout, Parameter, Space, Span, Unit, Var};
pub use plan::plan;

/// How deep blocks may nest.
pub const MAX_NESTING: usize = 256;
/// How deep an expression of tile IR may be.
pub const MAX_EXPR_DEPTH: u32 = 10_000;
/// How many operations and leaves an expression that the host computes may have, when written out.
pub const MAX_SIZE_NODES: u32 = 512;
/// The most dimensions of a tensor or a tile.
pub const MAX_RANK: usize = 16;
/// The most elements of a tile or a region, and the most places that a layout may cover.
pub const MAX_TILE_ELEMENTS: u64 = 1 << 27;
/// The most threads in a workgroup.
pub const MAX_THREADS: u32 = 1024;

/// How far a kernel has been lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// What the builder makes.
    Tile,
    /// Between passes: statements of both kinds.
    Mixed,
    /// What a back end takes.
    Thread,
}

/// The outcome of a check, with what is wrong.
type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
use ensure;

/// Checks a unit: its kernels as tile IR, its plans, and that they fit each other.
pub fn unit(unit: &Unit) -> Result<(), Diagnostic> {
    unit.kernels.iter().try_for_each(|each| kernel(each, Stage::Tile))?;
    let mut names = FxHashSet::default();
    for each in &unit.plans {
        if !names.insert(&each.name) {
            return Err(Diagnostic::new(Span::default(), format!("two functions are named `{}`", each.name)));
        }
        plan(each, unit.kernels.len())?;
        plan::launches(each, &unit.kernels)?;
    }
    Ok(())
}

/// Checks a kernel. The error points at the statement or buffer at fault.
pub fn kernel(kernel: &Kernel, stage: Stage) -> Result<(), Diagnostic> {
    let mut verifier = Verifier {
        kernel,
        stage,
        span: kernel.span,
        facts: vec![None; kernel.exprs.ids().len()],
        order: vec![None; kernel.exprs.vars.len()],
        visible: vec![true],
        scope: Vec::new(),
        owners: FxHashMap::default(),
    };
    verifier
        .kernel()
        .map_err(|fault| Diagnostic::new(verifier.span, format!("in kernel `{}`, {fault}", kernel.name)))
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    stage: Stage,
    /// What is being checked.
    span: Span,
    /// What is known of each expression that has been checked.
    facts: Vec<Option<exprs::Facts>>,
    /// Each variable's place in the order of definitions, counted from 1.
    order: Vec<Option<usize>>,
    /// For each such place, whether its block is still open. Place 0 stands for no variable.
    visible: Vec<bool>,
    /// The visible places.
    scope: Vec<usize>,
    /// The threads that use each fragment.
    owners: FxHashMap<BufferId, [u32; 2]>,
}

impl<'a> Verifier<'a> {
    fn kernel(&mut self) -> Checked {
        let kernel = self.kernel;
        let threads = kernel.threads;
        ensure!((1..=MAX_THREADS).contains(&threads), "{threads} threads are not from 1 to {MAX_THREADS}");
        let mut tensors = FxHashSet::default();
        for &parameter in &kernel.parameters {
            match parameter {
                Parameter::Tensor(id) => {
                    ensure!(self.buffer(id)?.space == Space::Global, "parameter {id} is not a global buffer");
                    ensure!(tensors.insert(id), "{id} is a parameter twice");
                }
                Parameter::Scalar(var) | Parameter::Size(var) => {
                    let ty = self.define(var)?;
                    let fits = parameter == Parameter::Scalar(var) || is_index(ty.dtype);
                    ensure!(ty.length == 1 && fits, "parameter {var} cannot be {ty}");
                }
            }
        }
        for &assumption in &kernel.assumptions {
            self.of_parameters(assumption, "an assumption")?;
            self.expect(assumption, DType::Bool, "an assumption")?;
        }
        for &extent in &kernel.grid {
            self.of_parameters(extent, "the grid")?;
            ensure!(kernel.exprs.dtype(extent).is_int(), "the grid is not made of integers");
            ensure!(
                self.stage != Stage::Tile || kernel.to_size(extent).is_some(),
                "the host cannot compute the grid"
            );
        }
        ensure!(self.stage != Stage::Tile || kernel.tensor_maps.is_empty(), "tile IR has no tensor maps");
        for (id, buffer) in &kernel.buffers {
            self.span = buffer.span;
            ensure!(
                buffer.space != Space::Global
                    || self.stage != Stage::Tile
                    || tensors.contains(&id) == buffer.address.is_none(),
                "`{}` is not a parameter",
                buffer.name
            );
            self.declaration(id, buffer).map_err(|fault| format!("`{}`: {fault}", buffer.name))?;
        }
        self.block(&kernel.body, stmts::Context::of(kernel))?;
        self.span = kernel.span;
        if self.stage == Stage::Tile {
            // Passes may sweep the whole arena, so what no statement uses must be sound too.
            kernel.exprs.ids().try_for_each(|id| self.node(id))?;
            // Passes compare and replace expressions by their ids.
            let mut seen = FxHashSet::default();
            for id in kernel.exprs.ids() {
                let is_new = seen.insert((&kernel.exprs[id], kernel.exprs.ty(id)));
                ensure!(is_new, "expression {id} repeats an earlier one");
            }
        }
        Ok(())
    }

    fn declaration(&mut self, id: BufferId, buffer: &Buffer) -> Checked {
        let exprs = &self.kernel.exprs;
        ensure!(buffer.shape.len() <= MAX_RANK, "there are more than {MAX_RANK} dimensions");
        for &size in buffer.shape.iter().chain(buffer.strides.iter().flatten()) {
            self.of_parameters(size, "a shape or stride")?;
            self.index(size, "a shape or stride")?;
            ensure!(exprs.as_int(size).is_none_or(|size| size >= 0), "a shape or stride is negative");
        }
        if let Some(strides) = &buffer.strides {
            ensure!(buffer.space == Space::Global, "only a global buffer has strides");
            ensure!(strides.len() == buffer.shape.len(), "the strides do not match the shape");
        }
        if buffer.space != Space::Global {
            let constant = |&extent| u32::try_from(exprs.as_int(extent)?).ok();
            let extents: Option<Vec<u32>> = buffer.shape.iter().map(constant).collect();
            tile(&extents.ok_or("a tile's shape must be constant and small")?)?;
        }
        if let Some(declared) = &buffer.layout {
            layout(declared)?;
        }
        if self.stage == Stage::Tile { self.placed(id, buffer) } else { Ok(()) }
    }

    /// Checks what a script may say of a tile's place.
    fn placed(&self, id: BufferId, buffer: &Buffer) -> Checked {
        let (threads, on_chip) =
            (self.kernel.threads, matches!(buffer.space, Space::Shared | Space::Fragment));
        let divides = |group| on_chip && group < threads && threads.is_multiple_of(group);
        ensure!(buffer.group.is_none_or(divides), "it cannot belong to such groups");
        let in_pool = |address: u32| {
            buffer.space == Space::Shared
                && buffer.group.is_none()
                && address.is_multiple_of(16)
                && address < 1 << 30
        };
        let is_all_memory = (buffer.space, buffer.address, buffer.shape.len()) == (Space::Global, Some(0), 1);
        ensure!(is_all_memory || buffer.address.is_none_or(in_pool), "it cannot have this address");
        let Some(declared) = &buffer.layout else { return Ok(()) };
        ensure!(on_chip && declared.shape == self.kernel.shape(id), "the layout is not one for this buffer");
        let mut digits = declared.dims.iter().flatten().chain(&declared.replicas);
        ensure!(digits.all(|digit| digit.extent > 1), "the layout has a digit that counts nothing");
        if buffer.space == Space::Shared {
            return declared.check_shared(buffer.dtype);
        }
        let whole = declared.clone().over_threads(buffer.group.unwrap_or(threads))?;
        ensure!(whole == *declared, "the layout does not cover its threads");
        Ok(())
    }

    fn buffer(&self, id: BufferId) -> Checked<&'a Buffer> {
        self.kernel.buffers.get(id).ok_or_else(|| format!("there is no buffer {id}"))
    }

    /// Makes a variable visible, and gives its type.
    fn define(&mut self, var: Var) -> Checked<crate::Type> {
        let data = self.kernel.exprs.vars.get(var).ok_or_else(|| format!("there is no variable {var}"))?;
        let place = self.visible.len();
        let old = self.order[var.as_u32() as usize].replace(place);
        ensure!(old.is_none(), "variable {var} `{}` is defined twice", data.name);
        self.allowed(data.ty)?;
        self.visible.push(true);
        self.scope.push(place);
        Ok(data.ty)
    }

    /// Checks an expression that has one value for a whole launch.
    fn of_parameters(&mut self, id: ExprId, what: &str) -> Checked {
        let facts = self.expr(id)?;
        ensure!(!facts.varies, "{what} depends on the thread or the workgroup");
        ensure!(facts.nodes <= MAX_SIZE_NODES, "{what} has more than {MAX_SIZE_NODES} terms");
        Ok(())
    }
}

fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

fn product(extents: impl IntoIterator<Item = u32>) -> u64 {
    extents.into_iter().fold(1, |count, extent| count.saturating_mul(extent.into()))
}

fn tile(extents: &[u32]) -> Checked {
    let count = product(extents.iter().copied());
    ensure!(
        (1..=MAX_TILE_ELEMENTS).contains(&count),
        "a tile of {count} elements is not from 1 to {MAX_TILE_ELEMENTS}"
    );
    Ok(())
}

fn layout(layout: &Layout) -> Checked {
    tile(&layout.shape)?;
    ensure!(layout.dims.len() == layout.shape.len(), "a layout's digits do not match its shape");
    let digits = || layout.dims.iter().flatten().chain(&layout.replicas);
    let in_range = |count| (1..=MAX_TILE_ELEMENTS).contains(&count);
    let is_small = in_range(product(digits().map(|digit| digit.extent)))
        && digits().all(|digit| in_range(product([digit.extent, digit.stride])))
        && in_range(u64::from(layout.offset) + 1)
        && layout.swizzle.iter().all(|&(from, to)| from.max(to) < u32::BITS);
    ensure!(is_small, "a layout has a digit, offset or swizzle out of range");
    let covers = layout.shape.iter().enumerate().all(|(dim, &extent)| layout.padded(dim) >= extent);
    ensure!(covers, "layout {layout} does not cover its shape {:?}", layout.shape);
    Ok(())
}
