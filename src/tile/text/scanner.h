#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/text.h"

namespace tilefuse::tile::text {

/// A position in MLIR text. Each method first skips spaces and comments, and those that must find
/// something throw a UserError if they do not.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  size_t position() const { return position_; }
  void move_to(size_t position) { position_ = position; }
  std::string_view text() const { return text_; }
  std::string_view since(size_t start) const { return text_.substr(start, position_ - start); }

  /// The next character, or 0 at the end.
  char peek();
  bool at_end();
  /// Whether nothing but a location is left on this line.
  bool at_op_end();
  bool sees(std::string_view token);
  bool accept(std::string_view token);
  void expect(std::string_view token);

  std::string_view word();
  std::string string();
  std::string word_or_string();
  /// A name with its sigil, such as `%x` or `^bb1`.
  std::string_view name(char sigil);
  /// Decimal or hexadecimal. A number that needs all 64 bits wraps.
  int64_t integer();
  /// The text up to the first of `stops` that is outside brackets and strings.
  std::string_view balanced(std::string_view stops);

  template <typename... Parts>
  [[noreturn]] void error(const Parts&... parts) const {
    raise(cat(parts...));
  }

 private:
  void skip_space();
  [[noreturn]] void raise(const std::string& message) const;

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace tilefuse::tile::text
