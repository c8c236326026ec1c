//! Reductions that are made of other statements, so that the IR needs nothing for them: those with the caller's own
//! combiner, and those that find an index.
//!
//! A combiner becomes a tree. Each round is a parallel loop that combines neighbours, and halves the extent:
//!
//! ```text
//! for i, j in Parallel(8, 32): half[i, j] = combine(whole[i, 2 * j], whole[i, 2 * j + 1])
//! ```
//!
//! Layout inference follows those indices, so a round is arithmetic in registers, a shuffle or an exchange between
//! waves, whichever the layout makes it. The order of the operations is the same on every target.

use super::slices::Part;
use super::{Array, Builder, Place, ReduceOptions, Result, Value};
use crate::{Binary, Combine, DType, ExprId, Space, number};

/// A reduction with the caller's combiner, while it is being built.
pub struct Reduction {
    /// The values that are still to be combined, and how many each line along `dim` has.
    tiles: Vec<Array>,
    shape: Vec<u32>,
    dim: usize,
    to: Vec<Part>,
    /// Whether the destinations' old contents are still to be combined in.
    accumulate: bool,
}

/// A round of a [`Reduction`], whose loop is open.
pub struct Round {
    /// What to combine: a value of each tile from the earlier element, and then one of each from the later.
    pub operands: Vec<Value>,
    results: Vec<Array>,
    indices: Vec<ExprId>,
    /// Where the extent is odd, whether there is a later element.
    is_pair: Option<ExprId>,
}

impl Builder {
    fn fragment_of(&mut self, name: &str, dtype: DType, shape: &[u32]) -> Result<Array> {
        let shape: Vec<Value> = shape.iter().map(|&extent| extent.into()).collect();
        self.allocate(name, Space::Fragment, dtype, &shape)
    }

    fn begin_each(&mut self, shape: &[u32]) -> Result<Vec<ExprId>> {
        let extents: Vec<_> = shape.iter().map(|&extent| ("", extent.into())).collect();
        Ok(self.begin_parallel(&extents)?.into_iter().filter_map(Value::id).collect())
    }

    /// A fragment with the elements of a reduction's source in this type, and its shape.
    fn terms(&mut self, source: &Part, dtype: DType) -> Result<(Array, Vec<u32>)> {
        let (region, staged) = self.operand(source, true)?;
        let terms = self.fragment_of("terms", dtype, &region.extents)?;
        let whole = self.part(&terms.into())?;
        self.copy_part(staged.as_ref().unwrap_or(source), &whole)?;
        Ok((terms, region.extents))
    }

    /// Begins to reduce tiles of one shape together along a dimension, each in the type of its destination. The caller
    /// then combines the operands of each [round](Self::begin_round), in a way that must be associative.
    pub fn begin_reduction(
        &mut self,
        from: &[Place],
        to: &[Place],
        dim: i64,
        accumulate: bool,
    ) -> Result<Reduction> {
        if from.is_empty() || from.len() != to.len() {
            let (sources, results) = (from.len(), to.len());
            return Err(self.error(format!(
                "a reduction needs a result for each tile, and has {results} for {sources}"
            )));
        }
        let mut reduction =
            Reduction { tiles: Vec::new(), shape: Vec::new(), dim: 0, to: Vec::new(), accumulate };
        for (from, to) in from.iter().zip(to) {
            let (source, dim, destination) = self.reduction_parts(from, to, dim)?;
            self.operand(&destination, false)?;
            let (terms, shape) = self.terms(&source, self.element_type(to.array))?;
            if !reduction.tiles.is_empty() && shape != reduction.shape {
                let found = self.describe(&source);
                return Err(self.error(format!(
                    "tiles that are reduced together need one shape, and {found} has another"
                )));
            }
            reduction.tiles.push(terms);
            reduction.to.push(destination);
            reduction.shape = shape;
            reduction.dim = dim;
        }
        Ok(reduction)
    }

    /// Opens the next round, which [`end_round`](Self::end_round) closes. After the last, it stores the results.
    pub fn begin_round(&mut self, reduction: &mut Reduction) -> Result<Option<Round>> {
        let (dim, count) = (reduction.dim, reduction.shape[reduction.dim]);
        if count == 1 && !reduction.accumulate {
            for (&tile, to) in reduction.tiles.iter().zip(&reduction.to) {
                let whole = self.part(&tile.into())?;
                self.copy_part(&whole, to)?;
            }
            return Ok(None);
        }
        reduction.shape[dim] = count.div_ceil(2);
        let fresh = |&tile: &Array| self.fragment_of("terms", self.element_type(tile), &reduction.shape);
        let results: Vec<Array> = reduction.tiles.iter().map(fresh).collect::<Result<_>>()?;
        let later = std::mem::replace(&mut reduction.tiles, results.clone());
        // The old contents come before all the elements.
        let earlier = if count == 1 { results.clone() } else { later.clone() };
        if count == 1 {
            reduction.accumulate = false;
            for (&old, to) in earlier.iter().zip(&reduction.to) {
                let whole = self.part(&old.into())?;
                self.copy_part(to, &whole)?;
            }
        }
        let indices = self.begin_each(&reduction.shape)?;
        let (mut first, mut second) = (indices.clone(), indices.clone());
        let mut is_pair = None;
        if count > 1 {
            first[dim] = self.exprs.binary_int(Binary::Mul, indices[dim], 2);
            second[dim] = self.exprs.binary_int(Binary::Add, first[dim], 1);
            is_pair = (count % 2 == 1).then(|| self.exprs.binary_int(Binary::Lt, second[dim], count));
        }
        let mut operands = Vec::new();
        for (tiles, at, mask) in [(earlier, first, None), (later, second, is_pair)] {
            for tile in tiles {
                operands.push(self.read(tile, at.clone(), mask)?);
            }
        }
        Ok(Some(Round { operands, results, indices, is_pair }))
    }

    /// Closes a round, with a combined value for each tile.
    pub fn end_round(&mut self, round: Round, values: &[Value]) -> Result<()> {
        if values.len() != round.results.len() {
            let (wanted, given) = (round.results.len(), values.len());
            return Err(self.error(format!(
                "the combiner must give a value for each tile, and gives {given} for {wanted}"
            )));
        }
        for ((&result, &value), &alone) in round.results.iter().zip(values).zip(&round.operands) {
            let dtype = self.element_type(result);
            let (value, alone) = (self.expr_as(value, dtype)?, self.expr_as(alone, dtype)?);
            let value = round.is_pair.map_or(value, |is_pair| self.exprs.select(is_pair, value, alone));
            self.write(result, round.indices.clone(), None, Value::of(value))?;
        }
        self.end()
    }

    /// Sets `to` to the index along a dimension of the first maximum or minimum. NaNs are ignored, and a line that has
    /// nothing else gives zero. With `keeps_nans`, the first NaN wins.
    pub fn reduce_to_index(
        &mut self,
        combine: Combine,
        from: &Place,
        to: &Place,
        dim: i64,
        keeps_nans: bool,
    ) -> Result<()> {
        let (source, axis, destination) = self.reduction_parts(from, to, dim)?;
        self.operand(&destination, false)?;
        let (dtype, index_type) = (self.element_type(from.array), self.element_type(to.array));
        let (terms, shape) = self.terms(&source, dtype)?;
        let count = shape[axis];
        if !index_type.is_int() || number::int_range(index_type).1 < i128::from(count - 1) {
            return Err(self
                .error(format!("the result is {index_type}, and must hold indices up to {}", count - 1))
                .help("make it int32"));
        }
        let mut kept = shape.clone();
        kept[axis] = 1;
        let (best, marks) =
            (self.fragment_of("best", dtype, &kept)?, self.fragment_of("marks", DType::I32, &shape)?);
        let options = ReduceOptions { combine, absolute: false, dim, accumulate: false };
        self.reduce(&terms.into(), &best.into(), options)?;

        // The least mark is the answer, modulo the count: a NaN's comes first, and a line with no match has the count.
        let indices = self.begin_each(&shape)?;
        let mut line = indices.clone();
        line[axis] = self.exprs.i32(0);
        let (value, wanted) = (self.read(terms, indices.clone(), None)?, self.read(best, line, None)?);
        let is_best = self.binary(Binary::Eq, value, wanted)?;
        let mut mark = self.select(is_best, Value::of(indices[axis]), count.into())?;
        if keeps_nans && dtype.is_float() {
            let is_nan = self.binary(Binary::Ne, value, value)?;
            let early = self.exprs.binary_int(Binary::Sub, indices[axis], count);
            mark = self.select(is_nan, Value::of(early), mark)?;
        }
        self.write(marks, indices, None, mark)?;
        self.end()?;

        let least = self.fragment_of("index", DType::I32, &kept)?;
        self.reduce(&marks.into(), &least.into(), ReduceOptions { combine: Combine::Min, ..options })?;
        let indices = self.begin_each(&kept)?;
        let mark = self.read(least, indices.clone(), None)?;
        let index = self.binary(Binary::Mod, mark, count.into())?;
        self.write(least, indices, None, index)?;
        self.end()?;
        let whole = self.part(&least.into())?;
        self.copy_part(&whole, &destination)
    }
}
