#include "runner/keeper/load_meter.h"

#include <algorithm>
#include <utility>

#include "runner/keeper/process_tree.h"

namespace packrun::keeper {
namespace {

constexpr double kGpuLookSeconds = 0.09;
constexpr double kHostLookSeconds = 0.5;
// Reports come at doubling intervals, since each reads the state of every process of the host.
constexpr double kFirstReportSeconds = 2;
constexpr double kLongestReportSeconds = 15;

}  // namespace

LoadMeter::LoadMeter(const std::string& gpu_uuid)
    : wants_gpu_load_(!gpu_uuid.empty()),
      card_(wants_gpu_load_ ? nvml::find_card(gpu_uuid) : nullptr),
      next_report_(kFirstReportSeconds) {
  if (const auto idle = card_ != nullptr ? nvml::read(*card_) : std::nullopt; idle && idle->busy) {
    gpu_.emplace(idle->used_bytes);
  }
}

std::optional<CommandLoad> LoadMeter::look(double seconds) {
  if (gpu_ && seconds >= next_gpu_look_) {
    look_at_gpu(seconds);
  }
  if (gpu_ && !has_gpu_load_) {
    load_.busy = gpu_->settled_busy();
    // The last stretch says how many cores its work takes, as against its start-up.
    if (seconds - last_host_look_ >= kHostLookSeconds) {
      look_at_host(seconds);
    }
    if (!load_.busy) {
      return std::nullopt;
    }
  } else if (seconds >= next_report_) {
    load_.busy = gpu_ ? gpu_->mean_busy() : std::nullopt;
    look_at_host(seconds);
  } else {
    return std::nullopt;
  }
  has_gpu_load_ = wants_gpu_load_;
  next_report_ = seconds + std::clamp(seconds, kFirstReportSeconds, kLongestReportSeconds);
  return load_;
}

std::optional<CommandLoad> LoadMeter::last_look(double seconds) {
  if (!wants_gpu_load_ || has_gpu_load_) {
    return std::nullopt;
  }
  if (gpu_) {
    look_at_gpu(seconds);
    load_.busy = gpu_->mean_busy();
  }
  return load_;
}

void LoadMeter::look_at_gpu(double seconds) {
  next_gpu_look_ = seconds + (has_gpu_load_ ? kHostLookSeconds : kGpuLookSeconds);
  if (const std::optional<nvml::Reading> reading = nvml::read(*card_); reading && gpu_) {
    gpu_->add(seconds, *reading);
    load_.gpu_bytes = gpu_->peak_bytes();
  }
}

void LoadMeter::look_at_host(double seconds) {
  double cpu_seconds = 0;
  int64_t bytes = 0;
  for (const Process& process : descendants()) {
    cpu_seconds += process.cpu_seconds;
    bytes += private_bytes(process.id);
  }
  load_.host_bytes = std::max(load_.host_bytes, bytes);
  load_.cores = std::max(0.0, cpu_seconds - std::exchange(cpu_seconds_, cpu_seconds)) /
                (seconds - std::exchange(last_host_look_, seconds));
}

}  // namespace packrun::keeper
