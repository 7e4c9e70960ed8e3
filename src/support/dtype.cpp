#include "support/dtype.h"

#include <array>
#include <ostream>

namespace tilefuse {
namespace {

enum class Family : uint8_t { Bool, Signed, Unsigned, Float };

struct Traits {
  std::string_view name;
  int size;
  Family family;
};

// In the order of DType.
constexpr std::array<Traits, 15> kTraits{{
    {"bool", 1, Family::Bool},
    {"int8", 1, Family::Signed},
    {"int16", 2, Family::Signed},
    {"int32", 4, Family::Signed},
    {"int64", 8, Family::Signed},
    {"uint8", 1, Family::Unsigned},
    {"uint16", 2, Family::Unsigned},
    {"uint32", 4, Family::Unsigned},
    {"uint64", 8, Family::Unsigned},
    {"float8_e4m3fn", 1, Family::Float},
    {"float8_e5m2", 1, Family::Float},
    {"float16", 2, Family::Float},
    {"bfloat16", 2, Family::Float},
    {"float32", 4, Family::Float},
    {"float64", 8, Family::Float},
}};

const Traits& traits(DType type) { return kTraits[static_cast<size_t>(type)]; }

}  // namespace

int size_of(DType type) { return traits(type).size; }
bool is_float(DType type) { return traits(type).family == Family::Float; }
bool is_signed_int(DType type) { return traits(type).family == Family::Signed; }
bool is_unsigned_int(DType type) { return traits(type).family == Family::Unsigned; }
std::string_view name_of(DType type) { return traits(type).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, DType type) { return out << name_of(type); }

}  // namespace tilefuse
