//! New tiles, and where they lie.

use wavetile_ir::Space;
use wavetile_ir::builder as inner;

use super::{Array, Bounds, Builder, List, Operand, Value};
use crate::DType;

/// Shared memory in which the caller places the tiles.
#[derive(Clone, Copy)]
pub struct Pool<'b> {
    pub(super) builder: &'b Builder,
    pub(super) inner: Option<inner::Pool>,
}

impl Builder {
    #[track_caller]
    fn allocate(&self, name: &str, space: Space, dtype: DType, shape: impl List) -> Array<'_> {
        let shape = self.list(&shape);
        self.array(|inner| inner.allocate(name, space, dtype, &shape))
    }

    /// A tile in shared memory, uninitialised.
    #[track_caller]
    pub fn shared(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        self.allocate(name, Space::Shared, dtype, shape)
    }

    /// A tile that is spread over the workgroup's registers, uninitialised.
    #[track_caller]
    pub fn fragment(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        self.allocate(name, Space::Fragment, dtype, shape)
    }

    /// An array for each thread, uninitialised.
    #[track_caller]
    pub fn local(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        self.allocate(name, Space::Local, dtype, shape)
    }

    /// A shared tile, uninitialised, that threads accumulate into until it is [finalized](Array::finalize).
    #[track_caller]
    pub fn reducer(&self, name: &str, dtype: DType, shape: impl List) -> Array<'_> {
        let shape = self.list(&shape);
        self.array(|inner| inner.reducer(name, dtype, &shape))
    }

    /// A new tile whose elements are all one number. Outside a kernel, it is a new tensor.
    #[track_caller]
    pub fn full(&self, dtype: DType, shape: impl List, value: impl Operand) -> Array<'_> {
        let (shape, value) = (self.list(&shape), value.number(self));
        self.array(|inner| inner.full(&shape, value, dtype))
    }

    /// The same with zeros.
    #[track_caller]
    pub fn zeros(&self, dtype: DType, shape: impl List) -> Array<'_> {
        self.full(dtype, shape, 0)
    }

    /// A tile of the integers that a loop with these bounds would count.
    #[track_caller]
    pub fn arange(&self, bounds: impl Bounds) -> Array<'_> {
        let bounds = bounds.bounds(self);
        self.array(|inner| inner.range_tile(bounds))
    }

    /// The contiguous tensor at an address, an `i64`. The runtime knows nothing of it, so the caller keeps it alive.
    #[track_caller]
    pub fn tensor_at(&self, address: impl Operand, dtype: DType, shape: impl List) -> Array<'_> {
        let (address, shape) = (address.number(self), self.list(&shape));
        self.array(|inner| inner.at_address(address, dtype, &shape, None))
    }

    /// The same with strides, in elements.
    #[track_caller]
    pub fn strided_tensor_at(
        &self,
        address: impl Operand,
        dtype: DType,
        shape: impl List,
        strides: impl List,
    ) -> Array<'_> {
        let (address, shape, strides) = (address.number(self), self.list(&shape), self.list(&strides));
        self.array(|inner| inner.at_address(address, dtype, &shape, Some(&strides)))
    }

    /// A new, empty pool.
    #[track_caller]
    pub fn pool(&self) -> Pool<'_> {
        Pool { builder: self, inner: self.make(inner::Builder::pool) }
    }
}

impl<'b> Pool<'b> {
    /// Places a shared tile at the next multiple of `align` bytes. Writing it ends the contents of all that it overlaps.
    #[track_caller]
    pub fn place(&self, tile: Array<'b>, align: u32) -> Array<'b> {
        self.builder.admit(tile.builder);
        self.inner.and_then(|pool| tile.whole(|inner, array| inner.place(pool, array, align)));
        tile
    }

    /// Where the next tile may start, in bytes.
    pub fn offset(&self) -> u32 {
        self.inner.map_or(0, |pool| self.builder.state.borrow().inner.pool_offset(pool))
    }

    /// Has the next tile start there, or after.
    pub fn move_to(&self, offset: u32) {
        self.inner.into_iter().for_each(|pool| self.builder.state.borrow_mut().inner.move_pool(pool, offset));
    }
}

impl<'b> Array<'b> {
    /// Gives a new shared tile or fragment an explicit layout, in the text that `explain` prints.
    #[track_caller]
    pub fn with_layout(self, layout: &str) -> Array<'b> {
        self.whole(|inner, array| inner.set_layout(array, layout));
        self
    }

    /// The elements that each thread holds of a fragment with an explicit layout, as an array of its own.
    #[track_caller]
    pub fn registers(&self) -> Array<'b> {
        self.builder.handle(self.whole(inner::Builder::registers).map(Into::into))
    }

    /// For the rest of the kernel, keeps a tensor's element where a row-major array keeps the one that `moved` gives.
    #[track_caller]
    pub fn rearrange<L: List>(&self, moved: impl Fn(&[Value<'b>]) -> L) {
        let Some(stand_ins) = self.whole(|inner, array| Ok(inner.stand_ins(array))) else { return };
        let indices: Vec<Value> = stand_ins.iter().map(|&index| self.builder.wrap(index)).collect();
        let moved = self.builder.list(&moved(&indices));
        self.whole(|inner, array| inner.layout(array, &stand_ins, &moved));
    }

    /// Ends the contributions to a [reducer](Builder::reducer), which is an ordinary tile until it is filled again.
    #[track_caller]
    pub fn finalize(&self) {
        self.whole(|inner, array| {
            inner.finalize_reducer(array);
            Ok(())
        });
    }
}
