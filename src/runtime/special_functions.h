#pragma once

/// The functions of libdevice that the C library lacks. Each is good to about 14 digits.
namespace tilefuse::runtime::special {

double erfcx(double x);
double erfinv(double y);
double erfcinv(double y);
double normcdf(double x);
double normcdfinv(double p);
double bessel_i0(double x);
double bessel_i1(double x);
double sinpi(double x);
double cospi(double x);

}  // namespace tilefuse::runtime::special
