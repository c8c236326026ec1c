//! The rows of `T.ptx` for the tensor cores, derived from the tables in [`op`].

use wavetile_ir::DType::*;
use wavetile_ir::Space::Shared;
use wavetile_ir::intrinsic::Kind::Effect;
use wavetile_ir::intrinsic::{Registers, Row};
use wavetile_ir::visit::Effect::Write;
use wavetile_ir::{Axis, Intrinsic};
use wavetile_lower::tile::primitive::Slot;

use super::{assembly, only, spelt};
use crate::op::{self, placeholders};
use crate::target_tags::TensorCores;

/// The values of N that scripts can name. Every row is built for every compilation, so these are the usual ones.
const WIDTHS: [u32; 8] = [8, 16, 32, 64, 96, 128, 192, 256];

pub fn rows() -> Vec<Row> {
    let mut rows: Vec<_> = op::MMA.iter().map(mma).collect();
    rows.extend(only(|generation| generation.converts_fp8, op::MMA_FP8.iter().map(mma).collect()));
    rows.extend(only(|generation| generation.cores == TensorCores::Warpgroup, wgmma()));
    rows.extend(only(|generation| generation.cores == TensorCores::TensorMemory, tcgen05()));
    rows
}

fn mma(instruction: &wavetile_lower::tile::primitive::MatrixInstruction) -> Row {
    let counts = (instruction.layouts)().map(|layout| layout.span(Axis::Register));
    let row = Row::new(instruction.name, Effect, Intrinsic::Llvm(instruction.intrinsic.into()));
    instruction.slots.iter().fold(row, |row, &slot| match slot {
        Slot::Operand(side, dtype, length) => {
            let word = wavetile_ir::Type { dtype, length };
            row.takes(["a", "b"][side], Registers::packed(instruction.inputs[side], counts[side], word))
        }
        Slot::Sums(dtype, _) => {
            let sums = Registers::packed(dtype, counts[2], dtype);
            row.takes("c", sums).gives(sums)
        }
        Slot::Scale(_) | Slot::Constant(..) => unreachable!("`mma.sync` takes only matrices"),
    })
}

fn wgmma() -> Vec<Row> {
    let mut rows = vec![
        Row::new("wgmma.fence", Effect, op::WGMMA_FENCE),
        Row::new("wgmma.commit_group", Effect, op::WGMMA_COMMIT),
        Row::new("wgmma.wait_group", Effect, op::WGMMA_WAIT).immediate("pending", I64, 0..=7),
    ];
    for (instruction, n) in op::WGMMA.iter().flat_map(|row| WIDTHS.map(|n| (row, n))) {
        let sums = Registers::packed(instruction.output, n / 2, instruction.output);
        for a_is_shared in [true, false] {
            let name =
                instruction.name(n).replace("mma_async.sync.aligned", if a_is_shared { "ss" } else { "rs" });
            let row = Row::new(&name, Effect, instruction.intrinsic(n, a_is_shared, true)).takes("d", sums);
            let a = if a_is_shared {
                I64.into()
            } else {
                Registers::packed(instruction.input, 128 / instruction.input.bits(), U32)
            };
            let mut row = row.takes("a", a).takes("b", I64).takes("adds", Bool);
            for side in ["transpose_a", "transpose_b"]
                .iter()
                .skip((!a_is_shared).into())
                .filter(|_| instruction.transposes())
            {
                row = row.immediate(side, I32, 0..=1);
            }
            rows.push(row.gives(sums));
        }
    }
    rows
}

/// The form that two workgroups of a cluster do together, if there is one. Its `commit` arrives in each of `ranks`.
fn for_a_pair(row: &Row) -> Option<Row> {
    let Intrinsic::Assembly { template, constraints } = &row.intrinsic else { return None };
    let (name, text) =
        (row.name.replace("tcgen05.", "tcgen05.pair."), template.replace("cta_group::1", "cta_group::2"));
    if row.intrinsic == op::TCGEN05_COMMIT {
        let intrinsic =
            assembly(&text.replace(".b64 [$0]", ".multicast::cluster.b64 [$0], $1"), "r,h,~{memory}");
        return Some(Row { name, intrinsic, ..row.clone() }.takes("ranks", U16));
    }
    (text != *template).then(|| Row { name, intrinsic: assembly(&text, constraints), ..row.clone() })
}

fn tcgen05() -> Vec<Row> {
    let mut rows = vec![
        Row::new("tcgen05.alloc", Effect, op::TENSOR_MEMORY_ALLOCATE)
            .address("dst", Shared, Write)
            .immediate("columns", I32, 32..=512),
        Row::new("tcgen05.dealloc", Effect, op::TENSOR_MEMORY_FREE).takes("address", I32).immediate(
            "columns",
            I32,
            32..=512,
        ),
        Row::new("tcgen05.commit", Effect, op::TCGEN05_COMMIT).address("barrier", Shared, Write),
        Row::new("tcgen05.fence.before_thread_sync", Effect, op::TCGEN05_FENCE_BEFORE),
        Row::new("tcgen05.fence.after_thread_sync", Effect, op::TCGEN05_FENCE_AFTER),
    ];
    let written = |name: &str, text: &str, constraints| Row::new(name, Effect, assembly(text, constraints));
    rows.push(
        written("tcgen05.cp.x128x256b", "tcgen05.cp.cta_group::1.128x256b [$0], $1;", "r,l,~{memory}")
            .takes("address", I32)
            .takes("src", I64),
    );
    rows.push(
        written("tcgen05.cp.scales", "tcgen05.cp.cta_group::1.32x128b.warpx4 [$0], $1;", "r,l,~{memory}")
            .takes("address", I32)
            .takes("src", I64),
    );
    let product = |row: Row, a| row.takes("d", I32).takes("a", a).takes("b", I64).takes("description", I32);
    for instruction in op::TCGEN05.iter().filter(|row| row.format == 0) {
        let name = format!("tcgen05.mma.{}", instruction.kind);
        rows.push(product(Row::new(&name, Effect, instruction.intrinsic()), I64).takes("adds", Bool));
        let text = format!("{} [$0], [$1], $2, $3, $4;", instruction.name());
        let name = format!("tcgen05.mma.ts.{}", instruction.kind);
        rows.push(product(written(&name, &text, "r,r,l,r,b,~{memory}"), I32).takes("adds", Bool));
    }
    for (kind, scales) in [("mxf8f6f4", 1), ("mxf4", 2)] {
        let text = format!(
            "tcgen05.mma.cta_group::1.kind::{kind}.block_scale.scale_vec::{scales}X [$0], $1, $2, $3, [$4], [$5], $6;"
        );
        let row = product(written(&format!("tcgen05.mma.{kind}"), &text, "r,l,l,r,r,r,b,~{memory}"), I64);
        rows.push(row.takes("scale_a", I32).takes("scale_b", I32).takes("adds", Bool));
    }
    rows.extend(rows.iter().filter_map(for_a_pair).collect::<Vec<_>>());
    // Each lane moves consecutive columns of its own row, and waits for them.
    for count in [1, 8, 32, 128] {
        let (numbers, form) =
            (Registers::packed(F32, count as u32, F32), format!("sync.aligned.32x32b.x{count}.b32"));
        let wait = |kind| format!(";\n\ttcgen05.wait::{kind}.sync.aligned");
        let operands = format!("{{{}}}, [${count}]{}", placeholders(0, count), wait("ld"));
        let load = spelt(
            &format!("tcgen05.ld.{form}"),
            Effect,
            &operands,
            &format!("{}r,~{{memory}}", "=f,".repeat(count)),
        );
        rows.push(Row { name: format!("tcgen05.ld.x{count}"), ..load }.takes("address", I32).gives(numbers));
        let operands = format!("[$0], {{{}}}{}", placeholders(1, count), wait("st"));
        let store = spelt(
            &format!("tcgen05.st.{form}"),
            Effect,
            &operands,
            &format!("r,{}~{{memory}}", "f,".repeat(count)),
        );
        rows.push(
            Row { name: format!("tcgen05.st.x{count}"), ..store }
                .takes("address", I32)
                .takes("values", numbers),
        );
    }
    rows
}
