#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/program.h"
#include "support/error.h"

/// The run-time half of the NaN check.
namespace tilefuse::runtime {

class Frame;

/// What kernels have seen of a watched tensor. They only add to its fields or raise them, so
/// programs may run in any order, and zeros mean that all is well.
struct Finding {
  /// In `blame`, a line is below these. NaN is the higher, and so prevails.
  static constexpr int64_t kInfinity = int64_t{1} << 24;
  static constexpr int64_t kNan = 2 * kInfinity;
  static constexpr int64_t kFarthest = int64_t{1} << 62;

  int64_t count = 0;  ///< Of NaNs and infinities.
  int64_t nans = 0;
  int64_t nearness = 0;  ///< kFarthest, less the lowest offset of any of them.
  int64_t blame = 0;     ///< The line of a user's kernel that made one, if it is known.
};

class NonFinite : public UserError {
 public:
  NonFinite(const std::string& message, std::vector<int> calls, int call, bool has_nan)
      : UserError(ErrorKind::Runtime, message),
        calls(std::move(calls)),
        call(call),
        has_nan(has_nan) {}

  std::vector<int> calls;  ///< The source calls of the step that wrote the tensor.
  int call;                ///< The one whose result it is, or -1.
  bool has_nan;
};

/// Waits for the steps, and throws NonFinite for the first watched tensor that has a finding.
void check_findings(Frame& frame);

}  // namespace tilefuse::runtime
