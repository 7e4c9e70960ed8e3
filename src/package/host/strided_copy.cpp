#include "package/host/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

namespace tilefuse::package {
namespace {

/// Its strides count bytes.
struct Loop {
  int64_t size = 1;
  int64_t to = 0;
  int64_t from = 0;
};

/// Loops, innermost first, around the copy of `run` adjacent bytes.
struct Nest {
  int64_t run;
  std::vector<Loop> loops;
};

/// Adjacent elements join the run while it stays within `longest_run`.
Nest nest_of(const runtime::Layout& to, const runtime::Layout& from, int64_t longest_run) {
  const int width = size_of(to.dtype);
  std::vector<Loop> axes;
  for (size_t axis = 0; axis < to.sizes.size(); ++axis) {
    if (to.sizes[axis] == 0) return {0, {}};
    if (to.sizes[axis] == 1) continue;
    axes.push_back({to.sizes[axis], to.strides[axis] * width, from.strides[axis] * width});
  }
  std::ranges::sort(axes, {}, [](const Loop& loop) { return std::abs(loop.to); });
  Nest nest{width, {}};
  for (const Loop& axis : axes) {
    Loop* inner = nest.loops.empty() ? nullptr : &nest.loops.back();
    if (!inner && axis.to == nest.run && axis.from == nest.run &&
        nest.run * axis.size <= longest_run) {
      nest.run *= axis.size;
    } else if (inner && axis.to == inner->to * inner->size &&
               axis.from == inner->from * inner->size) {
      inner->size *= axis.size;
    } else {
      nest.loops.push_back(axis);
    }
  }
  return nest;
}

template <typename Body>
void walk(std::span<const Loop> loops, std::byte* to, const std::byte* from, const Body& body) {
  if (loops.empty()) return body(to, from);
  const Loop& outer = loops.back();
  for (int64_t i = 0; i < outer.size; ++i) {
    walk(loops.first(loops.size() - 1), to + i * outer.to, from + i * outer.from, body);
  }
}

constexpr size_t kLoopsOnGpu = 6;
constexpr int kWarps = 8;

// Each thread copies the run at one index of the loops. The driver compiles this for any GPU.
constexpr const char* kCopyKernel = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry tilefuse_copy(.param .u64 to, .param .u64 from, .param .u64 count,
                              .param .u64 run, .param .align 8 .b8 loops[144]) {
  .reg .pred %done;
  .reg .u16 %byte;
  .reg .u32 %block, %width, %thread;
  .reg .u64 %to, %from, %index, %left, %loop, %size, %stride, %outer, %digit;
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, %width, %index;
  ld.param.u64 %left, [count];
  setp.ge.u64 %done, %index, %left;
  @%done ret;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  mov.u64 %loop, loops;
NEXT_LOOP:
  ld.param.u64 %size, [%loop];
  div.u64 %outer, %index, %size;
  mul.lo.u64 %digit, %outer, %size;
  sub.u64 %digit, %index, %digit;
  ld.param.u64 %stride, [%loop + 8];
  mad.lo.u64 %to, %digit, %stride, %to;
  ld.param.u64 %stride, [%loop + 16];
  mad.lo.u64 %from, %digit, %stride, %from;
  add.u64 %loop, %loop, 24;
  mov.u64 %index, %outer;
  setp.eq.u64 %done, %index, 0;
  @!%done bra NEXT_LOOP;
  ld.param.u64 %left, [run];
NEXT_BYTE:
  ld.global.u8 %byte, [%from];
  st.global.u8 [%to], %byte;
  add.u64 %from, %from, 1;
  add.u64 %to, %to, 1;
  sub.u64 %left, %left, 1;
  setp.eq.u64 %done, %left, 0;
  @!%done bra NEXT_BYTE;
  ret;
}
)";
static_assert(sizeof(std::array<Loop, kLoopsOnGpu>) == 144);

}  // namespace

void copy_on_cpu(const runtime::TensorInfo& to, const runtime::TensorInfo& from) {
  const Nest nest = nest_of(to.layout, from.layout, INT64_MAX);
  if (nest.run == 0) return;
  walk(nest.loops, to.data, from.data, [&](std::byte* target, const std::byte* source) {
    // A constant length makes the most common element one instruction.
    nest.run == 4 ? std::memcpy(target, source, 4) : std::memcpy(target, source, nest.run);
  });
}

void copy_on_gpu(const runtime::TensorInfo& to, const runtime::TensorInfo& from,
                 runtime::CudaStream& stream) {
  if (const Nest whole = nest_of(to.layout, from.layout, INT64_MAX); whole.loops.empty()) {
    if (whole.run > 0) stream.copy(to.data, from.data, whole.run);
    return;
  }
  Nest nest = nest_of(to.layout, from.layout, 0);
  std::array<Loop, kLoopsOnGpu> inner;
  const size_t depth = std::min(nest.loops.size(), kLoopsOnGpu);
  std::copy_n(nest.loops.begin(), depth, inner.begin());
  int64_t count = 1;
  for (const Loop& loop : inner) count *= loop.size;

  const runtime::CudaCode code{.cubin = kCopyKernel, .entry = "tilefuse_copy", .num_warps = kWarps};
  const auto function = stream.device().load(code);
  function->stays = true;
  constexpr int64_t kThreads = int64_t{kWarps} * 32;
  walk(std::span(nest.loops).subspan(depth), to.data, from.data,
       [&](std::byte* target, const std::byte* source) {
         std::array<void*, 5> params{static_cast<void*>(&target), static_cast<void*>(&source),
                                     &count, &nest.run, &inner};
         stream.launch(code, function->handle, {(count + kThreads - 1) / kThreads, 1, 1},
                       params.data());
       });
}

}  // namespace tilefuse::package
