#include "plan/report.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "graph/lowerings/lowerings.h"
#include "plan/costs.h"
#include "plan/steps.h"
#include "plan/traffic.h"

namespace tilefuse::plan {
namespace {

using graph::TensorId;
using splice::Task;

bool is_users(const graph::Graph& graph, const Task& task) {
  return std::holds_alternative<graph::UserKernel>(node_of(graph, task).op);
}

bool is_loops(const graph::Graph& graph, const Task& task) {
  return node_of(graph, task).loop() != nullptr;
}

// Why fusion ended a kernel at the node that writes `memory`, if it did.
std::string refusal_for(const graph::Graph& graph, const fusion::Task& task, TensorId memory) {
  for (const fusion::Task& part : task.parts) {
    if (std::string found = refusal_for(graph, part, memory); !found.empty()) return found;
  }
  const graph::Node& node = graph.nodes[task.node];
  const bool is_root = node.loop() != nullptr && graph.memory_of(node.result().tensor) == memory;
  return is_root ? task.refusal : "";
}

std::string why_a_call_is_apart(const graph::Graph& graph, const Task& task) {
  const graph::Node& node = node_of(graph, task);
  if (std::holds_alternative<graph::Matmul>(node.op)) return "a library runs it";
  return graph::is_library_op(graph.source_ops[node.source]) ? "it is a kernel of its own"
                                                             : "PyTorch runs it";
}

std::string why_apart(const graph::Graph& graph, const Task& writer, const Task& reader,
                      TensorId memory) {
  if (!reader.work.nest) return why_a_call_is_apart(graph, reader);
  if (!writer.work.nest) return why_a_call_is_apart(graph, writer);
  if (!is_loops(graph, reader)) return "a matmul takes its operands from memory";
  if (!is_loops(graph, writer)) {
    return reader.work.nest->extent(/*reduced=*/true) != 1
               ? "a matmul takes in no reduction"
               : "a matmul takes in only its first reader, and only if that is pointwise";
  }
  const std::string refusal = refusal_for(graph, writer.work, memory);
  return refusal.empty() ? "what it reads has several readers, and only the first computes it"
                         : refusal;
}

class Reporter {
 public:
  Reporter(const Inspection& inspection, std::span<const runtime::StepRecord> records)
      : inspection_(inspection),
        graph_(*inspection.graph),
        records_(records),
        steps_(records.size()) {}

  std::vector<StepReport> run(std::vector<int64_t> values) {
    for (int i = 0; i < std::ssize(records_); ++i) {
      link(i);
      add_text(i);
    }
    add_costs(std::move(values));
    return std::move(steps_);
  }

 private:
  const Task& task(int record) const { return inspection_.task(records_[record].step); }

  void link(int reader) {
    const Traffic traffic = traffic_of(graph_, task(reader));
    std::vector<int>& producers = steps_[reader].producers;
    for (const TensorId memory : traffic.read) {
      const auto writer = writers_.find(memory);
      if (writer == writers_.end() || std::ranges::count(producers, writer->second) > 0) continue;
      producers.push_back(writer->second);
      note_apart(writer->second, reader, memory);
    }
    for (const TensorId memory : traffic.written) writers_[memory] = reader;
    for (const auto* memories : {&traffic.read, &traffic.written}) {
      for (const TensorId memory : *memories) {
        if (const Device device = graph_.tensors[memory].device; !device.is_cpu()) {
          steps_[reader].device = device;
        }
      }
    }
  }

  // A user's kernel has its own reasons, and neither a seed nor the NaN check is a neighbour.
  void note_apart(int writer, int reader, TensorId memory) {
    for (const Task* each : {&task(writer), &task(reader)}) {
      const auto* call = std::get_if<graph::LibraryCall>(&node_of(graph_, *each).op);
      if (call != nullptr && call->draws_seed) return;
      if (is_users(graph_, *each) || each->work.sources.empty()) return;
    }
    const std::string reason = why_apart(graph_, task(writer), task(reader), memory);
    const auto note = [&](int at, int other, const char* side) {
      std::string text = cat(step_name(graph_, task(other).work), side, reason);
      std::vector<std::string>& notes = steps_[at].unfused;
      if (std::ranges::count(notes, text) == 0) notes.push_back(std::move(text));
    };
    if (task(writer).work.nest) {
      note(writer, reader, " after it: ");
    } else if (task(reader).work.nest) {
      note(reader, writer, " before it: ");
    }
  }

  void add_text(int i) {
    const runtime::StepRecord& record = records_[i];
    if (task(i).work.nest) steps_[i].loops = cat(*task(i).work.nest);
    const auto launch = std::ranges::find(inspection_.launches, record.step, &PlannedLaunch::step);
    if (launch == inspection_.launches.end()) return;
    if (const auto job = launch->source->job(record.config, record.key)) {
      steps_[i].kernel = job->text();
    }
  }

  // The costs go on the end of a copy of the tape, so that no other call computes them.
  void add_costs(std::vector<int64_t> values) {
    sym::TapeBuilder tape = inspection_.tape;
    std::vector<std::pair<sym::Slot, sym::Slot>> slots;
    for (int i = 0; i < std::ssize(records_); ++i) {
      const Cost cost = cost_of(graph_, task(i));
      const sym::Slot bytes = tape.slot(cost.bytes);
      slots.emplace_back(bytes, tape.slot(cost.flops));
      steps_[i].dtype = cost.dtype;
    }
    values.resize(tape.tape().size());
    sym::evaluate(tape.tape(), values);
    for (size_t i = 0; i < slots.size(); ++i) {
      steps_[i].bytes = values[slots[i].first];
      steps_[i].flops = values[slots[i].second];
    }
  }

  const Inspection& inspection_;
  const graph::Graph& graph_;
  std::span<const runtime::StepRecord> records_;
  std::vector<StepReport> steps_;
  std::map<TensorId, int> writers_;  // By memory: the record that wrote it last.
};

}  // namespace

std::vector<StepReport> report_steps(const Inspection& inspection,
                                     std::span<const runtime::StepRecord> records,
                                     std::vector<int64_t> values) {
  return Reporter(inspection, records).run(std::move(values));
}

int64_t peak_bytes(const runtime::Program& program, std::span<const int64_t> values) {
  std::vector<int64_t> change(program.steps.size() + 2);
  for (const runtime::Buffer& buffer : program.buffers) {
    if (buffer.storage == runtime::Storage::Input || buffer.storage == runtime::Storage::Constant) {
      continue;
    }
    change[buffer.first_step] += values[buffer.bytes];
    change[buffer.last_step + 1] -= values[buffer.bytes];
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

std::vector<int> written_inputs(const Inspection& inspection) {
  const graph::Graph& graph = *inspection.graph;
  std::set<TensorId> written;
  for (const graph::Node& node : graph.nodes) {
    graph::for_each_view(node.results,
                         [&](const graph::View& v) { written.insert(graph.memory_of(v.tensor)); });
  }
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    const auto* view = std::get_if<graph::View>(&graph.inputs[i]);
    if (view != nullptr && written.contains(view->tensor)) positions.push_back(i);
  }
  return positions;
}

}  // namespace tilefuse::plan
