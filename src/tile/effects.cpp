#include "tile/effects.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "tile/dead_code.h"

namespace tilefuse::tile {
namespace {

using enum OpKind;

/// The kernel's parameters that a value may have been computed from.
using Origins = std::set<int>;
constexpr int kElsewhere = -1;  // Memory, or an op that we do not know.

bool is_address(const Type& type) { return type.is_pointer() || !type.opaque.empty(); }

/// What a known Opaque op does with the memory behind its first operand.
std::optional<Effects::Access> access_of_opaque(std::string_view name) {
  static const std::map<std::string_view, Effects::Access> kKnown{
      {"tt.make_tensor_descriptor", {}},        {"tt.descriptor_load", {true, false}},
      {"tt.descriptor_gather", {true, false}},  {"tt.descriptor_store", {false, true}},
      {"tt.descriptor_scatter", {false, true}}, {"tt.descriptor_reduce", {true, true}},
  };
  const auto found = kKnown.find(name);
  return found == kKnown.end() ? std::nullopt : std::optional(found->second);
}

bool is_pure_assembly(const Op& op) {
  const auto* text = std::get_if<std::string>(op.attrs.find("text"));
  const auto* pure = std::get_if<int64_t>(op.attrs.find("pure"));
  if (op.attrs.text("name") != "tt.elementwise_inline_asm") return false;
  if (pure != nullptr) return *pure != 0;
  // The attributes follow the assembly, which may say anything.
  const size_t at = text != nullptr ? text->rfind("pure = ") : std::string::npos;
  return at != std::string::npos && text->compare(at, 11, "pure = true") == 0;
}

class Tracer {
 public:
  explicit Tracer(const Module& module) : module_(module) {
    const Function& kernel = module.kernel();
    effects_.params.resize(kernel.params().size());
    effects_.accessors.resize(kernel.params().size());
    for (const Function& function : module.functions) {
      origins_[&function].resize(function.types.size());
    }
    for (int i = 0; i < std::ssize(kernel.params()); ++i) {
      origins_[&kernel][kernel.params()[i].id] = {i};
    }
    do {
      changed_ = false;
      for (const Function& function : module.functions) {
        function_ = &function;
        visit(function.body);
      }
    } while (changed_);
  }

  const Effects& effects() const { return effects_; }

 private:
  Origins& of(Value value) { return origins_[function_][value.id]; }

  void add(Origins& to, const Origins& from) {
    for (const int origin : from) changed_ |= to.insert(origin).second;
  }

  void flow(std::span<const Value> from, std::span<const Value> to) {
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) add(of(to[i]), of(from[i]));
  }

  /// Those of a value's origins that it may point into.
  Origins addresses(Value value) {
    Origins found = of(value);
    if (is_address(function_->type(value))) return found;
    const Function& kernel = module_.kernel();
    std::erase_if(found, [&](int origin) {
      return origin == kElsewhere || !is_address(kernel.type(kernel.params()[origin]));
    });
    return found;
  }

  void note(const Op& op, Value pointer, Effects::Access access) {
    if (!access.read && !access.written) return;
    for (const int origin : addresses(pointer)) {
      if (origin == kElsewhere) {
        effects_.follows_pointers = true;
        continue;
      }
      effects_.accessors[origin].insert(&op);
      effects_.params[origin].read |= access.read;
      effects_.params[origin].written |= access.written;
    }
  }

  void visit(const Region& region) {
    for (const Block& block : region.blocks) {
      for (const Op& op : block.ops) {
        for (const Successor& next : op.successors) flow(next.args, region.blocks[next.block].args);
        for (const Region& inner : op.regions) visit(inner);
        visit(op);
      }
    }
  }

  static const std::vector<Value>& yielded(const Region& region) {
    return region.blocks.back().ops.back().operands;
  }

  void visit(const Op& op) {
    const std::span<const Value> operands = op.operands;
    switch (op.kind) {
      case AddPtr:
        add(of(op.results[0]), of(operands[0]));
        // An offset may be the distance to another tensor.
        return add(of(op.results[0]), addresses(operands[1]));
      case IntToPtr:
        if (of(operands[0]).empty()) add(of(op.results[0]), {kElsewhere});
        return flow(operands, op.results);
      case Select:
        flow(operands.subspan(1), op.results);
        return flow(operands.subspan(2), op.results);
      case CmpI:
      case CmpF: return;
      case Load:
      case Store:
      case AtomicRmw:
      case AtomicCas:
      case AtomicLoad:
      case AtomicStore:
      case AtomicPoll: return access(op);
      case For: {
        const std::span<const Value> args = op.regions[0].blocks[0].args;
        for (const Value bound : operands.first(3)) add(of(args[0]), of(bound));
        flow(operands.subspan(3), args.subspan(1));
        flow(yielded(op.regions[0]), args.subspan(1));
        return flow(args.subspan(1), op.results);
      }
      case While: {
        const auto passed = std::span(yielded(op.regions[0])).subspan(1);
        flow(operands, op.regions[0].blocks[0].args);
        flow(yielded(op.regions[1]), op.regions[0].blocks[0].args);
        flow(passed, op.regions[1].blocks[0].args);
        return flow(passed, op.results);
      }
      case If:
        for (const Region& region : op.regions) flow(yielded(region), op.results);
        return;
      case Call: return call(op);
      case Prefetch: return;
      case Assert:
      case Print: effects_.is_observable = true; return;
      case Extern:
      case Opaque: return foreign(op);
      default: return mix(op);
    }
  }

  /// Anything that goes into the op may come out of it.
  void mix(const Op& op) {
    Origins all;
    for (const Value operand : op.operands) all.insert(of(operand).begin(), of(operand).end());
    for (const Region& region : op.regions) {
      for (const Block& block : region.blocks) {
        for (const Value last : block.ops.back().operands) {
          all.insert(of(last).begin(), of(last).end());
        }
        for (const Value arg : block.args) add(of(arg), all);
      }
    }
    for (const Value result : op.results) add(of(result), all);
  }

  void access(const Op& op) {
    const bool writes = op.kind != Load && op.kind != AtomicLoad && op.kind != AtomicPoll;
    note(op, op.operands[0], {info(op.kind).reads, writes});
    for (const Value result : op.results) add(of(result), {kElsewhere});
    for (const Value operand : std::span(op.operands).subspan(1)) {
      if (writes && !addresses(operand).empty()) effects_.follows_pointers = true;
      for (const Value result : op.results) add(of(result), addresses(operand));
    }
  }

  void call(const Op& op) {
    const Function* callee = module_.find_function(op.attrs.text("callee"));
    std::vector<Origins>& inside = origins_[callee];
    for (size_t i = 0; i < op.operands.size(); ++i) {
      add(inside[callee->params()[i].id], of(op.operands[i]));
    }
    for (const Block& block : callee->body.blocks) {
      const Op& last = block.ops.back();
      if (last.kind != Return) continue;
      for (size_t i = 0; i < op.results.size(); ++i) {
        add(of(op.results[i]), inside[last.operands[i].id]);
      }
    }
  }

  void foreign(const Op& op) {
    const auto known = op.kind == Opaque ? access_of_opaque(op.attrs.text("name")) : std::nullopt;
    if (known && !op.operands.empty()) {
      note(op, op.operands[0], *known);
      for (const Value result : op.results) {
        add(of(result), known->read ? Origins{kElsewhere} : of(op.operands[0]));
      }
      return;
    }
    for (const Value operand : op.operands) note(op, operand, {true, true});
    effects_.is_observable |= op.kind == Opaque ? !is_pure_assembly(op) : has_effect(op);
    mix(op);
    for (const Value result : op.results) add(of(result), {kElsewhere});
  }

  const Module& module_;
  const Function* function_ = nullptr;
  std::map<const Function*, std::vector<Origins>> origins_;
  Effects effects_;
  bool changed_ = false;
};

}  // namespace

Effects effects_of(const Module& module) { return Tracer(module).effects(); }

}  // namespace tilefuse::tile
