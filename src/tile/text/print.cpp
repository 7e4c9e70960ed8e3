#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <span>
#include <sstream>
#include <utility>

#include "support/error.h"
#include "support/overloaded.h"
#include "tile/floats.h"
#include "tile/text.h"
#include "tile/text/syntax.h"

namespace tilefuse::tile {
namespace {

using text::Item;
using Names = std::vector<std::string_view>;
using ValueSpan = std::span<const Value>;

std::string quote(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    if (c < ' ' || c > '~' || c == '"' || c == '\\') {
      quoted += {'\\', kDigits[c >> 4], kDigits[c & 15]};
    } else {
      quoted += static_cast<char>(c);
    }
  }
  return quoted + '"';
}

std::string word_or_quoted(std::string_view name) {
  const bool bare = !name.empty() && std::ranges::all_of(name, text::is_word_character) &&
                    (name.front() == '_' || name.front() >= 'A');
  return bare ? std::string(name) : quote(name);
}

std::string float_literal(Scalar scalar, double value) {
  if (!std::isfinite(value))
    return cat("0x", std::uppercase, std::hex, encode_float(scalar, value));
  std::array<char, 32> buffer{};
  char* end = std::to_chars(buffer.begin(), buffer.end(), round_float(scalar, value)).ptr;
  std::string digits(buffer.begin(), end);
  // MLIR takes a number without a point for an integer.
  if (digits.find('.') == std::string::npos) {
    digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  }
  return digits;
}

std::string attribute_text(std::string_view name, const Attribute& attribute) {
  return std::visit(Overloaded{
                        [&](int64_t value) -> std::string {
                          if (text::is_boolean_attribute(name))
                            return value != 0 ? "true" : "false";
                          return cat(value, std::in_range<int32_t>(value) ? " : i32" : " : i64");
                        },
                        [](double value) { return float_literal(Scalar::F64, value) + " : f64"; },
                        [](const std::string& value) { return quote(value); },
                        [](const std::vector<int64_t>& values) {
                          return values.empty() ? "array<i32>"
                                                : cat("array<i32: ", join(values), ">");
                        },
                        [](const Verbatim& value) { return value.text; },
                    },
                    attribute);
}

/// Empty if no attribute is left. Otherwise it starts with `prefix`.
std::string dictionary(const Attributes& attrs, const Names& left_out = {},
                       std::string_view prefix = " ") {
  std::vector<std::string> entries;
  for (const auto& [name, attribute] : attrs.entries()) {
    if (std::ranges::find(left_out, name) != left_out.end()) continue;
    const std::string value = attribute_text(name, attribute);
    entries.push_back(word_or_quoted(name) + (value.empty() ? "" : " = " + value));
  }
  return entries.empty() ? "" : cat(prefix, "{", join(entries), "}");
}

void collect_attribute_names(const std::vector<Item>& items, Names& names) {
  using enum Item::Kind;
  for (const Item& item : items) {
    if (item.kind == Word || item.kind == String || item.kind == Symbol || item.kind == Flag) {
      names.push_back(item.text);
    }
    collect_attribute_names(item.items, names);
  }
}

std::string name_in_text(const Op& op, OpKind parent) {
  if (op.kind == OpKind::Opaque) return op.attrs.text("name");
  if (op.kind == OpKind::Barrier && op.attrs.has("spaces")) return "ttg.barrier";
  const bool in_combiner =
      parent == OpKind::Reduce || parent == OpKind::Scan || parent == OpKind::MapElementwise;
  if (op.kind == OpKind::Yield && in_combiner) return cat(info(parent).name, ".return");
  return std::string(info(op.kind).name);
}

class FunctionPrinter {
 public:
  FunctionPrinter(const Module& module, const Function& function, std::ostream& out)
      : module_(module), function_(function), out_(out), numbers_(function.types.size(), -1) {}

  void print() {
    const bool is_kernel = &function_ == &module_.kernel();
    out_ << "  tt.func " << (is_kernel ? "public" : "private") << " @"
         << word_or_quoted(function_.name) << '(';
    for (size_t i = 0; i < function_.params().size(); ++i) {
      out_ << (i > 0 ? ", " : "") << declaration(function_.params()[i]);
      if (i < function_.param_attrs.size()) out_ << dictionary(function_.param_attrs[i]);
      if (i < function_.param_names.size() && !function_.param_names[i].empty()) {
        out_ << " loc(" << quote(function_.param_names[i]) << ')';
      }
    }
    out_ << ')';
    if (!function_.result_types.empty()) out_ << " -> (" << join(function_.result_types) << ')';
    out_ << dictionary(function_.attrs, {}, " attributes ") << ' ';
    print_region(function_.body, OpKind::Call, false);
    out_ << '\n';
  }

 private:
  /// How much of an op its syntax has written.
  struct Progress {
    ValueSpan operands;
    ValueSpan last_list = {};
    size_t types = 0;
    size_t successors = 0;
  };

  /// Values are numbered as they appear, so that equal functions print alike.
  std::string name(Value value) {
    int& number = numbers_.at(value.id);
    if (number < 0) number = count_++;
    return "%" + std::to_string(number);
  }

  std::string declaration(Value value) { return cat(name(value), ": ", function_.type(value)); }

  template <typename Describe>
  static std::string list(ValueSpan values, const Describe& describe) {
    std::string text;
    for (const Value value : values) text += (text.empty() ? "" : ", ") + describe(value);
    return text;
  }

  std::string names(ValueSpan values) {
    return list(values, [&](Value value) { return name(value); });
  }

  std::string types(ValueSpan values) const {
    return list(values, [&](Value value) { return cat(function_.type(value)); });
  }

  std::string function_type(const Op& op) const {
    const std::string results = types(op.results);
    return cat("(", types(op.operands), ") -> ",
               op.results.size() == 1 ? results : "(" + results + ")");
  }

  std::string initializers(ValueSpan args, ValueSpan values) {
    std::vector<std::string> pairs;
    pairs.reserve(args.size());
    for (size_t i = 0; i < args.size(); ++i) {
      pairs.push_back(cat(name(args[i]), " = ", name(values[i])));
    }
    return cat("(", join(pairs), ")");
  }

  void start_line(int depth) { out_ << '\n' << std::string(2 * static_cast<size_t>(depth), ' '); }

  void print_region(const Region& region, OpKind parent, bool with_entry_args) {
    out_ << '{';
    for (size_t i = 0; i < region.blocks.size(); ++i) {
      const Block& block = region.blocks[i];
      if (i > 0 || (with_entry_args && !block.args.empty())) {
        start_line(depth_);
        out_ << "^bb" << i;
        if (!block.args.empty()) {
          out_ << '(' << list(block.args, [&](Value arg) { return declaration(arg); }) << ')';
        }
        out_ << ':';
      }
      ++depth_;
      for (const Op& op : block.ops) print_op(op, parent);
      --depth_;
    }
    start_line(depth_);
    out_ << '}';
  }

  void print_op(const Op& op, OpKind parent) {
    start_line(depth_);
    if (!op.results.empty()) out_ << names(op.results) << " = ";
    const std::string op_name = name_in_text(op, parent);
    if (op.kind == OpKind::Constant) {
      print_constant(op);
    } else if (op.kind == OpKind::For) {
      print_for(op);
    } else if (op.kind == OpKind::While) {
      print_while(op);
    } else if (op.kind == OpKind::If) {
      print_if(op);
    } else if (op.kind == OpKind::Opaque && op.attrs.has("text")) {
      print_opaque(op);
    } else if (info(op.kind).syntax.empty()) {
      print_generic(op, op_name);
    } else {
      out_ << op_name;
      Progress progress{op.operands};
      print_items(op, text::syntax_of(op.kind), progress);
    }
    if (op.location.file >= 0) {
      out_ << " loc(" << quote(module_.files.at(op.location.file)) << ':' << op.location.line
           << ":0)";
    }
  }

  void print_constant(const Op& op) {
    const Type& type = function_.type(op.results[0]);
    std::string literal;
    if (is_float(type.scalar)) {
      literal = float_literal(type.scalar, op.attrs.real("value"));
    } else if (type.scalar == Scalar::I1) {
      literal = op.attrs.integer("value") != 0 ? "true" : "false";
    } else {
      literal = std::to_string(op.attrs.integer("value"));
    }
    out_ << "arith.constant" << dictionary(op.attrs, {"value"}) << ' '
         << (type.is_tile() ? "dense<" + literal + ">" : literal);
    if (type != Type{Scalar::I1}) out_ << " : " << type;
  }

  void print_for(const Op& op) {
    const ValueSpan args = op.regions[0].blocks[0].args;
    out_ << "scf.for " << name(args[0]) << " = " << name(op.operands[0]) << " to "
         << name(op.operands[1]) << " step " << name(op.operands[2]);
    if (!op.results.empty()) {
      out_ << " iter_args" << initializers(args.subspan(1), ValueSpan(op.operands).subspan(3))
           << " -> (" << types(op.results) << ')';
    }
    out_ << " : " << function_.type(args[0]) << ' ';
    print_region(op.regions[0], op.kind, false);
    out_ << dictionary(op.attrs);
  }

  void print_while(const Op& op) {
    out_ << "scf.while ";
    if (!op.operands.empty()) {
      out_ << initializers(op.regions[0].blocks[0].args, op.operands) << ' ';
    }
    out_ << ": " << function_type(op) << ' ';
    print_region(op.regions[0], op.kind, false);
    out_ << " do ";
    print_region(op.regions[1], op.kind, true);
    out_ << dictionary(op.attrs, {}, " attributes ");
  }

  void print_if(const Op& op) {
    out_ << "scf.if " << name(op.operands[0]) << ' ';
    if (!op.results.empty()) out_ << "-> (" << types(op.results) << ") ";
    print_region(op.regions[0], op.kind, false);
    if (!op.results.empty() || op.regions[1].blocks[0].ops.size() > 1) {
      out_ << " else ";
      print_region(op.regions[1], op.kind, false);
    }
    out_ << dictionary(op.attrs);
  }

  void print_opaque(const Op& op) {
    const std::string& text = op.attrs.text("text");
    out_ << op.attrs.text("name") << (text.empty() ? "" : " ");
    const std::vector<std::string_view> pieces = text::around_operands(text);
    for (size_t i = 0; i < pieces.size(); ++i) {
      out_ << (i > 0 ? name(op.operands.at(i - 1)) : "") << pieces[i];
    }
  }

  void print_generic(const Op& op, std::string_view op_name) {
    out_ << quote(op_name) << '(' << names(op.operands) << ')';
    for (size_t i = 0; i < op.regions.size(); ++i) {
      out_ << (i == 0 ? " (" : ", ");
      print_region(op.regions[i], op.kind, true);
    }
    out_ << (op.regions.empty() ? "" : ")") << dictionary(op.attrs, {"name"}) << " : "
         << function_type(op);
  }

  static bool is_present(const Op& op, const Item& optional, const Progress& progress) {
    using enum Item::Kind;
    return std::ranges::all_of(optional.items, [&](const Item& item) {
      if (item.kind == Operand || item.kind == Operands) return !progress.operands.empty();
      return (item.kind != Word && item.kind != Flag) || op.attrs.has(item.text);
    });
  }

  void print_items(const Op& op, const std::vector<Item>& items, Progress& progress) {
    for (const Item& item : items) {
      if (item.kind == Item::Kind::Optional) {
        if (is_present(op, item, progress)) print_items(op, item.items, progress);
        continue;
      }
      const std::string text = item_text(op, item, progress);
      if (text.empty()) continue;
      const bool opens = text == "(" || text == "[";
      const bool tight = opens || after_opening_ || text == "," || text == ")" || text == "]";
      out_ << (tight ? "" : " ") << text;
      after_opening_ = opens;
    }
  }

  std::string item_text(const Op& op, const Item& item, Progress& progress) {
    using enum Item::Kind;
    switch (item.kind) {
      case Literal: return std::string(item.text);
      case Operand: {
        const Value operand = progress.operands.front();
        progress.operands = progress.operands.subspan(1);
        return name(operand);
      }
      case Operands:
        progress.last_list = std::exchange(progress.operands, {});
        return names(progress.last_list);
      case OperandType: return cat(function_.type(op.operands.at(progress.types++)));
      case OperandTypes: return types(progress.last_list);
      case ResultType: return cat(function_.type(op.results.at(0)));
      case FunctionType: return function_type(op);
      case Word:
        if (item.choices.empty()) return op.attrs.text(item.text);
        return std::string(item.choices.at(op.attrs.integer(item.text)));
      case String: return quote(op.attrs.text(item.text));
      case Symbol: return "@" + word_or_quoted(op.attrs.text(item.text));
      case Dictionary: {
        Names written;
        collect_attribute_names(text::syntax_of(op.kind), written);
        return dictionary(op.attrs, written, "");
      }
      case Successor: {
        const auto& [block, args] = op.successors.at(progress.successors++);
        return cat("^bb", block,
                   args.empty() ? "" : cat("(", names(args), " : ", types(args), ")"));
      }
      case DerivedResult:
      case Flag:
      case Optional: break;
    }
    return {};
  }

  const Module& module_;
  const Function& function_;
  std::ostream& out_;
  std::vector<int> numbers_;
  int count_ = 0;
  int depth_ = 1;
  bool after_opening_ = false;
};

}  // namespace

std::string print(const Module& module) {
  std::ostringstream out;
  out << "module" << dictionary(module.attrs, {}, " attributes ") << " {\n";
  for (const Function& function : module.functions) FunctionPrinter(module, function, out).print();
  out << "}\n";
  return out.str();
}

}  // namespace tilefuse::tile
