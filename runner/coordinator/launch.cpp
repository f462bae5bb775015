#include "runner/coordinator/launch.h"

#include <algorithm>

#include "runner/coordinator/job_split.h"
#include "runner/record/record.h"

namespace packrun {

Launcher::Launcher(CheckedManifest& checked, RunStore& store, const Launch& launch,
                   Workload& workload, std::vector<JobSource*> further_sources)
    : store_(store),
      workload_(workload),
      asha_(launch.rerun),
      placeholders_(checked.manifest),
      best_of_(checked.manifest, store, placeholders_),
      searches_(checked.manifest, store, placeholders_) {
  best_of_.prepare(checked, launch.rerun);
  std::optional<std::vector<size_t>> own;
  if (const std::optional<Share>& share = store.share()) {
    own = store.take_share(launch, checked.manifest.jobs, [&] {
      return split_jobs(checked, workload, store.record(), share->count);
    });
    std::vector<Job> own_jobs;
    for (const size_t job : *own) {
      own_jobs.push_back(checked.manifest.jobs[job]);
    }
    backlog_ = store.begin(launch, own_jobs);
    for (size_t& job : backlog_.jobs) {
      job = (*own)[job];
    }
  } else {
    backlog_ = store.begin(launch, checked.manifest.jobs);
  }
  workload.take_jobs(checked);
  JobTable& jobs = workload.jobs;
  for (JobIndex job = 0; job < jobs.size(); ++job) {
    if (own && !std::ranges::binary_search(*own, size_t{job})) {
      jobs.set(job, JobTable::Elsewhere{});
    } else if (checked.manifest.selections.deferred.contains(job)) {
      jobs.set(job, JobTable::Unchecked{});
    } else if (!std::ranges::binary_search(backlog_.jobs, size_t{job})) {
      jobs.set(job, JobTable::Ended{store.record().find(jobs[job].job.id)->state()});
    }
  }
  further_sources.insert(further_sources.begin(), {&asha_, &best_of_, &searches_});
  intake_.emplace(workload, store, std::move(further_sources)).resume(store.record(), backlog_);
  placeholders_.reopen_the_rest(store, *intake_);
  store.sync();
}

RunEnd Launcher::lead(Cluster& cluster, RunObserver& observer,
                      std::optional<double> seconds_allowed) {
  const RunEnd end = coordinate(workload_, *intake_, cluster, store_, observer, seconds_allowed);
  store_.finish();
  return end;
}

bool Launcher::has_failures() const {
  size_t skipped = 0;
  for (JobIndex job = 0; job < workload_.jobs.size(); ++job) {
    if (const auto* ended = workload_.jobs.in<JobTable::Ended>(job)) {
      if (ended->state == JobState::failed) {
        return true;
      }
      skipped += ended->state == JobState::skipped ? 1 : 0;
    }
  }
  return skipped > placeholders_.excluded().size();
}

}  // namespace packrun
