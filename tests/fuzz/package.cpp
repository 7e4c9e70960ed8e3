// Any bytes are either refused with a UserError, or give a package that loads. None is run.

#include <cstddef>
#include <cstdint>
#include <string>

#include "package/describe.h"
#include "package/format.h"
#include "package/host/plain_host.h"
#include "runtime/executable.h"

namespace {

using namespace tilefuse;

void load(const std::string& file) {
  static package::PlainHost host(1);
  static runtime::ArenaPool arenas(host);
  try {
    package::Contents contents = package::read_package(file, "the input", host.threads());
    package::describe(contents.manifest, contents.program);
    std::vector<runtime::Value> weights(contents.program.constants.size());
    const runtime::Executable executable(std::move(contents.program), nullptr, std::move(weights),
                                         host, arenas);
  } catch (const UserError&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string file(reinterpret_cast<const char*>(data), size);
  load(file);
  // Hardly any change would get past the checksums by itself.
  package::reseal(file);
  load(file);
  return 0;
}
