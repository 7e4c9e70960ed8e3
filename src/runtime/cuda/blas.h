#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include "runtime/precision.h"
#include "runtime/program.h"
#include "support/dtype.h"

namespace tilefuse::runtime {

/// out = alpha * a @ b + beta * addend, over a batch, with its sizes and addresses known.
struct Gemm {
  struct Matrix {
    std::byte* data = nullptr;
    int64_t batch_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };

  DType dtype = DType::F32;
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix a;
  Matrix b;
  std::optional<Matrix> addend;
  Matrix out;
  double alpha = 1;
  double beta = 1;
  Activation activation = Activation::None;
};

/// cuBLASLt on one device, with its choice of algorithm remembered per shape. Many threads may use
/// it at once.
class CudaBlas {
 public:
  /// Gives device memory that the matmul may use while it runs.
  using Scratch = std::function<std::byte*(int64_t bytes)>;

  CudaBlas();
  ~CudaBlas();

  /// False if cuBLASLt is missing or has nothing for the product.
  bool takes(const Gemm& gemm, const MatmulPrecision& precision);
  /// Queues the product, or gives false as `takes` would.
  bool run(const Gemm& gemm, const MatmulPrecision& precision, void* stream,
           const Scratch& scratch);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilefuse::runtime
