#include "tile/text/syntax.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tilefuse::tile::text {
namespace {

using Kind = Item::Kind;

/// Removes and returns what comes before the next separator.
std::string_view take(std::string_view& rest, char separator) {
  const size_t end = std::min(rest.find(separator), rest.size());
  const std::string_view first = rest.substr(0, end);
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return first;
}

Item read_item(std::string_view token) {
  constexpr std::array<std::pair<std::string_view, Kind>, 8> kFixed{{
      {"%", Kind::Operand},
      {"%*", Kind::Operands},
      {"T", Kind::OperandType},
      {"T*", Kind::OperandTypes},
      {"R", Kind::ResultType},
      {"F", Kind::FunctionType},
      {"{}", Kind::Dictionary},
      {"^", Kind::Successor},
  }};
  for (const auto& [spelling, kind] : kFixed) {
    if (token == spelling) return {kind};
  }
  std::string_view rest = token.substr(1);
  switch (token.front()) {
    case '@': return {Kind::DerivedResult, rest};
    case '"': return {Kind::String, rest};
    case '&': return {Kind::Symbol, rest};
    case '!': return {Kind::Flag, rest};
    case '\'': return {Kind::Literal, rest};
    case '$': {
      Item item{Kind::Word, take(rest, '=')};
      while (!rest.empty()) item.choices.push_back(take(rest, '|'));
      return item;
    }
    default: return {Kind::Literal, token};
  }
}

std::vector<Item> read_items(std::string_view& rest) {
  std::vector<Item> items;
  while (!rest.empty()) {
    const std::string_view token = take(rest, ' ');
    if (token == ")") break;
    items.push_back(token == "(" ? Item{.kind = Kind::Optional, .items = read_items(rest)}
                                 : read_item(token));
  }
  return items;
}

}  // namespace

const std::vector<Item>& syntax_of(OpKind kind) {
  static const auto kSyntaxes = [] {
    std::array<std::vector<Item>, static_cast<size_t>(OpKind::Opaque) + 1> syntaxes;
    for (size_t i = 0; i < syntaxes.size(); ++i) {
      std::string_view rest = info(static_cast<OpKind>(i)).syntax;
      syntaxes[i] = read_items(rest);
    }
    return syntaxes;
  }();
  return kSyntaxes[static_cast<size_t>(kind)];
}

bool is_boolean_attribute(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames{"fastMath", "hex",  "isVolatile", "lhs_k_pack",
                                                   "noinline", "pure", "reverse",    "rhs_k_pack"};
  return std::ranges::find(kNames, name) != kNames.end();
}

std::vector<std::string_view> around_operands(std::string_view text) {
  std::vector<std::string_view> pieces;
  size_t start = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\' && in_string) {
      ++i;
    } else if (text[i] == '%' && !in_string) {
      pieces.push_back(text.substr(start, i - start));
      start = i + 1;
    }
  }
  pieces.push_back(text.substr(start));
  return pieces;
}

}  // namespace tilefuse::tile::text
