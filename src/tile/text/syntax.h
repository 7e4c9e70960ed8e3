#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tile/op_kind.h"

/// The notation in which the op table gives each op's text, once for the reader and the printer.
/// Items are separated by spaces:
///
///   %  %*        the next operand; all remaining operands, with commas between them
///   T  T*        the type of the next operand; the types of the last `%*`
///   R  F         the result's type; `(operand types) -> result types`
///   @same  @bool  @pointee  @element
///                no text: a result, whose type follows from the type before it
///   $a  $a=x|y   attribute `a` as a bare word; an integer attribute, as the word at that index
///   "a  &a       attribute `a` as a string; as a symbol
///   !a           no text: attribute `a` is present
///   {}           all other attributes
///   ^            the next successor
///   ( ... )      left out unless the op has the attributes and operands that it names
///   'x           `x` itself, as is every other item
namespace tilefuse::tile::text {

struct Item {
  enum class Kind : uint8_t {
    Literal,
    Operand,
    Operands,
    OperandType,
    OperandTypes,
    ResultType,
    FunctionType,
    DerivedResult,
    Word,
    String,
    Symbol,
    Flag,
    Dictionary,
    Successor,
    Optional,
  };

  Kind kind = Kind::Literal;
  std::string_view text = {};  ///< The literal, the attribute's name, or the word after `@`.
  std::vector<std::string_view> choices = {};
  std::vector<Item> items = {};  ///< Of an Optional.
};

const std::vector<Item>& syntax_of(OpKind kind);

/// Whether TTIR writes the integer attribute of this name as `true` or `false`.
bool is_boolean_attribute(std::string_view name);

/// Whether `c` may be part of a name that needs no quotes.
constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.' || c == '$';
}

/// An unknown op's text, cut at each `%` that stands for an operand.
std::vector<std::string_view> around_operands(std::string_view text);

}  // namespace tilefuse::tile::text
