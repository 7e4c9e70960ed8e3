#include "runtime/special_functions.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace tilefuse::runtime::special {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename Step>
double newton(double x, const Step& step) {
  constexpr int kMostSteps = 16;
  for (int i = 0; i < kMostSteps; ++i) {
    const double change = step(x);
    x += change;
    // The error that is left is about the square of this.
    if (std::abs(change) <= 1e-9 * std::abs(x)) break;
  }
  return x;
}

/// The power series. Its terms are all positive, so nothing cancels however large `x` is.
double bessel_i(int order, double x) {
  const double ratio = x * x / 4;
  double term = order == 0 ? 1 : std::abs(x) / 2;
  double sum = std::isnan(x) ? x : term;
  for (int k = 1; term > sum * kEpsilon / 4; ++k) {
    term *= ratio / (k * (k + order));
    sum += term;
  }
  return sum;
}

}  // namespace

double erfcx(double x) {
  if (x < -27) return kInfinity;
  if (x < 25) {
    // The exponential would magnify the square's rounding error.
    const double square = x * x;
    return std::exp(square) * (1 + std::fma(x, x, -square)) * std::erfc(x);
  }
  double sum = 1;  // The asymptotic series, from its last term.
  for (int k = 8; k > 0; --k) sum = 1 - sum * (2 * k - 1) / (2 * x * x);
  return inv_sqrtpi * sum / x;
}

double erfinv(double y) {
  if (y == 0) return y;
  if (!(std::abs(y) <= 0.5)) return std::copysign(erfcinv(1 - std::abs(y)), y);
  return newton(y / (2 * inv_sqrtpi),
                [&](double x) { return (y - std::erf(x)) * std::exp(x * x) / (2 * inv_sqrtpi); });
}

double erfcinv(double y) {
  if (!(y >= 0 && y <= 2)) return kNan;
  if (y == 0) return kInfinity;
  if (y > 1.5) return -erfcinv(2 - y);
  if (y >= 0.5) return erfinv(1 - y);
  // log(erfc(x)) is concave and lies below -x^2, so the steps close in from above.
  const double target = std::log(y);
  return newton(std::sqrt(-target), [&](double x) {
    const double scaled = erfcx(x);
    return (std::log(scaled) - x * x - target) * scaled / (2 * inv_sqrtpi);
  });
}

double normcdf(double x) {
  if (!(x < -1 && x > -40)) return std::erfc(-x / sqrt2) / 2;
  // In the tail, erfc would magnify the quotient's rounding error.
  const double square = x * x;
  return erfcx(-x / sqrt2) / 2 * (1 - std::fma(x, x, -square) / 2) * std::exp(-square / 2);
}

double normcdfinv(double p) { return 0 - sqrt2 * erfcinv(2 * p); }

double bessel_i0(double x) { return bessel_i(0, x); }
double bessel_i1(double x) { return std::copysign(bessel_i(1, x), x); }

double sinpi(double x) {
  const double turn = std::remainder(x, 2);
  const double folded = std::abs(turn) > 0.5 ? std::copysign(1, turn) - turn : turn;
  return folded == 0 ? std::copysign(0, x) : std::sin(pi * folded);
}

double cospi(double x) {
  const double turn = std::abs(std::remainder(x, 2));
  return turn < 0.25 ? std::cos(pi * turn) : std::sin(pi * (0.5 - turn));
}

}  // namespace tilefuse::runtime::special
