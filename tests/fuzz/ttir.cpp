// Any text is either refused with a UserError, or read as a module that survives a round trip.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"
#include "tile/text.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tilefuse;
  std::string printed;
  try {
    printed = tile::print(tile::parse({reinterpret_cast<const char*>(data), size}));
  } catch (const UserError&) {
    return 0;
  }
  TF_CHECK(tile::print(tile::parse(printed)) == printed, printed);
  return 0;
}
