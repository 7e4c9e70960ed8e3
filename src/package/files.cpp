#include "package/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

namespace tilefuse::package {

namespace fs = std::filesystem;

namespace {

/// 0 for a regular file. No other kind can be mapped, and none should be replaced.
int kind_error(const struct stat& status) {
  return S_ISREG(status.st_mode) ? 0 : S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
}

std::string explain(int code) {
  return code == ESPIPE ? "it is not a regular file" : std::generic_category().message(code);
}

}  // namespace

FileError::FileError(std::string_view doing, const fs::path& path, int code)
    : UserError(ErrorKind::Runtime, cat("cannot ", doing, ' ', path.string(), ": ", explain(code))),
      path_(path),
      code_(code) {}

std::string FileError::cause() const { return explain(code_); }

MappedFile::MappedFile(const fs::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw FileError("read", path, errno);
  struct stat status{};
  int error = fstat(descriptor, &status) == 0 ? kind_error(status) : errno;
  if (error == 0 && status.st_size > 0) {
    void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
      error = errno;
    } else {
      bytes_ = {static_cast<const char*>(data), static_cast<size_t>(status.st_size)};
    }
  }
  close(descriptor);
  if (error != 0) throw FileError("read", path, error);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

NewFile::NewFile(const fs::path& path) : path_(path) {
  struct stat status{};
  const bool replaces = stat(path.c_str(), &status) == 0;
  if (replaces) {
    if (const int error = kind_error(status); error != 0) throw FileError("write", path, error);
    std::error_code error;
    // A link goes on pointing at the file.
    if (fs::path target = fs::canonical(path, error); !error) path_ = std::move(target);
  }
  draft_ = path_.parent_path() / cat(".tilefuse-", getpid(), '-', std::random_device()());
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(descriptor_ >= 0);
  if (replaces) fchmod(descriptor_, status.st_mode & 0777);
}

NewFile::~NewFile() {
  close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void NewFile::check(bool succeeded) const {
  if (!succeeded) throw FileError("write", path_, errno);
}

void NewFile::write(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    check(written >= 0);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void NewFile::commit() {
  check(fsync(descriptor_) == 0 && rename(draft_.c_str(), path_.c_str()) == 0);
  draft_.clear();
}

}  // namespace tilefuse::package
