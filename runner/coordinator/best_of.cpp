#include "runner/coordinator/best_of.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/record/record.h"

namespace packrun {

Backlog BestOf::begin(const Launch& launch) {
  std::vector<Job>& jobs = checked_.manifest.jobs;
  if (contests_.open_jobs.empty()) {
    return store_.begin(launch, jobs);
  }
  for (const auto& [place, open] : contests_.open_jobs) {
    jobs[place] = open.stand_in;
  }
  std::ranges::transform(jobs, std::back_inserter(ids_), &Job::id);
  if (!launch.rerun) {
    spare_beaten_candidates();
  }
  Backlog backlog = store_.begin(launch, jobs);
  std::set<size_t> to_run(backlog.jobs.begin(), backlog.jobs.end());
  const auto is_to_run = [&](size_t place) { return to_run.contains(place); };
  for (const auto& [place, open] : contests_.open_jobs) {
    const bool waits =
        open.contest && std::ranges::any_of(contests_.all[*open.contest].candidates, is_to_run);
    const Settled* settled = waits ? nullptr : try_to_settle(place);
    if (settled == nullptr) {
      store_.reopen(open.stand_in.id);
      continue;
    }
    jobs[place] = settled->job;
    checked_.needs[place] = checked_.variant_needs[settled->variant];
    if (settled->backlog.jobs.empty()) {
      to_run.erase(place);
    }
    backlog.finished += settled->backlog.finished;
    backlog.failed += settled->backlog.failed;
    if (const std::string note = fmt::format("{}: {}", jobs[place].name, settled->note);
        !settled->note.empty() && std::ranges::count(backlog.notes, note) == 0) {
      backlog.notes.push_back(note);
    }
  }
  backlog.jobs.assign(to_run.begin(), to_run.end());
  store_.sync();
  return backlog;
}

void BestOf::attach(const Backlog& backlog, Workload& workload) {
  places_ = backlog.jobs;
  for (JobIndex index = 0; index < places_.size(); ++index) {
    const auto open = contests_.open_jobs.find(places_[index]);
    if (open == contests_.open_jobs.end() || settled_.contains(open->first)) {
      continue;
    }
    workload.open_jobs.insert(index);
    // Kinds are counted at the start, by the highest that occurs.
    for (const auto& [source, variant] : open->second.variants) {
      if (checked_.variant_needs[variant].kind > workload.needs[index].kind) {
        workload.needs[index] = checked_.variant_needs[variant];
      }
    }
  }
  workload.settle = [this, &workload](JobIndex index) { return settle_in(workload, index); };
}

size_t BestOf::excluded_jobs() const {
  std::set<size_t> excluded;
  const auto is_excluded = [&](size_t place) { return excluded.contains(place); };
  const auto has_no_use_for = [&](size_t contest) {
    const auto winner = winners_.find(contest);
    return (winner != winners_.end() && winner->second) ||
           std::ranges::all_of(contests_.all[contest].candidates, is_excluded);
  };
  for (const auto& [place, open] : contests_.open_jobs) {
    if (!settled_.contains(place) &&
        (open.contest ? has_no_use_for(*open.contest)
                      : settled_.contains(open.parent) || is_excluded(open.parent))) {
      excluded.insert(place);
    }
  }
  return excluded.size();
}

/// A finished candidate that another has beaten is not run again for weights that nobody will use.
void BestOf::spare_beaten_candidates() {
  std::set<size_t> beaten = contests_.saved_in_case;
  const std::set<std::string> changed = store_.jobs_with_new_inputs(checked_.manifest.jobs);
  for (const Selection& contest : contests_.all) {
    if (std::ranges::any_of(contest.candidates,
                            [&](size_t place) { return changed.contains(ids_[place]); })) {
      for (const size_t place : contest.candidates) {
        beaten.erase(place);  // any of them may win now
      }
    } else if (const auto leader = find_winner(entrants_of(contest), contest.objective);
               leader && contest.group_by_id.empty()) {
      beaten.erase(contest.candidates[leader->members.front()]);
    }
  }
  for (const size_t place : beaten) {
    Job& job = checked_.manifest.jobs[place];
    const record::JobRecord* known = store_.record().find(job.id);
    Job spared = job;
    spared.settings.set("save.weights", {"none"});
    if (known != nullptr && known->is_finished() && store_.lacks_something(job) &&
        !store_.lacks_something(spared)) {
      job = std::move(spared);
    }
  }
}

std::vector<Candidate> BestOf::entrants_of(const Selection& contest) const {
  std::vector<Candidate> entrants;
  for (const size_t place : contest.candidates) {
    const std::string& id = ids_[place];
    const bool is_stand_in = contests_.open_jobs.contains(place) && !settled_.contains(place);
    const record::JobRecord* known = is_stand_in ? nullptr : store_.record().find(id);
    entrants.push_back({is_stand_in ? id : contest.group_of(id),
                        known != nullptr && known->result ? &known->result->outcome : nullptr});
  }
  return entrants;
}

const std::optional<Winner>& BestOf::winner_of(size_t contest) {
  const auto [winner, is_new] = winners_.try_emplace(contest);
  if (is_new) {
    const Selection& over = contests_.all[contest];
    winner->second = find_winner(entrants_of(over), over.objective);
  }
  return winner->second;
}

/// For one with a contest, no candidate may be left to run. Null if it has no variant to become.
const BestOf::Settled* BestOf::try_to_settle(size_t place) {
  if (const auto known = settled_.find(place); known != settled_.end()) {
    return &known->second;
  }
  const DeferredJob& open = contests_.open_jobs.at(place);
  std::string source = ids_[open.parent];
  if (open.contest) {
    const Selection& contest = contests_.all[*open.contest];
    const std::optional<Winner>& winner = winner_of(*open.contest);
    source = winner ? contest.group_of(ids_[contest.candidates[winner->members.front()]]) : "";
  }
  const auto variant = open.variants.find(source);
  if (variant == open.variants.end()) {
    return nullptr;
  }
  Settled& settled = settled_[place] = {variant->second, contests_.variants[variant->second]};
  if (open.contest) {
    settled.note =
        record_winner(contests_.all[*open.contest], *winner_of(*open.contest), settled.job);
  }
  const record::JobRecord* before = store_.record().settled_as(open.stand_in.id);
  const bool is_news = before == nullptr || before->job.id != settled.job.id ||
                       before->job.settings.get_or("winner.score", 0.0) !=
                           settled.job.settings.get_or("winner.score", 0.0);
  ids_[place] = settled.job.id;
  settled.backlog = store_.settle(open.stand_in.id, settled.job);
  if (!settled.note.empty() && is_news) {
    store_.decided({settled.job.id, "", "choose", NAN, NAN, settled.note});
  }
  return &settled;
}

/// Names the winner in the job's settings, and returns a sentence on it.
std::string BestOf::record_winner(const Selection& contest, const Winner& winner, Job& job) const {
  Value::List ids;
  for (const size_t member : winner.members) {
    ids.push_back({ids_[contest.candidates[member]]});
  }
  const Job& first = store_.record().find(ids.front().as<std::string>())->job;
  job.settings.set("winner.jobs", {std::move(ids)});
  job.settings.set("winner.score", {winner.score});

  std::string label;
  for (const std::string& key : contest.tuned_keys) {
    if (const Value* value = first.settings.find(key)) {
      label += fmt::format(" {}={}", key, display_text(*value));
    }
  }
  const bool averages = !contest.group_by_id.empty();
  return fmt::format("the best of {} {} is `{}`{}, with a {}{} of {:.6g}{}{}", winner.groups,
                     averages ? "settings" : "jobs", first.name, label, averages ? "mean " : "",
                     contest.objective.metric, winner.score,
                     averages ? fmt::format(" over {} jobs", winner.members.size()) : "",
                     winner.incomplete > 0 ? fmt::format("; {} could not win, for lack of a result",
                                                         winner.incomplete)
                                           : "");
}

Settlement BestOf::settle_in(Workload& workload, JobIndex index) {
  const size_t place = places_[index];
  const bool is_new = !settled_.contains(place);
  const Settled* settled = try_to_settle(place);
  if (settled == nullptr) {
    return failure_to_settle(place);
  }
  workload.jobs[index] = settled->job;
  workload.needs[index] = checked_.variant_needs[settled->variant];
  // Its descendants are known now too, and show as what they will be.
  for (auto later = workload.open_jobs.upper_bound(index);
       is_new && later != workload.open_jobs.end(); ++later) {
    const DeferredJob& open = contests_.open_jobs.at(places_[*later]);
    if (!open.contest && settled_.contains(open.parent)) {
      if (const Settled* child = try_to_settle(places_[*later])) {
        workload.jobs[*later] = child->job;
      }
    }
  }
  Settlement settlement{.note = settled->note};
  if (settled->backlog.jobs.empty()) {
    settlement.outcome = store_.record().find(settled->job.id)->result->outcome;
    settlement.note += settlement.note.empty() ? "" : "; this job has run for that winner already";
  }
  return settlement;
}

Settlement BestOf::failure_to_settle(size_t place) {
  const DeferredJob& open = contests_.open_jobs.at(place);
  if (!open.contest || winner_of(*open.contest)) {
    return {.outcome = JobOutcome{JobState::skipped, "`sweep.exclude` drops it for this winner"}};
  }
  const Selection& contest = contests_.all[*open.contest];
  return {.outcome =
              JobOutcome{JobState::skipped,
                         fmt::format("no {} of `{}` has {} finite {}",
                                     contest.group_by_id.empty() ? "job" : "setting", contest.name,
                                     contest.group_by_id.empty() ? "a" : "in every job a",
                                     contest.objective.metric)},
          .follows_failure = std::ranges::any_of(entrants_of(contest), [](const Candidate& each) {
            return each.outcome != nullptr && each.outcome->state == JobState::failed;
          })};
}

}  // namespace packrun
