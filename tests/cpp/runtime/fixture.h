#pragma once

#include <gtest/gtest.h>

#include <map>

#include "runtime/test_host.h"

namespace tilefuse::runtime::testing {

using Floats = std::vector<float>;

/// Builds a Program by hand, and runs it on the test host.
class ProgramTest : public ::testing::Test {
 protected:
  Slot constant(int64_t value) {
    const auto [found, fresh] = constants_.try_emplace(value);
    if (fresh) found->second = add({.kind = sym::Instruction::Kind::Constant, .constant = value});
    return found->second;
  }
  Slot symbol() { return add({.kind = sym::Instruction::Kind::Symbol}); }
  Slot apply(sym::Fn fn, Slot a, Slot b = 0) {
    return add({.kind = sym::Instruction::Kind::Apply, .fn = fn, .a = a, .b = b});
  }

  /// Contiguous floats.
  BufferId buffer(Storage storage, const std::vector<Slot>& sizes, int first_step, int last_step) {
    Buffer made{
        .storage = storage, .sizes = sizes, .first_step = first_step, .last_step = last_step};
    made.strides.resize(sizes.size());
    Slot count = constant(1);
    for (size_t axis = sizes.size(); axis-- > 0;) {
      made.strides[axis] = count;
      count = apply(sym::Fn::Mul, count, sizes[axis]);
    }
    made.bytes = apply(sym::Fn::Mul, count, constant(4));
    program.buffers.push_back(std::move(made));
    return static_cast<BufferId>(program.buffers.size() - 1);
  }
  BufferId input(const std::vector<Slot>& sizes, int last_step) {
    const BufferId id = buffer(Storage::Input, sizes, 0, last_step);
    program.inputs.emplace_back(BufferRef{id});
    return id;
  }
  Slot scalar_input(ScalarRef::Type type = ScalarRef::Type::Int) {
    const Slot slot = symbol();
    program.inputs.emplace_back(ScalarRef{slot, type});
    return slot;
  }
  TensorRef whole(BufferId id) {
    const Buffer& found = program.buffers[id];
    return {id, found.dtype, found.sizes, found.strides, constant(0)};
  }
  template <typename Action>
  Step& step(Action action) {
    return program.steps.emplace_back(
        Step{.name = cat("step", program.steps.size()), .action = std::move(action)});
  }

  std::unique_ptr<Executable> load(std::shared_ptr<Specializer> specializer = nullptr,
                                   std::vector<Value> constants = {}) {
    return std::make_unique<Executable>(program, std::move(specializer), std::move(constants), host,
                                        pool);
  }
  static std::vector<Value> run(Executable& executable, std::vector<Value> inputs,
                                const TestFallbacks::Function& fallback = nullptr) {
    TestFallbacks fallbacks(fallback);
    return executable.run(inputs, {.fallbacks = &fallbacks});
  }
  /// The message of the UserError that `action` throws.
  static std::string error_of(const std::function<void()>& action) {
    try {
      action();
    } catch (const UserError& error) {
      return error.what();
    }
    return "no error";
  }

  Program program;
  TestHost host;
  ArenaPool pool{host};

 private:
  Slot add(sym::Instruction instruction) {
    program.tape.push_back(instruction);
    return static_cast<Slot>(program.tape.size() - 1);
  }

  std::map<int64_t, Slot> constants_;
};

}  // namespace tilefuse::runtime::testing
