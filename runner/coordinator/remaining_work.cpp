#include "runner/coordinator/remaining_work.h"

#include "runner/job/setting_views.h"
#include "runner/record/record.h"
#include "runner/validation/comparable_jobs.h"

namespace packrun {
namespace {

void recall(const record::Record& record, const std::vector<Job>& jobs, bool rerun, Asha& halving) {
  const auto starts_afresh = [&](const std::string& id) {
    return rerun && record.find(id)->is_requeued;
  };
  // A job may have been told to stop, and been interrupted before it could end.
  for (size_t index = 0; index < record.decisions().size(); ++index) {
    const Decision& decision = record.decisions()[index].decision;
    if (decision.last_step > 0 && !starts_afresh(decision.job) &&
        index >= record.find(decision.job)->first_decision) {
      halving.settle(decision.job, decision.last_step);
    }
  }
  for (const Job& job : jobs) {
    const std::optional<record::Result>& result = record.find(job.id)->result;
    if (!result || !has_succeeded(result->outcome.state) || starts_afresh(job.id)) {
      continue;
    }
    // If it runs again, for weights that it lacks, it must end as it did.
    halving.settle(job.id, result->outcome.steps_done);
    halving.on_started(job.id);
    for (const HistoryPoint& point : result->attempt.history) {
      halving.on_reached(job.id, point);
    }
  }
}

}  // namespace

void add_remaining_work(CheckedManifest& checked, const Backlog& backlog,
                        const record::Record& record, bool rerun, Workload& workload) {
  std::vector<Job>& jobs = checked.manifest.jobs;
  workload.pipeline = Dependencies(checked.manifest.dependencies, backlog.jobs,
                                   [&](size_t job) { return record.find(jobs[job].id)->state(); });
  bool has_halving = false;
  const auto enter = [&](const Job& job, const Inspection& inspection) {
    if (EarlyStop(job.settings).method == EarlyStop::Method::asha) {
      workload.halving.enter(job, inspection.steps_per_epoch, asha_yardstick(job, inspection));
      has_halving = true;
    }
  };
  const Selections& contests = checked.manifest.contests;
  for (size_t job = 0; job < jobs.size(); ++job) {
    if (!contests.open_jobs.contains(job)) {
      enter(jobs[job], *checked.inspections[job]);
    }
  }
  // Only those that start are compared.
  for (size_t variant = 0; variant < contests.variants.size(); ++variant) {
    enter(contests.variants[variant], *checked.variant_inspections[variant]);
  }
  if (has_halving) {
    recall(record, jobs, rerun, workload.halving);
  }
  for (const size_t job : backlog.jobs) {
    workload.jobs.push_back(std::move(jobs[job]));
    workload.needs.push_back(checked.needs[job]);
  }
}

}  // namespace packrun
