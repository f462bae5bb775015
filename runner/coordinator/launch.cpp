#include "runner/coordinator/launch.h"

#include <algorithm>

#include "runner/record/record.h"

namespace packrun {

Launcher::Launcher(CheckedManifest& checked, RunStore& store, const Launch& launch,
                   Workload& workload, std::vector<JobSource*> further_sources)
    : store_(store), workload_(workload), asha_(launch.rerun), best_of_(checked.manifest, store) {
  best_of_.prepare(checked.manifest.jobs, launch.rerun);
  backlog_ = store.begin(launch, checked.manifest.jobs);
  workload.take_jobs(checked);
  JobTable& jobs = workload.jobs;
  for (JobIndex job = 0; job < jobs.size(); ++job) {
    if (checked.manifest.selections.deferred.contains(job)) {
      jobs.set(job, JobTable::Unchecked{});
    } else if (!std::ranges::binary_search(backlog_.jobs, size_t{job})) {
      jobs.set(job, JobTable::Ended{store.record().find(jobs[job].job.id)->state()});
    }
  }
  further_sources.insert(further_sources.begin(), {&asha_, &best_of_});
  intake_.emplace(workload, store, std::move(further_sources)).resume(store.record(), backlog_);
  store.sync();
}

RunEnd Launcher::lead(Cluster& cluster, RunObserver& observer,
                      std::optional<double> seconds_allowed) {
  const RunEnd end = coordinate(workload_, *intake_, cluster, store_, observer, seconds_allowed);
  store_.write_results();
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
  return skipped > best_of_.excluded_jobs();
}

}  // namespace packrun
