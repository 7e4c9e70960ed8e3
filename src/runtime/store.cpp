// An entry is a file that is named by the hash of its key. It holds a checksum, the whole key and
// the value, so neither damage nor two keys with one hash can give a wrong value. It is written
// under another name and then renamed, and its time of modification is that of its last use.
//
// The length of the file "tally" counts the blocks in use, so that a writer need not list the
// folder. Appending to it needs no lock, and each eviction sets it right again.

#include "runtime/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/text.h"

namespace tilefuse::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockBytes = 4096;
constexpr size_t kHashDigits = 32;
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr const char* kTally = "tally";

int64_t blocks_of(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

std::string hash_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  std::string digits;
  for (const uint64_t half : {hash.high64, hash.low64}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += kDigits[(half >> shift) & 15];
  }
  return digits;
}

/// An open file or folder that only this user can change. Checking what was opened, and not its
/// path, leaves no time to swap one for another.
class PrivateFile {
 public:
  /// `kind` is S_IFREG or S_IFDIR.
  PrivateFile(int folder, const std::string& name, int flags, mode_t kind = S_IFREG)
      : descriptor_(::openat(folder, name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
                             S_IRUSR | S_IWUSR)) {
    struct stat status{};
    is_usable_ = ::fstat(descriptor_, &status) == 0 && (status.st_mode & S_IFMT) == kind &&
                 status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    size_ = status.st_size;
  }
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  ~PrivateFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  static PrivateFile folder(const fs::path& path) { return {AT_FDCWD, path, O_RDONLY, S_IFDIR}; }

  explicit operator bool() const { return is_usable_; }
  int descriptor() const { return descriptor_; }
  /// As it was when the file was opened.
  int64_t size() const { return size_; }

  std::string read() const {
    std::string bytes(size_, '\0');
    bytes.resize(std::max<ssize_t>(::read(descriptor_, bytes.data(), bytes.size()), 0));
    return bytes;
  }

  bool write(std::string_view bytes) const {
    return ::write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes);
  }

 private:
  int descriptor_;
  bool is_usable_;
  int64_t size_;
};

void make_private_folders(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) ::mkdir((made /= part).c_str(), S_IRWXU);
}

struct Entry {
  std::pair<int64_t, int64_t> last_use;
  std::string name;
  int64_t blocks;
};

// With the files that killed writers have left, which grow old like any other.
std::vector<Entry> entries_in(int folder) {
  std::vector<Entry> entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      ::fdopendir(::openat(folder, ".", O_RDONLY | O_CLOEXEC)), ::closedir);
  while (const dirent* item = listing ? ::readdir(listing.get()) : nullptr) {
    const std::string name = item->d_name;
    struct stat status{};
    if (std::min(name.find_first_not_of(kDigits), name.size()) == kHashDigits &&
        ::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      entries.push_back(
          {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, name, blocks_of(status.st_size)});
    }
  }
  return entries;
}

// Gives the number of blocks that are left.
int64_t evict_down_to(int folder, int64_t most_blocks) {
  std::vector<Entry> entries = entries_in(folder);
  std::ranges::sort(entries, {}, &Entry::last_use);
  int64_t blocks = 0;
  for (const Entry& entry : entries) blocks += entry.blocks;
  for (const Entry& entry : entries) {
    if (blocks <= most_blocks) break;
    ::unlinkat(folder, entry.name.c_str(), 0);
    blocks -= entry.blocks;
  }
  return blocks;
}

// Counts blocks as used before they are written, and evicts what they need.
bool reserve(int folder, int64_t blocks, int64_t capacity) {
  if (blocks > capacity) return false;
  const PrivateFile tally(folder, kTally, O_WRONLY | O_APPEND | O_CREAT);
  if (!tally) return false;
  // An empty tally may have been deleted.
  if (tally.size() == 0 || tally.size() + blocks > capacity) {
    // With room to spare, so that a full store is not listed for every entry.
    const int64_t left = evict_down_to(folder, capacity - std::max(blocks, capacity / 5));
    if (::ftruncate(tally.descriptor(), left) != 0) return false;
  }
  return tally.write(std::string(blocks, '\0'));
}

std::string subject_of(std::string_view edition, std::string_view key) {
  return cat(edition.size(), ' ', key.size(), ' ', edition, key);
}

}  // namespace

Store::Store(const fs::path& parent, int64_t capacity, std::string edition)
    : folder_(parent / cat("user-", ::geteuid())),
      capacity_(capacity),
      edition_(std::move(edition)) {}

std::optional<std::string> Store::get(std::string_view key) const {
  const PrivateFile folder = PrivateFile::folder(folder_);
  if (!folder) return std::nullopt;
  const std::string subject = subject_of(edition_, key);
  const PrivateFile file(folder.descriptor(), hash_of(subject), O_RDONLY);
  if (!file || file.size() > capacity_) return std::nullopt;

  const std::string bytes = file.read();
  const std::string_view body = std::string_view(bytes).substr(std::min(kHashDigits, bytes.size()));
  if (!bytes.starts_with(hash_of(body)) || !body.starts_with(subject)) return std::nullopt;
  ::futimens(file.descriptor(), nullptr);
  return std::string(body.substr(subject.size()));
}

void Store::put(std::string_view key, std::string_view value) const {
  make_private_folders(folder_);
  const PrivateFile folder = PrivateFile::folder(folder_);
  const int inside = folder.descriptor();
  const std::string subject = subject_of(edition_, key);
  const std::string body = cat(subject, value);
  const std::string bytes = hash_of(body) + body;
  if (!folder || !reserve(inside, blocks_of(std::ssize(bytes)), capacity_ / kBlockBytes)) return;

  const std::string name = hash_of(subject);
  const std::string unfinished = cat(name, '.', std::random_device()());
  const PrivateFile file(inside, unfinished, O_WRONLY | O_CREAT | O_EXCL);
  if (!file || !file.write(bytes) ||
      ::renameat(inside, unfinished.c_str(), inside, name.c_str()) != 0) {
    ::unlinkat(inside, unfinished.c_str(), 0);
  }
}

}  // namespace tilefuse::runtime
