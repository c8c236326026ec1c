//! A target as LLVM needs to know it, and the way from a module to its code.

use std::error::Error;
use std::ffi::{CStr, c_void};

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::LLVMDiagnosticSeverity;
use inkwell::llvm_sys::core::{
    LLVMContextSetDiagnosticHandler, LLVMDisposeMessage, LLVMGetDiagInfoDescription, LLVMGetDiagInfoSeverity,
};
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::module::{FlagBehavior, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine, TargetTriple};
use wavetile_ir::launch::Entry;
use wavetile_ir::{DType, Kernel, Sources};

use crate::function::Emitter;
use crate::lines::Lines;
use crate::{library, miscompiles};

/// The code arrives unrolled and vectorised, so all it needs is registers, tidying and hoisting.
const PASSES: &str = "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,adce,simplifycfg)";

/// What differs between vendors, as data.
pub struct Machine<'a> {
    /// LLVM's target triple.
    pub triple: &'a str,
    /// LLVM's processor name.
    pub processor: &'a str,
    /// LLVM's feature string.
    pub features: String,
    /// The calling convention of a kernel.
    pub convention: u32,
    /// Whether the code is shipped as text, for the vendor's own assembler.
    pub is_text: bool,
    /// Module flags.
    pub flags: &'a [(&'a str, u32)],
    /// The intrinsic that gives the thread's index.
    pub thread: &'a str,
    /// The intrinsics that give the workgroup's index in x, y and z.
    pub workgroup: [&'a str; 3],
    /// The intrinsics for `exp2`, `log2`, `rsqrt` and `1/x` on `float32`.
    pub functions: [&'a str; 4],
    /// The synchronisation scopes of atomics on shared and on global memory.
    pub atomic_scopes: [&'a str; 2],
    /// Whether 16-bit elements of global memory have atomics of their own.
    pub has_half_atomics: bool,
    /// Metadata that lets an atomic be one instruction.
    pub atomic_promises: &'a [&'a str],
    /// The types of which one instruction adds or multiplies two.
    pub packed: &'a [DType],
    /// Whether an instruction rounds to `bfloat16`.
    pub rounds_to_bfloat: bool,
    /// Whether the first arguments arrive in registers.
    pub preloads_arguments: bool,
    /// Whether values must be hidden from the faults of AMDGPU's instruction selection.
    pub hides_values: bool,
    /// The script lines whose branches must be hidden from the comparisons that decide them. Line 0 stands for all.
    pub hidden_branches: Vec<u32>,
}

/// A kernel in thread IR whose barriers, shuffles and signals have become calls.
pub struct Function<'a> {
    /// The code.
    pub kernel: &'a Kernel,
    /// Its symbol and arguments.
    pub entry: &'a Entry,
    /// Shared memory that the code itself declares, in bytes.
    pub static_shared_bytes: u32,
    /// LLVM function attributes.
    pub attributes: Vec<(&'static str, String)>,
}

/// Collects errors, which LLVM would otherwise print before ending the process.
extern "C" fn collect_error(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and `write` registered a `Vec<String>` that outlives the context.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let text = LLVMGetDiagInfoDescription(diagnostic);
            (*errors.cast::<Vec<String>>()).push(CStr::from_ptr(text).to_string_lossy().into_owned());
            LLVMDisposeMessage(text);
        }
    }
}

impl Machine<'_> {
    /// Compiles kernels to assembly text. `llvm` gets the optimised LLVM IR.
    pub fn compile(
        &self,
        functions: &[Function],
        sources: &Sources,
        llvm: Option<&mut String>,
    ) -> Result<String, String> {
        let text = self.write(FileType::Assembly, "LLVM", |context, module, machine| {
            let mut lines = Lines::new(module, sources, self.is_text);
            for function in functions {
                Emitter::emit(self, context, module, &mut lines, function)?;
            }
            drop(lines);
            module.verify()?;
            module.run_passes(PASSES, machine, PassBuilderOptions::create())?;
            if self.hides_values {
                for function in module.get_functions() {
                    miscompiles::avoid(context, function, &self.hidden_branches)?;
                }
            }
            if let Some(text) = llvm {
                *text = module.to_string();
            }
            Ok(())
        })?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Has `fill` fill a new module, and writes that as a file. `tool` is what an error says refused it.
    pub(crate) fn write(
        &self,
        file: FileType,
        tool: &str,
        fill: impl for<'c> FnOnce(&'c Context, &Module<'c>, &TargetMachine) -> Result<(), Box<dyn Error>>,
    ) -> Result<Vec<u8>, String> {
        library::initialise()?;
        let mut errors = Vec::<String>::new();
        let write = |errors: *mut Vec<String>| -> Result<_, Box<dyn Error>> {
            let (context, machine) = (Context::create(), self.target_machine()?);
            // SAFETY: `errors` is not touched until the context is gone.
            unsafe { LLVMContextSetDiagnosticHandler(context.raw(), Some(collect_error), errors.cast()) };
            let module = self.module(&context, &machine);
            fill(&context, &module, &machine)?;
            Ok(machine.write_to_memory_buffer(&module, file)?.as_slice().to_vec())
        };
        let written = write(&raw mut errors).map_err(|error| error.to_string());
        match (errors.into_iter().next(), written) {
            (Some(error), _) | (None, Err(error)) => {
                Err(format!("{tool} refused this kernel: {}", error.trim_end()))
            }
            (None, Ok(bytes)) => Ok(bytes),
        }
    }

    fn target_machine(&self) -> Result<TargetMachine, String> {
        let (triple, level) = (TargetTriple::create(self.triple), OptimizationLevel::Default);
        Target::from_triple(&triple)
            .map_err(|error| error.to_string())?
            .create_target_machine(
                &triple,
                self.processor,
                &self.features,
                level,
                RelocMode::PIC,
                CodeModel::Default,
            )
            .ok_or_else(|| "it has no such target".to_owned())
    }

    fn module<'c>(&self, context: &'c Context, machine: &TargetMachine) -> Module<'c> {
        let module = context.create_module("wavetile");
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        for &(name, value) in self.flags.iter().chain(&[("Debug Info Version", 3), ("Dwarf Version", 4)]) {
            module.add_basic_value_flag(
                name,
                FlagBehavior::Error,
                context.i32_type().const_int(value.into(), false),
            );
        }
        module
    }
}
