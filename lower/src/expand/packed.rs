//! Turns accesses to 4-bit elements into accesses to bytes. A tensor has two to a byte, the low half first.
//! Shared memory has one to a byte, so that any thread can write any element. In a tensor, an element that is
//! stored without its neighbour takes two atomics.

use wavetile_ir::{Access, Binary, BufferId, Combine, DType, Diagnostic, ExprId, Op, Space, Unary};

use crate::Context;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_packed =
        |&buffer: &BufferId| cx.space(buffer) != Space::Local && cx.element_type(buffer).bits() < 8;
    let packed: Vec<BufferId> = cx.kernel.buffers.keys().filter(is_packed).collect();
    if packed.is_empty() {
        return Ok(());
    }
    packed.iter().for_each(|&buffer| cx.kernel.buffers[buffer].dtype = DType::U8);
    let mut outcome = Ok(());
    cx.replace(|cx, op| {
        let access = op.accesses().find(|access| packed.contains(&access.buffer))?;
        let per_byte = if cx.space(access.buffer) == Space::Global { 2 } else { 1 };
        let (bytes, first_half) =
            if per_byte == 2 { halved(cx, access) } else { (access.clone(), cx.int(DType::U8, 0)) };
        match *op {
            Op::Load { result, .. } => {
                let ty = cx.vars[result].ty;
                let loaded = cx.load(bytes, ty.length.div_ceil(per_byte));
                let element = |index| {
                    let (byte, half) = (
                        cx.extract(loaded, index / per_byte),
                        cx.binary_int(Binary::Add, first_half, index % per_byte),
                    );
                    let shift = cx.binary_int(Binary::Mul, half, 4);
                    let bits = cx.binary(Binary::Shr, byte, shift);
                    let bits = cx.cast(bits, DType::U4);
                    cx.reinterpret(bits, ty.dtype)
                };
                let elements: Vec<_> = (0..ty.length).map(element).collect();
                Some(vec![cx.vector(&elements)])
            }
            Op::Store { value, .. } if cx.ty(value).length >= per_byte => {
                let mut items = vec![cx.int(DType::U8, 0); (cx.ty(value).length / per_byte) as usize];
                for index in 0..cx.ty(value).length {
                    let element = cx.extract(value, index);
                    let bits = cx.reinterpret(element, DType::U4);
                    let (bits, byte) = (cx.cast(bits, DType::U8), &mut items[(index / per_byte) as usize]);
                    *byte = cx.add_scaled(*byte, bits, 1 << (4 * (index % per_byte)));
                }
                let value = cx.vector(&items);
                cx.emit(Op::Store { to: bytes, value });
                Some(Vec::new())
            }
            Op::Store { value, .. } => {
                // Whatever the order of several threads that store one value, the element ends up with it.
                let (bits, shift) =
                    (cx.reinterpret(value, DType::U4), cx.binary_int(Binary::Mul, first_half, 4));
                let [ones, zeros] = [bits, cx.unary(Unary::Not, bits)].map(|bits| {
                    let byte = cx.cast(bits, DType::U8);
                    cx.binary(Binary::Shl, byte, shift)
                });
                for (combine, value) in [(Combine::And, cx.unary(Unary::Not, zeros)), (Combine::Or, ones)] {
                    cx.emit(Op::Atomic { combine, to: bytes.clone(), value, result: None });
                }
                Some(Vec::new())
            }
            _ => {
                outcome = Err(cx.error("an atomic needs elements of a byte or more"));
                None
            }
        }
    })?;
    outcome
}

/// The byte that holds a global element, and which half of it does.
fn halved(cx: &mut Context, access: &Access) -> (Access, ExprId) {
    let dtype = cx.dtype(access.indices[1]);
    let odd = cx.binary_int(Binary::Mod, access.indices[0], 2);
    let odd = cx.cast(odd, dtype);
    let own = cx.add(access.indices[1], odd);
    let [base, own, half] =
        [(Binary::Div, access.indices[0]), (Binary::Div, own), (Binary::Mod, own)].map(|(op, value)| {
            let result = cx.binary_int(op, value, 2);
            cx.simplify(result)
        });
    (Access { indices: vec![base, own], ..access.clone() }, cx.cast(half, DType::U8))
}
