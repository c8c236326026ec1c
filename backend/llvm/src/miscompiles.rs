//! Keeps LLVM 22's AMDGPU instruction selection from the rewrites that it gets wrong. `docs/errata.md` has the sources.
//!
//! None of them has a switch. Each needs to see where a value comes from, so that value is hidden: it is XORed with a zero
//! that LLVM knows nothing about. That costs one instruction, and a uniform value stays uniform.
//!
//! ```text
//! %y = ashr i16 %x, 8            %y = ashr i16 %x, 8
//! %z = zext i16 %y to i32   ->   %hidden = xor i16 %y, %zero
//!                                %z = zext i16 %hidden to i32
//! ```

use inkwell::FloatPredicate;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{
    AnyValue, BasicValue, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode as Opcode,
    InstructionValue, IntValue,
};

use crate::function::Emitted;

/// With this bit unknown, a value is not taken to fit in 24 bits, but a 64-bit one may still be found to fit in 32.
const PAST_24_BITS: u64 = 1 << 25;

fn operand(instruction: InstructionValue<'_>, index: u32) -> Option<BasicValueEnum<'_>> {
    instruction.get_operand(index)?.value()
}

fn integer(instruction: InstructionValue<'_>, index: u32) -> Option<IntValue<'_>> {
    operand(instruction, index)?.try_into().ok()
}

fn float_constant(instruction: InstructionValue<'_>, index: u32) -> Option<f64> {
    let BasicValueEnum::FloatValue(value) = operand(instruction, index)? else { return None };
    Some(value.get_constant()?.0)
}

/// Whether whole bytes of a value are copies of a sign.
fn has_sign_bytes(value: IntValue) -> bool {
    value.as_instruction().is_some_and(|source| match source.get_opcode() {
        Opcode::SExt => {
            integer(source, 0).is_some_and(|from| matches!(from.get_type().get_bit_width(), 8 | 16))
        }
        Opcode::AShr => integer(source, 1)
            .and_then(IntValue::get_zero_extended_constant)
            .is_some_and(|count| count % 8 == 0),
        _ => false,
    })
}

/// Whether an instruction may become part of a byte permutation, or read a 16-bit value's register whole.
fn moves_bytes(instruction: InstructionValue) -> bool {
    use Opcode::*;
    let constant = || integer(instruction, 1)?.get_zero_extended_constant();
    match instruction.get_opcode() {
        And => constant().is_none_or(|mask| mask.to_le_bytes().contains(&0xFF)),
        Shl | LShr | AShr => constant().is_none_or(|count| count % 8 == 0),
        Or | Trunc | ZExt | BitCast | UIToFP | UDiv | URem | Call => true,
        InsertElement => {
            integer(instruction, 1).is_some_and(|element| element.get_type().get_bit_width() < 32)
        }
        _ => false,
    }
}

/// Whether half of a 64-bit value may turn out to be a constant with every bit set. Past `depth` steps, it may.
fn may_have_half_of_ones(value: BasicValueEnum, depth: u32) -> bool {
    use Opcode::*;
    let Some(source) = value.as_instruction_value() else {
        return match value {
            BasicValueEnum::IntValue(int) => {
                int.get_zero_extended_constant().is_some_and(|bits| bits.count_ones() >= 32)
            }
            BasicValueEnum::VectorValue(vector) => vector.is_const() && !vector.is_poison(),
            _ => false,
        };
    };
    let mut operands = (0..source.get_num_operands()).filter_map(|index| operand(source, index));
    let may = |operand| depth == 0 || may_have_half_of_ones(operand, depth - 1);
    match source.get_opcode() {
        And => operands.all(may),
        Or | Xor | Select | Shl | LShr | AShr | BitCast | InsertElement => operands.any(may),
        _ => false,
    }
}

/// The bits of an operand that LLVM must not see through, if any.
fn to_hide(instruction: InstructionValue, index: u32) -> Option<u64> {
    use Opcode::*;
    let whole = |holds: bool| holds.then_some(u64::MAX);
    let of_division = || {
        // Operands of 24 bits are divided as floats, which can give one too many. A constant divisor becomes a
        // multiplication first, unless it has 64 bits.
        let divisor = integer(instruction, 1)?;
        let hidden = match divisor.get_type().get_bit_width() {
            64 if divisor.is_const() => 0,
            32 | 64 if !divisor.is_const() => 1,
            _ => return None,
        };
        (index == hidden).then_some(PAST_24_BITS)
    };
    match instruction.get_opcode() {
        // `v_perm_b32` and SDWA are given other bytes in place of a sign's.
        _ if moves_bytes(instruction) && integer(instruction, index).is_some_and(has_sign_bytes) => {
            whole(true)
        }
        // A 64-bit OR is split after selection, and `x | -1` is then folded to `x`.
        Or => whole(integer(instruction, index).is_some_and(|value| {
            value.get_type().get_bit_width() == 64
                && !value.is_const()
                && may_have_half_of_ones(value.into(), 4)
        })),
        SDiv | UDiv | SRem | URem => of_division(),
        // In `x < k or x > k ? y : k`, the constant is replaced by `x`, which may be a NaN.
        FCmp => whole(
            matches!(instruction.get_fcmp_predicate(), Some(FloatPredicate::ONE | FloatPredicate::UEQ))
                && float_constant(instruction, index).is_some_and(f64::is_finite),
        ),
        // `0 - x` becomes `-x`, which differs where `x` is 0.
        FSub => whole(index == 0 && float_constant(instruction, 0) == Some(0.0)),
        // The back end takes an FMA that adds +0 and rounds to `float16` for LLVM's spelling of a product.
        FAdd => whole(float_constant(instruction, index) == Some(0.0) && is_narrowed(instruction)),
        _ => None,
    }
}

fn is_narrowed(instruction: InstructionValue) -> bool {
    std::iter::successors(instruction.get_first_use(), |earlier| earlier.get_next_use()).any(|each| {
        let user =
            BasicValueEnum::try_from(each.get_user()).ok().and_then(|user| user.as_instruction_value());
        user.is_some_and(|user| matches!(user.get_opcode(), Opcode::FPTrunc | Opcode::InsertElement))
    })
}

/// Whether an operand is the condition of a branch on one of these lines. A branch with no line may seem to be on any.
fn is_condition_on(lines: &[u32], instruction: InstructionValue, index: u32) -> bool {
    let own = || instruction.get_debug_location().map_or(0, |location| location.get_line());
    matches!(instruction.get_opcode(), Opcode::Br | Opcode::Switch)
        && index == 0
        && integer(instruction, index).is_some()
        && lines.iter().any(|&line| line == 0 || [0, line].contains(&own()))
}

/// Passes a word through empty assembly, in a register of the kind that the constraints name.
fn pass<'c>(
    context: &'c Context,
    builder: &Builder<'c>,
    word: IntValue<'c>,
    constraints: &str,
) -> Emitted<IntValue<'c>> {
    let signature = word.get_type().fn_type(&[word.get_type().into()], false);
    let text =
        context.create_inline_asm(signature, String::new(), constraints.into(), false, false, None, false);
    let call = builder.build_indirect_call(signature, text, &[word.into()], "")?;
    Ok(call.try_as_basic_value().basic().expect("the signature has a result").into_int_value())
}

fn without_casts(value: BasicValueEnum) -> BasicValueEnum {
    let cast = value.as_instruction_value().filter(|source| source.get_opcode() == Opcode::BitCast);
    cast.and_then(|cast| operand(cast, 0)).map_or(value, without_casts)
}

/// Whether an operand comes from a DPP move that must not be folded into the instruction. LLVM would then commute its
/// sources, or give it a constant that RDNA 3 cannot encode. Neither harms a step of a reduction, `x + dpp(x)`.
fn must_stay_a_move(instruction: InstructionValue, index: u32) -> bool {
    let moved = || {
        let source = without_casts(operand(instruction, index)?).as_instruction_value()?;
        let callee = CallSiteValue::try_from(source).ok()?.get_called_fn_value()?;
        callee.get_name().to_bytes().starts_with(b"llvm.amdgcn.update.dpp").then(|| operand(source, 1))?
    };
    moved().map(without_casts).is_some_and(|moved| {
        let other = operand(instruction, index ^ 1).map(without_casts);
        instruction.get_opcode() != Opcode::BitCast
            && (other != Some(moved) || moved.as_instruction_value().is_none())
    })
}

/// Each operand of a function's instructions.
fn operands(function: FunctionValue<'_>) -> impl Iterator<Item = (InstructionValue<'_>, u32)> {
    let instructions = function.get_basic_block_iter().flat_map(|block| block.get_instructions());
    let instructions = instructions.filter(|instruction| instruction.get_opcode() != Opcode::Phi);
    instructions
        .flat_map(|instruction| (0..instruction.get_num_operands()).map(move |index| (instruction, index)))
}

pub fn avoid<'c>(context: &'c Context, function: FunctionValue<'c>, hidden_branches: &[u32]) -> Emitted {
    let builder = context.create_builder();
    let moves: Vec<_> =
        operands(function).filter(|&(instruction, index)| must_stay_a_move(instruction, index)).collect();
    for (instruction, index) in moves {
        builder.position_before(&instruction);
        let value = operand(instruction, index).expect("it was chosen by its value");
        let word = pass(context, &builder, without_casts(value).into_int_value(), "=v,0")?;
        instruction.set_operand(index, builder.build_bit_cast(word, value.get_type(), "")?);
    }

    let hidden = operands(function).filter_map(|(instruction, index)| {
        let condition = is_condition_on(hidden_branches, instruction, index).then_some(u64::MAX);
        Some((instruction, index, condition.or_else(|| to_hide(instruction, index))?))
    });
    let hidden: Vec<_> = hidden.collect();
    let start = function.get_first_basic_block().and_then(|block| block.get_first_instruction());
    let Some(start) = start.filter(|_| !hidden.is_empty()) else { return Ok(()) };
    builder.position_before(&start);
    let zero = pass(context, &builder, context.i32_type().const_zero(), "=s,0")?;
    for (instruction, index, bits) in hidden {
        builder.position_before(&instruction);
        let value = operand(instruction, index).expect("it was chosen by its value");
        instruction.set_operand(index, hide(context, &builder, value, zero, bits)?);
    }
    Ok(())
}

fn hide<'c>(
    context: &'c Context,
    builder: &Builder<'c>,
    value: BasicValueEnum<'c>,
    zero: IntValue<'c>,
    bits: u64,
) -> Emitted<BasicValueEnum<'c>> {
    let ty = match value.get_type() {
        BasicTypeEnum::IntType(ty) => ty,
        float if float == context.f64_type().into() => context.i64_type(),
        float if float == context.f32_type().into() => context.i32_type(),
        _ => context.i16_type(),
    };
    let mut zero = builder.build_int_cast_sign_flag(zero, ty, true, "")?;
    if bits != u64::MAX {
        zero = builder.build_and(zero, ty.const_int(bits, false), "")?;
    }
    let hidden = builder.build_xor(builder.build_bit_cast(value, ty, "")?.into_int_value(), zero, "")?;
    builder.build_bit_cast(hidden.as_basic_value_enum(), value.get_type(), "")
}
