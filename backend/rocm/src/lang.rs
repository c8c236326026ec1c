//! Thread IR's memory accesses, barriers and shuffles as AMD's instructions.
//!
//! ```text
//! v = x[base + offset : +8] if row < M    ->    v = buffer_load_dwordx4(descriptor(x + base), offset if row < M else OUT)
//! ```

use wavetile_ir::{Access, Binary, DType, Diagnostic, Expr, ExprId, Intrinsic, Op, Space, Type, Var, visit};
use wavetile_lower::Context;

use crate::op;

/// `s_waitcnt lgkmcnt(0)`, and the same with `vmcnt(0)`.
const SHARED_DONE: i32 = 0xC07F;
const ALL_DONE: i32 = 0x0070;
/// A descriptor covers this many bytes, and a masked lane asks for the offset just past them.
const RANGE: u32 = (1 << 31) - 1;
/// A raw buffer of 32-bit data.
const DESCRIPTOR_FLAGS: u32 = 0x27000;
/// The instruction holds offsets under this.
const IMMEDIATE_RANGE: i128 = 4096;

pub fn select(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut computed: Vec<Var> = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if !matches!(stmt.op, Op::For { .. }) {
            computed.extend(stmt.op.defines());
        }
    });
    computed.sort();
    let selector = Selector { computed };
    cx.replace(|cx, op| match *op {
        Op::Load { result, ref from } if is_buffered(cx, from) => {
            let ty = cx.vars[result].ty;
            let (moved, suffix) = op::buffer_type(ty.bytes());
            let (name, operands) =
                (format!("llvm.amdgcn.raw.buffer.load.{suffix}"), selector.operands(cx, from));
            let bits = cx.call_on(Intrinsic::Llvm(name.into()), &operands, &[moved], &[from.buffer], &[])[0];
            Some(vec![cx.reinterpret(bits, ty)])
        }
        Op::Store { ref to, value } if is_buffered(cx, to) => {
            let ty = cx.ty(value);
            let (moved, suffix) = op::buffer_type(ty.bytes());
            let operands = [&[cx.reinterpret(value, moved)], &selector.operands(cx, to)[..]].concat();
            let name = format!("llvm.amdgcn.raw.buffer.store.{suffix}");
            Some(cx.call_on(Intrinsic::Llvm(name.into()), &operands, &[], &[], &[to.buffer]))
        }
        Op::Barrier { global } => {
            // A fence on shared memory would also drain the global loads that are meant to stay in flight.
            let (fence, counts) =
                if global { (op::FENCE, cx.i32(ALL_DONE)) } else { (op::ORDER, cx.i32(SHARED_DONE)) };
            cx.call(fence.clone(), &[], &[]);
            cx.call(op::WAIT, &[counts], &[]);
            cx.call(op::BARRIER, &[], &[]);
            Some(cx.call(fence, &[], &[]))
        }
        Op::Shuffle { value, lane, xor, width, .. } => {
            Some(vec![cx.by_words(value, |cx, word| shuffle(cx, word, lane, xor, width))])
        }
        _ => None,
    })
}

/// Whether an access can be a buffer instruction, whose offsets have 32 bits.
fn is_buffered(cx: &Context, access: &Access) -> bool {
    cx.space(access.buffer) == Space::Global && cx.dtype(access.indices[1]) == DType::I32
}

struct Selector {
    /// The variables that loads and the like define, which are in vector registers even if they are uniform.
    computed: Vec<Var>,
}

impl Selector {
    /// A uniform word where a descriptor can use it. Without the hint LLVM would loop over the lanes' values.
    fn scalar(&self, cx: &mut Context, word: ExprId) -> ExprId {
        let in_vector =
            |node: &Expr| matches!(node, Expr::Var(var) if self.computed.binary_search(var).is_ok());
        if cx.any(word, in_vector) { cx.call(op::FIRST_LANE, &[word], &[DType::U32.into()])[0] } else { word }
    }

    /// The descriptor, the lane's offset, the scalar offset and the cache policy.
    ///
    /// Whatever all threads share goes into the descriptor, so a loop has no vector arithmetic on addresses.
    /// That includes the shared part of the mask, as an empty range. A scalar offset is used only where the
    /// result is the same whether or not the range check counts it.
    fn operands(&self, cx: &mut Context, access: &Access) -> [ExprId; 4] {
        let bytes = cx.element_type(access.buffer).bits() / 8;
        let mask = access.mask.unwrap_or(cx.bool(true));
        let [shared_mask, own_mask] = cx.split_uniform(mask);
        let start = cx.intern(Expr::Address(access.buffer), DType::I64);
        let base = cx.add_scaled(start, access.indices[0], bytes);
        let (low, high) = (cx.cast(base, DType::U32), cx.binary_int(Binary::Shr, base, 32));
        let high = cx.cast(high, DType::U32);
        let high = cx.binary_int(Binary::And, high, 0xFFFF);
        let [full, empty, outside, flags] =
            [RANGE, 0, RANGE + 1, DESCRIPTOR_FLAGS].map(|word| cx.int(DType::U32, word));
        let range = cx.select(shared_mask, full, empty);
        let words = [low, high, range, flags].map(|word| self.scalar(cx, word));

        let (own, constant) = cx.split_constant(access.indices[1]);
        let constant = constant * i128::from(bytes);
        // An empty range less a scalar offset might wrap, so such an access keeps all of its constant.
        let scalar = if cx.as_int(shared_mask).is_some() { constant - constant % IMMEDIATE_RANGE } else { 0 };
        let own = cx.binary_int(Binary::Mul, own, bytes);
        let own = cx.cast(own, DType::U32);
        let own = cx.select(own_mask, own, outside);
        [cx.vector(&words), cx.binary_int(Binary::Add, own, constant - scalar), cx.i32(scalar), cx.i32(0)]
    }
}

/// Another lane's word. DPP takes a few cycles, and the permutes through LDS about fifty.
fn shuffle(cx: &mut Context, word: ExprId, lane: ExprId, xor: bool, width: u32) -> ExprId {
    let result: [Type; 1] = [DType::U32.into()];
    let dpp = |cx: &mut Context, old, control: i32, banks: i32| {
        let arguments = [old, word, cx.i32(control), cx.i32(0xF), cx.i32(banks), cx.bool(banks == 0xF)];
        cx.call(op::DPP, &arguments, &result)[0]
    };
    let lane = cx.binary_int(Binary::And, lane, width - 1);
    match cx.as_int(lane).filter(|_| xor).map(|mask| mask as i32) {
        Some(0) => word,
        Some(mask @ 1..=3) => dpp(cx, word, (0..4).map(|lane| (lane ^ mask) << (2 * lane)).sum(), 0xF),
        Some(4) => {
            // `row_shl:4` for the first and third four lanes of each row, and `row_shr:4` for the others.
            let half = dpp(cx, word, 0x104, 0b0101);
            dpp(cx, half, 0x114, 0b1010)
        }
        // `row_ror:8`.
        Some(8) => dpp(cx, word, 0x128, 0xF),
        Some(mask @ ..32) => {
            let pattern = cx.i32(mask << 10 | 0x1F);
            cx.call(op::SWIZZLE, &[word, pattern], &result)[0]
        }
        _ => {
            let thread = cx.thread();
            let wave_size = cx.target.architecture.wave_size;
            let kept = cx.binary_int(Binary::And, thread, wave_size - if xor { 1 } else { width });
            let source = cx.binary(Binary::Xor, kept, lane);
            let address = cx.binary_int(Binary::Mul, source, 4);
            cx.call(op::PERMUTE, &[address, word], &result)[0]
        }
    }
}
