//! The tile primitives, as plain loops. Each reads all of its operands before it writes.

use std::ops::{Add, Mul};

use super::race::Use;
use super::scalar::{self, cast};
use super::workgroup::{Fault, Workgroup};
use crate::number::{decode_float, decode_int, encode_float, encode_int, int_range};
use crate::{BufferId, Combine, DType, Gemm, Op, Primitive, Reduce, Region, Space, Unary};

/// A region, as the offset of each element in row-major order, or `None` outside the buffer.
struct Places {
    buffer: BufferId,
    dtype: DType,
    offsets: Vec<Option<usize>>,
}

/// For each line of a box along `dim`, in row-major order, the positions of its elements.
fn lines(extents: &[u32], dim: usize) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize>> {
    let count = |extents: &[u32]| extents.iter().product::<u32>() as usize;
    let (length, inner) = (extents[dim] as usize, count(&extents[dim + 1..]));
    (0..count(extents) / length)
        .map(move |n| (0..length).map(move |k| (n / inner * length + k) * inner + n % inner))
}

/// The type in which numbers of `dtype` are combined.
fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

/// `c += a · b`, for row-major matrices of which `b` has `n` columns.
fn multiply<T: Copy + Add<Output = T> + Mul<Output = T>>(a: &[T], b: &[T], c: &mut [T], n: usize) {
    for (sums, row) in c.chunks_mut(n).zip(a.chunks(b.len() / n)) {
        for (&x, terms) in row.iter().zip(b.chunks(n)) {
            sums.iter_mut().zip(terms).for_each(|(sum, &y)| *sum = *sum + x * y);
        }
    }
}

impl Workgroup<'_> {
    pub(super) fn primitive(&mut self, primitive: &Primitive, all: &[usize]) -> Fault {
        match primitive {
            Primitive::Copy { from, to } => {
                let [from, to] = self.copied(from, to, all)?;
                for &thread in self.doers(all, &[from.buffer, to.buffer]) {
                    let values = self.gather(&from, thread, to.dtype)?;
                    self.scatter(&to, thread, values)?;
                }
            }
            Primitive::Fill { to, value } => {
                let (to, value) = (self.places(to, all, false)?, self.eval(*value, all));
                for &thread in self.doers(all, &[to.buffer]) {
                    self.scatter(&to, thread, std::iter::repeat(value.at(thread)))?;
                }
            }
            Primitive::Gemm(gemm) => self.gemm(gemm, all)?,
            Primitive::Reduce(reduce) => self.reduce(reduce, all)?,
            Primitive::Scan { combine, tile, dim, reverse } => {
                let places = self.places(tile, all, false)?;
                let wide = wide(places.dtype);
                let mut values = self.gather(&places, all[0], wide)?;
                for line in lines(&tile.extents, *dim) {
                    let line: Vec<usize> = if *reverse { line.rev().collect() } else { line.collect() };
                    for pair in line.windows(2) {
                        values[pair[1]] = scalar::combine(*combine, wide, values[pair[0]], values[pair[1]]);
                    }
                }
                self.scatter(&places, all[0], values.into_iter().map(|bits| cast(wide, places.dtype, bits)))?;
            }
        }
        Ok(())
    }

    fn copied(&mut self, from: &Region, to: &Region, all: &[usize]) -> Fault<[Places; 2]> {
        let (mut from, to) = (self.places(from, all, true)?, self.places(to, all, true)?);
        // What is dropped is not read.
        from.offsets.iter_mut().zip(&to.offsets).for_each(|(from, to)| *from = to.and(*from));
        Ok([from, to])
    }

    /// Checks a primitive's regions, and moves no value.
    pub(super) fn touch_regions(&mut self, op: &Op, all: &[usize]) -> Fault {
        let regions: Vec<Places> = match op {
            Op::Tile { primitive: Primitive::Copy { from, to }, .. } => self.copied(from, to, all)?.into(),
            _ => op.regions().map(|region| self.places(region, all, false)).collect::<Fault<_>>()?,
        };
        for (position, Places { buffer, offsets, .. }) in regions.iter().enumerate() {
            let used = if position + 1 == regions.len() { Use::Write { changes: true } } else { Use::Read };
            if self.races.iter().any(|races| races.watches(*buffer)) {
                offsets
                    .iter()
                    .flatten()
                    .try_for_each(|&offset| self.record(*buffer, offset, all[0], used))?;
            }
        }
        Ok(())
    }

    /// The threads for which work on these buffers is done: each, if they have their own.
    fn doers<'t>(&self, all: &'t [usize], buffers: &[BufferId]) -> &'t [usize] {
        let is_local = |&buffer: &BufferId| self.kernel.buffers[buffer].space == Space::Local;
        if buffers.iter().any(is_local) { all } else { &all[..1] }
    }

    fn places(&mut self, region: &Region, all: &[usize], may_overhang: bool) -> Fault<Places> {
        let buffer = region.buffer;
        let mut offsets = vec![Some(0usize)];
        let mut corner = Vec::new();
        for (dim, (&start, &extent)) in region.start.iter().zip(&region.extents).enumerate() {
            let start = self.uniform(start, all, "the start of a region")?;
            let (size, stride) =
                (self.windows[buffer].shape[dim], self.windows[buffer].strides[dim] as usize);
            let indices = (start..start + i128::from(extent))
                .map(|index| u64::try_from(index).ok().filter(|&index| index < size));
            let steps: Vec<Option<usize>> =
                indices.map(|index| Some((index? as usize).wrapping_mul(stride))).collect();
            let extend =
                |outer: Option<usize>| steps.iter().map(move |&step| Some(outer?.wrapping_add(step?)));
            offsets = offsets.into_iter().flat_map(extend).collect();
            corner.push(if start < 0 { start } else { start + i128::from(extent) - 1 } as i64);
        }
        if !may_overhang && self.kernel.buffers[buffer].space != Space::Global && offsets.contains(&None) {
            return Err(self.outside(buffer, &corner));
        }
        self.step((offsets.len() * self.doers(all, &[buffer]).len() / self.threads) as u64)?;
        Ok(Places { buffer, dtype: self.windows[buffer].dtype, offsets })
    }

    /// The elements as a thread sees them, cast to `dtype`, with zero outside the buffer.
    fn gather(&mut self, places: &Places, thread: usize, dtype: DType) -> Fault<Vec<u64>> {
        let mut read = |offset| {
            let offset = self.own(places.buffer, offset, thread);
            Ok(cast(places.dtype, dtype, self.load(places.buffer, offset, thread)?))
        };
        places.offsets.iter().map(|offset| offset.map_or(Ok(0), &mut read)).collect()
    }

    fn scatter(&mut self, places: &Places, thread: usize, values: impl IntoIterator<Item = u64>) -> Fault {
        for (offset, bits) in places.offsets.iter().zip(values) {
            if let Some(offset) = *offset {
                self.store(places.buffer, self.own(places.buffer, offset, thread), thread, bits)?;
            }
        }
        Ok(())
    }

    fn gemm(&mut self, gemm: &Gemm, all: &[usize]) -> Fault {
        let c = self.places(&gemm.c, all, false)?;
        let (dtype, n) = (c.dtype, gemm.c.extents[gemm.c.extents.len() - 1] as usize);
        let exact = if dtype.is_float() { DType::F64 } else { DType::I64 };
        let mut matrix = |region: &Region, transposed: bool| {
            let mut places = self.places(region, all, false)?;
            if transposed {
                let columns = lines(&region.extents, region.extents.len() - 2);
                places.offsets = columns.flatten().map(|position| places.offsets[position]).collect();
            }
            self.gather(&places, all[0], exact)
        };
        let operands =
            [matrix(&gemm.a, gemm.transpose_a)?, matrix(&gemm.b, gemm.transpose_b)?, matrix(&gemm.c, false)?];
        if dtype.is_float() {
            let [mut a, mut b, mut sums] = operands
                .map(|bits| bits.into_iter().map(|bits| decode_float(exact, bits)).collect::<Vec<_>>());
            if let [of_a, of_b] = &gemm.scales[..] {
                let (of_a, of_b) = (matrix(of_a, false)?, matrix(of_b, false)?);
                let (block, blocks) = (Gemm::SCALE_BLOCK as usize, of_b.len() / n);
                let factor = |bits| match decode_float(exact, bits) as i32 {
                    255 => f64::NAN,
                    exponent => 2f64.powi(exponent - 127),
                };
                a.iter_mut().enumerate().for_each(|(at, x)| *x *= factor(of_a[at / block]));
                b.iter_mut()
                    .enumerate()
                    .for_each(|(at, x)| *x *= factor(of_b[at % n * blocks + at / n / block]));
            }
            multiply(&a, &b, &mut sums, n);
            self.scatter(&c, all[0], sums.into_iter().map(|sum| encode_float(dtype, sum)))
        } else {
            let [a, b, mut sums] =
                operands.map(|bits| bits.into_iter().map(std::num::Wrapping).collect::<Vec<_>>());
            multiply(&a, &b, &mut sums, n);
            self.scatter(&c, all[0], sums.into_iter().map(|sum| encode_int(dtype, decode_int(exact, sum.0))))
        }
    }

    fn reduce(&mut self, reduce: &Reduce, all: &[usize]) -> Fault {
        let (from, to) = (self.places(&reduce.from, all, false)?, self.places(&reduce.to, all, false)?);
        let (dtype, wide) = (to.dtype, wide(to.dtype));
        let magnitude = |bits| if reduce.absolute { scalar::unary(Unary::Abs, dtype, bits) } else { bits };
        let values: Vec<u64> = self
            .gather(&from, all[0], dtype)?
            .into_iter()
            .map(|bits| cast(dtype, wide, magnitude(bits)))
            .collect();
        let identity = match (reduce.combine, dtype.is_float()) {
            (Combine::Sum | Combine::Or | Combine::Keep | Combine::Replace, _) => 0,
            (Combine::And, _) => encode_int(dtype, -1),
            (Combine::Max, true) if reduce.absolute => 0,
            (Combine::Max, true) => f64::NEG_INFINITY.to_bits(),
            (Combine::Min, true) => f64::INFINITY.to_bits(),
            (Combine::Max, false) => encode_int(dtype, int_range(dtype).0),
            (Combine::Min, false) => encode_int(dtype, int_range(dtype).1),
        };
        let old = if reduce.accumulate {
            self.gather(&to, all[0], wide)?
        } else {
            vec![identity; to.offsets.len()]
        };
        let totals = lines(&reduce.from.extents, reduce.dim).zip(old).map(|(line, old)| {
            let terms = line.map(|position| values[position]).chain([old]);
            cast(
                wide,
                dtype,
                terms.fold(identity, |total, term| scalar::combine(reduce.combine, wide, total, term)),
            )
        });
        self.scatter(&to, all[0], totals)
    }
}
