#include "runtime/brief_lock.h"

#include <pthread.h>

#include <array>
#include <cstdint>

namespace tilefuse::runtime {
namespace {

struct alignas(64) Stripe {
  std::mutex mutex;
};

// A prime, so that the alignment of objects does not matter.
constinit std::array<Stripe, 31> stripes;

void lock_all() {
  for (Stripe& stripe : stripes) stripe.mutex.lock();
}

void unlock_all() {
  for (Stripe& stripe : stripes) stripe.mutex.unlock();
}

[[gnu::constructor]] void hold_across_forks() { pthread_atfork(lock_all, unlock_all, unlock_all); }

}  // namespace

BriefLock::BriefLock(const void* object)
    : lock_(stripes[reinterpret_cast<uintptr_t>(object) % stripes.size()].mutex) {}

}  // namespace tilefuse::runtime
