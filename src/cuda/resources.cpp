// A cubin is an ELF file. Its section ".nv.info" is a run of attributes, each a format, a kind and
// 16 bits. In one format those bits count the bytes that follow.

#include "cuda/resources.h"

#include <elf.h>

#include <algorithm>
#include <string_view>

#include "support/bytes.h"

namespace tilefuse::cuda {
namespace {

constexpr uint8_t kSizedFormat = 4;
// Each of these holds a function's symbol, and then a number.
constexpr uint8_t kStackBytes = 0x12;
constexpr uint8_t kRegisters = 0x2f;

template <typename T>
T read(std::string_view bytes, size_t at) {
  const std::optional<T> value = read_at<T>(bytes, at);
  TF_CHECK(value.has_value(), "a cubin is cut short");
  return *value;
}

std::string_view find_section(std::string_view cubin, std::string_view name) {
  const auto header = read<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](size_t i) {
    return read<Elf64_Shdr>(cubin, header.e_shoff + i * header.e_shentsize);
  };
  const std::string_view names = cubin.substr(section(header.e_shstrndx).sh_offset);
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr each = section(i);
    const std::string_view rest = names.substr(each.sh_name);
    if (rest.substr(0, rest.find('\0')) == name) return cubin.substr(each.sh_offset, each.sh_size);
  }
  return {};
}

}  // namespace

void read_resources(runtime::CudaCode& code) {
  if (code.cubin.empty()) return;
  const std::string_view info = find_section(code.cubin, ".nv.info");
  for (size_t at = 0; at < info.size(); at += 4) {
    if (read<uint8_t>(info, at) != kSizedFormat) continue;
    const auto kind = read<uint8_t>(info, at + 1);
    if (kind == kRegisters || kind == kStackBytes) {
      int& most = kind == kRegisters ? code.registers : code.spills;
      most = std::max(most, read<int32_t>(info, at + 8));
    }
    at += read<uint16_t>(info, at + 2);
  }
}

}  // namespace tilefuse::cuda
