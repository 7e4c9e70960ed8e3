#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tilefuse::runtime {

/// Values by key, in a folder that any number of threads and processes share, with no lock.
///
/// Nothing here fails. An entry that is damaged, or that someone else could have written, is
/// absent, and one that cannot be written is dropped.
class Store {
 public:
  /// The entries lie in a private folder inside `parent`, which is made when it is first needed.
  /// Those used least recently go when all take more than `capacity` bytes. Stores of different
  /// editions share that room, and see none of each other's entries.
  Store(const std::filesystem::path& parent, int64_t capacity, std::string edition);

  std::optional<std::string> get(std::string_view key) const;
  void put(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path folder_;
  int64_t capacity_;
  std::string edition_;
};

}  // namespace tilefuse::runtime
