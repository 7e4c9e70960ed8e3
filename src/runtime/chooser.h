#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/frame.h"
#include "runtime/launcher.h"
#include "support/progress.h"

namespace tilefuse::runtime {

/// Gives the symbols of a Program's Choices their values, from the rest of the tape.
void open_ways(const Program& program, const ProgramFacts& facts, std::span<int64_t> values);

/// Settles the Choices that are open in one call.
class Chooser {
 public:
  /// The launchers are by step.
  Chooser(Frame& frame, const ProgramFacts& facts,
          std::span<const std::unique_ptr<Launcher>> launchers, TuningCache* cache);

  bool has_open_choices() const { return has_open_choices_; }
  /// Whether the step is not in a way that has lost. Steps must be asked about in order, each when
  /// its buffers are there.
  bool admits(int step);
  /// If the step is the first of a way that was chosen, why it was.
  std::string_view reason_for(int step) const;

 private:
  using Decision = Decisions::Decision;

  int settle(size_t index);
  Decision time_ways(const Choice& choice, const std::vector<int>& ways, int magnitude);
  std::vector<double> measure(const Choice& choice, const std::vector<int>& ways);
  /// The way's launches that are enabled.
  std::vector<int> steps_of(const Choice& choice, int way) const;
  const Launch& launch(int step) const;

  Frame& frame_;
  const ProgramFacts& facts_;
  std::span<const std::unique_ptr<Launcher>> launchers_;
  TuningCache* cache_;
  bool has_open_choices_ = false;
  size_t next_ = 0;                   ///< The first choice that has not ended.
  int way_ = 0;                       ///< Of that choice, once it has begun.
  std::optional<Progress> progress_;  ///< From the first timing on, as each one is short.
};

}  // namespace tilefuse::runtime
