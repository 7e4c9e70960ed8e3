#include "runtime/cuda/blas_api.h"

#include <optional>

#include "runtime/shared_library.h"

namespace tilefuse::runtime {
namespace {

std::optional<BlasApi> load_api() {
  const auto library = SharedLibrary::open({"libcublasLt.so.13", "libcublasLt.so.12"});
  if (!library) return std::nullopt;
  BlasApi api{};
  library->bind(api.create, "cublasLtCreate");
  library->bind(api.status_string, "cublasLtGetStatusString");
  library->bind(api.create_operation, "cublasLtMatmulDescCreate");
  library->bind(api.create_layout, "cublasLtMatrixLayoutCreate");
  library->bind(api.create_preference, "cublasLtMatmulPreferenceCreate");
  library->bind(api.set_operation, "cublasLtMatmulDescSetAttribute");
  library->bind(api.set_layout, "cublasLtMatrixLayoutSetAttribute");
  library->bind(api.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  library->bind(api.destroy_operation, "cublasLtMatmulDescDestroy");
  library->bind(api.destroy_layout, "cublasLtMatrixLayoutDestroy");
  library->bind(api.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  library->bind(api.choose, "cublasLtMatmulAlgoGetHeuristic");
  library->bind(api.matmul, "cublasLtMatmul");
  return api;
}

}  // namespace

const BlasApi* BlasApi::get() {
  static const std::optional<BlasApi> api = load_api();
  return api ? &*api : nullptr;
}

}  // namespace tilefuse::runtime
