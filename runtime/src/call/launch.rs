//! One launch: chooses the kernel's variant, sizes the grid, packs the arguments and enqueues it.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;
use wavetile_ir::bind::{Bound, Number, tuple};
use wavetile_ir::host::Plan;
use wavetile_ir::launch::{Argument, Entry, TensorMap};
use wavetile_ir::{Size, number};

use super::replay::Recording;
use super::{Choice, Loaded};
use crate::Result;
use crate::driver::{Packed, TiledTensor};
use crate::error::{ensure, error};
use crate::memory::Block;
use crate::stream::Queue;
use crate::tensor::Place;

/// The copy engine wants its addresses and strides to be multiples of this.
pub(super) const MAP_ALIGN: u64 = 16;

/// An argument of a launch, at call time.
pub(super) enum Actual<'a> {
    Tensor {
        /// Into the plan's tensors.
        index: u32,
        place: &'a Place,
        is_written: bool,
    },
    /// An index into the plan's scalars.
    Scalar(u32),
}

pub(super) struct Launcher<'a> {
    pub loaded: &'a Loaded,
    pub plan: &'a Plan,
    pub bound: &'a Bound<'a>,
    pub queue: &'a Arc<Queue>,
    pub actuals: &'a [Actual<'a>],
    /// Takes the launch in place of the driver.
    pub recording: Option<&'a RefCell<Recording>>,
}

/// Why a variant cannot take a launch. It is put into words only if no other variant can.
enum Misfit<'a> {
    Requirement(&'a str),
    Alignment { index: u32, align: u64 },
    CopyEngine { index: u32 },
}

impl<'a> Launcher<'a> {
    pub fn launch(&self, kernel: usize) -> Result<()> {
        let variants = self.loaded.variants(kernel);
        let Some(variant) = variants.iter().position(|entry| self.fit(entry).is_ok()) else {
            // The last variant is the most general, so its reason is the one to act on.
            let entry = variants.last().expect("kernels are validated");
            return self.fit(entry).map_err(|misfit| self.refusal(entry, misfit));
        };
        let entry = &variants[variant];
        let Some(grid) = self.grid(entry)? else { return Ok(()) };
        let mut arguments = Packed { bytes: SmallVec::new(), offsets: SmallVec::new() };
        let mut stand_in = None;
        self.pack(entry, &mut arguments, &mut stand_in)?;
        let choice = Choice { kernel, variant, grid };
        let mut touched: SmallVec<[(&Block, bool); 12]> = SmallVec::new();
        for actual in self.actuals {
            if let Actual::Tensor { place, is_written, .. } = actual {
                touched.push((&place.memory, *is_written));
            }
        }
        stand_in.iter().for_each(|memory| touched.push((memory, true)));
        if let Some(recording) = self.recording {
            recording.borrow_mut().add(choice, &arguments, touched.iter().copied());
            return Ok(());
        }
        self.loaded.launch(choice, arguments.view(), &touched, self.queue)
    }

    #[inline]
    fn eval(&self, size: &Size) -> Option<i64> {
        size.eval(&|index| self.bound.integer(self.scalar(index)))
    }

    fn scalar(&self, index: u32) -> u32 {
        match self.actuals[index as usize] {
            Actual::Scalar(scalar) => scalar,
            Actual::Tensor { .. } => unreachable!("launches are validated"),
        }
    }

    #[inline]
    fn tensor(&self, index: u32) -> (&'a str, &'a Place) {
        match &self.actuals[index as usize] {
            Actual::Tensor { index, place, .. } => (&self.plan.tensors[*index as usize].name, place),
            Actual::Scalar(_) => unreachable!("launches are validated"),
        }
    }

    fn fit(&self, entry: &'a Entry) -> Result<(), Misfit<'a>> {
        if let Some(broken) =
            entry.requires.iter().find(|required| self.eval(&required.holds).unwrap_or(0) == 0)
        {
            return Err(Misfit::Requirement(&broken.text));
        }
        for argument in &entry.arguments {
            let (index, align) = match argument {
                Argument::Scalar { .. } => continue,
                Argument::Pointer { index, align } => (*index, u64::from(*align)),
                Argument::TensorMap(map) if self.tiled(map).is_some() => (map.index, MAP_ALIGN),
                Argument::TensorMap(map) => return Err(Misfit::CopyEngine { index: map.index }),
            };
            let (_, place) = self.tensor(index);
            if place.bytes > 0 && place.address & (align - 1) != 0 {
                return Err(Misfit::Alignment { index, align });
            }
        }
        Ok(())
    }

    #[cold]
    fn refusal(&self, entry: &Entry, misfit: Misfit) -> crate::Error {
        let reason = match misfit {
            Misfit::Requirement(text) => {
                let values = self.actuals.iter().filter_map(|actual| match actual {
                    Actual::Scalar(index) => Some(format!(
                        "{} = {}",
                        self.plan.scalars[*index as usize].name,
                        self.bound.value(*index)
                    )),
                    Actual::Tensor { .. } => None,
                });
                format!("needs `{text}`, but is given {}", values.collect::<Vec<_>>().join(", "))
            }
            Misfit::Alignment { index, align } => {
                let (name, place) = self.tensor(index);
                let has = 1u64 << place.address.trailing_zeros();
                format!("needs `{name}` aligned to {align} bytes, but its address is aligned to only {has}")
            }
            Misfit::CopyEngine { index } => format!(
                "needs the strides of `{}` to be multiples of {MAP_ALIGN} bytes and under 2^40, and its extents at most 2^32",
                self.tensor(index).0
            ),
        };
        error!(Argument, "kernel `{}` {reason}", entry.symbol)
    }

    /// `None` is a grid with nothing in it.
    fn grid(&self, entry: &Entry) -> Result<Option<[u32; 3]>> {
        let symbol = &entry.symbol;
        let [Some(x), Some(y), Some(z)] = entry.grid.each_ref().map(|size| self.eval(size)) else {
            return Err(error!(Argument, "the grid of kernel `{symbol}` overflows or divides by zero"));
        };
        let grid = [x, y, z];
        if grid.iter().any(|extent| *extent <= 0) {
            return Ok(None);
        }
        let limits = grid_limits(self.queue, entry.threads);
        ensure!(
            grid.iter().zip(limits).all(|(extent, limit)| *extent <= limit),
            Argument,
            "kernel `{symbol}` needs a grid of {} workgroups, and the device's limit is {}",
            tuple(grid),
            tuple(limits)
        );
        Ok(Some(grid.map(|extent| extent as u32)))
    }

    fn tiled(&self, map: &'a TensorMap) -> Option<TiledTensor<'a>> {
        tiled(map, self.tensor(map.index).1.address, |size| self.eval(size))
    }

    /// The driver refuses to describe an empty tensor, so `stand_in` is made to hold one zero in its place.
    fn pack(&self, entry: &'a Entry, packed: &mut Packed, stand_in: &mut Option<Block>) -> Result<()> {
        for argument in &entry.arguments {
            match argument {
                Argument::Pointer { index, .. } => packed.push_number(self.tensor(*index).1.address, 8),
                Argument::Scalar { index } => {
                    let scalar = self.scalar(*index);
                    let dtype = self.plan.scalars[scalar as usize].dtype;
                    let bits = match self.bound.value(scalar) {
                        Number::Bool(value) => value.into(),
                        Number::Int(value) => number::encode_int(dtype, value),
                        Number::Float(value) => number::encode_float(dtype, value),
                    };
                    let width = dtype.bits().div_ceil(8) as usize;
                    packed.push_number(bits, width);
                }
                Argument::TensorMap(map) => {
                    let mut tensor = self.tiled(map).expect("the variant fits");
                    if tensor.address == 0 {
                        if stand_in.is_none() {
                            stand_in
                                .insert(self.loaded.device.pool().allocate(MAP_ALIGN, self.queue)?)
                                .clear(self.queue)?;
                        }
                        tensor.address = stand_in.as_ref().map_or(0, |memory| memory.address);
                    }
                    let encoded =
                        self.queue.context.run(|driver| driver.tensor_map(&tensor)).map_err(|error| {
                            let (name, rank) = (self.tensor(map.index).0, map.tile.len());
                            let (extents, strides) =
                                (tuple(&tensor.extents[..rank]), tuple(&tensor.strides[..rank - 1]));
                            let tile = tuple(&map.tile);
                            error.during(format_args!(
                                "`{name}` with extents {extents}, byte strides {strides} and tile {tile}"
                            ))
                        })?;
                    packed.push(&encoded, 64);
                }
            }
        }
        Ok(())
    }
}

/// The most workgroups of this size along each axis.
#[inline]
pub(super) fn grid_limits(queue: &Queue, threads: u32) -> [i64; 3] {
    [(queue.context.info.max_threads_in_x / u64::from(threads)).min(i32::MAX as u64) as i64, 65535, 65535]
}

/// The numbers of a tensor map, if the copy engine takes them. An empty tensor gets no address and one element.
pub(super) fn tiled(
    map: &TensorMap,
    mut address: u64,
    eval: impl Fn(&Size) -> Option<i64>,
) -> Option<TiledTensor<'_>> {
    let number = |size| u64::try_from(eval(size)?).ok();
    let (mut extents, mut strides) = ([1; 5], [0; 5]);
    for (extent, size) in extents.iter_mut().zip(&map.extents) {
        *extent = number(size)?;
    }
    if extents.contains(&0) {
        (address, extents) = (0, [1; 5]);
    }
    let mut inner_bytes = map.dtype.bytes_of(extents[0])?;
    for (axis, size) in map.strides.iter().enumerate() {
        // An axis of one element is never stepped along, but the driver checks its stride all the same.
        let idle = inner_bytes.clamp(1, 1 << 39).next_multiple_of(MAP_ALIGN);
        strides[axis] = if extents[axis + 1] == 1 { idle } else { number(size)? };
        inner_bytes = strides[axis].saturating_mul(extents[axis + 1]);
    }
    let fits = extents.iter().all(|extent| *extent <= 1 << 32)
        && strides.iter().all(|stride| stride.is_multiple_of(MAP_ALIGN) && *stride < 1 << 40);
    let (dtype, swizzle_bytes) = (map.dtype, map.swizzle_bytes);
    fits.then_some(TiledTensor { address, dtype, extents, strides, tile: &map.tile, swizzle_bytes })
}
