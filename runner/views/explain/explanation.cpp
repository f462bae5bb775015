#include "runner/views/explain/explanation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runner/job/setting_views.h"
#include "runner/job/sharing_keys.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/table.h"
#include "runner/support/text/units.h"

namespace packrun::views {
namespace {

using record::Decided;
using record::JobRecord;

constexpr size_t kMostNamed = 4;

/// Equal for jobs that the scheduler treats alike. The journal does not know the data's shape, so
/// the data set stands for it.
std::string likeness(const JobRecord& record) {
  const Settings& settings = record.job.settings;
  return computation_key(settings) + dataset_key(settings) +
         settings.get_or<std::string>("share", "") + settings.get_or<std::string>("device", "") +
         (settings.has("command") ? record.job.name : "");
}

/// Null if none of the rows has one of those actions.
const Decided* last_of(const std::vector<const Decided*>& rows,
                       std::initializer_list<std::string_view> actions) {
  const auto last = std::find_if(rows.rbegin(), rows.rend(), [&](const Decided* row) {
    return std::ranges::count(actions, row->decision.action) > 0;
  });
  return last != rows.rend() ? *last : nullptr;
}

/// The last of `device`'s rows in that time, or null.
const Decided* last_within(const std::map<std::string, std::vector<const Decided*>>& by_device,
                           const std::string& device, double from, double until) {
  const auto rows = by_device.find(device);
  if (rows == by_device.end()) {
    return nullptr;
  }
  const auto after = std::ranges::upper_bound(rows->second, until, {}, &Decided::time);
  return after != rows->second.begin() && after[-1]->time >= from ? after[-1] : nullptr;
}

/// Empty if there is none.
std::string unended_dependency(const JobRecord& job, const record::Record& record) {
  const Settings& settings = job.job.settings;
  const std::string parent = parent_id(settings);
  const auto is_unended = [](const JobRecord* other) {
    return !other->result || other->is_requeued;
  };
  if (!parent.empty() && is_unended(record.find(parent))) {
    return "its parent " + parent;
  }
  if (settings.has("from.best") && !settings.has("winner.jobs")) {
    return "every job that competes for the best " + settings.get<std::string>("from.best");
  }
  // Only a placeholder is listed under its own id.
  if (settings.has("search.sample") && std::ranges::count(record.listed(), job.job.id) > 0) {
    return "its values, which are drawn from the results of earlier samples";
  }
  for (const Value& name : settings.get_or("after", Value::List())) {
    if (std::ranges::any_of(record.shown_jobs(), [&](const JobRecord* other) {
          return other->job.name == name.as<std::string>() && is_unended(other);
        })) {
      return fmt::format("every job of `{}`", name.as<std::string>());
    }
  }
  return "";
}

std::string some_of(std::vector<std::string> items) {
  const size_t count = items.size();
  if (count > kMostNamed) {
    items.resize(kMostNamed);
    items.push_back(fmt::format("and {} more", count - kMostNamed));
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

Json decision_json(const Decided* row) {
  const Decision& decision = row->decision;
  return {{"time", row->time},
          {"job", decision.job},
          {"device", decision.device},
          {"action", decision.action},
          {"predicted_gain", decision.predicted_gain},
          {"measured_gain", decision.measured_gain},
          {"reason", decision.reason}};
}

}  // namespace

Explainer::Explainer(const record::Record& record) : record_(&record) {
  const double launch_time = record.present_launch_time();
  for (const Decided& row : record.decisions()) {
    const Decision& decision = row.decision;
    by_job_[decision.job].push_back(&row);
    if (!std::isnan(decision.measured_gain)) {
      measurements_by_device_[decision.device].push_back(&row);
    }
    if (const JobRecord* job = record.find(decision.job);
        job != nullptr && decision.action == "wait") {
      waits_by_device_[decision.device].push_back(&row);
      if (row.time >= launch_time) {
        last_wait_by_likeness_[likeness(*job)] = &row;
      }
    }
  }
  std::map<std::pair<std::string, std::string>, size_t> running;
  std::set<std::string> busy;
  for (const JobRecord* job : record.shown_jobs()) {
    pending_ += job->state() == JobState::pending ? 1 : 0;
    if (job->running && job->running->placement) {
      const std::string device = device_name(*job->running->placement);
      ++running[{device, job->job.name}];
      if (!busy.insert(device).second) {
        shared_now_.insert(device);
      }
    }
  }
  std::vector<std::string> groups;
  for (const auto& [place, count] : running) {
    groups.push_back(fmt::format("{} of `{}` on {}", count, place.second, place.first));
  }
  running_now_ = some_of(groups);
}

std::vector<const JobRecord*> Explainer::select(const std::string& wanted) const {
  if (const JobRecord* job = record_->find(wanted)) {
    return {job};
  }
  std::vector<const JobRecord*> named;
  std::vector<std::string> ids;
  std::vector<std::string> names;
  for (const JobRecord* each : record_->shown_jobs()) {
    if (each->job.name == wanted) {
      named.push_back(each);
    } else if (each->job.id.starts_with(wanted)) {
      ids.push_back(each->job.id);
    }
    if (names.empty() || names.back() != each->job.name) {
      names.push_back(each->job.name);
    }
  }
  if (!named.empty()) {
    return named;
  }
  if (ids.size() == 1) {
    return {record_->find(ids.front())};
  }
  if (!ids.empty()) {
    throw SetupError(fmt::format("several ids start with '{}': {}", wanted, some_of(ids)));
  }
  const std::optional<std::string> nearest = nearest_word(wanted, names);
  throw SetupError(fmt::format(
      "no job has the id or name '{}'; {}", wanted,
      nearest ? fmt::format("did you mean '{}'?", *nearest) : "the names are " + some_of(names)));
}

JobExplanation Explainer::explain(const JobRecord& job) const {
  JobExplanation explanation{.job = &job};
  Decisions& rows = explanation.decisions;
  if (const auto own = by_job_.find(job.job.id); own != by_job_.end()) {
    rows = own->second;
  }
  std::string earlier;
  // A `stay` takes back the stop before it.
  if (const Decided* row = last_of(rows, {"undo", "move", "stay", "requeue"});
      row != nullptr && row->decision.action != "stay") {
    earlier = fmt::format(" It had a turn on {} that was cut short: {}.", row->decision.device,
                          row->decision.reason);
  }
  if (job.state() == JobState::pending) {
    explain_wait(explanation);
  } else if (job.state() == JobState::skipped) {
    explanation.why = fmt::format("It was skipped: {}.", job.result->outcome.error);
  } else if (const Decided* start = last_of(rows, {"start", "pack"})) {
    explain_start(explanation, *start);
  } else {
    explanation.why = "The journal has no decision to start it.";
  }
  explanation.why += earlier;
  if (!rows.empty() && rows.back()->decision.action == "keep") {
    explanation.why += fmt::format(" It was run again, and {}.", rows.back()->decision.reason);
  }
  for (const Decided* row : rows) {
    if (row->decision.action == "resume" || row->decision.action == "restart") {
      explanation.why += fmt::format(" After an interruption: {}.", row->decision.reason);
    }
  }
  if (const Decided* cull = last_of(rows, {"cull"});
      cull != nullptr && job.state() == JobState::stopped) {
    explanation.why += fmt::format(" ASHA stopped it: {}.", cull->decision.reason);
  }
  if (const Decided* choice = last_of(rows, {"choose"})) {
    explanation.why += fmt::format(" It was made on finding that {}.", choice->decision.reason);
  }
  if (job.job.name.ends_with(record::kSupersededSuffix)) {
    explanation.why += " The manifest or the ranking has changed since.";
  }
  if (job.state() == JobState::failed) {
    explanation.why += " It failed: " + job.result->outcome.error;
  }
  std::ranges::sort(rows);  // they lie in the record in the journal's order
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return explanation;
}

void Explainer::explain_wait(JobExplanation& explanation) const {
  std::string& why = explanation.why;
  if (!explanation.job->is_listed) {
    why = "It has left the manifest, and will not run.";
    return;
  }
  if (running_now_.empty()) {
    why =
        "It is waiting, and no job is running: the run has stopped, or has only just begun. The "
        "same `packrun run` command goes on with a run that has stopped.";
    return;
  }
  why = pending_ > 1 ? fmt::format("It is one of {} jobs that are waiting.", pending_)
                     : "It is waiting.";
  if (const std::string awaited = unended_dependency(*explanation.job, *record_);
      !awaited.empty()) {
    why += fmt::format(" It cannot start until {} has ended.", awaited);
  } else if (const auto wait = last_wait_by_likeness_.find(likeness(*explanation.job));
             wait != last_wait_by_likeness_.end()) {
    const Decision& decision = wait->second->decision;
    why += fmt::format(" {} was kept off {}: {}.",
                       decision.job == explanation.job->job.id ? "It" : "A job like it",
                       decision.device, decision.reason);
    explanation.decisions.push_back(wait->second);
  } else {
    why += fmt::format(" No device has had room for it under the policy `{}`.",
                       policy_of(record_->launches().back()));
  }
  why += fmt::format(" Running now: {}.", running_now_);
}

void Explainer::explain_start(JobExplanation& explanation, const Decided& start) const {
  const JobRecord& job = *explanation.job;
  const Decision& decision = start.decision;
  const bool has_ended = job.result && !job.running;
  const double end_time = has_ended ? start.time + job.result->outcome.seconds : INFINITY;
  const int neighbours = has_ended ? job.result->max_co_runners : 0;
  std::string& why = explanation.why;
  why = fmt::format("It {} {}: {}.", decision.action == "pack" ? "was packed onto" : "started on",
                    decision.device, decision.reason);
  if (decision.device.ends_with("/cpu")) {
    return;
  }
  if (neighbours > 0) {
    why += fmt::format(" It shared the GPU with up to {}.", counted(neighbours, "other job"));
  } else if (decision.action == "start" && (has_ended || !shared_now_.contains(decision.device))) {
    explain_solitude(explanation, start, end_time);
  }
  if (const Decided* row =
          last_within(measurements_by_device_, decision.device, start.time, end_time)) {
    why +=
        fmt::format(" While it ran, the GPU's jobs were measured to gain {}{}.",
                    gain_text(row->decision.measured_gain),
                    std::isnan(row->decision.predicted_gain)
                        ? ""
                        : ", against a prediction of " + gain_text(row->decision.predicted_gain));
    explanation.decisions.push_back(row);
  }
}

void Explainer::explain_solitude(JobExplanation& explanation, const Decided& start,
                                 double end_time) const {
  const record::Launched& launch = record_->launch_at(start.time);
  std::string& why = explanation.why;
  why += " It was left alone";
  if (!DeviceRequest(explanation.job->job.settings).may_share) {
    why += " because it has `" +
           std::string(explanation.job->job.settings.has("gpus") ? "gpus" : "share: never") + "`.";
  } else if (policy_of(launch) == "exclusive" || policy_of(launch) == "fixed:1") {
    why += fmt::format(" because the policy is `{}`.", policy_of(launch));
  } else if (const Decided* wait =
                 last_within(waits_by_device_, start.decision.device, launch.time, end_time)) {
    why += fmt::format(". The last reason for keeping a job off that GPU was: {}.",
                       wait->decision.reason);
    explanation.decisions.push_back(wait);
  } else {
    why += ", and no other job was refused a place beside it.";
  }
}

std::string explanation_text(const JobExplanation& explanation, const record::Record& record) {
  const Job& job = explanation.job->job;
  std::vector<Row> rows{{"Time", "Job", "Device", "Action", "Predicted", "Measured", "Reason"}};
  for (const record::Decided* row : explanation.decisions) {
    const Decision& decision = row->decision;
    rows.push_back({fmt::format("{:.2f} s", row->time - record.launches().front().time),
                    decision.job == job.id ? "this" : decision.job.substr(0, 8), decision.device,
                    decision.action, gain_text(decision.predicted_gain),
                    gain_text(decision.measured_gain), decision.reason});
  }
  return printable(fmt::format("{} {}: {}", job.name, job.id, name_of(explanation.job->state()))) +
         '\n' + paragraph("  ", explanation.why) +
         (rows.size() > 1 ? '\n' + table_text("><<<>><", rows) : "");
}

Json explanation_json(const JobExplanation& explanation) {
  return {{"id", explanation.job->job.id},
          {"name", explanation.job->job.name},
          {"state", name_of(explanation.job->state())},
          {"why", explanation.why},
          {"decisions", list_of(explanation.decisions, decision_json)}};
}

}  // namespace packrun::views
