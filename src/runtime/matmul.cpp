#include "runtime/matmul.h"

#include <algorithm>

#include "runtime/cuda/blas.h"

namespace tilefuse::runtime {
namespace {

Gemm::Matrix matrix_of(const TensorRef& ref, const Frame& frame) {
  const size_t rank = ref.strides.size();
  return {frame.address(ref), rank == 3 ? frame[ref.strides[0]] : 0, frame[ref.strides[rank - 2]],
          frame[ref.strides[rank - 1]]};
}

Gemm gemm_of(const Matmul& matmul, const Frame& frame) {
  const std::vector<Slot>& sizes = matmul.out.sizes;
  const size_t rank = sizes.size();
  Gemm gemm{
      .dtype = matmul.out.dtype,
      .batch = rank == 3 ? frame[sizes[0]] : 1,
      .rows = frame[sizes[rank - 2]],
      .columns = frame[sizes[rank - 1]],
      .depth = frame[matmul.a.sizes[rank - 1]],
      .a = matrix_of(matmul.a, frame),
      .b = matrix_of(matmul.b, frame),
      .out = matrix_of(matmul.out, frame),
      .alpha = matmul.alpha,
      .beta = matmul.beta,
  };
  if (matmul.addend) gemm.addend = matrix_of(*matmul.addend, frame);
  return gemm;
}

}  // namespace

void run_matmul(const Matmul& matmul, const MatmulPrecision& precision, Frame& frame) {
  const size_t rank = matmul.out.sizes.size();
  const auto fits = [&](const TensorRef& ref) {
    return ref.sizes.size() == rank && ref.dtype == matmul.out.dtype;
  };
  TF_CHECK((rank == 2 || rank == 3) && fits(matmul.a) && fits(matmul.b) &&
           (!matmul.addend || fits(*matmul.addend)));
  if (std::ranges::any_of(matmul.out.sizes, [&](Slot size) { return frame[size] == 0; })) return;

  const Device device = frame.program().buffers[matmul.out.buffer].device;
  if (!device.is_cpu()) {
    const CudaStream& stream = frame.stream(device);
    const auto scratch = [&](int64_t bytes) { return frame.scratch(device, bytes); };
    if (stream.device().blas().run(gemm_of(matmul, frame), precision, stream.handle(), scratch)) {
      return;
    }
  }
  frame.host().matmul(frame.view(matmul.out), frame.view(matmul.a), frame.view(matmul.b),
                      matmul.addend ? frame.view(*matmul.addend) : Tensor(), matmul.alpha,
                      matmul.beta);
}

}  // namespace tilefuse::runtime
