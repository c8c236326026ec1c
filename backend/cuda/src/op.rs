//! NVIDIA's instructions, as tables.

use std::borrow::Cow;

use wavetile_ir::{Axis, DType, ExprId, Intrinsic, Layout, Type};
use wavetile_lower::Context;
use wavetile_lower::primitive::MatrixInstruction;

const fn llvm(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(Cow::Borrowed(name))
}

const fn ptx(template: &'static str, constraints: &'static str) -> Intrinsic {
    Intrinsic::Assembly { template: Cow::Borrowed(template), constraints: Cow::Borrowed(constraints) }
}

/// `bar.sync`, for all threads: `(barrier)`.
pub const BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.all");
/// `bar.sync`, for some warps: `(barrier, threads)`.
pub const ROLE_BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.count");
/// `bar.warp.sync`: `(members)`.
pub const WARP_BARRIER: Intrinsic = llvm("llvm.nvvm.bar.warp.sync");
/// `shfl.sync.bfly` and `.idx`: `(members, value, lane, segment and clamp)`.
pub const SHUFFLE_XOR: Intrinsic = llvm("llvm.nvvm.shfl.sync.bfly.i32");
pub const SHUFFLE: Intrinsic = llvm("llvm.nvvm.shfl.sync.idx.i32");
/// `setmaxnreg.inc` and `.dec`: `(registers)`.
pub const CLAIM_REGISTERS: Intrinsic = llvm("llvm.nvvm.setmaxnreg.inc.sync.aligned.u32");
pub const YIELD_REGISTERS: Intrinsic = llvm("llvm.nvvm.setmaxnreg.dec.sync.aligned.u32");
/// Shows a thread's shared writes to the copy engine and the tensor cores.
pub const ASYNC_FENCE: Intrinsic = ptx("fence.proxy.async.shared::cta;", "~{memory}");
/// `(barrier, arrivals)`.
pub const MBARRIER_INIT: Intrinsic = ptx("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}");
/// `(barrier, bytes)`.
pub const MBARRIER_EXPECT: Intrinsic =
    ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}");
/// `(barrier, whether this thread arrives)`.
pub const MBARRIER_ARRIVE: Intrinsic = ptx("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b,~{memory}");
/// Waits for the end of the phase with a parity: `(barrier, parity)`.
pub const MBARRIER_WAIT: Intrinsic = ptx(
    "{\n\t.reg .pred done;\nagain:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n\t@!done bra again;\n\t}",
    "r,r,~{memory}",
);
/// `wgmma.fence` and `wgmma.commit_group`.
pub const WGMMA_FENCE: Intrinsic = llvm("llvm.nvvm.wgmma.fence.sync.aligned");
pub const WGMMA_COMMIT: Intrinsic = llvm("llvm.nvvm.wgmma.commit_group.sync.aligned");
/// `wgmma.wait_group`: `(pending)`.
pub const WGMMA_WAIT: Intrinsic = llvm("llvm.nvvm.wgmma.wait_group.sync.aligned");

/// `$first, $first + 1, ...`
fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|index| format!("${index}")).collect::<Vec<_>>().join(", ")
}

/// The constraints of `count` results that start as the first arguments.
fn in_place(count: usize, constraint: &str) -> String {
    let results = std::iter::repeat_n(format!("={constraint}"), count);
    results.chain((0..count).map(|index| index.to_string())).collect::<Vec<_>>().join(",")
}

/// The words that move this many bytes, their constraint, and the instruction's suffix.
pub fn words(bytes: u32) -> (Type, &'static str, &'static str) {
    let (dtype, length, constraint, suffix) = match bytes {
        2 => (DType::U16, 1, "h", "b16"),
        4 => (DType::U32, 1, "r", "b32"),
        8 => (DType::U32, 2, "r", "v2.b32"),
        _ => (DType::U32, 4, "r", "v4.b32"),
    };
    (Type { dtype, length }, constraint, suffix)
}

/// A load from global memory that leaves its words as they were where it is not done:
/// `(words..., address, offset, predicate)`.
pub fn load_if(bytes: u32, read_only: bool) -> Intrinsic {
    let (Type { length, .. }, constraint, suffix) = words(bytes);
    let (count, cache) = (length as usize, if read_only { ".nc" } else { "" });
    let (results, first) = (placeholders(0, count), 2 * count);
    Intrinsic::Assembly {
        template: format!(
            "@${} ld.global{cache}.{suffix} {{{results}}}, [${first}+${}];",
            first + 2,
            first + 1
        )
        .into(),
        constraints: format!("{},l,n,b,~{{memory}}", in_place(count, constraint)).into(),
    }
}

/// A store to global memory: `(words..., address, offset, predicate)`.
pub fn store_if(bytes: u32) -> Intrinsic {
    let (Type { length, .. }, constraint, suffix) = words(bytes);
    let count = length as usize;
    Intrinsic::Assembly {
        template: format!(
            "@${} st.global.{suffix} [${count}+${}], {{{}}};",
            count + 2,
            count + 1,
            placeholders(0, count)
        )
        .into(),
        constraints: format!("{}l,n,b,~{{memory}}", format!("{constraint},").repeat(count)).into(),
    }
}

/// A tensor copy from global to shared memory: `(destination, map, barrier, coordinates...)`.
pub fn tensor_load(rank: usize) -> Intrinsic {
    let operands = format!("[$0], [$1, {{{}}}], [$2]", placeholders(3, rank));
    Intrinsic::Assembly {
        template: format!(
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes {operands};"
        )
        .into(),
        constraints: format!("r,l,r,{}~{{memory}}", "r,".repeat(rank)).into(),
    }
}

/// Emits nothing, but has registers hold these values at this point, and keeps their uses after it. The
/// compiler does not know that `wgmma` reads and writes registers until it has been waited for.
pub fn settle(cx: &mut Context, values: &[ExprId]) -> Vec<ExprId> {
    let types: Vec<Type> = values.iter().map(|&value| cx.ty(value)).collect();
    let constraints = format!(
        "{},~{{memory}}",
        in_place(values.len(), if types[0].dtype == DType::F32 { "f" } else { "r" })
    );
    cx.call(Intrinsic::Assembly { template: "".into(), constraints: constraints.into() }, values, &types)
}

/// One family of `wgmma`: 64 × N × 32 bytes of K, by four warps.
pub struct Wgmma {
    pub input: DType,
    pub output: DType,
    types: &'static str,
}

/// The fp8 forms are left out: they sum in less than `float32`, which a GEMM's meaning does not allow.
pub static WGMMA: &[Wgmma] = &[
    Wgmma { input: DType::F16, output: DType::F32, types: "f32.f16.f16" },
    Wgmma { input: DType::BF16, output: DType::F32, types: "f32.bf16.bf16" },
];

impl Wgmma {
    pub const M: u32 = 64;
    pub const K: u32 = 16;

    pub fn name(&self, n: u32) -> String {
        format!("wgmma.mma_async.sync.aligned.m{}n{n}k{}.{}", Self::M, Self::K, self.types)
    }

    /// The layout of the accumulator, and with `n` = K that of an A in registers.
    pub fn layout(n: u32) -> Layout {
        warp_tile(2).with(0, Axis::Wave, 4).with(1, Axis::Register, n / 8).reshape(&[Self::M, n])
    }

    /// `(accumulators..., a, b)`, where `a` is a descriptor, or four registers if it has no `rows_of_k` entry.
    /// `rows_of_k` says of each operand in shared memory whether K runs down its rows.
    pub fn intrinsic(&self, n: u32, rows_of_k: (Option<bool>, bool)) -> Intrinsic {
        let count = n as usize / 2;
        let (a, a_constraints, a_count) = match rows_of_k.0 {
            Some(_) => (placeholders(2 * count, 1), "l", 1),
            None => (format!("{{{}}}", placeholders(2 * count, 4)), "r,r,r,r", 4),
        };
        let flags: String = rows_of_k
            .0
            .into_iter()
            .chain([rows_of_k.1])
            .map(|flag| format!(", {}", u8::from(flag)))
            .collect();
        let (sums, b) = (placeholders(0, count), placeholders(2 * count + a_count, 1));
        Intrinsic::Assembly {
            template: format!("{} {{{sums}}}, {a}, {b}, 1, 1, 1{flags};", self.name(n)).into(),
            constraints: format!("{},{a_constraints},l,~{{memory}}", in_place(count, "f")).into(),
        }
    }
}

/// Eight rows of four lanes, each with `run` consecutive elements.
fn quad_rows(run: u32) -> Layout {
    Layout::new(&[8, 4 * run]).with(1, Axis::Register, run).with(1, Axis::Lane, 4).with(0, Axis::Lane, 8)
}

/// Two of those, one above the other.
fn warp_tile(run: u32) -> Layout {
    quad_rows(run).with(0, Axis::Register, 2).reshape(&[16, 4 * run])
}

/// The layouts of a 16×8 `mma` in which a register holds `RUN` elements.
fn mma_16x8<const RUN: u32>() -> [Layout; 3] {
    let a = warp_tile(RUN).with(1, Axis::Register, 2).reshape(&[16, 8 * RUN]);
    [a, quad_rows(RUN).with(1, Axis::Register, 2).reshape(&[8, 8 * RUN]), warp_tile(2)]
}

macro_rules! mma {
    ($($name:literal $intrinsic:literal: $input:ident x $run:literal as $operand:ident x $length:literal -> $output:ident,)*) => {
        &[$(MatrixInstruction {
            name: concat!("mma.sync.aligned.", $name),
            input: DType::$input,
            output: DType::$output,
            layouts: mma_16x8::<$run>,
            intrinsic: concat!("llvm.nvvm.mma.", $intrinsic),
            operand: Type { dtype: DType::$operand, length: $length },
            accumulator: Type { dtype: DType::$output, length: 1 },
            modifiers: &[],
        }),*]
    };
}

/// The matrix instructions of one warp.
pub static MMA: &[MatrixInstruction] = mma![
    "m16n8k16.f32.f16.f16.f32" "m16n8k16.row.col.f32.f32": F16 x 2 as F16 x 2 -> F32,
    "m16n8k16.f32.bf16.bf16.f32" "m16n8k16.row.col.bf16": BF16 x 2 as U32 x 1 -> F32,
    "m16n8k32.s32.s8.s8.s32" "m16n8k32.row.col.s8": I8 x 4 as U32 x 1 -> I32,
];
