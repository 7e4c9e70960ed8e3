#include "plan/watched_kernel.h"

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

#include "plan/user_launch.h"
#include "runtime/findings.h"
#include "schedule/non_finite.h"
#include "support/error.h"
#include "tile/effects.h"
#include "tile/expand.h"
#include "tile/rewrite.h"
#include "tile/text.h"

namespace tilefuse::plan {
namespace {

using runtime::Finding;
using tile::Builder;
using tile::IntPredicate;
using tile::Op;
using tile::OpKind;
using tile::Scalar;
using tile::Value;

// Marks an access with the parameter that it goes through.
constexpr std::string_view kWatched = "tf.watched";

tile::Module read(const std::string& text) {
  tile::Module module = tile::parse(text);
  tile::structure_control(module);
  return module;
}

// Splicing writes some for a GPU, to keep the rounding of what it adds.
bool is_assembly(const Op& op) {
  return op.kind == OpKind::Opaque && op.attrs.text("name") == "tt.elementwise_inline_asm";
}

bool is_watchable(const tile::Type& type) {
  return !type.is_pointer() && schedule::can_watch(type.scalar);
}

bool stores_floats(const tile::Function& function, const Op& op) {
  return (op.kind == OpKind::Store || op.kind == OpKind::AtomicRmw ||
          op.kind == OpKind::AtomicStore) &&
         is_watchable(function.type(op.operands[1]));
}

/// Traces each NaN or infinity in a value back to the line that made it. An op takes the blame
/// where its result is worse than its operands, so lanes that are masked off or not selected blame
/// nothing. The trace ends at loads, dots and loops.
class Blame {
 public:
  /// By value, without regions.
  using Definitions = std::unordered_map<int32_t, Op>;

  Blame(Builder& b, const Definitions& definitions, int32_t file)
      : b_(b), definitions_(definitions), file_(file) {}

  /// For each element, a Finding's `blame`.
  Value of(Value value) {
    if (const auto known = known_.find(value.id); known != known_.end()) return known->second;
    const auto found = definitions_.find(value.id);
    const Op* op = found == definitions_.end() ? nullptr : &found->second;
    const Value level = level_of(value);
    const bool has_line = op != nullptr && op->location.file == file_;
    const Value own = b_.apply(OpKind::AddI, {level, number(has_line ? op->location.line : 0)});
    Value blame = b_.select(b_.compare(IntPredicate::Sgt, level, number(0)), own, level);
    if (const Value older = op != nullptr && ++traced_ <= kMostOps ? inherited(*op) : Value{}) {
      const Value line = b_.apply(OpKind::AndI, {older, number(Finding::kInfinity - 1)});
      const Value explains =
          b_.apply(OpKind::AndI,
                   {b_.compare(IntPredicate::Sgt, line, number(0)),
                    b_.compare(IntPredicate::Eq, level, b_.apply(OpKind::SubI, {older, line}))});
      blame = b_.select(explains, older, blame);
    }
    return known_[value.id] = blame;
  }

 private:
  // Every value that is traced stays alive until the store.
  static constexpr int kMostOps = 48;

  Value number(int64_t value) { return b_.integer(Scalar::I32, value); }

  Value level_of(Value value) {
    const Value infinite =
        b_.select(schedule::is_non_finite(b_, value, false), number(Finding::kInfinity), number(0));
    return b_.select(schedule::is_non_finite(b_, value, true), number(Finding::kNan), infinite);
  }

  // The worst blame among the elements that each result is made from, or null.
  Value inherited(const Op& op) {
    if (op.operands.empty() || op.results.size() != 1) return {};
    const auto traceable = [&](Value operand) { return is_watchable(b_.type(operand)); };
    switch (op.kind) {
      case OpKind::Select: return b_.select(op.operands[0], of(op.operands[1]), of(op.operands[2]));
      case OpKind::Splat:
      case OpKind::Broadcast:
      case OpKind::ExpandDims:
      case OpKind::Reshape:
      case OpKind::Trans:
        return b_.create(op.kind, {of(op.operands[0])},
                         b_.type(op.results[0]).with_scalar(Scalar::I32), op.attrs);
      case OpKind::Reduce:
        return b_.reduce({of(op.operands[0])}, static_cast<int>(op.attrs.integer("axis")),
                         [](Builder& inner, const tile::Values& pair) {
                           return tile::Values{inner.apply(OpKind::MaxSI, pair)};
                         })[0];
      default: break;
    }
    if (!is_assembly(op) && (!info(op.kind).elementwise || info(op.kind).reads)) return {};
    Value worst;
    for (const Value operand : op.operands) {
      if (!traceable(operand)) continue;
      worst = worst ? b_.apply(OpKind::MaxSI, {worst, of(operand)}) : of(operand);
    }
    return worst;
  }

  Builder& b_;
  const Definitions& definitions_;
  int32_t file_;
  std::unordered_map<int32_t, Value> known_;
  int traced_ = 0;
};

Value offsets_from(Builder& b, Value base, Value pointers) {
  const Value bytes = b.apply(OpKind::SubI, {b.convert(OpKind::PtrToInt, pointers, Scalar::I64),
                                             b.convert(OpKind::PtrToInt, base, Scalar::I64)});
  return b.apply(OpKind::DivSI,
                 {bytes, b.integer(Scalar::I64, bit_width(b.type(base).scalar) / 8)});
}

class WatchedSource final : public graph::KernelSource {
 public:
  WatchedSource(std::shared_ptr<const graph::KernelSource> source, std::map<int, int> positions,
                std::string file, bool ignores_infinity)
      : source_(std::move(source)),
        positions_(std::move(positions)),
        file_(std::move(file)),
        ignores_infinity_(ignores_infinity) {}

  graph::KernelText text(int config, const runtime::VariantKey& key) const override {
    // The findings are the last operand.
    graph::KernelText text = source_->text(config, {key.begin(), key.end() - 1});
    tile::Module module = read(text.ttir);
    add_checks(module, text.params);
    text.params.push_back({static_cast<int>(key.size()) - 1, runtime::ParamType::Pointer});
    text.ttir = tile::print(module);
    return text;
  }

 private:
  void add_checks(tile::Module& module, const std::vector<runtime::Param>& params) const {
    tile::Function& function = module.kernel();
    const tile::Effects effects = tile::effects_of(module);
    Blame::Definitions definitions;
    tile::walk(function.body, [&](Op& op) {
      for (const Value result : op.results) {
        definitions[result.id] = {op.kind, op.operands, op.results, op.attrs, {}, {}, op.location};
      }
      // What a loop carries is blamed on the loop.
      for (const tile::Region& region : op.regions) {
        for (const Value carried : region.blocks.front().args) {
          definitions[carried.id] = {op.kind, {}, {}, {}, {}, {}, op.location};
        }
      }
      if (!stores_floats(function, op)) return;
      for (int64_t i = 0; i < std::ssize(params); ++i) {
        if (effects.accessors[i].contains(&op) && positions_.contains(params[i].argument)) {
          op.attrs.set(kWatched, i);
        }
      }
    });

    const auto file =
        static_cast<int32_t>(std::ranges::find(module.files, file_) - module.files.begin());
    function.param_attrs.resize(params.size());
    function.param_names.resize(params.size());
    const Value findings = Builder(function).add_param(tile::pointer_to(Scalar::I64), "findings");
    tile::rewrite(function, [&](Builder& b, Op& op) -> std::optional<tile::Values> {
      if (!op.attrs.has(kWatched)) return std::nullopt;
      const int64_t param = op.attrs.integer(kWatched);
      op.attrs.erase(kWatched);
      constexpr int64_t kWords = sizeof(Finding) / sizeof(int64_t);
      const Value start = b.integer(Scalar::I32, kWords * positions_.at(params[param].argument));
      const schedule::Stored stored{
          op.operands[0],
          op.operands[1],
          op.operands.size() > 2 ? op.operands[2] : Value{},
          b.add_ptr(findings, start),
          ignores_infinity_,
          [&](Builder& at) { return offsets_from(at, function.params()[param], op.operands[0]); },
          [&](Builder& at) { return Blame(at, definitions, file).of(op.operands[1]); }};
      schedule::watch_stores(b, {&stored, 1});
      return std::nullopt;
    });
  }

  std::shared_ptr<const graph::KernelSource> source_;
  std::map<int, int> positions_;
  std::string file_;
  bool ignores_infinity_;
};

}  // namespace

std::optional<Stores> stores_of(const graph::Node& launch) {
  const auto& kernel = std::get<graph::UserKernel>(launch.op);
  if (kernel.is_barrier) return std::nullopt;
  const runtime::VariantKey key = likely_key(launch);
  Stores stores;
  for (int config = 0; config < std::ssize(kernel.configs); ++config) {
    const graph::KernelText text = kernel.source->text(config, key);
    tile::Module module;
    try {
      module = read(text.ttir);
    } catch (const UserError&) {
      return std::nullopt;
    }
    const tile::Function& function = module.kernel();
    // A store through a descriptor has no mask that says which of its lanes count.
    bool is_understood =
        std::ranges::all_of(function.types, [](const auto& type) { return type.opaque.empty(); });
    std::set<const Op*> repeated;
    tile::walk(function.body, [&](const Op& op) {
      if (op.kind == OpKind::For || op.kind == OpKind::While) {
        for (const tile::Region& region : op.regions) {
          tile::walk(region, [&](const Op& inner) { repeated.insert(&inner); });
        }
      }
      is_understood &= op.kind != OpKind::Opaque ||
                       (is_assembly(op) && std::ranges::none_of(op.operands, [&](Value operand) {
                          return function.type(operand).is_pointer();
                        }));
      if (stores_floats(function, op) && op.location.file >= 0) {
        stores.file = module.files[op.location.file];
      }
    });
    if (!is_understood) return std::nullopt;

    const tile::Effects effects = tile::effects_of(module);
    for (size_t i = 0; i < text.params.size(); ++i) {
      int writers = 0;
      for (const Op* op : effects.accessors[i]) {
        const int operand = text.params[i].argument;
        if (info(op->kind).writes && (++writers > 1 || repeated.contains(op))) {
          stores.rewritten.insert(operand);
        }
        if (!stores_floats(function, *op)) {
          if (info(op->kind).writes) stores.recast.insert(operand);
        } else if (op->kind == OpKind::AtomicRmw) {
          stores.summed.insert(operand);
        }
      }
    }
  }
  return stores;
}

graph::Node with_watches(graph::Node launch, const graph::View& findings,
                         std::map<int, int> positions, std::string file, bool ignores_infinity) {
  auto& kernel = std::get<graph::UserKernel>(launch.op);
  kernel.source = std::make_shared<WatchedSource>(kernel.source, std::move(positions),
                                                  std::move(file), ignores_infinity);
  kernel.arguments.push_back({.name = "findings", .read = true, .written = true});
  // The checks change which config is fastest.
  if (!kernel.identity.empty()) kernel.identity += "-watched";
  launch.operands.emplace_back(findings);
  // Tuning then takes back what its trials have counted.
  launch.results.emplace_back(findings);
  return launch;
}

}  // namespace tilefuse::plan
