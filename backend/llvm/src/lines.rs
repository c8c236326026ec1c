//! Line tables, which let a debugger, a profiler or the emulator name the script line of an instruction.
//!
//! This goes through the C interface, since inkwell cannot ask for the directives-only form that PTX needs: any
//! fuller one makes the driver compile without optimisation.

use std::ffi::{c_char, c_uint};
use std::ptr::{null, null_mut};

use inkwell::builder::Builder;
use inkwell::llvm_sys::core::{LLVMGetModuleContext, LLVMSetCurrentDebugLocation2};
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::{LLVMContextRef, LLVMDIBuilderRef, LLVMMetadataRef};
use inkwell::module::Module;
use inkwell::values::{AsValueRef, FunctionValue};
use wavetile_ir::{Sources, Span};

unsafe extern "C" {
    /// As llvm-sys has it, but with `kind` as a number.
    #[link_name = "LLVMDIBuilderCreateCompileUnit"]
    fn create_compile_unit(
        builder: LLVMDIBuilderRef,
        language: LLVMDWARFSourceLanguage,
        file: LLVMMetadataRef,
        producer: *const c_char,
        producer_length: usize,
        optimised: i32,
        flags: *const c_char,
        flags_length: usize,
        runtime_version: c_uint,
        split_name: *const c_char,
        split_name_length: usize,
        kind: c_uint,
        split_id: c_uint,
        split_inlining: i32,
        for_profiling: i32,
        root: *const c_char,
        root_length: usize,
        sdk: *const c_char,
        sdk_length: usize,
    ) -> LLVMMetadataRef;
}

const LINE_TABLES_ONLY: c_uint = 2;
const DIRECTIVES_ONLY: c_uint = 3;

/// The debug information of one module, which must outlive it. Dropping it completes the information.
pub struct Lines {
    context: LLVMContextRef,
    builder: LLVMDIBuilderRef,
    files: Vec<LLVMMetadataRef>,
    /// For each file, its scope in the current function.
    scopes: Vec<LLVMMetadataRef>,
}

impl Lines {
    pub fn new(module: &Module, sources: &Sources, is_text: bool) -> Lines {
        // A path ends up between quotes in assembly, where NVIDIA's assembler takes no escapes.
        let allowed = |c: char| !c.is_control() && (!is_text || c.is_ascii() && c != '"' && c != '\\');
        let paths = sources.files.iter().map(|file| file.path.replace(|c| !allowed(c), "_"));
        let paths = paths.chain(sources.files.is_empty().then(|| "kernel".to_owned()));
        // SAFETY: the module is live, and each string is passed with its length and copied.
        unsafe {
            let builder = LLVMCreateDIBuilder(module.as_mut_ptr());
            let file =
                |path: String| LLVMDIBuilderCreateFile(builder, path.as_ptr().cast(), path.len(), null(), 0);
            let files: Vec<_> = paths.map(file).collect();
            let (language, producer) = (LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageC, c"wavetile");
            let kind = if is_text { DIRECTIVES_ONLY } else { LINE_TABLES_ONLY };
            #[rustfmt::skip]
            create_compile_unit(
                builder, language, files[0], producer.as_ptr(), producer.count_bytes(), 1, null(), 0, 0, null(), 0,
                kind, 0, 0, 0, null(), 0, null(), 0,
            );
            Lines { context: LLVMGetModuleContext(module.as_mut_ptr()), builder, files, scopes: Vec::new() }
        }
    }

    /// Starts on a function of the module.
    pub fn begin(&mut self, function: FunctionValue, span: Span) {
        let (name, file) =
            (function.get_name(), *self.files.get(span.file as usize).unwrap_or(&self.files[0]));
        // SAFETY: every node belongs to the live module, and the name is passed with its length.
        unsafe {
            let ty = LLVMDIBuilderCreateSubroutineType(self.builder, file, null_mut(), 0, 0);
            #[rustfmt::skip]
            let scope = LLVMDIBuilderCreateFunction(
                self.builder, file, name.as_ptr(), name.count_bytes(), null(), 0, file, span.line, ty, 0, 1, span.line, 0, 1,
            );
            LLVMSetSubprogram(function.as_value_ref(), scope);
            self.scopes = self
                .files
                .iter()
                .map(|&file| LLVMDIBuilderCreateLexicalBlockFile(self.builder, scope, file, 0))
                .collect();
        }
    }

    /// Gives the instructions that follow this place.
    pub fn set(&self, builder: &Builder, span: Span) {
        let scope = *self.scopes.get(span.file as usize).unwrap_or(&self.scopes[0]);
        // SAFETY: the scope belongs to the function that the builder is in.
        unsafe {
            let column = span.column.saturating_add(1).min(u16::MAX.into());
            let location =
                LLVMDIBuilderCreateDebugLocation(self.context, span.line, column, scope, null_mut());
            LLVMSetCurrentDebugLocation2(builder.as_mut_ptr(), location);
        }
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // SAFETY: the builder is ours, and is not used again.
        unsafe {
            LLVMDIBuilderFinalize(self.builder);
            LLVMDisposeDIBuilder(self.builder);
        }
    }
}
