#include "runtime/cuda/blas.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <vector>

#include "runtime/cuda/blas_api.h"
#include "support/error.h"

namespace tilefuse::runtime {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr size_t kMostPlans = 4096;

/// A row-major matrix as cuBLASLt, which is column-major, sees its transpose.
struct Stored {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t pitch = 0;
  int64_t batch_stride = 0;
  int32_t transposed = 0;
  uint32_t alignment = 0;

  auto operator<=>(const Stored&) const = default;
};

/// All that the choice of an algorithm depends on. cuBLASLt computes the transpose of our product,
/// so its A is our b.
struct Problem {
  std::array<Stored, 4> matrices;  ///< A, B, C and D.
  int32_t batch = 1;
  int type = 0;
  int compute_type = 0;
  uint32_t reductions = 0;
  bool bias = false;
  Activation activation = Activation::None;

  auto operator<=>(const Problem&) const = default;
};

/// Coarse, so that a shape does not get a plan for each address.
uint32_t alignment_of(const std::byte* data, int64_t batch_bytes) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | batch_bytes | 256;
  const auto exact = static_cast<uint32_t>(bits & -bits);
  return exact == 256 ? exact : std::min(exact, 16U);
}

std::optional<Stored> store(const Gemm& gemm, const Gemm::Matrix& matrix, int64_t rows,
                            int64_t columns) {
  // The stride of an axis of length 1 means nothing, and must not be passed on.
  Stored stored;
  if ((columns == 1 || matrix.column_stride == 1) && (rows == 1 || matrix.row_stride >= columns)) {
    stored = {columns, rows, rows == 1 ? columns : matrix.row_stride};
  } else if ((rows == 1 || matrix.row_stride == 1) && matrix.column_stride >= rows) {
    stored = {.rows = rows, .columns = columns, .pitch = matrix.column_stride, .transposed = 1};
  } else {
    return std::nullopt;
  }
  if (std::max(stored.pitch, stored.columns) > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  stored.batch_stride = gemm.batch == 1 ? 0 : matrix.batch_stride;
  stored.alignment = alignment_of(matrix.data, stored.batch_stride * size_of(gemm.dtype));
  return stored;
}

uint32_t reduction_mask(MatmulPrecision::Reduction reduction) {
  switch (reduction) {
    case MatmulPrecision::Reduction::InAnyType: return BlasApi::kReduceInAnyWay;
    case MatmulPrecision::Reduction::InFloat32: return BlasApi::kReduceInComputeType;
    case MatmulPrecision::Reduction::Never: break;
  }
  return 0;
}

bool adds(const Gemm& gemm) { return gemm.addend && gemm.beta != 0; }

std::optional<Problem> pose(const Gemm& gemm, const MatmulPrecision& precision) {
  if (gemm.depth == 0 || gemm.alpha == 0 || gemm.batch > std::numeric_limits<int32_t>::max()) {
    return std::nullopt;
  }
  Problem problem{.batch = static_cast<int32_t>(gemm.batch),
                  .compute_type = BlasApi::kComputeF32,
                  .reductions = BlasApi::kReduceInAnyWay,
                  .activation = gemm.activation};
  switch (gemm.dtype) {
    case DType::F16:
      // That setting only allows less precision, and the host would apply no activation.
      if (precision.f16_accumulation && gemm.activation == Activation::None) return std::nullopt;
      problem.type = BlasApi::kF16;
      problem.reductions = reduction_mask(precision.f16);
      break;
    case DType::BF16:
      problem.type = BlasApi::kBF16;
      problem.reductions = reduction_mask(precision.bf16);
      break;
    case DType::F32:
      problem.type = BlasApi::kF32;
      if (precision.tf32) problem.compute_type = BlasApi::kComputeTF32;
      break;
    case DType::F64:
      problem.type = BlasApi::kF64;
      problem.compute_type = BlasApi::kComputeF64;
      break;
    default: return std::nullopt;
  }

  const auto a = store(gemm, gemm.a, gemm.rows, gemm.depth);
  const auto b = store(gemm, gemm.b, gemm.depth, gemm.columns);
  const auto out = store(gemm, gemm.out, gemm.rows, gemm.columns);
  auto addend = out;
  if (adds(gemm)) {
    const Gemm::Matrix& given = *gemm.addend;
    // cuBLASLt takes a bias to be as aligned as the output.
    problem.bias = gemm.beta == 1 && gemm.batch == 1 && (gemm.rows == 1 || given.row_stride == 0) &&
                   gemm.columns > 1 && given.column_stride == 1 &&
                   alignment_of(given.data, 0) >= 16;
    if (!problem.bias) addend = store(gemm, given, gemm.rows, gemm.columns);
  }
  if (!a || !b || !addend || !out || addend->transposed || out->transposed) return std::nullopt;
  problem.matrices = {*b, *a, *addend, *out};
  return problem;
}

uint32_t epilogue_of(const Problem& problem) {
  const uint32_t bias = problem.bias ? BlasApi::kAddBias : 0;
  if (problem.activation == Activation::TanhGelu) return bias | BlasApi::kGelu;
  return problem.bias ? bias : BlasApi::kNoEpilogue;
}

using Descriptor = std::unique_ptr<void, BlasApi::Destroy>;

/// The descriptors and the algorithm for one Problem.
class Plan {
 public:
  Plan(const BlasApi& api, void* handle, const Problem& problem, const std::byte* bias)
      : api_(api), handle_(handle), operation_(nullptr, api.destroy_operation) {
    void* made = nullptr;
    wide_ = problem.type == BlasApi::kF64;
    check(api.create_operation(&made, problem.compute_type, wide_ ? BlasApi::kF64 : BlasApi::kF32));
    operation_.reset(made);
    set(api.set_operation, operation_, BlasApi::kTransposeA, problem.matrices[0].transposed);
    set(api.set_operation, operation_, BlasApi::kTransposeB, problem.matrices[1].transposed);
    set(api.set_operation, operation_, BlasApi::kEpilogue, epilogue_of(problem));
    if (problem.bias) set(api.set_operation, operation_, BlasApi::kBiasPointer, bias);

    check(api.create_preference(&made));
    const Descriptor preference(made, api.destroy_preference);
    set(api.set_preference, preference, BlasApi::kMostWorkspace, kWorkspaceBytes);
    set(api.set_preference, preference, BlasApi::kReductions, problem.reductions);
    int alignment_attribute = BlasApi::kAlignmentOfA;
    for (const Stored& matrix : problem.matrices) {
      check(api.create_layout(&made, problem.type, matrix.rows, matrix.columns, matrix.pitch));
      const Descriptor& layout = layouts_.emplace_back(made, api.destroy_layout);
      if (problem.batch > 1) {
        set(api.set_layout, layout, BlasApi::kBatchCount, problem.batch);
        set(api.set_layout, layout, BlasApi::kBatchStride, matrix.batch_stride);
      }
      set(api.set_preference, preference, alignment_attribute++, matrix.alignment);
    }

    int found = 0;
    const BlasApi::Status status =
        api.choose(handle, operation_.get(), layouts_[0].get(), layouts_[1].get(),
                   layouts_[2].get(), layouts_[3].get(), preference.get(), 1, &choice_, &found);
    usable_ = status == 0 && found > 0;
  }

  bool usable() const { return usable_; }

  void run(const Gemm& gemm, bool bias, void* stream, const CudaBlas::Scratch& scratch) {
    const bool accumulates = adds(gemm) && !bias;
    const std::array<double, 2> wide{gemm.alpha, accumulates ? gemm.beta : 0};
    const std::array<float, 2> narrow{static_cast<float>(wide[0]), static_cast<float>(wide[1])};
    const auto scale = [&](int which) -> const void* {
      if (wide_) return &wide[which];
      return &narrow[which];
    };
    const size_t bytes = choice_.workspace_bytes;
    std::byte* workspace = bytes > 0 ? scratch(static_cast<int64_t>(bytes)) : nullptr;

    // The bias's address is part of the shared descriptor.
    const std::lock_guard lock(mutex_);
    if (bias) set(api_.set_operation, operation_, BlasApi::kBiasPointer, gemm.addend->data);
    check(api_.matmul(handle_, operation_.get(), scale(0), gemm.b.data, layouts_[0].get(),
                      gemm.a.data, layouts_[1].get(), scale(1),
                      accumulates ? gemm.addend->data : gemm.out.data, layouts_[2].get(),
                      gemm.out.data, layouts_[3].get(), &choice_.algorithm, workspace, bytes,
                      stream));
  }

 private:
  void check(BlasApi::Status status) const {
    if (status != 0) fail(ErrorKind::Runtime, "cuBLASLt error: ", api_.status_string(status));
  }

  template <typename T>
  void set(BlasApi::SetAttribute setter, const Descriptor& descriptor, int attribute, T value) {
    check(setter(descriptor.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
  }

  const BlasApi& api_;
  void* handle_;
  Descriptor operation_;
  std::vector<Descriptor> layouts_;
  BlasApi::Choice choice_{};
  bool wide_ = false;
  bool usable_ = false;
  std::mutex mutex_;
};

}  // namespace

struct CudaBlas::State {
  const BlasApi* api = BlasApi::get();
  void* handle = nullptr;
  std::mutex mutex;
  std::map<Problem, std::shared_ptr<Plan>> plans;

  std::shared_ptr<Plan> plan_for(const Problem& problem, const std::byte* bias) {
    const std::lock_guard lock(mutex);
    if (const auto found = plans.find(problem); found != plans.end()) return found->second;
    if (plans.size() == kMostPlans) plans.clear();
    auto plan = std::make_shared<Plan>(*api, handle, problem, bias);
    plans.emplace(problem, plan);
    return plan;
  }
};

CudaBlas::CudaBlas() : state_(std::make_unique<State>()) {
  if (state_->api != nullptr && state_->api->create(&state_->handle) != 0) state_->api = nullptr;
}

CudaBlas::~CudaBlas() = default;

bool CudaBlas::takes(const Gemm& gemm, const MatmulPrecision& precision) {
  const std::optional<Problem> problem = pose(gemm, precision);
  return state_->api != nullptr && problem &&
         state_->plan_for(*problem, problem->bias ? gemm.addend->data : nullptr)->usable();
}

bool CudaBlas::run(const Gemm& gemm, const MatmulPrecision& precision, void* stream,
                   const Scratch& scratch) {
  const std::optional<Problem> problem = pose(gemm, precision);
  if (state_->api == nullptr || !problem) return false;
  const auto plan = state_->plan_for(*problem, problem->bias ? gemm.addend->data : nullptr);
  if (!plan->usable()) return false;
  plan->run(gemm, problem->bias, stream, scratch);
  return true;
}

}  // namespace tilefuse::runtime
