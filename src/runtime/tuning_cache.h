#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

namespace tilefuse::runtime {

/// Remembers which config tuning chose, in memory and in a folder that processes may share.
///
/// Nothing here fails: an entry that cannot be read or written costs only the time to tune again.
/// Many threads may use it at once.
class TuningCache {
 public:
  /// The folder is made when it is first needed. With an empty path, nothing goes to disk.
  explicit TuningCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::optional<int> recall(const std::string& identity, std::span<const int64_t> key);
  void remember(const std::string& identity, std::span<const int64_t> key, int config);

 private:
  std::filesystem::path file_for(const std::string& subject) const;

  std::filesystem::path folder_;
  std::mutex mutex_;
  std::map<std::string, int> known_;
};

}  // namespace tilefuse::runtime
