#include <algorithm>
#include <queue>
#include <unordered_map>
#include <utility>

#include "support/error.h"
#include "tile/text.h"
#include "tile/text/reader.h"
#include "tile/text/syntax.h"
#include "tile/verify.h"

namespace tilefuse::tile {
namespace {

using text::Item;
using text::Reader;
using Types = std::vector<Type>;
using Values = std::vector<Value>;

/// Renumbers blocks so that every branch leads forward. `labels` gives, for each number that a
/// Successor holds, the position of its block. False if there is a cycle or a stray block.
bool sort_blocks(Region& region, const std::vector<int>& labels) {
  std::vector<int> waiting(region.blocks.size());
  for (Block& block : region.blocks) {
    if (block.ops.empty()) return false;
    for (Successor& successor : block.ops.back().successors) {
      successor.block = labels[successor.block];
      if (successor.block <= 0) return false;
      ++waiting[successor.block];
    }
  }
  std::vector<Block> sorted;
  std::vector<int> position(region.blocks.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (ready.push(0); !ready.empty();) {
    const int next = ready.top();
    ready.pop();
    position[next] = static_cast<int>(sorted.size());
    sorted.push_back(std::move(region.blocks[next]));
    for (const Successor& successor : sorted.back().ops.back().successors) {
      if (--waiting[successor.block] == 0) ready.push(successor.block);
    }
  }
  if (sorted.size() != region.blocks.size()) return false;
  for (Block& block : sorted) {
    for (Successor& successor : block.ops.back().successors) {
      successor.block = position[successor.block];
    }
  }
  region.blocks = std::move(sorted);
  return true;
}

class FunctionParser {
 public:
  explicit FunctionParser(Reader& in) : in_(in) {}

  Function parse() {
    in_.expect("@");
    function_.name = in_.word_or_string();
    std::vector<Argument> params;
    in_.expect("(");
    if (!in_.sees(")")) {
      do {
        params.push_back(declaration());
        Attributes& attrs = function_.param_attrs.emplace_back();
        if (in_.sees("{")) in_.dictionary(attrs);
        function_.param_names.push_back(in_.origin().name);
      } while (in_.accept(","));
    }
    in_.expect(")");
    if (in_.accept("->")) function_.result_types = in_.result_types();
    if (in_.accept("attributes")) in_.dictionary(function_.attrs);
    function_.body = region(params);
    in_.origin();
    return std::move(function_);
  }

 private:
  struct Argument {
    std::string_view name;
    Type type;
  };

  /// The region being read.
  struct Scope {
    std::vector<std::string_view> names;
    std::unordered_map<std::string_view, int> labels;
    std::vector<int> blocks;  ///< For each label, where its block is, or -1.
  };

  /// An op whose results do not exist yet.
  struct Draft {
    Op op;
    Types results = {};
    Type last_type = {};
  };

  Argument declaration() {
    const std::string_view name = in_.name('%');
    in_.expect(":");
    return {name, in_.type()};
  }

  void define(std::string_view name, Values values) {
    if (!values_.emplace(name, std::move(values)).second) in_.error(name, " is defined twice");
    scopes_.back().names.push_back(name);
  }

  void add_argument(Block& block, const Argument& argument) {
    block.args.push_back(function_.add_value(argument.type));
    define(argument.name, {block.args.back()});
  }

  Value operand() {
    const std::string_view name = in_.name('%');
    const bool is_one_of_many = in_.text().substr(in_.position()).starts_with('#');
    const uint64_t index = is_one_of_many && in_.accept("#") ? in_.integer() : 0;
    const auto found = values_.find(name);
    if (found == values_.end() || index >= found->second.size()) in_.error(name, " is not defined");
    return found->second[index];
  }

  /// Any number of operands. Leaves a comma that something else follows.
  void operands(Values& values) {
    while (in_.peek() == '%') {
      values.push_back(operand());
      const size_t end = in_.position();
      if (in_.accept(",") && in_.peek() == '%') continue;
      return in_.move_to(end);
    }
  }

  int label() {
    Scope& scope = scopes_.back();
    const auto [entry, added] = scope.labels.emplace(in_.name('^'), scope.blocks.size());
    if (added) scope.blocks.push_back(-1);
    return entry->second;
  }

  void start_block(Region& region) {
    if (region.blocks.size() >= limits::kBlocks) in_.error("too many blocks");
    if (!region.blocks.back().ops.empty()) region.blocks.emplace_back();
    const int number = label();
    if (scopes_.back().blocks[number] >= 0) in_.error("a block is defined twice");
    scopes_.back().blocks[number] = static_cast<int>(region.blocks.size() - 1);
    if (in_.accept("(")) {
      do {
        add_argument(region.blocks.back(), declaration());
        in_.origin();
      } while (in_.accept(","));
      in_.expect(")");
    }
    in_.expect(":");
  }

  Region region(const std::vector<Argument>& args = {}, bool yield_is_implied = false) {
    if (scopes_.size() >= limits::kNesting) in_.error("regions are nested too deeply");
    in_.expect("{");
    scopes_.emplace_back();
    Region result;
    result.blocks.emplace_back();
    for (const Argument& arg : args) add_argument(result.blocks.back(), arg);
    while (!in_.accept("}")) {
      if (in_.peek() == '^') {
        start_block(result);
      } else {
        result.blocks.back().ops.push_back(op());
      }
    }
    std::vector<Op>& last = result.blocks.back().ops;
    if (yield_is_implied && (last.empty() || !info(last.back().kind).terminator)) {
      last.push_back({OpKind::Yield});
    }
    if (!sort_blocks(result, scopes_.back().blocks)) {
      in_.error("a block is empty, missing, unreachable or part of a cycle");
    }
    for (const std::string_view name : scopes_.back().names) values_.erase(name);
    scopes_.pop_back();
    return result;
  }

  Op op() {
    const size_t start = in_.position();
    std::vector<std::pair<std::string_view, uint64_t>> groups;
    if (in_.peek() == '%') {
      do {
        const std::string_view name = in_.name('%');
        groups.emplace_back(name, in_.accept(":") ? in_.integer() : 1);
      } while (in_.accept(","));
      in_.expect("=");
    }
    Draft draft = body(!groups.empty());
    Op& op = draft.op;
    op.location = in_.origin().location;

    for (const auto& [name, count] : groups) {
      if (count > draft.results.size() - op.results.size()) in_.error("too many results are named");
      for (uint64_t i = 0; i < count; ++i) {
        op.results.push_back(function_.add_value(draft.results[op.results.size()]));
      }
      define(name, Values(op.results.end() - static_cast<ptrdiff_t>(count), op.results.end()));
    }
    if (op.results.size() != draft.results.size()) in_.error("a result has no name");
    if (const auto fault = find_fault(function_, op)) {
      in_.move_to(start);
      in_.error(*fault);
    }
    return std::move(op);
  }

  Draft body(bool has_results) {
    const bool generic = in_.peek() == '"';
    const std::string name = in_.word_or_string();
    Draft draft{{op_named(name).value_or(OpKind::Opaque)}};
    const OpKind kind = draft.op.kind;
    if (generic) {
      read_generic(draft);
    } else if (kind == OpKind::Opaque) {
      read_opaque(draft, name, has_results);
    } else if (kind == OpKind::Constant) {
      read_constant(draft);
    } else if (kind == OpKind::For) {
      read_for(draft);
    } else if (kind == OpKind::While) {
      read_while(draft);
    } else if (kind == OpKind::If) {
      read_if(draft);
    } else {
      read_items(draft, text::syntax_of(kind));
    }
    if (draft.op.kind == OpKind::Opaque) draft.op.attrs.set("name", name);
    return draft;
  }

  void optional_dictionary(Op& op) {
    if (in_.sees("{")) in_.dictionary(op.attrs);
  }

  void read_generic(Draft& draft) {
    in_.expect("(");
    operands(draft.op.operands);
    in_.expect(")");
    if (in_.accept("<")) {
      in_.dictionary(draft.op.attrs);
      in_.expect(">");
    }
    if (in_.accept("(")) {
      do {
        draft.op.regions.push_back(region());
      } while (in_.accept(","));
      in_.expect(")");
    }
    optional_dictionary(draft.op);
    if (draft.op.attrs.has("text")) in_.error("the attribute name `text` is reserved");
    in_.expect(":");
    draft.results = in_.function_type();
  }

  /// Keeps the rest of the line. By MLIR's custom, the results' types follow an arrow, or else
  /// come last.
  void read_opaque(Draft& draft, std::string_view name, bool has_results) {
    std::string kept;
    size_t arrow = 0;
    size_t last_type = 0;
    for (size_t from = in_.position(); !in_.at_op_end() || in_.sees("}"); from = in_.position()) {
      if (in_.peek() == '%') {
        kept += cat(in_.since(from), '%');
        draft.op.operands.push_back(operand());
        continue;
      }
      if (in_.sees("}")) break;
      if (in_.accept("->")) {
        arrow = in_.position();
      } else if (in_.accept(":") || in_.accept(",")) {
        last_type = in_.position();
      } else if (!in_.accept("[") && !in_.accept("]") && !in_.accept("(") && !in_.accept(")")) {
        const std::string_view piece = in_.balanced(" \n%:,[]()");
        if (piece.empty() || piece.find_first_of("%\n") < piece.find('"')) {
          in_.error("the op ", name, " is unknown, and cannot be carried through");
        }
      }
      kept += in_.without_aliases(in_.since(from));
    }
    // The printer must find each operand's place again, and no name may run on into the text.
    const std::vector<std::string_view> pieces = text::around_operands(kept);
    const auto runs_on = [](std::string_view piece) {
      return !piece.empty() &&
             (text::is_word_character(piece[0]) || piece[0] == '-' || piece[0] == '#');
    };
    if (pieces.size() != draft.op.operands.size() + 1 ||
        std::any_of(pieces.begin() + 1, pieces.end(), runs_on)) {
      in_.error("the op ", name, " is unknown, and cannot be carried through");
    }
    draft.op.attrs.set("text", kept.erase(0, kept.find_first_not_of(' ')));
    if (!has_results) return;
    if (arrow == 0 && last_type == 0) in_.error("the op ", name, " gives no type");
    const size_t end = in_.position();
    in_.move_to(arrow != 0 ? arrow : last_type);
    if (name == "tt.make_tensor_descriptor" && in_.sees("<")) {
      draft.results = {{.opaque = cat("!tt.tensordesc", in_.balanced(" \n"))}};
    } else {
      draft.results = in_.sees("(") ? in_.result_types() : in_.types();
    }
    in_.move_to(end);
  }

  void read_constant(Draft& draft) {
    optional_dictionary(draft.op);
    const size_t start = in_.position();
    const bool dense = in_.accept("dense<");
    const std::string_view literal = in_.balanced(dense ? ">" : " \n");
    if (literal.starts_with('[') || literal.starts_with('"')) {  // Not a splat.
      draft.op.kind = OpKind::Opaque;
      in_.move_to(start);
      return read_opaque(draft, info(OpKind::Constant).name, true);
    }
    if (dense) in_.expect(">");
    draft.results = {in_.accept(":") ? in_.type() : Type{Scalar::I1}};
    draft.op.attrs.set("value", in_.number(literal, draft.results[0].scalar));
  }

  /// Reads `(%argument = %operand, ...)`.
  void initializers(Op& op, std::vector<Argument>& args) {
    in_.expect("(");
    do {
      const std::string_view name = in_.name('%');
      in_.expect("=");
      op.operands.push_back(operand());
      args.push_back({name, function_.type(op.operands.back())});
    } while (in_.accept(","));
    in_.expect(")");
  }

  void read_for(Draft& draft) {
    Op& op = draft.op;
    const std::string_view counter = in_.name('%');
    for (const std::string_view before : {"=", "to", "step"}) {
      in_.expect(before);
      op.operands.push_back(operand());
    }
    std::vector<Argument> args{{counter, function_.type(op.operands[0])}};
    if (in_.accept("iter_args")) {
      initializers(op, args);
      in_.expect("->");
      draft.results = in_.result_types();
    }
    if (in_.accept(":")) in_.type();
    op.regions.push_back(region(args, true));
    optional_dictionary(op);
  }

  void read_while(Draft& draft) {
    std::vector<Argument> args;
    if (in_.sees("(")) initializers(draft.op, args);
    in_.expect(":");
    draft.results = in_.function_type();
    draft.op.regions.push_back(region(args));
    in_.expect("do");
    draft.op.regions.push_back(region());
    if (in_.accept("attributes")) in_.dictionary(draft.op.attrs);
  }

  void read_if(Draft& draft) {
    Op& op = draft.op;
    op.operands.push_back(operand());
    if (in_.accept("->")) draft.results = in_.result_types();
    op.regions.push_back(region({}, true));
    op.regions.push_back(in_.accept("else") ? region({}, true)
                                            : Region{{Block{{}, {Op{OpKind::Yield}}}}});
    optional_dictionary(op);
  }

  /// Whether the text holds the optional group, judging by the literals that it starts with.
  bool sees_group(const Item& group) {
    if (in_.at_op_end()) return false;
    const Item& first = group.items.front();
    if (first.kind == Item::Kind::Operands) return in_.peek() == '%';
    if (first.kind == Item::Kind::Word) return text::is_word_character(in_.peek());
    return in_.sees(first.text);
  }

  void read_items(Draft& draft, const std::vector<Item>& items) {
    for (const Item& item : items) read_item(draft, item);
  }

  void read_item(Draft& draft, const Item& item) {
    using enum Item::Kind;
    Op& op = draft.op;
    switch (item.kind) {
      case Literal: in_.expect(item.text); break;
      case Operand: op.operands.push_back(operand()); break;
      case Operands: operands(op.operands); break;
      case OperandType: draft.last_type = in_.type(); break;
      case OperandTypes: in_.types(); break;
      case ResultType: draft.results.push_back(draft.last_type = in_.type()); break;
      case FunctionType: draft.results = in_.function_type(); break;
      case DerivedResult: draft.results.push_back(derive(item.text, draft.last_type)); break;
      case Word: op.attrs.set(item.text, word(item.choices)); break;
      case String: op.attrs.set(item.text, in_.string()); break;
      case Symbol:
        in_.expect("@");
        op.attrs.set(item.text, in_.word_or_string());
        break;
      case Flag: op.attrs.set(item.text, int64_t{1}); break;
      case Dictionary: optional_dictionary(op); break;
      case Successor:
        op.successors.push_back({label()});
        if (in_.accept("(")) {
          operands(op.successors.back().args);
          in_.expect(":");
          in_.types();
          in_.expect(")");
        }
        break;
      case Optional:
        if (sees_group(item)) read_items(draft, item.items);
        break;
    }
  }

  Attribute word(const std::vector<std::string_view>& choices) {
    const std::string_view found = in_.word();
    if (choices.empty()) return std::string(found);
    const auto choice = std::ranges::find(choices, found);
    if (choice == choices.end()) in_.error("expected one of ", join(choices));
    return int64_t{choice - choices.begin()};
  }

  Type derive(std::string_view how, const Type& from) const {
    if (how == "bool") return from.with_scalar(Scalar::I1);
    if (how == "element") return from.element();
    if (how == "same") return from;
    if (!from.is_pointer()) in_.error("expected pointers, not ", from);
    return from.pointee();
  }

  Reader& in_;
  Function function_;
  std::unordered_map<std::string_view, Values> values_;
  std::vector<Scope> scopes_;
};

}  // namespace

Module parse(std::string_view text) {
  Module module;
  Reader in(text, module.files);
  in.skip_aliases();
  in.expect("module");
  if (in.accept("attributes")) in.dictionary(module.attrs);
  in.expect("{");
  int kernels = 0;
  while (!in.accept("}")) {
    if (module.functions.size() >= limits::kFunctions) in.error("too many functions");
    in.expect("tt.func");
    const bool is_kernel = in.accept("public") || !in.accept("private");
    kernels += is_kernel;
    module.functions.insert(is_kernel ? module.functions.begin() : module.functions.end(),
                            FunctionParser(in).parse());
  }
  if (kernels != 1) in.error("a module needs one public function, and this has ", kernels);
  in.origin();
  in.skip_aliases();
  if (!in.at_end()) in.error("expected the end");
  if (const auto fault = find_fault(module)) in.error(*fault);
  return module;
}

}  // namespace tilefuse::tile
