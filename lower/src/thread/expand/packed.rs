//! Turns accesses to 4-bit elements into accesses to bytes. A tensor has two to a byte, the low half first, and an
//! element that is stored without its neighbour takes two atomics. A tile or an array has two to a byte if no store
//! parts them, and otherwise one.

use rustc_hash::FxHashMap;
use wavetile_ir::{
    Access, Binary, BufferId, Combine, DType, Diagnostic, Expr, ExprId, Op, Space, Type, Unary, visit,
};

use crate::Context;

/// The most bytes of one access.
const VECTOR_BYTES: u32 = 16;

/// Makes a buffer one of bytes, and returns how many elements each holds.
fn repack(cx: &mut Context, buffer: BufferId, is_settled: bool) -> u32 {
    let is_parted = cx.is_pinned(buffer)
        || is_settled
        || visit::any(&cx.kernel.body, &mut |stmt| match &stmt.op {
            Op::Store { to, value } => to.buffer == buffer && cx.ty(*value).length == 1,
            _ => false,
        });
    let (mut data, has_odd_rows) = (cx.kernel.buffers[buffer].clone(), |stride: u32, extent: u32| {
        stride % 2 == 1 && (stride > 1 || extent % 2 == 1)
    });
    let digits = || data.layout.iter().flat_map(|layout| layout.dims.iter().flatten());
    let is_whole = data.space == Space::Global
        || !is_parted && !digits().any(|digit| has_odd_rows(digit.stride, digit.extent));
    if is_whole && data.space == Space::Local {
        let count = cx.kernel.shape(buffer)[0].div_ceil(2);
        data.shape = vec![cx.i32(count)];
    }
    if let Some(layout) = data.layout.as_mut().filter(|_| is_whole) {
        for (dim, digits) in layout.dims.iter_mut().enumerate() {
            for digit in digits.iter_mut() {
                if digit.stride > 1 {
                    digit.stride /= 2;
                    continue;
                }
                digit.extent /= 2;
                layout.shape[dim] = layout.shape[dim].div_ceil(2);
                data.shape[dim] = cx.i32(layout.shape[dim]);
            }
        }
    }
    data.dtype = DType::U8;
    cx.kernel.buffers[buffer] = data;
    1 + u32::from(is_whole)
}

/// The half of a byte that `half` counts, as an element.
fn element(cx: &mut Context, byte: ExprId, half: ExprId, dtype: DType) -> ExprId {
    let shift = cx.binary_int(Binary::Mul, half, 4);
    let bits = cx.binary(Binary::Shr, byte, shift);
    let bits = cx.cast(bits, DType::U4);
    cx.reinterpret(bits, dtype)
}

/// An element in the low half of a byte.
fn byte(cx: &mut Context, element: ExprId) -> ExprId {
    let bits = cx.reinterpret(element, DType::U4);
    cx.cast(bits, DType::U8)
}

/// An access that many bytes further on.
fn further(cx: &mut Context, access: &Access, bytes: u32) -> Access {
    let mut access = access.clone();
    let offset = access.indices.last_mut().expect("a flat access has an offset");
    *offset = cx.binary_int(Binary::Add, *offset, bytes);
    access
}

/// An expression with no vector of 4-bit elements in it, where that only stood between bytes and elements.
fn unpacked(cx: &mut Context, id: ExprId, done: &mut FxHashMap<ExprId, ExprId>) -> ExprId {
    if let Some(&known) = done.get(&id) {
        return known;
    }
    let (node, ty) = (cx[id].clone().map(|operand| unpacked(cx, operand, done)), cx.ty(id));
    let result = match node {
        Expr::Extract(vector, index)
            if ty.dtype.bits() == 4 && matches!(cx[vector], Expr::Reinterpret(_)) =>
        {
            let length = cx.ty(vector).length / 2;
            let bytes = cx.reinterpret(vector, Type { dtype: DType::U8, length });
            let (byte, half) = (cx.extract(bytes, index / 2), cx.int(DType::U8, index % 2));
            element(cx, byte, half, ty.dtype)
        }
        Expr::Reinterpret(vector)
            if cx.dtype(vector).bits() == 4 && matches!(cx[vector], Expr::Vector(_)) =>
        {
            let pair = |index: u32| {
                let [low, high] = [0, 1].map(|half| {
                    let element = cx.extract(vector, 2 * index + half);
                    byte(cx, element)
                });
                cx.add_scaled(low, high, 16)
            };
            let bytes: Vec<_> = (0..ty.bytes()).map(pair).collect();
            let bytes = cx.vector(&bytes);
            cx.reinterpret(bytes, ty)
        }
        node => cx.fold(node, ty),
    };
    done.insert(id, result);
    result
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    // Beside scopes, some addresses were worked out for a byte to each element.
    let is_settled = cx.is_partial();
    let small: Vec<BufferId> =
        cx.kernel.buffers.keys().filter(|&buffer| cx.element_type(buffer).bits() < 8).collect();
    if small.is_empty() {
        return Ok(());
    }
    let per_byte: FxHashMap<_, _> =
        small.into_iter().map(|buffer| (buffer, repack(cx, buffer, is_settled))).collect();
    let mut outcome = Ok(());
    cx.replace(|cx, op| {
        let (access, &per_byte) =
            op.accesses().find_map(|access| Some((access, per_byte.get(&access.buffer)?)))?;
        let (bytes, first_half) =
            if per_byte == 2 { halved(cx, access) } else { (access.clone(), cx.int(DType::U8, 0)) };
        match *op {
            Op::Load { result, .. } => {
                let ty = cx.vars[result].ty;
                if per_byte == 2 && ty.length > 1 {
                    let loaded = cx.load(bytes, ty.length / 2);
                    return Some(vec![cx.reinterpret(loaded, ty)]);
                }
                let (mut elements, length) = (Vec::new(), ty.length.min(VECTOR_BYTES));
                for first in (0..ty.length).step_by(length as usize) {
                    let from = further(cx, &bytes, first);
                    let loaded = cx.load(from, length);
                    for index in 0..length {
                        let byte = cx.extract(loaded, index);
                        elements.push(element(cx, byte, first_half, ty.dtype));
                    }
                }
                Some(vec![cx.vector(&elements)])
            }
            Op::Store { value, .. } if per_byte == 1 => {
                let elements: Vec<_> =
                    (0..cx.ty(value).length).map(|index| cx.extract(value, index)).collect();
                for (number, chunk) in (0..).zip(elements.chunks(VECTOR_BYTES as usize)) {
                    let items: Vec<_> = chunk.iter().map(|&element| byte(cx, element)).collect();
                    let (to, value) = (further(cx, &bytes, number * VECTOR_BYTES), cx.vector(&items));
                    cx.emit(Op::Store { to, value });
                }
                Some(Vec::new())
            }
            Op::Store { value, .. } if cx.ty(value).length > 1 => {
                let length = cx.ty(value).length / 2;
                let value = cx.reinterpret(value, Type { dtype: DType::U8, length });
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
    let (mut body, mut done) = (std::mem::take(&mut cx.kernel.body), FxHashMap::default());
    visit::walk_mut(&mut body, &mut |stmt| stmt.op.exprs_mut(|expr| *expr = unpacked(cx, *expr, &mut done)));
    cx.kernel.body = body;
    outcome
}

/// The byte that holds an element, and which half of it does.
fn halved(cx: &mut Context, access: &Access) -> (Access, ExprId) {
    let (mut indices, last) = (access.indices.clone(), access.indices.len() - 1);
    if last > 0 {
        let (dtype, odd) = (cx.dtype(indices[last]), cx.binary_int(Binary::Mod, indices[0], 2));
        let odd = cx.cast(odd, dtype);
        indices[last] = cx.add(indices[last], odd);
    }
    let mut by_two = |op, value| {
        let result = cx.binary_int(op, value, 2);
        cx.simplify(result)
    };
    let half = by_two(Binary::Mod, indices[last]);
    let indices = indices.into_iter().map(|index| by_two(Binary::Div, index)).collect();
    (Access { indices, ..access.clone() }, cx.cast(half, DType::U8))
}
