#include "tile/text/reader.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "tile/floats.h"
#include "tile/text.h"
#include "tile/text/syntax.h"

namespace tilefuse::tile::text {
namespace {

bool strip(std::string_view& text, std::string_view prefix, std::string_view suffix) {
  if (text.size() < prefix.size() + suffix.size()) return false;
  if (!text.starts_with(prefix) || !text.ends_with(suffix)) return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

template <typename Number, typename... Base>
std::optional<Number> whole(std::string_view text, Base... base) {
  Number value{};
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value, base...);
  return status == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Nothing for a type that is only carried through.
std::optional<Type> known_type(std::string_view text) {
  Type type;
  if (strip(text, "tensor<", ">")) {
    for (;;) {
      const size_t end = text.find('x');
      std::string_view digits = text.substr(0, end);
      const bool dynamic = strip(digits, "?", "");
      const auto length = whole<uint32_t>(digits);
      if (end == std::string_view::npos || !length || !std::in_range<int>(*length)) break;
      type.shape.push_back(dynamic ? dynamic_dim(static_cast<int>(*length)) : Dim{*length});
      text.remove_prefix(end + 1);
    }
    if (type.shape.empty()) return std::nullopt;
  }
  while (strip(text, "!tt.ptr<", ">")) {
    if (++type.pointer_depth > 1) continue;
    if (const size_t comma = text.rfind(", ");
        comma != std::string_view::npos && !text.ends_with('>')) {
      type.address_space = text.substr(comma + 2);
      text = text.substr(0, comma);
    }
  }
  const auto scalar = scalar_named(text);
  if (!scalar) return std::nullopt;
  type.scalar = *scalar;
  return type;
}

std::optional<std::vector<int64_t>> integer_list(std::string_view text) {
  std::vector<int64_t> values;
  if (text == "array<i32>") return values;
  if (!strip(text, "array<i32: ", ">")) return std::nullopt;
  while (!text.empty()) {
    const size_t end = std::min(text.find(", "), text.size());
    const auto value = whole<int32_t>(text.substr(0, end));
    if (!value) return std::nullopt;
    values.push_back(*value);
    text.remove_prefix(std::min(end + 2, text.size()));
  }
  return values;
}

}  // namespace

Reader::Reader(std::string_view text, std::vector<std::string>& files)
    : Scanner(text), files_(files) {
  if (text.size() > limits::kTextBytes) error("more than ", limits::kTextBytes, " bytes");
  for (size_t line = 0; line < text.size();) {
    move_to(line);
    if (text[line] == '#') read_alias();
    line = std::min(text.find('\n', position()), text.size()) + 1;
  }
  move_to(0);
}

void Reader::read_alias() {
  const std::string_view alias = name('#');
  expect("=");
  if (sees("loc(")) {
    locations_[alias] = origin();
  } else {
    aliases_[alias] = without_aliases(balanced("\n"));
  }
}

void Reader::skip_aliases() {
  while (peek() == '#') balanced("\n");
}

std::string Reader::without_aliases(std::string_view text) {
  std::string result;
  Scanner scanner(text);
  while (scanner.position() < text.size()) {
    const size_t start = scanner.position();
    const bool has_name = start + 1 < text.size() && is_word_character(text[start + 1]);
    if (text[start] == '"') {
      scanner.string();
    } else if (text[start] != '#' || !has_name) {
      scanner.move_to(start + 1);
    } else if (const auto found = aliases_.find(scanner.name('#')); found != aliases_.end()) {
      copied_bytes_ += found->second.size();
      if (copied_bytes_ > limits::kTextBytes) error("aliases expand too far");
      result += found->second;
      continue;
    }
    result += scanner.since(start);
  }
  return result;
}

Type Reader::type() {
  peek();
  const size_t start = position();
  accept("!");
  word();
  if (text().substr(position()).starts_with('<')) {
    expect("<");
    balanced(">");
    expect(">");
  }
  const std::optional<Type> known = known_type(since(start));
  if (!known) return {.opaque = without_aliases(since(start))};
  if (known->rank() > limits::kRank) error("a tile has more than ", limits::kRank, " axes");
  if (known->pointer_depth > limits::kNesting) error("pointer types are nested too deeply");
  int64_t elements = 1;
  for (const Dim dim : known->shape) {
    elements *= std::max<Dim>(dim, 1);
    if (elements > limits::kTileElements) {
      error("a tile has more than ", limits::kTileElements, " elements");
    }
  }
  return *known;
}

std::vector<Type> Reader::types() {
  std::vector<Type> result{type()};
  while (accept(",")) result.push_back(type());
  return result;
}

std::vector<Type> Reader::result_types() {
  if (!accept("(")) return {type()};
  std::vector<Type> result = sees(")") ? std::vector<Type>() : types();
  expect(")");
  return result;
}

std::vector<Type> Reader::function_type() {
  result_types();
  expect("->");
  return result_types();
}

void Reader::dictionary(Attributes& attrs) {
  expect("{");
  if (accept("}")) return;
  do {
    if (attrs.entries().size() >= limits::kAttributes) error("too many attributes");
    const std::string key = word_or_string();
    attrs.set(key, accept("=") ? attribute(key) : Verbatim{});
  } while (accept(","));
  expect("}");
}

Attribute Reader::attribute(std::string_view name) {
  if (peek() == '"') return string();
  const std::string_view text = balanced(",}");
  if (text.empty()) error("expected a value");
  if (is_boolean_attribute(name)) {
    return text == "true" || text == "false" ? Attribute(int64_t{text == "true"})
                                             : Verbatim{std::string(text)};
  }
  // Only what the printer would write with the same type is decoded.
  std::string_view digits = text;
  if (const bool narrow = strip(digits, "", " : i32"); narrow || strip(digits, "", " : i64")) {
    const auto value = whole<int64_t>(digits);
    if (value && narrow == std::in_range<int32_t>(*value)) return *value;
  } else if (strip(digits, "", " : f64")) {
    return number(digits, Scalar::F64);
  } else if (auto list = integer_list(text)) {
    return std::move(*list);
  }
  return Verbatim{without_aliases(text)};
}

Attribute Reader::number(std::string_view literal, Scalar scalar) const {
  std::string_view digits = literal;
  if (is_float(scalar)) {
    if (strip(digits, "0x", "")) {
      if (const auto bits = whole<uint64_t>(digits, 16)) return decode_float(scalar, *bits);
    } else if (const auto value = whole<double>(digits)) {
      return round_float(scalar, *value);
    }
  } else if (literal == "true" || literal == "false") {
    return int64_t{literal == "true"};
  } else if (const auto value = whole<int64_t>(literal)) {
    return wrap_integer(scalar, *value);
  } else if (const auto bits = whole<uint64_t>(literal)) {
    return wrap_integer(scalar, static_cast<int64_t>(*bits));
  }
  error("`", literal, "` is no ", name_of(scalar));
}

Origin Reader::origin() {
  if (!accept("loc(")) return {};
  Origin result = location(0);
  expect(")");
  return result;
}

Origin Reader::location(int depth) {
  if (depth > limits::kNesting) error("locations are nested too deeply");
  if (accept("unknown")) return {};
  if (peek() == '#') {
    const auto found = locations_.find(name('#'));
    if (found == locations_.end()) error("a location is not defined");
    copied_bytes_ += found->second.name.size();
    if (copied_bytes_ > limits::kTextBytes) error("aliases expand too far");
    return found->second;
  }
  if (peek() == '"') {
    std::string label = string();
    if (accept(":")) {
      const auto line = static_cast<int32_t>(integer());
      balanced(" ,)]");  // The column.
      if (accept("to")) balanced(" ,)]");
      return {{file_number(std::move(label)), line}};
    }
    Origin named{.name = std::move(label)};
    if (accept("(")) {
      named.location = location(depth + 1).location;
      expect(")");
    }
    return named;
  }

  const bool is_call = accept("callsite");
  if (!is_call) expect("fused");
  if (!is_call) balanced("[");
  expect(is_call ? "(" : "[");
  Origin best = location(depth + 1);
  while (accept(is_call ? "at" : ",")) {
    const Location other = location(depth + 1).location;
    if (!is_users(best.location) && other.file >= 0) best.location = other;
  }
  expect(is_call ? ")" : "]");
  return best;
}

int32_t Reader::file_number(std::string file) {
  const auto [entry, added] = file_numbers_.emplace(file, files_.size());
  if (added) files_.push_back(std::move(file));
  return entry->second;
}

bool Reader::is_users(Location location) const {
  return location.file >= 0 && files_[location.file].find("/triton/language/") == std::string::npos;
}

}  // namespace tilefuse::tile::text
