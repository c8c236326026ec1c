//! Loads, stores and atomics, and the calls of vendors' instructions.

use inkwell::llvm_sys::core::{
    LLVMBuildAtomicRMWSyncScope, LLVMBuildFenceSyncScope, LLVMGetSyncScopeID, LLVMSetAtomicSyncScopeID,
};
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp};
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, IntValue, PointerValue,
};
use wavetile_ir::{Access, BufferId, Call, Combine, DType, Expr, ExprId, Intrinsic, Kernel, Op, Space, Stmt};

use crate::function::{Emitted, Emitter, SHARED, stored_type};

/// The address space of constant memory.
const CONSTANT: u16 = 4;

/// Whether LLVM knows a call as a copy from global to shared memory.
pub fn is_async_copy(kernel: &Kernel, call: &Call) -> bool {
    let has =
        |buffers: &[BufferId], space| buffers.iter().any(|&buffer| kernel.buffers[buffer].space == space);
    matches!(call.intrinsic, Intrinsic::Llvm(_))
        && has(&call.reads, Space::Global)
        && has(&call.writes, Space::Shared)
}

impl<'c> Emitter<'_, 'c> {
    /// Marks the instruction just built as an asynchronous copy, or as another access to shared memory, and the two kinds as never
    /// meeting. Our own waits order them; LLVM would wait for every copy before any read.
    fn keep_apart(&self, is_async_copy: bool) {
        let Some(instruction) = self.current_block().get_last_instruction().filter(|_| self.has_async_copies)
        else {
            return;
        };
        let domain = self.context.metadata_node(&[self.context.metadata_string("shared memory").into()]);
        for (kind, is_async_copy) in [("alias.scope", is_async_copy), ("noalias", !is_async_copy)] {
            let name = self.context.metadata_string(if is_async_copy {
                "asynchronous copies"
            } else {
                "other accesses"
            });
            let scopes = self
                .context
                .metadata_node(&[self.context.metadata_node(&[name.into(), domain.into()]).into()]);
            instruction.set_metadata(scopes, self.context.get_kind_id(kind)).expect("it is a node");
        }
    }

    pub fn offset(
        &self,
        base: PointerValue<'c>,
        element: BasicTypeEnum<'c>,
        count: IntValue<'c>,
    ) -> Emitted<PointerValue<'c>> {
        // SAFETY: one index is valid for every element type.
        unsafe { self.builder.build_gep(element, base, &[count], "") }
    }

    fn pointer(&mut self, access: &Access) -> Emitted<PointerValue<'c>> {
        let element = stored_type(self.context, self.kernel.buffers[access.buffer].dtype);
        let mut pointer = self.buffers[&access.buffer];
        for &index in &access.indices {
            // A constant gets a step of its own, so that it ends up in the instruction.
            let parts = match self.kernel.exprs[index] {
                wavetile_ir::Expr::Binary(wavetile_ir::Binary::Add, a, b)
                    if self.kernel.exprs.as_int(b).is_some() =>
                {
                    vec![a, b]
                }
                _ => vec![index],
            };
            for part in parts {
                let count = self.int(part)?;
                pointer = self.offset(pointer, element, count)?;
            }
        }
        Ok(pointer)
    }

    /// A value as it is computed with, given it as it is stored.
    pub fn loaded(&self, value: BasicValueEnum<'c>, dtype: DType) -> Emitted<BasicValueEnum<'c>> {
        if dtype == DType::Bool { self.convert(value, DType::U8, dtype) } else { Ok(value) }
    }

    fn stored(&mut self, value: ExprId) -> Emitted<BasicValueEnum<'c>> {
        let computed = self.value(value)?;
        if self.kernel.exprs.dtype(value) == DType::Bool {
            self.convert(computed, DType::Bool, DType::U8)
        } else {
            Ok(computed)
        }
    }

    /// Emits an access, whatever its mask.
    pub fn access(&mut self, op: &Op) -> Emitted {
        match op {
            Op::Load { result, from } => {
                let (ty, pointer) = (self.kernel.exprs.vars[*result].ty, self.pointer(from)?);
                let stored = if ty.dtype == DType::Bool { DType::U8.into() } else { ty };
                // LLVM would join a short load to the one before it, and then read on to the end of the word, which
                // may be past the tensor's. It leaves atomic loads alone, and an unordered one costs nothing.
                let is_short = ty.bytes() < 4
                    && !self.machine.is_text
                    && self.kernel.buffers[from.buffer].space == Space::Global;
                let moved = if is_short {
                    self.ty([DType::U8, DType::U16][ty.bytes() as usize - 1].into())
                } else {
                    self.ty(stored)
                };
                let value = self.builder.build_load(moved, pointer, "")?;
                let load = value.as_instruction_value().expect("a load is an instruction");
                load.set_alignment(ty.bytes()).expect("it is a power of two");
                if self.kernel.buffers[from.buffer].space == Space::Shared {
                    self.keep_apart(false);
                }
                if is_short {
                    load.set_atomic_ordering(inkwell::AtomicOrdering::Unordered)
                        .expect("it is a load of an integer");
                }
                let value = self.builder.build_bit_cast(value, self.ty(stored), "")?;
                self.vars.insert(*result, self.loaded(value, ty.dtype)?);
            }
            Op::Store { to, value } => {
                let (stored, pointer) = (self.stored(*value)?, self.pointer(to)?);
                let store = self.builder.build_store(pointer, stored)?;
                store.set_alignment(self.kernel.exprs.ty(*value).bytes()).expect("it is a power of two");
                if self.kernel.buffers[to.buffer].space == Space::Shared {
                    self.keep_apart(false);
                }
            }
            Op::Atomic { combine: Combine::Keep | Combine::Replace, to, value, result } => {
                let (ty, pointer) = (self.kernel.exprs.ty(*value), self.pointer(to)?);
                let access = match result {
                    Some(result) => {
                        let loaded = self.builder.build_load(self.ty(ty), pointer, "")?;
                        self.vars.insert(*result, loaded);
                        loaded.as_instruction_value().expect("a load is an instruction")
                    }
                    None => {
                        let stored = self.stored(*value)?;
                        self.builder.build_store(pointer, stored)?
                    }
                };
                access.set_alignment(ty.bytes()).expect("it is a power of two");
                access
                    .set_atomic_ordering(inkwell::AtomicOrdering::Monotonic)
                    .expect("it is a load or a store");
                // SAFETY: the instruction is live, and atomic.
                unsafe { LLVMSetAtomicSyncScopeID(access.as_value_ref(), self.atomic_scope(to.buffer)) };
            }
            Op::Atomic { combine, to, value, result } => {
                let (dtype, old) = (self.kernel.exprs.dtype(*value), self.atomic(*combine, to, *value)?);
                if let Some(result) = result {
                    self.vars.insert(*result, self.loaded(old, dtype)?);
                }
            }
            _ => unreachable!("only these have an access"),
        }
        Ok(())
    }

    fn scope(&self, name: &str) -> u32 {
        // SAFETY: the name is passed with its length.
        unsafe { LLVMGetSyncScopeID(self.context.raw(), name.as_ptr().cast(), name.len()) }
    }

    fn atomic_scope(&self, buffer: BufferId) -> u32 {
        self.scope(
            self.machine.atomic_scopes[usize::from(self.kernel.buffers[buffer].space == Space::Global)],
        )
    }

    fn atomic(&mut self, combine: Combine, to: &Access, value: ExprId) -> Emitted<BasicValueEnum<'c>> {
        use LLVMAtomicRMWBinOp::*;
        let dtype = self.kernel.exprs.dtype(value);
        let [sum, max, min] = match () {
            _ if dtype.is_float() => [LLVMAtomicRMWBinOpFAdd, LLVMAtomicRMWBinOpFMax, LLVMAtomicRMWBinOpFMin],
            _ if dtype.is_signed() => [LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpMax, LLVMAtomicRMWBinOpMin],
            _ if dtype == DType::Bool => [LLVMAtomicRMWBinOpOr, LLVMAtomicRMWBinOpOr, LLVMAtomicRMWBinOpAnd],
            _ => [LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpUMax, LLVMAtomicRMWBinOpUMin],
        };
        let op = match combine {
            Combine::Sum => sum,
            Combine::Max => max,
            Combine::Min => min,
            Combine::And => LLVMAtomicRMWBinOpAnd,
            Combine::Or => LLVMAtomicRMWBinOpOr,
            Combine::Keep | Combine::Replace => unreachable!("these are loads and stores"),
        };
        let scope = self.atomic_scope(to.buffer);
        let (pointer, value) = (self.pointer(to)?, self.stored(value)?);
        if dtype.bits() == 16
            && !value.is_vector_value()
            && self.kernel.buffers[to.buffer].space == Space::Global
            && !self.machine.has_half_atomics
        {
            return self.half_atomic(combine, pointer, (value, dtype), scope);
        }
        let (pointer, value) = (pointer.as_value_ref(), value.as_value_ref());
        let relaxed = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
        // SAFETY: both values are live, and the result is a value of the operand's type.
        let old = unsafe {
            BasicValueEnum::new(LLVMBuildAtomicRMWSyncScope(
                self.builder.as_mut_ptr(),
                op,
                pointer,
                value,
                relaxed,
                scope,
            ))
        };
        self.promise(old);
        Ok(old)
    }

    pub fn promise(&self, atomic: BasicValueEnum<'c>) {
        for promise in self.machine.atomic_promises {
            let instruction = atomic.as_instruction_value().expect("an atomic is an instruction");
            instruction
                .set_metadata(self.context.metadata_node(&[]), self.context.get_kind_id(promise))
                .expect("it is a node");
        }
    }

    /// Emits accesses under the one mask that they share. Where it is false, their results are zero.
    pub fn masked(&mut self, mask: ExprId, accesses: &[Stmt]) -> Emitted {
        let (mask, before) = (self.int(mask)?, self.current_block());
        let (inside, after) = (self.new_block(), self.new_block());
        self.builder.build_conditional_branch(mask, inside, after)?;
        let last = self.branch(inside, after, |this| {
            for stmt in accesses {
                this.lines.set(&this.builder, stmt.span);
                this.access(&stmt.op)?;
            }
            Ok(this.current_block())
        })?;
        for var in accesses.iter().flat_map(|stmt| stmt.op.defines()) {
            let value = self.vars[var];
            let merged = self.builder.build_phi(value.get_type(), "")?;
            merged.add_incoming(&[(&value, last), (&value.get_type().const_zero(), before)]);
            self.vars.insert(*var, merged.as_basic_value());
        }
        Ok(())
    }

    fn signature(&self, arguments: &[BasicValueEnum<'c>], results: &[BasicTypeEnum<'c>]) -> FunctionType<'c> {
        let types: Vec<_> = arguments.iter().map(|argument| argument.get_type().into()).collect();
        match results {
            [] => self.context.void_type().fn_type(&types, false),
            [only] => only.fn_type(&types, false),
            several => self.context.struct_type(several, false).fn_type(&types, false),
        }
    }

    /// Calls an LLVM intrinsic. LLVM knows its attributes by its name.
    pub fn intrinsic(
        &self,
        name: &str,
        arguments: &[BasicValueEnum<'c>],
        results: &[BasicTypeEnum<'c>],
    ) -> Emitted<Option<BasicValueEnum<'c>>> {
        let declare = || self.module.add_function(name, self.signature(arguments, results), None);
        let arguments: Vec<BasicMetadataValueEnum> =
            arguments.iter().map(|&argument| argument.into()).collect();
        let call = self.builder.build_call(
            self.module.get_function(name).unwrap_or_else(declare),
            &arguments,
            "",
        )?;
        Ok(call.try_as_basic_value().basic())
    }

    fn invariant_load(
        &self,
        address: IntValue<'c>,
        mask: IntValue<'c>,
        ty: BasicTypeEnum<'c>,
    ) -> Emitted<BasicValueEnum<'c>> {
        const NAME: &str = "wavetile.zero";
        let zero = self.module.get_global(NAME).unwrap_or_else(|| {
            let zero = self.module.add_global(self.context.i64_type(), Some(CONSTANT.into()), NAME);
            zero.set_initializer(&self.context.i64_type().const_zero());
            zero.set_constant(true);
            zero.set_linkage(inkwell::module::Linkage::Private);
            // Otherwise LLVM would fold the load of it, and choose between the two values after all.
            zero.set_externally_initialized(true);
            zero
        });
        let wanted = self.builder.build_int_to_ptr(address, self.context.ptr_type(CONSTANT.into()), "")?;
        let pointer = self.builder.build_select(mask, wanted, zero.as_pointer_value(), "")?;
        let value = self.builder.build_load(ty, pointer.into_pointer_value(), "")?;
        let load = value.as_instruction_value().expect("a load is an instruction");
        load.set_alignment(4).expect("it is a power of two");
        let kind = self.context.get_kind_id("invariant.load");
        load.set_metadata(self.context.metadata_node(&[]), kind).expect("it is a node");
        Ok(value)
    }

    pub fn vendor_call(&mut self, call: &Call) -> Emitted {
        let kernel = self.kernel;
        let is_shared = |&buffer: &BufferId| kernel.buffers[buffer].space == Space::Shared;
        let shared: Vec<_> = call.reads.iter().chain(&call.writes).copied().filter(is_shared).collect();
        let mut arguments = Vec::new();
        for &argument in &call.arguments {
            // An intrinsic takes the address of a tile that it reads or writes as a pointer.
            let is_pointer = !shared.is_empty()
                && matches!(call.intrinsic, Intrinsic::Llvm(_))
                && kernel
                    .exprs
                    .any(argument, |node| matches!(node, Expr::Address(buffer) if shared.contains(buffer)));
            let value = self.value(argument)?;
            let pointer = || {
                self.builder.build_int_to_ptr(
                    value.into_int_value(),
                    self.context.ptr_type(SHARED.into()),
                    "",
                )
            };
            arguments.push(if is_pointer { pointer()?.into() } else { value });
        }
        let results: Vec<_> =
            call.results.iter().map(|&var| self.ty(self.kernel.exprs.vars[var].ty)).collect();
        let returned = match &call.intrinsic {
            Intrinsic::Llvm(name) => {
                let returned = self.intrinsic(name, &arguments, &results)?;
                if !shared.is_empty() {
                    self.keep_apart(is_async_copy(kernel, call));
                }
                returned
            }
            Intrinsic::InvariantLoad => Some(self.invariant_load(
                arguments[0].into_int_value(),
                arguments[1].into_int_value(),
                results[0],
            )?),
            Intrinsic::Ballot => unreachable!("a back end selects its own"),
            Intrinsic::Outlined(_) => unreachable!("outlined code is inlined before selection"),
            Intrinsic::Fence(scope) => {
                let ordering = LLVMAtomicOrdering::LLVMAtomicOrderingAcquireRelease;
                // SAFETY: the builder is placed, and the name is a C string.
                unsafe {
                    LLVMBuildFenceSyncScope(
                        self.builder.as_mut_ptr(),
                        ordering,
                        self.scope(scope),
                        c"".as_ptr(),
                    )
                };
                None
            }
            Intrinsic::Assembly { template, constraints } => {
                let signature = self.signature(&arguments, &results);
                let text = self.context.create_inline_asm(
                    signature,
                    template.to_string(),
                    constraints.to_string(),
                    true,
                    false,
                    None,
                    false,
                );
                let arguments: Vec<BasicMetadataValueEnum> = arguments.into_iter().map(Into::into).collect();
                let call = self.builder.build_indirect_call(signature, text, &arguments, "")?;
                let convergent = inkwell::attributes::Attribute::get_named_enum_kind_id("convergent");
                call.add_attribute(
                    inkwell::attributes::AttributeLoc::Function,
                    self.context.create_enum_attribute(convergent, 0),
                );
                call.try_as_basic_value().basic()
            }
        };
        for (index, &var) in (0..).zip(&call.results) {
            let whole = returned.expect("the signature has results");
            let value = if results.len() == 1 {
                whole
            } else {
                self.builder.build_extract_value(whole.into_struct_value(), index, "")?
            };
            self.vars.insert(var, value);
        }
        Ok(())
    }
}
