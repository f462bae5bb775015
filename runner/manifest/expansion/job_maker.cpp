#include "runner/manifest/expansion/job_maker.h"

#include <algorithm>

#include "runner/job/setting_views.h"
#include "runner/manifest/expansion/lineage.h"
#include "runner/support/hash.h"

namespace packrun::manifest {
namespace {

void use_draw_of(const Origin& origin) {
  if (SearchSpec* search = origin.entry->sweep.search()) {
    search->current = origin.draw;
  }
}

/// The others wait for their samples.
std::vector<size_t> without_search(std::vector<size_t> jobs, const Selections& selections) {
  std::erase_if(jobs, [&](size_t job) { return selections.deferred.at(job).search.has_value(); });
  return jobs;
}

}  // namespace

bool keep_weights(Job& job) {
  if (saves_weights(job.settings) || job.settings.has("command")) {
    return false;
  }
  job.settings.set("save.weights", {"last"});
  return true;
}

bool keep_state(Job& job) {
  const bool is_new = !saves_state(job.settings);
  job.settings.set(kSaveStateKey, {true});
  return is_new;
}

Stack JobMaker::stack_of(size_t index) const {
  use_draw_of(origins.at(index));
  return outline_.stack(*origins[index].entry, origins[index].point);
}

std::optional<Job> JobMaker::make(const Origin& origin, const Source& parent,
                                  const Selection* selection) {
  use_draw_of(origin);
  const Entry* entry = origin.entry;
  const size_t point = origin.point;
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

std::optional<Job> JobMaker::make_deferred(size_t index, const Origin& origin, const Source& source,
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
  return make_from_winner(selections, selection,
                          without_search(selections.all[selection].jobs, selections), index,
                          std::move(winner));
}

std::map<size_t, Job> JobMaker::resolve_sample(const Selections& selections, size_t index,
                                               Draw draw, const Source& source) {
  origins[index].draw = std::move(draw);
  const std::optional<size_t> selection = selections.deferred.at(index).selection;
  return selection ? make_from_winner(selections, *selection, {index}, source.index, *source.job)
                   : make_with_descendants(selections, {index}, source, nullptr);
}

std::map<size_t, Job> JobMaker::make_from_winner(const Selections& selections, size_t selection,
                                                 const std::vector<size_t>& jobs, size_t index,
                                                 Job winner) {
  const Selection& chosen = selections.all[selection];
  if (const auto saves = chosen.saves.find(index); saves != chosen.saves.end()) {
    for (const auto& [key, value] : saves->second) {
      winner.settings.set("save." + key, value);
    }
  }
  const Source source{index, &winner, group_of(chosen, winner)};
  reserve_ids(selections, selection, source);
  return make_with_descendants(selections, jobs, source, &chosen);
}

std::map<size_t, Job> JobMaker::make_with_descendants(const Selections& selections,
                                                      const std::vector<size_t>& jobs,
                                                      const Source& source,
                                                      const Selection* selection) {
  std::map<size_t, Job> made;
  const auto make_all = [&](const std::vector<size_t>& indices, const Source& from,
                            const Selection* of) {
    for (const size_t each : indices) {
      diagnostics_.take_last_error();
      std::optional<Job> job = make_deferred(each, origins[each], from, of);
      if (!job) {
        errors[each] = diagnostics_.take_last_error();
        continue;
      }
      if (selections.deferred.at(each).is_parent) {
        keep_weights(*job);
      }
      if (selections.deferred.at(each).is_resumed) {
        keep_state(*job);
      }
      made.emplace(each, std::move(*job));
    }
  };
  make_all(jobs, source, selection);
  // Children come behind their parents, so this loop meets those that it adds.
  for (const auto& [parent, job] : made) {
    make_all(without_search(selections.deferred.at(parent).children, selections), {parent, &job},
             nullptr);
  }
  return made;
}

}  // namespace packrun::manifest
