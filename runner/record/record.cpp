#include "runner/record/record.h"

#include <stdexcept>

namespace packrun::record {
namespace {

void abandon_attempt(JobRecord& record) {
  if (record.running) {
    record.running.reset();
    --record.attempts;
  }
}

/// Until a manifest is edited its jobs are listed as they were defined, and need no looking up.
bool is_in_place(const std::deque<JobRecord>& jobs, const std::vector<std::string>& ids,
                 size_t place) {
  return place < jobs.size() && jobs[place].job.id == ids[place];
}

}  // namespace

Saved Saved::asked_by(const Settings& settings) {
  return {settings.get_or<std::string>("save.weights", "none"),
          settings.get_or("save.predictions", false)};
}

JobState JobRecord::state() const {
  if (result) {
    return result->outcome.state;
  }
  return running ? JobState::running : JobState::pending;
}

const Attempt* JobRecord::shown_attempt() const {
  if (result) {
    return &result->attempt;
  }
  return running ? &*running : nullptr;
}

void Record::apply(std::string_view json) {
  if (std::optional<Event> event = decode(json)) {
    apply_event(std::move(*event));
  }
}

void Record::apply_event(Event event) {
  std::visit([this](auto& alternative) { on(std::move(alternative)); }, event);
}

const JobRecord* Record::find(const std::string& id) const {
  const auto found = job_index_.find(id);
  return found == job_index_.end() ? nullptr : &jobs_[found->second];
}

std::vector<const JobRecord*> Record::shown_jobs() const {
  std::vector<const JobRecord*> shown;
  shown.reserve(jobs_.size());
  for (size_t place = 0; place < listed_.size(); ++place) {
    shown.push_back(is_in_place(jobs_, listed_, place) ? &jobs_[place] : find(listed_[place]));
    if (const JobRecord* settled = settled_as(listed_[place])) {
      shown.back() = settled;
    }
  }
  for (const JobRecord& record : jobs_) {
    if (!record.is_listed && record.is_finished()) {
      shown.push_back(&record);
    }
  }
  return shown;
}

const JobRecord* Record::settled_as(const std::string& stand_in) const {
  const auto found = settled_.find(stand_in);
  return found == settled_.end() ? nullptr : find(found->second);
}

const Fingerprints* Record::find_inputs(const std::string& digest) const {
  const auto found = inputs_.find(digest);
  return found == inputs_.end() ? nullptr : &found->second;
}

JobRecord& Record::job(const std::string& id) {
  const auto found = job_index_.find(id);
  if (found == job_index_.end()) {
    throw std::invalid_argument("the job " + id + " is not defined");
  }
  return jobs_[found->second];
}

void Record::abandon_running() {
  for (JobRecord& record : jobs_) {
    abandon_attempt(record);
  }
}

void Record::on(Launched event) {
  abandon_running();
  if (event.manifest_text) {
    manifest_text_ = std::move(*event.manifest_text);
  }
  launches_.push_back({event.time, std::move(event.name), {}, std::move(event.provenance)});
}

void Record::on(BaseDefined event) {
  bases_[event.base] = std::make_shared<const Settings::Entries>(std::move(event.settings));
}

void Record::on(JobDefined event) {
  if (!event.base.empty() && !has_base(event.base)) {
    throw std::invalid_argument("the base " + event.base + " is not defined");
  }
  const auto [entry, is_new] = job_index_.try_emplace(event.job, jobs_.size());
  JobRecord& record = is_new ? jobs_.emplace_back() : jobs_[entry->second];
  record.job = {
      std::move(event.job), std::move(event.name),
      Settings(std::move(event.settings), event.base.empty() ? nullptr : bases_.at(event.base))};
  record.base = std::move(event.base);
}

void Record::on(InputsDefined event) {
  inputs_[event.inputs] = std::move(event.files);
}

void Record::on(Listed event) {
  for (JobRecord& record : jobs_) {
    record.is_listed = false;
  }
  for (size_t place = 0; place < event.jobs.size(); ++place) {
    (is_in_place(jobs_, event.jobs, place) ? jobs_[place] : job(event.jobs[place])).is_listed =
        true;
  }
  listed_ = std::move(event.jobs);
  for (const auto& [stand_in, id] : std::map(settled_)) {
    if (job(stand_in).is_listed) {
      job(id).is_listed = true;
    } else {
      unsettle(stand_in);
    }
  }
}

void Record::on(const Settled& event) {
  unsettle(job(event.job).job.id);
  if (!event.as.empty()) {
    job(event.as).is_listed = true;
    settled_[event.job] = event.as;
  }
}

/// The job keeps its result, but under a name that no query for the present winner's will match.
void Record::unsettle(const std::string& stand_in) {
  if (const auto settled = settled_.extract(stand_in)) {
    JobRecord& record = job(settled.mapped());
    record.is_listed = false;
    record.job.name += kSupersededSuffix;
  }
}

void Record::on(const Requeued& event) {
  JobRecord& record = job(event.job);
  record.is_requeued = true;
  record.requeued_by = launches_.size();
  if (!record.is_finished()) {
    record.result.reset();
    return;
  }
  // The new attempt may replace the file with the other kind of weights, and then be lost.
  const std::string asked = Saved::asked_by(record.job.settings).weights;
  if (asked != "none" && asked != record.result->saved.weights) {
    record.result->saved.weights = "none";
  }
}

void Record::on(Started event) {
  JobRecord& record = job(event.job);
  record.running = Attempt{std::move(event.placement), {}, event.time};
  ++record.attempts;
}

void Record::on(Reached event) {
  if (JobRecord& record = job(event.job); record.running) {
    record.running->history.push_back(std::move(event.point));
  }
}

void Record::on(const Returned& event) {
  JobRecord& record = job(event.job);
  if (event.error.empty()) {
    abandon_attempt(record);
  } else {
    record.running.reset();
    ++record.retries_used;
  }
}

void Record::on(Ended event) {
  JobRecord& record = job(event.job);
  if (event.outcome.state == JobState::skipped && record.is_finished()) {
    return;  // it was to run again, and no attempt has replaced its result
  }
  Saved saved = Saved::asked_by(record.job.settings);
  // Files that an earlier attempt saved still hold, if it computed the same.
  if (record.is_finished() && record.result->inputs == event.inputs) {
    saved.predictions |= record.result->saved.predictions;
    if (saved.weights == "none") {
      saved.weights = record.result->saved.weights;
    }
  }
  record.result = {std::move(record.running).value_or(Attempt{}),
                   std::move(event.outcome),
                   event.max_co_runners,
                   std::move(event.inputs),
                   std::move(saved),
                   event.time};
  record.is_requeued = false;
  record.retries_used = 0;
  record.running.reset();
}

void Record::on(Decided event) {
  decisions_.push_back(std::move(event));
}

}  // namespace packrun::record
