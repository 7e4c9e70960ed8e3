#include "oracle/elements.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "support/error.h"
#include "tile/floats.h"

namespace tilefuse::oracle {
namespace {

using tile::decode_float;
using tile::encode_float;
using tile::OpKind;
using tile::Scalar;
using enum OpKind;
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Bits integer_op(OpKind kind, Scalar scalar, Bits a, Bits b) {
  const int width = bit_width(scalar);
  const Wide x = to_signed(scalar, a);
  const Wide y = to_signed(scalar, b);
  switch (kind) {
    case AddI: return a + b;
    case SubI: return a - b;
    case MulI: return a * b;
    case DivSI: return b == 0 ? 0 : x / y;
    case DivUI: return b == 0 ? 0 : a / b;
    case RemSI: return b == 0 ? x : x % y;
    case RemUI: return b == 0 ? a : a % b;
    case CeilDivSI: return b == 0 ? 0 : x / y + (x % y != 0 && (x < 0) == (y < 0));
    case AndI: return a & b;
    case OrI: return a | b;
    case XorI: return a ^ b;
    case ShlI: return b >= width ? 0 : a << b;
    case ShrUI: return b >= width ? 0 : a >> b;
    case ShrSI: return x >> std::min<Bits>(b, width);
    case MinSI: return std::min(x, y);
    case MaxSI: return std::max(x, y);
    case MinUI: return std::min(a, b);
    case MaxUI: return std::max(a, b);
    case AbsI: return x < 0 ? -x : x;
    case MulHiUI: return UnsignedWide{a} * b >> width;
    default: TF_FAIL(info(kind).name, " is no integer op");
  }
}

/// Of two zeros, the negative one is less.
double minimum(double a, double b, bool propagate_nan) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == propagate_nan ? a : b;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

double maximum(double a, double b, bool propagate_nan) { return -minimum(-a, -b, propagate_nan); }

double float_op(const tile::Op& op, Scalar scalar, double a, double b, double c) {
  switch (op.kind) {
    case AddF: return a + b;
    case SubF: return a - b;
    case MulF: return a * b;
    case DivF:
    case PreciseDivF:
    case ApproxDivF: return a / b;
    case RemF: return std::fmod(a, b);
    case NegF: return -a;
    case AbsF: return std::abs(a);
    case Fma:
      // Through a double, a single's sum would be rounded twice.
      if (scalar != Scalar::F32) return std::fma(a, b, c);
      return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    case MinimumF:
    case MinNumF: return minimum(a, b, op.kind == MinimumF);
    case MaximumF:
    case MaxNumF: return maximum(a, b, op.kind == MaximumF);
    case ClampF: {
      const bool propagate_nan = op.attrs.integer("propagateNan") != 0;
      return minimum(maximum(a, b, propagate_nan), c, propagate_nan);
    }
    case Sqrt:
    case PreciseSqrt: return std::sqrt(a);
    case Rsqrt: return 1 / std::sqrt(a);
    case Exp: return std::exp(a);
    case Exp2: return std::exp2(a);
    case Log: return std::log(a);
    case Log2: return std::log2(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Erf: return std::erf(a);
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    default: TF_FAIL(info(op.kind).name, " is no float op");
  }
}

double libdevice(std::string_view symbol, double a, double b) {
  using Unary = double (*)(double);
  using Binary = double (*)(double, double);
  static const std::map<std::string_view, Unary> kUnary{
      {"acos", ::acos},
      {"acosh", ::acosh},
      {"asin", ::asin},
      {"asinh", ::asinh},
      {"atan", ::atan},
      {"atanh", ::atanh},
      {"cbrt", ::cbrt},
      {"ceil", ::ceil},
      {"cos", ::cos},
      {"cosh", ::cosh},
      {"erf", ::erf},
      {"erfc", ::erfc},
      {"exp", ::exp},
      {"exp2", ::exp2},
      {"expm1", ::expm1},
      {"fabs", ::fabs},
      {"floor", ::floor},
      {"lgamma", ::lgamma},
      {"log", ::log},
      {"log10", ::log10},
      {"log1p", ::log1p},
      {"log2", ::log2},
      {"rint", ::rint},
      {"round", ::round},
      {"sin", ::sin},
      {"nearbyint", ::nearbyint},
      {"sinh", ::sinh},
      {"sqrt", ::sqrt},
      {"tan", ::tan},
      {"tanh", ::tanh},
      {"tgamma", ::tgamma},
      {"trunc", ::trunc},
      {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
  };
  static const std::map<std::string_view, Binary> kBinary{
      {"atan2", ::atan2}, {"copysign", ::copysign}, {"fmod", ::fmod},
      {"hypot", ::hypot}, {"pow", ::pow},           {"remainder", ::remainder},
  };
  const std::string_view name = symbol.substr(std::string_view("__nv_").size());
  for (const std::string_view stem : {name, name.substr(0, name.size() - name.ends_with('f'))}) {
    if (kUnary.contains(stem)) return kUnary.at(stem)(a);
    if (kBinary.contains(stem)) return kBinary.at(stem)(a, b);
  }
  TF_FAIL("the oracle does not know ", symbol);
}

bool compare_integers(int64_t predicate, Scalar scalar, Bits a, Bits b) {
  const int64_t x = to_signed(scalar, a);
  const int64_t y = to_signed(scalar, b);
  return std::array{a == b, a != b,  (x < y), x <= y,  (x > y),
                    x >= y, (a < b), a <= b,  (a > b), a >= b}
      .at(predicate);
}

bool compare_floats(int64_t predicate, double a, double b) {
  const bool nan = std::isunordered(a, b);
  return std::array{false,         a == b,         (a > b),       a >= b,        (a < b),
                    a <= b,        !nan && a != b, !nan,          nan || a == b, nan || a > b,
                    nan || a >= b, nan || a < b,   nan || a <= b, a != b,        nan,
                    true}
      .at(predicate);
}

Bits integer_to_float(Scalar to, Wide value) {
  // Through a double, a wide integer would be rounded twice. Folding the bits that a double lacks
  // into its last place keeps what the second rounding needs.
  constexpr Wide kLow = (Wide{1} << 12) - 1;
  Wide magnitude = value < 0 ? -value : value;
  if (to != Scalar::F64 && magnitude >> 53 != 0 && (magnitude & kLow) != 0) {
    magnitude = (magnitude & ~kLow) | (kLow + 1) / 2;
  }
  return encode_float(to, static_cast<double>(value < 0 ? -magnitude : magnitude));
}

Bits float_to_integer(Scalar to, bool is_signed, double value) {
  const Wide limit = Wide{1} << (bit_width(to) - is_signed);
  const Wide lowest = is_signed ? -limit : 0;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(limit)) return limit - 1;
  return value <= static_cast<double>(lowest) ? lowest : static_cast<Wide>(value);
}

Bits float_to_float(const tile::Op& op, Scalar to, double value) {
  if (bit_width(to) == 8 && !std::isnan(value)) {
    value = std::clamp(value, -largest_float(to), largest_float(to));
  }
  const bool truncates = op.attrs.has("rounding") && op.attrs.text("rounding") == "rtz";
  return encode_float(to, value,
                      truncates ? tile::Rounding::TowardZero : tile::Rounding::NearestEven);
}

Bits evaluate_wide(const tile::Function& function, const tile::Op& op, std::span<const Bits> in) {
  const auto scalar = [&](size_t i) { return function.type(op.operands[i]).scalar; };
  const auto real = [&](size_t i) { return i < in.size() ? decode_float(scalar(i), in[i]) : 0.0; };
  const tile::Type& result = function.type(op.results[0]);
  const Scalar to = result.scalar;
  if (const tile::OpInfo& traits = info(op.kind); traits.uniform_arity > 0) {
    return traits.on_floats ? encode_float(to, float_op(op, to, real(0), real(1), real(2)))
                            : integer_op(op.kind, to, in.front(), in.back());
  }
  switch (op.kind) {
    case CmpI: return compare_integers(op.attrs.integer("predicate"), scalar(0), in[0], in[1]);
    case CmpF: return compare_floats(op.attrs.integer("predicate"), real(0), real(1));
    case Extern: return encode_float(to, libdevice(op.attrs.text("symbol"), real(0), real(1)));
    case Select: return in[0] != 0 ? in[1] : in[2];
    case ExtSI: return to_signed(scalar(0), in[0]);
    case ExtF:
    case TruncF:
    case FpToFp: return float_to_float(op, to, real(0));
    case SIToFP: return integer_to_float(to, to_signed(scalar(0), in[0]));
    case UIToFP: return integer_to_float(to, in[0]);
    case FPToSI:
    case FPToUI: return float_to_integer(to, op.kind == FPToSI, real(0));
    case AddPtr:
      return in[0] +
             static_cast<Bits>(to_signed(scalar(1), in[1])) * size_in_bytes(result.pointee());
    default: return in[0];  // The conversions that keep the low bits.
  }
}

}  // namespace

int size_in_bytes(const tile::Type& element) {
  return element.is_pointer() ? 8 : (bit_width(element.scalar) + 7) / 8;
}

Bits truncate(const tile::Type& element, uint64_t bits) {
  return element.is_pointer() ? bits : bits & (~Bits{0} >> (64 - bit_width(element.scalar)));
}

int64_t to_signed(Scalar scalar, Bits bits) {
  const int unused = 64 - bit_width(scalar);
  return static_cast<int64_t>(bits << unused) >> unused;
}

Bits evaluate(const tile::Function& function, const tile::Op& op, std::span<const Bits> operands) {
  return truncate(function.type(op.results[0]), evaluate_wide(function, op, operands));
}

Bits update(std::string_view kind, Scalar scalar, Bits old, Bits value) {
  static const std::map<std::string_view, OpKind> kKinds{
      {"and", AndI},  {"or", OrI},    {"xor", XorI},   {"add", AddI},
      {"max", MaxSI}, {"min", MinSI}, {"umax", MaxUI}, {"umin", MinUI},
  };
  if (kind == "exch") return value;
  if (kind != "fadd") return integer_op(kKinds.at(kind), scalar, old, value);
  return encode_float(scalar, decode_float(scalar, old) + decode_float(scalar, value));
}

}  // namespace tilefuse::oracle
