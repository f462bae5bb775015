#include "runner/coordinator/time_left.h"

#include <algorithm>

namespace packrun {

void TimeLeft::on_added(JobIndex job, const JobNeeds& needs) {
  jobs_.resize(std::max(jobs_.size(), job + 1));
  kinds_.resize(std::max(kinds_.size(), needs.kind + 1));
  kind_of(job).waiting_batches -= batches_of(job);
  jobs_[job] = {needs.kind, std::max(1.0, needs.work.steps + needs.work.scoring_batches)};
  kind_of(job).waiting_batches += batches_of(job);
}

void TimeLeft::on_progress(JobIndex job, double fraction, double now) {
  first_start_ = first_start_.value_or(now);
  const auto [entry, is_new] = running_.try_emplace(job, Running{0, now});
  if (is_new) {
    kind_of(job).waiting_batches -= batches_of(job);
  }
  // The first report may be of a job that was resumed half way, which is no sign of its speed.
  if (entry->second.fraction > 0) {
    learn(job, {fraction, now});
  }
  if (fraction > 0) {
    entry->second = {fraction, now};
  }
}

void TimeLeft::on_returned(JobIndex job) {
  if (running_.erase(job) > 0) {
    kind_of(job).waiting_batches += batches_of(job);
  }
}

void TimeLeft::on_ended(JobIndex job, bool has_finished, double now) {
  if (has_finished && running_.contains(job)) {
    learn(job, {1, now});
  }
  if (running_.erase(job) == 0) {
    kind_of(job).waiting_batches -= batches_of(job);
  }
}

std::optional<double> TimeLeft::seconds(double now) const {
  Kind all;
  for (const Kind& kind : kinds_) {
    all.timed_batches += kind.timed_batches;
    all.timed_seconds += kind.timed_seconds;
  }
  if (all.timed_batches <= 0 || all.timed_seconds <= 0) {
    return std::nullopt;
  }
  const auto batch_seconds = [&](const Kind& kind) {
    const Kind& timed = kind.timed_batches > 0 ? kind : all;
    return timed.timed_seconds / timed.timed_batches;
  };
  double total = 0;
  for (const Kind& kind : kinds_) {
    total += kind.waiting_batches * batch_seconds(kind);
  }
  double longest = 0;
  for (const auto& [job, reached] : running_) {
    const double left =
        (1 - reached.fraction) * batches_of(job) * batch_seconds(kinds_[jobs_[job].kind]);
    total += left;
    longest = std::max(longest, left);
  }
  // The mean so far, since jobs that have just ended are not replaced yet.
  const double mean_at_once = all.timed_seconds / (now - first_start_.value_or(0));
  return std::max(longest, total / std::max(mean_at_once, static_cast<double>(running_.size())));
}

void TimeLeft::learn(JobIndex job, const Running& reached) {
  const Running& before = running_.at(job);
  kind_of(job).timed_batches += std::max(0.0, reached.fraction - before.fraction) * batches_of(job);
  kind_of(job).timed_seconds += reached.time - before.time;
}

}  // namespace packrun
