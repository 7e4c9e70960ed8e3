#include "runtime/launcher.h"

#include <algorithm>

#include "runtime/brief_lock.h"
#include "runtime/tuning.h"
#include "runtime/tuning_cache.h"

namespace tilefuse::runtime {
namespace {

/// Whether code that was made for the key `made` is right for an argument whose key is `given`.
bool serves(const LaunchArgument& argument, int64_t made, int64_t given) {
  if (made == kOne || argument.specialize == Specialize::Value) return made == given;
  return (made & ~given & kMultipleOf16) == 0 && (given & ~made & kWide) == 0;
}

}  // namespace

KernelTable::KernelTable(const Program& program, std::shared_ptr<Specializer> specializer)
    : program_(program), given_(program.steps.size()), specializer_(std::move(specializer)) {
  std::map<std::pair<int, int>, std::shared_ptr<const LoadedKernel>> by_kernel_and_device;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    const auto* launch = std::get_if<Launch>(&program.steps[step].action);
    if (launch == nullptr) continue;
    for (const Config& config : launch->configs) {
      Variants& variants = given_[step].emplace_back();
      for (const Variant& variant : config.variants) {
        const Kernel& kernel = program.kernels.at(variant.kernel);
        TF_CHECK(variant.key.size() == launch->arguments.size(), "step ", step);
        for (const Param& param : kernel.params) {
          TF_CHECK(param.argument < launch->arguments.size(), "step ", step);
        }
        auto& loaded = by_kernel_and_device[{variant.kernel, launch->device.index}];
        if (!loaded) loaded = std::make_shared<const LoadedKernel>(kernel, launch->device);
        variants.emplace_back(variant.key, loaded);
      }
    }
  }
}

std::optional<const LoadedKernel*> KernelTable::find_added(int step, int config,
                                                           const VariantKey& key) {
  const BriefLock lock(this);
  const auto found = added_.find(std::tie(step, config, key));
  if (found == added_.end()) return std::nullopt;
  return found->second.get();
}

const LoadedKernel* KernelTable::find_general(int step, int config, const VariantKey& key) const {
  const auto& arguments = std::get<Launch>(program_.steps[step].action).arguments;
  for (const auto& [made, kernel] : given_[step][config]) {
    size_t i = 0;
    while (i < key.size() && serves(arguments[i], made[i], key[i])) ++i;
    if (i == key.size()) return kernel.get();
  }
  return nullptr;
}

const LoadedKernel* KernelTable::find(int step, int config, const VariantKey& key) {
  for (const auto& [known, kernel] : given_[step][config]) {
    if (known == key) return kernel.get();
  }
  if (!specializer_) return find_general(step, config, key);
  if (const auto added = find_added(step, config, key)) return *added;

  // Calls that need no new variant go on while this one compiles.
  const std::lock_guard compiling(specializer_mutex_);
  if (const auto added = find_added(step, config, key)) return *added;
  std::unique_ptr<const LoadedKernel> loaded;
  if (std::optional<Kernel> kernel = specializer_->specialize(step, config, key)) {
    const Device device = std::get<Launch>(program_.steps[step].action).device;
    loaded = std::make_unique<const LoadedKernel>(std::move(*kernel), device);
  }
  const BriefLock lock(this);
  return added_.emplace(Place{step, config, key}, std::move(loaded)).first->second.get();
}

Launcher::Launcher(const Program& program, int step, KernelTable& kernels)
    : step_(step),
      name_(program.steps[step].name),
      launch_(std::get<Launch>(program.steps[step].action)),
      kernels_(kernels) {}

int Launcher::run(Frame& frame) {
  gather_arguments(frame);
  const int config = launch_.configs.size() == 1 ? 0 : choose_config(frame);
  launch(config, frame);
  return config;
}

std::string Launcher::refusal(Frame& frame) {
  gather_arguments(frame);
  std::string reason;
  for (int config = 0; config < launch_.configs.size(); ++config) {
    if (!is_enabled(config, frame)) continue;
    reason = refusal(config, frame);
    if (reason.empty()) break;
  }
  return reason;
}

void Launcher::gather_arguments(Frame& frame) const {
  Frame::LaunchScratch& scratch = frame.launch_scratch();
  const size_t count = launch_.arguments.size();
  scratch.arguments.resize(count);
  scratch.key.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const LaunchArgument& argument = launch_.arguments[i];
    int64_t value = frame[argument.value];
    if (argument.buffer) value += reinterpret_cast<intptr_t>(frame.address(*argument.buffer));
    scratch.arguments[i] = value;
    scratch.key[i] = key_of(argument, value);
  }
}

std::string Launcher::refusal(int config, Frame& frame) {
  const LoadedKernel* kernel = kernels_.find(step_, config, frame.launch_scratch().key);
  return kernel != nullptr ? std::string(kernel->refusal(frame)) : "it could not be compiled";
}

void Launcher::launch(int config, Frame& frame) {
  const std::array<Slot, 3>& slots = launch_.configs[config].grid;
  const std::array grid{frame[slots[0]], frame[slots[1]], frame[slots[2]]};
  if (std::ranges::min(grid) <= 0) return;

  const Frame::LaunchScratch& scratch = frame.launch_scratch();
  const LoadedKernel* kernel = kernels_.find(step_, config, scratch.key);
  if (kernel == nullptr || !kernel->refusal(frame).empty()) {
    fail(ErrorKind::Runtime, name_, " cannot run on ", launch_.device, ": ",
         refusal(config, frame));
  }
  kernel->launch(scratch.arguments, grid, launch_.work ? frame[*launch_.work] : -1, frame);
}

int Launcher::choose_config(Frame& frame) {
  std::vector<int64_t>& key = frame.launch_scratch().memo_key;
  key.clear();
  key.reserve(launch_.tuning.key.size() + launch_.configs.size());
  for (const Slot slot : launch_.tuning.key) key.push_back(frame[slot]);
  for (const Config& config : launch_.configs) {
    if (config.enabled) key.push_back(frame[*config.enabled]);
  }
  if (const std::optional<int> tuned = tuned_.find(key)) return *tuned;

  const auto settle = [&](int config) { return tuned_.add(key, config); };
  const std::string& identity = launch_.tuning.identity;
  TuningCache* cache = identity.empty() ? nullptr : kernels_.tuning_cache();
  if (const auto known = cache != nullptr ? cache->recall(identity, key) : std::nullopt) {
    if (is_enabled(*known, frame) && refusal(*known, frame).empty()) return settle(*known);
  }

  const Progress progress("tuning " + name_);
  std::vector<int> candidates;
  std::string refusals;
  for (int config = 0; config < launch_.configs.size(); ++config) {
    if (!is_enabled(config, frame)) continue;
    const std::string reason = refusal(config, frame);
    if (reason.empty()) candidates.push_back(config);
    refusals += cat("\n  ", launch_.configs[config].label, ": ", reason);
  }
  if (candidates.empty()) {
    fail(ErrorKind::Runtime, "no config of ", name_, " can run on ", launch_.device, ":", refusals);
  }
  if (candidates.size() == 1) return settle(candidates[0]);
  // Nothing can be timed inside a caller's CUDA graph capture, so tuning waits for a later call.
  if (!launch_.device.is_cpu() && frame.stream(launch_.device).capturing()) return candidates[0];

  const int best =
      tune(launch_, candidates, [&](int config) { launch(config, frame); }, frame, progress);
  if (cache != nullptr) cache->remember(identity, key, best);
  return settle(best);
}

bool Launcher::is_enabled(int config, const Frame& frame) const {
  if (config < 0 || config >= launch_.configs.size()) return false;
  const std::optional<Slot>& enabled = launch_.configs[config].enabled;
  return !enabled || frame[*enabled] != 0;
}

}  // namespace tilefuse::runtime
