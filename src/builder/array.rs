//! Tensors and tiles: their elements, and the primitives on them.

use wavetile_ir::builder::{self as inner, Builder as Inner, GemmOptions, Index, Place, ReduceOptions};
use wavetile_ir::{Binary, Combine};

use super::{Builder, Operand, Primitive, Value};
use crate::DType;

/// A tensor or a tile, or [a place in one](Self::at).
#[derive(Clone)]
pub struct Array<'b> {
    pub(super) builder: &'b Builder,
    /// `None` once the function has failed.
    pub(super) place: Option<Place>,
}

impl<'b> Array<'b> {
    /// Does a step with the places of these arrays.
    #[track_caller]
    fn step<const N: usize, T>(
        arrays: [&Array; N],
        work: impl FnOnce(&mut Inner, [&Place; N]) -> inner::Result<T>,
    ) -> Option<T> {
        for array in arrays {
            arrays[0].builder.admit(array.builder);
        }
        let places = || arrays.map(|array| array.place.as_ref().expect("steps stop at the first that fails"));
        arrays[0].builder.step(|state| work(&mut state.inner, places()))
    }

    /// Does a step that needs a whole array.
    #[track_caller]
    fn whole<T>(&self, work: impl FnOnce(&mut Inner, inner::Array) -> inner::Result<T>) -> Option<T> {
        Array::step([self], |inner, [place]| match place.indices[..] {
            [] => work(inner, place.array),
            _ => Err(inner.error("this needs a whole array, not a place in one")),
        })
    }

    /// Does a step with an element. A variant's operand counts its indices from its own start.
    #[track_caller]
    fn element<T, const N: usize>(
        &self,
        indices: [impl Operand; N],
        work: impl FnOnce(&mut Inner, inner::Array, &[inner::Value]) -> inner::Result<T>,
    ) -> Option<T> {
        let indices = self.builder.operands(indices);
        Array::step([self], |inner, [place]| {
            if place.indices.is_empty() {
                return work(inner, place.array, &indices);
            }
            let rank = place.indices.iter().filter(|index| matches!(index, Index::Range(..))).count();
            if rank != N {
                return Err(inner.error(format!("this place takes {rank} indices, not {N}")));
            }
            let mut offsets = indices.into_iter();
            let each = |index: &Index| match *index {
                Index::At(at) => Ok(at),
                Index::Range(start, _) => inner.binary(
                    Binary::Add,
                    start.unwrap_or(0.into()),
                    offsets.next().expect("they were counted"),
                ),
            };
            let indices = place.indices.iter().map(each).collect::<inner::Result<Vec<_>>>()?;
            work(inner, place.array, &indices)
        })
    }

    /// Makes a primitive, and gives it to a variant.
    #[track_caller]
    fn primitive<const N: usize>(
        primitive: Primitive,
        arrays: [&Array; N],
        make: impl FnOnce(&mut Inner, [&Place; N]) -> inner::Result<()>,
    ) {
        let Builder { setting, state } = arrays[0].builder;
        let forced = state.borrow().forced.clone();
        let variants: inner::UserVariants =
            &|inner, work, offer, name| setting.dispatch(inner, work, offer, name);
        Array::step(arrays, |inner, places| {
            inner.dispatch(primitive.work(), (forced.as_deref(), Some(variants)), |inner| make(inner, places))
        });
    }

    /// The tile that starts at an element, for a [copy](Self::copy_to), which takes its extents from the other side.
    #[track_caller]
    pub fn at<const N: usize>(&self, indices: [impl Operand; N]) -> Array<'b> {
        Array { builder: self.builder, place: self.element(indices, |_, array, at| Ok(Place::at(array, at))) }
    }

    /// Reads an element. Outside a tensor it is zero.
    #[track_caller]
    pub fn load<const N: usize>(&self, indices: [impl Operand; N]) -> Value<'b> {
        Value { builder: self.builder, inner: self.element(indices, Inner::load).unwrap_or(0.into()) }
    }

    /// Writes an element, casting. Outside a tensor nothing is written.
    #[track_caller]
    pub fn store<const N: usize>(&self, indices: [impl Operand; N], value: impl Operand) {
        let value = self.builder.operand(value);
        self.element(indices, |inner, array, at| inner.store(array, at, value));
    }

    /// Adds to an element of a tensor or a shared tile, indivisibly.
    #[track_caller]
    pub fn atomic_add<const N: usize>(&self, indices: [impl Operand; N], value: impl Operand) {
        let value = self.builder.operand(value);
        self.element(indices, |inner, array, at| inner.atomic(Combine::Sum, array, at, value, false));
    }

    /// Sets every element.
    #[track_caller]
    pub fn fill(&self, value: impl Operand) {
        let value = self.builder.operand(value);
        Array::primitive(Primitive::Fill, [self], |inner, [to]| inner.fill(to, value));
    }

    /// Copies and casts. Past an edge it reads zero and writes nothing.
    #[track_caller]
    pub fn copy_to(&self, to: &Array) {
        Array::primitive(Primitive::Copy, [self, to], |inner, [from, to]| inner.copy(from, to));
    }

    /// Adds `a · b` to this fragment. `transposed` says for each whether it is stored as its transpose.
    #[track_caller]
    pub fn add_product(&self, a: &Array, b: &Array, transposed: [bool; 2]) {
        let options =
            GemmOptions { transpose_a: transposed[0], transpose_b: transposed[1], ..GemmOptions::default() };
        Array::primitive(Primitive::Gemm, [self, a, b], |inner, [c, a, b]| inner.gemm(a, b, c, &options));
    }

    #[track_caller]
    fn reduce(&self, combine: Combine, dim: u32, to: &Array) {
        let options = ReduceOptions { combine, absolute: false, dim: dim.into(), accumulate: false };
        let primitive = if combine == Combine::Sum { Primitive::Sum } else { Primitive::Max };
        Array::primitive(primitive, [self, to], |inner, [from, to]| inner.reduce(from, to, options));
    }

    /// Sets `to` to the sums of this tile along a dimension.
    #[track_caller]
    pub fn sum_to(&self, dim: u32, to: &Array) {
        self.reduce(Combine::Sum, dim, to);
    }

    /// Sets `to` to the maxima of this tile along a dimension.
    #[track_caller]
    pub fn max_to(&self, dim: u32, to: &Array) {
        self.reduce(Combine::Max, dim, to);
    }

    /// Sets `to` to the index of the first maximum along a dimension. NaNs are ignored.
    #[track_caller]
    pub fn argmax_to(&self, dim: u32, to: &Array) {
        Array::step([self, to], |inner, [from, to]| {
            inner.reduce_to_index(Combine::Max, from, to, dim.into(), false)
        });
    }

    /// Sets `to` to the index of the first minimum along a dimension. NaNs are ignored.
    #[track_caller]
    pub fn argmin_to(&self, dim: u32, to: &Array) {
        Array::step([self, to], |inner, [from, to]| {
            inner.reduce_to_index(Combine::Min, from, to, dim.into(), false)
        });
    }

    /// Outside a kernel: a new tensor with these elements in another type. Made from a weight, it is a weight.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Array<'b> {
        Array {
            builder: self.builder,
            place: self.whole(|inner, array| inner.convert(array, dtype)).map(Into::into),
        }
    }

    /// Outside a kernel: starts to bring in this weight.
    #[track_caller]
    pub fn prefetch(&self) {
        self.whole(Inner::prefetch);
    }

    /// Outside a kernel: marks this weight as the first to go when memory is short.
    #[track_caller]
    pub fn release(&self) {
        self.whole(Inner::release);
    }

    /// Outside a kernel: writes this tensor, under `name`, to the file that [`Args::store_in`](crate::Args::store_in) names.
    #[track_caller]
    pub fn store_as(&self, name: &str) {
        self.whole(|inner, array| inner.store_tensor(array, name));
    }
}

impl Builder {
    /// Reduces tiles of one shape together along a dimension, each in the type of its destination. `combine` gets an
    /// earlier and a later value of each tile, and must be associative.
    #[track_caller]
    pub fn reduce<'b, const N: usize>(
        &'b self,
        from: [&Array; N],
        dim: u32,
        to: [&Array; N],
        mut combine: impl FnMut([Value<'b>; N], [Value<'b>; N]) -> [Value<'b>; N],
    ) {
        for array in from.iter().chain(&to) {
            self.admit(array.builder);
        }
        let places =
            |arrays: [&Array; N]| Vec::from_iter(arrays.iter().filter_map(|array| array.place.clone()));
        let begun =
            self.step(|state| state.inner.begin_reduction(&places(from), &places(to), dim.into(), false));
        let Some(mut reduction) = begun else { return };
        while let Some(Some(round)) = self.step(|state| state.inner.begin_round(&mut reduction)) {
            let side =
                |first| std::array::from_fn(|n| Value { builder: self, inner: round.operands[first + n] });
            let values = self.operands(combine(side(0), side(N)));
            self.step(|state| state.inner.end_round(round, &values));
        }
    }
}
