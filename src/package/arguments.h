#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "package/manifest.h"
#include "runtime/host.h"

namespace tilefuse::package {

/// A GPU kernel may rely on each input starting at a multiple of this many bytes.
inline constexpr int64_t kGpuInputAlignment = 16;

/// One call's inputs, checked against the manifest and laid out as the Program wants them.
class Arguments {
 public:
  /// Throws a UserError that names the input that does not fit. The inputs must outlive it.
  Arguments(const Manifest& manifest, std::span<const runtime::Value> inputs, runtime::Host& host,
            Device gpu);

  /// The sizes and then the inputs, borrowed.
  std::vector<runtime::Value> values() const;
  /// Hands the caller what the Program wrote to copies of its tensors.
  void copy_back() const;

 private:
  struct KnownSize {
    int64_t value = 0;
    const Port* source = nullptr;
  };

  void take_number(const Port& port, const runtime::Value& value);
  void take_tensor(const Port& port, const runtime::Value& value, Device device);
  /// Gives what is wrong with this length, if anything is.
  std::optional<std::string> take_length(const Port& port, const Axis& axis, int64_t length);
  void check_written(size_t written) const;

  const Manifest& manifest_;
  std::span<const runtime::Value> inputs_;
  runtime::Host& host_;
  std::vector<KnownSize> sizes_;
  std::vector<runtime::Value> taken_;  ///< A tensor that is owned is a copy.
};

}  // namespace tilefuse::package
