#include "runtime/cpu_kernel.h"

#include <dlfcn.h>

#include <cstring>

#include "runtime/cpu_launch.h"
#include "runtime/elf_image.h"
#include "runtime/libdevice.h"

namespace tilefuse::runtime {
namespace {

void* resolve(const std::string& name) {
  if (void* function = find_libdevice_function(name)) return function;
  // The C math library also finds what it depends on, such as memcpy.
  static void* const libm = dlopen("libm.so.6", RTLD_NOW);
  return libm != nullptr ? dlsym(libm, name.c_str()) : nullptr;
}

}  // namespace

struct CpuKernel::Image {
  ElfImage elf;
  CpuEntry kernel;
};

CpuKernel::CpuKernel(const CpuCode& code) : image_(new Image{ElfImage(code.object, resolve), {}}) {
  CpuEntry& kernel = image_->kernel;
  std::memcpy(&kernel.info, image_->elf.symbol(cpu_abi::kInfoSymbol, sizeof(kernel.info)),
              sizeof(kernel.info));
  if (kernel.info.version != cpu_abi::kVersion) {
    fail(ErrorKind::Unsupported, "a CPU kernel was compiled by another version of Tilefuse");
  }
  kernel.entry = reinterpret_cast<cpu_abi::Entry>(image_->elf.symbol(cpu_abi::kEntrySymbol, 1));
  kernel.failures = code.failures;
}

CpuKernel::~CpuKernel() = default;

void CpuKernel::launch(std::span<const uint64_t> args, std::array<int64_t, 3> grid,
                       Threads& threads, int64_t work, std::span<const Bounds> bounds) const {
  const CpuEntry& kernel = image_->kernel;
  TF_CHECK(std::ssize(args) == kernel.info.params, "got ", args.size(), " arguments");
  TF_CHECK(kernel.info.checks_bounds == 0 || bounds.size() == args.size());
  run_programs(kernel, {args, grid, bounds, work}, threads);
}

}  // namespace tilefuse::runtime
