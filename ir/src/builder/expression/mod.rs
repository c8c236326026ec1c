//! Tile expressions: NumPy's arithmetic, on whole tiles.
//!
//! An expression builds nothing by itself. It is a function from an index to a number, which becomes one parallel loop
//! where it is stored:
//!
//! ```text
//! p[:, :] = exp(s - m[:, None])    ->    for i, j in Parallel(64, 32): p[i, j] = exp(s[i, j] - m[i])
//! ```
//!
//! As in NumPy, a slice is a view, which sees later writes, and anything computed is a new tile, which does not.

mod carry;
mod coalesce;
mod evaluate;
mod index;
mod product;
mod reduce;
mod store;

use rustc_hash::FxHashSet;

pub use self::carry::TileKind;
pub use self::index::Subscript;
pub use self::reduce::Reducing;
use super::slices::Part;
use super::{Array, Builder, Function, Index, MAX_NODES, MAX_RANK, Pair, Place, Result, Scope, Value};
use crate::{Binary, BufferId, DType, ExprId, Space, Span, Unary};

/// A chain of this many operations is stored, if it can be, so that no expression grows without limit.
const USUAL_HEIGHT: u32 = 24;
/// The longest chain of operations on tiles that cannot be stored.
const MAX_HEIGHT: u32 = 200;
/// The most elements for each thread in a tile that is stored only to save work.
const MAX_SHARE: i128 = 256;

/// A tile expression, or a view that a [`Place`] cannot describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tile(pub(super) u32);

/// What an operator takes and gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A number.
    Number(Value),
    /// An array, a slice of one, or an element that has not been read.
    Place(Place),
    /// An expression.
    Tile(Tile),
}

/// A function of numbers, which is applied to tiles element by element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    /// [`Builder::unary`].
    Unary(Unary),
    /// [`Builder::function`].
    Function(Function),
    /// [`Builder::function_of_two`].
    Pair(Pair),
    /// [`Builder::binary`].
    Binary(Binary),
    /// [`Builder::divide`].
    Divide,
    /// [`Builder::floordiv`].
    FloorDivide,
    /// [`Builder::ceildiv`].
    CeilDivide,
    /// [`Builder::truncdiv`].
    TruncDivide,
    /// [`Builder::quotient`].
    Quotient,
    /// [`Builder::remainder`].
    Remainder,
    /// [`Builder::power`].
    Power,
    /// [`Builder::multiply_add`].
    MultiplyAdd,
    /// [`Builder::select`].
    Select,
    /// [`Builder::cast`].
    Cast(DType),
    /// [`Builder::reinterpret`].
    Reinterpret(DType),
}

#[derive(Clone)]
enum Node {
    /// A part of an array, and those of its dimensions that the tile has. A stored expression becomes one.
    Slice(Part, Vec<usize>),
    /// Another tile, with an index for each of its dimensions.
    View(Tile, Vec<index::Axis>),
    /// Another tile, with tiles for its indices.
    Gather(Tile, Vec<Tile>),
    /// The indices themselves.
    Range,
    Number(Value),
    Formula(Formula, Vec<Tile>),
    Product(Box<product::Product>),
}

/// The place in a kernel where a tile was made.
#[derive(Clone, Copy)]
struct Birth {
    scope: Scope,
    depth: usize,
    length: usize,
    grid_barriers: usize,
    span: Span,
}

#[derive(Clone)]
pub(super) struct TileData {
    node: Node,
    shape: Vec<ExprId>,
    /// A stand-in for an element, which has its type.
    sample: Value,
    birth: Birth,
    height: u32,
    /// Whether each thread, or each iteration of a parallel loop, has its own.
    is_own: bool,
    is_named: bool,
    /// Whether some statement computes it.
    is_used: bool,
    /// Whether a loop that began after it does.
    is_used_in_loop: bool,
}

impl Node {
    fn operands(&self) -> Vec<Tile> {
        match self {
            Node::View(of, _) => vec![*of],
            Node::Gather(of, indices) => [&[*of], &indices[..]].concat(),
            Node::Formula(_, operands) => operands.clone(),
            Node::Slice(..) | Node::Range | Node::Number(_) | Node::Product(_) => Vec::new(),
        }
    }

    fn is_view(&self) -> bool {
        matches!(self, Node::Slice(..) | Node::View(..))
    }
}

impl From<Value> for Operand {
    fn from(value: Value) -> Operand {
        Operand::Number(value)
    }
}

impl From<Array> for Operand {
    fn from(array: Array) -> Operand {
        Operand::Place(array.into())
    }
}

impl From<Tile> for Operand {
    fn from(tile: Tile) -> Operand {
        Operand::Tile(tile)
    }
}

impl Builder {
    fn tile(&self, tile: Tile) -> &TileData {
        &self.tiles[tile.0 as usize]
    }

    fn tile_mut(&mut self, tile: Tile) -> &mut TileData {
        &mut self.tiles[tile.0 as usize]
    }

    fn add_tile(&mut self, node: Node, shape: Vec<ExprId>, sample: Value, is_own: bool) -> Result<Tile> {
        self.need_kernel("a tile expression")?;
        let operands = node.operands();
        let height = operands.iter().map(|&operand| self.tile(operand).height + 1).max().unwrap_or(0);
        if shape.len() > MAX_RANK {
            return Err(self.error(format!("a tile has at most {MAX_RANK} dimensions")));
        }
        if self.tiles.len() >= MAX_NODES || height > MAX_HEIGHT {
            return Err(self.error(format!(
                "a function has at most {MAX_NODES} operations on tiles, in chains of at most {MAX_HEIGHT}"
            )));
        }
        let is_own =
            is_own || self.in_parallel() || operands.iter().any(|&operand| self.tile(operand).is_own);
        let (depth, grid_barriers) = (self.open.len(), self.kernel.grid_barriers.len());
        let length = self.open[depth - 1].body.len();
        let birth = Birth { scope: self.scope(), depth, length, grid_barriers, span: self.span };
        let (is_named, is_used, is_used_in_loop) = Default::default();
        self.tiles.push(TileData {
            node,
            shape,
            sample,
            birth,
            height,
            is_own,
            is_named,
            is_used,
            is_used_in_loop,
        });
        self.effort += 10 + u64::from(height);
        let tile = Tile(self.tiles.len() as u32 - 1);
        if height > USUAL_HEIGHT && !self.tile(tile).node.is_view() && self.is_small(tile) {
            self.realize(tile)?;
        }
        Ok(tile)
    }

    fn any_of(&mut self, dtype: DType) -> Value {
        Value::of(self.define("", dtype).1)
    }

    /// An operand as a tile. A number has no dimensions.
    fn as_tile(&mut self, operand: &Operand) -> Result<Tile> {
        match operand {
            Operand::Tile(tile) => Ok(*tile),
            &Operand::Number(value) => {
                let id = self.expr(value)?;
                let is_own = self.in_kernel() && self.diverges(id);
                self.add_tile(Node::Number(value), Vec::new(), value, is_own)
            }
            Operand::Place(place) => {
                let mut part = self.part(place)?;
                self.end_at_edges(&mut part);
                let is_kept = |&dim: &usize| !matches!(place.indices.get(dim), Some(Index::At(_)));
                let dims = (0..part.extents.len()).filter(is_kept).collect();
                self.slice_tile(part, dims)
            }
        }
    }

    fn slice_tile(&mut self, part: Part, dims: Vec<usize>) -> Result<Tile> {
        let shape = dims.iter().map(|&dim| part.extents[dim]).collect();
        let is_own = self.is_per_thread(&part) || self.space(part.array) == Space::Local;
        let sample = self.any_of(self.element_type(part.array));
        self.add_tile(Node::Slice(part, dims), shape, sample, is_own)
    }

    /// Ends a tile's constant slices where the tile does. Around a tensor there are zeros instead.
    fn end_at_edges(&mut self, part: &mut Part) {
        if self.space(part.array) == Space::Global {
            return;
        }
        for (dim, edge) in self.data(part.array).shape.clone().into_iter().enumerate() {
            if let [Some(start), Some(extent), Some(edge)] =
                [part.start[dim], part.extents[dim], edge].map(|id| self.exprs.as_int(id))
                && (0..edge).contains(&start)
            {
                part.extents[dim] = self.index_const(extent.min(edge - start));
            }
        }
    }

    /// An operand's extents; those that are constants are literals.
    pub fn shape_of(&mut self, operand: &Operand) -> Result<Vec<Value>> {
        match operand {
            Operand::Number(_) => Ok(Vec::new()),
            Operand::Place(place) if place.indices.is_empty() => Ok(self.shape(place.array)),
            _ => {
                let tile = self.as_tile(operand)?;
                Ok(self.tile(tile).shape.iter().map(|&extent| self.size_value(extent)).collect())
            }
        }
    }

    /// The type of an operand's elements.
    pub fn dtype_of(&self, operand: &Operand) -> DType {
        match operand {
            Operand::Number(value) => self.dtype(*value),
            Operand::Place(place) => self.element_type(place.array),
            Operand::Tile(tile) => self.dtype(self.tile(*tile).sample),
        }
    }

    /// Whether an operand has no dimensions.
    pub fn is_number(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Number(_) => true,
            Operand::Place(place) => place.element().is_some() || self.data(place.array).shape.is_empty(),
            Operand::Tile(tile) => self.tile(*tile).shape.is_empty(),
        }
    }

    /// The value of an operand that has no dimensions.
    pub fn number(&mut self, operand: &Operand) -> Result<Value> {
        match operand {
            Operand::Number(value) => Ok(*value),
            _ if !self.is_number(operand) => {
                let tile = self.as_tile(operand)?;
                let shape = self.shape_text(&self.tile(tile).shape);
                Err(self
                    .error(format!("expected a number, and found a tile of shape {shape}"))
                    .help("index it, or reduce it"))
            }
            Operand::Place(place) => self.load(place.array, &place.element().unwrap_or_default()),
            &Operand::Tile(tile) => {
                self.prepare(tile, false)?;
                self.element(tile, &[], None, &mut Default::default())
            }
        }
    }

    fn of_numbers(&mut self, formula: Formula, values: &[Value]) -> Result<Value> {
        match (formula, values) {
            (Formula::Unary(op), &[x]) => self.unary(op, x),
            (Formula::Function(function), &[x]) => self.function(function, x),
            (Formula::Pair(function), &[a, b]) => self.function_of_two(function, a, b),
            (Formula::Binary(op), &[a, b]) => self.binary(op, a, b),
            (Formula::MultiplyAdd, &[a, b, c]) => self.multiply_add(a, b, c),
            (Formula::Divide, &[a, b]) => self.divide(a, b),
            (Formula::FloorDivide, &[a, b]) => self.floordiv(a, b),
            (Formula::CeilDivide, &[a, b]) => self.ceildiv(a, b),
            (Formula::TruncDivide, &[a, b]) => self.truncdiv(a, b),
            (Formula::Quotient, &[a, b]) => self.quotient(a, b),
            (Formula::Remainder, &[a, b]) => self.remainder(a, b),
            (Formula::Power, &[a, b]) => self.power(a, b),
            (Formula::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Formula::Cast(dtype), &[x]) => self.cast(x, dtype),
            (Formula::Reinterpret(dtype), &[x]) => self.reinterpret(x, dtype),
            _ => unreachable!("{formula:?} does not take {} operands", values.len()),
        }
    }

    /// `formula(operands)`: a number if they all are, and otherwise a tile of the shape that they broadcast to.
    pub fn compute(&mut self, formula: Formula, operands: &[Operand]) -> Result<Operand> {
        if operands.iter().all(|operand| self.is_number(operand)) {
            let values = operands.iter().map(|operand| self.number(operand)).collect::<Result<Vec<_>>>()?;
            return self.of_numbers(formula, &values).map(Operand::Number);
        }
        let mut tiles = Vec::new();
        for operand in operands {
            let read = if self.is_number(operand) { &self.number(operand)?.into() } else { operand };
            tiles.push(self.as_tile(read)?);
        }
        self.formula(formula, tiles).map(Operand::Tile)
    }

    fn formula(&mut self, formula: Formula, operands: Vec<Tile>) -> Result<Tile> {
        let shape = self.broadcast(&operands)?;
        let samples = operands.iter().map(|&operand| self.sample(operand)).collect::<Vec<_>>();
        let mark = self.mark();
        let sample = self.of_numbers(formula, &samples)?;
        self.rewind(&mark);
        // Arithmetic on indices stays Python's. Anything else has a type, as a NumPy array has.
        let sample = if sample.is_count() { sample } else { self.any_of(self.dtype(sample)) };
        self.add_tile(Node::Formula(formula, operands), shape, sample, false)
    }

    /// A stand-in for a tile's elements that can be used here.
    fn sample(&mut self, tile: Tile) -> Value {
        let sample = self.tile(tile).sample;
        if self.can_use(sample) { sample } else { self.any_of(self.dtype(sample)) }
    }

    /// The shape that some tiles have together, by NumPy's rules.
    fn broadcast(&mut self, tiles: &[Tile]) -> Result<Vec<ExprId>> {
        let shapes: Vec<Vec<ExprId>> = tiles.iter().map(|&tile| self.tile(tile).shape.clone()).collect();
        let mut all = vec![self.exprs.i32(1); shapes.iter().map(Vec::len).max().unwrap_or(0)];
        for shape in &shapes {
            for (joint, &extent) in all.iter_mut().rev().zip(shape.iter().rev()) {
                if self.is_one(*joint) {
                    *joint = extent;
                } else if !self.is_one(extent) && !self.can_be_equal(*joint, extent) {
                    let texts = shapes.iter().filter(|shape| !shape.is_empty());
                    let texts: Vec<String> = texts.map(|shape| self.shape_text(shape)).collect();
                    return Err(self
                        .error(format!("tiles of the shapes {} cannot be broadcast", texts.join(" and ")))
                        .help("dimensions pair from the last; `None` in an index adds one of extent 1"));
                } else if self.exprs.as_int(extent).is_some() && !self.is_one(extent) {
                    *joint = extent;
                }
            }
        }
        Ok(all)
    }

    fn is_one(&self, extent: ExprId) -> bool {
        self.exprs.as_int(extent) == Some(1)
    }

    /// Whether two extents are equal, or each call can check that they are.
    fn can_be_equal(&mut self, a: ExprId, b: ExprId) -> bool {
        self.require_equal(a, b).unwrap_or(false)
    }

    /// How many elements a tile has, if that is a constant.
    fn count(&self, tile: Tile) -> Option<i128> {
        let times = |count: i128, &extent: &ExprId| count.checked_mul(self.exprs.as_int(extent)?);
        self.tile(tile).shape.iter().try_fold(1, times)
    }

    /// Whether a tile would fit in registers.
    fn is_small(&self, tile: Tile) -> bool {
        let holders = if self.tile(tile).is_own { 1 } else { self.scope_threads().into() };
        self.count(tile).is_some_and(|count| (1..=MAX_SHARE * holders).contains(&count))
    }

    /// The buffers that computing a tile reads.
    fn reads(&self, tile: Tile) -> FxHashSet<BufferId> {
        let (mut pending, mut seen, mut arrays) = (vec![tile], FxHashSet::default(), Vec::new());
        while let Some(tile) = pending.pop() {
            match &self.tile(tile).node {
                _ if !seen.insert(tile) => {}
                Node::Slice(part, _) => arrays.push(part.array),
                Node::Product(product) => arrays.extend(product.arrays()),
                node => pending.extend(node.operands()),
            }
        }
        arrays.into_iter().map(|array| self.data(array).buffer).collect()
    }

    /// The integers of Python's `range(start, stop, step)`.
    pub fn range_tile(&mut self, [start, stop, step]: [Value; 3]) -> Result<Tile> {
        self.need_kernel("a tile expression")?;
        let (first, last) = (self.integer(start, "a range's start")?, self.integer(stop, "a range's end")?);
        self.integer(step, "a range's step")?;
        let length = self.difference(last, first);
        let count = self.ceildiv(self.size_value(length), step)?;
        let count = self.integer(count, "a range's length")?;
        let (sample, is_own) = (Value::count(self.define_index("", count).1), self.diverges(count));
        let mut range = self.add_tile(Node::Range, vec![count], sample, is_own)?;
        for (op, operand, neutral) in [(Binary::Mul, step, 1), (Binary::Add, start, 0)] {
            if operand != neutral.into() {
                let operand = self.as_tile(&operand.into())?;
                range = self.formula(Formula::Binary(op), vec![range, operand])?;
            }
        }
        Ok(range)
    }

    /// A new tile whose elements are all one number. Outside a kernel, it is a new tensor.
    pub fn full(&mut self, shape: &[Value], value: Value, dtype: DType) -> Result<Operand> {
        if !self.in_kernel() {
            return self.filled_tensor(shape, value, dtype).map(Operand::from);
        }
        let id = self.expr_as(value, dtype)?;
        let is_own = self.in_parallel() || self.diverges(id);
        let array = self.temporary(if is_own { Space::Local } else { Space::Fragment }, dtype, shape)?;
        self.fill(&array.into(), value)?;
        self.as_tile(&array.into()).map(Operand::Tile)
    }

    /// A new tile in some memory, with the elements of another.
    pub fn copy_of(&mut self, operand: &Operand, space: Space) -> Result<Tile> {
        let from = self.as_tile(operand)?;
        let space = if self.tile(from).is_own && space == Space::Fragment { Space::Local } else { space };
        let to = self.storage_for(from, space)?;
        self.store_tile(to, from).map(|()| to)
    }

    /// A tile that no script names by itself.
    fn temporary(&mut self, space: Space, dtype: DType, shape: &[Value]) -> Result<Array> {
        let array = self.allocate("", space, dtype, shape)?;
        self.kernel.temporaries.insert(self.arrays[array.0 as usize].buffer);
        Ok(array)
    }

    /// A new tile that can hold another.
    fn storage_for(&mut self, tile: Tile, space: Space) -> Result<Tile> {
        if self.count(tile).is_none() {
            let shape = self.shape_text(&self.tile(tile).shape);
            return Err(self
                .error(format!("this needs a tile to be stored, and its shape, {shape}, is not constant"))
                .help("work on slices of a fixed size"));
        }
        let (shape, sample) = (self.shape_of(&tile.into())?, self.sample(tile));
        let dtype = self.kind(&[sample], None)?.dtype();
        let array = self.temporary(space, dtype, &shape)?;
        self.as_tile(&array.into())
    }

    /// Called when a tile gets a name, since it may then be used often. If it is computed from data, it is stored now.
    pub fn name_tile(&mut self, tile: Tile, name: &str) -> Result<()> {
        self.tile_mut(tile).is_named = true;
        let is_computed = !self.tile(tile).node.is_view() && !self.reads(tile).is_empty();
        if is_computed && self.is_alive(tile) && self.is_small(tile) {
            self.realize(tile)?;
        }
        if let Node::Slice(Part { array, .. }, _) = self.tile(self.root(tile)).node
            && self.is_new(tile)
        {
            self.name_array(array, name);
        }
        Ok(())
    }

    /// The tile that a view is of.
    fn root(&self, tile: Tile) -> Tile {
        if let Node::View(of, _) = self.tile(tile).node { self.root(of) } else { tile }
    }

    /// Whether a tile comes from an expression, and is not a view of an array that was allocated.
    pub fn is_new(&self, tile: Tile) -> bool {
        match &self.tile(self.root(tile)).node {
            Node::Slice(part, _) => self.kernel.temporaries.contains(&self.data(part.array).buffer),
            _ => true,
        }
    }
}
