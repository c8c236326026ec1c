//! Copies of an accumulator to a 16-bit shared tile by `stmatrix`, which writes 16×16 elements at once.
//!
//! As with [`ldmatrix`](super::mma), it is first written as a call that stands for the exchange between the lanes, and
//! each lane's store of a row, so that it is swizzled like any other. Selection joins the two.

use std::borrow::Cow;

use wavetile_ir::{Axis, Binary, DType, Intrinsic, Op, Primitive, Type};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::{Site, Variant};

use super::store::{matrices, own_pieces};

/// Stands for the exchange: `(four words)`. It gives the lane's row.
pub const EXCHANGE: Intrinsic = Intrinsic::Llvm(Cow::Borrowed("exchange into rows"));
/// The elements of a row, which has 16 bytes.
pub const ROW: u32 = 8;

pub struct Stmatrix;

impl Variant for Stmatrix {
    fn name(&self) -> &'static str {
        "stmatrix"
    }

    fn priority(&self) -> i32 {
        0
    }

    /// Only the pass `stmatrix` chooses it, once layouts are known.
    fn accepts(&self, _: &mut Context, _: &Primitive, _: &Site) -> Option<Result<(), String>> {
        None
    }

    fn prepare(&self, _: &mut Context, _: Primitive) {
        unreachable!("it accepts nothing")
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Copy { from, to } = primitive else { unreachable!() };
        let (layout, values) = (cx.layout(from.buffer).clone(), cx.read_registers(from.buffer));
        let (thread, row) = (cx.thread(), Type { dtype: cx.element_type(to.buffer), length: ROW });
        let half = cx.digit(thread, 16, 2);
        let mut origin = [cx.digit(thread, 1, 16), cx.binary_int(Binary::Mul, half, ROW)];
        for (dim, index) in origin.iter_mut().enumerate() {
            for (digit, weight) in layout.weighted(dim).filter(|(digit, _)| digit.axis == Axis::Wave) {
                let value = cx.thread_digit(&layout, digit);
                *index = cx.add_scaled(*index, value, weight);
            }
        }
        let body = cx.block(|cx| {
            for corner in own_pieces(&layout, 16).expect("it was planned") {
                let own = matrices(0).map(|[down, across]| {
                    values[layout.place(&[corner[0] + down, corner[1] + across], Axis::Register) as usize]
                });
                let words = cx.pack(&own, DType::U32.into());
                let (value, always) = (cx.call(EXCHANGE, &words, &[row])[0], cx.bool(true));
                let at = [0, 1].map(|dim| cx.binary_int(Binary::Add, origin[dim], corner[dim]));
                let to = cx.flatten(to.buffer, &at, always);
                cx.emit(Op::Store { to, value });
            }
        });
        cx.emit(Op::NoBarrier { body });
    }
}
