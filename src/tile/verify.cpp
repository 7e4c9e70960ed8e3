#include "tile/verify.h"

#include <algorithm>
#include <unordered_map>

#include "support/error.h"
#include "tile/rewrite.h"

namespace tilefuse::tile {
namespace {

struct Fault {
  std::string message;
};

template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw Fault{cat(parts...)};
}

class FunctionChecker {
 public:
  FunctionChecker(const Module& module, const Function& function)
      : module_(module), function_(function), home_(function.types.size(), kNowhere) {}

  void check() {
    require(!function_.body.blocks.empty(), "there is no body");
    const size_t params = function_.params().size();
    require(function_.param_attrs.size() == params && function_.param_names.size() == params,
            "each parameter needs attributes and a name");
    check_region(function_.body);
    for (const Block& block : function_.body.blocks) {
      const Op& last = block.ops.back();
      require(last.kind == OpKind::Return || !last.successors.empty(), "the body ends with ",
              info(last.kind).name);
    }
  }

 private:
  static constexpr int kNowhere = -1;

  bool have_types(const std::vector<Value>& values, const std::vector<Value>& models,
                  const Function& owner) const {
    return std::ranges::equal(values, models, [&](Value value, Value model) {
      return function_.type(value) == owner.types.at(model.id);
    });
  }

  void check_region(const Region& region) {
    const int count = static_cast<int>(region.blocks.size());
    for (int i = 0; i < count; ++i) {
      require(!region.blocks[i].ops.empty(), "a block is empty");
      for (const Successor& successor : region.blocks[i].ops.back().successors) {
        require(successor.block > i && successor.block < count, "a branch must lead forward");
      }
    }
    const std::vector<int> parent = dominators(region);
    require(std::ranges::count(parent, kNowhere) == 1, "a block cannot be reached");
    const int first = static_cast<int>(visible_.size());
    visible_.resize(first + region.blocks.size(), false);
    const auto show = [&](int block, bool visible) {
      for (; block != kNowhere; block = parent[block]) visible_[first + block] = visible;
    };
    for (int i = 0; i < count; ++i) {
      show(i, true);
      check_block(region.blocks[i], first + i);
      show(i, false);
    }
    for (const Block& block : region.blocks) {
      for (const Successor& successor : block.ops.back().successors) {
        require(have_types(successor.args, region.blocks[successor.block].args, function_),
                "a branch passes the wrong types");
      }
    }
  }

  void check_block(const Block& block, int number) {
    for (const Value arg : block.args) define(arg, number);
    for (const Op& op : block.ops) {
      if (auto fault = find_fault(function_, op)) throw Fault{std::move(*fault)};
      const bool last = &op == &block.ops.back();
      require(op.kind == OpKind::Opaque || info(op.kind).terminator == last,
              "a block must have one terminator, at its end");
      require(op.location.file < std::ssize(module_.files), "a location names no file");
      for (const Value operand : op.operands) use(operand, op);
      for (const Successor& successor : op.successors) {
        for (const Value arg : successor.args) use(arg, op);
      }
      for (const Region& region : op.regions) check_region(region);
      for (const Value result : op.results) define(result, number);
      if (op.kind == OpKind::Extent) {
        require(extents_.emplace(op.attrs.integer("id"), number).second,
                "an extent is defined twice");
      }
      if (op.kind == OpKind::Call) check_call(op);
    }
  }

  void check_call(const Op& op) const {
    const std::string& name = op.attrs.text("callee");
    const Function* callee = module_.find_function(name);
    require(callee != nullptr && !callee->body.blocks.empty(), "there is no function ", name);
    const auto type_of = [&](Value value) { return function_.type(value); };
    require(have_types(op.operands, callee->params(), *callee) &&
                std::ranges::equal(op.results, callee->result_types, {}, type_of),
            "a call does not match the types of ", name);
  }

  bool exists(Value value) const { return value && value.id < std::ssize(home_); }

  void define(Value value, int block) {
    require(exists(value) && home_[value.id] == kNowhere, "value ", value.id, " is defined twice");
    home_[value.id] = block;
    for (const Dim dim : function_.type(value).shape) {
      require(dim != 0, "a tile has an axis of length 0");
      if (!is_dynamic(dim)) continue;
      const auto found = extents_.find(extent_of(dim));
      require(found != extents_.end() && visible_[found->second], "extent ", extent_of(dim),
              " is not defined where it is used");
    }
  }

  void use(Value value, const Op& op) const {
    require(exists(value) && home_[value.id] != kNowhere && visible_[home_[value.id]],
            info(op.kind).name, " uses value ", value.id, " where it is not defined");
  }

  const Module& module_;
  const Function& function_;
  std::vector<int> home_;  ///< For each value, the number of the block that defines it.
  std::unordered_map<int64_t, int> extents_;  ///< The same for extents.
  std::vector<bool> visible_;  ///< For each block, whether it dominates the current op.
};

}  // namespace

std::optional<std::string> find_fault(const Module& module) {
  if (module.functions.empty()) return "the module has no kernel";
  for (const Function& function : module.functions) {
    try {
      require(module.find_function(function.name) == &function, "the name is used twice");
      FunctionChecker(module, function).check();
    } catch (const Fault& fault) {
      return cat("in ", function.name, ", ", fault.message);
    }
  }
  return std::nullopt;
}

void verify(const Module& module) {
  if (const auto fault = find_fault(module)) TF_FAIL(*fault);
}

}  // namespace tilefuse::tile
