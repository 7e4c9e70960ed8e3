#include "runtime/program.h"

#include <ostream>

namespace tilefuse::runtime {
namespace {

std::string_view storage_name(Storage storage) {
  switch (storage) {
    case Storage::Input: return "input";
    case Storage::Constant: return "constant";
    case Storage::Workspace: return "workspace";
    case Storage::Tensor: return "tensor";
    case Storage::Result: return "result";
  }
  TF_FAIL("unknown storage");
}

/// Prints a constant as its value, a symbol as `s3`, any other slot as `v3` and a buffer as `b3`.
class Printer {
 public:
  Printer(std::ostream& out, const Program& program) : out_(out), program_(program) {}

  void print() {
    out_ << "inputs " << list(program_.inputs) << '\n';
    if (!program_.constants.empty()) out_ << "constants " << list(program_.constants) << '\n';
    for (const TilingCheck& check : program_.tilings) {
      out_ << text(check.symbol) << " = tiling is exact " << list(check.inputs) << '\n';
    }
    for (const Choice& choice : program_.choices) {
      out_ << (choice.identity.empty() ? "untimed choice" : choice.identity) << " by size "
           << text(choice.size) << ", from step " << choice.begin << '\n';
      for (const Choice::Way& way : choice.ways) {
        out_ << "  " << text(way.open) << ": " << way.label << ", up to step " << way.end << '\n';
      }
    }
    for (Slot slot = 0; slot < program_.tape.size(); ++slot) print_slot(slot);
    for (BufferId id = 0; id < program_.buffers.size(); ++id) print_buffer(id);
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      const Step& step = program_.steps[index];
      out_ << "step " << index << ' ' << step.name << " (" << name_of(step.kind) << ')';
      if (step.enabled) out_ << " if " << text(*step.enabled);
      if (!step.ops.empty()) out_ << ": " << join(step.ops);
      out_ << "\n  " << text(step.action) << '\n';
    }
    out_ << "outputs " << list(program_.outputs) << '\n';
  }

 private:
  using Kind = sym::Instruction::Kind;

  void print_slot(Slot slot) {
    const sym::Instruction& step = program_.tape[slot];
    if (step.kind != Kind::Apply) return;
    out_ << text(slot) << " = " << sym::name_of(step.fn) << '(' << text(step.a);
    if (sym::arity(step.fn) == 2) out_ << ", " << text(step.b);
    out_ << ")\n";
  }

  void print_buffer(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    out_ << text(BufferRef{id}) << " = " << storage_name(buffer.storage) << ' ' << buffer.device
         << ' ' << buffer.dtype << list(buffer.sizes) << " strides " << list(buffer.strides) << ", "
         << text(buffer.bytes) << " bytes, steps " << buffer.first_step << ".." << buffer.last_step
         << '\n';
  }

  template <typename Range>
  std::string list(const Range& items) const {
    std::vector<std::string> texts;
    texts.reserve(items.size());
    for (const auto& item : items) texts.push_back(text(item));
    return cat('[', join(texts), ']');
  }

  template <typename... Alternatives>
  std::string text(const std::variant<Alternatives...>& value) const {
    return std::visit([this](const auto& held) { return this->text(held); }, value);
  }

  std::string text(Slot slot) const {
    const sym::Instruction& step = program_.tape.at(slot);
    if (step.kind == Kind::Constant) return cat(step.constant);
    return cat(step.kind == Kind::Symbol ? 's' : 'v', slot);
  }
  static std::string text(std::monostate) { return "none"; }
  static std::string text(BufferRef ref) { return cat('b', ref.buffer); }
  static std::string text(ObjectRef ref) { return cat("object", ref.index); }
  std::string text(ScalarRef ref) const {
    const sym::Instruction& step = program_.tape.at(ref.slot);
    const bool real = ref.type == ScalarRef::Type::Real && step.kind == Kind::Constant;
    return real ? cat(sym::real_value(step.constant)) : text(ref.slot);
  }
  std::string text(const std::vector<ScalarRef>& refs) const { return list(refs); }
  std::string text(const TensorRef& ref) const {
    return cat("view(b", ref.buffer, ", ", ref.dtype, list(ref.sizes), ", ", list(ref.strides),
               ", ", text(ref.offset), ')');
  }
  std::string text(const LaunchArgument& argument) const {
    if (!argument.buffer) return text(argument.value);
    const std::string offset = text(argument.value);
    return cat('b', *argument.buffer, offset == "0" ? "" : " + " + offset);
  }
  static std::string text(const Variant& variant) {
    return cat("kernel ", variant.kernel, " for (", join(variant.key), ')');
  }
  std::string text(const LibraryCall::Argument& argument) const { return text(argument.value); }

  std::string text(const Launch& launch) const {
    std::string result = cat("launch on ", launch.device, ' ', list(launch.arguments));
    if (launch.configs.size() > 1) result += " tuned by " + list(launch.tuning.key);
    for (const Config& config : launch.configs) {
      result += cat("\n    grid ", list(config.grid), ' ', list(config.variants));
      if (config.enabled) result += " if " + text(*config.enabled);
      if (!config.label.empty()) result += ' ' + config.label;
    }
    return result;
  }
  std::string text(const Matmul& matmul) const {
    return cat(text(matmul.out), " = ", matmul.alpha, " * ", text(matmul.a), " @ ", text(matmul.b),
               matmul.addend ? cat(" + ", matmul.beta, " * ", text(*matmul.addend)) : "");
  }
  std::string text(const LibraryCall& call) const {
    return cat(list(call.results), " = ", call.op, call.overload.empty() ? "" : ".", call.overload,
               ' ', list(call.arguments));
  }
  std::string text(const Fallback& fallback) const {
    return cat(list(fallback.results), " = fallback ", fallback.id, ' ', list(fallback.operands));
  }
  std::string text(const ReadScalar& read) const {
    return cat(text(read.symbol), " = read ", text(read.source));
  }
  std::string text(const Check& check) const {
    return cat("check ", text(check.condition), ": ", check.message);
  }

  std::ostream& out_;
  const Program& program_;
};

}  // namespace

int64_t key_of(const LaunchArgument& argument, int64_t value) {
  const bool integer = !argument.buffer;
  const int64_t wide = integer && value != static_cast<int32_t>(value) ? kWide : 0;
  const int64_t aligned = value % 16 == 0 ? kMultipleOf16 : 0;
  switch (argument.specialize) {
    case Specialize::Nothing: return 0;
    case Specialize::Width: return wide;
    case Specialize::Alignment: return wide | aligned;
    case Specialize::Triton: return integer && value == 1 ? kOne : wide | aligned;
    case Specialize::Value: return value;
  }
  TF_FAIL("unknown specialization");
}

std::string_view name_of(StepKind kind) {
  switch (kind) {
    case StepKind::Generated: return "generated";
    case StepKind::User: return "user";
    case StepKind::Library: return "library";
    case StepKind::Fallback: return "fallback";
  }
  TF_FAIL("unknown kind of step");
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  Printer(out, program).print();
  return out;
}

}  // namespace tilefuse::runtime
