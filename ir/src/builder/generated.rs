//! Larger constructs that the builder writes out in terms of its own steps.

use super::{Array, Builder, Index, Place, Result, Value};
use crate::{Binary, DType, Schedule, Space};

/// The elements that one workgroup of a generated element-wise kernel takes.
const ELEMENTS_PER_WORKGROUP: u32 = 2048;

/// How a square convolution window moves over an image.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Its height and width.
    pub size: Value,
    /// The pixels between two windows.
    pub stride: Value,
    /// The pixels between two of its taps.
    pub dilation: Value,
    /// The zeros around the image.
    pub padding: Value,
}

impl Builder {
    /// `a * b + c`.
    fn scaled(&mut self, a: Value, b: Value, c: Value) -> Result<Value> {
        let product = self.binary(Binary::Mul, a, b)?;
        self.binary(Binary::Add, product, c)
    }

    /// The digits of `flat` in a mixed radix, outermost first. The first is not wrapped.
    fn digits(&mut self, flat: Value, shape: &[Value]) -> Result<Vec<Value>> {
        let flat = self.integer(flat, "an index")?;
        let shape =
            shape.iter().map(|&extent| self.integer(extent, "an extent")).collect::<Result<Vec<_>>>()?;
        self.unflatten(flat, &shape).into_iter().map(|digit| self.value(digit)).collect()
    }

    fn multiply(&mut self, factors: &[Value]) -> Result<Value> {
        factors.iter().try_fold(1.into(), |product, &factor| self.binary(Binary::Mul, product, factor))
    }

    /// A new contiguous tensor with the elements of another, cast to `dtype`. Made from a weight, it is a weight.
    pub fn convert(&mut self, tensor: Array, dtype: DType) -> Result<Array> {
        self.need_host("a conversion of a whole tensor")?;
        let (buffer, _) = self.global(tensor, "a conversion")?;
        if self.element_type(tensor) == dtype && self.buffers[buffer].strides.is_none() {
            return Ok(tensor);
        }
        let shape = self.shape(tensor);
        let result = self.empty("", dtype, &shape)?;
        let (mut tile, mut room) = (vec![1; shape.len()], ELEMENTS_PER_WORKGROUP);
        for (dim, extent) in self.data(tensor).shape.clone().into_iter().enumerate().rev() {
            let extent = self.range(extent).1.clamp(1, room.into()) as u32;
            tile[dim] = extent.next_power_of_two();
            room /= tile[dim];
        }
        let counts = shape.iter().zip(&tile).map(|(&extent, &side)| self.ceildiv(extent, side.into()));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        let grid = self.multiply(&counts)?;
        let block = self.begin_kernel("convert", &[grid], &[256])?[0];
        let mut indices = Vec::new();
        // An empty tensor launches nothing, but its kernel must not divide by zero.
        let counts = counts
            .iter()
            .map(|&count| self.binary(Binary::Max, count, 1.into()))
            .collect::<Result<Vec<_>>>()?;
        for ((digit, &side), &extent) in self.digits(block, &counts)?.into_iter().zip(&tile).zip(&shape) {
            let digit = self.cast(digit, self.dtype(extent))?;
            let start = self.scaled(digit, side.into(), 0.into())?;
            indices.push(Index::Range(Some(start), Some(self.binary(Binary::Add, start, side.into())?)));
        }
        let tile: Vec<Value> = tile.into_iter().map(Value::from).collect();
        let values = Place::from(self.allocate("values", Space::Fragment, dtype, &tile)?);
        self.copy(&Place { array: tensor, indices: indices.clone() }, &values)?;
        self.copy(&values, &Place { array: result, indices })?;
        self.end().map(|()| result)
    }

    /// A new tensor whose elements are all one number.
    pub(super) fn filled_tensor(&mut self, shape: &[Value], value: Value, dtype: DType) -> Result<Array> {
        let tensor = self.empty("", dtype, shape)?;
        let flat = self.view(tensor, &[(-1).into()], dtype)?;
        let (count, side) = (self.shape(flat)[0], ELEMENTS_PER_WORKGROUP.into());
        let grid = self.ceildiv(count, side)?;
        let block = self.begin_kernel("fill", &[grid], &[256])?[0];
        let (block, offset) = (self.cast(block, self.dtype(count))?, self.begin_parallel(&[("", side)])?[0]);
        let at = self.scaled(block, side, offset)?;
        self.store(flat, &[at], value)?;
        self.end()?;
        self.end().map(|()| tensor)
    }

    /// Loads the tile at `[row, column]`, counted in tiles, of the matrix whose rows are the windows
    /// (n, oh, ow) of an NHWC image and whose columns are their taps (kh, kw, c).
    pub fn im2col(&mut self, image: Array, to: Array, tile: [Value; 2], window: Window) -> Result<()> {
        self.need_workgroup("`T.im2col`")?;
        let (&[batch, height, width, channels], &[rows, columns]) =
            (&self.shape(image)[..], &self.shape(to)[..])
        else {
            return Err(self.error("`T.im2col` needs an image of 4 dimensions (NHWC) and a tile of 2"));
        };
        self.global(image, "the image of `T.im2col`")?;
        self.check_use(to, 2)?;
        let gaps = self.binary(Binary::Sub, window.size, 1.into())?;
        let reach = self.scaled(gaps, window.dilation, 1.into())?;
        let mut outputs = vec![batch];
        for side in [height, width] {
            let padded = self.scaled(window.padding, 2.into(), side)?;
            let slack = self.binary(Binary::Sub, padded, reach)?;
            let steps = self.floordiv(slack, window.stride)?;
            outputs.push(self.binary(Binary::Add, steps, 1.into())?);
        }
        let at = self.begin_parallel(&[("row", rows), ("column", columns)])?;
        let (row, column) = (self.scaled(tile[0], rows, at[0])?, self.scaled(tile[1], columns, at[1])?);
        let (output, tap) =
            (self.digits(row, &outputs)?, self.digits(column, &[window.size, window.size, channels])?);
        let mut indices = vec![self.integer(output[0], "an index")?];
        for axis in 0..2 {
            let offset = self.scaled(tap[axis], window.dilation, 0.into())?;
            let padded = self.scaled(output[axis + 1], window.stride, offset)?;
            let index = self.binary(Binary::Sub, padded, window.padding)?;
            indices.push(self.integer(index, "an index")?);
        }
        indices.push(self.integer(tap[2], "an index")?);
        let is_tap = self.binary(Binary::Lt, tap[0], window.size)?;
        let is_tap = self.expr(is_tap)?;
        let mask = (self.range(is_tap).0 == 0).then_some(is_tap);
        let value = self.read(image, indices, mask)?;
        self.store(to, &at, value)?;
        self.end()
    }

    /// Begins a loop over the tiles `first`, `first + step`, ... of a domain, and gives each one's indices.
    /// The last dimension is taken `group` at a time, so that neighbouring workgroups share their inputs.
    pub fn begin_persistent(
        &mut self,
        domain: &[Value],
        first: Value,
        step: Value,
        group: Value,
    ) -> Result<Vec<Value>> {
        let Some((&last, others)) = domain.split_last().filter(|_| domain.len() <= super::MAX_RANK) else {
            return Err(
                self.error(format!("`T.Persistent` takes a domain of 1 to {} extents", super::MAX_RANK))
            );
        };
        let (total, rows) = (self.multiply(domain)?, self.multiply(others)?);
        let tile = self.begin_for("tile", [first, total, step], Schedule::Serial)?;
        let per_group = self.binary(Binary::Mul, rows, group)?;
        let [which, within] = self.digits(tile, &[1.into(), per_group])?[..] else {
            unreachable!("two digits")
        };
        // The last group may be narrower than the others.
        let base = self.binary(Binary::Mul, which, group)?;
        let left = self.binary(Binary::Sub, last, base)?;
        let width = self.binary(Binary::Min, left, group)?;
        let mut indices = self.digits(within, &[others, &[width]].concat())?;
        indices[others.len()] = self.binary(Binary::Add, base, indices[others.len()])?;
        Ok(indices)
    }
}
