#include "runtime/facts.h"

#include <algorithm>

#include "support/overloaded.h"

namespace tilefuse::runtime {
namespace {

using Kind = sym::Instruction::Kind;

void study_tape(const Program& program, ProgramFacts& facts) {
  const sym::Tape& tape = program.tape;
  facts.initial_values.resize(tape.size());
  facts.is_constant.resize(tape.size());
  facts.known_at_entry.resize(tape.size());

  const auto give = [&](Slot slot) {
    if (tape.at(slot).kind == Kind::Symbol) facts.known_at_entry[slot] = 1;
  };
  for (const auto* bindings : {&program.inputs, &program.constants}) {
    for (const Binding& binding : *bindings) {
      if (const auto* scalar = std::get_if<ScalarRef>(&binding)) give(scalar->slot);
      if (const auto* ref = std::get_if<BufferRef>(&binding)) {
        for (const Slot slot : program.buffers.at(ref->buffer).sizes) give(slot);
        for (const Slot slot : program.buffers.at(ref->buffer).strides) give(slot);
      }
    }
  }

  for (const TilingCheck& check : program.tilings) give(check.symbol);
  for (const Choice& choice : program.choices) {
    for (const Choice::Way& way : choice.ways) give(way.open);
  }

  for (Slot slot = 0; slot < tape.size(); ++slot) {
    const sym::Instruction& step = tape[slot];
    if (step.kind == Kind::Constant) {
      facts.initial_values[slot] = step.constant;
      facts.is_constant[slot] = facts.known_at_entry[slot] = 1;
    } else if (step.kind == Kind::Apply) {
      TF_CHECK(step.a < slot && step.b < slot, "slot ", slot, " uses a later one");
      facts.known_at_entry[slot] = facts.known_at_entry[step.a] &&
                                   (sym::arity(step.fn) == 1 || facts.known_at_entry[step.b]);
      facts.computed.push_back(slot);
      if (!facts.known_at_entry[slot]) facts.computed_late.push_back(slot);
    }
  }
}

void study_lifetimes(const Program& program, ProgramFacts& facts) {
  const int steps = static_cast<int>(program.steps.size());
  facts.born.resize(steps + 1);
  facts.dying.resize(steps);
  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    TF_CHECK(buffer.sizes.size() == buffer.strides.size(), "buffer ", id);
    if (buffer.storage == Storage::Workspace || buffer.storage == Storage::Tensor) {
      TF_CHECK(0 <= buffer.first_step && buffer.first_step <= buffer.last_step &&
                   buffer.last_step <= steps,
               "buffer ", id);
      facts.born[buffer.first_step].push_back(id);
    }
    if (0 <= buffer.last_step && buffer.last_step < steps) {
      facts.dying[buffer.last_step].push_back(id);
    }
  }
}

bool is_whole(const Program& program, const ProgramFacts& facts, const TensorRef& ref) {
  const Buffer& buffer = program.buffers.at(ref.buffer);
  return ref.dtype == buffer.dtype && ref.sizes == buffer.sizes && ref.strides == buffer.strides &&
         facts.is_constant[ref.offset] && facts.initial_values[ref.offset] == 0;
}

bool is_attention(const Step& step) {
  return step.kind == StepKind::Library && std::ranges::any_of(step.ops, [](const std::string& op) {
           return op.find("attention") != std::string::npos;
         });
}

void study_uses(const Program& program, ProgramFacts& facts) {
  facts.buffers.resize(program.buffers.size());
  std::vector<bool> in_attention(program.buffers.size());
  std::vector<bool> viewed(program.buffers.size());

  // A use outside a buffer's lifetime would silently touch another buffer's memory.
  int index = 0;
  bool attention = false;
  const auto use = [&](BufferId id) -> ProgramFacts::BufferFacts& {
    const Buffer& buffer = program.buffers.at(id);
    if (attention) in_attention[id] = true;
    const bool given = buffer.storage == Storage::Input || buffer.storage == Storage::Constant;
    TF_CHECK((given || buffer.first_step <= index) && index <= buffer.last_step, "step ", index,
             " uses buffer ", id, " outside its lifetime");
    return facts.buffers[id];
  };
  const auto address = [&](BufferId id) { use(id).addressed = true; };
  const auto note_view = [&](const TensorRef& ref) {
    if (!is_whole(program, facts, ref)) viewed[ref.buffer] = true;
  };
  const auto hand_out = [&](const Operand& operand, bool to_fallback) {
    BufferId id = -1;
    if (const auto* whole = std::get_if<BufferRef>(&operand)) id = whole->buffer;
    if (const auto* view = std::get_if<TensorRef>(&operand)) {
      id = view->buffer;
      note_view(*view);
    }
    if (id < 0) return;
    use(id).exposed |= to_fallback;
    TF_CHECK(program.buffers[id].storage != Storage::Workspace, "buffer ", id, " escapes");
  };

  const auto note_results = [&](const std::vector<Binding>& results, int producer) {
    for (const Binding& result : results) {
      if (const auto* ref = std::get_if<BufferRef>(&result)) use(ref->buffer).producer = producer;
    }
  };

  const Overloaded study{
      [&](const Launch& launch) {
        TF_CHECK(!launch.configs.empty());
        for (const LaunchArgument& argument : launch.arguments) {
          if (argument.buffer) address(*argument.buffer);
        }
      },
      [&](const Matmul& matmul) {
        for (const TensorRef* ref : {&matmul.a, &matmul.b, &matmul.out}) address(ref->buffer);
        if (matmul.addend) address(matmul.addend->buffer);
        facts.calls_host_ops = true;
        facts.has_cuda_matmul |= !program.buffers[matmul.out.buffer].device.is_cpu();
      },
      [&](const LibraryCall& call) {
        for (const LibraryCall::Argument& argument : call.arguments) {
          if (const auto* ref = std::get_if<TensorRef>(&argument.value)) {
            use(ref->buffer);
            note_view(*ref);
          }
        }
        note_results(call.results, index);
        facts.has_library_call = true;
        facts.calls_host_ops = true;
      },
      [&](const Fallback& fallback) {
        for (const Operand& operand : fallback.operands) hand_out(operand, true);
        note_results(fallback.results, -1);
        facts.calls_host_ops = true;
      },
      [&](const ReadScalar& read) { address(read.source.buffer); },
      [](const Check&) {},
  };
  for (; index < program.steps.size(); ++index) {
    attention = is_attention(program.steps[index]);
    std::visit(study, program.steps[index].action);
  }
  attention = false;
  for (const Operand& output : program.outputs) hand_out(output, false);

  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    ProgramFacts::BufferFacts& known = facts.buffers[id];
    known.library_state =
        in_attention[id] && is_int(buffer.dtype) && !viewed[id] && !known.addressed &&
        std::ranges::all_of(buffer.sizes, [&](Slot size) { return facts.is_constant[size]; });
  }
}

}  // namespace

ProgramFacts::ProgramFacts(const Program& program) {
  study_tape(program, *this);
  study_lifetimes(program, *this);
  study_uses(program, *this);
}

}  // namespace tilefuse::runtime
