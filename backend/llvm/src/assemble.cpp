// Calls LLVM's assembler, which its C interface does not offer.

#include <llvm/MC/MCAsmBackend.h>
#include <llvm/MC/MCCodeEmitter.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCObjectFileInfo.h>
#include <llvm/MC/MCObjectWriter.h>
#include <llvm/MC/MCParser/MCAsmParser.h>
#include <llvm/MC/MCParser/MCTargetAsmParser.h>
#include <llvm/MC/MCStreamer.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Target/TargetMachine.h>

using namespace llvm;

// Passes the object file to `report` and returns true, or passes it the errors.
extern "C" bool wavetile_assemble(const TargetMachine *machine, const char *text, size_t length, void *result,
                                  void (*report)(void *, const char *, size_t)) {
  const Target &target = machine->getTarget();
  const MCSubtargetInfo &subtarget = *machine->getMCSubtargetInfo();
  const MCInstrInfo &instructions = *machine->getMCInstrInfo();
  const MCTargetOptions &options = machine->Options.MCOptions;

  std::string errors;
  auto collect = [](const SMDiagnostic &diagnostic, void *errors) {
    raw_string_ostream stream(*static_cast<std::string *>(errors));
    diagnostic.print(nullptr, stream, false);
  };
  SourceMgr sources;
  sources.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy({text, length}, "assembly"), SMLoc());
  sources.setDiagHandler(collect, &errors);
  MCContext context(machine->getTargetTriple(), machine->getMCAsmInfo(), machine->getMCRegisterInfo(), &subtarget,
                    &sources, &options);
  context.setDiagnosticHandler([&](const SMDiagnostic &diagnostic, auto &&...) { collect(diagnostic, &errors); });
  std::unique_ptr<MCObjectFileInfo> sections(target.createMCObjectFileInfo(context, true));
  context.setObjectFileInfo(sections.get());

  SmallString<0> object;
  raw_svector_ostream stream(object);
  std::unique_ptr<MCAsmBackend> backend(target.createMCAsmBackend(subtarget, *machine->getMCRegisterInfo(), options));
  std::unique_ptr<MCObjectWriter> writer = backend->createObjectWriter(stream);
  std::unique_ptr<MCCodeEmitter> emitter(target.createMCCodeEmitter(instructions, context));
  std::unique_ptr<MCStreamer> streamer(target.createMCObjectStreamer(
      machine->getTargetTriple(), context, std::move(backend), std::move(writer), std::move(emitter), subtarget));
  std::unique_ptr<MCAsmParser> parser(createMCAsmParser(sources, context, *streamer, *machine->getMCAsmInfo()));
  std::unique_ptr<MCTargetAsmParser> own(target.createMCAsmParser(subtarget, *parser, instructions, options));
  parser->setTargetParser(*own);

  bool failed = parser->Run(false) || context.hadError();
  StringRef answer = failed ? StringRef(errors) : StringRef(object);
  report(result, answer.data(), answer.size());
  return !failed;
}
