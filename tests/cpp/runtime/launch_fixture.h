#pragma once

#include "cpu/compile.h"
#include "runtime/fixture.h"
#include "runtime/tuning_cache.h"
#include "tile/text.h"

namespace tilefuse::runtime::testing {

/// Adds `step` to x[program], after `delay` additions of zero that take time and change nothing.
inline Kernel add_kernel(int delay = 0) {
  const std::string text = cat(R"(module {
    tt.func public @add(%x: !tt.ptr<f32>, %step: f32) {
      %first = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %zero = arith.constant 0.0 : f32
      %delay = arith.constant )",
                               delay, R"( : i32
      %program = tt.get_program_id x : i32
      %at = tt.addptr %x, %program : !tt.ptr<f32>, i32
      scf.for %i = %first to %delay step %one : i32 {
        %old = tt.atomic_rmw fadd, acq_rel, gpu, %at, %zero : (!tt.ptr<f32>, f32) -> f32
      }
      %value = tt.load %at : !tt.ptr<f32>
      %sum = arith.addf %value, %step : f32
      tt.store %at, %sum : !tt.ptr<f32>
      tt.return
    }
  })");
  return {{{0, ParamType::Pointer}, {1, ParamType::F32}}, cpu::compile(tile::parse(text), {})};
}

class RecordingSpecializer final : public Specializer {
 public:
  std::optional<Kernel> specialize(int /*step*/, int config, const VariantKey& key) override {
    keys.push_back(key);
    if (config == refused) return std::nullopt;
    return add_kernel();
  }
  TuningCache* tuning_cache() override { return tuning ? &*tuning : nullptr; }

  std::optional<TuningCache> tuning;
  std::vector<VariantKey> keys;
  int refused = -1;
};

/// x += 0.5, in place, with one config per label.
class LaunchTest : public ProgramTest {
 protected:
  Launch& build(const std::vector<std::string>& labels) {
    n = symbol();
    x = input({n}, 1);
    program.outputs = {BufferRef{x}};
    Launch launch{.arguments = {{x, constant(0)}, {std::nullopt, constant(sym::real_bits(0.5))}}};
    for (const std::string& label : labels) {
      launch.configs.push_back({label, {n, constant(1), constant(1)}});
    }
    launch.tuning.written = {x};
    return std::get<Launch>(step(std::move(launch)).action);
  }
  void give(Config& config, Kernel kernel) {
    config.variants.push_back({{0, 0}, static_cast<int>(program.kernels.size())});
    program.kernels.push_back(std::move(kernel));
  }
  /// Two ways to add, each with two configs to tune and variants to compile, beside a workspace
  /// and a tiling to check. Every size needs something new of the state that calls share.
  void build_with_all_shared_state() {
    Launch launch = build({"a", "b"});
    launch.arguments.push_back({std::nullopt, n, Specialize::Triton});
    launch.tuning.key = {apply(sym::Fn::Min, n, constant(20))};
    launch.tuning.identity = "add";
    program.buffers[x].last_step = 2;
    buffer(Storage::Workspace, {n}, 0, 1);
    program.steps.clear();
    Choice& choice = program.choices.emplace_back(Choice{.size = n, .identity = "ways"});
    for (int way = 0; way < 2; ++way) {
      choice.ways.push_back({cat("way ", way), way + 1, symbol()});
      step(launch).enabled = choice.ways.back().open;
    }
    const sym::Tiling none_of_n{.tape = {{.kind = sym::Instruction::Kind::Symbol}}, .inputs = {0}};
    program.tilings.push_back({none_of_n, {n}, symbol()});
  }
  bool adds_rightly(Executable& executable, int size) {
    const auto outputs = run(executable, values(host.floats({size}, Floats(size, 1))));
    return host.read(outputs[0]) == Floats(size, 1.5);
  }
  Floats add(Executable& executable, const Floats& start) {
    auto inputs = values(host.floats({std::ssize(start)}, start));
    record.clear();
    return host.read(executable.run(inputs, {.record = &record})[0]);
  }

  Slot n = 0;
  BufferId x = 0;
  std::vector<StepRecord> record;
  std::shared_ptr<RecordingSpecializer> specializer = std::make_shared<RecordingSpecializer>();
};

}  // namespace tilefuse::runtime::testing
