#include "plan/choices.h"

#include <algorithm>
#include <span>

#include "fusion/take_apart.h"
#include "plan/generated_matmul.h"
#include "plan/register_pressure.h"
#include "symbolic/analysis.h"

namespace tilefuse::plan {
namespace {

using splice::Task;
using sym::Expr;

// Below the symbols that a graph makes for itself.
constexpr int kFirstSymbol = -(1 << 30);
constexpr int kSharedBytesOfAnyGpu = 48 << 10;

struct Way {
  std::string label;
  std::vector<Task> tasks;
};

class Expander {
 public:
  Expander(graph::Graph& graph, const Strains& strains, const Options& options)
      : graph_(graph), strains_(strains), options_(options), context_(graph) {}

  void add(Task task) {
    const auto found = strains_.find(task.work.node);
    const bool is_strained = found != strains_.end();
    const bool is_doubted = (options_.benchmark_fusion && may_time(options_)) ||
                            (is_strained && found->second == Strain::Spills);
    if (task.fused) {
      const Expr size = size_of(task);
      // A kernel that prints must run once.
      const auto has_effect = [&](const fusion::Task& part) {
        return graph_.nodes[part.node].has_effect;
      };
      const bool is_timed = (is_doubted || !task.cautious.empty()) &&
                            std::ranges::none_of(task.work.parts, has_effect);
      add_spliced(std::move(task), size, is_timed, is_strained || (is_timed && is_doubted));
    } else if (task.work.nest && races_library(graph_.nodes[task.work.node], options_)) {
      add_matmul(std::move(task));
    } else if (task.work.nest && is_doubted && size_of(task) != 0) {
      const Expr size = size_of(task);
      add_generated(std::move(task), size);
    } else {
      tasks_.push_back(std::move(task));
    }
  }

  std::vector<Task> finish() { return std::move(tasks_); }

 private:
  // The elements of all that it touches, but for those whose number depends on data.
  Expr size_of(const Task& task) const {
    Expr size = 0;
    const auto add = [&](const Expr& elements) {
      bool is_given = true;
      sym::for_each_atom(elements, [&](const sym::Atom& atom) {
        is_given &= atom.kind != sym::Atom::Kind::Symbol ||
                    context_.is_given(Expr::symbol(atom.id, atom.range, atom.hint));
      });
      size += is_given ? elements : 1;
    };
    if (task.fused) {
      graph::for_each_view(task.fused->operands, [&](const auto& v) { add(v.layout.numel()); });
    } else {
      add(task.work.nest->extent(false) * task.work.nest->extent(true));
    }
    return size;
  }

  static std::vector<Task> plain(std::vector<fusion::Task> works) {
    std::vector<Task> tasks;
    tasks.reserve(works.size());
    for (fusion::Task& work : works) tasks.push_back({std::move(work)});
    return tasks;
  }

  void add_matmul(Task task) {
    std::vector<fusion::Task> parts = task.work.parts;
    if (parts.empty()) parts = {task.work};
    parts.front().nest.reset();
    const Expr size = size_of(task);
    offer(std::move(task), {{"in the library", plain(std::move(parts))}}, size, /*is_timed=*/true);
  }

  void add_generated(Task task, const Expr& size) {
    using fusion::Pieces;
    std::vector<Way> others;
    std::vector<fusion::Task> halves = fusion::take_apart(graph_, task.work, Pieces::Two);
    if (options_.benchmark_fusion) {
      std::vector<fusion::Task> ops = fusion::take_apart(graph_, task.work, Pieces::PerOp);
      if (ops.size() <= halves.size()) halves.clear();
      if (ops.size() > 1) others.push_back({"unfused", plain(std::move(ops))});
    }
    if (halves.size() > 1) others.insert(others.begin(), {"split", plain(std::move(halves))});
    offer(std::move(task), std::move(others), size, /*is_timed=*/true);
  }

  void add_spliced(Task task, const Expr& size, bool is_timed, bool offers_parts) {
    const Expr proof = task.enabled;
    const bool is_cautious_fused = !task.cautious.empty() && task.cautious.back().fused;
    offers_parts |= !task.cautious.empty() && !is_cautious_fused;
    std::vector<Task> parts = plain(std::move(task.work.parts));
    std::vector<Way> others;
    if (is_cautious_fused) others.push_back({"with its prologue apart", std::move(task.cautious)});
    if (offers_parts) others.push_back({"unfused", parts});

    offer(std::move(task), std::move(others), size, is_timed);
    if (proof == 1) return;
    if (offers_parts) {
      for (Task& part : std::span(tasks_).last(parts.size())) part.enabled += 1 - proof;
      return;
    }
    for (Task& part : parts) {
      part.enabled = 1 - proof;
      if (!part.work.nest) part.unfused = {"its neighbours: the proof fails for these sizes"};
      tasks_.push_back(std::move(part));
    }
  }

  void offer(Task task, std::vector<Way> ways, const Expr& size, bool is_timed) {
    if (ways.empty()) {
      tasks_.push_back(std::move(task));
      return;
    }
    const Expr proof = task.enabled;
    ways.insert(ways.begin(), {"fused", {std::move(task)}});
    for (size_t i = 0; i < ways.size(); ++i) {
      // A way that is unlikely to run is compiled if it ever does.
      const Expr open = Expr::symbol(kFirstSymbol - symbols_++, {0, 1}, is_timed || i == 0 ? 1 : 0);
      for (Task& each : ways[i].tasks) {
        each.enabled = proof * open;
        each.way = {ways[i].label, open, size * proof, i == 0, is_timed};
        tasks_.push_back(std::move(each));
      }
    }
  }

  graph::Graph& graph_;
  const Strains& strains_;
  const Options& options_;
  splice::Context context_;
  std::vector<Task> tasks_;
  int symbols_ = 0;
};

// A package starts at once and runs the same way everywhere, and a check for NaN follows one set of
// steps.
bool may_choose(const Options& options) {
  return !options.standalone && options.nan_check == NanCheck::Off;
}

}  // namespace

bool may_time(const Options& options) { return may_choose(options) && !options.deterministic; }

std::vector<Task> with_other_ways(graph::Graph& graph, std::vector<Task> tasks,
                                  const Strains& strains, const Options& options) {
  Expander expander(graph, strains, options);
  for (Task& task : tasks) expander.add(std::move(task));
  return expander.finish();
}

Strains strains_of(const runtime::Program& program, const std::vector<Task>& tasks,
                   const std::vector<int>& task_of_step, const Options& options) {
  Strains strains;
  if (!may_choose(options)) return strains;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    const auto* launch = std::get_if<runtime::Launch>(&program.steps[step].action);
    // A user's kernel that took in nothing has no other way to run.
    if (launch == nullptr || launch->device.is_cpu() || program.steps[step].ops.size() < 2)
      continue;
    std::vector<const runtime::Kernel*> kernels;
    for (const runtime::Config& config : launch->configs) {
      for (const runtime::Variant& each : config.variants) {
        kernels.push_back(&program.kernels[each.kernel]);
      }
    }
    const auto may_not_fit = [](const runtime::Kernel* kernel) {
      const auto& code = std::get<runtime::CudaCode>(kernel->code);
      return code.shared_bytes > kSharedBytesOfAnyGpu || !code.refusal.empty();
    };
    if (kernels.empty()) continue;
    const int node = tasks[task_of_step[step]].work.node;
    if (may_time(options) &&
        std::ranges::all_of(kernels, [](const auto* kernel) { return spills(*kernel); })) {
      strains[node] = Strain::Spills;
    } else if (program.steps[step].kind == runtime::StepKind::User &&
               std::ranges::all_of(kernels, may_not_fit)) {
      strains.try_emplace(node, Strain::SharedMemory);
    }
  }
  return strains;
}

}  // namespace tilefuse::plan
