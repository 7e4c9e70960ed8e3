#include "runtime/matmul.h"

#include <algorithm>
#include <utility>

namespace tilefuse::runtime {
namespace {

Gemm::Matrix matrix_of(const TensorRef& ref, const Frame& frame) {
  const size_t rank = ref.strides.size();
  return {frame.address(ref), rank == 3 ? frame[ref.strides[0]] : 0, frame[ref.strides[rank - 2]],
          frame[ref.strides[rank - 1]]};
}

}  // namespace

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
      .activation = matmul.activation,
  };
  if (matmul.addend) gemm.addend = matrix_of(*matmul.addend, frame);
  return gemm;
}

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
    CudaStream& stream = frame.stream(device);
    Gemm gemm = gemm_of(matmul, frame);
    Tensor bias;
    if (gemm.activation != Activation::None && gemm.addend &&
        reinterpret_cast<uintptr_t>(gemm.addend->data) % 16 != 0) {
      // cuBLASLt takes only an aligned bias.
      const int64_t bytes = gemm.columns * size_of(gemm.dtype);
      bias = frame.host().allocate_bytes(device, bytes);
      std::byte* aligned = frame.host().describe(bias).data;
      stream.copy(aligned, std::exchange(gemm.addend->data, aligned), bytes);
    }
    const auto scratch = [&](int64_t bytes) { return frame.scratch(device, bytes); };
    if (stream.device().blas().run(gemm, precision, stream.handle(), scratch)) return;
  }
  if (matmul.activation != Activation::None) {
    fail(ErrorKind::Unsupported, "cuBLASLt is missing, or has no matmul with an activation for ",
         device);
  }
  frame.host().matmul(frame.view(matmul.out), frame.view(matmul.a), frame.view(matmul.b),
                      matmul.addend ? frame.view(*matmul.addend) : Tensor(), matmul.alpha,
                      matmul.beta);
}

}  // namespace tilefuse::runtime
