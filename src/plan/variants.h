#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "plan/kernel_compiler.h"
#include "plan/program_builder.h"

namespace tilefuse::plan {

/// Compiles the variants that are expected now, and the others when a call needs them.
class Variants final : public runtime::Specializer {
 public:
  Variants(KernelCompiler compiler, std::shared_ptr<runtime::TuningCache> tuning);

  void add_expected(const std::vector<PlannedLaunch>& launches, runtime::Program& program,
                    const Options& options);

  runtime::TuningCache* tuning_cache() override { return tuning_.get(); }
  std::optional<runtime::Kernel> specialize(int step, int config,
                                            const runtime::VariantKey& key) override;

 private:
  KernelCompiler compiler_;
  std::shared_ptr<runtime::TuningCache> tuning_;
  std::map<int, std::shared_ptr<LaunchSource>> sources_;
};

}  // namespace tilefuse::plan
