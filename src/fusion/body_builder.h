#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "fusion/nest.h"

namespace tilefuse::fusion {

/// Appends statements to a nest's body, and makes equal values once.
class BodyBuilder {
 public:
  explicit BodyBuilder(std::vector<Statement>& body) : body_(body) {}

  /// The position of the statement, or of an earlier one with its value.
  int add(Statement statement);

 private:
  std::vector<Statement>& body_;
  std::map<std::tuple<size_t, DType, std::vector<int>, Exprs>, int> known_;
};

}  // namespace tilefuse::fusion
