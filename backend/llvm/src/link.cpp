// Calls lld's ELF linker in this process.

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <string>

LLD_HAS_DRIVER(elf)

// Returns whether the link succeeded, after passing everything that lld printed to `report`.
extern "C" bool wavetile_link(const char *const *arguments, size_t count, void *context,
                              void (*report)(void *, const char *, size_t)) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  lld::Result result = lld::lldMain({arguments, count}, stream, stream, {{lld::Gnu, &lld::elf::link}});
  report(context, text.data(), text.size());
  return result.retCode == 0;
}

// lld initialises every target that LLVM was built with. Defining the unused ones here keeps their
// 55 MB out of the program.
#define UNUSED_PART(target, part) \
  extern "C" __attribute__((weak, visibility("hidden"))) void LLVMInitialize##target##part() {}
#define UNUSED(target) \
  UNUSED_PART(target, TargetInfo) UNUSED_PART(target, Target) UNUSED_PART(target, TargetMC) \
  UNUSED_PART(target, AsmPrinter) UNUSED_PART(target, AsmParser)

UNUSED(AArch64) UNUSED(ARM) UNUSED(AVR) UNUSED(BPF) UNUSED(Hexagon) UNUSED(Lanai) UNUSED(LoongArch)
UNUSED(M68k) UNUSED(Mips) UNUSED(MSP430) UNUSED(PowerPC) UNUSED(RISCV) UNUSED(Sparc) UNUSED(SPIRV)
UNUSED(SystemZ) UNUSED(VE) UNUSED(WebAssembly) UNUSED(X86) UNUSED(XCore) UNUSED(Xtensa)
