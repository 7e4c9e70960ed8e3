#include <algorithm>
#include <array>
#include <bit>

#include "runtime/torch/host.h"
#include "support/overloaded.h"

namespace tilefuse::runtime {
namespace {

constexpr std::string_view kFlashAttention = "aten::_scaled_dot_product_flash_attention";
constexpr std::string_view kCudnnAttention = "aten::_scaled_dot_product_cudnn_attention";

}  // namespace

/// The dispatcher takes the ownership of every handle on its stack.
TorchShim::Word TorchHost::box(const Value& value) {
  using Word = TorchShim::Word;
  return std::visit(
      Overloaded{
          [&](std::monostate) {
            void* handle = nullptr;
            check(shim_.new_undefined(&handle), "making a tensor");
            return std::bit_cast<Word>(handle);
          },
          [&](const Tensor& tensor) { return std::bit_cast<Word>(share(tensor).leak()); },
          [](const Object&) -> Word { TF_FAIL("an object cannot go to a library call"); },
          [](int64_t integer) { return static_cast<Word>(integer); },
          [](bool truth) { return static_cast<Word>(truth); },
          [](double real) { return std::bit_cast<Word>(real); },
      },
      value);
}

TorchShim::Word TorchHost::box(const LibraryArgument& argument, bool optional) {
  TorchShim::Word word = 0;
  if (const auto* items = std::get_if<std::vector<Value>>(&argument)) {
    void* list = nullptr;
    check(shim_.new_list(items->size(), &list), "making a list");
    for (const Value& item : *items) check(shim_.list_push(list, box(item)), "making a list");
    word = std::bit_cast<TorchShim::Word>(list);
  } else {
    const auto& value = std::get<Value>(argument);
    if (optional && std::holds_alternative<std::monostate>(value)) return 0;
    word = box(value);
  }
  if (!optional) return word;

  TorchShim::Word* cell = nullptr;
  if (shim_.new_word != nullptr) {
    check(shim_.new_word(&cell), "making an optional");
  } else {
    cell = new TorchShim::Word;
  }
  *cell = word;
  return std::bit_cast<TorchShim::Word>(cell);
}

std::vector<Value> TorchHost::call_attention(const LibraryCall& call,
                                             std::span<LibraryArgument> arguments) {
  const bool flash = call.op == kFlashAttention;
  TF_CHECK(shim_.flash_attention != nullptr && call.overload.empty() &&
               arguments.size() == (flash ? 7 : 9),
           call.op);
  const auto value = [&](size_t i) -> const Value& { return std::get<Value>(arguments[i]); };
  const auto tensor = [&](size_t i) { return std::get<Tensor>(value(i)).get(); };
  const auto flag = [&](size_t i) -> int32_t { return std::get<bool>(value(i)) ? 1 : 0; };

  // Both end with the dropout, two flags and the scale.
  const size_t tail = arguments.size() - 4;
  const double dropout = std::get<double>(value(tail));
  const double* scale = std::get_if<double>(&value(tail + 3));
  std::array<void*, 7> out{};
  std::array<int64_t, 2> lengths{};
  const auto invoke = [&](auto function, auto... head) {
    check(function(tensor(0), tensor(1), tensor(2), head..., dropout, flag(tail + 1),
                   flag(tail + 2), scale, &out[0], &out[1], &out[2], &out[3], &lengths[0],
                   &lengths[1], &out[4], &out[5], &out[6]),
          call, arguments);
  };
  if (flash) {
    invoke(shim_.flash_attention);
  } else {
    void* bias = std::holds_alternative<Tensor>(value(3)) ? tensor(3) : nullptr;
    invoke(shim_.cudnn_attention, bias != nullptr ? &bias : nullptr, flag(4));
  }

  std::vector<Value> results;
  results.reserve(out.size() + lengths.size());
  for (size_t i = 0; i < 4; ++i) results.emplace_back(own(out[i]));
  for (const int64_t length : lengths) results.emplace_back(length);
  for (size_t i = 4; i < out.size(); ++i) results.emplace_back(own(out[i]));
  return results;
}

std::vector<Value> TorchHost::call_library(const LibraryCall& call,
                                           std::span<LibraryArgument> arguments) {
  // PyTorch 2.11's boxed call mixes up the types of results that are not all tensors.
  if (call.op == kFlashAttention || call.op == kCudnnAttention)
    return call_attention(call, arguments);

  std::vector<TorchShim::Word> stack(std::max(arguments.size(), call.results.size()));
  for (size_t i = 0; i < arguments.size(); ++i) {
    stack[i] = box(arguments[i], call.arguments[i].optional);
  }
  check(shim_.call_dispatcher(call.op.c_str(), call.overload.c_str(), stack.data(),
                              TorchShim::kVersion),
        call, arguments);

  std::vector<Value> results(call.results.size());
  for (int i = 0; i < results.size(); ++i) {
    if (std::ranges::find(call.integer_results, i) != call.integer_results.end()) {
      results[i] = static_cast<int64_t>(stack[i]);
    } else {
      results[i] = own(std::bit_cast<void*>(stack[i]));
    }
  }
  return results;
}

}  // namespace tilefuse::runtime
