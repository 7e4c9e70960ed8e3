// Ops on lists of tensors, which optimizers use. Each is the op of the same name on every item.

#include "graph/lowerings/lowerings.h"
#include "support/error.h"

namespace tilefuse::graph {
namespace {

Lowering on_each(const Registry& r, const std::string& name) {
  const Lowering* single = r.find("aten." + name + ".default");
  TF_CHECK(single != nullptr, name);
  return [lowering = *single](const Call& c) {
    // That overload holds one number for each item.
    decline_if(c["scalars"].is_tensor(), "its numbers are in a tensor");
    Results results;
    for (int i = 0; i < c.result_count(); ++i) {
      results.values.push_back(c.lower_item(i, lowering).values.front());
    }
    return results;
  };
}

}  // namespace

void add_foreach(Registry& r) {
  for (const std::string name :
       {"abs",   "acos",  "add",     "addcdiv", "addcmul", "asin", "atan",  "ceil",
        "clone", "copy",  "cos",     "cosh",    "div",     "erf",  "erfc",  "exp",
        "expm1", "floor", "frac",    "lerp",    "lgamma",  "log",  "log10", "log1p",
        "log2",  "max",   "maximum", "minimum", "mul",     "neg",  "pow",   "reciprocal",
        "round", "rsqrt", "sigmoid", "sign",    "sin",     "sinh", "sqrt",  "sub",
        "tan",   "tanh",  "trunc",   "zero"}) {
    r.add("aten._foreach_" + name, on_each(r, name));
  }
  r.add("aten._foreach_clamp_min", on_each(r, "maximum"));
  r.add("aten._foreach_clamp_max", on_each(r, "minimum"));
  r.add("aten._foreach_norm", on_each(r, "linalg_vector_norm"));
}

}  // namespace tilefuse::graph
