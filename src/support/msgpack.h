#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"

/// MessagePack, one item at a time. No tree is built: whoever reads says what must come next, so
/// the data cannot choose how deep the reader goes.
namespace tilefuse::msgpack {

class Writer {
 public:
  void nil();
  void boolean(bool value);
  void integer(int64_t value);
  void real(double value);
  void text(std::string_view value);
  void binary(std::string_view value);
  /// That many items follow.
  void list(size_t count);
  /// That many keys follow, each with its value.
  void map(size_t count);

  std::string take() { return std::move(bytes_); }

 private:
  void put(uint8_t tag, uint64_t value = 0, int bytes = 0);
  void put_length(uint8_t short_tag, size_t most_short, uint8_t long_tag, size_t length);

  std::string bytes_;
};

/// Each method throws a UserError if the next item is not what it reads.
class Reader {
 public:
  /// How much memory the values that are read may take.
  static constexpr size_t kMostMemory = size_t{1} << 30;

  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  /// Reads the next item only if it is nil.
  bool nil();
  bool boolean();
  int64_t integer();
  double real();
  /// Text or binary.
  std::string_view bytes();
  /// Gives the number of items, each of which will take `item_memory` bytes.
  size_t list(size_t item_memory);
  size_t map();
  void end() const;

 private:
  uint8_t tag() { return static_cast<uint8_t>(number(1)); }
  std::string_view take(size_t count);
  uint64_t number(int bytes);
  size_t count(uint8_t short_tag, uint8_t tag16, const char* expected);
  void charge(size_t memory);

  std::string_view rest_;
  size_t memory_ = 0;
};

/// Says that stored data is not what any release writes.
template <typename... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  fail(ErrorKind::Value, "it is malformed: ", parts...);
}

inline void require(bool condition, const char* problem) {
  if (!condition) malformed(problem);
}

}  // namespace tilefuse::msgpack
