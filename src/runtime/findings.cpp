#include "runtime/findings.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>

#include "runtime/frame.h"
#include "runtime/origins.h"

namespace tilefuse::runtime {
namespace {

std::vector<Finding> read_buffer(Frame& frame, BufferId id) {
  const Buffer& buffer = frame.program().buffers[id];
  std::vector<Finding> findings(frame[buffer.bytes] / sizeof(Finding));
  auto* to = reinterpret_cast<std::byte*>(findings.data());
  const auto bytes = static_cast<int64_t>(findings.size() * sizeof(Finding));
  if (buffer.device.is_cpu()) {
    std::memcpy(to, frame.address(id), bytes);
    return findings;
  }
  CudaStream& stream = frame.stream(buffer.device);
  if (stream.capturing()) {
    fail(ErrorKind::Unsupported,
         "the option 'nan_check' waits for the GPU once a call, so the call cannot be captured in "
         "your own CUDA graph. Tilefuse's graphs work with it.");
  }
  stream.copy(to, frame.address(id), bytes);
  stream.synchronize();
  return findings;
}

std::string counted(int64_t count, const char* one, const char* many) {
  return cat(count, ' ', count == 1 ? one : many);
}

class Inquiry {
 public:
  explicit Inquiry(Frame& frame) : frame_(frame), program_(frame.program()) {
    for (const Watch& watch : program_.watches) {
      if (!findings_.contains(watch.findings)) {
        findings_[watch.findings] = read_buffer(frame, watch.findings);
      }
    }
  }

  void raise_first() const {
    const auto found = std::ranges::find_if(program_.watches, [&](const Watch& watch) {
      return watch.raises && finding(watch).count != 0 && witnessed(watch).count != 0;
    });
    if (found == program_.watches.end()) return;
    const Watch& watch = *found;
    const bool has_nan = finding(watch).nans != 0;
    if (watch.step < 0) {
      throw NonFinite(cat(tensor(watch), " holds ", amount(watch), first(watch)), {}, -1, has_nan);
    }

    const Step& step = program_.steps[watch.step];
    std::string message = cat("the step ", step.name, " wrote ", amount(watch), " to ",
                              tensor(watch), first(watch), describe_origins(program_, step));
    if (const int64_t line = witnessed(watch).blame % Finding::kInfinity; line != 0) {
      message += cat("\n  first seen in the kernel at ", watch.place, ':', line);
    }
    for (const int index : watch.suspects) {
      const Watch& input = program_.watches[index];
      if (input.step >= 0 || finding(input).count == 0) continue;
      message +=
          cat("\n  it reads from ", tensor(input), ", which holds ", amount(input), first(input));
    }
    throw NonFinite(message, step.calls, watch.call, has_nan);
  }

 private:
  const Finding& finding(const Watch& watch) const {
    return findings_.at(watch.findings).at(watch.position);
  }

  // If a watch reads back what a user's kernel has left, its last suspect saw the kernel's stores.
  const Finding& witnessed(const Watch& watch) const {
    if (watch.suspects.empty()) return finding(watch);
    const Watch& last = program_.watches[watch.suspects.back()];
    return finding(last.step >= 0 ? last : watch);
  }

  std::vector<int64_t> values(const std::vector<Slot>& slots) const {
    std::vector<int64_t> result(slots.size());
    std::ranges::transform(slots, result.begin(), [&](Slot slot) { return frame_[slot]; });
    return result;
  }

  std::string tensor(const Watch& watch) const {
    return cat(watch.name, " (", watch.dtype, '[', join(values(watch.sizes)), "])");
  }

  std::string amount(const Watch& watch) const {
    const Finding& found = finding(watch);
    std::vector<std::string> parts;
    if (found.nans != 0) parts.push_back(counted(found.nans, "NaN", "NaNs"));
    if (found.nans != found.count) {
      parts.push_back(counted(found.count - found.nans, "infinity", "infinities"));
    }
    return join(parts, " and ");
  }

  // A user's kernel may write where its argument has no element.
  std::optional<std::vector<int64_t>> index_at(const Watch& watch, int64_t offset) const {
    const std::vector<int64_t> sizes = values(watch.sizes);
    const std::vector<int64_t> strides = values(watch.strides);
    std::vector<size_t> axes(sizes.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::sort(axes, std::greater{}, [&](size_t axis) { return strides[axis]; });
    std::vector<int64_t> index(sizes.size());
    for (const size_t axis : axes) {
      if (strides[axis] <= 0 || offset < 0) continue;
      index[axis] = std::min(offset / strides[axis], sizes[axis] - 1);
      offset -= index[axis] * strides[axis];
    }
    return offset == 0 ? std::optional(index) : std::nullopt;
  }

  std::string first(const Watch& watch) const {
    const int64_t offset = Finding::kFarthest - finding(watch).nearness - frame_[watch.offset];
    const auto index = index_at(watch, offset);
    return cat(", first at ", index ? cat("index [", join(*index), ']') : cat("offset ", offset));
  }

  const Frame& frame_;
  const Program& program_;
  std::map<BufferId, std::vector<Finding>> findings_;
};

}  // namespace

void check_findings(Frame& frame) {
  if (!frame.program().watches.empty()) Inquiry(frame).raise_first();
}

}  // namespace tilefuse::runtime
