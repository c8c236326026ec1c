//! What a unit's functions tell of each kernel, by how they launch it.

use num_integer::gcd;
use rustc_hash::FxHashMap;
use wavetile_ir::host::{Operand, Storage};
use wavetile_ir::launch::{Argument, Entry};
use wavetile_ir::{Kernel, Parameter, Size, SizeOp, Unit};

/// No access needs more, and whatever owns its memory has as much.
const ALIGNED: u32 = 16;

#[derive(Clone, Default)]
pub struct Launches {
    /// Whether any comes after another launch.
    pub follows: bool,
    /// For each argument that is ever a view, the bytes that its address is sure to be a multiple of.
    alignments: FxHashMap<u32, u32>,
}

/// One for each kernel.
pub fn of(unit: &Unit) -> Vec<Launches> {
    let mut all = vec![Launches::default(); unit.kernels.len()];
    for plan in &unit.plans {
        plan.launches().skip(1).for_each(|launch| all[launch.kernel as usize].follows = true);
        for (launch, _) in plan.all_launches() {
            for (place, operand) in (0..).zip(&launch.arguments) {
                if let Operand::Tensor(index) = *operand
                    && let Storage::View { offset, .. } = &plan.tensors[index as usize].storage
                {
                    let known = all[launch.kernel as usize].alignments.entry(place).or_insert(ALIGNED);
                    *known = gcd((*known).into(), divisor(offset)) as u32;
                }
            }
        }
    }
    all
}

/// A power of two that divides a size.
fn divisor(size: &Size) -> i128 {
    const LARGE: i128 = 1 << 32;
    match size {
        Size::Const(value) => gcd(LARGE, value.unsigned_abs().into()),
        Size::Op(SizeOp::Add | SizeOp::Sub | SizeOp::Min | SizeOp::Max | SizeOp::Mod, a, b) => {
            divisor(a).min(divisor(b))
        }
        Size::Op(SizeOp::Mul, a, b) => (divisor(a) * divisor(b)).min(LARGE),
        Size::Op(SizeOp::Div, a, b) => match **b {
            Size::Const(by @ 1..) if by.count_ones() == 1 => (divisor(a) / i128::from(by)).max(1),
            _ => 1,
        },
        _ => 1,
    }
}

impl Launches {
    /// If a view might not be aligned as the kernel's last specialization needs, one more that takes it.
    pub fn unaligned_specialization(&self, kernel: &Kernel, last: &Entry) -> Option<Kernel> {
        let needs = last.arguments.iter().filter_map(|argument| match argument {
            Argument::Pointer { index, align } => Some((*index, *align)),
            Argument::TensorMap(map) => Some((map.index, ALIGNED)),
            Argument::Scalar { .. } | Argument::Scratch { .. } | Argument::Origin { .. } => None,
        });
        let mut unaligned = None;
        for (index, _) in
            needs.filter(|(index, align)| self.alignments.get(index).is_some_and(|has| has < align))
        {
            if let Parameter::Tensor(buffer) = kernel.parameters[index as usize] {
                unaligned.get_or_insert_with(|| kernel.clone()).buffers[buffer].misaligned = true;
            }
        }
        unaligned
    }
}
