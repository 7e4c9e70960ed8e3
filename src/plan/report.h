#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/inspection.h"
#include "runtime/executable.h"

/// Joins what a call did with what the compiler knew.
namespace tilefuse::plan {

/// What a report says of a step beyond its runtime::Step and its StepRecord.
struct StepReport {
  std::vector<int> producers;  ///< The records of the steps whose results it reads.
  std::vector<std::string> unfused;
  Device device;
  int64_t bytes = 0;  ///< These three are a Cost.
  int64_t flops = 0;
  DType dtype = DType::F32;
  std::string loops;   ///< Its Nest as text, or empty.
  std::string kernel;  ///< The tile IR of the variant that ran, or empty.
};

/// One for each record. `values` are those of the Program's tape in that call.
std::vector<StepReport> report_steps(const Inspection& inspection,
                                     std::span<const runtime::StepRecord> records,
                                     std::vector<int64_t> values);

/// The most memory that a call's own buffers hold at any step: its results and all between.
int64_t peak_bytes(const runtime::Program& program, std::span<const int64_t> values);

/// The positions of the inputs whose memory the graph writes.
std::vector<int> written_inputs(const Inspection& inspection);

}  // namespace tilefuse::plan
