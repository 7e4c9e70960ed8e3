#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/frame.h"
#include "runtime/loaded_kernel.h"
#include "runtime/memo.h"

namespace tilefuse::runtime {

/// An executable's kernels: those of its Program, and those that its Specializer adds.
class KernelTable {
 public:
  KernelTable(const Program& program, std::shared_ptr<Specializer> specializer);

  /// The variant for `key`, or null if the config cannot run. Many threads may call this at once.
  const LoadedKernel* find(int step, int config, const VariantKey& key);
  TuningCache* tuning_cache() const {
    return specializer_ ? specializer_->tuning_cache() : nullptr;
  }

 private:
  using Place = std::tuple<int, int, VariantKey>;
  using Variants = std::vector<std::pair<VariantKey, std::shared_ptr<const LoadedKernel>>>;

  std::optional<const LoadedKernel*> find_added(int step, int config, const VariantKey& key);
  /// With no Specializer, the first variant that assumes nothing false of the arguments will do.
  const LoadedKernel* find_general(int step, int config, const VariantKey& key) const;

  const Program& program_;
  std::vector<std::vector<Variants>> given_;  ///< By step and config. It never changes.

  std::shared_ptr<Specializer> specializer_;
  std::mutex specializer_mutex_;
  std::map<Place, std::unique_ptr<const LoadedKernel>, std::less<>> added_;
};

/// Runs one Launch step, and remembers what its tuning found. Many threads may use it at once.
class Launcher {
 public:
  Launcher(const Program& program, int step, KernelTable& kernels);

  /// Gives the config that ran.
  int run(Frame& frame);
  /// Gives why none of its configs can run, or nothing if one can.
  std::string refusal(Frame& frame);

 private:
  void gather_arguments(Frame& frame) const;
  int choose_config(Frame& frame);
  /// False too for a number that is no config's.
  bool is_enabled(int config, const Frame& frame) const;
  /// Gives why the config cannot run, or nothing if it can.
  std::string refusal(int config, Frame& frame);
  void launch(int config, Frame& frame);

  int step_;
  const std::string& name_;
  const Launch& launch_;
  KernelTable& kernels_;

  Memo<std::vector<int64_t>, int> tuned_;
};

}  // namespace tilefuse::runtime
