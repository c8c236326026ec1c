//! Defines each function of LLVM's C interface as a jump through a table, so that inkwell can call a library that is
//! opened at run time.

use std::error::Error;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

/// The functions' names, with commas between them.
const NAMES: &str = include_str!(env!("LLVM_FUNCTIONS"));

/// Each function's address, in the order of the names. LLVM 22 has about 1400.
static TABLE: [AtomicPtr<()>; 2048] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

macro_rules! trampolines {
    ($($jump:literal),*) => {
        std::arch::global_asm!(
            ".set .Lllvm_slot, 0",
            concat!(".irp name,", include_str!(env!("LLVM_FUNCTIONS"))),
            r".globl \name",
            r".hidden \name",
            r".type \name, %function",
            r"\name:",
            $($jump,)*
            ".set .Lllvm_slot, .Lllvm_slot + 8",
            ".endr",
            ".hidden {table}",
            table = sym TABLE,
        );
    };
}

#[cfg(target_arch = "x86_64")]
trampolines!("jmp qword ptr [rip + {table} + .Lllvm_slot]");
#[cfg(target_arch = "aarch64")]
trampolines!("adrp x16, {table} + .Lllvm_slot", "ldr x16, [x16, :lo12:{table} + .Lllvm_slot]", "br x16");

/// Opens the library, for ever, and points the table at its functions.
pub fn fill(path: &Path) -> Result<(), String> {
    // SAFETY: opening runs LLVM's initialisers, which touch only its own globals.
    let library = unsafe { Library::new(path) }
        .map_err(|error| format!("LLVM does not load: {}", error.source().unwrap_or(&error)))?;
    let library = &*Box::leak(Box::new(library));
    // SAFETY: the address is only passed on.
    let address = |name: &str| unsafe { library.get::<*mut ()>(name) }.ok().map(|address| *address);
    super::search::check_targets(path, |name| address(name).is_some())?;
    // Two builds of LLVM 22 differ only in optional parts, such as other targets, which are never called.
    for (slot, name) in NAMES.split(',').enumerate() {
        TABLE[slot].store(address(name).unwrap_or_default(), Ordering::Relaxed);
    }
    Ok(())
}
