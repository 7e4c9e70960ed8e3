#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "cpu/harness.h"
#include "oracle/interpreter.h"
#include "tile/floats.h"

namespace tilefuse::cpu::testing {
namespace {

using namespace tile;
using enum OpKind;
using enum Scalar;

using Bits = std::vector<uint64_t>;
using Ops = std::function<Values(Builder&, Value x, Value y)>;

constexpr std::array kIntegers{I8, I16, I32, I64};
constexpr std::array kFloats{F8E4M3, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ, F16, BF16, F32, F64};

Bits notable_values(Scalar type) {
  Bits values;
  const int bits = bit_width(type);
  if (is_float(type)) {
    for (const double x :
         {0.0, 0.5, 1.0, 2.5, 127.5, 255.0, 256.0, 448.0, 464.0, 65520.0, 0x1p31, 0x1p32, 0x1p63,
          0x1p64, 0x1p-25, 0x1p-150, 1e300, double{INFINITY}, double{NAN}}) {
      values.insert(values.end(), {encode_float(type, x), encode_float(type, -x)});
    }
  } else {
    const uint64_t lowest = uint64_t{1} << (bits - 1);
    values = {0,
              1,
              2,
              3,
              ~uint64_t{0},
              ~uint64_t{6},
              lowest,
              lowest - 1,
              lowest + 1,
              static_cast<uint64_t>(bits),
              static_cast<uint64_t>(bits - 1)};
  }
  return values;
}

/// Every pair of notable values, then values at, next to and between the roundings of every type.
std::array<Bits, 2> operand_pairs(Scalar type) {
  std::array<Bits, 2> operands;
  for (const uint64_t x : notable_values(type)) {
    for (const uint64_t y : notable_values(type)) {
      operands[0].push_back(x);
      operands[1].push_back(y);
    }
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < 3001; ++i) {
    for (Bits& operand : operands) {
      uint64_t value = random();
      if (is_float(type) && i % 4 != 0) {
        value = encode_float(type, std::ldexp(static_cast<double>(static_cast<int64_t>(value)),
                                              static_cast<int>(random() % 48) - 92));
      }
      if (!is_float(type)) value >>= random() % 64;
      if (i % 2 == 1)
        value = (value & ~uint64_t{0} << random() % bit_width(type)) + random() % 3 - 1;
      operand.push_back(value);
    }
  }
  return operands;
}

/// Compares results bit for bit, but takes all NaNs for one.
void expect_as_interpreted(Scalar type, const Ops& ops) {
  const auto [x, y] = operand_pairs(type);
  const auto length = static_cast<int64_t>(x.size());
  std::vector<Scalar> results;
  const Module module = make_kernel(
      {pointer_to(type), pointer_to(type), pointer_to(I64)}, [&](Builder& b, const Values& p) {
        const Value stride = b.integer(I64, 64 / bit_width(type));
        const auto load = [&](Value base) { return b.load(b.strided(base, {stride}, {length})); };
        for (Value result : ops(b, load(p[0]), load(p[1]))) {
          const Value row = b.add_ptr(p[2], b.integer(I64, std::ssize(results) * length));
          results.push_back(b.type(result).scalar);
          for (const Scalar word : kIntegers) {
            if (is_float(results.back()) && bit_width(word) == bit_width(results.back()))
              result = b.convert(Bitcast, result, word);
          }
          if (b.type(result).scalar != I64) result = b.convert(ExtUI, result, I64);
          b.store(b.strided(row, {b.integer(I64, 1)}, {length}), result);
        }
      });
  Bits expected(results.size() * length);
  oracle::interpret(module, std::vector{word(x), word(y), word(expected)});
  for (const Target& target : runnable_targets()) {
    Bits actual(expected.size());
    launch(runtime::CpuKernel(compile(module, {target})), 1, x, y, actual);
    for (size_t i = 0; i < actual.size(); ++i) {
      const Scalar result = results[i / length];
      const auto is_nan = [&](uint64_t bits) {
        return is_float(result) && std::isnan(decode_float(result, bits));
      };
      if (is_nan(actual[i]) && is_nan(expected[i])) continue;
      ASSERT_EQ(actual[i], expected[i])
          << "result " << i / length << ", of type " << Type{result} << ", from " << Type{type}
          << std::hex << " " << x[i % length] << " and " << y[i % length] << " on " << target.cpu;
    }
  }
}

TEST(Elementwise, IntegerArithmetic) {
  for (const Scalar type : kIntegers) {
    expect_as_interpreted(type, [&](Builder& b, Value x, Value y) {
      Values results{b.apply(AbsI, {x})};
      for (const OpKind kind : {AddI, SubI, MulI, DivSI, DivUI, RemSI, RemUI, AndI, OrI, XorI, ShlI,
                                ShrSI, ShrUI, MinSI, MinUI, MaxSI, MaxUI, MulHiUI}) {
        results.push_back(b.apply(kind, {x, y}));
      }
      for (const int64_t constant : {-1, 0, 7, 64}) {
        for (const OpKind kind : {DivSI, RemUI, ShlI})
          results.push_back(b.apply(kind, {x, b.integer(type, constant)}));
      }
      for (int i = 0; i < 10; ++i) results.push_back(b.compare(static_cast<IntPredicate>(i), x, y));
      return results;
    });
  }
}

TEST(Elementwise, DivisionOfWideIntegersThatFitInNarrowOnes) {
  for (const OpKind extension : {ExtSI, ExtUI}) {
    expect_as_interpreted(I32, [&](Builder& b, Value x, Value y) {
      const Value wide = b.convert(extension, x, I64);
      Values results;
      for (const Value divisor :
           {b.convert(extension, y, I64), b.integer(I64, 7), b.integer(I64, -3)}) {
        for (const OpKind kind : {DivSI, DivUI, RemSI, RemUI})
          results.push_back(b.apply(kind, {wide, divisor}));
      }
      return results;
    });
  }
}

TEST(Elementwise, FloatArithmetic) {
  for (const Scalar type : {F16, BF16, F32, F64}) {
    expect_as_interpreted(type, [&](Builder& b, Value x, Value y) {
      Values results;
      for (const OpKind kind : {NegF, AbsF, Floor, Ceil, PreciseSqrt})
        results.push_back(b.apply(kind, {x}));
      for (const OpKind kind : {AddF, SubF, MulF, DivF, RemF, MinimumF, MaximumF})
        results.push_back(b.apply(kind, {x, y}));
      // These may give either zero for a pair of zeros, and a signalling NaN is an open case too.
      const auto quiet = [&](Value v) {
        return b.select(b.compare(FloatPredicate::Ord, v, v), v, b.real(type, NAN));
      };
      for (const OpKind kind : {MinNumF, MaxNumF}) {
        results.push_back(b.apply(AddF, {b.apply(kind, {quiet(x), quiet(y)}), b.real(type, 0)}));
      }
      for (int i = 0; i < 16; ++i)
        results.push_back(b.compare(static_cast<FloatPredicate>(i), x, y));
      return results;
    });
  }
}

TEST(Elementwise, ConversionsFromFloats) {
  for (const Scalar from : kFloats) {
    expect_as_interpreted(from, [&](Builder& b, Value x, Value) {
      Values results;
      for (const Scalar to : kFloats) {
        if (bit_width(to) > bit_width(from)) results.push_back(b.convert(FpToFp, x, to));
        if (bit_width(to) >= bit_width(from)) continue;
        results.push_back(b.convert(TruncF, x, to));
        for (const char* rounding : {"rtne", "rtz"})
          results.push_back(b.convert(FpToFp, x, to, {{"rounding", std::string(rounding)}}));
      }
      for (const Scalar to : kIntegers)
        results.insert(results.end(), {b.convert(FPToSI, x, to), b.convert(FPToUI, x, to)});
      return results;
    });
  }
}

TEST(Elementwise, ConversionsFromIntegers) {
  for (const Scalar from : kIntegers) {
    expect_as_interpreted(from, [&](Builder& b, Value x, Value y) {
      Values results;
      for (const Scalar to : {F16, BF16, F32, F64}) {
        results.insert(results.end(), {b.convert(SIToFP, x, to), b.convert(UIToFP, x, to)});
        results.push_back(b.convert(UIToFP, b.compare(IntPredicate::Slt, x, y), to));
      }
      return results;
    });
  }
}

}  // namespace
}  // namespace tilefuse::cpu::testing
