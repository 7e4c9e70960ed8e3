#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include "cpu/compile.h"
#include "runtime/cpu_kernel.h"
#include "tile/builder.h"

namespace tilefuse::cpu::testing {

using Body = std::function<void(tile::Builder&, const tile::Values& params)>;

inline tile::Module make_kernel(const std::vector<tile::Type>& params, const Body& body,
                                bool restrict = true) {
  tile::Module module;
  module.functions.emplace_back().name = "test";
  tile::Builder builder(module.kernel());
  tile::Values values;
  for (const tile::Type& type : params) {
    tile::Attributes attrs;
    if (restrict && type.is_pointer()) attrs.set("tf.restrict", int64_t{1});
    values.push_back(builder.add_param(type, cat("p", values.size()), attrs));
  }
  body(builder, values);
  builder.finish();
  return module;
}

/// `out[i] = function(in[i])`, with the parameters (in, out, length).
inline tile::Module make_map(
    tile::Scalar from, tile::Scalar to,
    const std::function<tile::Value(tile::Builder&, tile::Value)>& function) {
  return make_kernel({pointer_to(from), pointer_to(to), {tile::Scalar::I64}},
                     [&](tile::Builder& b, const tile::Values& p) {
                       const tile::Shape shape{b.extent(p[2])};
                       const tile::Value one = b.integer(tile::Scalar::I64, 1);
                       b.store(b.strided(p[1], {one}, shape),
                               function(b, b.load(b.strided(p[0], {one}, shape))));
                     });
}

template <typename T>
uint64_t word(const T& argument) {
  if constexpr (std::is_integral_v<T>) {
    return argument;
  } else {
    return reinterpret_cast<uint64_t>(argument.data());
  }
}

/// Arguments are integers and containers.
template <typename... Args>
void launch(const runtime::CpuKernel& kernel, int64_t programs, Args&&... args) {
  runtime::CallingThread threads;
  kernel.launch(std::vector<uint64_t>{word(args)...}, {programs, 1, 1}, threads);
}

/// The host, and other targets whose code it can run.
inline std::vector<Target> runnable_targets() {
  const Target host = Target::host();
  std::vector<Target> targets{host};
  if (host.is_x86()) targets.push_back({host.triple, "x86-64", ""});
  if (host.has("avx512bw")) {
    targets.push_back(Target::avx2());
  } else if (host.has("avx2")) {
    // The back end plans for AVX-512, while LLVM, for which the last word counts, emits AVX2.
    targets.push_back({host.triple, "x86-64-v3", Target::avx512().features + ",-avx512f"});
  }
  return targets;
}

}  // namespace tilefuse::cpu::testing
