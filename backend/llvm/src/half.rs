//! Atomics on 16-bit elements of a tensor, where the hardware has them only on words.
//!
//! LLVM's own loop starts by loading the word, half of which may lie past the tensor's end. This one starts with a
//! guess instead, so nothing touches the other half but a compare-and-swap that leaves it as it is.

use inkwell::AtomicOrdering::Monotonic;
use inkwell::llvm_sys::core::LLVMSetAtomicSyncScopeID;
use inkwell::values::{AsValueRef, BasicValue, BasicValueEnum, PointerValue};
use wavetile_ir::{Combine, DType};

use crate::function::{Emitted, Emitter};

impl<'c> Emitter<'_, 'c> {
    /// Combines `value` into the element at `pointer`, and gives what it held.
    pub fn half_atomic(
        &self,
        combine: Combine,
        pointer: PointerValue<'c>,
        (value, dtype): (BasicValueEnum<'c>, DType),
        scope: u32,
    ) -> Emitted<BasicValueEnum<'c>> {
        let (builder, half, word) = (&self.builder, self.context.i16_type(), self.context.i32_type());
        let address = builder.build_ptr_to_int(pointer, word, "")?;
        let odd = builder.build_and(address, word.const_int(2, false), "")?;
        let start = self.offset(pointer, self.context.i8_type().into(), builder.build_int_neg(odd, "")?)?;
        let shift = builder.build_left_shift(odd, word.const_int(3, false), "")?;
        let others =
            builder.build_not(builder.build_left_shift(word.const_int(0xFFFF, false), shift, "")?, "")?;
        let (before, again, after) = (self.current_block(), self.new_block(), self.new_block());
        builder.build_unconditional_branch(again)?;

        builder.position_at_end(again);
        let guess = builder.build_phi(word, "")?;
        let expected = guess.as_basic_value().into_int_value();
        let old =
            builder.build_int_truncate(builder.build_right_shift(expected, shift, false, "")?, half, "")?;
        let old = builder.build_bit_cast(old, value.get_type(), "")?;
        let op = combine.operation();
        let new = match dtype.is_float() {
            true => self.on_floats(op, old.into_float_value(), value.into_float_value(), dtype)?,
            false => self.on_ints(op, old.into_int_value(), value.into_int_value(), dtype)?.into(),
        };
        let new =
            builder.build_int_z_extend(builder.build_bit_cast(new, half, "")?.into_int_value(), word, "")?;
        let new = builder.build_or(
            builder.build_and(expected, others, "")?,
            builder.build_left_shift(new, shift, "")?,
            "",
        )?;
        let swap = builder.build_cmpxchg(start, expected, new, Monotonic, Monotonic)?;
        // SAFETY: it is an atomic instruction, and the scope is its context's.
        unsafe { LLVMSetAtomicSyncScopeID(swap.as_value_ref(), scope) };
        self.promise(swap.as_basic_value_enum());
        let (found, done) =
            (builder.build_extract_value(swap, 0, "")?, builder.build_extract_value(swap, 1, "")?);
        guess.add_incoming(&[(&word.const_zero(), before), (&found, self.current_block())]);
        builder.build_conditional_branch(done.into_int_value(), after, again)?;
        builder.position_at_end(after);
        Ok(old)
    }
}
