//! A shorter way through a call, for a function that is one kernel on whole tensors.
//!
//! The long way searches for the dynamic sizes, and is ready to word every error. Here, all that can be is settled
//! when the module is loaded, and a call fills in one table of numbers: its scalars, its tensors' addresses, and the
//! extents and strides that they must have. A call that is not plainly right goes the long way.

mod prepare;
pub mod repeat;

use std::sync::Arc;

use smallvec::SmallVec;
use wavetile_ir::bind::Number;
use wavetile_ir::host::Parameter;
use wavetile_ir::launch::TensorMap;
use wavetile_ir::{DType, Size, number};

use super::args::{Role, Value};
use super::{Choice, Function, Outputs, check, launch};
use crate::memory::Block;
use crate::stream::Queue;
use crate::tensor::{Geometry, Place};
use crate::{Args, Result, Tensor};

const MAX_TENSORS: usize = 16;
/// Of a kernel's packed arguments.
const MAX_BYTES: usize = 1024;
const SLOTS: usize = 64;

pub(super) struct Shortcut {
    kernel: usize,
    /// The table before a call, which has the constants.
    start: Vec<i64>,
    /// The least and greatest value of each scalar.
    ranges: Vec<(i64, i64)>,
    sources: Vec<Source>,
    /// The slots that follow from the scalars.
    computed: Vec<(usize, Size)>,
    tensors: Vec<Declared>,
    /// Which of those is the failure record.
    failures: Option<usize>,
    variants: Vec<Variant>,
}

/// An argument's extent or stride that is `factor * size + offset`.
struct Source {
    size: usize,
    tensor: usize,
    axis: usize,
    is_stride: bool,
    factor: i64,
    offset: i64,
}

struct Declared {
    dtype: DType,
    /// The slots of each extent and its stride.
    axes: Vec<[usize; 2]>,
    is_argument: bool,
    is_written: bool,
}

/// An entry point, in terms of slots.
struct Variant {
    requires: Vec<Size>,
    grid: [Size; 3],
    fields: Vec<Field>,
    /// Each takes the place of the field at its offset.
    maps: Vec<(usize, TensorMap)>,
    offsets: Vec<usize>,
    bytes: usize,
}

struct Field {
    offset: usize,
    slot: usize,
    mask: u64,
    /// The bits of an address that must be zero.
    misaligned: u64,
}

/// A float is there as its bits.
struct Table([i64; SLOTS]);

type Given<'a> = [Option<&'a Tensor>; MAX_TENSORS];

macro_rules! need {
    ($condition:expr) => {
        if !$condition {
            return None;
        }
    };
}

impl Shortcut {
    /// Makes the call, unless it must go the long way.
    #[inline]
    pub fn call(
        &self,
        function: &Function,
        args: &Args,
        queue: &Arc<Queue>,
        results: &mut Outputs,
    ) -> Option<Result<()>> {
        self.with_table(function, args, queue, results, |table, touched| {
            let (choice, mut bytes) = (self.choose(function, table, queue)?, [0; MAX_BYTES + 8]);
            let variant = &self.variants[choice.variant];
            variant.pack(table, queue, &mut bytes)?;
            Some(function.loaded.launch(choice, (&bytes[..variant.bytes], &variant.offsets), touched, queue))
        })
    }

    /// Checks a call and allocates its results. `then` gets its table, and the memory of each tensor but the failure
    /// record, with whether it is written.
    #[inline]
    fn with_table<T>(
        &self,
        function: &Function,
        args: &Args,
        queue: &Arc<Queue>,
        results: &mut Outputs,
        then: impl FnOnce(&Table, &[(&Block, bool)]) -> Option<T>,
    ) -> Option<T> {
        let (plan, device) = (function.plan(), &function.loaded.device);
        let (mut given, mut table) = ([None; MAX_TENSORS], Table([0; SLOTS]));
        table.0[..self.start.len()].copy_from_slice(&self.start);
        let known = self.sort(function, args, &mut given, &mut table)?;
        let given = &given[..self.tensors.len()];
        self.solve(given, known, &mut table)?;
        need!(plan.requires.iter().all(|required| table.holds(&required.holds)));
        for (index, (declared, tensor)) in self.tensors.iter().zip(given).enumerate() {
            let Some(tensor) = tensor else {
                need!(!declared.is_argument);
                continue;
            };
            need!(tensor.device() == device && table.fits(declared, tensor));
            if declared.is_written {
                need!(!tensor.place.memory.is_weight() && !tensor.geometry.repeats_elements());
                let mut others = given.iter().enumerate().filter(|(at, _)| *at != index);
                need!(!others.any(|(_, other)| other.is_some_and(|other| tensor.overlaps(other))));
            }
        }
        for index in &plan.results {
            results.0.push(match given[*index as usize] {
                Some(tensor) => tensor.clone(),
                None => {
                    let count = |size: &Size, _: &str| {
                        table.eval(size).and_then(|count| count.try_into().ok()).ok_or(())
                    };
                    let geometry = Geometry::declared(&plan.tensors[*index as usize], count).ok()?.ok()?;
                    Tensor::new(
                        device,
                        Place::whole(device.pool().allocate(geometry.span, queue).ok()?),
                        geometry,
                    )
                }
            });
        }
        let mut touched = SmallVec::<[(&Block, bool); MAX_TENSORS]>::new();
        for (index, (declared, tensor)) in self.tensors.iter().zip(given).enumerate() {
            if self.failures == Some(index) {
                let record = queue.context.assertions.claim(&queue.context).ok()?;
                table.0[self.ranges.len() + index] = record as i64;
                continue;
            }
            let result = || results.get(plan.results.iter().position(|result| *result as usize == index)?);
            let place = &tensor.or_else(result)?.place;
            need!(place.bytes > 0);
            table.0[self.ranges.len() + index] = place.address as i64;
            touched.push((&place.memory, declared.is_written));
        }
        then(&table, &touched)
    }

    /// Puts each argument in its place, and gives a bit for each scalar that was among them.
    #[inline]
    fn sort<'a>(
        &self,
        function: &Function,
        args: &Args<'a>,
        given: &mut Given<'a>,
        table: &mut Table,
    ) -> Option<u64> {
        let (plan, mut known) = (function.plan(), 0u64);
        let count = plan.parameters.len();
        let (mut parameters, mut results) = (0..count, count..);
        for (role, value) in args.all() {
            let position = match role {
                Role::Positional => parameters.next(),
                Role::Output => results.next(),
                Role::Named(name) => check::position(function.signature(), name),
            }?;
            match (plan.parameters.get(position), value) {
                (Some(Parameter::Tensor(index)), Value::Tensor(tensor)) => {
                    need!(given[*index as usize].replace(tensor).is_none())
                }
                (None, Value::Tensor(tensor)) => {
                    let index = *plan.results.get(position - count)? as usize;
                    need!(!self.tensors[index].is_argument && given[index].replace(tensor).is_none());
                }
                (Some(Parameter::Scalar(index)), Value::Scalar(scalar)) if known >> index & 1 == 0 => {
                    let dtype = plan.scalars[*index as usize].dtype;
                    known |= 1 << index;
                    table.0[*index as usize] = match (scalar.number(), dtype.is_float()) {
                        (Number::Float(value), true) => number::encode_float(dtype, value) as i64,
                        (Number::Int(value), true) => number::encode_float(dtype, value as f64) as i64,
                        (Number::Int(value), false) => value.try_into().ok()?,
                        (Number::Bool(value), _) if dtype == DType::Bool => value.into(),
                        _ => return None,
                    };
                }
                _ => return None,
            }
        }
        args.store.is_none().then_some(known)
    }

    /// Reads the sizes that are not `known` yet, checks every scalar's range, and computes the rest.
    #[inline]
    fn solve(&self, given: &[Option<&Tensor>], mut known: u64, table: &mut Table) -> Option<()> {
        for source in &self.sources {
            if known >> source.size & 1 == 0 {
                known |= 1 << source.size;
                let tensor = given[source.tensor]?;
                let found =
                    if source.is_stride { tensor.strides() } else { tensor.shape() }.get(source.axis)?;
                let scaled = i64::try_from(*found).ok()?.checked_sub(source.offset)?;
                table.0[source.size] = if source.factor == 1 { scaled } else { scaled / source.factor };
            }
        }
        need!(known == (1 << self.ranges.len()) - 1);
        need!(self.ranges.iter().zip(&table.0).all(|((least, most), value)| least <= value && value <= most));
        self.computed.iter().try_for_each(|(slot, size)| table.eval(size).map(|value| table.0[*slot] = value))
    }

    #[inline]
    fn choose(&self, function: &Function, table: &Table, queue: &Arc<Queue>) -> Option<Choice> {
        let (index, variant) = self.variants.iter().enumerate().find(|(_, variant)| {
            variant.requires.iter().all(|required| table.holds(required))
                && variant.fields.iter().all(|field| table.get(field.slot) & field.misaligned == 0)
        })?;
        let threads = function.loaded.variants(self.kernel)[index].threads;
        let mut grid = [0; 3];
        for ((extent, size), limit) in
            grid.iter_mut().zip(&variant.grid).zip(launch::grid_limits(queue, threads))
        {
            *extent = table.eval(size).filter(|extent| (1..=limit).contains(extent))? as u32;
        }
        Some(Choice { kernel: self.kernel, variant: index, grid })
    }
}

impl Variant {
    #[inline]
    fn pack(&self, table: &Table, queue: &Queue, bytes: &mut [u8; MAX_BYTES + 8]) -> Option<()> {
        // Each field is written as eight bytes, and the next overwrites those that are too many.
        for field in &self.fields {
            bytes[field.offset..][..8].copy_from_slice(&(table.get(field.slot) & field.mask).to_le_bytes());
        }
        for (offset, map) in &self.maps {
            let tensor = launch::tiled(map, table.get(map.index as usize), |size| table.eval(size))
                .filter(|tensor| tensor.address != 0)?;
            bytes[*offset..][..128]
                .copy_from_slice(&queue.context.run(|driver| driver.tensor_map(&tensor)).ok()?);
        }
        Some(())
    }
}

impl Table {
    #[inline]
    fn get(&self, slot: usize) -> u64 {
        self.0[slot % SLOTS] as u64
    }

    #[inline]
    fn eval(&self, size: &Size) -> Option<i64> {
        size.eval(&|slot| Some(self.get(slot as usize) as i64))
    }

    #[inline]
    fn holds(&self, condition: &Size) -> bool {
        self.eval(condition).unwrap_or(0) != 0
    }

    /// Whether a tensor has the declared type, shape and strides.
    #[inline]
    fn fits(&self, declared: &Declared, tensor: &Tensor) -> bool {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        (declared.dtype, declared.axes.len()) == (tensor.dtype(), shape.len())
            && declared.axes.iter().zip(shape).zip(strides).all(|((slots, extent), stride)| {
                self.get(slots[0]) == *extent
                    && (self.get(slots[1]) == *stride || *extent == 1)
                    && (*extent | *stride) < 1 << 63
            })
    }
}
