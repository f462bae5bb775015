#include "runner/profiling/calibration/colocation_timer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "runner/job/setting_views.h"
#include "runner/node/signals.h"

namespace packrun {
namespace {

constexpr int64_t kEndlessSteps = int64_t{1} << 40;
constexpr double kIdleLearningRate = 1e-12;  // the same kernels run, and nothing diverges
constexpr double kReportsPerWindow = 16;
constexpr int kSettlingReports = 2;
constexpr double kProbeLimitSeconds = 120;
constexpr double kStartLimitSeconds = 10;  // also for stopping
// A job that crawls beside its neighbours needs longer to complete two graphs.
constexpr double kWindowLimitSeconds = 3;

Job endless(Job job) {
  Settings& settings = job.settings;
  settings.set("save.predictions", {false});
  settings.set("checkpoint_every", {});
  settings.set("timeout", {});
  if (settings.get<std::string>("task") == "train") {
    settings.set("epochs", {});
    settings.set("steps", {kEndlessSteps});
    settings.set("validate_every", {fmt::format("{} steps", kEndlessSteps)});
    settings.set("optimizer.lr", {kIdleLearningRate});
    settings.set("save.weights", {std::string("none")});
    settings.set(kSaveStateKey, {});
    settings.set(kResumeKey, {});
  }
  return job;
}

}  // namespace

ColocationTimer::ColocationTimer(std::unique_ptr<WorkerProcess> worker, int gpu,
                                 std::vector<Job> kinds, double window_seconds)
    : worker_(std::move(worker),
              AssignWorker{.gpu = gpu,
                           .has_lanes = true,
                           .progress_seconds = window_seconds / kReportsPerWindow}),
      gpu_(gpu),
      kinds_(std::move(kinds)),
      window_seconds_(window_seconds) {}

Profile ColocationTimer::profile(size_t kind) {
  ByKind<int> none;
  keep_only(none);
  profiled_.reset();
  start(kind, /*probe_only=*/true);
  if (!wait_until(kProbeLimitSeconds, [&] { return running_.empty(); })) {
    throw std::runtime_error("the trial of `" + kinds_[kind].name + "` did not end");
  }
  if (!profiled_) {
    throw MeasurementError("its trial failed: " + failure_);
  }
  if (!profiled_->profile.fits_lane) {
    throw MeasurementError("it needs a process of its own: " + profiled_->obstacle);
  }
  return std::move(profiled_->profile);
}

ColocationTimer::ByKind<double> ColocationTimer::measure(const ByKind<int>& counts) {
  failure_.clear();
  ByKind<int> missing = counts;
  keep_only(missing);
  for (const auto& [kind, count] : missing) {
    for (int copy = 0; copy < count; ++copy) {
      start(kind, /*probe_only=*/false);
    }
  }
  if (!wait_for_all(kStartLimitSeconds,
                    [](const Running& job) { return job.steady_reports >= kSettlingReports; })) {
    throw MeasurementError("its jobs took too long to reach a steady speed");
  }
  for (auto& [index, job] : running_) {
    job.window_start.reset();
  }
  wait_for_all(window_seconds_ + kWindowLimitSeconds,
               [&](const Running& job) { return job.window_seconds() >= window_seconds_; });
  ByKind<double> rates;
  for (const auto& [index, job] : running_) {
    if (job.window_seconds() <= 0) {
      throw MeasurementError("`" + kinds_[job.kind].name + "` made no headway");
    }
    rates[job.kind] += static_cast<double>(job.latest.steps_done - job.window_start->steps_done) /
                       job.window_seconds() / counts.at(job.kind);
  }
  return rates;
}

void ColocationTimer::start(size_t kind, bool probe_only) {
  const uint64_t index = next_index_++;
  running_[index].kind = kind;
  worker_.send(StartJob{.index = index,
                        .job = endless(kinds_[kind]),
                        .kind = kind,
                        .gpu = gpu_,
                        .wants_profile = probe_only,
                        .wants_trace = probe_only,
                        .probe_only = probe_only});
}

/// Stops the jobs that `counts` has no place for, and takes the others off it.
void ColocationTimer::keep_only(ByKind<int>& counts) {
  for (auto& [index, job] : running_) {
    if (int& wanted = counts[job.kind]; wanted > 0) {
      --wanted;
    } else {
      job.is_stopping = true;
      worker_.send(StopJob{index, /*keeps_state=*/false});
    }
  }
  const auto have_stopped = [&] {
    return std::ranges::none_of(running_, [](const auto& job) { return job.second.is_stopping; });
  };
  if (!wait_until(kStartLimitSeconds, have_stopped)) {
    throw std::runtime_error("the worker did not stop its jobs");
  }
}

bool ColocationTimer::wait_for_all(double limit_seconds,
                                   const std::function<bool(const Running&)>& is_done) {
  const bool in_time = wait_until(limit_seconds, [&] {
    return !failure_.empty() ||
           std::ranges::all_of(running_, [&](const auto& entry) { return is_done(entry.second); });
  });
  if (!failure_.empty()) {
    throw MeasurementError(failure_);
  }
  return in_time;
}

bool ColocationTimer::wait_until(double limit_seconds, const std::function<bool()>& is_done) {
  const auto limit =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(limit_seconds);
  double hang_seconds = 0;
  for (const auto& [index, job] : running_) {
    hang_seconds = std::max(hang_seconds, RunLimits(kinds_[job.kind].settings).hang_seconds);
  }
  try {
    worker_.wait_until(
        [&] { return stop_requested() || is_done() || std::chrono::steady_clock::now() > limit; },
        hang_seconds, [&](const Message& message) { on(message); });
  } catch (const WorkerLost& loss) {
    if (loss.how == WorkerLost::How::refused_device) {
      throw;
    }
    if (loss.how == WorkerLost::How::died) {
      throw std::runtime_error(fmt::format("the worker died: {}", loss.what()));
    }
    std::set<std::string> suspects;
    for (const auto& [index, job] : running_) {
      const Job& kind = kinds_[job.kind];
      suspects.insert(fmt::format("`{}` with the model `{}`", kind.name,
                                  kind.settings.get<Path>("model.plugin").written));
    }
    throw std::runtime_error(
        fmt::format("{} did not end: {}", fmt::join(suspects, " or "), loss.what()));
  }
  if (stop_requested()) {
    throw std::runtime_error("interrupted");
  }
  return is_done();
}

void ColocationTimer::on(const Message& message) {
  if (const auto* progress = std::get_if<JobProgress>(&message)) {
    const auto entry = running_.find(progress->index);
    if (entry != running_.end() && progress->steps_done > entry->second.latest.steps_done) {
      Running& job = entry->second;
      job.latest = *progress;
      job.steady_reports = progress->is_steady ? job.steady_reports + 1 : 0;
      job.window_start = job.window_start.value_or(*progress);
    }
  } else if (const auto* profiled = std::get_if<JobProfiled>(&message)) {
    profiled_ = *profiled;
  } else if (const auto* probe = std::get_if<ProbeEnded>(&message)) {
    running_.erase(probe->index);
    failure_ = probe->error;
  } else if (const auto* stopped = std::get_if<JobStopped>(&message)) {
    running_.erase(stopped->index);
  } else if (const auto* attempt_failed = std::get_if<AttemptFailed>(&message)) {
    lose(attempt_failed->index, attempt_failed->message);
  } else if (const auto* ended = std::get_if<JobEnded>(&message)) {
    const JobOutcome& outcome = ended->outcome;
    lose(ended->index, outcome.state == JobState::done
                           ? "it has too few samples to last"
                           : fmt::format("it {} {}", name_of(outcome.state), outcome.error));
  }
}

void ColocationTimer::lose(uint64_t index, const std::string& cause) {
  const auto job = running_.extract(index);
  if (job && !job.mapped().is_stopping) {
    failure_ = fmt::format("`{}` ended: {}", kinds_[job.mapped().kind].name, cause);
  }
}

}  // namespace packrun
