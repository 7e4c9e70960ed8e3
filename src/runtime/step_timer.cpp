#include "runtime/step_timer.h"

#include <chrono>

#include "runtime/frame.h"

namespace tilefuse::runtime {
namespace {

/// The GPU that the step works on, if any.
Device device_of(const Program& program, const Step& step) {
  Device found;
  const auto note = [&](const auto& ref) {
    if constexpr (requires { ref.buffer; }) {
      if (!program.buffers[ref.buffer].device.is_cpu()) found = program.buffers[ref.buffer].device;
    }
  };
  std::visit(Overloaded{
                 [&](const Launch& launch) { found = launch.device; },
                 [&](const Matmul& matmul) { note(matmul.out); },
                 [&](const LibraryCall& call) {
                   for (const auto& argument : call.arguments) std::visit(note, argument.value);
                 },
                 [&](const Fallback& call) {
                   for (const Operand& operand : call.operands) std::visit(note, operand);
                   for (const Binding& result : call.results) std::visit(note, result);
                 },
                 [](const auto&) {},
             },
             step.action);
  return found;
}

}  // namespace

StepTimer::StepTimer(const Program& program) : seconds_(program.steps.size()) {}

void StepTimer::around(int step, Frame& frame, const std::function<void()>& run) {
  const Device device = device_of(frame.program(), frame.program().steps[step]);
  if (device.is_cpu()) {
    const auto start = std::chrono::steady_clock::now();
    run();
    seconds_[step] =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return;
  }
  // The frame's own stream does not outlive a fallback, and the two contexts must nest.
  frame.leave_device();
  CudaStream stream(CudaDevice::get(device.index), frame.host().stream(device));
  const int64_t bytes = int64_t{4} * stream.device().attribute(CudaDriver::kDeviceCacheBytes);
  Tensor& ballast = ballast_[device.index];
  if (!ballast) ballast = frame.host().allocate_bytes(device, bytes);
  // This also keeps the device busy while the step is being queued.
  stream.clear(frame.host().describe(ballast).data, bytes);
  seconds_[step] = stream.time([&] {
    run();
    frame.leave_device();
  });
}

}  // namespace tilefuse::runtime
