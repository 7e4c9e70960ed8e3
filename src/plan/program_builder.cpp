#include "plan/program_builder.h"

#include <algorithm>
#include <utility>

#include "support/overloaded.h"

namespace tilefuse::plan {

using runtime::Storage;

namespace {

// The CPU's workspace is kept between calls, so it would add to the peak of saved tensors and
// gradients wherever in a training step that comes.
constexpr int64_t kLargestKeptInTraining = int64_t{1} << 20;

// A symbol that nothing gives a value would be read as 0.
void check_symbols_are_bound(const runtime::Program& program) {
  std::vector<bool> bound(program.tape.size());
  const auto note = [&](const std::vector<runtime::Binding>& bindings) {
    for (const runtime::Binding& binding : bindings) {
      if (const auto* scalar = std::get_if<runtime::ScalarRef>(&binding))
        bound[scalar->slot] = true;
      if (const auto* ref = std::get_if<runtime::BufferRef>(&binding)) {
        for (const runtime::Slot slot : program.buffers[ref->buffer].sizes) bound[slot] = true;
        for (const runtime::Slot slot : program.buffers[ref->buffer].strides) bound[slot] = true;
      }
    }
  };
  for (const runtime::TilingCheck& check : program.tilings) bound[check.symbol] = true;
  for (const runtime::Choice& choice : program.choices) {
    for (const runtime::Choice::Way& way : choice.ways) bound[way.open] = true;
  }
  note(program.inputs);
  note(program.constants);
  for (const runtime::Step& step : program.steps) {
    std::visit(
        [&](const auto& action) {
          if constexpr (requires { action.results; }) note(action.results);
          if constexpr (requires { action.symbol; }) bound[action.symbol] = true;
        },
        step.action);
  }
  for (size_t slot = 0; slot < bound.size(); ++slot) {
    TF_CHECK(bound[slot] || program.tape[slot].kind != sym::Instruction::Kind::Symbol,
             "nothing gives a value to the symbol in slot ", slot);
  }
}

}  // namespace

ProgramBuilder::ProgramBuilder(const graph::Graph& graph, const Options& options)
    : graph_(graph), options_(options), buffers_(graph.tensors.size()) {
  program_.object_count = graph.object_count;
  for (const graph::Value& value : graph.inputs) {
    program_.inputs.push_back(binding(value, Storage::Input));
  }
  for (const graph::Value& value : graph.constants) {
    program_.constants.push_back(binding(value, Storage::Constant));
  }
}

runtime::ScalarRef ProgramBuilder::scalar(const graph::Scalar& scalar) {
  using Type = runtime::ScalarRef::Type;
  const Type type = scalar.type == graph::Scalar::Type::Real   ? Type::Real
                    : scalar.type == graph::Scalar::Type::Bool ? Type::Bool
                                                               : Type::Int;
  return {slot(scalar.value), type};
}

runtime::BufferId ProgramBuilder::buffer(graph::TensorId tensor) {
  const int step = static_cast<int>(program_.steps.size());
  const graph::TensorId memory = graph_.memory_of(tensor);
  if (!buffers_[memory]) {
    const graph::Layout& layout = graph_.tensors[memory].layout;
    buffers_[memory] = static_cast<runtime::BufferId>(program_.buffers.size());
    program_.buffers.push_back({.device = graph_.tensors[memory].device,
                                .dtype = layout.dtype,
                                .sizes = tape_.slots(layout.sizes),
                                .strides = tape_.slots(layout.strides),
                                .bytes = slot(layout.span() * size_of(layout.dtype)),
                                .first_step = step});
    used_if_.push_back(condition_);
  }
  if (used_if_[*buffers_[memory]] != condition_) used_if_[*buffers_[memory]] = 1;
  program_.buffers[*buffers_[memory]].last_step = step;
  return *buffers_[memory];
}

runtime::TensorRef ProgramBuilder::tensor(const graph::View& view) {
  const graph::Layout& layout = view.layout;
  return {buffer(view.tensor), layout.dtype, tape_.slots(layout.sizes), tape_.slots(layout.strides),
          slot(layout.offset)};
}

runtime::Operand ProgramBuilder::operand(const graph::Value& value) {
  using runtime::Operand;
  return std::visit(
      Overloaded{
          [](std::monostate) -> Operand { return {}; },
          [](graph::Object object) -> Operand { return runtime::ObjectRef{object.index}; },
          [&](const graph::Scalar& number) -> Operand { return scalar(number); },
          [&](const graph::View& view) -> Operand {
            const runtime::BufferId id = buffer(view.tensor);
            Storage& storage = program_.buffers[id].storage;
            if (storage == Storage::Workspace) storage = Storage::Tensor;
            const graph::Layout& whole = graph_.tensors[graph_.memory_of(view.tensor)].layout;
            if (same_places(view.layout, whole) && view.layout.strides == whole.strides) {
              return runtime::BufferRef{id};
            }
            return tensor(view);
          },
      },
      value);
}

runtime::Binding ProgramBuilder::binding(const graph::Value& value, Storage storage) {
  using runtime::Binding;
  return std::visit(
      Overloaded{
          [](std::monostate) -> Binding { return {}; },
          [](graph::Object object) -> Binding { return runtime::ObjectRef{object.index}; },
          [&](const graph::Scalar& number) -> Binding { return scalar(number); },
          [&](const graph::View& view) -> Binding {
            const runtime::BufferId id = buffer(view.tensor);
            program_.buffers[id].storage = storage;
            return runtime::BufferRef{id};
          },
      },
      value);
}

void ProgramBuilder::add_tiling(sym::Tiling tiling, const sym::Exprs& inputs,
                                const sym::Expr& symbol) {
  program_.tilings.push_back({std::move(tiling), tape_.slots(inputs), slot(symbol)});
}

void ProgramBuilder::begin_way(const std::string& label, const sym::Expr& open,
                               const sym::Expr& size, bool is_first, bool is_timed) {
  if (is_first) {
    end_choice();
    program_.choices.push_back({step_count(), {}, slot(size), is_timed ? "choice" : ""});
    in_choice_ = true;
  }
  program_.choices.back().ways.push_back({label, step_count(), slot(open)});
}

void ProgramBuilder::end_choice() {
  if (!std::exchange(in_choice_, false)) return;
  runtime::Choice& choice = program_.choices.back();
  // The ways are tried over and over, so none of their buffers may share memory with another.
  for (int step = choice.begin; step < step_count(); ++step) {
    const auto hold = [&](runtime::BufferId id) {
      runtime::Buffer& used = program_.buffers[id];
      used.first_step = std::min(used.first_step, choice.begin);
      used.last_step = step_count() - 1;
    };
    // A matmul's operands are those of the kernel that it is tried against.
    if (const auto* matmul = std::get_if<runtime::Matmul>(&program_.steps[step].action)) {
      hold(matmul->out.buffer);
      continue;
    }
    for (const auto& argument : std::get<runtime::Launch>(program_.steps[step].action).arguments) {
      if (argument.buffer) hold(*argument.buffer);
    }
  }
  if (choice.identity.empty()) return;
  std::string code;
  for (auto launch = launches_.rbegin(); launch != launches_.rend() && launch->step >= choice.begin;
       ++launch) {
    for (const auto& [config, key] : launch->expected) {
      if (const auto job = launch->source->job(config, key)) code += job->text();
    }
  }
  // The library's time depends on how it may multiply.
  code += cat(static_cast<int>(options().matmul_math));
  choice.identity += cat('-', std::hash<std::string>()(code));
}

void ProgramBuilder::add_step(runtime::Step step) {
  if (in_choice_) program_.choices.back().ways.back().end = step_count() + 1;
  if (condition_ != 1) step.enabled = slot(condition_);
  program_.steps.push_back(std::move(step));
}

void ProgramBuilder::add_launch(runtime::Step step, PlannedLaunch launch) {
  launch.step = static_cast<int>(program_.steps.size());
  // A step that is unlikely to run is compiled if it ever does.
  if (condition_.hint() == 0) launch.expected.clear();
  launches_.push_back(std::move(launch));
  add_step(std::move(step));
}

runtime::Program ProgramBuilder::finish() {
  for (const graph::Value& value : graph_.outputs) program_.outputs.push_back(operand(value));
  for (graph::TensorId memory = 0; memory < buffers_.size(); ++memory) {
    if (!buffers_[memory]) continue;
    runtime::Buffer& buffer = program_.buffers[*buffers_[memory]];
    if (buffer.storage != Storage::Workspace) continue;
    const graph::Layout& layout = graph_.tensors[memory].layout;
    const sym::Expr bytes = layout.span() * size_of(layout.dtype);
    if (const sym::Expr& used = used_if_[*buffers_[memory]]; used != 1) {
      // What only steps that do not run would use takes no memory.
      buffer.bytes = slot(bytes * used);
    } else if (options_.trains && buffer.device.is_cpu() && bytes.hint() > kLargestKeptInTraining) {
      buffer.storage = Storage::Tensor;
    }
  }
  program_.tape = tape_.tape();
  check_symbols_are_bound(program_);
  return std::move(program_);
}

}  // namespace tilefuse::plan
