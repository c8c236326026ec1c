//! The instructions of the tensor cores.

use wavetile_ir::{Axis, DType, ExprId, Intrinsic, Layout, Type};
use wavetile_lower::Context;
use wavetile_lower::tile::primitive::{MatrixInstruction, Slot};

use super::{in_place, llvm, placeholders, ptx};

/// `wgmma.fence` and `wgmma.commit_group`.
pub const WGMMA_FENCE: Intrinsic = llvm("llvm.nvvm.wgmma.fence.sync.aligned");
pub const WGMMA_COMMIT: Intrinsic = llvm("llvm.nvvm.wgmma.commit_group.sync.aligned");
/// `wgmma.wait_group`: `(pending)`.
pub const WGMMA_WAIT: Intrinsic = llvm("llvm.nvvm.wgmma.wait_group.sync.aligned");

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
    Wgmma { input: DType::F32, output: DType::F32, types: "f32.tf32.tf32" },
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

    /// `(accumulators..., a, b, whether it adds, flags...)`. `a` is a descriptor or four registers. If it
    /// [transposes](Self::transposes), a flag says of each descriptor whether K runs down the rows.
    pub fn intrinsic(&self, n: u32, a_is_shared: bool, takes_accumulators: bool) -> Intrinsic {
        let (count, register) = (n as usize / 2, if self.output.is_float() { "f" } else { "r" });
        let (first, sums) = match takes_accumulators {
            true => (2 * count, in_place(count, register)),
            false => (count, vec![format!("={register}"); count].join(",")),
        };
        let (a, a_constraints, b) = match a_is_shared {
            true => (placeholders(first, 1), "l", first + 1),
            false => (format!("{{{}}}", placeholders(first, 4)), "r,r,r,r", first + 4),
        };
        let (signs, flags) = (
            if self.input.is_float() { ", 1, 1" } else { "" },
            usize::from(self.transposes()) << u8::from(a_is_shared),
        );
        let turns: String = (b + 2..b + 2 + flags).map(|index| format!(", ${index}")).collect();
        let (name, d, rest) = (self.name(n), placeholders(0, count), placeholders(b, 2));
        Intrinsic::Assembly {
            template: format!("{name} {{{d}}}, {a}, {rest}{signs}{turns};").into(),
            constraints: format!("{sums},{a_constraints},l,b,{}~{{memory}}", "n,".repeat(flags)).into(),
        }
    }
}

/// Takes columns of tensor memory, and writes their address to shared memory: `(where, columns)`.
pub const TENSOR_MEMORY_ALLOCATE: Intrinsic = ptx(
    "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], $1;\n\ttcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;",
    "r,n,~{memory}",
);
/// `(address, columns)`.
pub const TENSOR_MEMORY_FREE: Intrinsic =
    ptx("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, $1;", "r,n,~{memory}");
/// Order `tcgen05` instructions before and after a meeting of threads.
pub const TCGEN05_FENCE_BEFORE: Intrinsic = ptx("tcgen05.fence::before_thread_sync;", "~{memory}");
pub const TCGEN05_FENCE_AFTER: Intrinsic = ptx("tcgen05.fence::after_thread_sync;", "~{memory}");
/// Arrives once all the thread's earlier `tcgen05.mma` have finished: `(barrier)`.
pub const TCGEN05_COMMIT: Intrinsic =
    ptx("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$0];", "r,~{memory}");

/// Reads 16 rows of tensor memory into the layout of an accumulator, and waits for them: `(address)`.
pub fn tensor_memory_load(columns: u32, dtype: DType) -> Intrinsic {
    let (count, register) = (columns as usize / 2, if dtype.is_float() { "=f," } else { "=r," });
    let load = format!(
        "tcgen05.ld.sync.aligned.16x256b.x{}.b32 {{{}}}, [${count}];",
        columns / 8,
        placeholders(0, count)
    );
    Intrinsic::Assembly {
        template: format!("{load}\n\ttcgen05.wait::ld.sync.aligned;").into(),
        constraints: format!("{}r,~{{memory}}", register.repeat(count)).into(),
    }
}

/// One family of `tcgen05.mma`: 128 × N × 32 bytes of K, which one thread starts.
pub struct Tcgen05 {
    pub input: DType,
    pub output: DType,
    pub kind: &'static str,
    /// The input's number within its kind.
    pub format: u32,
}

pub static TCGEN05: &[Tcgen05] = &[
    Tcgen05 { input: DType::F16, output: DType::F32, kind: "f16", format: 0 },
    Tcgen05 { input: DType::BF16, output: DType::F32, kind: "f16", format: 1 },
    Tcgen05 { input: DType::F8E4M3, output: DType::F32, kind: "f8f6f4", format: 0 },
    Tcgen05 { input: DType::F8E5M2, output: DType::F32, kind: "f8f6f4", format: 1 },
    Tcgen05 { input: DType::U8, output: DType::I32, kind: "i8", format: 0 },
    Tcgen05 { input: DType::I8, output: DType::I32, kind: "i8", format: 1 },
];

impl Tcgen05 {
    pub const M: u32 = 128;

    pub fn name(&self) -> String {
        format!("tcgen05.mma.cta_group::1.kind::{}", self.kind)
    }

    /// The word that gives the types, the shape, and for A and B whether K runs down the rows.
    pub fn description(&self, n: u32, [a, b]: [bool; 2]) -> u32 {
        let types = if self.output.is_float() { 1 } else { 2 } << 4 | self.format << 7 | self.format << 10;
        types | u32::from(a) << 15 | u32::from(b) << 16 | (n / 8) << 17 | (Self::M / 16) << 24
    }

    /// `(accumulator's address, a, b, description, whether it adds)`.
    pub fn intrinsic(&self) -> Intrinsic {
        let template = format!("{} [$0], $1, $2, $3, $4;", self.name()).into();
        Intrinsic::Assembly { template, constraints: "r,l,l,r,b,~{memory}".into() }
    }

    /// The layout in which four warps read an accumulator: each reaches only its own 32 rows.
    pub fn layout(n: u32) -> Layout {
        let own = warp_tile(2).with(1, Axis::Register, n / 8).with(0, Axis::Register, 2);
        own.with(0, Axis::Wave, 4).reshape(&[Self::M, n])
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

/// Those for 8-bit floats, whose sums keep fewer bits than `float32` has.
pub static MMA_FP8: &[MatrixInstruction] = mma![
    "m16n8k32.f32.e4m3.e4m3.f32" "m16n8k32.row.col.f32.e4m3.e4m3.f32": F8E4M3 x 4 as U32 x 1 -> F32,
    "m16n8k32.f32.e5m2.e5m2.f32" "m16n8k32.row.col.f32.e5m2.e5m2.f32": F8E5M2 x 4 as U32 x 1 -> F32,
];

#[cfg(test)]
mod tests {
    use super::*;

    /// No Blackwell is at hand, so the words are those in Triton 3.6's PTX for a product of 128×128.
    #[test]
    fn tcgen05_is_described_as_triton_describes_it() {
        for (input, rows_of_k, word) in [
            (DType::BF16, [false, false], 0x820_0490),
            (DType::BF16, [true, true], 0x821_8490),
            (DType::F16, [false, true], 0x821_0010),
            (DType::F8E4M3, [false, false], 0x820_0010),
            (DType::F8E5M2, [false, false], 0x820_0490),
        ] {
            let row = TCGEN05.iter().find(|row| row.input == input).unwrap();
            assert_eq!(row.description(128, rows_of_k), word, "{input}");
        }
    }
}
