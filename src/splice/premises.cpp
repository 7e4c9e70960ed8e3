#include "splice/premises.h"

#include <algorithm>

#include "support/error.h"
#include "symbolic/analysis.h"
#include "symbolic/tape_builder.h"

namespace tilefuse::splice {
namespace {

using sym::Atom;
using sym::Fn;

// Far from the graph's own symbols.
constexpr int kFirstCounter = 1 << 29;
constexpr int kFirstAnswer = 1 << 30;

Expr magnitude(const sym::AtomPtr& atom) {
  if (!atom->has_index) {
    const Expr value = Expr::of(atom);
    return atom->range.lo >= 0 ? value : sym::max(value, -value);
  }
  if (atom->kind == Atom::Kind::Index) return atom->a - 1;
  Expr a = splice::magnitude(atom->a);
  const Expr b = splice::magnitude(atom->b);
  switch (atom->fn) {
    case Fn::FloorDiv:
      if (atom->b.has_index() || !sym::prove_less(0, atom->b)) return a;
      return sym::floor_div(a, atom->b) + (atom->range.lo >= 0 ? 0 : 1);
    case Fn::Mod: return sym::max(b - 1, 0);
    case Fn::Min: return atom->range.lo >= 0 ? sym::min(a, b) : sym::max(a, b);
    case Fn::Max: return sym::max(a, b);
    case Fn::NonNegative:
    case Fn::IsZero: return 1;
    default: TF_FAIL(name_of(atom->fn), " of an index");
  }
}

class TilingWriter {
 public:
  TilingCheck write(const std::vector<Boxes>& families, const Expr& size) {
    for (const Boxes& boxes : families) {
      sym::Tiling::Boxes written{.start = slot(boxes.start)};
      for (const Axis& loop : boxes.loops) {
        written.loops.push_back({tape_.slot(counter(loop.id)), slot(loop.extent)});
      }
      for (size_t i = 0; i < boxes.strides.size(); ++i) {
        written.axes.push_back({slot(boxes.strides[i]), slot(boxes.counts[i])});
      }
      check_.tiling.families.push_back(std::move(written));
    }
    check_.tiling.size = slot(size);
    check_.tiling.inputs = tape_.slots(check_.inputs);
    check_.tiling.tape = tape_.tape();
    return std::move(check_);
  }

 private:
  static Expr counter(int id) { return Expr::symbol(kFirstCounter + id, {.lo = 0}, 0); }

  sym::Slot slot(const Expr& expr) {
    const Expr plain = sym::substitute(expr, [](int id) { return std::optional(counter(id)); });
    sym::for_each_atom(plain, [&](const Atom& atom) {
      if (atom.kind != Atom::Kind::Symbol || atom.id >= kFirstCounter) return;
      const Expr symbol = Expr::symbol(atom.id, atom.range, atom.hint);
      if (std::ranges::count(check_.inputs, symbol) == 0) check_.inputs.push_back(symbol);
    });
    return tape_.slot(plain);
  }

  sym::TapeBuilder tape_;
  TilingCheck check_;
};

}  // namespace

Context::Context(const graph::Graph& graph) : graph_(graph) {
  for (const graph::Value& input : graph.inputs) {
    if (const auto* number = std::get_if<graph::Scalar>(&input)) given_.insert(number->value);
    if (const auto* view = std::get_if<graph::View>(&input)) {
      const graph::Layout& layout = graph.tensors[view->tensor].layout;
      given_.insert(layout.sizes.begin(), layout.sizes.end());
      given_.insert(layout.strides.begin(), layout.strides.end());
    }
  }
}

Expr Context::new_symbol() { return Expr::symbol(kFirstAnswer + symbols_++, {0, 1}, 1); }

bool Premises::assume(const Exprs& conditions) {
  if (std::ranges::any_of(conditions, [&](const Expr& condition) {
        return condition == 0 || (expected_ && condition.hint() == 0);
      })) {
    return false;
  }
  for (const Expr& condition : conditions) {
    TF_CHECK(!condition.has_index(), condition);
    if (condition != 1 && std::ranges::count(conditions_, condition) == 0) {
      conditions_.push_back(condition);
    }
  }
  return true;
}

void Premises::require(const Expr& condition, std::string_view otherwise) {
  if (!assume({condition})) refuse(otherwise);
}

bool Premises::assume_tiling(const std::vector<Boxes>& families, const Expr& size) {
  TilingCheck check = TilingWriter().write(families, size);
  std::vector<int64_t> hints;
  for (const Expr& input : check.inputs) {
    if (!context_.is_given(input)) return false;
    hints.push_back(input.hint());
  }
  if ((expected_ || hints.empty()) && !sym::is_exact(check.tiling, hints)) return false;
  if (hints.empty()) return true;
  check.symbol = context_.new_symbol();
  conditions_.push_back(check.symbol);
  checks_.push_back(std::move(check));
  return true;
}

Expr all_of(const Exprs& conditions) {
  // A product would multiply out those that are sums.
  Expr count = 0;
  for (const Expr& condition : conditions) count += condition;
  return sym::less_equal(std::ssize(conditions), count);
}

Expr magnitude(const Expr& expr) {
  if (!expr.has_index() && sym::prove_less_equal(0, expr)) return expr;
  Expr total = std::abs(expr.offset());
  for (const sym::Term& term : expr.terms()) {
    Expr product = std::abs(term.coefficient);
    for (const sym::AtomPtr& factor : term.factors) product *= magnitude(factor);
    total += product;
  }
  return total;
}

}  // namespace tilefuse::splice
