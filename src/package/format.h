#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "package/manifest.h"
#include "runtime/threads.h"

namespace tilefuse::package {

inline constexpr uint32_t kFormatVersion = 1;
/// Of the manifest and the Program together.
inline constexpr uint64_t kMostDescriptionBytes = uint64_t{1} << 30;

/// The file is not a package, or not as it was written.
class Damaged : public UserError {
 public:
  explicit Damaged(const std::string& message) : UserError(ErrorKind::Value, message) {}
};

struct Contents {
  uint32_t version = 0;
  Manifest manifest;
  runtime::Program program;
};

/// Checks every byte of a package, which errors call `name`. Each weight lies inside `file`.
Contents read_package(std::string_view file, const std::string& name, runtime::Threads& threads);

/// `elements` has the bytes of each of the state and then of each weight. Their offsets and the
/// checksums are filled in here. Those that are the same memory are stored once.
void write_package(const std::filesystem::path& path, Manifest manifest,
                   const runtime::Program& program, std::span<const std::string_view> elements,
                   runtime::Threads& threads);

/// Makes the header fit the bytes after it again, so that a test's changes get past it.
void reseal(std::string& file);

}  // namespace tilefuse::package
