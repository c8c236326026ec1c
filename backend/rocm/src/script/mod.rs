//! `T.rocm`: the instructions that a script can name, a row for each.

use wavetile_ir::intrinsic::{Kind, Namespace, Registers, Row};
use wavetile_ir::visit::Effect::{Read, Write};
use wavetile_ir::{Axis, DType, Intrinsic, Space, Type};
use wavetile_lower::Context;
use wavetile_lower::tile::primitive::Slot;

use crate::op::{self, matrix};
use crate::passes::{intrinsics, select};
use crate::target_tags::Generation::{self, *};

const CDNA: &[Generation] = &[Cdna2, Cdna3, Cdna4];
const RDNA: &[Generation] = &[Rdna3, Rdna4];

fn llvm(name: &str) -> Intrinsic {
    Intrinsic::Llvm(format!("llvm.amdgcn.{name}").into())
}

fn only(generations: &[Generation], row: Row) -> Row {
    row.only(&Generation::architectures(generations))
}

pub fn namespaces() -> Vec<Namespace> {
    let products = matrix::TABLES.iter().copied().flatten().map(product);
    let rows = [scheduling(), lanes(), memory(), arithmetic(), products.collect()].concat();
    vec![Namespace { name: "rocm".to_owned(), rows }]
}

fn scheduling() -> Vec<Row> {
    use DType::*;
    use Kind::*;
    vec![
        Row::new("s_setprio", Hint, op::PRIORITY).immediate("priority", I16, 0..=3),
        Row::new("s_sleep", Hint, llvm("s.sleep")).immediate("count", I32, 0..=127),
        Row::new("sched_barrier", Hint, op::SCHEDULING_BARRIER).immediate("mask", I32, 0..=0x7FF),
        Row::new("sched_group_barrier", Hint, llvm("sched.group.barrier"))
            .immediate("mask", I32, 1..=0x7FF)
            .immediate("size", I32, 1..=256)
            .immediate("group", I32, 0..=15),
        Row::new("s_barrier", Effect, op::BARRIER).synchronising(),
        Row::new("wait_lds", Wait, intrinsics::WAIT_LDS).immediate("pending", I32, 0..=15),
        only(CDNA, Row::new("wait_global", Wait, intrinsics::WAIT_GLOBAL).immediate("pending", I32, 0..=63)),
    ]
}

fn lanes() -> Vec<Row> {
    use DType::*;
    use Kind::*;
    let moves = |name: &str, intrinsic| Row::new(name, Effect, intrinsic).takes("value", I32);
    let rows = |name: &str| {
        let row = Row::new(name, Effect, llvm(&format!("{name}.i32"))).takes("old", I32).takes("value", I32);
        let row = row.immediate("low", U32, 0..=u32::MAX.into()).immediate("high", U32, 0..=u32::MAX.into());
        only(RDNA, row.fixed(Bool, 0).fixed(Bool, 0).gives(I32))
    };
    let swap = |name, intrinsic| {
        let row = Row::new(name, Effect, intrinsic).takes("a", I32).takes("b", I32);
        only(&[Cdna4], row.fixed(Bool, 0).fixed(Bool, 0).gives(I32).gives(I32))
    };
    vec![
        moves("readfirstlane", op::FIRST_LANE).gives(I32),
        moves("readlane", op::READ_LANE).takes("lane", I32).gives(I32),
        moves("ds_swizzle", op::SWIZZLE).immediate("pattern", I32, 0..=0x80FF).gives(I32),
        Row::new("ds_bpermute", Effect, op::PERMUTE).takes("address", I32).takes("value", I32).gives(I32),
        Row::new("dpp", Effect, op::DPP)
            .takes("old", I32)
            .takes("value", I32)
            .immediate("control", I32, 0..=0x16F)
            .immediate("row_mask", I32, 0..=15)
            .immediate("bank_mask", I32, 0..=15)
            .fixed(Bool, 0)
            .gives(I32),
        rows("permlane16"),
        rows("permlanex16"),
        swap("permlane16_swap", op::SWAP_ROWS),
        swap("permlane32_swap", op::SWAP_HALVES),
    ]
}

fn memory() -> Vec<Row> {
    use DType::*;
    use Kind::*;
    let buffer =
        |row: Row, effect| row.address("base", Space::Global, effect).takes("size", I32).takes("offset", I32);
    let fetch = |bits: i64| {
        let row = buffer(Row::new(&format!("buffer_load_lds_b{bits}"), Effect, intrinsics::FETCH), Read);
        row.address("to", Space::Shared, Write).fixed(I32, bits / 8)
    };
    let mut rows = vec![only(CDNA, fetch(32)), only(&[Cdna4], fetch(128))];
    for count in [1, 2, 4] {
        let (words, bits) = (Registers::vector(U32, count), 32 * count);
        rows.push(
            buffer(Row::new(&format!("buffer_load_b{bits}"), Effect, intrinsics::LOAD), Read).gives(words),
        );
        rows.push(
            buffer(Row::new(&format!("buffer_store_b{bits}"), Effect, intrinsics::STORE), Write)
                .takes("words", words),
        );
    }
    for dtype in [F16, BF16, I8, F8E4M3, F8E5M2] {
        let (bits, intrinsic, word) =
            op::TRANSPOSING_READS.iter().find(|row| row.0 == dtype.bits()).expect("it has one");
        let row = Row::new(&format!("ds_read_tr.{dtype}"), Effect, intrinsic.clone()).address(
            "from",
            Space::Shared,
            Read,
        );
        rows.push(only(&[Cdna4], row.gives(Registers::packed(dtype, 64 / bits, *word))));
    }
    rows
}

fn arithmetic() -> Vec<Row> {
    use DType::*;
    use Kind::*;
    let fused = |name, dtype: DType| {
        let (pair, intrinsic) = (Registers::vector(dtype, 2), format!("llvm.fma.v2f{}", dtype.bits()));
        Row::new(name, Pure, Intrinsic::Llvm(intrinsic.into()))
            .takes("a", pair)
            .takes("b", pair)
            .takes("c", pair)
            .gives(pair)
    };
    let halves = Registers::vector(F16, 2);
    vec![
        Row::new("v_perm", Pure, llvm("perm"))
            .takes("high", U32)
            .takes("low", U32)
            .takes("selector", U32)
            .gives(U32),
        Row::new("v_dot2_f32_f16", Pure, llvm("fdot2"))
            .takes("a", halves)
            .takes("b", halves)
            .takes("c", F32)
            .fixed(Bool, 0)
            .gives(F32),
        fused("v_pk_fma_f16", F16),
        only(CDNA, fused("v_pk_fma_f32", F32)),
    ]
}

/// A matrix instruction by its mnemonic, and then the types of `a` and `b` if that leaves them open.
fn product((generations, instruction): &matrix::Row) -> Row {
    let ([a, b], counts) =
        (instruction.inputs, (instruction.layouts)().map(|layout| layout.span(Axis::Register)));
    let mut name = instruction.name.trim_start_matches("v_").to_owned();
    if name.ends_with("f8f6f4") || name.ends_with("iu8") {
        name = format!("{name}.{a}.{b}");
    }
    let row = Row::new(&name, Kind::Effect, Intrinsic::Llvm(instruction.intrinsic.into()));
    instruction.slots.iter().fold(only(generations, row), |row, &slot| match slot {
        Slot::Operand(side, dtype, length) => {
            row.takes(["a", "b"][side], Registers::packed([a, b][side], counts[side], Type { dtype, length }))
        }
        Slot::Sums(dtype, length) => {
            row.takes("c", Registers::vector(dtype, length)).gives(Registers::vector(dtype, length))
        }
        Slot::Scale(side) => row.takes(["scale_a", "scale_b"][side], DType::I32),
        Slot::Constant(dtype, value) => row.fixed(dtype, value.into()),
    })
}

/// A wave's accesses to shared memory are in order already, and only LLVM must be kept from moving them.
pub fn wave_barrier(cx: &mut Context, global: bool) {
    let fence = Intrinsic::Fence(if global { "workgroup" } else { "wavefront" }.into());
    cx.call(fence.clone(), &[], &[]);
    if global {
        select::wait_for_all(cx);
    }
    for intrinsic in [llvm("wave.barrier"), fence] {
        cx.call(intrinsic, &[], &[]);
    }
}
