//! Shuffles and reductions across lanes. DPP and `permlane` take a few cycles, and the permutes through LDS about fifty.

use wavetile_ir::{Binary, Combine, DType, ExprId, Type};
use wavetile_lower::Context;
use wavetile_lower::tile::primitive::{by_shuffles, combined};

use crate::op;
use crate::target_tags::{Dpp, Features};

const WORD: Type = Type { dtype: DType::U32, length: 1 };

// DPP's controls. A row is 16 lanes.
const ROW_SHIFT_LEFT: i32 = 0x100;
const ROW_SHIFT_RIGHT: i32 = 0x110;
const ROW_ROTATE: i32 = 0x120;
const HALF_ROW_MIRROR: i32 = 0x141;
const FROM_PREVIOUS_ROW: i32 = 0x142;
const FROM_PREVIOUS_HALF: i32 = 0x143;
const ROW_XOR: i32 = 0x160;

/// `word` from another lane, in the quarters of each row that `banks` names; `old` in the others.
fn dpp(cx: &mut Context, old: ExprId, word: ExprId, control: i32, banks: i32) -> ExprId {
    let arguments = [old, word, cx.i32(control), cx.i32(0xF), cx.i32(banks), cx.bool(banks == 0xF)];
    cx.call(op::DPP, &arguments, &[WORD])[0]
}

/// Another lane's word.
pub fn shuffle(cx: &mut Context, word: ExprId, lane: ExprId, xor: bool, width: u32) -> ExprId {
    let lane = cx.binary_int(Binary::And, lane, width - 1);
    let has_row_xor = Features::of(cx.target()).dpp == Dpp::RowXor;
    match cx.as_int(lane).filter(|_| xor).map(|mask| mask as i32) {
        Some(0) => word,
        Some(mask @ 1..=3) => dpp(cx, word, word, (0..4).map(|lane| (lane ^ mask) << (2 * lane)).sum(), 0xF),
        Some(mask @ ..16) if has_row_xor => dpp(cx, word, word, ROW_XOR + mask, 0xF),
        Some(mask) if has_row_xor => {
            let selectors =
                |first: i32| (0..8).map(|n| i64::from(((first + n) ^ mask) & 15) << (4 * n)).sum::<i64>();
            let arguments =
                [word, word, cx.i32(selectors(0)), cx.i32(selectors(8)), cx.bool(true), cx.bool(false)];
            cx.call(op::OTHER_ROW, &arguments, &[WORD])[0]
        }
        Some(4) => {
            let half = dpp(cx, word, word, ROW_SHIFT_LEFT + 4, 0b0101);
            dpp(cx, half, word, ROW_SHIFT_RIGHT + 4, 0b1010)
        }
        Some(8) => dpp(cx, word, word, ROW_ROTATE + 8, 0xF),
        Some(mask @ ..32) => {
            let pattern = cx.i32(mask << 10 | 0x1F);
            cx.call(op::SWIZZLE, &[word, pattern], &[WORD])[0]
        }
        _ => {
            let thread = cx.thread();
            let wave_size = cx.target().architecture.wave_size;
            let kept = cx.binary_int(Binary::And, thread, wave_size - if xor { 1 } else { width });
            let source = cx.binary(Binary::Xor, kept, lane);
            let address = cx.binary_int(Binary::Mul, source, 4);
            cx.call(op::PERMUTE, &[address, word], &[WORD])[0]
        }
    }
}

/// Combines a value over the lanes that differ in these bits.
pub fn reduce(cx: &mut Context, combine: Combine, mut value: ExprId, bits: &[u32]) -> ExprId {
    let features = Features::of(cx.target());
    let dtype = cx.dtype(value);
    let with = |cx: &mut Context, value, control| {
        let other = cx.by_words(value, |cx, word| dpp(cx, word, word, control, 0xF));
        combined(cx, combine, value, other)
    };
    for (done, &bit) in bits.iter().enumerate() {
        // Once the lanes under this bit agree, any of them will do for a partner.
        let all_agree = bit == 1 << done && features.dpp == Dpp::AcrossRows;
        value = match bit {
            4 if all_agree => with(cx, value, HALF_ROW_MIRROR),
            16 if all_agree && bits.len() == 6 => {
                let rows = with(cx, value, FROM_PREVIOUS_ROW);
                let (total, last) = (with(cx, rows, FROM_PREVIOUS_HALF), cx.i32(63));
                return cx.by_words(total, |cx, word| cx.call(op::READ_LANE, &[word, last], &[WORD])[0]);
            }
            16 | 32 if features.has_lane_swaps && dtype.bits() == 32 => {
                let (word, no) = (cx.reinterpret(value, WORD), cx.bool(false));
                let swap = if bit == 16 { op::SWAP_ROWS } else { op::SWAP_HALVES };
                let both = cx.call(swap, &[word, word, no, no], &[WORD; 2]);
                let [a, b] = [0, 1].map(|side| cx.reinterpret(both[side], dtype));
                combined(cx, combine, a, b)
            }
            _ => by_shuffles(cx, combine, value, &[bit]),
        };
    }
    value
}
