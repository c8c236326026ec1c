//! Thread IR's memory accesses as buffer instructions, scalar loads, direct-to-LDS loads and transposing reads.
//!
//! ```text
//! v = x[base + offset : +8] if row < M    ->    v = buffer_load_dwordx4(descriptor(x + base), offset if row < M else OUT)
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self};
use wavetile_ir::{
    Access, Binary, DType, Diagnostic, Expr, ExprId, Intrinsic, Op, Schedule, Space, Stmt, Var,
};
use wavetile_lower::Context;
use wavetile_lower::simplify::Sum;
use wavetile_lower::thread::licm;

use super::lds_prefetch::pin;
use crate::op;
use crate::target_tags::{Features, register_limit};

/// A descriptor covers this many bytes, and a masked lane asks for the offset just past them.
const RANGE: u32 = (1 << 31) - 1;
/// The instruction holds offsets under this.
const IMMEDIATE_RANGE: i128 = 4096;
/// Past this many registers of arrays, the offsets of a loop's accesses do not get a vector register each.
const ROOMY_REGISTERS: u32 = 160;
/// The descriptors that a loop may keep, in four scalar registers each.
const DESCRIPTOR_LIMIT: usize = 16;
/// The registers that a loop needs beyond its arrays, for addresses and the values in flight.
const WORKING_REGISTERS: u32 = 96;
/// The most registers for hoisted loads, so that they do not cost a kernel many of its resident waves.
const HOISTED_REGISTERS: u32 = 64;

/// With more loads of uniform elements than this, a kernel would run out of scalar registers for them.
const SCALAR_LOAD_LIMIT: usize = 48;
/// LLVM's time to schedule a region is quadratic in its size, so one ends after this many stores.
const STORES_PER_REGION: u32 = 64;

#[derive(Default)]
struct Selector {
    /// The variables that loads and the like define, which are in vector registers even if they are uniform.
    computed: FxHashSet<Var>,
    /// The indices of loops, and the other variables that their bodies define.
    indices: FxHashSet<Var>,
    in_loops: FxHashSet<Var>,
    is_roomy: bool,
    /// Whether each access in a loop can have a descriptor of its own.
    has_descriptors: bool,
}

/// Hoists the loads that do not change in a loop, as far as registers allow. LLVM does not move buffer instructions.
pub fn hoist_loads(cx: &mut Context) -> Result<(), Diagnostic> {
    let spare = register_limit(cx).saturating_sub(cx.peak_registers() + WORKING_REGISTERS);
    licm::hoist_loads(cx, spare.min(HOISTED_REGISTERS));
    Ok(())
}

pub fn select(cx: &mut Context) -> Result<(), Diagnostic> {
    let is_roomy = cx.peak_registers() <= ROOMY_REGISTERS;
    let has_descriptors = !visit::any(&cx.kernel.body, &mut |stmt| {
        let Op::For { body, .. } = &stmt.op else { return false };
        visit::effects(body).iter().filter(|&&(buffer, _)| cx.space(buffer) == Space::Global).count()
            > DESCRIPTOR_LIMIT
    });
    let mut selector = Selector { is_roomy, has_descriptors, ..Selector::default() };
    visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::For { var, body, .. } => {
            selector.indices.insert(*var);
            selector.in_loops.extend(body.iter().flat_map(|inner| inner.op.defines()));
        }
        op => selector.computed.extend(op.defines()),
    });
    selector.async_copies(cx)?;
    let (mut shared_loads, scalars, mut stores) = (FxHashMap::default(), scalar_loads(cx), 0);
    cx.replace(|cx, op| match *op {
        Op::Load { result, ref from } if scalars.contains(&result) => Some(vec![scalar_load(cx, from)]),
        Op::Load { result, ref from } if is_buffered(cx, from) => {
            let ty = cx.vars[result].ty;
            let (moved, suffix) = op::buffer_type(ty.bytes());
            let (name, operands) =
                (format!("llvm.amdgcn.raw.buffer.load.{suffix}"), selector.operands(cx, from));
            let bits = cx.call_on(Intrinsic::Llvm(name.into()), &operands, &[moved], &[from.buffer], &[])[0];
            Some(vec![cx.reinterpret(bits, ty)])
        }
        Op::Store { ref to, value } if is_buffered(cx, to) => {
            if stores > 0 && stores % STORES_PER_REGION == 0 {
                pin(cx);
            }
            stores += 1;
            let ty = cx.ty(value);
            let (moved, suffix) = op::buffer_type(ty.bytes());
            let operands = [&[cx.reinterpret(value, moved)], &selector.operands(cx, to)[..]].concat();
            let name = format!("llvm.amdgcn.raw.buffer.store.{suffix}");
            Some(cx.call_on(Intrinsic::Llvm(name.into()), &operands, &[], &[], &[to.buffer]))
        }
        Op::Load { result, ref from } if cx.space(from.buffer) == Space::Shared => {
            shared_loads.insert(cx.var(result), from.clone());
            None
        }
        Op::Call(ref call) => {
            let (_, intrinsic, ty) =
                op::TRANSPOSING_READS.iter().find(|(_, known, _)| *known == call.intrinsic)?;
            let from = shared_loads.get(&call.arguments[0])?;
            let address = shared_address(cx, from);
            Some(cx.call_on(intrinsic.clone(), &[address], &[*ty], &[from.buffer], &[]))
        }
        _ => None,
    })
}

/// The loads for the scalar unit: of one element that all threads want, from a tensor that the kernel only reads. To
/// wait for a vector load would be to wait for every prefetch before it.
fn scalar_loads(cx: &mut Context) -> FxHashSet<Var> {
    let (body, mut found) = (cx.kernel.body.clone(), FxHashSet::default());
    if !visit::any(&body, &mut |stmt| {
        matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_) | Schedule::Steady { .. }, .. })
    }) {
        return found;
    }
    let written = visit::changed(&body);
    visit::walk(&body, &mut |stmt| {
        if let Op::Load { result, from } = &stmt.op
            && cx.space(from.buffer) == Space::Global
            && !written.contains(&from.buffer)
            && (cx.vars[*result].ty.length == 1 && cx.vars[*result].ty.bytes() <= 8)
            && stmt.op.exprs().into_iter().all(|expr| cx.facts(expr).uniform)
        {
            found.insert(*result);
        }
    });
    if found.len() > SCALAR_LOAD_LIMIT { FxHashSet::default() } else { found }
}

/// Emits a [scalar load](scalar_loads). It takes whole words, of which a narrow element is a part.
fn scalar_load(cx: &mut Context, from: &Access) -> ExprId {
    let dtype = cx.element_type(from.buffer);
    let bytes = dtype.bits() / 8;
    let (start, offset) =
        (cx.intern(Expr::Address(from.buffer), DType::I64), cx.add(from.indices[0], from.indices[1]));
    let address = cx.add_scaled(start, offset, bytes);
    let base = if bytes < 4 { cx.binary_int(Binary::And, address, -4) } else { address };
    let (mask, moved) = (from.mask.unwrap_or(cx.bool(true)), op::buffer_type(bytes.max(4)).0);
    let mut bits = cx.call_on(Intrinsic::InvariantLoad, &[base, mask], &[moved], &[from.buffer], &[])[0];
    if bytes < 4 {
        let byte = cx.cast(address, moved.dtype);
        let byte = cx.binary_int(Binary::And, byte, 3);
        let shift = cx.binary_int(Binary::Mul, byte, 8);
        let shifted = cx.binary(Binary::Shr, bits, shift);
        bits = cx.cast(shifted, op::buffer_type(bytes).0.dtype);
    }
    cx.reinterpret(bits, dtype)
}

/// The words that describe a raw buffer of 32-bit data: `range` bytes from an `int64` address.
pub fn descriptor(cx: &mut Context, base: ExprId, range: ExprId) -> [ExprId; 4] {
    let (low, high) = (cx.cast(base, DType::U32), cx.binary_int(Binary::Shr, base, 32));
    let high = cx.cast(high, DType::U32);
    let flags = Features::of(cx.target()).buffer_flags;
    [low, cx.binary_int(Binary::And, high, 0xFFFF), range, cx.int(DType::U32, flags)]
}

/// Whether an access can be a buffer instruction, whose offsets have 32 bits.
fn is_buffered(cx: &Context, access: &Access) -> bool {
    cx.space(access.buffer) == Space::Global && cx.dtype(access.indices[1]) == DType::I32
}

fn shared_address(cx: &mut Context, access: &Access) -> ExprId {
    let (start, bytes) =
        (cx.intern(Expr::Address(access.buffer), DType::I32), cx.element_type(access.buffer).bits() / 8);
    let address = cx.add_scaled(start, access.indices[0], bytes);
    cx.simplify(address)
}

impl Selector {
    /// A direct-to-LDS load names the place of the wave's first lane, and the others follow it.
    fn async_copies(&self, cx: &mut Context) -> Result<(), Diagnostic> {
        if !visit::any(&cx.kernel.body, &mut |stmt| matches!(stmt.op, Op::AsyncCopy { .. })) {
            return Ok(());
        }
        let (thread, mut first_lane) = (cx.thread(), FxHashMap::default());
        let start = cx.block(|cx| {
            first_lane.insert(thread, cx.call(op::FIRST_LANE, &[thread], &[DType::I32.into()])[0]);
        });
        cx.rewrite(|cx, op| {
            let Op::AsyncCopy { body } = &op else {
                cx.emit(op);
                return Ok(());
            };
            let [Stmt { op: Op::Load { from, .. }, .. }, Stmt { op: Op::Store { to, value }, .. }] =
                &body[..]
            else {
                unreachable!("an asynchronous copy is one load and one store")
            };
            let (place, bytes) = (shared_address(cx, to), cx.ty(*value).bytes());
            let [descriptor, own, scalar, policy] = self.operands(cx, from);
            let arguments = [
                descriptor,
                cx.substitute(place, &mut first_lane),
                cx.i32(bytes),
                own,
                scalar,
                cx.i32(0),
                policy,
            ];
            cx.call_on(op::ASYNC_COPY, &arguments, &[], &[from.buffer], &[to.buffer]);
            Ok(())
        })?;
        cx.kernel.body.splice(..0, start);
        Ok(())
    }

    /// A uniform word where a descriptor can use it. Without the hint LLVM would loop over the lanes' values.
    fn scalar(&self, cx: &mut Context, word: ExprId) -> ExprId {
        let in_vector = |node: &Expr| matches!(node, Expr::Var(var) if self.computed.contains(var));
        if cx.any(word, in_vector) { cx.call(op::FIRST_LANE, &[word], &[DType::U32.into()])[0] } else { word }
    }

    /// Splits what all threads share of an offset: what stands still, and what moves with a loop if that is in reach.
    fn moving(&self, cx: &mut Context, access: &Access, bytes: u32) -> (ExprId, Option<ExprId>) {
        let whole = cx.simplifier().sum(access.indices[0]);
        let mut moves = |term| {
            let has = |vars: &FxHashSet<Var>| {
                cx.any(term, |node| matches!(node, Expr::Var(var) if vars.contains(var)))
            };
            has(&self.indices) || has(&self.in_loops) && cx.facts(term).fits(DType::U16)
        };
        let (still, moving): (Sum, Sum) = whole.partition(|term, _| !moves(term));
        let (range, own) = (cx.simplifier().sum_facts(&moving), cx.facts(access.indices[1]));
        let end = range.high.saturating_add(own.high).saturating_mul(bytes.into());
        if moving.terms.is_empty() || range.low < 0 || end > (RANGE - 16).into() {
            return (access.indices[0], None);
        }
        let [still, moving] = [still, moving].map(|part| cx.simplifier().build(&part, DType::I64));
        let moving = cx.cast(moving, DType::I32);
        let moving = cx.binary_int(Binary::Mul, moving, bytes);
        (still, Some(cx.simplify(moving)))
    }

    /// The descriptor, the lane's offset, the scalar offset and the cache policy.
    ///
    /// Whatever all threads share goes into the descriptor or the scalar offset, so a loop has no vector arithmetic on
    /// addresses. That includes the shared part of the mask, as an empty range. The result is the same whether or not
    /// the range check counts the scalar offset: a lane is either inside with it, or outside without it.
    fn operands(&self, cx: &mut Context, access: &Access) -> [ExprId; 4] {
        let bytes = cx.element_type(access.buffer).bits() / 8;
        let mask = access.mask.unwrap_or(cx.bool(true));
        let [shared_mask, own_mask] = cx.split_uniform(mask);
        let (still, moving) = self.moving(cx, access, bytes);
        // The constant goes where it costs a loop nothing, if it can: the instruction, a register, or the descriptor.
        let (own, constant) = cx.split_constant(access.indices[1]);
        let constant = constant * i128::from(bytes);
        let has_register = self.is_roomy || cx.as_int(own_mask).is_none();
        let in_lane = if moving.is_some() && has_register { constant } else { constant % IMMEDIATE_RANGE };
        let stands_still = moving.is_some() && self.has_descriptors && cx.as_int(shared_mask).is_some();
        let in_base = if stands_still { constant - in_lane } else { 0 };

        let start = cx.intern(Expr::Address(access.buffer), DType::I64);
        let base = cx.add_scaled(start, still, bytes);
        let base = cx.binary_int(Binary::Add, base, in_base);
        let [full, empty, outside] = [RANGE, 0, RANGE + 1].map(|word| cx.int(DType::U32, word));
        let range = cx.select(shared_mask, full, empty);
        let words = descriptor(cx, base, range).map(|word| self.scalar(cx, word));

        let own = cx.binary_int(Binary::Mul, own, bytes);
        let own = cx.cast(own, DType::U32);
        let own = cx.select(own_mask, own, outside);
        let scalar = moving.unwrap_or(cx.i32(0));
        let scalar = cx.cast(scalar, DType::U32);
        let scalar = self.scalar(cx, scalar);
        let [own, scalar] = [(own, in_lane), (scalar, constant - in_lane - in_base)]
            .map(|(part, more)| cx.binary_int(Binary::Add, part, more));
        [cx.vector(&words), own, scalar, cx.i32(0)]
    }
}
