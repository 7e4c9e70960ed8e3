// Tensors made from numbers.

#include "graph/lowerings/lowerings.h"

namespace tilefuse::graph {
namespace {

Lowering filled_with(int64_t value) {
  return [value](const Call& c) -> Results { return c.b.scalar({value}, c.dtype()); };
}

Lowering filled_from(std::string_view parameter) {
  return [parameter](const Call& c) -> Results { return c[parameter].to(c.dtype()); };
}

Results arange(const Call& c) {
  const DType dtype = is_float(c.dtype()) ? DType::F64 : DType::I64;
  Val value = c.b.generate(c.result().sizes, dtype, [](const Exprs& i) { return i[0]; });
  if (!c["step"].is_none() && !c["step"].is(1)) value = value * c["step"].to(dtype);
  if (!c["start"].is_none() && !c["start"].is(0)) value = value + c["start"].to(dtype);
  return value;
}

}  // namespace

void add_creation(Registry& r) {
  r.add({"aten.empty", "aten.empty_like", "aten.empty_strided", "aten.empty_permuted",
         "aten.new_empty", "aten.new_empty_strided"},
        [](const Call& c) -> Results { return c.b.uninitialized(c.result()); });
  r.add(
      {"aten.zeros", "aten.zeros_like", "aten.new_zeros", "aten.zero", "aten._efficientzerotensor"},
      filled_with(0));
  r.add({"aten.ones", "aten.ones_like", "aten.new_ones"}, filled_with(1));
  r.add({"aten.full", "aten.full_like", "aten.new_full"}, filled_from("fill_value"));
  r.add("aten.fill", filled_from("value"));
  r.add("aten.scalar_tensor", filled_from("s"));
  r.add("aten.arange", arange);
  r.add("aten.eye", [](const Call& c) -> Results {
    return c.b.generate(c.result().sizes, c.dtype(),
                        [](const Exprs& i) { return sym::equal(i[0], i[1]); });
  });
}

}  // namespace tilefuse::graph
