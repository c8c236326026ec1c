//! Work on whole tiles. What a primitive cannot say (a run-time extent, a reshaped view, a thread's own
//! array) becomes a loop over the elements, or goes through a fragment.

use super::slices::Part;
use super::{Builder, MAX_TILE_ELEMENTS, Place, Result, Value};
use crate::{Binary, Combine, ExprId, Gemm, Op, Primitive, Reduce, Region, Schedule, Space, WavePolicy};

/// How to multiply.
#[derive(Clone, Debug, Default)]
pub struct GemmOptions {
    /// Whether `a` is stored as K×M.
    pub transpose_a: bool,
    /// Whether `b` is stored as N×K.
    pub transpose_b: bool,
    /// How the waves should share `c`.
    pub policy: WavePolicy,
    /// A condition under which `c` is first set to zero.
    pub clear: Option<Value>,
    /// The exponents that [scale](Gemm::scales) blocks of `a` and `b`.
    pub scales: Option<[Place; 2]>,
}

/// How to reduce.
#[derive(Clone, Copy, Debug)]
pub struct ReduceOptions {
    /// How elements combine.
    pub combine: Combine,
    /// Whether magnitudes are taken first.
    pub absolute: bool,
    /// The dimension that goes; a negative one counts from the last.
    pub dim: i64,
    /// Whether the destination's old contents are combined in.
    pub accumulate: bool,
}

impl Builder {
    /// The dimensions whose extent is not 1.
    pub(super) fn long_dims(&self, extents: &[ExprId]) -> Vec<usize> {
        (0..extents.len()).filter(|&dim| self.exprs.as_int(extents[dim]) != Some(1)).collect()
    }

    pub(super) fn long_extents(&self, extents: &[ExprId]) -> Vec<ExprId> {
        self.long_dims(extents).into_iter().map(|dim| extents[dim]).collect()
    }

    pub(super) fn describe(&self, part: &Part) -> String {
        format!("{} of `{}`", self.shape_text(&part.extents), self.name(part.array))
    }

    /// Whether each thread, or each iteration of a `Parallel`, has a part of its own in mind.
    pub(super) fn is_per_thread(&mut self, part: &Part) -> bool {
        self.in_parallel()
            || self.space(part.array) == Space::Local && self.scope_threads() > 1
            || part.start.iter().chain(&part.extents).any(|&id| self.diverges(id))
    }

    /// A part as a primitive's region, if it can be one here.
    pub(super) fn region(&mut self, part: &Part) -> Option<Region> {
        if self.is_per_thread(part) || self.space(part.array) == Space::Local {
            return None;
        }
        let constant =
            |&extent: &ExprId| u32::try_from(self.exprs.as_int(extent)?).ok().filter(|&extent| extent > 0);
        let extents: Vec<u32> = part.extents.iter().map(constant).collect::<Option<_>>()?;
        let count = extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent.into()));
        let is_foreign =
            self.space(part.array) == Space::Fragment && self.holders(part.array) != self.scope_threads();
        let usable = count <= MAX_TILE_ELEMENTS
            && !extents.is_empty()
            && part.ends.is_empty()
            && self.is_plain(part.array)
            && !is_foreign;
        usable.then(|| Region { buffer: self.data(part.array).buffer, start: part.start.clone(), extents })
    }

    /// Refuses a part of a tile that always reaches outside it.
    pub(super) fn check_inside(&mut self, part: &Part) -> Result<()> {
        let shape = self.data(part.array).shape.clone();
        for ((&start, &extent), &whole) in part.start.iter().zip(&part.extents).zip(&shape) {
            let beyond = self.range(start).0.max(0) + self.range(extent).0 > self.range(whole).1;
            if beyond && self.space(part.array) != Space::Global {
                let (part, shape) = (self.describe(part), self.shape_text(&shape));
                return Err(self.error(format!("this slice, {part}, reaches outside its shape {shape}")));
            }
        }
        Ok(())
    }

    pub(super) fn primitive(&mut self, primitive: Primitive) -> Result<()> {
        self.emit(Op::Tile { primitive, variant: None })
    }

    /// Runs `body` for each element of some parts of one shape, giving it the element's indices in each.
    pub(super) fn for_elements<const N: usize>(
        &mut self,
        parts: [&Part; N],
        body: impl FnOnce(&mut Builder, [Vec<ExprId>; N]) -> Result<()>,
    ) -> Result<()> {
        let mut extents = self.long_extents(&parts[0].extents);
        let alone =
            parts.iter().any(|part| self.is_per_thread(part) || self.space(part.array) == Space::Local);
        // Registers can be named only by constants.
        let in_registers =
            parts.iter().any(|part| self.data(part.array).backing == super::array::Backing::Registers);
        let schedule = if in_registers { Schedule::Unrolled } else { Schedule::Serial };
        let nesting = self.open.len();
        let offsets = if alone {
            let each = |&count| self.begin_for("", [0.into(), Value::of(count), 1.into()], schedule);
            extents.iter().map(each).collect::<Result<_>>()?
        } else {
            if extents.is_empty() {
                extents.push(self.exprs.i32(1));
            }
            self.begin_parallel(&extents.iter().map(|&extent| ("", Value::of(extent))).collect::<Vec<_>>())?
        };
        let indices = parts.map(|part| {
            let mut indices = part.start.clone();
            for (dim, offset) in self.long_dims(&part.extents).into_iter().zip(&offsets) {
                indices[dim] =
                    self.index_op(Binary::Add, indices[dim], offset.id().expect("an index is no literal"));
            }
            indices
        });
        body(self, indices)?;
        (nesting..self.open.len()).try_for_each(|_| self.end())
    }

    /// Sets every element.
    pub fn fill(&mut self, to: &Place, value: Value) -> Result<()> {
        let to = self.part(to)?;
        self.check_inside(&to)?;
        self.kernel.finalized.remove(&self.arrays[to.array.0 as usize].buffer);
        let id = self.expr_as(value, self.element_type(to.array))?;
        if self.diverges(id) && !self.is_per_thread(&to) {
            return Err(self.error("a tile is filled with one value, and this one depends on the thread"));
        }
        match self.region(&to) {
            Some(to) => self.primitive(Primitive::Fill { to, value: id }),
            None => self.for_elements([&to], |builder, [at]| {
                let mask = builder.edge(&to, &at);
                builder.write(to.array, at, mask, value)
            }),
        }
    }

    /// A part that a reduction, a scan or a GEMM can work on: itself, or a fragment that stands in for it.
    pub(super) fn operand(&mut self, part: &Part, load: bool) -> Result<(Region, Option<Part>)> {
        self.check_inside(part)?;
        if self.space(part.array) == Space::Local && self.scope_threads() > 1 {
            let name = self.name(part.array);
            return Err(self
                .error(format!(
                    "`{name}` is each thread's own array, and this needs a shared tile or a fragment"
                ))
                .help("each thread does this for itself under `with T.lane():`"));
        }
        if self.is_per_thread(part) {
            return Err(self
                .error(format!("all threads must take the same slice of `{}` here", self.name(part.array))));
        }
        if let Some(region) = self.region(part).filter(|_| self.space(part.array) != Space::Global) {
            return Ok((region, None));
        }
        let staged = self.stage(part, load)?;
        Ok((self.region(&staged).expect("a whole fragment is a region"), Some(staged)))
    }

    fn put_back(&mut self, staged: Option<Part>, part: &Part) -> Result<()> {
        staged.map_or(Ok(()), |staged| self.copy_part(&staged, part))
    }

    fn matrix(&mut self, place: &Place, which: &str) -> Result<Part> {
        let part = self.part(place)?;
        let (name, rank) = (self.name(part.array), part.extents.len());
        let (fits, needs) = match (which, self.space(part.array)) {
            ("C", space) => (space == Space::Fragment, "a fragment"),
            (_, space) => (matches!(space, Space::Shared | Space::Fragment), "a shared tile or a fragment"),
        };
        if !fits {
            return Err(self
                .error(format!("a GEMM's {which} must be {needs}, and `{name}` is not"))
                .label(self.buffers[self.data(part.array).buffer].span, "declared here"));
        }
        if rank < 2
            || place.element().is_some()
            || self.long_dims(&part.extents).iter().any(|&dim| dim + 2 < rank)
        {
            return Err(self
                .error(format!("a GEMM's {which} must be a matrix, and this is {}", self.describe(&part))));
        }
        Ok(part)
    }

    /// `c += a · b`.
    pub fn gemm(&mut self, a: &Place, b: &Place, c: &Place, options: &GemmOptions) -> Result<()> {
        self.need_workgroup("a GEMM")?;
        let parts = [self.matrix(a, "A")?, self.matrix(b, "B")?, self.matrix(c, "C")?];
        let [a_type, b_type, c_type] = parts.each_ref().map(|part| self.element_type(part.array));
        let alike = a_type.bits() == 8 && b_type.bits() == 8 && a_type.is_float() == b_type.is_float();
        let is_scaled = options.scales.is_some();
        if is_scaled && [a_type, b_type].iter().any(|dtype| !dtype.is_float() || dtype.bits() > 8) {
            return Err(self.error(format!(
                "a GEMM with scales takes floats of 8 or 4 bits, and these are {a_type} and {b_type}"
            )));
        }
        if a_type != b_type && !alike && !is_scaled {
            return Err(self
                .error(format!("a GEMM's A and B must have one type, and these are {a_type} and {b_type}"))
                .help("`T.copy` casts a tile"));
        }
        if !(a_type.is_float() && c_type.is_float() || a_type.is_int() && c_type.is_int())
            || c_type.bits() < 16
        {
            let wanted = if a_type.is_float() { "float32" } else { "int32" };
            return Err(self
                .error(format!("a GEMM of {a_type} cannot accumulate in {c_type}"))
                .help(format!("make `{}` {wanted}", self.name(c.array))));
        }
        if let Some(clear) = options.clear {
            self.begin_if(clear)?;
            self.fill(c, 0.into())?;
            self.end()?;
        }
        let mut operands = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            // An input that is also the accumulator must not change while it is read.
            let aliased = index < 2 && self.data(part.array).buffer == self.data(c.array).buffer;
            let part = if aliased { self.stage(part, true)? } else { part.clone() };
            operands.push(self.operand(&part, true)?);
        }
        let [(a, _), (b, _), (c, staged)] = operands.try_into().ok().expect("there are three operands");
        let sides = |region: &Region, swap: bool| {
            let rank = region.extents.len();
            (region.extents[rank - 2 + usize::from(swap)], region.extents[rank - 1 - usize::from(swap)])
        };
        let (transpose_a, transpose_b) = (options.transpose_a, options.transpose_b);
        let ((m, k), (inner, n), (rows, columns)) =
            (sides(&a, transpose_a), sides(&b, transpose_b), sides(&c, false));
        if k != inner || (m, n) != (rows, columns) {
            let mut error = self.error(format!(
                "the shapes of this GEMM do not fit: A is {m}×{k}, B is {inner}×{n} and C is {rows}×{columns}"
            ));
            for part in &parts {
                let buffer = &self.buffers[self.data(part.array).buffer];
                error = error
                    .label(buffer.span, format!("`{}` is {}", buffer.name, self.shape_text(&buffer.shape)));
            }
            return Err(error.help("they must be M×K, K×N and M×N, after `transpose_A` and `transpose_B`"));
        }
        let given = options.scales.iter().flatten().zip([("scale_A", m), ("scale_B", n)]);
        let scales = given.map(|(place, (which, rows))| self.scales(place, which, [rows, k]));
        let (scales, policy) = (scales.collect::<Result<_>>()?, options.policy);
        self.primitive(Primitive::Gemm(Gemm { a, b, c, transpose_a, transpose_b, policy, scales }))?;
        self.put_back(staged, &parts[2])
    }

    /// The scales of an operand with this many rows, and this K.
    fn scales(&mut self, place: &Place, which: &str, [rows, k]: [u32; 2]) -> Result<Region> {
        let mut place = place.clone();
        if self.element_type(place.array) == crate::DType::F8E8M0 {
            let shape = self.shape(place.array);
            place.array = self.view(place.array, &shape, crate::DType::U8)?;
        }
        let (part, block) = (self.matrix(&place, which)?, Gemm::SCALE_BLOCK);
        if !k.is_multiple_of(block) {
            return Err(self.error(format!("a scale covers {block} elements along K, and K is {k}")));
        }
        let (region, _) = self.operand(&part, true)?;
        let dtype = self.element_type(part.array);
        if dtype != crate::DType::U8 || !region.extents.ends_with(&[rows, k / block]) {
            let (blocks, found) = (k / block, self.describe(&part));
            return Err(self
                .error(format!("`{which}` must be {rows}×{blocks} of uint8 or float8_e8m0fnu, and this is {found} of {dtype}"))
                .help(format!("each byte is the exponent of {block} elements along K, with a bias of 127")));
        }
        Ok(region)
    }

    fn dimension(&self, part: &Part, dim: i64) -> Result<usize> {
        let rank = part.extents.len() as i64;
        if !(-rank..rank).contains(&dim) {
            return Err(self.error(format!("{} has no dimension {dim}", self.describe(part))));
        }
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// A reduction's source, the dimension that goes, and its destination, if they fit.
    pub(super) fn reduction_parts(
        &mut self,
        from: &Place,
        to: &Place,
        dim: i64,
    ) -> Result<(Part, usize, Part)> {
        self.need_workgroup("a reduction")?;
        let (source, destination) = (self.part(from)?, self.part(to)?);
        let dim = self.dimension(&source, dim)?;
        let mut left = source.extents.clone();
        left.remove(dim);
        if self.long_extents(&left) != self.long_extents(&destination.extents) {
            let (from, left, to) =
                (self.describe(&source), self.shape_text(&left), self.describe(&destination));
            return Err(self.error(format!(
                "reducing {from} along dimension {dim} leaves {left}, which does not fit {to}"
            )));
        }
        Ok((source, dim, destination))
    }

    /// Combines the elements of `from` along one dimension. `to` lacks that dimension, or has it as 1.
    pub fn reduce(&mut self, from: &Place, to: &Place, options: ReduceOptions) -> Result<()> {
        let ReduceOptions { combine, absolute, dim, accumulate } = options;
        let (mut source, dim, destination) = self.reduction_parts(from, to, dim)?;
        if self.data(from.array).buffer == self.data(to.array).buffer {
            source = self.stage(&source, true)?;
        }
        let (from, _) = self.operand(&source, true)?;
        let (to, staged) = self.operand(&destination, accumulate)?;
        self.primitive(Primitive::Reduce(Reduce { combine, absolute, from, dim, to, accumulate }))?;
        self.put_back(staged, &destination)
    }

    /// A maximum or minimum that is NaN wherever one of its inputs is.
    pub fn reduce_keeping_nans(&mut self, from: &Place, to: &Place, options: ReduceOptions) -> Result<()> {
        let (source, destination) = (self.part(from)?, self.part(to)?);
        if !self.element_type(from.array).is_float() || !self.element_type(to.array).is_float() {
            return self.reduce(from, to, options);
        }
        // A sum does keep NaNs, so one runs beside it on values that are either NaN or zero.
        let mut marks = Vec::new();
        for (part, load) in [(&source, true), (&destination, options.accumulate)] {
            let staged = self.stage(part, false)?;
            if load {
                self.keep_nans(part, &staged, false)?;
            }
            marks.push(staged);
        }
        let sum = ReduceOptions { combine: Combine::Sum, ..options };
        self.reduce(from, to, options)?;
        self.reduce(&marks[0].array.into(), &marks[1].array.into(), sum)?;
        self.keep_nans(&marks[1], &destination, true)
    }

    /// Copies the NaNs of one part to another, whose other elements are kept or made zero.
    fn keep_nans(&mut self, from: &Part, to: &Part, keep: bool) -> Result<()> {
        self.for_elements([from, to], |builder, [source, destination]| {
            let value = builder.read(from.array, source, None)?;
            let other = if keep { builder.read(to.array, destination.clone(), None)? } else { 0.into() };
            let is_nan = builder.binary(Binary::Ne, value, value)?;
            let value = builder.select(is_nan, value, other)?;
            builder.write(to.array, destination, None, value)
        })
    }

    /// An inclusive scan along one dimension of `from`, into `to`, which may be the same place.
    pub fn scan(
        &mut self,
        combine: Combine,
        from: &Place,
        to: &Place,
        dim: i64,
        reverse: bool,
    ) -> Result<()> {
        self.need_workgroup("a scan")?;
        let (source, destination) = (self.part(from)?, self.part(to)?);
        let dim = self.dimension(&source, dim)?;
        if self.long_extents(&source.extents) != self.long_extents(&destination.extents) {
            let (from, to) = (self.describe(&source), self.describe(&destination));
            return Err(self.error(format!("a scan of {from} does not fit {to}")));
        }
        self.copy_part(&source, &destination)?;
        let Some(nth) = self.long_dims(&source.extents).iter().position(|&long| long == dim) else {
            return Ok(());
        };
        let dim = self.long_dims(&destination.extents)[nth];
        let (tile, staged) = self.operand(&destination, true)?;
        self.primitive(Primitive::Scan { combine, tile, dim, reverse })?;
        self.put_back(staged, &destination)
    }
}
