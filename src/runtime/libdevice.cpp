#include "runtime/libdevice.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <type_traits>

#include "runtime/special_functions.h"

namespace tilefuse::runtime {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

class Table {
 public:
  template <typename Result, typename... Args>
  void add(const std::string& name, Result (*function)(Args...)) {
    functions_.emplace("__nv_" + name, reinterpret_cast<void*>(function));
  }

  void* find(std::string_view symbol) const {
    const auto found = functions_.find(symbol);
    return found == functions_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string, void*, std::less<>> functions_;
};

template <typename T>
using Single = std::conditional_t<std::is_same_v<T, double>, float, T>;

/// Adds a function on doubles, and under `name` + "f" the same on floats, rounded from it.
template <auto kFunction, typename Result, typename... Args>
void add_both(Table& table, const std::string& name, Result (* /*signature*/)(Args...)) {
  table.add(name, kFunction);
  table.add(name + "f", +[](Single<Args>... args) -> Single<Result> { return kFunction(args...); });
}

template <double (*kFunction)(double)>
void unary(Table& table, const std::string& name) {
  add_both<kFunction>(table, name, kFunction);
}

template <double (*kFunction)(double, double)>
void binary(Table& table, const std::string& name) {
  add_both<kFunction>(table, name, kFunction);
}

template <auto kFunction>
void other(Table& table, const std::string& name) {
  add_both<kFunction>(table, name, kFunction);
}

double rsqrt(double x) { return 1 / std::sqrt(x); }
double rcbrt(double x) { return 1 / std::cbrt(x); }
double rhypot(double x, double y) { return 1 / std::hypot(x, y); }
double norm3d(double x, double y, double z) { return std::hypot(std::hypot(x, y), z); }
double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
double norm4d(double x, double y, double z, double w) { return std::hypot(norm3d(x, y, z), w); }
double rnorm4d(double x, double y, double z, double w) { return 1 / norm4d(x, y, z, w); }
double powi(double x, int32_t n) { return std::pow(x, n); }
double scale(double x, int32_t n) { return std::ldexp(x, n); }
int32_t exponent_of(double x) { return std::isnan(x) ? INT32_MIN : std::ilogb(x); }

/// `lgamma` writes a global.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

// For a negative order, libdevice gives NaN.
double bessel_j(int32_t n, double x) { return n < 0 ? NAN : ::jn(n, x); }
double bessel_y(int32_t n, double x) { return n < 0 ? NAN : ::yn(n, x); }

/// As PTX converts: a value out of range saturates.
template <typename Integer, typename Float>
Integer saturate(Float whole) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(whole)) {
    return sizeof(Integer) == 4 && sizeof(Float) == 4 ? 0 : Integer{1} << (8 * sizeof(Integer) - 1);
  }
  if (whole >= static_cast<Float>(Limits::max())) return Limits::max();
  return whole <= static_cast<Float>(Limits::min()) ? Limits::min() : static_cast<Integer>(whole);
}

int64_t rint_to_integer(double x) { return saturate<int64_t>(std::nearbyint(x)); }
int64_t round_to_integer(double x) { return saturate<int64_t>(std::round(x)); }

void add_math(Table& t) {
  unary<::acos>(t, "acos");
  unary<::acosh>(t, "acosh");
  unary<::asin>(t, "asin");
  unary<::asinh>(t, "asinh");
  unary<::atan>(t, "atan");
  unary<::atanh>(t, "atanh");
  unary<::cbrt>(t, "cbrt");
  unary<::ceil>(t, "ceil");
  unary<::cos>(t, "cos");
  unary<::cosh>(t, "cosh");
  unary<::erf>(t, "erf");
  unary<::erfc>(t, "erfc");
  unary<::exp>(t, "exp");
  unary<::exp10>(t, "exp10");
  unary<::exp2>(t, "exp2");
  unary<::expm1>(t, "expm1");
  unary<::fabs>(t, "fabs");
  unary<::floor>(t, "floor");
  unary<::j0>(t, "j0");
  unary<::j1>(t, "j1");
  unary<::log>(t, "log");
  unary<::log10>(t, "log10");
  unary<::log1p>(t, "log1p");
  unary<::log2>(t, "log2");
  unary<::logb>(t, "logb");
  unary<::nearbyint>(t, "nearbyint");
  unary<::nearbyint>(t, "rint");
  unary<::round>(t, "round");
  unary<::sin>(t, "sin");
  unary<::sinh>(t, "sinh");
  unary<::sqrt>(t, "sqrt");
  unary<::tan>(t, "tan");
  unary<::tanh>(t, "tanh");
  unary<::tgamma>(t, "tgamma");
  unary<::trunc>(t, "trunc");
  unary<::y0>(t, "y0");
  unary<::y1>(t, "y1");
  unary<log_gamma>(t, "lgamma");
  unary<rcbrt>(t, "rcbrt");
  unary<rsqrt>(t, "rsqrt");
  unary<special::bessel_i0>(t, "cyl_bessel_i0");
  unary<special::bessel_i1>(t, "cyl_bessel_i1");
  unary<special::cospi>(t, "cospi");
  unary<special::erfcinv>(t, "erfcinv");
  unary<special::erfcx>(t, "erfcx");
  unary<special::erfinv>(t, "erfinv");
  unary<special::normcdf>(t, "normcdf");
  unary<special::normcdfinv>(t, "normcdfinv");
  unary<special::sinpi>(t, "sinpi");
  binary<::atan2>(t, "atan2");
  binary<::copysign>(t, "copysign");
  binary<::fdim>(t, "fdim");
  binary<::fmod>(t, "fmod");
  binary<::hypot>(t, "hypot");
  binary<::pow>(t, "pow");
  binary<::remainder>(t, "remainder");
  binary<rhypot>(t, "rhypot");
  other<bessel_j>(t, "jn");
  other<bessel_y>(t, "yn");
  other<exponent_of>(t, "ilogb");
  other<norm3d>(t, "norm3d");
  other<norm4d>(t, "norm4d");
  other<powi>(t, "powi");
  other<rint_to_integer>(t, "llrint");
  other<rnorm3d>(t, "rnorm3d");
  other<rnorm4d>(t, "rnorm4d");
  other<round_to_integer>(t, "llround");
  other<scale>(t, "ldexp");
  other<scale>(t, "scalbn");

  // The GPU's quick approximations are as exact as the others here.
  unary<::cos>(t, "fast_cos");
  unary<::exp>(t, "fast_exp");
  unary<::exp10>(t, "fast_exp10");
  unary<::log>(t, "fast_log");
  unary<::log10>(t, "fast_log10");
  unary<::log2>(t, "fast_log2");
  unary<::sin>(t, "fast_sin");
  unary<::tan>(t, "fast_tan");
  binary<::pow>(t, "fast_pow");
  t.add("fast_fdividef", +[](float x, float y) { return x / y; });
  t.add("rcp64h", +[](double x) { return 1 / x; });

  t.add("frsqrt_rn", +[](float x) { return static_cast<float>(rsqrt(x)); });
  t.add("saturatef", +[](float x) { return x > 0 ? std::min(x, 1.0F) : 0.0F; });
}

/// The functions whose results depend on the type's own format.
template <typename Float>
void add_exact(Table& t) {
  constexpr bool kSingle = std::is_same_v<Float, float>;
  const std::string letter = kSingle ? "f" : "d";
  t.add("isnan" + letter, +[](Float x) -> int32_t { return std::isnan(x); });
  t.add("isinf" + letter, +[](Float x) -> int32_t { return std::isinf(x); });
  t.add("signbit" + letter, +[](Float x) -> int32_t { return std::signbit(x); });
  t.add(kSingle ? "finitef" : "isfinited", +[](Float x) -> int32_t { return std::isfinite(x); });
  t.add(kSingle ? "fmaf" : "fma", +[](Float x, Float y, Float z) { return std::fma(x, y, z); });
  t.add(
      kSingle ? "nextafterf" : "nextafter", +[](Float x, Float y) { return std::nextafter(x, y); });
}

/// Computes under one of the processor's rounding modes. Going through volatile values keeps the
/// arithmetic between the two changes of mode.
template <int kMode, typename Operation, typename... Args>
auto rounded(Args... args) {
  const int before = std::fegetround();
  std::fesetround(kMode);
  const auto hidden = []<typename T>(T value) -> T {
    const volatile T copy = value;
    return copy;
  };
  const auto result = hidden(Operation()(hidden(args)...));
  std::fesetround(before);
  return result;
}

struct Reciprocal {
  auto operator()(auto x) const { return 1 / x; }
};

struct SquareRoot {
  auto operator()(auto x) const { return std::sqrt(x); }
};

struct MultiplyAdd {
  auto operator()(auto x, auto y, auto z) const { return std::fma(x, y, z); }
};

template <typename To>
struct Convert {
  To operator()(auto x) const {
    if constexpr (std::is_integral_v<To>) {
      return saturate<To>(std::nearbyint(x));
    } else {
      return static_cast<To>(x);
    }
  }
};

template <int kMode, typename Float, typename Integer>
void add_conversions(Table& t, const std::string& real, const std::string& integer,
                     const std::string& mode) {
  t.add(real + "2" + integer + mode, rounded<kMode, Convert<Integer>, Float>);
  t.add(integer + "2" + real + mode, rounded<kMode, Convert<Float>, Integer>);
}

template <int kMode, typename Float>
void add_rounded(Table& t, const std::string& real, const std::string& mode) {
  const std::string letter = real.substr(0, 1);
  t.add(letter + "add" + mode, rounded<kMode, std::plus<>, Float, Float>);
  t.add(letter + "sub" + mode, rounded<kMode, std::minus<>, Float, Float>);
  t.add(letter + "mul" + mode, rounded<kMode, std::multiplies<>, Float, Float>);
  t.add(letter + "div" + mode, rounded<kMode, std::divides<>, Float, Float>);
  t.add(letter + "rcp" + mode, rounded<kMode, Reciprocal, Float>);
  t.add(letter + "sqrt" + mode, rounded<kMode, SquareRoot, Float>);
  t.add((letter == "f" ? "fmaf" : "fma") + mode, rounded<kMode, MultiplyAdd, Float, Float, Float>);
  add_conversions<kMode, Float, int32_t>(t, real, "int", mode);
  add_conversions<kMode, Float, uint32_t>(t, real, "uint", mode);
  add_conversions<kMode, Float, int64_t>(t, real, "ll", mode);
  add_conversions<kMode, Float, uint64_t>(t, real, "ull", mode);
}

template <int kMode>
void add_rounding_mode(Table& t, const std::string& mode) {
  add_rounded<kMode, float>(t, "float", mode);
  add_rounded<kMode, double>(t, "double", mode);
  t.add("double2float" + mode, rounded<kMode, Convert<float>, double>);
}

template <typename To, typename From>
To reinterpret(From value) {
  return std::bit_cast<To>(value);
}

template <typename Bits>
void add_bit_functions(Table& t, const std::string& suffix) {
  t.add("clz" + suffix, +[](Bits x) -> int32_t { return std::countl_zero(x); });
  t.add("popc" + suffix, +[](Bits x) -> int32_t { return std::popcount(x); });
  t.add("ffs" + suffix, +[](Bits x) -> int32_t { return x == 0 ? 0 : std::countr_zero(x) + 1; });
  t.add(suffix + "abs", +[](Bits x) -> Bits { return std::countl_one(x) > 0 ? 0 - x : x; });
  t.add(
      "brev" + suffix, +[](Bits x) {
        Bits reversed = 0;
        for (size_t i = 0; i < 8 * sizeof(Bits); ++i) reversed = reversed << 1 | (x >> i & 1);
        return reversed;
      });
}

template <typename Int, typename Long, typename Wide>
void add_integer_functions(Table& t, const std::string& prefix) {
  t.add(prefix + "mulhi", +[](Int x, Int y) -> Int { return Long{x} * y >> 32; });
  t.add(prefix + "mul64hi", +[](Long x, Long y) -> Long { return Wide{x} * y >> 64; });
  t.add(prefix + "mul24", +[](Int x, Int y) -> Int { return Long{x << 8 >> 8} * (y << 8 >> 8); });
  t.add(prefix + "hadd", +[](Int x, Int y) -> Int { return (Long{x} + y) >> 1; });
  t.add(prefix + "rhadd", +[](Int x, Int y) -> Int { return (Long{x} + y + 1) >> 1; });
  t.add(
      prefix + "sad",
      +[](Int x, Int y, uint32_t z) -> Int { return Long{std::max(x, y)} - std::min(x, y) + z; });
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

void add_integers(Table& t) {
  add_bit_functions<uint32_t>(t, "");
  add_bit_functions<uint64_t>(t, "ll");
  add_integer_functions<int32_t, int64_t, Int128>(t, "");
  add_integer_functions<uint32_t, uint64_t, Uint128>(t, "u");
  t.add("byte_perm", permute_bytes);
  t.add("float_as_int", reinterpret<int32_t, float>);
  t.add("float_as_uint", reinterpret<uint32_t, float>);
  t.add("int_as_float", reinterpret<float, int32_t>);
  t.add("uint_as_float", reinterpret<float, uint32_t>);
  t.add("double_as_longlong", reinterpret<int64_t, double>);
  t.add("longlong_as_double", reinterpret<double, int64_t>);
  t.add("double2loint", +[](double x) -> int32_t { return std::bit_cast<int64_t>(x); });
  t.add("double2hiint", +[](double x) -> int32_t { return std::bit_cast<int64_t>(x) >> 32; });
  t.add(
      "hiloint2double", +[](uint32_t high, uint32_t low) {
        return std::bit_cast<double>(uint64_t{high} << 32 | low);
      });
}

Table make_table() {
  Table table;
  add_math(table);
  add_exact<float>(table);
  add_exact<double>(table);
  add_rounding_mode<FE_TONEAREST>(table, "_rn");
  add_rounding_mode<FE_TOWARDZERO>(table, "_rz");
  add_rounding_mode<FE_DOWNWARD>(table, "_rd");
  add_rounding_mode<FE_UPWARD>(table, "_ru");
  add_integers(table);
  return table;
}

}  // namespace

void* find_libdevice_function(std::string_view symbol) {
  static const Table kTable = make_table();
  return kTable.find(symbol);
}

}  // namespace tilefuse::runtime
