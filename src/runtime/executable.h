#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/arena_pool.h"
#include "runtime/facts.h"
#include "runtime/host.h"
#include "runtime/launcher.h"
#include "runtime/precision.h"
#include "runtime/program.h"
#include "runtime/replay/replayer.h"
#include "runtime/workspace.h"

namespace tilefuse::runtime {

struct StepRecord {
  int step = 0;
  std::string detail;       ///< The label of the config that a launch chose.
  std::string reason = {};  ///< Why it runs, if it begins the way that a Choice took.

  // Of a launch: what picks its kernel, and what that kernel takes on a GPU.
  int config = 0;
  VariantKey key = {};
  int registers = 0;
  int spills = 0;
};

/// Sees each step of one call.
class StepObserver {
 public:
  virtual ~StepObserver() = default;

  /// Must call `run` once. For a step that a CUDA graph has replayed, that does nothing.
  virtual void around(int step, Frame& frame, const std::function<void()>& run) = 0;
  virtual bool allows_graphs() const = 0;
};

/// What one call needs beside its inputs.
struct CallOptions {
  Fallbacks* fallbacks = nullptr;  ///< Needed if the Program has any.
  MatmulPrecision precision;
  std::vector<StepRecord>* record = nullptr;  ///< If there is one, it gets the steps that ran.
  std::vector<int64_t>* values = nullptr;     ///< If there is one, it gets those of the tape.
  StepObserver* observer = nullptr;
  Lanes* lanes = nullptr;        ///< If there are any, CUDA graphs may replace launches.
  int64_t library_settings = 0;  ///< Changes whenever the host's library calls would.
  /// Whether an input with other strides than the Program's is copied, instead of refused.
  bool conforms_inputs = false;
};

/// A Program that is ready to run. Many threads may run it at once, and a fallback may run it
/// again.
class Executable {
 public:
  /// The host and the pool must outlive it.
  Executable(Program program, std::shared_ptr<Specializer> specializer,
             std::vector<Value> constants, Host& host, ArenaPool& pool);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const Program& program() const { return program_; }
  const ProgramFacts& facts() const { return facts_; }
  bool can_replay() const { return replayer_ != nullptr; }
  /// How many steps have run as part of a CUDA graph.
  int64_t replayed_steps() const { return replayer_ ? replayer_->replayed_steps() : 0; }

  /// Consumes the inputs: one that is owned is released after its last step. An output may be
  /// borrowed from a borrowed input, a constant or an earlier output.
  std::vector<Value> run(std::span<Value> inputs, const CallOptions& options);

 private:
  void run_with_graphs(Replayer::Call& replay, Frame& frame, const CallOptions& options);
  void run_step(int index, Frame& frame, const CallOptions& options);
  void act(int index, Frame& frame, const CallOptions& options);
  StepRecord record_launch(int index, int config, Frame& frame);

  Program program_;
  ProgramFacts facts_;
  std::vector<Value> constants_;
  Host& host_;
  ArenaPool& pool_;
  WorkspacePlanner planner_;
  KernelTable kernels_;
  std::vector<std::unique_ptr<Launcher>> launchers_;  ///< By step.
  std::unique_ptr<Replayer> replayer_;
};

}  // namespace tilefuse::runtime
