#include "tile/text/scanner.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "tile/text/syntax.h"

namespace tilefuse::tile::text {

void Scanner::skip_space() {
  for (;;) {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
    if (!text_.substr(position_).starts_with("//")) return;
    position_ = std::min(text_.find('\n', position_), text_.size());
  }
}

bool Scanner::at_end() {
  skip_space();
  return position_ == text_.size();
}

char Scanner::peek() { return at_end() ? '\0' : text_[position_]; }

bool Scanner::at_op_end() {
  if (at_end() || sees("loc(") || sees("}")) return true;
  const size_t before = text_.find_last_not_of(" \t", position_ - 1);
  return before == std::string_view::npos || text_[before] == '\n';
}

bool Scanner::sees(std::string_view token) {
  skip_space();
  const std::string_view rest = text_.substr(position_);
  if (!rest.starts_with(token)) return false;
  return rest.size() == token.size() || !is_word_character(token.back()) ||
         !is_word_character(rest[token.size()]);
}

bool Scanner::accept(std::string_view token) {
  if (!sees(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) error("expected `", token, "`");
}

std::string_view Scanner::word() {
  skip_space();
  const size_t start = position_;
  while (position_ < text_.size() && is_word_character(text_[position_])) ++position_;
  if (position_ == start) error("expected a name");
  return since(start);
}

std::string Scanner::string() {
  expect("\"");
  std::string result;
  while (position_ < text_.size() && text_[position_] != '\n') {
    const char c = text_[position_++];
    if (c == '"') return result;
    if (c != '\\') {
      result += c;
      continue;
    }
    const std::string_view escape = text_.substr(position_, 2);
    if (escape.size() < 2) break;
    if (const size_t named = std::string_view("nt\"\\").find(escape[0]); named < 4) {
      result += "\n\t\"\\"[named];
      position_ += 1;
      continue;
    }
    uint8_t byte = 0;
    if (std::from_chars(escape.begin(), escape.end(), byte, 16).ptr != escape.end()) {
      error("unknown escape in a string");
    }
    result += static_cast<char>(byte);
    position_ += 2;
  }
  error("a string does not end");
}

std::string Scanner::word_or_string() { return peek() == '"' ? string() : std::string(word()); }

std::string_view Scanner::name(char sigil) {
  expect({&sigil, 1});
  const size_t start = position_ - 1;
  // MLIR names the constant -1 `%c-1_i32`.
  while (position_ < text_.size() &&
         (is_word_character(text_[position_]) || text_[position_] == '-')) {
    ++position_;
  }
  if (position_ == start + 1) error("expected a name");
  return since(start);
}

int64_t Scanner::integer() {
  const bool negative = accept("-");
  const bool hexadecimal = text_.substr(position_).starts_with("0x");
  if (hexadecimal) position_ += 2;
  uint64_t magnitude = 0;
  const auto [end, status] =
      std::from_chars(text_.begin() + position_, text_.end(), magnitude, hexadecimal ? 16 : 10);
  if (status != std::errc()) error("expected an integer of at most 64 bits");
  position_ = end - text_.begin();
  return static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
}

std::string_view Scanner::balanced(std::string_view stops) {
  skip_space();
  const size_t start = position_;
  int64_t depth = 0;
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (depth == 0 && stops.find(c) != std::string_view::npos) break;
    if (c == '"') {
      string();
      continue;
    }
    if (text_.substr(position_).starts_with("->")) ++position_;
    if (c == '(' || c == '[' || c == '{' || c == '<') ++depth;
    if ((c == ')' || c == ']' || c == '}' || c == '>') && --depth < 0) error("unmatched bracket");
    ++position_;
  }
  if (depth > 0) error("a bracket is not closed");
  const std::string_view found = since(start);
  return found.substr(0, found.find_last_not_of(" \t\r") + 1);
}

void Scanner::raise(const std::string& message) const {
  constexpr size_t kShown = 40;
  const std::string_view before = text_.substr(0, position_);
  const std::string_view rest = text_.substr(position_, kShown);
  std::string text = message;
  if (const std::string_view shown = rest.substr(0, rest.find('\n')); !shown.empty()) {
    text += cat(", at `", shown, "`");
  }
  // Python cannot show a message that is not valid UTF-8.
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  fail(ErrorKind::Value, "cannot read TTIR, line ", 1 + std::ranges::count(before, '\n'), ": ",
       text);
}

}  // namespace tilefuse::tile::text
