#include <algorithm>
#include <map>
#include <utility>

#include "support/error.h"
#include "tile/expand/parts.h"
#include "tile/rewrite.h"

namespace tilefuse::tile::expand {
namespace {

/// Nests each block inside its immediate dominator, under an If that tests whether control has
/// come to it. No block is duplicated, and a value is used only inside the If that defines it.
class Structurer {
 public:
  Structurer(Function& function, Region& region)
      : function_(function),
        parent_(dominators(region)),
        blocks_(std::move(region.blocks)),
        exit_(std::ssize(blocks_)) {
    region.blocks = {Block{blocks_[0].args, {}}};
    std::vector<Op>& ops = region.blocks[0].ops;
    const Edges edges = emit(0, ops);
    ops.push_back({terminator_, edges.at(exit_)});
    walk(region, [&](Op& op) { arguments_.apply(op); });
  }

 private:
  /// For each block that control may go to next, its arguments and then whether it goes there.
  /// The region's exit counts as a block, and needs no flag since control always reaches it.
  using Edges = std::map<int, Values>;

  Edges emit(int number, std::vector<Op>& ops) {
    std::vector<Op>& own = blocks_[number].ops;
    const Op last = std::move(own.back());
    std::move(own.begin(), own.end() - 1, std::back_inserter(ops));
    Builder builder(function_, ops);
    builder.set_location(last.location);
    Edges edges = leave(builder, last);
    for (int child = number + 1; child < exit_; ++child) {
      if (parent_[child] == number) enter(builder, child, edges);
    }
    return edges;
  }

  Edges leave(Builder& builder, const Op& last) {
    if (last.successors.empty()) {
      terminator_ = last.kind;
      return {{exit_, last.operands}};
    }
    const Successor& first = last.successors.front();
    const Successor& second = last.successors.back();
    Edges edges{{first.block, first.args}, {second.block, second.args}};
    if (first.block != second.block) {
      edges[first.block].push_back(last.operands[0]);
      edges[second.block].push_back(logical_not(builder, last.operands[0]));
      return edges;
    }
    Values& args = edges[first.block];
    for (size_t i = 0; i < args.size(); ++i) {
      if (args[i] == second.args[i]) continue;
      args[i] = builder.create(OpKind::Select, {last.operands[0], args[i], second.args[i]},
                               builder.type(args[i]));
    }
    args.push_back(builder.integer(Scalar::I1, 1));
    return edges;
  }

  void enter(Builder& builder, int number, Edges& edges) {
    Values incoming = std::move(edges.extract(number).mapped());
    Op branch{OpKind::If, {incoming.back()}};
    incoming.pop_back();
    arguments_.set(blocks_[number].args, arguments_(incoming));

    Block taken;
    const Edges outgoing = emit(number, taken.ops);
    Values if_taken;
    Values otherwise;
    std::vector<Type> types;
    for (const auto& [target, values] : outgoing) {
      const auto earlier = edges.find(target);
      for (size_t i = 0; i < values.size(); ++i) {
        types.push_back(builder.type(values[i]));
        if_taken.push_back(values[i]);
        const bool is_flag = target != exit_ && i + 1 == values.size();
        otherwise.push_back(earlier != edges.end() ? earlier->second[i]
                            : is_flag              ? builder.integer(Scalar::I1, 0)
                                      : builder.create(OpKind::Poison, {}, types.back()));
      }
    }
    taken.ops.push_back({OpKind::Yield, if_taken});
    branch.regions.resize(2);
    branch.regions[0].blocks.push_back(std::move(taken));
    branch.regions[1].blocks.push_back({{}, {Op{OpKind::Yield, otherwise}}});
    const Values results = builder.append(std::move(branch), types);

    auto next = results.begin();
    for (const auto& [target, values] : outgoing) {
      edges[target].assign(next, next + std::ssize(values));
      next += std::ssize(values);
    }
  }

  Function& function_;
  std::vector<int> parent_;
  std::vector<Block> blocks_;
  int exit_;
  ValueMap arguments_;
  OpKind terminator_ = OpKind::Return;
};

void structure(Function& function, Region& region) {
  for (Block& block : region.blocks) {
    for (Op& op : block.ops) {
      for (Region& inner : op.regions) structure(function, inner);
    }
  }
  if (region.blocks.size() > 1) Structurer(function, region);
}

void inline_into(Module& module, Function& caller, std::vector<const Function*>& active) {
  // Calls that are not inlined can multiply a short text.
  constexpr size_t kMostValues = size_t{1} << 20;
  active.push_back(&caller);
  rewrite(caller, [&](Builder& builder, const Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::Call) return std::nullopt;
    Function& callee =
        *std::ranges::find(module.functions, op.attrs.text("callee"), &Function::name);
    const bool recursive = std::ranges::find(active, &callee) != active.end();
    if (recursive || caller.types.size() > kMostValues) {
      fail(ErrorKind::Unsupported, module.kernel().name, " (", module.describe(op.location),
           "): ", recursive ? "a recursive call" : "a call tree this large", " is not supported");
    }
    inline_into(module, callee, active);
    ValueMap map;
    map.set(callee.params(), op.operands);
    const std::vector<Op>& body = callee.body.blocks[0].ops;
    for (auto inner = body.begin(); inner + 1 != body.end(); ++inner) {
      builder.insert(clone(*inner, callee, caller, map));
    }
    return map(body.back().operands);
  });
  active.pop_back();
}

}  // namespace

void structure_branches(Function& function) { structure(function, function.body); }

void inline_calls(Module& module) {
  std::vector<const Function*> active;
  inline_into(module, module.kernel(), active);
  module.functions.resize(1);
}

}  // namespace tilefuse::tile::expand
