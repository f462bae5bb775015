#include "runner/search/best_of.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "runner/job/setting_views.h"
#include "runner/manifest/expansion/candidates.h"
#include "runner/record/record.h"

namespace packrun {

BestOf::BestOf(const Manifest& manifest, RunStore& store, Placeholders& placeholders)
    : manifest_(manifest),
      store_(store),
      placeholders_(placeholders),
      ended_(selections_.all.size()) {}

void BestOf::prepare(CheckedManifest& checked, bool rerun) {
  std::vector<Job>& jobs = checked.manifest.jobs;
  for (const auto& [index, deferred] : selections_.deferred) {
    jobs[index] = deferred.placeholder;
  }
  if (!rerun && !(selections_.saved_in_case.empty() && selections_.state_in_case.empty())) {
    spare_beaten_candidates(jobs, jobs_as_last_resolved(checked, store_.record()));
  }
}

std::vector<Candidate> BestOf::candidates_of(
    const Selection& selection, const std::vector<size_t>& indices,
    const std::function<const Job&(size_t)>& job_at) const {
  std::vector<Candidate> candidates;
  for (const size_t index : indices) {
    const Job& job = job_at(index);
    const record::JobRecord* known = store_.record().find(job.id);
    candidates.push_back(
        {placeholders_.is_open(index, job) ? job.id : manifest_.group_of(selection, job),
         known != nullptr && known->result ? &known->result->outcome : nullptr});
  }
  return candidates;
}

/// A finished candidate that another has beaten is not run again for weights that nobody will use.
/// `made` has the samples of searches as they were.
void BestOf::spare_beaten_candidates(std::vector<Job>& jobs, const std::map<size_t, Job>& made) {
  std::set<size_t> beaten = selections_.saved_in_case;
  beaten.insert(selections_.state_in_case.begin(), selections_.state_in_case.end());
  std::vector<Job> all = jobs;
  for (const auto& [index, job] : made) {
    all.push_back(job);
  }
  const std::set<std::string> changed = store_.jobs_with_new_inputs(all);
  const auto job_at = [&](size_t index) -> const Job& {
    return made.contains(index) ? made.at(index) : jobs[index];
  };
  for (const Selection& selection : selections_.all) {
    const bool any_may_win = std::ranges::any_of(
        selection.candidates, [&](size_t index) { return changed.contains(job_at(index).id); });
    // A search may be drawn anew, so its samples beat only each other.
    std::map<std::optional<size_t>, std::vector<size_t>> fields;
    for (const size_t index : selection.candidates) {
      const auto deferred = selections_.deferred.find(index);
      if (any_may_win) {
        beaten.erase(index);
      } else if (deferred == selections_.deferred.end()) {
        fields[std::nullopt].push_back(index);
      } else if (deferred->second.search) {
        fields[deferred->second.search].push_back(index);
      }
    }
    for (const auto& [search, indices] : fields) {
      const auto leader =
          selection.averages
              ? std::nullopt
              : find_winner(candidates_of(selection, indices, job_at), selection.goal);
      if (leader) {
        beaten.erase(indices[leader->members.front()]);
      }
    }
  }
  for (const size_t index : beaten) {
    const record::JobRecord* known = store_.record().find(job_at(index).id);
    Job spared = job_at(index);
    Settings::Entries unsaved;
    if (selections_.saved_in_case.contains(index)) {
      unsaved["save.weights"] = {"none"};
    }
    if (selections_.state_in_case.contains(index)) {
      unsaved[kSaveStateKey] = {};
    }
    for (const auto& [key, value] : unsaved) {
      spared.settings.set(key, value);
    }
    if (known == nullptr || !known->is_finished() || !store_.lacks_something(job_at(index)) ||
        store_.lacks_something(spared)) {
      continue;
    }
    if (made.contains(index)) {
      placeholders_.spare(spared.id, unsaved);
    } else {
      jobs[index] = std::move(spared);
    }
  }
}

/// In order, since the jobs of one selection may have results already, and be those of the next.
bool BestOf::advance() {
  bool has_decided = false;
  for (size_t number = 0; number < ended_.size(); ++number) {
    const std::vector<size_t>& candidates = selections_.all[number].candidates;
    size_t& ended = ended_[number];
    while (ended < candidates.size() && sink_->has_ended(candidates[ended])) {
      if (++ended == candidates.size()) {
        decide(number);
        has_decided = true;
      }
    }
  }
  return has_decided;
}

void BestOf::decide(size_t number) {
  const Selection& selection = selections_.all[number];
  const std::vector<Candidate> candidates =
      candidates_of(selection, selection.candidates,
                    [&](size_t index) -> const Job& { return sink_->job(index); });
  // Validation may not have tried the winners that these candidates are made from.
  manifest::Groups groups;
  for (size_t place = 0; const size_t index : selection.candidates) {
    if (!placeholders_.is_open(index, sink_->job(index))) {
      groups[candidates[place].group].insert(index);
    }
    ++place;
  }
  if (const std::string fault = manifest::unequal_sizes(groups, selection); !fault.empty()) {
    for (const size_t index : selection.jobs) {
      sink_->skip(index, fault, /*follows_failure=*/true);
    }
    return;
  }
  const std::optional<Winner> winner = find_winner(candidates, selection.goal);
  if (!winner) {
    const std::string reason = fmt::format(
        "no {} of `{}` has {} finite {}", selection.averages ? "setting" : "job", selection.name,
        selection.averages ? "in every job a" : "a", selection.goal.metric);
    const bool follows_failure = std::ranges::any_of(candidates, [](const Candidate& each) {
      return each.outcome != nullptr && each.outcome->state == JobState::failed;
    });
    const bool has_no_candidate =
        std::ranges::includes(placeholders_.excluded(), selection.candidates);
    for (const size_t index : selection.jobs) {
      sink_->skip(index, reason, follows_failure);
      if (has_no_candidate) {
        placeholders_.exclude(index);
      }
    }
    return;
  }
  Value::List ids;
  for (const size_t member : winner->members) {
    ids.push_back({sink_->job(selection.candidates[member]).id});
  }
  const size_t first = selection.candidates[winner->members.front()];
  placeholders_.choose(number, {first, ids, winner->score, describe(selection, *winner)}, *sink_);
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

}  // namespace packrun
