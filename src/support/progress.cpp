#include "support/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>

#include "support/text.h"

namespace tilefuse {
namespace {

using namespace std::chrono_literals;

constexpr auto kQuietTime = 1s;
constexpr auto kTick = 200ms;
constexpr std::string_view kErase = "\r\x1b[K";

std::atomic<void (*)()> check_for_stop = nullptr;

bool has_terminal() {
  if (::isatty(STDERR_FILENO) == 0) return false;
  const char* kind = std::getenv("TERM");
  // A job in the background would write over the shell's prompt.
  const pid_t foreground = ::tcgetpgrp(STDERR_FILENO);
  return (kind == nullptr || std::string_view(kind) != "dumb") &&
         (foreground <= 0 || foreground == ::getpgrp());
}

// A line that wraps could not be erased.
void show(std::string text) {
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    text.resize(std::min<size_t>(text.size(), size.ws_col - 1));
  }
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  text.insert(0, kErase);
  std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

/// A thread of its own redraws it, so that its clock runs whatever the work is doing.
class Progress::Line {
 public:
  Line() : thread_([this] { draw(); }) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  ~Line() {
    {
      const std::lock_guard lock(mutex_);
      has_ended_ = true;
    }
    ended_.notify_one();
    thread_.join();
  }

  /// Gives the text that it replaces.
  std::string say(std::string text) {
    const std::lock_guard lock(mutex_);
    return std::exchange(text_, std::move(text));
  }

 private:
  void draw() {
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    const auto ends_within = [&](auto time) {
      return ended_.wait_for(lock, time, [&] { return has_ended_; });
    };
    if (ends_within(kQuietTime)) return;
    do {
      show(cat("tilefuse: ", text_, " (", (std::chrono::steady_clock::now() - start) / 1s, " s)"));
    } while (!ends_within(kTick));
    show("");
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::string text_;
  std::thread thread_;  // Last, as it uses the others from the start.
};

void Progress::enable(void (*check)()) { check_for_stop = check; }

Progress::Progress(std::string work) : work_(std::move(work)) {
  thread_local std::weak_ptr<Line> current;
  line_ = current.lock();
  if (!line_ && check_for_stop.load() != nullptr && has_terminal()) {
    current = line_ = std::make_shared<Line>();
  }
  if (line_) outer_text_ = line_->say(work_);
}

Progress::~Progress() {
  if (line_) line_->say(std::move(outer_text_));
}

void Progress::count(size_t done, size_t total) const {
  if (line_) line_->say(cat(work_, ", ", done, " of ", total));
  stop_if_asked();
}

void Progress::stop_if_asked() {
  if (const auto check = check_for_stop.load()) check();
}

}  // namespace tilefuse
