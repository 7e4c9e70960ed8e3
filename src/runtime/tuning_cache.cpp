// Each entry is a file of one line: what was tuned, then the config's number and a semicolon.

#include "runtime/tuning_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <fstream>

#include "support/text.h"

namespace tilefuse::runtime {
namespace {

namespace fs = std::filesystem;

std::string subject_of(const std::string& identity, std::span<const int64_t> key) {
  return cat(identity, " [", join(key), "] ");
}

// Whether nobody else can have put anything in it.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_private_folders(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) ::mkdir((made /= part).c_str(), S_IRWXU);
}

std::optional<int> read_entry(const fs::path& file, const std::string& subject) {
  std::error_code error;
  if (!fs::is_regular_file(file, error)) return std::nullopt;
  constexpr size_t kMostDigits = 12;
  std::string text(subject.size() + kMostDigits, '\0');
  std::ifstream(file).read(text.data(), static_cast<std::streamsize>(text.size() - 1));
  if (!text.starts_with(subject)) return std::nullopt;
  int config = 0;
  const auto [end, failure] = std::from_chars(&text[subject.size()], &text.back(), config);
  return failure == std::errc() && *end == ';' ? std::optional(config) : std::nullopt;
}

// A reader sees the old entry or the new one, and never a part.
void write_entry(const fs::path& file, const std::string& text) {
  std::string temporary = file.string() + ".XXXXXX";
  const int descriptor = ::mkstemp(temporary.data());
  if (descriptor < 0) return;
  const bool whole = ::write(descriptor, text.data(), text.size()) == std::ssize(text);
  if (::close(descriptor) != 0 || !whole || ::rename(temporary.c_str(), file.c_str()) != 0) {
    ::unlink(temporary.c_str());
  }
}

}  // namespace

std::optional<int> TuningCache::recall(const std::string& identity, std::span<const int64_t> key) {
  const std::string subject = subject_of(identity, key);
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(subject); found != known_.end()) return found->second;
  return is_private(folder_) ? read_entry(file_for(subject), subject) : std::nullopt;
}

void TuningCache::remember(const std::string& identity, std::span<const int64_t> key, int config) {
  const std::string subject = subject_of(identity, key);
  const std::lock_guard lock(mutex_);
  known_[subject] = config;
  make_private_folders(folder_);
  if (is_private(folder_)) write_entry(file_for(subject), cat(subject, config, ";\n"));
}

// Two subjects with one hash only take turns in the file.
fs::path TuningCache::file_for(const std::string& subject) const {
  return folder_ / cat(std::hex, std::hash<std::string>{}(subject));
}

}  // namespace tilefuse::runtime
