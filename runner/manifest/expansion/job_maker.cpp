#include "runner/manifest/expansion/job_maker.h"

#include <algorithm>

#include "runner/job/setting_views.h"
#include "runner/manifest/expansion/lineage.h"
#include "runner/support/hash.h"

namespace packrun::manifest {

bool keep_weights(Job& job) {
  if (saves_weights(job.settings)) {
    return false;
  }
  job.settings.set("save.weights", {"last"});
  return true;
}

Stack JobMaker::stack_of(size_t index) const {
  return outline_.stack(*origins.at(index).entry, origins[index].point);
}

std::optional<Job> JobMaker::make(Origin origin, const Source& parent, const Selection* selection) {
  const auto& [entry, point] = origin;
  std::optional<Job> job = selection != nullptr
                               ? resolver_.resolve(*entry, point, parent.job, selection->tuned_keys)
                               : resolver_.resolve(*entry, point, parent.job);
  if (!job) {
    return job;
  }
  if (entry->is_refit()) {
    show_winner(*parent.job, job->settings);
  } else if (parent.job != nullptr) {
    show_parent(*parent.job, stack_of(parent.index), job->settings);
  }
  if (!entry->after.empty()) {
    Value::List names;
    for (const Link& link : entry->after) {
      names.push_back({link.name});
    }
    job->settings.set("after", {std::move(names)});
  }
  return job;
}

std::optional<Job> JobMaker::make_deferred(size_t index, Origin origin, const Source& source,
                                           const Selection* selection) {
  std::optional<Job> job = make(origin, source, selection);
  if (job && origin.entry->is_refit()) {
    job->id = stable_hash(job->id + source.group + selection->id_salt);
  }
  while (job && owners_.try_emplace(job->id, index).first->second != index) {
    job->id = stable_hash(job->id);
  }
  return job;
}

void JobMaker::reserve_ids(const Selections& selections, size_t later_selection,
                           const Source& source) {
  for (size_t number = 0; number < later_selection; ++number) {
    const Selection& earlier = selections.all[number];
    const Source winner{source.index, source.job, group_of(earlier, *source.job)};
    const bool may_win = earlier.groups.contains(winner.group) ||
                         std::ranges::binary_search(earlier.candidates, source.index);
    if (may_win && reserved_.emplace(number, winner.group).second) {
      for (const size_t job : earlier.jobs) {
        make_deferred(job, origins[job], winner, &earlier);
      }
    }
  }
}

std::string JobMaker::group_of(const Selection& selection, const Job& candidate) {
  return selection.averages ? resolver_.group_of(candidate, *selection.entry->best) : candidate.id;
}

std::map<size_t, Job> JobMaker::resolve(const Selections& selections, size_t selection,
                                        size_t index, Job winner) {
  const Selection& chosen = selections.all[selection];
  if (const auto saves = chosen.saves.find(index); saves != chosen.saves.end()) {
    for (const auto& [key, value] : saves->second) {
      winner.settings.set("save." + key, value);
    }
  }
  std::map<size_t, Job> made;
  const auto make_all = [&](const std::vector<size_t>& jobs, const Source& source,
                            const Selection* of) {
    for (const size_t each : jobs) {
      if (std::optional<Job> job = make_deferred(each, origins[each], source, of)) {
        if (selections.deferred.at(each).is_parent) {
          keep_weights(*job);
        }
        made.emplace(each, std::move(*job));
      }
    }
  };
  const Source source{index, &winner, group_of(chosen, winner)};
  reserve_ids(selections, selection, source);
  make_all(chosen.jobs, source, &chosen);
  // Children come behind their parents, so this loop meets those that it adds.
  for (const auto& [parent, job] : made) {
    make_all(selections.deferred.at(parent).children, {parent, &job}, nullptr);
  }
  return made;
}

}  // namespace packrun::manifest
