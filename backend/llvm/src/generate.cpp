// Runs LLVM's code generator as its C interface does, but avoids a fault of it, and cuts short two steps that are
// quadratic in a kernel that spills.
//
// AMDGPU's last peephole pass deletes the `s_and` between a comparison and a branch even if the SCC that it sets is read.
//
// Before the greedy allocator evicts a value that lives in one basic block, it looks for another register for that value
// ("local reassignment"). That makes one eviction quadratic in the registers, of which an AMD thread has 512, and a
// kernel that spills has thousands of evictions: it took over 95% of the time to compile one. The search pays only while
// some register is free, so it stops once a kernel has shown that none is. LLVM has no switch to turn it off.
//
// The scheduler that runs after allocation searches the dependence graph for each pair of accesses that it clusters.
// It is skipped for a kernel that keeps over a thousand words on the stack,
// whose speed no order of instructions will save.

#include <llvm/CodeGen/MachineFrameInfo.h>
#include <llvm/CodeGen/MachineFunction.h>
#include <llvm/CodeGen/MachineFunctionPass.h>
#include <llvm/CodeGen/MachineInstrBuilder.h>
#include <llvm/CodeGen/MachineModuleInfo.h>
#include <llvm/CodeGen/RegAllocEvictionAdvisor.h>
#include <llvm/CodeGen/TargetInstrInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/Target/TargetMachine.h>

using namespace llvm;

namespace {

// How many times one run of the allocator may look for a value to evict, with local reassignment.
constexpr unsigned THOROUGH_SEARCHES = 64;
// The bytes of a thread's stack past which a kernel is not scheduled again.
constexpr uint64_t SCHEDULED_STACK_BYTES = 4096;

struct Default : DefaultEvictionAdvisor {
  using DefaultEvictionAdvisor::DefaultEvictionAdvisor;
  // Only LLVM's own compiled code reads the flag, each time from memory.
  void stopReassigning() { const_cast<bool &>(EnableLocalReassign) = false; }
};

class Advisor : public RegAllocEvictionAdvisor {
public:
  Advisor(const MachineFunction &function, const RAGreedy &allocator)
      : RegAllocEvictionAdvisor(function, allocator), inner(function, allocator) {}

  MCRegister tryFindEvictionCandidate(const LiveInterval &value, const AllocationOrder &order, uint8_t costLimit,
                                      const SmallVirtRegSet &fixed) const override {
    if (++searches > THOROUGH_SEARCHES)
      inner.stopReassigning();
    return base().tryFindEvictionCandidate(value, order, costLimit, fixed);
  }

  bool canEvictHintInterference(const LiveInterval &value, MCRegister hint,
                                const SmallVirtRegSet &fixed) const override {
    return base().canEvictHintInterference(value, hint, fixed);
  }

private:
  const RegAllocEvictionAdvisor &base() const { return inner; }

  mutable Default inner;
  mutable unsigned searches = 0;
};

struct AdvisorProvider : RegAllocEvictionAdvisorProvider {
  explicit AdvisorProvider(LLVMContext &context) : RegAllocEvictionAdvisorProvider(AdvisorMode::Default, context) {}

  std::unique_ptr<RegAllocEvictionAdvisor> getAdvisor(const MachineFunction &function, const RAGreedy &allocator,
                                                      MachineBlockFrequencyInfo *, MachineLoopInfo *) override {
    return std::make_unique<Advisor>(function, allocator);
  }
};

struct AdvisorPass : RegAllocEvictionAdvisorAnalysisLegacy {
  explicit AdvisorPass(LLVMContext &context) : RegAllocEvictionAdvisorAnalysisLegacy(AdvisorMode::Default) {
    Provider = std::make_unique<AdvisorProvider>(context);
  }
};

class Gate : public OptPassGate {
public:
  Gate(const Module &module, const MachineModuleInfo &code) : module(module), code(code) {}

  bool isEnabled() const override { return true; }

  bool shouldRunPass(StringRef pass, StringRef unit) const override {
    if (pass != "PostRA Machine Instruction Scheduler" || !unit.consume_front("function (") || !unit.consume_back(")"))
      return true;
    const Function *function = module.getFunction(unit);
    const MachineFunction *compiled = function ? code.getMachineFunction(*function) : nullptr;
    return !compiled || compiled->getFrameInfo().getStackSize() <= SCHEDULED_STACK_BYTES;
  }

private:
  const Module &module;
  const MachineModuleInfo &code;
};

// Hides each `s_and` whose SCC is read from the branch on its result, behind a definition that emits no code.
struct KeepSCC : MachineFunctionPass {
  static inline char ID = 0;
  KeepSCC() : MachineFunctionPass(ID) {}

  void getAnalysisUsage(AnalysisUsage &usage) const override {
    usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(usage);
  }

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &instructions = *function.getSubtarget().getInstrInfo();
    const TargetRegisterInfo *registers = function.getSubtarget().getRegisterInfo();
    for (MachineBasicBlock &block : function) {
      auto branch = block.getFirstTerminator();
      if (branch == block.end() || !instructions.getName(branch->getOpcode()).starts_with("S_CBRANCH_VCC"))
        continue;
      Register vcc = branch->implicit_operands().begin()->getReg();
      auto before = reverse(make_range(block.begin(), branch));
      auto last = find_if(before, [&](MachineInstr &earlier) { return earlier.modifiesRegister(vcc, registers); });
      if (last != before.end() && instructions.getName(last->getOpcode()).starts_with("S_AND_B") &&
          !last->allImplicitDefsAreDead())
        BuildMI(block, branch, branch->getDebugLoc(), instructions.get(TargetOpcode::KILL), vcc).addReg(vcc);
    }
    return true;
  }
};

struct Passes : legacy::PassManager {
  void add(Pass *pass) override {
    if (pass->getPassName() == "SI peephole optimizations")
      PassManager::add(new KeepSCC);
    PassManager::add(pass);
  }
};

} // namespace

// Passes the module's assembly text to `report`, or returns false if the target cannot write any.
extern "C" bool wavetile_generate(TargetMachine *machine, Module *module, void *result,
                                  void (*report)(void *, const char *, size_t)) {
  SmallString<0> text;
  raw_svector_ostream stream(text);
  Passes passes;
  passes.add(new AdvisorPass(module->getContext()));
  auto *code = new MachineModuleInfoWrapperPass(machine);
  if (machine->addPassesToEmitFile(passes, stream, nullptr, CodeGenFileType::AssemblyFile, true, code))
    return false;
  LLVMContext &context = module->getContext();
  OptPassGate &usual = context.getOptPassGate();
  Gate gate(*module, code->getMMI());
  context.setOptPassGate(gate);
  passes.run(*module);
  context.setOptPassGate(usual);
  report(result, text.data(), text.size());
  return true;
}
