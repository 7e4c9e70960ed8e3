#include "cpu/machine.h"

#include <llvm-c/Target.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Target/TargetOptions.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "support/error.h"

namespace tilefuse::cpu {
namespace {

void register_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

#if LLVM_VERSION_MAJOR >= 21
llvm::Triple triple_of(const Target& target) { return llvm::Triple(target.triple); }
#else
const std::string& triple_of(const Target& target) { return target.triple; }
#endif

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  std::string error;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple_of(target), error);
  if (found == nullptr) {
    fail(ErrorKind::Unsupported, "cannot compile for '", target.triple,
         "': only x86-64 and AArch64 are supported");
  }
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      triple_of(target), target.cpu, target.features, llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

/// A machine takes longer to set up than a small kernel to compile, and serves one thread only.
llvm::TargetMachine& machine_for(const Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  auto& machine = machines[target.triple + ' ' + target.cpu + ' ' + target.features];
  if (!machine) machine = make_machine(target);
  return *machine;
}

/// LLVM's pipeline, without loop strength reduction on x86. That takes up to a third of a kernel's
/// compile time, and far more where many branches precede a loop, while x86's addressing modes
/// already cover what our loops need.
class Pipeline final : public llvm::legacy::PassManager {
 public:
  Pipeline(const Target& target, bool keeps_order)
      : reduces_strength_(!target.is_x86()), schedules_(!keeps_order) {}

  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    const llvm::StringRef name = info != nullptr ? info->getPassArgument() : "";
    if (!reduces_strength_ && (name == "loop-reduce" || name == "canon-freeze")) return;
    if (!schedules_ && name == "machine-scheduler") return;
    PassManager::add(owned.release());
  }

 private:
  bool reduces_strength_;
  bool schedules_;
};

Target detect_host() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  // Turning a feature off turns off those that imply it, so that must come last.
  std::ranges::sort(features);
  return {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), join(features, ",")};
}

}  // namespace

Target Target::host() {
  static const Target host = detect_host();
  return host;
}

void set_target(llvm::Module& module, const Target& target) {
  module.setTargetTriple(triple_of(target));
  module.setDataLayout(machine_for(target).createDataLayout());
}

std::string generate_machine_code(llvm::Module& module, const Target& target, Output output) {
  std::string problems;
  llvm::raw_string_ostream report(problems);
  TF_CHECK(!llvm::verifyModule(module, &report), problems);

  llvm::TargetMachine& machine = machine_for(target);
  Pipeline passes(target, std::ranges::any_of(module, [](const llvm::Function& function) {
                    return function.hasFnAttribute(kKeepsOrder);
                  }));
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  // Loops arrive vectorized, unrolled and with their invariants hoisted, so only tidying is left.
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.add(llvm::createCFGSimplificationPass());

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  const auto type = output == Output::Object ? llvm::CodeGenFileType::ObjectFile
                                             : llvm::CodeGenFileType::AssemblyFile;
  TF_CHECK(!machine.addPassesToEmitFile(passes, out, nullptr, type));
  passes.run(module);
  return bytes.str().str();
}

}  // namespace tilefuse::cpu
