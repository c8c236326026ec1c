//! Where a tensor's elements lie: extents and strides, and whether two tensors share memory.

use smallvec::SmallVec;
use wavetile_ir::bind::{Bound, tuple};
use wavetile_ir::{DType, host};

use crate::Result;
use crate::error::ensure;

/// Extents or strides.
type Dims = SmallVec<[u64; 4]>;

/// Up to four are copied one by one, which is quicker than calling `memcpy`.
#[inline]
fn dims(from: &[u64]) -> Dims {
    match from.len() {
        length @ ..=4 => {
            Dims::from_buf_and_len(std::array::from_fn(|at| *from.get(at).unwrap_or(&0)), length)
        }
        _ => Dims::from_slice(from),
    }
}

/// More than any memory, and little enough that a count of bits fits in an `i64`.
const MAX_ELEMENTS: u64 = 1 << 56;
const MAX_RANK: usize = 64;

#[derive(Debug)]
pub(crate) struct Geometry {
    pub dtype: DType,
    pub shape: Dims,
    pub strides: Dims,
    /// The bytes from the start of the first element to the end of the last.
    pub span: u64,
}

impl Clone for Geometry {
    #[inline]
    fn clone(&self) -> Geometry {
        if self.shape.spilled() || self.strides.spilled() {
            return Geometry { shape: self.shape.clone(), strides: self.strides.clone(), ..*self };
        }
        // SAFETY: it owns nothing on the heap, so its bytes are a copy.
        unsafe { std::ptr::read(self) }
    }
}

impl Geometry {
    /// `None` is contiguous and row-major.
    #[inline]
    pub fn new(dtype: DType, shape: &[u64], strides: Option<&[u64]>) -> Result<Geometry> {
        if let Some(strides) = strides {
            let (axes, given) = (shape.len(), strides.len());
            ensure!(axes == given, Argument, "a tensor of {axes} axes cannot have {given} strides");
        }
        let mut geometry =
            Geometry { dtype, shape: dims(shape), strides: dims(strides.unwrap_or(shape)), span: 0 };
        geometry.measure(strides.is_some()).map(|()| geometry)
    }

    /// That of one of a call's tensors.
    #[inline]
    pub fn declared(tensor: &host::Tensor, bound: &Bound) -> Result<Geometry> {
        let mut geometry =
            Geometry { dtype: tensor.dtype, shape: Dims::new(), strides: Dims::new(), span: 0 };
        for size in &tensor.shape {
            geometry.shape.push(bound.count(size, "an extent", tensor)?);
            geometry.strides.push(0);
        }
        if let Some(strides) = &tensor.strides {
            for (stride, size) in geometry.strides.iter_mut().zip(strides) {
                *stride = bound.count(size, "a stride", tensor)?;
            }
        }
        let outcome = geometry.measure(tensor.strides.is_some());
        outcome
            .map_err(|error| error.during(format_args!("in the call of `{}`", bound.plan().name)))
            .map(|()| geometry)
    }

    /// The span of one of a call's tensors. Most are contiguous, and need no more than a product.
    #[inline]
    pub fn declared_span(tensor: &host::Tensor, bound: &Bound) -> Result<u64> {
        let mut extents = tensor.shape.iter().map(|size| u64::try_from(bound.eval(size)?).ok());
        match extents.try_fold(1u64, |count, extent| count.checked_mul(extent?)) {
            Some(count @ 1..=MAX_ELEMENTS) if tensor.strides.is_none() => Ok(span(tensor.dtype, count)),
            _ => Geometry::declared(tensor, bound).map(|geometry| geometry.span),
        }
    }

    /// Checks the limits, and fills in the span. Unless it `has_strides`, it gets contiguous ones.
    #[inline]
    fn measure(&mut self, has_strides: bool) -> Result<()> {
        let shape = &self.shape[..];
        ensure!(
            shape.len() <= MAX_RANK,
            Argument,
            "a tensor has {} axes, and the limit is {MAX_RANK}",
            shape.len()
        );
        let (mut count, mut reach) = (1u64, 1u64);
        let mut is_empty = false;
        for (&extent, stride) in shape.iter().zip(&mut self.strides[..]).rev() {
            if !has_strides {
                *stride = count;
            }
            is_empty |= extent == 0;
            count = count.saturating_mul(extent.max(1));
            reach = reach.saturating_add(extent.saturating_sub(1).saturating_mul(*stride));
        }
        let reach = if is_empty { 0 } else { reach };
        ensure!(
            count.max(reach) <= MAX_ELEMENTS,
            Argument,
            "a tensor of shape {} spans more than 2^56 elements",
            tuple(shape)
        );
        self.span = span(self.dtype, reach);
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The extent and stride of each axis that is ever stepped along, outermost first.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> + Clone {
        let axes = self.shape.iter().copied().zip(self.strides.iter().copied());
        axes.filter(|(extent, _)| *extent > 1 && self.span > 0)
    }

    pub fn is_contiguous(&self) -> bool {
        self.span == 0 || self.runs().0 == self.count()
    }

    /// The elements in row-major order, as runs of neighbours: the length of each, and where each starts.
    pub fn runs(&self) -> (u64, impl Iterator<Item = u64>) {
        let mut outer = self.axes().rev().peekable();
        let mut run = 1;
        while let Some((extent, _)) = outer.next_if(|(_, stride)| *stride == run) {
            run *= extent;
        }
        let start = move |index| {
            let step = |(rest, start), (extent, stride)| (rest / extent, start + rest % extent * stride);
            outer.clone().fold((index, 0), step).1
        };
        (run, (0..self.count() / run).map(start))
    }

    /// Whether two indices may name one element, as they do after broadcasting. Axes whose steps weave
    /// through each other count as repeating, even if they happen never to meet.
    pub fn repeats_elements(&self) -> bool {
        let in_order =
            |reach, (extent, stride): (u64, u64)| (stride >= reach).then(|| reach + (extent - 1) * stride);
        if self.axes().rev().try_fold(1, in_order).is_some() {
            return false;
        }
        let mut axes: SmallVec<[(u64, u64); 8]> = self.axes().collect();
        axes.sort_unstable_by_key(|(_, stride)| *stride);
        axes.into_iter().try_fold(1, in_order).is_none()
    }

    /// Whether this tensor at `address` shares any bits with `other` at its own.
    ///
    /// Columns of one matrix interleave without touching, so the spans alone do not decide it. The tensors meet
    /// if some multiples of their strides bridge the distance between them, which a bounded search settles. If
    /// the search runs out, they count as meeting.
    #[inline]
    pub fn overlaps(&self, address: u64, other: &Geometry, other_address: u64) -> bool {
        self.span.min(other.span) > 0
            && address + self.span > other_address
            && other_address + other.span > address
            && self.interleaved_meet(address, other, other_address)
    }

    fn interleaved_meet(&self, address: u64, other: &Geometry, other_address: u64) -> bool {
        // Walking `other` back from its last nibble makes every step positive.
        let mut steps: SmallVec<[(u64, u64); 16]> = self.nibble_steps().chain(other.nibble_steps()).collect();
        let other_last = 2 * u128::from(other_address) + u128::from(reach(other.nibble_steps()));
        let Ok(distance) = u64::try_from(other_last.wrapping_sub(2 * u128::from(address))) else {
            return false;
        };
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup_by(|(stride, count), (kept, total)| {
            *total += if stride == kept { *count } else { 0 };
            stride == kept
        });
        bridges(&steps, distance, &mut 100_000)
    }

    /// Each stride in nibbles, with how many times it can be taken. One more walks through an element.
    fn nibble_steps(&self) -> impl Iterator<Item = (u64, u64)> {
        let nibbles = u64::from(self.dtype.bits() / 4);
        let axes = self.axes().filter(|(_, stride)| *stride > 0);
        axes.map(move |(extent, stride)| (stride * nibbles, extent - 1)).chain([(1, nibbles - 1)])
    }
}

#[inline]
fn span(dtype: DType, elements: u64) -> u64 {
    (elements * u64::from(dtype.bits())).div_ceil(8)
}

fn reach(steps: impl Iterator<Item = (u64, u64)>) -> u64 {
    steps.map(|(stride, count)| stride * count).sum()
}

/// Whether the steps, largest first, can add up to exactly `distance`.
fn bridges(steps: &[(u64, u64)], distance: u64, effort: &mut u32) -> bool {
    let Some(((stride, count), rest)) = steps.split_first() else { return distance == 0 };
    let fewest = distance.saturating_sub(reach(rest.iter().copied())).div_ceil(*stride);
    (fewest..=(distance / stride).min(*count)).any(|taken| {
        *effort = effort.saturating_sub(1);
        *effort == 0 || bridges(rest, distance - taken * stride, effort)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn geometry() -> impl Strategy<Value = Geometry> {
        let dtype = prop::sample::select(vec![DType::U4, DType::U8, DType::F16, DType::F32]);
        (dtype, prop::collection::vec((0..5u64, 0..14u64), 0..4)).prop_map(|(dtype, axes)| {
            let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
            Geometry::new(dtype, &shape, Some(&strides)).unwrap()
        })
    }

    fn offsets(geometry: &Geometry) -> Vec<u64> {
        geometry.shape.iter().zip(&geometry.strides).fold(vec![0], |starts, (extent, stride)| {
            starts.iter().flat_map(|start| (0..*extent).map(move |index| start + index * stride)).collect()
        })
    }

    fn bits(geometry: &Geometry, address: u64) -> BTreeSet<u64> {
        let width = u64::from(geometry.dtype.bits());
        offsets(geometry)
            .iter()
            .flat_map(|offset| (0..width).map(move |bit| address * 8 + offset * width + bit))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn overlap_agrees_with_listing_every_bit(a in geometry(), b in geometry(), at_a in 0..24u64, at_b in 0..24u64) {
            prop_assert_eq!(a.overlaps(at_a, &b, at_b), !bits(&a, at_a).is_disjoint(&bits(&b, at_b)));
        }

        #[test]
        fn runs_span_and_repeats_agree_with_listing_every_element(a in geometry()) {
            let (run, starts) = a.runs();
            let listed = offsets(&a);
            prop_assert_eq!(&starts.flat_map(|start| start..start + run).collect::<Vec<_>>(), &listed);
            prop_assert_eq!(a.span, bits(&a, 0).last().map_or(0, |bit| bit / 8 + 1));
            prop_assert!(a.repeats_elements() || listed.iter().collect::<BTreeSet<_>>().len() == listed.len());
        }
    }
}
