//! `a @ b` in a tile expression. It is a GEMM, and a sum with one is a GEMM that accumulates:
//!
//! ```text
//! acc[:, :] = acc * alpha[:, None] + p @ v    ->    acc[:, :] = acc * alpha[:, None]
//!                                                   gemm(p, v, acc)
//! ```

use super::{Formula, Node, Operand, Tile};
use crate::builder::arithmetic::promote;
use crate::builder::{Array, Builder, GemmOptions, Place, Result};
use crate::{Binary, DType, Space};

/// A GEMM's A and B, each with whether it is stored as its transpose.
#[derive(Clone)]
pub(super) struct Product([(Place, bool); 2]);

impl Product {
    pub fn arrays(&self) -> [Array; 2] {
        self.0.each_ref().map(|(place, _)| place.array)
    }
}

impl Builder {
    /// The product of two matrices, in `int32`, `float32` or a wider type of theirs.
    pub fn matrix_product(&mut self, a: &Operand, b: &Operand) -> Result<Tile> {
        self.need_workgroup("a matrix product")?;
        let mut sides = [self.as_tile(a)?, self.as_tile(b)?];
        let shapes = sides.map(|side| self.tile(side).shape.clone());
        let shape = match (&shapes[0][..], &shapes[1][..]) {
            (&[rows, inner], &[other, columns]) if self.equal(inner, other) == Some(true) => {
                vec![rows, columns]
            }
            _ => {
                let [a, b] = shapes.map(|shape| self.shape_text(&shape));
                return Err(
                    self.error(format!("a matrix product takes M×K and K×N, and these are {a} and {b}"))
                );
            }
        };
        let types = [self.dtype_of(a), self.dtype_of(b)];
        let are_alike =
            types.iter().all(|dtype| dtype.bits() == 8) && types[0].is_float() == types[1].is_float();
        let common = promote(types[0], types[1]);
        for (side, dtype) in sides.iter_mut().zip(types) {
            if dtype != common && !are_alike {
                *side = self.formula(Formula::Cast(common), vec![*side])?;
            }
        }
        let product = Product([self.matrix_of(&sides[0].into())?, self.matrix_of(&sides[1].into())?]);
        let least = if common.is_float() { DType::F32 } else { DType::I32 };
        let sample = self.any_of(if common.bits() < 32 { least } else { common });
        self.add_tile(Node::Product(Box::new(product)), shape, sample, false)
    }

    /// A place that a GEMM can read a matrix from, and whether it holds the transpose. What comes from a tensor is
    /// put in shared memory.
    pub fn matrix_of(&mut self, operand: &Operand) -> Result<(Place, bool)> {
        let tile = self.as_tile(operand)?;
        if let Node::View(of, axes) = &self.tile(tile).node
            && let [first, second] = axes[..]
            && [first.moves, second.moves] == [Some((1, 1)), Some((0, 1))]
        {
            return self.matrix_of(&Operand::Tile(*of)).map(|(place, is_transposed)| (place, !is_transposed));
        }
        self.check_view(tile)?;
        let spaces: Vec<Space> =
            self.reads(tile).into_iter().map(|buffer| self.buffers[buffer].space).collect();
        let place = match self.as_place(tile) {
            Some(place) if spaces != [Space::Global] && self.is_last_two(tile) => place,
            None if spaces.contains(&Space::Fragment) => self.readable(operand)?,
            _ => self.copy_of(operand, Space::Shared).and_then(|copy| self.place_of(&copy.into()))?,
        };
        Ok((place, false))
    }

    /// Whether a slice keeps its array's last two dimensions.
    fn is_last_two(&self, tile: Tile) -> bool {
        matches!(&self.tile(tile).node, Node::Slice(part, dims) if dims.iter().rev().take(2).all(|dim| dim + 2 >= part.start.len()))
    }

    /// If `from` is a product or a sum with one, and `to` can be its accumulator, stores it and says so.
    pub(super) fn accumulate_product(&mut self, to: Tile, from: Tile, is_realizing: bool) -> Result<bool> {
        let is_product = |tile: Tile| matches!(self.tile(tile).node, Node::Product(_));
        let (tile, rest) = match &self.tile(from).node {
            Node::Product(_) => (from, None),
            Node::Formula(Formula::Binary(Binary::Add), terms)
                if terms.iter().any(|&term| is_product(term)) =>
            {
                let side = usize::from(is_product(terms[1]));
                (terms[side], Some(terms[1 - side]))
            }
            _ => return Ok(false),
        };
        let (Node::Product(product), Some(sums)) = (self.tile(tile).node.clone(), self.as_place(to)) else {
            return Ok(false);
        };
        let dtype = self.dtype_of(&tile.into());
        let fits = self.space(sums.array) == Space::Fragment
            && self.is_last_two(to)
            && self.tile(to).shape == self.tile(tile).shape
            && [to, from].iter().all(|&other| self.dtype_of(&other.into()) == dtype)
            && !self.reads(tile).contains(&self.data(sums.array).buffer);
        let is_own = is_realizing && tile == from;
        if !fits
            || !is_own
                && (self.tile(tile).is_used || self.is_outdated_here(tile) || self.is_outdated_here(from))
        {
            return Ok(false);
        }
        match rest {
            Some(rest) => self.compute_into(to, rest, false)?,
            None => self.fill(&sums, 0.into())?,
        }
        self.tile_mut(tile).is_used = true;
        let Product([(a, transpose_a), (b, transpose_b)]) = *product;
        self.gemm(&a, &b, &sums, &GemmOptions { transpose_a, transpose_b, ..GemmOptions::default() })
            .map(|()| true)
    }
}
