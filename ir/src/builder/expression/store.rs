//! The loops that store tile expressions, and the places that stand for them in a primitive.

use rustc_hash::FxHashSet;

use super::evaluate::Computed;
use super::{Formula, Node, Operand, Tile};
use crate::builder::{Array, Builder, Index, Place, Result, Value};
use crate::{Binary, BufferId, Combine, ExprId, Schedule, Space};

/// The most iterations that a thread's own loop over a tile is unrolled for.
const MAX_UNROLLED: i128 = 64;

/// An array, an element's indices, and the condition that it is there.
type Element = (Array, Vec<ExprId>, Option<ExprId>);

impl Builder {
    /// The array's element that a view's element is.
    fn locate(
        &mut self,
        tile: Tile,
        indices: &[ExprId],
        mask: Option<ExprId>,
        computed: &mut Computed,
    ) -> Result<Element> {
        match self.tile(tile).node.clone() {
            Node::Slice(part, dims) => {
                let (at, mask) = self.in_part(&part, &dims, indices, mask);
                Ok((part.array, at, mask))
            }
            Node::View(of, _) | Node::Gather(of, _) => {
                let (at, inside) = self.in_viewed(tile, indices, mask, computed)?;
                let mask = self.both(mask, inside);
                self.locate(of, &at, mask, computed)
            }
            _ => unreachable!("what is written is realized first"),
        }
    }

    /// Makes a tile ready to be written, and gives the buffer that it lies in.
    fn prepare_target(&mut self, tile: Tile) -> Result<BufferId> {
        self.check_view(tile)?;
        match self.tile(tile).node.clone() {
            Node::Slice(part, _) => Ok(self.data(part.array).buffer),
            Node::View(of, _) => self.prepare_target(of),
            // Indexed with tiles in order to be assigned to, it scatters.
            Node::Gather(of, indices) if !self.tile(tile).is_named => {
                self.prepare_all(indices.into_iter().map(|index| (index, false)).collect())?;
                self.prepare_target(of)
            }
            _ => self.realize(tile).and_then(|()| self.prepare_target(tile)),
        }
    }

    /// Begins loops over a tile's elements, and gives their indices.
    pub(super) fn begin_elements(&mut self, tile: Tile, is_own: bool) -> Result<Vec<ExprId>> {
        let extents: Vec<Value> = self.tile(tile).shape.iter().map(|&extent| Value::count(extent)).collect();
        let indices = if is_own || extents.is_empty() || self.in_parallel() {
            let is_short = self.count(tile).is_some_and(|count| count <= MAX_UNROLLED);
            let schedule = if is_short { Schedule::Unrolled } else { Schedule::Serial };
            let begin = |extent| self.begin_for("", [0.into(), extent, 1.into()], schedule);
            extents.into_iter().map(begin).collect::<Result<_>>()?
        } else {
            self.begin_parallel(&Vec::from_iter(extents.into_iter().map(|extent| ("", extent))))?
        };
        indices.into_iter().map(|index| self.integer(index, "an index")).collect()
    }

    /// `to[...] = from`, which is broadcast and cast. All of it is read before any is written.
    pub fn assign(&mut self, to: &Operand, from: &Operand) -> Result<()> {
        if let Operand::Place(place) = to {
            if self.is_number(from) {
                let value = self.number(from)?;
                return match self.is_number(to) {
                    true => self.store(place.array, &place.element().unwrap_or_default(), value),
                    false => self.fill(place, value),
                };
            }
            if let Operand::Place(source) = from
                && !self.is_number(to)
                && self.long_count(source)? == self.long_count(place)?
            {
                return self.copy(source, place);
            }
        }
        let from = if self.is_number(from) { &self.number(from)?.into() } else { from };
        let (to, from) = (self.as_tile(to)?, self.as_tile(from)?);
        self.store_tile(to, from)
    }

    fn long_count(&mut self, place: &Place) -> Result<usize> {
        self.part(place).map(|part| self.long_dims(&part.extents).len())
    }

    /// `to op= operand`.
    pub fn update(&mut self, to: &Operand, formula: Formula, operand: &Operand) -> Result<()> {
        let value = self.compute(formula, &[to.clone(), operand.clone()])?;
        let (old, new) = (self.dtype_of(to), self.dtype_of(&value));
        if new.is_float() && !old.is_float() && !self.is_number(to) {
            return Err(self
                .error(format!("this gives {new}, which cannot replace {old} in place"))
                .help("assign it to a name, or cast it"));
        }
        self.assign(to, &value)
    }

    pub(super) fn store_tile(&mut self, to: Tile, from: Tile) -> Result<()> {
        self.check_fits(to, from)?;
        self.prepare_target(to)?;
        self.compute_into(to, from, false)
    }

    /// Refuses a tile that does not broadcast to another.
    fn check_fits(&mut self, to: Tile, from: Tile) -> Result<()> {
        let (outer, inner) = (self.tile(to).shape.clone(), self.tile(from).shape.clone());
        let one = self.exprs.i32(1);
        for (&own, &other) in inner.iter().rev().zip(outer.iter().rev().chain(std::iter::repeat(&one))) {
            if !self.is_one(own) && !self.can_be_equal(own, other) {
                let (from, to) = (self.shape_text(&inner), self.shape_text(&outer));
                return Err(
                    self.error(format!("a tile of shape {from} cannot be stored in one of shape {to}"))
                );
            }
        }
        Ok(())
    }

    /// Writes the loop that stores a tile. If that `is_realizing` it, only its operands may be realized.
    pub(super) fn compute_into(&mut self, to: Tile, from: Tile, is_realizing: bool) -> Result<()> {
        if self.accumulate_product(to, from, is_realizing)? {
            return Ok(());
        }
        let from = self.readable_beside(to, from, is_realizing)?;
        if self.is_same_view(to, from) {
            return Ok(());
        }
        if let (Node::Slice(target, _), Node::Slice(source, _)) = (&self.tile(to).node, &self.tile(from).node)
            && self.long_extents(&target.extents) == self.long_extents(&source.extents)
        {
            return self.copy_part(&source.clone(), &target.clone());
        }
        self.for_each_pair(to, from, |builder, (array, at, mask), value| {
            builder.write(array, at, mask, value)
        })
    }

    /// Prepares a tile to be computed by the loop that writes another.
    fn readable_beside(&mut self, to: Tile, from: Tile, is_realizing: bool) -> Result<Tile> {
        if is_realizing {
            return self.prepare_all(self.operands_of_tile(from, false)).map(|()| from);
        }
        let long = |tile: Tile| self.long_dims(&self.tile(tile).shape).len();
        self.prepare(from, long(from) < long(to))?;
        let buffer = self.prepare_target(to)?;
        if self.keeps_clear(from, to, buffer, &mut FxHashSet::default()) {
            return Ok(from);
        }
        let copy = self.formula(Formula::Cast(self.dtype_of(&to.into())), vec![from])?;
        self.realize(copy).map(|()| copy)
    }

    /// Whether a tile reads nothing of a buffer but, for each element, the one of `to` that this is stored in.
    fn keeps_clear(&self, tile: Tile, to: Tile, buffer: BufferId, seen: &mut FxHashSet<Tile>) -> bool {
        match &self.tile(tile).node {
            _ if !seen.insert(tile) || !self.reads(tile).contains(&buffer) => true,
            Node::Formula(_, operands) => {
                operands.iter().all(|&operand| self.keeps_clear(operand, to, buffer, seen))
            }
            // Two rows of one array are the same row, or else have nothing in common.
            Node::Slice(own, dims) if let Node::Slice(other, others) = &self.tile(to).node => {
                let is_level = |&dim: &usize| {
                    (own.start[dim], own.extents[dim]) == (other.start[dim], other.extents[dim])
                };
                own.array == other.array && dims == others && dims.iter().all(is_level)
            }
            _ => self.is_same_view(tile, to),
        }
    }

    pub(super) fn is_same_view(&self, a: Tile, b: Tile) -> bool {
        let (a, b) = (self.tile(a), self.tile(b));
        a.shape == b.shape
            && match (&a.node, &b.node) {
                (Node::Slice(a, dims), Node::Slice(b, others)) => {
                    (a.array, &a.start, dims) == (b.array, &b.start, others)
                }
                (Node::View(a, axes), Node::View(b, others)) => axes == others && self.is_same_view(*a, *b),
                _ => false,
            }
    }

    /// Loops over the elements of `to`, giving each with its fellow in `from`.
    fn for_each_pair(
        &mut self,
        to: Tile,
        from: Tile,
        body: impl FnOnce(&mut Builder, Element, Value) -> Result<()>,
    ) -> Result<()> {
        let (buffer, is_own) = (self.prepare_target(to)?, self.tile(from).is_own);
        let is_alone = self.in_parallel() || self.scope_threads() == 1 || self.tile(to).is_own;
        if is_own && !is_alone && self.buffers[buffer].space == Space::Fragment {
            return Err(
                self.error("a fragment is the whole workgroup's, and this tile depends on the thread")
            );
        }
        let (nesting, computed) = (self.nesting(), &mut Computed::default());
        let indices = self.begin_elements(to, is_own || self.tile(to).is_own)?;
        let value = self.broadcast_element(from, &indices, None, computed)?;
        let element = self.locate(to, &indices, None, computed)?;
        body(self, element, value)?;
        (nesting..self.nesting()).try_for_each(|_| self.end())
    }

    /// Combines each element of `from`, which is broadcast, into its fellow in `to`, atomically.
    pub fn atomic_each(&mut self, combine: Combine, to: &Operand, from: &Operand) -> Result<()> {
        let from = if self.is_number(from) { &self.number(from)?.into() } else { from };
        let (to, from) = (self.as_tile(to)?, self.as_tile(from)?);
        self.check_fits(to, from)?;
        let from = self.readable_beside(to, from, false)?;
        self.for_each_pair(to, from, |builder, (array, at, mask), value| {
            builder.combine_into(combine, array, (at, mask), value, false).map(drop)
        })
    }

    /// A place with an operand's elements, which may be a copy, so it is only for reading.
    pub fn readable(&mut self, operand: &Operand) -> Result<Place> {
        let tile = match operand {
            Operand::Place(place) => return Ok(place.clone()),
            _ => self.as_tile(operand)?,
        };
        if !self.tile(tile).node.is_view() && !self.reads(tile).is_empty() {
            self.realize(tile)?;
        }
        match self.as_place(tile) {
            Some(place) => Ok(place),
            None => self.copy_of(operand, Space::Fragment).and_then(|copy| self.place_of(&copy.into())),
        }
    }

    /// The place that an operand lies in. An expression is stored, so that it has one.
    pub fn place_of(&mut self, operand: &Operand) -> Result<Place> {
        let tile = match operand {
            Operand::Place(place) => return Ok(place.clone()),
            _ => self.as_tile(operand)?,
        };
        self.tile_mut(tile).is_named = true;
        self.prepare_target(tile)?;
        self.as_place(tile).ok_or_else(|| {
            self.error("this needs a plain slice, and is given one with steps, new axes or another order")
                .help("work on a copy, and assign that to the slice")
        })
    }

    /// The place that a tile is, if it is one.
    pub(super) fn as_place(&mut self, tile: Tile) -> Option<Place> {
        let Node::Slice(part, dims) = self.tile(tile).node.clone() else { return None };
        let data = self.data(part.array);
        let is_whole =
            part.extents == data.shape && part.start.iter().all(|&at| self.exprs.as_int(at) == Some(0));
        if is_whole && dims.len() == data.shape.len() {
            return Some(part.array.into());
        }
        let index = |dim: usize| {
            let end = self.index_op(Binary::Add, part.start[dim], part.extents[dim]);
            let [start, end] = [part.start[dim], end].map(Value::count);
            if dims.contains(&dim) { Index::Range(Some(start), Some(end)) } else { Index::At(start) }
        };
        Some(Place { array: part.array, indices: (0..part.start.len()).map(index).collect() })
    }

    /// [`copy`](Self::copy), where either side may be an expression.
    pub fn copy_operand(&mut self, from: &Operand, to: &Operand) -> Result<()> {
        let is_loop = |builder: &mut Builder, side: &Operand| matches!(*side, Operand::Tile(tile) if builder.as_place(tile).is_none());
        match (is_loop(self, from), is_loop(self, to)) {
            (false, false) => {
                let (from, to) = (self.readable(from)?, self.place_of(to)?);
                self.copy(&from, &to)
            }
            _ => {
                let (from, to) = (self.starting_at(from, to)?, self.starting_at(to, from)?);
                self.assign(&to, &from)
            }
        }
    }

    /// One side of a copy, where an element stands for the tile that starts there with the other side's shape.
    pub fn starting_at(&mut self, side: &Operand, other: &Operand) -> Result<Operand> {
        let Operand::Place(place) = side else { return Ok(side.clone()) };
        let (shape, Some(_)) = (self.shape_of(other)?, place.element()) else { return Ok(side.clone()) };
        let (mut part, rank) = (self.part(place)?, place.indices.len());
        let Some(skipped) = rank.checked_sub(shape.len()) else {
            let name = self.name(place.array);
            return Err(
                self.error(format!("`{name}` has too few dimensions to hold a tile of {}", shape.len()))
            );
        };
        let shape = shape.into_iter().map(|extent| self.expr(extent)).collect::<Result<Vec<_>>>()?;
        part.extents[skipped..].copy_from_slice(&shape);
        self.slice_tile(part, (skipped..rank).collect()).map(Operand::Tile)
    }
}
