//! Computes the elements of tile expressions.
//!
//! An expression is computed in the loop that uses it, if that gives the numbers that it had when it was made and costs
//! no more. Otherwise it is *realized*: stored in a new fragment, by a loop that is put in where it was made.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Birth, Node, Tile};
use crate::builder::{Builder, Open, Result, Value};
use crate::{Binary, Block, BufferId, ExprId, Op, Space, visit};

/// The elements that one loop has computed so far.
pub(super) type Computed = FxHashMap<(Tile, Vec<ExprId>, Option<ExprId>), Value>;

impl Open {
    /// Takes the block's statements, with the loops of realized tiles in their places.
    pub(in crate::builder) fn take_body(&mut self) -> Block {
        let (body, mut realized) = (std::mem::take(&mut self.body), std::mem::take(&mut self.realized));
        if realized.is_empty() {
            return body;
        }
        realized.sort_by_key(|&(position, tile, _)| (position, tile));
        let (mut all, mut rest, mut taken) = (Block::new(), body.into_iter(), 0);
        for (position, _, loops) in realized {
            all.extend(rest.by_ref().take(position - taken).chain(loops));
            taken = position;
        }
        all.extend(rest);
        all
    }
}

impl Builder {
    /// Whether the block that made a tile is still open.
    pub(super) fn is_alive(&self, tile: Tile) -> bool {
        let Birth { scope, depth, .. } = self.tile(tile).birth;
        self.open.get(depth - 1).is_some_and(|open| open.scope == scope)
    }

    fn ended(&self, tile: Tile) -> crate::Diagnostic {
        self.error("this uses a tile after the end of the block that made it")
            .label(self.tile(tile).birth.span, "made here")
            .help("store it in a tile that is allocated before the block")
    }

    /// Whether a block that may run many times, or in other threads, has begun since a tile was made.
    fn is_in_later_loop(&self, tile: Tile) -> bool {
        let later = self.open.iter().skip(self.tile(tile).birth.depth);
        later.into_iter().any(|open| !matches!(open.op, Some(Op::If { .. })))
    }

    /// Whether any of these buffers has been written since a tile was made.
    fn has_changed(&mut self, tile: Tile, buffers: &FxHashSet<BufferId>) -> bool {
        let Birth { depth, length, grid_barriers, .. } = self.tile(tile).birth;
        // Past a grid barrier, another workgroup may be ahead at a write that comes later.
        let is_tensor = |buffer: &BufferId| self.buffers[*buffer].space == Space::Global;
        if grid_barriers != self.kernel.grid_barriers.len() && buffers.iter().any(is_tensor) {
            return true;
        }
        let own = &self.open[depth - 1].body[length..];
        let later = self.open[depth..]
            .iter()
            .flat_map(|open| open.op.iter().flat_map(Op::blocks).chain([&open.body]));
        let later: Vec<_> = later.map(Vec::as_slice).collect();
        self.effort += own.len() as u64 / 4;
        // The tiles of a pool may overlap.
        let is_pooled =
            |buffer: &BufferId| !self.pools.is_empty() && self.buffers[*buffer].space == Space::Shared;
        let reads_pool = buffers.iter().any(is_pooled);
        // Other threads may change memory as soon as these have synchronised with them.
        let in_memory =
            |&buffer: &BufferId| matches!(self.buffers[buffer].space, Space::Shared | Space::Global);
        let synchronizes = |block| visit::any(block, &mut |stmt| matches!(stmt.op, Op::Sync(_)));
        if buffers.iter().any(in_memory)
            && std::iter::once(own).chain(later.iter().copied()).any(synchronizes)
        {
            return true;
        }
        let mut changed = std::iter::once(own).chain(later).flat_map(visit::changed);
        changed.any(|buffer| {
            buffers.contains(&buffer)
                || buffers.contains(&self.tile_of(buffer))
                || reads_pool && is_pooled(&buffer)
        })
    }

    /// Whether computing a tile here might give other numbers than it had when it was made.
    pub(super) fn is_outdated_here(&mut self, tile: Tile) -> bool {
        !self.is_alive(tile) || self.is_in_later_loop(tile) || self.has_changed(tile, &self.reads(tile))
    }

    /// Realizes what must or should be, before a tile is computed here. It `is_repeated` if each element will be needed often.
    pub(super) fn prepare(&mut self, tile: Tile, is_repeated: bool) -> Result<()> {
        self.prepare_all(vec![(tile, is_repeated)])
    }

    pub(super) fn prepare_all(&mut self, mut pending: Vec<(Tile, bool)>) -> Result<()> {
        let (mut seen, mut inlined) = (FxHashSet::default(), Vec::new());
        while let Some((tile, is_repeated)) = pending.pop() {
            let data = self.tile(tile).clone();
            if !seen.insert((tile, is_repeated)) {
                continue;
            }
            if !data.node.is_view() && !self.reads(tile).is_empty() {
                let is_cheaper = (is_repeated || data.is_used) && self.is_small(tile);
                if is_cheaper || matches!(data.node, Node::Product(_)) || self.is_outdated_here(tile) {
                    self.realize(tile)?;
                    continue;
                }
            }
            self.check_view(tile)?;
            inlined.push(tile);
            pending.extend(self.operands_of_tile(tile, is_repeated));
        }
        for tile in inlined {
            let is_in_loop = self.is_in_later_loop(tile);
            let data = self.tile_mut(tile);
            (data.is_used, data.is_used_in_loop) = (true, data.is_used_in_loop || is_in_loop);
        }
        Ok(())
    }

    /// A tile's operands, each with whether it is broadcast.
    pub(super) fn operands_of_tile(&self, tile: Tile, is_repeated: bool) -> Vec<(Tile, bool)> {
        let long = |tile: Tile| self.long_dims(&self.tile(tile).shape).len();
        let operands = self.tile(tile).node.operands().into_iter();
        operands.map(|operand| (operand, is_repeated || long(operand) < long(tile))).collect()
    }

    /// Checks that a view's array and indices can be used here.
    pub(super) fn check_view(&mut self, tile: Tile) -> Result<()> {
        let starts = match &self.tile(tile).node {
            Node::Slice(part, _) => {
                self.check_use(part.array, part.start.len())?;
                part.start.clone()
            }
            Node::View(_, axes) => axes.iter().map(|axis| axis.start).collect(),
            _ => Vec::new(),
        };
        let mut all = starts.into_iter().chain(self.tile(tile).shape.clone());
        if all.all(|id| self.can_use(Value::of(id))) { Ok(()) } else { Err(self.ended(tile)) }
    }

    /// Stores an expression where it was made. From then on it stands for that array.
    pub(super) fn realize(&mut self, tile: Tile) -> Result<()> {
        if !self.is_alive(tile) {
            return Err(self.ended(tile));
        }
        let data = self.tile(tile).clone();
        let Birth { depth, length, span, .. } = data.birth;
        let (inner, here) = (self.open.split_off(depth), std::mem::replace(&mut self.span, span));
        let later = self.open[depth - 1].body.split_off(length);
        let stored = self.storage_for(tile, if data.is_own { Space::Local } else { Space::Fragment });
        let stored = stored.and_then(|to| self.compute_into(to, tile, true).map(|()| to));
        self.open.truncate(depth);
        let open = &mut self.open[depth - 1];
        let loops = open.body.split_off(length);
        open.body.extend(later);
        open.realized.push((length, tile, loops));
        self.open.extend(inner);
        self.span = here;
        let stored =
            stored.map_err(|error| if here == span { error } else { error.label(here, "needed here") })?;
        let stored = self.tile(stored).clone();
        let own = self.tile_mut(tile);
        (own.node, own.sample, own.height) = (stored.node, stored.sample, 0);
        if data.is_used_in_loop {
            self.kernel.revised.push(depth);
        }
        Ok(())
    }

    /// A tile's element. Where `mask` is false, nothing is read.
    pub(super) fn element(
        &mut self,
        tile: Tile,
        indices: &[ExprId],
        mask: Option<ExprId>,
        computed: &mut Computed,
    ) -> Result<Value> {
        let key = (tile, indices.to_vec(), mask);
        if let Some(&known) = computed.get(&key) {
            return Ok(known);
        }
        let data = self.tile(tile).clone();
        let value = match &data.node {
            Node::Number(value) => *value,
            Node::Range => Value::count(indices[0]),
            Node::Slice(part, dims) => {
                let (at, mask) = self.in_part(part, dims, indices, mask);
                self.read(part.array, at, mask)?
            }
            Node::View(of, _) | Node::Gather(of, _) => {
                let (at, inside) = self.in_viewed(tile, indices, mask, computed)?;
                let both = self.both(mask, inside);
                let value = self.element(*of, &at, both, computed)?;
                match inside.filter(|_| !matches!(self.tile(self.root(*of)).node, Node::Slice(..))) {
                    Some(inside) => self.select(Value::of(inside), value, false.into())?,
                    None => value,
                }
            }
            Node::Formula(formula, operands) => {
                let each = |&operand: &Tile| self.broadcast_element(operand, indices, mask, computed);
                let values = operands.iter().map(each).collect::<Result<Vec<_>>>()?;
                let value = self.of_numbers(*formula, &values)?;
                if data.sample.is_count() { value } else { self.cast(value, self.dtype(data.sample))? }
            }
            Node::Product(_) => unreachable!("a product is realized first"),
        };
        computed.insert(key, value);
        Ok(value)
    }

    /// The element of a tile that is broadcast to one of a larger shape.
    pub(super) fn broadcast_element(
        &mut self,
        tile: Tile,
        indices: &[ExprId],
        mask: Option<ExprId>,
        computed: &mut Computed,
    ) -> Result<Value> {
        let (zero, shape) = (self.exprs.i32(0), &self.tile(tile).shape);
        let given = indices.iter().rev().chain(std::iter::repeat(&zero));
        let mut own: Vec<ExprId> = shape
            .iter()
            .rev()
            .zip(given)
            .map(|(&extent, &at)| if self.is_one(extent) { zero } else { at })
            .collect();
        own.reverse();
        self.element(tile, &own, mask, computed)
    }

    pub(super) fn both(&mut self, a: Option<ExprId>, b: Option<ExprId>) -> Option<ExprId> {
        a.into_iter().chain(b).reduce(|a, b| self.exprs.binary(Binary::And, a, b))
    }

    /// The array's indices for those of a slice, and the condition that they are inside it.
    pub(super) fn in_part(
        &mut self,
        part: &super::Part,
        dims: &[usize],
        indices: &[ExprId],
        mask: Option<ExprId>,
    ) -> (Vec<ExprId>, Option<ExprId>) {
        let mut at = part.start.clone();
        for (&dim, &offset) in dims.iter().zip(indices) {
            at[dim] = self.index_op(Binary::Add, at[dim], offset);
        }
        let edge = self.edge(part, &at);
        (at, self.both(mask, edge))
    }
}
