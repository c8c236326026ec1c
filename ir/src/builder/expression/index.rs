//! NumPy's indexing of tiles: steps, new axes, other orders of the dimensions, and tiles as indices.

use super::evaluate::Computed;
use super::{Node, Operand, Tile};
use crate::builder::{Array, Builder, Index, Place, Result, Value};
use crate::{Binary, ExprId, Space};

/// One item between an index's brackets.
#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    /// A position, or a range with no step.
    Plain(Index),
    /// A range with a step, which is not zero.
    Stepped(Option<Value>, Option<Value>, i32),
    /// `None`: a new dimension of extent 1.
    NewAxis,
    /// `...`: all the dimensions that the others leave.
    Rest,
    /// A tile of positions.
    Gather(Operand),
}

/// How a view finds one index of the tile that it is of.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Axis {
    pub start: ExprId,
    /// The view's dimension that moves along it, and by how much.
    pub moves: Option<(usize, i32)>,
}

const WHOLE: Subscript = Subscript::Plain(Index::Range(None, None));

impl Builder {
    /// `object[subscripts]`. One element is a place or a tile with no dimensions, and has not been read.
    pub fn index(&mut self, object: &Operand, subscripts: &[Subscript]) -> Result<Operand> {
        let place = match object {
            Operand::Place(place) => Some(place.clone()),
            &Operand::Tile(tile) => self.as_place(tile).filter(|place| place.indices.is_empty()),
            Operand::Number(_) => None,
        };
        let rank = self.shape_of(object)?.len();
        let subscripts = self.completed(subscripts, rank);
        let plain =
            |subscript: &Subscript| if let Subscript::Plain(index) = *subscript { Some(index) } else { None };
        if let Some((place, indices)) = place.zip(subscripts.iter().map(plain).collect::<Option<Vec<_>>>()) {
            return match place.indices[..] {
                _ if !self.in_kernel() && self.space(place.array) == Space::Global => {
                    self.slice(&Place { indices, ..place }).map(Operand::from)
                }
                [] => Ok(Operand::Place(Place { indices, ..place })),
                _ => self.subscript(&place, &indices).map(Operand::Place),
            };
        }
        let taken = subscripts.iter().filter(|subscript| **subscript != Subscript::NewAxis).count();
        if taken != rank || subscripts.contains(&Subscript::Rest) {
            return Err(self.error(format!("a tile of {rank} dimensions cannot take these {taken} indices")));
        }
        if let (Operand::Place(place), false) = (object, self.in_kernel()) {
            return self.strided_slice(place.array, &subscripts).map(Operand::from);
        }
        let of = self.as_tile(object)?;
        match subscripts.iter().any(|subscript| matches!(subscript, Subscript::Gather(_))) {
            true => self.gather(of, &subscripts),
            false => self.view_of(of, &subscripts),
        }
        .map(Operand::Tile)
    }

    /// Subscripts with `:` for `...`, and for the last dimensions, unless only positions are given.
    fn completed(&self, subscripts: &[Subscript], rank: usize) -> Vec<Subscript> {
        let takes = |subscript: &&Subscript| !matches!(subscript, Subscript::NewAxis | Subscript::Rest);
        let missing = rank.saturating_sub(subscripts.iter().filter(takes).count());
        let mut all = subscripts.to_vec();
        match all.iter().position(|subscript| *subscript == Subscript::Rest) {
            Some(rest) => drop(all.splice(rest..=rest, vec![WHOLE; missing])),
            None if all.iter().all(|subscript| matches!(subscript, Subscript::Plain(Index::At(_)))) => {}
            None => all.extend(vec![WHOLE; missing]),
        }
        all
    }

    /// Outside a kernel, a tensor's view with steps and new axes.
    fn strided_slice(&mut self, tensor: Array, subscripts: &[Subscript]) -> Result<Array> {
        let (mut indices, mut steps) = (Vec::new(), Vec::new());
        for subscript in subscripts {
            match *subscript {
                Subscript::Plain(index) => {
                    indices.push(index);
                    steps.extend(matches!(index, Index::Range(..)).then_some(Some(1)));
                }
                Subscript::Stepped(start, stop, step @ 1..) => {
                    indices.push(Index::Range(start, stop));
                    steps.push(Some(step));
                }
                Subscript::NewAxis => steps.push(None),
                _ => {
                    return Err(self
                        .error("outside a kernel, a slice has positive steps, and a tensor is no index")
                        .help("index it inside a kernel"));
                }
            }
        }
        let dense = self.slice(&Place { array: tensor, indices })?;
        let mut old = self.data(dense).shape.clone().into_iter().zip(self.stride_exprs(dense));
        let (one, mut shape, mut strides) = (self.exprs.i32(1), Vec::new(), Vec::new());
        for step in steps {
            let ((extent, stride), step) =
                step.map_or(((one, one), 1), |step| (old.next().expect("it is kept"), step));
            let count = self.ceildiv(self.size_value(extent), step.into())?;
            shape.push(self.expr(count)?);
            strides.push(self.exprs.binary_int(Binary::Mul, stride, step));
        }
        let start = self.exprs.int(crate::DType::I64, 0);
        self.strided_window(dense, shape, strides, start)
    }

    /// Whether a tile is all of a tensor, around which there are zeros.
    fn is_tensor(&mut self, tile: Tile) -> bool {
        self.as_place(tile)
            .is_some_and(|place| place.indices.is_empty() && self.space(place.array) == Space::Global)
    }

    /// A position as Python counts it, if it is a literal.
    fn counted(&mut self, index: Value, extent: ExprId) -> Result<ExprId> {
        let id = self.integer(index, "an index")?;
        Ok(if index.literal().is_some() || self.is_negation(id) {
            self.counted_from_end(id, extent)
        } else {
            id
        })
    }

    /// Where a range of a tile's dimension starts, and how many elements it has.
    fn extent_of(
        &mut self,
        of: Tile,
        dim: usize,
        bounds: [Option<Value>; 2],
        step: i32,
    ) -> Result<[ExprId; 2]> {
        let (extent, [start, stop]) = (self.tile(of).shape[dim], bounds);
        let is_constant = |builder: &Builder, id| builder.exprs.as_int(id).is_some();
        let length;
        let mut first;
        if step > 0 {
            let mut last;
            [first, last] = self.range_of(start, stop, extent)?;
            if is_constant(self, last) && !self.is_tensor(of) {
                last = self.index_op(Binary::Min, last, extent);
            }
            length = self.difference(last, first);
        } else {
            let (top, before) = (self.exprs.binary_int(Binary::Sub, extent, 1), self.exprs.i32(-1));
            first = start.map_or(Ok(top), |start| self.counted(start, extent))?;
            let mut last = stop.map_or(Ok(before), |stop| self.counted(stop, extent))?;
            if is_constant(self, first) {
                first = self.index_op(Binary::Min, first, top);
            }
            if stop.is_some_and(|stop| stop.literal().is_some()) {
                last = self.index_op(Binary::Max, last, before);
            }
            length = self.difference(first, last);
        }
        let count = self.ceildiv(self.size_value(length), step.unsigned_abs().into())?;
        let count = self.integer(count, "a slice's length")?;
        if self.exprs.as_int(count).is_some_and(|count| count < 1) {
            return Err(self.error("this slice is empty"));
        }
        Ok([first, count])
    }

    pub(super) fn view_of(&mut self, of: Tile, subscripts: &[Subscript]) -> Result<Tile> {
        let (mut axes, mut shape) = (Vec::<Axis>::new(), Vec::new());
        for subscript in subscripts {
            let (bounds, step) = match *subscript {
                Subscript::NewAxis => {
                    shape.push(self.exprs.i32(1));
                    continue;
                }
                Subscript::Plain(Index::At(index)) => {
                    let extent = self.tile(of).shape[axes.len()];
                    let start = self.counted(index, extent)?;
                    if let Some((at, extent)) = self.exprs.as_int(start).zip(self.exprs.as_int(extent))
                        && !((0..extent).contains(&at) || self.is_tensor(of) || self.is_conditional())
                    {
                        let index = self.text(index);
                        return Err(self.error(format!("index {index} is outside a dimension of {extent}")));
                    }
                    axes.push(Axis { start, moves: None });
                    continue;
                }
                Subscript::Plain(Index::Range(start, stop)) => ([start, stop], 1),
                Subscript::Stepped(_, _, 0) => return Err(self.error("a slice's step cannot be zero")),
                Subscript::Stepped(start, stop, step) => ([start, stop], step),
                Subscript::Rest | Subscript::Gather(_) => unreachable!("these have been replaced"),
            };
            let [start, count] = self.extent_of(of, axes.len(), bounds, step)?;
            axes.push(Axis { start, moves: Some((shape.len(), step)) });
            shape.push(count);
        }
        let is_own = axes.iter().map(|axis| axis.start).chain(shape.clone()).any(|id| self.diverges(id));
        let sample = self.sample(of);
        self.add_tile(Node::View(of, axes), shape, sample, is_own)
    }

    /// An operand with its dimensions in another order.
    pub fn permuted(&mut self, operand: &Operand, order: &[usize]) -> Result<Operand> {
        if let Operand::Place(Place { array, indices }) = operand
            && indices.is_empty()
            && self.space(*array) == Space::Global
        {
            return self.permute(*array, order).map(Operand::from);
        }
        let of = self.as_tile(operand)?;
        let (old, start) = (self.tile(of).shape.clone(), self.exprs.i32(0));
        let axis = |dim| Some(Axis { start, moves: Some((order.iter().position(|&own| own == dim)?, 1)) });
        let axes = (0..old.len()).map(axis).collect::<Option<Vec<_>>>().filter(|_| order.len() == old.len());
        let axes = axes.ok_or_else(|| {
            self.error(format!("the order must name each of the {} dimensions once", old.len()))
        })?;
        let (shape, sample) = (order.iter().map(|&dim| old[dim]).collect(), self.sample(of));
        self.add_tile(Node::View(of, axes), shape, sample, false).map(Operand::Tile)
    }

    /// NumPy's advanced indexing, where the tiles and positions stand together.
    fn gather(&mut self, of: Tile, subscripts: &[Subscript]) -> Result<Tile> {
        let picks = |subscript: &Subscript| {
            matches!(subscript, Subscript::Gather(_) | Subscript::Plain(Index::At(_)))
        };
        let first = subscripts.iter().position(picks).expect("one is a tile");
        let end = first + subscripts[first..].iter().take_while(|subscript| picks(subscript)).count();
        if subscripts[end..].iter().any(picks) {
            return Err(self
                .error("NumPy moves the dimensions of indices that have a slice between them to the front")
                .help("index in two steps"));
        }
        // First the slices, and then a tile of positions for each dimension that is left.
        let mut sliced = subscripts.to_vec();
        let mut picked = Vec::new();
        for subscript in &mut sliced[first..end] {
            let Subscript::Gather(index) = subscript else { continue };
            let dtype = self.dtype_of(index);
            if !dtype.is_int() {
                return Err(self
                    .error(format!("a tile that is an index must hold integers, and this holds {dtype}"))
                    .help("`T.where` chooses by a mask"));
            }
            picked.push(self.as_tile(index)?);
            *subscript = WHOLE;
        }
        let is_whole = sliced.iter().all(|subscript| *subscript == WHOLE);
        let of = if is_whole { of } else { self.view_of(of, &sliced)? };
        let (shape, rank) = (self.tile(of).shape.clone(), self.broadcast(&picked)?.len());
        let after = shape.len() - first - picked.len();
        let mut indices = Vec::new();
        for (dim, &extent) in shape.iter().enumerate() {
            let (index, trailing) = match dim.checked_sub(first) {
                Some(nth) if nth < picked.len() => (picked[nth], after),
                nth => {
                    let range = self.range_tile([0.into(), self.size_value(extent), 1.into()])?;
                    (
                        range,
                        if nth.is_some() { shape.len() - 1 - dim } else { first - 1 - dim + rank + after },
                    )
                }
            };
            let axes =
                [vec![WHOLE; self.tile(index).shape.len()], vec![Subscript::NewAxis; trailing]].concat();
            indices.push(self.view_of(index, &axes)?);
        }
        let (shape, sample) = (self.broadcast(&indices)?, self.any_of(self.dtype_of(&of.into())));
        self.add_tile(Node::Gather(of, indices), shape, sample, false)
    }

    /// For an element of a view or a gather: its indices in the tile that is indexed, and the condition that they are inside.
    pub(super) fn in_viewed(
        &mut self,
        tile: Tile,
        indices: &[ExprId],
        mask: Option<ExprId>,
        computed: &mut Computed,
    ) -> Result<(Vec<ExprId>, Option<ExprId>)> {
        let (of, at) = match self.tile(tile).node.clone() {
            Node::View(of, axes) => {
                let moved = |axis: &Axis| match axis.moves {
                    Some((dim, step)) => {
                        let offset = self.exprs.binary_int(Binary::Mul, indices[dim], step);
                        self.index_op(Binary::Add, axis.start, offset)
                    }
                    None => axis.start,
                };
                (of, axes.iter().map(moved).collect::<Vec<_>>())
            }
            Node::Gather(of, positions) => {
                let each = |&position: &Tile| {
                    let position = self.broadcast_element(position, indices, mask, computed)?;
                    self.integer(position, "an index")
                };
                (of, positions.iter().map(each).collect::<Result<_>>()?)
            }
            _ => unreachable!("only these index a tile"),
        };
        // An index that the loop runs over is inside, also where the extent is not a constant.
        let is_given = |&(&index, &extent): &(&ExprId, &ExprId)| {
            indices.iter().zip(&self.tile(tile).shape).any(|pair| pair == (&index, &extent))
        };
        let doubtful = at.iter().zip(&self.tile(of).shape).filter(|pair| !is_given(pair));
        let (doubtful, extents): (Vec<ExprId>, Vec<ExprId>) = doubtful.unzip();
        let inside = if self.is_tensor(of) { None } else { self.inside(&doubtful, &extents) };
        Ok((at, inside))
    }
}
