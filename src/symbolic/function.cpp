#include "symbolic/function.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tilefuse::sym {
namespace {

struct Signature {
  std::string_view name;
  int arity;
};

// In the order of Fn.
constexpr std::array<Signature, 28> kSignatures{{
    {"add", 2},        {"mul", 2},         {"floordiv", 2},  {"mod", 2},        {"min", 2},
    {"max", 2},        {"nonnegative", 1}, {"iszero", 1},    {"pow", 2},        {"bitand", 2},
    {"bitor", 2},      {"bitxor", 2},      {"real", 1},      {"real_floor", 1}, {"real_ceil", 1},
    {"real_trunc", 1}, {"real_round", 1},  {"real_add", 2},  {"real_mul", 2},   {"real_div", 2},
    {"real_pow", 2},   {"real_sqrt", 1},   {"real_log2", 1}, {"real_min", 2},   {"real_max", 2},
    {"real_less", 2},  {"real_equal", 2},  {"real_mod", 2},
}};

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return wrapping_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2, base = wrapping_mul(base, base)) {
    if (exponent % 2 == 1) result = wrapping_mul(result, base);
  }
  return result;
}

int64_t to_integer(double whole) {
  return std::fabs(whole) < 0x1p63 ? static_cast<int64_t>(whole) : 0;
}

}  // namespace

int64_t evaluate(Fn fn, int64_t a, int64_t b) {
  const double x = real_value(a);
  const double y = real_value(b);
  switch (fn) {
    case Fn::Add: return wrapping_add(a, b);
    case Fn::Mul: return wrapping_mul(a, b);
    case Fn::FloorDiv: return floor_div(a, b);
    case Fn::Mod: return floor_mod(a, b);
    case Fn::Min: return std::min(a, b);
    case Fn::Max: return std::max(a, b);
    case Fn::NonNegative: return a >= 0 ? 1 : 0;
    case Fn::IsZero: return a == 0 ? 1 : 0;
    case Fn::Pow: return power(a, b);
    case Fn::BitAnd: return a & b;
    case Fn::BitOr: return a | b;
    case Fn::BitXor: return a ^ b;
    case Fn::ToReal: return real_bits(static_cast<double>(a));
    case Fn::RealFloor: return to_integer(std::floor(x));
    case Fn::RealCeil: return to_integer(std::ceil(x));
    case Fn::RealTrunc: return to_integer(std::trunc(x));
    case Fn::RealRound: return to_integer(std::nearbyint(x));
    case Fn::RealAdd: return real_bits(x + y);
    case Fn::RealMul: return real_bits(x * y);
    case Fn::RealDiv: return real_bits(x / y);
    case Fn::RealPow: return real_bits(std::pow(x, y));
    case Fn::RealSqrt: return real_bits(std::sqrt(x));
    case Fn::RealLog2: return real_bits(std::log2(x));
    case Fn::RealMin: return real_bits(std::min(x, y));
    case Fn::RealMax: return real_bits(std::max(x, y));
    case Fn::RealLess: return x < y ? 1 : 0;
    case Fn::RealEqual: return x == y ? 1 : 0;
    case Fn::RealMod: return real_bits(real_mod(x, y));
  }
  return 0;
}

int arity(Fn fn) { return kSignatures[static_cast<size_t>(fn)].arity; }
std::string_view name_of(Fn fn) { return kSignatures[static_cast<size_t>(fn)].name; }

std::optional<Fn> function_named(std::string_view name) {
  const auto* found = std::ranges::find(kSignatures, name, &Signature::name);
  if (found == kSignatures.end()) return std::nullopt;
  return static_cast<Fn>(found - kSignatures.begin());
}

}  // namespace tilefuse::sym
