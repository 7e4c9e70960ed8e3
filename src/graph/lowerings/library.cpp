// Matmul, convolution and attention, which a library runs.

#include "graph/lowerings/library.h"

#include <algorithm>
#include <array>

#include "graph/lowerings/lowerings.h"
#include "symbolic/analysis.h"

namespace tilefuse::graph {
namespace {

constexpr auto kCalledDirectly = std::to_array<std::string_view>({
    "aten.convolution.default",
    "aten.convolution_backward.default",
    "aten._scaled_dot_product_flash_attention_for_cpu.default",
    "aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
    "aten._scaled_dot_product_flash_attention.default",
    "aten._scaled_dot_product_flash_attention_backward.default",
    "aten._scaled_dot_product_efficient_attention.default",
    "aten._scaled_dot_product_efficient_attention_backward.default",
    "aten._scaled_dot_product_cudnn_attention.default",
    "aten._scaled_dot_product_cudnn_attention_backward.default",
});

// The order of equal elements is eager's only if eager's own kernel sorts them.
constexpr auto kDirectFallbacks =
    std::to_array<std::string_view>({"aten.topk.default", "aten.sort.default", "aten.sort.stable"});

// How the names of the library's ops begin.
constexpr auto kLibraryFamilies = std::to_array<std::string_view>({
    "aten.mm.",
    "aten.bmm.",
    "aten.addmm.",
    "aten.baddbmm.",
    "aten.addbmm.",
    "aten.mv.",
    "aten.addmv.",
    "aten.dot.",
    "aten.vdot.",
    "aten._int_mm.",
    "aten._scaled_mm",
    "aten._grouped_mm.",
    "aten._scaled_grouped_mm",
    // The same matmuls, as `transformers` calls them for the dtypes that PyTorch cannot trace.
    "transformers.grouped_mm_fallback",
    "aten.convolution",
    "aten._convolution.",
    "aten._scaled_dot_product_",
    "aten._flash_attention_",
    "aten._efficient_attention_",
    "aten._cudnn_attention_",
    "_c10d_functional.",
    "_c10d_functional_autograd.",
    "c10d.",
    "tilefuse.interpolate",
});

// `x`, or a copy of it, with rows or columns contiguous and apart.
Val for_blas(const Val& x) {
  const Layout& layout = x.layout();
  const auto fits = [&](int inner, int outer) {
    return (layout.strides[inner] == 1 || x.size(inner) == 1) &&
           (x.size(outer) == 1 || sym::prove_less_equal(x.size(inner), layout.strides[outer]));
  };
  const int last = x.rank() - 1;
  if (!fits(last, last - 1) && !fits(last - 1, last)) {
    return x.builder->copy(x, contiguous(x.dtype(), x.sizes()));
  }
  // An axis of length 1 may have any stride, which a BLAS would refuse.
  const int inner = fits(last, last - 1) ? last : last - 1;
  const int outer = inner == last ? last - 1 : last;
  Val result = x;
  result.view.layout.strides[inner] = 1;
  if (x.size(outer) == 1) result.view.layout.strides[outer] = sym::max(x.size(inner), 1);
  return result;
}

Val add_matmul(const Matmul& op, const Val& a, const Val& b, const std::optional<Val>& addend) {
  Exprs sizes = a.sizes();
  sizes.back() = b.sizes().back();
  Node node{op, {for_blas(a).view, for_blas(b).view}};
  if (addend) node.operands.emplace_back(expand(*addend, sizes).view);
  Val result = a.builder->add_tensor(contiguous(a.dtype(), sizes));
  node.results = {result.view};
  a.builder->add_node(std::move(node));
  return result;
}

Val multiply(const Call& c, const Val& a, const Val& b, const std::optional<Val>& addend) {
  decline_if(!is_float(c.dtype()) || a.dtype() != c.dtype() || b.dtype() != c.dtype(),
             "its operands are not floats of its result's type");
  if (!addend) return matmul(a, b);
  const Matmul op{c["alpha"].real(), c["beta"].real()};
  // With beta 0 the addend is ignored, NaN and all.
  return add_matmul(op, a, b, op.beta != 0 ? addend : std::nullopt);
}

Val column(const Val& vector) { return unsqueeze(vector, vector.rank()); }

Results call_directly(const Call& c) {
  const std::string& name = c.op().name;
  const size_t first_dot = name.find('.');
  const size_t last_dot = name.rfind('.');
  LibraryCall call{"aten::" + name.substr(first_dot + 1, last_dot - first_dot - 1),
                   name.ends_with(".default") ? "" : name.substr(last_dot + 1)};
  Node node;
  for (int i = 0; i < c.argument_count(); ++i) {
    LibraryCall::Argument argument{.optional = c.op().optional[i]};
    if (c[i].is_tensor()) {
      argument.value = static_cast<int>(node.operands.size());
      node.operands.emplace_back(c[i].tensor_in_place().view);
    } else if (c[i].is_list()) {
      std::vector<Scalar> items;
      for (const Arg& item : c[i].list()) items.push_back(item.scalar());
      argument.value = items;
    } else if (!c[i].is_none()) {
      argument.value = c[i].scalar();
    }
    call.arguments.push_back(std::move(argument));
  }
  for (int i = 0; i < c.result_count(); ++i) {
    node.results.emplace_back();
    if (const auto* type = std::get_if<source::TensorType>(&c.result_type(i))) {
      node.results.back() = c.b.graph().add_tensor(type->layout, type->device);
    } else if (std::holds_alternative<Scalar>(c.result_type(i))) {
      call.integer_results.push_back(i);
    }
  }
  Results results;
  results.values = node.results;
  node.op = std::move(call);
  node.has_effect = c.op().has_effect;
  c.b.add_node(std::move(node));
  return results;
}

}  // namespace

Val matmul(const Val& a, const Val& b) { return add_matmul({}, a, b, {}); }

bool is_library_op(const std::string& name) {
  return std::ranges::any_of(kLibraryFamilies,
                             [&](std::string_view family) { return name.starts_with(family); });
}

const Lowering* direct_fallback(const std::string& name) {
  static const Lowering direct = call_directly;
  return std::ranges::count(kDirectFallbacks, name) > 0 ? &direct : nullptr;
}

void add_library(Registry& r) {
  r.add({"aten.mm.default", "aten.bmm.default"},
        [](const Call& c) -> Results { return multiply(c, c[0].tensor(), c[1].tensor(), {}); });
  r.add({"aten.addmm.default", "aten.baddbmm.default"}, [](const Call& c) -> Results {
    return multiply(c, c[1].tensor(), c[2].tensor(), c[0].to(c.dtype()));
  });
  r.add("aten.mv.default", [](const Call& c) -> Results {
    return multiply(c, c[0].tensor(), column(c[1].tensor()), {});
  });
  r.add("aten.addmv.default", [](const Call& c) -> Results {
    return multiply(c, c[1].tensor(), column(c[2].tensor()), column(c[0].to(c.dtype())));
  });
  for (const std::string_view name : kCalledDirectly) r.add(name, call_directly);
}

}  // namespace tilefuse::graph
