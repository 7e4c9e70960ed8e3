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
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(subject); found != known_.end()) return found->second;
  const std::optional<std::string> stored = store_ ? store_->get(subject) : std::nullopt;
  return stored ? std::optional(std::stoi(*stored)) : std::nullopt;
}

void TuningCache::remember(const std::string& identity, std::span<const int64_t> key, int config) {
  const std::string subject = subject_of(identity, key);
  const std::lock_guard lock(mutex_);
  known_[subject] = config;
  if (store_) store_->put(subject, std::to_string(config));
}

}  // namespace tilefuse::runtime
