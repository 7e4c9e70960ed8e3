#include "fusion/nest.h"

#include <map>
#include <ostream>

#include "support/overloaded.h"
#include "support/text.h"
#include "symbolic/analysis.h"

namespace tilefuse::fusion {

Expr Nest::extent(bool reduced) const {
  Expr result = 1;
  for (const Axis& axis : axes) {
    if (axis.reduced == reduced) result *= axis.extent;
  }
  return result;
}

const Expr* offset_of(const Statement& statement) {
  if (const auto* load = statement.as<Load>()) return &load->offset;
  if (const auto* store = statement.as<Store>()) return &store->offset;
  return nullptr;
}

std::vector<std::vector<int>> dependencies(const Nest& nest) {
  std::map<int, int> resolved_by;
  std::vector<std::vector<int>> result;
  for (const Statement& statement : nest.body) {
    std::vector<int> needs = statement.operands;
    for_each_expr(statement, [&](const Expr& expr) {
      sym::for_each_atom(expr, [&](const sym::Atom& atom) {
        const auto found = resolved_by.find(atom.id);
        if (atom.kind == sym::Atom::Kind::Index && found != resolved_by.end()) {
          needs.push_back(found->second);
        }
      });
    });
    if (const auto* resolve = statement.as<Resolve>()) {
      resolved_by[resolve->id] = static_cast<int>(result.size());
    }
    result.push_back(std::move(needs));
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Nest& nest) {
  for (const Axis& axis : nest.axes) {
    out << (axis.reduced ? "reduce i" : "for i") << axis.id << " < " << axis.extent << '\n';
  }
  if (nest.band != 0) out << "in bands of " << nest.band << " rows\n";
  for (size_t i = 0; i < nest.body.size(); ++i) {
    const Statement& statement = nest.body[i];
    out << "  %" << i << ": " << statement.dtype << " = ";
    std::visit(Overloaded{
                   [&](const Evaluate& op) { out << op.value.value; },
                   [&](const Load& op) { out << 't' << op.tensor << '[' << op.offset << ']'; },
                   [&](const Apply& op) { out << info(op.op).name; },
                   [&](const Choose&) { out << "choose"; },
                   [&](const Resolve& op) { out << 'i' << op.id << " < " << op.lookup.bound; },
                   [&](const Reduce& op) { out << "reduce " << info(op.op).name; },
                   [&](const Scan& op) { out << "scan " << info(op.op).name; },
                   [&](const Store& op) {
                     if (op.watch) out << (op.watch->only ? "check " : "check and ");
                     if (!op.watch || !op.watch->only)
                       out << (op.sums_band ? "sum into " : "store ");
                     out << 't' << op.tensor << '[' << op.offset << ']';
                   },
               },
               statement.op);
    for (const int operand : statement.operands) out << " %" << operand;
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.condition; }) {
            if (op.condition != 1) out << " if " << op.condition;
          }
        },
        statement.op);
    out << '\n';
  }
  return out;
}

}  // namespace tilefuse::fusion
