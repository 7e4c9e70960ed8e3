#include "fusion/body_builder.h"

namespace tilefuse::fusion {

int BodyBuilder::add(Statement statement) {
  const int next = static_cast<int>(body_.size());
  if (statement.as<Store>() == nullptr && statement.as<Resolve>() == nullptr) {
    Exprs details;
    for_each_expr(statement, [&](const Expr& expr) { details.push_back(expr); });
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.tensor; }) details.emplace_back(op.tensor);
          if constexpr (requires { op.op; }) details.emplace_back(static_cast<int>(op.op));
          if constexpr (requires { op.value; })
            details.emplace_back(static_cast<int>(op.value.type));
        },
        statement.op);
    const auto [entry, fresh] = known_.try_emplace(
        {statement.op.index(), statement.dtype, statement.operands, std::move(details)}, next);
    if (!fresh) return entry->second;
  }
  body_.push_back(std::move(statement));
  return next;
}

}  // namespace tilefuse::fusion
