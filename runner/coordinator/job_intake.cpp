#include "runner/coordinator/job_intake.h"

#include <algorithm>
#include <utility>

#include "runner/record/record.h"

namespace packrun {
namespace {

const SettingIssue* first_error(const Inspection* inspection) {
  if (inspection == nullptr) {
    return nullptr;
  }
  const auto error = std::ranges::find_if(inspection->issues, &SettingIssue::is_error);
  return error != inspection->issues.end() ? &*error : nullptr;
}

}  // namespace

JobIntake::JobIntake(Workload& workload, RunRecorder& recorder, std::vector<JobSource*> sources)
    : workload_(workload), recorder_(recorder), sources_(std::move(sources)) {}

void JobIntake::resume(const record::Record& record, Backlog& backlog) {
  // Validation has compared these with each other, but not with every job that may come.
  for (JobIndex job = 0; job < jobs_.size() && jobs_.count<JobTable::Unchecked>() > 0; ++job) {
    if (jobs_.in<JobTable::Unchecked>(job) == nullptr && !is_elsewhere(job)) {
      starts_.add(jobs_[job].job, *jobs_[job].inspection);
    }
  }
  backlog_ = &backlog;
  for (JobSource* source : sources_) {
    source->resume(record, *this);
  }
  while (advance_sources() || inspect_finished_jobs(record)) {
  }
  backlog_ = nullptr;
}

bool JobIntake::advance_sources() {
  return std::ranges::any_of(sources_, &JobSource::advance);
}

/// Before the run a wait holds no job up. It lets the launch know all that is done already, of
/// which each sample of a search may be a kind of its own. Returns whether it has admitted a job.
bool JobIntake::inspect_finished_jobs(const record::Record& record) {
  InspectionIndex& known = *workload_.inspections;
  const size_t waiting = unchecked_.size();
  for (auto arrival = unchecked_.begin(); arrival != unchecked_.end();) {
    const Job& job = arrival->job;
    const record::JobRecord* earlier = record.find(job.id);
    if (earlier != nullptr && earlier->result &&
        (!job.settings.has("parent") || known.of_parent(job) != nullptr) && !known.check(job)) {
      known.add(job, inspector().inspect(known.question_for(job)));
    }
    arrival = admit(*arrival) ? unchecked_.erase(arrival) : std::next(arrival);
  }
  return unchecked_.size() < waiting;
}

bool JobIntake::is_waiting() const {
  return is_inspecting_ || std::ranges::any_of(sources_, &JobSource::is_waiting);
}

JobIndex JobIntake::add(Job job) {
  const JobIndex index = jobs_.add({job}, JobTable::Unchecked{});
  resolve(index, std::move(job), "");
  return index;
}

void JobIntake::resolve(JobIndex placeholder, Job job, std::string reason) {
  if (Arrival arrival{placeholder, std::move(job), std::move(reason)}; !admit(arrival)) {
    unchecked_.push_back(std::move(arrival));
  }
}

void JobIntake::skip(JobIndex placeholder, std::string reason, bool follows_failure) {
  skips_.push_back({placeholder, std::move(reason), follows_failure});
}

void JobIntake::on_ended(JobIndex job, JobState state) {
  jobs_.set(job, JobTable::Ended{state});
  ended_.push_back(job);
  dependencies_->on_ended(job, state);
}

JobIntake::News JobIntake::take_news() {
  if (!dependencies_) {
    start();
  }
  while (pass_on() || advance_sources() || follow_inspection()) {
  }
  return std::exchange(news_, {});
}

void JobIntake::start() {
  dependencies_.emplace(workload_.dependencies, [&](JobIndex job) {
    const auto* ended = jobs_.in<JobTable::Ended>(job);
    return ended != nullptr ? std::optional(ended->state) : std::nullopt;
  });
  for (JobIndex job = 0; job < jobs_.size(); ++job) {
    if (is_elsewhere(job)) {
      continue;
    }
    const bool is_checked = jobs_.in<JobTable::Unchecked>(job) == nullptr;
    if (!has_ended(job) && (is_checked || job < workload_.manifest_jobs)) {
      news_.added.push_back(job);
    }
    if (is_checked) {
      introduce(job);
    }
  }
}

/// False if it cannot be checked yet.
bool JobIntake::admit(Arrival& arrival) {
  const JobIndex index = arrival.index;
  if (has_ended(index) || is_elsewhere(index)) {
    return true;  // it may have been skipped while it waited for its inspection
  }
  const std::optional<CheckedJob> checked = workload_.inspections->check(arrival.job);
  if (!checked) {
    return false;
  }
  JobTable::Row& row = jobs_[index];
  const std::optional<JobOutcome> earlier =
      index < workload_.manifest_jobs ? recorder_.resolve(row.job.id, arrival.job, arrival.reason)
                                      : recorder_.add(arrival.job);
  row = {std::move(arrival.job), workload_.fit_to_devices(checked->needs), checked->inspection};
  jobs_.set(index, JobTable::Blocked{});
  if (const std::optional<SettingIssue> fault = starts_.add(row.job, *row.inspection)) {
    refusals_[index] = fault->message + "; " + fault->suggestion;
  }
  const std::string& reason = arrival.reason;
  if (backlog_ != nullptr) {
    if (earlier) {
      jobs_.set(index, JobTable::Ended{earlier->state});
      ++(is_finished(earlier->state) ? backlog_->finished : backlog_->failed);
    }
    if (const std::string note = row.job.name + ": " + reason;
        !reason.empty() && std::ranges::count(backlog_->notes, note) == 0) {
      backlog_->notes.push_back(note);
    }
    return true;
  }
  news_.has_new_jobs = true;
  if (index >= workload_.manifest_jobs) {
    news_.added.push_back(index);
  }
  if (!reason.empty()) {
    news_.notes.push_back(
        {index, reason + (earlier ? "; this job has run for that winner already" : "")});
  }
  if (earlier) {
    end_unstarted(index, *earlier);
  }
  introduce(index);
  return true;
}

/// Returns whether it has admitted a job.
bool JobIntake::follow_inspection() {
  if (is_inspecting_) {
    std::optional<Inspection> answer = inspector_->take_inspection();
    if (!answer) {
      return false;
    }
    workload_.inspections->add(unchecked_.front().job, std::move(*answer));
    is_inspecting_ = false;
  }
  const size_t waiting = unchecked_.size();
  for (auto arrival = unchecked_.begin(); arrival != unchecked_.end();) {
    arrival = admit(*arrival) ? unchecked_.erase(arrival) : std::next(arrival);
  }
  if (!unchecked_.empty()) {
    inspector().begin_inspection(workload_.inspections->question_for(unchecked_.front().job));
    is_inspecting_ = true;
  }
  return unchecked_.size() < waiting;
}

/// For a job that has been checked.
void JobIntake::introduce(JobIndex job) {
  for (JobSource* source : sources_) {
    source->on_checked(job, *jobs_[job].inspection);
  }
  if (!dependencies_->is_blocked(job)) {
    release(job);
  }
}

/// It waits for no other job any more.
void JobIntake::release(JobIndex job) {
  if (jobs_.in<JobTable::Blocked>(job) == nullptr) {
    return;
  }
  const JobTable::Row& row = jobs_[job];
  if (const std::optional<JobOutcome> outcome = recorder_.standing_outcome(row.job.id)) {
    end_unstarted(job, *outcome);
  } else if (const auto refusal = refusals_.find(job); refusal != refusals_.end()) {
    // Skipped and not failed, since the key that settles it leaves its id as it is.
    skip(job, refusal->second, /*follows_failure=*/true);
  } else if (const SettingIssue* error = first_error(row.inspection)) {
    const JobOutcome failure{
        .state = JobState::failed, .error = error->message, .failure = "error"};
    recorder_.job_ended(row.job.id, failure, 0);
    end_unstarted(job, failure);
    ++news_.failures;
  } else {
    jobs_.set(job, JobTable::Waiting{});
    news_.ready.push_back(job);
  }
}

void JobIntake::end_unstarted(JobIndex job, const JobOutcome& outcome) {
  news_.ended.push_back({job, outcome});
  on_ended(job, outcome.state);
}

/// False if it has ended already.
bool JobIntake::record_skip(JobIndex job, const std::string& reason) {
  if (has_ended(job) || is_elsewhere(job)) {
    return false;
  }
  news_.ended.push_back({job, {JobState::skipped, reason}});
  recorder_.job_ended(jobs_[job].job.id, news_.ended.back().outcome, 0);
  jobs_.set(job, JobTable::Ended{JobState::skipped});
  ended_.push_back(job);
  return true;
}

/// Takes one step, or returns false if none is left. The sources hear of an end last, so that they
/// find the jobs that it dooms skipped.
bool JobIntake::pass_on() {
  if (const auto releases = dependencies_->take_releases(); !releases.empty()) {
    for (const auto& [job, why_skipped] : releases) {
      if (why_skipped.empty()) {
        release(job);
      } else {
        record_skip(job, why_skipped);
      }
    }
  } else if (!skips_.empty()) {
    if (const Skip& first = skips_.front(); record_skip(first.job, first.reason)) {
      dependencies_->on_skipped(first.job, first.follows_failure);
    }
    skips_.pop_front();
  } else if (!ended_.empty()) {
    const JobIndex job = ended_.front();
    ended_.pop_front();
    for (JobSource* source : sources_) {
      source->on_ended(job, jobs_.in<JobTable::Ended>(job)->state);
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace packrun
