#pragma once

#include <cstdint>
#include <ostream>

namespace tilefuse {

struct Device {
  enum class Kind : uint8_t { Cpu, Cuda };

  Kind kind = Kind::Cpu;
  int index = 0;

  bool is_cpu() const { return kind == Kind::Cpu; }
  bool operator==(const Device&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cpu() ? out << "cpu" : out << "cuda:" << device.index;
}

}  // namespace tilefuse
