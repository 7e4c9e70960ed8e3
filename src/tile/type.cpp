#include "tile/type.h"

#include <array>
#include <ostream>

#include "support/error.h"

namespace tilefuse::tile {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

// In the order of Scalar.
constexpr std::array<Traits, 13> kTraits{{
    {"i1", 1},
    {"i8", 8},
    {"i16", 16},
    {"i32", 32},
    {"i64", 64},
    {"f8E4M3FN", 8},
    {"f8E5M2", 8},
    {"f8E4M3FNUZ", 8},
    {"f8E5M2FNUZ", 8},
    {"f16", 16},
    {"bf16", 16},
    {"f32", 32},
    {"f64", 64},
}};

}  // namespace

int bit_width(Scalar scalar) { return kTraits[static_cast<size_t>(scalar)].bits; }
bool is_float(Scalar scalar) { return scalar > Scalar::I64; }
std::string_view name_of(Scalar scalar) { return kTraits[static_cast<size_t>(scalar)].name; }

std::optional<Scalar> scalar_named(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<Scalar>(i);
  }
  return std::nullopt;
}

Scalar scalar_of(DType dtype) {
  switch (dtype) {
    case DType::Bool: return Scalar::I1;
    case DType::I8:
    case DType::U8: return Scalar::I8;
    case DType::I16:
    case DType::U16: return Scalar::I16;
    case DType::I32:
    case DType::U32: return Scalar::I32;
    case DType::I64:
    case DType::U64: return Scalar::I64;
    case DType::F8E4M3: return Scalar::F8E4M3;
    case DType::F8E5M2: return Scalar::F8E5M2;
    case DType::F16: return Scalar::F16;
    case DType::BF16: return Scalar::BF16;
    case DType::F32: return Scalar::F32;
    case DType::F64: return Scalar::F64;
  }
  TF_FAIL("no tile type for ", dtype);
}

int64_t wrap_integer(Scalar scalar, int64_t value) {
  if (scalar == Scalar::I1) return value & 1;
  const int unused = 64 - bit_width(scalar);
  return static_cast<int64_t>(static_cast<uint64_t>(value) << unused) >> unused;
}

std::ostream& operator<<(std::ostream& out, const Type& type) {
  if (!type.opaque.empty()) return out << type.opaque;
  if (type.is_tile()) out << "tensor<";
  for (const Dim dim : type.shape) {
    if (is_dynamic(dim)) {
      out << '?' << extent_of(dim) << 'x';
    } else {
      out << dim << 'x';
    }
  }
  for (int i = 0; i < type.pointer_depth; ++i) out << "!tt.ptr<";
  out << name_of(type.scalar);
  for (int i = 1; i < type.pointer_depth; ++i) out << '>';
  if (!type.address_space.empty()) out << ", " << type.address_space;
  return out << (type.is_pointer() ? ">" : "") << (type.is_tile() ? ">" : "");
}

}  // namespace tilefuse::tile
