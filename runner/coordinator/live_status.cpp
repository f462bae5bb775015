#include "runner/coordinator/live_status.h"

#include <algorithm>

#include "runner/record/live_progress.h"

namespace packrun {
namespace {

constexpr double kPublishingSeconds = 1;

record::LiveJob live_job(double fraction, const std::vector<HistoryPoint>& history) {
  // Validation may be rarer than epochs, but a long history is not searched each second.
  constexpr size_t kMostPoints = 100;
  for (const char* metric : {"val_accuracy", "val_loss", "train_loss", "loss"}) {
    for (size_t back = 1; back <= std::min(history.size(), kMostPoints); ++back) {
      const Metrics& metrics = history[history.size() - back].metrics;
      if (const auto found = metrics.find(metric); found != metrics.end()) {
        return {fraction, metric, found->second};
      }
    }
  }
  return {fraction};
}

}  // namespace

void LiveStatus::on_ended(JobIndex job, const JobOutcome& outcome) {
  time_left_.on_ended(job, is_finished(outcome.state), elapsed());
  ++counts_[outcome.state];
  ++ended_;
}

void LiveStatus::on_tick() {
  if (elapsed() < next_publishing_) {
    return;
  }
  seconds_left_ = time_left_.seconds(elapsed());
  record::LiveProgress progress{seconds_left_};
  for (const auto& [job, reached] : running()) {
    if (const record::JobRecord& known = record_of(job); known.running) {
      progress.jobs[known.job.id] = live_job(reached.fraction, known.running->history);
    }
  }
  store_->publish(progress);
  next_publishing_ = elapsed() + kPublishingSeconds;
}

double LiveStatus::elapsed() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace packrun
