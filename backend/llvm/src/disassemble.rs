//! AMD machine code to assembly text.
//!
//! LLVM's disassembler crashes on some invalid bytes, so it runs in a forked child, which sends the
//! text back through a pipe.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::{PipeWriter, Read, Write};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use inkwell::llvm_sys::disassembler::{
    LLVMCreateDisasmCPUFeatures, LLVMDisasmContextRef, LLVMDisasmDispose, LLVMDisasmInstruction,
};

/// Enough for hundreds of megabytes of code; it ends a child that hangs.
const CHILD_SECONDS: u32 = 120;

/// One instruction of a disassembly.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disassembled {
    /// The length of its encoding in bytes.
    pub size: usize,
    /// Its assembly text, which is empty for bytes that are no instruction.
    pub text: String,
}

/// Disassembles all of `code` for an AMD `processor` that LLVM knows, such as `gfx942`.
///
/// `features` is LLVM's list, such as `+wavefrontsize32,+real-true16`.
///
/// # Errors
/// If the disassembler cannot be started, or does not survive the bytes.
pub fn disassemble(processor: &str, features: &str, code: &[u8]) -> Result<Vec<Disassembled>, String> {
    let records = Disassembler::new(processor, features)?
        .records_from_child(code)
        .map_err(|error| format!("cannot start the disassembler: {error}"))?;
    let instructions: Vec<_> = records
        .split_inclusive(|&byte| byte == 0)
        .filter_map(|record| record.strip_suffix(&[0])?.split_first())
        .map(|(&size, text)| Disassembled {
            size: size.into(),
            text: String::from_utf8_lossy(text).trim().to_owned(),
        })
        .collect();
    match instructions.iter().map(|instruction| instruction.size).sum::<usize>() {
        done if done == code.len() => Ok(instructions),
        done => {
            Err(format!("its code is damaged: bytes soon after offset {done:#x} are not {processor} code"))
        }
    }
}

struct Disassembler(LLVMDisasmContextRef);

impl Disassembler {
    fn new(processor: &str, features: &str) -> Result<Self, String> {
        crate::library::initialise()?;
        let refused = || format!("LLVM has no disassembler for {processor}");
        let name = CString::new(processor).map_err(|_| refused())?;
        let features = CString::new(features).map_err(|_| refused())?;
        let triple = c"amdgcn-amd-amdhsa".as_ptr();
        // SAFETY: the strings outlive the call, and the callbacks are optional.
        let context = unsafe {
            LLVMCreateDisasmCPUFeatures(triple, name.as_ptr(), features.as_ptr(), null_mut(), 0, None, None)
        };
        if context.is_null() { Err(refused()) } else { Ok(Self(context)) }
    }

    /// Appends the first instruction of `code` as its size, its text and a zero; returns the size.
    fn record(&self, code: &[u8], records: &mut Vec<u8>) -> usize {
        let mut text = [0 as c_char; 512];
        let (bytes, length) = (code.as_ptr().cast_mut(), code.len() as u64);
        // SAFETY: LLVM only reads `code`, and writes a terminated string within `text`.
        let (size, text) = unsafe {
            let size = LLVMDisasmInstruction(self.0, bytes, length, 0, text.as_mut_ptr(), text.len());
            (size, CStr::from_ptr(text.as_ptr()))
        };
        let size = if size == 0 { code.len().min(4) } else { size };
        records.push(size as u8);
        records.extend_from_slice(text.to_bytes_with_nul());
        size
    }

    fn records_from_child(&self, code: &[u8]) -> std::io::Result<Vec<u8>> {
        // A second child would inherit this pipe and hold it open.
        static FORK: Mutex<()> = Mutex::new(());
        let guard = FORK.lock().unwrap_or_else(PoisonError::into_inner);
        // Decoding `s_nop 0` sets up LLVM's lazy statics, whose locks the child must not need.
        self.record(&[0, 0, 0x80, 0xbf], &mut Vec::new());
        let (mut reader, writer) = std::io::pipe()?;
        // SAFETY: the child uses only its own disassembler, the allocator (which the C library keeps
        // usable across `fork`) and system calls, and it never returns.
        let child = unsafe { libc::fork() };
        match child {
            -1 => return Err(std::io::Error::last_os_error()),
            0 => self.serve(code, writer),
            _ => drop((writer, guard)),
        }
        let mut records = Vec::new();
        let read = reader.read_to_end(&mut records);
        drop(reader);
        // SAFETY: `child` is ours, and a null status is allowed.
        unsafe { libc::waitpid(child, null_mut(), 0) };
        read.map(|_| records)
    }

    fn serve(&self, mut code: &[u8], mut writer: PipeWriter) -> ! {
        extern "C" fn leave(_signal: c_int) {
            // SAFETY: `_exit` is safe in a signal handler.
            unsafe { libc::_exit(1) }
        }
        // SAFETY: these calls affect only the child, which then dies without a message or a core file.
        unsafe {
            for signal in
                [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGTRAP, libc::SIGALRM]
            {
                libc::signal(signal, leave as extern "C" fn(c_int) as libc::sighandler_t);
            }
            if std::os::fd::AsRawFd::as_raw_fd(&writer) != libc::STDERR_FILENO {
                libc::close(libc::STDERR_FILENO);
            }
            libc::alarm(CHILD_SECONDS);
        }
        let mut records = Vec::new();
        while !code.is_empty() {
            code = code.get(self.record(code, &mut records)..).unwrap_or_default();
            if records.len() >= 4096 || code.is_empty() {
                // The parent notices what is missing.
                let _ = writer.write_all(&records);
                records.clear();
            }
        }
        // SAFETY: `_exit` skips the parent's exit handlers, which are not the child's to run.
        unsafe { libc::_exit(0) }
    }
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        // SAFETY: the context is live and owned by this value.
        unsafe { LLVMDisasmDispose(self.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_sizes_and_text() {
        let code = [0xff, 0x02, 0x00, 0x7e, 0x78, 0x56, 0x34, 0x12, 0x00, 0x00, 0x81, 0xbf, 0x01];
        let listing = disassemble("gfx942", "", &code).unwrap();
        let listing: Vec<_> = listing.iter().map(|line| (line.size, line.text.as_str())).collect();
        assert_eq!(listing, [(8, "v_mov_b32_e32 v0, 0x12345678"), (4, "s_endpgm"), (1, "")]);
    }

    #[test]
    fn survives_bytes_that_crash_llvm() {
        let code = [0x00, 0x00, 0x81, 0xbf, 0x0b, 0xc5, 0x4f, 0xeb, 0x71, 0xe9, 0x86, 0xff];
        match disassemble("gfx942", "", &code) {
            Err(message) => assert!(message.contains("not gfx942 code"), "{message}"),
            Ok(listing) => assert_eq!(listing[0].text, "s_endpgm"),
        }
    }
}
