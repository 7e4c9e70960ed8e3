#include "cpu/libdevice.h"

#include <limits>
#include <map>
#include <string_view>

#include "cpu/math.h"
#include "cpu/memory.h"
#include "runtime/libdevice.h"
#include "support/error.h"

namespace tilefuse::cpu {
namespace {

using Inline = Val (*)(const Vals&);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Val (*kFunction)(Val)>
Val unary(const Vals& x) {
  return kFunction(x[0]);
}

template <Intrinsic kOp>
Val intrinsic(const Vals& x) {
  return x[0].code().intrinsic(kOp, x);
}

/// The functions that become vector code, by symbol.
std::map<std::string, Inline> inline_functions() {
  std::map<std::string, Inline> table;
  const auto add = [&](std::string_view name, Inline function, std::string_view for_doubles = "") {
    table[cat("__nv_", name, "f")] = function;
    table[cat("__nv_", name, for_doubles)] = function;
  };
  add("exp", unary<math::exp>);
  add("exp2", unary<math::exp2>);
  add("expm1", unary<math::expm1>);
  add("log", unary<math::log>);
  add("log2", unary<math::log2>);
  add("log10", unary<math::log10>);
  add("log1p", unary<math::log1p>);
  add("pow", [](const Vals& x) { return math::pow(x[0], x[1]); });
  add("sin", unary<math::sin>);
  add("cos", unary<math::cos>);
  add("tan", unary<math::tan>);
  add("asin", unary<math::asin>);
  add("acos", unary<math::acos>);
  add("atan", unary<math::atan>);
  add("atan2", [](const Vals& x) { return math::atan2(x[0], x[1]); });
  add("hypot", [](const Vals& x) { return math::hypot(x[0], x[1]); });
  add("sinh", unary<math::sinh>);
  add("cosh", unary<math::cosh>);
  add("fmod", [](const Vals& x) { return math::fmod(x[0], x[1]); });
  add("tanh", unary<math::tanh>);
  add("asinh", unary<math::asinh>);
  add("acosh", unary<math::acosh>);
  add("atanh", unary<math::atanh>);
  add("erf", unary<math::erf>);
  add("erfc", unary<math::erfc>);
  add("erfinv", unary<math::erfinv>);
  add("rsqrt", unary<math::rsqrt>);
  add("sqrt", intrinsic<Intrinsic::Sqrt>);
  add("fabs", intrinsic<Intrinsic::Abs>);
  add("floor", intrinsic<Intrinsic::Floor>);
  add("ceil", intrinsic<Intrinsic::Ceil>);
  add("trunc", intrinsic<Intrinsic::Trunc>);
  add("round", intrinsic<Intrinsic::Round>);
  add("rint", intrinsic<Intrinsic::RoundEven>);
  add("nearbyint", intrinsic<Intrinsic::RoundEven>);
  add("copysign", intrinsic<Intrinsic::CopySign>);
  add("fma", intrinsic<Intrinsic::Fma>);
  add("isnan", unary<is_nan>, "d");
  add("isinf", [](const Vals& x) { return equal(abs(x[0]), kInfinity); }, "d");
  add("signbit", [](const Vals& x) { return bitcast(x[0], x[0].type().as_int()) < 0; }, "d");
  table["__nv_finitef"] =
      table["__nv_isfinited"] = [](const Vals& x) { return abs(x[0]) < kInfinity; };
  table["__nv_fast_expf"] = unary<math::exp>;
  table["__nv_fast_logf"] = unary<math::log>;
  table["__nv_fast_log2f"] = unary<math::log2>;
  table["__nv_fast_sinf"] = unary<math::sin>;
  table["__nv_fast_cosf"] = unary<math::cos>;
  table["__nv_fast_tanhf"] = unary<math::tanh>;
  table["__nv_fast_fdividef"] = [](const Vals& x) { return x[0] / x[1]; };
  return table;
}

}  // namespace

Val call_libdevice(Context& context, const tile::Op& op, const Vals& operands) {
  static const std::map<std::string, Inline> kInline = inline_functions();
  const std::string& symbol = op.attrs.text("symbol");
  const Ty result = register_type(context.type(op.results[0]));
  if (const auto found = kInline.find(symbol); found != kInline.end()) {
    // The tests give an I1, and libdevice an int.
    return convert(found->second(operands), result, Sign::Unsigned);
  }
  if (runtime::find_libdevice_function(symbol) == nullptr) {
    fail(ErrorKind::Unsupported, "the external function ", symbol, " cannot run on a CPU",
         describe_place(context.module, op.location));
  }
  return map_lanes(operands, result,
                   [&](const Vals& args) { return context.code.call(symbol, result, args); });
}

}  // namespace tilefuse::cpu
