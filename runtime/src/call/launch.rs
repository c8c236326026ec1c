//! One launch. Its arguments are laid out when the module is loaded; a call chooses the kernel's variant, sizes the
//! grid, and fills them in.

use std::sync::Arc;

use smallvec::SmallVec;
use wavetile_ir::bind::{Bound, tuple};
use wavetile_ir::host::{Launch, Operand, Plan, Storage};
use wavetile_ir::launch::{Argument, Entry, MAX_GRID_ROWS, TensorMap};
use wavetile_ir::{Size, SizeOp};

use crate::driver::{Context, Dispatch, Handle, Info, TiledTensor};
use crate::error::{ensure, error};
use crate::tensor::Place;
use crate::{Error, Result};

/// TMA needs addresses and strides that are multiples of this.
pub(super) const MAP_ALIGN: u64 = 16;
const MAP_BYTES: usize = 128;

/// A kernel's variants, each with the driver's function.
pub(super) type Kernel = [(Entry, Handle)];

pub(super) struct PreparedLaunch {
    kernel: Arc<Kernel>,
    operands: Vec<Operand>,
    /// The plan's tensors that it takes, other than the failure record, each with whether it is written.
    pub tensors: Vec<(u32, bool)>,
    /// Whether it takes the failure record.
    asserts: bool,
    /// Those of `tensors` that are views or weights, and so get their addresses only for this launch.
    pub transient: Vec<u32>,
    /// One for each variant.
    layouts: Vec<Layout>,
}

/// A variant's conditions and grid, and where its machine-level arguments lie in the packed bytes, each at its natural
/// alignment.
struct Layout {
    requires: Vec<Formula>,
    grid: [Formula; 3],
    scalars: Vec<ScalarField>,
    pointers: Vec<TensorField>,
    maps: Vec<(TensorField, TensorMap)>,
    /// The offset of each pointer to scratch memory, and the bytes that it has for each workgroup.
    scratch: Vec<(usize, u64)>,
    /// For each axis along which the grid can be launched in parts, the offset of the part's origin.
    origins: [Option<usize>; 3],
    offsets: Vec<usize>,
    bytes: usize,
    grid_limits: [i64; 3],
}

/// One of an entry point's sizes. Most are a scalar and then operations with constants, as `(n + 127) // 128` is, and
/// a loop over those takes a quarter of the time of a walk over the tree.
struct Formula {
    first: Size,
    then: Vec<(SizeOp, i64)>,
}

impl Formula {
    fn new(size: &Size) -> Formula {
        match size {
            Size::Op(op, a, b) if let Size::Const(constant) = **b => {
                let mut formula = Formula::new(a);
                formula.then.push((*op, constant));
                formula
            }
            _ => Formula { first: size.clone(), then: Vec::new() },
        }
    }
}

struct ScalarField {
    offset: usize,
    /// An index into the plan's scalars.
    scalar: u32,
    mask: u64,
}

struct TensorField {
    offset: usize,
    /// An index into [`PreparedLaunch::tensors`], or past their end for the failure record.
    position: usize,
    /// The bits of the address that must be zero.
    misaligned: u64,
}

/// Which variant a launch runs, and on how many workgroups.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Choice {
    variant: usize,
    grid: [u32; 3],
}

/// Room for a launch's arguments. Each is written as at least eight bytes, so there are some to spare at the end.
#[derive(Default)]
pub(super) struct Packed(SmallVec<[u8; 1024]>);

/// The values that a call has for a launch.
pub(super) struct Operands<'a> {
    pub bound: &'a Bound<'a>,
    /// One for each of [`PreparedLaunch::tensors`].
    pub places: &'a [(&'a Place, bool)],
    /// The address of the failure record.
    pub record: u64,
}

/// Why a variant cannot take a launch. It is put into words only if no other variant can.
enum Misfit<'a> {
    Requirement(&'a str),
    Alignment(&'a TensorField),
    TensorMap(&'a TensorField),
}

impl Layout {
    fn new(plan: &Plan, launch: &PreparedLaunch, entry: &Entry, device: &Info) -> Layout {
        let most_in_x = (device.max_threads_in_x / u64::from(entry.threads)).min(i32::MAX as u64);
        let mut layout = Layout {
            requires: entry.requires.iter().map(|required| Formula::new(&required.holds)).collect(),
            grid: entry.grid.each_ref().map(Formula::new),
            scalars: Vec::new(),
            pointers: Vec::new(),
            maps: Vec::new(),
            scratch: Vec::new(),
            origins: [None; 3],
            offsets: Vec::new(),
            bytes: 0,
            grid_limits: [most_in_x as i64, MAX_GRID_ROWS.into(), MAX_GRID_ROWS.into()],
        };
        for argument in &entry.arguments {
            let mut reserve = |bytes: usize| {
                let offset = layout.bytes.next_multiple_of(bytes.min(64));
                layout.offsets.push(offset);
                layout.bytes = offset + bytes;
                offset
            };
            let field = |offset, index: u32, align: u64| {
                let is_it =
                    |(tensor, _): &(u32, bool)| launch.operands[index as usize] == Operand::Tensor(*tensor);
                let position = launch.tensors.iter().position(is_it).unwrap_or(usize::MAX);
                TensorField { offset, position, misaligned: align - 1 }
            };
            match argument {
                Argument::Pointer { index, align } => {
                    layout.pointers.push(field(reserve(8), *index, (*align).into()))
                }
                Argument::TensorMap(map) => {
                    layout.maps.push((field(reserve(MAP_BYTES), map.index, MAP_ALIGN), map.clone()))
                }
                Argument::Scratch { bytes, .. } => layout.scratch.push((reserve(8), *bytes)),
                Argument::Origin { axis } => layout.origins[usize::from(*axis)] = Some(reserve(4)),
                Argument::Scalar { index } => {
                    let scalar = launch.scalar(*index);
                    let bits = plan.scalars[scalar as usize].dtype.bits();
                    let offset = reserve(bits.div_ceil(8) as usize);
                    layout.scalars.push(ScalarField { offset, scalar, mask: u64::MAX >> (64 - bits) });
                }
            }
        }
        layout
    }
}

impl Operands<'_> {
    #[inline]
    fn address(&self, field: &TensorField) -> u64 {
        self.places.get(field.position).map_or(self.record, |(place, _)| place.address)
    }

    /// An empty tensor is never read, so it may lie anywhere.
    #[inline]
    fn is_aligned(&self, field: &TensorField) -> bool {
        self.places
            .get(field.position)
            .is_none_or(|(place, _)| place.address & field.misaligned == 0 || place.bytes == 0)
    }
}

impl PreparedLaunch {
    /// `is_written` is asked of the tensors that own their memory.
    pub fn new(
        plan: &Plan,
        launch: &Launch,
        kernel: &Arc<Kernel>,
        device: &Info,
        is_written: impl Fn(u32) -> bool,
    ) -> PreparedLaunch {
        let mut prepared = PreparedLaunch {
            kernel: kernel.clone(),
            operands: launch.arguments.clone(),
            tensors: Vec::new(),
            asserts: false,
            transient: Vec::new(),
            layouts: Vec::new(),
        };
        for operand in &launch.arguments {
            let Operand::Tensor(index) = *operand else { continue };
            match plan.tensors[index as usize].storage {
                Storage::Failures { .. } => {
                    prepared.asserts = true;
                    continue;
                }
                Storage::View { .. } | Storage::Weight | Storage::Derived { .. } => {
                    prepared.transient.push(index)
                }
                Storage::Argument | Storage::Allocated => {}
            }
            prepared.tensors.push((index, is_written(plan.owner(index))));
        }
        prepared.layouts =
            kernel.iter().map(|(entry, _)| Layout::new(plan, &prepared, entry, device)).collect();
        prepared
    }

    /// Takes the first variant that fits, and packs its arguments. `None` is a grid with nothing in it.
    ///
    /// The driver refuses to describe an empty tensor, so `stand_in` is asked for the address of a zero in its place.
    #[inline]
    pub fn pack(
        &self,
        operands: &Operands,
        context: &Context,
        packed: &mut Packed,
        mut stand_in: impl FnMut() -> Result<u64>,
    ) -> Result<Option<Choice>> {
        let mut maps = SmallVec::<[TiledTensor; 6]>::new();
        let mut variant = 0;
        while let Some(misfit) = self.misfit(variant, operands, &mut maps) {
            // The last variant is the most general, so its reason is the one to act on.
            if variant + 1 == self.layouts.len() {
                return Err(self.refusal(variant, misfit, operands));
            }
            variant += 1;
            maps.clear();
        }
        let Some(grid) = self.grid(variant, operands.bound)? else { return Ok(None) };
        let layout = &self.layouts[variant];
        let bytes = packed.fill(&[], layout.bytes + 8);
        // Scalars go first, in rising order, so that the zeros which one writes past its end are overwritten.
        for field in &layout.scalars {
            put(bytes, field.offset, operands.bound.bits(field.scalar) & field.mask);
        }
        for field in &layout.pointers {
            put(bytes, field.offset, operands.address(field));
        }
        for ((field, _), tensor) in layout.maps.iter().zip(&mut maps) {
            if tensor.address == 0 {
                tensor.address = stand_in()?;
            }
            put_map(bytes, field, tensor, context).map_err(|error| {
                let rank = tensor.tile.len();
                error.during(format_args!(
                    "`{}` with extents {}, byte strides {} and tile {}",
                    self.name(field, operands.bound.plan()),
                    tuple(&tensor.extents[..rank]),
                    tuple(&tensor.strides[..rank - 1]),
                    tuple(tensor.tile)
                ))
            })?;
        }
        Ok(Some(Choice { variant, grid }))
    }

    /// The bytes of scratch memory that a launch needs.
    #[inline]
    pub fn scratch_bytes(&self, choice: Choice) -> u64 {
        let each: u64 = self.layouts[choice.variant].scratch.iter().map(|(_, bytes)| bytes).sum();
        each.saturating_mul(choice.grid[0].into())
    }

    /// Packs the address of that memory.
    pub fn put_scratch(&self, choice: Choice, packed: &mut Packed, mut address: u64) {
        for &(offset, bytes) in &self.layouts[choice.variant].scratch {
            put(&mut packed.0, offset, address);
            address += bytes * u64::from(choice.grid[0]);
        }
    }

    /// Hands `launch` each part of the grid that a driver takes at once, in order. There is nearly always just one.
    #[inline(always)]
    pub fn in_parts(
        &self,
        choice: Choice,
        packed: &mut Packed,
        mut launch: impl FnMut(Choice, &Packed) -> Result<()>,
    ) -> Result<()> {
        let [columns, rows, layers] = choice.grid;
        if rows.max(layers) <= MAX_GRID_ROWS {
            return launch(choice, packed);
        }
        let starts = |count| (0..count).step_by(MAX_GRID_ROWS as usize);
        for (layer, row) in starts(layers).flat_map(|layer| starts(rows).map(move |row| (layer, row))) {
            for (offset, origin) in self.layouts[choice.variant].origins.iter().zip([0, row, layer]) {
                offset.iter().for_each(|&at| packed.0[at..at + 4].copy_from_slice(&origin.to_le_bytes()));
            }
            let grid = [columns, MAX_GRID_ROWS.min(rows - row), MAX_GRID_ROWS.min(layers - layer)];
            launch(Choice { grid, ..choice }, packed)?;
        }
        Ok(())
    }

    /// Packs a recorded launch again, for tensors that have only moved. `addresses` has each of the plan's tensors'
    /// address then and now.
    #[inline]
    pub fn relocate(
        &self,
        choice: Choice,
        bytes: &mut [u8],
        sizes: &[Option<i64>],
        context: &Context,
        addresses: impl Fn(u32) -> (u64, u64),
    ) -> Result<()> {
        let layout = &self.layouts[choice.variant];
        let record = self.failure_record(context)?;
        let addresses = |field: &TensorField| {
            self.tensors.get(field.position).map_or((0, record), |(index, _)| addresses(*index))
        };
        for field in &layout.pointers {
            put(bytes, field.offset, addresses(field).1);
        }
        for (field, map) in &layout.maps {
            // Encoding a map takes as long as all the rest.
            let (then, now) = addresses(field);
            if then != now {
                let tensor =
                    tiled(map, now, |size| size.eval(&|operand| sizes[self.scalar(operand) as usize]));
                put_map(bytes, field, &tensor.expect("only its address is new"), context)?;
            }
        }
        Ok(())
    }

    /// The address of this thread's failure record, if the kernel takes it.
    #[inline]
    pub fn failure_record(&self, context: &Context) -> Result<u64> {
        if self.asserts { context.assertions.claim(context) } else { Ok(0) }
    }

    /// Each of the plan's tensors whose address a variant takes, with the bits of that which must be zero.
    pub fn alignments(&self, choice: Choice) -> impl Iterator<Item = (u32, u64)> {
        let layout = &self.layouts[choice.variant];
        let fields = layout.pointers.iter().chain(layout.maps.iter().map(|(field, _)| field));
        fields.filter_map(|field| Some((self.tensors.get(field.position)?.0, field.misaligned)))
    }

    /// What to hand the driver. The arguments are the start of `bytes`.
    #[inline]
    pub fn dispatch<'a>(&'a self, choice: Choice, bytes: &'a [u8]) -> Dispatch<'a> {
        let (entry, function) = &self.kernel[choice.variant];
        let layout = &self.layouts[choice.variant];
        Dispatch {
            function: *function,
            grid: choice.grid,
            threads: entry.threads,
            dynamic_shared_bytes: entry.dynamic_shared_bytes,
            arguments: (&bytes[..layout.bytes], &layout.offsets),
            starts_early: entry.starts_early,
        }
    }

    /// Names the kernel in the driver's refusal of it.
    #[cold]
    pub fn in_kernel(&self, choice: Choice, error: Error) -> Error {
        error.during(format_args!("kernel `{}`", self.kernel[choice.variant].0.symbol))
    }

    #[inline]
    fn scalar(&self, operand: u32) -> u32 {
        let (Operand::Scalar(index) | Operand::Tensor(index)) = self.operands[operand as usize];
        index
    }

    /// One of an entry point's sizes, whose variables are the launch's operands. Only scalars are among them.
    #[inline(always)]
    fn eval(&self, size: &Size, bound: &Bound) -> Option<i64> {
        size.eval(&|operand| bound.integer(self.scalar(operand)))
    }

    #[inline(always)]
    fn compute(&self, formula: &Formula, bound: &Bound) -> Option<i64> {
        let mut value = self.eval(&formula.first, bound)?;
        for (op, constant) in &formula.then {
            value = op.apply(value, *constant)?;
        }
        Some(value)
    }

    /// If the variant fits, this leaves the numbers of its tensor maps in `maps`.
    #[inline]
    fn misfit<'a>(
        &'a self,
        variant: usize,
        operands: &Operands,
        maps: &mut SmallVec<[TiledTensor<'a>; 6]>,
    ) -> Option<Misfit<'a>> {
        let eval = |size: &Size| self.eval(size, operands.bound);
        let layout = &self.layouts[variant];
        if let Some(broken) =
            layout.requires.iter().position(|it| self.compute(it, operands.bound).unwrap_or(0) == 0)
        {
            return Some(Misfit::Requirement(&self.kernel[variant].0.requires[broken].text));
        }
        for (field, map) in &layout.maps {
            match tiled(map, operands.address(field), eval) {
                None => return Some(Misfit::TensorMap(field)),
                Some(_) if !operands.is_aligned(field) => return Some(Misfit::Alignment(field)),
                Some(tensor) => maps.push(tensor),
            }
        }
        layout.pointers.iter().find(|field| !operands.is_aligned(field)).map(Misfit::Alignment)
    }

    fn name<'p>(&self, field: &TensorField, plan: &'p Plan) -> &'p str {
        self.tensors
            .get(field.position)
            .map_or("the failure record", |(index, _)| &plan.tensors[*index as usize].name)
    }

    #[cold]
    fn refusal(&self, variant: usize, misfit: Misfit, operands: &Operands) -> Error {
        let plan = operands.bound.plan();
        let reason = match misfit {
            Misfit::Requirement(text) => {
                let values = self.operands.iter().filter_map(|operand| match *operand {
                    Operand::Scalar(index) => Some(format!(
                        "{} = {}",
                        plan.scalars[index as usize].name,
                        operands.bound.value(index)
                    )),
                    Operand::Tensor(_) => None,
                });
                format!("needs `{text}`, but is given {}", values.collect::<Vec<_>>().join(", "))
            }
            Misfit::Alignment(field) => format!(
                "needs `{}` aligned to {} bytes, but its address is aligned to only {}",
                self.name(field, plan),
                field.misaligned + 1,
                1u64 << operands.address(field).trailing_zeros()
            ),
            Misfit::TensorMap(field) => format!(
                "needs the strides of `{}` to be multiples of {MAP_ALIGN} bytes and under 2^40, and its extents at most 2^32",
                self.name(field, plan)
            ),
        };
        error!(Argument, "kernel `{}` {reason}", self.kernel[variant].0.symbol)
    }

    #[inline]
    fn grid(&self, variant: usize, bound: &Bound) -> Result<Option<[u32; 3]>> {
        let Layout { grid: [x, y, z], grid_limits: limits, origins, .. } = &self.layouts[variant];
        let symbol = || &self.kernel[variant].0.symbol;
        let (Some(x), Some(y), Some(z)) =
            (self.compute(x, bound), self.compute(y, bound), self.compute(z, bound))
        else {
            return Err(error!(Argument, "the grid of kernel `{}` overflows or divides by zero", symbol()));
        };
        if x <= 0 || y <= 0 || z <= 0 {
            return Ok(None);
        }
        if x > limits[0] || y > limits[1] || z > limits[2] {
            ensure!(
                [x, y, z]
                    .iter()
                    .zip(limits)
                    .zip(origins)
                    .all(|((count, limit), origin)| count <= limit || origin.is_some()),
                Argument,
                "kernel `{}` needs a grid of {} workgroups, and the device's limit is {}",
                symbol(),
                tuple([x, y, z]),
                tuple(limits)
            );
            // Kernels count the tiles of such a grid in 32 bits.
            ensure!(
                x.saturating_mul(y).saturating_mul(z) <= i32::MAX.into(),
                Argument,
                "kernel `{}` needs a grid of {} workgroups, and one with over {MAX_GRID_ROWS} in y or z must have under 2^31 in all",
                symbol(),
                tuple([x, y, z])
            );
        }
        Ok(Some([x as u32, y as u32, z as u32]))
    }
}

fn put_map(bytes: &mut [u8], field: &TensorField, tensor: &TiledTensor, context: &Context) -> Result<()> {
    bytes[field.offset..][..MAP_BYTES].copy_from_slice(&context.run(|driver| driver.tensor_map(tensor))?);
    Ok(())
}

#[inline]
fn put(bytes: &mut [u8], offset: usize, value: u64) {
    bytes[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
}

impl Packed {
    /// Makes it a copy of `start`, and then this many zeros.
    #[inline(always)]
    pub fn fill(&mut self, start: &[u8], zeros: usize) -> &mut [u8] {
        let length = start.len() + zeros;
        if length > self.0.capacity() {
            self.0.grow(length);
        }
        // SAFETY: there is room for the bytes, and they are written before they are counted.
        unsafe {
            self.0.as_mut_ptr().copy_from_nonoverlapping(start.as_ptr(), start.len());
            self.0.as_mut_ptr().add(start.len()).write_bytes(0, zeros);
            self.0.set_len(length);
        }
        &mut self.0
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The numbers of a tensor map, if TMA takes them. An empty tensor gets no address and one element.
fn tiled(map: &TensorMap, mut address: u64, eval: impl Fn(&Size) -> Option<i64>) -> Option<TiledTensor<'_>> {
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
