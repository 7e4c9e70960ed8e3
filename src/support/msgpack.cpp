#include "support/msgpack.h"

#include <bit>
#include <limits>

namespace tilefuse::msgpack {
namespace {

// Where a kind comes in several widths, the tags of the wider ones follow.
enum Tag : uint8_t {
  kShortMap = 0x80,
  kShortList = 0x90,
  kShortText = 0xa0,
  kNil = 0xc0,
  kFalse = 0xc2,
  kTrue = 0xc3,
  kBinary8 = 0xc4,
  kBinary32 = 0xc6,
  kFloat64 = 0xcb,
  kUnsigned8 = 0xcc,
  kSigned8 = 0xd0,
  kText8 = 0xd9,
  kText32 = 0xdb,
  kList16 = 0xdc,
  kList32 = 0xdd,
  kMap16 = 0xde,
  kMap32 = 0xdf,
};

constexpr int64_t kLeastShortInteger = -32;
constexpr int64_t kMostShortInteger = 127;
constexpr size_t kMostShortCount = 15;
constexpr size_t kMostShortText = 31;

/// The width in bytes of the number after `tag`, or 0 if it is not one of `widths` from `first`.
int width_of(uint8_t tag, uint8_t first, int widths) {
  return tag >= first && tag < first + widths ? 1 << (tag - first) : 0;
}

int64_t extend_sign(uint64_t bits, int bytes) {
  const int unused = 64 - 8 * bytes;
  return static_cast<int64_t>(bits << unused) >> unused;
}

}  // namespace

void Writer::put(uint8_t tag, uint64_t value, int bytes) {
  bytes_ += static_cast<char>(tag);
  while (bytes-- > 0) bytes_ += static_cast<char>(value >> (8 * bytes));
}

void Writer::put_length(uint8_t short_tag, size_t most_short, uint8_t long_tag, size_t length) {
  TF_CHECK(length <= std::numeric_limits<uint32_t>::max());
  length <= most_short ? put(short_tag + length) : put(long_tag, length, 4);
}

void Writer::nil() { put(kNil); }
void Writer::boolean(bool value) { put(value ? kTrue : kFalse); }
void Writer::real(double value) { put(kFloat64, std::bit_cast<uint64_t>(value), 8); }
void Writer::list(size_t count) { put_length(kShortList, kMostShortCount, kList32, count); }
void Writer::map(size_t count) { put_length(kShortMap, kMostShortCount, kMap32, count); }

void Writer::integer(int64_t value) {
  if (value >= kLeastShortInteger && value <= kMostShortInteger) return put(value);
  int step = 0;
  while (extend_sign(value, 1 << step) != value) ++step;
  put(kSigned8 + step, value, 1 << step);
}

void Writer::text(std::string_view value) {
  put_length(kShortText, kMostShortText, kText32, value.size());
  bytes_ += value;
}

void Writer::binary(std::string_view value) {
  TF_CHECK(value.size() <= std::numeric_limits<uint32_t>::max());
  put(kBinary32, value.size(), 4);
  bytes_ += value;
}

std::string_view Reader::take(size_t count) {
  if (count > rest_.size()) malformed("it ends too soon");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t Reader::number(int bytes) {
  uint64_t value = 0;
  for (const char byte : take(bytes)) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

void Reader::charge(size_t memory) {
  memory_ += memory;
  if (memory_ > kMostMemory) malformed("it would take over ", kMostMemory >> 20, " MiB of memory");
}

bool Reader::nil() {
  if (!rest_.starts_with(static_cast<char>(kNil))) return false;
  rest_.remove_prefix(1);
  return true;
}

bool Reader::boolean() {
  const uint8_t first = tag();
  if (first != kFalse && first != kTrue) malformed("expected true or false");
  return first == kTrue;
}

int64_t Reader::integer() {
  const uint8_t first = tag();
  if (const int64_t value = extend_sign(first, 1); value >= kLeastShortInteger) return value;
  if (const int bytes = width_of(first, kSigned8, 4)) return extend_sign(number(bytes), bytes);
  const int bytes = width_of(first, kUnsigned8, 4);
  const auto value = static_cast<int64_t>(number(bytes));
  if (bytes == 0 || value < 0) malformed("expected an integer");
  return value;
}

double Reader::real() {
  if (tag() != kFloat64) malformed("expected a float");
  return std::bit_cast<double>(number(8));
}

std::string_view Reader::bytes() {
  const uint8_t first = tag();
  if (first >= kShortText && first <= kShortText + kMostShortText) return take(first - kShortText);
  const int width = width_of(first, kText8, 3) + width_of(first, kBinary8, 3);
  if (width == 0) malformed("expected a string");
  const std::string_view value = take(number(width));
  charge(value.size());
  return value;
}

size_t Reader::count(uint8_t short_tag, uint8_t tag16, const char* expected) {
  const uint8_t first = tag();
  if (first >= short_tag && first <= short_tag + kMostShortCount) return first - short_tag;
  const int width = 2 * width_of(first, tag16, 2);
  if (width == 0) malformed("expected ", expected);
  const size_t items = number(width);
  if (items > rest_.size()) malformed("it ends too soon");
  return items;
}

size_t Reader::list(size_t item_memory) {
  const size_t items = count(kShortList, kList16, "a list");
  charge(items * item_memory);
  return items;
}

size_t Reader::map() { return count(kShortMap, kMap16, "a map"); }

void Reader::end() const {
  if (!rest_.empty()) malformed("it goes on past its end");
}

}  // namespace tilefuse::msgpack
