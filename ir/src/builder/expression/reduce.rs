//! Reductions and scans that give a new tile.

use super::evaluate::Computed;
use super::{Formula, Operand, Subscript, Tile};
use crate::builder::{Builder, Index, Place, ReduceOptions, Result, Value};
use crate::{Binary, Combine, DType, Space, number};

/// What a tile is reduced to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reducing {
    /// The sum, the maximum or the minimum.
    Total(Combine),
    /// The mean.
    Mean,
    /// The index of the first maximum or minimum.
    Index(Combine),
    /// Whether any element is true.
    Any,
    /// Whether all are.
    All,
}

impl Builder {
    fn dimensions(&self, tile: Tile, dims: Option<&[i64]>) -> Result<Vec<usize>> {
        let (rank, mut all) = (self.tile(tile).shape.len() as i64, Vec::new());
        for dim in dims.map_or_else(|| (0..rank).collect(), <[i64]>::to_vec) {
            if !(-rank..rank).contains(&dim) || all.contains(&(dim.rem_euclid(rank) as usize)) {
                return Err(
                    self.error(format!("a tile of {rank} dimensions has no dimension {dim} left to reduce"))
                );
            }
            all.push(dim.rem_euclid(rank) as usize);
        }
        all.sort();
        Ok(all)
    }

    /// The type that a tile's elements combine in. A sum of integers does not wrap, short of 64 bits.
    fn working_type(&self, tile: Tile, combine: Combine) -> DType {
        let dtype = self.dtype_of(&tile.into());
        if dtype.is_float() {
            return if dtype.bits() < 32 { DType::F32 } else { dtype };
        }
        let (least, most) = number::int_range(dtype);
        let terms = if combine == Combine::Sum { self.count(tile).unwrap_or(1 << 31) } else { 1 };
        match most.max(-least - 1).saturating_mul(terms) <= i32::MAX.into() {
            true => DType::I32,
            false if dtype == DType::U64 => dtype,
            false => DType::I64,
        }
    }

    /// Reduces along some dimensions, or all. With `keeps` they stay, with an extent of 1. If none is left it gives a number.
    pub fn reduced(
        &mut self,
        how: Reducing,
        of: &Operand,
        dims: Option<&[i64]>,
        keeps: bool,
    ) -> Result<Operand> {
        let tile = self.as_tile(of)?;
        let (shape, dtype, dims) =
            (self.tile(tile).shape.clone(), self.dtype_of(of), self.dimensions(tile, dims)?);
        let result = match how {
            Reducing::Total(Combine::Sum) => self.total(Combine::Sum, tile, &dims)?,
            Reducing::Total(combine) => {
                self.total(combine, tile, &dims).and_then(|total| self.in_type(total, dtype))?
            }
            Reducing::Mean => {
                let extents: Vec<_> = dims.iter().map(|&dim| shape[dim]).collect();
                let (sum, count) = (self.total(Combine::Sum, tile, &dims)?, self.product(&extents));
                let count = self.as_tile(&self.size_value(count).into())?;
                self.formula(Formula::Divide, vec![sum, count])?
            }
            Reducing::Any | Reducing::All => {
                let combine = if how == Reducing::Any { Combine::Max } else { Combine::Min };
                let truths = self.in_type(tile, DType::Bool)?;
                self.total(combine, truths, &dims).and_then(|total| self.in_type(total, DType::Bool))?
            }
            Reducing::Index(combine) => {
                let &[dim] = &dims[..] else {
                    return Err(self.error("the index of an extreme is found along one dimension; say which"));
                };
                let (from, to) =
                    (self.readable(of)?, self.result_of(tile, &dims, Space::Fragment, DType::I32)?);
                let (dim, place) = (self.array_dimension(&from, dim), self.place_of(&to.into())?);
                self.reduce_to_index(combine, &from, &place, dim, false)?;
                self.without_dimensions(to, dims.len() == shape.len())?
            }
        };
        let kept = |dim| {
            if dims.contains(&dim) { Subscript::NewAxis } else { Subscript::Plain(Index::Range(None, None)) }
        };
        match keeps {
            true => self.view_of(result, &Vec::from_iter((0..shape.len()).map(kept))).map(Operand::Tile),
            false if dims.len() == shape.len() => self.number(&result.into()).map(Operand::Number),
            false => Ok(result.into()),
        }
    }

    fn in_type(&mut self, tile: Tile, dtype: DType) -> Result<Tile> {
        if self.dtype_of(&tile.into()) == dtype {
            Ok(tile)
        } else {
            self.formula(Formula::Cast(dtype), vec![tile])
        }
    }

    /// Which of its array's dimensions one of a slice is.
    fn array_dimension(&self, place: &Place, dim: usize) -> i64 {
        let mut kept = (0..).zip(&place.indices).filter(|(_, index)| matches!(index, Index::Range(..)));
        kept.nth(dim).map_or(dim as i64, |(dim, _)| dim)
    }

    /// A new tile for what is left of another without some dimensions. It has one element if that is nothing.
    fn result_of(&mut self, tile: Tile, dims: &[usize], space: Space, dtype: DType) -> Result<Tile> {
        let shape = self.shape_of(&tile.into())?.into_iter().enumerate();
        let left: Vec<Value> =
            shape.filter(|(dim, _)| !dims.contains(dim)).map(|(_, extent)| extent).collect();
        let array = self.temporary(space, dtype, &left)?;
        self.as_tile(&array.into())
    }

    fn without_dimensions(&mut self, result: Tile, is_number: bool) -> Result<Tile> {
        if is_number { self.view_of(result, &[Subscript::Plain(Index::At(0.into()))]) } else { Ok(result) }
    }

    fn total(&mut self, combine: Combine, mut tile: Tile, dims: &[usize]) -> Result<Tile> {
        let (dtype, rank) = (self.working_type(tile, combine), self.tile(tile).shape.len());
        if dims.is_empty() {
            return self.copy_of(&tile.into(), Space::Fragment);
        }
        if self.tile(tile).is_own || self.in_parallel() || !self.is_small(tile) {
            let result = self.streamed(combine, tile, dims, dtype)?;
            return self.without_dimensions(result, dims.len() == rank);
        }
        if self.dtype_of(&tile.into()) == DType::Bool {
            tile = self.in_type(tile, dtype)?;
        }
        for &dim in dims.iter().rev() {
            let from = self.readable(&tile.into())?;
            tile = self.result_of(tile, &[dim], Space::Fragment, dtype)?;
            let (dim, to) = (self.array_dimension(&from, dim), self.place_of(&tile.into())?);
            self.reduce(&from, &to, ReduceOptions { combine, absolute: false, dim, accumulate: false })?;
        }
        self.without_dimensions(tile, dims.len() == rank)
    }

    /// Reduces a tile that is never held whole: each element is combined into the result as it is computed.
    fn streamed(&mut self, combine: Combine, tile: Tile, dims: &[usize], dtype: DType) -> Result<Tile> {
        let is_own = self.tile(tile).is_own || self.in_parallel();
        let result = self.result_of(tile, dims, if is_own { Space::Local } else { Space::Shared }, dtype)?;
        let (place, (least, most)) = (self.place_of(&result.into())?, number::int_range(dtype));
        let (op, identity) = match (combine, dtype.is_float()) {
            (Combine::Sum, _) => (Binary::Add, 0.into()),
            (Combine::Max, true) => (Binary::Max, f64::NEG_INFINITY.into()),
            (Combine::Min, true) => (Binary::Min, f64::INFINITY.into()),
            (Combine::Max, false) => (Binary::Max, least.into()),
            (Combine::Min, false) => (Binary::Min, most.into()),
            _ => unreachable!("the others are only for atomics"),
        };
        self.fill(&place, identity)?;
        self.prepare(tile, false)?;
        let (nesting, indices) = (self.nesting(), self.begin_elements(tile, is_own)?);
        let value = self.element(tile, &indices, None, &mut Computed::default())?;
        let mut at: Vec<_> =
            (0..indices.len()).filter(|dim| !dims.contains(dim)).map(|dim| indices[dim]).collect();
        at.extend(at.is_empty().then(|| self.exprs.i32(0)));
        if is_own {
            let (old, value) = (self.read(place.array, at.clone(), None)?, self.cast(value, dtype)?);
            let new = self.binary(op, old, value)?;
            self.write(place.array, at, None, new)?;
        } else {
            self.combine_into(combine, place.array, (at, None), value, false)?;
        }
        (nesting..self.nesting()).try_for_each(|_| self.end()).map(|()| result)
    }

    /// An inclusive scan along one dimension, as a new tile.
    pub fn scanned(&mut self, combine: Combine, of: &Operand, dim: i64, reverse: bool) -> Result<Tile> {
        let tile = self.as_tile(of)?;
        let dtype =
            if combine == Combine::Sum { self.working_type(tile, combine) } else { self.dtype_of(of) };
        let widened = self.in_type(tile, dtype)?;
        let result = self.copy_of(&widened.into(), Space::Fragment)?;
        let place = self.place_of(&result.into())?;
        self.scan(combine, &place, &place, dim, reverse).map(|()| result)
    }
}
