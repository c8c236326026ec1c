//! Makes a function's [`Shortcut`], when its module is loaded.

use wavetile_ir::host::{self, Launch, Operand, Parameter, Plan, Step, Storage};
use wavetile_ir::launch::{Argument, Code, Entry, TensorMap};
use wavetile_ir::{DType, MAX_DYNAMIC_SIZE, Size, SizeOp, number};

use super::{Declared, Field, MAX_BYTES, MAX_TENSORS, SLOTS, Shortcut, Source, Variant};
use crate::call::execute::is_written;
use crate::call::launch::MAP_ALIGN;

impl Shortcut {
    /// `None` unless the function is one launch, on its arguments and on results of its own.
    pub fn of(plan: &Plan, code: &Code) -> Option<Shortcut> {
        let (Step::Launch(launch), before) = plan.steps.split_last()? else { return None };
        let is_whole = |(index, tensor): (u32, &host::Tensor)| match tensor.storage {
            Storage::Argument | Storage::Failures { .. } => true,
            Storage::Allocated => plan.results.iter().filter(|result| **result == index).count() == 1,
            _ => false,
        };
        let suits = before.iter().all(|step| matches!(step, Step::Allocate(_)))
            && (0..).zip(&plan.tensors).all(is_whole)
            && !plan.parameters.iter().any(|parameter| matches!(parameter, Parameter::Weights(_)))
            && plan.tensors.len() <= MAX_TENSORS;
        let variants = suits.then(|| &code.kernels[launch.kernel as usize])?;
        let mut shortcut = Shortcut {
            kernel: launch.kernel as usize,
            start: vec![0; plan.scalars.len() + plan.tensors.len()],
            ranges: plan.scalars.iter().map(range).collect(),
            sources: sources(plan),
            computed: Vec::new(),
            tensors: Vec::new(),
            failures: plan.failures().map(|(index, _)| index as usize),
            variants: variants.iter().map(|entry| variant(plan, launch, entry)).collect::<Option<_>>()?,
        };
        for (index, tensor) in (0..).zip(&plan.tensors) {
            let strides = tensor.strides.clone().unwrap_or_else(|| dense_strides(&tensor.shape));
            let axes = tensor
                .shape
                .iter()
                .zip(&strides)
                .map(|(extent, stride)| [extent, stride].map(|size| shortcut.slot(size)));
            let declared = Declared {
                dtype: tensor.dtype,
                axes: axes.collect(),
                is_argument: tensor.storage == Storage::Argument,
                is_written: tensor.written || is_written(plan, index),
            };
            shortcut.tensors.push(declared);
        }
        (shortcut.start.len() < SLOTS).then_some(shortcut)
    }

    /// Where a call will have the value of a size.
    fn slot(&mut self, size: &Size) -> usize {
        let (next, computed) = (self.start.len(), &mut self.computed);
        match (size, size.eval(&|_| None)) {
            (Size::Var(index), _) => *index as usize,
            (_, Some(constant)) if constant > 0 => {
                self.start.iter().position(|known| *known == constant).unwrap_or_else(|| {
                    self.start.push(constant);
                    next
                })
            }
            _ => {
                computed.iter().find(|(_, known)| known == size).map(|(slot, _)| *slot).unwrap_or_else(|| {
                    computed.push((next, size.clone()));
                    self.start.push(0);
                    next
                })
            }
        }
    }
}

fn dense_strides(shape: &[Size]) -> Vec<Size> {
    let product = |extents: &[Size]| extents.iter().cloned().reduce(|a, b| Size::op(SizeOp::Mul, a, b));
    (1..=shape.len()).map(|axis| product(&shape[axis..]).unwrap_or(Size::Const(1))).collect()
}

fn range(scalar: &host::Scalar) -> (i64, i64) {
    let (least, most) = number::int_range(if scalar.dtype.is_float() { DType::I64 } else { scalar.dtype });
    let limit = if scalar.is_size && scalar.dtype == DType::I32 { MAX_DYNAMIC_SIZE } else { i64::MAX };
    (if scalar.is_size { 0 } else { least as i64 }, most.min(limit.into()) as i64)
}

/// For each dynamic size that has one, an extent or else a stride to read it from.
fn sources(plan: &Plan) -> Vec<Source> {
    let mut sources: Vec<Source> = Vec::new();
    for is_stride in [false, true] {
        for (tensor, declared) in plan.tensors.iter().enumerate() {
            let sizes =
                if is_stride { declared.strides.as_deref().unwrap_or_default() } else { &declared.shape };
            for (axis, size) in sizes.iter().enumerate().filter(|_| declared.storage == Storage::Argument) {
                if let Some((size, factor, offset)) = linear(size)
                    && plan.scalars[size].is_size
                    && sources.iter().all(|source| source.size != size)
                {
                    sources.push(Source { size, tensor, axis, is_stride, factor, offset });
                }
            }
        }
    }
    sources
}

/// The size, factor and offset of an expression such as `2 * D` or `B + 1`.
fn linear(size: &Size) -> Option<(usize, i64, i64)> {
    let (op, a, b) = match size {
        Size::Const(_) => return None,
        Size::Var(index) => return Some((*index as usize, 1, 0)),
        Size::Op(op, a, b) => (op, &**a, &**b),
    };
    let ((&Size::Const(constant), inner) | (inner, &Size::Const(constant))) = (a, b) else { return None };
    let (index, factor, offset) = linear(inner)?;
    match op {
        SizeOp::Add => Some((index, factor, offset.checked_add(constant)?)),
        SizeOp::Mul if constant > 0 => {
            Some((index, factor.checked_mul(constant)?, offset.checked_mul(constant)?))
        }
        _ => None,
    }
}

fn variant(plan: &Plan, launch: &Launch, entry: &Entry) -> Option<Variant> {
    let slot = |index: u32| match launch.arguments[index as usize] {
        Operand::Scalar(scalar) => scalar,
        Operand::Tensor(tensor) => plan.scalars.len() as u32 + tensor,
    };
    let rename = |size: &Size| renamed(size, &slot);
    let mut variant = Variant {
        requires: entry.requires.iter().map(|required| rename(&required.holds)).collect(),
        grid: entry.grid.each_ref().map(rename),
        fields: Vec::new(),
        maps: Vec::new(),
        offsets: Vec::new(),
        bytes: 0,
    };
    for argument in &entry.arguments {
        let (index, bits, align) = match argument {
            Argument::Pointer { index, align } => (*index, 64, u64::from(*align)),
            Argument::Scalar { index } => (*index, plan.scalars[slot(*index) as usize].dtype.bits(), 1),
            Argument::TensorMap(map) => (map.index, 1024, MAP_ALIGN),
        };
        let bytes = bits.div_ceil(8) as usize;
        let (slot, offset) = (slot(index), variant.bytes.next_multiple_of(bytes.min(64)));
        variant.offsets.push(offset);
        variant.bytes = offset + bytes;
        let (mask, misaligned) = (u64::MAX >> (64 - bits.min(64)), align - 1);
        variant.fields.push(Field { offset, slot: slot as usize, mask, misaligned });
        if let Argument::TensorMap(map) = argument {
            let [extents, strides] =
                [&map.extents, &map.strides].map(|sizes| sizes.iter().map(rename).collect());
            variant.maps.push((offset, TensorMap { index: slot, extents, strides, ..map.clone() }));
        }
    }
    (variant.bytes <= MAX_BYTES).then_some(variant)
}

fn renamed(size: &Size, rename: &impl Fn(u32) -> u32) -> Size {
    match size {
        Size::Const(_) => size.clone(),
        Size::Var(index) => Size::Var(rename(*index)),
        Size::Op(op, a, b) => Size::op(*op, renamed(a, rename), renamed(b, rename)),
    }
}
