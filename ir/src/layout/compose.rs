//! Composition of a layout with a change of indices, such as a reshape, a slice or `i // 8`.

use super::{Axis, Digit, Layout};

/// A place in a tile's indices: the digits of `dim` that count `unit`s and more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The dimension.
    pub dim: usize,
    /// What one step adds to its index.
    pub unit: u32,
}

/// One part of a change of indices: `old[from.dim] // from.unit % extent * to.unit` is added to `new[to.dim]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// Where the part is in the old indices.
    pub from: Position,
    /// How many values it takes.
    pub extent: u32,
    /// Where it goes, or `None` if the new indices ignore it.
    pub to: Option<Position>,
}

impl Move {
    /// The move that undoes this one.
    pub fn inverse(self) -> Option<Move> {
        Some(Move { from: self.to?, extent: self.extent, to: Some(self.from) })
    }
}

impl Layout {
    /// The layout of a tile of `shape` whose indices come from this one's by `moves`, with each element in the threads
    /// that held it. Threads that differ only in digits that go nowhere become replicas, and registers fill the digits
    /// that nothing goes to. It is `None` if a move would cut a digit unevenly, or if two moves overlap.
    ///
    /// ```
    /// use wavetile_ir::{Axis, Layout, Move, Position};
    ///
    /// let row = Layout::new(&[64]).with(0, Axis::Register, 2).with(0, Axis::Lane, 32);
    /// let part = |unit, extent, dim| Move { from: Position { dim: 0, unit }, extent, to: Some(Position { dim, unit: 1 }) };
    /// let square = row.compose(&[part(1, 8, 1), part(8, 8, 0)], &[8, 8]).unwrap();
    /// assert_eq!(square.to_string(), "[8:4@lane, 4:1@lane 2:1@reg]");
    /// ```
    pub fn compose(&self, moves: &[Move], shape: &[u32]) -> Option<Layout> {
        let mut source = self.clone();
        let mut ranges = Vec::new();
        for &Move { from, extent, to } in moves {
            let Some(to) = to else { continue };
            // The highest part of a new index takes the digits above it along, as padding.
            let end = if to.unit.saturating_mul(extent) >= shape[to.dim] {
                let above = moves.iter().map(|other| other.from);
                let above = above.filter(|other| other.dim == from.dim && other.unit > from.unit);
                above.map(|other| other.unit).min().unwrap_or(u32::MAX)
            } else {
                from.unit.saturating_mul(extent)
            };
            source.cut(from.dim, from.unit)?;
            source.cut(from.dim, end)?;
            ranges.push((from, end, to));
        }
        let mut result = Layout { replicas: self.replicas.clone(), ..Layout::new(shape) };
        let mut placed = Vec::new();
        for dim in 0..source.dims.len() {
            for (digit, weight) in source.weighted(dim) {
                match ranges
                    .iter()
                    .find(|(from, end, _)| from.dim == dim && (from.unit..*end).contains(&weight))
                {
                    Some((from, _, to)) => {
                        placed.push((to.dim, (weight / from.unit).checked_mul(to.unit)?, digit))
                    }
                    None => result.replicas.extend(self.thread_stride(digit).and(Some(digit))),
                }
            }
        }
        placed.sort_by_key(|&(dim, weight, _)| (dim, weight));
        let registers =
            |extent, stride| (extent > 1).then_some(Digit { extent, axis: Axis::Register, stride });
        for (dim, weight, digit) in placed {
            let below = result.padded(dim);
            if !weight.is_multiple_of(below) || weight.checked_mul(digit.extent).is_none() {
                return None;
            }
            result.dims[dim].extend(registers(weight / below, 0).into_iter().chain([digit]));
        }
        for (dim, &extent) in shape.iter().enumerate() {
            // The registers at the top of an index count no further than its extent needs.
            let mut stride = u32::MAX;
            while let Some(top) = result.dims[dim].pop_if(|top| top.axis == Axis::Register) {
                let needed = extent.div_ceil(result.padded(dim));
                if needed > top.extent {
                    result.dims[dim].push(top);
                    break;
                }
                stride = top.stride;
            }
            let needed = extent.div_ceil(result.padded(dim));
            result.dims[dim].extend(registers(needed, stride));
        }
        result.number_registers();
        Some(result)
    }

    /// Makes a digit of `dim` start at `weight`, by splitting the one that straddles it.
    fn cut(&mut self, dim: usize, weight: u32) -> Option<()> {
        let straddles =
            |(_, (digit, own)): &(usize, (Digit, u32))| *own < weight && weight < own * digit.extent;
        let Some((place, (digit, own))) = self.weighted(dim).enumerate().find(straddles) else {
            return Some(());
        };
        let low = weight / own;
        let can_grow = digit.axis == Axis::Register && place + 1 == self.dims[dim].len();
        if !weight.is_multiple_of(own) || !(can_grow || digit.extent.is_multiple_of(low)) {
            return None;
        }
        let high = Digit { extent: digit.extent.div_ceil(low), stride: digit.stride * low, ..digit };
        self.dims[dim].splice(place..=place, [Digit { extent: low, ..digit }, high]);
        Some(())
    }

    /// Numbers the registers from zero with no gaps, in the order that they have.
    pub fn number_registers(&mut self) {
        let mut registers: Vec<_> =
            self.dims.iter_mut().flatten().filter(|d| d.axis == Axis::Register).collect();
        registers.sort_by_key(|digit| digit.stride);
        registers.into_iter().fold(1, |stride, digit| {
            digit.stride = stride;
            stride * digit.extent
        });
    }

    /// How many threads hold each element.
    pub fn copies(&self) -> u32 {
        self.replicas.iter().map(|digit| digit.extent).product()
    }
}
