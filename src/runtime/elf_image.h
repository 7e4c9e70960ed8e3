#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace tilefuse::runtime {

/// A relocatable ELF object of code and constants, linked into this process.
class ElfImage {
 public:
  /// Gives the address of a function that the object calls, or null if there is none.
  using Resolver = std::function<void*(const std::string& name)>;

  /// Throws a UserError if the object is malformed or is for another kind of processor.
  ElfImage(std::string_view object, const Resolver& resolve);

  /// The address of a global symbol that spans at least `bytes`.
  void* symbol(const std::string& name, size_t bytes = 0) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
  std::map<std::string, size_t> offsets_;
};

}  // namespace tilefuse::runtime
