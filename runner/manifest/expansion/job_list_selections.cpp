// The jobs of `from.best`, and those that follow from them.
#include <utility>

#include "runner/manifest/expansion/lister.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/hash.h"

namespace packrun::manifest {

void Lister::add_contest(const Entry& entry) {
  Selection contest{.objective = parse_metric_goal(entry.best->text)};
  std::set<size_t> places;
  for (const Link& link : entry.from) {
    contest.name += (contest.name.empty() ? "" : ", ") + link.name;
    for (const size_t place : jobs_of(link)) {
      if (check_trains(link, place)) {
        places.insert(place);
      }
    }
  }
  if (entry.best->has_errors || places.empty()) {
    return;
  }
  contest.candidates.assign(places.begin(), places.end());
  std::vector<Source> candidates;
  std::set<size_t> awaited = places;
  for (const size_t place : places) {
    note_swept_keys(place, contest.tuned_keys);
    if (!entry.is_refit() && keep_weights(place) && !contests_.open_jobs.contains(place)) {
      contests_.saved_in_case.insert(place);
    }
    for (const Job* job : forms_of(place)) {
      candidates.push_back({place, job});
      // A refit may need its weights again, even if the candidates have finished.
      if (const auto parent = index_by_id_.find(job->settings.get_or<std::string>("parent", ""));
          parent != index_by_id_.end()) {
        awaited.insert(parent->second);
      }
    }
  }
  const std::vector<Source> sources =
      form_groups(*entry.best, candidates, resolver_, reporter_, contest);
  const size_t first = list_.jobs.size();
  contests_.all.push_back(std::move(contest));
  add_open_jobs(entry, sources, {.contest = contests_.all.size() - 1});
  list_.dependencies.push_back({.name = contests_.all.back().name,
                                .earlier = {awaited.begin(), awaited.end()},
                                .later = added_since(first),
                                .ranks = true});
}

void Lister::note_swept_keys(size_t place, std::set<std::string>& keys) const {
  for (const Assignment* each : stack_of(place)) {
    if (each->layer == Layer::sweep &&
        (each->dataset_definition.empty() || each->key() == "dataset")) {
      keys.insert(each->key());
    }
  }
  // A second search carries on what the first has found.
  if (const auto open = contests_.open_jobs.find(place);
      open != contests_.open_jobs.end() && list_.origins[place].entry->is_refit()) {
    const std::set<std::string>& earlier = contests_.all[*open->second.contest].tuned_keys;
    keys.insert(earlier.begin(), earlier.end());
  }
}

void Lister::add_open_jobs(const Entry& entry, const std::vector<Source>& sources,
                           const DeferredJob& blank) {
  if (contests_.variants.size() + sources.size() * entry.sweep.size() > kMaxJobs) {
    throw too_many_jobs(entry.place);
  }
  const Selection* contest = blank.contest ? &contests_.all[*blank.contest] : nullptr;
  for (size_t point = 0; point < entry.sweep.size(); ++point) {
    DeferredJob open = blank;
    open.first_variant = contests_.variants.size();
    for (const Source& source : sources) {
      std::optional<Job> job = make(entry, point, source, contest);
      if (!job) {
        continue;
      }
      const std::string key = contest ? contest->group_of(source.job->id) : source.job->id;
      job->id = unused_id(entry.is_refit() ? stable_hash(job->id + key) : job->id);
      share_base(*job);
      open.variants[key] = contests_.variants.size();
      contests_.variants.push_back(std::move(*job));
    }
    if (!open.variants.empty()) {
      members_[&entry].push_back(list_.origins.size());
      contests_.open_jobs[list_.origins.size()] = std::move(open);
      list_.origins.push_back({&entry, point});
    }
  }
  list_.jobs.resize(list_.origins.size());  // only now, since sources point into it
}

std::string Lister::unused_id(std::string id) {
  while (!open_ids_.insert(id).second) {
    id = stable_hash(id);
  }
  return id;
}

void Lister::make_stand_in(DeferredJob& open) {
  const Job& first = contests_.variants[open.first_variant];
  Settings::Entries common = first.settings.flatten();
  for (const auto& [source, variant] : open.variants) {
    std::erase_if(common, [&, index = variant](const auto& setting) {
      const Value* value = contests_.variants[index].settings.find(setting.first);
      return value == nullptr || *value != setting.second;
    });
  }
  common.erase("parent");
  if (!open.contest) {
    common["parent"] = {contests_.open_jobs.at(open.parent).stand_in.id};
  }
  open.stand_in = {unused_id(stable_hash(first.id + " stand-in")), first.name,
                   Settings(std::move(common))};
}

}  // namespace packrun::manifest
