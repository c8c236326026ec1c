//! The rows of `T.rocm` that need more than their operands: descriptors, the counts of a wait, and checks.

use std::borrow::Cow;

use wavetile_ir::{Binary, Call, DType, Diagnostic, Intrinsic, Op, visit};
use wavetile_lower::Context;

use super::memory;
use super::select::wait;
use crate::op;
use crate::target_tags::{Dpp, Features};

const fn request(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(Cow::Borrowed(name))
}

/// `(pending)`.
pub const WAIT_LDS: Intrinsic = request("wait for LDS");
pub const WAIT_GLOBAL: Intrinsic = request("wait for global memory");
/// `(base, size, offset)`, and then for a store its words, or for a fetch the wave's place and its bytes.
pub const LOAD: Intrinsic = request("buffer load");
pub const STORE: Intrinsic = request("buffer store");
pub const FETCH: Intrinsic = request("buffer load to LDS");

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| matches!(stmt.op, Op::Call(_))) {
        return Ok(());
    }
    cx.rewrite(|cx, op| {
        let Op::Call(mut call) = op else {
            cx.emit(op);
            return Ok(());
        };
        let number =
            |cx: &Context, index: usize| cx.as_int(call.arguments[index]).map(|number| number as u32);
        if [WAIT_LDS, WAIT_GLOBAL].contains(&call.intrinsic) {
            let (pending, is_lds) = (number(cx, 0), call.intrinsic == WAIT_LDS);
            wait(cx, pending.filter(|_| !is_lds), pending.filter(|_| is_lds));
            return Ok(());
        } else if [LOAD, STORE, FETCH].contains(&call.intrinsic) {
            through_descriptor(cx, &mut call);
        } else if let Some(control) = (call.intrinsic == op::DPP).then(|| number(cx, 2)).flatten() {
            check_control(cx, control)?;
        }
        cx.emit(Op::Call(call));
        Ok(())
    })
}

/// LLVM would encode any number, and the hardware does not say what it makes of the others.
fn check_control(cx: &Context, control: u32) -> Result<(), Diagnostic> {
    let exists = match control {
        ..=0xFF | 0x101..=0x10F | 0x111..=0x11F | 0x121..=0x12F | 0x140 | 0x141 | 0x150..=0x15F => true,
        0x130 | 0x134 | 0x138 | 0x13C | 0x142 | 0x143 => Features::of(cx.target()).dpp == Dpp::AcrossRows,
        0x160..=0x16F => Features::of(cx.target()).dpp == Dpp::RowXor,
        _ => false,
    };
    exists.then_some(()).ok_or_else(|| cx.error(format!("{} has no DPP control {control:#x}", cx.target())))
}

/// The first lane's base and size speak for the wave.
fn through_descriptor(cx: &mut Context, call: &mut Call) {
    let [base, size, offset, ref rest @ ..] = call.arguments[..] else { unreachable!("its row has these") };
    let zero = cx.i32(0);
    let size = cx.binary(Binary::Max, size, zero);
    let size = cx.cast(size, DType::U32);
    let words = memory::descriptor(cx, base, size)
        .map(|word| cx.call(op::FIRST_LANE, &[word], &[DType::U32.into()])[0]);
    let descriptor = cx.vector(&words);
    let named = |verb: &str, bytes| {
        Intrinsic::Llvm(format!("llvm.amdgcn.raw.buffer.{verb}.{}", op::buffer_type(bytes).1).into())
    };
    (call.intrinsic, call.arguments) = match *rest {
        [] => (named("load", cx.vars[call.results[0]].ty.bytes()), vec![descriptor, offset, zero, zero]),
        [value] => (named("store", cx.ty(value).bytes()), vec![value, descriptor, offset, zero, zero]),
        [place, bytes, ..] => (op::ASYNC_COPY, vec![descriptor, place, bytes, offset, zero, zero, zero]),
    };
}
