//! Makes LLVM ready for use. Unless it is linked statically, it is opened when it is first needed.
//!
//! A dependency cannot give a program an rpath, so the loader would not find the LLVM of a Rust toolchain. And opened
//! here, its symbols stay apart from those of any other LLVM in the process, such as ROCm's or Triton's.

#[cfg(opens_llvm)]
mod search;
#[cfg(opens_llvm)]
mod trampolines;

use std::sync::OnceLock;

use inkwell::targets::{InitializationConfig, Target};

unsafe extern "C" {
    // llvm-sys does not declare it.
    fn LLVMInitializeAMDGPUDisassembler();
}

/// This must succeed before any other call of LLVM.
pub fn initialise() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let initialise = || {
        #[cfg(opens_llvm)]
        trampolines::fill(&search::find(
            Some(env!("LLVM_LIBRARY").as_ref()),
            env!("RUST_SYSROOT").as_ref(),
        )?)?;
        Target::initialize_amd_gpu(&InitializationConfig::default());
        Target::initialize_nvptx(&InitializationConfig::default());
        // SAFETY: it only stores a constructor in the target that was just registered.
        unsafe { LLVMInitializeAMDGPUDisassembler() };
        Ok(())
    };
    OUTCOME.get_or_init(initialise).clone()
}
