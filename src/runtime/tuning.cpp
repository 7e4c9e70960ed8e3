#include "runtime/tuning.h"

#include <algorithm>
#include <limits>

#include "runtime/trials.h"

namespace tilefuse::runtime {
namespace {

constexpr int kMostTrials = 15;
constexpr double kSecondsPerConfig = 0.01;

/// The median of a few trials, after one that warms up.
double measure(Trials& trials, const std::function<void()>& run) {
  trials.time(run);
  std::vector<double> times;
  for (double total = 0; times.size() < kMostTrials && total < kSecondsPerConfig;) {
    total += times.emplace_back(trials.time(run));
  }
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace

int tune(const Launch& launch, std::span<const int> candidates, const std::function<void(int)>& run,
         Frame& frame, const Progress& progress) {
  Trials trials(launch.device, frame);
  trials.protect(launch);
  trials.reset_for(launch);
  int best = candidates[0];
  double best_seconds = std::numeric_limits<double>::infinity();
  trials.then_restore([&] {
    for (size_t done = 0; const int config : candidates) {
      progress.count(done++, candidates.size());
      const double seconds = measure(trials, [&] { run(config); });
      if (seconds < best_seconds) {
        best = config;
        best_seconds = seconds;
      }
    }
  });
  return best;
}

}  // namespace tilefuse::runtime
