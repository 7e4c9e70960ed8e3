#include "package/settle.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "package/arguments.h"
#include "runtime/serialize.h"
#include "support/progress.h"
#include "symbolic/expr.h"

namespace tilefuse::package {
namespace {

using runtime::Config;
using runtime::Launch;
using runtime::Specialize;
using runtime::VariantKey;
using sym::Expr;

/// The tape as expressions again, which can tell what holds for all sizes.
sym::Exprs expressions_of(const runtime::Program& program, const Manifest& manifest) {
  std::map<sym::Slot, sym::Range> ranges;
  for (size_t i = 0; i < manifest.sizes.size(); ++i) {
    if (const auto* scalar = std::get_if<runtime::ScalarRef>(&program.inputs[i])) {
      ranges[scalar->slot] = {manifest.sizes[i].least, manifest.sizes[i].most};
    }
  }
  // Multiplied out, some would be huge. Those are taken to be any number.
  constexpr int64_t kLargest = 64;
  sym::Exprs values;
  for (const sym::Instruction& step : program.tape) {
    const auto slot = static_cast<sym::Slot>(values.size());
    if (step.kind == sym::Instruction::Kind::Constant) {
      values.emplace_back(step.constant);
    } else if (step.kind == sym::Instruction::Kind::Apply &&
               values[step.a].size() + values[step.b].size() < kLargest) {
      values.push_back(sym::apply(step.fn, values[step.a], values[step.b]));
    } else {
      values.push_back(Expr::symbol(slot, ranges[slot], 1));
    }
  }
  return values;
}

/// The key that claims only what holds of each argument in every call, and that none is wide.
VariantKey general_key(const Launch& launch, const sym::Exprs& values) {
  static_assert(kGpuInputAlignment % 16 == 0);
  VariantKey key;
  for (const runtime::LaunchArgument& argument : launch.arguments) {
    const Expr& value = values[argument.value];
    const int64_t likeness = sym::mod(value, 16) == 0 ? 16 : 3;
    TF_CHECK(value.constant() || argument.specialize != Specialize::Value);
    key.push_back(runtime::key_of(argument, value.constant().value_or(likeness)));
  }
  return key;
}

/// `key`, with each integer that might need it 64 bits wide.
VariantKey widened(VariantKey key, const Launch& launch, const sym::Exprs& values) {
  for (size_t i = 0; i < key.size(); ++i) {
    const runtime::LaunchArgument& argument = launch.arguments[i];
    const auto [least, most] = values[argument.value].range();
    key[i] |= (runtime::key_of(argument, least) | runtime::key_of(argument, most)) & runtime::kWide;
  }
  return key;
}

std::string fastest_label(int step, const std::string& name, std::span<const Tuned> tuned) {
  const Tuned* nearest = nullptr;
  for (const Tuned& each : tuned) {
    if (each.name != name) continue;
    if (!nearest || std::abs(each.step - step) < std::abs(nearest->step - step)) nearest = &each;
  }
  return nearest != nullptr ? nearest->label : "";
}

class Settler {
 public:
  Settler(runtime::Program& program, runtime::Specializer& specializer, const Manifest& manifest)
      : program_(program),
        specializer_(specializer),
        values_(expressions_of(program, manifest)),
        given_(std::exchange(program.kernels, {})) {}

  void settle(int step, Launch& launch, const std::string& fastest) {
    // Labels begin with the tuner's settings, and end with the flags that depend on sizes.
    const auto likeness = [&](int config) {
      const std::string& label = launch.configs[config].label;
      const auto shared = std::ranges::mismatch(label, fastest).in1 - label.begin();
      return std::pair(label == fastest, shared);
    };
    std::vector<int> order(launch.configs.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), likeness);

    // One config for each condition under which any may run.
    std::vector<Config> kept;
    for (const int number : order) {
      Config config = launch.configs[number];
      if (std::ranges::count(kept, config.enabled, &Config::enabled) > 0) continue;
      config.variants = variants_of(step, launch, number);
      if (!config.variants.empty()) kept.push_back(std::move(config));
    }
    if (kept.empty()) {
      fail(ErrorKind::Unsupported, "no config of ", program_.steps[step].name,
           " can be compiled for all the sizes that the package is to take");
    }
    launch.configs = std::move(kept);
    launch.tuning.key.clear();
    launch.tuning.identity.clear();
    if (launch.configs.size() == 1) launch.tuning = {};
  }

 private:
  /// The most specific come first. There are none if the general one does not compile.
  std::vector<runtime::Variant> variants_of(int step, const Launch& launch, int config) {
    std::vector<std::pair<VariantKey, runtime::Kernel>> made;
    for (const auto& [key, kernel] : launch.configs[config].variants) {
      if (is_usable(given_[kernel])) made.emplace_back(key, given_[kernel]);
    }
    const auto add = [&](const VariantKey& key) {
      if (std::ranges::any_of(made, [&](const auto& each) { return each.first == key; })) {
        return true;
      }
      std::optional<runtime::Kernel> kernel = specializer_.specialize(step, config, key);
      if (!kernel || !is_usable(*kernel)) return false;
      made.emplace_back(key, std::move(*kernel));
      return true;
    };
    const VariantKey general = general_key(launch, values_);
    if (!add(general)) return {};
    try {
      add(widened(general, launch, values_));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Many a user's kernel does not compile for such sizes in eager either. The call will say so.
      Progress::stop_if_asked();
    }

    std::vector<runtime::Variant> variants;
    variants.reserve(made.size());
    for (auto& [key, kernel] : made) variants.push_back({key, position_of(std::move(kernel))});
    return variants;
  }

  static bool is_usable(const runtime::Kernel& kernel) {
    const auto* code = std::get_if<runtime::CudaCode>(&kernel.code);
    return code == nullptr || code->refusal.empty();
  }

  int position_of(runtime::Kernel kernel) {
    const auto [entry, is_new] =
        positions_.try_emplace(runtime::serialize(kernel), program_.kernels.size());
    if (is_new) program_.kernels.push_back(std::move(kernel));
    return entry->second;
  }

  runtime::Program& program_;
  runtime::Specializer& specializer_;
  sym::Exprs values_;
  std::vector<runtime::Kernel> given_;
  std::unordered_map<std::string, int> positions_;
};

}  // namespace

void settle(runtime::Program& program, runtime::Specializer& specializer, const Manifest& manifest,
            std::span<const Tuned> tuned) {
  TF_CHECK(program.choices.empty() && program.watches.empty());
  const Progress progress("compiling kernels for other sizes");
  Settler settler(program, specializer, manifest);
  for (int step = 0; step < program.steps.size(); ++step) {
    progress.count(step, program.steps.size());
    if (auto* launch = std::get_if<Launch>(&program.steps[step].action)) {
      settler.settle(step, *launch, fastest_label(step, program.steps[step].name, tuned));
    }
  }
}

}  // namespace tilefuse::package
