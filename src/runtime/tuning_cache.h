#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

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
  std::mutex mutex_;
  std::map<std::string, int> known_;
};

}  // namespace tilefuse::runtime
