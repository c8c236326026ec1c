//! `T.rocm`: the instructions that a script can name, a row for each.

use wavetile_ir::intrinsic::{Kind, Namespace, Registers, Row};
use wavetile_ir::{DType, Intrinsic};
use wavetile_lower::Context;

use crate::op;

fn llvm(name: &str) -> Intrinsic {
    Intrinsic::Llvm(format!("llvm.amdgcn.{name}").into())
}

pub fn namespaces() -> Vec<Namespace> {
    use DType::*;
    use Kind::*;
    let rows = vec![
        Row::new("s_setprio", Hint, llvm("s.setprio")).immediate("priority", I16, 0..=3),
        Row::new("sched_barrier", Hint, llvm("sched.barrier")).immediate("mask", I32, 0..=0x7FF),
        Row::new("readfirstlane", Effect, op::FIRST_LANE).takes("value", I32).gives(I32),
        Row::new("ds_bpermute", Effect, op::PERMUTE).takes("address", I32).takes("value", I32).gives(I32),
        Row::new("v_perm", Pure, llvm("perm"))
            .takes("high", U32)
            .takes("low", U32)
            .takes("selector", U32)
            .gives(U32),
        Row::new("mfma_f32_16x16x16_f16", Effect, llvm("mfma.f32.16x16x16f16"))
            .takes("a", Registers::vector(F16, 4))
            .takes("b", Registers::vector(F16, 4))
            .takes("c", Registers::vector(F32, 4))
            .fixed(I32, 0)
            .fixed(I32, 0)
            .fixed(I32, 0)
            .gives(Registers::vector(F32, 4))
            .only(&["gfx90a", "gfx942", "gfx950"]),
    ];
    vec![Namespace { name: "rocm".to_owned(), rows }]
}

/// A wave's accesses to shared memory are in order already, and only LLVM must be kept from moving them.
pub fn wave_barrier(cx: &mut Context, global: bool) {
    let fence = Intrinsic::Fence(if global { "workgroup" } else { "wavefront" }.into());
    for intrinsic in [fence.clone(), llvm("wave.barrier"), fence] {
        cx.call(intrinsic, &[], &[]);
    }
}
