#include "tile/ir.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace tilefuse::tile {
namespace {

template <typename T>
const T& require(const Attributes& attrs, std::string_view name) {
  const T* value = std::get_if<T>(attrs.find(name));
  TF_CHECK(value != nullptr, "attribute \"", name, "\" is missing or has another type");
  return *value;
}

template <typename RegionType, typename Visit>
void walk_region(RegionType& region, const Visit& visit) {
  for (auto& block : region.blocks) {
    for (auto& op : block.ops) {
      visit(op);
      for (auto& inner : op.regions) walk_region(inner, visit);
    }
  }
}

}  // namespace

void Attributes::set(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

int64_t Attributes::integer(std::string_view name) const { return require<int64_t>(*this, name); }
double Attributes::real(std::string_view name) const { return require<double>(*this, name); }

const std::string& Attributes::text(std::string_view name) const {
  return require<std::string>(*this, name);
}

const std::vector<int64_t>& Attributes::list(std::string_view name) const {
  return require<std::vector<int64_t>>(*this, name);
}

Value Function::add_value(Type type) {
  types.push_back(std::move(type));
  return {static_cast<int32_t>(types.size() - 1)};
}

const Function* Module::find_function(std::string_view name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::string Module::describe(Location location) const {
  return location.file < 0 ? std::string() : cat(files.at(location.file), ":", location.line);
}

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  walk_region(region, visit);
}

void walk(Region& region, const std::function<void(Op&)>& visit) { walk_region(region, visit); }

}  // namespace tilefuse::tile
