#include "plan/nan_check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "plan/kept_values.h"
#include "plan/read_checks.h"
#include "plan/traffic.h"
#include "plan/watched_kernel.h"
#include "runtime/findings.h"
#include "schedule/non_finite.h"

namespace tilefuse::plan {
namespace {

using fusion::Nest;
using fusion::Statement;
using graph::Layout;
using graph::TensorId;
using graph::View;
using splice::Task;
using sym::Expr;

constexpr int64_t kFindingWords = sizeof(runtime::Finding) / sizeof(int64_t);

bool can_watch(DType dtype) { return schedule::can_watch(tile::scalar_of(dtype)); }

// How many of a host op's results hold nothing but values. The others are its private state, with
// padding and infinities of its own, or memory that is yet to be written.
size_t plain_results(std::string_view op) {
  const auto has = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  if (has("c10d")) return has("wait_tensor") ? 1 : 0;
  if (op.starts_with("aten.")) {
    if (has("empty") || has("resize")) return 0;
    if ((has("attention") || has("ctc_loss") || has("rnn")) && !has("backward")) return 1;
  }
  return SIZE_MAX;
}

// What functionalization makes of an assignment to a part of a tensor, which copies the rest too.
bool is_assignment(std::string_view op) {
  return op == "aten.copy_.default" ||
         (op.starts_with("aten.") && op.ends_with("_scatter.default"));
}

bool is_finite_constant(const Statement& statement) {
  const auto* number = statement.as<fusion::Evaluate>();
  if (number == nullptr || !number->value.value.constant()) return false;
  const int64_t bits = number->value.value.offset();
  const bool is_real = number->value.type == graph::Scalar::Type::Real;
  constexpr double kLargestHalf = 65504;
  return std::abs(is_real ? sym::real_value(bits) : static_cast<double>(bits)) <= kLargestHalf;
}

class Instrumenter {
 public:
  Instrumenter(const graph::source::Graph& source, graph::Graph& graph, std::vector<Task>& tasks,
               NanCheck check)
      : source_(source),
        graph_(graph),
        ignores_infinity_(check == NanCheck::Nan),
        read_checks_(graph, tasks),
        kept_values_(graph) {
    survey();
    // Tasks that belong to no node of the user's graph name this one.
    own_node_ = static_cast<int>(graph_.nodes.size());
    graph_.nodes.push_back(
        {graph::Loop{graph::Fill{}}, {}, {graph_.add_tensor({DType::I64}, Device{})}});
  }

  std::vector<PlannedWatch> run(std::vector<Task>& tasks,
                                const std::map<TensorId, InputReads>& reads) {
    check_inputs(reads);
    for (size_t position = 0; position <= tasks.size(); ++position) {
      for (Nest& nest : read_checks_.take_before(position)) {
        tasks_.push_back({{own_node_, std::move(nest)}});
      }
      if (position < tasks.size()) add(std::move(tasks[position]), position);
    }

    tasks.clear();
    for (const auto& [tensor, count] : findings_) {
      graph_.tensors[tensor].layout = graph::contiguous(DType::I64, {count * kFindingWords});
      tasks.push_back({{own_node_, fill(tensor, 0)}});
    }
    for (PlannedWatch& planned : watches_) {
      if (planned.task >= 0) planned.task += static_cast<int>(tasks.size());
    }
    std::ranges::move(tasks_, std::back_inserter(tasks));
    return std::move(watches_);
  }

 private:
  void survey() {
    const auto note_read = [&](const View& view) { read_.insert(view.tensor); };
    graph::for_each_view(graph_.inputs, [&](const View& v) { inputs_.insert(v.tensor); });
    foreign_ = inputs_;
    graph::for_each_view(graph_.outputs, note_read);
    for (const graph::Node& node : graph_.nodes) {
      graph::for_each_view(node.operands, note_read);
      graph::for_each_view(node.results, [&](const View& view) {
        const graph::Tensor& tensor = graph_.tensors[view.tensor];
        if (tensor.overwrites) read_.insert(*tensor.overwrites);
        if (tensor.result_of) results_[graph_.memory_of(view.tensor)].push_back(view.tensor);
      });
      if (carries_foreign_memory(node)) foreign_.insert(node.result().tensor);
    }
  }

  /// Whether it is a private copy of such memory, or stands for an assignment to a slice of it.
  bool carries_foreign_memory(const graph::Node& node) const {
    if (node.loop() == nullptr) return false;
    if (node.loop()->as<graph::Choose>() != nullptr) {
      return is_assignment(graph_.source_ops[node.source]) && is_foreign(node.operand(1).tensor);
    }
    const auto* map = node.loop()->as<graph::Map>();
    return map != nullptr && map->op == graph::ScalarOp::Cast &&
           !graph_.tensors[node.result().tensor].result_of && is_foreign(node.operand(0).tensor);
  }

  /// Where the value of an assignment is not simply what foreign memory held before.
  Expr where_new(const Nest& nest, int value, bool is_base) const {
    const Statement& statement = nest.body[value];
    if (const auto* choose = statement.as<fusion::Choose>()) {
      return sym::select(choose->condition, where_new(nest, statement.operands[0], false),
                         where_new(nest, statement.operands[1], true));
    }
    const auto* load = statement.as<fusion::Load>();
    return load != nullptr && is_foreign(load->tensor) &&
                   (is_base || !inputs_.contains(load->tensor))
               ? 0
               : 1;
  }

  /// Whether its memory began with the caller's contents, which nothing may have written.
  bool is_foreign(TensorId tensor) const { return foreign_.contains(graph_.memory_of(tensor)); }

  /// Gives the place of a new watch's finding.
  fusion::Watch add_watch(PlannedWatch planned, Device device) {
    auto entry = std::ranges::find_if(
        findings_, [&](const auto& each) { return graph_.tensors[each.first].device == device; });
    if (entry == findings_.end()) {
      entry = findings_.emplace(graph_.add_tensor({DType::I64}, device).tensor, 0).first;
    }
    planned.findings = entry->first;
    planned.watch.position = entry->second++;
    const int call = planned.watch.call;
    const fusion::Watch place{planned.findings, planned.watch.position,
                              ignores_infinity_ || (call >= 0 && source_.calls[call].masks)};
    watches_.push_back(std::move(planned));
    return place;
  }

  /// Watches a source call's result, which the task that is being added writes.
  fusion::Watch watch_result(TensorId tensor) {
    const graph::Tensor watched = graph_.tensors[tensor];
    const int call = watched.result_of.value();
    return add_watch(
        {{.call = call, .name = "the result of " + graph_.source_ops[call], .suspects = suspects_},
         current_,
         watched.layout},
        watched.device);
  }

  bool is_watched(TensorId tensor) const {
    const graph::Tensor& found = graph_.tensors[tensor];
    return found.result_of && can_watch(found.layout.dtype) && !found.layout.is_empty();
  }

  Nest fill(TensorId tensor, int64_t value) const {
    const graph::Tensor& filled = graph_.tensors[tensor];
    const DType dtype = filled.layout.dtype;
    auto [nest, offset] =
        nest_over(graph::contiguous(dtype, {filled.layout.span()}), filled.device);
    nest.body = {{fusion::Evaluate{{value}}, dtype},
                 {fusion::Store{tensor, offset, 1}, dtype, {0}}};
    return nest;
  }

  void check_inputs(const std::map<TensorId, InputReads>& all_reads) {
    for (size_t i = 0; i < source_.input_names.size(); ++i) {
      const View* input = std::get_if<View>(&graph_.inputs[i]);
      const std::string& name = source_.input_names[i];
      if (input == nullptr || name.empty() || !all_reads.contains(input->tensor) ||
          !can_watch(input->layout.dtype)) {
        continue;
      }
      const auto check = [&](const View& view, bool raises) {
        const bool is_whole = same_places(view.layout, input->layout);
        const runtime::Watch watch{.name = is_whole ? name : "a part of " + name, .raises = raises};
        const Device device = graph_.tensors[view.tensor].device;
        read_checks_.place(view, add_watch({watch, -1, view.layout}, device), 0);
      };
      const InputReads& reads = all_reads.at(input->tensor);
      for (const View& view : reads.certain) check(view, true);
      if (!reads.may_read_more) continue;
      doubtful_inputs_[input->tensor] = static_cast<int>(watches_.size());
      check(*input, false);
    }
  }

  void add(Task added, size_t position) {
    current_ = static_cast<int>(tasks_.size());
    suspects_.clear();
    for (const TensorId memory : traffic_of(graph_, added).read) {
      if (doubtful_inputs_.contains(memory)) suspects_.push_back(doubtful_inputs_.at(memory));
    }
    const graph::Node::Op& op = node_of(graph_, added).op;
    std::vector<TensorId> afterwards;
    if (added.work.nest) {
      afterwards = watch_nest(*added.work.nest, std::holds_alternative<graph::Loop>(op));
    } else if (std::holds_alternative<graph::UserKernel>(op)) {
      afterwards = watch_kernel(added);
    } else if (std::holds_alternative<graph::Uninitialized>(op)) {
      initialize(added);
    } else {
      afterwards = results_of_host(node_of(graph_, added));
    }
    const Expr enabled = added.enabled;
    tasks_.push_back(std::move(added));
    for (const TensorId tensor : afterwards) read_backs_.emplace_back(tensor, watch_result(tensor));
    for (const auto& [tensor, watch] : std::exchange(read_backs_, {})) {
      const View whole = graph_.whole(tensor);
      if (enabled == 1) {
        read_checks_.place(whole, watch, position + 1);
      } else {
        tasks_.push_back(
            {.work = {own_node_, checking_nest(graph_, whole, watch)}, .enabled = enabled});
      }
    }
  }

  // Each of these gives the tensors that must be read back after the task.

  std::vector<TensorId> watch_nest(Nest& nest, bool is_loop) {
    std::vector<TensorId> afterwards;
    std::multimap<int, size_t> stores;  // By source call, so that the earliest is blamed.
    for (size_t i = 0; i < nest.body.size(); ++i) {
      const Statement& statement = nest.body[i];
      const auto* store = statement.as<fusion::Store>();
      if (store == nullptr || store->watch || !is_watched(store->tensor)) continue;
      const graph::Tensor& tensor = graph_.tensors[store->tensor];
      // The elements that an update leaves alone, and the sums that it makes, are results too.
      if (store->sums_band || store->combine || (tensor.overwrites && !is_foreign(store->tensor))) {
        afterwards.push_back(store->tensor);
      } else if (can_watch(statement.dtype) &&
                 !is_finite_constant(nest.body[statement.operands[0]])) {
        stores.emplace(tensor.result_of.value(), i);
      }
    }
    for (const auto& [call, position] : stores) {
      Statement statement = nest.body[position];
      auto& store = std::get<fusion::Store>(statement.op);
      const Expr matters = is_assignment(graph_.source_ops[call])
                               ? where_new(nest, statement.operands[0], false)
                               : 1;
      if (matters == 0) continue;
      store.watch = watch_result(store.tensor);
      const int stored = statement.operands[0];
      // In the nest of a generated matmul, a load may stand for the product.
      if (is_loop) statement.operands[0] = kept_values_.zeroed(nest, statement);
      if (matters == 1 && statement.operands[0] == stored) {
        nest.body[position] = std::move(statement);
        continue;
      }
      store.watch->only = true;
      store.condition *= matters;
      nest.body.push_back(std::move(statement));
    }
    return afterwards;
  }

  std::vector<TensorId> watch_kernel(Task& task) {
    const graph::Node node = node_of(graph_, task);
    const auto& kernel = std::get<graph::UserKernel>(node.op);
    const std::optional<Stores> stores = stores_of(node);
    std::vector<TensorId> afterwards;
    std::map<int, int> positions;
    fusion::Watch place;
    for (int i = 0; i < node.operands.size(); ++i) {
      const graph::UserKernel::Argument& argument = kernel.arguments[i];
      const View* view = std::get_if<View>(&node.operands[i]);
      const auto result =
          view != nullptr && argument.written ? result_in(*view, task) : std::nullopt;
      if (!result || !can_watch(view->layout.dtype)) continue;
      // What is added to has been initialized, even if it is the caller's.
      const bool is_read_back = (stores && stores->summed.contains(i)) ||
                                ((!stores || stores->recast.contains(i)) && !is_foreign(*result));
      if (is_read_back && is_watched(*result)) afterwards.push_back(*result);
      if (!stores) continue;
      const int call = graph_.tensors[*result].result_of.value();
      const bool is_own = source_.calls[call].launch && !argument.name.empty();
      // The kernel counts offsets from its pointer.
      Layout layout = is_own ? view->layout : graph_.tensors[*result].layout;
      layout.offset = is_own ? 0 : -view->layout.offset;
      const std::string name =
          is_own ? "its argument " + argument.name : "the result of " + graph_.source_ops[call];
      PlannedWatch planned{
          {.call = call, .name = name, .place = stores->file, .suspects = suspects_},
          current_,
          layout};
      const bool awaits_end = stores->rewritten.contains(i) && is_watched(*result) &&
                              graph_.tensors[*result].layout.dtype == view->layout.dtype;
      planned.watch.raises = !awaits_end;
      place = add_watch(planned, kernel.device);
      positions[i] = place.position;
      if (!awaits_end) continue;
      // What it leaves in memory counts. Its stores say whether that is its own, and name the line.
      planned.watch.raises = true;
      planned.watch.suspects.push_back(static_cast<int>(watches_.size()) - 1);
      planned.layout.offset += view->layout.offset;
      read_backs_.emplace_back(*result, add_watch(planned, kernel.device));
    }
    if (!positions.empty()) {
      task.fused = with_watches(node, {place.findings, {DType::I64}}, std::move(positions),
                                stores.value().file, ignores_infinity_);
    }
    return afterwards;
  }

  /// The last result of one of the task's source calls that lies in the view's memory.
  std::optional<TensorId> result_in(const View& view, const Task& task) {
    std::optional<TensorId> found;
    for (const TensorId tensor : results_[graph_.memory_of(view.tensor)]) {
      if (std::ranges::count(task.work.sources, graph_.tensors[tensor].result_of) > 0) {
        found = tensor;
      }
    }
    return found;
  }

  std::vector<TensorId> results_of_host(const graph::Node& node) const {
    std::vector<TensorId> found;
    const size_t count =
        std::min(node.results.size(), plain_results(graph_.source_ops[node.source]));
    for (size_t i = 0; i < count; ++i) {
      const View* view = std::get_if<View>(&node.results[i]);
      if (view != nullptr && is_watched(view->tensor) && read_.contains(view->tensor) &&
          !is_foreign(view->tensor)) {
        found.push_back(view->tensor);
      }
    }
    return found;
  }

  // What the user leaves unwritten may be copied or computed with before it is sliced away. With
  // zeros that could still end in a logarithm or a quotient that is not finite, so it holds ones.
  void initialize(Task& task) const {
    const graph::Node& node = node_of(graph_, task);
    const graph::Tensor& tensor = graph_.tensors[node.result().tensor];
    if (can_watch(tensor.layout.dtype) && (tensor.result_of || source_.calls[node.source].launch)) {
      task.work = {own_node_, fill(node.result().tensor, 1)};
    }
  }

  const graph::source::Graph& source_;
  graph::Graph& graph_;
  bool ignores_infinity_;
  ReadChecks read_checks_;
  KeptValues kept_values_;
  int own_node_ = 0;

  std::set<TensorId> read_;
  std::set<TensorId> inputs_;
  std::set<TensorId> foreign_;
  std::map<TensorId, std::vector<TensorId>> results_;  // By memory: those of source calls.
  std::map<TensorId, int> doubtful_inputs_;            // Each with its watch.

  std::vector<Task> tasks_;
  std::vector<PlannedWatch> watches_;
  std::map<TensorId, int> findings_;  // One for each device, with how many it holds.
  int current_ = -1;                  // The task that is being added.
  std::vector<int> suspects_;         // Of that task.
  std::vector<std::pair<TensorId, fusion::Watch>> read_backs_;  // After that task.
};

}  // namespace

std::vector<PlannedWatch> add_nan_checks(const graph::source::Graph& source, graph::Graph& graph,
                                         std::vector<Task>& tasks,
                                         const std::map<TensorId, InputReads>& reads,
                                         NanCheck check) {
  return Instrumenter(source, graph, tasks, check).run(tasks, reads);
}

void add_watches(ProgramBuilder& builder, const std::vector<PlannedWatch>& planned,
                 const std::vector<int>& task_of_step) {
  builder.set_condition(1);
  for (auto [watch, task, layout, findings] : planned) {
    const auto step = std::ranges::lower_bound(task_of_step, task);
    if (step != task_of_step.end() && *step == task) {
      watch.step = static_cast<int>(step - task_of_step.begin());
    }
    watch.dtype = layout.dtype;
    for (const Expr& size : layout.sizes) watch.sizes.push_back(builder.slot(size));
    for (const Expr& stride : layout.strides) watch.strides.push_back(builder.slot(stride));
    watch.offset = builder.slot(layout.offset);
    watch.findings = builder.buffer(findings);
    builder.add_watch(std::move(watch));
  }
}

}  // namespace tilefuse::plan
