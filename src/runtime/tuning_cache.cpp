#include "runtime/tuning_cache.h"

#include "support/text.h"

namespace tilefuse::runtime {
namespace {

std::string subject_of(const std::string& identity, std::span<const int64_t> key) {
  return cat("tuning ", identity, " [", join(key), "]");
}

}  // namespace

std::optional<int> TuningCache::recall(const std::string& identity, std::span<const int64_t> key) {
  const std::string subject = subject_of(identity, key);
  if (const std::optional<int> known = known_.find(subject)) return known;
  const std::optional<std::string> stored = store_ ? store_->get(subject) : std::nullopt;
  return stored ? std::optional(std::stoi(*stored)) : std::nullopt;
}

void TuningCache::remember(const std::string& identity, std::span<const int64_t> key, int config) {
  const std::string subject = subject_of(identity, key);
  const int kept = known_.add(subject, config);
  if (store_) store_->put(subject, std::to_string(kept));
}

}  // namespace tilefuse::runtime
