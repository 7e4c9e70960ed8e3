#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tile/ir.h"
#include "tile/text/scanner.h"

namespace tilefuse::tile::text {

/// A location, and the name of the variable that Triton recorded with it.
struct Origin {
  Location location = {};
  std::string name = {};
};

/// Reads what ops are written with: types, attributes and locations.
class Reader : public Scanner {
 public:
  /// Reads the aliases at once, since they may follow their uses. Adds file names to `files`.
  Reader(std::string_view text, std::vector<std::string>& files);

  void skip_aliases();

  Type type();
  /// One or more, with commas between them.
  std::vector<Type> types();
  /// One type, or any number in parentheses.
  std::vector<Type> result_types();
  /// Returns the results' types.
  std::vector<Type> function_type();

  /// Adds the entries of `{...}` to `attrs`.
  void dictionary(Attributes& attrs);
  /// The value of a constant of this type.
  Attribute number(std::string_view literal, Scalar scalar) const;
  /// Replaces aliases in text that is carried through, since their definitions are not.
  std::string without_aliases(std::string_view text);

  /// Reads `loc(...)`, if it comes next.
  Origin origin();

 private:
  void read_alias();
  Attribute attribute(std::string_view name);
  Origin location(int depth);
  int32_t file_number(std::string file);
  bool is_users(Location location) const;

  std::vector<std::string>& files_;
  std::unordered_map<std::string, int32_t> file_numbers_;
  std::unordered_map<std::string_view, Origin> locations_;
  std::unordered_map<std::string_view, std::string> aliases_;
  size_t copied_bytes_ = 0;  ///< Out of aliases, which could otherwise multiply the text.
};

}  // namespace tilefuse::tile::text
