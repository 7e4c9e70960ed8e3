#include "runtime/replay/branches.h"

#include <algorithm>
#include <vector>

#include "runtime/matmul.h"

namespace tilefuse::runtime {
namespace {

// A result with more elements than this keeps a large GPU busy by itself.
constexpr int64_t kLargestResult = int64_t{1} << 20;

// Buffers whose lifetimes do not meet may share memory, so this goes by addresses.
bool overlap(BufferId a, BufferId b, const Frame& frame) {
  const auto end = [&](BufferId id) {
    return frame.address(id) + frame[frame.program().buffers[id].bytes];
  };
  return frame.address(a) < end(b) && frame.address(b) < end(a);
}

bool disturbs(const Matmul& writer, const Matmul& other, const Frame& frame) {
  const auto hits = [&](const TensorRef& ref) {
    return overlap(writer.out.buffer, ref.buffer, frame);
  };
  return hits(other.a) || hits(other.b) || hits(other.out) || (other.addend && hits(*other.addend));
}

}  // namespace

int record_branches(std::span<const Step> steps, std::span<void* const> spare_streams,
                    const MatmulPrecision& precision, Frame& frame) {
  std::vector<const Matmul*> matmuls;
  std::vector<Gemm> gemms;
  for (const Step& step : steps.first(std::min(steps.size(), spare_streams.size() + 1))) {
    const auto* matmul = std::get_if<Matmul>(&step.action);
    if (matmul == nullptr || step.enabled) break;
    const Gemm gemm = gemm_of(*matmul, frame);
    const int64_t elements = gemm.batch * gemm.rows * gemm.columns;
    const Device device = frame.program().buffers[matmul->out.buffer].device;
    const auto depends = [&](const Matmul* other) {
      return disturbs(*matmul, *other, frame) || disturbs(*other, *matmul, frame);
    };
    if (elements == 0 || elements > kLargestResult || std::ranges::any_of(matmuls, depends) ||
        !frame.stream(device).device().blas().takes(gemm, precision)) {
      break;
    }
    matmuls.push_back(matmul);
    gemms.push_back(gemm);
  }
  if (gemms.size() < 2) return 0;

  const Device device = frame.program().buffers[matmuls[0]->out.buffer].device;
  CudaStream& trunk = frame.stream(device);
  const std::span<void* const> branches = spare_streams.first(gemms.size() - 1);
  std::vector<Tensor> scratch;  // Each branch has its own, until they have joined.
  const auto allocate = [&](int64_t bytes) {
    return frame.host()
        .describe(scratch.emplace_back(frame.host().allocate_bytes(device, bytes)))
        .data;
  };
  for (void* branch : branches) trunk.order(trunk.handle(), branch);
  for (size_t i = 0; i < gemms.size(); ++i) {
    trunk.device().blas().run(gemms[i], precision, i == 0 ? trunk.handle() : branches[i - 1],
                              allocate);
  }
  for (void* branch : branches) trunk.order(branch, trunk.handle());
  return static_cast<int>(gemms.size());
}

}  // namespace tilefuse::runtime
