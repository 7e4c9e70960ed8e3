#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/memo.h"
#include "runtime/store.h"

namespace tilefuse::runtime {

/// Remembers which config tuning chose, in memory and in a Store. Many threads may use it at once.
class TuningCache {
 public:
  /// With no store, nothing goes to disk.
  explicit TuningCache(std::shared_ptr<const Store> store) : store_(std::move(store)) {}

  std::optional<int> recall(const std::string& identity, std::span<const int64_t> key);
  void remember(const std::string& identity, std::span<const int64_t> key, int config);

 private:
  std::shared_ptr<const Store> store_;
  Memo<std::string, int> known_;
};

}  // namespace tilefuse::runtime
