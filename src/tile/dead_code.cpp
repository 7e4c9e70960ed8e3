#include "tile/dead_code.h"

#include <algorithm>
#include <set>
#include <span>

namespace tilefuse::tile {
namespace {

constexpr size_t kLoopBounds = 3;

bool is_set(const Op& op, std::string_view name) {
  const int64_t* flag = std::get_if<int64_t>(op.attrs.find(name));
  return flag != nullptr && *flag != 0;
}

/// Whether its results, and what its regions yield, can be removed one by one.
bool is_prunable(const Op& op) { return op.kind == OpKind::For || op.kind == OpKind::If; }

class DeadCode {
 public:
  explicit DeadCode(Function& function) : live_(function.types.size(), false) {
    // Uses follow definitions, so only a loop's back edge calls for another round.
    do {
      changed_ = false;
      mark(function.body, true);
    } while (changed_);
    sweep(function.body);
  }

 private:
  void need(std::span<const Value> values) {
    for (const Value value : values) live_[value.id] = true;
  }

  bool is_live(const Op& op) const {
    if (has_effect(op)) return true;
    if (std::ranges::any_of(op.results, [&](Value result) { return live_[result.id]; }))
      return true;
    bool inner_effect = false;
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) { inner_effect = inner_effect || has_effect(inner); });
    }
    return inner_effect;
  }

  void mark(const Region& region, bool with_terminators) {
    for (auto block = region.blocks.rbegin(); block != region.blocks.rend(); ++block) {
      for (auto op = block->ops.rbegin(); op != block->ops.rend(); ++op) {
        if (info(op->kind).terminator ? with_terminators : is_live(*op)) mark(*op);
      }
    }
  }

  void mark(const Op& op) {
    for (const Successor& successor : op.successors) need(successor.args);
    for (const Region& region : op.regions) {
      if (is_prunable(op)) need(where_live(op, region.blocks[0].ops.back().operands, 0));
      mark(region, !is_prunable(op));
    }
    if (op.kind != OpKind::For) return need(op.operands);
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (live_[op.regions[0].blocks[0].args[i + 1].id] && !live_[op.results[i].id]) {
        live_[op.results[i].id] = changed_ = true;
      }
    }
    need(where_live(op, op.operands, kLoopBounds));
  }

  /// The first `fixed` of `values`, and of the others those that go with a live result of `op`.
  std::vector<Value> where_live(const Op& op, const std::vector<Value>& values,
                                size_t fixed) const {
    std::vector<Value> kept;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i < fixed || live_[op.results[i - fixed].id]) kept.push_back(values[i]);
    }
    return kept;
  }

  void sweep(Region& region) {
    for (Block& block : region.blocks) {
      std::erase_if(block.ops,
                    [&](const Op& op) { return !info(op.kind).terminator && !is_live(op); });
      for (Op& op : block.ops) {
        for (Region& inner : op.regions) sweep(inner);
        if (is_prunable(op)) prune(op);
      }
    }
  }

  void prune(Op& op) const {
    for (Region& region : op.regions) {
      Block& block = region.blocks[0];
      block.ops.back().operands = where_live(op, block.ops.back().operands, 0);
      block.args = where_live(op, block.args, 1);
    }
    op.operands = where_live(op, op.operands, kLoopBounds);
    op.results = where_live(op, op.results, 0);
  }

  std::vector<bool> live_;
  bool changed_ = false;
};

}  // namespace

bool has_effect(const Op& op) {
  // A While may be waiting for another program.
  return info(op.kind).writes || op.kind == OpKind::While || is_set(op, "isVolatile") ||
         (op.kind == OpKind::Extern && !is_set(op, "pure"));
}

void remove_dead_code(Function& function) { DeadCode{function}; }

void remove_dead_code(Module& module) {
  std::set<std::string> reached{module.kernel().name};
  std::vector<const Function*> waiting{&module.kernel()};
  for (Function& function : module.functions) remove_dead_code(function);
  while (!waiting.empty()) {
    const Function& caller = *waiting.back();
    waiting.pop_back();
    walk(caller.body, [&](const Op& op) {
      if (op.kind == OpKind::Call && reached.insert(op.attrs.text("callee")).second) {
        waiting.push_back(module.find_function(op.attrs.text("callee")));
      }
    });
  }
  std::erase_if(module.functions, [&](const Function& f) { return !reached.contains(f.name); });
}

}  // namespace tilefuse::tile
