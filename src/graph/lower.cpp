#include "graph/lower.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "graph/call.h"
#include "graph/lower_launch.h"
#include "graph/lowerings/library.h"
#include "graph/lowerings/lowerings.h"
#include "runtime/origins.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace tilefuse::graph {
namespace {

std::optional<double> constant_number(const Arg& given) {
  if (given.is_none() || given.is_tensor() || given.is_list()) return std::nullopt;
  return given.scalar().value.constant() ? std::optional(given.real()) : std::nullopt;
}

// `x` with axes of length 1 dropped or added, so that it broadcasts to `sizes`.
Val fit_rank(Val x, const Exprs& sizes) {
  if (x.rank() <= sizes.size()) return x;
  std::vector<int> units;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) units.push_back(axis);
  }
  x = squeeze(x, units);
  for (int axis = 0; axis < sizes.size() && x.rank() > 0; ++axis) {
    if (sizes[axis] == 1) x = unsqueeze(x, axis);
  }
  return x;
}

bool is_opaque(const source::ValueType& type) {
  return std::holds_alternative<source::Opaque>(type);
}

bool holds_fp8(const source::ValueType& type) {
  const auto* tensor = std::get_if<source::TensorType>(&type);
  return tensor != nullptr && is_fp8(tensor->layout.dtype);
}

// Operands of arithmetic wrap. These numbers are checked against the result's type instead, and
// then refused or ignored, according to the op and the release of PyTorch.
void decline_numbers_out_of_range(const Call& c, DType dtype) {
  if (!is_int(dtype) && dtype != DType::F16) return;
  const int bits = 8 * size_of(dtype) - (is_signed_int(dtype) ? 1 : 0);
  const double most = is_int(dtype) ? std::ldexp(1.0, bits) - 1 : 65504;
  const double least = is_signed_int(dtype) ? -most - 1 : is_int(dtype) ? 0 : -most;
  const auto check = [&](std::string_view name) {
    const std::optional<double> given = constant_number(c[name]);
    if (!given || (is_float(dtype) && !std::isfinite(*given))) return;
    decline_if(!(*given >= least && *given <= most), "a number is outside its type");
  };
  for (const char* name : {"value", "fill_value"}) check(name);
  if (is_float(dtype) && !c.device().is_cpu()) return;  // A GPU takes these in float32.
  for (const char* name : {"min", "max", "min_val", "max_val", "threshold", "alpha"}) check(name);
}

// Eager keeps these in float64, where float32 would make them 0 or infinite.
void decline_numbers_beyond_float32(const Call& c, DType dtype) {
  if (math_type(dtype) != DType::F32) return;
  for (const char* name : {"eps", "exponent", "ord", "p"}) {
    const std::optional<double> given = constant_number(c[name]);
    if (!given || !std::isnormal(*given)) continue;
    const double size = std::abs(*given);
    decline_if(
        size < std::numeric_limits<float>::denorm_min() || size > std::numeric_limits<float>::max(),
        "a number is outside float32");
  }
}

class Lowerer {
 public:
  Lowerer(const source::Graph& source, bool strict, const CanStay& can_stay)
      : source_(source), strict_(strict), can_stay_(can_stay), values_(source.values.size()) {}

  Graph run() {
    for (size_t i = 0; i < values_.size(); ++i) {
      if (const auto* scalar = std::get_if<Scalar>(&source_.values[i])) values_[i] = *scalar;
    }
    for (const auto id : source_.inputs) graph_.inputs.push_back(define(id));
    for (const auto id : source_.constants) graph_.constants.push_back(define(id));
    for (const source::Call& call : source_.calls) {
      builder_.begin(static_cast<int>(graph_.source_ops.size()), device_of(call));
      graph_.source_ops.push_back(call.launch ? call.launch->kernel.name
                                              : source_.ops[call.op].name);
      if (launches_.make_way_for(source_, call)) continue;
      try {
        lower(call);
      } catch (const UserError& error) {
        fail(error.kind(), error.what(), "\n  ", graph_.source_ops.back(), describe(call.origin));
      } catch (const InternalError& error) {
        throw InternalError(
            cat(error.what(), "\n  ", graph_.source_ops.back(), describe(call.origin)));
      }
      mark_results(call);
    }
    launches_.finish();
    for (const auto id : source_.outputs) graph_.outputs.push_back(read(id));
    return std::move(graph_);
  }

 private:
  const source::TensorType* tensor_type(source::ValueId id) const {
    return std::get_if<source::TensorType>(&source_.values[id.index]);
  }

  bool any_value(const source::Call& call, bool (*test)(const source::ValueType&)) const {
    const auto holds = [&](source::ValueId id) { return test(source_.values[id.index]); };
    return std::ranges::any_of(call.operands, holds) || std::ranges::any_of(call.results, holds);
  }

  Device device_of(const source::Call& call) const {
    if (call.launch) return call.launch->kernel.device;
    for (const auto* ids : {&call.results, &call.operands}) {
      for (const auto id : *ids) {
        if (const auto* type = tensor_type(id)) return type->device;
      }
    }
    return {};
  }

  // A value that comes from outside the generated code.
  Value define(source::ValueId id) {
    return values_[id.index] = std::visit(
               Overloaded{
                   [](std::monostate) -> Value { return {}; },
                   [](const Scalar& scalar) -> Value { return scalar; },
                   [&](source::Opaque) -> Value { return Object{graph_.object_count++}; },
                   [&](const source::TensorType& type) -> Value {
                     View view = graph_.add_tensor(type.layout, type.device);
                     foreign_.insert(view.tensor);
                     return view;
                   },
               },
               source_.values[id.index]);
  }

  Value read(source::ValueId id) const {
    const Value& value = values_[id.index];
    const View* view = std::get_if<View>(&value);
    return view != nullptr ? builder_.current(*view) : value;
  }

  void lower(const source::Call& call) {
    const Builder::Mark mark = builder_.mark();
    try {
      decline_if(any_value(call, is_opaque),
                 "it takes or gives something other than plain tensors and numbers");
      if (call.launch) {
        launches_.lower({builder_, source_, call, values_, device_of(call)}, call);
      } else if (source_.ops[call.op].is_view) {
        lower_view(call);
      } else if (can_stay_ && plain_lowerings().find(source_.ops[call.op].name) != nullptr) {
        lower_without_library(call);
      } else {
        lower_op(call, lowerings());
      }
    } catch (const Declined& declined) {
      builder_.rewind(mark);
      fall_back(call, declined.reason);
    }
  }

  void mark_results(const source::Call& call) {
    if (!call.launch && source_.ops[call.op].is_view) return;
    for (const auto id : call.results) {
      if (const View* view = std::get_if<View>(&values_[id.index])) {
        graph_.tensors[view->tensor].result_of = static_cast<int>(graph_.source_ops.size()) - 1;
      }
    }
  }

  // Eager's layout says all there is to say about a view.
  void lower_view(const source::Call& call) {
    const source::TensorType* base_type = tensor_type(call.operands.front());
    decline_if(base_type == nullptr, "it is no view of a tensor");
    const View base = std::get<View>(read(call.operands.front()));
    const int base_size = size_of(base.layout.dtype);
    // Where the tensor's first element is in eager's storage.
    const Expr origin = (base_type->layout.offset - base.layout.offset) * base_size;

    const Call context(builder_, source_, call, values_, base_type->device);
    if (!context["storage_offset"].is_none()) {
      // It counts from the start of the storage, and nothing pins an input's place in that.
      decline_if(foreign_.contains(graph_.memory_of(base.tensor)),
                 "it addresses the storage of an input");
    }
    for (const auto id : call.results) {
      Layout layout = tensor_type(id)->layout;
      decline_if(sym::mod(origin, size_of(layout.dtype)) != 0,
                 "its elements straddle those of the tensor that it views");
      layout.offset = layout.offset - sym::floor_div(origin, size_of(layout.dtype));
      values_[id.index] = View{base.tensor, std::move(layout)};
    }
  }

  void lower_without_library(const source::Call& call) {
    const Builder::Mark mark = builder_.mark();
    const auto stays = [&](const Node& node) {
      const bool is_library =
          std::holds_alternative<Matmul>(node.op) || std::holds_alternative<LibraryCall>(node.op);
      return !is_library || can_stay_(graph_, node);
    };
    try {
      lower_op(call, lowerings());
      decline_if(!std::all_of(graph_.nodes.begin() + mark.nodes, graph_.nodes.end(), stays), "");
    } catch (const Declined&) {
      builder_.rewind(mark);
      lower_op(call, plain_lowerings());
    }
  }

  void lower_op(const source::Call& call, const Registry& registry) {
    const source::Op& op = source_.ops[call.op];
    const Lowering* lowering = registry.find(op.name);
    if (lowering == nullptr) {
      lowering = strict_ || can_stay_ ? last_resorts().find(op.name) : direct_fallback(op.name);
    }
    decline_if(lowering == nullptr, "it has no lowering");
    const Call context(builder_, source_, call, values_, device_of(call));
    // Only the ops that copy are told how to convert them.
    decline_if(any_value(call, holds_fp8) && context["saturates"].is_none(),
               "it computes on 8-bit floats");
    decline_if(context["pin_memory"].is(1), "it asks for pinned memory");
    if (const auto* type = call.results.empty() ? nullptr : tensor_type(call.results[0])) {
      decline_numbers_out_of_range(context, type->layout.dtype);
      decline_numbers_beyond_float32(context, type->layout.dtype);
    }
    auto unclaimed = static_cast<TensorId>(graph_.tensors.size());
    const Results results = (*lowering)(context);

    for (int i = 0; i < call.results.size(); ++i) {
      const source::ValueId id = call.results[i];
      if (tensor_type(id) == nullptr) continue;
      const View* view =
          i < results.values.size() ? std::get_if<View>(&results.values[i]) : nullptr;
      TF_CHECK(view != nullptr, op.name, " gave no result ", i);
      // An op that works in place returns its operand. Any other result is memory of its own.
      const Layout layout = context.result(i);
      const bool ready = view->tensor >= unclaimed && same_places(view->layout, layout) &&
                         same_places(graph_.tensors[graph_.memory_of(view->tensor)].layout, layout);
      if (ready) {
        for (TensorId t = view->tensor;; t = *graph_.tensors[t].overwrites) {
          graph_.tensors[t].layout = layout;
          if (!graph_.tensors[t].overwrites) break;
        }
        unclaimed = view->tensor + 1;
      }
      values_[id.index] = !call.mutated.empty() ? *view
                          : ready               ? graph_.whole(view->tensor)
                                                : conform(builder_.val(*view), layout).view;
    }
  }

  Val conform(const Val& x, const Layout& layout) {
    if (layout.is_empty()) return builder_.uninitialized(layout);
    return builder_.copy(fit_rank(x, layout.sizes), layout);
  }

  void fall_back(const source::Call& call, const std::string& reason) {
    const source::Op& op = source_.ops[call.op];
    const bool is_library = is_library_op(op.name);
    if (strict_ && !is_library) {
      fail(ErrorKind::Unsupported, op.name, " would fall back to PyTorch, because ", reason,
           ". The option 'strict' forbids that.");
    }
    Node node{Fallback{is_library, op.aliases}};
    node.has_effect = op.has_effect || !call.mutated.empty();
    for (const auto id : call.operands) node.operands.push_back(read(id));
    for (const auto id : call.results) node.results.push_back(define(id));
    // What it mutates gets a new tensor, so that no earlier read is moved past it.
    for (const auto id : call.mutated) {
      const Value value = read(id);
      if (const View* view = std::get_if<View>(&value)) {
        node.results.emplace_back(builder_.overwrite(view->tensor));
      }
    }
    builder_.add_node(std::move(node));
  }

  const source::Graph& source_;
  bool strict_;
  const CanStay& can_stay_;
  Graph graph_;
  Builder builder_{graph_};
  std::vector<Value> values_;
  LaunchLowerer launches_{builder_, values_};
  std::set<TensorId> foreign_;  // Tensors whose storage begins where only the host knows.
};

}  // namespace

Graph lower(const source::Graph& source, bool strict, const CanStay& can_stay) {
  return Lowerer(source, strict, can_stay).run();
}

}  // namespace tilefuse::graph
