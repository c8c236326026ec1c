//! One kernel as an LLVM function: its arguments, its buffers and its control flow.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::{AnyType, BasicMetadataTypeEnum, BasicType, BasicTypeEnum};
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};
use rustc_hash::FxHashMap;
use wavetile_ir::launch::Argument;
use wavetile_ir::{BufferId, DType, ExprId, Kernel, Op, Parameter, Space, Stmt, Var, visit};

use crate::lines::Lines;
use crate::memory::is_async_copy;
use crate::{Function, Machine};

/// AMDGPU and NVPTX number these address spaces alike.
const GLOBAL: u16 = 1;
pub const SHARED: u16 = 3;

pub type Emitted<T = ()> = Result<T, BuilderError>;

pub struct Emitter<'a, 'c> {
    pub machine: &'a Machine<'a>,
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub builder: Builder<'c>,
    pub lines: &'a Lines,
    pub kernel: &'a Kernel,
    pub threads: u32,
    /// Whether anything copies straight from global to shared memory.
    pub has_async_copies: bool,
    pub buffers: FxHashMap<BufferId, PointerValue<'c>>,
    pub tensor_maps: Vec<PointerValue<'c>>,
    /// For each axis of the grid, where this launch's part of it starts, if it may be launched in parts.
    pub origins: [Option<inkwell::values::IntValue<'c>>; 3],
    pub vars: FxHashMap<Var, BasicValueEnum<'c>>,
    /// The expressions whose code dominates the insertion point, and the order in which they came.
    pub values: FxHashMap<ExprId, BasicValueEnum<'c>>,
    pub emitted: Vec<ExprId>,
    function: FunctionValue<'c>,
    /// For each enclosing loop, where `continue` and `break` go.
    loops: Vec<[BasicBlock<'c>; 2]>,
}

/// The type of an element in memory or in an argument, where `bool` is a byte.
pub fn stored_type(context: &Context, dtype: DType) -> BasicTypeEnum<'_> {
    match dtype {
        DType::F16 => context.f16_type().into(),
        DType::BF16 => context.bf16_type().into(),
        DType::F32 => context.f32_type().into(),
        DType::F64 => context.f64_type().into(),
        _ => {
            let bits = std::num::NonZeroU32::new(dtype.bits()).expect("a type has bits");
            context.custom_width_int_type(bits).expect("LLVM has integers of every small width").into()
        }
    }
}

impl<'a, 'c> Emitter<'a, 'c> {
    pub fn emit(
        machine: &'a Machine,
        context: &'c Context,
        module: &'a Module<'c>,
        lines: &'a mut Lines,
        source: &'a Function,
    ) -> Emitted {
        let kernel = source.kernel;
        let parameter = |index: u32| kernel.parameters[index as usize];
        let argument_type = |argument: &Argument| -> BasicMetadataTypeEnum {
            match *argument {
                Argument::TensorMap(_) => context.ptr_type(AddressSpace::default()).into(),
                Argument::Origin { .. } => context.i32_type().into(),
                Argument::Pointer { index, .. }
                | Argument::Scratch { index, .. }
                | Argument::Scalar { index } => match parameter(index) {
                    Parameter::Tensor(_) => context.ptr_type(GLOBAL.into()).into(),
                    Parameter::Scalar(var) | Parameter::Size(var) => {
                        stored_type(context, kernel.exprs.vars[var].ty.dtype).into()
                    }
                },
            }
        };
        let types: Vec<_> = source.entry.arguments.iter().map(argument_type).collect();
        let function =
            module.add_function(&source.entry.symbol, context.void_type().fn_type(&types, false), None);
        function.set_call_conventions(machine.convention);
        let flag =
            |name, value| context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value);
        for attribute in [flag("nounwind", 0), flag("convergent", 0)] {
            function.add_attribute(AttributeLoc::Function, attribute);
        }
        for (name, value) in &source.attributes {
            function.add_attribute(AttributeLoc::Function, context.create_string_attribute(name, value));
        }
        lines.begin(function, kernel.span);
        let mut emitter = Emitter {
            machine,
            context,
            module,
            builder: context.create_builder(),
            lines,
            kernel,
            threads: source.entry.threads,
            has_async_copies: visit::any(
                &kernel.body,
                &mut |stmt| matches!(&stmt.op, Op::Call(call) if is_async_copy(kernel, call)),
            ),
            buffers: FxHashMap::default(),
            tensor_maps: Vec::new(),
            origins: [None; 3],
            vars: FxHashMap::default(),
            values: FxHashMap::default(),
            emitted: Vec::new(),
            function,
            loops: Vec::new(),
        };
        emitter.builder.position_at_end(emitter.new_block());
        emitter.lines.set(&emitter.builder, kernel.span);
        for ((place, argument), value) in (0..).zip(&source.entry.arguments).zip(function.get_param_iter()) {
            let add = |attribute| function.add_attribute(AttributeLoc::Param(place), attribute);
            if machine.preloads_arguments {
                add(flag("inreg", 0));
            }
            match *argument {
                Argument::TensorMap(_) => {
                    let bytes = context.i8_type().array_type(128).as_any_type_enum();
                    add(context.create_type_attribute(Attribute::get_named_enum_kind_id("byval"), bytes));
                    add(flag("align", 64));
                    add(context.create_string_attribute("nvvm.grid_constant", ""));
                    emitter.tensor_maps.push(value.into_pointer_value());
                }
                Argument::Origin { axis } => {
                    emitter.origins[usize::from(axis)] = Some(value.into_int_value())
                }
                Argument::Pointer { index, .. }
                | Argument::Scratch { index, .. }
                | Argument::Scalar { index } => match parameter(index) {
                    Parameter::Tensor(buffer) => {
                        // A launch checks that a tensor that is written overlaps no other. But the launch before may still
                        // be writing those of a kernel that starts early.
                        if !source.entry.starts_early {
                            add(flag("noalias", 0));
                        }
                        emitter.buffers.insert(buffer, value.into_pointer_value());
                    }
                    Parameter::Scalar(var) | Parameter::Size(var) => {
                        let value = emitter.loaded(value, kernel.exprs.vars[var].ty.dtype)?;
                        emitter.vars.insert(var, value);
                    }
                },
            }
        }
        emitter.allocate(source)?;
        emitter.block(&kernel.body)?;
        emitter.builder.build_return(None).map(drop)
    }

    /// Gives each shared and local buffer its address.
    fn allocate(&mut self, source: &Function) -> Emitted {
        let pool_type = self.context.i8_type().array_type(source.static_shared_bytes);
        let pool = self.module.add_global(
            pool_type,
            Some(SHARED.into()),
            &format!("{}_shared", source.entry.symbol),
        );
        pool.set_alignment(1024);
        if source.static_shared_bytes > 0 {
            pool.set_linkage(Linkage::Internal);
            pool.set_initializer(&pool_type.get_poison());
        }
        for (buffer, data) in &self.kernel.buffers {
            let pointer = match (data.space, data.address) {
                (Space::Shared, Some(address)) => {
                    let address = self.context.i32_type().const_int(address.into(), false);
                    self.offset(pool.as_pointer_value(), self.context.i8_type().into(), address)?
                }
                (Space::Global, _) if !self.buffers.contains_key(&buffer) => {
                    self.context.ptr_type(GLOBAL.into()).const_null()
                }
                (Space::Local, _) => {
                    let ty = stored_type(self.context, data.dtype).array_type(self.kernel.shape(buffer)[0]);
                    let pointer = self.builder.build_alloca(ty, "")?;
                    let instruction = pointer.as_instruction().expect("an alloca is an instruction");
                    instruction.set_alignment(16).expect("an alloca has an alignment");
                    pointer
                }
                _ => continue,
            };
            self.buffers.insert(buffer, pointer);
        }
        Ok(())
    }

    pub fn new_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the builder is always placed")
    }

    /// Emits code in `start` that ends by going to `next`, and forgets what it computed.
    pub fn branch<T>(
        &mut self,
        start: BasicBlock<'c>,
        next: BasicBlock<'c>,
        body: impl FnOnce(&mut Self) -> Emitted<T>,
    ) -> Emitted<T> {
        let known = self.emitted.len();
        self.builder.position_at_end(start);
        let result = body(self)?;
        self.builder.build_unconditional_branch(next)?;
        self.builder.position_at_end(next);
        for expr in self.emitted.drain(known..) {
            self.values.remove(&expr);
        }
        Ok(result)
    }

    fn choice(&mut self, condition: IntValue<'c>, then: &[Stmt], otherwise: &[Stmt]) -> Emitted {
        let [yes, no, after] = [(); 3].map(|()| self.new_block());
        self.builder.build_conditional_branch(condition, yes, no)?;
        self.branch(yes, after, |this| this.block(then))?;
        self.branch(no, after, |this| this.block(otherwise))
    }

    fn iteration(&mut self, body: &[Stmt], [start, next, after]: [BasicBlock<'c>; 3]) -> Emitted {
        self.loops.push([next, after]);
        self.branch(start, next, |this| this.block(body))?;
        self.loops.pop();
        Ok(())
    }

    /// The place and the condition of a `break` that only reads of variables come before. It joins the test at the end
    /// of the loop, since for AMD, LLVM copies the accumulators in every iteration of a loop that is left anywhere else.
    fn leading_exit(&self, body: &[Stmt]) -> Option<(usize, ExprId)> {
        let reads_variable = |stmt: &&Stmt| {
            matches!(&stmt.op, Op::Load { from, .. } if self.kernel.buffers[from.buffer].space == Space::Local
                && self.kernel.exprs.as_int(from.indices[0]).is_some())
        };
        let place = body.iter().take_while(reads_variable).count();
        match &body.get(place)?.op {
            Op::If { condition, then, otherwise }
                if otherwise.is_empty() && matches!(then[..], [Stmt { op: Op::Break, .. }]) =>
            {
                Some((place, *condition))
            }
            _ => None,
        }
    }

    pub fn block(&mut self, block: &[Stmt]) -> Emitted {
        let mask = |stmt: &Stmt| stmt.op.accesses().find_map(|access| access.mask);
        for run in block.chunk_by(|a, b| mask(a).is_some() && mask(a) == mask(b)) {
            self.lines.set(&self.builder, run[0].span);
            match mask(&run[0]) {
                Some(mask) => self.masked(mask, run)?,
                None => self.statement(&run[0])?,
            }
        }
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt) -> Emitted {
        match &stmt.op {
            Op::Load { .. } | Op::Store { .. } | Op::Atomic { .. } => self.access(&stmt.op),
            Op::Call(call) => self.vendor_call(call),
            Op::NoBarrier { body } => self.block(body),
            Op::If { condition, then, otherwise } => {
                let condition = self.int(*condition)?;
                self.choice(condition, then, otherwise)
            }
            Op::WaveRole { threads, body } => {
                let (thread, ty) = (self.thread()?, self.context.i32_type());
                let own =
                    self.builder.build_int_sub(thread, ty.const_int(threads.start.into(), false), "")?;
                let inside = self.builder.build_int_compare(
                    IntPredicate::ULT,
                    own,
                    ty.const_int(threads.len() as u64, false),
                    "",
                )?;
                let [start, after, done] = [(); 3].map(|()| self.new_block());
                self.builder.build_conditional_branch(inside, start, after)?;
                // A role is the last thing that its waves do, so each is a separate path to the end.
                self.branch(start, done, |this| this.block(body))?;
                self.builder.build_return(None)?;
                self.builder.position_at_end(after);
                Ok(())
            }
            Op::For { var, count, body, .. } => {
                let count = self.int(*count)?;
                let ty = count.get_type();
                let blocks @ [start, _, after] = [(); 3].map(|()| self.new_block());
                let exit = self.leading_exit(body);
                let test = |this: &mut Self, index: IntValue<'c>| {
                    let mut runs = this.builder.build_int_compare(IntPredicate::SLT, index, count, "")?;
                    if let Some((place, leaves)) = exit {
                        this.vars.insert(*var, index.into());
                        this.branch(this.current_block(), this.new_block(), |this| {
                            this.block(&body[..place])?;
                            let stays =
                                this.int(leaves).and_then(|leaves| this.builder.build_not(leaves, ""))?;
                            runs = this.builder.build_and(runs, stays, "")?;
                            Ok(())
                        })?;
                    }
                    this.builder.build_conditional_branch(runs, start, after)?;
                    Emitted::Ok(this.current_block())
                };
                let before = test(self, ty.const_zero())?;
                self.builder.position_at_end(start);
                let index = self.builder.build_phi(ty, "")?;
                self.vars.insert(*var, index.as_basic_value());
                match exit {
                    Some((place, _)) => {
                        self.iteration(&[&body[..place], &body[place + 1..]].concat(), blocks)?
                    }
                    None => self.iteration(body, blocks)?,
                }
                self.lines.set(&self.builder, stmt.span);
                let following = self.builder.build_int_nsw_add(
                    index.as_basic_value().into_int_value(),
                    ty.const_int(1, false),
                    "",
                )?;
                let latch = test(self, following)?;
                index.add_incoming(&[(&ty.const_zero(), before), (&following, latch)]);
                self.builder.position_at_end(after);
                Ok(())
            }
            Op::Loop { body } => {
                let blocks @ [start, _, after] = [(); 3].map(|()| self.new_block());
                self.builder.build_unconditional_branch(start)?;
                self.iteration(body, blocks)?;
                self.builder.build_unconditional_branch(start)?;
                self.builder.position_at_end(after);
                Ok(())
            }
            Op::Break | Op::Continue => {
                let targets = self.loops.last().expect("the verifier keeps jumps in loops");
                self.builder.build_unconditional_branch(targets[usize::from(stmt.op == Op::Break)])?;
                self.builder.position_at_end(self.new_block());
                Ok(())
            }
            op => unreachable!("{op:?} is lowered before LLVM"),
        }
    }
}
