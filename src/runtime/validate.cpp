#include "runtime/validate.h"

#include <algorithm>

#include "runtime/facts.h"
#include "support/msgpack.h"

namespace tilefuse::runtime {
namespace {

using Kind = sym::Instruction::Kind;
using msgpack::require;

void require_index(int64_t index, size_t count, const char* what) {
  if (index < 0 || index >= count) msgpack::malformed("there is no ", what, ' ', index);
}

class TapeChecker {
 public:
  explicit TapeChecker(const sym::Tape& tape) : tape_(tape) {
    for (size_t i = 0; i < tape.size(); ++i) {
      if (tape[i].kind != Kind::Apply) continue;
      require_index(tape[i].a, i, "earlier slot");
      require_index(tape[i].b, i, "earlier slot");
    }
  }

  void slot(Slot slot) const { require_index(slot, tape_.size(), "slot"); }
  void slot(std::optional<Slot> given) const {
    if (given) slot(*given);
  }
  void slots(std::span<const Slot> all) const {
    for (const Slot one : all) slot(one);
  }
  void symbol(Slot given) const {
    slot(given);
    require(tape_[given].kind == Kind::Symbol, "a value is given to a slot that is no symbol");
  }

 private:
  const sym::Tape& tape_;
};

void check_tiling(const sym::Tiling& tiling) {
  const TapeChecker tape(tiling.tape);
  tape.slots(tiling.inputs);
  tape.slot(tiling.size);
  for (const sym::Tiling::Boxes& boxes : tiling.families) {
    require(std::max(boxes.loops.size(), boxes.axes.size()) <= kMostAxes, "a tiling is too deep");
    tape.slot(boxes.start);
    for (const auto [counter, extent] : boxes.loops) tape.slots({{counter, extent}});
    for (const auto [stride, count] : boxes.axes) tape.slots({{stride, count}});
  }
}

class Checker {
 public:
  explicit Checker(const Program& program) : program_(program), tape_(program.tape) {}

  void check_all() const {
    require(program_.object_count >= 0 && program_.object_count <= kMostObjects,
            "it has too many objects");
    for (const Kernel& kernel : program_.kernels) validate(kernel);
    check(program_.tilings);
    check(program_.buffers);
    check(program_.inputs);
    check(program_.constants);
    check(program_.steps);
    check(program_.outputs);
    check(program_.watches);
    check(program_.choices);
  }

 private:
  template <typename Item>
  void check(const std::vector<Item>& items) const {
    for (const Item& item : items) check(item);
  }
  template <typename... Alternatives>
  void check(const std::variant<Alternatives...>& value) const {
    std::visit([this](const auto& held) { this->check(held); }, value);
  }

  void buffer(BufferId id) const { require_index(id, program_.buffers.size(), "buffer"); }
  void shape(const std::vector<Slot>& sizes, const std::vector<Slot>& strides) const {
    require(sizes.size() == strides.size(), "a tensor's sizes and strides differ in number");
    require(sizes.size() <= kMostAxes, "a tensor has too many axes");
    tape_.slots(sizes);
    tape_.slots(strides);
  }

  static void check(std::monostate) {}
  static void check(Device device) {
    require_index(device.index, device.is_cpu() ? 1 : kMostDevices, "device");
  }
  void check(BufferRef ref) const { buffer(ref.buffer); }
  void check(ScalarRef ref) const { tape_.slot(ref.slot); }
  void check(ObjectRef ref) const { require_index(ref.index, program_.object_count, "object"); }
  void check(const TensorRef& ref) const {
    buffer(ref.buffer);
    shape(ref.sizes, ref.strides);
    tape_.slot(ref.offset);
  }

  void check(const TilingCheck& tiling) const {
    check_tiling(tiling.tiling);
    require(tiling.inputs.size() == tiling.tiling.inputs.size(), "a tiling lacks inputs");
    tape_.slots(tiling.inputs);
    tape_.symbol(tiling.symbol);
  }

  void check(const Buffer& memory) const {
    check(memory.device);
    shape(memory.sizes, memory.strides);
    tape_.slot(memory.bytes);
    require_index(memory.first_step, program_.steps.size() + 1, "step");
    require_index(memory.last_step, program_.steps.size() + 1, "step");
  }

  void check(const Step& step) const {
    tape_.slot(step.enabled);
    for (const int call : step.calls) require_index(call, program_.origins.size(), "call");
    check(step.action);
  }

  void check(const Variant& variant, const Launch& launch) const {
    require_index(variant.kernel, program_.kernels.size(), "kernel");
    require(variant.key.size() == launch.arguments.size(), "a variant's key has the wrong length");
    const Kernel& kernel = program_.kernels[variant.kernel];
    require(std::holds_alternative<CpuCode>(kernel.code) == launch.device.is_cpu(),
            "a kernel is for another device than its launch");
    for (const Param& param : kernel.params) {
      require_index(param.argument, launch.arguments.size(), "launch argument");
    }
  }

  void check(const Launch& launch) const {
    check(launch.device);
    for (const LaunchArgument& argument : launch.arguments) {
      if (argument.buffer) buffer(*argument.buffer);
      tape_.slot(argument.value);
    }
    require(!launch.configs.empty(), "a launch has no config");
    for (const Config& config : launch.configs) {
      tape_.slots(config.grid);
      tape_.slot(config.enabled);
      for (const Variant& variant : config.variants) check(variant, launch);
    }
    tape_.slots(launch.tuning.key);
    for (const BufferId id : launch.tuning.written) buffer(id);
    check(launch.tuning.reset_to_zero);
    tape_.slot(launch.work);
  }

  void check(const Matmul& matmul) const {
    const size_t rank = matmul.out.sizes.size();
    for (const TensorRef* ref :
         {&matmul.a, &matmul.b, &matmul.out, matmul.addend ? &*matmul.addend : &matmul.out}) {
      check(*ref);
      require(
          (rank == 2 || rank == 3) && ref->sizes.size() == rank && ref->dtype == matmul.out.dtype,
          "a matmul's operands do not fit each other");
    }
  }

  void check(const LibraryCall& call) const {
    for (const LibraryCall::Argument& argument : call.arguments) check(argument.value);
    check(call.results);
    for (const int result : call.integer_results) {
      require_index(result, call.results.size(), "result");
    }
  }

  void check(const Fallback& fallback) const {
    check(fallback.operands);
    check(fallback.results);
  }

  void check(const ReadScalar& read) const {
    check(read.source);
    tape_.slot(read.symbol);
  }

  void check(const Check& assertion) const { tape_.slot(assertion.condition); }

  void check(const Choice& choice) const {
    tape_.slot(choice.size);
    require(!choice.ways.empty(), "a choice has no way");
    int begin = choice.begin;
    for (const Choice::Way& way : choice.ways) {
      require_index(way.end, program_.steps.size() + 1, "step");
      require(0 <= begin && begin <= way.end, "a choice's ways are out of order");
      tape_.symbol(way.open);
      begin = way.end;
    }
  }

  void check(const Watch& watch) const {
    if (watch.step != -1) require_index(watch.step, program_.steps.size(), "step");
    if (watch.call != -1) require_index(watch.call, program_.origins.size(), "call");
    shape(watch.sizes, watch.strides);
    tape_.slot(watch.offset);
    buffer(watch.findings);
    require_index(watch.position, program_.watches.size(), "finding");
    for (const int other : watch.suspects) require_index(other, program_.watches.size(), "watch");
  }

  const Program& program_;
  TapeChecker tape_;
};

}  // namespace

void validate(const Kernel& kernel) {
  const auto* code = std::get_if<CudaCode>(&kernel.code);
  const size_t maps = std::ranges::count(kernel.params, ParamType::TensorMap, &Param::type);
  if (code == nullptr) return require(maps == 0, "a CPU kernel takes a tensor map");
  if (!code->refusal.empty()) return;
  require(code->tensor_maps.size() <= maps, "a kernel lacks a parameter for a tensor map");
  require(code->num_warps > 0 && code->num_ctas > 0 && code->shared_bytes >= 0 &&
              code->scratch_bytes >= 0,
          "a kernel asks for negative resources");
}

void validate(const Program& program) {
  Checker(program).check_all();
  // With every index in range, this follows each buffer's lifetime.
  try {
    const ProgramFacts facts(program);
  } catch (const InternalError& error) {
    msgpack::malformed(error.what());
  }
}

}  // namespace tilefuse::runtime
