#include "graph/scalar_op.h"

#include <array>

namespace tilefuse::graph {
namespace {

constexpr int kDivide = 4;
constexpr int kFunction = 16;

// In the order of ScalarOp.
constexpr auto kInfo = std::to_array<ScalarOpInfo>({
    {"cast", 1, 0},
    {"bitcast", 1, 0},
    {"where", 3, 1},
    {"add", 2, 1},
    {"sub", 2, 1},
    {"mul", 2, 1},
    {"div", 2, kDivide},
    {"fmod", 2, kFunction},
    {"fma", 3, 1},
    {"neg", 1, 1},
    {"abs", 1, 1},
    {"min", 2, 1},
    {"max", 2, 1},
    {"divisor", 1, 1},
    {"and", 2, 1},
    {"or", 2, 1},
    {"xor", 2, 1},
    {"shl", 2, 1},
    {"shr", 2, 1},
    {"philox", 2, 4 * kFunction},
    {"eq", 2, 1, true},
    {"ne", 2, 1, true},
    {"lt", 2, 1, true},
    {"le", 2, 1, true},
    {"floor", 1, 1},
    {"ceil", 1, 1},
    {"sqrt", 1, kDivide},
    {"trunc", 1, 1},
    {"rint", 1, 1},
    {"copysign", 2, 1},
    {"nextafter", 2, kFunction},
    {"rsqrt", 1, kDivide},
    {"exp", 1, kFunction},
    {"exp2", 1, kFunction},
    {"expm1", 1, kFunction},
    {"log", 1, kFunction},
    {"log2", 1, kFunction},
    {"log10", 1, kFunction},
    {"log1p", 1, kFunction},
    {"pow", 2, kFunction},
    {"hypot", 2, kFunction},
    {"logaddexp", 2, 2 * kFunction},
    {"sin", 1, kFunction},
    {"cos", 1, kFunction},
    {"tan", 1, kFunction},
    {"asin", 1, kFunction},
    {"acos", 1, kFunction},
    {"atan", 1, kFunction},
    {"atan2", 2, kFunction},
    {"sinh", 1, kFunction},
    {"cosh", 1, kFunction},
    {"tanh", 1, kFunction},
    {"asinh", 1, kFunction},
    {"acosh", 1, kFunction},
    {"atanh", 1, kFunction},
    {"erf", 1, kFunction},
    {"erfc", 1, kFunction},
    {"erfcx", 1, kFunction},
    {"erfinv", 1, kFunction},
    {"normcdfinv", 1, kFunction},
    {"cyl_bessel_i0", 1, kFunction},
    {"cyl_bessel_i1", 1, kFunction},
    {"j0", 1, kFunction},
    {"j1", 1, kFunction},
    {"y0", 1, kFunction},
    {"y1", 1, kFunction},
    {"lgamma", 1, kFunction},
});
static_assert(kInfo.size() == static_cast<size_t>(ScalarOp::Lgamma) + 1);

}  // namespace

const ScalarOpInfo& info(ScalarOp op) { return kInfo[static_cast<size_t>(op)]; }

}  // namespace tilefuse::graph
