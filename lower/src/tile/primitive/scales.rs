//! Block scales where no matrix instruction applies them: the operands are scaled first, a block at a time.
//!
//! ```text
//!                                       for n in serial(K // 32):
//! gemm(a, b, c, scales=(s, t))    ->        wide_a[i, k] = a[i, n * 32 + k] * 2 ** (s[i, n] - 127), in bfloat16; ...
//!                                           gemm(wide_a, wide_b, c)
//! ```
//!
//! That is exact wherever the scaled element is a normal `float32`.

use wavetile_ir::{Access, Binary, DType, Diagnostic, ExprId, Gemm, Op, Region, Space};

use super::elementwise::offset_by;
use super::gemm_extents;
use crate::Context;

/// Emits the loop over blocks, in which `multiply` emits the GEMM that is left.
pub fn scaled(
    cx: &mut Context,
    gemm: &Gemm,
    multiply: impl FnOnce(&mut Context, Gemm) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let ([m, n, k], mut outcome) = (gemm_extents(gemm), Ok(()));
    let count = cx.i32(k / Gemm::SCALE_BLOCK);
    cx.serial(count, |cx, block| {
        let a = scale(cx, [&gemm.a, &gemm.scales[0]], gemm.transpose_a, m, block);
        let b = scale(cx, [&gemm.b, &gemm.scales[1]], !gemm.transpose_b, n, block);
        outcome = multiply(
            cx,
            Gemm { a, b, transpose_a: false, transpose_b: true, scales: Vec::new(), ..gemm.clone() },
        );
    });
    outcome
}

/// One block of an operand with this many rows, scaled. `turned` says that it has K in its rows.
fn scale(
    cx: &mut Context,
    [operand, scales]: [&Region; 2],
    turned: bool,
    rows: u32,
    block: ExprId,
) -> Region {
    let (name, shape) =
        (format!("{}, scaled", cx.kernel.buffers[operand.buffer].name), [rows, Gemm::SCALE_BLOCK]);
    let wide = cx.temporary(&name, Space::Shared, DType::BF16, &shape);
    cx.parallel(&shape, None, |cx, at| {
        let k = cx.add_scaled(at[1], block, Gemm::SCALE_BLOCK);
        let element = if turned { [k, at[0]] } else { [at[0], k] };
        let [value, exponent] = [(operand, element), (scales, [at[0], block])].map(|(region, at)| {
            let leading = vec![cx.i32(0); region.extents.len() - 2];
            let from = offset_by(cx, region, &[&leading, &at[..]].concat());
            cx.load(from, 1)
        });
        // 2⁻¹²⁷ and NaN each need the mantissa's first bit.
        let exponent = cx.cast(exponent, DType::U32);
        let (bits, below) =
            (cx.binary_int(Binary::Shl, exponent, 23), cx.binary_int(Binary::Sub, exponent, 1));
        let (is_usual, marked) =
            (cx.binary_int(Binary::Lt, below, 254), cx.binary_int(Binary::Or, bits, 1 << 22));
        let factor = cx.select(is_usual, bits, marked);
        let (value, factor) = (cx.cast(value, DType::F32), cx.reinterpret(factor, DType::F32));
        let product = cx.binary(Binary::Mul, value, factor);
        let value = crate::thread::narrow::upper_half(cx, product);
        cx.emit(Op::Store { to: Access { buffer: wide.buffer, indices: at.to_vec(), mask: None }, value });
    });
    wide
}
