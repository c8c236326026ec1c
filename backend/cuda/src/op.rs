//! NVIDIA's instructions, as tables.

use std::borrow::Cow;

use wavetile_ir::{Axis, DType, ExprId, Intrinsic, Layout, Op, Stmt, Type};
use wavetile_lower::Context;
use wavetile_lower::primitive::{MatrixInstruction, Slot};

const fn llvm(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(Cow::Borrowed(name))
}

const fn ptx(template: &'static str, constraints: &'static str) -> Intrinsic {
    Intrinsic::Assembly { template: Cow::Borrowed(template), constraints: Cow::Borrowed(constraints) }
}

/// Whether a statement is a call of this instruction.
pub fn is_call(stmt: &Stmt, intrinsic: &Intrinsic) -> bool {
    matches!(&stmt.op, Op::Call(call) if call.intrinsic == *intrinsic)
}

/// The threads of a warp, and of the four warps that share a `wgmma`.
pub const WARP: u32 = 32;
pub const WARPGROUP: u32 = 128;

/// `bar.sync`, for all threads: `(barrier)`.
pub const BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.all");
/// `bar.sync`, for some warps: `(barrier, threads)`.
pub const ROLE_BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.count");
/// `bar.arrive`: `(barrier, threads)`.
pub const BARRIER_ARRIVE: Intrinsic = ptx("bar.arrive $0, $1;", "r,r,~{memory}");
/// Every thread of the cluster meets.
pub const CLUSTER_BARRIER: Intrinsic =
    ptx("barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;", "~{memory}");
/// True in one lane of the warp, and always the same one.
pub const ELECT: Intrinsic = ptx("elect.sync _|$0, 0xffffffff;", "=b");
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
/// The same, in a workgroup of the cluster: `(barrier, its rank, whether this thread arrives)`.
pub const MBARRIER_ARRIVE_AT: Intrinsic = ptx(
    "{\n\t.reg .b32 far;\n\tmapa.shared::cluster.u32 far, $0, $1;\n\t@$2 mbarrier.arrive.shared::cluster.b64 _, [far];\n\t}",
    "r,r,b,~{memory}",
);
/// Shows new barriers to the cluster.
pub const MBARRIER_INIT_FENCE: Intrinsic = ptx("fence.mbarrier_init.release.cluster;", "~{memory}");
/// `(map)`.
pub const PREFETCH_TENSOR_MAP: Intrinsic = ptx("prefetch.tensormap [$0];", "l");
/// Closes a group of the thread's tensor stores, and waits for all its groups.
pub const BULK_COMMIT: Intrinsic = ptx("cp.async.bulk.commit_group;", "~{memory}");
pub const BULK_WAIT: Intrinsic = ptx("cp.async.bulk.wait_group 0;", "~{memory}");
/// Waits until all but the last groups have read their source: `(pending)`.
pub const BULK_WAIT_FOR_READS: Intrinsic = ptx("cp.async.bulk.wait_group.read $0;", "n,~{memory}");
/// Four matrices of 8×8 16-bit elements, to shared memory: `(the address of a row, words...)`.
pub const STORE_MATRICES: Intrinsic =
    ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};", "r,r,r,r,r,~{memory}");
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

/// A tensor copy from global to shared memory, that of one workgroup or of both in a pair:
/// `(destination, map, barrier, coordinates...)`.
pub fn tensor_load(rank: usize, to_both: bool) -> Intrinsic {
    let (multicast, mask) = if to_both { (".multicast::cluster", ", 3") } else { ("", "") };
    let operands = format!("[$0], [$1, {{{}}}], [$2]{mask}", placeholders(3, rank));
    Intrinsic::Assembly {
        template: format!(
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes{multicast} {operands};"
        )
        .into(),
        constraints: format!("r,l,r,{}~{{memory}}", "r,".repeat(rank)).into(),
    }
}

/// A tensor copy from shared to global memory, which one lane of the warp starts: `(source, map, coordinates...)`.
pub fn tensor_store(rank: usize) -> Intrinsic {
    let copy = format!(
        "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [$1, {{{}}}], [$0];",
        placeholders(2, rank)
    );
    Intrinsic::Assembly {
        template: format!("{{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\t@one {copy}\n\t}}")
            .into(),
        constraints: format!("r,l,{}~{{memory}}", "r,".repeat(rank)).into(),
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

pub static WGMMA: &[Wgmma] = &[
    Wgmma { input: DType::F16, output: DType::F32, types: "f32.f16.f16" },
    Wgmma { input: DType::BF16, output: DType::F32, types: "f32.bf16.bf16" },
    Wgmma { input: DType::F8E4M3, output: DType::F32, types: "f32.e4m3.e4m3" },
    Wgmma { input: DType::F8E5M2, output: DType::F32, types: "f32.e5m2.e5m2" },
    Wgmma { input: DType::I8, output: DType::I32, types: "s32.s8.s8" },
    Wgmma { input: DType::U8, output: DType::I32, types: "s32.u8.u8" },
];

impl Wgmma {
    pub const M: u32 = 64;

    pub fn k(&self) -> u32 {
        256 / self.input.bits()
    }

    /// Whether it sums in fewer bits than its accumulators have.
    pub fn is_coarse(&self) -> bool {
        self.input.is_float() && self.input.bits() == 8
    }

    /// Whether it can read an operand that has K down its rows.
    pub fn transposes(&self) -> bool {
        self.input.bits() == 16
    }

    pub fn has_width(&self, n: u32) -> bool {
        n.is_multiple_of(if self.input.is_float() || n <= 32 { 8 } else { 16 })
    }

    pub fn name(&self, n: u32) -> String {
        format!("wgmma.mma_async.sync.aligned.m{}n{n}k{}.{}", Self::M, self.k(), self.types)
    }

    /// The layout of 64 rows in which a lane holds `run` elements side by side: 2 in an accumulator, and a word's
    /// worth in an A in registers.
    pub fn layout(columns: u32, run: u32) -> Layout {
        let rows = warp_tile(run).with(0, Axis::Wave, 4);
        rows.with(1, Axis::Register, columns / (4 * run)).reshape(&[Self::M, columns])
    }

    /// `(accumulators..., a, b)`, where `a` is a descriptor, or four registers if it has no `rows_of_k` entry.
    /// `rows_of_k` says of each operand in shared memory whether K runs down its rows. Unless it `adds`, it takes
    /// no accumulators.
    pub fn intrinsic(&self, n: u32, rows_of_k: (Option<bool>, bool), adds: bool) -> Intrinsic {
        let (count, register) = (n as usize / 2, if self.output.is_float() { "f" } else { "r" });
        let (first, sums) = match adds {
            true => (2 * count, in_place(count, register)),
            false => (count, vec![format!("={register}"); count].join(",")),
        };
        let (a, a_constraints, a_count) = match rows_of_k.0 {
            Some(_) => (placeholders(first, 1), "l", 1),
            None => (format!("{{{}}}", placeholders(first, 4)), "r,r,r,r", 4),
        };
        let mut flags = vec![adds];
        flags.extend(self.input.is_float().then_some([true; 2]).into_iter().flatten());
        flags.extend(rows_of_k.0.into_iter().chain([rows_of_k.1]).filter(|_| self.transposes()));
        let flags: String = flags.into_iter().map(|flag| format!(", {}", u8::from(flag))).collect();
        let (d, b) = (placeholders(0, count), placeholders(first + a_count, 1));
        Intrinsic::Assembly {
            template: format!("{} {{{d}}}, {a}, {b}{flags};", self.name(n)).into(),
            constraints: format!("{sums},{a_constraints},l,~{{memory}}").into(),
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
            inputs: [DType::$input; 2],
            output: DType::$output,
            layouts: mma_16x8::<$run>,
            intrinsic: concat!("llvm.nvvm.mma.", $intrinsic),
            slots: &[
                Slot::Operand(0, DType::$operand, $length),
                Slot::Operand(1, DType::$operand, $length),
                Slot::Sums(DType::$output, 1),
            ],
        }),*]
    };
}

/// The matrix instructions of one warp.
pub static MMA: &[MatrixInstruction] = mma![
    "m16n8k16.f32.f16.f16.f32" "m16n8k16.row.col.f32.f32": F16 x 2 as F16 x 2 -> F32,
    "m16n8k16.f32.bf16.bf16.f32" "m16n8k16.row.col.bf16": BF16 x 2 as U32 x 1 -> F32,
    "m16n8k32.s32.s8.s8.s32" "m16n8k32.row.col.s8": I8 x 4 as U32 x 1 -> I32,
];
