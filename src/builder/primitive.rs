//! Work on whole tiles: copies, GEMMs, reductions, scans and atomics.

use std::borrow::Borrow;
use std::ops::RangeFull;

use wavetile_ir::WavePolicy;
use wavetile_ir::builder::{
    self as inner, Builder as Inner, GemmOptions, ReduceOptions, Reducing, Window, Work,
};

use super::array::whole;
use super::{Array, Builder, List, Operand, Outcome, Subscript, Term, Value};

/// How two numbers become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// The larger; a NaN is ignored.
    Max,
    /// The smaller; a NaN is ignored.
    Min,
}

impl Combine {
    fn inner(self) -> wavetile_ir::Combine {
        match self {
            Combine::Sum => wavetile_ir::Combine::Sum,
            Combine::Max => wavetile_ir::Combine::Max,
            Combine::Min => wavetile_ir::Combine::Min,
        }
    }
}

/// How [`Array::reduce_to`] reduces.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Reduction {
    combine: Combine,
    of_magnitudes: bool,
    accumulates: bool,
    keeps_nans: bool,
}

impl Reduction {
    /// A plain reduction, which replaces what its destination holds.
    pub fn new(combine: Combine) -> Reduction {
        Reduction { combine, of_magnitudes: false, accumulates: false, keeps_nans: false }
    }

    /// Takes magnitudes first.
    pub fn of_magnitudes(self) -> Reduction {
        Reduction { of_magnitudes: true, ..self }
    }

    /// Combines the destination's old contents in.
    pub fn accumulating(self) -> Reduction {
        Reduction { accumulates: true, ..self }
    }

    /// Has a maximum or a minimum be NaN wherever one of its inputs is.
    pub fn keeping_nans(self) -> Reduction {
        Reduction { keeps_nans: true, ..self }
    }
}

/// How a GEMM's waves share its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Each has whole rows.
    Rows,
    /// Each has whole columns.
    Columns,
}

/// The options of [`Array::gemm`].
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Gemm<'b> {
    split: Option<Split>,
    clears: Option<Value<'b>>,
    scales: Option<[Array<'b>; 2]>,
}

impl<'b> Gemm<'b> {
    /// Asks that the waves share the result in this way.
    pub fn split(self, split: Split) -> Gemm<'b> {
        Gemm { split: Some(split), ..self }
    }

    /// First sets the result to zero, if a condition holds.
    pub fn clear_if(self, condition: Value<'b>) -> Gemm<'b> {
        Gemm { clears: Some(condition), ..self }
    }

    /// Gives block scales, as in MXFP8 and MXFP4: `u8` tiles of (M, K/32) and (N, K/32).
    pub fn scales(self, a: Array<'b>, b: Array<'b>) -> Gemm<'b> {
        Gemm { scales: Some([a, b]), ..self }
    }
}

/// What a reduction takes away: one dimension, where -1 is the last; an array of them; or `..` for all, which leaves a
/// [`Value`].
pub trait Dimensions: sealed::Dimensions {}

mod sealed {
    pub trait Dimensions {
        type Kind: super::super::subscript::sealed::Kind;

        fn listed(&self) -> Option<Vec<i64>>;
    }
}

use super::subscript::sealed::{Element, Kind, Slice};

macro_rules! dimensions {
    ($([$($generics:tt)*] $type:ty: $kind:ty, |$dims:ident| $listed:expr;)*) => {$(
        impl<$($generics)*> Dimensions for $type {}

        impl<$($generics)*> sealed::Dimensions for $type {
            type Kind = $kind;

            fn listed(&self) -> Option<Vec<i64>> {
                let $dims = self;
                $listed
            }
        }
    )*};
}

dimensions! {
    [] i32: Slice, |dim| Some(vec![(*dim).into()]);
    [const N: usize] [i32; N]: Slice, |dims| Some(dims.map(i64::from).to_vec());
    [] &[usize]: Slice, |dims| Some(dims.iter().map(|&dim| dim as i64).collect());
    [] RangeFull: Element, |_all| None;
}

macro_rules! reductions {
    ($($name:ident $how:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name<D: Dimensions>(&self, dims: D) -> <D::Kind as Kind>::Output<'b> {
            D::Kind::output(self.derive(|inner, tile| inner.reduced($how, tile, dims.listed().as_deref(), false)))
        }
    )*};
}

impl<'b> Array<'b> {
    /// Makes a primitive, and gives it to a variant.
    #[track_caller]
    fn primitive(&self, work: Work, make: impl FnOnce(&mut Inner, &inner::Operand) -> inner::Result<()>) {
        let Builder { setting, state, .. } = self.builder;
        let forced = state.borrow().forced.clone();
        let variants: inner::UserVariants =
            &|inner, work, offer, name| setting.dispatch(inner, work, offer, name);
        self.step(|inner, this| {
            inner.dispatch(work, (forced.as_deref(), Some(variants)), |inner| make(inner, this))
        });
    }

    /// Sets every element.
    #[track_caller]
    pub fn fill(&self, value: impl Operand) {
        let value = self.builder.term(value);
        self.primitive(Work::Fill, |inner, to| inner.assign(to, &value));
    }

    /// Sets every element to zero.
    #[track_caller]
    pub fn clear(&self) {
        self.fill(0);
    }

    /// Copies and casts. Past an edge it reads zero and writes nothing.
    #[track_caller]
    pub fn copy_to(&self, to: impl Borrow<Array<'b>>) {
        let to = self.builder.term(to.borrow());
        self.primitive(Work::Copy, |inner, from| inner.copy_operand(from, &to));
    }

    /// The matrix product, as a new tile of `f32` or `i32`. Added to a tile, it is one GEMM that accumulates.
    #[track_caller]
    pub fn dot(&self, other: impl Borrow<Array<'b>>) -> Array<'b> {
        let other = self.builder.term(other.borrow());
        self.derive(|inner, this| inner.matrix_product(this, &other))
    }

    /// Adds `a · b` to this fragment. `transposed` says for each whether it is stored as its transpose.
    #[track_caller]
    pub fn add_product(&self, a: impl Borrow<Array<'b>>, b: impl Borrow<Array<'b>>, transposed: [bool; 2]) {
        self.multiply([*a.borrow(), *b.borrow()], transposed, Gemm::default());
    }

    /// Adds `a · b` to this fragment, with options. Either may be a [transpose](Self::t).
    #[track_caller]
    pub fn gemm(&self, a: Array<'b>, b: Array<'b>, options: Gemm<'b>) {
        self.multiply([a, b], [false; 2], options);
    }

    #[track_caller]
    fn multiply(
        &self,
        [a, b]: [Array<'b>; 2],
        transposed: [bool; 2],
        Gemm { split, clears, scales }: Gemm<'b>,
    ) {
        let f = self.builder;
        let (sides, mut given) = ([f.term(a), f.term(b)], Vec::new());
        for scale in scales.into_iter().flatten() {
            given.push(f.term(scale));
        }
        let policy = match split {
            None => WavePolicy::Square,
            Some(Split::Rows) => WavePolicy::FullRow,
            Some(Split::Columns) => WavePolicy::FullColumn,
        };
        let clear = clears.map(|condition| f.constant(condition).inner);
        self.primitive(Work::Gemm, |inner, sums| {
            let [(a, swaps_a), (b, swaps_b)] = [inner.matrix_of(&sides[0])?, inner.matrix_of(&sides[1])?];
            let scales =
                given.iter().map(|scale| inner.readable(scale)).collect::<inner::Result<Vec<_>>>()?;
            let (transpose_a, transpose_b) = (swaps_a != transposed[0], swaps_b != transposed[1]);
            let options =
                GemmOptions { transpose_a, transpose_b, policy, clear, scales: scales.try_into().ok() };
            inner.place_of(sums).and_then(|sums| inner.gemm(&a, &b, &sums, &options))
        });
    }

    reductions! {
        sum Reducing::Total(wavetile_ir::Combine::Sum), "The sums, in 32 bits or more.";
        mean Reducing::Mean, "The means.";
        reduce_max Reducing::Total(wavetile_ir::Combine::Max), "The maxima. NaNs are ignored.";
        reduce_min Reducing::Total(wavetile_ir::Combine::Min), "The minima. NaNs are ignored.";
        argmax Reducing::Index(wavetile_ir::Combine::Max), "The index of the first maximum along one dimension.";
        argmin Reducing::Index(wavetile_ir::Combine::Min), "The index of the first minimum along one dimension.";
        any Reducing::Any, "Whether any element is true.";
        all Reducing::All, "Whether all are.";
    }

    /// Reduces along a dimension, into a tile that lacks it or has it as 1.
    #[track_caller]
    pub fn reduce_to(&self, dim: u32, to: impl Borrow<Array<'b>>, how: Reduction) {
        let (to, combine) = (self.builder.term(to.borrow()), how.combine.inner());
        let options = ReduceOptions {
            combine,
            absolute: how.of_magnitudes,
            dim: dim.into(),
            accumulate: how.accumulates,
        };
        let places = |inner: &mut Inner, from: &inner::Operand| {
            inner::Result::Ok((inner.readable(from)?, inner.place_of(&to)?))
        };
        if how.keeps_nans && how.combine != Combine::Sum {
            self.step(|inner, from| {
                places(inner, from).and_then(|(from, to)| inner.reduce_keeping_nans(&from, &to, options))
            });
        } else {
            self.primitive(Work::Reduce(combine), |inner, from| {
                places(inner, from).and_then(|(from, to)| inner.reduce(&from, &to, options))
            });
        }
    }

    /// Sets `to` to the sums of this tile along a dimension.
    #[track_caller]
    pub fn sum_to(&self, dim: u32, to: impl Borrow<Array<'b>>) {
        self.reduce_to(dim, to, Reduction::new(Combine::Sum));
    }

    /// Sets `to` to the maxima of this tile along a dimension.
    #[track_caller]
    pub fn max_to(&self, dim: u32, to: impl Borrow<Array<'b>>) {
        self.reduce_to(dim, to, Reduction::new(Combine::Max));
    }

    /// Sets `to` to the index of the first maximum along a dimension. NaNs are ignored.
    #[track_caller]
    pub fn argmax_to(&self, dim: u32, to: impl Borrow<Array<'b>>) {
        self.index_to(Combine::Max, dim, to.borrow());
    }

    /// Sets `to` to the index of the first minimum along a dimension. NaNs are ignored.
    #[track_caller]
    pub fn argmin_to(&self, dim: u32, to: impl Borrow<Array<'b>>) {
        self.index_to(Combine::Min, dim, to.borrow());
    }

    #[track_caller]
    fn index_to(&self, combine: Combine, dim: u32, to: &Array) {
        let to = self.builder.term(to);
        self.step(|inner, from| {
            let (from, to) = (inner.readable(from)?, inner.place_of(&to)?);
            inner.reduce_to_index(combine.inner(), &from, &to, dim.into(), false)
        });
    }

    /// An inclusive scan along a dimension, as a new tile.
    #[track_caller]
    pub fn scan(&self, combine: Combine, dim: i32) -> Array<'b> {
        self.derive(|inner, tile| inner.scanned(combine.inner(), tile, dim.into(), false))
    }

    /// An inclusive scan into a tile, which may be this one. In `reverse` it starts from the end.
    #[track_caller]
    pub fn scan_to(&self, combine: Combine, dim: u32, to: impl Borrow<Array<'b>>, reverse: bool) {
        let to = self.builder.term(to.borrow());
        self.primitive(Work::Scan, |inner, from| {
            let (to, from) = (inner.place_of(&to)?, inner.readable(from)?);
            inner.scan(combine.inner(), &from, &to, dim.into(), reverse)
        });
    }

    /// Combines a number or a tile into a part of a tensor or a shared tile, each element indivisibly. A tile that is
    /// given an element starts there.
    #[track_caller]
    pub fn atomic(&self, combine: Combine, index: impl Subscript, value: impl Term) {
        let from = self.builder.term(value);
        self.at(index).step(|inner, to| {
            let to = if inner.is_number(&from) { to.clone() } else { inner.starting_at(to, &from)? };
            inner.atomic_each(combine.inner(), &to, &from)
        });
    }

    /// The same for a sum.
    #[track_caller]
    pub fn atomic_add(&self, index: impl Subscript, value: impl Term) {
        self.atomic(Combine::Sum, index, value);
    }

    /// Combines a number into one element, indivisibly, and gives what that held before.
    #[track_caller]
    pub fn fetch(&self, combine: Combine, indices: impl List, value: impl Operand) -> Value<'b> {
        let (indices, value) = (self.builder.list(&indices), value.number(self.builder));
        let old = self.whole(|inner, array| inner.atomic(combine.inner(), array, &indices, value, true));
        self.builder.wrap(old.flatten().unwrap_or(0.into()))
    }

    /// Loads a tile of the matrix whose rows are this NHWC image's windows. `tile` is its row and column, counted in
    /// tiles, and `window` has the size, the stride, the dilation and the padding.
    #[track_caller]
    pub fn im2col_to(&self, to: Array<'b>, tile: impl List, window: impl List) {
        let (to, tile, window) =
            (self.builder.term(to), self.builder.list(&tile), self.builder.list(&window));
        self.whole(|inner, image| match (&tile[..], &window[..], whole(inner, &to)?) {
            (&[row, column], &[size, stride, dilation, padding], to) => {
                inner.im2col(image, to, [row, column], Window { size, stride, dilation, padding })
            }
            _ => Err(inner.error("a tile has two indices here, and a window four numbers")),
        });
    }
}

impl Builder {
    /// Has the variant of this name do the primitives that `body` writes.
    pub fn dispatch<R: Outcome>(&self, variant: impl AsRef<str>, body: impl FnOnce() -> R) -> R {
        let outer = self.state.borrow_mut().forced.replace(variant.as_ref().to_owned());
        let outcome = body();
        self.state.borrow_mut().forced = outer;
        outcome
    }

    /// Reduces tiles of one shape together along a dimension, each in the type of its destination. `combine` gets an
    /// earlier and a later value of each tile, and must be associative.
    #[track_caller]
    pub fn reduce<'b, const N: usize>(
        &'b self,
        from: [&Array; N],
        dim: u32,
        to: [&Array; N],
        combine: impl Fn([Value<'b>; N], [Value<'b>; N]) -> [Value<'b>; N],
    ) {
        let mut tiles = Vec::new();
        for array in from.into_iter().chain(to) {
            tiles.push(self.term(array));
        }
        let begun = self.make(|inner| {
            let from =
                tiles[..N].iter().map(|tile| inner.readable(tile)).collect::<inner::Result<Vec<_>>>()?;
            let to = tiles[N..].iter().map(|tile| inner.place_of(tile)).collect::<inner::Result<Vec<_>>>()?;
            inner.begin_reduction(&from, &to, dim.into(), false)
        });
        let Some(mut reduction) = begun else { return };
        while let Some(Some(round)) = self.make(|inner| inner.begin_round(&mut reduction)) {
            let side = |first| std::array::from_fn(|n| self.wrap(round.operands[first + n]));
            let values = self.list(&self.sealed("a combiner", || combine(side(0), side(N))));
            self.make(|inner| inner.end_round(round, &values));
        }
    }
}
