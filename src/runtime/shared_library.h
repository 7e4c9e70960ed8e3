#pragma once

#include <initializer_list>
#include <optional>
#include <string>

namespace tilefuse::runtime {

/// A library that is found at run time rather than linked. It is never unloaded.
class SharedLibrary {
 public:
  /// The first of `names` that this process has already loaded.
  static std::optional<SharedLibrary> loaded(std::initializer_list<const char*> names);
  /// As `loaded`, or else the first that the dynamic linker can find.
  static std::optional<SharedLibrary> open(std::initializer_list<const char*> names);

  /// Gives null if there is no such symbol.
  void* find(const char* symbol) const;
  /// Throws a UserError if there is no such symbol.
  void* require(const char* symbol) const;

  template <typename Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }
  template <typename Function>
  void bind_optional(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
  }

 private:
  SharedLibrary(void* handle, const char* name) : handle_(handle), name_(name) {}
  static std::optional<SharedLibrary> first(std::initializer_list<const char*> names, int flags);

  void* handle_;
  std::string name_;
};

}  // namespace tilefuse::runtime
