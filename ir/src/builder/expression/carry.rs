//! What a front end needs where a name means one tile before a run-time loop or branch, and another after it.
//!
//! The tile is moved through a fragment of the compiler's. [Coalescing](super::coalesce) takes the moves out again.
//!
//! ```text
//! m = full(-inf)                       carrier = m
//! for k in range(n):          ->       for k in range(n):
//!     m = maximum(m, x[k, :])              m = carrier
//!                                          carrier = maximum(m, x[k, :])
//! ```

use super::{Operand, Tile};
use crate::builder::arithmetic::promote;
use crate::builder::{Array, Builder, Mark, Result, Value};
use crate::{DType, ExprId, Op, Space};

/// What later code may take for granted of a carried tile.
#[derive(Clone, PartialEq)]
pub struct TileKind {
    dtype: DType,
    shape: Vec<ExprId>,
    is_own: bool,
}

impl Builder {
    /// The kind that holds each of these operands and all that another kind holds, if they have one constant shape.
    /// A number stands for a tile that is full of it.
    pub fn tile_kind(&mut self, operands: &[Operand], other: Option<&TileKind>) -> Option<TileKind> {
        let (mut kind, mut numbers) = (other.cloned(), Vec::new());
        for operand in operands {
            if let Operand::Number(number) = *operand {
                numbers.push(number);
                continue;
            }
            let tile = self.as_tile(operand).ok().filter(|&tile| self.count(tile).is_some())?;
            let sample = self.sample(tile);
            let dtype = self.kind(&[sample], None).ok()?.dtype();
            let (shape, is_own) = (self.tile(tile).shape.clone(), self.tile(tile).is_own);
            kind = Some(match kind {
                None => TileKind { dtype, shape, is_own },
                Some(old) if old.shape != shape => return None,
                Some(old) => {
                    TileKind { dtype: promote(old.dtype, dtype), shape, is_own: old.is_own || is_own }
                }
            });
        }
        let mut kind = kind?;
        numbers.push(self.any_of(kind.dtype));
        kind.dtype = self.common_type(&numbers);
        Some(kind)
    }

    /// A new carrier of tiles. It holds `first`, if there is one.
    pub fn tile_carrier(&mut self, name: &str, kind: &TileKind, first: Option<&Operand>) -> Result<Array> {
        let shape: Vec<Value> = kind.shape.iter().map(|&extent| self.size_value(extent)).collect();
        let carrier =
            self.temporary(if kind.is_own { Space::Local } else { Space::Fragment }, kind.dtype, &shape)?;
        self.name_array(carrier, name);
        self.kernel.moved_to.insert(self.arrays[carrier.0 as usize].buffer);
        first.map_or(Ok(()), |first| self.set_tile(carrier, first)).map(|()| carrier)
    }

    /// Moves a tile into a carrier.
    pub fn set_tile(&mut self, carrier: Array, operand: &Operand) -> Result<()> {
        let span =
            std::mem::replace(&mut self.span, self.buffers[self.arrays[carrier.0 as usize].buffer].span);
        let moved = self.assign(&carrier.into(), operand);
        self.span = span;
        moved
    }

    /// The tile that a carrier holds here.
    pub fn get_tile(&mut self, carrier: Array) -> Result<Tile> {
        let kind = self.tile_kind(&[carrier.into()], None).expect("a carrier has a constant shape");
        let name = self.buffers[self.data(carrier).buffer].name.clone();
        let array = self.tile_carrier(&name, &kind, Some(&carrier.into()))?;
        self.as_tile(&array.into())
    }

    /// A tile in a form that outlives the block that made it.
    pub fn stored_tile(&mut self, operand: &Operand) -> Result<Operand> {
        let tile = self.as_tile(operand)?;
        match self.as_place(tile) {
            Some(place) if place.indices.is_empty() => Ok(operand.clone()),
            _ if self.is_new(tile) => self.copy_of(operand, Space::Fragment).map(Operand::Tile),
            // A view's copy is no longer the same array, which coalescing must know.
            _ => {
                let kind = self.tile_kind(std::slice::from_ref(operand), None);
                let kind = kind.ok_or_else(|| {
                    self.error("a tile that a condition chooses must have a constant shape")
                })?;
                self.tile_carrier("", &kind, Some(operand)).map(Operand::from)
            }
        }
    }

    /// At the end of a condition's second side: the tile that is the first of these if the first side ran, and otherwise
    /// the second. One that was made on the first side must have been [stored](Self::stored_tile) there.
    pub fn merge_tiles(&mut self, name: &str, sides: &[Operand; 2]) -> Result<Option<Tile>> {
        let Some(kind) = self.tile_kind(sides, None) else { return Ok(None) };
        let carrier = self.tile_carrier(name, &kind, None)?;
        let depth = self.open.len() - 1;
        // What the second side has written must not be taken for a change that the first has seen.
        let second = std::mem::take(&mut self.open[depth].body);
        let realized = std::mem::take(&mut self.open[depth].realized);
        let moved = self.set_tile(carrier, &sides[0]);
        let open = &mut self.open[depth];
        let first = open.take_body();
        (open.body, open.realized) = (second, realized);
        if let Some(Op::If { then, .. }) = &mut open.op {
            then.extend(first);
        }
        moved?;
        self.set_tile(carrier, &sides[1])?;
        self.as_tile(&carrier.into()).map(Some)
    }

    /// Whether a loop that began at a mark must be built again: it has computed a tile from before it that has since
    /// been stored, in order to be changed.
    pub fn is_outdated(&self, mark: &Mark) -> bool {
        self.kernel.revised[mark.revised..].iter().any(|&depth| depth <= mark.depth)
    }
}
