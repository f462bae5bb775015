#include "runner/record/record.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>

#include "runner/job/setting_views.h"
#include "runner/support/hash.h"

namespace packrun::record {
namespace {

void forget_checkpoint(JobRecord& record) {
  record.checkpoint = {};
  record.paused.reset();
}

/// Keeps as much of the running attempt as its checkpoint holds.
void end_attempt(JobRecord& record, bool counts) {
  if (!record.running) {
    return;
  }
  if (record.checkpoint.fraction > 0) {
    Attempt attempt = std::move(*record.running);
    if (record.paused && record.paused->history.size() > attempt.history.size()) {
      attempt.history = std::move(record.paused->history);
    }
    std::erase_if(attempt.history, [&](const HistoryPoint& point) {
      return point.step > record.checkpoint.steps_done;
    });
    record.paused = std::move(attempt);
    record.is_pause_counted = counts;
  }
  record.running.reset();
  record.attempts -= counts ? 0 : 1;
}

/// Whether keeping only the second loses nothing.
bool is_repeated_by(const Result& first, const Result& second) {
  const auto agree = [](const std::string& one, const std::string& other, const char* none) {
    return one == other || one == none || other == none;
  };
  const auto is_same = [](const auto& one, const auto& other) {
    return one.first == other.first &&
           (one.second == other.second || (std::isnan(one.second) && std::isnan(other.second)));
  };
  const JobOutcome& before = first.outcome;
  const JobOutcome& after = second.outcome;
  return before.state == after.state && before.steps_done == after.steps_done &&
         std::ranges::equal(before.metrics, after.metrics, is_same) &&
         agree(first.saved.weights, second.saved.weights, "none") &&
         agree(before.checksums.weights, after.checksums.weights, "") &&
         agree(before.checksums.predictions, after.checksums.predictions, "");
}

/// Files that an earlier attempt saved still hold, if it computed the same.
void inherit_files(const Result& earlier, Result& later) {
  if (later.saved.weights == "none") {
    later.saved.weights = earlier.saved.weights;
    later.outcome.checksums.weights = earlier.outcome.checksums.weights;
  }
  if (!later.saved.predictions) {
    later.saved.predictions = earlier.saved.predictions;
    later.outcome.checksums.predictions = earlier.outcome.checksums.predictions;
  }
  if (!later.saved.state) {
    later.saved.state = earlier.saved.state;
    later.outcome.checksums.state = earlier.outcome.checksums.state;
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
          settings.get_or("save.predictions", false), saves_state(settings)};
}

std::string Result::stored_name(const std::string& job_id) const {
  return job_id + '-' + stable_hash(fmt::to_string(end_time)).substr(0, 8);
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
  if (running) {
    return &*running;
  }
  return paused ? &*paused : nullptr;
}

const std::vector<HistoryPoint>& JobRecord::shown_history() const {
  static const std::vector<HistoryPoint> kNoHistory;
  const Attempt* attempt = shown_attempt();
  if (attempt == nullptr) {
    return kNoHistory;
  }
  // A job that resumes sends its history again, but not at once.
  return !result && paused && paused->history.size() > attempt->history.size() ? paused->history
                                                                               : attempt->history;
}

int JobRecord::shown_attempts() const {
  return attempts + (paused && !running && !is_pause_counted ? 1 : 0);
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

std::vector<const JobRecord*> Record::current_jobs() const {
  std::vector<const JobRecord*> shown;
  shown.reserve(jobs_.size());
  for (size_t place = 0; place < listed_.size(); ++place) {
    shown.push_back(is_in_place(jobs_, listed_, place) ? &jobs_[place] : find(listed_[place]));
    if (const JobRecord* resolved = resolved_as(listed_[place])) {
      shown.back() = resolved;
    }
  }
  return shown;
}

std::vector<const JobRecord*> Record::shown_jobs() const {
  std::vector<const JobRecord*> shown = current_jobs();
  for (const JobRecord& record : jobs_) {
    if (!record.is_listed && record.is_finished()) {
      shown.push_back(&record);
    }
  }
  return shown;
}

const JobRecord* Record::resolved_as(const std::string& placeholder) const {
  const auto found = resolved_.find(placeholder);
  return found == resolved_.end() ? nullptr : find(found->second);
}

const Value::List* Record::find_draw(const std::string& basis) const {
  const auto found = draws_.find(basis);
  return found == draws_.end() ? nullptr : &found->second;
}

std::string Record::basis_of(const std::string& placeholder) const {
  const auto found = last_bases_.find(placeholder);
  return found == last_bases_.end() ? "" : found->second;
}

const Launched& Record::launch_at(double time) const {
  // Those of shares are not in order of time.
  const Launched* found = &launches_.front();
  for (const Launched& launch : launches_) {
    if (launch.time <= time && (launch.time >= found->time || found->time > time)) {
      found = &launch;
    }
  }
  return *found;
}

double Record::present_launch_time() const {
  const auto present = std::span(launches_).subspan(first_present_launch_);
  return present.empty() ? 0 : std::ranges::min_element(present, {}, &Launched::time)->time;
}

const Record::KnownInputs* Record::find_inputs(const std::string& digest) const {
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
    end_attempt(record, /*counts=*/false);
  }
}

void Record::note_time(double time) {
  if (!launches_.empty()) {
    launch_seconds_.back() = std::max(launch_seconds_.back(), time - launches_.back().time);
  }
}

void Record::on(Launched event) {
  const auto share = event.provenance.find("share");
  share_ = share != event.provenance.end() ? share->second : "";
  for (JobRecord& record : jobs_) {
    if (share_.empty() || record.running_in == share_) {
      end_attempt(record, /*counts=*/false);
    }
  }
  if (share_.empty()) {
    split_.reset();
    first_present_launch_ = launches_.size();
  }
  if (event.manifest_text) {
    manifest_text_ = std::move(*event.manifest_text);
  }
  launches_.push_back({event.time, std::move(event.name), {}, std::move(event.provenance)});
  launch_seconds_.push_back(0);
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
  if (!event.inputs.empty() && event.inputs != record.inputs) {
    change_inputs(record, event);
  }
  record.inputs = std::move(event.inputs);
  record.sampled_inputs = std::move(event.sampled_inputs);
  record.trained_on_test = event.trained_on_test;
  record.job = {
      std::move(event.job), std::move(event.name),
      Settings(std::move(event.settings), event.base.empty() ? nullptr : bases_.at(event.base))};
  record.base = std::move(event.base);
}

void Record::change_inputs(JobRecord& record, const JobDefined& event) const {
  const auto is_of_these = [&](Result& result) {
    if (!event.sampled_inputs.empty() && result.inputs == event.sampled_inputs) {
      result.inputs = event.inputs;
    }
    return result.inputs == event.inputs;
  };
  if (record.inputs.empty() && (!record.result || is_of_these(*record.result))) {
    return;
  }
  if (record.result && record.is_finished()) {
    record.superseded.push_back({record.job, std::move(*record.result), record.attempts});
    record.has_superseded = true;
  }
  record.result.reset();
  record.attempts = record.retries_used = 0;
  record.is_requeued = false;
  record.first_decision = decisions_.size();
  forget_checkpoint(record);
  for (auto earlier = record.superseded.end(); earlier != record.superseded.begin();) {
    if (is_of_these((--earlier)->result)) {
      record.result = std::move(earlier->result);
      record.attempts = earlier->attempts;
      record.superseded.erase(earlier);
      return;
    }
  }
}

void Record::on(InputsDefined event) {
  KnownInputs& known = inputs_[event.inputs];
  known = {std::move(event), launches_.empty() ? 0 : launches_.back().time};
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
  for (const auto& [placeholder, id] : std::map(resolved_)) {
    if (job(placeholder).is_listed) {
      job(id).is_listed = true;
    } else {
      reopen(placeholder);
    }
  }
}

void Record::on(const Appended& event) {
  for (const std::string& id : event.jobs) {
    job(id).is_listed = true;
    listed_.push_back(id);
  }
}

void Record::on(Drawn event) {
  draws_[event.basis] = std::move(event.values);
  last_bases_[event.job] = std::move(event.basis);
}

void Record::on(const Resolved& event) {
  reopen(job(event.job).job.id);
  if (!event.as.empty()) {
    if (job(event.as).is_listed) {
      // Two searches have drawn the same job, and come to it in another order than before.
      std::erase_if(resolved_, [&](const auto& other) { return other.second == event.as; });
    }
    job(event.as).is_listed = true;
    resolved_[event.job] = event.as;
  }
}

/// The job keeps its result, but under a name that no query for the present winner's will match.
void Record::reopen(const std::string& placeholder) {
  if (const auto resolved = resolved_.extract(placeholder)) {
    JobRecord& record = job(resolved.mapped());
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
  // In packrun 0.1.0 the new attempt could replace the file with the other kind of weights.
  const std::string asked = Saved::asked_by(record.job.settings).weights;
  if (record.inputs.empty() && asked != "none" && asked != record.result->saved.weights) {
    record.result->saved.weights = "none";
  }
}

void Record::on(Started event) {
  JobRecord& record = job(event.job);
  record.running = Attempt{std::move(event.placement), {}, event.time};
  record.running_in = share_;
  ++record.attempts;
  note_time(event.time);
}

void Record::on(Reached event) {
  if (JobRecord& record = job(event.job); record.running) {
    record.running->history.push_back(std::move(event.point));
  }
}

void Record::on(const Checkpointed& event) {
  JobRecord& record = job(event.job);
  record.checkpoint = event.progress;
  if (event.progress.fraction == 0) {
    forget_checkpoint(record);
  }
  note_time(event.time);
}

void Record::on(const Returned& event) {
  JobRecord& record = job(event.job);
  end_attempt(record, /*counts=*/!event.error.empty());
  record.retries_used += event.error.empty() ? 0 : 1;
}

void Record::on(Ended event) {
  JobRecord& record = job(event.job);
  note_time(event.time);
  const bool is_skipped = event.outcome.state == JobState::skipped;
  if (is_skipped && record.is_finished()) {
    return;  // it was to run again, and no attempt has replaced its result
  }
  const JobRecord* parent = find(parent_id(record.job.settings));
  Result result{
      std::move(record.running).value_or(Attempt{}),
      std::move(event.outcome),
      event.max_co_runners,
      std::move(event.inputs),
      Saved::asked_by(record.job.settings),
      event.time,
      parent != nullptr && parent->result ? parent->result->outcome.checksums.weights : ""};
  record.is_requeued = false;
  record.retries_used = 0;
  record.running.reset();
  if (!is_skipped) {
    forget_checkpoint(record);
  }
  if (record.result && record.is_finished()) {
    // packrun 0.1.0 kept no files of a result that it replaced.
    const bool keeps_earlier = !record.inputs.empty();
    if (keeps_earlier && !packrun::is_finished(result.outcome.state)) {
      return;
    }
    if (keeps_earlier && !is_repeated_by(*record.result, result)) {
      record.superseded.push_back({record.job, std::move(*record.result), record.attempts - 1});
      record.has_superseded = true;
    } else if (record.result->inputs == result.inputs) {
      inherit_files(*record.result, result);
    }
  }
  record.result = std::move(result);
}

void Record::on(Decided event) {
  decisions_.push_back(std::move(event));
}

void Record::on(Split event) {
  abandon_running();
  first_present_launch_ = launches_.size();
  split_count_ = event.serial;
  split_ = std::move(event);
  is_split_open_ = true;
}

void Record::on(const Joined& /*event*/) {
  abandon_running();
  is_split_open_ = false;
}

}  // namespace packrun::record
