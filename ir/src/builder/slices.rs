//! Indices and slices: where they count from, and where they end.

use super::{Array, Builder, Index, Place, Result, Value};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, Space, Unary};

/// A box of an array's elements, whose extents may be run-time values.
#[derive(Clone)]
pub(super) struct Part {
    pub array: Array,
    pub start: Vec<ExprId>,
    pub extents: Vec<ExprId>,
    /// Dimensions in which the box may reach past the slice that it stands for, each with that slice's end.
    pub ends: Vec<(usize, ExprId)>,
}

impl Builder {
    /// Whether an integer is written as a negative one: `-n`, or that less something more.
    pub(super) fn is_negation(&self, id: ExprId) -> bool {
        match self.exprs[id] {
            Expr::Unary(Unary::Neg | Unary::Not, _) => true,
            Expr::Binary(Binary::Sub, a, _) | Expr::Cast(a) => self.is_negation(a),
            Expr::Binary(op @ (Binary::Add | Binary::Mul), a, b) => {
                self.exprs.as_int(b).is_some_and(|b| (b < 0) == (op == Binary::Add)) && self.is_negation(a)
            }
            _ => false,
        }
    }

    /// An integer that is wide enough for a dimension.
    fn along(&mut self, index: Value, extent: ExprId) -> Result<ExprId> {
        let index = self.integer(index, "an index")?;
        let index = self.resolve(index);
        Ok(if self.exprs.dtype(extent) == DType::I64 { self.widen(index) } else { index })
    }

    /// An index as Python takes it: from the end, where it is negative.
    pub(super) fn counted_from_end(&mut self, index: ExprId, extent: ExprId) -> ExprId {
        let ((low, high), moved) = (self.range(index), self.index_op(Binary::Add, index, extent));
        match (low < 0, high < 0) {
            (false, _) => index,
            (true, true) => moved,
            (true, false) => {
                let index = self.exprs.cast(index, self.exprs.dtype(moved));
                let is_negative = self.exprs.binary_int(Binary::Lt, index, 0);
                self.exprs.select(is_negative, moved, index)
            }
        }
    }

    /// The position of one element along a dimension. Before the start of a tensor there are zeros, which a
    /// computed index reads at every size, so only one that is written as negative counts from the end.
    pub(super) fn position(&mut self, array: Array, index: Value, extent: ExprId) -> Result<ExprId> {
        let id = self.along(index, extent)?;
        let is_negative = self.range(id).1 < 0;
        let is_written_so = index.id().is_none_or(|written| self.is_negation(written));
        if is_written_so || !self.in_kernel() || is_negative && self.space(array) != Space::Global {
            return Ok(self.counted_from_end(id, extent));
        }
        if is_negative && self.kernel.is_for_tilelang {
            return Err(self
                .error(
                    "this index is always negative: TileLang counts it from the end, and here it reads zero",
                )
                .help("add the extent, or write `T.if_then_else(index >= 0, x[T.max(index, 0)], 0)`"));
        }
        Ok(id)
    }

    /// A slice's bound as Python takes it, but for the end of the dimension, which it may pass.
    pub(super) fn bound(&mut self, bound: Value, extent: ExprId) -> Result<ExprId> {
        let id = self.along(bound, extent)?;
        let counted = self.counted_from_end(id, extent);
        let is_clamped = counted != id && self.range(counted).0 < 0;
        Ok(if is_clamped { self.exprs.binary_int(Binary::Max, counted, 0) } else { counted })
    }

    /// What an integer is the least of.
    fn least_of(&self, id: ExprId) -> Vec<ExprId> {
        match self.exprs[id] {
            Expr::Binary(Binary::Min, a, b) => vec![a, b],
            _ => vec![id],
        }
    }

    /// Where a slice starts and stops. In a window such as `x[k - 1 : k + 63]`, both move together over the zeros
    /// around the array, and neither counts from the end.
    pub(super) fn range_of(
        &mut self,
        start: Option<Value>,
        stop: Option<Value>,
        extent: ExprId,
    ) -> Result<[ExprId; 2]> {
        if let (Some(start), Some(stop)) = (start, stop)
            && start.id().is_some_and(|start| !self.is_negation(start))
        {
            let (first, last) = (self.along(start, extent)?, self.along(stop, extent)?);
            let moving = self.sum(first).terms;
            let ends: Vec<_> =
                self.least_of(last).into_iter().chain([last]).map(|end| self.sum(end).terms).collect();
            let follows = |end: &Vec<_>| moving.iter().all(|term| end.contains(term));
            if !moving.is_empty() && ends.iter().any(follows) || ends.last() == Some(&moving) {
                return Ok([first, last]);
            }
        }
        let first = self.bound(start.unwrap_or(0.into()), extent)?;
        Ok([first, stop.map_or(Ok(extent), |stop| self.bound(stop, extent))?])
    }

    pub(super) fn part(&mut self, place: &Place) -> Result<Part> {
        self.part_and_stops(place).map(|(part, _)| part)
    }

    /// A place's elements, and in each dimension that is a slice, where that stops.
    pub(super) fn part_and_stops(&mut self, place: &Place) -> Result<(Part, Vec<Option<ExprId>>)> {
        let (array, shape) = (place.array, self.data(place.array).shape.clone());
        let whole = vec![Index::Range(None, None); shape.len()];
        let indices = if place.indices.is_empty() { &whole } else { &place.indices };
        self.check_use(array, indices.len())?;
        let mut part = Part { array, start: Vec::new(), extents: Vec::new(), ends: Vec::new() };
        let mut stops = Vec::new();
        for (&index, extent) in indices.iter().zip(shape) {
            let (start, stop) = match index {
                Index::At(index) => (self.position(array, index, extent)?, None),
                Index::Range(start, stop) => {
                    self.range_of(start, stop, extent).map(|[start, stop]| (start, Some(stop)))?
                }
            };
            let length = match stop {
                Some(stop) => self.difference(stop, start),
                None => self.exprs.i32(1),
            };
            if let Some(length) = self.exprs.as_int(length).filter(|&length| length < 0) {
                return Err(self
                    .error(format!("this slice of `{}` ends {} before it starts", self.name(array), -length))
                    .help("a negative bound counts from the end"));
            }
            part.start.push(start);
            part.extents.push(length);
            stops.push(stop);
        }
        Ok((part, stops))
    }

    /// Whether `a <= b` always holds.
    pub(super) fn always_at_most(&mut self, a: ExprId, b: ExprId) -> bool {
        let gap = self.sum(b).plus(-1, &self.sum(a));
        let least = |&(term, factor): &(ExprId, i128)| {
            let (low, high) = self.range(term);
            factor.saturating_mul(if factor > 0 { low } else { high })
        };
        gap.terms.iter().map(least).fold(gap.constant, i128::saturating_add) >= 0
    }

    /// Gives a part another extent in one dimension, where it was a slice that stopped at `stop`.
    pub(super) fn stretch(&mut self, part: &mut Part, dim: usize, extent: ExprId, stop: Option<ExprId>) {
        if std::mem::replace(&mut part.extents[dim], extent) == extent {
            return;
        }
        let (end, edge) =
            (self.index_op(Binary::Add, part.start[dim], extent), self.data(part.array).shape[dim]);
        for stop in stop.map_or(Vec::new(), |stop| self.least_of(stop)) {
            if !self.always_at_most(end, stop) && !self.always_at_most(edge, stop) {
                part.ends.push((dim, stop));
            }
        }
    }

    /// The condition that an element is inside a part's slice and its tile. A tensor's own edges need none.
    pub(super) fn edge(&mut self, part: &Part, indices: &[ExprId]) -> Option<ExprId> {
        let shape = self.data(part.array).shape.clone();
        let mut all =
            if self.space(part.array) == Space::Global { None } else { self.inside(indices, &shape) };
        for &(dim, end) in &part.ends {
            let before = self.index_op(Binary::Lt, indices[dim], end);
            all = Some(all.map_or(before, |all| self.exprs.binary(Binary::And, all, before)));
        }
        all
    }

    /// Indexes a slice, which has a dimension for each of its ranges.
    pub fn subscript(&mut self, place: &Place, inner: &[Index]) -> Result<Place> {
        let (array, shape) = (place.array, self.data(place.array).shape.clone());
        let ranges = place.indices.iter().filter(|index| matches!(index, Index::Range(..))).count();
        if inner.len() != ranges || place.indices.len() != shape.len() {
            let (name, rank) = (self.name(array), shape.len());
            return Err(self.error(format!(
                "`{name}` needs {rank} indices in one bracket, and a slice of it one for each `:`"
            )));
        }
        let (mut inner, mut indices) = (inner.iter().copied(), place.indices.clone());
        for (index, edge) in indices.iter_mut().zip(shape) {
            let Index::Range(start, stop) = *index else { continue };
            let given = inner.next().expect("the counts are equal");
            if (start, stop) == (None, None) {
                *index = given;
                continue;
            }
            let [first, mut last] = self.range_of(start, stop, edge)?;
            if !self.always_at_most(last, edge) && counts_back(given) {
                last = self.index_op(Binary::Min, last, edge);
            }
            let length = self.difference(last, first);
            *index = match given {
                Index::At(at) => {
                    let at = self.position(array, at, length)?;
                    let (moved, inside) =
                        (self.index_op(Binary::Add, first, at), self.inside(&[at], &[length]));
                    // Outside the slice is outside the array.
                    let dtype = self.exprs.dtype(moved);
                    let outside = self.exprs.int(dtype, crate::number::int_range(dtype).1);
                    Index::At(Value::of(
                        inside.map_or(moved, |inside| self.exprs.select(inside, moved, outside)),
                    ))
                }
                Index::Range(low, high) => {
                    let [low, high] = self.range_of(low, high, length)?;
                    let is_inside =
                        self.always_at_most(high, length) || self.range(high).1 <= self.range(length).0;
                    let [low, high] = [low, high].map(|bound| self.index_op(Binary::Add, first, bound));
                    let high = if is_inside { high } else { self.index_op(Binary::Min, high, last) };
                    Index::Range(Some(Value::of(low)), Some(Value::of(high)))
                }
            };
        }
        Ok(Place { array, indices })
    }
}

/// Whether an index has a negative literal, which counts from an end.
fn counts_back(index: Index) -> bool {
    let is_negative = |value: Value| matches!(value.literal(), Some(Number::Int(..0)));
    match index {
        Index::At(at) => is_negative(at),
        Index::Range(start, stop) => start.into_iter().chain(stop).any(is_negative),
    }
}
