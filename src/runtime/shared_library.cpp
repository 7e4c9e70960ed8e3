#include "runtime/shared_library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace tilefuse::runtime {

std::optional<SharedLibrary> SharedLibrary::first(std::initializer_list<const char*> names,
                                                  int flags) {
  for (const char* name : names) {
    if (void* handle = dlopen(name, flags)) return SharedLibrary(handle, name);
  }
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::loaded(std::initializer_list<const char*> names) {
  return first(names, RTLD_LAZY | RTLD_NOLOAD);
}

std::optional<SharedLibrary> SharedLibrary::open(std::initializer_list<const char*> names) {
  if (auto library = loaded(names)) return library;
  return first(names, RTLD_LAZY | RTLD_LOCAL);
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) {
    fail(ErrorKind::Unsupported, "Tilefuse does not support this version of ", name_,
         ": it has no ", symbol);
  }
  return address;
}

}  // namespace tilefuse::runtime
