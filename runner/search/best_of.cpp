#include "runner/search/best_of.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/record/record.h"

namespace packrun {

BestOf::BestOf(const Manifest& manifest, RunStore& store)
    : manifest_(manifest), store_(store), ended_(selections_.all.size()) {}

void BestOf::prepare(std::vector<Job>& jobs, bool rerun) {
  for (const auto& [index, deferred] : selections_.deferred) {
    jobs[index] = deferred.placeholder;
  }
  if (!rerun && !selections_.saved_in_case.empty()) {
    spare_beaten_candidates(jobs);
  }
}

void BestOf::resume(const record::Record& /*record*/, JobSink& sink) {
  sink_ = &sink;
  decide_what_is_due();
  for (const auto& [index, deferred] : selections_.deferred) {
    if (is_placeholder(index, sink.job(index))) {
      store_.reopen(deferred.placeholder.id);
    }
  }
}

bool BestOf::is_placeholder(size_t index, const Job& job) const {
  const auto deferred = selections_.deferred.find(index);
  return deferred != selections_.deferred.end() && deferred->second.placeholder.id == job.id;
}

std::vector<Candidate> BestOf::candidates_of(
    const Selection& selection, const std::function<const Job&(size_t)>& job_at) const {
  std::vector<Candidate> candidates;
  for (const size_t index : selection.candidates) {
    const Job& job = job_at(index);
    const record::JobRecord* known = store_.record().find(job.id);
    candidates.push_back({is_placeholder(index, job) ? job.id : manifest_.group_of(selection, job),
                          known != nullptr && known->result ? &known->result->outcome : nullptr});
  }
  return candidates;
}

/// A finished candidate that another has beaten is not run again for weights that nobody will use.
void BestOf::spare_beaten_candidates(std::vector<Job>& jobs) {
  std::set<size_t> beaten = selections_.saved_in_case;
  const std::set<std::string> changed = store_.jobs_with_new_inputs(jobs);
  const auto job_at = [&](size_t index) -> const Job& { return jobs[index]; };
  for (const Selection& selection : selections_.all) {
    if (std::ranges::any_of(selection.candidates,
                            [&](size_t index) { return changed.contains(jobs[index].id); })) {
      for (const size_t index : selection.candidates) {
        beaten.erase(index);  // any of them may win now
      }
    } else if (!selection.averages) {
      if (const auto leader = find_winner(candidates_of(selection, job_at), selection.goal)) {
        beaten.erase(selection.candidates[leader->members.front()]);
      }
    }
  }
  for (const size_t index : beaten) {
    const record::JobRecord* known = store_.record().find(jobs[index].id);
    Job spared = jobs[index];
    spared.settings.set("save.weights", {"none"});
    if (known != nullptr && known->is_finished() && store_.lacks_something(jobs[index]) &&
        !store_.lacks_something(spared)) {
      jobs[index] = std::move(spared);
    }
  }
}

/// In order, since the jobs of one selection may have results already, and be those of the next.
void BestOf::decide_what_is_due() {
  for (size_t number = 0; number < ended_.size(); ++number) {
    const std::vector<size_t>& candidates = selections_.all[number].candidates;
    size_t& ended = ended_[number];
    while (ended < candidates.size() && sink_->has_ended(candidates[ended])) {
      if (++ended == candidates.size()) {
        decide(number);
      }
    }
  }
}

void BestOf::decide(size_t number) {
  const Selection& selection = selections_.all[number];
  const std::vector<Candidate> candidates =
      candidates_of(selection, [&](size_t index) -> const Job& { return sink_->job(index); });
  const std::optional<Winner> winner = find_winner(candidates, selection.goal);
  if (!winner) {
    const std::string reason = fmt::format(
        "no {} of `{}` has {} finite {}", selection.averages ? "setting" : "job", selection.name,
        selection.averages ? "in every job a" : "a", selection.goal.metric);
    const bool follows_failure = std::ranges::any_of(candidates, [](const Candidate& each) {
      return each.outcome != nullptr && each.outcome->state == JobState::failed;
    });
    const bool has_no_candidate = std::ranges::includes(excluded_, selection.candidates);
    for (const size_t index : selection.jobs) {
      sink_->skip(index, reason, follows_failure);
      if (has_no_candidate) {
        exclude(index);
      }
    }
    return;
  }
  Value::List ids;
  for (const size_t member : winner->members) {
    ids.push_back({sink_->job(selection.candidates[member]).id});
  }
  const size_t first = selection.candidates[winner->members.front()];
  std::map<size_t, Job> made = manifest_.resolve(number, first, sink_->job(first));
  const std::string reason = describe(selection, *winner);
  for (const size_t index : selection.jobs) {
    if (const auto job = made.find(index); job != made.end()) {
      job->second.settings.set("winner.jobs", {ids});
      job->second.settings.set("winner.score", {winner->score});
    }
    hand_in(index, made, reason);
  }
}

std::string BestOf::describe(const Selection& selection, const Winner& winner) const {
  const Job& first = sink_->job(selection.candidates[winner.members.front()]);
  std::string label;
  for (const std::string& key : selection.tuned_keys) {
    if (const Value* value = first.settings.find(key)) {
      label += fmt::format(" {}={}", key, display_text(*value));
    }
  }
  const bool averages = selection.averages;
  return fmt::format("the best of {} {} is `{}`{}, with a {}{} of {:.6g}{}{}", winner.groups,
                     averages ? "settings" : "jobs", first.name, label, averages ? "mean " : "",
                     selection.goal.metric, winner.score,
                     averages ? fmt::format(" over {} jobs", winner.members.size()) : "",
                     winner.incomplete > 0 ? fmt::format("; {} could not win, for lack of a result",
                                                         winner.incomplete)
                                           : "");
}

/// With its descendants, so that they show as what they will be.
void BestOf::hand_in(size_t index, std::map<size_t, Job>& made, const std::string& reason) {
  if (sink_->has_ended(index)) {
    return;  // it was skipped, for a job that it is to run after
  }
  const auto job = made.find(index);
  if (job == made.end()) {
    sink_->skip(index, "`sweep.exclude` drops it for this winner", /*follows_failure=*/false);
    exclude(index);
    return;
  }
  sink_->resolve(index, std::move(job->second), reason);
  for (const size_t child : selections_.deferred.at(index).children) {
    hand_in(child, made, "");
  }
}

void BestOf::exclude(size_t index) {
  excluded_.insert(index);
  for (const size_t child : selections_.deferred.at(index).children) {
    exclude(child);
  }
}

std::map<size_t, Job> jobs_of_last_winners(const Manifest& manifest, const record::Record& record) {
  const Selections& selections = manifest.selections;
  std::map<size_t, Job> made;
  for (size_t number = 0; number < selections.all.size(); ++number) {
    std::set<std::string> winners;
    for (const size_t index : selections.all[number].jobs) {
      if (const auto* last = record.resolved_as(selections.deferred.at(index).placeholder.id)) {
        const std::vector<std::string> ids = last->job.settings.texts("winner.jobs");
        winners.insert(ids.begin(), ids.end());
      }
    }
    for (const size_t index : selections.all[number].candidates) {
      const bool is_made = made.contains(index);
      const Job& candidate = is_made ? made.at(index) : manifest.jobs[index];
      if ((is_made || !selections.deferred.contains(index)) && winners.contains(candidate.id)) {
        made.merge(manifest.resolve(number, index, candidate));
        break;
      }
    }
  }
  return made;
}

}  // namespace packrun
