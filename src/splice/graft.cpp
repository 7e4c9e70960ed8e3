#include "splice/graft.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "fusion/axes.h"
#include "splice/rounding.h"
#include "splice/site.h"
#include "symbolic/analysis.h"
#include "tile/rewrite.h"

namespace tilefuse::splice {
namespace {

using fusion::Statement;
using tile::Op;
using tile::Value;
using tile::Values;

// Below this many elements, a launch costs more than any work that fusing could add.
constexpr double kFewElements = 1 << 14;

constexpr const char* kNoCover = "the kernel is not known to write each of its elements once";

std::vector<Access> only(std::vector<Access> accesses, bool stores) {
  std::erase_if(accesses, [&](const Access& access) { return access.is_store() != stores; });
  return accesses;
}

Value operand_or_none(const Op& op, size_t position) {
  return position < op.operands.size() ? op.operands[position] : Value{};
}

/// What the two kinds of graft share, for one config.
class Graft {
 public:
  Graft(Context& context, Kernel& kernel, int config, const Pointwise& neighbour,
        const std::set<TensorId>& wanted)
      : graph_(context.graph()),
        kernel_(kernel),
        config_(config),
        neighbour_(neighbour),
        body_(neighbour.nest.body),
        wanted_(wanted),
        premises_(context, kernel.launch.configs[config].enabled.hint() != 0),
        tracer_(graph_, kernel, config, premises_),
        footprint_(footprint_of(graph_, kernel, kernel.bodies[config])) {
    for (int i = 0; i < body_.size(); ++i) {
      if (const auto* load = body_[i].as<fusion::Load>())
        loads_[i] = graph_.memory_of(load->tensor);
      if (const auto* op = body_[i].as<fusion::Store>()) stores_[i] = graph_.memory_of(op->tensor);
    }
  }

  void add_prologue(bool may_feed_dot) {
    for (const auto& [load, memory] : loads_) {
      const auto is_stored = [&](const auto& store) { return store.second == memory; };
      if (footprint_.written.contains(memory)) refuse("it reads memory that the kernel writes");
      if (std::ranges::any_of(stores_, is_stored)) refuse("it updates a tensor in place");
    }
    std::set<int> kept;
    std::map<const Op*, int> results;
    for (const auto& [store, memory] : stores_) {
      const std::vector<Access> accesses = tracer_.accesses(memory);
      const Expr span = require_whole(store, memory);
      if (footprint_.written.contains(memory)) {
        require_no_reading_back(accesses);
        if (wanted_.contains(memory) && !covers(only(accesses, true), 0, span, premises_)) {
          refuse(kNoCover);
        }
      } else if (wanted_.contains(memory)) {
        kept.insert(store);
      }
      for (const Access& load : only(accesses, false)) {
        add_site(store, load);
        results[load.op] = store;
      }
    }
    require_little_repetition(may_feed_dot);
    if (!kept.empty() || neighbour_.may_raise()) place_whole_pass(kept, results);

    replace_sites([&](tile::Builder& b, const Op& load, const Site& site) {
      const Value mask = operand_or_none(load, 1);
      const Value value = emit(site, b, mask, results.at(&load));
      if (!mask) return std::optional(Values{value});
      // Kernels rely on the zeros that Triton gives where there is no `other`.
      const tile::Scalar scalar = site.access.type.scalar;
      Value other = operand_or_none(load, 2);
      if (!other) other = is_float(scalar) ? b.real(scalar, 0) : b.integer(scalar, 0);
      return std::optional(Values{b.select(mask, value, other)});
    });
  }

  void add_epilogue() {
    // The work goes where the last of its operands is stored.
    std::map<int, std::vector<Access>> sources;
    int anchor = -1;
    for (const auto& [load, memory] : loads_) {
      if (!footprint_.written.contains(memory)) continue;
      if (body_[load].as<fusion::Load>()->condition != 1) refuse("it pads or joins the tensor");
      sources[load] = only(tracer_.accesses(memory), true);
      if (anchor < 0 || sources[load].back().order > sources[anchor].back().order) anchor = load;
    }
    if (anchor < 0) refuse("it reads nothing that the kernel writes");
    for (const Access& store : sources[anchor]) add_site(anchor, store);
    const Site& any = sites_.begin()->second;
    if (!covers(sources[anchor], any.first, any.count, premises_)) {
      refuse("the kernel is not known to write once each element that it reads, and no other");
    }

    const bool replaces = overwrites_source(anchor);
    for (auto& [op, site] : sites_) {
      site.is_inside = true;
      for (const auto& [store, memory] : stores_) site.stores.insert(store);
      for (const auto& [load, accesses] : sources) {
        site.given[load] = value_for(site, anchor, load, accesses);
        if (neighbour_.borrowed) round_products(function(), site.given[load]);
      }
    }
    replace_sites([&](tile::Builder& b, const Op& store, const Site& site) {
      if (!replaces) b.insert(store);
      emit(site, b, operand_or_none(store, 2));
      return std::optional(Values{});
    });
  }

 private:
  tile::Function& function() { return kernel_.bodies[config_].function(); }

  // Gives the number of elements in the memory, all of which the store must write.
  Expr require_whole(int store, TensorId memory) {
    const auto& op = *body_[store].as<fusion::Store>();
    const graph::Layout& whole = graph_.tensors[memory].layout;
    const auto axes = fusion::covering_axes(op.offset, whole.span(), neighbour_.nest.axes);
    const bool is_only_store = std::ranges::count_if(stores_, [&](const auto& other) {
                                 return other.second == memory;
                               }) == 1;
    if (!axes || op.condition != 1 || !is_only_store ||
        size_of(whole.dtype) != size_of(body_[store].dtype)) {
      refuse("it writes only part of the tensor");
    }
    for (const Access& access : tracer_.accesses(memory)) {
      if (access.bytes() != size_of(whole.dtype)) {
        refuse("it and the kernel see the tensor as elements of different sizes");
      }
    }
    return whole.span();
  }

  // Each load must see what was there before the launch: it reads only what its own lane is about
  // to write, and no other lane writes that.
  void require_no_reading_back(const std::vector<Access>& accesses) {
    if (std::ranges::all_of(accesses, &Access::is_store)) return;
    const Access& store = accesses.back();
    const Chart chart(store);
    const Expr offset = chart(store.offset);
    Exprs conditions;
    const auto box = box_of(store, chart, conditions);
    const auto precedes = [&](const Access& load) {
      return !load.is_store() && load.offset == store.offset && coincide(load, store);
    };
    if (!store.is_store() || !std::all_of(accesses.begin(), accesses.end() - 1, precedes) || !box ||
        !is_dense(offset - sym::linear_form(offset).base, *box, conditions) ||
        !premises_.assume(conditions)) {
      refuse("the kernel may read back what it writes to the tensor");
    }
  }

  void add_site(int statement, const Access& access) {
    const Site& site = sites_.try_emplace(access.op, neighbour_, statement, access).first->second;
    // A flat tile cannot walk two tensors in different orders without wasting cache lines.
    const auto is_long = [](int64_t length) { return length > 1; };
    if (std::ranges::count_if(access.type.shape, is_long) != 1 ||
        static_cast<double>(site.count.hint()) <= kFewElements) {
      return;
    }
    constexpr int64_t kLineBytes = 64;
    for (const Axis& axis : site.nest.axes) {
      if (fusion::likely_stride(site.position, axis) != 1) continue;
      for (const Statement& each : site.nest.body) {
        const Expr* offset = fusion::offset_of(each);
        if (offset && fusion::likely_stride(*offset, axis) * size_of(each.dtype) >= kLineBytes) {
          refuse("it transposes, which would be slower in the kernel's tiles");
        }
      }
    }
  }

  void require_little_repetition(bool may_feed_dot) {
    double traffic = 0;
    for (const auto& [op, site] : sites_) traffic += likely_traffic(site.access);
    const double times = traffic / static_cast<double>(neighbour_.nest.extent(false).hint());
    bool has_dot = false;
    tile::walk(function().body, [&](const Op& op) {
      has_dot |= op.kind == tile::OpKind::Dot || op.kind == tile::OpKind::DotScaled;
    });
    // A few passes over a row find their operands in the cache. The operands of a dot are copied
    // ahead of time, which work on them would prevent.
    constexpr double kOnce = 1.25;
    constexpr double kFewPasses = 4.5;
    constexpr int kTrivialCost = 4;
    const bool is_trivial = neighbour_.cost() <= kTrivialCost && loads_.size() <= 1;
    if (traffic > kFewElements && times > kOnce &&
        (has_dot ? !may_feed_dot : times > kFewPasses && !is_trivial)) {
      refuse("the kernel would compute each element about ", std::lround(times), " times");
    }
  }

  // Finds loads that pass over every point once, to make the stores that are still needed.
  void place_whole_pass(const std::set<int>& stores, const std::map<const Op*, int>& results) {
    std::map<int, const Site*> in_order;
    for (const auto& [op, site] : sites_) in_order[site.access.order] = &site;
    std::vector<std::vector<Access>> candidates;
    std::map<int, std::vector<Access>> by_result;
    for (const auto& [order, site] : in_order) {
      candidates.push_back({site->access});
      by_result[results.at(site->access.op)].push_back(site->access);
    }
    for (const auto& [result, loads] : by_result) {
      if (loads.size() > 1) candidates.push_back(loads);
    }
    for (const std::vector<Access>& loads : candidates) {
      if (!covers(loads, 0, sites_.at(loads[0].op).count, premises_)) continue;
      for (const Access& load : loads) {
        sites_.at(load.op).stores = stores;
        sites_.at(load.op).is_inside = true;
      }
      return;
    }
    refuse(stores.empty() ? "it checks its data" : "its result is needed elsewhere too",
           ", and the kernel is not known to read each element once");
  }

  // Whether the neighbour stores over the very elements that it takes from the kernel.
  bool overwrites_source(int anchor) {
    bool replaces = false;
    for (const auto& [store, memory] : stores_) {
      if (!footprint_.read.contains(memory) && !footprint_.written.contains(memory)) continue;
      const auto& op = *body_[store].as<fusion::Store>();
      if (memory != loads_.at(anchor) || op.offset != *fusion::offset_of(body_[anchor]) ||
          op.condition != 1 || size_of(body_[store].dtype) != size_of(body_[anchor].dtype)) {
        refuse("it writes memory that the kernel uses");
      }
      require_no_reading_back(tracer_.accesses(memory));
      replaces = true;
    }
    return replaces;
  }

  // What a load of the neighbour would have found, of which `stores` are all the kernel's.
  Value value_for(const Site& site, int anchor, int load, const std::vector<Access>& stores) {
    const bool is_anchor = loads_.at(load) == loads_.at(anchor);
    const Access& store = is_anchor ? site.access : stores.front();
    if ((!is_anchor && (stores.size() > 1 || sites_.size() > 1 || !coincide(store, site.access))) ||
        site.offset(load) != site.chart(store.offset) ||
        size_of(body_[load].dtype) != store.bytes()) {
      refuse("it combines values that the kernel stores at different times");
    }
    if (!is_anchor && !covers(stores, first_of(load), site.count, premises_)) {
      refuse(kNoCover);
    }
    return store.op->operands[1];
  }

  Expr first_of(int statement) const {
    return sym::linear_form(*fusion::offset_of(body_[statement])).base;
  }

  Value emit(const Site& site, tile::Builder& b, Value mask, std::optional<int> result = {}) {
    return emit_site(graph_, kernel_, config_, neighbour_, site, b, mask, premises_, result);
  }

  template <typename Replace>
  void replace_sites(const Replace& replace) {
    tile::rewrite(function(), [&](tile::Builder& b, const Op& op) -> std::optional<Values> {
      const auto site = sites_.find(&op);
      return site == sites_.end() ? std::nullopt : replace(b, op, site->second);
    });
    kernel_.rely_on(premises_, config_);
  }

  const graph::Graph& graph_;
  Kernel& kernel_;
  int config_;
  const Pointwise& neighbour_;
  const std::vector<Statement>& body_;
  const std::set<TensorId>& wanted_;
  Premises premises_;
  Tracer tracer_;
  Footprint footprint_;
  // The neighbour's loads and stores, each with its memory.
  std::map<int, TensorId> loads_;
  std::map<int, TensorId> stores_;
  std::map<const Op*, Site> sites_;
};

Kernel graft(Context& context, Kernel kernel, const Pointwise& neighbour,
             const std::set<TensorId>& wanted, const std::function<void(Graft&&)>& add) {
  if (neighbour.nest.device != kernel.launch.device) refuse("it runs on another device");
  for (int config = 0; config < kernel.bodies.size(); ++config) {
    if (neighbour.borrowed) {
      const graph::KernelText& own = kernel.bodies[config].text;
      const graph::KernelText& other = neighbour.borrowed->body().text;
      if (own.contract != other.contract || own.flush_denormals != other.flush_denormals) {
        refuse("the two are compiled to round differently");
      }
    }
    add(Graft(context, kernel, config, neighbour, wanted));
  }
  if (neighbour.borrowed) {
    const Kernel& other = neighbour.borrowed->kernel;
    std::ranges::copy(other.conditions, std::back_inserter(kernel.conditions));
    std::ranges::copy(other.checks, std::back_inserter(kernel.checks));
  }
  tidy(context.graph(), kernel, wanted);

  // Registers and compile time grow with a kernel.
  constexpr int kMostOps = 4096;
  int ops = 0;
  tile::walk(kernel.bodies[0].function().body, [&](const Op&) { ++ops; });
  if (ops > kMostOps) refuse("the kernel would grow too large");
  return kernel;
}

}  // namespace

Kernel with_prologue(Context& context, Kernel kernel, const Pointwise& neighbour,
                     const std::set<TensorId>& wanted, bool may_feed_dot) {
  return graft(context, std::move(kernel), neighbour, wanted,
               [&](Graft&& each) { each.add_prologue(may_feed_dot); });
}

Kernel with_epilogue(Context& context, Kernel kernel, const Pointwise& neighbour,
                     const std::set<TensorId>& wanted) {
  return graft(context, std::move(kernel), neighbour, wanted,
               [](Graft&& each) { each.add_epilogue(); });
}

}  // namespace tilefuse::splice
