#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "support/device.h"
#include "support/dtype.h"
#include "support/msgpack.h"

/// Stores plain structs as MessagePack, with every field, enumerator and alternative under a name.
/// What is stored therefore outlives changes to the structs: a field that is absent keeps its
/// default, and a name that is unknown is blamed on a newer release.
namespace tilefuse::stored {

enum class Use : uint8_t {
  Always,
  Binary,  ///< A string that is not text.
  Report,  ///< Running does not need it, so a package leaves it out.
};

template <typename Record, typename Type>
struct Field {
  constexpr Field(std::string_view name, Type Record::* member, Use use = Use::Always)
      : name(name), member(member), use(use) {}

  std::string_view name;
  Type Record::* member;
  Use use;
};

template <typename Enum>
struct Name {
  constexpr Name(Enum value, std::string_view name) : value(value), name(name) {}

  Enum value;
  std::string_view name;
};

/// Specialize these: a tuple of Field for a struct, an array of Name for an enum, and a name for
/// each type that a variant may hold. An enum that has names already overloads `name_of` and
/// specializes `kNamed` with the function that undoes it.
template <typename Record>
inline constexpr auto kFields = nullptr;
template <typename Enum>
inline constexpr auto kNames = nullptr;
template <typename Enum>
inline constexpr std::optional<Enum> (*kNamed)(std::string_view) = nullptr;
template <typename Type>
inline constexpr std::string_view kAlternative = {};

template <>
inline constexpr auto kNamed<DType> = dtype_named;
template <>
inline constexpr auto kNames<Device::Kind> =
    std::array{Name{Device::Kind::Cpu, "cpu"}, Name{Device::Kind::Cuda, "cuda"}};
template <>
inline constexpr auto kFields<Device> =
    std::tuple{Field{"kind", &Device::kind}, Field{"index", &Device::index}};

namespace detail {

template <typename T, template <typename...> typename Template>
inline constexpr bool kIs = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIs<Template<Arguments...>, Template> = true;

template <typename T>
inline constexpr bool kIsArray = false;
template <typename T, size_t N>
inline constexpr bool kIsArray<std::array<T, N>> = true;

template <typename T>
inline constexpr bool kHasNames = !std::is_null_pointer_v<decltype(kNames<T>)>;

/// Initializes any one member of a struct.
struct Anything {
  template <typename T>
  operator T() const&&;
};

template <typename Record, size_t... Index>
constexpr bool takes(std::index_sequence<Index...>) {
  return requires { Record{(void(Index), Anything{})...}; };
}

template <typename Record, typename Visit>
void for_each_field(const Visit& visit) {
  constexpr size_t kCount = std::tuple_size_v<decltype(kFields<Record>)>;
  static_assert(takes<Record>(std::make_index_sequence<kCount>()) &&
                    !takes<Record>(std::make_index_sequence<kCount + 1>()),
                "stored::kFields must list every member of this struct");
  std::apply([&](const auto&... field) { (visit(field), ...); }, kFields<Record>);
}

template <typename T>
bool is_nothing(const T& value) {
  if constexpr (requires { value.empty(); }) return value.empty();
  if constexpr (std::is_same_v<T, bool> || kIs<T, std::optional>) return !value;
  return false;
}

[[noreturn]] inline void unknown(std::string_view name) {
  constexpr size_t kMostShown = 64;
  fail(ErrorKind::Unsupported, "it needs a newer release of Tilefuse, since this one has no '",
       name.substr(0, kMostShown), "'");
}

struct Encoder {
  msgpack::Writer out;
  bool with_reports;

  template <typename T>
  void write(const T& value, Use use = Use::Always) {
    if constexpr (std::is_same_v<T, bool>) {
      out.boolean(value);
    } else if constexpr (std::is_integral_v<T>) {
      out.integer(value);
    } else if constexpr (std::is_same_v<T, double>) {
      out.real(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      use == Use::Binary ? out.binary(value) : out.text(value);
    } else if constexpr (std::is_same_v<T, std::monostate>) {
      out.nil();
    } else if constexpr (kHasNames<T>) {
      const auto found = std::ranges::find(kNames<T>, value, &Name<T>::value);
      TF_CHECK(found != kNames<T>.end(), "stored::kNames lacks an enumerator");
      out.text(found->name);
    } else if constexpr (std::is_enum_v<T>) {
      out.text(name_of(value));
    } else if constexpr (kIs<T, std::optional>) {
      value ? write(*value) : out.nil();
    } else if constexpr (kIs<T, std::vector> || kIsArray<T>) {
      out.list(value.size());
      for (const auto& item : value) write(item);
    } else if constexpr (kIs<T, std::variant>) {
      std::visit([this](const auto& held) { this->write_alternative(held); }, value);
    } else {
      write_record(value);
    }
  }

  template <typename T>
  void write_alternative(const T& held) {
    if constexpr (!std::is_same_v<T, std::monostate>) {
      static_assert(!kAlternative<T>.empty(), "stored::kAlternative must name this type");
      out.map(1);
      out.text(kAlternative<T>);
    }
    write(held);
  }

  /// Leaving out what is empty keeps a feature's field away from the releases that lack it.
  template <typename T>
  void write_record(const T& record) {
    [[maybe_unused]] static const T defaults{};
    const auto is_written = [&](const auto& field) {
      return (with_reports || field.use != Use::Report) &&
             !(is_nothing(record.*field.member) && is_nothing(defaults.*field.member));
    };
    size_t count = 0;
    for_each_field<T>([&](const auto& field) { count += is_written(field) ? 1 : 0; });
    out.map(count);
    for_each_field<T>([&](const auto& field) {
      if (!is_written(field)) return;
      out.text(field.name);
      write(record.*field.member, field.use);
    });
  }
};

struct Decoder {
  msgpack::Reader in;

  template <typename T>
  void read(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = in.boolean();
    } else if constexpr (std::is_integral_v<T>) {
      const int64_t number = in.integer();
      if (!std::in_range<T>(number)) msgpack::malformed(number, " is out of range");
      value = static_cast<T>(number);
    } else if constexpr (std::is_same_v<T, double>) {
      value = in.real();
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = in.bytes();
    } else if constexpr (std::is_enum_v<T>) {
      value = enumerator<T>(in.bytes());
    } else if constexpr (kIs<T, std::optional>) {
      in.nil() ? value.reset() : read(value.emplace());
    } else if constexpr (kIs<T, std::vector>) {
      value.clear();
      value.resize(in.list(sizeof(typename T::value_type)));
      for (auto& item : value) read(item);
    } else if constexpr (kIsArray<T>) {
      if (in.list(0) != value.size()) msgpack::malformed("expected ", value.size(), " items");
      for (auto& item : value) read(item);
    } else if constexpr (kIs<T, std::variant>) {
      read_variant(value);
    } else {
      read_record(value);
    }
  }

  template <typename T>
  static T enumerator(std::string_view name) {
    if constexpr (kHasNames<T>) {
      const auto found = std::ranges::find(kNames<T>, name, &Name<T>::name);
      if (found != kNames<T>.end()) return found->value;
    } else if (const std::optional<T> found = kNamed<T>(name)) {
      return *found;
    }
    unknown(name);
  }

  template <typename... Types>
  void read_variant(std::variant<Types...>& value) {
    if constexpr ((std::is_same_v<Types, std::monostate> || ...)) {
      value = std::monostate();
      if (in.nil()) return;
    }
    if (in.map() != 1) msgpack::malformed("expected a map of one entry");
    const std::string_view name = in.bytes();
    if (!(read_alternative<Types>(name, value) || ...)) unknown(name);
  }

  template <typename T, typename Variant>
  bool read_alternative(std::string_view name, Variant& value) {
    if constexpr (!std::is_same_v<T, std::monostate>) {
      if (name == kAlternative<T>) {
        read(value.template emplace<T>());
        return true;
      }
    }
    return false;
  }

  template <typename T>
  void read_record(T& record) {
    for (size_t left = in.map(); left > 0; --left) {
      const std::string_view name = in.bytes();
      bool known = false;
      for_each_field<T>([&](const auto& field) {
        if (known || field.name != name) return;
        read(record.*field.member);
        known = true;
      });
      if (!known) unknown(name);
    }
  }
};

}  // namespace detail

template <typename T>
std::string encode(const T& value, bool with_reports = true) {
  detail::Encoder encoder{{}, with_reports};
  encoder.write(value);
  return encoder.out.take();
}

/// Throws a UserError, whose message calls the data "it", for bytes that `encode` did not write.
template <typename T>
T decode(std::string_view bytes) {
  detail::Decoder decoder{msgpack::Reader(bytes)};
  T value{};
  decoder.read(value);
  decoder.in.end();
  return value;
}

}  // namespace tilefuse::stored
