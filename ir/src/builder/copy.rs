//! Copies and atomics between parts of arrays: how the two sides pair up, and what happens where they overlap.

use super::slices::Part;
use super::{Builder, Index, Place, Result, Value};
use crate::{Binary, Combine, ExprId, Primitive, Schedule, Space};

/// The most elements that a thread holds at once, where a copy's two sides may overlap.
const MAX_STAGED: i128 = 64;
/// How many it holds where such a copy goes piece by piece.
const PIECE: i128 = 8;

fn nearness(space: Space) -> u32 {
    match space {
        Space::Global => 0,
        Space::Shared => 1,
        Space::Fragment | Space::Local => 2,
    }
}

impl Builder {
    /// The two sides of a copy, with equal extents once those of 1 are left out.
    fn pair(&mut self, from: &Place, to: &Place) -> Result<[Part; 2]> {
        let ((source, source_stops), (destination, destination_stops)) =
            (self.part_and_stops(from)?, self.part_and_stops(to)?);
        let (mut parts, stops) = ([source, destination], [source_stops, destination_stops]);
        let mismatch = |builder: &Builder, [from, to]: &[Part; 2]| {
            builder.error(format!("cannot copy {} to {}", builder.describe(from), builder.describe(to)))
        };
        for (side, place) in [from, to].into_iter().enumerate() {
            if place.element().is_some() {
                let (rank, mut other) = (place.indices.len(), parts[1 - side].extents.clone());
                if other.len() > rank {
                    other = self.long_extents(&other);
                }
                let Some(skipped) = rank.checked_sub(other.len()) else {
                    let (tile, name) = (self.describe(&parts[1 - side]), self.name(place.array));
                    return Err(self.error(format!("`{name}` has too few dimensions to hold {tile}")));
                };
                parts[side].extents[skipped..].copy_from_slice(&other);
            }
        }
        let mut dims = [0, 1].map(|side| self.long_dims(&parts[side].extents));
        let lead = usize::from(nearness(self.space(to.array)) > nearness(self.space(from.array)));
        // An extent that is not known until run time pairs with a 1 in the same place.
        let is_paired = |dim: &usize| {
            dims[lead].contains(dim) || self.exprs.as_int(parts[1 - lead].extents[*dim]).is_none()
        };
        if parts[0].extents.len() == parts[1].extents.len()
            && dims[lead].len() < dims[1 - lead].len()
            && dims[lead].iter().all(|dim| dims[1 - lead].contains(dim))
            && dims[1 - lead].iter().all(is_paired)
        {
            dims[lead] = dims[1 - lead].clone();
        }
        if dims[0].len() != dims[1].len() {
            return Err(
                mismatch(self, &parts).help("extents of 1 aside, the two sides need as many dimensions")
            );
        }
        for (&leading, &led) in dims[lead].iter().zip(&dims[1 - lead]) {
            let extent = parts[lead].extents[leading];
            if from.indices.is_empty()
                && to.indices.is_empty()
                && !self.require_equal(extent, parts[1 - lead].extents[led])?
            {
                return Err(mismatch(self, &parts)
                    .help("two whole buffers need equal shapes; index or slice one of them"));
            }
            let (own, other) = (self.exprs.as_int(extent), self.exprs.as_int(parts[1 - lead].extents[led]));
            if lead == 1
                && own.zip(other).is_some_and(|(own, other)| own < other)
                && matches!(from.indices.get(led), Some(Index::Range(_, Some(_))))
                && !self.kernel.is_for_tilelang
            {
                return Err(mismatch(self, &parts)
                    .help("part of the slice would be left out; end it where the tile does"));
            }
            self.stretch(&mut parts[1 - lead], led, extent, stops[1 - lead][led]);
        }
        Ok(parts)
    }

    /// Copies and casts. An element stands for the tile that starts there. Where the extents differ, those of the
    /// side nearer to registers count. Past the end of an array or a slice, it reads zero and writes nothing.
    pub fn copy(&mut self, from: &Place, to: &Place) -> Result<()> {
        if let (Some(source), Some(destination)) = (from.element(), to.element()) {
            let value = self.load(from.array, &source)?;
            return self.store(to.array, &destination, value);
        }
        let [from, to] = self.pair(from, to)?;
        self.copy_part(&from, &to)
    }

    pub(super) fn copy_part(&mut self, from: &Part, to: &Part) -> Result<()> {
        let is_same = from.array == to.array && from.start == to.start && from.extents == to.extents;
        if is_same && from.ends.is_empty() {
            return Ok(());
        }
        self.reading_first(from, to, &|builder, from, to| {
            if !builder.kernel.paddings.contains_key(&from.array)
                && let (Some(from), Some(to)) = (builder.region(from), builder.region(to))
            {
                return builder.primitive(Primitive::Copy { from, to });
            }
            builder.for_elements([from, to], |builder, [source, destination]| {
                let masks = (builder.edge(from, &source), builder.edge(to, &destination));
                let value = builder.read(from.array, source, masks.0)?;
                builder.write(to.array, destination, masks.1, value)
            })
        })
    }

    /// Runs `transfer` so that no element is written before it has been read, as `memmove` does.
    fn reading_first(
        &mut self,
        from: &Part,
        to: &Part,
        transfer: &dyn Fn(&mut Builder, &Part, &Part) -> Result<()>,
    ) -> Result<()> {
        if self.data(from.array).buffer != self.data(to.array).buffer {
            return transfer(self, from, to);
        }
        let holders =
            if self.is_per_thread(from) || self.is_per_thread(to) { 1 } else { self.scope_threads().into() };
        let count = from
            .extents
            .iter()
            .try_fold(1i128, |count, &extent| count.checked_mul(self.exprs.as_int(extent)?));
        let is_shift = from.array == to.array && self.long_dims(&from.extents) == self.long_dims(&to.extents);
        match count {
            Some(0) => Ok(()),
            Some(count) if count <= MAX_STAGED * holders || !is_shift => self.staged(from, to, transfer),
            _ if is_shift => self.shift(from, to, PIECE * holders, transfer),
            _ => Err(self
                .error(format!(
                    "these two slices of `{}` may overlap, and run in different directions",
                    self.name(to.array)
                ))
                .help("copy through a tile")),
        }
    }

    fn staged(
        &mut self,
        from: &Part,
        to: &Part,
        transfer: &dyn Fn(&mut Builder, &Part, &Part) -> Result<()>,
    ) -> Result<()> {
        let alone = self.is_per_thread(from) || self.is_per_thread(to);
        let between = self.stage_in(if alone { Space::Local } else { Space::Fragment }, from)?;
        self.copy_part(from, &between)?;
        transfer(self, &between, to)
    }

    /// Moves a box within its array in pieces of up to `room` elements, starting with the side that it moves towards.
    fn shift(
        &mut self,
        from: &Part,
        to: &Part,
        room: i128,
        transfer: &dyn Fn(&mut Builder, &Part, &Part) -> Result<()>,
    ) -> Result<()> {
        let mut backwards = self.exprs.bool(false);
        for (&source, &destination) in from.start.iter().zip(&to.start).rev() {
            let (differs, grows) = (
                self.index_op(Binary::Ne, source, destination),
                self.index_op(Binary::Lt, source, destination),
            );
            backwards =
                if source == destination { backwards } else { self.exprs.select(differs, grows, backwards) };
        }
        // Each piece is a run of elements in row-major order.
        let (mut sides, mut room) = (vec![1; from.extents.len()], room);
        for (side, &extent) in sides.iter_mut().zip(&from.extents).rev() {
            let whole = self.exprs.as_int(extent).filter(|&extent| extent <= room);
            *side = whole.unwrap_or(1 << room.ilog2());
            room = whole.map_or(1, |whole| room / whole.max(1));
        }
        let (nesting, mut pieces) = (self.nesting(), [from.clone(), to.clone()]);
        for (dim, (side, &extent)) in sides.into_iter().zip(&from.extents).enumerate() {
            if self.exprs.as_int(extent) == Some(side) {
                continue;
            }
            let count = self.ceildiv(Value::of(extent), side.into())?;
            let step = self.begin_for("", [0.into(), count, 1.into()], Schedule::Serial)?;
            let (count, step) = (self.expr(count)?, self.expr(step)?);
            let last = self.exprs.binary_int(Binary::Sub, count, 1);
            let reversed = self.index_op(Binary::Sub, last, step);
            let piece = self.exprs.select(backwards, reversed, step);
            let offset = self.exprs.binary_int(Binary::Mul, piece, side);
            for part in &mut pieces {
                part.ends
                    .extend((side > 1).then(|| (dim, self.index_op(Binary::Add, part.start[dim], extent))));
                (part.start[dim], part.extents[dim]) =
                    (self.index_op(Binary::Add, part.start[dim], offset), self.exprs.i32(side));
            }
        }
        self.staged(&pieces[0], &pieces[1], transfer)?;
        (nesting..self.nesting()).try_for_each(|_| self.end())
    }

    fn stage_in(&mut self, space: Space, part: &Part) -> Result<Part> {
        let shape: Vec<Value> = part.extents.iter().map(|&extent| Value::of(extent)).collect();
        let name = format!("{}_staged", self.buffers[self.data(part.array).buffer].name);
        let array = self.allocate(&name, space, self.element_type(part.array), &shape)?;
        self.part(&array.into())
    }

    /// A new tile in registers with the extents of a part, and with `load` its contents too.
    pub(super) fn stage(&mut self, part: &Part, load: bool) -> Result<Part> {
        let space = if self.is_per_thread(part) { Space::Local } else { Space::Fragment };
        let staged = self.stage_in(space, part)?;
        if load {
            self.copy_part(part, &staged)?;
        }
        Ok(staged)
    }

    /// Combines each element of `from` into its fellow in `to`, atomically. The two pair up as in a copy.
    pub fn atomic_tile(&mut self, combine: Combine, from: &Place, to: &Place) -> Result<()> {
        // TileLang's atomics take an element for a number, where its copies take it for the start of a tile.
        if let Some(indices) = from.element().filter(|_| self.kernel.is_for_tilelang) {
            return self.load(from.array, &indices).and_then(|value| self.atomic_fill(combine, to, value));
        }
        if self.kernel.is_for_tilelang {
            let (source, target) = (self.part(from)?, self.part(to)?);
            let is_one = |part: &Part| part.ends.is_empty() && self.long_dims(&part.extents).is_empty();
            if is_one(&source) && !is_one(&target) {
                let mask = self.edge(&source, &source.start);
                let value = self.read(source.array, source.start, mask)?;
                return self.atomic_fill(combine, to, value);
            }
        }
        let [from, to] = self.pair(from, to)?;
        if self.kernel.is_for_tilelang
            && self.is_per_thread(&from)
            && !self.is_per_thread(&to)
            && self.control_grain(0) == 0
        {
            return Err(self
                .error("each thread has its own source here: TileLang would count one thread's, and wavetile all of them")
                .help("for one, use a fragment; for all, write a loop of atomics on elements"));
        }
        if from.ends.is_empty() && to.ends.is_empty() {
            self.check_inside(&to)?;
        }
        self.reading_first(&from, &to, &|builder, piece, target| {
            builder.for_elements([piece, target], |builder, [source, destination]| {
                let mask = builder.edge(piece, &source);
                let value = builder.read(piece.array, source, mask)?;
                let masks = [
                    builder.edge(target, &destination),
                    builder.has_source(combine, [&from, &to], &destination),
                ];
                let mask = masks.into_iter().flatten().reduce(|a, b| builder.exprs.binary(Binary::And, a, b));
                builder.combine_into(combine, target.array, (destination, mask), value, false).map(drop)
            })
        })
    }

    /// The condition that an element of `to` has a fellow in `from`. Outside it there are zeros, which would change a maximum.
    fn has_source(&mut self, combine: Combine, [from, to]: [&Part; 2], at: &[ExprId]) -> Option<ExprId> {
        let mut source = from.start.clone();
        for (own, other) in self.long_dims(&from.extents).into_iter().zip(self.long_dims(&to.extents)) {
            let offset = self.difference(at[other], to.start[other]);
            source[own] = self.index_op(Binary::Add, source[own], offset);
        }
        let shape = self.data(from.array).shape.clone();
        let in_array = if combine == Combine::Sum { None } else { self.inside(&source, &shape) };
        let in_slice = if from.ends.is_empty() { None } else { self.edge(from, &source) };
        in_array.into_iter().chain(in_slice).reduce(|a, b| self.exprs.binary(Binary::And, a, b))
    }

    /// Combines one value into each element of `to`, atomically.
    pub fn atomic_fill(&mut self, combine: Combine, to: &Place, value: Value) -> Result<()> {
        let to = self.part(to)?;
        self.check_inside(&to)?;
        self.for_elements([&to], |builder, [at]| {
            let mask = builder.edge(&to, &at);
            builder.combine_into(combine, to.array, (at, mask), value, false).map(drop)
        })
    }
}
