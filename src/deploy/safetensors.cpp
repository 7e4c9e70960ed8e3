#include "deploy/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>

#include "package/files.h"
#include "package/host/plain_host.h"
#include "package/layout.h"
#include "runtime/validate.h"

namespace tilefuse::deploy {
namespace {

using nlohmann::json;
using Spelling = std::pair<DType, std::string_view>;

constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::Bool, "BOOL"},
    {DType::I8, "I8"},
    {DType::I16, "I16"},
    {DType::I32, "I32"},
    {DType::I64, "I64"},
    {DType::U8, "U8"},
    {DType::U16, "U16"},
    {DType::U32, "U32"},
    {DType::U64, "U64"},
    {DType::F8E4M3, "F8_E4M3"},
    {DType::F8E5M2, "F8_E5M2"},
    {DType::F16, "F16"},
    {DType::BF16, "BF16"},
    {DType::F32, "F32"},
    {DType::F64, "F64"},
});

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // As in the format's own reader.

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorKind::Value, parts...);
}

std::vector<int64_t> integers(const json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, &json::is_number_unsigned)) {
    refuse("its header has something else in place of a list of sizes");
  }
  return list.get<std::vector<int64_t>>();
}

runtime::Tensor tensor_of(const std::string& name, const json& entry, std::string_view data) {
  const auto spelled = entry.at("dtype").get<std::string>();
  const auto* dtype = std::ranges::find(kSpellings, spelled, &Spelling::second);
  if (dtype == kSpellings.end()) refuse("'", name, "' has the unknown dtype ", spelled);
  const std::vector<int64_t> sizes = integers(entry.at("shape"));
  const std::vector<int64_t> offsets = integers(entry.at("data_offsets"));
  if (sizes.size() > runtime::kMostAxes) refuse("'", name, "' has too many axes");
  const std::vector<int64_t> strides = package::dense_strides(sizes);
  const runtime::Layout layout{dtype->first, sizes, strides};
  const auto extent = package::extent_of(layout);
  if (!extent || offsets.size() != 2 || offsets[0] < 0 || offsets[1] < 0 ||
      offsets[1] - offsets[0] != extent->end) {
    refuse("the offsets of '", name, "' do not fit its shape");
  }
  if (offsets[1] > std::ssize(data)) refuse("it is truncated, inside '", name, "'");
  char* first = const_cast<char*>(data.data()) + offsets[0];
  return package::PlainHost::wrap(reinterpret_cast<std::byte*>(first), {}, layout);
}

std::map<std::string, runtime::Tensor> tensors_of(std::string_view file) {
  uint64_t length = 0;
  if (file.size() < sizeof length) refuse("it is too short");
  std::memcpy(&length, file.data(), sizeof length);
  file.remove_prefix(sizeof length);
  if (length > file.size() || length > kMostHeaderBytes) refuse("its header's length is wrong");

  const json header = json::parse(file.substr(0, length), [](int depth, auto, const json&) {
    constexpr int kDeepest = 3;
    if (depth > kDeepest) refuse("its header is nested too deeply");
    return true;
  });
  if (!header.is_object()) refuse("its header is not a JSON object");
  std::map<std::string, runtime::Tensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors[name] = tensor_of(name, entry, file.substr(length));
  }
  return tensors;
}

}  // namespace

std::map<std::string, runtime::Tensor> read_safetensors(std::string_view file,
                                                        const std::string& name) {
  try {
    return tensors_of(file);
  } catch (const json::exception& error) {
    refuse("cannot read ", name, " as safetensors: ", error.what());
  } catch (const UserError& error) {
    refuse("cannot read ", name, " as safetensors: ", error.what());
  }
}

void write_safetensors(const std::filesystem::path& path,
                       const std::vector<std::pair<std::string, runtime::TensorInfo>>& tensors) {
  // The format allows no gaps, so the widest elements go first to keep all of them aligned.
  auto ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& each) { return size_of(each.second.layout.dtype); });
  json header = json::object();
  std::vector<std::string_view> elements;
  size_t end = 0;
  for (const auto& [name, info] : ordered) {
    const runtime::Layout& layout = info.layout;
    const size_t bytes = package::extent_of(layout)->end;
    header[name] = {
        {"dtype", std::ranges::find(kSpellings, layout.dtype, &Spelling::first)->second},
        {"shape", std::vector(layout.sizes.begin(), layout.sizes.end())},
        {"data_offsets", {end, end + bytes}}};
    elements.emplace_back(reinterpret_cast<const char*>(info.data), bytes);
    end += bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  elements.insert(elements.begin(),
                  {{reinterpret_cast<const char*>(&length), sizeof length}, text});

  package::NewFile file(path);
  int64_t offset = 0;
  for (const std::string_view bytes : elements) {
    file.write(offset, bytes);
    offset += std::ssize(bytes);
  }
  file.commit();
}

}  // namespace tilefuse::deploy
