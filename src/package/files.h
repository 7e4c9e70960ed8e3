#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "support/error.h"

namespace tilefuse::package {

/// The system could not read or write a file.
class FileError : public UserError {
 public:
  FileError(std::string_view doing, const std::filesystem::path& path, int code);

  const std::filesystem::path& path() const { return path_; }
  int code() const { return code_; }  ///< An `errno`.
  std::string cause() const;

 private:
  std::filesystem::path path_;
  int code_;
};

/// A file, mapped for reading. It starts at a page's boundary.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// Takes the place of `path` when it is committed, all at once. Otherwise it leaves no trace.
class NewFile {
 public:
  explicit NewFile(const std::filesystem::path& path);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  /// Gaps read as zeros.
  void write(int64_t offset, std::string_view bytes);
  /// Where it lies until it is committed.
  const std::filesystem::path& draft() const { return draft_; }
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  int descriptor_ = -1;
};

}  // namespace tilefuse::package
