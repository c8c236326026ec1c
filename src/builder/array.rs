//! Tensors, tiles and tile expressions: questions about them, their elements, and their views.

use wavetile_ir::builder::{self as inner, Builder as Inner, Index};
use wavetile_ir::{Binary, Space};

use super::{Builder, List, Operand, Subscript, Value};
use crate::DType;

/// A tensor, a tile, a view of one, or an expression of them.
///
/// It is a handle, like a reference: a copy of it names the same elements. Arithmetic and reductions give new tiles,
/// by NumPy's rules, and [indexing](Subscript) gives views.
#[derive(Clone, Copy)]
pub struct Array<'b> {
    pub(super) builder: &'b Builder,
    index: usize,
    /// The block that it was made in.
    scope: inner::Scope,
}

/// An [`Operand`] or an [`Array`].
pub trait Term: sealed::Term {}

pub(super) mod sealed {
    pub trait Term {
        #[track_caller]
        fn term(&self, f: &super::Builder) -> super::inner::Operand;
    }
}

impl<T: Operand> Term for T {}

impl<T: Operand> sealed::Term for T {
    fn term(&self, f: &Builder) -> inner::Operand {
        self.number(f).into()
    }
}

impl Term for Array<'_> {}

impl sealed::Term for Array<'_> {
    fn term(&self, f: &Builder) -> inner::Operand {
        f.admit(self.builder);
        let operand = self.builder.state.borrow().arrays[self.index].clone();
        f.make(|inner| match operand {
            inner::Operand::Tile(tile) if !inner.is_open(self.scope) && inner.is_new(tile) => Err(inner
                .error("this uses a tile after the end of the block that made it")
                .help("to carry a tile out of a loop or a condition, keep it in `T.alloc_var`")),
            _ => Ok(()),
        });
        operand
    }
}

impl Term for &Array<'_> {}

impl sealed::Term for &Array<'_> {
    fn term(&self, f: &Builder) -> inner::Operand {
        Array::term(self, f)
    }
}

impl Builder {
    #[track_caller]
    pub(super) fn term(&self, term: impl Term) -> inner::Operand {
        term.term(self)
    }

    pub(super) fn handle(&self, operand: Option<inner::Operand>) -> Array<'_> {
        let super::State { arrays, inner, .. } = &mut *self.state.borrow_mut();
        let index = operand.map_or(0, |operand| {
            arrays.push(operand);
            arrays.len() - 1
        });
        Array { builder: self, index, scope: inner.scope() }
    }

    #[track_caller]
    pub(super) fn array<T: Into<inner::Operand>>(
        &self,
        work: impl FnOnce(&mut Inner) -> inner::Result<T>,
    ) -> Array<'_> {
        self.handle(self.make(work).map(Into::into))
    }
}

/// The array that an operand is the whole of.
pub(super) fn whole(inner: &mut Inner, operand: &inner::Operand) -> inner::Result<inner::Array> {
    let place = inner.place_of(operand)?;
    place
        .indices
        .is_empty()
        .then_some(place.array)
        .ok_or_else(|| inner.error("this needs a whole array, not a place in one"))
}

impl<'b> Array<'b> {
    /// Does a step with this array.
    #[track_caller]
    pub(super) fn step<T>(
        &self,
        work: impl FnOnce(&mut Inner, &inner::Operand) -> inner::Result<T>,
    ) -> Option<T> {
        let operand = self.builder.term(self);
        self.builder.make(|inner| work(inner, &operand))
    }

    /// Does a step that needs a whole array.
    #[track_caller]
    pub(super) fn whole<T>(
        &self,
        work: impl FnOnce(&mut Inner, inner::Array) -> inner::Result<T>,
    ) -> Option<T> {
        self.step(|inner, operand| whole(inner, operand).and_then(|array| work(inner, array)))
    }

    /// Does a step that gives another array.
    #[track_caller]
    pub(super) fn derive<T: Into<inner::Operand>>(
        &self,
        work: impl FnOnce(&mut Inner, &inner::Operand) -> inner::Result<T>,
    ) -> Array<'b> {
        self.builder.handle(self.step(work).map(Into::into))
    }

    /// The builder of its function.
    pub fn builder(&self) -> &'b Builder {
        self.builder
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        let state = self.builder.state.borrow();
        state.inner.dtype_of(&state.arrays[self.index])
    }

    /// Its extents.
    #[track_caller]
    pub fn dims(&self) -> Vec<Value<'b>> {
        self.step(Inner::shape_of).into_iter().flatten().map(|extent| self.builder.wrap(extent)).collect()
    }

    /// Its extents, as in `let [rows, columns] = x.shape()`. It is an error if it has another rank.
    #[track_caller]
    pub fn shape<const N: usize>(&self) -> [Value<'b>; N] {
        let dims = self.dims();
        if dims.len() != N {
            self.builder.fail(format_args!("this array has {} dimensions, not {N}", dims.len()));
        }
        dims.try_into().unwrap_or([self.builder.wrap(1.into()); N])
    }

    /// How many dimensions it has.
    #[track_caller]
    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// A whole array's strides, in elements.
    #[track_caller]
    pub fn strides(&self) -> Vec<Value<'b>> {
        let strides = self.whole(|inner, array| Ok(inner.strides(array)));
        strides.into_iter().flatten().map(|stride| self.builder.wrap(stride)).collect()
    }

    /// Names a new tile, for reports and messages. One that is computed from data is stored now, as it may be used often.
    #[track_caller]
    pub fn named(self, name: &str) -> Array<'b> {
        self.step(|inner, operand| match operand {
            inner::Operand::Tile(tile) => inner.name_tile(*tile, name),
            inner::Operand::Place(place) if place.indices.is_empty() => {
                inner.name_array(place.array, name);
                Ok(())
            }
            _ => Ok(()),
        });
        self
    }

    /// The number that an array with no dimensions is.
    #[track_caller]
    pub fn item(&self) -> Value<'b> {
        self.builder.wrap(self.step(Inner::number).unwrap_or(0.into()))
    }

    /// Reads an element, as `self[indices]` does. Outside a tensor it is zero.
    #[track_caller]
    pub fn load(&self, indices: impl Subscript) -> Value<'b> {
        self.at(indices).item()
    }

    /// Writes an element or a slice, casting. Outside a tensor nothing is written. A tile that is stored at an element
    /// starts there.
    #[track_caller]
    pub fn store(&self, indices: impl Subscript, value: impl Term) {
        let from = self.builder.term(value);
        self.at(indices).step(|inner, to| {
            let to = if inner.is_number(&from) { to.clone() } else { inner.starting_at(to, &from)? };
            inner.assign(&to, &from)
        });
    }

    /// Sets every element from a number or a tile, which is broadcast and cast.
    #[track_caller]
    pub fn assign(&self, value: impl Term) {
        let from = self.builder.term(value);
        self.step(|inner, to| inner.assign(to, &from));
    }

    /// The tile at an index that counts tiles of a shape. Indices before those of the shape's dimensions are positions:
    /// `x.tile((h, i, 0), (64, d))` is `x[h, 64 * i : 64 * i + 64, 0:d]`.
    #[track_caller]
    pub fn tile(&self, index: impl List, shape: impl List) -> Array<'b> {
        let (index, shape) = (self.builder.list(&index), self.builder.list(&shape));
        self.derive(|inner, object| {
            let too_few = || inner.error("a tile needs an index for each of its extents");
            let (positions, counts) =
                index.split_at(index.len().checked_sub(shape.len()).ok_or_else(too_few)?);
            let mut indices: Vec<Index> = positions.iter().copied().map(Index::At).collect();
            for (&count, &extent) in counts.iter().zip(&shape) {
                let start = inner.binary(Binary::Mul, count, extent)?;
                let stop = inner.binary(Binary::Add, start, extent)?;
                indices.push(Index::Range(Some(start), Some(stop)));
            }
            inner.index(object, &Vec::from_iter(indices.into_iter().map(inner::Subscript::Plain)))
        })
    }

    /// A view with the dimensions in another order.
    #[track_caller]
    pub fn permute(&self, order: impl AsRef<[usize]>) -> Array<'b> {
        self.derive(|inner, operand| inner.permuted(operand, order.as_ref()))
    }

    /// A view with the dimensions in reverse: a matrix's transpose.
    #[track_caller]
    pub fn t(&self) -> Array<'b> {
        self.permute(Vec::from_iter((0..self.rank()).rev()))
    }

    /// The same elements, in row-major order, in another shape. One extent may be -1, for what is left.
    #[track_caller]
    pub fn reshape(&self, shape: impl List) -> Array<'b> {
        self.view(self.dtype(), shape)
    }

    /// The same bits, in row-major order, with another type and shape.
    #[track_caller]
    pub fn view(&self, dtype: DType, shape: impl List) -> Array<'b> {
        let shape = self.builder.list(&shape);
        self.derive(|inner, operand| whole(inner, operand).and_then(|array| inner.view(array, &shape, dtype)))
    }

    /// The elements in another type. Outside a kernel that is a contiguous tensor, and a weight if this is one.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Array<'b> {
        self.derive(|inner, operand| match inner.in_kernel() {
            true => inner.compute(inner::Formula::Cast(dtype), std::slice::from_ref(operand)),
            false => whole(inner, operand).and_then(|tensor| inner.convert(tensor, dtype)).map(Into::into),
        })
    }

    /// A copy in shared memory.
    #[track_caller]
    pub fn to_shared(&self) -> Array<'b> {
        self.derive(|inner, operand| inner.copy_of(operand, Space::Shared))
    }

    /// A copy in the workgroup's registers.
    #[track_caller]
    pub fn to_fragment(&self) -> Array<'b> {
        self.derive(|inner, operand| inner.copy_of(operand, Space::Fragment))
    }
}
