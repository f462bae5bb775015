#include "runner/keeper/gpu_meter.h"

#include <algorithm>
#include <cmath>

namespace packrun::keeper {
namespace {

constexpr int64_t kLeastContextBytes = int64_t{32} << 20;
constexpr int64_t kSteadyBytes = int64_t{8} << 20;
// Less may be a start-up that only copies and compiles.
constexpr double kLeastWork = 0.03;
// NVML renews its figure between once and six times a second, and the first may cover idle time.
// So it must hold for longer than that, or be seen to be renewed.
constexpr double kSteadySeconds = 1.1;
constexpr double kRenewedSeconds = 0.6;
constexpr double kMeanSeconds = 3;
// For a command whose load never holds still, and for one that hardly uses the GPU.
constexpr double kUnsteadySeconds = 5;
constexpr double kIdleSeconds = 30;

}  // namespace

void GpuMeter::add(double seconds, const nvml::Reading& reading) {
  idle_bytes_ = std::min(idle_bytes_, reading.used_bytes);
  const int64_t bytes = reading.used_bytes - idle_bytes_;
  peak_bytes_ = std::max(peak_bytes_, bytes);
  if (!reading.busy) {
    return;
  }
  if (!first_use_ && bytes >= kLeastContextBytes && *reading.busy >= kLeastWork) {
    first_use_ = seconds;
    recent_.clear();
  }
  // Until it has memory, the figure is that of the job before it.
  const bool is_stale = peak_bytes_ < kLeastContextBytes && seconds < kSteadySeconds;
  recent_.push_back({seconds, is_stale ? 0 : *reading.busy, bytes});
  while (recent_.front().seconds < seconds - kMeanSeconds) {
    recent_.pop_front();
  }
}

std::optional<double> GpuMeter::steady_busy() const {
  const Sample& last = recent_.back();
  const double tolerance = std::max(0.04, last.busy / 5);
  double sum = 0;
  int count = 0;
  bool was_renewed = false;
  for (auto sample = recent_.rbegin();
       sample != recent_.rend() && sample->busy >= kLeastWork &&
       std::abs(sample->busy - last.busy) <= tolerance && last.bytes - sample->bytes < kSteadyBytes;
       ++sample) {
    sum += sample->busy;
    ++count;
    was_renewed = was_renewed || sample->busy != last.busy;
    if (last.seconds - sample->seconds >= (was_renewed ? kRenewedSeconds : kSteadySeconds)) {
      return sum / count;
    }
  }
  return std::nullopt;
}

std::optional<double> GpuMeter::settled_busy() const {
  if (recent_.empty()) {
    return std::nullopt;
  }
  if (const std::optional<double> steady = first_use_ ? steady_busy() : std::nullopt) {
    return steady;
  }
  const double now = recent_.back().seconds;
  const bool has_worked =
      first_use_ && now - *first_use_ >= kUnsteadySeconds && mean_busy() >= kLeastWork;
  return has_worked || now >= kIdleSeconds + first_use_.value_or(0) ? mean_busy() : std::nullopt;
}

std::optional<double> GpuMeter::mean_busy() const {
  double sum = 0;
  for (const Sample& sample : recent_) {
    sum += sample.busy;
  }
  return recent_.empty() ? std::nullopt : std::optional(sum / static_cast<double>(recent_.size()));
}

}  // namespace packrun::keeper
